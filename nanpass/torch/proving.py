"""`prove` for a PyTorch function."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from operator import attrgetter
from typing import Any

import torch

from nanpass.errors import InputError, NanpassError, UnsupportedError
from nanpass.interpreter.run import Run
from nanpass.proofs.analysis import Claim
from nanpass.proofs.bounds import Bound, Bounds, UnknownName, Variable, check_form, resolve
from nanpass.proofs.budget import Budget
from nanpass.proofs.candidates import Point
from nanpass.proofs.formats import Model
from nanpass.proofs.proof import Proof, Span
from nanpass.proofs.proving import Witness, decide, is_failure, with_sources
from nanpass.report.report import Report
from nanpass.scalars.elements import Array
from nanpass.torch import internals
from nanpass.torch.arrays import NUMPY_TYPES, copy_of, to_tensor
from nanpass.torch.build.module import build_with_views
from nanpass.torch.cleanup import cleans_up, finish_cleanup
from nanpass.torch.expand.expansion import expand_regions
from nanpass.torch.free_memory import LIMITS
from nanpass.torch.record.calls import Call, CallKind
from nanpass.torch.record.names import Names
from nanpass.torch.record.objects import contents
from nanpass.torch.record.recording import Choice, Recording
from nanpass.torch.refusals import refuse_lazy_function, refuse_lazy_result, refuse_transformation
from nanpass.torch.reporting import report_on
from nanpass.torch.trials import Trials

_NOT_TENSORS = ". A Python number keeps its value; pass a tensor"
_IN_PYTHON = "the function draws from Python's or NumPy's generator, and only the example's draw was seen"
_ONE_DRAW = (
    "the function draws random numbers, so these inputs may fail only with the generator's present state"
)


@torch.compiler.disable
def prove(
    function: Callable[..., Any], /, *args: Any, bounds: Bounds, seconds: float = 10, **kwargs: Any
) -> Proof:
    """Shows that `function` fails for no tensors within `bounds`, or looks for some for which it does.

    `args` and `kwargs` are an example. `bounds` gives a least and a greatest value for names, patterns or
    positions; a name may be a parameter's. Any other tensor keeps its value. The function is really called,
    once for the proof and once for each input that seems to fail, and its tensors are put back each time.
    """
    finish_cleanup()
    refuse_transformation("prove")
    refuse_lazy_function("prove", function)
    check_form(bounds := _on_host(bounds))
    budget, subject = Budget(seconds), _Subject(Trials(function, args, kwargs), bounds)
    claim = subject.claim()
    own = Model(rounds_each_op=not subject.is_compiled)
    proof = decide(claim, subject.confirm, budget, own, lambda analysis: analysis.has_other_ways)
    remarks = [*proof.remarks, *(f"`{name}` has bounds, but no op reads it" for name in subject.unused)]
    if proof.verdict == "safe" and subject.trials.has_drawn_in_python:
        proof, remarks = replace(proof, verdict="unknown"), [_IN_PYTHON]
    return with_sources(replace(proof, bounds=tuple(map(Span.of, subject.bounds)), remarks=tuple(remarks)))


def claim_of(function: Callable[..., Any], args: tuple[Any, ...], bounds: Bounds) -> Claim:
    """What `prove` would decide."""
    return _Subject(Trials(function, args, {}), _on_host(bounds)).claim()


def _on_host(bounds: Any) -> Any:
    def end(value: Any) -> Any:
        return copy_of(value.detach()) if torch.is_tensor(value) else value

    if not isinstance(bounds, Mapping):
        return bounds
    return {
        key: tuple(map(end, it)) if isinstance(it, tuple | list) else end(it) for key, it in bounds.items()
    }


class _Subject:
    def __init__(self, trials: Trials, bounds: Bounds) -> None:
        self.trials = trials
        found = None
        with suppress(UnknownName):
            found = self._resolve(bounds, trials.names)
        # A report may have other names, since it knows which models were called.
        self.tensors, self.bounds = found or self._resolve(
            bounds, trials.names, trials.run([], attrgetter("names"))
        )
        self.example = [bound.clip(copy_of(it.detach())) for it, bound in zip(self.tensors, self.bounds)]
        self.positions: dict[int, int] = {}
        """For each of the module's arrays that has bounds, which of `tensors` it is."""
        self.is_compiled = self.has_draws = self.has_collectives = False

    def _resolve(self, bounds: Bounds, *namings: Names) -> tuple[list[Any], list[Bound]]:
        trials, names, tensors = self.trials, dict[int, list[str]](), {}
        modules = [item for item in trials.found if item[0] and isinstance(item[1], torch.nn.Module)]
        in_modules = [
            item for name, it in modules for item in (*it.named_parameters(name), *it.named_buffers(name))
        ]
        for name, tensor in (*(item for naming in reversed(namings) for item in naming.tensors), *in_modules):
            is_plain = tensor.dtype in NUMPY_TYPES and tensor.layout == torch.strided and not tensor.is_nested
            if is_plain and not internals.dispatches_itself(type(tensor)) and not name.endswith(".grad"):
                names.setdefault(id(tensor), []).append(name)
                tensors[id(tensor)] = tensor
        places = {id(it): at for at, argument in enumerate(trials.args) for it in _tensors_in(argument)}
        variables = [
            Variable(names[key], places.get(key), tuple(it.shape), NUMPY_TYPES[it.dtype])
            for key, it in tensors.items()
        ]
        resolved, every = resolve(bounds, variables, _NOT_TENSORS), list(tensors.values())
        return [every[at] for at in resolved], list(resolved.values())

    @property
    def unused(self) -> list[str]:
        return [bound.name for at, bound in enumerate(self.bounds) if at not in self.positions.values()]

    def _changes(self, arrays: Sequence[Array]) -> list[tuple[Any, Any]]:
        """Each new tensor has a storage of its own."""
        with torch.inference_mode(False), torch.no_grad():
            return [
                (it, torch.empty_like(it).copy_(to_tensor(array))) for it, array in zip(self.tensors, arrays)
            ]

    @cleans_up
    def claim(self) -> Claim:
        changes = self._changes(self.example)
        replaced = [None if self.trials.is_argument(old) else old.data for old, _ in changes]
        if any(isinstance(module, torch.nn.RNNBase) for module in self.trials.modules):
            # A library's kernel for a whole recurrence has no definition. Without it, PyTorch takes steps.
            internals.turn_off_libraries()
        return self.trials.run(changes, lambda recording: self._claim(recording, changes, replaced))

    @internals.unobserved
    def _claim(
        self, recording: Recording, changes: Sequence[tuple[Any, Any]], replaced: Sequence[Any]
    ) -> Claim:
        if recording.error is not None:
            raise recording.take_error()
        refuse_lazy_result("prove", recording.returned)
        # What a scaler has tested is no result, but Python may still have branched on it.
        recorder, recording = recording.recorder, recording.chosen(Choice(trusts_scaler=False))
        if not recorder.is_whole:
            raise UnsupportedError("the call's random draws are too large to keep")
        read = {view.buffer for call in recorder.calls for view in call.reads()}
        for bound, old in zip(self.bounds, replaced):
            if old is not None and (view := recorder.buffers.known_part(old)) and view.buffer in read:
                raise InputError(
                    f"`{bound.name}` shares its memory with another tensor, so it cannot have bounds"
                )
        calls: list[Call] = list(recorder.calls)
        for position, look in reversed(recorder.looks):
            calls.insert(position, replace(look, kind=CallKind.READOUT))
        self.is_compiled = any(call.kind is CallKind.COMPILED for call in calls)
        expanded, _ = expand_regions(calls, recording.names)
        self.has_collectives = any(call.operator and call.operator.is_collective for call in expanded)
        self.has_draws = any(call.kind is CallKind.KEPT for call in expanded)
        own = {
            view.buffer: (at, view)
            for at, (_, new) in enumerate(changes)
            if (view := recorder.buffers.part(new))
        }
        module, arrays, views = build_with_views(recording, expanded, own.keys())
        for position, view in enumerate(views):
            if view.buffer in own:
                self.positions[position], whole = own[view.buffer]
                if view.layout != whole.layout:
                    raise UnsupportedError(
                        f"`{self.bounds[self.positions[position]].name}` cannot be followed"
                    )
        bounds = {position: self.bounds[at] for position, at in self.positions.items()}
        real = [copy_of(view.now()) for _, view in recording.results]
        return Claim(Run(module, arrays, limits=LIMITS, output=None), bounds, real_results=real)

    def confirm(self, point: Point, replayed: Report | None) -> Witness | None:
        if self.has_collectives:  # the other ranks would not join in
            return None
        chosen = {self.positions[position]: array for position, array in point.items()}
        arrays = [chosen.get(at, array) for at, array in enumerate(self.example)]
        try:
            report = self.trials.run(self._changes(arrays), _report_on)
        except NanpassError:
            return None
        if report is None:
            return None
        changes = [(old, new.requires_grad_(old.requires_grad)) for old, new in self._changes(arrays)]
        inputs, _ = self.trials.arguments({id(old): new for old, new in changes})
        values = {bound.name: new for bound, (_, new) in zip(self.bounds, changes)}
        passed = set(map(id, _tensors_in(inputs)))
        elsewhere = [name for name, new in values.items() if id(new) not in passed]
        remarks = [_ONE_DRAW] * (self.has_draws or self.trials.has_drawn_in_python)
        if elsewhere:
            remarks.append(
                f"the run also needs the `values` of `{elsewhere[0]}`{' and others' * (len(elsewhere) > 1)}"
            )
        return Witness(inputs, values, report, remarks)


def _tensors_in(argument: Any) -> list[Any]:
    found = [value for _, value in contents([("", argument)])]
    modules = [value for value in found if isinstance(value, torch.nn.Module)]
    return [*filter(torch.is_tensor, found), *(parameter for it in modules for parameter in it.parameters())]


def _report_on(recording: Recording) -> Report | None:
    """An exception counts only where a NaN has led to it."""
    report = report_on(recording)
    recording.error = None
    return report if is_failure(report) else None
