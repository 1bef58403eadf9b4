"""The reduced set of checks fires whenever the tracer finds an error, or for a back end a warning.

The checked programs run on the interpreter, so that many can be tried.
"""

import random

import numpy as np
import pytest
from support import FAULTS, MODELS, need_module

import nanpass
from nanpass.compiled.replay import allowed_origins
from nanpass.interpreter.entry import find_entry
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.run import Run
from nanpass.reader import from_mlir, parse
from nanpass.transforms.compiled.checked_module import with_watches

AWKWARD = [0.0, -1.0, 100.0, -200.0, 3e9, 2e38, -2e38, 1e-30]


def fires(program, arrays):
    if program.unchecked or not program.subjects:
        return bool(program.unchecked)
    status = Machine(Run(program.module, arrays, entry=program.name)).execute()[-1]
    return bool(program.failures(status))


def awkward_arrays(chance, count, values=3 * AWKWARD + [np.nan, np.inf, -np.inf]):
    arrays = [np.array([chance.uniform(0.5, 2) for _ in range(4)], np.float32) for _ in range(count)]
    for _ in range(chance.randrange(4)):
        chance.choice(arrays)[chance.randrange(4)] = chance.choice(values)
    return arrays


def assert_sound(module, chance, count):
    """Gives the worst severity of each run, and whether the set for errors fired."""
    entry, seen = find_entry(module), []
    # The guess at where masks are must not matter.
    guess = {
        "infinite_arguments": chance.choice([[], [0], range(count)]),
        "pessimistic": chance.random() < 0.3,
    }
    for_errors, for_warnings = (with_watches(entry, warnings=level, **guess) for level in (False, True))
    for turn in range(7):
        # The last runs hold only infs, so that no other fault fires a check in the place of a misuse.
        arrays = awkward_arrays(chance, count, *[[np.inf, -np.inf]] * (turn > 4))
        report = nanpass.explain(module, *arrays)
        fired = fires(for_errors, arrays)
        assert fired or not report.fails("error"), f"{arrays}\n{report}"
        assert not report.fails("warning") or fires(for_warnings, arrays), f"{arrays}\n{report}"
        seen.append((report.findings[0].severity if report.findings else None, fired))
    return seen


def assert_varied(seen):
    assert {("error", True), ("warning", False), ("note", False), (None, False)} <= set(seen)


def jax_steps(jax):
    jnp, lax = jax.numpy, jax.lax
    keep = np.array([True, False, True, True])
    unary = [jnp.exp, jnp.log, jnp.sqrt, jnp.tanh, jnp.negative, jnp.floor, jnp.sign, lax.rsqrt, jnp.sort]
    unary += [jnp.cumsum, lax.cummax, jnp.flip, jax.nn.softmax, jax.nn.sigmoid, jnp.nan_to_num]
    return [
        *(lambda a, b, f=f: f(a) for f in unary),
        *(jnp.add, jnp.subtract, jnp.multiply, jnp.divide, jnp.maximum, jnp.minimum, jnp.power),
        lambda a, b: jnp.where(a > 1, a, b),
        lambda a, b: jnp.where(keep, a, -jnp.inf),
        lambda a, b: jnp.where(keep, a, -jnp.inf) * b,
        lambda a, b: a + jnp.where(keep, b, jnp.inf),
        lambda a, b: a.at[np.array([0, 0])].max(b[:2]),
        lambda a, b: jnp.hypot(a * a, b),
        lambda a, b: jnp.where(jnp.isfinite(jnp.exp(a) - b).all(), b, -jnp.inf),
        lambda a, b: lax.cond(jnp.isinf(a * a).any(), lambda: jnp.full(4, jnp.inf), lambda: b),
        lambda a, b: a.at[1].set(-jnp.inf) / b,
        lambda a, b: jnp.where(keep, a, jnp.inf) * b,
        lambda a, b: b + jnp.where(keep, a, -jnp.inf).sum(),
        lambda a, b: a[:, None].sum(1) * 2,
        lambda a, b: a.at[np.array([0, 0])].add(b[:2]),
        lambda a, b: a.at[1].add(b[0]),
        lambda a, b: jnp.sort(a)[:2].repeat(2),
        lambda a, b: jnp.exp(2 * jnp.log(a)),
        lambda a, b: b + a.max(),
        lambda a, b: jnp.outer(a, b) @ b,
        lambda a, b: b * jnp.argmax(a),
        lambda a, b: b[jnp.argsort(a)],
        lambda a, b: jnp.take(b, a.astype(jnp.int32)),
        lambda a, b: a.astype(jnp.uint8).astype(jnp.float32),
        lambda a, b: a.astype(jnp.float16).astype(jnp.float32),
        lambda a, b: a.astype(jnp.float4_e2m1fn).astype(jnp.float32),
        lambda a, b: jnp.signbit(a) * b,
        lambda a, b: jnp.abs(lax.complex(a, b)),
        lambda a, b: lax.fori_loop(0, 2, lambda i, pair: (pair[1] * pair[0], pair[0]), (a, b))[0],
        lambda a, b: lax.cond(a[0] > 1, jnp.square, jnp.reciprocal, b),
        lambda a, b: jnp.concatenate([a[:2], b[2:]]),
        lambda a, b: lax.scan(lambda c, x: (c * x, jnp.log(c).argmax() + x.astype(jnp.int8) / x), a, b)[1],
        lambda a, b: lax.fori_loop(
            0, 2, lambda i, x: lax.cond(i == 0, lambda: b[x.astype(int)], lambda: x / a), a
        ),
        lambda a, b: jnp.where(keep, a, jnp.nan),
    ]


