"""The ways in: a path, standard input, bytes, or a module of MLIR's Python bindings."""

import gzip
import os
import re
import sys
import zlib
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from nanpass.errors import ReadError
from nanpass.ir.locations import module_note
from nanpass.limits import Limits
from nanpass.mlir_bindings import is_hlo
from nanpass.reader import real_mlir
from nanpass.reader.resources import Resources, split_resources
from nanpass.reader.source import Source, SourceError, decode_text
from nanpass.reader.text import finished, read_text
from nanpass.reader.tools import EXPORTED_DIALECTS, JAXLIB, Refusal, advice, installed_tools, last_resorts

_BYTECODE = b"ML\xefR"
_LONE_CR = re.compile(r"\r(?!\n)")
_MARKER = re.compile(r"^[ \t]*// (?:-----(?!-)|\*\*\* IR Dump ).*", re.MULTILINE)


def load(path: str | os.PathLike[str], *, limits: Limits | None = None) -> ModuleOp:
    """Reads MLIR text or bytecode, a portable artifact, or HLO text. The path "-" is standard input."""
    return parse(*read_file(path), limits=limits)


def read_file(path: str | os.PathLike[str]) -> tuple[str | bytes, str]:
    """The file's text, or its bytes if it is bytecode, and its name for messages."""
    name = os.fspath(path)
    if name.lower().endswith(".onnx"):
        raise ReadError(
            f"{name} is an ONNX model. Import it first: `iree-import-onnx {name} -o model.mlir`, "
            "or the same with torch-mlir-import-onnx"
        )
    try:
        if name == "-":
            return _text_or_bytecode(sys.stdin.buffer.read(), "<stdin>"), "<stdin>"
        with (gzip.open if name.endswith(".gz") else open)(name, "rb") as stream:
            return _text_or_bytecode(stream.read(), name), name
    except (OSError, EOFError, zlib.error) as error:
        raise ReadError(f"cannot read {name}: {getattr(error, 'strerror', None) or error}") from None


def _text_or_bytecode(data: bytes, name: str) -> str | bytes:
    try:
        return data if data.startswith(_BYTECODE) else decode_text(data)
    except UnicodeDecodeError as error:
        raise ReadError(f"{name} is neither MLIR text nor MLIR bytecode ({error})") from None


def parse(data: str | bytes, name: str = "<string>", *, limits: Limits | None = None) -> ModuleOp:
    """As `load`, from memory. Chunks that cannot share one module, such as IR dumps, get a module each."""
    contents = data.removeprefix("\ufeff") if isinstance(data, str) else _text_or_bytecode(bytes(data), name)
    limits = limits or Limits()
    if isinstance(contents, bytes):
        return _read_bytecode(contents, name, limits)
    _refuse_binary(contents, name)
    if is_hlo(contents):
        return _read_hlo(contents, name, limits)
    text = _LONE_CR.sub("\n", contents) if "\r" in contents else contents  # it ends a comment, as in MLIR
    try:
        return read_text(text, name, limits)
    except SourceError:
        if len(chunks := split_chunks(text)) == 1:
            raise
    modules = [module for chunk in chunks if (module := read_text(chunk, name, limits)).ops]
    generic = any(module_note(module, "generic_form") for module in modules)
    return modules[0] if len(modules) == 1 else finished(ModuleOp(modules), Resources(), generic=generic)


def split_chunks(text: str) -> list[str]:
    """The text between `// -----` lines. Blank lines before each chunk keep its line numbers."""
    chunks, lines = [], 0
    for chunk in _MARKER.split(text):
        chunks.append("\n" * lines + chunk)
        lines += chunk.count("\n")
    return chunks


def from_mlir(module: Any, name: str = "<module>", *, limits: Limits | None = None) -> ModuleOp:
    """Takes a module from MLIR's Python bindings, such as JAX's `lowered.compiler_ir()`."""
    printed = module.operation.get_asm(binary=True, print_generic_op_form=True, enable_debug_info=True)
    return read_printed(printed, name, limits or Limits())


def read_printed(printed: bytes, name: str, limits: Limits) -> ModuleOp:
    text, resources = split_resources(decode_text(printed), name)
    return finished(
        real_mlir.GenericParser(text, Source(name, ""), resources.blobs, limits).read(),
        resources,
        generic=True,
    )


def _read_bytecode(data: bytes, name: str, limits: Limits) -> ModuleOp:
    dialects = {dialect for dialect in EXPORTED_DIALECTS if dialect.encode() + b"\0" in data}
    if b"StableHLO_v" in data[:32]:  # the producer's name, in case the rest is cut off
        dialects.add("vhlo")
    reasons = []
    tools = installed_tools(dialects, from_torch=b"torch_tensor" in data)
    for tool in (*tools, *last_resorts(dialects, tools)):
        try:
            return read_printed(tool.to_generic(data), name, limits)
        except Refusal as refusal:
            if not tool.lacks & dialects:
                reasons.append(real_mlir.summary(refusal, tool))
    if reasons:
        raise ReadError(f"{name}: this bytecode is cut short, damaged or from a newer MLIR: {reasons[0]}")
    raise ReadError(f"{name}: no installed reader knows this bytecode: {advice(dialects)}")


def _read_hlo(text: str, name: str, limits: Limits) -> ModuleOp:
    if not JAXLIB.is_installed():
        raise ReadError(f"{name} is HLO text, which jaxlib converts: {advice({'mhlo'})}")
    try:
        return read_printed(JAXLIB.to_generic(text.encode(errors="surrogateescape")), name, limits)
    except Refusal as refusal:
        raise ReadError(f"{name}: {real_mlir.summary(refusal, JAXLIB)}") from None


def _refuse_binary(text: str, name: str) -> None:
    start = text[:256].encode(errors="surrogateescape")
    if b"\0" in start.partition(b"\n")[0] or (start and _BYTECODE.startswith(start)):
        raise ReadError(f"{name} is neither MLIR text nor MLIR bytecode")
