"""Reads .npy, .npz and .safetensors files, and writes .npz.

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
from nanpass.interpreter.parameters import is_saved_as_void
from nanpass.scalars.elements import BOOL, COMPLEX, FLOATS, SIGNED, UNSIGNED, Array, DType

_MAX_HEADER_BYTES = 10_000
_BLOCK_BYTES = 16 << 20
_DAMAGED = (ValueError, TypeError, KeyError, SyntaxError, EOFError, RuntimeError, OSError, OverflowError)
_SAFETENSORS_TYPES = {
    "BOOL": BOOL,
    "C64": COMPLEX["complex<f32>"],
    "F8_E4M3": FLOATS["f8E4M3FN"],
    "F8_E8M0": FLOATS["f8E8M0FNU"],
    **{f"F8_{name}": FLOATS[f"f8{name}"] for name in ("E5M2", "E4M3FNUZ", "E5M2FNUZ")},
    **{name.upper(): FLOATS[name] for name in ("f64", "f32", "f16", "bf16")},
    **{f"I{bits}": SIGNED[bits] for bits in (8, 16, 32, 64)},
    **{f"U{bits}": UNSIGNED[bits] for bits in (8, 16, 32, 64)},
}


@dataclass(frozen=True)
class StoredArray:
    """An array whose data has not been read yet. Its `key` is None in a .npy file."""

    key: str | None
    source: str
    shape: tuple[int, ...]
    dtype: DType
    read: Callable[[], Array]
    refusal: str | None = None
    """Why it cannot be read. That matters only if it is used."""


def open_arrays(path: str, files: ExitStack) -> list[StoredArray]:
    """The arrays of one file, which stays open until `files` closes."""
    stream: IO[bytes] = files.enter_context(open(path, "rb"))  # noqa: SIM115
    if not stream.seekable():
        stream = io.BytesIO(stream.read())
    start, size = stream.read(9), stream.seek(0, io.SEEK_END)
    stream.seek(0)
    if start.startswith(npy.MAGIC_PREFIX):
        return [_stored(stream, size, None, path)]
    if start[4:] == b"\0\0\0\0{":  # the length of a JSON header, and its first byte
        return _safetensors_arrays(stream, path)
    if start.startswith(b"\x80"):
        raise InputError(f"{path} is a pickle, and those are never loaded; save the arrays with np.savez")
    if not start.startswith(b"PK"):
        raise InputError(f"{path} is not a .npy, .npz or .safetensors file")
    with _reading(path):
        return _npz_arrays(files.enter_context(zipfile.ZipFile(stream)), path, files)


def _npz_arrays(archive: zipfile.ZipFile, path: str, files: ExitStack) -> list[StoredArray]:
    if min((info.header_offset for info in archive.infolist()), default=0) > 0:
        raise InputError(
            f"{path} holds several archives, one after another; save all arrays with one np.savez"
        )
    arrays: dict[str, StoredArray] = {}
    for info in archive.infolist():
        key, member = info.filename.removesuffix(".npy"), files.enter_context(archive.open(info))
        if key in arrays:
            raise InputError(f"{path} holds two arrays with the key `{key}`")
        source = f"`{key}` in {path}"
        if key != info.filename or member.peek().startswith(npy.MAGIC_PREFIX):  # type: ignore[attr-defined]
            arrays[key] = _stored(member, info.file_size, key, source)
        else:
            arrays[key] = _refused(key, source, "is not an array")
    if all(array.refusal for array in arrays.values()) and any(key.endswith(".pkl") for key in arrays):
        raise InputError(f"{path} holds a pickle, and those are never loaded; save arrays with np.savez")
    return list(arrays.values())


def _safetensors_arrays(stream: IO[bytes], path: str) -> list[StoredArray]:
    """The library's own NumPy reader has no FP8 types, so this takes each tensor's bytes from it."""
    try:
        import safetensors
    except ImportError:
        raise InputError(f"{path} is a .safetensors file: pip install 'nanpass[safetensors]'") from None
    try:
        tensors = dict(safetensors.deserialize(stream.read()))
    except safetensors.SafetensorError as error:
        raise InputError(f"{path} is damaged or cut short ({error})") from None
    arrays = []
    for key, tensor in sorted(tensors.items()):
        source, dtype = f"`{key}` in {path}", _SAFETENSORS_TYPES.get(tensor["dtype"])
        if dtype is None:
            arrays.append(
                _refused(key, source, f"has the type {tensor['dtype']}, which nanpass does not read")
            )
        else:
            shape = tuple(tensor["shape"])
            read = partial(np.frombuffer(tensor["data"], dtype).reshape, shape)
            arrays.append(StoredArray(key, source, shape, dtype, read))
    return arrays


def _refused(key: str | None, source: str, reason: str) -> StoredArray:
    def refuse() -> Array:
        raise InputError(f"{source} {reason}")

    return StoredArray(key, source, (), np.dtype(object), refuse, f"{source} {reason}")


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
            return _refused(key, source, "holds pickled objects, and those are never loaded")
        if (
            not all(type(length) is int and length >= 0 for length in shape)
            or dtype.shape
            or not dtype.itemsize
        ):
            raise ValueError("its header describes no array")
        if (declared := math.prod(shape) * dtype.itemsize) > (held := size - stream.tell()):
            raise ValueError(f"it declares {declared:,} bytes and holds {held:,}")
        if declared < held:
            raise InputError(
                f"{source} holds {held - declared:,} more bytes after its array, as when np.save writes to "
                "one file twice; give each array a file of its own, or use np.savez"
            )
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
