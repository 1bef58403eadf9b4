"""Where xDSL's custom printers lose a part of an op, or write what cannot be read back.

tests/reader/test_attributes.py has real MLIR judge every printer, and fails if a case is missing here.
"""

from functools import cache

from xdsl.dialects import builtin
from xdsl.ir import Operation, Region
from xdsl.ir.affine import AffineMap
from xdsl.irdl import IRDLOperation

from nanpass.ir.ops import children, terminators
from nanpass.reader.custom_forms import NAMED_LINALG_OPS, has_plain_operands

_MISPLACE_ATTRIBUTES = {
    "affine.apply", "affine.min", "affine.load", "affine.store", "affine.vector_load", "affine.vector_store",
    "arith.cmpf", "arith.cmpi", "bufferization.to_buffer", "memref.dim", "scf.execute_region", "scf.reduce",
    "tensor.empty", "tensor.yield", "vector.transfer_read", "vector.transfer_write",
    "linalg.reduce", "linalg.yield", *(NAMED_LINALG_OPS - {"linalg.fill", "linalg.copy", "linalg.matmul"}),
}  # fmt: skip
_HIDE_TERMINATORS = {"scf.if", "scf.for", "scf.execute_region", "affine.for", "memref.alloca_scope"}
_NOT_THE_USERS = {"op_name__", "linalg.memoized_indexing_maps"}
_MATMUL_MAPS = builtin.ArrayAttr(
    builtin.AffineMapAttr(AffineMap.from_callable(indices))
    for indices in (lambda i, j, k: (i, k), lambda i, j, k: (k, j), lambda i, j, k: (i, j))
)


def is_misprinted(op: Operation) -> bool:
    """By xDSL's own printer, and so by `str`."""
    return (
        needs_generic_form(op) or is_declaration_with_attributes(op) or any(map(needs_terminator, op.regions))
    )


def needs_generic_form(op: Operation) -> bool:
    """The cases that nanpass's printer does not mend in custom form."""
    name = op.name
    if name in _MISPLACE_ATTRIBUTES and _has_attributes(op):
        return True
    if op.properties and not property_names(type(op)).issuperset(op.properties):
        return True
    if name == "linalg.generic":
        return len(op.results) > 1  # xDSL cannot read its own print of that
    if name == "linalg.matmul" and op.properties.get("indexing_maps", _MATMUL_MAPS) != _MATMUL_MAPS:
        return True
    if name in NAMED_LINALG_OPS:  # the body is not printed
        return not has_plain_operands(op) or any(map(_has_attributes, children(op)))
    if name == "func.func" and op.regions[0].first_block is not None:  # `-> (f32) -> f32` lacks brackets
        type_ = op.properties["function_type"]
        results = type_.outputs.data if isinstance(type_, builtin.FunctionType) else ()
        return len(results) == 1 and isinstance(results[0], builtin.FunctionType)
    return False


def is_declaration_with_attributes(op: Operation) -> bool:
    """On its arguments or results."""
    is_declaration = op.name == "func.func" and op.regions[0].first_block is None
    return is_declaration and not op.properties.keys().isdisjoint(("arg_attrs", "res_attrs"))


def needs_terminator(region: Region) -> bool:
    """Whether xDSL leaves out a terminator that MLIR would not put back as it was."""
    op = region.parent
    if op is None or op.name not in _HIDE_TERMINATORS or op.results:
        return False
    return op.name == "scf.execute_region" or any(map(_has_attributes, terminators(op)))


@cache
def property_names(op_class: type[Operation]) -> frozenset[str]:
    return frozenset(op_class.get_irdl_definition().properties if issubclass(op_class, IRDLOperation) else ())


def _has_attributes(op: Operation) -> bool:
    return not _NOT_THE_USERS.issuperset(op.attributes)
