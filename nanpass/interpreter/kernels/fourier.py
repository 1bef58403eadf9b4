"""Discrete Fourier transforms over the last axes."""

from collections.abc import Sequence

import numpy as np

from nanpass.interpreter.primitives import Primitive, Reach
from nanpass.scalars.conversion import round_to, widen
from nanpass.scalars.elements import Array, DType
from nanpass.semantics.roles import Role

_TRANSFORMS = {"FFT": "fftn", "IFFT": "ifftn", "RFFT": "rfftn", "IRFFT": "irfftn"}


def fourier_transform(fft_type: str, fft_length: Sequence[int], dtype: DType) -> Primitive:
    """`fft_type` is FFT, IFFT, RFFT or IRFFT. The inverse transforms are scaled by 1/n."""
    transform, axes = getattr(np.fft, _TRANSFORMS[fft_type]), tuple(range(-len(fft_length), 0))

    def kernel(operand: Array) -> Array:
        if 0 in fft_length:
            return np.empty((*operand.shape[: axes[0]], *fft_length), dtype)
        return round_to(transform(widen(operand), fft_length, axes), dtype)

    return Primitive(Role.OPAQUE, kernel, reach=fourier_reach(axes), swallows=False)


def fourier_reach(axes: Sequence[int]) -> Reach:
    return lambda position, mask, operands: np.asarray(mask.max(tuple(axes), keepdims=True, initial=0))
