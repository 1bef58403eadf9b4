"""What `nanpass-run` does with its flags."""

import argparse
import os
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from nanpass import api
from nanpass.cli.common import FINE, FOUND, limits_from, tell
from nanpass.cli.files import is_standard_output, whole_file, write_folder
from nanpass.cli.inputs import Notify, inputs_from
from nanpass.cli.progress import Progress
from nanpass.cli.run_files import files_read, files_written
from nanpass.errors import InputError, ProgramError, UnsupportedError
from nanpass.interpreter.array_files import write_arrays
from nanpass.interpreter.callbacks import Callbacks
from nanpass.interpreter.entry import find_entry
from nanpass.interpreter.machine import Observer
from nanpass.interpreter.values import Value
from nanpass.limits import Limits
from nanpass.reader import load
from nanpass.report.ranges import Ranges
from nanpass.report.report import Report
from nanpass.report.saved_step import Run
from nanpass.scalars.elements import Array
from nanpass.scalars.scan import scan_enabled
from nanpass.status import failure_in_results
from nanpass.suggestions import did_you_mean
from nanpass.terminal import wants_colour


def execute(command: str, options: argparse.Namespace) -> int:
    note, limits, progress = partial(tell, command, "note"), limits_from(options), Progress(sys.stderr)
    ranges = Ranges() if options.ranges else None
    if options.reproducer is not None and os.path.isfile(options.reproducer):
        raise InputError(f"--reproducer: {options.reproducer} is not a folder")

    # The files land together once all is done, and before the report meets a pipe that may be closed.
    with ExitStack() as files:
        written = {
            flag: files.enter_context(whole_file(path)) for flag, path in files_written(options).items()
        }
        with progress.stage(f"reading {options.model}"):
            module = load(options.model, limits=limits)
        if options.model == "-" and not module.ops:
            raise InputError(f"no model is given, and standard input holds none; see {command} --help")
        entry = find_entry(module, options.entry)
        arrays = inputs_from(entry, options, limits, note)
        with progress.stage("running" if options.backend == "numpy" else f"running on {options.backend}"):
            if options.first:
                _insert_checks(module, entry)
            observer = _all_of(ranges, progress if progress.is_shown else None)
            report = _run(module, arrays, options, limits, observer)
        report = replace(report, source_roots=tuple(map(Path, options.source_root)))
        if report.failure is None and report.outputs is not None:  # lowered checks return their verdict
            report = replace(report, failure=failure_in_results(entry, report.outputs))

        _write_report(report, options, written, note)
        if options.reproducer is not None:
            _write_reproducer(report, options, files, note)
        repair = ""
        if "--fix" in written:
            from nanpass.cli.fixing import write_repair

            with progress.stage("looking for a repair"):
                repair = "\n\n" + write_repair(report, options.fix, written["--fix"])

    _mention_idle_allowances(report, options.allow, note)
    is_taken = any(map(is_standard_output, files_written(options).values()))
    stream = sys.stderr if is_taken else sys.stdout
    table = "" if ranges is None else ranges.render(report.findings) + "\n\n"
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


def _all_of(*optional: Observer | None) -> Observer | None:
    observers = [observer for observer in optional if observer is not None]

    def observe(op: Operation, results: Sequence[Value]) -> None:
        for observer in observers:
            observer(op, results)

    return observe if observers else None


def _run(
    module: ModuleOp,
    arrays: list[Array],
    options: argparse.Namespace,
    limits: Limits,
    observer: Observer | None,
) -> Report:
    running = {"entry": options.entry, "limits": limits}
    allow = (*options.saved_allow, *options.allow)
    if options.backend != "numpy":
        from nanpass.compare.compiled import explain_compiled, run_first

        if options.first:
            return Report((), *run_first(module, arrays, backend=options.backend, **running))
        return explain_compiled(module, arrays, backend=options.backend, **running, allow=allow)
    for array in arrays:
        array.flags.writeable = False  # so the report keeps no copy
    callbacks = options.callbacks or Callbacks()
    run = Run(
        module, arrays, **running, flush_subnormals=options.flush_subnormals, allow=allow, callbacks=callbacks
    )
    if not options.first:
        return api.trace(run, observer)
    try:
        return Report((), api.results_of(run, observer), None)
    except ProgramError as failure:
        return Report((), None, failure)


def _write_report(
    report: Report, options: argparse.Namespace, files: dict[str, IO[bytes]], note: Notify
) -> None:
    if "--json" in files:
        files["--json"].write(report.to_json().encode())
    if "--html" in files:
        if options.ranges:
            report.ranges()  # the page charts the ranges that were last taken
        files["--html"].write(report.to_html().encode())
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
    kept = [*files_read(options), *files_written(options).values()]
    paths = write_folder(options.reproducer, contents, kept, files)
    note(f"the reproducer is {' with '.join(paths)}")


def _mention_idle_allowances(report: Report, patterns: Sequence[str], note: Notify) -> None:
    if patterns and report.fails("warning") and not any(finding.allowed for finding in report.findings):
        hint = did_you_mean(patterns[0], (finding.op for finding in report.findings))
        note(f"--allow matches no finding{hint}")
