import math
import operator

import ml_dtypes
import numpy as np
import pytest
from dialect_programs import WAYS, Program, tensor
from float_formats import FORMATS, assert_same

from nanpass.errors import ProgramError
from nanpass.scalars.elements import FLOATS

INF, NAN = math.inf, math.nan
UNARY = {
    **{name: getattr(math, name) for name in ["floor", "ceil", "sqrt", "exp", "exp2", "expm1", "log"]},
    **{name: getattr(math, name) for name in ["log2", "log1p", "sin", "cos", "tan", "tanh", "erf"]},
    "neg": operator.neg,
    "abs": abs,
    "round_even": round,
    "rsqrt": lambda x: x**-0.5,
    "sigmoid": lambda x: (1 + math.tanh(x / 2)) / 2,
}
BINARY = {"add": operator.add, "sub": operator.sub, "mul": operator.mul, "maximum": max, "minimum": min}
FLOAT_BINARY = BINARY | {"div": operator.truediv, "rem": math.fmod, "pow": math.pow, "atan2": math.atan2}
PREDICATES = ["eq", "ne", "lt", "le", "gt", "ge"]


@WAYS
def test_float_functions(way):
    program, expected = Program(), []
    xs, ys = [0.25, 0.5, 1.5, 2.5], [2.0, -0.5, 1.5, 3.0]
    # LLVM takes a while over each op.
    for name in ("f32", "f8E4M3FN") if way == "compiled" else ("f64", "f32", "f16", "bf16", "f8E5M2FNUZ"):
        x, y = (program.argument(np.array(numbers).astype(FLOATS[name])) for numbers in (xs, ys))
        for op, function in (UNARY | FLOAT_BINARY).items():
            operands, columns = ([x], [xs]) if op in UNARY else ([x, y], [xs, ys])
            program.op(op, operands, x[1])
            expected.append(list(map(function, *columns)))
    for (line, found), wanted in zip(program.outputs(way), expected):
        steps = 0.5 if found.itemsize == 1 else 4
        tolerance = steps * float(ml_dtypes.finfo(found.dtype).eps)
        np.testing.assert_allclose(found.astype(np.float64), wanted, tolerance, err_msg=line)


@WAYS
def test_special_values(way):
    cases = [
        ("add", [[INF, 6e4, -0.0], [-INF, 6e4, -0.0]], [NAN, INF, -0.0]),
        ("div", [[0.0, -1.0, 1.0], [0.0, 0.0, -INF]], [NAN, -INF, -0.0]),
        ("maximum", [[NAN, 1.0], [1.0, NAN]], [NAN, NAN]),
        ("minimum", [[NAN, 1.0], [1.0, NAN]], [NAN, NAN]),
        ("log", [[-1.0, 0.0]], [NAN, -INF]),
        ("exp", [[12.0, -INF]], [INF, 0.0]),
        ("sigmoid", [[-INF, INF, NAN, -200.0]], [0.0, 1.0, NAN, 0.0]),
        ("neg", [[0.0]], [-0.0]),
    ]
    if way != "compiled":  # `--arith-expand` does not order the zeros
        zeros = [[-0.0, 0.0], [0.0, -0.0]]
        cases += [("maximum", zeros, [0.0, 0.0]), ("minimum", zeros, [-0.0, -0.0])]
    program = Program()
    for op, columns, _ in cases:
        operands = [program.argument(np.array(column, np.float16)) for column in columns]
        program.op(op, operands, operands[0][1])
    for (line, found), (*_, wanted) in zip(program.outputs(way), cases):
        assert_same(found, wanted, line)


