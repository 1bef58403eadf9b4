"""Computes a formula of `lanes` in front of an op.

A store's mask is often computed after the values that it drops. Its ops are then copied. A mask that cannot
be, since it is loaded or depends on a later loop, counts as false.
"""

from xdsl.dialects import builtin
from xdsl.ir import Operation, OpResult, SSAValue

from nanpass.analysis.dominance import Dominance
from nanpass.dialects.checks import holds_floats
from nanpass.interpreter.rows import function_of, role_of
from nanpass.ir.build.arith import ArithBuilder
from nanpass.ir.build.builder import OpBuilder
from nanpass.ir.types import element_type, shape_of
from nanpass.semantics.arithmetic import DIVIDE, REMAINDER
from nanpass.semantics.roles import Role
from nanpass.transforms.insertion.helpers import helpers_at
from nanpass.transforms.insertion.triton.lanes import (
    Along,
    Arranged,
    Before,
    Inside,
    Joined,
    Lanes,
    Mask,
    Shape,
    Spread,
)

_Computed = SSAValue | bool


class BlockMasks:
    """It is to be asked in the order of the program, and only at ops that the function had at first."""

    def __init__(self, function: Operation) -> None:
        self._dominance = Dominance(function)
        self._made: dict[object, tuple[Operation, _Computed]] = {}

    def at(self, op: Operation, lanes: Lanes) -> _Computed:
        if isinstance(lanes, bool):
            return lanes
        if (known := self._known(lanes, op)) is None:
            known = self._compute(op, lanes)
            self._made[lanes] = op, known
        return known

    def _known(self, key: object, op: Operation) -> _Computed | None:
        """What could not be computed at an earlier op may be known by now."""
        place, known = self._made.get(key, (op, None))
        if place is op or known is None:
            return known
        is_in_reach = place.parent is not None and place.parent.find_ancestor_op_in_block(op) is not None
        is_earlier = self._dominance.position(place) < self._dominance.position(op)
        return known if is_in_reach and is_earlier and known is not False else None

    def _compute(self, op: Operation, lanes: Lanes) -> _Computed:
        builder = helpers_at(OpBuilder.before(op))
        arith = ArithBuilder(builder)
        match lanes:
            case Mask() if (mask := self._value(op, lanes.value)) is not False:
                assert isinstance(mask, SSAValue)
                return _splat(builder, arith.xor(mask, 1) if lanes.is_negated else mask, lanes.shape)
            case Inside():
                return self._inside(op, builder, lanes)
            case Joined():
                first, second = (self.at(op, part) for part in lanes.parts)
                if isinstance(first, bool) or isinstance(second, bool):
                    truth, other = (first, second) if isinstance(first, bool) else (second, first)
                    return other if truth is lanes.is_and else truth
                return arith.and_(first, second) if lanes.is_and else arith.or_(first, second)
            case Before():
                is_inside = lanes.loop.is_ancestor(op)
                return self.at(lanes.loop if is_inside else op, lanes.lanes)
            case Along() | Spread() | Arranged():
                inner = self.at(op, lanes.lanes)
                return inner if isinstance(inner, bool) else _moved(builder, inner, lanes)
        return False

    def _inside(self, op: Operation, builder: OpBuilder, lanes: Inside) -> _Computed:
        arith, shape = ArithBuilder(builder), lanes.shape
        inside = arith.constant(1, builtin.TensorType(builtin.i1, shape))
        for axis, *values in lanes.bounds:
            start, size = (self._value(op, value) for value in values)
            if not isinstance(start, SSAValue) or not isinstance(size, SSAValue):
                return False
            row = builtin.TensorType(builtin.i32, [shape[axis]])
            index = builder.value("tt.make_range", [], row, start=_i32(0), end=_i32(shape[axis]))
            index = arith.apply("arith.addi", index, _splat(builder, start, (shape[axis],)))
            index = arith.cast("arith.extsi", index, size.type)
            # Read as unsigned, a negative index is too large as well.
            within = arith.compare("ult", index, _splat(builder, size, (shape[axis],)))
            for other in (other for other in range(len(shape)) if other != axis):
                sizes = [*shape_of(within.type)]
                within = _spread(builder, within, other, (*sizes[:other], shape[other], *sizes[other:]))
            inside = arith.and_(inside, within)
        return inside

    def _value(self, op: Operation, value: SSAValue) -> _Computed:
        """The value or a copy of it; else False."""
        if self._dominance.precedes(value, op):
            return value
        if (known := self._known(value, op)) is not None:
            return known
        made: _Computed = False
        if isinstance(value, OpResult) and _is_pure(value.op):
            operands = {operand: self._value(op, operand) for operand in value.op.operands}
            copies = {old: new for old, new in operands.items() if isinstance(new, SSAValue)}
            if len(copies) == len(operands):
                made = helpers_at(OpBuilder.before(op)).add(value.op.clone(copies)).results[value.index]
        self._made[value] = op, made
        return made


def _is_pure(op: Operation) -> bool:
    """A division of integers may be undefined under another condition."""
    if function_of(op) in (DIVIDE, REMAINDER) and not holds_floats(op.results[0].type):
        return False
    return (role := role_of(op)).is_elementwise or role in (Role.MOVE, Role.CONSTANT, Role.SHAPE)


def _i32(number: int) -> builtin.IntegerAttr[builtin.IntegerType]:
    return builtin.IntegerAttr(number, builtin.i32)


def _shaped(value: SSAValue, shape: Shape) -> builtin.TensorType:
    return builtin.TensorType(element_type(value.type), shape)


def _splat(builder: OpBuilder, value: SSAValue, shape: Shape) -> SSAValue:
    return (
        value if shape_of(value.type) == shape else builder.value("tt.splat", [value], _shaped(value, shape))
    )


def _spread(builder: OpBuilder, value: SSAValue, axis: int, shape: Shape) -> SSAValue:
    if len(shape) == 1:
        return _splat(builder, value, shape)
    narrow = (*shape[:axis], 1, *shape[axis + 1 :])
    value = builder.value("tt.expand_dims", [value], _shaped(value, narrow), axis=_i32(axis))
    return value if narrow == shape else builder.value("tt.broadcast", [value], _shaped(value, shape))


def _moved(builder: OpBuilder, value: SSAValue, lanes: Along | Spread | Arranged) -> SSAValue:
    own, arith = shape_of(value.type), ArithBuilder(builder)
    if isinstance(lanes, Spread):
        return _spread(builder, value, lanes.axis, lanes.shape)
    if isinstance(lanes, Arranged) and lanes.order is not None:
        order = builtin.DenseArrayBase.from_list(builtin.i32, lanes.order)
        return builder.value("tt.trans", [value], _shaped(value, lanes.shape), order=order)
    if isinstance(lanes, Arranged):
        if not own:
            return _splat(builder, value, lanes.shape)
        return (
            value if own == lanes.shape else builder.value("tt.reshape", [value], _shaped(value, lanes.shape))
        )
    # Not every target reduces truth values.
    numbers, shape = arith.cast("arith.extui", value, builtin.i32), own[: lanes.axis] + own[lanes.axis + 1 :]
    body = builder.new_region(
        [builtin.i32] * 2, "tt.reduce.return", lambda inner, *pair: [ArithBuilder(inner).or_(*pair)]
    )
    type_ = _shaped(numbers, shape) if shape else builtin.i32
    return arith.compare(
        "ne", builder.op("tt.reduce", [numbers], [type_], [body], axis=_i32(lanes.axis)).results[0], 0
    )
