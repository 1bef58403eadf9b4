"""What it costs to leave `nanpass.jax.checked` on: in tiny loops, with donation, and after a late fault."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from benchmarks.harness import Result, compare, peak_megabytes, seconds, summarise
from nanpass.jax import checked

Function = Callable[..., Any]
TABLE = np.linspace(0, 1, 64, dtype=np.float32)
STEPS = 200


def _tiny(x: Any) -> Any:
    return lax.scan(lambda x, _: (jnp.sin(x) + 0.1, x[0]), x, length=500_000)


def _tiny_with_cast(x: Any) -> Any:
    return lax.fori_loop(0, 500_000, lambda _, x: 0.5 * x + jnp.asarray(TABLE)[(20 * x).astype(int)], x)


def _rollout(key: Any) -> Any:
    def step(state: Any, key: Any) -> tuple[Any, Any]:
        state = 0.9 * state + jax.random.normal(key, state.shape)
        return state, state

    state, states = lax.scan(step, jnp.zeros(16), jax.random.split(key, 512))
    with jax.named_scope("metric"):
        return state, states.mean(where=states > 50)


def _guarded(weights: Any) -> Any:
    def step(weights: Any, batch: Any) -> tuple[Any, None]:
        gradient = jax.grad(lambda weights: (jnp.tanh(batch @ weights) ** 2).mean())(weights)
        return jnp.where(jnp.isfinite(gradient).all(), weights - gradient, weights), None

    return lax.scan(step, weights, jax.random.normal(jax.random.key(0), (40, 32, len(weights))))[0]


def _beside_jit(work: str, function: Function, argument: Any, target: float, **options: Any) -> Result:
    ours, theirs = checked(function, **options), jax.jit(function)
    runs = (lambda it=it: jax.block_until_ready(it(argument)) for it in (ours, theirs))
    return compare(work, "`jax.jit`", *runs, target=target, rounds=101)


def _adam(state: Any, batch: Any) -> Any:
    def loss(weights: Any) -> Any:
        hidden = batch
        for weight in weights:
            hidden = jnp.tanh(hidden @ weight)
        return (hidden**2).mean()

    weights, first, second = state
    value, gradients = jax.value_and_grad(loss)(weights)
    first = [0.9 * m + 0.1 * g for m, g in zip(first, gradients)]
    second = [0.999 * v + 0.001 * g * g for v, g in zip(second, gradients)]
    return (
        [w - 1e-4 * m / (jnp.sqrt(v) + 1e-8) for w, m, v in zip(weights, first, second)],
        first,
        second,
    ), value


def _state() -> Any:
    weights = [jax.random.normal(jax.random.key(seed), (1024, 1024)) / 32 for seed in range(8)]
    return weights, *([jnp.zeros_like(weight) for weight in weights] for _ in range(2))


def _donating(rows: int) -> Iterator[Result]:
    batch = np.random.default_rng(0).normal(size=(rows, 1024)).astype(np.float32)
    steps = [way(_adam, donate_argnums=0) for way in (checked, jax.jit)]
    programs = [step.lower(_state(), batch).compile() for step in steps]
    states = [_state(), _state()]

    def run(side: int, count: int) -> None:
        for _ in range(count):
            states[side], _ = jax.block_until_ready(steps[side](states[side], batch))

    run(0, 1), run(1, 1)
    turns = [[seconds(lambda side=side: run(side, 10)) for side in (0, 1)] for _ in range(STEPS // 10)]
    work = f"{STEPS} donating steps of Adam on 8M weights, batches of {rows}"
    yield summarise(work, "`jax.jit`", [tuple(map(sum, zip(*turns)))], target=1.1)
    sizes = [_device_megabytes(program.memory_analysis()) for program in programs]
    yield summarise("Their memory on the device", "`jax.jit`", [tuple(sizes)], target=1.01, unit="MB")
    size = sum(leaf.nbytes for leaf in jax.tree.leaves(states[0])) / 1e6
    host = peak_megabytes(lambda: run(0, STEPS))
    yield summarise("Their memory on the host", "the state", [(host, size)], target=1 + 270 / size, unit="MB")


def _device_megabytes(use: Any) -> float:
    return (
        use.argument_size_in_bytes
        + use.output_size_in_bytes
        - use.alias_size_in_bytes
        + use.temp_size_in_bytes
    ) / 1e6


def _late_fault(length: int) -> Result:
    weights = jax.random.normal(jax.random.key(0), (64, 64)) / 2

    def network(state: Any, bad: Any) -> Any:
        def step(t: Any, state: Any) -> Any:
            return jnp.tanh(weights @ state) * jnp.sqrt(jnp.where(t == bad, -1, 1))

        return lax.fori_loop(0, length, step, state)

    reports: list[Any] = []
    ours, theirs, state = checked(network, on_error=reports.append), jax.jit(network), jnp.ones(64)
    ours(state, -1), theirs(state, -1).block_until_ready()
    plain = seconds(lambda: theirs(state, -1).block_until_ready())
    failing = seconds(lambda: ours(state, length - 7))
    assert reports[0].findings[0].iterations == (length - 7,)
    work = f"A call that fails at the end of {length:,} iterations, with its report"
    return summarise(work, "`jax.jit`", [(failing, plain)], target=3 + 10 / plain)


def results() -> Iterator[Result]:
    x = jnp.arange(4.0) / 4
    yield _beside_jit("A loop of tiny iterations", _tiny, x, 1.05)
    yield _beside_jit("With a cast to check in each", _tiny_with_cast, x, 1.05)
    yield _beside_jit("A rollout with an allowed NaN", _rollout, jax.random.key(0), 1.2, allow="metric")
    yield _beside_jit("A training loop with a guard", _guarded, jnp.eye(1024), 1.05)
    yield from _donating(256)
    yield next(_donating(32))
    yield from map(_late_fault, (400_000, 10_000_000))
