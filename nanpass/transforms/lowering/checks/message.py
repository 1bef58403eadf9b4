"""Prints a failed check's message and aborts, with the C library's `putchar` and `fflush` alone."""

from functools import lru_cache

from xdsl.dialects import builtin
from xdsl.dialects.builtin import FunctionType, MemRefType, SymbolRefAttr, i1, i8, i32, i64
from xdsl.ir import Attribute, Region, SSAValue

from nanpass.errors import UnsupportedError
from nanpass.ir.attributes import attribute
from nanpass.ir.build.arith import ArithBuilder
from nanpass.ir.build.attributes import symbol_reference
from nanpass.ir.build.builder import OpBuilder
from nanpass.ir.build.scf import repeat, when
from nanpass.ir.exact import Dense
from nanpass.ir.ops import op_name
from nanpass.status import CONDITION, NAN, POSITIVE_INF
from nanpass.terminal import printable
from nanpass.transforms.lowering.checks.runtime import Runtime

# On the call that a check has become: its label, with any control characters as they were.
LABEL = "nanpass_label"

_TEXT = MemRefType(i8, [builtin.DYNAMIC_INDEX])
_UNIT = builtin.UnitAttr()
_DIGITS = 19


@lru_cache(1024)
def _text_types(length: int) -> tuple[Attribute, Attribute]:
    return MemRefType(i8, [length]), builtin.TensorType(i8, [length])


class Message:
    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self._texts: dict[bytes, SymbolRefAttr] = {}

    def label(self, builder: OpBuilder, label: str) -> SSAValue:
        """The label as `fail` takes it. It is data, never a format, and cannot command the terminal."""
        return self._text(builder, printable(label))

    def fail(self, builder: OpBuilder, kinds: SSAValue, index: SSAValue, label: SSAValue) -> None:
        """`kinds` and `index` are i64. Of a complex number's two kinds, the worse is named."""
        self.runtime.call(builder, "fail", [kinds, index, label], self._fail)

    def _fail(self, builder: OpBuilder, kinds: SSAValue, index: SSAValue, label: SSAValue) -> list[SSAValue]:
        arith = ArithBuilder(builder)
        kind = self._text(builder, "-inf")
        for bit, name in ((POSITIVE_INF, "+inf"), (NAN, "NaN")):
            is_set = arith.compare("ne", arith.and_(kinds, bit), 0)
            kind = arith.select(is_set, self._text(builder, name), kind)
        # A failed condition's label is a sentence, which stands in the place of the kind.
        is_check = arith.compare("ne", kinds, CONDITION)
        self._print(builder, arith.select(is_check, kind, label))
        self._print(builder, " at index ")
        self._print_number(builder, index)
        when(builder, is_check, lambda inner: self._print(inner, " of `", label, "`"))
        self._print(builder, "\n")
        # `abort` does not flush. A null stream stands for all of them, and an index is as wide as a pointer.
        self._call_c(builder, "fflush", arith.index(0))
        builder.op("cf.assert", [arith.constant(0, i1)], msg=builtin.StringAttr("a check failed"))
        return []

    def _text(self, builder: OpBuilder, text: str) -> SSAValue:
        data = text.encode(errors="backslashreplace")
        type_, tensor_type = _text_types(len(data))
        if data not in self._texts:
            name = self.runtime.fresh_name("text")
            contents = Dense.of(tensor_type, data)
            self.runtime.define("memref.global", name, type=type_, initial_value=contents, constant=_UNIT)
            self._texts[data] = symbol_reference(name)
        fixed = builder.value("memref.get_global", [], type_, name=self._texts[data])
        return builder.value("memref.cast", [fixed], _TEXT)

    def _print(self, builder: OpBuilder, *texts: SSAValue | str) -> None:
        def body(inner: OpBuilder, text: SSAValue) -> list[SSAValue]:
            def put(loop: OpBuilder, position: SSAValue) -> list[SSAValue]:
                byte = loop.value("memref.load", [text, position], i8)
                self._call_c(loop, "putchar", ArithBuilder(loop).cast("arith.extui", byte, i32))
                return []

            repeat(inner, ArithBuilder(inner).size(text, 0), [], put)
            return []

        for text in texts:
            self.runtime.call(
                builder, "print", [self._text(builder, text) if isinstance(text, str) else text], body
            )

    def _print_number(self, builder: OpBuilder, number: SSAValue) -> None:
        def put_digit(loop: OpBuilder, _: SSAValue, power: SSAValue) -> list[SSAValue]:
            arith = ArithBuilder(loop)
            leading = arith.apply("arith.divui", number, power)
            digit = arith.apply("arith.addi", arith.apply("arith.remui", leading, 10), ord("0"))
            shown = arith.or_(arith.compare("ne", leading, 0), arith.compare("eq", power, 1))
            character = arith.cast("arith.trunci", digit, i32)
            when(loop, shown, lambda inner: self._call_c(inner, "putchar", character))
            return [arith.apply("arith.divui", power, 10)]

        arith = ArithBuilder(builder)
        repeat(builder, arith.index(_DIGITS), [arith.constant(10 ** (_DIGITS - 1), i64)], put_digit)

    def _call_c(self, builder: OpBuilder, name: str, argument: SSAValue) -> None:
        type_: Attribute = FunctionType.from_lists([argument.type], [i32])
        if name not in self.runtime.symbols:
            self.runtime.define("func.func", name, [Region()], function_type=type_)
        known = self.runtime.symbols[name]
        if (
            op_name(known) != "func.func"
            or attribute(known, "function_type") != type_
            or known.regions[0].blocks
        ):
            raise UnsupportedError(
                f"lowered checks call the C library's `{name}`, but this module has another @{name}; "
                "rename it, or use `nanpass-lower{mode=status}`"
            )
        builder.op("func.call", [argument], [i32], callee=SymbolRefAttr(name))
