"""Which custom syntax xDSL reads as MLIR does. The rest is left to real MLIR, or refused."""

from collections.abc import Iterable

from xdsl.context import Context
from xdsl.dialects import builtin, get_all_dialects
from xdsl.ir import Attribute, Dialect, Operation
from xdsl.ir.affine import AffineExpr
from xdsl.traits import SingleBlockImplicitTerminator

from nanpass.ir.ops import op_name
from nanpass.ir.types import element_type
from nanpass.suggestions import did_you_mean

ATTRIBUTE_DIALECTS = ("arith", "linalg", "vector")
DIALECTS = {"builtin", "func", "arith", "math", "scf", "cf", "tensor", "nanpass"}
DIALECTS |= {"linalg", "memref", "affine", "vector", "complex", "bufferization"}
NAMED_LINALG_OPS = {
    f"linalg.{name}"
    for name in "fill copy transpose broadcast matmul add sub mul max min exp log sqrt".split()  # noqa: SIM905
}
_LINALG_OPS = NAMED_LINALG_OPS | {"linalg.generic", "linalg.reduce", "linalg.yield", "linalg.index"}
_AFFINE_ACCESSES = ("affine.load", "affine.store", "affine.vector_load", "affine.vector_store")


def _nanpass_dialect() -> Dialect:
    from nanpass.dialects import NANPASS

    return NANPASS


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
        if dialect in DIALECTS and (dialect != "linalg" or full_name in _LINALG_OPS):
            found = context.get_op(full_name)
            if not issubclass(found, builtin.UnregisteredOp):
                return found
    return None


def unknown_nanpass_op(context: Context, name: str) -> str:
    known = [op.name for op in context.get_dialect("nanpass").operations]
    return f"`{name}` is not an op of the nanpass dialect{did_you_mean(name, known, quote='`')}"


def misreading(op: Operation, keys: Iterable[str]) -> str | None:
    """The op's form, in words, if xDSL has read it without an error but wrongly.

    `keys` are those of the attribute dictionaries in its text.
    """
    name = op.name
    if name in ("arith.cmpf", "arith.cmpi") and isinstance(op.operands[0].type, builtin.ContainerType):
        return f"`{name}` on a tensor or vector"  # the result has lost its shape
    if name in NAMED_LINALG_OPS and not has_plain_operands(op):
        return f"`{name}` on these element types"
    if name != "func.func" and not all(key in op.attributes or key in op.properties for key in keys):
        return f"`{name}` with further attributes"
    return None


def has_plain_operands(op: Operation) -> bool:
    """xDSL gives a named linalg op the right body only for plain numbers of one type."""
    elements = {element_type(type_) for type_ in op.operand_types}
    return len(elements) == 1 and _is_plain_number(elements.pop())


def _is_plain_number(type_: Attribute) -> bool:
    if isinstance(type_, builtin.IntegerType):
        return type_.width.data > 1 and type_.signedness.data == builtin.Signedness.SIGNLESS
    return isinstance(type_, builtin.AnyFloat)


def repair(op: Operation) -> None:
    """Mends what xDSL has misread, where the op alone shows how."""
    if op.name == "func.func":
        for key in ("arg_attrs", "res_attrs"):
            if key in op.attributes and key not in op.properties:
                op.properties[key] = op.attributes.pop(key)
    elif op.name in _AFFINE_ACCESSES:
        _indices_as_dimensions(op)
    elif op.regions and (trait := op.get_trait(SingleBlockImplicitTerminator)):
        for block in (block for region in op.regions for block in region.blocks):
            # xDSL takes any generic op at the end for the terminator.
            last = block.last_op
            if isinstance(last, builtin.UnregisteredOp) and op_name(last) != trait.op_type.name:
                block.add_op(trait.op_type.create())


def _indices_as_dimensions(op: Operation) -> None:
    """xDSL takes the indices of an affine access for symbols, which a loop's counter may not be."""
    attr = op.properties.get("map")
    if isinstance(attr, builtin.AffineMapAttr) and attr.data.num_dims == 0:
        dimensions = [AffineExpr.dimension(index) for index in range(attr.data.num_symbols)]
        op.properties["map"] = builtin.AffineMapAttr(
            attr.data.replace_dims_and_symbols([], dimensions, len(dimensions), 0)
        )
