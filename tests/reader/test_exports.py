"""Exported files: what is printed means to the exporter's own MLIR what the original did."""

import re
import subprocess

import numpy as np
import pytest
from support import FAULTS, MODELS, missing, need_module, need_tool
from xdsl.transforms import get_all_passes

import nanpass
from nanpass.errors import ReadError
from nanpass.ir.locations import Place, argument_place, file_place, loaded_by_nanpass, source_places
from nanpass.ir.ops import op_name
from nanpass.reader import from_mlir, load, parse, to_text, tools
from nanpass.reader.custom_forms import new_context

GRADIENT = FAULTS / "jax_where_gradient" / "model.mlir"
MLP = MODELS / "torch_mlp" / "model.mlir"


def exporters_mlir(path):
    tool = tools.JAXLIB if path.parent.name.startswith("jax") else tools.TORCH_MLIR
    return tool if tool.is_installed() else missing(tool.name)


def names(module):
    return [op_name(op) for op in module.walk()]


@pytest.mark.parametrize("path", sorted(MODELS.glob("*/model.mlir")), ids=lambda path: path.parent.name)
def test_a_trip_keeps_ops_attributes_locations_and_weights(path):
    tool = exporters_mlir(path)

    def meaning(data):
        """Ops and their locations, less those that MLIR makes up; then all the constants."""
        outline = re.sub(rb'loc\("-":\d+:\d+\)', b"loc(unknown)", tool.to_generic(data, outline=True))
        return outline, re.findall(rb'dense<[^>]*>|[\w.]+: "0x\w+"', tool.to_generic(data))

    module = load(path)
    assert meaning(to_text(module).encode()) == meaning(path.read_bytes())
    lines = path.read_text().splitlines()
    for op in module.walk():
        if op.results and op_name(op.parent_op()) == "func.func":
            place = file_place(op)
            assert re.match(
                r'"?(\w+\.)?' + op_name(op).split(".")[1], lines[place.line - 1][place.column - 1 :]
            )


@pytest.mark.parametrize("path", [GRADIENT, MLP, MODELS / "jax_lstm_scan" / "model.mlir"], ids=str)
def test_the_core_install_reads_what_was_printed_and_prints_it_again(path, only):
    exporters_mlir(path)
    text = to_text(load(path))
    only()
    assert to_text(parse(text)) == text


@pytest.mark.parametrize("path", [GRADIENT, MLP], ids=str)
def test_iree_alone_reads_both_exporters(path, only):
    exporters_mlir(path)
    expected = to_text(load(path))
    only(tools.IREE)
    assert to_text(load(path)) == expected


@pytest.mark.parametrize("path", [MLP, MODELS / "jax_while_cond_solver" / "model.mlir"], ids=str)
def test_xdsls_own_passes_leave_an_export_as_it_is(path):
    exporters_mlir(path)
    module = load(path)
    before = to_text(module)
    for name in ("dce", "cse", "canonicalize"):
        get_all_passes()[name]()().apply(new_context(), module)
    assert to_text(module) == before


def test_call_sites_ranges_and_places_survive_a_clone():
    exporters_mlir(GRADIENT)
    module = load(GRADIENT).clone()
    log = next(op for op in module.walk() if op_name(op) == "stablehlo.log")
    assert list(source_places(log.location))[:2] == [
        Place("where_gradient.py", 7, 12, 7, 22),
        Place("export.py", 197, 15, 197, 66),
    ]
    assert file_place(log) == Place(str(GRADIENT), 5, 10)
    assert argument_place(log.operands[0]) == Place(str(GRADIENT), 4, 3)
    assert loaded_by_nanpass(module) and loaded_by_nanpass(log)


def test_arguments_keep_their_names_through_real_mlir(only):
    only(tools.JAXLIB)
    text = """func.func @f(%query: tensor<f32>, %key: tensor<f32>) {
      %0 = stablehlo.abs %key : tensor<f32>
      return
    }"""
    assert [argument.name_hint for argument in parse(text).ops.first.regions[0].block.args] == [
        "query",
        "key",
    ]


@pytest.mark.parametrize(
    ("op", "extra"),
    [
        ("%0 = stablehlo.abs %x : tensor<f32>", "mlir"),
        ('sdy.mesh @mesh = <["x"=2]>', "jax"),
        ("%0 = tosa.abs %x : (tensor<f32>) -> tensor<f32>", "torch-mlir"),
    ],
)
def test_one_line_names_the_missing_extra(core, op, extra):
    with pytest.raises(ReadError, match=rf"\Am.mlir:2:\d+: [^\n]*pip install 'nanpass\[{extra}\]'\Z"):
        parse(f"func.func @f(%x: tensor<f32>) {{\n{op}\nreturn\n}}", "m.mlir")


@pytest.mark.parametrize("path", sorted(MODELS.glob("torch_*/model.mlir")), ids=lambda path: path.parent.name)
def test_the_core_install_reads_a_torch_export_right_or_names_the_extra(path, core):
    try:
        module = load(path)
    except ReadError as error:
        assert re.fullmatch(r".*: pip install 'nanpass\[[\w-]+\]'", str(error))
    else:
        results = nanpass.run(module, *np.load(path.with_name("inputs.npz")).values())
        for result, expected in zip(results, np.load(path.with_name("expected.npz")).values(), strict=True):
            np.testing.assert_allclose(result, expected, rtol=1e-4, atol=1e-5)


