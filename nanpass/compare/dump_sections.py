"""Cuts what `--mlir-print-ir-after-all` and its like wrote into sections, and drops all but the IR."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

_HEADER = re.compile(r"// (?:-----//|\*\*\*) IR Dump (Before|After) (.*?) (?://----- //|\*\*\*)")
_SCOPE = re.compile(r" \('[\w.]+' operation(?:: @(.*))?\)$")
# `CSE (cse)` up to MLIR 22; `CSEPass: cse{options}` since.
_FLAG = re.compile(r"\(([^()\s]+)\)$|: ([^\s{]+)")
_ALIAS = re.compile(r"([#!][\w$.-]+) = ")
_OP = re.compile(r' *(?:(module)\b(?!:)|"?([a-z_]\w*(?:\.\w+)+)(?:"\(| ))')
_NAME = r'"(?:[^"\\]|\\.)*"|[\w$.-]+'
_SYMBOL = re.compile(rf"\s*[\w.]+(?: \w+)* @({_NAME})|.*?\bsym_name = ({_NAME})")
_WEIGHT = re.compile(rf' +({_NAME}): "0x[0-9A-Fa-f]*"')


class Line(NamedTuple):
    number: int
    """In the dump, from 1. It is 0 for a line that is not there."""
    text: str
    depth: int = 0
    """How much further it would be indented in the whole module."""
    file: str | None = None
    """In a dump that is a folder."""


class Definition(NamedTuple):
    op: str
    symbol: str | None


@dataclass(frozen=True, eq=False)
class Section:
    pass_name: str
    is_before: bool
    has_failed: bool
    line: int
    scope: str | None
    """The function that the pass ran on, if it did not run on the whole module."""
    lines: list[Line]
    """One op, with the aliases that it uses. Empty if the section holds no IR."""
    holds: Definition | None
    weights: dict[str, str]
    """The `dense_resource` entries that follow the op, by name."""
    file: str | None


def is_dump(text: str) -> bool:
    return _HEADER.search(text) is not None


def sections(text: str, file: str | None = None) -> list[Section]:
    lines = [Line(number, line.rstrip(), file=file) for number, line in enumerate(text.split("\n"), 1)]
    headers = [
        (line, found) for line in lines if "IR Dump" in line.text and (found := _HEADER.search(line.text))
    ]
    ends = [line.number - 1 for line, _ in headers[1:]] + [len(lines)]
    return [
        section(lines[line.number : end], found[2], found[1] == "Before", line.number)
        for (line, found), end in zip(headers, ends)
    ]


def section(lines: list[Line], title: str = "", is_before: bool = False, line: int = 0) -> Section:
    scope = _SCOPE.search(title)
    title, failures = re.subn(r" Failed\b", "", title[: scope.start()] if scope else title)
    flag = _FLAG.search(title)
    own = list(_first_op(lines))
    holds = next(filter(None, (definition(each.text) for each in own)), None)
    weights = {found[1]: found[0] for each in lines if (found := _WEIGHT.match(each.text))}
    function = holds.symbol if holds and holds.op != "builtin.module" else scope and scope[1]
    file = lines[0].file if lines else None
    name = flag[1] or flag[2] if flag else title
    return Section(
        name, is_before, bool(failures), line, function, own if holds else [], holds, weights, file
    )


def definition(text: str) -> Definition | None:
    """The op that starts on this line, if it has no result."""
    op = _OP.match(text)
    if op is None:
        return None
    symbol = _SYMBOL.match(text)
    return Definition(op[2] or "builtin.module", symbol and (symbol[1] or symbol[2]).strip('"'))


def _first_op(lines: Iterable[Line]) -> Iterator[Line]:
    """MLIR indents all that is inside an op, so any other line there is some other output."""
    remaining, aliases = iter(lines), set()
    for line in remaining:
        if alias := _ALIAS.match(line.text):
            aliases.add(alias[1])
            yield line
        elif _OP.match(line.text) and not line.text.startswith(" "):
            yield line
            break
    else:
        return
    is_open, has_aliased_locations = line.text.endswith("{"), False
    for line in remaining:
        if is_open and line.text.startswith((" ", "^", "}")):
            is_open = not line.text.startswith("}") or line.text.endswith("{")
            has_aliased_locations |= "loc(#loc" in line.text
            yield line
        elif not is_open and line.text:
            # Those aliases come after the op. Any others belong to the tool's own output.
            alias = _ALIAS.match(line.text)
            if not (has_aliased_locations and alias and alias[1].startswith("#loc")) or alias[1] in aliases:
                return
            aliases.add(alias[1])
            yield line
