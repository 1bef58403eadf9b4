"""Healthy Triton kernels, of the kinds that its tutorials have. Each case makes its own inputs.

Run as a script under TRITON_INTERPRET=1, it saves what Triton's own interpreter gives.
"""

import sys

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

CASES = {}


def case(function):
    def seeded():
        torch.manual_seed(0)
        results = function()
        return results if isinstance(results, tuple) else (results,)

    CASES[function.__name__] = seeded
    return function


# Softmax


@triton.jit
def softmax_rows(y, x, stride, rows, n, BLOCK: tl.constexpr):
    for row in tl.range(tl.program_id(0), rows, tl.num_programs(0), num_stages=2):
        columns = tl.arange(0, BLOCK)
        values = tl.load(x + row * stride + columns, mask=columns < n, other=-float("inf"))
        weights = tl.exp(values - tl.max(values, axis=0))
        tl.store(y + row * n + columns, weights / tl.sum(weights, axis=0), mask=columns < n)


@case
def softmax_of_a_slice_with_fewer_programs_than_rows():
    x, y = torch.randn(23, 64)[:, 3:40], torch.empty(23, 37)
    softmax_rows[(5,)](y, x, x.stride(0), 23, 37, BLOCK=64)
    return y


# Matrix products


@triton.jit
def leaky(x):
    return tl.where(x >= 0, x, 0.01 * x)


@triton.heuristics({"IS_EVEN": lambda named: named["K"] % 16 == 0})
@triton.jit
def matmul(a, b, c, M, N, K, am, ak, bk, bn, B: tl.constexpr, IS_EVEN: tl.constexpr, THEN: tl.constexpr):
    tile, across = tl.program_id(0), tl.cdiv(N, B)
    tl.assume(tile >= 0)
    rows, columns, inner = (
        tile // across * B + tl.arange(0, B),
        tile % across * B + tl.arange(0, B),
        tl.arange(0, 16),
    )
    left = a + (rows % M)[:, None] * am + inner[None, :] * ak
    right = b + inner[:, None] * bk + (columns % N)[None, :] * bn
    total = tl.zeros((B, B), tl.float32)
    for step in range(0, tl.cdiv(K, 16)):
        if IS_EVEN:
            total = tl.dot(tl.load(left), tl.load(right), total)
        else:
            inside = inner < K - step * 16
            total = tl.dot(tl.load(left, inside[None, :], 0.0), tl.load(right, inside[:, None], 0.0), total)
        left += 16 * ak
        right += 16 * bk
    stored = (rows < M)[:, None] & (columns < N)[None, :]
    tl.store(c + rows[:, None] * N + columns[None, :], THEN(total).to(c.dtype.element_ty), mask=stored)


def multiplied(a, b):
    (M, K), N = a.shape, b.shape[1]
    c = a.new_empty(M, N)
    grid = lambda named: (triton.cdiv(M, named["B"]) * triton.cdiv(N, named["B"]),)  # noqa: E731
    matmul[grid](a, b, c, M, N, K, *a.stride(), *b.stride(), B=32, THEN=leaky)
    return c


@case
def matmul_in_half_with_ragged_edges():
    return multiplied(torch.randn(70, 41).half(), torch.randn(50, 41).half().T)


@case
def matmul_of_an_expanded_operand():
    return multiplied(torch.randn(1, 32).expand(40, 32), torch.randn(32, 33))


@triton.jit
def described_matmul(a, b, c, N, K, B: tl.constexpr):
    own = tl.make_tensor_descriptor(b, [K, N], [N, 1], [B, B])
    row, column = tl.program_id(0) * B, tl.program_id(1) * B
    total = tl.zeros((B, B), tl.float32)
    for inner in range(0, K, B):
        total += tl.dot(a.load([row, inner]), own.load([inner, column]))
    c.store([row, column], total)


