"""What each back end needs installed, and what it cannot compile."""

from importlib.util import find_spec

from xdsl.dialects.builtin import MemRefType, TensorType, VectorType
from xdsl.ir import Operation

from nanpass.errors import BackendError, InputError
from nanpass.ir.functions import signature
from nanpass.ir.locations import describe
from nanpass.ir.ops import op_name, walk
from nanpass.ir.types import optional_dtype
from nanpass.suggestions import did_you_mean
from nanpass.terminal import option_words

# The modules that each back end needs, and the extra that installs them.
_NEEDS = {"xla": (("jax", "jaxlib"), "jax"), "iree": (("iree", "iree.compiler", "iree.runtime"), "mlir")}
_NOT_ON_XLA = ("linalg.", "tosa.", "math.", "scf.", "nanpass.")


def require_backend(backend: str) -> None:
    if backend not in _NEEDS:
        raise InputError(f"no back end is called {backend}{did_you_mean(backend, _NEEDS)}")
    modules, extra = _NEEDS[backend]
    if any(find_spec(module) is None for module in modules):
        raise BackendError(
            f"the {backend} back end needs the `{extra}` extra: pip install 'nanpass[{extra}]'"
        )


def refuse_unsupported(backend: str, function: Operation) -> None:
    """Says so before a compiler starts, and in plainer words than it would."""
    if backend == "xla":
        for op in walk(function):
            if op_name(op).startswith(_NOT_ON_XLA) and op_name(op) != "nanpass.check":
                other = option_words("--backend iree", 'backend="iree"')
                raise BackendError(
                    f"XLA itself cannot compile {describe(op)}: it takes StableHLO. Try {other}"
                )
    types = signature(function)
    for type_ in (*types.inputs, *types.outputs):
        if backend == "xla":
            is_taken = isinstance(type_, TensorType)
        else:
            is_taken = not isinstance(type_, MemRefType | VectorType)
        if not is_taken or optional_dtype(type_) is None:
            raise BackendError(
                f"{backend.upper()} cannot compile a function that takes or gives a {type_}; "
                "the default back end, numpy, may still run it"
            )
