"""When a check fails, and what it says."""

import numpy as np
import pytest
from pass_tools import apply_passes
from xdsl.context import Context
from xdsl.dialects import arith, builtin, func
from xdsl.parser import Parser

import nanpass
from nanpass import NanCheckError
from nanpass.errors import ReadError, UnsupportedError
from nanpass.reader import parse, to_text
from nanpass.scalars.scan import set_scan_enabled
from nanpass.transforms import PASSES

NAN, INF = np.nan, np.inf


def failure(text, *values, passes="nanpass-insert-checks"):
    """The kind, index and label, less its place, of the check that fails."""
    try:
        nanpass.run(apply_passes(text, passes), *map(np.float32, values))
    except NanCheckError as error:
        return error.kind, error.index, error.label.partition(" at ")[0]
    return None


def by_hand(options):
    return f"""
    func.func @main(%x: tensor<3xf32>, %y: f32) {{
      nanpass.check %x, "x" {options} : tensor<3xf32>
      return
    }}"""


@pytest.mark.parametrize(
    ("options", "x", "y", "expected"),
    [
        ("", [1, 2, 3], NAN, None),
        ("", [1, -INF, NAN], 0, ("-inf", 1, "x")),
        ("nan_only", [1, -INF, NAN], 0, ("nan", 2, "x")),
        ("inf_only", [NAN, 1, INF], 0, ("+inf", 2, "x")),
        ("reads(%y : f32)", [1, -INF, NAN], 0, ("-inf", 1, "x")),
        ("reads(%y : f32)", [1, -INF, NAN], INF, ("nan", 2, "x")),
        ("reads(%y : f32)", [NAN, 1, INF], NAN, ("+inf", 2, "x")),
        ("nan_only reads(%y : f32)", [NAN, 1, INF], NAN, None),
    ],
)
def test_a_check_by_hand(options, x, y, expected):
    assert failure(by_hand(options), x, y, passes="") == expected


def test_the_switch_turns_checks_off():
    set_scan_enabled(False)
    try:
        assert failure(by_hand(""), [NAN] * 3, 0, passes="") is None
    finally:
        set_scan_enabled(True)


@pytest.mark.parametrize(
    ("check", "message"),
    [
        ('nanpass.check %n, "n" : i32', "expected a float"),
        ('nanpass.check %x, "x" reads(%n : i32) : f32', "expected a float"),
        ('nanpass.check %x, "x" nan_only inf_only : f32', "cannot be both"),
        ('nanpass.check %x, "x" {inserted = "here"} : f32', "must be one of"),
    ],
)
def test_the_verifier(check, message):
    with pytest.raises(ReadError, match=message):
        parse(f"func.func @main(%x: f32, %n: i32) {{\n{check}\nreturn\n}}")


@pytest.mark.parametrize("generic", [False, True])
def test_a_label_stays_text(generic):
    text = by_hand("").replace('"x"', r'"é \22%s\22\0A`"')
    again = to_text(parse(text), generic=generic)
    assert failure(again, [NAN] * 3, 0, passes="") == ("nan", 0, 'é "%s"\n`')


MASKED = """
func.func @main(%x: f32, %y: f32) -> f32 {
  %mask = arith.constant 0xFF800000 : f32
  %masked = arith.addf %x, %mask : f32
  %difference = arith.subf %masked, %y : f32
  return %difference : f32
}"""


@pytest.mark.parametrize(
    ("options", "x", "y", "expected"),
    [
        ("", 1, 2, None),
        ("", 1, -INF, ("nan", 0, "arith.subf")),
        ("", 1, NAN, ("nan", 0, "argument 1 of @main")),
        ("skip=arith", 1, -INF, ("nan", 0, "result 0 of @main")),
        ("report=all", 1, 2, ("-inf", 0, "arith.constant")),
        ("report=all", INF, 2, ("+inf", 0, "argument 0 of @main")),
        ("report=all nan-only=true", INF, 2, ("nan", 0, "arith.addf")),
    ],
)
def test_an_inf_on_purpose(options, x, y, expected):
    assert failure(MASKED, x, y, passes=f"nanpass-insert-checks{{{options}}}") == expected


def nest(body, before="", output="%empty", maps="(i) -> (i)", result="tensor<2xf32>"):
    return f"""
    func.func @main(%x: tensor<2xf32>) -> {result} {{
      %empty = tensor.empty() : {result}
      {before}
      %y = linalg.generic {{indexing_maps = [affine_map<(i) -> (i)>, affine_map<{maps}>],
          iterator_types = ["parallel"]}} ins(%x : tensor<2xf32>) outs({output} : {result}) {{
      ^bb0(%in: f32, %out: f32):
        {body}
        linalg.yield %value : f32
      }} -> {result}
      nanpass.check %x, "x" : tensor<2xf32>
      return %y : {result}
    }}"""


MASK = "%mask = arith.constant 0xFF800000 : f32\n"


