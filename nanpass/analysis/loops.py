"""What the text of a `stablehlo.while` tells: how often it runs, and what it leaves unchanged."""

from typing import NamedTuple

from xdsl.ir import BlockArgument, Operation, SSAValue

from nanpass.interpreter.rows import function_of, role_of
from nanpass.ir.attributes import attribute, decoded, enum_case
from nanpass.ir.ops import terminators
from nanpass.semantics.arithmetic import ADD
from nanpass.semantics.roles import Role


class Counter(NamedTuple):
    position: int
    """Among the carried values."""
    end: SSAValue
    """A constant, or an operand of the loop."""


def trip_count(loop: Operation) -> int | None:
    if (counter := counter_of(loop)) is None:
        return None
    start, end = constant_integer(loop.operands[counter.position]), constant_integer(counter.end)
    return None if start is None or end is None else max(end - start, 0)


def counter_of(loop: Operation) -> Counter | None:
    """Of a loop that counts up by 1 to a bound that it does not change, as `scan` and `fori_loop` do."""
    answer, step = terminators(loop)
    test = answer.operands[0].owner
    if (
        not isinstance(test, Operation)
        or enum_case(attribute(test, "comparison_direction") or "none") != "LT"
    ):
        return None
    counter, bound = test.operands
    if not isinstance(counter, BlockArgument) or counter.block is not answer.parent:
        return None
    if (
        isinstance(bound, BlockArgument)
        and bound.block is answer.parent
        and bound.index in unchanged_positions(loop)
    ):
        bound = loop.operands[bound.index]
    elif constant_integer(bound) is None:
        return None
    after = step.operands[counter.index].owner
    if not isinstance(after, Operation) or function_of(after) is not ADD:
        return None
    before = loop.regions[1].block.args[counter.index]
    counts_up = after.operands[0] is before and constant_integer(after.operands[1]) == 1
    return Counter(counter.index, bound) if counts_up else None


def unchanged_positions(loop: Operation) -> list[int]:
    """Of the carried values that the body hands on as it got them."""
    _, step = terminators(loop)
    return [
        argument.index for argument in loop.regions[1].block.args if step.operands[argument.index] is argument
    ]


def constant_integer(value: SSAValue) -> int | None:
    if not isinstance(value.owner, Operation) or role_of(value.owner) is not Role.CONSTANT:
        return None
    array = decoded(value.owner, "value", None)
    return int(array) if getattr(array, "shape", None) == () and array.dtype.kind in "iu" else None
