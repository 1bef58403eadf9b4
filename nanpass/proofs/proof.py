"""What `prove` gives, as data, text, JSON and a page."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nanpass.errors import InputError
from nanpass.files import write_text
from nanpass.proofs.bounds import Bound
from nanpass.proofs.risks import Risk
from nanpass.report.diagnostic import DiagnosticWriter, plain_op_words
from nanpass.report.numbers import counted, number, roughly
from nanpass.report.report import SCHEMA, Report, as_json
from nanpass.report.sources import Sources, place_of
from nanpass.scalars.conversion import as_double
from nanpass.scalars.elements import Array, is_float, mlir_name
from nanpass.terminal import one_line, option_words

_MOST_SHOWN, _MOST_LAYERS, _MOST_BOUNDS, _MOST_ELEMENTS = 6, 12, 6, 8
_STYLES = {"safe": "note", "fails": "error", "unknown": "warning"}


@dataclass(frozen=True)
class Span:
    """The bounds of one array."""

    name: str
    type: str
    shape: tuple[int, ...]
    low: float
    high: float
    """Over all its elements."""
    is_uniform: bool
    """Whether each element has those two."""

    @staticmethod
    def of(bound: Bound) -> "Span":
        low, high = (end if end.size else end.sum() for end in bound.range[:2])
        is_uniform = bool(low.min() == low.max() and high.min() == high.max())
        kind = float if is_float(bound.low.dtype) else int
        ends = kind(low.min()), kind(high.max())
        return Span(bound.name, mlir_name(bound.low.dtype), bound.shape, *ends, is_uniform)

    def __str__(self) -> str:
        span = f"from {_number(self.low)} to {_number(self.high)}"
        own = "" if self.is_uniform else ", each element within its own bounds"
        return f"`{self.name}`: {self.type}{list(self.shape)}, {span}{own}"


def _number(value: float) -> str:
    return str(value) if isinstance(value, int) else roughly(value, 6)


def held(array: Array) -> str:
    """What an array of a failing run holds."""
    if array.size <= _MOST_ELEMENTS:
        return f"[{', '.join(map(number, array.flat))}]" if array.ndim else number(array)
    values = as_double(array)
    low, high = (number(array.flat[at]) for at in (values.argmin(), values.argmax()))
    return f"all {low}" if low == high else f"between {low} and {high}"


@dataclass(frozen=True, eq=False, repr=False)
class Proof:
    verdict: str
    """"safe", "fails" or "unknown"."""
    bounds: tuple[Span, ...]
    risks: tuple[Risk, ...]
    """The ops that may fail, in the order of the program."""
    inputs: tuple[Any, ...] | None = None
    """Arguments that fail, in the form of the example's."""
    values: dict[str, Any] = field(default_factory=dict)
    """What each array with bounds holds in that run, by name. It may be a parameter or a keyword argument."""
    report: Report | None = None
    remarks: tuple[str, ...] = ()
    tried: int = 0
    """How many inputs the search has run."""
    seconds: float = 0
    source_roots: tuple[Path, ...] = ()
    found: Mapping[str, str] = field(default_factory=dict)
    """Not public. `values` in words."""

    def __bool__(self) -> bool:
        """Only if it is safe, so that `assert prove(...)` asks for a proof."""
        return self.verdict == "safe"

    @property
    def summary(self) -> str:
        if self.verdict == "safe":
            return "no input within the bounds gives an error"
        if self.verdict == "fails":
            return "an input within the bounds fails"
        risks = f"{counted(len(self.risks), 'op')} may fail" if self.risks else "there is no proof"
        return f"{risks}, and " + (
            f"none of {counted(self.tried, 'input')} did" if self.tried else "no input was tried"
        )

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes the run that fails, so that `nanpass-run FOLDER` runs it again."""
        if self.report is None:
            raise InputError(f"the verdict is {self.verdict}, so there is no failing run to save")
        self.report.save(folder)

    def render(self, *, colour: bool = False, verbose: bool = False) -> str:
        writer, blocks = DiagnosticWriter(Sources(self.source_roots), colour), []
        if self.report is not None:
            blocks.append(self.report.render(colour=colour, verbose=verbose))
        if self.report is None or verbose:
            blocks += _risks(writer, self.risks, verbose)
        blocks += (writer.headline("note", remark) for remark in self.remarks)
        shown = self.bounds if verbose or len(self.bounds) <= _MOST_BOUNDS + 1 else self.bounds[:_MOST_BOUNDS]
        lines = [writer.headline(self.verdict, self.summary, _STYLES[self.verdict])]
        lines += (f"  {one_line(self._line(span))}" for span in shown)
        if len(shown) < len(self.bounds):
            lines.append(f"  and {len(self.bounds) - len(shown):,} more arrays")
        return "\n\n".join([*blocks, "\n".join(lines)])

    def _line(self, span: Span) -> str:
        return f"{span}; here {self.found[span.name]}" if span.name in self.found else str(span)

    def __str__(self) -> str:
        return self.render()

    def __repr__(self) -> str:
        findings = self.report.findings if self.report else self.risks
        return f"<Proof {self.verdict}: {self.summary}{''.join(f'; first {it!r}' for it in findings[:1])}>"

    def to_json(self) -> str:
        """The document of the report, if there is one, with the proof's own fields."""
        document = {"schema": SCHEMA, "findings": [], "failure": None}
        document |= {} if self.report is None else json.loads(self.report.to_json())
        remarks = [*(self.report.remarks if self.report else ()), *self.remarks]
        own = {"verdict": self.verdict, "bounds": self.bounds, "risks": self.risks, "tried": self.tried}
        return as_json(document | own | ({"remarks": remarks} if remarks else {}))

    def to_html(self, path: str | os.PathLike[str] | None = None) -> str:
        """One page that needs no other file; also written to `path`."""
        from nanpass.proofs.page import page

        roots = (*self.source_roots, *(self.report.source_roots if self.report else ()))
        findings = self.report.findings if self.report else ()
        failure = [str(self.report.failure)] if self.report and self.report.failure else []
        remarks = [*failure, *(self.report.remarks if self.report else ()), *self.remarks]
        bounds = list(map(self._line, self.bounds))
        text = page(self.verdict, self.summary, bounds, self.risks, findings, remarks, Sources(roots))
        if path is not None:
            write_text(path, text)
        return text

    def _repr_html_(self) -> str:
        from nanpass.report.html.document import framed

        return framed(self.to_html())


