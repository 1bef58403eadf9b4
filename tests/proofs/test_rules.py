"""Each rule's range holds what its kernel gives, and what XLA's and PyTorch's give."""

from operator import methodcaller

import numpy as np
import pytest
from proof_tools import assert_within
from support import need_module

from nanpass.interpreter.kernels.casts import cast
from nanpass.interpreter.kernels.comparison import OUTCOMES
from nanpass.interpreter.primitives import Primitive
from nanpass.interpreter.rows import applying
from nanpass.interpreter.subnormals import flushing
from nanpass.proofs.elementwise import elementwise
from nanpass.proofs.formats import Model, format_of
from nanpass.proofs.ranges import join
from nanpass.proofs.rules import rule_for
from nanpass.proofs.terms import Node, NoRule, Term
from nanpass.scalars.conversion import as_double
from nanpass.scalars.elements import BOOL, FLOATS, SIGNED, UNSIGNED, is_float
from nanpass.semantics import arithmetic, bits, classification, special, transcendental
from nanpass.semantics.function import Function
from nanpass.semantics.ordering import RELATIONS
from nanpass.semantics.roles import Role

MODULES = (arithmetic, transcendental, special, classification)
FUNCTIONS = {name: it for module in MODULES for name, it in vars(module).items() if isinstance(it, Function)}
BINARY = [
    "ADD",
    "SUBTRACT",
    "MULTIPLY",
    "DIVIDE",
    "REMAINDER",
    "POWER",
    "COPY_SIGN",
    "ATAN2",
    "LOG_ADD_EXP",
    "LOG_ADD_EXP2",
]
BINARY += ["MAXIMUM", "MINIMUM", "MAXIMUM_NUMBER", "MINIMUM_NUMBER"]
TERNARY = ["CLAMP", "FUSED_MULTIPLY_ADD"]
WITHOUT_RULE = [
    "NEXT_AFTER",
    "COMPLEX",
    "REAL",
    "IMAGINARY",
    "CONJUGATE",
    "ANGLE",
    "BESSEL_I1E",
    "POLYGAMMA",
    "ZETA",
]
UNARY = sorted(FUNCTIONS.keys() - {*BINARY, *TERNARY, *WITHOUT_RULE, "WHOLE_POWER"})
TYPES = {name: dtype for name, dtype in FLOATS.items() if format_of(dtype, Model())}
MODELS = (Model(), Model(rounds_each_op=True))


@pytest.fixture(autouse=True)
def quietly():
    need_module("scipy")
    with np.errstate(all="ignore"):
        yield


def values_of(dtype):
    """In order. Every value of a narrow type, and many of a wider one."""
    if dtype == BOOL:
        return np.array([False, True])
    generator, bits_type = np.random.default_rng(0), f"u{dtype.itemsize}"
    if dtype.itemsize <= 2:
        values = np.arange(256**dtype.itemsize).astype(bits_type).view(dtype)
    else:
        anywhere = generator.integers(0, 256**dtype.itemsize, 4096, bits_type).view(dtype)
        landmarks = np.array([0, 1, 0.5, 2, 3, np.pi / 2, np.pi, 88.72, 87.3, 103.9, 709.8, 2**24, 2**31])
        near = (landmarks[:, None] * (1 + np.arange(-8, 9) * 2.0**-24)).ravel()
        usual = np.concatenate([near, generator.uniform(0, 4, 2048), generator.uniform(0, 120, 1024)])
        values = np.concatenate([anywhere, usual.astype(dtype), (-usual).astype(dtype)])
        if is_float(dtype):
            info = np.finfo(dtype)
            edges = np.array([info.max, info.tiny, info.smallest_subnormal, np.inf, np.nan], dtype)
            values = np.concatenate([values, edges, -edges])
    if is_float(dtype):  # no computation gives a signalling NaN
        values[np.isnan(values)] = np.nan
    return values[np.argsort(as_double(values))]


