"""What is assumed of an op that has no row, by the naming conventions that MLIR's dialects share.

The answers only keep a check from a place where it would itself be a fault: in a scalar body, in an
initialiser, on padding, or on memory that is unwritten or freed. Nothing here says what an op computes.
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
