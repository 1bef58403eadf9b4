"""The `main` that `mlir-runner` calls: it reads a function's arguments, calls it and writes out what it left.

It is lowered apart from the program, so that the program may be in the `llvm` dialect already.
"""

import io
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from xdsl.dialects import builtin
from xdsl.ir import Attribute

from nanpass.errors import UnsupportedError
from nanpass.ir.types import dtype_of, shape_of
from nanpass.scalars.elements import BOOL, Array, bit_width, mlir_name

NAME = "nanpass_driver"
C_FUNCTIONS = ("read", "write")
_SIZE = np.dtype(np.int64)


class Driver:
    """Its output is a mark that it has begun, then the results, then the memref arguments."""

    def __init__(self, type_: builtin.FunctionType, arrays: Sequence[Array]) -> None:
        self._inputs, self._outputs, self._arrays = type_.inputs.data, type_.outputs.data, arrays
        for each in (*self._inputs, *self._outputs):
            is_packed = isinstance(each, builtin.VectorType) and dtype_of(each) == BOOL
            if is_packed or 1 < bit_width(dtype_of(each)) < 8:
                raise UnsupportedError(f"{each} cannot be passed to compiled code")
        for each, array in zip(self._inputs, arrays, strict=True):
            if not _is_row_major(each, array):
                raise UnsupportedError(f"the layout of {each} cannot be passed to compiled code")
        self._lines: list[str] = []

    @property
    def input(self) -> bytes:
        return b"".join(array.tobytes() for array in self._arrays)

    def text(self, entry: str, descriptor: int, *, has_bare_pointers: bool) -> str:
        self._lines, self._descriptor, self._is_bare = [], descriptor, has_bare_pointers
        buffers = [self._read(array, each) for array, each in zip(self._arrays, self._inputs)]
        self._write(self._index(0), builtin.IndexType())
        arguments = ", ".join(map(self._argument, buffers, self._inputs))
        inputs, outputs = (", ".join(map(self._passed, types)) for types in (self._inputs, self._outputs))
        results = f"%results:{len(self._outputs)} = " if self._outputs else ""
        self._lines.append(f"{results}func.call {entry}({arguments}) : ({inputs}) -> ({outputs})")
        for position, each in enumerate(self._outputs):
            self._write(f"%results#{position}", each)
        for buffer, array, each in zip(buffers, self._arrays, self._inputs):
            if isinstance(each, builtin.MemRefType):
                self._transfer("write", descriptor, buffer, self._index(array.nbytes))
        declared = [f"func.func private @{name}(i32, index, index) -> index" for name in C_FUNCTIONS]
        declared.append(f"func.func private {entry}({inputs}) -> ({outputs})")
        return "\n".join([*declared, f"func.func @{NAME}() {{", *self._lines, "return", "}"])

    def outputs(self, data: bytes) -> tuple[list[Array], dict[int, Array]]:
        """The results, and what is left in each memref argument."""
        stream = io.BytesIO(data[_SIZE.itemsize :])

        def take(dtype: np.dtype, shape: Sequence[int]) -> Array:
            array = np.frombuffer(stream.read(math.prod(shape) * dtype.itemsize), dtype).reshape(shape)
            return np.asarray(array.view(np.uint8) & 1 != 0) if dtype == BOOL else array

        results = [take(dtype_of(it), take(_SIZE, [len(shape_of(it))]).tolist()) for it in self._outputs]
        given = enumerate(zip(self._inputs, self._arrays))
        memrefs = {at: array for at, (each, array) in given if isinstance(each, builtin.MemRefType)}
        return results, {at: take(array.dtype, array.shape) for at, array in memrefs.items()}

    def _passed(self, type_: Attribute) -> str:
        """Memrefs of all layouts are passed alike, and so are integers of either sign."""
        shape = shape_of(type_)
        if isinstance(type_, builtin.VectorType):
            return _shaped("vector", shape, type_)
        if not isinstance(type_, builtin.ShapedType):
            return _element(type_)
        if self._is_bare:
            return _shaped("memref", shape, type_)
        layout = f", strided<[{', '.join('?' * len(shape))}], offset: ?>"
        return _shaped("memref", [-1] * len(shape), type_, layout)

    def _value(self, text: str) -> str:
        self._lines.append(f"%v{len(self._lines)} = {text}")
        return f"%v{len(self._lines) - 1}"

    def _index(self, number: int) -> str:
        return self._value(f"arith.constant {number} : index")

    def _allocate(self, shape: Sequence[int], type_: Attribute, sizes: Sequence[str] = ()) -> "_Buffer":
        held = _shaped("memref", shape, type_)
        return _Buffer(self._value(f"memref.alloc({', '.join(sizes)}) {{alignment = 64}} : {held}"), held)

    def _transfer(self, function: str, descriptor: int, buffer: "_Buffer", size: str) -> None:
        stream = self._value(f"arith.constant {descriptor} : i32")
        address = self._value(
            f"memref.extract_aligned_pointer_as_index {buffer.name} : {buffer.type} -> index"
        )
        self._value(f"func.call @{function}({stream}, {address}, {size}) : (i32, index, index) -> index")

    def _read(self, array: Array, type_: Attribute) -> "_Buffer":
        buffer = self._allocate(array.shape, type_)
        self._transfer("read", 0, buffer, self._index(array.nbytes))
        return buffer

    def _start_of(self, buffer: "_Buffer", type_: Attribute) -> str:
        return f"{buffer.name}[{', '.join([self._index(0)] * len(shape_of(type_)))}]"

    def _argument(self, buffer: "_Buffer", type_: Attribute) -> str:
        passed, start = self._passed(type_), self._start_of(buffer, type_)
        if isinstance(type_, builtin.VectorType):
            padding = self._value(f"ub.poison : {_element(type_)}")
            return self._value(f"vector.transfer_read {start}, {padding} : {buffer.type}, {passed}")
        if isinstance(type_, builtin.ShapedType):
            return self._value(f"memref.cast {buffer.name} : {buffer.type} to {passed}")
        return self._value(f"memref.load {start} : {buffer.type}")

    def _write(self, value: str, type_: Attribute) -> None:
        """Its sizes, and then its elements."""
        passed, shape = self._passed(type_), shape_of(type_)
        is_memref, total = passed.startswith("memref"), self._index(dtype_of(type_).itemsize)
        sizes = [
            self._value(f"memref.dim {value}, {self._index(axis)} : {passed}")
            if is_memref
            else self._index(size)
            for axis, size in enumerate(shape)
        ]
        for size in sizes:
            self._write(size, builtin.IndexType())
            total = self._value(f"arith.muli {total}, {size} : index")
        buffer = (
            self._allocate([-1] * len(shape), type_, sizes) if is_memref else self._allocate(shape, type_)
        )
        start = self._start_of(buffer, type_)
        if is_memref:
            self._lines.append(f"linalg.copy ins({value} : {passed}) outs({buffer.name} : {buffer.type})")
        elif isinstance(type_, builtin.VectorType):
            self._lines.append(f"vector.transfer_write {value}, {start} : {passed}, {buffer.type}")
        else:
            self._lines.append(f"memref.store {value}, {start} : {buffer.type}")
        self._transfer("write", self._descriptor, buffer, total)


class _Buffer(NamedTuple):
    name: str
    type: str


def _element(type_: Attribute) -> str:
    return "index" if isinstance(type_, builtin.IndexType) else mlir_name(dtype_of(type_)).removeprefix("u")


def _shaped(kind: str, shape: Sequence[int], type_: Attribute, layout: str = "") -> str:
    sizes = "".join(f"{size if size >= 0 else '?'}x" for size in shape)
    return f"{kind}<{sizes}{_element(type_)}{layout}>"


def _is_row_major(type_: Attribute, array: Array) -> bool:
    """Whether its layout admits that. Compiled code has the fixed strides built in."""
    if not isinstance(type_, builtin.MemRefType) or isinstance(type_.layout, builtin.NoneAttr):
        return True
    if not isinstance(type_.layout, builtin.StridedLayoutAttr):
        return False
    strides = (math.prod(array.shape[axis + 1 :]) for axis in range(array.ndim))
    pairs = [*zip(type_.layout.get_strides() or (), strides), (type_.layout.get_offset(), 0)]
    return all(fixed in (None, own) for fixed, own in pairs)
