"""Inputs for `--random-inputs`: standard normal floats, and integers that are in range as indices."""

from collections.abc import Sequence

import ml_dtypes
import numpy as np
from xdsl.dialects.builtin import ShapedType
from xdsl.ir import Operation, SSAValue

from nanpass.analysis.flow import Flow
from nanpass.interpreter.parameters import Parameter, Parameters
from nanpass.interpreter.rows import function_of, role_of
from nanpass.ir.attributes import decoded, fields
from nanpass.ir.functions import is_function
from nanpass.ir.ops import op_name
from nanpass.ir.types import shape_of
from nanpass.limits import Limits
from nanpass.scalars.conversion import round_to
from nanpass.scalars.elements import BOOL, Array, is_integer
from nanpass.semantics.arithmetic import ADD, DIVIDE, REMAINDER
from nanpass.semantics.roles import Role

# The same for every dynamic size, since a program often needs two of them to agree.
DYNAMIC_SIZE = 8
# 0 and 1 also serve as a mask, a label or a count.
_UNKNOWN_USE = 2

_INDEX_MAPS = {
    "stablehlo.gather": ("dimension_numbers", "start_index_map"),
    "stablehlo.scatter": ("scatter_dimension_numbers", "scatter_dims_to_operand_dims"),
}


def random_inputs(entry: Operation, seed: int, limits: Limits) -> list[Array]:
    generator, flow = np.random.default_rng(seed), Flow(entry.parent_op() or entry)
    return [_draw(parameter, generator, flow, limits) for parameter in Parameters(entry).all]


def _draw(parameter: Parameter, generator: np.random.Generator, flow: Flow, limits: Limits) -> Array:
    dtype, declared = parameter.dtype, parameter.shape
    shape = tuple(size if size >= 0 else DYNAMIC_SIZE for size in ((-1,) if declared is None else declared))
    limits.check_size(shape, dtype.itemsize)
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
