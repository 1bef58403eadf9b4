"""Turns a named linalg op into a `linalg.generic`: a name stands for one body, which a guard would change."""

from xdsl.dialects import builtin
from xdsl.ir import Operation
from xdsl.rewriter import Rewriter

from nanpass.analysis.accesses import linalg_outputs
from nanpass.dialects.checks import holds_floats
from nanpass.errors import UnsupportedError
from nanpass.interpreter.body import prepare_step
from nanpass.interpreter.kernels.loop_nest import LoopNest
from nanpass.interpreter.rows import role_of
from nanpass.ir.build.builder import OpBuilder
from nanpass.ir.build.linalg import LinalgBuilder
from nanpass.ir.locations import locate
from nanpass.ir.ops import op_name
from nanpass.semantics.roles import Role

_OWN_BODIES = ("linalg.generic", "linalg.map", "linalg.reduce")


def has_implicit_body(op: Operation) -> bool:
    return op_name(op).startswith("linalg.") and op_name(op) not in _OWN_BODIES


def refuse_hidden_conversion(op: Operation) -> None:
    """xDSL's own classes give a named op from floats to integers a body that converts nothing."""
    if isinstance(op, builtin.UnregisteredOp) or not op.regions or not has_implicit_body(op):
        return
    converts = holds_floats(op.operands[0].type) and not holds_floats(op.operands[-1].type)
    if converts and not any(
        role_of(inner) is Role.CAST and not holds_floats(inner.results[0].type) for inner in op.walk()
    ):
        message = "xDSL's parser has left the conversion out of its body; run the pass with `nanpass-opt`"
        raise locate(UnsupportedError(message), op)


def generalise(op: Operation) -> Operation:
    nest = prepare_step(op).action
    assert isinstance(nest, LoopNest)
    maps, inputs = [indexing.map for indexing in nest.indexings], len(op.operands) - len(linalg_outputs(op))
    # Attributes with a dialect's prefix are the user's; the others belong to the name.
    attributes = {
        key: attr for key, attr in op.attributes.items() if "." in key and not key.startswith("linalg.")
    }
    linalg = LinalgBuilder(OpBuilder.before(op))
    generic = linalg.generic(
        op.operands[:inputs], op.operands[inputs:], maps, op.detach_region(0), attributes
    )
    Rewriter.replace_op(op, [], generic.results)
    return generic
