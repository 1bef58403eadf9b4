"""What a compiler does to a linalg program on its way down: fusing, tiling, vectorising, bufferising."""

from tempfile import NamedTemporaryFile

from llvm_tools import BUFFERIZE, FROM_TOSA, mlir_opt
from xdsl.dialects.builtin import IntegerAttr, i1, i64

from nanpass.ir.attributes import decoded
from nanpass.ir.ops import loop_nest_body, op_name, walk
from nanpass.ir.types import element_type, shape_of
from nanpass.reader import parse, to_text

_KEEP = "--mlir-print-debuginfo"
_ANY = "!transform.any_op"
_MOST_LOOPS = 7
_PATTERNS = (
    "lower_masked_transfers",
    "transfer_permutation_patterns",
    "lower_multi_reduction",
    "lower_masks",
)


def _transform(text, steps):
    script = f"""
    module attributes {{transform.with_named_sequence}} {{
      transform.named_sequence @__transform_main(%root: {_ANY}) {{
        {steps}
        transform.yield
      }}
    }}"""
    with NamedTemporaryFile("w", suffix=".mlir") as library:
        library.write(script)
        library.flush()
        preload = f"--transform-preload-library=transform-library-paths={library.name}"
        text = mlir_opt(text, preload, "--transform-interpreter", "--cse", _KEEP)
    # MLIR 22's canonicaliser puts a second op into a `vector.mask`, and then refuses it.
    return text if "vector.mask" in text else mlir_opt(text, "--canonicalize", _KEEP)


def _loop_count(op):
    maps = decoded(op, "indexing_maps", None) or decoded(op, "linalg.memoized_indexing_maps", None)
    return maps[0].num_dims if maps else len(shape_of(op.operands[-1].type))


def _can_be_scheduled(op):
    # A vector of i1 is stored as bits and a memref of i1 is read as bytes, so MLIR gets those wrong.
    on_truths = any(element_type(type_) == i1 for type_ in op.operand_types)
    return loop_nest_body(op) and not (on_truths or "conv" in op_name(op) or "pooling" in op_name(op))


def _on_each_nest(text, steps):
    """Runs `steps(tile sizes)` on each linalg op that allows it. The sizes divide few shapes evenly."""
    module = parse(text)
    for op in walk(module):
        if _can_be_scheduled(op):
            op.attributes["loops"] = IntegerAttr(_loop_count(op), i64)
    script = "".join(
        f"""
        %nests{count} = transform.structured.match attributes {{loops = {count}}} in %root : ({_ANY})
            -> {_ANY}
        transform.foreach %nests{count} : {_ANY} {{
        ^bb0(%each: {_ANY}):
          transform.sequence %each : {_ANY} failures(suppress) {{
          ^bb1(%op: {_ANY}):
            {steps([*[1] * count, 3, 5][-count:])}
          }}
        }}"""
        for count in range(1, _MOST_LOOPS)
    )
    return _transform(to_text(module, locations=True), script)


def _tile(sizes):
    types = ", ".join([_ANY] * (len(sizes) + 1))
    tile = f"transform.structured.tile_using_for %op tile_sizes {sizes}"
    return f"%tile, %loops:{len(sizes)} = {tile} : ({_ANY}) -> ({types})"


def to_linalg(text):
    return mlir_opt(text, FROM_TOSA, _KEEP) if "tosa." in text else text


def fused(text):
    return mlir_opt(text, "--linalg-fuse-elementwise-ops", "--canonicalize", _KEEP)


def tiled(text):
    return _on_each_nest(text, _tile)


def vectorised(text):
    """Tiles, with a mask on those at the edge."""
    return _on_each_nest(
        text,
        lambda sizes: f"{_tile(sizes)}\ntransform.structured.vectorize %tile vector_sizes {sizes} : {_ANY}",
    )


def padded(text):
    """Tiles, and pads those at the edge to the full size."""

    def steps(sizes):
        axes = list(range(len(sizes)))
        pad = f"transform.structured.pad %tile pad_to_multiple_of {sizes} {{padding_dimensions = {axes}}}"
        return f"{_tile(sizes)}\n%padded:3 = {pad} : ({_ANY}) -> ({_ANY}, {_ANY}, {_ANY})"

    return _on_each_nest(text, steps)


def promoted(text):
    """Copies the tiles of each bufferised matmul into buffers of bytes, through `memref.view`."""
    return _transform(
        text,
        f"""%tiles = transform.structured.match ops{{["linalg.matmul"]}} in %root : ({_ANY}) -> {_ANY}
        %promoted = transform.structured.promote %tiles : ({_ANY}) -> {_ANY}""",
    )


def bufferised(text):
    return mlir_opt(text, *BUFFERIZE, "--cse", _KEEP)


def without_masks(text):
    """What `llvm_tools` needs before it can compile masked vectors."""
    if "vector.mask" not in text:
        return text
    patterns = "\n".join(f"transform.apply_patterns.vector.{name}" for name in _PATTERNS)
    return _transform(
        text,
        f"""%functions = transform.structured.match ops{{["func.func"]}} in %root : ({_ANY}) -> {_ANY}
        transform.apply_patterns to %functions {{ {patterns} }} : {_ANY}""",
    )


def without_packs(text):
    pack, unpack = (f'!transform.op<"linalg.{name}">' for name in ("pack", "unpack"))
    return _transform(
        text,
        f"""%packs = transform.structured.match ops{{["linalg.pack"]}} in %root : ({_ANY}) -> {pack}
        transform.foreach %packs : {pack} {{
        ^bb0(%op: {pack}):
          %parts:3 = transform.structured.lower_pack %op : ({pack})
              -> (!transform.op<"tensor.pad">, !transform.op<"tensor.expand_shape">,
                  !transform.op<"linalg.transpose">)
        }}
        %unpacks = transform.structured.match ops{{["linalg.unpack"]}} in %root : ({_ANY}) -> {unpack}
        transform.foreach %unpacks : {unpack} {{
        ^bb0(%op: {unpack}):
          %parts:4 = transform.structured.lower_unpack %op : ({unpack})
              -> (!transform.op<"tensor.empty">, !transform.op<"linalg.transpose">,
                  !transform.op<"tensor.collapse_shape">, !transform.op<"tensor.extract_slice">)
        }}""",
    )
