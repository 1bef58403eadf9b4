"""arith and math, against LLVM."""

import math
import random

import llvm_tools
import ml_dtypes
import numpy as np
import pytest

import nanpass
from nanpass.reader import parse
from nanpass.scalars.elements import BOOL, FLOATS, SIGNED

DTYPES = {**FLOATS, **{f"i{bits}": dtype for bits, dtype in SIGNED.items()}, "i1": BOOL}
EXACT_UNARY = "arith.negf math.absf math.floor math.ceil math.trunc math.round math.roundeven math.sqrt"
EXACT_BINARY = "arith.addf arith.subf arith.mulf arith.divf arith.remf arith.maximumf arith.minimumf"
INEXACT = """exp exp2 log log2 log10 rsqrt cbrt erf erfc
    sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"""
CMPF = "false oeq ogt oge olt ole one ord ueq ugt uge ult ule une uno true"


def over_tensors(body, inputs, outputs):
    """A function that applies scalar `body` to `inputs`, {name: (type, array)}; `outputs` is {name: type}."""
    tensors = [f"tensor<{len(next(iter(inputs.values()))[1])}x{type_}>" for type_ in outputs.values()]
    arguments = {f"%{name}.all": f"tensor<{len(array)}x{type_}>" for name, (type_, array) in inputs.items()}
    scalars = [f"%{name}: {type_}" for name, (type_, _) in inputs.items()]
    scalars += [f"%{name}.old: {type_}" for name, type_ in outputs.items()]
    join = ", ".join
    empties = "\n".join(f"%{name}.empty = tensor.empty() : {t}" for name, t in zip(outputs, tensors))
    return f"""
    func.func @main({join(f"{name}: {type_}" for name, type_ in arguments.items())}) -> ({join(tensors)}) {{
      {empties}
      %all:{len(tensors)} = linalg.generic
        {{indexing_maps = [{join(["affine_map<(i) -> (i)>"] * len(scalars))}], iterator_types = ["parallel"]}}
        ins({join(arguments)} : {join(arguments.values())})
        outs({join(f"%{name}.empty" for name in outputs)} : {join(tensors)}) {{
      ^bb0({join(scalars)}):
        {body}
        linalg.yield {join(f"%{name}" for name in outputs)} : {join(outputs.values())}
      }} -> ({join(tensors)})
      return {join(f"%all#{n}" for n in range(len(tensors)))} : {join(tensors)}
    }}"""


def assert_agree(ops, inputs, setup=""):
    """`ops` are pairs of an op's text and its type. Result n is `%rn`."""
    body = setup + "".join(f"\n%r{n} = {text}" for n, (text, _) in enumerate(ops))
    outputs = {f"r{n}": type_ for n, (_, type_) in enumerate(ops)}
    module, arrays = over_tensors(body, inputs, outputs), [array for _, array in inputs.values()]
    # Straight to LLVM's intrinsics where that works: arith-expand's `maximumf` does not order the zeros.
    early = (
        [] if "E8M0" in body or "scaling" in body else ["--convert-math-to-funcs", "--convert-arith-to-llvm"]
    )
    compiled, _ = llvm_tools.run_timed(module, *arrays, after=[*early, "--arith-expand=include-f8e8m0"])
    for (text, type_), ours, theirs in zip(ops, nanpass.run(parse(module), *arrays), compiled, strict=True):
        assert ours.dtype == theirs.dtype, text
        if type_.startswith("i"):
            np.testing.assert_array_equal(ours.astype(np.int64), theirs.astype(np.int64), text)
            continue
        info, name = ml_dtypes.finfo(ours.dtype), text.split()[0].removeprefix("math.")
        ulps = 4 if name in [*INEXACT.split(), "powf", "atan2", "fpowi", "fma"] else 0
        with np.errstate(invalid="ignore"):
            ours, theirs = ours.astype(np.float64), theirs.astype(np.float64)
        tolerances = ulps * float(info.eps), ulps * float(info.smallest_subnormal)
        np.testing.assert_allclose(ours, theirs, *tolerances, err_msg=text)
        zero = (ours == 0) & (theirs == 0)
        np.testing.assert_array_equal(np.signbit(ours[zero]), np.signbit(theirs[zero]), text)


