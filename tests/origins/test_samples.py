"""The exported faults, whose expected origins are model-labelled, and the healthy models."""

import json
from functools import cache

import numpy as np
import pytest
from support import FAULTS, MODELS, need_module

import nanpass
from nanpass.interpreter.run import Run
from nanpass.origins.sites import Site
from nanpass.origins.tracer import Tracer
from nanpass.scalars.elements import can_be_bad, is_float
from nanpass.semantics.roles import Role

need_module("jax")
need_module("torch_mlir")


def each(folder):
    return pytest.mark.parametrize("folder", sorted(folder.iterdir()), ids=lambda path: path.name)


@cache
def sample(folder):
    with np.load(folder / "inputs.npz") as inputs:
        return nanpass.load(folder / "model.mlir"), [inputs[f"arg{i}"] for i in range(len(inputs))]


@each(FAULTS)
def test_the_first_finding_is_the_true_origin(folder):
    module, arrays = sample(folder)
    expected = json.loads((folder / "expected.json").read_text())
    first = nanpass.explain(module, *arrays).findings[0]
    assert (first.severity, first.op, first.value) == (
        expected["severity"],
        expected["op"],
        expected["value"],
    )
    assert not expected["line"] or any(place.startswith(expected["line"] + ":") for place in first.locations)


@each(MODELS)
def test_a_healthy_model_is_quiet_and_tracing_changes_no_bit(folder):
    module, arrays = sample(folder)
    report = nanpass.explain(module, *arrays)
    assert not report.fails("warning"), str(report)
    assert [x.tobytes() for x in report.outputs] == [x.tobytes() for x in nanpass.run(module, *arrays)]


class Saboteur(Tracer):
    """Spoils one element of the result of the `target`-th computation that could have gone wrong."""

    def __init__(self, run, target=None, value=None, generator=None):
        super().__init__(run)
        self.target, self.value, self.generator = target, value, generator
        self.chances, self.site = 0, None

    def propagate(self, primitive, operands, results):
        (result, *others) = results
        computes = primitive.role in (Role.KEEPING, Role.ARITHMETIC, Role.CONTRACT, Role.REDUCE, Role.CAST)
        clean = all(isinstance(operand, np.ndarray) for operand in operands)
        if computes and clean and is_float(result.dtype) and can_be_bad(result.dtype) and result.size:
            if self.chances == self.target:
                result = np.array(result)
                result.flat[self.generator.integers(result.size)] = self.value
                self.site = Site.running(self)
            self.chances += 1
        return super().propagate(primitive, operands, (result, *others))


@each(MODELS)
def test_a_planted_fault_is_named_whenever_the_outputs_turn_bad(folder):
    module, arrays = sample(folder)
    run, generator = Run(module, arrays), np.random.default_rng(0)
    survey = Saboteur(run)
    survey.trace()
    spoiled = 0
    for value in [np.nan, np.inf, -np.inf] * 6:
        saboteur = Saboteur(run, generator.integers(survey.chances), value, generator)
        outputs = saboteur.trace()
        if outputs is not None and not all(np.isfinite(output).all() for output in outputs):
            spoiled += 1
            fates = saboteur.ledger.fates()
            (planted,) = [fate for fate in fates if fate.origin.site == saboteur.site]
            if np.isinf(value) and planted.severity != "error":
                # exp(-inf) is a proper 0. What a later op makes of that 0 has the later op for its origin.
                assert {"finite", "saturates"} & {event.kind for event in planted.chain}
            else:
                assert (fates[0], planted.severity) == (planted, "error")
    assert spoiled
