"""Runs a program and follows every bad element."""

from collections.abc import Collection, Sequence
from functools import cached_property, partial

import numpy as np
from xdsl.ir import BlockArgument

from nanpass.errors import LimitError, NanCheckError, ProgramError
from nanpass.interpreter.jumps import Carried, Jump
from nanpass.interpreter.kernels.buffers import contents
from nanpass.interpreter.parameters import named_results, result_labels
from nanpass.interpreter.primitives import Primitive
from nanpass.interpreter.run import Run
from nanpass.interpreter.values import Shaped, Tensor, Value, peek
from nanpass.origins.bundling import Bundler
from nanpass.origins.findings import Finding
from nanpass.origins.kinds import EventKind, Fault, Severity
from nanpass.origins.ledger import Describe
from nanpass.origins.lineage import Lineage
from nanpass.origins.marks import (
    BAD,
    Event,
    Mark,
    Marks,
    Origin,
    State,
    Tracked,
    in_state,
    is_whole,
    marks_of,
    numbered,
    saturated_of,
    tracked,
)
from nanpass.origins.misuse import Misuse
from nanpass.origins.mixing import note_mixing
from nanpass.origins.propagation import Propagation
from nanpass.origins.recomputed import without_recomputed
from nanpass.origins.recorder import Recorder, by_fault
from nanpass.origins.replacement import overflows_seen, replace_overflows
from nanpass.origins.restoring import restored
from nanpass.origins.samples import sample
from nanpass.origins.saturation import next_saturated
from nanpass.origins.shortcut import is_finite, masks_only, shortcut
from nanpass.origins.sites import Site
from nanpass.origins.unwritten import Unwritten
from nanpass.origins.zero_gradients import PRODUCTS, with_zero_factors
from nanpass.scalars.blocks import compact
from nanpass.scalars.conversion import widen
from nanpass.scalars.elements import Array, DType
from nanpass.scalars.scan import all_finite
from nanpass.semantics.problems import Diagnosis, Problem
from nanpass.semantics.roles import Role


