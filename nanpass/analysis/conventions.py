"""What is assumed of an op from its name, by the conventions that MLIR's dialects share.

These hold for whole dialects, and so also for the ops that no table lists. The answers only decide where a
check may stand and which memory it may read. Nothing here says what an op computes.
"""

import re

from xdsl.ir import Operation

from nanpass.ir.attributes import decoded
from nanpass.ir.ops import op_name

_TENSOR_DIALECTS = ("linalg.", "stablehlo.", "chlo.", "tensor.", "sparse_tensor.")
_SCALAR_BODY_WORDS = ("reduce", "scatter", "sort", ".map", "atomic", "emitc.expression")
_INITIALISERS = re.compile(r"global|alias|constant", re.IGNORECASE)
_LLVM_ELEMENTWISE = re.compile(
    r"llvm\.(f[a-z]+|select|[su]itofp|intr\.(?!vector|matrix|masked|vp|exp.*\.).*)"
)
_ALLOCATES = re.compile(r"(?<!de)alloc(?!a_scope)|\.(empty|undef|poison)$")
_FREES = re.compile(r"dealloc|free|release|destroy", re.IGNORECASE)
# No other op of these dialects is known to leave new elements in a memref by the time that it ends.
_MEMORY_DIALECTS = ("memref.", "affine.", "vector.", "bufferization.", "builtin.")
# Only these say which buffer is to take a result. The ops of the others always get a new one.
_WITH_DESTINATIONS = ("linalg.", "scf.", "affine.", "cf.", "vector.", "bufferization.")
_WITHOUT_DESTINATIONS = ("stablehlo.", "chlo.", "mhlo.", "sdy.", "tosa.", "nanpass.")


def is_linalg(op: Operation) -> bool:
    """Its last operands are its outputs."""
    return op_name(op).startswith("linalg.")


def is_on_vectors(op: Operation) -> bool:
    return op_name(op).startswith("vector.")


def may_write_operands(op: Operation) -> bool:
    return not op_name(op).startswith(_MEMORY_DIALECTS)


def takes_destinations(op: Operation) -> bool:
    return op_name(op).startswith(_WITH_DESTINATIONS)


def always_allocates(op: Operation) -> bool:
    return op_name(op).startswith(_WITHOUT_DESTINATIONS)


def is_load_or_store(op: Operation) -> bool:
    return op_name(op).endswith((".load", ".store"))


def is_return(op: Operation) -> bool:
    return op_name(op).endswith((".return", ".yield"))


def is_device_code(op: Operation) -> bool:
    """Of an op with regions."""
    return op_name(op).startswith(("gpu.", "spirv."))


def hands_to_device(op: Operation) -> bool:
    """The op's memrefs may lie where the host cannot read, or be written long after the op has ended."""
    return op_name(op).startswith("gpu.")


def may_have_scalar_body(op: Operation) -> bool:
    name = op_name(op)
    return name.startswith(_TENSOR_DIALECTS) or any(word in name for word in _SCALAR_BODY_WORDS)


def may_be_initialiser(op: Operation) -> bool:
    """Whether the op's region gives the value of a global or a constant, which a compiler must fold."""
    return _INITIALISERS.search(op_name(op)) is not None


def may_be_elementwise(op: Operation) -> bool:
    """Of an op whose operands and results have one shape."""
    return _LLVM_ELEMENTWISE.fullmatch(op_name(op)) is not None


def may_allocate(op: Operation) -> bool:
    return _ALLOCATES.search(op_name(op)) is not None


def may_free(op: Operation) -> bool:
    """Also a call of an external function, by that function's name."""
    return _FREES.search(f"{op_name(op)} {decoded(op, 'callee', '')}") is not None
