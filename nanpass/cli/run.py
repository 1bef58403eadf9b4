"""The `nanpass-run` command. Nothing slow is imported until its flags are known to be right."""

from __future__ import annotations

import argparse
import gzip
import os
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import IO, TYPE_CHECKING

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
    add_grid_flag,
    add_input_flags,
    add_source_root_flag,
    check_input_flags,
    check_source_roots,
)
from nanpass.errors import InputError, NanpassError, ProgramError, UnsupportedError
from nanpass.files import is_standard_output, refuse_one_target, refuse_overwriting, whole_file, write_folder
from nanpass.limits import Limits
from nanpass.progress import Progress
from nanpass.suggestions import did_you_mean
from nanpass.terminal import one_line, wants_colour

if TYPE_CHECKING:
    from xdsl.dialects.builtin import ModuleOp
    from xdsl.ir import Operation

    from nanpass.cli.inputs import Notify
    from nanpass.interpreter.run import Observer
    from nanpass.report.report import Report
    from nanpass.scalars.elements import Array

COMMAND = "nanpass-run"
_FROM_THE_START = "the loops were run from their start, and a chaotic one may have left the saved run"


def main(argv: Sequence[str] | None = None) -> int:
    if argv is None:
        collect_garbage_rarely()
    return run_command(COMMAND, lambda: _execute(_parse(argv)))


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
    add_grid_flag(parser)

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
    flag(
        "--ranges",
        nargs="?",
        const=True,
        metavar="TYPE",
        help="print each op's range and the headroom left in its own type, or in TYPE (f16, f8E4M3FN)",
    )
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
    if options.model is None and isinstance(options.ranges, str) and _names_file(options.ranges):
        options.model, options.ranges = options.ranges, True  # --ranges took it along
    if (
        options.model is None
        and len(options.inputs) > 1
        and options.inputs[-1].endswith((".mlir", ".ttir", ".gz", "bc", "-"))
    ):
        options.model = options.inputs.pop()  # --inputs took it along
    if options.model is None:
        if sys.stdin is None or sys.stdin.isatty():
            flags.error("no model is given")
        options.model = "-"
    options.callbacks, options.saved_allow, options.jumps, options.history = None, (), {}, None
    if os.path.isdir(options.model):
        _take_saved_step(options)
    options.backend = options.backend or "numpy"
    _refuse_conflicts(options)
    check_source_roots(options)
    return options


def _names_file(word: str) -> bool:
    return not word.replace("_", "").isalnum() or os.path.exists(word)


def _take_saved_step(options: argparse.Namespace) -> None:
    """The step gives what the flags leave open."""
    from nanpass.report import saved_step

    folder = Path(options.model)
    step = saved_step.read_step(folder, limits_from(options))
    for path in _files_written(options).values():
        refuse_overwriting(path, [str(folder / name) for name in saved_step.FILES])
    options.model = str(folder / saved_step.PROGRAM)
    if not options.inputs and options.random_inputs is None:
        options.inputs, options.callbacks = [str(folder / saved_step.INPUTS)], step.callbacks
        options.jumps, options.history = step.jumps, step.history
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
    written = _files_written(options)
    refuse_one_target(written)
    for path in written.values():
        refuse_overwriting(path, _files_read(options))


def _files_read(options: argparse.Namespace) -> list[str]:
    return [options.model, *options.inputs]


def _files_written(options: argparse.Namespace) -> dict[str, str]:
    """By flag."""
    paths = {
        "--outputs": options.outputs,
        "--json": options.json,
        "--html": options.html,
        "--fix": options.fix,
    }
    return {flag: path for flag, path in paths.items() if path is not None}


