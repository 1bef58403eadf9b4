"""Has real MLIR parse and verify a file, and builds the module from what it prints."""

import re
from collections.abc import Iterator
from typing import Any

from xdsl.dialects import builtin
from xdsl.dialects.builtin import LocationAttr, ModuleOp

from nanpass.errors import LimitError
from nanpass.ir.exact import Blob
from nanpass.ir.locations import STANDARD_INPUT, file_place, noted
from nanpass.ir.ops import children, name_value, op_name
from nanpass.limits import Limits
from nanpass.reader.custom_forms import new_context
from nanpass.reader.parser import ModuleParser, too_deep
from nanpass.reader.source import (
    STRING,
    STRING_OR_COMMENT,
    Diagnostic,
    Source,
    SourceError,
    UnknownSyntax,
    VerifyError,
    closing,
    decode_text,
)
from nanpass.reader.tools import Refusal, Tool

_LOCATION = re.compile(STRING_OR_COMMENT + r"|(?<=[^\s=\[,<(])(\s*+)(?<![\w$.#%@!^])(loc\s*\()(#\w++\))?")
_OUTLINE_END = re.compile(rb' loc\("(?:-|<stdin>)":([0-9]+):([0-9]+)\)$')
_HEADER = re.compile(rf"(?:func|tt)\.func\s+(?:\w+\s+)?@(?:{STRING}|[\w$.-]+)\s*\(")
_ARGUMENT = re.compile(STRING_OR_COMMENT + r"|%([\w$.-]+)")
_DIAGNOSTIC = re.compile(r'(?:"-"|<stdin>):([0-9]+):([0-9]+)\)?: (error|warning|note|remark): (.*)')


class GenericParser(ModuleParser):
    """Reads real MLIR's print, and gives each op its place in the user's file instead of in that print."""

    def __init__(
        self,
        printed: str,
        original: Source,
        blobs: dict[str, Blob],
        limits: Limits,
        places: Iterator[tuple[int, int] | None] | None = None,
    ) -> None:
        super().__init__(new_context(), Source(f"{original.name} (in generic form)", printed), blobs, limits)
        self._original, self._places = original, places

    def placed(self, location: LocationAttr, offset: int) -> LocationAttr:
        place = next(self._places, None) if self._places else None
        if place is None:
            return location
        if type(location) is builtin.FileLineColLoc and (location.line.data, location.column.data) == place:
            made_up = location.filename.data in STANDARD_INPUT  # the file gave the op no location
            location = builtin.UNKNOWN_LOC if made_up else location
        text, offset = self._original.text, self._original.offset(*place)
        if text.startswith("(", offset):  # `stablehlo.reduce` points past its name
            start = max(text.rfind(" ", 0, offset), text.rfind("\n", 0, offset)) + 1
            place = self._original.position(start)
        return noted(location, file_place=(self._original.name, *place))


def read_text(tool: Tool, source: Source, blobs: dict[str, Blob], limits: Limits) -> ModuleOp:
    """MLIR gives an op its place only if it has no location, so the file is also read without those."""
    outline = verify(tool, source, limits)
    try:
        printed = tool.to_generic(_encoded(source.text))
    except Refusal as refusal:
        raise _located(refusal, tool, source) from None
    try:
        module = GenericParser(decode_text(printed), source, blobs, limits, _places(outline)).read()
    except LimitError:
        _refuse_deep_regions(source, limits)
        raise
    _name_arguments(module, source)
    _drop_made_up_locations(module, source)
    return module


def verify(tool: Tool, source: Source, limits: Limits) -> bytes:
    """The outline of a valid file. Without locations, an error names a line of this file."""
    try:
        return tool.to_generic(_encoded(_without_locations(source.text)), outline=True)
    except Refusal as refusal:
        if not str(refusal):
            _refuse_deep_regions(source, limits)
        raise _located(refusal, tool, source) from None


