"""A loss is planted at a random line of a longer program, among harmless ones. The cause is that line."""

import random

import numpy as np
import pytest
from support import need_module

import nanpass

SEEDS = range(12)

# Each keeps x between 1 and 2, and loses precision that does not matter.
HARMLESS = [
    ["t = xp.exp(-200 * x)", "x = x + t"],
    ["t = xp.tanh(30 * x)", "x = x * t"],
    ["t = 1000 * x + 1e5", "t = t * t - (t - 0.001) * (t + 0.001)", "x = x + 1e-9 * t * (x < 1.5)"],
    ["t = x + 1e-12", "x = xp.sqrt(t)"],
    ["x = x @ mixing"],
    ["x = 3 - x.T"],
]
# From x, a y that is 0 or negative although its true value is positive. The cause is marked.
PLANTS = {
    "underflow": [["y = xp.exp(-150 * x)  #"], ["t = 1e-25 * x", "y = t * t  #"]],
    "rounding": [
        ["t = xp.tanh(15 * x)  #", "y = 1 - t"],
        *([f"t = x + {h}  #", "y = t - x"] for h in (1e-9, 1e-30)),
    ],
    "cancellation": [["t = x + 1e4", "a, b = t * t, (t - 0.1) * (t + 0.1)", "y = a - b  #"]],
}
# Each keeps a 0 and a sign.
CARRYING = [
    ["y = y.T"],
    ["y = y.reshape(2, 8).T.reshape(4, 4)"],
    ["y = y * x"],
    ["y = y / (x + xp.exp(-200 * x))"],
    ["y = xp.concatenate([x, y])[4:]"],
    ["y = xp.where(x > 0, y, x)"],
    ["y = xp.stack([y, y]).sum(0)"],
    ["y = y * xp.tanh(30 * x)"],
    ["y = y[order]"],
]


def program(seed):
    """The source, the kind of its loss, and that line's number."""
    choose = random.Random(seed)
    kind = list(PLANTS)[seed % len(PLANTS)]

    def some(groups):
        return [line for group in choose.choices(groups, k=choose.randint(2, 8)) for line in group]

    body = [*some(HARMLESS), *choose.choice(PLANTS[kind]), *some(HARMLESS + 2 * CARRYING), "return xp.log(y)"]
    lines = ["def f(x, mixing, order):", *(f"    {line}" for line in body)]
    return "\n".join(lines), kind, next(at for at, line in enumerate(lines, 1) if line.endswith("#"))


def explain(framework, source, seed):
    module = need_module(framework)
    generator = np.random.default_rng(seed)
    mixing = generator.dirichlet(np.ones(4), 4).T.astype(np.float32)
    arrays = generator.uniform(1, 2, (4, 4)).astype(np.float32), mixing, generator.permutation(4)
    names = {"xp": module.numpy if framework == "jax" else module}
    exec(compile(source, "planted.py", "exec"), names)
    return getattr(nanpass, framework).explain(names["f"], *map(names["xp"].asarray, arrays))


@pytest.mark.parametrize("framework", ["jax", "torch"])
@pytest.mark.parametrize("seed", SEEDS)
def test_the_cause_is_the_planted_loss(framework, seed):
    source, kind, line = program(seed)
    report = explain(framework, source, seed)
    cause = report.findings[0].cause
    assert cause and (cause.kind, cause.source_places[0].line) == (kind, line), f"{source}\n{report}"
