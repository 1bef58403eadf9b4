"""Every use of Triton's private API."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from functools import cache
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import triton
from triton._C.libtriton import ir, passes
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime import jit
from triton.runtime.autotuner import Autotuner
from triton.runtime.interpreter import GridExecutor

from nanpass.triton_bindings import generic_form

RUNTIME_FOLDER = triton.runtime.__path__[0]
# TTIR is the same for all targets. They only differ in what they refuse, and here nothing should be.
_TARGET = GPUTarget("cuda", 90, 32)
_FP8 = ("fp8e4nv", "fp8e5", "fp8e4b8", "fp8e5b16")
_binders: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()


@cache
def _backend() -> Any:
    return make_backend(_TARGET)


class Argument(NamedTuple):
    name: str
    value: Any
    pads_with_nan: bool = False


class Binding(NamedTuple):
    """A launch's arguments, as Triton specialises them."""

    kernel: Any
    named: Mapping[str, Any]
    types: Sequence[Any]
    is_debug: bool

    @staticmethod
    def of(kernel: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> "Binding":
        if (binder := _binders.get(kernel.fn)) is None:
            binder = jit.create_function_from_signature(kernel.signature, kernel.params, _backend())
            _binders[kernel.fn] = binder
        named, specialisation, _ = binder(*args, **kwargs)
        is_debug = bool(kwargs.get("debug", kernel.debug) or triton.knobs.runtime.debug)
        return Binding(kernel, named, [type_ for type_, _ in specialisation], is_debug)

    def _leaves(self) -> Iterator[tuple[tuple[int, ...], str, Any]]:
        """The path, type and value of each argument, and of each part of a tuple."""

        def leaves(path: tuple[int, ...], types: Sequence[Any], values: Any) -> Iterator[Any]:
            for at, (type_, value) in enumerate(zip(types, values)):
                is_tuple = isinstance(type_, tuple)
                yield from leaves((*path, at), type_, value) if is_tuple else [((*path, at), type_, value)]

        return leaves((), self.types, self.named.values())

    def _constants(self) -> dict[tuple[int, ...], Any]:
        return {path: value for path, type_, value in self._leaves() if type_ == "constexpr"}

    def key(self) -> str:
        """Launches of one function have the same TTIR if they have the same key."""
        source = self.kernel.cache_key
        used = [scope.get(name) for (name, _), (_, scope) in self.kernel.used_global_vals.items()]
        constants = {path: getattr(it, "cache_key", it) for path, it in self._constants().items()}
        return repr((source, used, self.types, constants, self.is_debug))

    def arguments(self) -> Iterator[Argument]:
        """Those that the TTIR has."""
        names = [*self.named]
        for (first, *inner), type_, value in self._leaves():
            name = names[first] + "".join(f"[{at}]" for at in inner)
            if type_.startswith("tensordesc"):
                yield Argument(name, _unwrapped(value.base), getattr(value, "padding", None) == "nan")
                yield from (Argument(name, number) for number in (*value.shape, *value.strides))
            elif type_ != "constexpr":
                yield Argument(name, _unwrapped(value))

    def ttir(self) -> str:
        """In generic form. Equal ops are not merged, so each keeps its own line."""
        backend, context = _backend(), ir.context()
        asked = {"debug": self.is_debug, "sanitize_overflow": self.is_debug, "supported_fp8_dtypes": _FP8}
        options = backend.parse_options(asked | {"enable_fp_fusion": False})
        ir.load_dialects(context)
        backend.load_dialects(context)
        helpers = backend.get_codegen_implementation(options) | {"min_dot_size": lambda *_: (1, 1, 1)}
        source = ASTSource(self.kernel, dict(zip(self.named, self.types)), self._constants())
        target = [_TARGET] * ("target" in source.make_ir.__code__.co_varnames)  # since Triton 3.5
        module = source.make_ir(*target, options, helpers, backend.get_module_map(), context)
        manager = ir.pass_manager(context)
        passes.common.add_inliner(manager)
        passes.common.add_canonicalizer(manager)
        passes.common.add_symbol_dce(manager)
        manager.run(module, *["nanpass"] * (_release() >= (3, 6)))
        return generic_form(module, context)


def _release() -> tuple[int, ...]:
    return tuple(map(int, triton.__version__.split(".")[:2]))


def _unwrapped(value: Any) -> Any:
    return value.base if isinstance(value, jit.TensorWrapper) else value


def tensors_in(args: Sequence[Any]) -> Iterator[Any]:
    """What a kernel gets an address of."""
    for value in args:
        if isinstance(value, tuple):
            yield from tensors_in(value)
        elif hasattr(value, "block_shape") or isinstance(value, jit.TensorWrapper):
            yield from tensors_in([value.base])
        elif hasattr(value, "data_ptr"):
            yield value


def run_untuned(run: Callable[..., Any], tuner: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """With the first configuration that compiles. Nothing was timed, so the tuner must not remember it."""
    stand_in = copy(tuner)
    stand_in.nargs = dict(zip(tuner.arg_names, args))
    configs = stand_in.prune_configs(kwargs) if len(tuner.configs) > 1 else tuner.configs
    for config in configs:
        stand_in.configs, tuner.best_config = [config], config
        try:
            return run(stand_in, *args, **kwargs)
        except CompileTimeAssertionFailure:
            if config is configs[-1]:
                raise


# The methods that a recording wraps.
LAUNCH, TUNE, TIME = (jit.JITFunction, "run"), (Autotuner, "run"), (Autotuner, "_bench")
INTERPRET = GridExecutor, "__call__"