def test_a_mask_in_or_around_a_body_is_not_new():
    add = "%value = arith.addf %in, %mask : f32"
    assert failure(nest(MASK + add), [1, 2]) is None
    assert failure(nest(add, before=MASK), [1, 2]) is None
    times = "%value = arith.mulf %in, %mask : f32"
    assert failure(nest(MASK + times), [1, 0]) == ("nan", 1, "arith.mulf in linalg.generic")


def test_an_overwritten_output_excuses_nothing():
    masks = "%masks = arith.constant dense<0xFF800000> : tensor<2xf32>"
    text = nest("%value = math.exp %in : f32", masks, output="%masks")
    assert failure(text, [1, 100]) == ("+inf", 1, "math.exp in linalg.generic")


def test_what_an_output_keeps_is_not_new():
    masks = "%masks = arith.constant dense<0xFF800000> : tensor<2x2xf32>"
    diagonal = nest("%value = math.exp %in : f32", masks, "%masks", "(i) -> (i, i)", "tensor<2x2xf32>")
    assert failure(diagonal, [1, 2]) is None


def test_a_mask_from_a_called_function_is_not_new():
    text = """
    func.func @main(%x: f32) -> f32 {
      %y = func.call @outer(%x) : (f32) -> f32
      return %y : f32
    }
    func.func private @outer(%x: f32) -> f32 {
      %mask = func.call @mask() : () -> f32
      %y = arith.mulf %x, %mask : f32
      return %y : f32
    }
    func.func private @mask() -> f32 {
      %mask = arith.constant 0xFF800000 : f32
      return %mask : f32
    }"""
    assert failure(text, 1) is None
    assert failure(text, 0) == ("nan", 0, "arith.mulf")


def test_a_function_that_only_a_body_calls_is_part_of_that_body():
    text = (
        nest("%value = func.call @square(%in) : (f32) -> f32")
        + """
    func.func private @square(%x: f32) -> f32 {
      %y = arith.mulf %x, %x : f32
      return %y : f32
    }"""
    )
    assert failure(text, [1, 1e30]) == ("+inf", 1, "func.call in linalg.generic")


IN_PLACE = """
func.func @main(%x: memref<2xf32>) {
  %y = memref.alloc() : memref<2xf32>
  "memref.copy"(%x, %y) : (memref<2xf32>, memref<2xf32>) -> ()
  %view = "memref.cast"(%y) : (memref<2xf32>) -> memref<?xf32>
  linalg.mul ins(%y, %y : memref<2xf32>, memref<2xf32>) outs(%view : memref<?xf32>)
  nanpass.check %x, "x" nan_only : memref<2xf32>
  return
}"""


def test_an_op_that_overwrites_what_it_reads():
    assert failure(IN_PLACE, [1, 1e30]) == ("+inf", 1, "arith.mulf in linalg.mul")
    assert failure(IN_PLACE, [1, INF]) is None


def test_an_op_that_reads_many_types():
    types = [f"tensor<{size}xf32>" for size in range(1, 12)]
    names = [f"%x{size}" for size in range(1, 12)]
    text = f"""
    func.func @main({", ".join(f"{name}: {type_}" for name, type_ in zip(names, types))}) {{
      %all = "tensor.concat"({", ".join(names)}) <{{dim = 0 : i64}}> : ({", ".join(types)}) -> tensor<66xf32>
      return
    }}"""
    assert failure(text, *(np.full(size, INF if size == 11 else 0) for size in range(1, 12))) is None


@pytest.mark.parametrize("text", [MASKED, IN_PLACE])
@pytest.mark.parametrize("options", ["", "report=all", "nan-only=true"])
def test_twice_is_once_and_stripping_undoes_it(text, options):
    insert = f"nanpass-insert-checks{{{options}}}"
    once = to_text(apply_passes(text, insert))
    assert to_text(apply_passes(once, insert)) == once
    assert to_text(apply_passes(once, "nanpass-strip-checks")) == to_text(parse(text)) != once


def read_by_xdsl(literal, element):
    context = Context()
    for dialect in (builtin.Builtin, arith.Arith, func.Func):
        context.load_dialect(dialect)
    return Parser(context, f"%c = arith.constant dense<{literal}> : tensor<2x{element}>").parse_module()


@pytest.mark.parametrize("name", PASSES)
@pytest.mark.parametrize(
    ("literal", "element"),
    [("0xFF800000", "f32"), ("[1.0, 0x7FC00000]", "f32"), ("0x7FF0000000000000", "f64")],
)
def test_constants_that_xdsl_misread_are_refused(name, literal, element):
    with pytest.raises(UnsupportedError, match="nanpass-opt"):
        apply_passes(read_by_xdsl(literal, element), name)


def test_the_same_number_is_fine_where_nanpass_read_it():
    text = "%c = arith.constant dense<4286578688.0> : tensor<2xf32>"
    assert "nanpass.check" in to_text(apply_passes(text, "nanpass-insert-checks{report=all}"))
