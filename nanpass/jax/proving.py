"""`prove` for a JAX function."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import jax
import numpy as np
from jax.extend.core import jaxpr_as_fun

from nanpass import api
from nanpass.errors import NanCheckError
from nanpass.interpreter.parameters import Parameters
from nanpass.jax.checking import checked
from nanpass.jax.explaining import TracedCall
from nanpass.jax.lowering import on_host, own_transfers, refuse_transformation, without_debugging
from nanpass.jax.stateful import tied
from nanpass.proofs.analysis import Analysis, Claim
from nanpass.proofs.bounds import Bounds, Variable, check_form, resolve
from nanpass.proofs.budget import Budget
from nanpass.proofs.candidates import Point
from nanpass.proofs.formats import Model
from nanpass.proofs.hazards import Kind
from nanpass.proofs.proof import Proof
from nanpass.proofs.proving import Witness, decide, is_failure, with_sources
from nanpass.proofs.search import run_at
from nanpass.report.report import Report
from nanpass.scalars.conversion import as_double
from nanpass.scalars.elements import Array
from nanpass.scalars.scan import all_finite

_NOT_ARRAYS = ". An int or a bool is static, and what the function closes over is a constant; pass an array"
_ONE_KEY = "the proof is for the draws of this one `{}`. For all draws, give it the bounds (0, 2**32 - 1)"
_NOT_JITTED = "these inputs fail op by op, but not under jax.jit, which rounds otherwise"
_ONLY_JITTED = "these inputs fail under jax.jit, but not op by op, which rounds otherwise"


@own_transfers
def prove(
    function: Callable[..., Any], /, *args: Any, bounds: Bounds, seconds: float = 10, **kwargs: Any
) -> Proof:
    """Shows that `function` fails for no arguments within `bounds`, or looks for some for which it does.

    `args` and `kwargs` are an example, as for `explain`. `bounds` gives a least and a greatest value for
    names, patterns or positions, and any other array keeps its value.
    """
    refuse_transformation("prove")
    check_form(bounds)
    budget = Budget(seconds)
    with without_debugging():
        call = TracedCall("prove", function, args, kwargs)
        subject = _Subject(call, args, bounds)
        proof = decide(
            subject.claim, subject.confirm, budget, Model(flushes=call.run.flush_subnormals), _is_pure
        )
    keys = map(_ONE_KEY.format, subject.fixed_keys[: proof.verdict == "safe"])
    return with_sources(replace(proof, remarks=(*proof.remarks, *keys)))


def claim_of(function: Callable[..., Any], args: tuple[Any, ...], bounds: Bounds) -> Claim:
    """What `prove` would decide."""
    return _Subject(TracedCall("prove", function, args, {}), args, bounds).claim


def _is_pure(analysis: Analysis) -> bool:
    """A callback is an op that the analysis does not understand."""
    return all(hazard.kind not in (Kind.NO_RULE, Kind.STOPS) for hazard in analysis.hazards)


def _is_key(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


class _Subject:
    def __init__(self, call: TracedCall, given: tuple[Any, ...], bounds: Bounds) -> None:
        self.call, self.given, run = call, given, call.run
        parameters = Parameters(run.program.entry).all[call.hoisted :]
        paths = [path for path, _ in jax.tree.leaves_with_path((call.args, call.kwargs))]
        self.positions = [None if path[0].idx else path[1].idx for path in paths]
        variables = [
            Variable([it.name or f"arg{at}"], position, array.shape, array.dtype)
            for at, (it, position, array) in enumerate(
                zip(parameters, self.positions, run.arrays[call.hoisted :])
            )
        ]
        resolved = {call.hoisted + at: bound for at, bound in resolve(bounds, variables, _NOT_ARRAYS).items()}
        inside = {at: bound.clip(run.arrays[at]) for at, bound in resolved.items()}
        self.claim = Claim(run_at(run, inside), resolved)
        self.fixed_keys = [
            it.names[0]
            for at, (it, leaf) in enumerate(zip(variables, call.leaves), call.hoisted)
            if at not in resolved and (_is_key(leaf) or (it.shape, it.dtype) == ((2,), np.uint32))
        ]

    def confirm(self, point: Point, report: Report | None) -> Witness | None:
        call = self.call
        changed = {
            at - call.hoisted: _like(call.leaves[at - call.hoisted], array) for at, array in point.items()
        }
        leaves = [changed.get(at, leaf) for at, leaf in enumerate(call.leaves)]
        remarks = []
        if report is None:  # XLA may make a NaN that the interpreter does not
            if all(all_finite(on_host(it)) for it in self._jitted(*leaves)) or not (
                report := self._checked(leaves)
            ):
                return None
            remarks = [_ONLY_JITTED]
        elif report.spoilt:
            eagerly, jitted = (_is_spoilt(report, run(*leaves)) for run in (self._function, self._jitted))
            if not (eagerly or jitted):
                return None
            remarks = [] if eagerly and jitted else [_NOT_JITTED if eagerly else _ONLY_JITTED]
        elif self._checked(leaves) is None:  # a bad cast does not show in the results
            return None
        rebuilt, _ = jax.tree.unflatten(jax.tree.structure((call.args, call.kwargs)), leaves)
        touched = {self.positions[at] for at in changed}
        inputs = tuple(
            new if at in touched else old for at, (old, new) in enumerate(zip(self.given, tied(rebuilt)))
        )
        values = {self.claim.bounds[at].name: changed[at - call.hoisted] for at in point}
        return Witness(inputs, values, call.finished(api.with_causes(report)), remarks, bool(remarks))

    @cached_property
    def _function(self) -> Callable[..., Sequence[Any]]:
        """The traced ops, so that none of the user's Python code runs again or changes an object."""
        return jaxpr_as_fun(self.call.traced.jaxpr)  # type: ignore[no-any-return]

    @cached_property
    def _jitted(self) -> Callable[..., Sequence[Any]]:
        return jax.jit(self._function)  # type: ignore[no-any-return]

    def _checked(self, leaves: Sequence[Any]) -> Report | None:
        """The report of the compiled run, if that fails."""
        try:
            self._with_checks(*leaves)
        except NanCheckError as error:
            return replace(error.report, step=None, history=None) if is_failure(error.report) else None
        return None

    @cached_property
    def _with_checks(self) -> Callable[..., Any]:
        return checked(lambda *arrays: self._function(*arrays), fail_on="warning")


def _is_spoilt(report: Report, results: Sequence[Any]) -> bool:
    """An inf alone may be a mask."""
    names = {*report.spoilt.parameters, *report.spoilt.others}
    for name, ours, real in zip(report.output_names, report.outputs or (), results):
        if name in names:
            is_nan, is_bad = np.isnan(as_double(ours)), ~np.isfinite(as_double(on_host(real)))
            if (is_bad & is_nan if is_nan.any() else is_bad).any():
                return True
    return False


def _like(leaf: Any, array: Array) -> Any:
    if _is_key(leaf):
        return jax.random.wrap_key_data(array, impl=jax.random.key_impl(leaf))
    if isinstance(leaf, jax.Array):
        return jax.device_put(array, leaf.sharding if leaf.committed else None)
    if isinstance(leaf, np.ndarray | np.generic):
        return array.astype(leaf.dtype) if isinstance(leaf, np.ndarray) else array.astype(leaf.dtype)[()]
    return array.item() if isinstance(leaf, float) else array
