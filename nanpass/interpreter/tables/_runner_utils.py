"""The printing functions of MLIR's runner library, which most test programs declare and call."""

import math
import re
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from nanpass.interpreter.kernels.buffers import contents
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.rows import Routine
from nanpass.interpreter.values import MemRef, Shaped, Tensor, Value, peek
from nanpass.scalars.elements import Array, is_float
from nanpass.terminal import printable

_PRINT_MEMREF = re.compile(r"printMemref(?P<form>Shape|\dd)?(I8|I16|I32|I64|Ind|B?F16|F32|F64|C32|C64)")
_PUNCTUATION = {"printOpen": "( ", "printClose": " )", "printComma": ", ", "printNewline": "\n"}
_NUMBERS: dict[str, Callable[[Array], str]] = {
    **dict.fromkeys(("printF16", "printBF16", "printF32", "printF64", "printI64"), lambda x: _number(x)),
    "printU64": lambda x: str(int(x) % 2**64),
}


def library_function(name: str) -> Routine | None:
    """What stands in for a function of this name that has no body."""
    if found := _PRINT_MEMREF.fullmatch(name):
        return partial(_print_memref, found["form"] or "")
    if name in _PUNCTUATION:
        return lambda machine: write(machine, _PUNCTUATION[name])
    if name in _NUMBERS:
        return lambda machine, value: write(machine, _NUMBERS[name](machine.use(value)))
    return None


def write(machine: Machine, text: str) -> Sequence[Value]:
    if machine.output is not None:
        machine.output.write(text)
    return ()


def _print_memref(form: str, machine: Machine, value: Shaped) -> Sequence[Value]:
    """A tensor is printed as the buffer that bufferisation would give it."""
    view = value if isinstance(value, MemRef) else _row_major(value)
    address = view.storage.data.ctypes.data
    sizes, strides = (list(map(int, numbers)) for numbers in (view.shape, view.strides))
    header = (
        f"{'' if form.endswith('d') else 'Unranked '}Memref base@ = {address:#x} rank = {view.ndim} "
        f"offset = {view.offset} sizes = {sizes} strides = {strides}"
    )
    if form == "Shape":
        return write(machine, f"{header}\n")
    array = machine.use(contents(machine, value))
    return write(machine, f"{header} data = \n{_rows(np.atleast_1d(array), 1)}\n")


def _row_major(tensor: Tensor) -> MemRef:
    return MemRef.allocate(tensor.shape, peek(tensor).dtype)


def _rows(array: Array, depth: int) -> str:
    if not array.ndim:
        # To C++, an 8-bit integer is a character.
        return printable(chr(int(array) % 256)) if array.dtype == np.int8 else _number(array)
    separator = ", " + "\n" * (array.ndim > 1) + " " * depth
    return f"[{separator.join(_rows(array[row, ...], depth + 1) for row in range(len(array)))}]"


def _number(element: Array) -> str:
    """As C's `%g` and `%d` print."""
    if element.dtype.kind == "c":
        return f"({_number(element.real)},{_number(element.imag)})"
    if not is_float(element.dtype):
        return str(int(element))
    number = float(element)
    return "-nan" if math.isnan(number) and math.copysign(1, number) < 0 else f"{number:g}"
