"""Two Triton kernels. Run as a script under TRITON_INTERPRET=1, it times each that standard input names."""

import sys
from collections.abc import Callable
from functools import partial

import torch
import triton
import triton.language as tl

from benchmarks.harness import seconds


@triton.jit
def _softmax(x, y, n, BLOCK: tl.constexpr):
    at, inside = tl.program_id(0) * n + tl.arange(0, BLOCK), tl.arange(0, BLOCK) < n
    row = tl.load(x + at, inside, -float("inf"))
    weights = tl.exp(row - tl.max(row))
    tl.store(y + at, weights / tl.sum(weights), inside)


@triton.jit
def _attention(q, k, v, out, n, D: tl.constexpr, B: tl.constexpr):
    first, lanes = tl.program_id(0) * B, tl.arange(0, B)
    block = (tl.program_id(1) * n + lanes[:, None]) * D + tl.arange(0, D)
    queries = tl.load(q + block + first * D)
    top, total = tl.full([B], -float("inf"), tl.float32), tl.zeros([B], tl.float32)
    mixed = tl.zeros([B, D], tl.float32)
    for start in range(0, first + B, B):
        scores = tl.dot(queries, tl.load(k + block + start * D).T) / D**0.5
        scores = tl.where(first + lanes[:, None] >= start + lanes, scores, -float("inf"))
        new_top = tl.maximum(top, tl.max(scores, 1))
        weights, shrink = tl.exp(scores - new_top[:, None]), tl.exp(top - new_top)
        mixed = tl.dot(weights.to(tl.float16), tl.load(v + block + start * D), mixed * shrink[:, None])
        total, top = total * shrink + tl.sum(weights, 1), new_top
    tl.store(out + block + first * D, (mixed / total[:, None]).to(tl.float16))


def softmax(x: torch.Tensor) -> torch.Tensor:
    _softmax[(len(x),)](x, y := torch.empty_like(x), x.shape[1], triton.next_power_of_2(x.shape[1]))
    return y


def attention(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    heads, tokens, width = q.shape
    _attention[tokens // 64, heads](q, k, v, out := torch.empty_like(q), tokens, width, 64)
    return out


torch.manual_seed(0)
WORK: dict[str, Callable[[], torch.Tensor]] = {
    "softmax of 1,024 rows": partial(softmax, torch.randn(1024, 781)),
    "causal attention, 512 tokens, 1 head": partial(attention, *torch.randn(3, 1, 512, 64).half()),
    "causal attention, 512 tokens, 8 heads": partial(attention, *torch.randn(3, 8, 512, 64).half()),
}

if __name__ == "__main__":
    for line in sys.stdin:
        print(seconds(WORK[line.strip()]), flush=True)
