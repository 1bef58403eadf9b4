"""A check after every op of the transformer, on XLA, beside `checkify`."""

from collections.abc import Iterator
from typing import Any

import jax
from jax.experimental import checkify
from jax.extend.backend import get_compile_options
from jax.interpreters import mlir
from jaxlib.mlir import ir
from jaxlib.xla_client import DeviceList
from xdsl.context import Context

from benchmarks import transformer
from benchmarks.harness import Result, compare
from nanpass.reader import from_mlir, to_text
from nanpass.transforms.insert_checks import InsertChecksPass
from nanpass.transforms.lower import LowerPass


def with_nanpass(arguments: Any) -> Any:
    """Everything from tracing on, as for the peer."""
    jax.clear_caches()
    module = from_mlir(jax.jit(transformer.step).lower(*arguments).compiler_ir())
    InsertChecksPass().apply(Context(), module)
    LowerPass().apply(Context(), module)
    device, options = jax.devices()[0], get_compile_options(num_replicas=1, num_partitions=1)
    with mlir.make_ir_context():
        return device.client.compile_and_load(
            ir.Module.parse(to_text(module)), DeviceList((device,)), options
        )


def with_checkify(arguments: Any) -> Any:
    jax.clear_caches()
    return jax.jit(checkify.checkify(transformer.step, checkify.float_checks)).lower(*arguments).compile()


def results() -> Iterator[Result]:
    arguments = jax.device_put(transformer.arguments())
    leaves, ours, theirs = jax.tree.leaves(arguments), with_nanpass(arguments), with_checkify(arguments)
    yield compare(
        "A check after every op, on XLA: a step",
        "`checkify`",
        lambda: jax.block_until_ready(ours.execute(leaves)),
        lambda: jax.block_until_ready(theirs(*arguments)),
        target=1,
    )
    yield compare(
        "A check after every op, on XLA: tracing and compiling",
        "`checkify`",
        lambda: with_nanpass(arguments),
        lambda: with_checkify(arguments),
        target=1,
        rounds=3,
        warm_up=False,
    )
