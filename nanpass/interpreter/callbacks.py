"""What a program's calls back into Python give. The functions themselves are not in the IR."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from nanpass.errors import NanpassError, ProgramError, UnsupportedError
from nanpass.scalars.elements import Array

# Given a callback's index in the module and its operands: its results.
Host = Callable[[int, Sequence[Array]], Sequence[Array]]


class Answer(NamedTuple):
    callback: int
    results: Sequence[Array]
    error: str | None = None
    """What it raised."""


class Callbacks:
    """Asks the host and keeps the answers, so that a later run needs no host and calls nothing again."""

    def __init__(self, host: Host | None = None, answers: Sequence[Answer] = ()) -> None:
        self._host = host
        self._answers: dict[int, list[Answer]] = defaultdict(list)
        for answer in answers:
            self._answers[answer.callback].append(answer)
        self._calls: Counter[int] = Counter()

    @property
    def answers(self) -> list[Answer]:
        return [answer for each in self._answers.values() for answer in each]

    def again(self) -> "Callbacks":
        """For another run from the start."""
        return Callbacks(self._host, self.answers)

    def answered(self) -> "Callbacks":
        """As `again`, but it never asks the host."""
        return Callbacks(None, self.answers)

    def call(self, callback: int, operands: Sequence[Array], *, gives_data: bool) -> Sequence[Array]:
        """A callback that gives no data leaves no answer, and without a host it is skipped."""
        if gives_data:
            known, turn = self._answers[callback], self._calls[callback]
            if turn == len(known):
                known.append(self._ask(callback, operands))
            answer, self._calls[callback] = known[turn], turn + 1
        else:
            answer = Answer(callback, ()) if self._host is None else self._ask(callback, operands)
        if answer.error is not None:
            raise ProgramError(f"a Python callback raised {answer.error}")
        return answer.results

    def _ask(self, callback: int, operands: Sequence[Array]) -> Answer:
        if self._host is None:
            raise UnsupportedError(
                "the program takes a value from a Python callback, which is not in the file"
            )
        try:
            return Answer(callback, self._host(callback, operands))
        except NanpassError:
            raise
        except Exception as error:  # the user's own, as from `equinox.error_if`
            first_line = str(error).strip().partition("\n")[0]
            return Answer(callback, (), f"{type(error).__name__}: {first_line}")
