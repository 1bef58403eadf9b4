"""Picks the reader for a file."""

import codecs
import os
import re
import sys
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from nanpass.errors import ReadError
from nanpass.ir.locations import Place, file_place, module_note, noted
from nanpass.limits import Limits
from nanpass.reader import real_mlir
from nanpass.reader.custom_forms import new_context
from nanpass.reader.parser import ModuleParser
from nanpass.reader.resources import Resources, split_resources
from nanpass.reader.source import Source, SourceError, UnknownSyntax, VerifyError
from nanpass.reader.tools import STABLEHLO_DIALECTS, Refusal, Tool, advice, installed_tools
from nanpass.reader.verifier import first_fault

_BYTECODE = b"ML\xefR"
_OP_DIALECT = re.compile(r'^[ \t]*+(?:%[^=\n]{1,400}+=[ \t]*+)?("?)([A-Za-z_]\w*+)\.\w', re.MULTILINE)
_GENERIC_START = re.compile(r'(?:\s++|//[^\n]*+|[#!][^\n]*+)*+(?:%[^=\n]++=\s*+)?"')
_MARKER = re.compile(rb"^[ \t]*// -----[ \t]*(?=\r?$)", re.MULTILINE)
_ANY_MARKER = re.compile(rb"^[ \t]*// (?:-----|\*\*\* IR Dump ).*", re.MULTILINE)
_EXPORTED_DIALECTS = STABLEHLO_DIALECTS | {"tosa", "linalg", "torch"}
# With none of these, a file does not wait for real MLIR to start unless xDSL fails on it.
_NOT_PLAIN = _EXPORTED_DIALECTS | {"memref", "affine", "vector", "complex", "bufferization", "llvm"}


def load(path: str | os.PathLike[str], *, limits: Limits | None = None) -> ModuleOp:
    """Reads MLIR text, bytecode or a StableHLO portable artifact. The path "-" is standard input."""
    return parse(*read_file(path), limits=limits)


def read_file(path: str | os.PathLike[str]) -> tuple[bytes, str]:
    """The contents, and the name for messages."""
    name = os.fspath(path)
    try:
        if name == "-":
            return sys.stdin.buffer.read(), "<stdin>"
        with open(name, "rb") as stream:
            return stream.read(), name
    except OSError as error:
        raise ReadError(f"cannot read {name}: {error.strerror}") from None


def parse(data: str | bytes, name: str = "<string>", *, limits: Limits | None = None) -> ModuleOp:
    """As `load`, from memory. Chunks that cannot share one module, such as IR dumps, get a module each."""
    data = data.encode(errors="surrogateescape") if isinstance(data, str) else bytes(data)
    limits = limits or Limits()
    if data.startswith(_BYTECODE):
        return _read_bytecode(data, name, limits)
    try:
        return _read_text(data, name, limits)
    except SourceError:
        if len(chunks := split_chunks(data, _ANY_MARKER)) == 1:
            raise
    modules = [module for chunk in chunks if (module := _read_text(chunk, name, limits)).ops]
    generic = any(module_note(module, "generic_form") for module in modules)
    return modules[0] if len(modules) == 1 else _finished(ModuleOp(modules), Resources(), generic=generic)


def split_chunks(data: bytes, marker: re.Pattern[bytes] = _MARKER) -> list[bytes]:
    """The text between `// -----` lines. Blank lines before each chunk keep its line numbers."""
    chunks, lines = [], 0
    for chunk in [data] if data.startswith(_BYTECODE) else marker.split(data.removeprefix(codecs.BOM_UTF8)):
        chunks.append(b"\n" * lines + chunk)
        lines += chunk.count(b"\n")
    return chunks


def from_mlir(module: Any, name: str = "<module>", *, limits: Limits | None = None) -> ModuleOp:
    """Takes a module from MLIR's Python bindings, such as JAX's `lowered.compiler_ir()`."""
    printed = module.operation.get_asm(binary=True, print_generic_op_form=True, enable_debug_info=True)
    return _read_printed(printed, name, limits or Limits())


def _read_printed(printed: bytes, name: str, limits: Limits) -> ModuleOp:
    text, resources = split_resources(printed, name)
    return _finished(
        real_mlir.GenericParser(text, name, resources.blobs, limits).read(), resources, generic=True
    )


