"""Runs a back end in a child process.

A compiler may abort on odd input, compiled code does not check its bounds, and Ctrl-C cannot stop a compiled
loop. A child also keeps JAX's configuration and its hold on a GPU out of the caller's process.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module

from nanpass.child_process import ChildCrashed, ChildProcess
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


def new_child() -> ChildProcess:
    """A process that serves any number of jobs, until it is stopped."""
    environment = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    return ChildProcess(__name__, environment=environment, keep_stderr=True, own_temporary_folder=True)


def execute(backend: str, job: Job, child: ChildProcess | None = None) -> Outcome:
    """Runs the job in `child`, or else in a process of its own."""
    process = child or new_child()
    compiled: list[bool] = []
    try:
        answer: Outcome | BackendError = process.call(backend, job, on_notice=compiled.append)
    except ChildCrashed as crash:
        said = gist(crash.stderr)
        message = f"{backend.upper()} crashed on this program ({crash})" + (said and f": {said}")
        # A replay may explain a crash of the program, but not one of the compiler.
        answer = Outcome((), compiled[0], stopped=message) if compiled else BackendError(message)
    finally:
        if child is None:
            process.stop()
    if isinstance(answer, BackendError):
        raise answer
    return answer


def serve(has_compiled: Callable[[bool], None], backend: str, job: Job) -> Outcome | BackendError:
    """The child's side of `execute`. `has_compiled` is told whether the back end flushes subnormals."""
    try:
        outcome: Outcome = import_module(f"nanpass.backends.{backend}").execute(job, has_compiled)
    except BackendError as error:
        return error
    except Exception as error:
        return BackendError(f"{backend.upper()} failed on this program: {gist(str(error))}")
    return outcome


def cannot_compile(backend: str, diagnostics: str) -> BackendError:
    advice = "the default back end, numpy, may still run it"
    return BackendError(f"{backend} itself cannot compile this program ({advice}): {gist(diagnostics)}")


def gist(diagnostics: str) -> str:
    """The line that says what went wrong, out of a compiler's output, which may hold the whole module."""
    lines = [line.strip() for line in diagnostics.splitlines() if line.strip()]
    telling = (line for line in lines if "error:" in line or "Check failed" in line or "Assertion" in line)
    line = next(telling, lines[0] if lines else "")
    return line if len(line) <= _MOST_CHARACTERS else line[:_MOST_CHARACTERS] + "…"