@case
def matmul_through_descriptors():
    a, b, c = torch.randn(40, 24), torch.randn(24, 20), torch.empty(40, 20)
    a_blocks, c_blocks = (TensorDescriptor.from_tensor(it, [16, 16]) for it in (a, c))
    described_matmul[3, 2](a_blocks, b, c_blocks, 20, 24, B=16)
    return c


@triton.jit
def integer_dots(a, b, c):
    side, batch = tl.arange(0, 32), tl.arange(0, 2)[:, None, None] * 1024
    at = batch + side[None, :, None] * 32 + side[None, None, :] + tl.program_id(0) * 2048
    tl.store(c + at, tl.dot(tl.load(a + at), tl.load(b + at % 2048)))


@case
def batched_dot_of_bytes():
    a, b = (torch.randint(-128, 128, (count, 32, 32), dtype=torch.int8) for count in (6, 2))
    c = torch.empty(a.shape, dtype=torch.int32)
    integer_dots[(3,)](a, b, c)
    return c


@triton.jit
def scaled(a, a_scales, b, b_scales, c, A: tl.constexpr, B: tl.constexpr, KA: tl.constexpr, KB: tl.constexpr):
    rows, columns, groups = tl.program_id(0) * 32 + tl.arange(0, 32), tl.arange(0, 32), tl.arange(0, 2)
    left = tl.load(a + rows[:, None] * KA + tl.arange(0, KA))
    right = tl.load(b + tl.arange(0, KB)[:, None] * 32 + columns)
    left_scales = tl.load(a_scales + rows[:, None] * 2 + groups)
    right_scales = tl.load(b_scales + columns[:, None] * 2 + groups)
    tl.store(c + rows[:, None] * 32 + columns, tl.dot_scaled(left, left_scales, A, right, right_scales, B))


def scales(count):
    return torch.randint(124, 131, (count, 2), dtype=torch.uint8)


