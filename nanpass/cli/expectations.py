"""The `expected-error {{text}}` comments that `--verify-diagnostics` holds a run to, as in `mlir-opt`."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from nanpass.errors import InputError, NanpassError
from nanpass.reader.source import Diagnostic, SourceError

_COMMENT = re.compile(
    r"expected-(?P<severity>error|warning|note|remark)(?P<re>-re)? *"
    r"(?:@(?P<where>[+-][0-9]+|above|below|unknown))? *\{\{(?P<text>.*)\}\}\s*$"
)


@dataclass
class _Expected:
    severity: str
    text: str
    pattern: re.Pattern[str]
    written_at: int
    line: int | None
    """None for `@unknown`."""
    is_met: bool = False


class Expectations:
    """Those of one file. It is false if the file has none."""

    def __init__(self, text: str, name: str) -> None:
        self._name = name
        self._place = re.compile(rf"(?<![\w/.-]){re.escape(name)}:([0-9]+):[0-9]+")
        self._expected = list(self._read(text)) if "expected-" in text else []
        self._unexpected: list[str] = []

    def __bool__(self) -> bool:
        return bool(self._expected)

    def _read(self, text: str) -> Iterator[_Expected]:
        lines = enumerate(re.split(r"\r\n?|\n", text), 1)
        comments = {number: match for number, line in lines if (match := _COMMENT.search(line))}
        for number, comment in comments.items():
            where, line = comment["where"] or "+0", number
            if where in ("above", "below"):  # the nearest line that has no such comment
                while line in comments:
                    line += 1 if where == "below" else -1
            elif where != "unknown":
                line += int(where)
            pattern = self._pattern(comment, number)
            yield _Expected(
                comment["severity"], comment["text"], pattern, number, None if where == "unknown" else line
            )

    def _pattern(self, comment: re.Match[str], line: int) -> re.Pattern[str]:
        """With `-re`, the parts between `{{` and `}}` are regular expressions."""
        parts = re.split(r"\{\{(.*?)\}\}", comment["text"]) if comment["re"] else [comment["text"]]
        try:
            return re.compile(
                "".join(f"({part})" if i % 2 else re.escape(part) for i, part in enumerate(parts))
            )
        except re.error as error:
            raise InputError(f"{self._name}:{line}: this regular expression is wrong: {error}") from None

    def meet(self, error: NanpassError) -> None:
        if isinstance(error, SourceError) and error.position[0]:
            diagnostics = error.diagnostics or [
                Diagnostic("error", error.position[0], error.reason or str(error))
            ]
        else:
            diagnostics = [self._from_message("error", str(error))]
        for diagnostic in diagnostics:
            self._meet(diagnostic)

    @contextmanager
    def meeting_warnings(self) -> Iterator[None]:
        """A warning that is about no line of the file is printed as usual, unless it is expected."""

        def is_left(record: logging.LogRecord) -> bool:
            return not self._meet(self._from_message("warning", record.getMessage()))

        logger = logging.getLogger("nanpass")
        logger.addFilter(is_left)
        try:
            yield
        finally:
            logger.removeFilter(is_left)

    def _from_message(self, severity: str, message: str) -> Diagnostic:
        place = self._place.search(message)
        return Diagnostic(severity, int(place[1]) if place else None, message)

    def _meet(self, diagnostic: Diagnostic) -> bool:
        """Whether it is accounted for, as expected or as a failure."""
        severity, line, message = diagnostic
        alike = [item for item in self._expected if (item.severity, item.line) == (severity, line)]
        if matching := [item for item in alike if item.pattern.search(message)]:
            min(matching, key=lambda item: item.is_met).is_met = True
            return True
        if severity == "error" or (severity == "warning" and line is not None):
            where = self._name if line is None else f"{self._name}:{line}"
            self._unexpected.append(f"{where}: unexpected {severity}: {message}")
            return True
        return False

    def failures(self) -> list[str]:
        return self._unexpected + [
            f'{self._name}:{item.written_at}: expected {item.severity} "{item.text}" was not produced'
            for item in self._expected
            if not item.is_met
        ]
