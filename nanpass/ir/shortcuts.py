"""What xDSL's constructors and iterators do, at a fraction of their cost, for code that meets every op.

This is the one file that touches the private fields of xDSL's ops and values. tests/reader/test_shortcuts.py
holds each function to xDSL's own, and so fails if a new release of xDSL changes those fields.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import wraps
from operator import attrgetter
from typing import Any, TypeVar, cast

from xdsl.dialects.builtin import UNKNOWN_LOC, LocationAttr
from xdsl.ir import Attribute, Block, Operation, OpResult, SSAValue, SSAValues, Use

_Op = TypeVar("_Op", bound=Operation)
_Attribute = TypeVar("_Attribute", bound=Attribute)
_Function = TypeVar("_Function", bound=Callable[..., Any])
_NO_VALUES: SSAValues[Any] = SSAValues()
_MOST_REMEMBERED = 4096

operands_of: Callable[[Operation], Sequence[SSAValue]] = attrgetter("_operands")
successors_of: Callable[[Operation], Sequence[Block]] = attrgetter("_successors")
value_type: Callable[[SSAValue], Attribute] = attrgetter("_type")


def new_op(
    op_class: type[_Op],
    operands: Sequence[SSAValue],
    result_types: Sequence[Attribute],
    properties: Mapping[str, Attribute],
    attributes: Mapping[str, Attribute],
    location: LocationAttr = UNKNOWN_LOC,
) -> _Op:
    """As `op_class.create`, for an op without regions or successors. It fills in no default."""
    op = object.__new__(op_class)
    set_up_op(op, operands, result_types, properties, attributes, location)
    return op


def set_up_op(
    op: Operation,
    operands: Sequence[SSAValue],
    result_types: Sequence[Attribute],
    properties: Mapping[str, Attribute],
    attributes: Mapping[str, Attribute],
    location: LocationAttr = UNKNOWN_LOC,
) -> None:
    """As `Operation.__init__`, for an op without regions or successors."""
    uses = []
    for index, operand in enumerate(operands):
        following = operand.first_use
        operand.first_use = use = Use(op, index, None, following)
        if following is not None:
            following._prev_use = use
        uses.append(use)
    op._operands, op._operand_uses = SSAValues(operands), tuple(uses)
    if len(result_types) == 1:
        op.results = SSAValues((OpResult(result_types[0], op, 0),))
    elif result_types:
        op.results = SSAValues([OpResult(type_, op, index) for index, type_ in enumerate(result_types)])
    else:
        op.results = _NO_VALUES
    op.properties, op.attributes, op.location = {**properties}, {**attributes}, location
    op._successors = op._successor_uses = op.regions = ()


def insert_new_op(op: Operation, block: Block, before: Operation | None = None) -> None:
    """Puts a new op before another op of the block, or at its end."""
    if op.parent is not None or (before is not None and before.parent is not block):
        raise ValueError("the op is in a block already, or the op that is to follow it is in another")
    previous = block._last_op if before is None else before._prev_op
    op.parent, op._prev_op, op._next_op = block, previous, before
    if previous is None:
        block._first_op = op
    else:
        previous._next_op = op
    if before is None:
        block._last_op = op
    else:
        before._prev_op = op


def ops_of(block: Block) -> list[Operation]:
    ops, op = [], block._first_op
    while op is not None:
        ops.append(op)
        op = op._next_op
    return ops


def new_attribute(attribute_class: type[_Attribute], **fields: object) -> _Attribute:
    """An attribute of fields that are right by construction. xDSL's constructor would test their classes."""
    attr = object.__new__(attribute_class)
    attr.__dict__.update(fields)
    return attr


def form_of(op: Operation) -> Hashable:
    """Equal for ops of one class with the very same types and attributes, while those ops are alive.

    It goes by identity, since a hash walks the whole attribute. The reader makes each common attribute once.
    """
    properties, attributes = op.properties, op.attributes
    return (
        type(op),
        *map(id, map(value_type, op._operands)),
        None,
        *map(id, map(value_type, op.results)),
        *properties,
        *map(id, properties.values()),
        None,
        *attributes,
        *map(id, attributes.values()),
    )


def cached_by_identity(function: _Function) -> _Function:
    """Caches a function of attributes or values, which are slow to hash and to compare."""
    known: dict[Hashable, tuple[object, Any]] = {}

    @wraps(function)
    def cached(*arguments: object) -> Any:
        key = id(arguments[0]) if len(arguments) == 1 else tuple(map(id, arguments))
        entry = known.get(key)
        if entry is None:
            if len(known) >= _MOST_REMEMBERED:
                known.clear()
            entry = known[key] = arguments, function(*arguments)  # holding them keeps their ids unique
        return entry[1]

    return cast(_Function, cached)
