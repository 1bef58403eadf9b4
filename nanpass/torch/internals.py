"""Every use of PyTorch's private API, so that a new release can break only this file."""

import functools
import gc
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from traceback import walk_stack
from types import CodeType
from typing import Any, NamedTuple, ParamSpec, Self, TypeVar

import torch
import torch._dynamo
import torch._functorch.aot_autograd
from torch._decomp import decomposition_table
from torch._inductor.output_code import CompiledFxGraph
from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks
from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode_stack

from nanpass.torch.cleanup import Override, cleans_up, defer, wrapping

_P = ParamSpec("_P")
_R = TypeVar("_R")

# Its frame has the module as `self`.
MODULE_CALL: CodeType = torch.nn.Module._wrapped_call_impl.__code__
# The frames inside it are those of the backward pass.
RUN_BACKWARD: CodeType = torch.autograd.graph._engine_run_backward.__code__
# It asks for ones like the tensor whose `backward` was called.
MAKE_GRADIENTS: CodeType = torch.autograd._make_grads.__code__
# It calls an optimizer's hooks and its `step`.
OPTIMIZER_STEP: CodeType = torch.optim.Optimizer.profile_hook_step(lambda: None).__code__

# The node whose derivative is being computed, or None.
running_node: Callable[[], Any] = torch._C._current_autograd_node
# Tells one backward pass from another.
running_pass: Callable[[], int] = torch._C._current_graph_task_id
# Autograd numbers its nodes. An op's node is made just before the op runs.
next_node_number: Callable[[], int] = torch._C._autograd._get_sequence_nr

_QUANTIZED = {torch.qint8: torch.int8, torch.quint8: torch.uint8, torch.qint32: torch.int32}


