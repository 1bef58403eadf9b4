"""No attribute is lost or changed: real MLIR judges each form with attributes on each of its parts."""

import random
from contextlib import suppress

import pytest
from form_tools import FORMS, as_mlir_prints, as_mlir_reads, program
from support import ROOT
from xdsl.dialects import builtin
from xdsl.ir import Operation

import nanpass
from nanpass.dialects import NANPASS
from nanpass.ir.exact import Verbatim
from nanpass.ir.ops import op_name
from nanpass.reader import custom_forms, parse
from nanpass.reader.parser import ModuleParser
from nanpass.reader.source import Source

KEYS = ["other.note", "other.a b", "other.é", "other.z$"]
VALUES = [
    "unit",
    "true",
    "-7 : i8",
    "0x7FC00001 : f32",
    r'"} {\22 // \FF"',
    "[1, {a = [@f]}]",
    "array<i32: 1, 2>",
    "dense<[0xFF800000, -0.0]> : tensor<2xf32>",
    "affine_map<(d0) -> (d0 + 1)>",
    "(f32) -> i1",
    "#other.text<{a -> b}>",
]
FIRST_OF_FORM = 3  # after the module and the header's two functions


def decorate(op, rng):
    def drawn():
        return {
            key: Verbatim.of("other.any", rng.choice(VALUES)) for key in rng.sample(KEYS, rng.randint(1, 2))
        }

    op.attributes |= drawn()
    if op_name(op) in ("func.func", "func.call"):
        type_ = op.properties.get("function_type")
        parts = (type_.inputs, type_.outputs) if type_ else (op.operands, op.results)
        for key, items in zip(("arg_attrs", "res_attrs"), parts):
            if items:
                op.properties[key] = builtin.ArrayAttr(builtin.DictionaryAttr(drawn()) for _ in items)


@pytest.fixture(scope="module")
def generic_texts():
    """Each form as it is, and with attributes on one of its ops."""
    rng, texts = random.Random(0), []
    for text in as_mlir_reads(map(program, FORMS)):
        assert text
        texts.append(text)
        module = ModuleParser(custom_forms.new_context(), Source("form", text), {}, nanpass.Limits()).read()
        for position in range(FIRST_OF_FORM, len(list(module.walk())) - 1):
            copy = module.clone()
            decorate(list(copy.walk())[position], rng)
            texts.append(nanpass.to_text(copy))
    return texts


def changed(texts, printed):
    """The texts that do not mean to MLIR what their prints do."""
    pairs = zip(texts, printed, as_mlir_reads(texts), as_mlir_reads(printed), strict=True)
    return [(text, print_) for text, print_, before, after in pairs if before and before != after]


def test_custom_syntax_is_read_and_printed_whole_or_refused(core, generic_texts):
    modules = {}
    for text in filter(None, as_mlir_prints(generic_texts)):
        with suppress(nanpass.ReadError):
            modules[text] = parse(text)
    assert len(modules) > 0.6 * len(generic_texts)
    for generic in (False, True):
        assert not changed(modules, [nanpass.to_text(module, generic=generic) for module in modules.values()])


def test_xdsls_classes_change_no_print_and_xdsl_prints_them_whole(core, generic_texts):
    modules = [nanpass.parse(text) for text in generic_texts]
    for text, module in zip(generic_texts, modules):
        module.verify()
        assert nanpass.to_text(module) == nanpass.to_text(parse(text))
    printed = list(map(str, modules))
    assert not changed(generic_texts, printed)
    assert not changed(generic_texts, [nanpass.to_text(parse(text)) for text in printed])


def test_attributes_that_a_pass_adds_are_printed(core):
    rng, modules = random.Random(1), []
    for form in FORMS:
        with suppress(nanpass.ReadError):
            modules.append(parse(program(form)))
            for op in list(modules[-1].walk())[1:]:
                decorate(op, rng)
    generic = [nanpass.to_text(module, generic=True) for module in modules]
    assert not changed(generic, [nanpass.to_text(module) for module in modules])


def test_nanpasss_own_syntax_keeps_attributes(core):
    checks = program('%0 = nanpass.held %r : memref<4xf32> nanpass.check %x, "x" reads(%0 : i8) : f32')
    text = (ROOT / "filecheck" / "dialect" / "roundtrip.mlir").read_text() + f"module {{ {checks} }}"
    rng, module = random.Random(2), parse(text)
    assert {op.name for op in module.walk()} >= {op_class.name for op_class in NANPASS.operations}
    for op in list(module.walk())[1:]:
        decorate(op, rng)
    again = parse(nanpass.to_text(module))
    before, after = as_mlir_reads([nanpass.to_text(item, generic=True) for item in (module, again)])
    assert before and before == after


def test_every_parser_and_printer_has_a_form():
    def syntax(op_class):
        return getattr(op_class, "assembly_format", None) or (op_class.parse.__func__, op_class.print)

    context = custom_forms.new_context()
    dialects = [context.get_dialect(name) for name in custom_forms.DIALECTS - {"nanpass"}]
    classes = [c for d in dialects for c in d.operations if custom_forms.op_class(context, c.name)]
    words = set(" ".join(map(program, FORMS)).replace("(", " ").split()) | {"func.return"}
    tried = {syntax(op_class) for op_class in classes if op_class.name in words}
    assert [c.name for c in classes if c.print is not Operation.print and syntax(c) not in tried] == []


@pytest.mark.parametrize(
    "line",
    [
        "func.func private @narrow(i8 {llvm.signext}, f32) -> (i8 {llvm.zeroext}) attributes {note}",
        "scf.yield {note}",
    ],
)
def test_the_usual_cases_stay_in_custom_form(core, line):
    text = line if line.startswith("func") else program(f"scf.if %c {{ {line} }}")
    assert line in nanpass.to_text(nanpass.parse(text))
