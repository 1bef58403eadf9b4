"""Random programs, with loops, calls, casts and fast-math flags."""

import numpy as np
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from pass_tools import apply_passes

import nanpass
from nanpass.errors import ProgramError
from nanpass.reader import parse, to_text

UNARY = ["math.exp", "math.log", "math.sqrt", "math.tanh", "arith.negf"]
BINARY = ["arith.addf", "arith.subf", "arith.mulf", "arith.divf", "arith.maximumf"]
FORMS = [
    *(f"%{{r}} = {name} {{a}} {{flags}} : f32" for name in UNARY),
    *(f"%{{r}} = {name} {{a}}, {{b}} {{flags}} : f32" for name in BINARY),
    "%{r}i = arith.fptosi {a} : f32 to i16\n%{r} = arith.sitofp %{r}i : i16 to f32",
    "%{r}c = arith.cmpf uno, {a}, {a} : f32\n%{r} = arith.select %{r}c, {b}, {a} : f32",
    "%{r} = func.call @product({a}, {b}) : (f32, f32) -> f32",
    """%{r} = scf.for %{r}i = %zero to %three step %one iter_args(%{r}s = {a}) -> (f32) {{
      %{r}n = arith.addf %{r}s, {b} {flags} : f32
      scf.yield %{r}n : f32
    }}""",
]
PASSES = [
    "nanpass-insert-checks",
    "nanpass-insert-checks{report=all}",
    "nanpass-strip-checks",
    "nanpass-guard-casts",
    "nanpass-guard-casts{mode=saturate}",
    "nanpass-keep-nans",
    "nanpass-keep-nans{strict=true}",
]
NUMBERS = st.floats(-100, 100, width=32).map(np.float32)


@st.composite
def programs(draw, flags=("", "fastmath<fast>", "fastmath<nnan,nsz>")):
    values, lines = ["%x", "%y"], []
    for number in range(draw(st.integers(1, 8))):
        a, b, flag = draw(st.tuples(*map(st.sampled_from, (values[::-1], values, flags))))
        lines.append(draw(st.sampled_from(FORMS)).format(r=f"v{number}", a=a, b=b, flags=flag))
        values.append(f"%v{number}")
    body = "\n".join(lines)
    return f"""
    func.func private @product(%x: f32, %y: f32) -> f32 {{
      %product = arith.mulf %x, %y : f32
      return %product : f32
    }}
    func.func @main(%x: f32, %y: f32) -> ({", ".join(["f32"] * len(values))}) {{
      %zero = arith.constant 0 : index
      %one = arith.constant 1 : index
      %three = arith.constant 3 : index
      {body}
      return {", ".join(values)} : {", ".join(["f32"] * len(values))}
    }}"""


def values_or_none(module, x, y):
    try:
        return np.array(nanpass.run(module, x, y))
    except ProgramError:
        return None


@settings(max_examples=60)
@given(programs(), st.lists(st.sampled_from(PASSES), min_size=1, max_size=3), NUMBERS, NUMBERS)
def test_passes_keep_finite_values(text, passes, x, y):
    module = parse(text)
    expected = values_or_none(module, x, y)
    assume(expected is not None and np.isfinite(expected).all())
    rewritten = parse(to_text(apply_passes(module, ",".join(passes))))
    assert np.array(nanpass.run(rewritten, x, y)).tobytes() == expected.tobytes()


@settings(max_examples=60)
@given(programs(flags=("",)), NUMBERS, NUMBERS)
def test_a_check_fails_exactly_when_a_bad_value_is_computed(text, x, y):
    module = apply_passes(text, "nanpass-guard-casts{mode=saturate}")
    is_clean = np.isfinite(nanpass.run(module, x, y)).all()
    assert (values_or_none(apply_passes(module, "nanpass-insert-checks"), x, y) is not None) == is_clean


@settings(max_examples=30)
@given(programs(), st.sampled_from(PASSES))
def test_twice_is_once(text, name):
    once = apply_passes(text, name)
    assert to_text(apply_passes(once, name)) == to_text(once)
