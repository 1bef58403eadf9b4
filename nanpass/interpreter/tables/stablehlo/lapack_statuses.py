"""What a positive status from a LAPACK routine means. JAX gives NaNs in the place of its results."""

import re

from nanpass.interpreter.primitives import Words

_NOT_CONVERGED = "look for very large or very small elements in the matrix, or use a wider type"
_MEANINGS = {
    "potrf": (
        "the matrix is not positive definite",
        "add a multiple of the identity that is large enough to survive rounding, or use a wider type",
    ),
    "gtsv": ("the matrix is singular", None),
    **dict.fromkeys(("gesdd", "gesvd"), ("the singular values did not converge", _NOT_CONVERGED)),
    **dict.fromkeys(("syevd", "heevd", "geev", "gees"), ("the eigenvalues did not converge", _NOT_CONVERGED)),
}


def meaning_of_status(target: str) -> Words | None:
    """In words, with what usually mends it."""
    routine = re.fullmatch(r"lapack_[sdcz](\w+)_ffi", target)
    return _MEANINGS.get(routine[1]) if routine else None
