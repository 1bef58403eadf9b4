"""The result of a comparison, and its text: the verdict, the op, new findings, and what could not be run."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Literal, NamedTuple

from nanpass.compare.contrast import Output
from nanpass.compare.culprit import Culprit
from nanpass.compare.differences import Difference, PlacedOp
from nanpass.compare.dump_stages import Stage
from nanpass.compare.tolerance import Mismatch
from nanpass.origins.findings import Finding
from nanpass.report.diagnostic import DiagnosticWriter
from nanpass.report.numbers import counted
from nanpass.report.report import SCHEMA, as_json, public_fields
from nanpass.report.sources import Sources
from nanpass.terminal import one_line, option_words

Verdict = Literal["agree", "differ", "unknown"]


@dataclass(frozen=True, kw_only=True)
class Gap:
    """Stages in a row that could not be run."""

    stages: tuple[Stage, ...]
    reason: str
    """Why the first of them could not."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Comparison:
    """The fields that `repr` shows are public, and go into the JSON."""

    verdict: Verdict
    message: str
    stage: Stage | None = None
    """Of a dump: the first stage that differs."""
    difference: Difference | None = None
    results: tuple[Output, ...] = ()
    """Those that are out of tolerance."""
    findings: tuple[Finding, ...] = ()
    """Errors and warnings that the reference does not have."""
    failure: str | None = None
    not_run: tuple[Gap, ...] = ()
    remarks: tuple[str, ...] = ()

    backend: str | None = field(default=None, repr=False)
    culprit: Culprit | None = field(default=None, repr=False)
    source_roots: tuple[Path, ...] = field(default=(), repr=False)

    def render(self, *, colour: bool = False) -> str:
        return _render(self, colour)

    def __str__(self) -> str:
        return self.render()

    def to_json(self) -> str:
        return as_json({"schema": SCHEMA} | public_fields(self))


_MOST_FINDINGS = 2
_MOST_LISTED = 5
_LONGEST_NAME = 64


class Sides(NamedTuple):
    """The words for where a value was computed."""

    reference: str
    other: str

    @staticmethod
    def of(backend: str | None, is_dump: bool = False) -> "Sides":
        if backend is not None:
            return Sides(" on the interpreter", f" on {backend.upper()}")
        return Sides(" before the pass" if is_dump else " in the reference", "")

    def values(self, element: Mismatch) -> str:
        """`0 on XLA, but 0.01 on the interpreter (8,388,608 ULPs apart)`."""
        distance = "" if element.ulps is None else f" ({counted(element.ulps, 'ULP')} apart)"
        return f"{element.other}{self.other}, but {element.reference}{self.reference}{distance}"

    def at(self, name: str, element: Mismatch) -> str:
        return f"{name}{f' at {list(element.index)}' if element.index else ''} is {self.values(element)}"


def stage_name(stage: Stage) -> str:
    function = f" on @{stage.function}" if stage.function else ""
    where = PurePath(stage.file).name if stage.file else f"line {stage.line}"
    where = where if len(where) < _LONGEST_NAME else ".".join(where.split(".")[:3]) + ".…"  # XLA's
    return f"{stage.name or 'a pass that is not shown'}{function} ({where})"


