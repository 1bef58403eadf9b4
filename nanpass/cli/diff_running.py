"""What `nanpass-diff` does with its flags."""

import argparse
import shlex
import sys
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

from nanpass.cli.common import FAILED, FINE, FOUND, limits_from, tell
from nanpass.cli.files import is_standard_output, whole_file, write_folder
from nanpass.cli.inputs import inputs_from
from nanpass.cli.progress import Progress
from nanpass.compare.diffing import diff
from nanpass.compare.reproducing import INPUTS, reproducer_files
from nanpass.compare.verdicts import Comparison
from nanpass.errors import NanpassError
from nanpass.report.reproducer import reproducer
from nanpass.terminal import wants_colour

_STATUS = {"agree": FINE, "differ": FOUND, "unknown": FAILED}


def execute(command: str, options: argparse.Namespace) -> int:
    limits = limits_from(options)
    notes: list[str] = []  # they follow the verdict, which is the first line
    with ExitStack() as files:
        json_file = None if options.json is None else files.enter_context(whole_file(options.json))
        with Progress(sys.stderr).stage("comparing"):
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
            )
        comparison = replace(comparison, source_roots=tuple(map(Path, options.source_root)))
        if json_file is not None:
            json_file.write(comparison.to_json().encode())
        if options.reproducer is not None:
            notes.append(_write_reproducer(comparison, options, files))

    stream = sys.stderr if options.json is not None and is_standard_output(options.json) else sys.stdout
    print(comparison.render(colour=wants_colour(stream)), file=stream, flush=True)
    for note in dict.fromkeys(notes):
        tell(command, "note", note)
    return _STATUS[comparison.verdict]


def _write_reproducer(comparison: Comparison, options: argparse.Namespace, files: ExitStack) -> str:
    """Gives the command that shows the difference again, or says why there is none."""
    flags = ["--flush-subnormals"] * options.flush_subnormals
    try:
        if comparison.culprit is not None:
            contents, is_slight = reproducer_files(comparison.culprit, options.backend)
            flags += ["--backend", options.backend] if options.backend else []
            command, flags = "nanpass-diff", flags + ["--rtol", "0"] * is_slight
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
