"""Whether two ops, each of its own program, are the same op."""

from collections.abc import Iterator
from itertools import starmap, zip_longest
from operator import eq

from xdsl.ir import Operation, SSAValue

from nanpass.ir.extract import free_values
from nanpass.ir.ops import Symbols, op_name, symbol_references, walk
from nanpass.ir.types import element_type

_NAMES_A_SYMBOL = ("sym_name", "sym_visibility")


def are_same(first: Operation, second: Operation) -> bool:
    """They give equal results for equal operands. That takes in their regions, and the symbols they name."""
    return next(_changes(first, second, Symbols(), set()), None) is None


def first_change_inside(first: Operation, second: Operation) -> tuple[Operation, Operation] | None:
    """The first two ops at which the regions part, if the ops around them are of one kind."""
    if op_name(first) != op_name(second):
        return None
    changes = _changes(first, second, Symbols(), set())
    return next((pair for pair in changes if pair[0] is not first), None)


def _changes(
    first: Operation, second: Operation, symbols: Symbols, seen: set[Operation]
) -> Iterator[tuple[Operation, Operation]]:
    outside = free_values(first), free_values(second)
    counterparts: dict[SSAValue, SSAValue] = dict(zip(*outside))
    for one, other in zip_longest(walk(first), walk(second)):
        if one is None or other is None:
            yield first, second
            return
        for block, other_block in zip(*([b for r in op.regions for b in r.blocks] for op in (one, other))):
            counterparts.update(zip(block.args, other_block.args))
        counterparts.update(zip(one.results, other.results))
        if not _are_of_one_form(one, other) or list(map(counterparts.get, one.operands)) != list(
            other.operands
        ):
            yield one, other
        for target, other_target in zip(named_by(one, symbols), named_by(other, symbols)):
            if target not in seen:
                seen.add(target)
                yield from _changes(target, other_target, symbols, seen)


def named_by(op: Operation, symbols: Symbols) -> Iterator[Operation]:
    """The outermost symbols that the op names: of `@executable::@kernel`, the whole executable."""
    found = (symbols.lookup(op, reference.root_reference.data) for reference in symbol_references(op))
    return (target for target in found if target is not None)


def _are_of_one_form(one: Operation, other: Operation) -> bool:
    """A linalg op has no results once it is bufferised, and is still the same op."""

    def attributes(op: Operation) -> object:
        return {key: it for key, it in (op.attributes | op.properties).items() if key not in _NAMES_A_SYMBOL}

    types = zip(map(element_type, one.result_types), map(element_type, other.result_types))
    return op_name(one) == op_name(other) and attributes(one) == attributes(other) and all(starmap(eq, types))
