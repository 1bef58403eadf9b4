"""nanpass on PyTorch code as it really runs.

`record` writes down each operator call of an eager run, `build` makes a module of those calls, and `replay`
holds the rows with which the tracer runs that module on PyTorch's own kernels.
"""

from importlib.util import find_spec

from nanpass.errors import BackendError

if find_spec("torch") is None:
    raise BackendError("nanpass.torch needs PyTorch: pip install torch")

import torch

if torch.__version__ < "2.8.0a0":  # pyproject.toml says the same, but not to whoever installed PyTorch first
    raise BackendError(f"nanpass.torch needs PyTorch 2.8 or later, and this is {torch.__version__}")

from nanpass.torch.checking import checked
from nanpass.torch.explaining import explain
from nanpass.torch.proving import prove
from nanpass.torch.watching import watch

__all__ = ["checked", "explain", "prove", "watch"]
