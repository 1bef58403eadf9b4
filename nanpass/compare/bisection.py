"""A binary search in which some trials give no answer."""

from collections.abc import Callable, Iterable


def first_true(candidates: Iterable[int], test: Callable[[int], bool | None]) -> int | None:
    """A candidate that tests true, such that the last one before it that has an answer tests false."""
    pending, found = list(candidates), None
    while pending:
        middle = len(pending) // 2
        answer = test(pending[middle])
        if answer is None:
            del pending[middle]
        elif answer:
            pending, found = pending[:middle], pending[middle]
        else:
            pending = pending[middle + 1 :]
    return found
