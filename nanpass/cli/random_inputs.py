"""Inputs for `--random-inputs`: standard normal floats, and integers that are in range as indices."""

import ml_dtypes
import numpy as np
from xdsl.dialects.builtin import ShapedType
from xdsl.ir import Operation, SSAValue

from nanpass.interpreter.parameters import Parameter, Parameters
from nanpass.interpreter.primitives import Role
from nanpass.interpreter.program import is_defined_function
from nanpass.interpreter.tables import role_of
from nanpass.ir.attributes import decoded, fields
from nanpass.ir.ops import Symbols, op_name
from nanpass.ir.types import shape_of
from nanpass.limits import Limits
from nanpass.scalars.conversion import round_to
from nanpass.scalars.elements import BOOL, Array, is_integer

# The same for every dynamic size, since a program often needs two of them to agree.
DYNAMIC_SIZE = 8
# 0 and 1 also serve as a mask, a label or a count.
_UNKNOWN_USE = 2

_INDEX_MAPS = {
    "stablehlo.gather": ("dimension_numbers", "start_index_map"),
    "stablehlo.scatter": ("scatter_dimension_numbers", "scatter_dims_to_operand_dims"),
}
_INTEGER_CASTS = {"arith.index_cast", "arith.index_castui", "arith.extsi", "arith.extui", "arith.trunci"}
_DIVISIONS = ("divide", "remainder", "divsi", "divui", "remsi", "remui", "intdiv")


def random_inputs(entry: Operation, seed: int, limits: Limits) -> list[Array]:
    generator = np.random.default_rng(seed)
    return [_draw(parameter, generator, limits) for parameter in Parameters(entry).all]


def _draw(parameter: Parameter, generator: np.random.Generator, limits: Limits) -> Array:
    dtype, declared = parameter.dtype, parameter.shape
    shape = tuple(size if size >= 0 else DYNAMIC_SIZE for size in ((-1,) if declared is None else declared))
    limits.check_size(shape, dtype.itemsize)
    if dtype == BOOL:
        mask = np.asarray(generator.integers(4, size=shape, dtype=np.uint8) > 0)
        if shape:
            mask[..., :1] = True  # a fully masked row is a fault of its own
        return mask
    if is_integer(dtype):
        low, high = _integer_range(parameter.argument)
        high = min(high, int(ml_dtypes.iinfo(dtype).max) + 1)
        return np.asarray(generator.integers(min(low, high - 1), high, shape)).astype(dtype)
    values: Array = generator.standard_normal(shape, np.float64 if dtype.itemsize > 4 else np.float32)
    if dtype.kind == "c":
        return np.asarray(values + 1j * generator.standard_normal(shape), dtype)
    bounds = ml_dtypes.finfo(dtype)
    if float(bounds.min) > 0:  # E8M0 has no sign and no zero
        values = np.abs(values)
    return round_to(np.asarray(np.clip(values, float(bounds.min), float(bounds.max))), dtype)


def _integer_range(argument: SSAValue) -> tuple[int, int]:
    """Follows the value to its uses: below the smallest axis that it indexes, and not 0 if it divides."""
    low, bounds, symbols = 0, [], Symbols()
    pending, seen = [argument], {argument}
    while pending:
        for use in pending.pop().uses:
            op, position = use.operation, use.index
            if (size := _indexed_size(op, position)) is not None:
                bounds.append(size)
            elif (copies := _copies(op, position, symbols)) is not None:
                pending.extend(copy for copy in copies if copy not in seen)
                seen.update(copies)
            else:
                bounds.append(_UNKNOWN_USE)
                low |= position == 1 and op_name(op).endswith(_DIVISIONS)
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


def _copies(op: Operation, position: int, symbols: Symbols) -> list[SSAValue] | None:
    """Where the operand's elements go unchanged; None if the op may compute with them."""
    name, role = op_name(op), role_of(op_name(op))
    if name == "func.call":
        callee = _callee(op, symbols)
        if callee is not None and is_defined_function(callee):
            return list(callee.regions[0].blocks[0].args[position : position + 1])
    elif name == "func.return" and (function := op.parent_op()) is not None:
        calls = (call for call in function.get_toplevel_object().walk() if op_name(call) == "func.call")
        return [call.results[position] for call in calls if _callee(call, symbols) is function]
    elif name == "linalg.generic":
        return list(op.regions[0].blocks[0].args[position : position + 1])
    elif name == "linalg.yield" and (parent := op.parent_op()) is not None:
        return list(parent.results[position : position + 1])
    elif role in (Role.COMPARE, Role.SHAPE, Role.EFFECT) or _wraps_negative_index(op, position):
        return []
    elif role in (Role.MOVE, Role.SELECT, Role.CAST) or name in _INTEGER_CASTS or _loads(name, position):
        return list(op.results)
    return None


def _callee(call: Operation, symbols: Symbols) -> Operation | None:
    return symbols.lookup(call, decoded(call, "callee"))


def _loads(name: str, position: int) -> bool:
    return name in ("tensor.extract", "memref.load") and position == 0


def _wraps_negative_index(op: Operation, position: int) -> bool:
    """The `i + n` of `select(i < 0, i + n, i)`, where the select may be a call."""
    users = [use.operation for result in op.results for use in result.uses]
    return op_name(op) in ("stablehlo.add", "arith.addi") and all(
        tuple(user.operands[1:]) == (op.results[0], op.operands[position]) for user in users
    )
