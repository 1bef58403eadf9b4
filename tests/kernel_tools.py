"""TTIR as Triton writes it, with no GPU."""

import triton
from triton._C.libtriton import ir
from triton.backends.compiler import GPUTarget
from triton.compiler import make_backend

HOPPER = GPUTarget("cuda", 90, 32)


def from_front_end(source):
    """Before any pass, and so with its calls."""
    backend, context = make_backend(HOPPER), ir.context()
    options = backend.parse_options({})
    ir.load_dialects(context)
    backend.load_dialects(context)
    helpers = backend.get_codegen_implementation(options)
    return str(source.make_ir(HOPPER, options, helpers, backend.get_module_map(), context))


def compiled(source):
    """The text of each stage. `source` may be the path of a file."""
    return triton.compile(source, target=HOPPER).asm