def _read_bytecode(data: bytes, name: str, limits: Limits) -> ModuleOp:
    dialects = {dialect for dialect in _EXPORTED_DIALECTS if dialect.encode() + b"\0" in data}
    if b"StableHLO_v" in data[:32]:
        dialects.add("vhlo")
    reasons = []
    for tool in _worth_asking(installed_tools(dialects, from_torch=True), dialects):
        try:
            return _read_printed(tool.to_generic(data), name, limits)
        except Refusal as refusal:
            if not tool.lacks & dialects:
                reasons.append(real_mlir.summary(refusal, tool))
    if reasons:
        raise ReadError(f"{name}: this bytecode is cut short, damaged or from a newer MLIR: {reasons[0]}")
    raise ReadError(f"{name}: no installed reader knows this bytecode: {advice(dialects)}")


def _worth_asking(tools: list[Tool], dialects: set[str]) -> list[Tool]:
    """A tool takes the generic ops of a dialect that it lacks on trust, so it must not overrule one that has it."""
    return [tool for tool in tools if not tool.lacks & dialects] or tools


def _read_text(data: bytes, name: str, limits: Limits) -> ModuleOp:
    _refuse_binary(data, name)
    text, resources = split_resources(data, name)
    source = Source(name, text)
    uses = set(_OP_DIALECT.findall(text))
    dialects = {dialect for _, dialect in uses}
    custom = {dialect for quote, dialect in uses if not quote}
    if "nanpass" in custom:
        return _read_with_nanpass_syntax(source, resources, limits)
    wholly_generic = bool(uses) and not custom and _GENERIC_START.match(text) is not None
    own_error = None
    if dialects.isdisjoint(_NOT_PLAIN) and not wholly_generic:
        try:
            return _read_alone(source, resources, limits)
        except SourceError as error:
            own_error = error
    errors: list[SourceError] = []
    for tool in _worth_asking(installed_tools(dialects, from_torch="torch" in text), dialects):
        try:
            if not wholly_generic:
                return _finished(
                    real_mlir.read_text(tool, source, resources.blobs, limits), resources, generic=True
                )
            real_mlir.verify(tool, source, limits)
            errors.clear()
            break
        except SourceError as error:
            if not tool.lacks & dialects:
                errors.append(error)
    if errors:
        raise _most_telling(errors)
    try:
        if own_error is not None:
            raise own_error
        return _read_alone(source, resources, limits)
    except SourceError as error:
        raise _with_advice(error, source, custom) from None


def _most_telling(errors: list[SourceError]) -> SourceError:
    """The error of the reader that knows the dialect and, of those, got furthest."""
    return max(errors, key=lambda error: (not isinstance(error, UnknownSyntax), error.position))


def _with_advice(error: SourceError, source: Source, dialects: set[str]) -> SourceError:
    """No real MLIR could be asked, and xDSL refuses some right files."""
    if isinstance(error, UnknownSyntax):
        where = f"{source.name}:{error.position[0]}:{error.position[1]}"
        return UnknownSyntax(f"{where}: no installed reader knows {error.reason}: {advice(dialects)}")
    if dialects:
        error.args = (f"{error}\nIf the file is right, real MLIR will read it: {advice(dialects)}",)
    return error


def _read_with_nanpass_syntax(source: Source, resources: Resources, limits: Limits) -> ModuleOp:
    try:
        return _read_alone(source, resources, limits)
    except UnknownSyntax as error:
        reason = (
            f"this file mixes custom syntaxes that no one reader knows: nanpass's own, and {error.reason}; "
            "write either one in generic form"
        )
        raise source.error(*error.position, reason) from None


def _refuse_binary(data: bytes, name: str) -> None:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise ReadError(f"{name} is UTF-16; save it as UTF-8")
    if b"\0" in data[:256].partition(b"\n")[0] or (data and _BYTECODE.startswith(data)):
        raise ReadError(f"{name} is neither MLIR text nor MLIR bytecode")


def _read_alone(source: Source, resources: Resources, limits: Limits) -> ModuleOp:
    parser = ModuleParser(new_context(), source, resources.blobs, limits)
    module = parser.read()
    if fault := first_fault(module):
        place = file_place(fault[0]) or Place(source.name, 1, 1)
        raise source.error(place.line, place.column, fault[1], VerifyError)
    return _finished(module, resources, generic=not parser.saw_custom_syntax and bool(module.ops))


def _finished(module: ModuleOp, resources: Resources, *, generic: bool) -> ModuleOp:
    module.location = noted(module.location, generic_form=generic, other_resources=resources.others)
    return module
