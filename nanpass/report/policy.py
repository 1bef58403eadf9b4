"""What a checked step does about a report: the options that `nanpass.jax` and `nanpass.torch` share."""

import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import count
from pathlib import Path

from nanpass.errors import InputError, NanpassError, ProgramError, warn_user
from nanpass.report.report import Report, as_error

# A run that has gone bad fails at every step, and each holds all the weights.
MOST_SAVED = 5

OnError = str | Callable[[Report], object]


class Policy:
    def __init__(
        self,
        allow: str | Iterable[str] = (),
        fail_on: str = "error",
        on_error: OnError = "raise",
        save: str | os.PathLike[str] | None = None,
        *,
        may_skip: bool = False,
        on_failure: Callable[[Report], object] | None = None,
    ) -> None:
        """`on_failure` is shown each report that fails, whatever `on_error` is."""
        self.allow = tuple(allow) if isinstance(allow, Iterable) and not isinstance(allow, str) else (allow,)
        if not all(isinstance(pattern, str) for pattern in self.allow):
            raise InputError(f"allow takes ops, places and scopes as strings, not {allow!r}")
        if fail_on not in ("error", "warning"):
            raise InputError(f'fail_on must be "error" or "warning", not {fail_on!r}')
        choices = ("raise", "skip", "warn") if may_skip else ("raise", "warn")
        if not callable(on_error) and on_error not in choices:
            listed = ", ".join(f'"{choice}"' for choice in choices)
            raise InputError(f"on_error must be {listed} or a function, not {on_error!r}")
        if save is not None and (not isinstance(save, str | os.PathLike) or os.path.isfile(save)):
            raise InputError(f"save takes a folder, not {save!r}")
        self.fail_on, self.on_error = fail_on, on_error
        self.save = None if save is None else Path(save).absolute()
        self._saved, self._on_failure = count(), on_failure
        self._warned: set[object] = set()

    @property
    def undoes(self) -> bool:
        """Whether a step that fails is to leave nothing behind."""
        return self.on_error in ("raise", "skip")

    def handle(self, report: Report, *, must_raise: bool = False) -> None:
        """If the report fails: saves the step, and then raises, warns or calls `on_error`."""
        report = report.allowing(self.allow)
        if not report.fails(self.fail_on):
            return
        if self.save is not None and next(self._saved) < MOST_SAVED:
            report = _saved(report, self.save)
        if self._on_failure is not None:
            self._on_failure(report)
        if callable(self.on_error):
            self.on_error(report)
            return
        error = _error(report)
        where = report.saved_to and f"The step is saved. To run it again: nanpass-run {report.saved_to}"
        if self.on_error == "skip" and not must_raise and not self._is_news(report):
            return
        if self.on_error != "raise" and not must_raise:
            warn_user(f"{error}\n{where}" if where else str(error), RuntimeWarning)
            return
        if where:
            error.add_note(where)
        raise error

    def _is_news(self, report: Report) -> bool:
        origins = {(it.op, it.locations[:1], it.backward) for it in report.findings if it.severity != "note"}
        is_news = not origins <= self._warned
        self._warned |= origins
        return is_news


def _saved(report: Report, parent: Path) -> Report:
    """A step that cannot be saved must still be reported."""
    try:
        if report.run is None:
            raise InputError("it has not been traced in this process")
        folder = _new_folder(parent)
        report.save(folder)
    except (NanpassError, OSError) as error:
        warn_user(f"nanpass could not save the step: {error}")
        return report
    return replace(report, saved_to=folder)


def _new_folder(parent: Path) -> Path:
    """Earlier runs and other ranks may save under the same folder. Whoever makes a name has it."""
    parent.mkdir(parents=True, exist_ok=True)
    number = 1
    while True:
        try:
            (folder := parent / f"failure-{number}").mkdir()
            return folder
        except FileExistsError:
            number += 1


def _error(report: Report) -> ProgramError:
    error = as_error(report)
    return report.failure if report.failure is not None and error.kind == error.NO_VALUE else error
