"""A proof's analysis alone, beside one run on the interpreter. The first run downloads distilgpt2."""

from collections.abc import Iterator
from functools import partial

import jax
import numpy as np
import torch
from transformers import AutoModelForCausalLM

from benchmarks.harness import Result, compare
from nanpass import api
from nanpass.jax.proving import claim_of as claim_in_jax
from nanpass.proofs.analysis import Claim, analyse
from nanpass.proofs.formats import Model
from nanpass.torch.proving import claim_of as claim_in_pytorch

_WIDTH, _TOKENS = 256, 128


def _prove(claim: Claim) -> None:
    assert not analyse(claim, Model(), lambda: None).hazards


def _beside_a_run(work: str, claim: Claim) -> Result:
    run = partial(api.results_of, claim.run)
    return compare(f"{work}, a proof's analysis", "a run", partial(_prove, claim), run, target=10, rounds=5)


def _layers(count: int) -> Claim:
    """Of a transformer."""

    def network(weights: list[list[jax.Array]], x: jax.Array) -> jax.Array:
        def normalised(x: jax.Array) -> jax.Array:
            return x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-5)

        for query, key, value, up, down in weights:
            y = normalised(x)
            x += jax.nn.softmax(y @ query @ (y @ key).T / 16) @ (y @ value)
            x += jax.nn.gelu(normalised(x) @ up) @ down
        return x

    generator = np.random.default_rng(0)
    shapes = [*[(_WIDTH, _WIDTH)] * 3, (_WIDTH, 4 * _WIDTH), (4 * _WIDTH, _WIDTH)]
    weights = [[generator.standard_normal(it, np.float32) / 16 for it in shapes] for _ in range(count)]
    return claim_in_jax(network, (weights, np.zeros((_TOKENS, _WIDTH), np.float32)), {"x": (-10, 10)})


def results() -> Iterator[Result]:
    model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").eval()
    tokens, bounds = torch.zeros(1, 32, dtype=torch.long), {0: (0, model.config.vocab_size - 1)}
    yield _beside_a_run(
        "distilgpt2 on any 32 tokens", claim_in_pytorch(lambda x: model(x).logits, (tokens,), bounds)
    )
    short, long = _layers(4), _layers(32)
    yield _beside_a_run("4 layers in JAX", short)
    work = "32 layers in JAX, a proof's analysis"
    yield compare(work, "4 layers", partial(_prove, long), partial(_prove, short), target=10, rounds=5)
