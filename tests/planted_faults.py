"""Seeded random programs, each with one fault planted among harmless losses. Its cause is the marked line.

`python tests/planted_faults.py COUNT` prints how often the cause is right, missing or wrong.
"""

import random
import sys
from collections import Counter
from importlib import import_module

import numpy as np

import nanpass

# Each keeps x between 1 and 2, and loses precision that does not matter.
HARMLESS = [
    ["t = xp.exp(-200 * x)", "x = x + t"],
    ["t = xp.tanh(30 * x)", "x = x * t"],
    ["t = 1000 * x + 1e5", "t = t * t - (t - 0.001) * (t + 0.001)", "x = x + 1e-9 * t * (x < 1.5)"],
    ["t = x + 1e-12", "x = xp.sqrt(t)"],
    ["x = x @ mixing"],
    ["x = 3 - x.T"],
]
# Each gives a y that is 0, negative or too large. An argument is the cause where no line is marked.
PLANTS = {
    "underflow": [
        ["y = xp.exp(-150 * x)  #"],
        ["t = 1e-25 * x", "y = t * t  #"],
        ["y = xp.exp(zeros - 150 * x)  #"],
    ],
    "rounding": [
        ["t = xp.tanh(15 * x)  #", "y = 1 - t"],
        *([f"t = x + {h}  #", "y = t - x"] for h in (1e-9, 1e-30)),
    ],
    "cancellation": [["t = x + 1e4", "a, b = t * t, (t - 0.1) * (t + 0.1)", "y = a - b  #"]],
    "wraparound": [
        ["t = count * count  #", "y = x * t"],
        ["t = count * 40000  #", "y = x * t"],
        ["t = count * 16384", "t = t + t  #", "y = x * t"],
    ],
    "constant": [["t = half + 1e-8  #", "y = x * t"], ["t = half * half", "t = t + 1e-10  #", "y = t * x"]],
    "exact": [
        ["y = zeros * x"],
        ["y = x - x  #"],
        ["y = zeros - zeros  #"],
        ["t = zeros * x", "a = t + t", "y = a - 2 * t  #"],
        ["t = zeros + zeros.T", "y = t - t.mean()  #"],
        ["y = 0.5 - x  #"],
        ["y = x * 0  #"],
        ["y = xp.clip(-x, 0, None)  #"],
        ["t = xp.exp(-150 * x)", "y = t * 0  #"],
    ],
    "divergence": [
        ["y = x", "for _ in range(90): y = y * 3  #"],
        ["y = x", "for _ in range(60): y = (y @ mixing) * 7  #"],
    ],
}
# PyTorch hands a Python number to the kernel as it is, so there the sum underflows.
KIND_IN_TORCH = {"constant": "underflow"}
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
    """The source, the kind of its cause, and that line's number or None."""
    choose = random.Random(seed)
    kind = list(PLANTS)[seed % len(PLANTS)]

    def some(groups):
        return [line for group in choose.choices(groups, k=choose.randint(2, 8)) for line in group]

    body = [*some(HARMLESS), *choose.choice(PLANTS[kind]), *some(HARMLESS + 2 * CARRYING), "return xp.log(y)"]
    lines = ["def f(x, mixing, order, zeros, half, count):", *(f"    {line}" for line in body)]
    return "\n".join(lines), kind, next((at for at, line in enumerate(lines, 1) if line.endswith("#")), None)


def explain(framework, source, seed):
    generator = np.random.default_rng(seed)
    arrays = (
        generator.uniform(1, 2, (4, 4)).astype(np.float32),
        generator.dirichlet(np.ones(4), 4).T.astype(np.float32),
        generator.permutation(4),
        np.zeros((4, 4), np.float32),
        np.zeros((4, 4), np.float16),
        np.full((4, 4), 65536, np.int32),
    )
    names = {"xp": import_module("jax.numpy" if framework == "jax" else framework)}
    exec(compile(source, "planted.py", "exec"), names)
    return getattr(nanpass, framework).explain(names["f"], *map(names["xp"].asarray, arrays))


def outcome(framework, seed):
    """The planted kind; "right", "none" or "wrong"; and what to show if that is a surprise."""
    source, kind, line = program(seed)
    report = explain(framework, source, seed)
    cause, shown = report.findings[0].cause, f"{source}\n{report}"
    if cause is None:
        return kind, "none", shown
    expected = KIND_IN_TORCH.get(kind, kind) if framework == "torch" else kind
    named = None if cause.op == "argument" else cause.source_places[0].line
    is_right = (cause.kind, named) == (expected, line) and (line is not None or "`zeros`" in cause.message)
    return kind, "right" if is_right else "wrong", shown


if __name__ == "__main__":
    seeds = range(int(sys.argv[1]))
    counts = Counter(outcome(framework, seed)[:2] for framework in ("jax", "torch") for seed in seeds)
    for kind in PLANTS:
        print(
            kind, *(f"{counts[kind, verdict]} {verdict}" for verdict in ("right", "none", "wrong")), sep="\t"
        )