def neighbours(dtype, width):
    """Columns of values that are next to each other."""
    values = values_of(dtype)
    return np.resize(values, (-(-len(values) // width), width)).T


def at_random(dtype, generator, count=3000):
    """Columns of values: some close together, some far apart, some all the same."""
    values = values_of(dtype)
    reach = generator.choice([0, 2, 50, len(values) // 4, len(values)], count)
    offsets = (generator.random((5, count)) * reach).astype(int)
    columns = values[(generator.integers(len(values), size=count) + offsets) % len(values)]
    landmarks = np.array([0, 1, -1, 2, 0.5, 3, -2, np.inf, -np.inf] if is_float(dtype) else [0, 1, 2, 3])
    picked = generator.choice(landmarks, count).astype(dtype)
    columns[0] = np.where(generator.random(count) < 0.3, picked, columns[0])
    return np.where(generator.random(count) < 0.15, columns[0], columns)


def range_of(primitive, dtype, model, *columns):
    """For operands that may each be any value of their column."""
    terms = []
    for column in columns:
        format_ = format_of(column.dtype, model)
        terms.append(Term(Node(column.shape[1:], format_), join(*map(format_.of, column))))
    node = Node(columns[0].shape[1:], format_of(dtype, model), primitive, terms, primitive.function)
    return elementwise(node, [column[0] for column in columns]).term.range


def check(primitive, dtype, *columns, kernels=None):
    grid = [
        it.reshape(*[1] * at, -1, *[1] * (len(columns) - at - 1), it.shape[1])
        for at, it in enumerate(columns)
    ]
    grid = [np.array(it) for it in np.broadcast_arrays(*grid)]
    for kernel in kernels or (primitive.kernel, flushing(primitive)):
        result = np.asarray(kernel(*grid))
        for model in MODELS:
            range_ = range_of(primitive, dtype, model, *columns)
            assert_within(
                range_, result, f"{primitive.function and primitive.function.name} in {dtype}", grid
            )


def primitive_of(name, dtype):
    result = BOOL if FUNCTIONS[name].role is Role.TEST else dtype
    return applying(FUNCTIONS[name], result), result


def test_the_functions_without_a_rule_are_known():
    f32 = format_of(FLOATS["f32"], Model())
    lacking = {
        name
        for name, it in FUNCTIONS.items()
        if it.role not in (Role.PICK, Role.TEST) and not rule_for(it, f32)
    }
    assert lacking == set(WITHOUT_RULE)


@pytest.mark.parametrize("type_", TYPES)
def test_a_function_of_one_operand(type_):
    dtype = TYPES[type_]
    for columns in (neighbours(dtype, 1), neighbours(dtype, 7), at_random(dtype, np.random.default_rng(1))):
        for name in UNARY:
            check(*primitive_of(name, dtype), columns)


@pytest.mark.parametrize("type_", TYPES)
def test_a_function_of_several_operands(type_):
    dtype, generator = TYPES[type_], np.random.default_rng(2)
    for name in (*BINARY, *TERNARY):
        count = 600 if name in TERNARY else 3000
        check(
            *primitive_of(name, dtype),
            *(at_random(dtype, generator, count) for _ in range(2 + (name in TERNARY))),
        )
    for exponent in (2, 3, -1, -2, 0.5, -0.5, 0, 1, 1.5):
        bases = at_random(dtype, generator)
        check(*primitive_of("POWER", dtype), bases, np.full((1, bases.shape[1]), exponent).astype(dtype))


@pytest.mark.parametrize("dtype", [SIGNED[8], UNSIGNED[8], SIGNED[32], UNSIGNED[32], SIGNED[64]], ids=str)
def test_a_function_of_integers(dtype):
    generator, checked = np.random.default_rng(3), 0
    functions = FUNCTIONS | {name: it for name, it in vars(bits).items() if isinstance(it, Function)}
    for name in [
        "ADD",
        "SUBTRACT",
        "MULTIPLY",
        "DIVIDE",
        "REMAINDER",
        "MAXIMUM",
        "MINIMUM",
        "AND",
        "OR",
        "XOR",
        "SHIFT_LEFT",
    ] + [
        "SHIFT_RIGHT_LOGICAL",
        "SHIFT_RIGHT_ARITHMETIC",
    ]:
        first, second = (at_random(dtype, generator) for _ in range(2))
        for other in (second, (second & 31) + dtype.type(1)):
            try:
                check(applying(functions[name], dtype), dtype, first, other)
                checked += 1
            except NoRule:
                assert name in ("DIVIDE", "REMAINDER")
    for name in ("NEGATE", "ABS", "SIGN", "SQUARE", "NOT"):
        check(applying(functions[name], dtype), dtype, at_random(dtype, generator))
    assert checked == 24


@pytest.mark.parametrize("type_", TYPES)
@pytest.mark.parametrize("integers", [SIGNED, UNSIGNED], ids=["signed", "unsigned"])
def test_a_bitcast(type_, integers):
    pair = TYPES[type_], integers[8 * TYPES[type_].itemsize]
    for source, target in (pair, pair[::-1]):
        bitcast = Primitive(Role.BITCAST, methodcaller("view", target))
        for columns in (
            neighbours(source, 1),
            neighbours(source, 7),
            at_random(source, np.random.default_rng(4)),
        ):
            check(bitcast, target, columns, kernels=[bitcast.kernel])


@pytest.mark.parametrize(
    "source", [*TYPES.values(), SIGNED[8], UNSIGNED[16], SIGNED[32], SIGNED[64], BOOL], ids=str
)
def test_a_conversion(source):
    columns = at_random(source, np.random.default_rng(4))
    for target in (*TYPES.values(), SIGNED[8], UNSIGNED[8], SIGNED[32], SIGNED[64], BOOL):
        plain = cast(source, target)
        check(plain, target, columns, kernels=[plain.kernel])
        if target != BOOL:  # as a table's own, which is known only by its kernel
            check(cast(source, target, plain.kernel), target, columns, kernels=[plain.kernel])


@pytest.mark.parametrize("dtype", [FLOATS["f16"], FLOATS["f32"], SIGNED[8], SIGNED[64]], ids=str)
def test_a_comparison(dtype):
    generator = np.random.default_rng(5)
    for name, ufunc in RELATIONS.items():
        columns = at_random(dtype, generator), at_random(dtype, generator)
        check(Primitive(Role.COMPARE, ufunc, outcomes=OUTCOMES[name]), BOOL, *columns)


IN_JAX = """
    EXP:exp EXPM1:expm1 LOG:log LOG1P:log1p LOGISTIC:logistic SQRT:sqrt RSQRT:rsqrt CBRT:cbrt ERF:erf
    ERFC:erfc SIN:sin COS:cos TAN:tan ASIN:asin ACOS:acos ATAN:atan SINH:sinh COSH:cosh TANH:tanh ASINH:asinh
    ACOSH:acosh ATANH:atanh ERF_INV:erf_inv LGAMMA:lgamma DIGAMMA:digamma SIGN:sign DIVIDE:div POWER:pow
    REMAINDER:rem ATAN2:atan2 MAXIMUM:max
"""


def against(name, dtype, kernel):
    generator = np.random.default_rng(6)
    columns = [at_random(dtype, generator) for _ in range(2)] if name in BINARY else [neighbours(dtype, 1)]
    check(*primitive_of(name, dtype), *columns, kernels=[kernel])


@pytest.mark.parametrize("type_", ["f16", "bf16", "f32"])
@pytest.mark.parametrize(("name", "theirs"), [it.split(":") for it in IN_JAX.split()])
def test_xla_keeps_to_the_model(name, theirs, type_):
    need_module("jax")
    import jax

    against(name, TYPES[type_], jax.jit(getattr(jax.lax, theirs)))


@pytest.mark.parametrize("type_", ["f16", "bf16", "f32", "f64"])
def test_pytorch_keeps_to_the_model(type_):
    need_module("torch")
    import torch

    from nanpass.torch.arrays import to_array, to_tensor
    from nanpass.torch.functions import FUNCTIONS as IN_TORCH

    for theirs, (function, _) in IN_TORCH.items():
        name = next(name for name, it in FUNCTIONS.items() if function.is_one_of(it))
        if name not in WITHOUT_RULE:
            dtype, generator = TYPES[type_], np.random.default_rng(7)
            columns = (
                [at_random(dtype, generator) for _ in range(2)] if name in BINARY else [neighbours(dtype, 1)]
            )
            result = BOOL if function.role is Role.TEST else dtype
            kernel = lambda *arrays, theirs=theirs: to_array(getattr(torch, theirs)(*map(to_tensor, arrays)))  # noqa: E731
            check(applying(function, result), result, *columns, kernels=[kernel])
