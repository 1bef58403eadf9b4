"""Turns a named linalg op into a `linalg.generic`: a name stands for one body, which a guard would change."""

from xdsl.dialects import builtin
from xdsl.ir import Attribute, Operation
from xdsl.rewriter import Rewriter

from nanpass.dialects.checks import holds_floats
from nanpass.errors import UnsupportedError
from nanpass.interpreter.body import locate, prepare_step
from nanpass.interpreter.kernels.loop_nest import LoopNest
from nanpass.ir.exact import Verbatim
from nanpass.ir.ops import create, op_name
from nanpass.transforms.analysis.accesses import linalg_outputs

_OWN_BODIES = ("linalg.generic", "linalg.map", "linalg.reduce")


def has_implicit_body(op: Operation) -> bool:
    return op_name(op).startswith("linalg.") and op_name(op) not in _OWN_BODIES


def refuse_hidden_conversion(op: Operation) -> None:
    """xDSL's own classes give a named op from floats to integers a body that converts nothing."""
    if isinstance(op, builtin.UnregisteredOp) or not op.regions or not has_implicit_body(op):
        return
    converts = holds_floats(op.operands[0].type) and not holds_floats(op.operands[-1].type)
    if converts and not any("fpto" in op_name(inner) for inner in op.walk()):
        message = "xDSL's parser has left the conversion out of its body; run the pass with `nanpass-opt`"
        raise locate(UnsupportedError(message), op)


def generalise(op: Operation) -> None:
    nest = prepare_step(op).action
    assert isinstance(nest, LoopNest)
    maps, outputs = [indexing.map for indexing in nest.indexings], len(linalg_outputs(op))
    kept = {loop for map_ in maps[-outputs:] for index in map_.results for loop in index.used_dims()}
    loops = ["parallel" if loop in kept else "reduction" for loop in range(maps[0].num_dims)]
    properties = {
        "indexing_maps": builtin.ArrayAttr(map(builtin.AffineMapAttr, maps)),
        "iterator_types": builtin.ArrayAttr(map(_iterator_type, loops)),
        "operandSegmentSizes": builtin.DenseArrayBase.from_list(builtin.i32, [len(maps) - outputs, outputs]),
    }
    # Attributes with a dialect's prefix are the user's; the others belong to the name.
    attributes = {
        key: attr for key, attr in op.attributes.items() if "." in key and not key.startswith("linalg.")
    }
    generic = create(
        "linalg.generic",
        op.operands,
        op.result_types,
        properties,
        attributes=attributes,
        regions=[op.detach_region(0)],
        location=op.location,
    )
    Rewriter.replace_op(op, generic)


def _iterator_type(name: str) -> Attribute:
    return Verbatim.of("linalg.iterator_type", f"#linalg.iterator_type<{name}>")