def test_a_wrong_op_gets_the_error_of_its_dialect_at_its_line_in_the_file():
    exporters_mlir(GRADIENT)
    wrong = GRADIENT.read_text().replace("dims = []", "dims = [5]", 1)
    with pytest.raises(ReadError, match=r"m.mlir:7:10: .*broadcast_dimensions.*\n +%1 = stablehlo.*\n +\^"):
        parse(wrong, "m.mlir")


def test_a_wrong_generic_op_is_refused_too():
    need_tool("mlir-opt")
    with pytest.raises(ReadError, match="2:6: 'arith.negf' op"):
        parse('%0 = "other.op"() : () -> i32\n%1 = "arith.negf"(%0) : (i32) -> i32')


@pytest.fixture(scope="module")
def bytecode():
    return subprocess.check_output([need_tool("mlir-opt"), MLP, "--emit-bytecode"])


def test_bytecode_gives_the_values_of_its_text(bytecode):
    (result,) = nanpass.run(parse(bytecode), *np.load(MLP.with_name("inputs.npz")).values())
    (expected,) = np.load(MLP.with_name("expected.npz")).values()
    np.testing.assert_allclose(result, expected, rtol=1e-5)


@pytest.mark.parametrize("length", [3, 4, 30, 1000, -1])
def test_truncated_bytecode(bytecode, length):
    with pytest.raises(ReadError, match="bytecode"):
        parse(bytecode[:length])


def test_damaged_bytecode_is_read_or_refused(bytecode, only):
    only(tools.MLIR_OPT_22 if tools.MLIR_OPT_22.is_installed() else tools.MLIR_OPT)
    refusals = 0
    for offset in range(10, 2000, 199):
        try:
            parse(bytecode[:offset] + b"\xfe" + bytecode[offset + 1 :])
        except ReadError:
            refusals += 1
    assert refusals


def test_bytecode_needs_real_mlir(bytecode, core):
    with pytest.raises(ReadError, match=r"pip install 'nanpass\[mlir\]'"):
        parse(bytecode)


@pytest.mark.parametrize("tool", [tools.JAXLIB, tools.IREE], ids=lambda tool: tool.name)
def test_a_portable_artifact(tool, only):
    jax = need_module("jax")
    x = np.float32([1, 4])
    artifact = jax.export.export(jax.jit(lambda x: jax.numpy.sqrt(x) - np.inf))(x).mlir_module_serialized
    only(tool)
    old_producer = re.sub(rb"(?s)\A(.{5})StableHLO_v", rb"\1MLIR-trunk-", artifact)
    module = parse(artifact)
    assert names(parse(old_producer)) == names(module)
    root = next(op for op in module.walk() if op_name(op) == "stablehlo.sqrt")
    assert next(source_places(root.location)).file.endswith("test_exports.py")
    assert nanpass.run(module, x)[0].tolist() == [-np.inf, -np.inf]


def test_sharding_annotations():
    jax = need_module("jax")
    sharding = jax.NamedSharding(jax.sharding.Mesh(np.array(jax.devices()), ("x",)), jax.P("x"))
    function = jax.jit(lambda x: jax.lax.with_sharding_constraint(-x, sharding), in_shardings=sharding)
    lowered = function.lower(np.ones(8, np.float32))
    module = parse(to_text(parse(lowered.as_text(debug_info=True))))
    assert "sdy.sharding_constraint" in names(module)
    assert names(from_mlir(lowered.compiler_ir())) == names(module)


def test_torch_mlirs_own_dialect(only):
    only(tools.TORCH_MLIR_OPT)
    module = parse("""func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
      %0 = tm_tensor.sort dimension(0) outs(%x : tensor<4xf32>) {
      ^bb0(%a: f32, %b: f32):
        %1 = arith.cmpf olt, %a, %b : f32
        tm_tensor.yield %1 : i1
      } -> tensor<4xf32>
      return %0 : tensor<4xf32>
    }""")
    assert names(module)[2:5] == ["tm_tensor.sort", "arith.cmpf", "tm_tensor.yield"]


QUANTISED = """!q = tensor<2x!quant.uniform<i8:f32, 0.5:-1>>
!rows = tensor<2x!quant.uniform<i8:f32:0, {0.5, 0.25}>>
func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  %q = stablehlo.uniform_quantize %x : (tensor<2xf32>) -> !q
  %sum = stablehlo.add %q, %q : !q
  %rows = stablehlo.uniform_quantize %sum : (!q) -> !rows
  %y = stablehlo.uniform_dequantize %rows : (!rows) -> tensor<2xf32>
  return %y : tensor<2xf32>
}"""


def test_jaxlib_knows_quantised_types(only):
    only(tools.JAXLIB)
    text = to_text(parse(QUANTISED))
    assert "!quant.uniform<i8:f32:0, {5.000000e-01,2.500000e-01}>" in text
    assert to_text(parse(text)) == text
    with pytest.raises(ReadError, match="<string>:1:.*storage type"):
        parse(QUANTISED.replace("i8:f32, 0.5", "i99:f32, 0.5"))


def test_tosa_beside_irees_own_ops():
    need_module("iree.compiler")
    text = """func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
      %b = util.optimization_barrier %x : tensor<2xf32>
      %y = tosa.log %b : (tensor<2xf32>) -> tensor<2xf32>
      return %y : tensor<2xf32>
    }"""
    assert names(parse(text))[2:4] == ["util.optimization_barrier", "tosa.log"]
    with pytest.raises(ReadError, match="<string>:3:.*%c|<string>:3:.*undeclared"):
        parse(text.replace("log %b", "log %c"))
