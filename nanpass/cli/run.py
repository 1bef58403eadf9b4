"""The `nanpass-run` command: its flags. Nothing slow is imported until they are known to be right."""

import argparse
import os
import sys
from collections.abc import Sequence
from itertools import combinations
from pathlib import Path

from nanpass.cli.common import Parser, add_limit_flags, collect_garbage_rarely, limits_from, run_command
from nanpass.cli.files import is_one_file, is_standard_output, refuse_overwriting
from nanpass.cli.input_flags import (
    add_input_flags,
    add_source_root_flag,
    check_input_flags,
    check_source_roots,
)
from nanpass.cli.run_files import files_read, files_written
from nanpass.errors import InputError

COMMAND = "nanpass-run"


def main(argv: Sequence[str] | None = None) -> int:
    def body() -> int:
        options = _parse(argv)
        from nanpass.cli.running import execute

        return execute(COMMAND, options)

    if argv is None:
        collect_garbage_rarely()
    return run_command(COMMAND, body)


def parser() -> Parser:
    parser = Parser(
        COMMAND,
        "Runs an MLIR program and says where a NaN or an inf came from.",
        usage="%(prog)s MODEL [--inputs FILE ... | --random-inputs SEED] [option ...]",
        epilog="Exit status: 0 fine; 1 a finding at or above --fail-on, or a failed check or assertion; "
        "2 could not do the job.",
    )
    parser.add_argument(
        "model",
        nargs="?",
        metavar="MODEL",
        help="MLIR text or bytecode, or a saved step's folder; - is standard input",
    )

    add_input_flags(parser)

    flag = parser.add_argument_group("how to run it").add_argument
    flag("--first", action="store_true", help="stop at the first op that makes a NaN or an inf; do not trace")
    flag(
        "--backend",
        choices=("numpy", "xla", "iree"),
        help="interpret with NumPy (default), or compile and run",
    )
    flag("--flush-subnormals", action="store_true", help="treat subnormals as zero, as XLA's CPU does")

    flag = parser.add_argument_group("what to report").add_argument
    flag(
        "--fail-on",
        choices=("error", "warning", "never"),
        default="error",
        help="the least severe finding that gives exit status 1 (default: error)",
    )
    flag(
        "--allow",
        action="append",
        default=[],
        metavar="WHAT",
        help="accept the findings at an op (math.exp), a line (net.py:6) or a layer; may be repeated",
    )
    flag("-v", "--verbose", action="store_true", help="show every finding in full, notes too")
    flag("--ranges", action="store_true", help="print each op's range and the headroom left in its type")
    add_source_root_flag(flag)

    flag = parser.add_argument_group("what to write").add_argument
    flag("--outputs", metavar="FILE", help="the results, as a .npz with the keys out0, out1, ...")
    flag("--json", metavar="FILE", help="the report as JSON; - is standard output")
    flag(
        "--html",
        metavar="FILE",
        help="the report as one page, with a chart if --ranges is given; - is standard output",
    )
    flag("--reproducer", metavar="DIR", help="the first finding's op alone, with the operands that it saw")
    flag(
        "--fix",
        metavar="FILE",
        help="the program with a few ops widened, if that removes its errors and warnings",
    )

    add_limit_flags(parser)
    return parser


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    flags = parser()
    options = flags.parse(argv)
    if (
        options.model is None
        and len(options.inputs) > 1
        and options.inputs[-1].endswith((".mlir", ".gz", "bc", "-"))
    ):
        options.model = options.inputs.pop()  # --inputs took it along
    if options.model is None:
        if sys.stdin is None or sys.stdin.isatty():
            flags.error("no model is given")
        options.model = "-"
    options.callbacks, options.saved_allow = None, ()
    if os.path.isdir(options.model):
        _take_saved_step(options)
    options.backend = options.backend or "numpy"
    _refuse_conflicts(options)
    check_source_roots(options)
    return options


def _take_saved_step(options: argparse.Namespace) -> None:
    """The step gives what the flags leave open."""
    from nanpass.report import saved_step

    folder = Path(options.model)
    step = saved_step.read_step(folder, limits_from(options))
    for path in files_written(options).values():
        refuse_overwriting(path, [str(folder / name) for name in saved_step.FILES])
    options.model = str(folder / saved_step.PROGRAM)
    if not options.inputs and options.random_inputs is None:
        options.inputs, options.callbacks = [str(folder / saved_step.INPUTS)], step.callbacks
    options.entry = options.entry or step.entry
    options.backend = options.backend or ("numpy" if options.ranges or options.fix else step.backend)
    options.flush_subnormals |= step.flush_subnormals and options.backend == "numpy"
    options.saved_allow = step.allow


def _refuse_conflicts(options: argparse.Namespace) -> None:
    is_compiled = options.backend != "numpy"
    check_input_flags(options)
    if options.first and (options.allow or options.reproducer is not None):
        raise InputError("--allow and --reproducer act on findings, and --first traces none")
    if options.first and options.html is not None:
        raise InputError("--html shows findings, and --first traces none")
    if is_compiled and options.ranges:
        raise InputError("--ranges needs --backend numpy: compiled code keeps no values between ops")
    if is_compiled and options.flush_subnormals and options.backend != "xla":
        raise InputError(f"--flush-subnormals does not apply to --backend {options.backend}")
    if options.fix is not None and (options.first or is_compiled):
        raise InputError(
            "--fix needs a traced run on the interpreter, so neither --first nor a compiled --backend"
        )
    written = files_written(options)
    for (flag, path), (other_flag, other) in combinations(written.items(), 2):
        if all(map(is_standard_output, (path, other))) or is_one_file(path, other):
            raise InputError(f"{flag} and {other_flag} name the same file")
    for flag, path in written.items():
        # The results may replace the inputs, step after step.
        refuse_overwriting(path, [options.model] if flag == "--outputs" else files_read(options))
