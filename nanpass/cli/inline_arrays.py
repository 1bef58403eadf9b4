"""Arrays that are written on the command line, as IREE's `--input` takes them: `2x2xf32=[1 2][3 4]`."""

import math
import os
import re
from collections.abc import Callable
from functools import partial

import numpy as np

from nanpass.errors import InputError
from nanpass.interpreter.array_files import StoredArray
from nanpass.interpreter.parameters import Misfit, fit_element_type
from nanpass.scalars.elements import (
    BOOL,
    FLOATS,
    SIGNED,
    UNSIGNED,
    Array,
    DType,
    bit_width,
    is_float,
    mlir_name,
)
from nanpass.suggestions import did_you_mean

_TYPES = {mlir_name(dtype): dtype for dtype in (*FLOATS.values(), *SIGNED.values(), *UNSIGNED.values(), BOOL)}
_TYPES |= {f"si{bits}": dtype for bits, dtype in SIGNED.items()}
_TYPED = re.compile(r"&?((?:[0-9]{1,18}x)*)([A-Za-z]\w*)\s*(?:(=)\s*(.*))?", re.ASCII | re.DOTALL)
_ELEMENT = re.compile(r"[^\s,\[\]]+")
# As in C, a leading 0 means octal.
_INTEGER = re.compile(
    r"([-+]?)(?:0x(?P<_16>[0-9a-f]{1,16})|(?P<_8>0[0-7]{0,22})|(?P<_10>[1-9][0-9]{0,19}))", re.I
)
_HEX_FLOAT = re.compile(r"[-+]?0x(?:[0-9a-f]+\.?[0-9a-f]*|\.[0-9a-f]+)(?:p[-+]?[0-9]+)?", re.IGNORECASE)
_FLOAT = re.compile(r"[-+]?(?:(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[-+]?[0-9]+)?|inf|infinity|nan)", re.IGNORECASE)
_LONGEST_SHOWN = 40


def inline_array(word: str, scalar_type: DType, notify: Callable[[str], None]) -> StoredArray | None:
    """None if the word has no such form. A bare number is a scalar of `scalar_type`."""
    word = word.strip()
    source = f"`{word if len(word) <= _LONGEST_SHOWN else word[:_LONGEST_SHOWN] + '…'}`"
    shape: tuple[int, ...]
    if _FLOAT.fullmatch(word) or _HEX_FLOAT.fullmatch(word):
        shape, dtype, body, name = (), scalar_type, word, mlir_name(scalar_type)
    elif (match := _TYPED.fullmatch(word)) and (match[2] in _TYPES or (match[1] and match[3])):
        if match[2] not in _TYPES:
            raise InputError(f"{source}: `{match[2]}` is no element type{did_you_mean(match[2], _TYPES)}")
        shape, dtype, body = tuple(map(int, match[1].split("x")[:-1])), _TYPES[match[2]], match[4] or ""
        name = match[2]
    else:
        return None
    if body.startswith("@"):
        return StoredArray(None, source, shape, dtype, partial(_raw_file, body[1:], shape, dtype, source))
    literals = _ELEMENT.findall(body) or ["0"]
    if len(literals) not in (1, math.prod(shape)):
        raise InputError(f"{source} has {len(literals):,} elements, but its shape takes {math.prod(shape):,}")
    elements = _elements(literals, dtype, name, source, notify)
    read = (
        partial(np.full, shape, elements[0], dtype)
        if len(literals) == 1
        else partial(elements.reshape, shape)
    )
    return StoredArray(None, source, shape, dtype, read)


def _elements(
    literals: list[str], dtype: DType, name: str, source: str, notify: Callable[[str], None]
) -> Array:
    try:
        if is_float(dtype) or dtype.kind == "c":
            wide = np.array([_float(literal) for literal in literals])
        else:
            numbers = [_as_signed(_integer(literal), dtype, name) for literal in literals]
            wide = np.array(numbers, np.uint64 if dtype == "u8" else np.int64)
        elements, notice = fit_element_type(wide, dtype, is_literal=True, is_signless=lambda: False)
    except OverflowError:
        raise InputError(f"{source}: an element would overflow {mlir_name(dtype)}") from None
    except Misfit as misfit:
        raise InputError(f"{source}: {misfit}") from None
    if notice is not None:
        notify(f"{source}: {notice}")
    return elements


def _float(literal: str) -> float:
    if _HEX_FLOAT.fullmatch(literal):
        return float.fromhex(literal)
    if not _FLOAT.fullmatch(literal):
        raise Misfit(f"`{literal}` is not a number")
    if math.isinf(value := float(literal)) and "inf" not in literal.lower():
        raise OverflowError
    return value


def _integer(literal: str) -> int:
    if literal.lower() in ("true", "false"):
        return int(literal.lower() == "true")
    if not (found := _INTEGER.fullmatch(literal)) or found.lastgroup is None:
        octal = ", and a leading 0 means octal" if re.fullmatch(r"[-+]?0[0-9]+", literal) else ""
        raise Misfit(f"`{literal}` is not an integer{octal}")
    return int(found[1] + found[found.lastgroup], int(found.lastgroup[1:]))


def _as_signed(number: int, dtype: DType, name: str) -> int:
    """A type without a sign, such as i8, also takes the unsigned number with the same bits."""
    end = 1 << bit_width(dtype)
    return number - end if dtype != BOOL and name.startswith("i") and end // 2 <= number < end else number


def _raw_file(path: str, shape: tuple[int, ...], dtype: DType, source: str) -> Array:
    """`2x2xf32=@x.bin` names a file that holds the elements' bytes and nothing else."""
    if dtype != BOOL and bit_width(dtype) < 8:
        raise InputError(
            f"{source}: a raw file does not say how {mlir_name(dtype)} is packed; use a .npy file"
        )
    wanted, held = math.prod(shape) * dtype.itemsize, os.path.getsize(path)
    if held != wanted:
        advice = "; give a .npy file by its name alone" if path.endswith(".npy") else ""
        raise InputError(f"{source} takes {wanted:,} bytes, but {path} holds {held:,}{advice}")
    data = np.fromfile(path, np.uint8)
    return (data != 0 if dtype == BOOL else data.view(dtype)).reshape(shape)
