"""The whole program after each pass of a dump, which may show only the function that a pass ran on."""

import re
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile

from xdsl.dialects.builtin import ModuleOp

from nanpass.compare.dump_sections import Definition, Line, Section, definition, section
from nanpass.errors import ReadError
from nanpass.ir.locations import noted
from nanpass.ir.ops import walk
from nanpass.limits import Limits
from nanpass.reader import parse, to_text
from nanpass.reader.source import SourceError

_USED_WEIGHT = re.compile(r"dense_resource<([^>]+)>")
MODULE_SCOPE = "add --mlir-print-ir-module-scope --mlir-disable-threading"


@dataclass(frozen=True, kw_only=True)
class Stage:
    number: int
    """From 1, in the order of the dump."""
    name: str | None
    """The pass that made the stage. None if the dump does not say, as for the input of the first pass."""
    line: int
    """Of the header in the dump."""
    function: str | None
    """What the pass ran on, if not on the whole module."""


@dataclass(frozen=True, eq=False)
class Snapshot:
    stage: Stage
    own: Section
    module: Section | None
    """The last section that showed the whole program."""
    parts: Sequence[Section]
    """The newest text of each function since then."""
    weights: Mapping[str, str] = field(repr=False)

    def lines(self) -> list[Line]:
        if self.own.has_failed:
            raise ReadError("the pass failed")
        lines = list(self.module.lines) if self.module else []
        for part in self.parts:
            _splice(lines, part, may_add=self.module is None)
        used = dict.fromkeys(name for line in lines for name in _USED_WEIGHT.findall(line.text))
        if missing := [name for name in used if name not in self.weights]:
            remedy = "print it without eliding constants" if self.module else MODULE_SCOPE
            raise ReadError(f"the weights `{missing[0]}` are not in the dump; {remedy}")
        entries = ",".join(self.weights[name] for name in used)
        return (
            [*lines, Line(0, "{-# dialect_resources: { builtin: {" + entries + "} } #-}")] if used else lines
        )


def read_lines(lines: Sequence[Line], name: str, limits: Limits | None) -> ModuleOp:
    """Each op, and each error, has its place in the dump."""
    try:
        module = parse("\n".join(line.text for line in lines), name, limits=limits)
    except SourceError as error:
        number = lines[min(error.position[0], len(lines)) - 1].number if error.position[0] else 0
        reason = (error.reason or str(error)).partition("\n")[0]
        raise ReadError(f"line {number}: {reason}" if number else reason) from None
    for op in walk(module):
        if place := getattr(op.location, "file_place", None):
            number = lines[place[1] - 1].number
            op.location = noted(op.location, file_place=(name, number, place[2]) if number else None)
    return module


def snapshots(sections: Sequence[Section], entry: str | None, given: ModuleOp | None) -> Iterator[Snapshot]:
    """`given` is the pipeline's input, if the user has it."""
    module = None
    if given is not None:
        module = section([Line(0, line) for line in to_text(given, generic=True).split("\n")])
    every = [module, *sections] if module else sections
    entry = entry_name(every, entry)
    first_weights = {name: text for each in reversed(every) for name, text in each.weights.items()}
    weights: Mapping[str, str] = first_weights
    parts: dict[Definition | None, Section] = {}
    running: dict[
        Definition | None, str
    ] = {}  # the passes whose output has not been shown; None is the module
    number = 0

    def is_whole(each: Section) -> bool:
        return bool(each.holds and each.holds.op == "builtin.module" and function_op(each.lines, entry))

    for position, own in enumerate(sections):
        key = None if is_whole(own) else own.holds or Definition("", None)
        name: str | None = own.pass_name
        is_news = True
        if own.is_before:  # it shows what the pass before it made
            name = (
                running.get(key) or next(reversed(running.values()), None)
                if key is None
                else running.get(key)
            )
            if key is not None and None in running:
                name, module, parts = running[None], None, {}
            last = parts.get(key) if key is not None or parts else module
            is_news = name is not None or last is None or _texts(last) != _texts(own)
        if key is None:
            module, parts, running = own, {}, {}
            weights = ChainMap(own.weights, first_weights)
        elif module is None and not parts:
            # A function that has not been shown yet is taken as it first will be.
            for later in takewhile(lambda each: not is_whole(each), sections[position:]):
                parts.setdefault(later.holds or Definition("", None), later)
        elif parts.get(key) is own:
            is_news = False
        else:
            parts.pop(key, None)
            parts[key] = own
        running = {it: started for it, started in running.items() if it not in (key, None)}
        if own.is_before:
            running[key] = own.pass_name
        if is_news:
            number += 1
            function = None if own.is_before and key is None else own.scope
            stage = Stage(number=number, name=name, line=own.line, function=function)
            yield Snapshot(stage, own, module, tuple(parts.values()), weights)


def entry_name(sections: Sequence[Section], entry: str | None) -> str | None:
    """The name that the user gave, or `main`, or else that of the first public function."""
    if entry is not None:
        return entry.rpartition("::")[2].removeprefix("@")
    if any(function_op(each.lines, "main") for each in sections):
        return "main"
    lines = (line for each in sections for line in each.lines if "private" not in line.text)
    found = (definition(line.text) for line in lines)
    return next((it.symbol for it in found if it and it.op.endswith(".func")), None)


def function_op(lines: Sequence[Line], symbol: str | None) -> str | None:
    """The op that defines the function, such as `func.func`."""
    found = (definition(line.text) for line in lines if symbol and symbol in line.text)
    return next((it.op for it in found if it and it.symbol == symbol and it.op.endswith(".func")), None)


def _texts(section: Section) -> list[str]:
    return [line.text for line in section.lines]


def _splice(lines: list[Line], part: Section, *, may_add: bool) -> None:
    """Puts the part in the place of its earlier text."""
    if part.holds is None:
        raise ReadError(f"the section at line {part.line} holds no IR")
    word = part.holds.symbol or part.holds.op.rpartition(".")[2]
    starts = [
        at for at, line in enumerate(lines) if word in line.text and definition(line.text) == part.holds
    ]
    if not starts and may_add:
        lines += part.lines
        return
    if len(starts) != 1 or part.holds == Definition("builtin.module", None):
        raise ReadError(
            f"a section shows a {part.holds.op} whose place in the program is unknown; {MODULE_SCOPE}"
        )
    start = end = starts[0]
    depth = _depth(lines[start])
    while end + 1 < len(lines) and (_depth(lines[end]) > depth or lines[end].text.endswith("{")):
        end += 1
    lines[start : end + 1] = [line._replace(depth=depth) for line in part.lines]


def _depth(line: Line) -> int:
    text = line.text.lstrip()
    return line.depth + len(line.text) - len(text) + text.startswith("^")  # a block's label is not indented
