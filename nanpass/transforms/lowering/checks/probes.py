"""What is left of a check to do at run time, once all that the IR tells has been used."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.dialects import builtin
from xdsl.ir import Operation, OpResult, SSAValue

from nanpass.analysis.in_place import InPlace
from nanpass.dialects.checks import CheckOp
from nanpass.errors import UnsupportedError
from nanpass.interpreter.redundancy import never_fails
from nanpass.ir.attributes import attribute, decoded
from nanpass.ir.constants import to_array
from nanpass.ir.functions import References
from nanpass.ir.locations import describe
from nanpass.ir.ops import op_name
from nanpass.ir.shortcuts import operands_of
from nanpass.ir.types import element_type
from nanpass.scalars.blocks import compact
from nanpass.scalars.conversion import widen
from nanpass.scalars.scan import all_finite
from nanpass.status import CONDITION, INF, NAN, NEGATIVE_INF, POSITIVE_INF
from nanpass.transforms.lowering.checks.bit_tests import possible_kinds
from nanpass.transforms.lowering.flag_op import FLAG

_CONSTANTS = {"arith.constant": "value", "stablehlo.constant": "value", "tosa.const": "values"}
# The result holds each element of the first operand, and no other, unless it is empty.
_REARRANGING = frozenset(
    {
        *(f"stablehlo.{name}" for name in ("reshape", "transpose", "reverse", "broadcast_in_dim")),
        *(f"tosa.{name}" for name in ("reshape", "transpose", "reverse", "identity")),
        *(f"tensor.{name}" for name in ("collapse_shape", "expand_shape", "cast", "splat")),
        *(f"linalg.{name}" for name in ("fill", "transpose", "broadcast")),
    }
)


@dataclass(frozen=True)
class Probe:
    """Fails if `value` holds one of the `wanted` kinds that none of `reads` holds."""

    label: str
    value: SSAValue
    wanted: int
    reads: tuple[SSAValue, ...] = ()


def is_check(op: Operation) -> bool:
    return type(op) is CheckOp or op_name(op) == FLAG


def refusal(op: Operation, why: str) -> UnsupportedError:
    what = f"the check `{decoded(op, 'label')}`" if is_check(op) else describe(op)
    return UnsupportedError(f"cannot lower {what}: {why}")


class Prober:
    def __init__(self, ops: Sequence[Operation] = ()) -> None:
        """`ops` are the module's, in order. Checks of scalars and vectors need none."""
        self._in_place = InPlace(ops, References(ops))
        self._known: dict[SSAValue, int | None] = {}

    def probe(self, op: Operation) -> Probe | None:
        """None if the check or flag cannot fail."""
        if not isinstance(op, CheckOp):
            return Probe(decoded(op, "label"), op.operands[0], CONDITION)
        if never_fails(op):
            return None
        value, *reads = operands_of(op)
        known = self.known_kinds(value)
        wanted = NAN * op.finds_nan | INF * op.finds_inf
        wanted &= possible_kinds(value.type) if known is None else known
        unknown: dict[SSAValue, None] = {}
        for read in reads:
            held = self.known_kinds(read)
            if held is None:
                unknown[self.source(read)] = None
            else:
                wanted &= ~(held | INF if held & INF else held)
        return Probe(op.label.data, value, wanted, tuple(unknown)) if wanted else None

    def known_kinds(self, value: SSAValue) -> int | None:
        """The kinds that the value holds, if they are the same in every run."""
        if value not in self._known:
            self._known[value] = _known_kinds(_rearranged(value)[-1])
        return self._known[value]

    def root(self, value: SSAValue) -> SSAValue:
        """Values with the same root hold the same kinds."""
        return _rearranged(value)[-1]

    def source(self, value: SSAValue) -> SSAValue:
        """What to scan for the value's kinds. Never a tensor that may have been updated in place since."""
        for source in _rearranged(value)[:0:-1]:
            if not self._in_place.has_home(source):
                return source
        return value


def _rearranged(value: SSAValue) -> list[SSAValue]:
    """The value, and in turn each that it only rearranges, and so has the kinds of."""
    chain = [value]
    while (
        isinstance(value, OpResult)
        and op_name(value.op) in _REARRANGING
        and isinstance(value.type, builtin.TensorType)
        and min(value.type.get_shape(), default=1) > 0
    ):
        source = value.op.operands[0]
        ranked = isinstance(source.type, builtin.TensorType) or source.type == value.type.element_type
        if not ranked or element_type(source.type) != value.type.element_type:
            break
        chain.append(value := source)
    return chain


def _known_kinds(value: SSAValue) -> int | None:
    if not possible_kinds(value.type):
        return None if value.type == builtin.i8 else 0  # an i8 comes from `nanpass.held`
    if not isinstance(value, OpResult) or op_name(value.op) not in _CONSTANTS:
        return None
    constant = attribute(value.op, _CONSTANTS[op_name(value.op)])
    if constant is None:
        return None
    try:
        array = compact(to_array(constant))
    except UnsupportedError:  # elided weights, or a type that NumPy lacks
        return None
    if all_finite(array):
        return 0
    parts = np.stack([array.real, array.imag]) if array.dtype.kind == "c" else widen(array)
    with np.errstate(invalid="ignore"):
        masks = {NAN: np.isnan(parts), POSITIVE_INF: parts == np.inf, NEGATIVE_INF: parts == -np.inf}
    return sum(kind for kind, mask in masks.items() if mask.any())