def _refuse_deep_regions(source: Source, limits: Limits) -> None:
    """Finds the place by the braces alone. Depth is the usual reason for a crash: MLIR's parser recurses."""
    depth = 0
    for match in re.finditer(STRING_OR_COMMENT + r"|\bmodule\b|[{}]", source.text):
        depth += (match[0] == "{") - (match[0] == "}") - (match[0] == "module" and depth <= 0)
        if depth > limits.max_region_depth:
            raise too_deep(source, match.start(), limits)


def _name_arguments(module: ModuleOp, source: Source) -> None:
    """MLIR forgets the names of values, but inputs may be keyed by those of a function's arguments."""
    for op in children(module):
        place = file_place(op) if op_name(op) in ("func.func", "tt.func") and op.regions else None
        header = place and _HEADER.match(source.text, source.offset(place.line, place.column))
        if header and (block := op.regions[0].first_block):
            text = source.text[header.end() : closing(source.text, header.end() - 1)]
            names = [name for name in _ARGUMENT.findall(text) if name]
            for argument, name in zip(block.args, names if len(names) == len(block.args) else ()):
                name_value(argument, name)
        elif isinstance(op, ModuleOp):
            _name_arguments(op, source)


def _drop_made_up_locations(module: ModuleOp, source: Source) -> None:
    """MLIR also places block arguments, and a module that it adds, in the text that was piped to it.

    The bindings' `"-":3:17` stays in a file that has locations, where it is printed but names no source.
    """
    has_locations = any(match[2] for match in _LOCATION.finditer(source.text))
    names = {"<stdin>"} if has_locations else set(STANDARD_INPUT)
    names = {name for name in names if f'"{name}":' not in source.text}
    items: list[Any] = [module, *(argument for block in module.walk_blocks() for argument in block.args)]
    for item in items:
        if type(item.location) is builtin.FileLineColLoc and item.location.filename.data in names:
            place = getattr(item.location, "file_place", None)
            item.location = noted(builtin.UNKNOWN_LOC, file_place=place) if place else builtin.UNKNOWN_LOC


def _encoded(text: str) -> bytes:
    if "expected-" in text:  # `mlir-opt` 22 complains of unmet `expected-error` comments even unasked
        text = re.sub(STRING_OR_COMMENT, lambda match: "" if match[0][0] == "/" else match[0], text)
    return text.encode(errors="surrogateescape")


def _without_locations(text: str) -> str:
    parts: list[str] = []
    offset = 0
    for match in _LOCATION.finditer(text):
        if match[2] and match.start() >= offset:
            end = match.end() if match[3] else closing(text, match.end(2) - 1) or match.start(2)
            parts += text[offset : match.start(2)], re.sub(r"[^\n]", " ", text[match.start(2) : end])
            offset = end
    return "".join([*parts, text[offset:]])


def _places(outline: bytes) -> Iterator[tuple[int, int] | None]:
    """One for each op, in the order in which the ops end."""
    for line in outline.splitlines():
        if line.endswith(b")") and not line.startswith((b"#", b"!")):
            match = _OUTLINE_END.search(line, max(line.rfind(b" loc("), 0))
            yield (int(match[1]), int(match[2])) if match and match[1] != b"0" else None


def _located(refusal: Refusal, tool: Tool, source: Source) -> SourceError:
    found = list(_DIAGNOSTIC.finditer(str(refusal)))
    match = next((item for item in found if item[3] == "error"), None)
    if match is None or match[1] == "0":
        return SourceError(f"{source.name}: {summary(refusal, tool)}")
    kind: type[SourceError] = SourceError
    if re.match(r"Dialect `\w+' not found", match[4]):
        kind = UnknownSyntax
    elif "see current operation" in str(refusal):
        kind = VerifyError
    error = source.error(int(match[1]), int(match[2]), match[4].strip(), kind)
    error.diagnostics = [Diagnostic(item[3], int(item[1]) or None, item[4].strip()) for item in found]
    return error


def summary(refusal: Refusal, tool: Tool) -> str:
    """The first line of a tool's complaint, without a position that means nothing to the user."""
    first = str(refusal).strip().partition("\n")[0]
    return (
        re.sub(r"^(?:loc\(.*?\)|\S+:[0-9]+): (?:error: )?", "", first) or f"{tool.name} crashed on this file"
    )
