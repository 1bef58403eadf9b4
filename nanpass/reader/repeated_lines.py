"""Reads an op without the parser, if an earlier line differed from its own only in values and location.

A large file repeats few such forms many times, in generic and in custom syntax. The parser reads the first
line of each form, and any line that is odd, so every error is still its own.
"""

import re
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from xdsl.dialects.builtin import UNKNOWN_LOC
from xdsl.ir import Attribute, Block, Operation, SSAValue

from nanpass.ir.ops import name_value
from nanpass.ir.shortcuts import insert_new_op, new_op, value_type
from nanpass.reader.location_parser import LocationParser
from nanpass.reader.source import closing

_SPACE = r"(?:\s++|//[^\n]*+)*+"
_NAME = r"(?:[0-9]++|[A-Za-z$._-][\w$.-]*+)"
# The text runs to the op's location, or else to the end of a line that the next line cannot continue.
_LINE = re.compile(
    rf'{_SPACE}(?:%(?P<result>{_NAME}) = )?(?P<text>"?[A-Za-z_](?:[^\r\n ]++| (?!loc\()){{1,400}}+)'
    rf'(?:(?P<location> )(?=loc\()|(?=[\r\n]{_SPACE}(?:[%"}}^]|\w++\.\w|return\b|call\b)))',
    re.ASCII,
)
_VALUE = re.compile(rf"%({_NAME}(?:#[0-9]{{1,9}})?)", re.ASCII)
_BLANK = re.compile(_SPACE, re.ASCII)
_LONGEST_TEXT = 2000


class _Form(NamedTuple):
    op_class: type[Operation]
    operands: Sequence[tuple[int, Attribute]]
    """Where each operand stands among the values that the text names, and its type."""
    result_types: Sequence[Attribute]
    properties: dict[str, Attribute]
    attributes: dict[str, Attribute]


class RepeatedLines:
    def __init__(self, parser: LocationParser) -> None:
        self._parser = parser
        self._forms: dict[Hashable, _Form] = {}

    def read(self, block: Block, offset: int) -> tuple[int, re.Match[str] | None]:
        """Adds the ops from `offset` on that have known forms. Gives their end, and the line after them."""
        text = self._parser.text
        while (line := _LINE.match(text, offset)) and len(line["text"]) <= _LONGEST_TEXT:
            if (end := self._add_op(block, line)) is None:
                return offset, line
            offset = end
        return offset, None

    def _add_op(self, block: Block, line: re.Match[str]) -> int | None:
        parser, (result, text, has_location) = self._parser, line.groups()
        key, names = _split(text)
        form = self._forms.get(key)
        if form is None or (result is None) == bool(form.result_types):
            return None
        if result in parser.ssa_values or result in parser.forward_ssa_references:
            return None
        operands = []
        for position, type_ in form.operands:
            value = self._value(names[position])
            if value is None or (value_type(value) is not type_ and value.type != type_):
                return None
            operands.append(value)
        location, end = parser.location_at(line.end()) if has_location else (UNKNOWN_LOC, line.end())
        location = parser.placed(location, line.start("text"))
        op = new_op(form.op_class, operands, form.result_types, form.properties, form.attributes, location)
        insert_new_op(op, block)
        if result is not None:
            parser.ssa_values[result] = results = (*op.results,)
            if not result.isdigit():
                name_value(results[0], result)
        return end

    def _value(self, name: str) -> SSAValue | None:
        if values := self._parser.ssa_values.get(name):
            return values[0]
        base, _, index = name.partition("#")
        return next(iter(self._parser.ssa_values.get(base, ())[int(index or 0) :]), None)

    def learn(self, line: re.Match[str], op: Operation) -> None:
        """The parser has just read `op` from the start of the line."""
        text = line["text"]
        if op.regions or op.successors or len(op.results) > 1 or ":" not in text:
            return
        if "loc(" in text or "//" in text or not self._has_read(line):
            return
        key, names = _split(text)
        ids = [id(self._value(name)) for name in names]
        # Each name must be an operand, and not a word in a string. `%a` and `%a#0` are one value.
        if sorted(ids) == sorted(map(id, op.operands)) and len(set(ids)) == len(set(names)):
            operands = [(ids.index(id(operand)), operand.type) for operand in op.operands]
            self._forms[key] = _Form(
                type(op), operands, op.result_types, {**op.properties}, {**op.attributes}
            )

    def _has_read(self, line: re.Match[str]) -> bool:
        """Whether the parser has read just this text and its location, and so neither less nor more."""
        text, position = self._parser.text, self._parser.pos
        end = closing(text, line.end() + len("loc")) if line["location"] else line.end()
        return end is not None and end <= position and _BLANK.fullmatch(text, end, position) is not None


def _split(text: str) -> tuple[Hashable, list[str]]:
    """The text's form, and the values that it names. The form says which of those are the same."""
    parts: list = _VALUE.split(text)
    names = parts[1::2]
    parts[1::2] = map(names.index, names)
    return tuple(parts), names
