"""Stand-ins for the builtin attributes that xDSL cannot hold or print without changing them."""

import math
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from xdsl.dialects import builtin
from xdsl.ir import Attribute, TypeAttribute
from xdsl.irdl import irdl_attr_definition
from xdsl.printer import Printer

from nanpass.errors import UnsupportedError
from nanpass.ir.formatting import spell_elements, spell_float
from nanpass.ir.shortcuts import cached_by_identity, new_attribute
from nanpass.ir.types import dtype_of, optional_dtype, shape_of
from nanpass.scalars.elements import Array, DType

_QUIET_NAN = 0x7FF8 << 48

# The name that MLIR prints for each constant that it leaves out.
ELIDED = "__elided__"


class Unsealed:
    """As a first base, allows a subclass of one of xDSL's final classes and leaves that class as it is."""

    def __init_subclass__(cls) -> None:
        pass


class _StandIn(Unsealed):
    """Passes for its xDSL base where constraints and `==` compare classes exactly."""

    stands_for: ClassVar[type]

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self.stands_for

    def __deepcopy__(self, memo: object) -> Self:
        return self


@cached_by_identity
def _layout(type_: Attribute) -> tuple[DType, tuple[int, ...]]:
    """Also has xDSL verify, once for each type, that a dense constant may have it."""
    layout = dtype_of(type_), shape_of(type_)
    Dense.new((type_, builtin.BytesAttr(b"")))
    return layout


class Dense(_StandIn, builtin.DenseIntOrFPElementsAttr[Any]):
    """Holds NumPy's bytes, and one element of a splat whatever its size."""

    stands_for = builtin.DenseIntOrFPElementsAttr

    @classmethod
    def of(cls, type_: Attribute, data: bytes) -> Self:
        """`data` is every element, or the one of a splat."""
        dtype, shape = _layout(type_)
        size = dtype.itemsize
        if 0 in shape:
            data = b""
        elif data[-size:] == data[:size] and data.startswith(memoryview(data)[size:]):
            data = data[:size]
        return new_attribute(cls, type=type_, data=new_attribute(builtin.BytesAttr, data=data))

    def stored(self) -> Array:
        return np.frombuffer(self.data.data, _layout(self.type)[0])

    def __len__(self) -> int:
        return math.prod(self.get_shape())

    def is_splat(self) -> bool:
        return self.stored().size == 1

    def iter_values(self) -> Iterator[Any]:
        return iter(self.get_values())

    def get_values(self) -> tuple[Any, ...]:
        stored = self.stored().size
        return self.get_element_type().unpack(self.data.data, stored) * (len(self) // max(stored, 1))

    def _expanded(self) -> builtin.DenseIntOrFPElementsAttr[Any]:
        data = self.data.data * len(self) if self.is_splat() else self.data.data
        return builtin.DenseIntOrFPElementsAttr(self.type, builtin.BytesAttr(data))

    def iter_attrs(self) -> Iterator[Any]:
        return self._expanded().iter_attrs()

    def get_attrs(self) -> Any:
        return self._expanded().get_attrs()

    def text_without_type(self) -> str:
        return f"dense<{spell_elements(self.stored(), _layout(self.type)[1])}>"

    def print_without_type(self, printer: Printer) -> None:
        printer.print_string(self.text_without_type())


@dataclass(eq=False, repr=False)
class Blob:
    """One entry of a file's `dialect_resources`. An elided one has no data."""

    data: bytes | None = None
    alignment: int = 1
    inline: bool = False
    """Whether the file had it in place, as a long `dense<"0x...">`."""


class Resource(_StandIn, builtin.DenseResourceAttr):
    """Carries its own blob, where xDSL has one table of names for the whole process."""

    stands_for = builtin.DenseResourceAttr
    blob: Blob

    @classmethod
    def of(cls, name: str, type_: Attribute, blob: Blob) -> Self:
        attr = cls.new((builtin.StringAttr(name), type_))
        object.__setattr__(attr, "blob", blob)
        return attr

    def stored(self) -> Array:
        if self.blob.data is None:
            raise UnsupportedError(
                f"the weights `dense_resource<{self.resource_handle.data}>` are not in the file; "
                "export it again without eliding large constants"
            )
        return np.frombuffer(self.blob.data, dtype_of(self.type))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Resource) and super().__eq__(other) and self.blob.data == other.blob.data

    def __hash__(self) -> int:
        return hash(self.resource_handle)

    def print_without_type(self, printer: Printer) -> None:
        """A stock printer would drop the blob, so the elements go in its place."""
        if self.blob.data is None or optional_dtype(self.type) is None:
            printer.print_string("dense_resource<")
            printer.print_identifier_or_string_literal(self.resource_handle)
            printer.print_string(">")
        else:
            printer.print_string(f"dense<{spell_elements(self.stored(), shape_of(self.type))}>")


class ExactFloat(_StandIn, builtin.FloatAttr[Any]):
    """Keeps the sign, payload and signalling bit of a NaN, which a trip through a Python float loses."""

    stands_for = builtin.FloatAttr
    element: Array

    @classmethod
    def of(cls, element: Array, type_: Attribute) -> Self:
        with np.errstate(invalid="ignore"):
            value = float(element)
        if math.isnan(value) and element.itemsize < 8:  # different NaNs must not compare equal
            payload = int.from_bytes(element.tobytes(), "little")
            (value,) = struct.unpack("<d", (_QUIET_NAN | payload).to_bytes(8, "little"))
        attr = cls.new((builtin.FloatData(value), type_))
        object.__setattr__(attr, "element", np.frombuffer(element.tobytes(), element.dtype).reshape(()))
        return attr

    def print_without_type(self, printer: Printer) -> None:
        printer.print_string(spell_float(self.element))


class FloatArray(_StandIn, builtin.DenseArrayBase[Any]):
    """`array<f32: ...>`, printed from its bits."""

    stands_for = builtin.DenseArrayBase

    def print_builtin(self, printer: Printer) -> None:
        flat = np.frombuffer(self.data.data, dtype_of(self.elt_type))
        items = ", ".join(spell_float(flat[index, ...]) for index in range(flat.size))
        printer.print_string(f"array<{self.elt_type}: {items}>")


@dataclass(frozen=True, init=False)
class FileRangeLoc(Unsealed, builtin.FileLineColLoc):
    """`"net.py":1:2 to 3:4`."""

    end_line: int
    end_column: int

    def __init__(self, filename: builtin.StringAttr, line: int, column: int, end: tuple[int, int]) -> None:
        object.__setattr__(self, "end_line", end[0])
        object.__setattr__(self, "end_column", end[1])
        builtin.FileLineColLoc.__init__(self, filename, builtin.IntAttr(line), builtin.IntAttr(column))

    def print_builtin(self, printer: Printer) -> None:
        with printer.in_location():
            super().print_builtin(printer)
            line = "" if self.end_line == self.line.data else self.end_line
            printer.print_string(f" to {line}:{self.end_column}")


@irdl_attr_definition(init=False)
class Verbatim(builtin.UnregisteredAttr):
    """An attribute kept as its text: one of a foreign dialect, or a builtin one with no NumPy form."""

    @classmethod
    def of(cls, name: str, text: str) -> Self:
        return cls(name, issubclass(cls, TypeAttribute), False, text)

    def print_builtin(self, printer: Printer) -> None:
        printer.print_string(self.value.data, indent=0)


class VerbatimType(Unsealed, Verbatim, TypeAttribute):
    pass
