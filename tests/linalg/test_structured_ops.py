"""linalg against MLIR's own lowering to loops."""

import llvm_tools
import numpy as np
import pytest

import nanpass
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.tables.linalg import _WINDOWED
from nanpass.reader import parse

DTYPES = {"f32": np.float32, "i32": np.int32, "i8": np.int8, "i64": np.int64}


def tensor(type_):
    return f"tensor<{type_}>" if "x" in type_ else type_.replace("0d", "tensor<") + ">" * ("0d" in type_)


def op_text(op, types, first, outputs=1, tail=""):
    """One op on the arguments from `first` on."""
    names = [f"%a{first + i}" for i in range(len(types))]
    ins, outs = slice(None, -outputs), slice(-outputs, None)
    groups = [
        f"{word}({', '.join(names[part])} : {', '.join(map(tensor, types[part]))})"
        for word, part in (("ins", ins), ("outs", outs))
        if types[part]
    ]
    results = ", ".join(map(tensor, types[outs]))
    arrow = "" if op in ("transpose", "broadcast", "reduce", "map") else f"-> ({results})"
    return f"%r{first}:{outputs} = linalg.{op} {' '.join(groups)} {tail} {arrow}"


def program(cases):
    """All the cases in one function, since starting MLIR's tools is what takes the time."""
    types, lines, results = [], [], {}
    for op, operands, *rest in cases:
        operands, outputs = operands.split(), rest[0] if rest else 1
        lines.append(op_text(op, operands, len(types), *rest))
        results |= {f"%r{len(types)}#{i}": tensor(t) for i, t in enumerate(operands[-outputs:])}
        types += operands
    arguments = ", ".join(f"%a{i}: {tensor(type_)}" for i, type_ in enumerate(types))
    returned = ", ".join(results.values())
    body = "\n".join([*lines, f"return {', '.join(results)} : {returned}"])
    generator, arrays = np.random.default_rng(0), []
    for type_ in types:
        *shape, element = type_.removeprefix("0d").split("x")
        # Small whole numbers: every order of summing is exact, and there are ties.
        arrays.append(generator.integers(-4, 5, tuple(map(int, shape))).astype(DTYPES[element]))
    return f"func.func @main({arguments}) -> ({returned}) {{\n{body}\n}}", arrays


def assert_agrees(cases, spoil=None):
    text, arrays = program(cases)
    if spoil:
        spoil(arrays)
    got, expected = nanpass.run(parse(text), *arrays), llvm_tools.run(text, *arrays)
    names = [case[0] for case in cases for _ in range(case[2] if len(case) > 2 else 1)]
    for name, have, want in zip(names, got, expected, strict=True):
        np.testing.assert_array_equal(have, want, name, strict=True)


def windowed(name):
    kind, *words = (
        name.removesuffix("_q").removesuffix("_unsigned").replace("depthwise_conv", "depthwise").split("_")
    )
    layouts = words[:1] if kind == "pooling" else words[1:] or ["dhw"[-int(words[0][0]) :]] * 2
    image = layouts[0]
    spatial = "".join(letter for letter in image if letter in "dhw")
    kernel = spatial if kind == "pooling" else layouts[1]
    output = image.replace("c", "f") if kind == "conv" else image + "m" * ("m" in kernel)
    strided = image != spatial
    stride, dilation = (
        ({"d": 1, "h": 2, "w": 3}, {"d": 2, "h": 1, "w": 2}) if strided else [dict.fromkeys("dhw", 1)] * 2
    )
    channels = {"n": 2, "c": 3, "f": 4, "g": 2, "m": 2}
    window, count = {"d": 2, "h": 3, "w": 2}, {"d": 2, "h": 2, "w": 3}
    extent = {x: (count[x] - 1) * stride[x] + (window[x] - 1) * dilation[x] + 1 for x in "dhw"}
    element = "i32" if name.endswith(("_q", "_unsigned")) else "f32"
    types = [
        "x".join([*(str((channels | sizes)[letter]) for letter in layout), element])
        for layout, sizes in ((image, extent), (kernel, window), (output, count))
    ]
    types[2:2] = ["i32", "i32"] * name.endswith("_q")
    attributes = ", ".join(
        f"{key} = dense<{[steps[x] for x in spatial]}> : tensor<{len(spatial)}xi64>"
        for key, steps in (("strides", stride), ("dilations", dilation))
    )
    return f"{name} {{{attributes}}}" if strided else name, " ".join(types)


