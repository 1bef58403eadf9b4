"""What a back end is given, and what it answers."""

from collections.abc import Sequence
from dataclasses import dataclass

from nanpass.errors import BackendError
from nanpass.scalars.elements import Array

_MOST_CHARACTERS = 400


@dataclass(frozen=True)
class Job:
    text: str
    entry: str
    arguments: Sequence[Array]


@dataclass(frozen=True)
class Outcome:
    results: tuple[Array, ...]
    flushes_subnormals: bool
    stopped: str | None = None
    """Why the compiled program gave no results, if it gave none."""


def cannot_compile(backend: str, diagnostics: str) -> BackendError:
    advice = "the default back end, numpy, may still run it"
    return BackendError(f"{backend} itself cannot compile this program ({advice}): {gist(diagnostics)}")


def gist(diagnostics: str) -> str:
    """The line that says what went wrong, out of a compiler's output, which may hold the whole module."""
    lines = [line.strip() for line in diagnostics.splitlines() if line.strip()]
    telling = (line for line in lines if "error:" in line or "Check failed" in line or "Assertion" in line)
    line = next(telling, lines[0] if lines else "")
    return line if len(line) <= _MOST_CHARACTERS else line[:_MOST_CHARACTERS] + "…"