def floats(type_, count=0):
    info = ml_dtypes.finfo(DTYPES[type_])
    edges = [0, 0.5, 1, 1.5, 2, 2.5, 3, 100, np.inf, float(info.max), float(info.smallest_subnormal)]
    drawn = np.random.default_rng(0).normal(size=count) * 3
    return np.array([*edges, *np.negative(edges), np.nan, *drawn]).astype(DTYPES[type_])


def integers(type_):
    bits = int(type_[1:])
    edges = {
        0,
        1,
        2,
        3,
        7,
        -1,
        -2,
        -7,
        2 ** (bits - 1) - 1,
        -(2 ** (bits - 1)),
        0x123456789ABCDEF % 2 ** (bits - 1),
    }
    return np.array(sorted(edges)).astype(DTYPES[type_])


def pairs(type_, values):
    a, b = np.meshgrid(values, values)
    return {"a": (type_, a.ravel()), "b": (type_, b.ravel())}


@pytest.mark.parametrize("t", ["f16", "f32", "f64"])
def test_exact_float_ops(t):
    ops = [(f"{name} %a : {t}", t) for name in EXACT_UNARY.split()]
    ops += [(f"{name} %a, %b : {t}", t) for name in [*EXACT_BINARY.split(), "math.copysign"]]
    ops += [(f"arith.cmpf {predicate}, %a, %b : {t}", "i1") for predicate in CMPF.split()]
    ops += [(f"math.{name} %a : {t}", "i1") for name in ("isnan", "isfinite")]
    assert_agree(ops, pairs(t, floats(t, 8)))


@pytest.mark.parametrize("t", ["f16", "f32", "f64"])
def test_math_functions(t):
    ops = [(f"math.{name} %a : {t}", t) for name in INEXACT.split()]
    ops += [(f"math.{name} %a, %b : {t}", t) for name in ("powf", "atan2")]
    ops += [(f"math.fpowi %b, %n{n} : {t}, i32", t) for n in range(6)]
    setup = "\n".join(f"%n{n} = arith.constant {n} : i32" for n in range(6))
    assert_agree([*ops, (f"math.fma %a, %b, %a : {t}", t)], pairs(t, floats(t, 12)), setup=setup)


@pytest.mark.parametrize("t", ["i1", "i4", "i32", "i64"])
def test_integer_ops(t):
    names = "addi subi muli andi ori xori maxsi minsi maxui minui"
    ops = [(f"arith.{name} %a, %b : {t}", t) for name in names.split()]
    predicates = "eq ne slt sle sgt sge ult ule ugt uge"
    ops += [(f"arith.cmpi {predicate}, %a, %b : {t}", "i1") for predicate in predicates.split()]
    ops += [(f"math.{name} %a : {t}", t) for name in ("absi", "ctlz", "cttz", "ctpop")]
    ops += [(f"arith.{name} %a : {t} to f32", "f32") for name in ("sitofp", "uitofp")]
    ops += [(f"arith.{name} %a : {t} to index", "index") for name in ("index_cast", "index_castui")]
    if t != "i64":
        ops += [(f"arith.{name} %a : {t} to i64", "i64") for name in ("extsi", "extui")]
    if t != "i1":
        ops.append((f"arith.trunci %a : {t} to i1", "i1"))
    ops += [(f"arith.{name} %a, %amount : {t}", t) for name in ("shli", "shrsi", "shrui")]
    ops += [(f"arith.xori %{name}#0, %{name}#1 : {t}", t) for name in ("signed", "unsigned")]
    ops.append((f"arith.select %sum#1, %sum#0, %a : {t}", t))
    setup = f"""
        %most = arith.constant {int(t[1:]) - 1} : {t}
        %amount = arith.andi %b, %most : {t}
        %signed:2 = arith.mulsi_extended %a, %b : {t}
        %unsigned:2 = arith.mului_extended %a, %b : {t}
        %sum:2 = arith.addui_extended %a, %b : {t}, i1"""
    assert_agree(ops, pairs(t, integers(t)), setup=setup)


