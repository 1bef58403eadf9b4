"""Which custom syntax xDSL reads as MLIR does. The rest is left to real MLIR, or refused."""

import re
from importlib import import_module

from xdsl.context import Context
from xdsl.dialects import builtin, get_all_dialects
from xdsl.ir import Attribute, Dialect, Operation
from xdsl.ir.affine import AffineExpr

from nanpass.ir.types import element_type
from nanpass.reader.source import STRING, closing
from nanpass.suggestions import did_you_mean

ATTRIBUTE_DIALECTS = ("arith", "linalg", "vector")
_DIALECTS = {"builtin", "func", "arith", "math", "scf", "cf", "tensor", "nanpass"}
_DIALECTS |= {"linalg", "memref", "affine", "vector", "complex", "bufferization"}
_NAMED_LINALG_OPS = {
    f"linalg.{name}"
    for name in "fill copy transpose broadcast matmul add sub mul max min exp log sqrt".split()  # noqa: SIM905
}
_LINALG_OPS = _NAMED_LINALG_OPS | {"linalg.generic", "linalg.reduce", "linalg.yield", "linalg.index"}
_AFFINE_ACCESSES = ("affine.load", "affine.store", "affine.vector_load", "affine.vector_store")
_GENERIC_KEYS = {"indexing_maps", "iterator_types", "doc", "library_call"}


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


def misreading(op: Operation, text: str, start: int) -> str | None:
    """The form at `text[start:]`, in words, if xDSL has read it without an error but wrongly."""
    name = op.name
    if name in ("arith.cmpf", "arith.cmpi") and isinstance(op.operands[0].type, builtin.ContainerType):
        return f"`{name}` on a tensor or vector"  # the result has lost its shape
    if name in _NAMED_LINALG_OPS:  # the hidden body is right only for plain numbers of one type
        elements = {element_type(type_) for type_ in op.operand_types}
        if len(elements) > 1 or not all(map(_is_plain_number, elements)):
            return f"`{name}` on these element types"
    if name == "linalg.generic":
        opening = text.find("{", start)
        keys = re.findall(STRING + r"|[{,]\s*(\w+)", _without_lists(text[opening : closing(text, opening)]))
        if not _GENERIC_KEYS.issuperset(filter(None, keys)):
            return f"`{name}` with further attributes"
    if name == "scf.execute_region" and re.compile(r"\s*\{").match(
        text, closing(text, text.find("{", start)) or 0
    ):
        return f"`{name}` with attributes"
    return None


def _is_plain_number(type_: Attribute) -> bool:
    if isinstance(type_, builtin.IntegerType):
        return type_.width.data > 1 and type_.signedness.data == builtin.Signedness.SIGNLESS
    return isinstance(type_, builtin.AnyFloat)


def _without_lists(text: str) -> str:
    while (opening := text.find("[")) >= 0:
        text = text[:opening] + text[closing(text, opening) or len(text) :]
    return text


def repair(op: Operation) -> None:
    """xDSL takes the indices of an affine access for symbols, which a loop's counter may not be."""
    attr = op.properties.get("map") if op.name in _AFFINE_ACCESSES else None
    if isinstance(attr, builtin.AffineMapAttr) and attr.data.num_dims == 0:
        dimensions = [AffineExpr.dimension(index) for index in range(attr.data.num_symbols)]
        op.properties["map"] = builtin.AffineMapAttr(
            attr.data.replace_dims_and_symbols([], dimensions, len(dimensions), 0)
        )
