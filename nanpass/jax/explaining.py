"""Traces a JAX function on the interpreter."""

import functools
import os
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.source_info_util import register_exclusion
from xdsl.dialects.builtin import ModuleOp

from nanpass import api
from nanpass.backends import xla
from nanpass.errors import UnsupportedError
from nanpass.interpreter.entry import find_entry
from nanpass.interpreter.parameters import Parameters, is_token
from nanpass.ir.attributes import decoded
from nanpass.ir.ops import op_name, walk
from nanpass.jax import internals
from nanpass.reader import from_mlir
from nanpass.report.own_sources import with_sources
from nanpass.report.report import Report
from nanpass.scalars.elements import Array

# Keeps this package's own frames out of the locations, as JAX does for its own.
register_exclusion(os.path.dirname(__file__))


@jax.tree_util.register_static
class _Held:
    """Carries a value that is no array through `jax.jit`."""

    def __init__(self, value: object) -> None:
        self.value = value


def explain(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Report:
    """Runs `function(*args, **kwargs)` on the interpreter, and reports where each NaN or inf came from.

    Arrays and Python floats, also inside pytrees, are the program's arguments. Anything else, such as an
    int, a bool or a string, reaches `function` as it is. The report's `outputs` are the result's leaves.
    """
    refuse_transformation("explain")
    function = getattr(function, "nanpass_unchecked", function)

    @functools.wraps(function)
    def with_held_values(*args: Any, **kwargs: Any) -> Any:
        args, kwargs = jax.tree.map(_released, (args, kwargs), is_leaf=lambda leaf: isinstance(leaf, _Held))
        return function(*args, **kwargs)

    args, kwargs = jax.tree.map(lambda leaf: leaf if _is_array(leaf) else _Held(leaf), (args, kwargs))
    leaves = jax.tree.leaves((args, kwargs))
    # What JAX emits for a CPU is what the interpreter knows: LAPACK, not cuSOLVER.
    lowered = (
        jax.jit(with_held_values, keep_unused=True).trace(*args, **kwargs).lower(lowering_platforms=("cpu",))
    )
    module = read(lowered)
    arrays = arrays_for(module, [*internals.hoisted_constants(lowered), *leaves])
    drop_printing(module)
    flushes = xla.flushes_subnormals(platform_of(leaves))
    return with_sources(api.explain(module, *arrays, flush_subnormals=flushes))


def _is_array(leaf: object) -> bool:
    return isinstance(leaf, float | complex | np.ndarray | np.generic | jax.Array)


def _released(leaf: Any) -> Any:
    return leaf.value if isinstance(leaf, _Held) else leaf


def refuse_transformation(name: str) -> None:
    if internals.is_being_traced():
        raise UnsupportedError(
            f"nanpass.jax.{name} cannot look at values under jit, grad, vmap or another JAX transformation. "
            f"Apply it last, as in {name}(jax.grad(f){', x' * (name == 'explain')})"
        )


def platform_of(leaves: Sequence[Any]) -> str:
    devices = (device for leaf in leaves if isinstance(leaf, jax.Array) for device in leaf.devices())
    platform: str = next((device.platform for device in devices), None) or jax.default_backend()
    return platform


def read(lowered: Any) -> ModuleOp:
    return from_mlir(internals.module_of(lowered), "<jax>")


def arrays_for(module: ModuleOp, leaves: Sequence[Any]) -> list[Array]:
    """The leaves on the host, as JAX passes them to the compiled program."""
    pairs = zip(leaves, Parameters(find_entry(module)).all, strict=True)
    with np.errstate(over="ignore"):
        return [on_host(leaf).astype(parameter.dtype, copy=False) for leaf, parameter in pairs]


def on_host(leaf: Any) -> Array:
    if isinstance(leaf, jax.Array) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key):
        leaf = jax.random.key_data(leaf)
    array = np.asarray(leaf)
    return np.zeros(array.shape, bool) if array.dtype == jax.dtypes.float0 else array


def drop_printing(module: ModuleOp) -> None:
    """Takes out the callbacks that give no data, such as `jax.debug.print`: the interpreter has no host."""
    for op in list(walk(module)):
        is_callback = op_name(op) == "stablehlo.custom_call" and "callback" in decoded(op, "call_target_name")
        if is_callback and all(is_token(result.type) for result in op.results):
            for result in op.results:
                result.replace_all_uses_with(op.operands[0])
            op.detach()
            op.erase()