@pytest.mark.parametrize("t", ["i4", "i64"])
def test_integer_division(t):
    (_, a), (_, b) = pairs(t, integers(t)).values()
    defined = (b != 0) & ((a != ml_dtypes.iinfo(a.dtype).min) | (b != -1))
    names = "divsi divui remsi remui ceildivsi ceildivui floordivsi"
    ops = [(f"arith.{name} %a, %b : {t}", t) for name in names.split()]
    assert_agree(ops, {"a": (t, a[defined]), "b": (t, b[defined])})


def test_integer_powers():
    a, b = (axis.ravel().astype(np.int32) for axis in np.meshgrid([-3, -1, 1, 2, 7], [-3, -2, 0, 1, 5, 40]))
    assert_agree([("math.ipowi %a, %b : i32", "i32")], {"a": ("i32", a), "b": ("i32", b)})


def test_float_casts():
    ops = [("arith.truncf %a : f64 to f32", "f32"), ("arith.truncf %r0 : f32 to f16", "f16")]
    ops += [("arith.extf %r1 : f16 to f64", "f64"), ("arith.truncf %r0 : f32 to f8E8M0FNU", "f8E8M0FNU")]
    ops += [("arith.fptosi %b : f64 to i16", "i16"), ("arith.fptoui %size : f64 to i8", "i8")]
    a = floats("f64", 40)
    inputs = {"a": ("f64", a), "b": ("f64", np.linspace(-255.9, 255.9, len(a)))}
    assert_agree(ops, inputs, setup="%size = math.absf %b : f64")


def test_scaling():
    ops = [("arith.scaling_extf %a, %b : f16, f16 to f32", "f32")]
    ops += [("arith.scaling_truncf %r0, %b : f32, f16 to f16", "f16")]
    a, b = np.meshgrid(floats("f16"), np.array([0.3, 1, 1.9, -5, 4000, np.inf, np.nan], np.float16))
    assert_agree(ops, {"a": ("f16", a.ravel()), "b": ("f16", b.ravel())})


def test_ops_that_mlir_lowers_loosely_or_not_at_all():
    a = np.array([-0.0, 1e-310, 1e-20, -0.5, 700, np.inf, np.nan])
    body = "\n".join(f"%{name} = math.{name} %a : f64" for name in ("expm1", "log1p", "isinf", "isnormal"))
    outputs = {"expm1": "f64", "log1p": "f64", "isinf": "i1", "isnormal": "i1"}
    expm1, log1p, isinf, isnormal = nanpass.run(parse(over_tensors(body, {"a": ("f64", a)}, outputs)), a)
    np.testing.assert_allclose(expm1, list(map(math.expm1, a)), 1e-15)
    np.testing.assert_allclose(log1p, list(map(math.log1p, a)), 1e-15)
    assert (np.flatnonzero(isinf).tolist(), np.flatnonzero(isnormal).tolist()) == ([5], [2, 3, 4])


def random_program(rng, t, length):
    """Ops that IEEE defines exactly, so that no error can grow along a chain."""
    ops, values = [], ["%a", "%b", "%c"]
    while len(ops) < length:
        x, y, z = (rng.choice(values[:3] + values[-4:]) for _ in range(3))
        match rng.randrange(5):
            case 0:
                ops.append((f"{rng.choice(EXACT_UNARY.split())} {x} : {t}", t))
            case 1:
                ops.append((f"arith.cmpf {rng.choice(CMPF.split())}, {x}, {y} : {t}", "i1"))
                ops.append((f"arith.select %r{len(ops) - 1}, {y}, {z} : {t}", t))
            case _:
                ops.append((f"{rng.choice(EXACT_BINARY.split())} {x}, {y} : {t}", t))
        values.append(f"%r{len(ops) - 1}")
    return ops, values


@pytest.mark.parametrize(("t", "seed"), [("f16", 0), ("f32", 1), ("f64", 2)])
def test_random_programs_agree_with_llvm(t, seed):
    rng = random.Random(f"{t} {seed}")
    inputs = {
        name: (t, np.random.default_rng([seed, n]).choice(floats(t, 30), 300)) for n, name in enumerate("abc")
    }
    ops, values = random_program(rng, t, 60)
    functions = [(f"math.{name} {rng.choice(values)} : {t}", t) for name in INEXACT.split()]
    assert_agree(ops + functions, inputs)
