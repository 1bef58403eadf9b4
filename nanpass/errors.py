"""The errors that nanpass raises. Each message is written for the user."""

import sys
import warnings
from itertools import takewhile
from traceback import walk_stack
from typing import Any

from nanpass.terminal import printable


class NanpassError(Exception):
    """The base of every error below. Unless it is a `ProgramError`, the commands exit with status 2."""

    def __str__(self) -> str:
        """A message may quote a file's name or text, and a traceback prints it as it is."""
        return printable(super().__str__())


class ReadError(NanpassError):
    """A file is missing or is not MLIR that an installed reader knows."""


class InputError(NanpassError):
    """The arrays, entry or options do not fit the program."""


class UnsupportedError(NanpassError):
    """The program holds something that nanpass cannot run or rewrite faithfully."""


class LimitError(NanpassError):
    """The program goes past one of `Limits`."""


class BackendError(NanpassError):
    """A compiled back end is missing, or could not compile or run the program."""


class ProgramError(NanpassError):
    """The program ran and is at fault: a failed assertion or undefined behaviour. Exit status 1."""


class PoisonError(ProgramError):
    """An undefined value, such as a NaN cast to an integer, was used or returned."""


class NanCheckError(ProgramError):
    """A check found a NaN or an inf. `kind` is "nan", "+inf" or "-inf"; `index` is flat, row-major."""

    NO_VALUE = "failure"
    """The `kind` where a report fails by an assertion or a limit alone."""
    arguments: tuple[Any, ...] | None = None
    keyword_arguments: dict[str, Any] | None = None
    """Those of the call of a checked JAX function that failed. A pickle has neither."""

    def __init__(self, kind: str, index: int, label: str, report: Any = None) -> None:
        super().__init__(kind, index, label)
        self.kind, self.index, self.label, self.report = kind, index, label, report

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self.args, self.__dict__ | {"arguments": None, "keyword_arguments": None}

    def __str__(self) -> str:
        if self.kind == self.NO_VALUE:
            return str(self.report)
        message = (
            f"{'NaN' if self.kind == 'nan' else self.kind} at index {self.index} of `{printable(self.label)}`"
        )
        return message if self.report is None else f"{message}\n\n{self.report}"


def warn_user(message: str, category: type[Warning] = UserWarning) -> None:
    """The warning points at the user's line, however deep in nanpass or PyTorch it arises."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in walk_stack(sys._getframe()))
    own = sum(1 for _ in takewhile(lambda name: name.startswith(("nanpass.", "torch.")), modules))
    warnings.warn(printable(message), category, stacklevel=own + 1)
