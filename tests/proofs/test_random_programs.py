"""On random programs, every value of a real run lies in its range, and what was proved safe never fails."""

import os
from itertools import chain, islice

import numpy as np
import pytest
from proof_tools import assert_within, escapes, result_ranges
from random_formulas import SHAPE, in_jax, in_torch, looping_program, program
from support import need_module

from nanpass import api
from nanpass.interpreter.machine import Machine
from nanpass.proofs.candidates import corners, random_points
from nanpass.proofs.formats import Model
from nanpass.proofs.proving import is_failure
from nanpass.proofs.search import run_at

# For a longer hunt: NANPASS_SEEDS=1000:5000
SEEDS = range(*map(int, os.environ.get("NANPASS_SEEDS", "0:32").split(":")))
TYPES = ["float32", "float32", "float16", "bfloat16"]


def points_of(claim, seed):
    example = {at: claim.run.arrays[at] for at in claim.bounds}
    anywhere = random_points(claim.bounds, example, np.random.default_rng(seed))
    with np.errstate(all="ignore"):
        return list(chain(corners(claim.bounds, example), islice(anywhere, 36)))


def check(claim, models, seed, source, real=None):
    analyses = [result_ranges(claim, model, unrolled=2) for model in models]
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
@pytest.mark.parametrize("has_loops", [False, True])
def test_in_jax(seed, has_loops):
    need_module("jax")
    import jax

    from nanpass.jax.proving import claim_of

    dtype = jax.numpy.dtype(TYPES[seed % 4])
    source, bounds = looping_program(seed) if has_loops else program(seed, dtype == np.float16)
    function, example = in_jax(source, dtype), (np.zeros(SHAPE, dtype),) * 2
    claim = claim_of(function, example, bounds)
    check(claim, [Model(), Model(flushes=True)], seed, source, jax.jit(function))


@pytest.mark.parametrize("seed", SEEDS)
def test_in_pytorch(seed):
    need_module("torch")
    import torch

    from nanpass.torch.proving import claim_of

    dtype = getattr(torch, [*TYPES, "float64"][seed % 5])
    source, bounds = program(-seed, dtype == torch.float16)
    claim = claim_of(in_torch(source, dtype), (torch.zeros(SHAPE, dtype=dtype),) * 2, bounds)
    check(claim, [Model(), Model(rounds_each_op=True)], seed, source)
