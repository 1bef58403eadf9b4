"""Ordinary files read like clean ones, and bad ones get one clear error."""

import gzip

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import FAULTS, MODELS, need_module

import nanpass
from nanpass.errors import LimitError, NanpassError, ReadError
from nanpass.ir.locations import Place, file_place, location_name, source_places
from nanpass.ir.ops import op_name
from nanpass.reader import load, parse, to_text, tools

PLAIN = """func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  %0 = arith.negf %x : tensor<2xf32> loc(#here)
  return %0 : tensor<2xf32>
}
#here = loc("net.py":1:2 to :9)
"""
VARIANTS = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "bom": lambda text: "\ufeff" + text,
    "no final newline": str.rstrip,
    "comments": lambda text: text.replace("{\n", '{ // naïve " {-# loc( #here = \n'),
    "non-ASCII symbol": lambda text: text.replace("@main", '@"größe"'),
    "nested modules": lambda text: "module { module @inner { " + text.replace("}\n#", "}}}\n#"),
    "one line": lambda text: text.replace("\n", " "),
    "empty chunks": lambda text: text + "// -----\n// nothing\n",
    "dump": lambda text: "// -----// IR Dump After CSE (cse) //----- //\n" + text,
}


@pytest.mark.parametrize("op", ["arith.negf", "stablehlo.negate"])
@pytest.mark.parametrize("variant", VARIANTS)
def test_ordinary_files(variant, op, tmp_path):
    if op.startswith("stablehlo"):
        need_module("jaxlib")
    text = VARIANTS[variant](PLAIN.replace("arith.negf", op))
    path = tmp_path / "modèle.mlir"
    path.write_bytes(text.encode())
    module = load(path)
    assert nanpass.run(module, np.float32([1, -2]))[0].tolist() == [-1, 2]
    negation = next(inner for inner in module.walk() if op_name(inner) == op)
    assert list(source_places(negation.location)) == [Place("net.py", 1, 2, 1, 9)]
    assert file_place(negation).line == text[: text.index(op)].count("\n") + 1


def test_a_lone_carriage_return_ends_a_comment():
    assert to_text(parse(("// a comment\n" + PLAIN).replace("\n", "\r"))) == to_text(parse(PLAIN))


def test_chunks_that_clash_get_a_module_each():
    module = parse(PLAIN + "// -----// IR Dump After CSE (cse) //----- //\n" + PLAIN)
    assert [file_place(inner.ops.first).line for inner in module.ops] == [1, 7]


@pytest.mark.parametrize(
    ("location", "places"),
    [
        ('"é.py":1:2 to 3:4', [Place("é.py", 1, 2, 3, 4)]),
        ('"\\C3\\A9\\22.py":7', [Place('é".py', 7, 0)]),
        ('fused<"why">["a":1:1, unknown, "n"("b":2:2)]', [Place("a", 1, 1), Place("b", 2, 2)]),
        (
            'callsite("f"("a":1:1) at callsite("b":2:2 at #later))',
            [Place(f, n, n) for n, f in enumerate("abc", 1)],
        ),
    ],
)
def test_every_form_of_location(core, location, places):
    module = parse(f'"other.op"() : () -> () loc({location})\n#later = loc("c":3:3)')
    again = parse(to_text(module))
    assert again.ops.first.location == module.ops.first.location
    assert list(source_places(again.ops.first.location)) == places


def test_a_deep_call_stack(core):
    frames = "".join(f'#at{n + 1} = loc(callsite("f.py":{n}:0 at #at{n}))\n' for n in range(1100))
    module = parse(
        f'"other.op"() : () -> () loc(#top)\n#at0 = loc(unknown)\n{frames}#top = loc("name"(#at1100))'
    )
    location = parse(to_text(module)).ops.first.location
    assert (location_name(location), len(list(source_places(location)))) == ("name", 1100)


def test_resources_that_are_not_weights_are_kept(core):
    section = '{-# external_resources: { mlir_reproducer: { pipeline: "any(cse)", verify_each: true } } #-}'
    assert " ".join(to_text(parse(PLAIN + section)).split()).endswith(section)


def test_a_space_from_a_web_page_is_named():
    with pytest.raises(ReadError, match="there is a no-break space here"):
        parse(PLAIN.replace("%x :", "%x\u00a0:"))


