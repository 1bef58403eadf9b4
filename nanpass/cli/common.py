"""What the commands share: flags, messages and exit status."""

import argparse
import atexit
import gc
import io
import os
import re
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import fields
from typing import Any, NoReturn

from nanpass.errors import InputError, NanpassError, ProgramError
from nanpass.limits import Limits
from nanpass.suggestions import did_you_mean
from nanpass.terminal import in_command, printable, styled, wants_colour

FINE, FOUND, FAILED = 0, 1, 2
_INTERRUPTED, _PIPE_CLOSED = 130, 141  # as a shell reports SIGINT and SIGPIPE
_TERMINATING = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]
_FRAMES_A_LEVEL = 16
_MOST_FRAMES = 10_000  # many more could overflow the C stack
_LIMIT_HELP = {
    "max_region_depth": "how deeply regions may nest",
    "max_call_depth": "how deeply calls may nest",
    "max_loop_steps": "the most iterations of one loop; a whole run may take ten times as many",
    "max_tensor_bytes": "the size of one tensor; K, M, G and T are powers of 1024",
}


def run_command(command: str, body: Callable[[], int]) -> int:
    """Runs `body` for its exit status. Whatever it raises becomes one message."""
    # Either is None if the command was started with it closed.
    sys.stdout = sys.stdout or open(os.devnull, "w")  # noqa: SIM115
    sys.stderr = sys.stderr or open(os.devnull, "w")  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    recursion_limit = sys.getrecursionlimit()
    try:
        try:
            with _exiting_on_termination(), in_command():
                status = body()
        except SystemExit as stop:  # after --help, --version, SIGTERM or SIGHUP
            status = stop.code if isinstance(stop.code, int) else FAILED if stop.code else FINE
        sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        return _PIPE_CLOSED
    except Exception as error:
        if os.environ.get("NANPASS_DEBUG"):
            raise
        tell(command, "error", _message(error))
        return FOUND if isinstance(error, ProgramError) else FAILED
    finally:
        sys.setrecursionlimit(recursion_limit)
        _drop_unwritable_output()


@contextmanager
def _exiting_on_termination() -> Iterator[None]:
    """Makes SIGTERM and SIGHUP unwind, so that no scratch file or child process is left behind."""
    previous = {}
    if threading.current_thread() is threading.main_thread():
        for number in _TERMINATING:
            if signal.getsignal(number) != signal.SIG_IGN:  # as under `nohup`
                previous[number] = signal.signal(number, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def collect_garbage_rarely(new_objects: int = 200_000) -> None:
    """For a process that is ours. Imports and IR make many objects that all stay alive."""
    gc.set_threshold(new_objects, 50, 50)
    atexit.register(gc.freeze)


def tell(command: str, level: str, message: str) -> None:
    """Prints an "error", a "warning" or a "note" to standard error."""
    tag = styled(level, f"{level}:") if wants_colour(sys.stderr) else f"{level}:"
    with suppress(OSError):
        print(f"{command}: {tag} {printable(message)}", file=sys.stderr)


def _message(error: Exception) -> str:
    match error:
        case NanpassError():
            return str(error)
        case OSError(strerror=str(reason)):
            return reason if error.filename is None else f"{error.filename}: {reason}"
        case MemoryError():
            return "out of memory"
        case RecursionError():
            return "the file nests too deeply"
    return (
        f"internal error ({type(error).__name__}: {error}). "
        "This is a bug in nanpass; run with NANPASS_DEBUG=1 for the details to report."
    )


def _drop_unwritable_output() -> None:
    """Python flushes both streams as it exits, and complains loudly if it cannot."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


class Parser(argparse.ArgumentParser):
    """Has `--version`, takes no abbreviations, and raises `InputError` with the nearest name."""

    def __init__(self, prog: str, description: str, **options: Any) -> None:
        super().__init__(prog, description=description, allow_abbrev=False, **options)
        self.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")

    def parse(self, argv: Sequence[str] | None = None) -> argparse.Namespace:
        arguments, unknown = self.parse_known_args(argv)
        flag = next((word.partition("=")[0] for word in unknown if word.startswith("-")), None)
        if flag is not None:
            raise InputError(f"unknown option {flag}{did_you_mean(flag, self._option_string_actions)}")
        if unknown:
            self.error(f"unexpected argument {unknown[0]}")
        return arguments

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see {self.prog} --help")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib.metadata import version

        print(parser.prog, version("nanpass"))
        parser.exit()


def add_limit_flags(parser: argparse.ArgumentParser, only: Sequence[str] | None = None) -> None:
    """A flag for each field of `Limits`, or for those named."""
    group = parser.add_argument_group("limits")
    for field in fields(Limits):
        if only is None or field.name in only:
            what = _LIMIT_HELP.get(field.name, field.name.replace("_", " "))
            flag = "--" + field.name.replace("_", "-")
            group.add_argument(flag, type=_count, metavar="N", help=f"{what} (default {field.default:,})")


def limits_from(arguments: argparse.Namespace) -> Limits:
    """Also makes room for those depths on Python's stack, until `run_command` returns."""
    given = {field.name: getattr(arguments, field.name, None) for field in fields(Limits)}
    limits = Limits(**{name: value for name, value in given.items() if value is not None})
    frames = 1000 + _FRAMES_A_LEVEL * (limits.max_region_depth + limits.max_call_depth)
    sys.setrecursionlimit(max(sys.getrecursionlimit(), min(frames, _MOST_FRAMES)))
    return limits


def _count(text: str) -> int:
    match = re.fullmatch(r"0*([1-9][0-9]{0,24})(?:([KMGT])(?:I?B)?)?", re.sub("[,_]", "", text.upper()))
    if match is None:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(match[1]) << 10 * " KMGT".index(match[2] or " ")
