"""The sizes that a checked program hands back for its history. They travel at the end of its status."""

import math
import re
from collections.abc import Sequence

import numpy as np
from xdsl.ir import Operation, SSAValue

from nanpass.dialects.checks import holds_floats
from nanpass.history.log import Label
from nanpass.history.series import Kind
from nanpass.interpreter.parameters import Parameters, is_token, result_labels
from nanpass.ir.attributes import decoded
from nanpass.ir.build.stablehlo import StablehloBuilder
from nanpass.ir.functions import returned_values
from nanpass.ir.types import is_static, shape_of
from nanpass.scalars.elements import Array
from nanpass.transforms.lowering.checks.magnitudes import fold_each, is_double, magnitude_bits

_RATE = re.compile(r"(^|[._'])(lr|learning_rate|step_size)('\])?$")
# No check reads the arguments, so only so many of their elements are measured, or this share of the results'.
_LEAST_ROOM, _SHARE = 1 << 16, 1 / 16


class Measures:
    """Of each float result, and then of the smaller arguments that no result could be the next value of."""

    def __init__(self, entry: Operation, hoisted: int) -> None:
        """`entry` has no checks yet. Its first `hoisted` arguments are constants."""
        returned = _arrays(returned_values(entry))
        self.results = [at for at, value in enumerate(returned) if _is_measurable(value)]
        names, results = result_labels(entry), [returned[at] for at in self.results]
        labels = [_label(names[at], returned[at], Kind.RESULT) for at in self.results]
        has_rate, types = any(it.kind is Kind.RATE for it in labels), {value.type for value in results}
        room = max(_LEAST_ROOM, _SHARE * sum(map(_size, results)))
        attributes = dict(enumerate(decoded(entry, "arg_attrs", ())))
        given = (it for it in Parameters(entry).all[hoisted:] if it.name and _is_measurable(it.argument))
        arguments: list[SSAValue] = []
        self._arguments: list[int] = []
        for parameter in sorted(given, key=lambda it: _size(it.argument)):
            value, label = parameter.argument, _label(parameter.name or "", parameter.argument, Kind.INPUT)
            is_on_device = attributes.get(value.index, {}).get("mhlo.memory_kind", "device") == "device"
            is_new = (_size(value) == 1 or value.type not in types) and not (
                has_rate and label.kind is Kind.RATE
            )
            if is_on_device and is_new and (room := room - _size(value)) >= 0:
                self._arguments.append(value.index)
                arguments.append(value)
                labels.append(label)
        self.labels = tuple(labels)
        self._doubles = np.flatnonzero([is_double(value) for value in (*results, *arguments)])

    def build(self, hlo: StablehloBuilder, entry: Operation, *, for_cpu: bool) -> list[SSAValue]:
        """In a copy of the entry: a vector of i32, unless there is nothing to measure."""
        returned, arguments = _arrays(returned_values(entry)), entry.regions[0].block.args
        values = [*(returned[at] for at in self.results), *(arguments[at] for at in self._arguments)]
        partials = [magnitude_bits(hlo, value, for_cpu=for_cpu) for value in values]
        return [fold_each(hlo, "stablehlo.maximum", partials)] if partials else []

    def read(self, status: Array) -> Array:
        bits = status[len(status) - len(self.labels) :]
        sizes = np.minimum(bits, 0xFF << 23).view(np.float32).astype(float)  # so a NaN becomes inf
        if self._doubles.size:
            upper = np.minimum(bits[self._doubles], 0x7FF << 20)
            sizes[self._doubles] = (upper.astype(np.int64) << 32).view(float)
        return sizes


def _arrays(values: Sequence[SSAValue]) -> list[SSAValue]:
    return [value for value in values if not is_token(value.type)]


def _is_measurable(value: SSAValue) -> bool:
    return holds_floats(value.type) and is_static(value.type) and _size(value) > 0


def _size(value: SSAValue) -> int:
    return math.prod(shape_of(value.type))


def _label(name: str, value: SSAValue, kind: Kind) -> Label:
    return Label(name, Kind.RATE if _size(value) == 1 and _RATE.search(name) else kind, shape_of(value.type))
