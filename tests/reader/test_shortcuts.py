"""The quick ways to make, read, verify and print ops, each held to the slow way that it stands for."""

import inspect
import re
from importlib import import_module

import pytest
from xdsl.dialects import builtin, test
from xdsl.ir import Block

from nanpass.dialects.checks import CheckOp
from nanpass.errors import ReadError
from nanpass.ir import ops, shortcuts
from nanpass.ir.build.attributes import number_attribute, symbol_reference
from nanpass.ir.locations import file_place
from nanpass.reader import parse, printer, to_text
from nanpass.reader.repeated_lines import RepeatedLines


@pytest.mark.parametrize("results", [0, 1, 2])
def test_a_new_op_is_as_xdsl_makes_and_inserts_it(results):
    types, attributes = [builtin.f32] * results, {"a": builtin.UnitAttr()}

    def state(make, insert):
        block = Block(arg_types=[builtin.f32, builtin.i1])
        a, b = block.args
        made = [make([a, b, a]), make([b]), make([]), make([a])]
        for op, before in zip(made, (None, made[0], None, made[0])):
            insert(op, block, before)
        order = [made.index(op) for op in (*block.ops, *reversed(block.ops))]
        uses = [[(made.index(use.operation), use.index) for use in value.uses] for value in (a, b)]
        fields = [{key: type(value) for key, value in vars(op).items() if value is not None} for op in made]
        block.erase_op(made[0])
        left = [[made.index(use.operation) for use in value.uses] for value in (a, b)]
        return order, uses, fields, left, [str(op) for op in block.ops]

    assert state(
        lambda operands: shortcuts.new_op(test.TestOp, operands, types, {}, attributes),
        shortcuts.insert_new_op,
    ) == state(
        lambda operands: test.TestOp.create(operands=operands, result_types=types, attributes=attributes),
        lambda op, block, before: block.add_op(op) if before is None else block.insert_op_before(op, before),
    )


def test_quick_attributes_equal_xdsls():
    assert symbol_reference("f") == builtin.SymbolRefAttr("f")
    assert hash(symbol_reference("f")) == hash(builtin.SymbolRefAttr("f"))
    value = Block(arg_types=[builtin.f32]).args[0]
    assert CheckOp(value, "x").label == builtin.StringAttr("x")
    assert [str(number_attribute(zero, builtin.f32))[0] for zero in (0.0, -0.0)] == ["0", "-"]


@pytest.mark.parametrize("dialect", ops.SELF_CONTAINED_DIALECTS)
def test_self_contained_dialects_look_at_no_other_op(dialect):
    source = inspect.getsource(import_module(f"xdsl.dialects.{dialect}"))
    assert not re.search(
        r"\.(owner|parent\w*|uses|first_use|next_op|prev_op)\b|SymbolTable|HasAncestor", source
    )


BODIES = {
    "operand order": """
        %0 = arith.subf %x, %x : f32
        %1 = arith.subf %0, %x : f32
        %2 = arith.subf %x, %1 : f32
        %named_1 = arith.subf %2, %2 : f32
        %4 = arith.subf %named_1, %0#0 : f32
        %5 = arith.subf %0, %0#0 : f32
        %6 = arith.subf %1, %2 : f32
    """,
    "names in strings": """
        %0 = nanpass.held %x : f32
        nanpass.check %x, "50%x" reads(%0 : i8) : f32
        nanpass.check %y, "50%y" reads(%0 : i8) : f32
        "other.op"(%x) {a = "{%x}"} : (f32) -> ()
        "other.op"(%y) {a = "{%y}"} : (f32) -> ()
    """,
    "an op that goes on": """
        %0 = "other.op"(%x) : (f32) -> f32
        %1 = "other.op"(%y) : (f32) -> f32
          loc("late.py":1:2)
        %2 = "other.op"(%y) : (f32) -> f32 // comment
          loc("later.py":1:2)
        %3 = math.exp %x : f32 %4 = math.exp %x : f32
        %5 = math.exp %x : f32 %6 = math.exp %x : f32
        %7 = arith.sitofp %i : i32
          to f32
        %8 = arith.sitofp %i : i32
          to f64
    """,
    "locations": """
        %0 = math.exp %x {a = 1} : f32 loc("a.py":1:2)
        %1 = math.exp %0 {a = 1} : f32 loc(#late)
        %2 = math.exp %1 {a = 1} : f32 loc(fused["a.py":1:2, "n"("b.py":3:4 to :9)]) // comment
        %3 = math.exp %2 {a = 1} : f32 loc("n"(#late)) %4 = math.exp %2 {a = 1} : f32
        %5 = math.exp %3 {a = 2} : f32
        "other.op"() {a = "x loc(#late)"} : () -> ()
        "other.op"() {a = "x loc(#other)"} : () -> ()
    """,
    "a wrong type": "%0 = math.exp %x : f32\n%1 = math.exp %i : f32",
    "a name that is taken": "%0 = math.exp %x : f32\n%0 = math.exp %x : f32",
    "a name that is not defined": "%0 = math.exp %x : f32\n%1 = math.exp %z : f32",
    "a use before its definition": "%0 = math.exp %x : f32\n%1 = math.exp %2 : f32\n%2 = math.exp %x : f32",
    "a result too many": '"other.op"(%x) : (f32) -> ()\n%1 = "other.op"(%x) : (f32) -> ()',
    "a missing location": "%0 = math.exp %x : f32\n%1 = math.exp %x : f32 loc(#absent)",
}


@pytest.mark.parametrize("body", BODIES.values(), ids=BODIES)
def test_repeated_forms_are_read_and_printed_as_the_first(core, monkeypatch, body):
    def outcome():
        try:
            module = parse(
                f'func.func @f(%x: f32, %y: f32, %i: i32) {{\n{body}\nreturn\n}}\n#late = loc("c":5:6)'
            )
        except ReadError as error:
            return str(error)
        return to_text(module), to_text(module, generic=True), [file_place(op) for op in module.walk()]

    quick = outcome()
    monkeypatch.setattr(RepeatedLines, "learn", lambda *_: None)
    monkeypatch.setattr(printer, "is_self_contained", lambda op: False)
    assert quick == outcome()
    assert isinstance(quick, str) == (body in [BODIES[name] for name in BODIES if name.startswith("a ")])


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ("%2 = arith.bitcast %x : f32 to i16\nreturn", "4:6: 'arith.bitcast' op"),
        ("%2 = arith.bitcast %x : f32 to i32", "4:6: .* not a terminator"),
        ("%2 = func.call @f(%x) : (f32) -> f32\nreturn", "4:6: .* does not match"),
    ],
)
def test_a_valid_op_does_not_vouch_for_one_that_differs(core, last, message):
    valid = "%0 = arith.bitcast %x : f32 to i32\nfunc.call @f(%x) : (f32) -> ()"
    with pytest.raises(ReadError, match=message):
        parse(f"func.func @f(%x: f32) {{\n{valid}\n{last}\n}}")
