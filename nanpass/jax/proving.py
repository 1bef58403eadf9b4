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
from nanpass.proofs.analysis import Claim
from nanpass.proofs.bounds import Bounds, Variable, check_form, resolve
from nanpass.proofs.budget import Budget
from nanpass.proofs.candidates import Point
from nanpass.proofs.formats import Model
from nanpass.proofs.proof import Proof
from nanpass.proofs.proving import Witness, decide, with_sources
from nanpass.proofs.search import run_at
from nanpass.report.report import Report
from nanpass.scalars.conversion import as_double
from nanpass.scalars.elements import Array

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
        proof = decide(subject.claim, subject.confirm, budget, Model(flushes=call.run.flush_subnormals))
    keys = map(_ONE_KEY.format, subject.fixed_keys[: proof.verdict == "safe"])
    return with_sources(replace(proof, remarks=(*proof.remarks, *keys)))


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
        assert report is not None
        call = self.call
        changed = {
            at - call.hoisted: _like(call.leaves[at - call.hoisted], array) for at, array in point.items()
        }
        leaves = [changed.get(at, leaf) for at, leaf in enumerate(call.leaves)]
        remarks = []
        if report.spoilt:
            eagerly, jitted = (_is_spoilt(report, run(*leaves)) for run in (self._function, self._jitted))
            if not (eagerly or jitted):
                return None
            remarks = [] if eagerly and jitted else [_NOT_JITTED if eagerly else _ONLY_JITTED]
        elif not self._fails_a_check(leaves):
            return None
        rebuilt, _ = jax.tree.unflatten(jax.tree.structure((call.args, call.kwargs)), leaves)
        touched = {self.positions[at] for at in changed}
        inputs = tuple(
            new if at in touched else old for at, (old, new) in enumerate(zip(self.given, tied(rebuilt)))
        )
        values = {self.claim.bounds[at].name: changed[at - call.hoisted] for at in point}
        return Witness(
            inputs, values, call.finished(api.with_causes(report)), remarks, _ONLY_JITTED in remarks
        )

    @cached_property
    def _function(self) -> Callable[..., Sequence[Any]]:
        """The traced ops, so that none of the user's Python code runs again or changes an object."""
        return jaxpr_as_fun(self.call.traced.jaxpr)  # type: ignore[no-any-return]

    @cached_property
    def _jitted(self) -> Callable[..., Sequence[Any]]:
        return jax.jit(self._function)  # type: ignore[no-any-return]

    def _fails_a_check(self, leaves: Sequence[Any]) -> bool:
        """A bad cast does not show in the results."""
        try:
            checked(lambda *arrays: self._function(*arrays), fail_on="warning")(*leaves)
        except NanCheckError:
            return True
        return False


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
