"""Whatever a public function of `jax.lax` or `jax.scipy.special` lowers to, the interpreter can run it."""

import inspect
import warnings

import numpy as np
import pytest
from stablehlo.against_xla import assert_function_agrees, jax

from nanpass.interpreter.entry import find_entry
from nanpass.interpreter.program import Program
from nanpass.reader import from_mlir

jnp, lax, special = jax.numpy, jax.lax, jax.scipy.special
P = jax.sharding.PartitionSpec
MATRIX = np.ones((2, 2), np.float32)

# These give shapes or types, and lower to nothing.
NOT_OPS = """
    broadcast_shapes conv_dimension_numbers conv_general_permutations conv_general_shape_tuple
    conv_shape_tuple conv_transpose_shape_tuple dtype padtype_to_pads reduce_window_shape_tuple
"""
# JAX cannot lower these for a CPU, or XLA cannot compile them there.
NOT_ON_A_CPU = "dot_general_ext pbroadcast precv psend psum_scatter_start ragged_all_to_all"

DOT = (((1,), (0,)), ((), ()))
GATHER = lax.GatherDimensionNumbers((1,), (0,), (0,))
SCATTER = lax.ScatterDimensionNumbers((1,), (0,), (0,))
ROWS, SIZES = np.int32([[1], [0]]), np.int32([1, 1])


def image(x):
    return x[None, None]


def on_one_device(body):
    mesh = jax.sharding.Mesh(jax.devices()[:1], ["i"])
    return lambda f, x: jax.shard_map(
        lambda x: body(f, x), mesh=mesh, in_specs=P("i"), out_specs=P("i"), check_vma=False
    )(x)


# How to call a function `f` that takes more than arrays, given a matrix `x`. A tuple follows `x`.
CALLS = {
    "approx_max_k approx_min_k top_k integer_pow collapse index_in_dim dynamic_index_in_dim": (1,),
    "argmax argmin": (0, jnp.int32),
    "bitcast_convert_type convert_element_type": (jnp.int32,),
    "broadcast expand_dims rev reduce_max reduce_min reduce_prod reduce_sum": ((1,),),
    "block_slice": ((1, 2), (1, 0)),
    "block_update": (MATRIX[:1], (1, 0)),
    "nd_loop": lambda f, x: f((2, 2), lambda row, column, carry: carry + row, x),
    "broadcast_in_dim": ((2, 2, 3), (0, 1)),
    "broadcast_to_rank full_like multigammaln": (3,),
    "dynamic_slice slice": ((0, 0), (1, 1)),
    "dynamic_slice_in_dim slice_in_dim": (0, 1),
    "dynamic_update_slice": (MATRIX, (0, 0)),
    "dynamic_update_slice_in_dim": (MATRIX, 0, 0),
    "dynamic_update_index_in_dim": (MATRIX[0], 0, 0),
    "dot_general": (MATRIX, DOT),
    "fft": ("RFFT", (2,)),
    "gather": (ROWS, GATHER, (1, 2)),
    "index_take": ((SIZES,), (0,)),
    "pad": (0.0, [(1, 1, 1)] * 2),
    "reduce": (0.0, jnp.hypot, (0,)),
    "reduce_precision": (5, 10),
    "reduce_window": (0.0, jnp.hypot, (2, 1)),
    "reshape": ((4,),),
    "scatter scatter_add scatter_max scatter_min scatter_mul scatter_sub": (ROWS, MATRIX, SCATTER),
    "split tile": ((1, 1),),
    "transpose": ((1, 0),),
    "zeta random_gamma_grad": (MATRIX,),
    "cholesky_update householder_product": (MATRIX[0],),
    "ormqr": (MATRIX[0], MATRIX),
    "scatter_apply": lambda f, x: f(x, ROWS, jnp.sin, SCATTER, update_shape=(2, 2)),
    "associative_scan": lambda f, x: f(jnp.add, x),
    "broadcasted_iota": lambda f, x: f(x.dtype, (2, 2), 0),
    "iota": lambda f, x: f(x.dtype, 2),
    "empty": lambda f, x: f((2,), x.dtype),
    "full": lambda f, x: f((2,), x[0, 0]),
    "composite": lambda f, x: f(jnp.sin, "my.sin")(x),
    "concatenate": lambda f, x: f([x, x], 0),
    "squeeze": lambda f, x: f(x[None], (0,)),
    "select_n": lambda f, x: f(x.astype(int), x, x, x),
    "reduce_and reduce_or reduce_xor": lambda f, x: f(x > 0, (0,)),
    "cond": lambda f, x: f(x[0, 0] > 0, jnp.sin, jnp.cos, x),
    "switch": lambda f, x: f(x[0, 0].astype(int), [jnp.sin, jnp.cos, jnp.tan], x),
    "fori_loop": lambda f, x: f(0, 3, lambda i, y: y * i, x),
    "while_loop": lambda f, x: f(lambda y: y.sum() < 9, jnp.exp, x),
    "scan": lambda f, x: f(lambda total, row: (total + row, total), x[0], x),
    "map": lambda f, x: f(jnp.sin, x),
    "platform_dependent": lambda f, x: f(x, cpu=jnp.sin, default=jnp.cos),
    "custom_linear_solve": lambda f, x: f(lambda y: x @ y, x, lambda _, y: y),
    "custom_root": lambda f, x: f(jnp.sin, x, lambda _, y: y, lambda _, y: y),
    "conv conv_general_dilated": lambda f, x: f(image(x), image(x), (1, 1), "SAME"),
    "conv_transpose": lambda f, x: f(x[None], image(x).reshape(1, 2, 2), (2,), "SAME"),
    "conv_with_general_padding": lambda f, x: f(image(x), image(x), (1, 1), [(1, 1)] * 2, (2, 2), None),
    "conv_general_dilated_patches": lambda f, x: f(image(x), (2, 2), (1, 1), "SAME"),
    "conv_general_dilated_local": lambda f, x: f(image(x), image(x), (1, 1), "SAME", (1, 1)),
    "ragged_dot": lambda f, x: f(x, jnp.stack([x, x]), SIZES),
    "ragged_dot_general": lambda f, x: f(
        x, jnp.stack([x, x]), SIZES, lax.RaggedDotDimensionNumbers((((1,), (1,)), ((), ())), [0], [0])
    ),
    "rng_bit_generator": lambda f, x: f(x.ravel().astype(np.uint32), (3,)),
    "rng_uniform": lambda f, x: f(x[0, 0], x[1, 1], (3,)),
    "lu_pivots_to_permutation": lambda f, x: f(x.astype(np.int32), 2),
    "tridiagonal_solve": lambda f, x: f(x[0], x[0], x[0], x),
    "bernoulli": lambda f, x: f(6),
    "bessel_jn": lambda f, x: f(x, v=2),
    "iv jn kn yn": lambda f, x: f(2, x),
    "sph_harm_y": lambda f, x: f(SIZES, SIZES, x[0], x[0], n_max=1),
    "with_sharding_constraint": lambda f, x: f(x, jax.sharding.SingleDeviceSharding(jax.devices()[0])),
    "all_gather pmax pmean pmin psum": on_one_device(lambda f, x: f(x, "i")),
    "axis_index axis_size": on_one_device(lambda f, x: x + f("i")),
    "all_to_all": on_one_device(lambda f, x: f(x, "i", 0, 1, tiled=True)),
    "psum_scatter": on_one_device(lambda f, x: f(x, "i", tiled=True)),
    "pswapaxes": on_one_device(lambda f, x: f(x[None], "i", 0)),
    "ppermute": on_one_device(lambda f, x: f(x, "i", [(0, 0)])),
    "pshuffle": on_one_device(lambda f, x: f(x, "i", [0])),
    "pcast": on_one_device(lambda f, x: f(x, "i", to="varying")),
}
CALLS = {name: call for names, call in CALLS.items() for name in names.split()}


