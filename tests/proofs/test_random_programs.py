"""On random programs, every value of a real run lies in its range, and what was proved safe never fails."""

import os
from itertools import chain, islice

import numpy as np
import pytest
from proof_tools import assert_within, escapes, result_ranges
from random_formulas import SHAPE, in_jax, in_torch, program
from support import need_module

from nanpass import api
from nanpass.interpreter.machine import Machine
from nanpass.proofs.candidates import corners, random_points
from nanpass.proofs.formats import Model
from nanpass.proofs.proving import is_failure
from nanpass.proofs.search import run_at

# For a longer hunt: NANPASS_SEEDS=1000:5000
SEEDS = range(*map(int, os.environ.get("NANPASS_SEEDS", "0:60").split(":")))
TYPES = ["float32", "float32", "float16", "bfloat16"]


def points_of(claim, seed):
    example = {at: claim.run.arrays[at] for at in claim.bounds}
    anywhere = random_points(claim.bounds, example, np.random.default_rng(seed))
    with np.errstate(all="ignore"):
        return list(chain(corners(claim.bounds, example), islice(anywhere, 36)))


def check(claim, models, seed, source, real=None):
    analyses = [result_ranges(claim, model) for model in models]
    for point in points_of(claim, seed):
        run = run_at(claim.run, point)
        runs = {"the interpreter": Machine(run).execute()} | ({"XLA": real(*run.arrays)} if real else {})
        for (ranges, _), (where, results) in ((a, b) for a in analyses for b in runs.items()):
            for at, (range_, result) in enumerate(zip(ranges, results)):
                if escapes(range_, result).any():
                    spans = [(it.low.item(), it.high.item()) for it in claim.bounds.values()]
                    assert_within(
                        range_, result, f"{source}\n{point}\n{spans}, {result.dtype} {at} on {where}"
                    )
        if not all(hazards for _, hazards in analyses):
            assert not is_failure(api.trace(run, causes=False)), source


@pytest.mark.parametrize("seed", SEEDS)
def test_in_jax(seed):
    need_module("jax")
    import jax

    from nanpass.jax.explaining import TracedCall
    from nanpass.jax.proving import _Subject

    dtype = jax.numpy.dtype(TYPES[seed % 4])
    source, bounds = program(seed, dtype == np.float16)
    function, example = in_jax(source, dtype), (np.zeros(SHAPE, dtype),) * 2
    claim = _Subject(TracedCall("prove", function, example, {}), example, bounds).claim
    check(claim, [Model(), Model(flushes=True)], seed, source, jax.jit(function))


@pytest.mark.parametrize("seed", SEEDS)
def test_in_pytorch(seed):
    need_module("torch")
    import torch

    from nanpass.torch.proving import _Subject
    from nanpass.torch.trials import Trials

    dtype = getattr(torch, [*TYPES, "float64"][seed % 5])
    source, bounds = program(-seed, dtype == torch.float16)
    trials = Trials(in_torch(source, dtype), (torch.zeros(SHAPE, dtype=dtype),) * 2, {})
    check(_Subject(trials, bounds).claim(), [Model(), Model(rounds_each_op=True)], seed, source)
