"""The whole program after each pass of a dump, which may show only the function that a pass ran on."""

import re
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Protocol

from xdsl.dialects.builtin import ModuleOp

from nanpass.compare.dump_sections import Definition, Line, Section, definition, section
from nanpass.errors import ReadError
from nanpass.ir.exact import ELIDED
from nanpass.ir.locations import noted
from nanpass.ir.ops import walk
from nanpass.limits import Limits
from nanpass.reader import parse, to_text
from nanpass.reader.source import SourceError

_USED_WEIGHT = re.compile(r"dense_resource<([^>]+)>")
GIVE_INPUT = "name the pipeline's input before the dump"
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
    file: str | None = None
    """In a dump that is a folder."""


class Saved(Protocol):
    """The whole program at one stage."""

    @property
    def stage(self) -> Stage: ...

    @property
    def is_gapless(self) -> bool:
        """Whether the dump proves that no other pass has run since the stage before."""

    def text(self) -> str: ...

    def read(self, name: str, limits: Limits | None) -> ModuleOp:
        """`name` is the dump's."""


@dataclass(frozen=True)
class Dump:
    name: str
    stages: Sequence[Saved]
    unseen_input: str | None = None
    """The first pass, if the dump does not show what it was given."""
    unseen_output: str | None = None
    """The last, if it does not show what that made."""

    @staticmethod
    def of(name: str, sections: Sequence[Section], entry: str | None, given: ModuleOp | None) -> "Dump":
        first, last = sections[0], sections[-1]
        stages = list(snapshots(sections, entry, given))
        return Dump(
            name,
            stages,
            None if first.is_before else first.pass_name,
            last.pass_name if last.is_before else None,
        )


@dataclass(frozen=True, eq=False)
class Snapshot:
    stage: Stage
    own: Section
    module: Section | None
    """The last section that showed the whole program."""
    parts: Sequence[Section]
    """The newest text of each function since then."""
    weights: Mapping[str, str] = field(repr=False)
    is_gapless: bool

    def text(self) -> str:
        return "\n".join(line.text for line in self.lines())

    def read(self, name: str, limits: Limits | None) -> ModuleOp:
        try:
            return read_lines(self.lines(), name, limits)
        except ReadError as error:
            if self.module is not None or self.own.has_failed:
                raise
            raise ReadError(
                f"{error}. The dump shows only functions here, so {GIVE_INPUT}, or {MODULE_SCOPE}"
            ) from None

    def lines(self) -> list[Line]:
        if self.own.has_failed:
            raise ReadError("the pass failed")
        lines = list(self.module.lines) if self.module else []
        for part in self.parts:
            _splice(lines, part, may_add=self.module is None)
        used = dict.fromkeys(name for line in lines for name in _USED_WEIGHT.findall(line.text))
        used.pop(ELIDED, None)
        if missing := [name for name in used if name not in self.weights]:
            remedy = "; print it without eliding constants" if self.module is not None else ""
            raise ReadError(f"the weights `{missing[0]}` are not in the dump{remedy}")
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
            number, _, _, file = lines[place[1] - 1]
            op.location = noted(op.location, file_place=(file or name, number, place[2]) if number else None)
    return module


def snapshots(sections: Sequence[Section], entry: str | None, given: ModuleOp | None) -> Iterator[Snapshot]:
    """`given` is the pipeline's input, if the user has it."""
    module = None
    if given is not None:
        module = section([Line(0, line) for line in to_text(given, generic=True).split("\n")])
    state, numbers = _State(sections, module, entry), count(1)
    for position, own in enumerate(sections):
        is_gapless = state.has_shown_input(own)
        made_by, is_news = state.take(position)
        if is_news:
            stage = Stage(
                number=next(numbers),
                name=made_by.pass_name if made_by else None,
                line=own.line,
                function=made_by.scope if made_by else None,
                file=own.file,
            )
            yield Snapshot(stage, own, state.module, tuple(state.parts.values()), state.weights, is_gapless)


class _State:
    """What is known of the program at one point of the dump."""

    def __init__(self, sections: Sequence[Section], module: Section | None, entry: str | None) -> None:
        every = [module, *sections] if module else sections
        self._sections, self._entry = sections, _entry_name(every, entry)
        self._first_weights = {name: text for each in reversed(every) for name, text in each.weights.items()}
        self.module, self.weights = module, ChainMap(self._first_weights)
        self.parts: dict[Definition | None, Section] = {}
        self._running: dict[Definition | None, Section] = {}
        """The passes whose input has been shown and whose output has not, by what they run on."""

    def has_shown_input(self, own: Section) -> bool:
        shown = self._running.get(self._part(own))
        return not own.is_before and shown is not None and shown.pass_name == own.pass_name

    def take(self, position: int) -> tuple[Section | None, bool]:
        """Gives the section of the pass that made this one's IR, and whether that IR is a new stage."""
        own = self._sections[position]
        part = self._part(own)
        made_by: Section | None = own
        is_news = self.parts.get(part) is not own
        if own.is_before:  # it shows what the pass before it made
            earlier = [it for key, it in self._running.items() if None in (key, part) or key == part]
            made_by = next(reversed(earlier), None)
            last = self.parts.get(part) if self.parts else self.module
            is_news &= made_by is not None or last is None or _texts(last) != _texts(own)
        if part is None:
            self.module, self.parts, self._running = own, {}, {}
            self.weights = ChainMap(own.weights, self._first_weights)
        elif self._running.pop(None, None) or not (self.module or self.parts):
            self._look_ahead(position)
        else:
            self.parts.pop(part, None)  # a function may lie inside an earlier part, so the order counts
            self.parts[part] = own
        self._running.pop(part, None)
        if own.is_before:
            self._running[part] = own
        return made_by, is_news

    def _part(self, section: Section) -> Definition | None:
        """What the section shows. None is the whole program."""
        holds = section.holds or Definition("", None)
        return None if holds.op == "builtin.module" and _defines(section.lines, self._entry) else holds

    def _look_ahead(self, position: int) -> None:
        """Nothing is known of the other functions yet, so each is taken as it will first be shown."""
        self.module, self.parts = None, {}
        for later in self._sections[position:]:
            if (part := self._part(later)) is None:
                # Only passes on functions run until then, and those leave the globals alone.
                self.module = later if later.is_before else None
                return
            self.parts.setdefault(part, later)


def _entry_name(sections: Sequence[Section], entry: str | None) -> str | None:
    """The name that the user gave, or `main`, or else that of the first public function."""
    if entry is not None:
        return entry.rpartition("::")[2].removeprefix("@")
    if any(_defines(each.lines, "main") for each in sections):
        return "main"
    lines = (line for each in sections for line in each.lines if "private" not in line.text)
    found = (definition(line.text) for line in lines)
    return next((it.symbol for it in found if it and it.op.endswith(".func")), None)


def _defines(lines: Sequence[Line], function: str | None) -> bool:
    found = (definition(line.text) for line in lines if function and function in line.text)
    return any(it and it.symbol == function and it.op.endswith(".func") for it in found)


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
    if part.holds == Definition("builtin.module", None):
        raise ReadError(
            "a section shows a module that lacks the entry, such as IREE compiles to fold constants"
        )
    if len(starts) != 1:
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
