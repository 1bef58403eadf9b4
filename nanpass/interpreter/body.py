"""Regions made ready to run: attributes decoded, and each value's last use found."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from xdsl.ir import Block, Operation, Region, SSAValue

from nanpass.errors import NanpassError
from nanpass.interpreter.primitives import Primitive
from nanpass.interpreter.rows import Routine, find_row
from nanpass.ir.attributes import fastmath_flags
from nanpass.ir.extract import values_read
from nanpass.ir.locations import locate
from nanpass.ir.ops import op_name

# What NumPy or a table raises on IR that no verifier has seen.
MALFORMED = (ValueError, TypeError, IndexError, KeyError, AttributeError, ArithmeticError, AssertionError)


@dataclass(slots=True, eq=False)
class Step:
    """One op. Values are named by the `id` of their SSA value, which hashes faster than the value."""

    op: Operation
    action: Primitive | Routine
    operands: tuple[int, ...]
    results: tuple[int, ...]
    lanewise: bool
    assumes: frozenset[str]
    """Its `nnan` and `ninf` flags."""
    frees: tuple[int, ...] = ()


@dataclass(slots=True, eq=False)
class Body:
    """A block, or a part of one. It gives its `outputs`, or without them what its terminator gives."""

    inputs: tuple[int, ...]
    steps: list[Step]
    outputs: tuple[int, ...] | None = None
    successors: Sequence["Body"] = ()

    @property
    def lanewise(self) -> bool:
        return all(step.lanewise for step in self.steps)


def prepare_step(op: Operation) -> Step:
    try:
        row = find_row(op_name(op))
        return Step(
            op,
            row.prepare(op),
            tuple(map(id, op.operands)),
            tuple(map(id, op.results)),
            row.is_lanewise(op),
            fastmath_flags(op) & {"nnan", "ninf"},
        )
    except (NanpassError, *MALFORMED) as error:
        raise locate(error, op) from (error.__cause__ if isinstance(error, NanpassError) else error)


def prepare_region(region: Region) -> Body:
    """The region's entry block, linked to its other blocks."""
    blocks = list(region.blocks)
    if not blocks:
        return Body((), [], ())
    bodies = {block: _prepare(block.args, list(block.ops), _escaping(block, blocks)) for block in blocks}
    for block, body in bodies.items():
        if block.last_op is not None:
            body.successors = [bodies[successor] for successor in block.last_op.successors]
    return bodies[blocks[0]]


def prepare_fragment(
    inputs: Sequence[SSAValue], ops: Sequence[Operation], outputs: Sequence[SSAValue]
) -> Body:
    """Some ops of a block, as a function from `inputs` to `outputs`."""
    body = _prepare(inputs, ops, set(map(id, outputs)))
    body.outputs = tuple(map(id, outputs))
    return body


def _escaping(block: Block, blocks: list[Block]) -> set[int]:
    others = (op for other in blocks if other is not block for op in other.ops)
    return {id(value) for op in others for value in values_read(op)}


def _prepare(inputs: Iterable[SSAValue], ops: Sequence[Operation], kept: set[int]) -> Body:
    body = Body(tuple(map(id, inputs)), [prepare_step(op) for op in ops])
    last_use: dict[int, Step | None] = dict.fromkeys(body.inputs, body.steps[0] if ops else None)
    for step in body.steps:
        for value in map(id, values_read(step.op)):
            if value in last_use:
                last_use[value] = step
        last_use.update(dict.fromkeys(step.results, step))
    for value, last in last_use.items():
        if last is not None and value not in kept:
            last.frees += (value,)
    return body
