"""Checks are left out on a role's word, so no kernel may break its role, in any type or on any value."""

import re
from functools import cache
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from semantics.promises import Auditor, is_bad, special_values
from support import need_module, need_tool
from xdsl.dialects.builtin import FunctionType, ModuleOp, StringAttr, TensorType
from xdsl.ir import Block, Region

import nanpass
from nanpass.errors import UnsupportedError
from nanpass.interpreter.parameters import Parameters
from nanpass.interpreter.rows import _ROWS, elementwise, role_of
from nanpass.interpreter.tables import dialects
from nanpass.ir.build.builder import OpBuilder
from nanpass.ir.functions import is_defined_function
from nanpass.ir.ops import children, op_name, walk
from nanpass.ir.types import type_of
from nanpass.limits import Limits
from nanpass.reader import parse, to_text
from nanpass.reader.custom_forms import new_context
from nanpass.reader.parser import ModuleParser
from nanpass.reader.source import Source
from nanpass.scalars.elements import COMPLEX, FLOATS, can_be_bad, mlir_name
from nanpass.semantics import arithmetic, bits
from nanpass.semantics.function import Function
from nanpass.semantics.roles import Role

TABLES = [import_module(f"nanpass.interpreter.tables.{dialect}").ROWS for dialect in dialects()]
ROWS = {name: row for table in TABLES for name, row in table.items()}
SAMPLES = sorted(Path(__file__).with_name("samples").glob("*.mlir"))
each_float = pytest.mark.parametrize("dtype", FLOATS.values(), ids=FLOATS)
each_type = pytest.mark.parametrize("dtype", (FLOATS | COMPLEX).values(), ids=FLOATS | COMPLEX)

ON_INTEGERS = re.compile(r"index\.|arith\.\w+(i|i_extended)$|math\.(absi|ipowi)|tosa\.intdiv")
# These take other operands than their function's.
OPERANDS = {"tosa.mul": 3, "tosa.negate": 3, "math.fpowi": 2}


def takes(name, row, dtype):
    if ON_INTEGERS.match(name) or row.function in vars(bits).values():
        return False
    if row.function is arithmetic.COMPLEX:
        return dtype in (np.float32, np.float64)
    return dtype.kind != "c" or name.startswith(("stablehlo.", "chlo.", "complex."))


def result_dtype(function, dtype):
    if function is arithmetic.COMPLEX:
        return np.result_type(dtype, np.complex64)
    gives_real = function.role is Role.PART or function in (arithmetic.MAGNITUDE, arithmetic.ANGLE)
    if gives_real and dtype.kind == "c":
        return np.finfo(dtype).dtype
    return np.dtype(bool) if function.role is Role.TEST else dtype


def elementwise_function(name, row, dtype, count):
    operand = TensorType(type_of(dtype), [-1])
    result = TensorType(type_of(result_dtype(row.function, dtype)), [-1])
    block, module = Block(arg_types=[operand] * count), ModuleOp([])
    builder = OpBuilder.at_end(block)
    builder.op("func.return", [builder.value(name, block.args, result)])
    signature = FunctionType.from_lists(block.arg_types, [result])
    return OpBuilder.at_end(module.body.block).op(
        "func.func", regions=[Region(block)], sym_name=StringAttr("main"), function_type=signature
    )


def sweep(name, row, dtype):
    """The broken promises over all combinations of special values. None if the op cannot take the type."""
    for count in [OPERANDS[name]] if name in OPERANDS else (1, 2, 3):
        operands = [axis.ravel() for axis in np.meshgrid(*[special_values(dtype)] * count)]
        try:
            machine = Auditor(elementwise_function(name, row, dtype, count), operands)
            machine.execute()
        except (UnsupportedError, np.exceptions.ComplexWarning):
            continue
        return machine.broken
    return None


@each_type
def test_each_elementwise_row_keeps_its_role(dtype):
    need_module("scipy")
    rows = {name: row for name, row in ROWS.items() if row.runs and row.function and takes(name, row, dtype)}
    outcomes = {name: sweep(name, row, dtype) for name, row in rows.items()}
    assert not (broken := set().union(*filter(None, outcomes.values()))), "\n".join(broken)
    if dtype == np.float32:
        assert [name for name, broken in outcomes.items() if broken is None] == []


def test_the_sweep_sees_a_false_promise(monkeypatch):
    for role, kernel, promise in [(Role.EXACT, np.square, "makes an"), (Role.KEEPING, np.exp, "turns a bad")]:
        monkeypatch.setitem(_ROWS, "my.op", row := elementwise(Function("op", role, kernel)))
        assert any(promise in broken for broken in sweep("my.op", row, FLOATS["f16"]))


@cache
def generic_text(path):
    need_tool("mlir-opt"), need_module("jaxlib"), need_module("torch_mlir")
    return to_text(nanpass.load(path), generic=True)


def functions_in(path, dtype):
    """Some ops admit fewer types than the interpreter runs them in, so the text is not verified again."""
    text = re.sub(r"(?<![a-wyzA-Z_])f32\b", mlir_name(dtype), generic_text(path))
    module = ModuleParser(new_context(), Source(path.name, text), {}, Limits()).read()
    return [op for op in filter(is_defined_function, children(module)) if op_name(op) != "tt.func"]


def arguments(function, generator, *, finite):
    """Floats are special values, at most one of them bad in all. Masks are random, and integers 0."""
    arrays = []
    for parameter in Parameters(function).all:
        if parameter.dtype in FLOATS.values():
            values = special_values(parameter.dtype)
            arrays.append(np.array(generator.choice(values[~is_bad(values)], parameter.shape)))
        else:
            arrays.append(generator.integers(1 + (parameter.dtype == bool), size=parameter.shape))
        arrays[-1] = np.asarray(arrays[-1]).astype(parameter.dtype)
    spoilable = [array for array in arrays if can_be_bad(array.dtype)]
    if spoilable and not finite:
        array = spoilable[generator.integers(len(spoilable))]
        values = special_values(array.dtype)
        array.flat[generator.integers(array.size)] = generator.choice(values[is_bad(values)])
    return arrays


@each_float
@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: path.stem)
def test_each_other_row_keeps_its_role(path, dtype):
    generator = np.random.default_rng(0)
    for function in functions_in(path, dtype):
        only_passes = not any(role_of(op).may_compute_bad for op in children(function))
        for run in range(24 if Parameters(function).all else 1):
            finite = run % 4 == 0
            machine = Auditor(function, arguments(function, generator, finite=finite))
            results = machine.execute()
            assert not machine.broken, "\n".join(machine.broken)
            # A store has no result to look at, but the memory that the function returns shows what it did.
            assert not (only_passes and finite and any(is_bad(result).any() for result in results))


def test_no_row_that_promises_something_is_left_out():
    def promises(role):
        holds_only_its_own = role in (Role.CONSTANT, Role.CONTROL)
        return (
            not isinstance(role, Role) or role.keeps_bad or not (role.may_compute_bad or holds_only_its_own)
        )

    sampled = {op_name(op) for path in SAMPLES for op in walk(parse(generic_text(path)))}
    prepared = {ROWS[name].prepare for name in sampled if name in ROWS}
    left_out = [
        name
        for name, row in ROWS.items()
        if promises(row.role)
        and not row.function
        and row.prepare not in prepared
        and not ON_INTEGERS.match(name)
    ]
    assert left_out == []
