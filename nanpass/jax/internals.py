"""Every use by `nanpass.jax` of what JAX does not promise to keep."""

from collections.abc import Hashable, Iterator, Sequence
from importlib import import_module
from types import CodeType
from typing import Any

import jax


def _private(module: str, name: str) -> Any:
    """None if this release of JAX lacks it."""
    try:
        return getattr(import_module(module), name, None)
    except ImportError:
        return None


_trace_context = _private("jax._src.config", "trace_context")
_trace_state_clean = _private("jax._src.core", "trace_state_clean")
_ArrayImpl = _private("jax._src.array", "ArrayImpl")


def tracing_context() -> Hashable:
    """The options that change what a function traces to: x64, matmul precision, the mesh and others."""
    if _trace_context is None:  # slower, since it takes every option
        return repr(jax.config.values), jax.sharding.get_abstract_mesh()
    context: Hashable = _trace_context()
    return context


def kind_of(leaf: Any) -> Hashable:
    """Leaves of one kind run one program. Each call asks, and `jax.typeof` would take most of its time."""
    if type(leaf) is _ArrayImpl:
        return leaf.aval, leaf.sharding if leaf.committed else None
    if type(bits := getattr(leaf, "_base_array", None)) is _ArrayImpl:  # of a key
        return leaf.dtype, kind_of(bits)
    is_placed = isinstance(leaf, jax.Array | jax.Ref) and leaf.committed
    return jax.typeof(leaf), leaf.sharding if is_placed else None


def is_being_traced() -> bool:
    """Whether the caller runs under `jit`, `grad`, `vmap` or their like. If not known, JAX refuses later."""
    return _trace_state_clean is not None and not _trace_state_clean()


def module_of(lowered: Any) -> Any:
    """The MLIR module that `lowered.compile()` will compile: itself, not a copy."""
    return lowered.compiler_ir("stablehlo")


def replace_module(lowered: Any, text: str) -> None:
    """Makes `lowered` compile `text`, whose `main` has the same signature.

    The shardings, layouts, tokens and callbacks that JAX worked out for the original all stay in force.
    """
    module = module_of(lowered)
    replacement = type(module).parse(text, module.context)
    for op in list(module.body):
        op.erase()
    for op in list(replacement.body):
        module.body.append(op)


def hoisted_constants(lowered: Any) -> Sequence[Any]:
    """Arrays that the function closed over, if JAX is set to pass them in front of the arguments."""
    return tuple(getattr(getattr(lowered, "_lowering", None), "const_args", ()))


def _compile_argument(lowered: Any, name: str) -> Any:
    return getattr(getattr(lowered, "_lowering", None), "compile_args", {}).get(name)


def closed_over_refs(lowered: Any) -> Sequence[Any]:
    """JAX passes them after the arguments."""
    return tuple(getattr(_compile_argument(lowered, "mut"), "in_mut", ()))


def ref_positions(lowered: Any) -> list[int]:
    """Among the arguments and then `closed_over_refs`, in the order of the results that they become."""
    return [
        position
        for position in getattr(_compile_argument(lowered, "mut"), "out_mut", ())
        if position is not None
    ]


def writes_to_ref(traced: Any) -> bool:
    return any(type(effect).__name__ in ("WriteEffect", "AccumEffect") for effect in traced.jaxpr.effects)


def host_callbacks(lowered: Any) -> list[Any]:
    """The functions behind the module's callbacks: the list itself, which `lowered.compile()` will take."""
    found = _compile_argument(lowered, "host_callbacks")
    return found if isinstance(found, list) else []


def hide_frames_under(folder: str) -> None:
    """Keeps them out of the locations that JAX records, as it does its own."""
    if (register := _private("jax.extend.source_info_util", "register_exclusion")) is not None:
        register(folder)


def weakly_typed(array: Any) -> Any:
    """As if it had come from a Python number. Else a jitted function would take it for another type."""
    convert = _private("jax._src.lax.lax", "_convert_element_type")
    return array if convert is None else convert(array, array.dtype, weak_type=True)


def equations(jaxpr: Any) -> Iterator[Any]:
    """Those of a traced function and of all that it holds, also the ones that lowering drops."""
    pending, seen = [jaxpr], set()
    while pending:
        own = getattr(item := pending.pop(), "jaxpr", item)
        if isinstance(item, tuple | list):
            pending += item
        elif hasattr(own, "eqns") and id(own) not in seen:
            seen.add(id(own))
            for equation in own.eqns:
                yield equation
                pending += equation.params.values()


def frames_of(equation: Any) -> Sequence[tuple[CodeType, int]]:
    """Innermost first, with JAX's own, which a location leaves out. Each has its instruction's offset."""
    raw_frames = getattr(equation.source_info.traceback, "raw_frames", None)
    return () if raw_frames is None else list(zip(*raw_frames()))
