"""A failing run with the search for its cause, beside the same traced run without it."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import nanpass
from benchmarks import transformer
from benchmarks.harness import Result, compare, peak_megabytes, summarise
from nanpass import api
from nanpass.interpreter.run import Run

PEER = "the traced run alone"
STEPS = 10_000


def _trace(run: Run, causes: bool) -> nanpass.Report:
    return api.trace(replace(run), causes=causes)  # a copy, which prepares its program again


def _rows(work: str, kind: str, function: Any, *arguments: Any) -> Iterator[Result]:
    report = nanpass.jax.explain(function, *arguments)
    cause = report.findings[0].cause
    assert report.run is not None and cause is not None and cause.kind == kind, report
    ours, theirs = (partial(_trace, report.run, causes) for causes in (True, False))
    yield compare(work, PEER, ours, theirs, target=5, rounds=3, warm_up=False)
    peaks = peak_megabytes(ours), peak_megabytes(theirs)
    yield summarise(f"{work}, peak memory", PEER, [peaks], target=3, unit="MB")


def _saturating_loss(layers: Any, x: Any, target: Any) -> Any:
    return -jnp.log(1 - jax.nn.sigmoid(5 * transformer.forward(layers, x) * target)).mean()


def _grown() -> tuple[Any, ...]:
    layers, x, target = transformer.arguments(np.float16)
    layers[1]["up"] *= 1000
    return layers, x, target


def _decay(x: Any) -> Any:
    return jnp.log(jax.lax.fori_loop(0, STEPS, lambda _, x: x * 0.99, x))


def _long_loop() -> Result:
    state = np.ones(1024, np.float32)
    run = nanpass.jax.explain(_decay, state).run
    assert run is not None
    causes = []
    peak = peak_megabytes(lambda: causes.append(api.trace(run).findings[0].cause))
    assert causes[0] is not None and causes[0].kind == "underflow"
    every_step = STEPS * 3 * state.nbytes / 1e6
    work = f"Cause of a fault after {STEPS:,} loop steps, peak memory"
    return summarise(work, "each step's state and shadow", [(peak, every_step)], target=0.5, unit="MB")


def results() -> Iterator[Result]:
    arguments = transformer.arguments()
    yield from _rows("Cause of a negative in the transformer", "exact", transformer.faulty_step, *arguments)
    saturating = jax.value_and_grad(_saturating_loss)
    yield from _rows("Cause of a saturation in the transformer", "rounding", saturating, *arguments)
    yield from _rows("Cause of an overflow in the f16 transformer", "exact", transformer.step, *_grown())
    yield _long_loop()
