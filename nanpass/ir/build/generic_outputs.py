"""Gives a `linalg.generic` one more output, and takes it away again.

No check can stand in a scalar body. So what a check needs from there is yielded, and checked after the op.
"""

from collections.abc import Callable

from xdsl.dialects.builtin import ArrayAttr, MemRefType
from xdsl.ir import Attribute, Operation, OpResult, SSAValue, SSAValues

from nanpass.ir.attributes import attribute, decoded
from nanpass.ir.build.attributes import segment_sizes
from nanpass.ir.types import element_type


def add_output(
    generic: Operation, output: SSAValue, step: Callable[[Operation, SSAValue], SSAValue]
) -> SSAValue:
    """`output` is indexed as the first output is. Gives the new result, or the memref.

    `step` is called with the body's terminator and the output's element so far, and gives its next one.
    """
    inputs, outputs = decoded(generic, "operandSegmentSizes")
    body, maps = generic.regions[0].block, _maps(generic)
    assert body.last_op is not None
    so_far = body.insert_arg(element_type(output.type), len(body.args))
    body.last_op.operands = [*body.last_op.operands, step(body.last_op, so_far)]
    generic.operands = [*generic.operands, output]
    _describe(generic, [*maps, maps[inputs]], inputs, outputs + 1)
    if isinstance(output.type, MemRefType):
        return output
    generic.results = SSAValues((*generic.results, OpResult(output.type, generic, len(generic.results))))
    return generic.results[-1]


def remove_output(generic: Operation, erase_step: Callable[[], None]) -> None:
    """Removes the last output. `erase_step` is to erase the ops that computed what was yielded for it."""
    inputs, outputs = decoded(generic, "operandSegmentSizes")
    body = generic.regions[0].block
    assert body.last_op is not None
    body.last_op.operands = body.last_op.operands[:-1]
    erase_step()
    body.erase_arg(body.args[-1])
    generic.operands = generic.operands[:-1]
    generic.results = SSAValues(tuple(generic.results)[:-1])
    _describe(generic, _maps(generic)[:-1], inputs, outputs - 1)


def _maps(generic: Operation) -> list[Attribute]:
    maps = attribute(generic, "indexing_maps")
    assert isinstance(maps, ArrayAttr)
    return list(maps.data)


def _describe(generic: Operation, maps: list[Attribute], inputs: int, outputs: int) -> None:
    changes = {"indexing_maps": ArrayAttr(maps), "operandSegmentSizes": segment_sizes([inputs, outputs])}
    for name, value in changes.items():
        (generic.attributes if name in generic.attributes else generic.properties)[name] = value
