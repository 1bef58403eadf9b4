"""XLA's counter-based random bit generators, bit for bit."""

import math
from collections.abc import Sequence

import numpy as np

from nanpass.scalars.elements import Array

_Words = tuple[Array, ...]


def three_fry(state: Array, shape: Sequence[int], wide: bool) -> tuple[Array, Array]:
    """From a u64 key and counter: the next state, and u64 (if `wide`) or u32 bits of `shape`."""
    key, counter = state[:1], state[1:2]
    sizes = list(shape) or [1]
    # Each counter gives two u32, which stand side by side along the first even axis, or else the longest.
    split = next((axis for axis, size in enumerate(sizes) if size % 2 == 0), int(np.argmax(sizes)))
    halves = [-(-size // 2) if axis == split else size for axis, size in enumerate(sizes)]
    count = math.prod(shape if wide else halves)
    low, high = _three_fry_2x32(_split(counter + np.arange(count, dtype=np.uint64)), _split(key))
    if wide:
        bits = _join(low, high)
    else:
        pairs = np.stack([low.reshape(halves), high.reshape(halves)], split + 1)
        bits = pairs.reshape([*halves[:split], 2 * halves[split], *halves[split + 1 :]])
        bits = bits[tuple(map(slice, sizes))]
    return np.concatenate([key, counter + np.uint64(count)]), bits.reshape(shape)


def philox(state: Array, shape: Sequence[int], wide: bool) -> tuple[Array, Array]:
    """As `three_fry`. The counter has 128 bits; in a state of two words the key is its upper half."""
    key, counter_low, counter_high = state[:1], state[1:2], state[2:3] if len(state) > 2 else state[:1]
    size = math.prod(shape)
    low = counter_low + np.arange(-(-size // (2 if wide else 4)) + 1, dtype=np.uint64)
    high = counter_high + (low < counter_low)
    words = _philox_4x32((*_split(low[:-1]), *_split(high[:-1])), _split(key))
    columns = [_join(*words[:2]), _join(*words[2:])] if wide else words
    next_state = np.concatenate([key, low[-1:], high[-1:]])[: len(state)]
    return next_state, np.stack(columns, 1).ravel()[:size].reshape(shape)


def _split(array: Array) -> _Words:
    return array.astype(np.uint32), (array >> 32).astype(np.uint32)


def _join(low: Array, high: Array) -> Array:
    return low.astype(np.uint64) | high.astype(np.uint64) << 32


def _three_fry_2x32(counter: _Words, key: _Words) -> _Words:
    schedule = (*key, key[0] ^ key[1] ^ 0x1BD11BDA)
    x, y = counter[0] + key[0], counter[1] + key[1]
    for step in range(1, 6):
        for rotation in (13, 15, 26, 6) if step % 2 else (17, 29, 16, 24):
            x = x + y
            y = (y << rotation | y >> 32 - rotation) ^ x
        x, y = x + schedule[step % 3], y + schedule[(step + 1) % 3] + step
    return x, y


def _philox_4x32(counter: _Words, key: _Words) -> _Words:
    for _ in range(10):
        low_0, high_0 = _split(counter[0].astype(np.uint64) * 0xD2511F53)
        low_1, high_1 = _split(counter[2].astype(np.uint64) * 0xCD9E8D57)
        counter = (high_1 ^ counter[1] ^ key[0], low_1, high_0 ^ counter[3] ^ key[1], low_0)
        key = (key[0] + 0x9E3779B9, key[1] + 0xBB67AE85)
    return counter
