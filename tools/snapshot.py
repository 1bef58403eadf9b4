"""Writes what the commands print for some programs, so that `diff -r` shows what a change did to it.

    python tools/snapshot.py OUT PATH...

A path is a .mlir file, a folder with model.mlir and inputs.npz, or a jax_*.py or torch_*.py file that defines
a function `f` and its `args`.
"""

import os
import runpy
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import nanpass
from nanpass.cli import opt, run

PIPELINES = {
    "guard": "nanpass-guard-casts",
    "saturate": "nanpass-guard-casts{mode=saturate}",
    "checks": "nanpass-insert-checks",
    "all-checks": "nanpass-insert-checks{report=all}",
    "keep": "nanpass-keep-nans{strict=true}",
    "strip": "nanpass-insert-checks,nanpass-strip-checks",
    "abort": "nanpass-guard-casts,nanpass-insert-checks,nanpass-lower{mode=abort}",
    "status": "nanpass-guard-casts,nanpass-insert-checks,nanpass-lower{mode=status}",
}

Command = Callable[[Sequence[str]], int]


def explain(arguments: Sequence[str]) -> int:
    (path,) = map(Path, arguments)
    program = runpy.run_path(str(path))
    report = getattr(nanpass, path.name.partition("_")[0]).explain(program["f"], *program["args"])
    print(report.render(verbose=True), report.to_json(), report.to_html(), report.ranges(), sep="\n")
    return int(report.fails())


def commands(path: Path, out: Path) -> Iterator[tuple[str, Command, list[str]]]:
    if path.suffix == ".py":
        yield "explain", explain, [str(path)]
        return
    model = str(path / "model.mlir" if path.is_dir() else path)
    reading = [model, "--split-input-file", "--verify-diagnostics", "--parsing-diagnostics"]
    yield "print", opt.main, reading
    for name, pipeline in PIPELINES.items():
        yield name, opt.main, [*reading, "-p", pipeline]
    yield "random", run.main, [model, "--random-inputs", "0", "--verbose", "--ranges"]
    if path.is_dir():
        running = [model, "--inputs", str(path / "inputs.npz")]
        yield "report", run.main, [*running, "--verbose", "--ranges", "--json", str(out / "report.json")]
        yield "reproduce", run.main, [*running, "--reproducer", str(out / "reproducer")]
        yield "first", run.main, [*running, "--first"]


def main(root: Path, paths: Sequence[Path]) -> None:
    for path in paths:
        out = root / path.parent.name / path.name
        out.mkdir(parents=True, exist_ok=True)
        for name, command, arguments in commands(path, out):
            file = out / f"{name}.txt"
            with file.open("w") as stream, redirect_stdout(stream), redirect_stderr(stream):
                print("exit", command(arguments))
            file.write_bytes(file.read_bytes().replace(bytes(root), b"OUT"))


if __name__ == "__main__":
    os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=4"
    main(Path(sys.argv[1]), list(map(Path, sys.argv[2:])))
