"""The source of the files here. quantise.ttir is Triton 3.9's; blocks.ttir is Triton 3.6's, in generic form."""

import triton
import triton.language as tl


@triton.jit
def quantise(x, q, scales):
    at = tl.program_id(0) * 16 + tl.arange(0, 16)
    values = tl.load(x + at)
    scale = tl.max(tl.abs(values)) / 127
    tl.store(q + at, (values / scale).to(tl.int8))
    tl.store(scales + tl.program_id(0), scale)


@triton.jit
def blocks(a, b, c, M, N, K):
    row, column = tl.program_id(0) * 16, tl.program_id(1) * 16
    left = tl.make_block_ptr(a, (M, K), (K, 1), (row, 0), (16, 16), (1, 0))
    right = tl.make_block_ptr(b, (K, N), (N, 1), (0, column), (16, 16), (1, 0))
    total = tl.zeros((16, 16), tl.float32)
    for _ in range(0, K, 16):
        first = tl.load(left, boundary_check=(0, 1), padding_option="zero")
        total = tl.dot(first, tl.load(right, boundary_check=(0, 1), padding_option="zero"), total)
        left, right = tl.advance(left, (0, 16)), tl.advance(right, (16, 0))
    tl.store(tl.make_block_ptr(c, (M, N), (N, 1), (row, column), (16, 16), (1, 0)), total, boundary_check=(0, 1))
