"""Special functions of f32 and f64 arrays, with XLA's values at the poles. For `rows.elementwise`."""

from collections.abc import Callable

import numpy as np

from nanpass.interpreter.kernels.scipy_modules import scipy_module
from nanpass.scalars.elements import Array


def _from_scipy(name: str) -> Callable[..., Array]:
    return lambda *operands: getattr(scipy_module("special"), name)(*operands)


erf_inv = _from_scipy("erfinv")
_gammaln = _from_scipy("gammaln")
_psi = _from_scipy("psi")
_i1e = _from_scipy("i1e")
_zeta = _from_scipy("zeta")
_gamma = _from_scipy("gamma")


def bessel_i1e(x: Array) -> Array:
    return np.copysign(_i1e(x), x)


def lgamma(x: Array) -> Array:
    return np.where(np.isinf(x), np.abs(x), _gammaln(x))


def digamma(x: Array) -> Array:
    return np.where(_is_pole(x), np.nan, _psi(x))


def zeta(x: Array, q: Array) -> Array:
    """Hurwitz's zeta function. At a pole in q the two sides agree only for an even x."""
    at_pole = np.where(x % 2 == 0, np.inf, np.nan)
    return np.where(_is_pole(q) & (x != 1), at_pole, _zeta(x.astype(np.float64), q.astype(np.float64)))


def polygamma(n: Array, x: Array) -> Array:
    order = n.astype(np.float64)
    higher = np.where(order % 2 == 1, 1.0, -1.0) * _gamma(order + 1) * zeta(order + 1, x)
    return np.where((n < 0) | (n != np.floor(n)), np.nan, np.where(n == 0, digamma(x), higher))


def _is_pole(x: Array) -> Array:
    return np.asarray((x <= 0) & (x == np.floor(x)))
