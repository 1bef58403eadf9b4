"""One program's run, on the interpreter or compiled, and all that it leaves behind to compare."""

import io
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from xdsl.dialects.builtin import MemRefType, ModuleOp
from xdsl.ir import Operation

from nanpass import api
from nanpass.backends import runner
from nanpass.compare.graph import Graph, Node, graph_of
from nanpass.compare.tolerance import are_equal
from nanpass.errors import InputError, LimitError, NanpassError, ProgramError, UnsupportedError
from nanpass.interpreter.entry import find_entry
from nanpass.interpreter.parameters import Parameter, Parameters, fit_arrays, is_writable, result_names
from nanpass.interpreter.run import Observer, Run
from nanpass.ir.attributes import decoded
from nanpass.ir.functions import signature
from nanpass.ir.ops import all_ops, children, op_name
from nanpass.limits import Limits
from nanpass.report.groups import unfold
from nanpass.report.report import Report
from nanpass.scalars.conversion import round_to
from nanpass.scalars.elements import Array, is_float, is_integer

PRINTED = "what is printed"
# In ops. The first is about two seconds; after one stage has been too slow, the next are likely to be.
_FIRST_BUDGET, _LATER_BUDGET = 100_000, 10_000
_BUFFER_HEADER = re.compile(r"base@ = .*")  # an address and strides, which a pass may change
_NUMBER = re.compile(r"[-+]?(?:\b(?:nan|inf)\b|(?<![\w.])\d+\.?\d*(?:e[-+]?\d+)?)")


@dataclass(frozen=True, eq=False)
class Execution:
    run: Run
    entry: Operation
    report: Report
    returned: dict[str, Array]
    """By name: `result 0`, `result 1`, …"""
    left: dict[str, Array]
    """What the memref arguments hold at the end, by name: `argument 0`, …"""
    printed: Array
    is_compiled: bool = False
    """Then it has no findings."""

    @property
    def outputs(self) -> dict[str, Array]:
        return self.returned | self.left | ({PRINTED: self.printed} if self.printed.size else {})

    @cached_property
    def graph(self) -> Graph | None:
        """None if the run cannot be followed op by op."""
        try:
            return None if self.is_compiled else graph_of(self.run)
        except NanpassError:
            return None

    def label(self, output: str) -> str:
        """The name that the exporter gave a result, such as `result['loss']`."""
        return dict(zip(self.returned, result_names(self.entry))).get(output) or output

    def nodes(self, output: str) -> list[Node]:
        if self.graph is None:
            return []
        if output == PRINTED:
            return self.graph.printed
        number = int(output.rpartition(" ")[2])
        if output in self.left:
            return [self.graph.left_in(number)]
        return [[node for node in self.graph.returned if node is not None][number]]


class TooSlow(Exception):
    """The interpreter has used up its budget."""


class OpBudget:
    """An observer that ends a run after so many ops."""

    def __init__(self, count: int) -> None:
        self._left = count

    def __call__(self, *_: object) -> None:
        self._left -= 1
        if self._left < 0:
            raise TooSlow


def execute(run: Run) -> Execution:
    printed, left = io.StringIO(), dict[int, Array]()
    run = replace(run, output=printed)
    report, entry = api.trace(run, left=left), run.program.entry
    report = replace(report, findings=tuple(unfold(report.findings)))  # two runs may fold theirs differently
    return _execution(replace(run, observers=()), entry, report, left, printed.getvalue())


def _execution(run: Run, entry: Operation, report: Report, left: Mapping[int, Array], text: str) -> Execution:
    returned = {f"result {at}": array for at, array in enumerate(report.outputs or ())}
    printed = round_to(np.array(_NUMBER.findall(_BUFFER_HEADER.sub("", text)), float), np.dtype("f4"))
    return Execution(run, entry, report, returned, {f"argument {at}": it for at, it in left.items()}, printed)


