"""`nanpass-opt`: reads IR, runs passes on it and prints it."""

import argparse
import io
import sys
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import TYPE_CHECKING

from nanpass.cli.common import (
    FINE,
    FOUND,
    Parser,
    add_limit_flags,
    collect_garbage_rarely,
    limits_from,
    run_command,
    tell,
)
from nanpass.errors import ReadError, UnsupportedError
from nanpass.files import is_standard_output, whole_file
from nanpass.terminal import printable
from nanpass.transforms import PASSES

if TYPE_CHECKING:
    from xdsl.dialects.builtin import ModuleOp


def main(argv: Sequence[str] | None = None) -> int:
    if argv is None:
        collect_garbage_rarely(5_000_000)  # it holds no arrays, so garbage is small
    return run_command("nanpass-opt", lambda: _main(_parser().parse(argv)))


def _parser() -> Parser:
    parser = Parser(
        "nanpass-opt",
        "Reads MLIR, runs passes on it and prints it. With no -p it changes nothing.",
        epilog=f"passes: {', '.join(PASSES)}, and xDSL's own, such as dce and cse",
    )
    add = parser.add_argument
    add("input", nargs="?", default="-", help="MLIR text or bytecode (default: standard input)")
    add(
        "-p", "--passes", action="append", default=[], help="such as 'nanpass-guard-casts{mode=saturate},dce'"
    )
    add(
        "-o", "--output-file", default="-", metavar="FILE", help="may be the input (default: standard output)"
    )
    add("--split-input-file", action="store_true", help="treat each chunk between `// -----` lines as a file")
    add("--print-op-generic", action="store_true", help="print every op in generic form")
    add(
        "--print-debuginfo",
        action=argparse.BooleanOptionalAction,
        help="print locations (default: if the input has any)",
    )
    add(
        "--verify-diagnostics",
        action="store_true",
        help="hold errors to the file's `expected-error` comments; with none, print a refusal and go on",
    )
    add("--parsing-diagnostics", action="store_true", help="print a syntax error, and go on")
    add("--allow-unregistered-dialect", action="store_true", help="accepted, as by xdsl-opt; always on")
    add_limit_flags(parser, ["max_region_depth"])
    return parser


def _pipeline(lists: Sequence[str]) -> "Callable[[ModuleOp], None]":
    if not lists:  # the passes take a while to import
        return lambda module: None
    from nanpass.cli.pipeline import build_passes, run_passes

    return partial(run_passes, [item for passes in lists for item in build_passes(passes)])


def _main(arguments: argparse.Namespace) -> int:
    from nanpass.reader import loading, write_text
    from nanpass.reader.source import VerifyError

    run_passes = _pipeline(arguments.passes)
    limits = limits_from(arguments)
    to_stdout, printed = is_standard_output(arguments.output_file), False
    with whole_file(arguments.output_file) as binary:
        output = io.TextIOWrapper(binary, "utf-8", "surrogateescape", newline="")
        data, name = loading.read_file(arguments.input)
        text = data if isinstance(data, str) else ""  # bytecode has no comments
        expected = None
        if arguments.verify_diagnostics:
            from nanpass.cli.expectations import Expectations

            expected = Expectations(text, name)
        chunks = loading.split_chunks(text) if text and arguments.split_input_file else [data]
        for index, chunk in enumerate(chunks):
            output.write("// -----\n" if index else "")
            try:
                module = loading.parse(chunk, name, limits=limits)
                with expected.meeting_warnings() if expected else nullcontext():
                    run_passes(module)
            except (ReadError, UnsupportedError) as error:
                is_syntax = isinstance(error, ReadError) and not isinstance(error, VerifyError)
                if expected:
                    expected.meet(error)
                elif arguments.parsing_diagnostics if is_syntax else arguments.verify_diagnostics:
                    print(printable(str(error)), file=output if to_stdout else sys.stdout)
                else:
                    raise
            else:
                write_text(
                    module, output, generic=arguments.print_op_generic, locations=arguments.print_debuginfo
                )
                printed = True
        output.detach()
        failures = expected.failures() if expected else []
        if (failures or not printed) and not to_stdout:
            binary.close()  # an existing file stays as it was
    for failure in failures:
        tell("nanpass-opt", "error", failure)
    return FOUND if failures else FINE