def random_function(chance, steps):
    plan = [(chance.choice(steps), chance.randrange(n + 2)) for n in range(chance.randrange(1, 6))]

    def function(*values):
        for step, other in plan:
            values += (step(values[-1], values[other]),)
        return values[-1]

    return function


def lowered(jax, function):
    traced = jax.jit(function, keep_unused=True).trace(*np.ones((2, 4), "f"))
    return from_mlir(traced.lower(lowering_platforms=("cpu",)).compiler_ir())


# Each with the infs in `a` that it misuses.
USES = {
    "a + b": (),
    "a / b": (),
    "a * 2": (),
    "a * b": (np.inf,),
    "b * -a": (-np.inf,),
    "a * a": (np.inf,),
    "a[:, None].sum(1)": (),
    "a.sum()": (np.inf, -np.inf),
    "a.cumsum()": (np.inf, -np.inf),
    "a @ b": (np.inf, -np.inf),
    "a.at[np.array([1, 1])].add(b[:2])": (),
    "b.at[np.array([1, 1])].add(a[:2])": (np.inf, -np.inf),
    "b.at[1].add(a[1])": (),
    "jax.lax.fori_loop(0, 2, lambda i, x: x * b, a)": (np.inf,),
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("inf", [np.inf, -np.inf])
def test_an_intended_inf_fires_a_check_exactly_where_it_is_misused(use, inf):
    jax = need_module("jax")
    module = lowered(jax, eval(f"lambda a, b: {use}", {"jax": jax, "np": np}))
    arrays = [np.array([1, inf, 2, 3], np.float32), np.full(4, 2, np.float32)]
    assert nanpass.explain(module, *arrays).fails() == (inf in USES[use])
    for pessimistic in (False, True):
        program = with_watches(
            find_entry(module), warnings=False, infinite_arguments=[0], pessimistic=pessimistic
        )
        assert fires(program, arrays) == (inf in USES[use])


def test_random_stablehlo_programs(programs=30, seed=0):
    jax, chance, seen = need_module("jax"), random.Random(seed), []
    for _ in range(programs):
        seen += assert_sound(lowered(jax, random_function(chance, jax_steps(jax))), chance, 2)
    assert_varied(seen)


def test_an_allowed_origin_hides_no_other(programs=25, seed=0):
    jax, chance, quiet = need_module("jax"), random.Random(seed), 0
    for _ in range(programs):
        steps = [jax.named_call(step, name=f"step{at}") for at, step in enumerate(jax_steps(jax))]
        module = lowered(jax, random_function(chance, steps))
        inputs = [awkward_arrays(chance, 2) for _ in range(6)]
        findings = [it for arrays in inputs for it in nanpass.explain(module, *arrays).findings]
        allow = [chance.choice([it.op, it.scope or it.op]) for it in findings if chance.random() < 0.3]
        reports = [nanpass.explain(module, *arrays, allow=allow) for arrays in inputs]
        allowed = frozenset().union(*map(allowed_origins, reports))
        for level in ("error", "warning") if allowed else ():
            program = with_watches(find_entry(module), warnings=level == "warning", allowed=allowed)
            for arrays, report in zip(inputs, reports):
                fired = fires(program, arrays)
                assert fired or not report.fails(level), f"{allow} {arrays}\n{report.render(verbose=True)}"
                quiet += not fired and any(it.allowed for it in report.findings)
    assert quiet > programs / 2


# Each makes {0} from {1} and {2}.
SCALAR_STEPS = [
    *(f"{{0}} = {name} {{1}} : f32" for name in ("math.exp", "math.log", "math.tanh", "arith.negf")),
    *(f"{{0}} = arith.{name}f {{1}}, {{2}} : f32" for name in ("add", "mul", "div", "maximum", "maxnum")),
    "{0} = arith.mulf {1}, {2} fastmath<nnan,ninf> : f32",
    "{0}c = arith.cmpf ogt, {2}, %one : f32\n{0} = arith.select {0}c, {1}, %mask : f32",
    "{0}c = arith.cmpf uno, {1}, {1} : f32\n{0} = arith.select {0}c, {2}, {1} : f32",
    "{0}i = arith.fptosi {1} : f32 to i8\n{0} = arith.sitofp {0}i : i8 to f32",
]


def random_generic(chance, result, first, second):
    reduces = chance.random() < 0.3
    values, lines = ["%b", *["%out"] * reduces, "%a"], []
    for number in range(chance.randrange(1, 4)):
        lines.append(chance.choice(SCALAR_STEPS).format(f"%s{number}x", values[-1], chance.choice(values)))
        values.append(f"%s{number}x")
    loops, other = ("(i, j)", "j") if reduces else ("(i)", "i")
    maps = ", ".join(f"affine_map<{loops} -> ({index})>" for index in ("i", other, "i"))
    kinds = '"parallel", "reduction"' if reduces else '"parallel"'
    body = "\n".join(lines)
    return f"""{result} = linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}}
        ins({first}, {second} : !t, !t) outs({second if reduces else "%empty"} : !t) {{
        ^bb0(%a: f32, %b: f32, %out: f32):
          {body}
          linalg.yield {values[-1]} : f32
        }} -> !t"""


def test_random_linalg_programs(programs=25, seed=0):
    chance, seen = random.Random(seed), []
    for _ in range(programs):
        count = chance.randrange(1, 4)
        ops = (
            random_generic(chance, f"%v{n + 2}", f"%v{n + 1}", f"%v{chance.randrange(n + 2)}")
            for n in range(count)
        )
        text = f"""!t = tensor<4xf32>
        func.func @main(%v0: !t, %v1: !t) -> !t {{
          %one = arith.constant 1.0 : f32
          %mask = arith.constant 0xFF800000 : f32
          %empty = tensor.empty() : !t
          {" ".join(ops)}
          return %v{count + 1} : !t
        }}"""
        seen += assert_sound(parse(text), chance, 2)
    assert_varied(seen)


def checked_sample(folder):
    inputs = np.load(folder / "inputs.npz")
    program = with_watches(find_entry(nanpass.load(folder / "model.mlir")), warnings=True)
    return program, [inputs[f"arg{n}"] for n in range(len(inputs))]


@pytest.mark.parametrize("name", sorted(folder.name for folder in FAULTS.iterdir()))
def test_each_sample_fault_fires_a_check(name):
    need_module("jax" if name.startswith("jax") else "torch_mlir")
    program, arrays = checked_sample(FAULTS / name)
    assert not program.unchecked
    assert fires(program, arrays)


@pytest.mark.parametrize("name", ["jax_transformer_grad", "jax_sampling", "torch_gpt2", "torch_resnet"])
def test_masks_and_identities_fire_none(name):
    need_module("jax" if name.startswith("jax") else "torch_mlir")
    assert not fires(*checked_sample(MODELS / name))


@pytest.mark.parametrize(
    ("value", "expected"), [(127.99, False), (128, True), (-128.99, False), (-129, True), (np.nan, True)]
)
def test_a_cast_is_watched_exactly_at_its_bounds(value, expected):
    module = parse("func.func @main(%x: f32) -> i8 { %0 = arith.fptosi %x : f32 to i8\n return %0 : i8 }")
    assert fires(with_watches(find_entry(module), warnings=False), [np.float32(value)]) == expected
