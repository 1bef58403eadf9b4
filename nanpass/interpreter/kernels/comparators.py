"""The order in which a comparator region puts arrays."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from xdsl.ir import Block, Operation, OpResult, Region, SSAValue

from nanpass.interpreter.body import Body, prepare_fragment, prepare_region
from nanpass.interpreter.lanes import run_lanes
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.values import peek
from nanpass.ir.attributes import decoded, enum_case
from nanpass.ir.extract import values_read
from nanpass.ir.ops import op_name
from nanpass.ir.types import dtype_of
from nanpass.scalars.conversion import widen
from nanpass.scalars.elements import BOOL, Array, is_float
from nanpass.semantics.ordering import total_order_key


class Comparator:
    """A StableHLO region that takes a left and a right element of each input, and says if left goes first."""

    def __init__(self, region: Region) -> None:
        block = region.block
        *ops, terminator = block.ops
        self._body = prepare_region(region)
        read = {value for op in block.ops for value in values_read(op)}
        self.keys = sorted({argument.index // 2 for argument in block.args if argument in read})
        """The positions of the inputs that it looks at."""

        # Usually it compares the same function of each side, or several in turn; NumPy can sort by those.
        self._compares = _KeyFinder(block).compares(terminator.operands[0])
        self._key_body: Body | None = None
        if self._compares:
            keys = [compare.operands[0] for compare in self._compares]
            self._key_body = prepare_fragment(block.args[::2], _producers(keys, ops), keys)

    def order(self, machine: Machine, inputs: Sequence[Array], axis: int) -> Array:
        """The stable order of `inputs` along `axis`, as `np.argsort` gives it."""
        inputs = [np.moveaxis(array, axis, -1) for array in inputs]
        order = self._order_by_keys(machine, inputs)
        return np.moveaxis(self._order_by_network(machine, inputs) if order is None else order, -1, axis)

    def _order_by_keys(self, machine: Machine, inputs: Sequence[Array]) -> Array | None:
        if self._key_body is None:
            return None
        dtypes = [dtype_of(compare.operands[0].type) for compare in self._compares]
        keys = run_lanes(machine, self._key_body, inputs, inputs[0].shape, dtypes)
        ranks = []
        for compare, key in zip(self._compares, map(peek, keys)):
            if key.dtype.kind == "c":
                return None
            if is_float(key.dtype) and not _is_total(compare):
                if np.isnan(key).any():
                    return None
                key = widen(key) + 0  # -0 equals +0
            ranks.append(total_order_key(key) if _direction(compare) == "LT" else ~total_order_key(key))
        return np.lexsort(ranks[::-1])

    def _order_by_network(self, machine: Machine, inputs: Sequence[Array]) -> Array:
        """Batcher's merge exchange: the comparator runs on whole arrays, about log²(n)/2 times."""
        shape = inputs[0].shape
        order = np.broadcast_to(np.arange(shape[-1]), shape).copy()
        for first, second in _exchanges(shape[-1]):
            pair = order[..., first], order[..., second]
            earlier, later = np.minimum(*pair), np.maximum(*pair)
            sides = [np.take_along_axis(array, side, -1) for array in inputs for side in (later, earlier)]
            [overtakes] = map(peek, run_lanes(machine, self._body, sides, later.shape, [BOOL]))
            order[..., first] = np.where(overtakes, later, earlier)
            order[..., second] = np.where(overtakes, earlier, later)
        return order


def _exchanges(count: int) -> Sequence[tuple[Array, Array]]:
    """The rounds of Knuth's algorithm 5.2.2M, each as the positions of the pairs that it puts in order."""
    rounds = []
    p = top = (1 << (count - 1).bit_length()) >> 1
    while p:
        q, r, distance = top, 0, p
        while distance:
            first = np.flatnonzero((np.arange(count - distance) & p) == r)
            rounds.append((first, first + distance))
            q, r, distance = q >> 1, p, q - p
        p >>= 1
    return rounds


class _KeyFinder:
    def __init__(self, block: Block) -> None:
        self.block = block
        self.alike = cache(self._alike)

    def compares(self, value: SSAValue) -> list[Operation]:
        """The strict compares of `a < b or (a == b and ...)`, in that order; none for any other form."""
        if (strict := self._compare(value, ("LT", "GT"))) is not None:
            return [strict]
        if (either := self._made_by(value, "stablehlo.or")) is None:
            return []
        strict = self._compare(either.operands[0], ("LT", "GT"))
        both = self._made_by(either.operands[1], "stablehlo.and")
        tie = None if both is None else self._compare(both.operands[0], ("EQ",))
        if strict is None or both is None or tie is None or _is_total(tie) != _is_total(strict):
            return []
        rest = self.compares(both.operands[1]) if self.alike(tie.operands[0], strict.operands[0], 0) else []
        return [strict, *rest] if rest else []

    def _made_by(self, value: SSAValue, name: str) -> Operation | None:
        inside = isinstance(value, OpResult) and value.op.parent is self.block
        return value.op if isinstance(value, OpResult) and inside and op_name(value.op) == name else None

    def _compare(self, value: SSAValue, directions: Sequence[str]) -> Operation | None:
        op = self._made_by(value, "stablehlo.compare")
        return op if op is not None and _direction(op) in directions and self.alike(*op.operands, 1) else None

    def _alike(self, first: SSAValue, second: SSAValue, side: int) -> bool:
        """Whether `second` is of the left (0) or right (1) elements what `first` is of the left ones."""
        if first.owner is self.block:
            position = self.block.args.index(first)
            return position % 2 == 0 and second is self.block.args[position + side]
        if not isinstance(first, OpResult) or first.op.parent is not self.block:
            return first is second
        if not isinstance(second, OpResult) or first.op.regions or first.index != second.index:
            return False
        return _signature(first.op) == _signature(second.op) and all(
            self.alike(*pair, side) for pair in zip(first.op.operands, second.op.operands)
        )


def _signature(op: Operation) -> tuple[object, ...]:
    return op_name(op), op.properties, op.attributes, tuple(op.result_types), len(op.operands)


def _direction(compare: Operation) -> str:
    return enum_case(decoded(compare, "comparison_direction"))


def _is_total(compare: Operation) -> bool:
    return enum_case(decoded(compare, "compare_type", "NOTYPE")) == "TOTALORDER"


def _producers(values: Sequence[SSAValue], ops: Sequence[Operation]) -> list[Operation]:
    """Those of `ops` that `values` depend on."""
    needed, kept = set(values), []
    for op in reversed(ops):
        if needed.intersection(op.results):
            kept.append(op)
            needed.update(op.operands)
    return kept[::-1]
