"""Special functions of f32 and f64 arrays, with XLA's values at the poles."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from nanpass.scalars.elements import Array
from nanpass.semantics.function import Function
from nanpass.semantics.roles import Role
from nanpass.semantics.scipy_modules import scipy_module
from nanpass.semantics.transcendental import within_one


def _from_scipy(name: str) -> Callable[..., Array]:
    return lambda *operands: getattr(scipy_module("special"), name)(*operands)


_gammaln = _from_scipy("gammaln")
_psi = _from_scipy("psi")
_i1e = _from_scipy("i1e")
_hurwitz = _from_scipy("zeta")
_gamma = _from_scipy("gamma")


def _bessel_i1e(x: Array) -> Array:
    return np.copysign(_i1e(x), x)


def _lgamma(x: Array) -> Array:
    return np.where(np.isinf(x), np.abs(x), _gammaln(x))


def _digamma(x: Array) -> Array:
    return np.where(_is_pole(x), np.nan, _psi(x))


def _zeta(x: Array, q: Array) -> Array:
    """Hurwitz's zeta function. At a pole in q the two sides agree only for an even x."""
    at_pole = np.where(x % 2 == 0, np.inf, np.nan)
    return np.where(_is_pole(q) & (x != 1), at_pole, _hurwitz(x.astype(np.float64), q.astype(np.float64)))


def _polygamma(n: Array, x: Array) -> Array:
    order = n.astype(np.float64)
    higher = np.where(order % 2 == 1, 1.0, -1.0) * _gamma(order + 1) * _zeta(order + 1, x)
    return np.where((n < 0) | (n != np.floor(n)), np.nan, np.where(n == 0, _digamma(x), higher))


def _is_pole(x: Array) -> Array:
    return np.asarray((x <= 0) & (x == np.floor(x)))


ERF_INV = within_one("erf_inv", Role.ARITHMETIC, _from_scipy("erfinv"), has_poles=True)
BESSEL_I1E = Function("bessel_i1e", Role.ARITHMETIC, _bessel_i1e)
LGAMMA = Function("lgamma", Role.ARITHMETIC, _lgamma, poles=_is_pole)
DIGAMMA = Function("digamma", Role.ARITHMETIC, _digamma, poles=_is_pole)
# As JAX's own kernel computes it: at ±0 it is ∓inf, where XLA gives NaN.
PSI = replace(DIGAMMA, kernel=_psi)
POLYGAMMA = Function(
    "polygamma",
    Role.ARITHMETIC,
    _polygamma,
    poles=lambda n, x: _is_pole(x),
    domain=lambda n, x: (n >= 0) & (n % 1 == 0),
)
ZETA = Function(
    "zeta",
    Role.ARITHMETIC,
    _zeta,
    poles=lambda x, q: (x == 1) | _is_pole(q),
    domain=lambda x, q: (x >= 1) & ((q > 0) | (x % 1 == 0)),
)
