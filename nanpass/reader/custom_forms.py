"""Which custom syntax xDSL reads as MLIR does. The rest is left to real MLIR, or refused."""

from importlib import import_module

from xdsl.context import Context
from xdsl.dialects import builtin, get_all_dialects
from xdsl.ir import Dialect, Operation

from nanpass.ir.types import element_type
from nanpass.spelling import did_you_mean

ATTRIBUTE_DIALECTS = ("arith", "linalg", "vector")
_DIALECTS = {"builtin", "func", "arith", "math", "scf", "cf", "tensor", "nanpass"}
_DIALECTS |= {"linalg", "memref", "affine", "vector", "complex", "bufferization"}
_LINALG_OPS = frozenset(
    f"linalg.{name}" for name in ("generic", "yield", "index", "fill", "matmul", "add", "sub", "mul")
)


def _nanpass_dialect() -> Dialect:
    dialect: Dialect = import_module("nanpass.dialects").NANPASS
    return dialect


def new_context() -> Context:
    """Knows `nanpass` and xDSL's own dialects, and imports each when it is first met."""
    context = Context(allow_unregistered=True)
    context.load_dialect(builtin.Builtin)
    context.register_dialect("nanpass", _nanpass_dialect)
    for name, factory in get_all_dialects().items():
        if name != "builtin":
            context.register_dialect(name, factory)
    return context


def op_class(context: Context, name: str) -> type[Operation] | None:
    candidates = [name] if "." in name else [f"builtin.{name}", f"func.{name}"]
    for full_name in candidates:
        dialect = full_name.partition(".")[0]
        if dialect in _DIALECTS and (dialect != "linalg" or full_name in _LINALG_OPS):
            found = context.get_op(full_name)
            if not issubclass(found, builtin.UnregisteredOp):
                return found
    return None


def unknown_nanpass_op(context: Context, name: str) -> str:
    known = [op.name for op in context.get_dialect("nanpass").operations]
    return f"`{name}` is not an op of the nanpass dialect{did_you_mean(name, known, quote='`')}"


def misreading(op: Operation, text: str, start: int, end: int) -> str | None:
    """Why xDSL's reading of the custom form in `text[start:end]` cannot be trusted."""
    if op.name in _LINALG_OPS and op.name not in ("linalg.generic", "linalg.yield", "linalg.index"):
        if len({element_type(type_) for type_ in op.operand_types}) > 1:
            return f"`{op.name}` on mixed types"
        if text.find("indexing_maps", start, end) >= 0:
            return f"`{op.name}` with `indexing_maps`"
    return None
