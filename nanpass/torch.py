"""nanpass on PyTorch models, with no file."""

import sys
import traceback
from collections.abc import Callable
from importlib.util import find_spec
from itertools import takewhile
from typing import Any

import ml_dtypes

from nanpass import api
from nanpass.backends.process import gist
from nanpass.errors import BackendError, UnsupportedError
from nanpass.reader import from_mlir
from nanpass.report.own_sources import with_sources
from nanpass.report.report import Report
from nanpass.scalars.elements import Array

if not all(map(find_spec, ("torch", "torch_mlir"))):
    raise BackendError("nanpass.torch needs the `torch` extra: pip install 'nanpass[torch]'")

import torch
from torch.fx import traceback as fx_traceback
from torch.utils import _pytree as pytree
from torch_mlir import fx
from torch_mlir.compiler_utils import TorchMlirCompilerError

__all__ = ["explain"]

_PLUMBING = ("torch._", "torch.export.", "torch.fx.", "torch.overrides", "torch.nn.modules.module")


class _EveryFrame(torch.overrides.TorchFunctionMode):
    """Records the whole stack at each op. `torch.export` alone keeps only the frames called `forward`."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        frames = traceback.walk_stack(sys._getframe(1))
        inner = takewhile(lambda item: item[0].f_code.co_filename != __file__, frames)
        own = [item for item in inner if not item[0].f_globals.get("__name__", "").startswith(_PLUMBING)]
        fx_traceback.set_stack_trace(traceback.StackSummary.extract(reversed(own)).format())
        return function(*args, **(kwargs or {}))


def explain(model: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Report:
    """Runs `model(*args, **kwargs)` on the interpreter, and reports where each NaN or inf came from.

    `model` is a `torch.nn.Module` or a function. Tensors, also inside lists and dicts, are the program's
    arguments; anything else reaches `model` as it is. The report's `outputs` are the result's tensors.
    """
    leaves, tree = pytree.tree_flatten((args, kwargs))
    tensors = [leaf.detach() for leaf in leaves if isinstance(leaf, torch.Tensor)]

    class OnTensors(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, *given: Any) -> list[Any]:
            remaining = iter(given)
            filled = [next(remaining) if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves]
            args, kwargs = pytree.tree_unflatten(filled, tree)
            with fx_traceback.preserve_node_meta(), _EveryFrame():
                results = pytree.tree_leaves(self.model(*args, **kwargs))
            return [result for result in results if isinstance(result, torch.Tensor)]

    # `torch.export` takes a tensor that is passed twice for one, and its errors are best left as they are.
    program = torch.export.export(OnTensors(), tuple(tensor.clone() for tensor in tensors))
    try:
        exported = fx.export_and_import(program, output_type="linalg-on-tensors")
    except (TorchMlirCompilerError, NotImplementedError) as error:
        raise UnsupportedError(f"torch-mlir cannot export this model: {gist(str(error))}") from error
    return with_sources(api.explain(from_mlir(exported, "<torch>"), *map(_to_array, tensors)))


def _to_array(tensor: Any) -> Array:
    tensor = tensor.cpu().resolve_conj().resolve_neg()
    narrow_float = getattr(ml_dtypes, str(tensor.dtype).removeprefix("torch."), None)
    if narrow_float is None:
        return tensor.numpy()  # type: ignore[no-any-return]
    bits: Array = tensor.view(torch.int16 if tensor.element_size() == 2 else torch.int8).numpy()
    return bits.view(narrow_float)
