"""The `nanpass-prove` command. Nothing slow is imported until its flags are known to be right."""

import argparse
import os
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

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
from nanpass.cli.input_flags import (
    add_input_flags,
    add_source_root_flag,
    check_input_flags,
    check_source_roots,
)
from nanpass.errors import InputError
from nanpass.files import is_standard_output, refuse_one_target, refuse_overwriting, whole_file
from nanpass.limits import Limits
from nanpass.progress import Progress
from nanpass.terminal import wants_colour

COMMAND = "nanpass-prove"
_STATUS = {"safe": FINE, "fails": FOUND, "unknown": 3}
_FORM = "NAME=LOW:HIGH, such as x=0:1"
_TRUTHS = {"false": 0, "true": 1}


def main(argv: Sequence[str] | None = None) -> int:
    if argv is None:
        collect_garbage_rarely()
    return run_command(COMMAND, lambda: _execute(_parse(argv)))


def parser() -> Parser:
    parser = Parser(
        COMMAND,
        "Proves that no input within the bounds gives a NaN, an inf or a bad cast, or finds one that does.",
        usage="%(prog)s MODEL --bounds NAME=LOW:HIGH [--bounds ...] [--inputs FILE ...] [option ...]",
        epilog="Exit status: 0 safe; 1 an input fails; 2 could not do the job; 3 unknown.",
    )
    parser.add_argument(
        "model",
        nargs="?",
        metavar="MODEL",
        help="MLIR text or bytecode, or a saved step's folder; - is standard input",
    )
    add_input_flags(parser)

    flag = parser.add_argument_group("what to prove").add_argument
    flag(
        "--bounds",
        action="append",
        default=[],
        metavar="NAME=LOW:HIGH",
        help="of an argument's name, a pattern with * or a position; an end is a number or a .npy file. "
        "Any other argument keeps the value that --inputs gives it",
    )
    flag("--seconds", type=float, default=10, metavar="S", help="how long it may take (default: 10)")
    flag("--flush-subnormals", action="store_true", help="treat subnormals as zero, as XLA's CPU does")

    flag = parser.add_argument_group("what to write").add_argument
    flag("-v", "--verbose", action="store_true", help="show every op at risk in full")
    add_source_root_flag(flag)
    flag("--save", metavar="DIR", help="the run that fails, as a saved step")
    flag("--json", metavar="FILE", help="the verdict as JSON; - is standard output")
    flag("--html", metavar="FILE", help="the verdict as one page; - is standard output")
    add_limit_flags(parser)
    return parser


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    flags = parser()
    options = flags.parse(argv)
    if options.model is None and len(options.inputs) > 1:
        options.model = options.inputs.pop()  # --inputs took it along
    if options.model is None:
        flags.error("no model is given")
    if not options.bounds:
        flags.error(f"give --bounds {_FORM}, for each input that varies")
    check_input_flags(options)
    check_source_roots(options)
    refuse_one_target(_files_written(options))
    if options.save is not None and os.path.exists(options.save):
        if not os.path.isdir(options.save):
            raise InputError(f"--save: {options.save} is not a folder")
        if os.path.isdir(options.model) and os.path.samefile(options.save, options.model):
            raise InputError("--save would replace the step that is being read")
    return options


def _files_written(options: argparse.Namespace) -> dict[str, str]:
    """By flag."""
    paths = {"--json": options.json, "--html": options.html}
    return {flag: path for flag, path in paths.items() if path is not None}


def _bounds(words: Sequence[str], limits: Limits, read: list[str]) -> dict[str | int, Any]:
    """The files that it reads are added to `read`."""
    from nanpass.interpreter.array_files import open_arrays

    def end(word: str, text: str) -> Any:
        for number in (int, float, lambda it: _TRUTHS[it.lower()]):
            try:
                return number(text.strip())
            except (ValueError, KeyError):
                continue
        if not text.endswith(".npy"):
            raise InputError(f"--bounds {word}: {text!r} is neither a number nor a .npy file")
        read.append(text)
        with ExitStack() as files:
            stored = open_arrays(text, files)[0]
            limits.check_size(stored.shape, stored.dtype.itemsize)
            return stored.read()

    bounds: dict[str | int, Any] = {}
    for word in words:
        name, _, ends = word.rpartition("=")
        if not name or ends.count(":") != 1:
            raise InputError(f"--bounds takes {_FORM}, not {word!r}")
        key = int(name) if name.isdecimal() else name.removeprefix("%")
        if key in bounds:
            raise InputError(f"--bounds is given twice for {name}")
        bounds[key] = tuple(end(word, text) for text in ends.split(":"))
    return bounds


def _execute(options: argparse.Namespace) -> int:
    from nanpass.cli.inputs import inputs_from
    from nanpass.interpreter.entry import find_entry
    from nanpass.interpreter.run import Run
    from nanpass.ir.triton.launches import refuse_kernel
    from nanpass.proofs.budget import Budget
    from nanpass.proofs.proving import prove_run, zeros_within
    from nanpass.reader import load
    from nanpass.reader.runnable import runnable
    from nanpass.report import saved_step

    budget = Budget(options.seconds)
    limits, note, read = (
        limits_from(options),
        partial(tell, COMMAND, "note"),
        [options.model, *options.inputs],
    )
    bounds, has_inputs = (
        _bounds(options.bounds, limits, read),
        options.inputs or options.random_inputs is not None,
    )
    if os.path.isdir(folder := options.model):
        step = saved_step.read_step(Path(folder), limits)
        read += (os.path.join(folder, name) for name in saved_step.FILES)
        options.model, options.entry = os.path.join(folder, saved_step.PROGRAM), options.entry or step.entry
        options.flush_subnormals |= step.flush_subnormals
        if not has_inputs:
            options.inputs, has_inputs = [os.path.join(folder, saved_step.INPUTS)], True
    paths = _files_written(options)
    saved = [os.path.join(options.save, name) for name in saved_step.FILES] if options.save else []
    for path in (*paths.values(), *saved):
        refuse_overwriting(path, read)

    with ExitStack() as files:
        written = {flag: files.enter_context(whole_file(path)) for flag, path in paths.items()}
        with Progress(sys.stderr).stage(f"reading {options.model}"):
            module = runnable(load(options.model, limits=limits), limits)
        refuse_kernel(entry := find_entry(module, options.entry), "a proof")
        arrays = (
            inputs_from(entry, options, limits, note) if has_inputs else zeros_within(entry, bounds, limits)
        )
        run = Run(
            module, arrays, entry=options.entry, flush_subnormals=options.flush_subnormals, limits=limits
        )
        proof = prove_run(run, bounds, budget, tuple(map(Path, options.source_root)))
        if options.random_inputs is not None and len(proof.bounds) < len(arrays):
            proof = replace(
                proof, remarks=(*proof.remarks, "the arguments without bounds keep made-up values")
            )
        for flag, stream in written.items():
            stream.write((proof.to_json() if flag == "--json" else proof.to_html()).encode())
        if options.save is not None and proof.report is not None:
            proof.save(options.save)
            note(f"the run that fails is saved in {options.save}")

    out = sys.stderr if any(map(is_standard_output, paths.values())) else sys.stdout
    out.write(proof.render(colour=wants_colour(out), verbose=options.verbose) + "\n")
    return _STATUS[proof.verdict]
