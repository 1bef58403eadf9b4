"""Runs a back end in a child process.

A compiler may abort on odd input, compiled code does not check its bounds, and Ctrl-C cannot stop a compiled
loop. A child also keeps JAX's configuration and its hold on a GPU out of the caller's process.
"""

import io
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib import import_module
from importlib.util import find_spec

from nanpass.errors import BackendError, InputError
from nanpass.scalars.elements import Array
from nanpass.spelling import did_you_mean

# The modules that each back end needs, and the extra that installs them.
_NEEDS = {"xla": (("jax", "jaxlib"), "jax"), "iree": (("iree", "iree.compiler", "iree.runtime"), "mlir")}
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


def require_backend(backend: str) -> None:
    if backend not in _NEEDS:
        raise InputError(f"no back end is called {backend}{did_you_mean(backend, _NEEDS)}")
    modules, extra = _NEEDS[backend]
    if any(find_spec(module) is None for module in modules):
        raise BackendError(
            f"the {backend} back end needs the `{extra}` extra: pip install 'nanpass[{extra}]'"
        )


def execute(backend: str, job: Job) -> Outcome:
    environment = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", **os.environ}
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, sys.path))
    command = [sys.executable, "-P", "-c", f"from {__name__} import serve; serve({backend!r})"]
    child = subprocess.run(command, input=pickle.dumps(job), capture_output=True, env=environment)
    answer: Outcome | BackendError | None = None
    with suppress(EOFError, pickle.UnpicklingError), io.BytesIO(child.stdout) as answers:
        while True:
            answer = pickle.load(answers)
    if child.returncode != 0 or answer is None:
        how = signal.strsignal(-child.returncode) if child.returncode < 0 else f"status {child.returncode}"
        said = gist(child.stderr.decode(errors="replace"))
        crash = f"{backend.upper()} crashed on this program ({how})" + (said and f": {said}")
        answer = (
            replace(answer, results=(), stopped=crash) if isinstance(answer, Outcome) else BackendError(crash)
        )
    if isinstance(answer, BackendError):
        raise answer
    return answer


def serve(backend: str) -> None:
    """The child's side of `execute`."""
    with os.fdopen(os.dup(1), "wb") as answers:
        os.dup2(2, 1)  # native code may print
        job = pickle.load(sys.stdin.buffer)

        def has_compiled(flushes_subnormals: bool) -> None:
            # Tells a crash of the program, which a replay may explain, from one of the compiler.
            pickle.dump(Outcome((), flushes_subnormals), answers)
            answers.flush()

        try:
            answer = import_module(f"nanpass.backends.{backend}").execute(job, has_compiled)
        except BackendError as error:
            answer = error
        except Exception as error:
            answer = BackendError(f"{backend.upper()} failed on this program: {gist(str(error))}")
        pickle.dump(answer, answers)
    os._exit(0)  # tearing the runtime down is slow, and can go wrong


def cannot_compile(backend: str, diagnostics: str) -> BackendError:
    advice = "the default back end, numpy, may still run it"
    return BackendError(f"{backend} itself cannot compile this program ({advice}): {gist(diagnostics)}")


def gist(diagnostics: str) -> str:
    """The line that says what went wrong, out of a compiler's output, which may hold the whole module."""
    lines = [line.strip() for line in diagnostics.splitlines() if line.strip()]
    telling = (line for line in lines if "error:" in line or "Check failed" in line or "Assertion" in line)
    line = next(telling, lines[0] if lines else "")
    return line if len(line) <= _MOST_CHARACTERS else line[:_MOST_CHARACTERS] + "…"
