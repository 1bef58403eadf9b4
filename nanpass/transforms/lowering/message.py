"""Prints a failed check's message and aborts, with the C library's `putchar` and `fflush` alone."""

import re
from collections.abc import Callable

import numpy as np
from xdsl.dialects import builtin
from xdsl.dialects.builtin import FunctionType, IndexType, MemRefType, SymbolRefAttr, i1, i8, i32, i64
from xdsl.ir import Attribute, Region, SSAValue

from nanpass.errors import UnsupportedError
from nanpass.ir.attributes import attribute
from nanpass.ir.constants import from_array
from nanpass.ir.ops import op_name
from nanpass.transforms.lowering.emitter import Emitter, Runtime
from nanpass.transforms.lowering.integers import Arith
from nanpass.transforms.lowering.status import CONDITION, NAN, POSITIVE_INF

# On the call that a check has become: its label, with any control characters as they were.
LABEL = "nanpass_label"

_INDEX = IndexType()
_TEXT = MemRefType(i8, [builtin.DYNAMIC_INDEX])
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_DIGITS = 19


def when(emitter: Emitter, condition: SSAValue, then: Callable[[Emitter], object]) -> None:
    def body(inner: Emitter) -> list[SSAValue]:
        then(inner)
        return []

    emitter.op("scf.if", [condition], [], [emitter.region([], "scf.yield", body), Region()])


class Message:
    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self._texts: dict[bytes, SymbolRefAttr] = {}

    def label(self, emitter: Emitter, label: str) -> SSAValue:
        """The label as `fail` takes it. It is data, never a format, and cannot command the terminal."""
        return self._text(emitter, _CONTROL.sub(lambda found: f"\\x{ord(found[0]):02x}", label))

    def fail(self, emitter: Emitter, kinds: SSAValue, index: SSAValue, label: SSAValue) -> None:
        """`kinds` and `index` are i64. Of a complex number's two kinds, the worse is named."""
        self.runtime.call(emitter, "fail", [kinds, index, label], self._fail)

    def _fail(self, emitter: Emitter, kinds: SSAValue, index: SSAValue, label: SSAValue) -> list[SSAValue]:
        arith = Arith(emitter)
        kind = self._text(emitter, "-inf")
        for bit, name in ((POSITIVE_INF, "+inf"), (NAN, "NaN")):
            is_set = arith.compare("ne", arith.apply("and", kinds, bit), 0)
            kind = arith.select(is_set, self._text(emitter, name), kind)
        # A failed condition's label is a sentence, which stands in the place of the kind.
        is_check = arith.compare("ne", kinds, CONDITION)
        self._print(emitter, arith.select(is_check, kind, label))
        self._print(emitter, " at index ")
        self._print_number(emitter, index)
        when(emitter, is_check, lambda inner: self._print(inner, " of `", label, "`"))
        self._print(emitter, "\n")
        # `abort` does not flush. A null stream stands for all of them, and an index is as wide as a pointer.
        self._call_c(emitter, "fflush", arith.constant(0, _INDEX))
        emitter.op("cf.assert", [arith.constant(0, i1)], msg=builtin.StringAttr("a check failed"))
        return []

    def _text(self, emitter: Emitter, text: str) -> SSAValue:
        data = text.encode(errors="backslashreplace")
        type_ = MemRefType(i8, [len(data)])
        if data not in self._texts:
            name = self.runtime.fresh_name("text")
            contents = from_array(np.frombuffer(data, np.int8), builtin.TensorType(i8, [len(data)]))
            self.runtime.define(
                "memref.global", name, type=type_, initial_value=contents, constant=builtin.UnitAttr()
            )
            self._texts[data] = SymbolRefAttr(name)
        fixed = emitter.value("memref.get_global", [], type_, name=self._texts[data])
        return emitter.value("memref.cast", [fixed], _TEXT)

    def _print(self, emitter: Emitter, *texts: SSAValue | str) -> None:
        def body(inner: Emitter, text: SSAValue) -> list[SSAValue]:
            def put(loop: Emitter, position: SSAValue) -> list[SSAValue]:
                byte = loop.value("memref.load", [text, position], i8)
                self._call_c(loop, "putchar", Arith(loop).cast("arith.extui", byte, i32))
                return []

            _repeat(
                inner, inner.value("memref.dim", [text, Arith(inner).constant(0, _INDEX)], _INDEX), [], put
            )
            return []

        for text in texts:
            self.runtime.call(
                emitter, "print", [self._text(emitter, text) if isinstance(text, str) else text], body
            )

    def _print_number(self, emitter: Emitter, number: SSAValue) -> None:
        def put_digit(loop: Emitter, _: SSAValue, power: SSAValue) -> list[SSAValue]:
            arith = Arith(loop)
            leading = arith.apply("divide", number, power)
            digit = arith.apply("add", arith.apply("remainder", leading, 10), ord("0"))
            shown = arith.apply("or", arith.compare("ne", leading, 0), arith.compare("eq", power, 1))
            character = arith.cast("arith.trunci", digit, i32)
            when(loop, shown, lambda inner: self._call_c(inner, "putchar", character))
            return [arith.apply("divide", power, 10)]

        arith = Arith(emitter)
        _repeat(
            emitter, arith.constant(_DIGITS, _INDEX), [arith.constant(10 ** (_DIGITS - 1), i64)], put_digit
        )

    def _call_c(self, emitter: Emitter, name: str, argument: SSAValue) -> None:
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
        emitter.op("func.call", [argument], [i32], callee=SymbolRefAttr(name))


def _repeat(
    emitter: Emitter, count: SSAValue, carried: list[SSAValue], body: Callable[..., list[SSAValue]]
) -> None:
    arith, types = Arith(emitter), [value.type for value in carried]
    bounds = [arith.constant(0, _INDEX), count, arith.constant(1, _INDEX)]
    emitter.op("scf.for", [*bounds, *carried], types, [emitter.region([_INDEX, *types], "scf.yield", body)])
