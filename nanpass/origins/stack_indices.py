"""Which of a stack of layers an iteration works on. A gradient's `scan` starts at the last."""

from collections.abc import Iterator

from xdsl.ir import BlockArgument, Operation

from nanpass.analysis.loops import constant_integer
from nanpass.interpreter.rows import facts_of, function_of
from nanpass.origins.sites import Site
from nanpass.semantics.arithmetic import SUBTRACT
from nanpass.semantics.facts import Control


def stack_indices(site: Site, iterations: tuple[int, ...]) -> tuple[int, ...]:
    """For each loop, outermost first: its count, or what JAX makes of it to index from the other end."""
    loops = [loop for op in (*site.calls, site.op) for loop in reversed(list(_loops_around(op)))]
    if len(loops) != len(iterations):
        return iterations
    lengths = map(_reversed_length, loops)
    return tuple(
        count if length is None else length - 1 - count for count, length in zip(iterations, lengths)
    )


def _loops_around(op: Operation) -> Iterator[Operation]:
    outer = op.parent_op()
    while outer is not None:
        if facts_of(outer).control is Control.TESTED_LOOP:
            yield outer
        outer = outer.parent_op()


def _reversed_length(loop: Operation) -> int | None:
    """n, if the loop tests a counter i that starts at 0 against n, and its body works out (n - i) - 1."""
    test, body = (region.block for region in loop.regions)
    for op in body.ops:
        if function_of(op) is not SUBTRACT or constant_integer(op.operands[1]) != 1:
            continue
        inner = op.operands[0].owner
        if isinstance(inner, Operation) and function_of(inner) is SUBTRACT:
            length, counter = constant_integer(inner.operands[0]), inner.operands[1]
            if isinstance(counter, BlockArgument) and counter.block is body:
                tests = (use.operation for use in test.args[counter.index].uses)
                bounds = {constant_integer(operand) for each in tests for operand in each.operands}
                if (
                    length is not None
                    and length in bounds
                    and constant_integer(loop.operands[counter.index]) == 0
                ):
                    return length
    return None
