"""Has real MLIR parse and verify a file, and builds the module from what it prints."""

import re
from collections.abc import Iterator

from xdsl.dialects import builtin
from xdsl.dialects.builtin import LocationAttr, ModuleOp

from nanpass.errors import ReadError
from nanpass.ir.exact import Blob
from nanpass.ir.locations import noted
from nanpass.limits import Limits
from nanpass.reader.custom_forms import new_context
from nanpass.reader.parser import ModuleParser
from nanpass.reader.resources import decode_text
from nanpass.reader.source import STRING_OR_COMMENT, Source, SourceError, VerifyError, closing
from nanpass.reader.tools import Refusal, Tool

_LOCATION = re.compile(STRING_OR_COMMENT + r"|(?<=[^\s=\[,<(])(\s*+)(?<![\w$.#%@!^])(loc\s*\()(#\w++\))?")
_OWN_NAMES = ("-", "<stdin>")
_OUTLINE_END = re.compile(rb' loc\("(?:-|<stdin>)":([0-9]+):([0-9]+)\)$')
_DIAGNOSTIC = re.compile(r'(?:"-"|<stdin>):([0-9]+):([0-9]+)\)?: (?:error: )?(.*)')


class GenericParser(ModuleParser):
    """Reads real MLIR's print, and gives each op its place in the user's file instead of in that print."""

    def __init__(
        self,
        printed: Source,
        blobs: dict[str, Blob],
        limits: Limits,
        places: Iterator[tuple[int, int] | None] | None = None,
    ) -> None:
        super().__init__(new_context(), printed, blobs, limits)
        self._places = places

    def placed(self, location: LocationAttr, offset: int) -> LocationAttr:
        place = next(self._places, None) if self._places else None
        if place is None:
            return location
        if type(location) is builtin.FileLineColLoc and location.filename.data in _OWN_NAMES:
            if (location.line.data, location.column.data) == place:  # the file gave it no location
                location = builtin.UNKNOWN_LOC
        return noted(location, file_place=(self.source.name, *place))


def read_text(tool: Tool, source: Source, blobs: dict[str, Blob], limits: Limits) -> ModuleOp:
    """MLIR gives an op its place only if it has no location, so the file is also read without those."""
    bare = _without_locations(source.text)
    try:
        outline = tool.to_generic(_encoded(bare), outline=True)
        printed = tool.to_generic(_encoded(source.text))
    except Refusal as refusal:
        raise _located(refusal, tool, source) from None
    generic = Source(source.name, decode_text(printed))
    return GenericParser(generic, blobs, limits, _places(outline)).read()


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _without_locations(text: str) -> str:
    parts, offset = [], 0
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


def _located(refusal: Refusal, tool: Tool, source: Source) -> ReadError:
    match = _DIAGNOSTIC.search(str(refusal))
    if match is None:
        reason = str(refusal).strip().partition("\n")[0] or f"{tool.name} crashed while reading this file"
        return SourceError(f"{source.name}: {reason}", reason=reason)
    kind = VerifyError if re.match(r"'[\w.]+' op ", match[3]) else SourceError
    return source.error(int(match[1]), int(match[2]), match[3], kind)
