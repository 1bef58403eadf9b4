"""Random programs for JAX and PyTorch, rich in the idioms that a proof knows, and in near misses."""

import random
from types import SimpleNamespace

SHAPE = (4, 4)
SPANS = [
    (0, 1),
    (-1, 1),
    (1, 2),
    (-5, 5),
    (0, 100),
    (-60, 60),
    (1e-3, 10),
    (-1000, 1000),
    (-1e-4, 1e-4),
    (-3, -1),
]
WIDE_SPANS = [(-1e18, 1e18), (0, 1e30), (-1e-20, 1e-20), (-3e38, 3e38)]
NUMBERS = [0.0, 1.0, 0.5, 2.0, -1.0, 3.0, 0.1, 1e-3, 1e-5, 1e-12, 10.0, 127.0]

# `a`, `b` and `c` are earlier values, `k` is a number, and `i` and `j` are axes.
FORMULAS = """
a + b; a - b; a * b; a / b; a * k; a + k; k - a; a / (k + 1.5); a * a; a**2; a**3; a * b + c; a - a; -a; a.T
exp(a); log(a); sqrt(a); rsqrt(a); tanh(a); sigmoid(a); abs(a); log1p(a); sin(a); cos(a); floor(a); sign(a)
acos(clip(a, -1, 1)); acos(a); log(abs(a) + k); sqrt(a * a + k); maximum(a, b); minimum(a, b); clip(a, -k, k)
a @ b; a @ W; W @ a; a @ a.T; tanh(a) @ P; total(a, i) + b; mean(a, i) * b; top(a, i) + 0 * b; cumsum(a, i)
product(tanh(a), i) + b; product(a, i) * b; sort(a, i); dots(a, a) + b; a[ORDER]; narrow(a); narrow(a) * k
a - top(a, i); a - least(a, i); top(a, i) - least(a, j) + 0 * b; a - maximum(a, b); minimum(a, b) - a
a * k - top(a * k, i); exp(a - top(a, i)); a - b - top(a, i); a - (top(a, i) + abs(b)); a - (top(a, i) + b)
exp(a - top(a, i)) / total(exp(a - top(a, i)), j); log(total(exp(a - top(a, i)), j)) + 0 * b
total(exp(a - top(a, i)) * MASK, i) + 0 * b; total(floats(a == top(a, i)), j) + 0 * b
softmax(a, i); softmax(a, i) @ b; softmax(a * k, -1) @ W; log_softmax(a, i); logsumexp(a, i) - a
softmax(where(MASK > 0, a, -INF), -1); softmax(where(b > 0, a, -INF), i); softmax(where(b > 0, a, -3e4), i)
abs(a) / total(abs(a), i); a / total(a, i); a / top(abs(a), i); a / (top(abs(a), i) + k); a / (1 + abs(a))
a / (maximum(top(abs(a), i), 1e-3 + 0 * b) / 127)
a / sqrt(total(a * a, i) + k); b / sqrt(total(a * a, i) + k)
a * rsqrt(mean(a * a, i) + k); a * rsqrt(mean(a * a, i) + k) @ W
(a * b) / (sqrt(mean(a * a, i)) + k)
(a - mean(a, i)) * rsqrt(mean((a - mean(a, j)) ** 2, i) + k); (a - mean(a, i)) / sqrt(variance(a, i) + k)
(unit(a) * b + k) @ W; unit(a) @ unit(b).T; unit(a).T @ unit(b)
total(unit(a), i) + 0 * b
a / sqrt(dots(a, a) + k); 1 - a + k; k + (a - 1) + 1; (a + 1e3) - 1e3; 1 - (a + k) - 1; a * 1e-4 * k * 1e4
(a / b) / c; a / (b / c); (a / k) / (b / c); (a * k) * (b * 1e3); (a * k) * total(b, i); (a * 1e3) ** 2
exp(a) * exp(b); exp(a) / exp(b); a / exp(b); a / sqrt(b); a / rsqrt(b); log(exp(a)); log(sqrt(a))
rsqrt(a) ** 2; a / 1e-5
exp(a) ** 1.5; log(a**1.5); a / b**1.5; abs(a) ** b; a * floats(b > 0); floats(a > 0) / total(b, i)
(a * k) @ W; a * 0.5 + b * 0.5; a / 4 + b / 4; rsqrt(1 / abs(a)); sqrt(abs(a)) ** 2; where(a * a >= 0, a, k)
total(a * k, i) + 0 * b; total(total(a, 0), 1) + 0 * b; (a**1.5) ** 2.5
mean(a * a, i) - mean(a, i) ** 2 + 0 * b; layer_norm(a); layer_norm(a) @ W; exp(a) / (1 + exp(a)); a * (1 - a)
where(a > 0, log(a), k); where(a > k, sqrt(a - k), b); where(a >= k, sqrt(a - k), b); where(b > 0, log(a), k)
where(a != 0, b / a, k); where(abs(a) > k, 1 / a, b); where(a == 0, 1 + 0 * b, a); where(a < b, a, b)
where((a > 0) & (b > 0), log(a * b), k); where((a > 0) | (b > 0), k + 0 * b, sqrt(-a)); where(~(a > k), a, b)
where(isfinite(a), a, k); where(isnan(a), b, a); where(a > 0, a.T, k); where(a != a, b, a); floats(a > b)
where(total(a, i) > 0, a / total(a, i), k); floats(ints(clip(a, -100, 100))); floats(ints(a > b) * 3 - 1)
"""
STEPS = [
    "a + b",
    "a * 0.9 + b",
    "tanh(a @ W + b)",
    "a / 2",
    "maximum(a, b)",
    "a - k",
    "a * b",
    "a.T - a",
    "b",
]
CHOICES = [formula.strip() for line in FORMULAS.split("\n") for formula in line.split(";") if formula.strip()]


