"""Every use by `nanpass.jax` of what JAX does not promise to keep."""

from collections.abc import Hashable, Sequence
from typing import Any

from jax._src.config import trace_context
from jax._src.core import trace_state_clean
from jaxlib.mlir import ir


def tracing_context() -> Hashable:
    """The options that change what a function traces to: x64, matmul precision, the mesh and others."""
    context: Hashable = trace_context()
    return context


def is_being_traced() -> bool:
    """Whether the caller runs under `jit`, `grad`, `vmap` or their like."""
    return not trace_state_clean()


def module_of(lowered: Any) -> Any:
    """The MLIR module that `lowered.compile()` will compile: itself, not a copy."""
    return lowered.compiler_ir("stablehlo")


def replace_module(lowered: Any, text: str) -> None:
    """Makes `lowered` compile `text`, whose `main` has the same signature.

    The shardings, layouts, tokens and callbacks that JAX worked out for the original all stay in force.
    """
    module = module_of(lowered)
    replacement = ir.Module.parse(text, module.context)
    for op in list(module.body):
        op.erase()
    for op in list(replacement.body):
        module.body.append(op)


def hoisted_constants(lowered: Any) -> Sequence[Any]:
    """Arrays that the function closed over, if JAX is set to pass them in front of the arguments."""
    return tuple(getattr(lowered._lowering, "const_args", ()))
