"""One program's run on the interpreter, and all that it leaves behind to compare."""

import io
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from xdsl.dialects.builtin import MemRefType, ModuleOp
from xdsl.ir import Operation

from nanpass import api
from nanpass.compare.graph import Graph, Node, graph_of
from nanpass.errors import InputError, NanpassError
from nanpass.interpreter.entry import find_entry
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.parameters import Parameter, Parameters, fit_arrays, result_names
from nanpass.interpreter.run import Run
from nanpass.interpreter.values import peek
from nanpass.ir.attributes import decoded
from nanpass.report.groups import unfold
from nanpass.report.report import Report
from nanpass.scalars.conversion import round_to
from nanpass.scalars.elements import Array, is_float, is_integer

PRINTED = "what is printed"
_BUFFER_HEADER = re.compile(r"base@ = .*")  # an address and strides, which a pass may change
_NUMBER = re.compile(r"[-+]?(?:\b(?:nan|inf)\b|(?<![\w.])\d+\.?\d*(?:e[-+]?\d+)?)")


@dataclass(frozen=True, eq=False)
class Execution:
    run: Run
    entry: Operation
    report: Report
    returned: dict[str, Array]
    """By name: `result 0`, `result 1`, …"""
    left: dict[str, Array]
    """What the memref arguments hold at the end, by name: `argument 0`, …"""
    printed: Array

    @property
    def outputs(self) -> dict[str, Array]:
        return self.returned | self.left | ({PRINTED: self.printed} if self.printed.size else {})

    @cached_property
    def graph(self) -> Graph | None:
        """None if the run cannot be followed op by op."""
        try:
            return graph_of(self.run)
        except NanpassError:
            return None

    def label(self, output: str) -> str:
        """The name that the exporter gave a result, such as `result['loss']`."""
        return dict(zip(self.returned, result_names(self.entry))).get(output) or output

    def nodes(self, output: str) -> list[Node]:
        if self.graph is None:
            return []
        if output == PRINTED:
            return self.graph.printed
        number = int(output.rpartition(" ")[2])
        if output in self.left:
            return [self.graph.left_in(number)]
        return [[node for node in self.graph.returned if node is not None][number]]


def execute(run: Run) -> Execution:
    printed, left = io.StringIO(), {}
    run = replace(run, output=printed)
    report, entry = api.trace(run), run.program.entry
    report = replace(report, findings=tuple(unfold(report.findings)))  # two runs may fold theirs differently
    if report.outputs is not None and any(map(_is_buffer, Parameters(entry).all)):
        machine = Machine(run.again())
        machine.execute()
        left = {f"argument {at}": peek(machine.load(it)) for at, it in machine.memref_arguments.items()}
    returned = {f"result {at}": array for at, array in enumerate(report.outputs or ())}
    numbers = _NUMBER.findall(_BUFFER_HEADER.sub("", printed.getvalue()))
    return Execution(run, entry, report, returned, left, round_to(np.array(numbers, float), np.dtype("f4")))


def execute_like(reference: Execution, module: ModuleOp) -> Execution:
    """Runs another form of the program on the same inputs."""
    run = replace(
        reference.run, module=module, entry=reference.run.entry or decoded(reference.entry, "sym_name")
    )
    try:
        entry = find_entry(module, run.entry)
    except InputError:
        entry = find_entry(module, reference.run.entry)
        run = replace(run, entry=reference.run.entry)
    parameters, given = Parameters(entry).all, reference.run.arrays
    arrays = [_converted(array, parameter) for array, parameter in zip(given, parameters)]
    if all(map(_is_buffer, added := parameters[len(given) :])):
        arrays += _out_parameters(added, list(reference.returned.values()))
    return execute(replace(run, arrays=fit_arrays(entry, [*arrays, *given[len(parameters) :]])))


def _is_buffer(parameter: Parameter) -> bool:
    return isinstance(parameter.type, MemRefType)


def _converted(array: Array, parameter: Parameter) -> Array:
    """A pass may narrow the arguments' types, or drop their signedness."""
    if is_float(array.dtype) and is_float(parameter.dtype):
        return round_to(array, parameter.dtype)
    if is_integer(array.dtype) and is_integer(parameter.dtype):
        return array.astype(parameter.dtype, copy=False)
    return array


def _fits(shape: Sequence[int], declared: Sequence[int] | None) -> bool:
    return declared is None or (
        len(shape) == len(declared) and all(want < 0 or want == have for want, have in zip(declared, shape))
    )


def _out_parameters(parameters: Sequence[Parameter], results: list[Array]) -> list[Array]:
    """Bufferisation may turn results into arguments at the end, in order, which the caller allocates."""
    remaining, arrays = iter(results), []
    for parameter in parameters:
        result = next((it for it in remaining if _fits(it.shape, parameter.shape)), None)
        if result is not None:
            arrays.append(np.zeros(result.shape, parameter.dtype))
    return arrays
