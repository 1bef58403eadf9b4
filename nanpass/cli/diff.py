"""The `nanpass-diff` command: its flags. Nothing slow is imported until they are known to be right."""

import argparse
import os
from collections.abc import Sequence

from nanpass.cli.common import Parser, add_limit_flags, collect_garbage_rarely, run_command
from nanpass.cli.files import refuse_overwriting
from nanpass.cli.input_flags import (
    add_input_flags,
    add_source_root_flag,
    check_input_flags,
    check_source_roots,
)
from nanpass.errors import InputError

COMMAND = "nanpass-diff"
_USAGE = """%(prog)s [INPUT.mlir] DUMP          [--inputs FILE ... | --random-inputs SEED] [option ...]
       %(prog)s REFERENCE.mlir OTHER.mlir  [--inputs FILE ... | --random-inputs SEED] [option ...]
       %(prog)s MODEL --backend xla|iree   [--inputs FILE ... | --random-inputs SEED] [option ...]"""


def main(argv: Sequence[str] | None = None) -> int:
    def body() -> int:
        options = _parse(argv)
        from nanpass.cli.diff_running import execute

        return execute(COMMAND, options)

    if argv is None:
        collect_garbage_rarely()
    return run_command(COMMAND, body)


def parser() -> Parser:
    parser = Parser(
        COMMAND,
        "Names the first pass, or the first op, after which a program's results differ.",
        usage=_USAGE,
        epilog="Exit status: 0 the results agree; 1 they differ, or a finding appears; 2 could not tell.",
    )
    parser.add_argument(
        "programs",
        nargs="*",
        metavar="FILE",
        help="MLIR text or bytecode, or what --mlir-print-ir-after-all wrote; - is standard input",
    )

    add_input_flags(parser)

    flag = parser.add_argument_group("how to compare").add_argument
    flag("--backend", choices=("xla", "iree"), help="compare the interpreter with this compiler")
    flag("--rtol", type=float, metavar="X", help="the relative tolerance (default: by type; 1e-4 in f32)")
    flag("--atol", type=float, metavar="X", help="the absolute tolerance (default: by the elements' size)")
    flag(
        "--fail-on",
        choices=("error", "warning"),
        default="warning",
        help="the least severe new finding that counts as a difference (default: warning)",
    )
    flag("--flush-subnormals", action="store_true", help="have the interpreter treat subnormals as zero")

    flag = parser.add_argument_group("what to write").add_argument
    flag("--json", metavar="FILE", help="the comparison as JSON; - is standard output")
    flag("--reproducer", metavar="DIR", help="the ops that differ, alone with the operands that they saw")
    add_source_root_flag(flag)

    add_limit_flags(parser)
    return parser


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    flags = parser()
    options = flags.parse(argv)
    if not options.programs:
        flags.error("no program is given" + " (name it before --inputs)" * bool(options.inputs))
    if len(options.programs) > 2:
        flags.error(f"unexpected argument {options.programs[2]}")
    if options.programs == ["-", "-"]:
        raise InputError("only one program can come from standard input")
    check_input_flags(options)
    if options.reproducer is not None and os.path.isfile(options.reproducer):
        raise InputError(f"--reproducer: {options.reproducer} is not a folder")
    check_source_roots(options)
    refuse_overwriting(options.json, [*options.programs, *options.inputs])
    return options