@WAYS
def test_integers_wrap_and_keep_their_sign(way):
    def divide(a, b):
        return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)

    functions = BINARY | {"div": divide, "rem": lambda a, b: a - b * divide(a, b)}
    program, expected = Program(), []
    dtypes = (np.int8, np.uint64, np.uint8, np.int64, ml_dtypes.int4, ml_dtypes.uint4)
    for dtype in dtypes[:2] if way == "compiled" else dtypes:
        low, high = int(ml_dtypes.iinfo(dtype).min), int(ml_dtypes.iinfo(dtype).max)
        xs, ys = [low, high, 7, low + 1, 1], [3, 2, low + 2, high, high]
        x, y = (program.argument(np.array(numbers, dtype)) for numbers in (xs, ys))
        cases = [(op, [x, y], map(function, xs, ys)) for op, function in functions.items()]
        for op, operands, wanted in [*cases, ("neg", [x], map(operator.neg, xs)), ("abs", [x], map(abs, xs))]:
            program.op(op, operands, x[1])
            expected.append([(number - low) % (high - low + 1) + low for number in wanted])
        for predicate in PREDICATES:
            program.op("compare", [x, y], "tensor<5xi1>", options=f"predicate = {predicate}")
            expected.append(list(map(getattr(operator, predicate), xs, ys)))
    program.op(
        "rem", [program.argument(np.int32([-(2**31)])), program.argument(np.int32([-1]))], "tensor<1xi32>"
    )
    for (line, found), wanted in zip(program.outputs(way), [*expected, [0]]):
        assert found.tolist() == wanted, line


@pytest.mark.parametrize("way", ["interpreted", "lowered"])
@pytest.mark.parametrize(
    ("op", "lhs", "rhs", "message"),
    [("div", 1, 0, "by zero"), ("rem", 1, 0, "by zero"), ("div", -128, -1, "overflows")],
)
def test_undefined_integer_division_is_reported(way, op, lhs, rhs, message):
    program = Program()
    program.op(op, [program.argument(np.int8(number), "i8") for number in (lhs, rhs)], "i8")
    with pytest.raises(ProgramError, match=f"<string>:2:.*{message}"):
        program.outputs(way)


@WAYS
@pytest.mark.parametrize("shape", ["tensor<4x{}>", "tensor<?x{}>", "vector<4x{}>"])
def test_masks_and_nan_tests(way, shape):
    program, expected, mask_type = Program(), [], shape.format("i1")
    xs, ys, flags = [NAN, 1.0, -INF, 2.0], [1.0, 1.0, 4.0, -0.0], [True, False, False, True]
    mask, other = program.argument(flags, mask_type), program.argument([True, True, False, False], mask_type)

    def case(op, operands, type_, wanted, options=""):
        program.op(op, operands, type_, options=options)
        expected.append(list(wanted))

    for name in ("f32", "f8E5M2") if way != "compiled" or "vector" in shape else ("bf16",):
        x, y = (program.argument(np.array(v).astype(FLOATS[name]), shape.format(name)) for v in (xs, ys))
        scalar = program.argument(np.array(8.0).astype(FLOATS[name]), name)
        for predicate in PREDICATES:
            wanted = map(getattr(operator, predicate), xs, ys)
            case("compare", [x, y], mask_type, wanted, f"predicate = {predicate}")
        case("select", [mask, x, y], x[1], [NAN, 1, 4, 2])
        case("select", [program.argument(False, "i1"), x, y], x[1], ys)
        case("masked_fill", [x, mask, scalar], x[1], [8, 1, -INF, 8])
        case("is_nan", [x], mask_type, [1, 0, 0, 0])
        case("replace_nan", [x, scalar], x[1], [8, 1, -INF, 2])
        case("replace_nan", [x, y], x[1], [1, 1, -INF, 2])
        case("cast", [x], shape.format("ui8"), [0, 1, 0, 2], "saturate")
    for op, wanted in {"and": [1, 0, 0, 0], "or": [1, 1, 0, 1], "xor": [0, 1, 0, 1]}.items():
        case(op, [mask, other], mask_type, wanted)
    case("not", [mask], mask_type, [0, 1, 1, 0])
    case("compare", [mask, other], mask_type, [1, 0, 1, 0], "predicate = eq")
    for (line, found), wanted in zip(program.outputs(way), expected):
        assert_same(found, wanted, line)


@WAYS
def test_is_nan_on_every_bit_pattern(way):
    program = Program()
    for format_ in FORMATS.values():
        program.op("is_nan", [program.argument(format_.patterns)], tensor(format_.patterns.shape, "i1"))
    for (line, found), format_ in zip(program.outputs(way), FORMATS.values()):
        assert np.array_equal(found, np.isnan(format_.values)), line


def test_dynamic_sizes_must_agree():
    program = Program()
    x, y = (program.argument(np.ones(size, np.float32), "tensor<?xf32>") for size in (3, 1))
    program.op("add", [x, y], x[1])
    with pytest.raises(ProgramError, match="nanpass.add.*the shape is 1, where 3 is needed"):
        program.outputs("interpreted")
