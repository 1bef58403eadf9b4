"""Every use of PyTorch's private API, so that a new release can break only this file."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import CodeType
from typing import Any

import torch
import torch._dynamo
from torch._decomp import decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

# Its frame has the module as `self`.
MODULE_CALL: CodeType = torch.nn.Module._wrapped_call_impl.__code__
# The frames inside it are those of the backward pass.
RUN_BACKWARD: CodeType = torch.autograd.graph._engine_run_backward.__code__

# The node whose derivative is being computed, or None.
running_node: Callable[[], Any] = torch._C._current_autograd_node
# Autograd numbers its nodes. An op's node is made just before the op runs.
next_node_number: Callable[[], int] = torch._C._autograd._get_sequence_nr

_QUANTIZED = {torch.qint8: torch.int8, torch.quint8: torch.uint8, torch.qint32: torch.int32}


class DispatchMode(TorchDispatchMode):
    """Sees each operator call, below autograd and autocast."""

    supports_higher_order_operators = True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # a wrapper at every call; nothing is compiled while a run is recorded


def node_number(node: Any) -> int:
    return int(node._sequence_nr())


def schema(overload: Any) -> Any:
    """None for a higher-order operator, such as `cond`."""
    return getattr(overload, "_schema", None)


def find_overload(name: str, overload: str) -> Any:
    """None unless it is one of the dispatcher's ATen operators. TorchScript's own ones can write files."""
    found = getattr(getattr(torch.ops.aten, name, None), overload, None)
    is_operator = isinstance(found, torch._ops.OpOverload) and torch._C._dispatch_has_kernel(found.name())
    return found if is_operator else None


def composite_kernel(overload: Any) -> Callable[..., Any] | None:
    """The kernel of an op that only calls other ops. Autograd runs it, unless inference mode is on."""
    if schema(overload) is None or not torch._C._dispatch_has_kernel(overload.name()):
        return None
    has, key = torch._C._dispatch_has_kernel_for_dispatch_key, torch._C.DispatchKey.CompositeImplicitAutograd
    own = ("CPU", "CUDA", "XPU", "MPS", "CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional")
    if not has(overload.name(), key) or any(has(overload.name(), backend) for backend in own):
        return None
    return lambda *args, **kwargs: overload._op_dk(key, *args, **kwargs)


def primitive_kernel(overload: Any) -> Callable[..., Any] | None:
    """What an op of `torch.ops.prims`, in which decompositions are written, does in ATen's terms."""
    return getattr(overload, "impl_aten", None)


def decomposition(overload: Any) -> Callable[..., Any] | None:
    return decomposition_table.get(overload)  # type: ignore[no-any-return]


def dispatches_itself(kind: type) -> bool:
    """Whether tensors of this class turn each op into ops on other tensors, as `DTensor` does."""
    return getattr(kind, "__torch_dispatch__") is not torch.Tensor.__torch_dispatch__  # noqa: B009


def holds_data(tensor: Any) -> bool:
    return not (tensor.is_meta or tensor._is_zerotensor())


def stored_values(tensor: Any) -> Any:
    """The plain tensor that holds the elements of a sparse, nested, quantized or complex32 one."""
    if tensor.dtype == torch.complex32 and tensor.layout == torch.strided:
        return torch.view_as_real(tensor.conj() if tensor.is_conj() else tensor)
    if tensor.is_quantized and tensor.dtype in _QUANTIZED:
        integers = torch.empty(0, dtype=_QUANTIZED[tensor.dtype], device=tensor.device)
        return integers.set_(tensor.untyped_storage(), tensor.storage_offset(), tensor.shape, tensor.stride())
    if tensor.is_sparse:
        return tensor._values()
    is_compressed = tensor.layout in (torch.sparse_csr, torch.sparse_csc, torch.sparse_bsr, torch.sparse_bsc)
    return tensor.values() if is_compressed or tensor.is_nested else None


def base_of(tensor: Any) -> Any:
    """The tensor that this one is a view of, or else itself."""
    return tensor if tensor._base is None else tensor._base


def negated(tensor: Any) -> Any:
    """A view that reads each element with the other sign."""
    return torch._neg_view(tensor)


def version_of(tensor: Any) -> int | None:
    """How often autograd has seen the tensor written."""
    return None if tensor.is_inference() else int(tensor._version)


def set_version(tensor: Any, version: int) -> None:
    torch._C._autograd._unsafe_set_version_counter((tensor,), (version,))


def tensor_tables(module: Any) -> tuple[dict[str, Any], ...]:
    """The dicts in which a module keeps its own parameters and buffers."""
    return module._parameters, module._buffers


def is_compile_wrapper(code: CodeType) -> bool:
    return code.co_name == "compile_wrapper" and code.co_filename == torch._dynamo.eval_frame.__file__


def is_plumbing(code: CodeType) -> bool:
    """Whether the frame only passes a call on, and so says nothing in a report."""
    return code.co_filename in _PLUMBING


_PLUMBING = frozenset(
    module.__file__
    for module in (
        torch._compile,
        torch._dynamo.eval_frame,
        torch._dynamo.external_utils,
        torch._ops,
        torch._tensor,
        torch.autograd,
        torch.autograd.function,
        torch.autograd.graph,
        torch.nn.modules.container,
        torch.nn.modules.module,
        torch.utils._contextlib,
    )
)


@contextmanager
def unobserved() -> Iterator[None]:
    """For nanpass's own tensor work: no mode, subclass, autocast or autograd sees or changes it."""
    with (
        _disable_current_modes(),
        torch._C.DisableTorchFunction(),
        torch._C._DisableAutocast(),
        torch._C._DisableFuncTorch(),
        torch.no_grad(),
    ):
        yield


def call_plainly(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Without autocast, and with gradients on: only then does an RNN kernel give its workspace."""
    with torch._C._DisableAutocast():
        was_on = torch.is_grad_enabled()
        torch._C._set_grad_enabled(True)
        try:
            return function(*args, **kwargs)
        finally:
            torch._C._set_grad_enabled(was_on)
