"""Every use of PyTorch's private API, so that a new release can break only this file."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from types import CodeType
from typing import Any, ParamSpec, Self, TypeVar

import torch
import torch._dynamo
from torch._decomp import decomposition_table
from torch.optim.optimizer import _global_optimizer_pre_hooks
from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode_stack

from nanpass.torch.cleanup import Override, cleans_up, defer

_P = ParamSpec("_P")
_R = TypeVar("_R")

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

    # PyTorch's own methods also set flags for the whole process, which two threads would leave set.
    def __enter__(self) -> Self:
        torch._C._push_on_torch_dispatch_stack(self)
        return self

    def __exit__(self, *_: object) -> None:
        torch._C._pop_torch_dispatch_stack(None)

    def turn_on(self) -> None:
        """Until the end of the innermost function that `cleans_up`."""
        others = functools.cache(lambda: [mode for mode in active_modes() if mode is not self])
        defer(lambda: _set_modes(others()))
        self.__enter__()


# Outermost first. Autograd hands them on to the threads on which it runs an accelerator's backward pass.
active_modes: Callable[[], list[Any]] = _get_current_dispatch_mode_stack


def _set_modes(modes: Sequence[Any]) -> None:
    while torch._C._len_torch_dispatch_stack():
        torch._C._pop_torch_dispatch_stack(None)
    for mode in modes:
        torch._C._push_on_torch_dispatch_stack(mode)


EAGER_STANCE = Override(
    lambda: torch._dynamo.eval_frame._stance,
    functools.partial(setattr, torch._dynamo.eval_frame, "_stance"),
    lambda usual: type(usual)("force_eager"),
)


def before_optimizer_steps(hook: Callable[..., None]) -> None:
    """`register_optimizer_step_pre_hook`, until the end of the innermost function that `cleans_up`."""
    defer(_global_optimizer_pre_hooks.pop, hook, None)
    _global_optimizer_pre_hooks[hook] = hook


def is_transformed() -> bool:
    """Whether the caller runs under `torch.func.grad`, `torch.vmap` or their like."""
    return bool(torch._C._are_functorch_transforms_active())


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
    key = torch._C.DispatchKey.CompositeImplicitAutograd
    if schema(overload) is None or not has_kernel(overload, key.name):
        return None
    own = ("CPU", "CUDA", "XPU", "MPS", "CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional")
    if any(has_kernel(overload, backend) for backend in own):
        return None
    return lambda *args, **kwargs: overload._op_dk(key, *args, **kwargs)


def has_kernel(overload: Any, key: str) -> bool:
    """Whether one is registered for this very dispatch key."""
    name = overload.name()
    return bool(
        torch._C._dispatch_has_kernel(name) and torch._C._dispatch_has_kernel_for_dispatch_key(name, key)
    )


@cleans_up
def counting_writes(overload: Any, *args: Any, **kwargs: Any) -> Any:
    """Calls an operator that leaves it to the ops inside it to bump versions. Under a mode they would not."""
    _exclude([torch._C.DispatchKey.ADInplaceOrView], False)
    return overload(*args, **kwargs)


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


def tensors_on(storage: Any) -> int:
    """How many tensors keep the storage alive."""
    return int(torch._C._storage_Use_Count(storage._cdata)) - 1  # the Python object is one of its users


def references_from_cpp(tensor: Any) -> int:
    """How many of the references that Python counts to the object only stand for C++ holding the tensor."""
    tensor._fix_weakref()  # up to 2.9, this takes that one away
    return int(_CPP_COUNTS and tensor._use_count() > 1)


_CPP_COUNTS = torch.__version__ >= "2.10.0a0"
# A node of a `torch.autograd.Function`, which is also its `ctx`.
PYTHON_NODE: type = torch._C._FunctionBase


def nodes_after(node: Any) -> list[Any]:
    try:
        return [following for following, _ in node.next_functions]
    except RuntimeError:  # a `ctx` that has outlived its graph
        return []


def saved_by(node: Any) -> Iterator[tuple[Any, Any]]:
    """What the node keeps for its derivative, each with the hook that unpacks it. No hook is called.

    The hook is None for a plain tensor. What cannot be seen is given as `NotImplemented`.
    """
    if type(node).__name__ in ("CopySlices", "CppFunction"):
        yield NotImplemented, None
    for name in _saved_attributes(node.__class__):
        with suppress(RuntimeError):  # a backward pass has freed it
            saved = getattr(node, name)
            for each in filter(None, saved if isinstance(saved, tuple) else [saved]):
                yield getattr(each, "data", NotImplemented), getattr(each, "unpack_hook", None)  # not in 2.8


@functools.lru_cache(1024)
def _saved_attributes(kind: Any) -> list[str]:
    return [name for name in dir(kind) if name.startswith("_raw_saved_")]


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


_KEYS = torch._C.DispatchKey.__members__
_AUTOCAST = [key for name, key in _KEYS.items() if name.startswith("Autocast")]
_TRANSFORMS = [
    key for name, key in _KEYS.items() if name.startswith(("FuncTorchDynamicLayer", "PreDispatch"))
]


def unobserved(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """For nanpass's own tensor work: no mode, subclass, autocast or autograd sees or changes it."""

    @functools.wraps(function)
    def call(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        defer(_set_modes, active_modes())
        _set_modes(())
        defer(torch._C._set_torch_function_state, torch._C._get_torch_function_state())
        torch._C._set_torch_function_state(torch._C._TorchFunctionState.ALL_DISABLED)
        _exclude([*_AUTOCAST, *_TRANSFORMS])
        _set_grad_mode(False)
        return function(*args, **kwargs)

    return cleans_up(call)


@cleans_up
def call_plainly(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Without autocast, and with gradients on: only then does an RNN kernel give its workspace."""
    _exclude(_AUTOCAST)
    _set_grad_mode(True)
    return function(*args, **kwargs)


def _exclude(keys: Sequence[Any], is_excluded: bool = True) -> None:
    for key in keys:
        if torch._C._dispatch_tls_is_dispatch_key_excluded(key) != is_excluded:
            defer(torch._C._dispatch_tls_set_dispatch_key_excluded, key, not is_excluded)
            torch._C._dispatch_tls_set_dispatch_key_excluded(key, is_excluded)


def _set_grad_mode(is_on: bool) -> None:
    defer(torch._C._set_grad_enabled, torch.is_grad_enabled())
    torch._C._set_grad_enabled(is_on)
