"""Makes the hidden values of a linalg op's body outputs of that op, and undoes it."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import ml_dtypes
from xdsl.dialects import builtin
from xdsl.ir import Attribute, Operation, OpResult, SSAValue
from xdsl.rewriter import Rewriter

from nanpass.analysis.accesses import is_memref, linalg_outputs
from nanpass.analysis.scalar_bodies import hidden_values
from nanpass.dialects.checks import is_helper
from nanpass.errors import UnsupportedError
from nanpass.ir.attributes import decoded
from nanpass.ir.build.arith import ArithBuilder
from nanpass.ir.build.attributes import segment_sizes
from nanpass.ir.build.builder import OpBuilder
from nanpass.ir.build.generic_outputs import add_output, remove_output
from nanpass.ir.build.linalg import LinalgBuilder
from nanpass.ir.ops import children, loop_nest_body, op_name, terminators
from nanpass.ir.types import dtype_of, optional_dtype, shape_of
from nanpass.transforms.guards.named_linalg import generalise, has_implicit_body
from nanpass.transforms.insertion.helpers import erase_unused, helpers_at

# On the `linalg.generic` that stands for a `linalg.map` or `linalg.reduce`, which take no further output.
ORIGINAL = "nanpass_original"
# Keeps MLIR's own deallocation pass away from a buffer.
_FREED_BY_HAND = {"bufferization.manual_deallocation": builtin.UnitAttr()}


def unyielded(op: Operation) -> dict[SSAValue, list[Operation]]:
    """The op's hidden values, less those that it yields or has exposed already."""
    yielded = {value for end in terminators(op) for value in end.operands}
    return {
        value: makers
        for value, makers in hidden_values(op).items()
        if value not in yielded and not any(is_helper(use.operation) for use in value.uses)
    }


def can_expose(op: Operation, value: SSAValue) -> bool:
    """Once the op is a `linalg.generic`."""
    in_body = isinstance(value, OpResult) and value.op.parent is loop_nest_body(op)
    if not in_body or has_implicit_body(op) or not linalg_outputs(op):
        return False
    return isinstance(value.type, builtin.AnyFloat) and optional_dtype(value.type) is not None


def make_generic(op: Operation) -> None:
    """Puts a `linalg.generic` in the op's place, unless the body holds an op that nanpass does not know."""
    attributes = {name: value for name, value in op.attributes.items() if name != "op_name__"}
    tables = (builtin.DictionaryAttr(dict(op.properties)), builtin.DictionaryAttr(attributes))
    parts: list[Attribute] = [builtin.StringAttr(op_name(op)), *tables]
    with suppress(UnsupportedError):
        generalise(op).attributes[ORIGINAL] = builtin.ArrayAttr(parts)


def original_name(op: Operation) -> str:
    name: str = decoded(op, ORIGINAL)[0] if ORIGINAL in op.attributes else op_name(op)
    return name


def expose(generic: Operation, value: SSAValue) -> SSAValue:
    """A new output that holds the value. Where several steps share an element, it holds the worst of them."""
    builder = helpers_at(OpBuilder.before(generic))
    linalg, first = LinalgBuilder(builder), linalg_outputs(generic)[0]
    sizes = linalg.sizes(first)
    if is_memref(first):
        dynamic = [size for size in sizes if isinstance(size, SSAValue)]
        type_, segments = (
            builtin.MemRefType(value.type, shape_of(first.type)),
            segment_sizes([len(dynamic), 0]),
        )
        allocation = builder.op(
            "memref.alloc", dynamic, [type_], (), _FREED_BY_HAND, operandSegmentSizes=segments
        )
        output: SSAValue = allocation.results[0]
    else:
        output = linalg.empty(sizes, value.type)
    if _visits_each_element_once(generic):
        return add_output(generic, output, lambda *_: value)
    output = linalg.fill_into(output, linalg.arith.constant(0, value.type))
    return add_output(generic, output, partial(_worse, value))


def free(builder: OpBuilder, outputs: Sequence[SSAValue]) -> None:
    for output in filter(is_memref, outputs):
        helpers_at(builder).op("memref.dealloc", [output], attributes=_FREED_BY_HAND)


def _visits_each_element_once(generic: Operation) -> bool:
    map_ = decoded(generic, "indexing_maps")[decoded(generic, "operandSegmentSizes")[0]]
    return sorted(map(str, map_.results)) == sorted(f"d{loop}" for loop in range(map_.num_dims))


def _worse(value: SSAValue, terminator: Operation, so_far: SSAValue) -> SSAValue:
    """A NaN stays, and an inf gives way only to a NaN or an inf."""
    arith, limits = (
        ArithBuilder(helpers_at(OpBuilder.before(terminator))),
        ml_dtypes.finfo(dtype_of(value.type)),
    )
    is_bad = arith.or_(
        arith.compare("ugt", value, float(limits.max)), arith.compare("ult", value, float(limits.min))
    )
    return arith.select(arith.and_(is_bad, arith.compare("ord", so_far, so_far)), value, so_far)


def exposed_outputs(op: Operation) -> int:
    """How many of the op's last outputs `expose` has added."""
    outputs = linalg_outputs(op) if op_name(op) == "linalg.generic" else ()
    return sum(is_helper(output.op) for output in outputs[1:] if isinstance(output, OpResult))


def hide_again(generic: Operation) -> None:
    """Removes the outputs that `expose` has added, once no check looks at them."""
    for _ in range(exposed_outputs(generic)):
        if generic.results and generic.results[-1].first_use:
            return
        remove_output(generic, lambda: erase_unused(children(generic)))
    if isinstance(original := generic.attributes.get(ORIGINAL), builtin.ArrayAttr):
        name, properties, attributes = (part.data for part in original)
        body = [generic.detach_region(0)]
        op = OpBuilder.before(generic).op(
            name, generic.operands, generic.result_types, body, attributes, **properties
        )
        Rewriter.replace_op(generic, [], op.results)
