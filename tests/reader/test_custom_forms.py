"""Without real MLIR, each custom form in custom_forms.txt is read as MLIR reads it, or refused."""

import pytest
from form_tools import FORMS, as_mlir_reads, program
from support import need_tool

from nanpass.errors import ReadError
from nanpass.reader import parse, to_text


def test_each_form_is_read_right_or_refused(core):
    modules = {}
    for form in FORMS:
        try:
            modules[form] = parse(program(form))
        except ReadError as error:
            assert "pip install" in str(error), form
    assert all(form in modules for form in FORMS if "affine.apply" in form)
    assert len(modules) > 0.7 * len(FORMS)
    expected = dict(zip(modules, as_mlir_reads(map(program, modules)), strict=True))
    assert all(expected.values())
    for generic in (False, True):
        printed = [to_text(module, generic=generic) for module in modules.values()]
        assert dict(zip(modules, as_mlir_reads(printed), strict=True)) == expected


def test_real_mlir_reads_what_xdsl_cannot():
    need_tool("mlir-opt")
    text = to_text(parse(program("%0 = arith.cmpf oeq, %t, %t : tensor<4xf32>")))
    assert "(tensor<4xf32>, tensor<4xf32>) -> tensor<4xi1>" in text


def test_a_call_inside_an_unknown_op(core):
    module = parse(program('"other.region"() ({ %0 = func.call @callee(%x) : (f32) -> f32 }) : () -> ()'))
    assert "func.call @callee(%x)" in to_text(module)


@pytest.mark.parametrize("form", ["%0 = math.isnan %x : f32", "%0 = stablehlo.abs %t : tensor<4xf32>"])
def test_mixed_syntaxes_are_named_as_such(form):
    with pytest.raises(ReadError, match="mixes custom syntaxes that no one reader knows"):
        parse(program(f'nanpass.check %x, "x" : f32\n{form}'))


def test_two_exporters_syntaxes_in_one_file(core):
    with pytest.raises(ReadError, match=r"no one reader knows \(sdy, tosa\)"):
        parse('sdy.mesh @mesh = <["x"=2]>\n' + program("%0 = tosa.abs %t : (tensor<4xf32>) -> tensor<4xf32>"))