def _render(comparison: Comparison, colour: bool) -> str:
    writer = DiagnosticWriter(Sources(comparison.source_roots), colour)
    sides = Sides.of(comparison.backend, comparison.stage is not None)
    is_fine = comparison.verdict == "agree"
    head = f"ok: {one_line(comparison.message)}" if is_fine else writer.headline("error", comparison.message)
    ends = sides if comparison.stage is None else Sides(" at the start", "")
    results = [("result", _result(it.name, it.element, ends)) for it in comparison.results[:_MOST_LISTED]]
    if len(comparison.results) > _MOST_LISTED:
        results.append(("result", f"{len(comparison.results) - _MOST_LISTED:,} more differ"))
    faults = [writer.headline("error", comparison.failure)] if comparison.failure else []
    faults += ["\n".join(writer.finding(finding)) for finding in comparison.findings[:_MOST_FINDINGS]]
    if comparison.difference is None:
        blocks = ["\n".join([head, *_remarks(writer, " ", results)]), *faults]
    elif comparison.stage is None:
        blocks = ["\n".join(_difference(writer, comparison.difference, sides, results)), *faults]
    else:
        block = "\n".join(_difference(writer, comparison.difference, sides, []))
        blocks = ["\n".join([head, *_remarks(writer, " ", results)]), *faults, block]
    notes = [*map(_gap, comparison.not_run), *comparison.remarks]
    if (more := len(comparison.findings) - _MOST_FINDINGS) > 0:
        notes.insert(0, f"{option_words('--json', 'to_json()')} lists {counted(more, 'more finding')}")
    return "\n\n".join([*blocks, *filter(None, ["\n".join(writer.headline("note", it) for it in notes)])])


def headline(difference: Difference, sides: Sides) -> str:
    return f"{difference.op} gives {sides.values(difference.element)}"


def _difference(
    writer: DiagnosticWriter, difference: Difference, sides: Sides, results: list[tuple[str, str]]
) -> Iterator[str]:
    op, element = difference.op, difference.element
    *lines, last = writer.finding(
        Finding(
            severity="error",
            op=op.name,
            value=element.other,
            message=headline(difference, sides),
            index=element.index,
            type=element.type,
            shape=element.shape,
            count=element.count,
            iterations=difference.iterations,
            scope=op.scope,
            source_places=op.source_places,
            file_place=op.file_place,
        )
    )
    yield from (*lines, last)
    margin = last[: len(last) - len(last.lstrip())]
    yield from _remarks(writer, margin, [*_details(difference, sides), *results])


def _details(difference: Difference, sides: Sides) -> Iterator[tuple[str, str]]:
    is_compiled = bool(sides.other)
    if difference.operands:
        yield "operands", ", ".join(difference.operands)
    if not is_compiled:
        own = difference.reference_op
        yield "reference", f"{own.name} at {own.file_place}" if own.file_place else str(own)
    if difference.changed:
        before, after = difference.changed
        yield "inside", f"the first change is {_in_file(after)}, which is {_in_file(before)}{sides.reference}"
    if difference.replaced:
        yield "operand", f"it takes another operand in place of {difference.replaced}"
    if difference.group:
        why = (
            "and no smaller group of them shows it"
            if is_compiled
            else "and no value between them has a counterpart"
        )
        yield "group", f"{len(difference.group)} ops give this, {why}: {listed(difference.group)}"
    if difference.grows_at and difference.grown:
        yield "then", sides.at(f"the result of {difference.grows_at}", difference.grown)
    elif difference.is_within_tolerance:
        yield "then", "this is within tolerance, but it grows"


def _in_file(op: PlacedOp) -> str:
    return f"{op.name} at {op.file_place}" if op.file_place else str(op)


def listed(ops: Sequence[PlacedOp]) -> str:
    more = f"{len(ops) - _MOST_LISTED} earlier ones, " if len(ops) > _MOST_LISTED else ""
    return more + ", ".join(map(str, ops[-_MOST_LISTED:]))


def _result(name: str, element: Mismatch, sides: Sides) -> str:
    total = math.prod(element.shape)
    return sides.at(name, element) + (f"; {element.count:,} of {total:,} differ" if total > 1 else "")


def _remarks(writer: DiagnosticWriter, margin: str, remarks: Sequence[tuple[str, str]]) -> Iterator[str]:
    for title, text in remarks:
        yield f"{margin}{writer.styled('gutter', '=')} {writer.styled('strong', title)}: {one_line(text)}"


def _gap(gap: Gap) -> str:
    first, last = gap.stages[0], gap.stages[-1]
    if first is last:
        return f"the stage after {stage_name(first)} could not be run: {gap.reason}"
    return (
        f"the {len(gap.stages):,} stages after {stage_name(first)} to {stage_name(last)} could not be run. "
        f"The first: {gap.reason}"
    )
