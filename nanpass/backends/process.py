"""Runs a back end in a child process.

A compiler may abort on odd input, compiled code does not check its bounds, and Ctrl-C cannot stop a compiled
loop. A child also keeps JAX's configuration and its hold on a GPU out of the caller's process.
"""

from collections.abc import Callable

from nanpass.backends.jobs import Job, Outcome, gist
from nanpass.child_process import ChildCrashed, ChildProcess
from nanpass.errors import BackendError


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
        if backend == "xla":
            from nanpass.backends.xla import execute
        else:
            from nanpass.backends.iree import execute
        return execute(job, has_compiled)
    except BackendError as error:
        return error
    except Exception as error:
        return BackendError(f"{backend.upper()} failed on this program: {gist(str(error))}")