def _risks(writer: DiagnosticWriter, risks: Sequence[Risk], verbose: bool) -> Iterator[str]:
    """Without `verbose`, one line of a model is shown once for all its layers."""
    groups: dict[object, list[Risk]] = {}
    for risk in risks:
        key = risk.op, risk.within, place_of(risk), risk.values, risk.backward
        groups.setdefault(id(risk) if verbose else key, []).append(risk)
    # What has ended the analysis matters most.
    ordered = sorted(groups.values(), key=lambda group: bool(group[0].values))
    shown = ordered if verbose else ordered[:_MOST_SHOWN]
    for first, *others in shown:
        lines = [
            writer.headline("risk", first.message + " (in the backward pass)" * first.backward, "warning")
        ]
        remarks = [("layer", first.scope), ("op", plain_op_words(first))]
        if first.operands and not all(str(operand) in first.message for operand in first.operands):
            remarks.append(("operands", ", ".join(map(str, first.operands))))
        if others:
            remarks.append(("also", f"{counted(len(others), 'more op')} like it{_layers(others)}"))
        lines += writer.snippet(first, place_of(first), "warning", [(a, b) for a, b in remarks if b])
        yield "\n".join(lines)
    if rest := [risk for group in ordered[len(shown) :] for risk in group]:
        lists = option_words("--verbose", "render(verbose=True)")
        yield one_line(f"… and {counted(len(rest), 'more op')}{_layers(rest)}; {lists} lists all")


def _layers(risks: Sequence[Risk]) -> str:
    layers = list(dict.fromkeys(risk.scope for risk in risks if risk.scope))
    more = f" and {len(layers) - _MOST_LAYERS:,} more layers" if len(layers) > _MOST_LAYERS else ""
    return f", in {', '.join(layers[:_MOST_LAYERS])}{more}" if layers else ""