def never_compiled(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """`torch.compile` passes over the function and all that it calls, at no cost for each call."""
    frames = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
    return function


class DispatchMode(TorchDispatchMode):
    """Sees each operator call, below autograd and autocast."""

    supports_higher_order_operators = True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # that would be a wrapper at every call

    def __init_subclass__(cls) -> None:
        never_compiled(cls.__torch_dispatch__)

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True  # or `torch.compile` would leave the code as it is

    # PyTorch's own methods also set flags for the whole process, which two threads would leave set.
    def __enter__(self) -> Self:
        torch._C._push_on_torch_dispatch_stack(self)
        return self

    def __exit__(self, *_: object) -> None:
        torch._C._pop_torch_dispatch_stack(None)

    def turn_on(self) -> None:
        """Until the end of the innermost function that `cleans_up`."""
        others = functools.cache(lambda: [mode for mode in active_modes() if mode is not self])
        defer(lambda: set_modes(others()))
        self.__enter__()

    def turn_off(self) -> None:
        """Until the end of the innermost function that `cleans_up`."""
        defer(set_modes, active_modes())
        set_modes([mode for mode in active_modes() if mode is not self])


# Outermost first. Autograd hands them on to the threads on which it runs an accelerator's backward pass.
active_modes: Callable[[], list[Any]] = _get_current_dispatch_mode_stack


def set_modes(modes: Sequence[Any]) -> None:
    while torch._C._len_torch_dispatch_stack():
        torch._C._pop_torch_dispatch_stack(None)
    for mode in modes:
        torch._C._push_on_torch_dispatch_stack(mode)


def is_tracing() -> bool:
    """Whether the ops are a compiler's, or only tell shapes, as those of a `DTensor` may."""
    if torch._C._len_torch_dispatch_stack() and any(map(torch._C._get_dispatch_mode, _TRACING_MODES)):
        return True
    return _COMPILER.__dict__.get("tracing_context") is not None


_COMPILER = torch._guards._TLS
_TRACING_MODES = list(torch._C._TorchDispatchModeKey.__members__.values())

# Before PyTorch 2.10, a mode makes `torch.compile` start again at each call, and at last give up.
COMPILES_UNDER_MODES = hasattr(torch._C._dynamo.guards, "set_is_in_mode_without_ignore_compile_internals")


def before_compiled_functions(hook: Callable[[], None]) -> Override:
    def wrap(usual: Callable[[Any], Any]) -> Callable[[Any], Any]:
        def callback_from_stance(callback: Any) -> Any:
            if callback := usual(callback):
                hook()
            return callback

        return callback_from_stance

    return wrapping(torch._dynamo.eval_frame, "_callback_from_stance", wrap)


def around_inductor_calls(call: Callable[[Callable[[list[Any]], Any], Any, list[Any]], Any]) -> Override:
    """`call` is given what runs the compiled graph, the graph, and a list of its inputs."""

    def wrap(usual: Callable[..., Any]) -> Callable[..., Any]:
        return never_compiled(lambda graph, inputs: call(functools.partial(usual, graph), graph, inputs))

    return wrapping(CompiledFxGraph, "__call__", wrap)


class InductorGraph(NamedTuple):
    """What Inductor keeps of a graph, also of one that it took from its cache."""

    text: str
    constants: Mapping[str, Any]
    mutated: Sequence[int]
    """The positions of the inputs that it writes."""
    is_backward: bool
    has_own_memory: bool
    """A CUDA graph's next call overwrites what its last one gave."""

    @staticmethod
    def of(graph: Any) -> "InductorGraph":
        return InductorGraph(
            graph.inductor_post_grad_graph_str,
            graph.constants,
            [*graph.mutated_input_idxs],
            bool(graph.fx_kwargs.get("is_backward")),
            graph.cudagraph_info is not None,
        )


def compile_with_inductor(function: Callable[..., Any], inputs: Sequence[Any]) -> Callable[..., Any]:
    """For a function of ATen's operators."""
    from torch.fx.experimental.proxy_tensor import make_fx

    with torch.inference_mode(False), torch.no_grad():
        graph = make_fx(function, tracing_mode="fake", _allow_non_fake_inputs=True)(*inputs)
        graph.graph.eliminate_dead_code()
        graph.recompile()
        return torch._inductor.compile(graph, list(inputs))  # type: ignore[no-any-return]


def graph_modules() -> list[Any]:
    """Every graph that `torch.compile` has traced, and that is still in use. This is slow."""
    return [each for each in gc.get_objects() if issubclass(type(each), torch.fx.GraphModule)]


def running_traced_graph() -> tuple[Any, Any]:
    """Dynamo's graph of the compiled code that is being called, and autograd's node for it, if any."""
    node = None
    for frame, _ in walk_stack(sys._getframe()):
        if frame.f_code.co_filename.startswith(_PLUMBING_FOLDERS[0]):
            node = frame.f_locals.get("ctx", node)
        elif frame.f_code.co_filename == torch._dynamo.eval_frame.__file__:
            graph = getattr(getattr(frame.f_locals.get("fn"), "named_parameters", None), "__self__", None)
            if isinstance(graph, torch.fx.GraphModule) or frame.f_code.co_name == "compile_wrapper":
                return graph if isinstance(graph, torch.fx.GraphModule) else None, node
    return None, node


def place_of(node: Any) -> tuple[str, int, str] | None:
    """The file, line and code by which a graph's text would give the node."""
    place = torch.fx.graph._parse_stack_trace(node.stack_trace)
    return place and (place.file, int(place.lineno), place.code)


def node_at(graph: Any, line: int) -> Any:
    """The node that a line of the graph's `forward` stands for, if any."""
    first = type(graph).forward.__code__.co_firstlineno
    position = (graph._lineno_map or {}).get(line - first)
    return None if position is None else list(graph.graph.nodes)[position]


def optimizer_hooks(before: Callable[..., Any], after: Callable[..., None]) -> Override:
    """As `register_optimizer_step_pre_hook` and `register_optimizer_step_post_hook`."""

    def set_(is_on: bool) -> None:
        for hooks, hook in ((_global_optimizer_pre_hooks, before), (_global_optimizer_post_hooks, after)):
            if is_on:
                hooks[_OWN_HOOK] = hook
            else:
                hooks.pop(_OWN_HOOK, None)

    return Override(lambda: _OWN_HOOK in _global_optimizer_pre_hooks, set_, lambda _: True)


_OWN_HOOK = -1  # PyTorch counts its own from 0


def when_optimizer_raises(hook: Callable[[], None]) -> Override:
    """It calls no hook then, but it does leave the profiler's range."""

    def wrap(usual: Callable[..., Any]) -> Callable[..., Any]:
        def leave(profiled: Any, kind: Any, *details: Any) -> Any:
            if kind is not None and profiled.name.startswith("Optimizer.step#"):
                hook()
            return usual(profiled, kind, *details)

        return leave

    return wrapping(torch.autograd.profiler.record_function, "__exit__", wrap)


def has_step_hooks(optimizer: Any) -> bool:
    others = (_global_optimizer_pre_hooks.keys() | _global_optimizer_post_hooks.keys()) - {_OWN_HOOK}
    return bool(others or optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks)


def scale_of(scaler: Any) -> Any:
    """As a tensor. `get_scale` would wait for the device."""
    return scaler._scale


def forget_step(scaler: Any, optimizer: Any) -> None:
    """Leaves a `GradScaler` whose `step` has raised ready for the next one."""
    scaler._per_optimizer_states.clear()
    for name in ("grad_scale", "found_inf"):
        vars(optimizer).pop(name, None)


def process_group(argument: Any) -> Any:
    """The one that an argument of a collective stands for."""
    if isinstance(argument, str):
        return torch.distributed.distributed_c10d._resolve_process_group(argument)
    is_boxed = isinstance(argument, torch.ScriptObject)
    return torch.distributed.ProcessGroup.unbox(argument) if is_boxed else argument


def live_groups() -> Mapping[Any, str]:
    """The process groups that have not been destroyed, with their names."""
    return torch.distributed.distributed_c10d._world.pg_names  # type: ignore[no-any-return]


def default_store() -> Any:
    return torch.distributed.distributed_c10d._get_default_store()


def device_for(group: Any) -> Any:
    """The one on which the group's collectives take their tensors."""
    return torch.distributed.distributed_c10d._get_object_coll_device(group)


def has_uneven_inputs(module: Any) -> bool:
    """Whether a `DistributedDataParallel` runs under `Join`, which mirrors its collectives and no others."""
    return bool(module._join_config.enable)


def is_transformed() -> bool:
    """Whether the caller runs under `torch.func.grad`, `torch.vmap` or their like."""
    return bool(torch._C._are_functorch_transforms_active())


def node_number(node: Any) -> int:
    return int(node._sequence_nr())


def schema(overload: Any) -> Any:
    """None for a higher-order operator, such as `cond`."""
    return getattr(overload, "_schema", None)


def callable_of(overload: Any) -> Callable[..., Any]:
    """The same, without a frame of Python."""
    return overload._op if type(overload) is torch._ops.OpOverload else overload  # type: ignore[no-any-return]


def find_overload(name: str, overload: str) -> Any:
    """None unless it is one of the dispatcher's ATen operators. TorchScript's own ones can write files."""
    found = getattr(getattr(torch.ops.aten, name, None), overload, None)
    is_operator = isinstance(found, torch._ops.OpOverload) and torch._C._dispatch_has_kernel(found.name())
    return found if is_operator else None


def composite_kernel(overload: Any) -> Callable[..., Any] | None:
    """The kernel of an op that only calls other ops. Autograd runs it, unless inference mode is on."""
    key = torch._C.DispatchKey.CompositeImplicitAutograd
    if schema(overload) is not None and overload.namespace == "fsdp":  # one writes more than its schema says
        return functools.partial(_kernel_in_python, overload)
    if schema(overload) is None or not has_kernel(overload, key.name):
        return None
    own = ("CPU", "CUDA", "XPU", "MPS", "CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional")
    if any(has_kernel(overload, backend) for backend in own):
        return None
    return lambda *args, **kwargs: overload._op_dk(key, *args, **kwargs)


def _kernel_in_python(overload: Any, *args: Any, **kwargs: Any) -> Any:
    """Its kernel is the same function on each device. The dispatcher would hand it back to the mode."""
    from torch.distributed.fsdp._fully_shard import _fsdp_collectives, _fsdp_param

    name = overload.name().partition("::")[2]
    kernels = vars(_fsdp_param) | vars(_fsdp_collectives)
    return (kernels.get(f"{name}_cuda") or kernels[name])(*args, **kwargs)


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


def inner_tensors(tensor: Any) -> list[Any]:
    """The plain tensors that hold its elements: itself, or for a `DTensor` this rank's shard."""
    if not dispatches_itself(type(tensor)):
        return [tensor]
    names = tensor.__tensor_flatten__()[0] if hasattr(tensor, "__tensor_flatten__") else ()
    parts = filter(torch.is_tensor, (getattr(tensor, name) for name in names))
    return [inner for part in parts for inner in inner_tensors(part)]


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


def all_leaves() -> list[Any]:
    """Every tensor that a backward pass can leave a gradient on. This is slow."""
    tensors = (each for each in gc.get_objects() if issubclass(type(each), torch.Tensor))
    with torch._C.DisableTorchFunction():
        return [
            it for it in tensors if is_defined(it) and it._base is None and it.is_leaf and it.requires_grad
        ]


def is_defined(tensor: Any) -> bool:
    """The garbage collector also lists objects whose tensor is gone."""
    try:
        return base_of(tensor).grad_fn is not NotImplemented
    except RuntimeError:
        return False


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


def flatten(tree: Any) -> tuple[list[Any], Callable[[list[Any]], Any]]:
    """The leaves of nested containers, and a function that puts others in their place."""
    leaves, structure = torch.utils._pytree.tree_flatten(tree)
    return leaves, lambda others: torch.utils._pytree.tree_unflatten(others, structure)


def device_generators() -> list[Any]:
    """The default generators of the accelerators that are in use."""
    modules = (getattr(torch, name, None) for name in ("cuda", "xpu"))
    found = [
        it for module in modules if module and module.is_initialized() for it in module.default_generators
    ]
    return found + ([torch.mps._get_default_mps_generator()] if torch.backends.mps.is_available() else [])


def awaits_first_call(module: Any) -> bool:
    return "_initialize_hook" in vars(module)


def tensor_tables(module: Any) -> tuple[dict[str, Any], ...]:
    """The dicts in which a module keeps its own parameters and buffers."""
    return module._parameters, module._buffers


def python_bodies(overload: Any) -> Mapping[str | None, Callable[..., Any]]:
    """Of a `torch.library.custom_op` or `triton_op`, by device type. None stands for any."""
    definition = torch._library.custom_ops.OPDEFS.get(getattr(overload, "_name", None))
    return {} if definition is None else definition._backend_fns  # type: ignore[no-any-return]


def is_plumbing(code: Any) -> bool:
    """Whether the frame only passes a call on, and so says nothing in a report."""
    return code.co_filename in _PLUMBING or code.co_filename.startswith(_PLUMBING_FOLDERS)


_PLUMBING_FOLDERS = (*torch._functorch._aot_autograd.__path__, "<frozen runpy>")


_PLUMBING = frozenset(
    module.__file__
    for module in (
        torch._compile,
        torch._dynamo.eval_frame,
        torch._dynamo.external_utils,
        torch._functorch.aot_autograd,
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
        defer(set_modes, active_modes())
        set_modes(())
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


def turn_off_libraries() -> None:
    """oneDNN and cuDNN, until the clean-up. The public flags may be frozen, or reset their neighbours."""
    for library in ("mkldnn", "cudnn"):
        switch = getattr(torch._C, f"_set_{library}_enabled")
        defer(switch, getattr(torch.backends, library).enabled)
        switch(False)
