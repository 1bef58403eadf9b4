"""nanpass on JAX functions, with no file: `checked` stands in for `jax.jit`, and `explain` gives a report."""

from nanpass.backends.requirements import require_backend

require_backend("xla")

from nanpass.jax.checking import checked  # noqa: E402
from nanpass.jax.explaining import explain  # noqa: E402
from nanpass.jax.proving import prove  # noqa: E402

__all__ = ["checked", "explain", "prove"]
