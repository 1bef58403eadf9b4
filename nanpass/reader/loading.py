"""Picks the reader for a file."""

import os
import re
import sys
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from nanpass.errors import ReadError
from nanpass.ir.locations import file_place, noted
from nanpass.limits import Limits
from nanpass.reader import real_mlir
from nanpass.reader.custom_forms import PLAIN_DIALECTS, new_context
from nanpass.reader.parser import ModuleParser
from nanpass.reader.resources import Resources, split_resources
from nanpass.reader.source import Source, SourceError, VerifyError
from nanpass.reader.tools import Refusal, installed_tools
from nanpass.reader.verifier import first_fault

_BYTECODE = b"ML\xefR"
_OP_DIALECT = re.compile(r'^[ \t]*+(?:%[^=\n]{1,400}+=[ \t]*+)?("?)([A-Za-z_]\w*+)\.\w', re.MULTILINE)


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
    limits = limits or Limits()
    data = data.encode(errors="surrogateescape") if isinstance(data, str) else bytes(data)
    if data.startswith(_BYTECODE):
        return _read_bytecode(data, name, limits)
    text, resources = split_resources(data, name)
    return _read_text(Source(name, text), resources, limits)


def from_mlir(module: Any, name: str = "<module>", *, limits: Limits | None = None) -> ModuleOp:
    """Takes a module from MLIR's Python bindings, such as JAX's `lowered.compiler_ir()`, with no parse by MLIR."""
    printed = module.operation.get_asm(binary=True, print_generic_op_form=True, enable_debug_info=True)
    return _read_printed(printed, name, limits or Limits())


def _read_printed(printed: bytes, name: str, limits: Limits) -> ModuleOp:
    text, resources = split_resources(printed, name)
    module = real_mlir.GenericParser(Source(name, text), resources.blobs, limits).read()
    return _finished(module, resources, generic=True)


def _read_bytecode(data: bytes, name: str, limits: Limits) -> ModuleOp:
    for tool in installed_tools({"stablehlo"} if b"hlo\0" in data else ()):
        try:
            return _read_printed(tool.to_generic(data), name, limits)
        except Refusal:
            continue
    raise ReadError(f"{name}: cannot read this bytecode")


def _read_text(source: Source, resources: Resources, limits: Limits) -> ModuleOp:
    uses = set(_OP_DIALECT.findall(source.text))
    dialects = {dialect for _, dialect in uses}
    if ("", "nanpass") in uses:
        return _read_alone(source, resources, limits)
    errors = []
    if dialects <= PLAIN_DIALECTS:
        try:
            return _read_alone(source, resources, limits)
        except SourceError:
            pass
    for tool in installed_tools(dialects):
        try:
            return _finished(
                real_mlir.read_text(tool, source, resources.blobs, limits), resources, generic=True
            )
        except SourceError as error:
            errors.append(error)
    if errors:
        raise max(errors, key=lambda error: error.position)
    return _read_alone(source, resources, limits)


def _read_alone(source: Source, resources: Resources, limits: Limits) -> ModuleOp:
    parser = ModuleParser(new_context(), source, resources.blobs, limits)
    module = parser.read()
    if fault := first_fault(module):
        place = file_place(fault[0])
        raise source.error(*((place.line, place.column) if place else (1, 1)), fault[1], VerifyError)
    return _finished(module, resources, generic=not parser.saw_custom_syntax and bool(module.ops))


def _finished(module: ModuleOp, resources: Resources, *, generic: bool) -> ModuleOp:
    module.location = noted(module.location, generic_form=generic, other_resources=resources.others)
    return module
