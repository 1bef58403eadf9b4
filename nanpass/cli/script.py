"""`python -m nanpass`: runs an unedited PyTorch script under `nanpass.torch.watch`.

The watch begins when the script imports PyTorch, since the script may first set variables such as
`OMP_NUM_THREADS`. For the same reason nothing here imports NumPy.
"""

import argparse
import os
import runpy
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from nanpass.cli.common import FAILED, FINE, FOUND, Parser, run_command, tell
from nanpass.errors import BackendError, InputError, NanCheckError, NanpassError
from nanpass.terminal import in_command, wants_colour

_COMMAND = "python -m nanpass"
_UNWATCHED = (
    "no PyTorch model ran on the script's main thread; its other threads and processes are not watched"
)


def _parser() -> Parser:
    parser = Parser(_COMMAND, "Runs a PyTorch script, and names the origin of any NaN or inf in a step.")
    add = parser.add_argument
    add(
        "--on-error",
        choices=("raise", "skip", "warn"),
        default="raise",
        help="stop at a failed step (the default), undo it and go on, or only warn",
    )
    add("--allow", action="append", default=[], metavar="WHAT", help="a known op, FILE[:LINE] or layer")
    add("--fail-on", choices=("error", "warning"), default="error", help="the least that fails a step")
    add("--save", type=_absolute, metavar="DIR", help="save the first failed steps under this folder")
    add("--html", type=_absolute, metavar="PAGE", help="write the first failed step's report as a page")
    add("-v", "--verbose", action="store_true", help="show every finding of a failed step in full, notes too")
    add("script", nargs=argparse.REMAINDER, metavar="SCRIPT ARGS", help="as for python")
    return parser


def _absolute(path: str) -> Path:
    return Path(path).absolute()


def main(argv: Sequence[str] | None = None) -> int:
    """The script runs outside `run_command`: its signals, streams and exceptions stay its own."""
    checked: list[argparse.Namespace] = []

    def parse() -> int:
        arguments = _parser().parse(argv)
        arguments.script = arguments.script[arguments.script[:1] == ["--"] :]
        if not arguments.script:
            raise InputError(f"give the script to run; see {_COMMAND} --help")
        os.stat(arguments.script[0])
        if arguments.html and (arguments.html.is_dir() or not arguments.html.parent.is_dir()):
            raise InputError(f"cannot write a page to {arguments.html}")
        if arguments.save and arguments.save.is_file():
            raise InputError(f"--save takes a folder, and {arguments.save} is a file")
        if find_spec("torch") is None:
            raise BackendError(f"{_COMMAND} needs PyTorch: pip install torch")
        checked.append(arguments)
        return FINE

    status = run_command("nanpass", parse)
    return _Script(checked[0]).run() if checked else status


class _Script:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self._arguments, self._page = arguments, arguments.html
        self._watch: Any = None

    def run(self) -> int:
        sys.argv, path = self._arguments.script, os.path.abspath(self._arguments.script[0])
        if not sys.flags.safe_path:
            sys.path[0] = str(Path(path).resolve().parent)
        try:
            with ExitStack() as stack:
                _AfterImport("torch", lambda: stack.enter_context(self._new_watch())).install(stack)
                variables = runpy.run_path(path, run_name="__main__")  # noqa: F841 - for the last check
        except NanCheckError as error:
            if error.report is None:
                raise
            sys.stdout.flush()
            with in_command():
                report = error.report.render(colour=wants_colour(sys.stderr), verbose=self._arguments.verbose)
            print(report, *getattr(error, "__notes__", ()), sep="\n", file=sys.stderr)
            return FOUND
        except NanpassError as error:
            tell("nanpass", "error", str(error))
            return FAILED
        if self._watch is None or not self._watch.has_seen_model:
            tell("nanpass", "warning", _UNWATCHED)
        return FINE

    def _new_watch(self) -> Any:
        from nanpass.report.policy import Policy
        from nanpass.torch.watching import Watch

        given = self._arguments
        options = given.allow, given.fail_on, given.on_error, given.save
        self._watch = Watch(Policy(*options, may_skip=True, on_failure=self._write_page), ends_process=True)
        return self._watch

    def _write_page(self, report: Any) -> None:
        page, self._page = self._page, None
        if page is not None and os.environ.get("WORLD_SIZE", "1") != "1":
            page = page.with_stem(f"{page.stem}-rank{os.environ.get('RANK')}")
        try:
            if page is not None:
                report.to_html(page)
        except NanpassError as error:
            tell("nanpass", "warning", str(error))


class _AfterImport:
    """A finder that only passes the search on, and calls `then` once the module has been run."""

    def __init__(self, name: str, then: Callable[[], object]) -> None:
        self._name, self._then = name, then
        self._is_searching = False

    def install(self, stack: ExitStack) -> None:
        if self._name in sys.modules:
            self._then()
        else:
            sys.meta_path.insert(0, self)
            stack.callback(self._remove)

    def _remove(self) -> None:
        with suppress(ValueError):
            sys.meta_path.remove(self)

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != self._name or self._is_searching:
            return None
        self._is_searching = True
        try:
            spec: Any = find_spec(name)
        finally:
            self._is_searching = False
        run = spec.loader.exec_module

        def exec_module(module: ModuleType) -> None:
            del spec.loader.exec_module
            run(module)
            self._remove()
            self._then()

        spec.loader.exec_module = exec_module
        return spec  # type: ignore[no-any-return]