def test_convolutions_and_pooling():
    assert_agrees([windowed(name) for name in _WINDOWED.split()])


def maps(loops, *results):
    return "[" + ", ".join(f"affine_map<({loops}) -> ({result})>" for result in results) + "]"


def test_named_ops():
    transposed = maps("m, n, k", "k, m", "n, k", "m, n")
    assert_agrees(
        [
            ("dot", "3xf32 3xf32 0df32"),
            ("matvec", "2x3xf32 3xf32 2xf32"),
            ("vecmat", "3xf32 3x2xf32 2xf32"),
            ("matmul", "2x3xi8 3x4xi8 2x4xi32"),
            ("matmul", "1x1xf32 1x4xf32 1x4xf32"),
            (f"matmul indexing_maps = {transposed}", "3x2xf32 4x3xf32 2x4xf32"),
            (f"contract indexing_maps = {transposed}", "3x2xf32 4x3xf32 2x4xf32"),
            ("quantized_matmul", "2x3xi8 3x4xi8 i32 i32 2x4xi32"),
            ("batch_matmul", "5x2x3xf32 5x3x4xf32 5x2x4xf32"),
            ("batch_matvec", "5x2x3xf32 5x3xf32 5x2xf32"),
            ("batch_vecmat", "5x3xf32 5x3x4xf32 5x4xf32"),
            ("batch_reduce_matmul", "5x2x3xf32 5x3x4xf32 2x4xf32"),
            ("mmt4d", "2x3x4x5xf32 6x3x2x5xf32 2x6x4x2xf32"),
            ("fill", "f32 2x3xf32"),
            ("copy", "2x3xi8 2x3xf32"),
            ("max", "2x3xf32 2x3xf32 2x3xf32"),
            ("elementwise kind=#linalg.elementwise_kind<mul>", "2x3xf32 2x3xf32 2x3xf32"),
            ("transpose", "2x3x4xf32 4x2x3xf32", 1, "permutation = [2, 0, 1]"),
            ("broadcast", "3xf32 2x3x4xf32", 1, "dimensions = [0, 2]"),
            (
                "map",
                "3xf32 3xf32",
                1,
                "(%x: f32, %o: f32) { %n = arith.negf %x : f32 linalg.yield %n : f32 }",
            ),
            ("reduce", "2x3x4xf32 3xf32", 1, f"dimensions = [0, 2] (%x: f32, %o: f32) {{ {fold('subf')} }}"),
        ]
    )


def fold(op):
    return f"%r = arith.{op} %o, %x : f32 linalg.yield %r : f32"


def generic(kinds, results, types, arguments, body, outputs=1):
    iterators = ", ".join({"p": '"parallel"', "r": '"reduction"'}[kind] for kind in kinds)
    indexing = maps(", ".join("ijk"[: len(kinds)]), *results)
    head = f"generic {{indexing_maps = {indexing}, iterator_types = [{iterators}]}}"
    return head, types, outputs, f"{{ ^bb0({arguments}): {body} }}"


UNARY = "%x: f32, %o: f32"
ARGMAX = generic(
    "pr",
    ["i, j", "i", "i"],
    "6x37xf32 6xf32 6xi64",
    "%x: f32, %o: f32, %at: i64",
    """%j = linalg.index 1 : index
    %n = arith.index_cast %j : index to i64
    %m = arith.maximumf %x, %o : f32
    %c = arith.cmpf ogt, %x, %o : f32
    %s = arith.select %c, %n, %at : i64
    linalg.yield %m, %s : f32, i64""",
    2,
)