def program(seed, is_narrow):
    """The source of `f(x, y)`, which gives all its values, and bounds for the two."""
    chance, names, lines = random.Random(seed), ["x", "y"], []
    for step in range(chance.randint(2, 6)):
        a, b, c = (chance.choice(names[-3:]) for _ in range(3))
        i = chance.choice([0, 1])
        j = i if chance.random() < 0.7 else 1 - i
        arguments = f"{a}, {b}, {c}, {chance.choice(NUMBERS)}, {i}, {j}"
        lines.append(f"    v{step} = (lambda a, b, c, k, i, j: {chance.choice(CHOICES)})({arguments})")
        names.append(f"v{step}")
    # A result cannot be fused away, so some programs give only their last.
    results = names[2:] if chance.random() < 0.5 else names[-1:]
    spans = SPANS if is_narrow else SPANS * 2 + WIDE_SPANS
    source = "\n".join(["def f(x, y):", *lines, f"    return {', '.join(results)},"])
    return source, {"x": chance.choice(spans), "y": chance.choice(spans)}


def looping_program(seed):
    """As `program`, with its formulas in loops and branches. Only for JAX."""
    chance = random.Random(seed)

    def step(a):
        formula = chance.choice(CHOICES if chance.random() < 0.5 else STEPS)
        return f"(lambda a, b, c, k, i, j: {formula})({a}, y, x, {chance.choice(NUMBERS)}, 0, 0)"

    forms = [
        f"lax.fori_loop(0, {chance.choice([3, 9, 40])}, lambda n, v: {step('v')}, x)",
        f"lax.fori_loop(0, 30, lambda n, v: (v[0] + {step('v[1]')}, {step('v[1]')}), (x, y))[0]",
        f"lax.fori_loop(0, 12, lambda n, v: (v[1], {step('v[0]')}), (x, x))[0]",
        "lax.fori_loop(0, 20, lambda n, v: v - floats(n) * y[n % 4], x)",
        f"lax.scan(lambda v, row: ({step('v')} + row,) * 2, x, tile(y, (3, 1)))[1]",
        f"lax.while_loop(lambda v: (v[0] < 20) & (v[1][0, 0] > y[1, 1]), "
        f"lambda v: (v[0] + 1, {step('v[1]')}), (0, x))[1]",
        f"lax.cond(x[0, 0] > {chance.choice(NUMBERS)}, lambda: {step('x')} / x[0, 0], lambda: {step('y')})",
        f"(lambda s: lax.cond(s > 0, lambda: log(s) * y, lambda: sqrt(-s) + {step('x')}))(x.sum())",
        f"lax.switch(ints(clip(x[0, 1], 0, 2)), [lambda: x, lambda: {step('x')}, lambda: {step('y')}])",
        "x.at[ints(clip(y[0], 0, 3))].add(y) + x[ints(clip(y[1], 0, 3))]",
    ]
    source = f"def f(x, y):\n    return {chance.choice(forms)},"
    return source, {"x": chance.choice(SPANS), "y": chance.choice(SPANS)}


