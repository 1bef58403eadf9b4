"""Reads every form of location, and aliases that are defined after their use."""

import re
from functools import lru_cache
from typing import Any

from xdsl.context import Context
from xdsl.dialects import builtin
from xdsl.dialects.builtin import LocationAttr
from xdsl.ir import Attribute
from xdsl.utils.mlir_lexer import MLIRTokenKind

from nanpass.ir.exact import Blob, FileRangeLoc
from nanpass.ir.locations import noted
from nanpass.ir.shortcuts import new_attribute
from nanpass.reader.attribute_parser import AttributeParser
from nanpass.reader.source import STRING_OR_COMMENT, Source, unquote

_DEFINITION = re.compile(STRING_OR_COMMENT + r"|(#[A-Za-z_][\w$-]*+)\s*+=(?!=)")
_NONE = builtin.NoneAttr()
# Nearly all of an export's locations have one of these forms, which need no lexer.
_USUAL = re.compile(
    r'loc\((?:(?P<alias>#\w++)|callsite\((?P<callee>#\w++) at (?P<caller>#\w++)\)|"(?P<name>[ !#-\[\]-~]*+)"'
    r"(?:\((?P<child>#\w++)\)|:(?P<line>[0-9]{1,9}):(?P<column>[0-9]{1,9})"
    r"(?: to (?P<end_line>[0-9]{1,9})?:(?P<end_column>[0-9]{1,9}))?)?)\)"
)
_USUAL_DEFINITION = re.compile(rf"(?P<defined>#[A-Za-z_]\w*+) = {_USUAL.pattern}\s*+", re.ASCII)
_string, _integer = lru_cache(1024)(builtin.StringAttr), lru_cache(4096)(builtin.IntAttr)


class LocationParser(AttributeParser):
    def __init__(self, context: Context, source: Source, blobs: dict[str, Blob]) -> None:
        super().__init__(context, source, blobs)
        self._read_ahead: dict[int, int] | None = None
        """Where each definition that was read before its turn starts and ends."""
        self._unread: dict[str, int] = {}

    def parse_optional_location(self) -> LocationAttr | None:
        match = _USUAL.match(self.text, self.pos)
        if match is None:
            return super().parse_optional_location()
        location = self._usual_location(match)
        self._resume_from(match.end())
        return location

    def placed(self, location: LocationAttr, offset: int) -> LocationAttr:
        return noted(location, file_place=(self.source.name, *self.source.position(offset)))

    def location_at(self, offset: int) -> tuple[LocationAttr, int]:
        """The `loc(...)` that starts there, and its end."""
        if match := _USUAL.match(self.text, offset):
            return self._usual_location(match), match.end()
        self._resume_from(offset)
        return self.expect(self.parse_optional_location, "expected a location"), self.pos

    def _usual_location(self, match: re.Match[str]) -> LocationAttr:
        if match["alias"]:
            return self._alias_in(match, "alias")
        if match["callee"]:
            callee, caller = self._alias_in(match, "callee"), self._alias_in(match, "caller")
            return new_attribute(builtin.CallSiteLoc, callee=callee, caller=caller)
        name = _string(match["name"])
        if match["line"] is None:
            child = self._alias_in(match, "child") if match["child"] else _NONE
            return new_attribute(builtin.NameLoc, desc=name, location=child)
        line, column = int(match["line"]), int(match["column"])
        end = (int(match["end_line"] or line), int(match["end_column"])) if match["end_column"] else None
        return _file_location(name, line, column, end)

    def _alias_in(self, match: re.Match[str], group: str) -> LocationAttr:
        return self.location_alias(match[group], match.start(group))

    def _parse_location(self) -> LocationAttr:
        token = self._current_token
        if token.kind is MLIRTokenKind.HASH_IDENT:
            self._consume_token()
            return self.location_alias(token.text, token.span.start)
        if self.parse_optional_keyword("fused"):
            metadata: Attribute = _NONE
            if self._current_token.kind is MLIRTokenKind.LESS:
                with self.in_angle_brackets():
                    metadata = self.parse_attribute()
            parts = self.parse_comma_separated_list(self.Delimiter.SQUARE, self._parse_location)
            return builtin.FusedLoc(builtin.ArrayAttr(parts), metadata)
        if token.kind not in (MLIRTokenKind.STRING_LIT, MLIRTokenKind.BYTES_LIT):
            return super()._parse_location()
        self._consume_token()
        name = builtin.StringAttr(unquote(token.text).decode(errors="surrogateescape"))
        if self.parse_optional_punctuation(":"):
            return self._parse_file_location(name)
        if self._current_token.kind is not MLIRTokenKind.L_PAREN:
            return builtin.NameLoc(name, _NONE)
        with self.in_parens():
            return builtin.NameLoc(name, self._parse_location())

    def _parse_file_location(self, name: builtin.StringAttr) -> LocationAttr:
        line = self.parse_integer(False, False)
        column = self.parse_integer(False, False) if self.parse_optional_punctuation(":") else 0
        if not self.parse_optional_keyword("to"):
            return _file_location(name, line, column, None)
        end_line = self.parse_optional_integer(False, False)
        self.parse_punctuation(":")
        end = line if end_line is None else end_line, self.parse_integer(False, False)
        return _file_location(name, line, column, end)

    def location_alias(self, name: str, offset: int) -> Any:
        if name not in self.attribute_aliases:
            self._read_later_aliases(name, offset)
        location = self.attribute_aliases.get(name)
        if not isinstance(location, LocationAttr):
            self.raise_error(f"{name} is not defined as a location; is the file cut short?", offset)
        return location

    def _read_later_aliases(self, name: str, offset: int) -> None:
        """In the file's order each needs only earlier ones, which keeps recursion shallow."""
        resume = self.pos
        if self._read_ahead is None:
            self._read_ahead = {}
            found = _DEFINITION.finditer(self.text, offset)
            self._unread = {match[1]: match.start() for match in found if match[1]}
            wanted = list(self._unread)
        else:
            wanted = [name]
        for alias in wanted:
            if (start := self._unread.pop(alias, None)) is not None:
                self._read_ahead[start] = self._define_alias(start)
        self._resume_from(resume)

    def _parse_alias_def(self) -> None:
        if self._read_ahead and self.pos in self._read_ahead:
            end = self.pos
            while end in self._read_ahead:
                end = self._read_ahead[end]
            self._resume_from(end)
        else:
            self._resume_from(self._define_alias(self.pos))

    def _define_alias(self, start: int) -> int:
        """Gives the definition's end."""
        match = _USUAL_DEFINITION.match(self.text, start)
        if match is None or match["defined"] in self.attribute_aliases:
            self._resume_from(start)
            super()._parse_alias_def()
            return self.pos
        self.attribute_aliases[match["defined"]] = self._usual_location(match)
        return match.end()


def _file_location(
    name: builtin.StringAttr, line: int, column: int, end: tuple[int, int] | None
) -> LocationAttr:
    start = {"filename": name, "line": _integer(line), "column": _integer(column)}
    if end is None:
        return new_attribute(builtin.FileLineColLoc, **start)
    return new_attribute(FileRangeLoc, **start, end_line=end[0], end_column=end[1])
