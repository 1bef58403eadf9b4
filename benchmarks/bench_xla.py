"""The transformer on XLA: `checked` beside `jax.jit`, and a check after every op beside checkify."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax.experimental import checkify
from xdsl.context import Context

from benchmarks import transformer
from benchmarks.harness import Result, compare
from nanpass.backends import xla
from nanpass.backends.jobs import Job
from nanpass.interpreter.entry import find_entry
from nanpass.jax import checked
from nanpass.reader import from_mlir, to_text
from nanpass.transforms.compiled.checked_module import with_own_checks
from nanpass.transforms.insert_checks import InsertChecksPass

Step = Callable[[], object]
# Makes a step out of a function and its arguments.
Way = Callable[[Callable[..., Any], Any], Step]


def _jit(function: Callable[..., Any], arguments: Any) -> Step:
    jitted = jax.jit(function)
    return lambda: jax.block_until_ready(jitted(*arguments))


def _checked(function: Callable[..., Any], arguments: Any) -> Step:
    jitted = checked(function)
    return lambda: jax.block_until_ready(jitted(*arguments))


def _checkify(function: Callable[..., Any], arguments: Any) -> Step:
    jitted = jax.jit(checkify.checkify(function, checkify.float_checks))
    return lambda: jax.block_until_ready(jitted(*arguments))[0].throw()


def _every_op(function: Callable[..., Any], arguments: Any) -> Step:
    module = from_mlir(jax.jit(function).lower(*arguments).compiler_ir())
    InsertChecksPass().apply(Context(), module)
    program, leaves = with_own_checks(find_entry(module)), jax.tree.leaves(arguments)
    executable = xla.compile_for(jax.devices()[0], Job(to_text(program.module), program.name, leaves))

    def step() -> None:
        *_, status = jax.block_until_ready(executable.execute(leaves))
        assert not program.failures(np.asarray(status))

    return step


def _both(work: str, peer: str, ours: Way, theirs: Way, step: float, first_call: float) -> Iterator[Result]:
    arguments = jax.device_put(transformer.arguments())
    steps: dict[Way, Step] = {}

    def from_nothing(way: Way) -> None:
        jax.clear_caches()
        xla._compile.cache_clear()
        steps[way] = way(transformer.step, arguments)
        steps[way]()

    yield compare(
        f"{work}, the first call",
        peer,
        lambda: from_nothing(ours),
        lambda: from_nothing(theirs),
        target=first_call,
        rounds=3,
        warm_up=False,
    )
    yield compare(f"{work}, a step", peer, steps[ours], steps[theirs], target=step, rounds=41)


def results() -> Iterator[Result]:
    yield from _both("`nanpass.jax.checked`", "`jax.jit`", _checked, _jit, step=1.05, first_call=1.5)
    yield from _both(
        "A check after every op on XLA", "`checkify`", _every_op, _checkify, step=1, first_call=1
    )