def public_functions():
    left_out = (NOT_OPS + NOT_ON_A_CPU).split()
    for module in (lax, lax.linalg, special):
        for name, function in vars(module).items():
            is_function = inspect.isroutine(function) or hasattr(function, "__wrapped__")
            if is_function and not inspect.isclass(function) and name[0] != "_" and name not in left_out:
                yield pytest.param(name, function, id=f"{module.__name__}.{name}")


def ways_to_call(name, function):
    """Each is a function of one array, with that array."""
    call = CALLS.get(name)
    if call is not None:
        yield (lambda x: function(x, *call) if isinstance(call, tuple) else call(function, x)), MATRIX
    parameters = inspect.signature(function).parameters.values()
    count = sum(each.default is each.empty and each.kind < each.VAR_POSITIONAL for each in parameters)
    for array in (MATRIX, MATRIX.astype(np.complex64), MATRIX.astype(np.int32), MATRIX[0]):
        yield (lambda x: function(*[x] * count)), array


@pytest.mark.parametrize(("name", "function"), list(public_functions()))
def test_each_op_has_a_row(name, function):
    modules, refusals = [], []
    for call, array in ways_to_call(name, function):
        if not modules or array.dtype.kind == "c":  # complex numbers often take another route
            try:
                with warnings.catch_warnings(action="ignore"):
                    modules.append(jax.jit(call).lower(array).compiler_ir())
            except Exception as error:  # JAX refuses arguments with errors of every class
                refusals.append(error)
    assert modules, f"add a way to call `{name}` to CALLS: {refusals[0]!r}"
    for module in modules:
        Program(find_entry(from_mlir(module)))  # prepares every op, and refuses one that it cannot run


EDGES = np.float32([0, -0.0, 1, -1, -2, 0.5, -2.5, 30, 200, -200, 1e-30, 3e38, np.inf, -np.inf, np.nan])


@pytest.mark.parametrize("name", ["exp2", "log2", "lgamma", "digamma", "erf_inv"])
def test_functions_whose_lowering_differs_between_releases_agree_with_xla(name):
    if hasattr(lax, name):
        assert_function_agrees(getattr(lax, name), EDGES)