def test_a_syntax_error_has_a_line_and_a_caret():
    with pytest.raises(ReadError) as caught:
        parse(PLAIN.replace("%x :", "%x ;"), "m.mlir")
    heading, line, caret = str(caught.value).splitlines()[:3]
    assert heading.startswith("m.mlir:2:")
    assert line[caret.index("^")] == ";"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("%0 = arith.negf %1 : f32\n%1 = arith.negf %x : f32\nreturn", "2:6: .* not defined before it"),
        (
            "cf.cond_br %c, ^a, ^b\n^a: %0 = math.exp %x : f32 cf.br ^b\n^b: %1 = math.exp %0 : f32 return",
            "4:10: ",
        ),
        ("%0 = arith.negf %y : f32\nreturn", "2:17: %y is used where it is not defined"),
        ("call @absent() : () -> ()\nreturn", "@absent, which is not a function"),
        ("return %x : f32", "2:1: 'func.return' op"),
        ("nanpass.chek %x", "did you mean `nanpass.check`"),
        ('"other.op"() {a = "' + "x" * 100, "no closing quote"),
    ],
)
def test_the_core_install_refuses_wrong_programs(core, body, message):
    with pytest.raises(ReadError, match=message):
        parse(f"func.func @f(%x: f32, %c: i1) {{\n{body}\n}}")


@pytest.mark.parametrize("data", [b"PK\3\4\0\0", b"ML\xef", PLAIN.encode("utf-16")[:-1]])
def test_other_kinds_of_file(data):
    with pytest.raises(ReadError, match="neither MLIR text nor MLIR bytecode"):
        parse(data)


WEIGHTS = """// größe → 尺寸
"other.op"() {w = dense_resource<w> : tensor<1xf32>} : () -> () loc("尺寸.py":1:2)
{-# dialect_resources: { builtin: { w: "0x040000000000803F" } } #-}
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize(("name", "pack"), [("m.mlir", bytes), ("m.mlir.gz", gzip.compress)])
def test_any_encoding_may_be_compressed(core, tmp_path, encoding, name, pack):
    (tmp_path / name).write_bytes(pack(WEIGHTS.replace("\n", "\r\n").encode(encoding)))
    assert to_text(load(tmp_path / name)) == to_text(parse(WEIGHTS))


@pytest.mark.parametrize("data", [gzip.compress(PLAIN.encode())[:-9], PLAIN.encode()], ids=["cut", "plain"])
def test_a_damaged_gzip_file(tmp_path, data):
    (tmp_path / "m.mlir.gz").write_bytes(data)
    with pytest.raises(
        ReadError, match="cannot read .*m.mlir.gz: (Compressed file ended|Not a gzipped file)"
    ):
        load(tmp_path / "m.mlir.gz")


def test_a_missing_file(tmp_path):
    with pytest.raises(ReadError, match="absent.mlir: No such file"):
        load(tmp_path / "absent.mlir")


def test_a_file_cut_inside_its_weights():
    data = (MODELS / "torch_mlp" / "model.mlir").read_bytes()
    with pytest.raises(ReadError, match="the file ends inside the weights `torch_tensor"):
        parse(data[:-40])


@pytest.mark.parametrize("opening", ["scf.if %c {", "affine.for %i = 0 to 1 {"])
@pytest.mark.parametrize("depth", [64, 20_000])
def test_regions_that_nest_too_deeply(opening, depth):
    body = "".join(opening.replace("%i", f"%i{level}") + "\n" for level in range(depth))
    with pytest.raises(LimitError, match=r"<string>:65:.*max_region_depth="):
        parse(f"func.func @f(%c: i1) {{\n{body}{'}' * depth} return }}")


def test_regions_at_the_limit():
    module = parse("func.func @f(%c: i1) {\n" + "scf.if %c {\n" * 63 + "}" * 63 + " return }")
    assert to_text(module).count("scf.if") == 63


def test_a_crash_in_native_code_is_an_error_and_the_next_file_is_read(only):
    only(tools.JAXLIB)
    text = PLAIN.replace("arith.negf", "stablehlo.negate")
    with pytest.raises(ReadError, match="jaxlib crashed on this file"):
        parse(text.replace("%x :", "%x {a = " + "[" * 200_000 + "} :"))
    assert '"stablehlo.negate"' in to_text(parse(text))


@st.composite
def mutations(draw, data):
    start = draw(st.integers(0, len(data)))
    end = draw(st.sampled_from([start, start + 1, start + 9, len(data)]))
    other = draw(st.integers(0, len(data)))
    return data[:start] + draw(st.binary(max_size=2) | st.just(data[other : other + 12])) + data[end:]


@pytest.mark.parametrize("form", ["export", "generic", "plain"])
@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.data())
def test_a_mutated_file_is_read_or_refused(form, samples, only, data):
    only(*([tools.JAXLIB] if form == "export" else []))
    try:
        text = to_text(parse(data.draw(mutations(samples[form]))))
    except NanpassError:
        return
    assert to_text(parse(text)) == text


@pytest.fixture(scope="module")
def samples():
    need_module("jaxlib")
    export = (FAULTS / "jax_where_gradient" / "model.mlir").read_bytes()
    return {"export": export, "generic": to_text(parse(export)).encode(), "plain": PLAIN.encode()}