def scaled_product(a, a_scales, b, b_scales):
    """Bytes hold two FP4 each."""
    formats = [{torch.uint8: "e2m1", torch.float8_e4m3fn: "e4m3"}.get(it.dtype, "e5m2") for it in (a, b)]
    scaled[(len(a) // 32,)](
        a, a_scales, b, b_scales, c := torch.empty(len(a), 32), *formats, a.shape[1], len(b)
    )
    return c


@case
def products_with_e8m0_scales():
    nibbles = torch.randint(256, (96, 32), dtype=torch.uint8)
    wide, tall = torch.randn(64, 64).to(torch.float8_e4m3fn), torch.randn(64, 32).to(torch.float8_e5m2)
    pairs = (wide, nibbles[64:]), (nibbles[:64], tall)
    return tuple(scaled_product(a, scales(64), b, scales(32)) for a, b in pairs)


@triton.jit
def described_rows(x, picks, y):
    source = tl.make_tensor_descriptor(x, [10, 12], [12, 1], [1, 16])
    target = tl.make_tensor_descriptor(y, [16, 12], [12, 1], [1, 16])
    at = tl.program_id(0) * 8 + tl.arange(0, 8)
    rows = source.gather(tl.load(picks + at), 0)
    target.scatter(rows, 15 - at, 0)


@case
def rows_through_descriptors():
    described_rows[(2,)](
        torch.randn(10, 12), torch.randint(12, (16,), dtype=torch.int32), y := torch.empty(16, 12)
    )
    return y


# Layer norm, whose backward pass takes a lock


@triton.jit
def norm_forward(x, y, weight, mean, scale, n, eps, BLOCK: tl.constexpr):
    row, columns = tl.program_id(0), tl.arange(0, BLOCK)
    inside = columns < n
    values = tl.load(x + row * n + columns, inside, 0.0).to(tl.float32)
    middle = tl.sum(values) / n
    centred = tl.where(inside, values - middle, 0.0)
    inverse = 1 / tl.sqrt(tl.sum(centred * centred) / n + eps)
    tl.store(mean + row, middle)
    tl.store(scale + row, inverse)
    tl.store(y + row * n + columns, centred * inverse * tl.load(weight + columns, inside), inside)


@triton.jit
def norm_backward(dx, dy, parts, x, weight, mean, scale, locks, n, GROUPS: tl.constexpr, BLOCK: tl.constexpr):
    row, columns = tl.program_id(0), tl.arange(0, BLOCK)
    inside, inverse, group = columns < n, tl.load(scale + row), row % GROUPS
    given = tl.load(dy + row * n + columns, inside, 0.0)
    unit = tl.where(inside, (tl.load(x + row * n + columns, inside) - tl.load(mean + row)) * inverse, 0.0)
    weighted = tl.where(inside, given * tl.load(weight + columns, inside), 0.0)
    along = unit * tl.sum(unit * weighted) / n + tl.sum(weighted) / n
    tl.store(dx + row * n + columns, (weighted - along) * inverse, inside)
    part = given * unit
    while tl.atomic_cas(locks + group, 0, 1) == 1:
        pass
    if tl.load(locks + GROUPS + group) == 0:
        tl.atomic_xchg(locks + GROUPS + group, 1)
    else:
        part += tl.load(parts + group * n + columns, inside)
    tl.store(parts + group * n + columns, part, inside)
    tl.debug_barrier()
    tl.atomic_xchg(locks + group, 0)


class LayerNorm(torch.autograd.Function):
    @staticmethod
    def forward(context, x, weight, eps):
        y, mean, scale = torch.empty_like(x), torch.empty(len(x)), torch.empty(len(x))
        norm_forward[(len(x),)](x, y, weight, mean, scale, x.shape[1], eps, BLOCK=32)
        context.save_for_backward(x, weight, mean, scale)
        return y

    @staticmethod
    def backward(context, dy):
        x, weight, mean, scale = context.saved_tensors
        dx, parts, locks = torch.empty_like(x), torch.empty(2, len(weight)), torch.zeros(4, dtype=torch.int32)
        norm_backward[(len(x),)](
            dx, dy.contiguous(), parts, x, weight, mean, scale, locks, len(weight), GROUPS=2, BLOCK=32
        )
        return dx, parts.sum(0), None


@case
def layer_norm_forward_and_backward():
    x, weight = torch.randn(7, 20, requires_grad=True), torch.randn(20, requires_grad=True)
    y = LayerNorm.apply(x, weight, 1e-5)
    return y.detach(), *torch.autograd.grad(y, (x, weight), torch.randn(7, 20))


# Dropout


@triton.jit
def dropout(x, y, kept, noise, n, rate, seed, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    keeps = tl.rand(seed, at) > rate
    tl.store(y + at, tl.where(keeps, tl.load(x + at, at < n) / (1 - rate), 0.0), at < n)
    tl.store(kept + at, keeps, at < n)
    tl.store(noise + at, tl.randn(seed, at), at < n)


@case
def dropout_from_a_seed():
    x, y, kept, noise = (
        torch.randn(100),
        torch.empty(100),
        torch.empty(100, dtype=torch.bool),
        torch.empty(100),
    )
    dropout[(4,)](x, y, kept, noise, 100, 0.3, 123, BLOCK=32)
    return y, kept, noise


# Fused attention


@triton.jit
def attend(
    mixed, total, top, q, k, v, rows, first, last, n, D: tl.constexpr, B: tl.constexpr, CUT: tl.constexpr
):
    for start in range(first, last, B):
        columns = start + tl.arange(0, B)
        at = columns[:, None] * D + tl.arange(0, D)
        scores = tl.dot(q, tl.trans(tl.load(k + at, columns[:, None] < n, 0.0))) * (1.44269504 / D**0.5)
        if CUT:
            scores = tl.where(rows[:, None] >= columns, scores, -float("inf"))
        new_top = tl.maximum(top, tl.max(scores, 1))
        weights, shrink = tl.exp2(scores - new_top[:, None]), tl.exp2(top - new_top)
        mixed = tl.dot(
            weights.to(q.dtype), tl.load(v + at, columns[:, None] < n, 0.0), mixed * shrink[:, None]
        )
        total, top = total * shrink + tl.sum(weights, 1), new_top
    return mixed, total, top


@triton.jit
def attention(q, k, v, out, logs, n, D: tl.constexpr, B: tl.constexpr):
    head, first = tl.program_id(1) * n, tl.program_id(0) * B
    rows = first + tl.arange(0, B)
    at = (head + rows[:, None]) * D + tl.arange(0, D)
    own, k, v = tl.load(q + at, rows[:, None] < n), k + head * D, v + head * D
    state = tl.zeros([B, D], tl.float32), tl.zeros([B], tl.float32), tl.full([B], -float("inf"), tl.float32)
    mixed, total, top = attend(state[0], state[1], state[2], own, k, v, rows, 0, first, n, D, B, False)
    mixed, total, top = attend(mixed, total, top, own, k, v, rows, first, first + B, n, D, B, True)
    tl.store(out + at, (mixed / total[:, None]).to(own.dtype), rows[:, None] < n)
    tl.store(logs + head + rows, top + tl.log2(total), rows < n)


@triton.jit
def attention_backward(q, k, v, given, logs, dots, dq, dk, dv, n, D: tl.constexpr, B: tl.constexpr):
    head, columns = tl.program_id(1) * n, tl.program_id(0) * B + tl.arange(0, B)
    own, is_key = (head + columns[:, None]) * D + tl.arange(0, D), columns[:, None] < n
    keys, values = tl.load(k + own, is_key, 0.0), tl.load(v + own, is_key, 0.0)
    to_keys, to_values = tl.zeros([B, D], tl.float32), tl.zeros([B, D], tl.float32)
    for start in range(tl.program_id(0) * B, n, B):
        rows = start + tl.arange(0, B)
        at, is_row = (head + rows[:, None]) * D + tl.arange(0, D), rows[:, None] < n
        queries, back = tl.load(q + at, is_row, 0.0), tl.load(given + at, is_row, 0.0)
        scores = tl.dot(queries, keys.T) * (1.44269504 / D**0.5) - tl.load(
            logs + head + rows[:, None], is_row
        )
        weights = tl.where(is_row & (rows[:, None] >= columns), tl.exp2(scores), 0.0)
        slopes = (
            weights * (tl.dot(back, values.T) - tl.load(dots + head + rows[:, None], is_row, 0.0)) / D**0.5
        )
        to_values += tl.dot(weights.T.to(back.dtype), back)
        to_keys += tl.dot(slopes.T.to(back.dtype), queries)
        tl.atomic_add(dq + at, tl.dot(slopes.to(back.dtype), keys), is_row)
    tl.store(dk + own, to_keys, is_key)
    tl.store(dv + own, to_values, is_key)


class Attention(torch.autograd.Function):
    @staticmethod
    def forward(context, q, k, v):
        (heads, n, D), out, logs = q.shape, torch.empty_like(q), torch.empty(q.shape[:2])
        attention[triton.cdiv(n, 16), heads](q, k, v, out, logs, n, D, 16)
        context.save_for_backward(q, k, v, out, logs)
        return out

    @staticmethod
    def backward(context, given):
        q, k, v, out, logs = context.saved_tensors
        (heads, n, D), dots = q.shape, (out.float() * given).sum(-1)
        dq, dk, dv = torch.zeros(q.shape), torch.empty_like(k), torch.empty_like(v)
        grid = triton.cdiv(n, 16), heads
        attention_backward[grid](q, k, v, given.contiguous(), logs, dots, dq, dk, dv, n, D, 16)
        return dq.to(q.dtype), dk, dv


@case
def causal_attention_forward_and_backward():
    operands = [torch.randn(2, 41, 16).half().requires_grad_() for _ in range(3)]
    out = Attention.apply(*operands)
    return out.detach(), *torch.autograd.grad(out, operands, torch.randn(out.shape).half())


# Scalar bodies


@triton.jit
def pooled(mean, spread, count, other_mean, other_spread, other_count):
    gap, total = other_mean - mean, count + other_count
    share = tl.where(total == 0, 0.0, other_count / total)
    return mean + gap * share, spread + other_spread + gap * gap * count * share, total


@triton.jit
def composed(gain, shift, next_gain, next_shift):
    return gain * next_gain, shift * next_gain + next_shift


@triton.jit
def larger_in_size(first, second):
    if tl.abs(first) > tl.abs(second):
        return first
    return second


@triton.jit
def folds(x, rows, blocks, places, n):
    program, columns = tl.program_id(0), tl.arange(0, 16)
    row = program * 4 + tl.arange(0, 4)
    at = row[:, None] * 16 + columns
    values = tl.load(x + at)
    counts = tl.broadcast_to(columns[None, :] < n, (4, 16)).to(tl.float32)
    mean, spread, _ = tl.reduce((values, tl.zeros_like(values), counts), 1, pooled)
    tl.store(rows + row, mean)
    tl.store(rows + 12 + row, spread)
    tl.store(rows + 24 + row, tl.reduce(values, 1, larger_in_size))
    tl.store(rows + 36 + row, tl.min(values, 1) + tl.sum(values))
    tl.store(places + row, tl.argmax(values, 1))
    tl.store(places + 12 + row, tl.xor_sum(at, 1) + tl.max(at.to(tl.uint32) - 20, 1).to(tl.int32))
    tl.store(blocks + at, tl.cumsum(values, 0))
    tl.store(blocks + 192 + at, tl.cumprod(values, 1, reverse=True))
    tl.store(blocks + 384 + at, tl.associative_scan((values * 0.5, values), 1, composed)[1])
    tl.store(blocks + 576 + at, tl.sort(values, 1))


@case
def reductions_and_scans():
    rows, blocks, places = torch.empty(4, 12), torch.empty(4, 12, 16), torch.empty(2, 12, dtype=torch.int32)
    folds[(3,)](torch.randn(12, 16), rows, blocks, places, 11)
    return rows, blocks, places


# Shapes, types and memory


@triton.jit
def arranged(x, picks, y, counts):
    base, lanes = tl.program_id(0) * 32, tl.arange(0, 32)
    values, indices = tl.load(x + base + lanes), tl.load(picks + base + lanes)
    even, odd = tl.split(tl.reshape(values, (16, 2)))
    tl.store(y + base + lanes, tl.interleave(odd, even))
    tl.store(y + 96 + base + lanes, tl.ravel(tl.permute(tl.reshape(values, (2, 4, 4)), (2, 0, 1))))
    tl.store(y + 192 + base + lanes, tl.gather(values, indices, 0) + tl.flip(values, 0))
    tl.store(y + 288 + base + lanes, tl.clamp(values, -0.5, 0.5) + tl.sqrt_rn(tl.div_rn(tl.abs(values), 3.0)))
    tl.store(counts + base + lanes, tl.histogram(indices, 32) + tl.umulhi(indices, 1 << 30))


@case
def rearranged_lanes():
    y, counts = torch.empty(4, 96), torch.empty(96, dtype=torch.int32)
    arranged[(3,)](torch.randn(96), torch.randint(32, (96,), dtype=torch.int32), y, counts)
    return y, counts


@triton.jit
def repacked(x, words, halves, flags, small, back):
    at = tl.program_id(0) * 8 + tl.arange(0, 8)
    tl.store(words.to(tl.pointer_type(tl.float32)) + at, tl.load(x + at))
    tl.store(halves + at, tl.load(x.to(tl.pointer_type(tl.int16)) + 2 * at + 1), tl.load(flags + at))
    narrow = tl.load(x + at).to(small.dtype.element_ty)
    tl.store(small + at, narrow)
    moved = (back.to(tl.int64) + 4 * at).to(tl.pointer_type(tl.float32))
    tl.store(moved, narrow.to(tl.float32))


@case
def other_types_through_pointers():
    x = torch.tensor([0.5, -1.75, 3.0, 448.0, -20.0, 0.0, 0.875, 96.0]).repeat(2)
    words, halves = torch.empty(64, dtype=torch.uint8), torch.zeros(16, dtype=torch.int16)
    small, back = torch.empty(16, dtype=torch.float8_e4m3fn), torch.empty(16)
    repacked[(2,)](x, words, halves, torch.arange(16) % 3 > 0, small, back)
    return words, halves, small.float(), back


@triton.jit
def rotated(pair, angles, steps):
    at = tl.program_id(0) * steps[0] + tl.arange(0, 4) * steps[1]
    first, second, angle = tl.load(pair[0] + at), tl.load(pair[1] + at), tl.load(angles + tl.arange(0, 4))
    tl.store(pair[0] + at, first * tl.cos(angle) - second * tl.sin(angle))
    tl.store(pair[1] + at, first * tl.sin(angle) + second * tl.cos(angle))


@case
def interleaved_views_in_place():
    x = torch.randn(5, 8)
    rotated[(5,)]((x[:, ::2], x[:, 1::2]), torch.randn(4), (8, 2))
    return x


# Atomics and control flow


@triton.jit
def gathered(x, groups, sums, peaks, bits, n):
    at = tl.program_id(0) * 16 + tl.arange(0, 16)
    values, group = tl.load(x + at, at < n), tl.load(groups + at, at < n)
    tl.atomic_add(sums + group, values, at < n)
    tl.atomic_max(peaks + group, values, at < n)
    tl.atomic_or(bits + group, 1 << (at % 30), at < n)
    tl.atomic_add(bits + 5, 1)


@case
def atomics_whose_results_are_dropped():
    sums, peaks, bits = torch.zeros(5), torch.full((5,), -torch.inf), torch.zeros(6, dtype=torch.int32)
    gathered[(4,)](torch.randn(50), torch.randint(5, (50,)), sums, peaks, bits, 50)
    return sums, peaks, bits


@triton.jit
def queued(groups, counters, slots):
    at = tl.program_id(0) * 8 + tl.arange(0, 8)
    tl.store(slots + at, tl.atomic_add(counters + tl.load(groups + at), 1))


@case
def atomics_that_hand_out_slots():
    counters, slots = torch.zeros(3, dtype=torch.int32), torch.empty(24, dtype=torch.int32)
    queued[(3,)](torch.randint(3, (24,)), counters, slots)
    return counters, slots


@triton.jit
def parting(x, y, starts, steps, limit):
    program = (tl.program_id(2) * tl.num_programs(1) + tl.program_id(1)) * tl.num_programs(0) + tl.program_id(
        0
    )
    if program >= limit:
        return
    number, count = tl.load(starts + program), 0
    values = tl.load(x + program * 4 + tl.arange(0, 4))
    while number > 1:
        if number % 2 == 0:
            number, values = number // 2, values + 1
        else:
            number, values = 3 * number + 1, values * 0.5
        count += 1
    tl.store(steps + program, count)
    if count > 10:
        if count % 2 == 1:
            return
        values = -values
    for down in range(count % 5, 0, -1):
        values += down
    tl.store(tl.where(count > 3, y, y + 48) + program * 4 + tl.arange(0, 4), values)


@case
def programs_that_part_ways():
    y, steps = torch.zeros(2, 12, 4), torch.zeros(12, dtype=torch.int32)
    parting[2, 3, 2](torch.randn(12, 4), y, torch.arange(1, 13, dtype=torch.int32), steps, 11)
    return y, steps


if __name__ == "__main__":
    torch.save({name: make() for name, make in CASES.items()}, sys.argv[1])