def _execute(options: argparse.Namespace) -> int:
    from nanpass.cli.inputs import inputs_from
    from nanpass.interpreter.entry import find_entry
    from nanpass.ir.triton.launches import refuse_kernel
    from nanpass.reader import load
    from nanpass.reader.runnable import runnable
    from nanpass.report.layer_ranges import float_type
    from nanpass.report.ranges import Ranges, measure_ranges
    from nanpass.report.report import chart_ranges
    from nanpass.scalars.scan import scan_enabled
    from nanpass.status import failure_in_results

    limits, progress, notes = limits_from(options), Progress(sys.stderr), list[str]()
    range_limit = float_type(options.ranges) if isinstance(options.ranges, str) else None

    def note(message: str) -> None:
        notes.append(message)
        tell(COMMAND, "note", message)

    if options.reproducer is not None and os.path.isfile(options.reproducer):
        raise InputError(f"--reproducer: {options.reproducer} is not a folder")

    # The files land together once all is done, and before the report meets a pipe that may be closed.
    with ExitStack() as files:
        written = {
            flag: files.enter_context(whole_file(path)) for flag, path in _files_written(options).items()
        }
        with progress.stage(f"reading {options.model}"):
            module = runnable(load(options.model, limits=limits), limits, options.grid)
        if options.model == "-" and not module.ops:
            raise InputError(f"no model is given, and standard input holds none; see {COMMAND} --help")
        entry = find_entry(module, options.entry)
        if options.fix is not None or options.backend != "numpy":
            refuse_kernel(entry, "--fix" if options.fix is not None else f"--backend {options.backend}")
        arrays = inputs_from(entry, options, limits, note)
        with progress.stage("running" if options.backend == "numpy" else f"running on {options.backend}"):
            if options.first:
                _insert_checks(module, entry)
            ranges = Ranges(entry, arrays) if options.ranges and not options.first else None
            observers: tuple[Observer, ...] = (*([] if ranges is None else [ranges]), *progress.observers)
            report = _run(module, arrays, options, limits, observers)
            if options.ranges and report.run is not None and ranges is None:
                ranges = measure_ranges(report.run)
        report = replace(report, source_roots=tuple(map(Path, options.source_root)))
        if report.failure is None and report.outputs is not None:  # lowered checks return their verdict
            report = replace(report, failure=failure_in_results(entry, report.outputs))

        _mention_idle_allowances(report, options.allow, note)
        page, table = replace(report, remarks=(*notes, *report.remarks)), ""
        if ranges is not None:
            table = f"{ranges.render(range_limit)}\n\n{chart_ranges(page, ranges, range_limit).summary}\n\n"
        if "--html" in written:
            written["--html"].write(page.to_html().encode())
        _write_report(report, options, written, note)
        if options.reproducer is not None:
            _write_reproducer(report, options, files, note)
        repair = ""
        if "--fix" in written:
            with progress.stage("looking for a repair"):
                repair = "\n\n" + _write_repair(report, options.fix, written["--fix"])

    is_taken = any(map(is_standard_output, _files_written(options).values()))
    stream = sys.stderr if is_taken else sys.stdout
    text = report.render(colour=wants_colour(stream), verbose=options.verbose)
    if options.first and report.failure is None:  # nothing was traced, so no more can be said
        text = "ok: no check failed" if scan_enabled() else "no check ran: NANPASS_SCAN turns them off"
    stream.write(f"{table}{text}{repair}\n")
    return FOUND if report.fails(options.fail_on) else FINE


def _insert_checks(module: ModuleOp, entry: Operation) -> None:
    from nanpass.transforms.insert_checks import InsertChecksPass

    for named in (entry.properties, entry.attributes):  # only a public function's arguments are checked
        named.pop("sym_visibility", None)
    InsertChecksPass().rewrite(module)


