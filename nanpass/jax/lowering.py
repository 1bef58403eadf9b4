"""From a JAX function and its arguments to a module and its arrays."""

import functools
import inspect
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np
from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, ModuleOp, StringAttr

from nanpass.errors import UnsupportedError
from nanpass.interpreter.entry import find_entry
from nanpass.interpreter.parameters import JAX_RESULT_NAME, Parameters, is_token
from nanpass.ir.functions import signature
from nanpass.jax import internals
from nanpass.jax.held import held, holds_any
from nanpass.jax.stateful import ObjectStates, tied
from nanpass.jax.statics import Statics
from nanpass.progress import Progress
from nanpass.reader import from_mlir
from nanpass.scalars.elements import Array

# A decorator for nanpass's own work. The user's guard is for the user's code.
own_transfers = jax.transfer_guard("allow")
_QUIET_SECONDS = 3

internals.hide_frames_under(os.path.dirname(__file__))


def for_tracing(
    function: Callable[..., Any], statics: Statics, donated: Statics | None = None
) -> Callable[..., tuple[Any, Any]]:
    """Takes arguments in which values are held. Gives the result, and the changes to the arguments."""

    @functools.wraps(function, updated=())
    def traced(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        places, values = statics.dynamic(args, kwargs)
        if holds_any(values):
            args, kwargs = statics.with_dynamic(args, kwargs, values := tied(values))
        is_donated = [donated is not None and donated.has(place, args) for place in places]
        snapshot = ObjectStates(values, [_name(function, place) for place in places], is_donated)
        return held(function(*args, **kwargs)), snapshot.changes()

    return traced


def _name(function: Callable[..., Any], place: int | str) -> str:
    if isinstance(place, str):
        return place
    try:
        parameter = list(inspect.signature(function).parameters.values())[place]
    except (TypeError, ValueError, IndexError):
        return f"args[{place}]"
    return parameter.name if parameter.kind < parameter.VAR_POSITIONAL else f"args[{place}]"


@contextmanager
def without_debugging() -> Iterator[None]:
    """These options would have JAX raise at the NaN itself, or refuse to compile."""
    with jax.debug_nans(False), jax.debug_infs(False), jax.disable_jit(False):
        yield


def refuse_transformation(name: str) -> None:
    if internals.is_being_traced():
        raise UnsupportedError(
            f"nanpass.jax.{name} cannot look at values under jit, grad, vmap or another JAX transformation. "
            f"Apply it last, as in {name}(jax.grad(f){', x' * (name == 'explain')})"
        )


def is_deleted(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array) and leaf.is_deleted()


def replay_progress() -> Progress:
    return Progress(sys.stderr, _QUIET_SECONDS)


def platform_of(leaves: Sequence[Any]) -> str:
    devices = (
        device for leaf in leaves if isinstance(leaf, jax.Array) for device in leaf.sharding.device_set
    )
    platform: str = next((device.platform for device in devices), None) or jax.default_backend()
    return platform


def read(lowered: Any, outcome: tuple[Any, Any]) -> ModuleOp:
    """The module, with the user's names on its results. `outcome` has the tree that `for_tracing` gives."""
    module = from_mlir(internals.module_of(lowered), "<jax>")
    result, changes = outcome
    names = [f"result{jax.tree_util.keystr(path)}" for path, _ in jax.tree.leaves_with_path(result)]
    names += [path[0].key.name for path, _ in jax.tree.leaves_with_path(changes)]
    entry = find_entry(module)
    if isinstance(attributes := entry.properties.get("res_attrs"), ArrayAttr):
        renamed = list(attributes.data)
        arrays = (at for at, type_ in enumerate(signature(entry).outputs) if not is_token(type_))
        for at, name in zip(arrays, names):
            renamed[at] = DictionaryAttr({**renamed[at].data, JAX_RESULT_NAME: StringAttr(name)})
        entry.properties["res_attrs"] = ArrayAttr(renamed)
    return module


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