def test_generic_forms():
    copy = "linalg.yield %x : f32"
    product = "%x = arith.mulf %p, %q : f32 " + fold("addf")
    assert_agrees(
        [
            ARGMAX,
            generic("pp", ["i, j", "j, i"], "2x3xf32 3x2xf32", UNARY, fold("addf")),
            generic("pr", ["i, j", "i, 0"], "2x3xf32 2x1xf32", UNARY, fold("maximumf")),
            generic("rp", ["i, j", "j"], "2x3xf32 3xf32", UNARY, copy),
            generic("pp", ["1, j", "i, j"], "2x3xf32 4x3xf32", UNARY, copy),
            generic("p", ["4 - i", "i"], "5xf32 5xf32", UNARY, copy),
            generic("p", ["i floordiv 2, i mod 2", "i"], "3x2xf32 6xf32", UNARY, copy),
            generic("p", ["i, i", "i"], "3x3xf32 3xf32", UNARY, copy),
            generic("p", ["i", "i, i"], "3xf32 3x3xf32", UNARY, copy),
            generic("rr", ["i, j", "i + j"], "2x3xf32 4xf32", UNARY, fold("addf")),
            generic("pr", ["i, j", "i", "i"], "2x3xf32 2xf32 2xf32", "%p: f32, %q: f32, %o: f32", product),
            generic(
                "pr",
                ["i, j", "i", "i"],
                "2x3xf32 2xf32 2xf32",
                "%u: f32, %p: f32, %o: f32",
                product.replace("%q", "%p"),
            ),
            generic(
                "pr", ["i, j", "i"], "2x3xf32 2xf32", "%u: f32, %o: f32", fold("addf").replace("%x", "%o")
            ),
        ]
    )


def test_an_argmax_over_nan_is_what_the_loop_gives():
    def spoil(arrays):
        arrays[0][np.arange(6), [0, 3, 8, 17, 30, 36]] = np.nan

    assert_agrees([ARGMAX], spoil)


def test_a_fold_may_read_values_from_around_it_and_may_drop_elements():
    body = "%s = arith.addf %o, %x : f32 %r = arith.mulf %s, %two : f32 linalg.yield %r : f32"
    cases = [generic("pr", ["i, j", "i"], "1x3xf32 1xf32", UNARY, b) for b in (body, "linalg.yield %x : f32")]
    text = program(cases)[0].replace("{\n", "{\n%two = arith.constant 2.0 : f32\n", 1)
    start = np.zeros(1, np.float32)
    report = nanpass.explain(parse(text), np.float32([[1, 2, 3]]), start, np.float32([[np.nan, 2, 3]]), start)
    assert [output.item() for output in report.outputs] == [((1 * 2 + 2) * 2 + 3) * 2, 3]
    assert [finding.severity for finding in report.findings] == ["note"]


def test_softmax():
    x = np.array([[1, 2, -np.inf], [90, 91, 92]], np.float32)
    module = parse("""func.func @main(%x: tensor<2x3xf32>) -> tensor<2x3xf32> {
        %r = linalg.softmax dimension(1) ins(%x : tensor<2x3xf32>) outs(%x : tensor<2x3xf32>)
            -> tensor<2x3xf32>
        return %r : tensor<2x3xf32>
    }""")
    report, exact = nanpass.explain(module, x), np.exp(x.astype(float))
    np.testing.assert_allclose(report.outputs[0], exact / exact.sum(1, keepdims=True), 1e-6)
    assert not report.findings


@pytest.mark.parametrize(
    "case", [ARGMAX, ("matmul", "60x37xf32 37x50xf32 60x50xf32")], ids=["argmax", "matmul"]
)
def test_the_number_of_numpy_calls_does_not_grow_with_the_elements(case, monkeypatch):
    calls, compute = [], Machine.compute
    monkeypatch.setattr(Machine, "compute", lambda *arguments: calls.append(1) or compute(*arguments))
    text, arrays = program([(case[0], case[1].replace("37", "4096"), *case[2:])])
    nanpass.run(parse(text), *arrays)
    assert len(calls) < 100


@pytest.mark.parametrize(("value", "origin"), [(1e20, "arith.mulf"), (1.5e19, "arith.addf")])
def test_an_overflow_in_a_generic_contraction_names_its_scalar_op(value, origin):
    body = "%x = arith.mulf %p, %p : f32 " + fold("addf")
    text, _ = program([generic("pr", ["i, j", "i"], "2x3xf32 2xf32", "%p: f32, %o: f32", body)])
    x = np.array([[1, 1, 1], [value] * 3], np.float32)
    (finding,) = nanpass.explain(parse(text), x, np.zeros(2, np.float32)).findings
    assert (finding.op, finding.within, finding.index) == (origin, "linalg.generic", (1,))