def _run(
    module: ModuleOp,
    arrays: list[Array],
    options: argparse.Namespace,
    limits: Limits,
    observers: tuple[Observer, ...],
) -> Report:
    from nanpass import api
    from nanpass.interpreter.callbacks import Callbacks
    from nanpass.interpreter.run import Run
    from nanpass.report.report import Report

    running = {"entry": options.entry, "limits": limits}
    allow = (*options.saved_allow, *options.allow)
    if options.backend != "numpy":
        from nanpass.compiled.running import explain_compiled, run_first

        if options.first:
            return Report((), *run_first(module, arrays, backend=options.backend, **running))
        return explain_compiled(
            module,
            arrays,
            backend=options.backend,
            **running,
            allow=allow,
            observers=observers,
            history=options.history,
        )
    for array in arrays:
        array.flags.writeable = False  # so the report keeps no copy
    callbacks = options.callbacks or Callbacks()
    run = Run(
        module,
        arrays,
        **running,
        flush_subnormals=options.flush_subnormals,
        allow=allow,
        callbacks=callbacks,
        observers=observers,
        history=options.history,
        jumps={} if options.fix or options.ranges else options.jumps,  # those are about the whole run
    )
    if not options.first:
        report = api.trace(run)
        # Some iterations can show a fault, but not that there is none.
        if report.is_partial and not report.fails("warning"):
            report = api.trace(run := replace(run, jumps={}))
        return replace(report, remarks=(_FROM_THE_START,)) if options.jumps and not run.jumps else report
    try:
        return Report((), api.results_of(run), run=run)
    except ProgramError as failure:
        return Report((), None, failure, run=run)


def _write_report(
    report: Report, options: argparse.Namespace, files: dict[str, IO[bytes]], note: Notify
) -> None:
    from nanpass.interpreter.array_files import write_arrays

    if "--json" in files:
        files["--json"].write(report.to_json().encode())
    if "--outputs" in files and report.outputs is not None:
        write_arrays(files["--outputs"], "out", report.outputs)
    elif "--outputs" in files:
        files["--outputs"].close()
        note(f"the run stopped early, so {options.outputs} is not written")


def _write_reproducer(report: Report, options: argparse.Namespace, files: ExitStack, note: Notify) -> None:
    from nanpass.report.reproducer import reproducer

    if not report.findings:
        note("there is no finding, so no reproducer is written")
        return
    try:
        contents = reproducer(report.findings[0])
    except UnsupportedError as error:  # the report is still worth having
        note(f"no reproducer is written: {error}")
        return
    kept = [*_files_read(options), *_files_written(options).values()]
    paths = write_folder(options.reproducer, contents, kept, files)
    note(f"the reproducer is {' with '.join(paths)}")


def _mention_idle_allowances(report: Report, patterns: Sequence[str], note: Notify) -> None:
    if patterns and report.fails("warning") and not any(finding.allowed for finding in report.findings):
        hint = did_you_mean(patterns[0], (finding.op for finding in report.findings))
        note(f"--allow matches no finding{hint}")


def _write_repair(report: Report, path: str, file: IO[bytes]) -> str:
    """Writes the repaired program, or closes the file so that nothing lands. Gives what to tell the user."""
    name = "standard output" if path == "-" else path
    try:
        message, text = _repair(report, name)
    except NanpassError as error:  # the report on the program itself is still worth having
        message, text = one_line(f"no repair: a widened program cannot be run: {error}"), None
    if text is None:
        file.close()
    else:
        file.write(gzip.compress(text.encode()) if path.endswith(".gz") else text.encode())
    return message


def _repair(report: Report, name: str) -> tuple[str, str | None]:
    from nanpass.reader import parse, to_text
    from nanpass.repair.finder import NoRepair, find_repair
    from nanpass.repair.repair_text import describe_no_repair, describe_repair
    from nanpass.report.sources import Sources

    if report.run is None or not report.fails("warning"):
        return one_line(f"no repair is needed, so {name} is not written"), None
    outcome = find_repair(report.run, report)
    if isinstance(outcome, NoRepair):
        return describe_no_repair(outcome, name, report), None
    text = to_text(outcome.trial.module)
    parse(text, name, limits=report.run.limits)  # has real MLIR verify it, where that is installed
    return describe_repair(outcome, name, Sources(report.source_roots)), text
