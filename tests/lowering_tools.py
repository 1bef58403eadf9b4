"""What the tests of `nanpass-lower` share. Their reference is a run of the checks before lowering."""

import llvm_tools
import numpy as np
from support import need_module
from xdsl.context import Context

from nanpass.errors import ProgramError
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.run import Run
from nanpass.reader import from_mlir, load, parse, to_text
from nanpass.status import decode_status
from nanpass.transforms.insert_checks import InsertChecksPass
from nanpass.transforms.lower import LowerPass


def checked(module, **options):
    module = parse(module) if isinstance(module, str) else module
    InsertChecksPass(**options).apply(Context(), module)
    return module


def lowered(module, mode="auto"):
    module = parse(module) if isinstance(module, str) else module.clone()
    LowerPass(mode).apply(Context(), module)
    module.verify()
    assert "nanpass." not in to_text(module, locations=False)
    return module


def sample(folder):
    """The model with checks, and its inputs."""
    return checked(load(folder / "model.mlir")), arrays_of(folder / "inputs.npz", "arg")


def arrays_of(path, prefix):
    with np.load(path) as file:
        return [file[f"{prefix}{position}"] for position in range(len(file))]


def exported(function, *arguments):
    return from_mlir(need_module("jax").jit(function).lower(*arguments).compiler_ir())


def failures_before_lowering(module, *arrays):
    """The results, and the first failure of each check, in the order in which they happen."""
    failures = {}

    class Recorder(Machine):
        def fail_check(self, error, value):
            failures.setdefault(self.step.op, error)

    results = Recorder(Run(module, arrays)).execute()
    return results, list(failures.values())


def assert_same_as_checks(module, arrays, *runs, tolerance=0):
    """Each of `runs` gives the module's values in status mode, and flags just the checks that fail."""
    expected, failures = failures_before_lowering(module, *arrays)
    module = lowered(module, "status")
    for run in runs:
        *results, status = run(module, *arrays)
        for result, reference in zip(results, expected, strict=True):
            np.testing.assert_allclose(result, reference, rtol=tolerance, atol=tolerance)
        status = decode_status(module, status)
        assert sorted(failure.label for failure in status.failures) == sorted(f.label for f in failures)
        assert bool(status) == bool(failures)
        if failures:
            assert status.first.label == failures[0].label and failures[0].kind in status.first.kinds
    return failures


def compile_on_xla(module, devices=1):
    """With XLA's own client, which knows nothing of nanpass."""
    jax = need_module("jax")
    from jax.extend.backend import get_compile_options
    from jax.interpreters import mlir
    from jaxlib.mlir import ir
    from jaxlib.xla_client import DeviceList

    used = tuple(jax.devices()[:devices])
    options = get_compile_options(num_replicas=1, num_partitions=devices, device_assignment=np.array([used]))
    options.executable_build_options.use_shardy_partitioner = True
    with mlir.make_ir_context():
        return used[0].client.compile_and_load(ir.Module.parse(to_text(module)), DeviceList(used), options)


def on_xla(module, *arrays):
    jax = need_module("jax")
    with jax.enable_x64():
        return [np.asarray(result) for result in compile_on_xla(module).execute(jax.device_put(list(arrays)))]


def on_iree(module, *arrays):
    need_module("iree.compiler")
    from nanpass.backends.iree import execute
    from nanpass.backends.jobs import Job

    return execute(Job(to_text(module), "main", arrays)).results


def message_of(run, module, *arrays):
    try:
        run(module, *arrays)
    except llvm_tools.Aborted as aborted:
        return aborted.output.removesuffix("\n")
    except ProgramError as error:
        return str(error)
    return None
