"""The `complex` dialect."""

from collections.abc import Callable
from functools import partial

import numpy as np
from xdsl.dialects.builtin import ArrayAttr
from xdsl.ir import Operation

from nanpass.interpreter.kernels import casts
from nanpass.interpreter.kernels.comparison import comparison
from nanpass.interpreter.rows import Row, primitive, table
from nanpass.ir.attributes import attribute
from nanpass.ir.constants import to_array
from nanpass.ir.predicates import the_predicate
from nanpass.ir.types import dtype_of
from nanpass.scalars.elements import Array
from nanpass.semantics import arithmetic, transcendental
from nanpass.semantics.roles import Role


def _constant(op: Operation) -> Callable[[], Array]:
    parts = attribute(op, "value")
    assert isinstance(parts, ArrayAttr)
    value = np.stack([to_array(part) for part in parts]).view(dtype_of(op.results[0].type)).reshape(())
    return lambda: value


# These ops have the names of their kernels.
_FUNCTIONS = "exp expm1 log log1p sqrt rsqrt sin cos tan tanh atan2"

ROWS = table(
    {
        **{f"complex.{name}": getattr(transcendental, name.upper()) for name in _FUNCTIONS.split()},
        "complex.constant": primitive(Role.CONSTANT, _constant, lanewise=True),
        "complex.create": arithmetic.COMPLEX,
        "complex.re": arithmetic.REAL,
        "complex.im": arithmetic.IMAGINARY,
        "complex.add": arithmetic.ADD,
        "complex.sub": arithmetic.SUBTRACT,
        "complex.mul": arithmetic.MULTIPLY,
        "complex.div": arithmetic.DIVIDE,
        "complex.pow": arithmetic.POWER,
        "complex.powi": arithmetic.POWER,
        "complex.neg": arithmetic.NEGATE,
        "complex.conj": arithmetic.CONJUGATE,
        "complex.abs": arithmetic.MAGNITUDE,
        "complex.sign": arithmetic.SIGN,
        "complex.angle": arithmetic.ANGLE,
        "complex.eq": Row(Role.COMPARE, partial(comparison, relation="eq"), lanewise=True).having(
            predicate=the_predicate("oeq")
        ),
        "complex.neq": Row(Role.COMPARE, partial(comparison, relation="ne"), lanewise=True).having(
            predicate=the_predicate("une")
        ),
        "complex.bitcast": casts.BITCAST,
    }
)
