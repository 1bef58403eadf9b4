"""`python -m nanpass`: runs an unedited PyTorch script under `nanpass.torch.watch`."""

import argparse
import os
import runpy
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from nanpass.cli.common import FINE, FOUND, Parser, run_command, tell
from nanpass.errors import InputError, NanCheckError, NanpassError
from nanpass.report.policy import Policy
from nanpass.report.report import Report
from nanpass.terminal import wants_colour

_COMMAND = "python -m nanpass"


def _parser() -> Parser:
    parser = Parser(_COMMAND, "Runs a PyTorch script, and names the origin of any NaN or inf in a step.")
    parser.add_argument(
        "--on-error",
        choices=("raise", "skip", "warn"),
        default="raise",
        help="stop at a failed step (the default), undo it and go on, or only warn",
    )
    parser.add_argument(
        "--allow",
        action="append",
        default=[],
        metavar="WHAT",
        help="an op, FILE[:LINE] or layer that is known",
    )
    parser.add_argument(
        "--fail-on", choices=("error", "warning"), default="error", help="the least finding that fails a step"
    )
    parser.add_argument("--save", metavar="DIR", help="save the first failed steps under this folder")
    parser.add_argument("--html", metavar="PAGE", help="write the first failed step's report as a page")
    parser.add_argument("script", nargs=argparse.REMAINDER, metavar="SCRIPT ARGS", help="as for python")
    return parser


class _WithPage(Policy):
    page: Path | None = None

    def announce(self, report: Report, must_raise: bool) -> None:
        page, self.page = self.page, None
        if page is not None:
            rank = os.environ.get("RANK") if int(os.environ.get("WORLD_SIZE", 1)) > 1 else None
            try:
                report.to_html(page if rank is None else page.with_stem(f"{page.stem}-rank{rank}"))
            except NanpassError as error:
                tell("nanpass", "warning", str(error))
        super().announce(report, must_raise)


def main(argv: Sequence[str] | None = None) -> int:
    """The script runs outside `run_command`: its signals, streams and exceptions stay its own."""
    runs: list[Callable[[], int]] = []

    def prepare() -> int:
        arguments = _parser().parse(argv)
        words = arguments.script[arguments.script[:1] == ["--"] :]
        if not words:
            raise InputError(f"give the script to run; see {_COMMAND} --help")
        if not os.path.exists(words[0]):
            raise InputError(f"{words[0]}: No such file or directory")
        policy = _WithPage(
            arguments.allow, arguments.fail_on, arguments.on_error, arguments.save, may_skip=True
        )
        if arguments.html is not None:
            policy.page = Path(arguments.html).absolute()
            if not policy.page.parent.is_dir() or policy.page.is_dir():
                raise InputError(f"cannot write a page to {arguments.html}")
        from nanpass.torch.watching import Watch

        runs.append(lambda: _run(words, Watch(policy, ends_process=True)))
        return FINE

    status = run_command("nanpass", prepare)
    return runs[0]() if runs else status


def _run(words: list[str], watch: Any) -> int:
    sys.argv = words
    if not sys.flags.safe_path:
        sys.path[0] = str(Path(words[0]).resolve().parent)
    try:
        with watch:
            variables = runpy.run_path(words[0], run_name="__main__")  # noqa: F841 - alive for the last check
    except NanCheckError as error:
        if error.report is None:
            raise
        sys.stdout.flush()
        print(error.report.render(colour=wants_colour(sys.stderr)), file=sys.stderr)
        for note in getattr(error, "__notes__", ()):
            print(note, file=sys.stderr)
        return FOUND
    if not watch.saw_ops:
        tell("nanpass", "warning", "nothing was checked: the script ran no PyTorch op on its main thread")
    return FINE
