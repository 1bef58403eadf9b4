"""The `nanpass-diff` command. Nothing slow is imported until its flags are known to be right."""

from __future__ import annotations

import argparse
import os
import shlex
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from nanpass.cli.common import (
    FAILED,
    FINE,
    FOUND,
    Parser,
    add_limit_flags,
    collect_garbage_rarely,
    limits_from,
    run_command,
    tell,
)
from nanpass.cli.input_flags import (
    add_grid_flag,
    add_input_flags,
    add_source_root_flag,
    check_input_flags,
    check_source_roots,
)
from nanpass.errors import InputError, NanpassError
from nanpass.files import is_standard_output, refuse_overwriting, whole_file, write_folder
from nanpass.progress import Progress
from nanpass.terminal import wants_colour

if TYPE_CHECKING:
    from nanpass.compare.comparison import Comparison

COMMAND = "nanpass-diff"
_STATUS = {"agree": FINE, "differ": FOUND, "unknown": FAILED}
_USAGE = """%(prog)s [INPUT.mlir] DUMP          [--inputs FILE ... | --random-inputs SEED] [option ...]
       %(prog)s REFERENCE.mlir OTHER.mlir  [--inputs FILE ... | --random-inputs SEED] [option ...]
       %(prog)s MODEL --backend xla|iree   [--inputs FILE ... | --random-inputs SEED] [option ...]"""


def main(argv: Sequence[str] | None = None) -> int:
    if argv is None:
        collect_garbage_rarely()
    return run_command(COMMAND, lambda: _execute(_parse(argv)))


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
        help="MLIR, HLO text, or a dump of passes as a file or a folder; - is standard input",
    )

    add_input_flags(parser)
    add_grid_flag(parser)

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
        flags.error("no program is given" + (" (name it before --inputs)" if options.inputs else ""))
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


def _execute(options: argparse.Namespace) -> int:
    from nanpass.cli.inputs import inputs_from
    from nanpass.compare.diffing import diff

    limits = limits_from(options)
    notes: list[str] = []  # they follow the verdict, which is the first line
    with ExitStack() as files:
        json_file = None if options.json is None else files.enter_context(whole_file(options.json))
        with (progress := Progress(sys.stderr)).stage("comparing"):
            comparison = diff(
                *options.programs,
                inputs=partial(inputs_from, options=options, limits=limits, note=notes.append),
                backend=options.backend,
                entry=options.entry,
                rtol=options.rtol,
                atol=options.atol,
                fail_on=options.fail_on,
                flush_subnormals=options.flush_subnormals,
                limits=limits,
                grid=options.grid,
                progress=progress,
            )
        comparison = replace(comparison, source_roots=tuple(map(Path, options.source_root)))
        if json_file is not None:
            json_file.write(comparison.to_json().encode())
        if options.reproducer is not None:
            notes.append(_write_reproducer(comparison, options, files))

    stream = sys.stderr if options.json is not None and is_standard_output(options.json) else sys.stdout
    print(comparison.render(colour=wants_colour(stream)), file=stream, flush=True)
    for note in dict.fromkeys(notes):
        tell(COMMAND, "note", note)
    return _STATUS[comparison.verdict]


def _write_reproducer(comparison: Comparison, options: argparse.Namespace, files: ExitStack) -> str:
    """Gives the command that shows the difference again, or says why there is none."""
    from nanpass.compare.reproducing import INPUTS, reproducer_files
    from nanpass.report.reproducer import reproducer

    flags = ["--flush-subnormals"] * options.flush_subnormals
    try:
        if comparison.culprit is not None:
            contents, is_slight = reproducer_files(comparison.culprit, options.backend)
            flags += ["--backend", options.backend] if options.backend else []
            command, flags = COMMAND, flags + ["--rtol", "0"] * is_slight
        elif comparison.findings:
            command, contents = "nanpass-run", reproducer(comparison.findings[0])
        else:
            return "no op is named, so no reproducer is written"
    except NanpassError as error:  # the comparison is still worth having
        return f"no reproducer is written: {error}"
    paths = write_folder(options.reproducer, contents, [*options.programs, *options.inputs], files)
    words = [command]
    for name, path in zip(contents, paths):
        words += ["--inputs", path] if name == INPUTS else [path]
    return f"the reproducer is written. To run it: {shlex.join([*words, *flags])}"