class Tracer(Lineage):
    def __init__(
        self, run: Run, describe: Describe | None = None, numbered_sites: Collection[Site] = ()
    ) -> None:
        """With `describe`, notes are put into words during the run, and so keep no tensors alive."""
        super().__init__(run)
        self._describe, self._recorder = describe, Recorder(self, describe)
        self.observers = (self._recorder.after_op, *self.observers)
        self._bundler = Bundler()
        self.ledger = self._recorder.ledger
        self._has_backward_select = self._jump_is_origin = False
        self.failure: ProgramError | None = None
        """The first failed check or assertion."""
        self.limit: LimitError | None = None
        """What cut the run short, if a limit did."""
        self.spoilt: set[int] = set()
        """The positions of the results that hold a NaN or an inf which is an error."""
        self._jumped: dict[Origin, tuple[Jump, int]] = {}
        self._misuse = Misuse(self)
        self._unwritten = Unwritten(self, numbered_sites)

    def trace(self) -> tuple[Array, ...] | None:
        """The results, or None if a failed assertion, undefined behaviour or a limit cut the run short."""
        results = self._trace()
        if sites := {v.origin.site for v in self.ledger.fates() if v.origin.fault is Fault.UNDEFINED}:
            self._find_unwritten_elements(sites)
        return results

    def findings(self) -> tuple[Finding, ...]:
        """Worst first, then in order of execution. This needs `describe`."""
        assert self._describe is not None
        with np.errstate(all="ignore"):
            return without_recomputed(self.ledger.findings(self._describe))

    def _find_unwritten_elements(self, sites: Collection[Site]) -> None:
        """Runs again to learn which element it was, which costs too much to follow in every run."""
        again = Tracer(self.settings.again(callbacks=self.callbacks.answered()), numbered_sites=sites)
        again._trace()
        for fate in again.ledger.fates():
            if fate.origin.site in sites:
                self.ledger.replace(fate)

    def _trace(self) -> tuple[Array, ...] | None:
        with np.errstate(all="ignore"):
            try:
                results = self.execute()
            except ProgramError as error:
                self.failure = self.failure or error
                return None
            except LimitError as error:
                self.limit = error
                return None
            return self.finish([self._accounted_for(result) for result in results])

    def as_read(self, primitive: Primitive, operands: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        if not self._recorder.has_bad_constants:
            return operands
        read = {id(operand): self._recorder.as_read(primitive, operand) for operand in operands}
        return tuple(read[id(operand)] for operand in operands)

    def fewer(self, marks: Marks) -> Marks:
        return self._bundler.bundled(super().fewer(marks), self.running_site())

    def unwritten(self, primitive: Primitive, array: Array) -> Tensor:
        return self._unwritten.marked(primitive, array)

    def propagate(
        self, primitive: Primitive, operands: Sequence[Tensor], results: tuple[Array, ...]
    ) -> Sequence[Tensor]:
        if primitive.role is Role.SELECT and not self._has_backward_select:
            self._has_backward_select = self.running_site().is_backward
        if Tracked not in map(type, operands) and primitive.holds is None:
            if primitive.role is Role.CONSTANT and not all(map(all_finite, results)):
                return [self._given(self.running_site(), primitive, result) for result in results]
            if not primitive.role.may_compute_bad or all(map(is_finite, results)):
                return results
        if self._recorder.has_given_nans:
            note_mixing(self, primitive, operands)
        value = shortcut(self._recorder, primitive, operands, *results) if len(results) == 1 else None
        values = self._by_the_rules(primitive, operands, results) if value is None else (value,)
        if (
            self._has_backward_select
            and primitive.function in PRODUCTS
            and primitive.role.is_elementwise
            and isinstance(values[0], Tracked)
            and self.running_site().is_backward
        ):
            return (with_zero_factors(self, primitive, operands, values[0]),)
        return values

    def _by_the_rules(
        self, primitive: Primitive, operands: Sequence[Tensor], results: tuple[Array, ...]
    ) -> Sequence[Tensor]:
        if results:
            operands = self._misuse.marked(primitive, operands, results[0])

        if (
            len(results) == 1
            and not self.step.assumes
            and (value := masks_only(primitive, operands, *results)) is not None
        ):
            return (value,)
        computed: list[Sequence[Array | None]] = []

        def saturated(position: int) -> Array | None:
            differs = any(isinstance(x, Tracked) and x.saturated is not None for x in operands)
            if primitive.role is Role.OPAQUE or not differs:
                return None
            if not computed:
                computed.append(self.compute(primitive, [saturated_of(operand) for operand in operands]))
            return computed[0][position]

        def marked(position: int, result: Array) -> Tensor:
            return Propagation(
                self._recorder, primitive, operands, result, partial(saturated, position)
            ).value()

        return [
            marked(position, result) if result.size else result for position, result in enumerate(results)
        ]

    def chosen_by(self, condition: Tensor, results: Sequence[Value]) -> Sequence[Value]:
        seen = overflows_seen(marks_of(condition), {})
        return [self._replacing(seen, result) for result in results] if seen else results

    def _replacing(self, seen: Marks, result: Value) -> Value:
        """Only by a constant. An argument's inf may be state, which the other branch would have kept too."""
        if not isinstance(result, Tracked):
            return result
        marks, array = dict(result.marks), result.array
        chosen = {
            mark: mask
            for mark, mask in marks.items()
            if mark.state is State.INTENDED and mark.origin.role is Role.CONSTANT
        }
        everywhere = {mark: np.asarray(mask.max()) for mark, mask in seen.items()}
        replaced = replace_overflows(marks, chosen, everywhere, array, self.running_site())
        return tracked(array, marks, next_saturated(array, marks, replaced, lambda: result.saturated))

    def jump(self, jump: Jump, carried: Sequence[Value]) -> Sequence[Value]:
        # Where the replay has bad elements of its own, a few more or fewer are a matter of rounding.
        is_bad = any(mark.state in (State.NAN, State.INF) for value in carried for mark in marks_of(value))
        self._jump_is_origin = not jump.skips and not is_bad
        return super().jump(jump, carried)

    def restored(self, value: Tensor, jump: Jump, position: int, array: Array) -> Tensor:
        result = restored(
            self._recorder, value, array, is_origin=self._jump_is_origin, spreads=position in jump.spreading
        )
        for mark in marks_of(result):
            if mark.origin.is_untraced:
                self._jumped.setdefault(mark.origin, (jump, position))
        return result

    def untraced_error(self) -> Carried | None:
        """An element that went bad in an iteration which was skipped, and came to an error."""
        if (fate := self.ledger.untraced) is None:
            return None
        jump, position = self._jumped[fate.origin]
        visit = next(key for key, jumps in self.settings.jumps.items() if any(it is jump for it in jumps))
        return Carried(visit, position, sample(fate.origin, fate.number).at)

    def on_use(self, value: Tracked, end: Event) -> None:
        is_allowed = end.kind is EventKind.RESULT and int(end.detail) in self._allowed_results
        for mark, mask in value.marks.items():
            if mark.severity is not Severity.NOTE and is_allowed:
                self.ledger.record(Severity.NOTE, mark, int(mask.max()), self._in_result(end, mask, value))
                continue
            if mark.severity is not Severity.NOTE:
                self.ledger.record_use(mark, mask, self._in_result(end, mask, value))
            if end.kind is EventKind.RESULT and mark.severity is Severity.ERROR and mark.state in BAD:
                self.spoilt.add(int(end.detail))

    def _in_result(self, end: Event, mask: Array, value: Tracked) -> Event:
        """Gives a result its name, and the index at which the finding's element arrives."""
        if end.kind is not EventKind.RESULT:
            return end
        index = np.unravel_index(mask.argmax(), mask.shape) if mask.size > 1 else ()
        at = (0,) * (value.ndim - len(index)) + tuple(map(int, index))  # a mask may lack axes
        element, position = np.asarray(value.array[at]), int(end.detail)
        held = None if all_finite(element) else by_fault(element, np.asarray(True))[0][0]
        return Event(end.kind, end.site, self.result_names[position], at, held, position)

    @cached_property
    def result_names(self) -> list[str]:
        return result_labels(self.program.entry)

    @cached_property
    def _allowed_results(self) -> set[int]:
        return named_results(self.program.entry, self.settings.allow)

    def fail_check(self, error: ProgramError, value: Shaped) -> None:
        """A check only watches, so the run goes on and the report is whole."""
        if self.failure is not None:
            return
        self.failure = error
        if isinstance(error, NanCheckError):
            end = Event(EventKind.CHECK, self.running_site(), error.label)
            for mark, mask in marks_of(contents(self, value)).items():
                if mark.state in BAD and (number := np.broadcast_to(mask, value.shape).flat[error.index]):
                    self.ledger.record(Severity.ERROR, mark, int(number), end)

    def stray(self, diagnosis: Diagnosis, lanes: Array, dtype: DType) -> None:
        """The access is a fault whatever becomes of its lanes."""
        is_race = diagnosis.problem is Problem.RACE
        fault, severity = (Fault.RACE, Severity.WARNING) if is_race else (Fault.OUT_OF_BOUNDS, Severity.ERROR)
        block, mask = np.broadcast_to(np.zeros((), dtype), lanes.shape), numbered(lanes)
        access = Primitive(Role.EMPTY, lambda: block, diagnose=lambda *_: diagnosis)
        origin = self.new_origin(self.running_site(), fault, access, (), block, mask)
        self.ledger.record(severity, Mark(origin, State.TAINTED, severity), int(mask.max()))

    def argument(self, parameter: BlockArgument, value: Value) -> Value:
        if isinstance(value, tuple):
            return tuple(self.argument(parameter, part) for part in value)
        if not isinstance(value, np.ndarray):
            return value
        return self._given(Site(self.program.entry, argument=parameter), None, value)

    def _given(self, site: Site, constant: Primitive | None, array: Array) -> Tensor:
        if all_finite(array):
            return array
        bad = ~np.isfinite(widen(compact(array)))
        return tracked(array, self._recorder.bad_floats(site, constant, (), array, bad))

    def _accounted_for(self, result: Tensor) -> Tensor:
        """A bad result that lost its lineage on the way is still an error, named at the return."""
        array, marks = peek(result), marks_of(result)
        if any(mark.state in BAD and is_whole(mask) for mark, mask in marks.items()) or all_finite(array):
            return result
        lost = ~np.isfinite(widen(array)) & ~in_state(marks, *BAD)
        return tracked(array, marks | self._recorder.bad_floats(Site(self.step.op), None, (), array, lost))
