"""Compares a program with another, or with itself on a back end."""

from contextlib import AbstractContextManager
from dataclasses import replace

from xdsl.dialects.builtin import ModuleOp

from nanpass.backends.compiler import Compiler
from nanpass.compare.comparison import Comparison, Sides, headline
from nanpass.compare.contrast import Contrast, Reference
from nanpass.compare.culprit import Culprit
from nanpass.compare.differences import Difference, difference_of
from nanpass.compare.executions import Execution
from nanpass.compare.isolation import isolate
from nanpass.compare.lockstep import op_that_differs
from nanpass.errors import BackendError, InputError
from nanpass.report.numbers import counted

COMPILED = "ran under mlir-runner, where only the results and a crash are seen"


def compare_programs(reference: Reference, module: ModuleOp) -> Comparison:
    try:
        other, contrast = reference.tried(module)
    except InputError as error:
        raise InputError(f"the other program does not fit the reference: {error}") from None
    comparison = narrowed(reference, contrast, reference.execution, other, Sides.of(None))
    return replace(
        comparison, remarks=(*comparison.remarks, *[f"the other program {COMPILED}"] * other.is_compiled)
    )


def narrowed(
    reference: Reference,
    contrast: Contrast,
    before: Execution,
    after: Execution,
    sides: Sides,
    news: str = "",
) -> Comparison:
    """With the op of `after` at which it parts from `before`, which agrees with the reference.

    `news` is told if the search takes long.
    """
    if not contrast.differing:
        return concluded(reference, contrast, None, sides)
    with _searching(reference, news or _first_result(contrast, sides)):
        culprit = reference.culprit(contrast.differing[0].key, before, after)
        return concluded(reference, contrast, culprit or op_that_differs(reference, before, after), sides)


def _first_result(contrast: Contrast, sides: Sides) -> str:
    return f"the results differ: {sides.at(contrast.differing[0].name, contrast.differing[0].element)}"


def _searching(reference: Reference, news: str) -> AbstractContextManager[None]:
    reference.progress.detail = "looking for the op"
    return reference.progress.telling_if_slow(f"{news}. Now looking for the op")


def compare_backend(reference: Reference, backend: str) -> Comparison:
    execution, culprit = reference.execution, None
    if execution.outputs.keys() != execution.returned.keys():
        raise BackendError("only a function's results can be compared on a back end, and this one prints")
    with Compiler(backend) as compiler:
        reference.progress.detail = f"compiling on {backend.upper()}"
        results = compiler.results(execution.entry, execution.run.arrays)
        contrast = reference.against_arrays(dict(zip(execution.returned, results, strict=True)))
        if contrast.differing and reference.judge is not None:
            worst = contrast.differing[0]
            with _searching(reference, _first_result(contrast, Sides.of(backend))):
                (target,) = execution.nodes(worst.key)
                culprit = isolate(
                    compiler, reference.judge, target, reference.progress, bad_only=worst.is_bad
                )
    return replace(concluded(reference, contrast, culprit, Sides.of(backend)), backend=backend)


def concluded(
    reference: Reference, contrast: Contrast, found: Culprit | Difference | None, sides: Sides
) -> Comparison:
    culprit, difference = (found, difference_of(found)) if isinstance(found, Culprit) else (None, found)
    remarks = []
    if difference is not None:
        message = headline(difference, sides)
    elif contrast.differing:
        message = "the results differ"
        remarks.append(_why_no_op(sides))
    elif contrast.is_worse:
        message = new_fault(contrast)
    else:
        message = agreement(reference, contrast, sides)
    if own := [it for it in reference.execution.report.findings if it.severity == "error"]:
        place = f" at {own[0].locations[0]}" if own[0].locations else ""
        remarks.append(f"the reference has an error of its own, in {own[0].op}{place}: {own[0].message}")
    return Comparison(
        verdict="differ" if contrast.differs else "agree",
        message=message,
        difference=difference,
        results=tuple(contrast.differing),
        findings=contrast.findings,
        failure=str(contrast.failure) if contrast.failure else None,
        remarks=tuple(remarks),
        culprit=culprit,
    )


def new_fault(contrast: Contrast) -> str:
    if not contrast.findings:
        return "the run fails"
    first = contrast.findings[0]
    return f"{'an error' if first.severity == 'error' else 'a warning'} appears in {first.op}"


def agreement(reference: Reference, contrast: Contrast, sides: Sides) -> str:
    compared = counted(sum(array.size for array in reference.execution.outputs.values()), "element")
    if not contrast.close:
        return f"the results are equal ({compared})"
    worst = max(contrast.close, key=lambda output: output.element.ulps or 0)
    return f"the results agree within tolerance ({compared}); {sides.at(worst.name, worst.element)}"


def _why_no_op(sides: Sides) -> str:
    if sides.other:
        return "no op can be named: the difference is gone when any part of the program is compiled by itself"
    return "no op can be named: the two cannot be followed op by op"
