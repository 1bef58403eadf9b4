"""Reads every form of location, and aliases that are defined after their use."""

import re
from typing import Any

from xdsl.context import Context
from xdsl.dialects import builtin
from xdsl.dialects.builtin import LocationAttr
from xdsl.ir import Attribute
from xdsl.utils.mlir_lexer import MLIRTokenKind

from nanpass.ir.exact import Blob, FileRangeLoc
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

    def _usual_location(self, match: re.Match[str]) -> LocationAttr:
        def alias(group: str) -> LocationAttr:
            return self.location_alias(match[group], match.start(group))

        if match["alias"]:
            return alias("alias")
        if match["callee"]:
            return builtin.CallSiteLoc(alias("callee"), alias("caller"))
        name = builtin.StringAttr(match["name"])
        if match["line"] is None:
            return builtin.NameLoc(name, alias("child") if match["child"] else _NONE)
        line, column = int(match["line"]), int(match["column"])
        end = (int(match["end_line"] or line), int(match["end_column"])) if match["end_column"] else None
        return _file_location(name, line, column, end)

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
                self._resume_from(start)
                super()._parse_alias_def()
                self._read_ahead[start] = self.pos
        self._resume_from(resume)

    def _parse_alias_def(self) -> None:
        if self._read_ahead and self.pos in self._read_ahead:
            end = self.pos
            while end in self._read_ahead:
                end = self._read_ahead[end]
            self._resume_from(end)
        else:
            super()._parse_alias_def()


def _file_location(
    name: builtin.StringAttr, line: int, column: int, end: tuple[int, int] | None
) -> LocationAttr:
    if end is None:
        return builtin.FileLineColLoc(name, builtin.IntAttr(line), builtin.IntAttr(column))
    return FileRangeLoc(name, line, column, end)