class Executor:
    """Runs other forms of a program on the reference's inputs.

    What the interpreter cannot run, or only slowly, is compiled where `mlir-runner` is installed.
    """

    def __init__(self, reference: Execution) -> None:
        self._reference, self._budget = reference, _FIRST_BUDGET

    def execute(
        self, module: ModuleOp, unlowered: Callable[[], Operation | None] = lambda: None
    ) -> Execution:
        """`unlowered` gives the entry as it last was before it became an `llvm.func`."""
        if not runner.can_lower(module):
            return self.interpret(module)
        try:
            return self.interpret(module, OpBudget(self._budget + 2 * len(all_ops(module))))
        except TooSlow:
            self._budget = _LATER_BUDGET
            with suppress(UnsupportedError):
                return self.compile(module)
            return self.interpret(module)
        except (UnsupportedError, LimitError):
            return self.compile(module, unlowered)

    def interpret(self, module: ModuleOp, *observers: Observer) -> Execution:
        if (lowered := self._lowered_entry(module)) is not None:
            advice = "" if runner.is_installed() else " without mlir-runner and mlir-opt on PATH"
            raise UnsupportedError(f"{op_name(lowered)} is not supported{advice}")
        run, entry = self._fitted(module)
        return self._with_misuse(execute(replace(run, observers=observers)), entry)

    def compile(
        self, module: ModuleOp, unlowered: Callable[[], Operation | None] = lambda: None
    ) -> Execution:
        lowered = self._lowered_entry(module)
        like = None if lowered is None else unlowered() or self._reference.entry
        run, entry = self._fitted(module, like)
        name = decoded(lowered or entry, "sym_name")
        compiled = runner.run(module, name, signature(entry), run.arrays, run.limits or Limits())
        failure = None if compiled.crash is None else ProgramError(compiled.crash)
        report = Report((), None if failure else tuple(compiled.results), failure)
        execution = _execution(run, entry, report, compiled.left, compiled.printed)
        return self._with_misuse(replace(execution, is_compiled=True), entry)

    def _lowered_entry(self, module: ModuleOp) -> Operation | None:
        name = decoded(self._reference.entry, "sym_name")
        functions = (op for op in children(module) if op_name(op) == "llvm.func")
        return next((op for op in functions if decoded(op, "sym_name") == name), None)

    def _fitted(self, module: ModuleOp, entry: Operation | None = None) -> tuple[Run, Operation]:
        reference = self._reference
        run = replace(
            reference.run, module=module, entry=reference.run.entry or decoded(reference.entry, "sym_name")
        )
        try:
            entry = entry or find_entry(module, run.entry)
        except InputError:
            entry = find_entry(module, reference.run.entry)
            run = replace(run, entry=reference.run.entry)
        parameters, given = Parameters(entry).all, reference.run.arrays
        arrays = [_converted(array, parameter) for array, parameter in zip(given, parameters)]
        if all(map(_is_buffer, added := parameters[len(given) :])):
            arrays += _out_parameters(added, list(reference.returned.values()))
        return replace(run, arrays=fit_arrays(entry, [*arrays, *given[len(parameters) :]])), entry

    def _with_misuse(self, other: Execution, entry: Operation) -> Execution:
        """The other form may have lost the attribute that forbids a write."""
        if other.report.outputs is None or other.report.failure is not None:
            return other
        pairs = zip(Parameters(self._reference.entry).all, Parameters(entry).all, other.run.arrays)
        for own, parameter, given in (it for it in pairs if _is_buffer(it[1])):
            name = f"argument {parameter.position}"
            if name not in other.left and (name in self._reference.left or not _is_buffer(own)):
                failure = f"it frees {name}, which belongs to the caller"
            elif (
                name in other.left
                and not is_writable(own.argument)
                and not are_equal(given, other.left[name])
            ):
                failure = f"it changes {name}, which is not writable"
            else:
                continue
            return replace(other, report=replace(other.report, outputs=None, failure=ProgramError(failure)))
        return other


def _is_buffer(parameter: Parameter) -> bool:
    return isinstance(parameter.type, MemRefType)


def _converted(array: Array, parameter: Parameter) -> Array:
    """A pass may narrow the arguments' types, or drop their signedness."""
    if is_float(array.dtype) and is_float(parameter.dtype):
        return round_to(array, parameter.dtype)
    if is_integer(array.dtype) and is_integer(parameter.dtype):
        return array.astype(parameter.dtype, copy=False)
    return array


def _fits(shape: Sequence[int], declared: Sequence[int] | None) -> bool:
    return declared is None or (
        len(shape) == len(declared) and all(want < 0 or want == have for want, have in zip(declared, shape))
    )


def _out_parameters(parameters: Sequence[Parameter], results: list[Array]) -> list[Array]:
    """Bufferisation may turn results into arguments at the end, in order, which the caller allocates."""
    remaining, arrays = iter(results), []
    for parameter in parameters:
        result = next((it for it in remaining if _fits(it.shape, parameter.shape)), None)
        if result is not None:
            arrays.append(np.zeros(result.shape, parameter.dtype))
    return arrays