def _shared(np_, array):
    names = "exp log sqrt tanh abs log1p sin cos floor sign acos clip maximum minimum cumsum isfinite isnan"
    return {name: getattr(np_, name) for name in names.split()} | {
        "W": array([[0.5, -1, 2, 0], [1, 1, -0.25, 3], [0, 0.125, 1, -2], [-4, 0.75, 0.5, 1]]),
        "P": array([[0.25] * 4, [1, 0, 0, 0], [0.5, 0.5, 0, 0], [0, 2, 1, 0]]),
        "MASK": array([[1, 0, 0, 0], [1, 1, 0, 0], [1, 1, 1, 0], [1, 1, 1, 1]]),
        "INF": float("inf"),
        "where": np_.where,
        "total": lambda a, i: a.sum(i, keepdims=True),
        "mean": lambda a, i: a.mean(i, keepdims=True),
        "dots": lambda a, b: np_.einsum("ij,ij->i", a, b)[:, None],
        "unit": lambda a: a / np_.sqrt((a * a).sum(-1, keepdims=True) + 1e-4),
    }


def in_jax(source, dtype):
    import jax
    import jax.numpy as jnp

    own = SimpleNamespace(
        lax=jax.lax,
        tile=jnp.tile,
        ORDER=jnp.array([2, 0, 0, 3]),
        rsqrt=jax.lax.rsqrt,
        sigmoid=jax.nn.sigmoid,
        softmax=jax.nn.softmax,
        log_softmax=jax.nn.log_softmax,
        logsumexp=lambda a, i: jax.nn.logsumexp(a, i, keepdims=True),
        top=lambda a, i: a.max(i, keepdims=True),
        least=lambda a, i: a.min(i, keepdims=True),
        product=lambda a, i: a.prod(i, keepdims=True),
        variance=lambda a, i: a.var(i, keepdims=True),
        sort=jnp.sort,
        layer_norm=lambda a: jax.nn.standardize(a, variance=a.var(-1, keepdims=True)),
        narrow=lambda a: a.astype(jnp.float16).astype(dtype),
        floats=lambda a: a.astype(dtype),
        ints=lambda a: a.astype(jnp.int8),
    )
    exec(source, names := _shared(jnp, lambda rows: jnp.array(rows, dtype)) | vars(own))
    return names["f"]


def in_torch(source, dtype):
    import torch

    own = SimpleNamespace(
        ORDER=torch.tensor([2, 0, 0, 3]),
        rsqrt=torch.rsqrt,
        sigmoid=torch.sigmoid,
        softmax=torch.softmax,
        log_softmax=torch.log_softmax,
        logsumexp=lambda a, i: a.logsumexp(i, True),
        top=lambda a, i: a.amax(i, True),
        least=lambda a, i: a.min(i, True).values,
        product=lambda a, i: a.prod(i, True),
        variance=lambda a, i: a.var(i, keepdim=True),
        sort=lambda a, i: a.sort(i).values,
        layer_norm=lambda a: torch.nn.functional.layer_norm(a, (4,)),
        narrow=lambda a: a.half().to(dtype),
        floats=lambda a: a.to(dtype),
        ints=lambda a: a.to(torch.int8),
    )
    exec(source, names := _shared(torch, lambda rows: torch.tensor(rows, dtype=dtype)) | vars(own))
    return names["f"]
