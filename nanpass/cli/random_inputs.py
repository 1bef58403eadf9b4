"""Inputs for `--random-inputs`: standard normal floats, and integers and sizes that expose faults."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import combinations

import ml_dtypes
import numpy as np
from xdsl.dialects.builtin import ModuleOp, ShapedType
from xdsl.ir import Operation, SSAValue

from nanpass.analysis.flow import Flow
from nanpass.analysis.integer_uses import Use, use_of
from nanpass.api import trace
from nanpass.errors import NanpassError
from nanpass.interpreter.parameters import Parameter, Parameters
from nanpass.interpreter.rows import function_of, role_of
from nanpass.interpreter.run import Run
from nanpass.ir.attributes import decoded, fields
from nanpass.ir.functions import is_function
from nanpass.ir.ops import op_name
from nanpass.ir.types import shape_of
from nanpass.limits import Limits
from nanpass.scalars.conversion import round_to
from nanpass.scalars.elements import BOOL, Array, DType, is_float, is_integer
from nanpass.semantics.arithmetic import ADD, DIVIDE, REMAINDER
from nanpass.semantics.roles import Role

# No dynamic size is smaller, so an index below this is always in range.
DYNAMIC_SIZE = 8
_OTHER_SIZES = (11, 13, 10, 9, 12, 14, 15)
_MOST_TRIALS = 24
# 0 and 1 also serve as a mask, a label or a count.
_UNKNOWN_USE = 2

_KERNEL_SIZE, _KERNEL_LENGTH = 16, 1 << 18
FOR_KERNELS = f"a kernel has no sizes, so each integer is {_KERNEL_SIZE} and each length {_KERNEL_LENGTH:,}"

_INDEX_MAPS = {
    "stablehlo.gather": ("dimension_numbers", "start_index_map"),
    "stablehlo.scatter": ("scatter_dimension_numbers", "scatter_dims_to_operand_dims"),
}


# An argument's position, and one of its axes.
_Axis = tuple[int, int]


def random_inputs(entry: Operation, seed: int, limits: Limits) -> list[Array]:
    return _Maker(entry, seed, limits).arrays()


def kernel_inputs(entry: Operation, seed: int) -> list[Array]:
    """Sizes and strides that are all equal fit each other. Triton may assume that 16 divides them."""
    generator, arrays = np.random.default_rng(seed), []
    for it in Parameters(entry).all:
        shape = () if it.shape is not None else (_KERNEL_LENGTH,)
        if is_float(it.dtype):
            normal = generator.standard_normal(shape)
            arrays.append(round_to(np.asarray(normal if shape else abs(normal)), it.dtype))
        else:
            arrays.append(
                np.asarray(generator.integers(2, size=shape) if shape else _KERNEL_SIZE).astype(it.dtype)
            )
    return arrays


class _Maker:
    """Trial runs find out what a program asks of its sizes, and of integers that divide or become floats."""

    def __init__(self, entry: Operation, seed: int, limits: Limits) -> None:
        module = entry.parent_op()
        assert isinstance(module, ModuleOp)
        self._module, self._name, self._seed, self._limits = module, decoded(entry, "sym_name"), seed, limits
        self._parameters, self._flow = Parameters(entry).all, Flow(module)
        integers = (it for it in self._parameters if is_integer(it.dtype))
        self._uses = {it.position: use_of(it.argument, self._flow) for it in integers}

    def arrays(self) -> list[Array]:
        wide = {position for position, use in self._uses.items() if use is Use.DATA}
        sizes = self._sizes(wide)
        arrays = self._drawn(sizes, wide)
        if doubtful := {at for at, use in self._uses.items() if use in (Use.CONVERTED, Use.DIVISOR)}:
            wider = self._drawn(sizes, wide | doubtful)
            # A count of steps may not be negative, say.
            found = self._findings(wider)
            if found is not None and (not found or found <= (self._findings(arrays) or set())):
                return wider
        return arrays

    def _sizes(self, wide: set[int]) -> dict[_Axis, int]:
        """Gives each group of axes that can change together a size of its own, but for the last."""
        shapes = {it.position: it.shape or () for it in self._parameters}
        left = [(at, axis) for at, shape in shapes.items() for axis, size in enumerate(shape) if size < 0]
        sizes: dict[_Axis, int] = {}
        for _, group in zip(range(_MOST_TRIALS), (it for it in _groups(left, shapes) if {*it} < {*left})):
            size = next((it for it in _OTHER_SIZES if it not in sizes.values()), DYNAMIC_SIZE)
            if self._findings(self._drawn(trial := sizes | dict.fromkeys(group, size), wide)) is not None:
                sizes, left = trial, [axis for axis in left if axis not in group]
        return sizes

    def _drawn(self, sizes: Mapping[_Axis, int], wide: set[int]) -> list[Array]:
        generator, arrays = np.random.default_rng(self._seed), []
        for it in self._parameters:
            declared = enumerate((-1,) if it.shape is None else it.shape)
            shape = tuple(
                size if size >= 0 else sizes.get((it.position, at), DYNAMIC_SIZE) for at, size in declared
            )
            self._limits.check_size(shape, it.dtype.itemsize)
            if it.position in wide:
                divides = self._uses[it.position] is Use.DIVISOR
                arrays.append(_any_integers(it.dtype, shape, generator, divides=divides))
            else:
                arrays.append(_draw(it, shape, generator, self._flow))
        return arrays

    def _findings(self, arrays: Sequence[Array]) -> set[object] | None:
        """The ops that have one, notes included. None if the run does not reach its end."""
        with suppress(NanpassError):
            run = Run(self._module, arrays, entry=self._name, limits=self._limits, output=None)
            if (report := trace(run, causes=False)).failure is None:
                return {(it.op, it.locations) for it in report.findings}
        return None


def _groups(axes: Sequence[_Axis], shapes: Mapping[int, Sequence[int]]) -> Iterator[Sequence[_Axis]]:
    """Those that are likely to be one size: an axis alone, the same axis of all arguments, and any two."""
    firsts = [[it for it in axes if it[1] == axis] for _, axis in axes]
    lasts = [[it for it in axes if len(shapes[it[0]]) - it[1] == len(shapes[at]) - axis] for at, axis in axes]
    yield from dict.fromkeys(map(tuple, [*firsts, *([it] for it in axes), *lasts, *combinations(axes, 2)]))


def _any_integers(
    dtype: DType, shape: tuple[int, ...], generator: np.random.Generator, *, divides: bool
) -> Array:
    """A quarter are 0, 1 or 2, so that a test for one comes out both ways. The first has its top bit set."""
    info, wide = ml_dtypes.iinfo(dtype), np.uint64 if dtype == np.uint64 else np.int64
    least, greatest = int(info.min), int(info.max)
    numbers = np.asarray(generator.integers(least, greatest, shape, wide, endpoint=True))
    small = generator.integers(min(2, greatest), size=shape, dtype=wide, endpoint=True)
    numbers = np.where(generator.integers(4, size=shape) == 0, small, numbers)
    numbers.flat[:1] = generator.integers(
        *((least, -1) if least else (greatest // 2 + 1, greatest)), dtype=wide, endpoint=True
    )
    return np.where(divides & np.isin(numbers, (0, -1)), 1, numbers).astype(dtype)


def _draw(parameter: Parameter, shape: tuple[int, ...], generator: np.random.Generator, flow: Flow) -> Array:
    dtype = parameter.dtype
    if dtype == BOOL:
        mask = np.asarray(generator.integers(4, size=shape, dtype=np.uint8) > 0)
        if shape:
            mask[..., :1] = True  # a fully masked row is a fault of its own
        return mask
    if is_integer(dtype):
        low, high = _integer_range(parameter.argument, flow)
        high = min(high, int(ml_dtypes.iinfo(dtype).max) + 1)
        return np.asarray(generator.integers(min(low, high - 1), high, shape)).astype(dtype)
    values: Array = generator.standard_normal(shape, np.float64 if dtype.itemsize > 4 else np.float32)
    if dtype.kind == "c":
        return np.asarray(values + 1j * generator.standard_normal(shape), dtype)
    bounds = ml_dtypes.finfo(dtype)
    if float(bounds.min) > 0:  # E8M0 has no sign and no zero
        values = np.abs(values)
    return round_to(np.asarray(np.clip(values, float(bounds.min), float(bounds.max))), dtype)


def _integer_range(argument: SSAValue, flow: Flow) -> tuple[int, int]:
    """Follows the value to its uses: below the smallest axis that it indexes, and not 0 if it divides."""
    low, bounds = 0, []
    pending, seen = [argument], {argument}
    while pending:
        for use in pending.pop().uses:
            op, position = use.operation, use.index
            if (size := _indexed_size(op, position)) is not None:
                bounds.append(size)
            elif (copies := _copies(op, position, flow)) is not None:
                pending.extend(copy for copy in copies if copy not in seen)
                seen.update(copies)
            else:
                bounds.append(_UNKNOWN_USE)
                low |= position == 1 and function_of(op) in (DIVIDE, REMAINDER)
    return low, max(1, min(bounds, default=_UNKNOWN_USE))


def _indexed_size(op: Operation, position: int) -> int | None:
    name = op_name(op)
    if name in _INDEX_MAPS and position == len(op.operands) // 2:
        attribute_name, field = _INDEX_MAPS[name]
        axes = fields(decoded(op, attribute_name)).get(field, ())
    elif name in ("tensor.extract", "memref.load") and position > 0:
        axes = (position - 1,)
    elif name == "tosa.gather" and position == 1:
        axes = (1,)
    else:
        return None
    table = op.operands[0].type
    shape = shape_of(table) if isinstance(table, ShapedType) else ()
    return min((shape[a] if shape[a] >= 0 else DYNAMIC_SIZE for a in axes if a < len(shape)), default=None)


def _copies(op: Operation, position: int, flow: Flow) -> Sequence[SSAValue] | None:
    """Where the operand's elements go unchanged; None if the op may compute with them."""
    role, targets = role_of(op), flow.targets(op, position)
    if role is Role.CONTROL and op.next_op is None:
        owner = op.parent_op()
        return targets if owner is not None and (is_function(owner) or flow.follows(owner)) else None
    if flow.follows(op):
        return targets or None
    if role.only_looks or _wraps_negative_index(op, position):
        return ()
    copies = role.keeps_value and role is not Role.BITCAST and not op.regions
    return op.results if copies or _loads(op_name(op), position) else None


def _loads(name: str, position: int) -> bool:
    return name in ("tensor.extract", "memref.load") and position == 0


def _wraps_negative_index(op: Operation, position: int) -> bool:
    """The `i + n` of `select(i < 0, i + n, i)`, where the select may be a call."""
    users = [use.operation for result in op.results for use in result.uses]
    return function_of(op) is ADD and all(
        tuple(user.operands[1:]) == (op.results[0], op.operands[position]) for user in users
    )
