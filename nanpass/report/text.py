"""A report as text: which findings are shown, and the line that sums them up."""

from collections import Counter
from collections.abc import Sequence

from nanpass.errors import ProgramError
from nanpass.origins.findings import Finding
from nanpass.origins.kinds import Severity
from nanpass.report.diagnostic import DiagnosticWriter, headline_words
from nanpass.report.groups import Group, grouped, unfold
from nanpass.report.numbers import counted
from nanpass.report.sources import Sources, place_of
from nanpass.report.spoilt import Spoilt
from nanpass.terminal import one_line, option_words

# Without --verbose, the text is no longer than this, whatever the program.
_MOST_LINES = 79
_MOST_LINES_OF_FINDING = 40
_MOST_ALIKE = 3
_MOST_HEADLINES = 8
_MOST_REMARKS = 4


def render(
    findings: Sequence[Finding],
    failure: ProgramError | None,
    sources: Sources,
    *,
    colour: bool,
    verbose: bool,
    remarks: Sequence[str] = (),
    spoilt: Spoilt | None = None,
    step: int | None = None,
) -> str:
    writer = DiagnosticWriter(sources, colour)
    if not verbose and len(remarks) > _MOST_REMARKS + 1:
        remarks = [
            *remarks[:_MOST_REMARKS],
            f"{_verbose()} lists {len(remarks) - _MOST_REMARKS:,} more remarks",
        ]
    before = [] if failure is None else [writer.headline("error", str(failure))]
    after = [*(writer.headline("note", remark) for remark in remarks), summary(findings, failure, verbose)]
    if step is not None:
        after[-1] = f"step {step:,}: {after[-1]}"
    if spoilt is not None:
        after.insert(0, writer.headline("spoilt", spoilt.words(None if verbose else _MOST_ALIKE), "error"))
    if verbose:
        blocks = ["\n".join(writer.finding(finding)) for finding in unfold(findings)]
    else:
        groups = grouped([finding for finding in findings if finding.severity != "note"])
        blocks = _fitted(writer, groups, _MOST_LINES + 1 - _height([*before, *after]))
    return "\n\n".join([*before, *blocks, *after])


def _fitted(writer: DiagnosticWriter, groups: Sequence[Group], room: int) -> list[str]:
    """Blocks that take at most `room` lines. A finding of a new kind is worth more than a second of a kind.

    So the first finding of each group is shown in full, for as long as there is room to give the headlines of
    the next groups too. If every group has had its turn, what room is left goes to their next findings.
    """
    shown: list[list[str]] = []
    for position, group in enumerate(groups):
        blocks, rest = _group(writer, group, 1), _headlines(writer, groups[position + 1 :])
        if shown and _height([*blocks, *rest]) > room:
            return [block for blocks in shown for block in blocks] + _headlines(writer, groups[position:])
        shown.append(blocks)
        room -= _height(blocks)
    for count in range(2, _MOST_ALIKE + 1):
        for position, group in enumerate(groups):
            blocks = _group(writer, group, count)
            if (extra := _height(blocks) - _height(shown[position])) <= room:
                shown[position], room = blocks, room - extra
    return [block for blocks in shown for block in blocks]


def _group(writer: DiagnosticWriter, group: Group, count: int) -> list[str]:
    """Its first `count` findings in full, and a line for the others."""
    blocks = [_shortened(list(writer.finding(finding))) for finding in group.findings[:count]]
    if len(group.findings) > count:
        others = Group(group.findings[count - 1 :]).words
        blocks.append(writer.styled("strong", one_line(f"… and {others}; {_verbose()} lists all")))
    return blocks


def _shortened(lines: list[str]) -> str:
    """A finding is this long only if its chain is."""
    if len(lines) > _MOST_LINES_OF_FINDING:
        half = _MOST_LINES_OF_FINDING // 2
        lines[half : 1 - half] = [f"  … {_verbose()} lists {len(lines[half : 1 - half]):,} more lines here"]
    return "\n".join(lines)


def _headlines(writer: DiagnosticWriter, groups: Sequence[Group]) -> list[str]:
    """One block, with a line for each of the first few groups."""
    if not groups:
        return []
    lines = []
    for first, *others in (group.findings for group in groups[:_MOST_HEADLINES]):
        place = place_of(first)
        text = headline_words(first) + ("" if place is None else f" ({place})")
        lines.append(
            writer.headline(first.severity, text + (f", and {len(others):,} like it" if others else ""))
        )
    unnamed = sum(len(group.findings) for group in groups[_MOST_HEADLINES:])
    more = f"… and {counted(unnamed, 'more finding')}; " if unnamed else ""
    return ["\n".join([*lines, f"{more}{_verbose()} shows each finding in full"])]


def _verbose() -> str:
    return option_words("--verbose", "render(verbose=True)")


def _height(blocks: Sequence[str]) -> int:
    """In lines, with the blank one that follows each block."""
    return sum(block.count("\n") + 2 for block in blocks)


def summary(findings: Sequence[Finding], failure: ProgramError | None, verbose: bool) -> str:
    counts = Counter(finding.severity for finding in findings)
    parts = [counted(counts[severity], severity) for severity in Severity if counts[severity]]
    if allowed := sum(finding.allowed for finding in findings):
        parts[-1] += f", {allowed} of them allowed"
    if counts["note"] and not verbose:
        parts[-1] += f" ({_verbose()} lists notes)"
    if failure is not None:
        parts.insert(0, "the run failed")
    elif not counts["error"] and not counts["warning"]:
        return "; ".join(
            [f"ok: no {'other ' * bool(allowed)}NaN, inf or bad cast affects the results", *parts]
        )
    return ", ".join(parts)
