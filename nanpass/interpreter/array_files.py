"""Reads .npy and .npz files, header first, and writes .npz.

`np.load` will not do: it allocates whatever a header declares, and cannot read the `<f1` that `np.save`
writes for f8E5M2.
"""

import ast
import io
import math
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import IO

import numpy as np
from numpy.lib import format as npy

from nanpass.errors import InputError
from nanpass.interpreter.fitting import is_saved_as_void
from nanpass.scalars.elements import FLOATS, Array, DType

_MAX_HEADER_BYTES = 10_000
_BLOCK_BYTES = 16 << 20
_DAMAGED = (ValueError, TypeError, KeyError, SyntaxError, EOFError, RuntimeError, OSError, OverflowError)


@dataclass(frozen=True)
class StoredArray:
    """An array whose data has not been read yet. Its `key` is None in a .npy file."""

    key: str | None
    source: str
    shape: tuple[int, ...]
    dtype: DType
    read: Callable[[], Array]


def open_arrays(path: str, files: ExitStack) -> list[StoredArray]:
    """The arrays of one file, which stays open until `files` closes."""
    stream: IO[bytes] = files.enter_context(open(path, "rb"))  # noqa: SIM115
    if not stream.seekable():
        stream = io.BytesIO(stream.read())
    magic, size = stream.read(len(npy.MAGIC_PREFIX)), stream.seek(0, io.SEEK_END)
    stream.seek(0)
    if magic == npy.MAGIC_PREFIX:
        return [_stored(stream, size, None, path)]
    if magic.startswith(b"\x80"):
        raise InputError(f"{path} is a pickle, and those are never loaded; save the arrays with np.savez")
    if not magic.startswith(b"PK"):
        raise InputError(f"{path} is not a .npy or .npz file")
    with _reading(path):
        archive = files.enter_context(zipfile.ZipFile(stream))
        if any(name.endswith(".pkl") for name in archive.namelist()):
            raise InputError(f"{path} holds a pickle, and those are never loaded; save arrays with np.savez")
        members = {info.filename.removesuffix(".npy"): info for info in archive.infolist()}
        return [
            _stored(files.enter_context(archive.open(info)), info.file_size, key, f"`{key}` in {path}")
            for key, info in members.items()
        ]


@contextmanager
def _reading(source: str) -> Iterator[None]:
    try:
        yield
    except (*_DAMAGED, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{source} is damaged or cut short ({error})") from None


def _stored(stream: IO[bytes], size: int, key: str | None, source: str) -> StoredArray:
    with _reading(source):
        major, _ = npy.read_magic(stream)
        length = int.from_bytes(stream.read(2 if major == 1 else 4), "little")
        if length > _MAX_HEADER_BYTES:
            raise ValueError("its header is too long")
        header = ast.literal_eval(stream.read(length).decode("latin-1"))
        shape, description = tuple(header["shape"]), header["descr"]
        dtype = FLOATS["f8E5M2"] if description in ("<f1", ">f1", "|f1") else npy.descr_to_dtype(description)
        if dtype.hasobject:
            raise InputError(f"{source} holds pickled objects, and those are never loaded")
        if (
            not all(type(length) is int and length >= 0 for length in shape)
            or dtype.shape
            or not dtype.itemsize
        ):
            raise ValueError("its header describes no array")
        if (declared := math.prod(shape) * dtype.itemsize) > (held := size - stream.tell()):
            raise ValueError(f"it declares {declared:,} bytes and holds {held:,}")
        read = partial(_read_data, stream, source, shape, dtype, header["fortran_order"])
    return StoredArray(key, source, shape, dtype, read)


def _read_data(stream: IO[bytes], source: str, shape: tuple[int, ...], dtype: DType, fortran: bool) -> Array:
    with _reading(source):
        data = np.empty(math.prod(shape) * dtype.itemsize, np.uint8)
        for start in range(0, data.size, _BLOCK_BYTES):
            block = data[start : start + _BLOCK_BYTES]
            if len(chunk := stream.read(block.size)) != block.size:
                raise EOFError("its data ends early")
            block[:] = np.frombuffer(chunk, np.uint8)
        return data.view(dtype).reshape(shape, order="F" if fortran else "C")


def write_arrays(stream: IO[bytes], prefix: str, arrays: Sequence[Array]) -> None:
    """A .npz with the keys `prefix0`, `prefix1`, … that both `np.load` and `open_arrays` read."""
    named = {
        f"{prefix}{position}": array.view(f"V{array.itemsize}") if is_saved_as_void(array.dtype) else array
        for position, array in enumerate(arrays)
    }
    np.savez(stream, **named)  # type: ignore[arg-type]
