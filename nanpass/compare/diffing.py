"""`nanpass.diff`, which is also what `nanpass-diff` runs."""

from collections.abc import Callable, Sequence
from functools import partial
from os import PathLike
from pathlib import Path

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from nanpass.backends.requirements import require_backend
from nanpass.compare.comparison import Comparison
from nanpass.compare.contrast import Reference
from nanpass.compare.dump_folders import is_folder_dump, read_folder
from nanpass.compare.dump_sections import is_dump, sections
from nanpass.compare.dump_stages import Dump
from nanpass.compare.executions import execute
from nanpass.compare.pipelines import Pipeline
from nanpass.compare.programs import compare_backend, compare_programs
from nanpass.compare.tolerance import Tolerance
from nanpass.errors import InputError
from nanpass.interpreter.entry import find_entry
from nanpass.interpreter.parameters import fit_arrays
from nanpass.interpreter.run import Run
from nanpass.ir.triton.launches import refuse_kernel
from nanpass.limits import Limits
from nanpass.progress import Progress
from nanpass.reader.loading import parse, read_file
from nanpass.reader.runnable import runnable

ModuleOrPath = ModuleOp | str | PathLike[str]


def diff(
    reference: ModuleOrPath,
    other: ModuleOrPath | None = None,
    *,
    inputs: Sequence[object] | Callable[[Operation], Sequence[object]] = (),
    backend: str | None = None,
    entry: str | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    fail_on: str = "warning",
    flush_subnormals: bool = False,
    limits: Limits | None = None,
    grid: Sequence[int] | None = None,
    progress: Progress | None = None,
) -> Comparison:
    """Says where two programs, the stages of a dump, or a program and a back end first differ.

    A dump is given as a path, alone or after the pipeline's input. `inputs` holds one array an argument.
    That it may be a function of the entry serves the command line, as `progress` does; neither is public.
    """
    tolerance = Tolerance(rtol, atol)
    if fail_on not in ("error", "warning"):
        raise InputError(f'fail_on must be "error" or "warning", not {fail_on!r}')
    if not callable(inputs) and not isinstance(inputs, list | tuple):
        raise InputError("inputs must be a list with one array for each argument")

    ready = partial(runnable, limits=limits, grid=grid)

    def start(module: ModuleOp) -> Reference:
        function = find_entry(module, entry)
        arrays = fit_arrays(function, inputs(function) if callable(inputs) else inputs)
        run = Run(module, arrays, entry=entry, flush_subnormals=flush_subnormals, limits=limits)
        return Reference(execute(run), tolerance, fail_on, progress or Progress(None))

    if backend is not None:
        if other is not None:
            raise InputError("a back end is compared with the interpreter on one program, not on two")
        require_backend(backend)
        module = ready(_module(reference, limits))
        refuse_kernel(find_entry(module, entry), f"--backend {backend}")
        return compare_backend(start(module), backend)
    given, last = (None, reference) if other is None else (ready(_module(reference, limits)), other)
    name = "the module"
    if not isinstance(last, ModuleOp):
        if is_folder_dump(Path(last)):
            return Pipeline(
                read_folder(Path(last), entry, given), given, start, ready, entry, limits
            ).compare()
        text, name = read_file(last)
        if isinstance(text, str) and is_dump(text):
            return Pipeline(
                Dump.of(name, sections(text), entry, given), given, start, ready, entry, limits
            ).compare()
        last = parse(text, name, limits=limits) if given is not None else last
    if given is None or not isinstance(last, ModuleOp):
        raise InputError(
            f"{name} is not a dump of passes, so give a second program or a back end. "
            "--mlir-print-ir-after-all writes a dump to standard error, which `2> FILE` captures"
        )
    return compare_programs(start(given), ready(last))


def _module(program: ModuleOrPath, limits: Limits | None) -> ModuleOp:
    if isinstance(program, ModuleOp):
        return program
    if Path(program).is_dir():
        raise InputError(f"{program} is a folder. Give a dump alone, or after the pipeline's input")
    text, name = read_file(program)
    if isinstance(text, str) and is_dump(text) and text.count("IR Dump ") > 1:
        raise InputError(f"{name} is a dump of passes. Give it alone, or after the pipeline's input")
    return parse(text, name, limits=limits)
