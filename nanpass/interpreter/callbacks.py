"""What a program's calls back into Python give. The functions themselves are not in the IR."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from nanpass.errors import UnsupportedError
from nanpass.scalars.elements import Array

# Given a callback's number in the module, its operands and whether it has side effects: its results.
Host = Callable[[int, Sequence[Array], bool], Sequence[Array]]


class Answer(NamedTuple):
    callback: int
    results: Sequence[Array]


class Callbacks:
    """Asks the host and keeps the answers, so that a later run needs no host and calls nothing again."""

    def __init__(self, host: Host | None = None, answers: Sequence[Answer] = ()) -> None:
        self._host = host
        self._answers: dict[int, list[Sequence[Array]]] = {}
        for callback, results in answers:
            self._answers.setdefault(callback, []).append(results)
        self._calls: Counter[int] = Counter()

    @property
    def answers(self) -> list[Answer]:
        return [Answer(callback, results) for callback, each in self._answers.items() for results in each]

    def again(self) -> "Callbacks":
        """For another run from the start."""
        return Callbacks(self._host, self.answers)

    def answered(self) -> "Callbacks":
        """As `again`, but it never asks the host."""
        return Callbacks(None, self.answers)

    def call(self, callback: int, operands: Sequence[Array], has_side_effects: bool) -> Sequence[Array]:
        known = self._answers.setdefault(callback, [])
        if self._calls[callback] == len(known):
            if self._host is None:
                raise UnsupportedError(
                    "the program takes a value from a Python callback, which is not in the file"
                )
            known.append(self._host(callback, operands, has_side_effects))
        self._calls[callback] += 1
        return known[self._calls[callback] - 1]
