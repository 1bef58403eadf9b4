"""Picks the reader for a text file: xDSL alone where that is enough, else real MLIR."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from xdsl.dialects.builtin import ModuleOp

from nanpass.ir.locations import Place, file_place, noted
from nanpass.limits import Limits
from nanpass.reader import real_mlir
from nanpass.reader.custom_forms import new_context
from nanpass.reader.parser import ModuleParser
from nanpass.reader.resources import Resources, split_resources
from nanpass.reader.source import STRING_OR_COMMENT, Source, SourceError, UnknownSyntax, VerifyError
from nanpass.reader.tools import EXPORTED_DIALECTS, Tool, advice, installed_tools, last_resorts, no_tool_knows
from nanpass.reader.verifier import first_violation

_Answer = TypeVar("_Answer")
_OP_DIALECT = re.compile(r'^[ \t]*+(?:%[^=\n]{1,400}+=[ \t]*+)?("?)([A-Za-z_]\w*+)\.\w', re.MULTILINE)
_GENERIC_START = re.compile(r'(?:\s++|//[^\n]*+|[#!][^\n]*+)*+(?:%[^=\n]++=\s*+)?"')
# With none of these, a file does not wait for real MLIR to start unless xDSL fails on it.
_NOT_PLAIN = EXPORTED_DIALECTS | {"memref", "affine", "vector", "complex", "bufferization", "llvm", "tt"}
_MIXED = "the file mixes custom syntaxes that no one reader knows"


def read_text(whole: str, name: str, limits: Limits) -> ModuleOp:
    text, resources = split_resources(whole, name)
    source = Source(name, text)
    uses = set(_OP_DIALECT.findall(text))
    dialects = {dialect for _, dialect in uses}
    custom = {dialect for quote, dialect in uses if not quote}
    if "nanpass" in custom:
        return _read_with_nanpass_syntax(source, resources, limits)
    if uses and not custom and _GENERIC_START.match(text):
        # Real MLIR only verifies here: its print could respell what another version wrote.
        if "tt" not in dialects:  # Triton refuses other dialects, and its own ops of another release
            _ask_real_mlir(lambda tool: real_mlir.verify(tool, source, limits), source, dialects)
    else:
        if dialects.isdisjoint(_NOT_PLAIN):
            with suppress(SourceError):
                return _read_alone(source, resources, limits)
        try:
            module = _ask_real_mlir(
                lambda tool: real_mlir.read_text(tool, source, resources.blobs, limits), source, dialects
            )
        except UnknownSyntax:
            if "nanpass." in re.sub(STRING_OR_COMMENT, "", text):  # not at the start of a line
                return _read_with_nanpass_syntax(source, resources, limits)
            raise
        if module is not None:
            return finished(
                _verified(module, source) if '"nanpass.' in text else module, resources, generic=True
            )
    try:
        return _read_alone(source, resources, limits)
    except SourceError as error:
        raise _with_advice(error, source, dialects, custom) from None


def _ask_real_mlir(ask: Callable[[Tool], _Answer], source: Source, dialects: set[str]) -> _Answer | None:
    """The first answer. None if no installed tool knows the dialects."""
    errors = []
    tools = installed_tools(dialects, from_torch="<torch_tensor" in source.text)
    for tool in tools:
        try:
            return ask(tool)
        except SourceError as error:
            if not tool.lacks & dialects:
                errors.append(error)
    if errors and not any(isinstance(error, VerifyError) for error in errors):
        for tool in last_resorts(dialects, tools):
            try:
                return ask(tool)
            except SourceError as error:
                if all(error.position > other.position for other in errors):
                    errors.append(error)
    if errors:
        raise _most_telling(errors)
    return None


def _most_telling(errors: list[SourceError]) -> SourceError:
    """The error of the reader that knows the dialect and, of those, got furthest."""
    return max(errors, key=lambda error: (not isinstance(error, UnknownSyntax), error.position))


def _with_advice(error: SourceError, source: Source, dialects: set[str], custom: set[str]) -> SourceError:
    """No real MLIR could be asked, and xDSL refuses some right files."""
    if no_tool_knows(custom):
        mixed = ", ".join(sorted(custom & _NOT_PLAIN))
        return SourceError(f"{source.name}: {_MIXED} ({mixed}); write all but one in generic form")
    where = f"{source.name}:{error.position[0]}:{error.position[1]}"
    if "tt" in custom:
        return UnknownSyntax(f"{where}: this is Triton's IR, which only Triton reads: {advice(dialects)}")
    if isinstance(error, UnknownSyntax):
        return UnknownSyntax(f"{where}: no installed reader knows {error.reason}: {advice(dialects)}")
    if custom & EXPORTED_DIALECTS:  # an exporter's file is most likely right
        reason = error.reason.partition("\n")[0]
        return type(error)(
            f"{where}: xDSL cannot read this ({reason}), so it needs real MLIR: {advice(dialects)}"
        )
    if custom:
        error.args = (f"{error}\nIf the file is right, real MLIR will read it: {advice(dialects)}",)
    return error


def _read_with_nanpass_syntax(source: Source, resources: Resources, limits: Limits) -> ModuleOp:
    try:
        return _read_alone(source, resources, limits)
    except UnknownSyntax as error:
        reason = f"{_MIXED}: nanpass's own, and {error.reason}; write either one in generic form"
        raise source.error(*error.position, reason) from None
    except SourceError as error:
        line = source.text[source.offset(error.position[0], 1) : source.offset(*error.position) + 40]
        if (use := _OP_DIALECT.match(line)) and not use[1] and use[2] not in ("nanpass", "func"):
            error.args = (f"{error}\nIf this op is right, {_MIXED}: write the op in generic form.",)
        raise


def _read_alone(source: Source, resources: Resources, limits: Limits) -> ModuleOp:
    parser = ModuleParser(new_context(), source, resources.blobs, limits)
    module = _verified(parser.read(), source)
    return finished(module, resources, generic=not parser.saw_custom_syntax and bool(module.ops))


def _verified(module: ModuleOp, source: Source) -> ModuleOp:
    if violation := first_violation(module):
        place = file_place(violation[0]) or Place(source.name, 1, 1)
        raise source.error(place.line, place.column, violation[1], VerifyError)
    return module


def finished(module: ModuleOp, resources: Resources, *, generic: bool) -> ModuleOp:
    module.location = noted(module.location, generic_form=generic, other_resources=resources.others)
    return module
