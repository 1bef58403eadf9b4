"""Takes the weights out of a file before any parser sees it, and decodes each blob once. Writes them back."""

import binascii
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import IO, Any

from nanpass.ir.exact import Blob
from nanpass.reader.source import STRING, STRING_OR_COMMENT, Source, name_or_quote, unquote

_START = re.compile(STRING_OR_COMMENT + r"|(\{-#)")
_SKIP = r"(?:[\s,]++|//[^\n]*+)*+"
_ENTRY = re.compile(_SKIP + rf'(?:(#-\}})|(\}})|([\w$.-]++|{STRING})\s*+:\s*+(\{{|"|true|false))', re.ASCII)
_STRING = re.compile(STRING)
_INLINE = 'dense<"0x'
_LONG = 1 << 14
_HEX_STEP = 1 << 18
_CONSTANT = re.compile(
    r'\s*%[\w$.-]+ = "?(?:stablehlo\.constant|arith\.constant|tosa\.const)(?: |"\(\) <\{values? = )'
)
_WEIGHTS = ("dialect_resources", "builtin")


@dataclass
class Resources:
    blobs: dict[str, Blob] = field(default_factory=dict)
    others: dict[tuple[str, ...], str] = field(default_factory=dict)
    """Entries that are not weights, such as a reproducer's pipeline: their text, by path."""


def split_resources(text: str, name: str) -> tuple[str, Resources]:
    """The text with each `{-# ... #-}` section blank, and what those held."""
    resources, offset = Resources(), 0
    parts: list[str] = []
    while (start := _find_section(text, offset)) is not None:
        parts += _without_long_constants(text, offset, start, resources)
        try:
            offset, lines = _read_section(text, start, resources)
        except _Malformed as error:
            at, reason = error.args
            line = text.rfind("\n", 0, at) + 1
            excerpt = Source(name, "\n" * text.count("\n", 0, line) + text[line : at + 100])
            raise excerpt.error(text.count("\n", 0, line) + 1, at - line + 1, reason) from None
        parts.append("\n" * lines)
    return "".join([*parts, *_without_long_constants(text, offset, len(text), resources)]), resources


def _without_long_constants(text: str, start: int, end: int, resources: Resources) -> Iterator[str]:
    """JAX writes weights in place. Each becomes a resource for now, and the parser puts it back."""
    offset = start
    while (found := text.find(_INLINE, offset, end)) >= 0:
        digits = found + len(_INLINE)
        offset = max(text.find('"', digits, end), digits)
        if offset - digits < _LONG or not _CONSTANT.fullmatch(text, text.rfind("\n", 0, found) + 1, found):
            continue
        name = f"nanpass.inline.{len(resources.blobs)}"
        with suppress(ValueError):  # the parser says what is wrong
            resources.blobs[name] = Blob(_from_hex(text, digits, offset), inline=True)
            yield from (text[start:found], f"dense_resource<{name}")
            start = offset + 1
    yield text[start:end]


class _Malformed(Exception):
    """The offset and the reason."""


def _find_section(text: str, offset: int) -> int | None:
    while (found := text.find("{-#", offset)) >= 0:
        line = max(offset, text.rfind("\n", 0, found) + 1)
        for match in _START.finditer(text, line):
            if match[1]:
                return match.start()
            if match.end() > found:  # it was in this string or comment
                offset = match.end()
                break
    return None


def _read_section(text: str, start: int, resources: Resources) -> tuple[int, int]:
    """The section's end, and its number of line breaks."""
    path: list[str] = []
    offset, lines = start + 3, 0
    while entry := _ENTRY.match(text, offset):
        offset, lines = entry.end(), lines + entry[0].count("\n")
        if entry[1] and not path:
            return offset, lines
        if entry[1] or (entry[2] and not path):
            break
        if entry[2]:
            path.pop()
            continue
        key = entry[3]
        key = unquote(key).decode(errors="surrogateescape") if key.startswith('"') else key
        if entry[4] == "{":
            path.append(key)
        elif len(path) != 2:
            break
        elif tuple(path) == _WEIGHTS:
            resources.blobs[key], offset = _read_blob(text, entry.start(4), key)
        else:
            if string := _STRING.match(text, entry.start(4)):
                offset = string.end()
            resources.others[(*path, key)] = text[entry.start(4) : offset]
    raise _Malformed(offset, "the resource section is cut short or malformed")


def _read_blob(text: str, start: int, key: str) -> tuple[Blob, int]:
    end = text.find('"', start + 1)
    if end < 0:
        raise _Malformed(start, f"the file ends inside the weights `{key}`")
    try:
        if not text.startswith('"0x', start) or end < start + 11:
            raise ValueError
        alignment = int.from_bytes(binascii.a2b_hex(text[start + 3 : start + 11]), "little")
        return Blob(_from_hex(text, start + 11, end), alignment), end + 1
    except ValueError:
        raise _Malformed(start, f"the weights `{key}` are not a hex string") from None


def _from_hex(text: str, start: int, end: int) -> bytes:
    """A piece at a time, since one slice would copy up to gigabytes of text."""
    data = io.BytesIO()
    for offset in range(start, end, _HEX_STEP):
        data.write(binascii.a2b_hex(text[offset : min(offset + _HEX_STEP, end)]))
    return data.getvalue()


def write_resources(stream: IO[str], blobs: dict[str, Blob], others: dict[tuple[str, ...], str]) -> None:
    tree: dict[str, Any] = {}
    weights: dict[tuple[str, ...], Blob] = {
        (*_WEIGHTS, name): blob for name, blob in blobs.items() if blob.data is not None
    }
    for (section, group, name), value in {**weights, **others}.items():
        tree.setdefault(section, {}).setdefault(group, {})[name] = value
    if tree:
        stream.write("\n{-#")
        _write_entries(stream, tree, "\n  ")
        stream.write("\n#-}\n")


def _write_entries(stream: IO[str], entries: dict[str, Any], indent: str) -> None:
    for index, (key, value) in enumerate(entries.items()):
        stream.write(f"{',' if index else ''}{indent}{name_or_quote(key)}: ")
        if isinstance(value, dict):
            stream.write("{")
            _write_entries(stream, value, indent + "  ")
            stream.write(indent + "}")
        elif isinstance(value, Blob) and value.data is not None:
            stream.write('"0x' + value.alignment.to_bytes(4, "little").hex().upper())
            for start in range(0, len(value.data), _HEX_STEP):
                stream.write(value.data[start : start + _HEX_STEP].hex().upper())
            stream.write('"')
        else:
            stream.write(value)
