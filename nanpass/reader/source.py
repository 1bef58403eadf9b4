"""The text of one file, and errors that point into it."""

import json
import re
import unicodedata
from bisect import bisect_right
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from nanpass.errors import ReadError

STRING = r'"(?:[^"\\\n]++|\\.)*+"'
STRING_OR_COMMENT = STRING + r"|//[^\n]*+"
_BRACKET = re.compile(STRING_OR_COMMENT + r"|->|[<>]=|[<(\[{}\])>]")
_NEEDS_ESCAPE = re.compile(r"[^ !#-\[\]-~]")
_BARE_NAME = re.compile(r"[A-Za-z_][\w$.]*", re.ASCII)
_CONTEXT = 60  # characters shown on each side of a caret


def decode_text(data: bytes) -> str:
    """UTF-8 or UTF-16, with or without a byte-order mark. A byte that is no UTF-8 is kept as it is."""
    return data.decode(json.detect_encoding(data), "surrogateescape")


class Diagnostic(NamedTuple):
    severity: str
    line: int | None
    message: str


class SourceError(ReadError):
    """A fault at a known line and column."""

    def __init__(self, message: str, position: tuple[int, int] = (0, 0), reason: str = "") -> None:
        super().__init__(message)
        self.position, self.reason = position, reason
        self.diagnostics: list[Diagnostic] = []
        """All that real MLIR said, this fault included."""


class UnknownSyntax(SourceError):
    """The reader does not know an op's custom form. The file may well be right."""


class VerifyError(SourceError):
    """The syntax is right, but an op breaks its own rules."""


@dataclass(frozen=True)
class Source:
    name: str
    text: str

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(match.end() for match in re.finditer("\n", self.text))]

    def position(self, offset: int) -> tuple[int, int]:
        """Line and column, from 1."""
        line = bisect_right(self._line_starts, offset)
        return line, offset - self._line_starts[line - 1] + 1

    def offset(self, line: int, column: int) -> int:
        return self._line_starts[min(max(line, 1), len(self._line_starts)) - 1] + max(column, 1) - 1

    def error_at(self, offset: int, reason: str) -> SourceError:
        return self.error(*self.position(min(offset, len(self.text.rstrip()))), reason)

    def error(
        self, line: int, column: int, reason: str, kind: type[SourceError] = SourceError
    ) -> SourceError:
        start, caret = self.offset(line, 1), self.offset(line, column)
        before = self.text[max(start, caret - _CONTEXT) : caret]
        if caret - _CONTEXT > start:
            before = "..." + before
        after = self.text[caret : caret + _CONTEXT + 1].partition("\n")[0].rstrip("\r")
        if len(after) > _CONTEXT:
            after = after[:_CONTEXT] + "..."
        indent = re.sub(r"[^\t]", " ", before)
        if after[:1].isspace() and not after[:1].isascii():  # it looks like any other space
            reason += f" (there is a {unicodedata.name(after[0], 'control character').lower()} here)"
        if len(reason) > 1000:
            reason = reason[:1000] + "..."
        return kind(
            f"{self.name}:{line}:{column}: {reason}\n  {before}{after}\n  {indent}^", (line, column), reason
        )


def closing(text: str, opening: int) -> int | None:
    """The offset after the bracket that closes the one at `opening`."""
    depth = 0
    for match in _BRACKET.finditer(text, opening):
        if match[0] in ("<", "(", "[", "{"):
            depth += 1
        elif match[0] in (">", ")", "]", "}"):
            depth -= 1
            if depth <= 0:
                return match.end()
    return None


def unquote(literal: str) -> bytes:
    """The bytes of a string literal."""
    escapes = {b"n": b"\n", b"t": b"\t", b'"': b'"', b"\\": b"\\"}
    body = literal[1:-1].encode(errors="surrogateescape")
    return re.sub(rb'\\([0-9A-Fa-f]{2}|[nt"\\])', lambda m: escapes.get(m[1]) or bytes([int(m[1], 16)]), body)


def quote(data: str | bytes) -> str:
    """A string literal in printable ASCII, as MLIR writes it."""
    if isinstance(data, str):
        if not _NEEDS_ESCAPE.search(data):
            return f'"{data}"'
        data = data.encode(errors="surrogateescape")
    escaped = re.sub(rb'[^ -~]|["\\]', lambda m: b"\\\\" if m[0] == b"\\" else b"\\%02X" % m[0][0], data)
    return f'"{escaped.decode()}"'


def name_or_quote(name: str) -> str:
    return name if _BARE_NAME.fullmatch(name) else quote(name)
