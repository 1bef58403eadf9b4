"""What MLIR leaves undefined about memory ends a run with an error that names the op."""

import numpy as np
import pytest

import nanpass

START = """
memref.global "private" constant @table : memref<4xf32> = dense<1.0>
func.func private @scratch(%x: f32) -> memref<4xf32> {
  %local = memref.alloca() : memref<4xf32>
  linalg.fill ins(%x : f32) outs(%local : memref<4xf32>)
  return %local : memref<4xf32>
}
func.func @main(%in: memref<4xf32> {bufferization.writable = false}, %out: memref<4xf32>) -> memref<4xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  %x = arith.constant 5.0 : f32
  %true = arith.constant true
  %new = memref.alloc() : memref<4xf32>
  memref.copy %in, %new : memref<4xf32> to memref<4xf32>
"""
FREE = "memref.dealloc %new : memref<4xf32>\n"
VIEW = "%view = memref.subview %new[1] [2] [1] : memref<4xf32> to memref<2xf32, strided<[1], offset: 1>>\n"
FILL = "linalg.fill ins(%x : f32) outs({} : memref<4xf32>)\n"
TABLE = "%table = memref.get_global @table : memref<4xf32>\n"
LOOPS = {
    "scf.parallel": "scf.parallel (%i) = (%c0) to (%c4) step (%c1) {{\n{}\n}}",
    "scf.forall": "scf.forall (%i) in (4) {{\n{}\n}}",
    "affine.parallel": "affine.parallel (%i) = (0) to (4) {{\n{}\n}}",
}


def explained(body, result="%out"):
    module = nanpass.parse(f"{START}{body}\nreturn {result} : memref<4xf32>\n}}")
    return nanpass.explain(module, np.float32([1, 2, 3, 4]), np.zeros(4, np.float32))


@pytest.mark.parametrize(
    ("body", "op", "says"),
    [
        (FREE + "%y = memref.load %new[%c0] : memref<4xf32>", "memref.load", "has already freed"),
        (FREE + FILL.format("%new"), "linalg.fill", "has already freed"),
        (
            VIEW + FREE + "memref.store %x, %view[%c0] : memref<2xf32, strided<[1], offset: 1>>",
            "memref.store",
            "writes to memory that memref.dealloc at",
        ),
        (FREE + FREE, "memref.dealloc", "frees memory that memref.dealloc at"),
        (
            "bufferization.dealloc (%new : memref<4xf32>) if (%true)\n" + FREE,
            "memref.dealloc",
            "already freed",
        ),
        (
            "%more = memref.realloc %new : memref<4xf32> to memref<8xf32>\n" + FREE,
            "memref.dealloc",
            "memref.realloc at",
        ),
        (
            "%s = func.call @scratch(%x) : (f32) -> memref<4xf32>\n%y = memref.load %s[%c0] : memref<4xf32>",
            "memref.load",
            "`alloca`",
        ),
        (
            "%s = memref.alloca() : memref<4xf32>\nmemref.dealloc %s : memref<4xf32>",
            "memref.dealloc",
            "stack",
        ),
        (TABLE + FILL.format("%table"), "linalg.fill", "the constant global @table"),
        (TABLE + "memref.dealloc %table : memref<4xf32>", "memref.dealloc", "frees the global"),
        (FILL.format("%in"), "linalg.fill", "argument 0, which is not writable"),
    ],
)
def test_the_op_at_fault_is_named(body, op, says):
    report = explained(body)
    assert report.fails() and str(report.failure).startswith(op) and says in str(report.failure)


@pytest.mark.parametrize(("body", "result"), [(FREE, "%new"), ("%s = memref.alloca() : memref<4xf32>", "%s")])
def test_memory_that_is_gone_cannot_be_returned(body, result):
    assert "it returns memory that" in str(explained(body, result).failure)


def test_what_is_retained_is_not_freed():
    body = "%kept = bufferization.dealloc (%new : memref<4xf32>) if (%true) retain (%new : memref<4xf32>)"
    assert explained(body, "%new").outputs[0].tolist() == [1, 2, 3, 4]


LOAD, LOAD_FIRST = (f"%y = memref.load {it} : memref<4xf32>\n" for it in ("%in[%i]", "%new[%c0]"))
DEPENDENT = {
    "reads an element that iteration 0 has written": "%y = memref.load %new[%c0] : memref<4xf32>\n"
    "%z = arith.addf %y, %x : f32\nmemref.store %z, %new[%c0] : memref<4xf32>",
    "writes an element that iteration 0 has read": "%y = memref.load %new[%c1] : memref<4xf32>\n"
    "memref.store %x, %new[%i] : memref<4xf32>",
    "has written too": LOAD + "memref.store %y, %new[%c0] : memref<4xf32>",
}
INDEPENDENT = [
    LOAD_FIRST + "memref.store %y, %out[%i] : memref<4xf32>",
    LOAD + "%old = memref.atomic_rmw addf %y, %out[%c0] : (f32, memref<4xf32>) -> f32",
    "memref.store %x, %out[%c0] : memref<4xf32>",  # the same number each time
    LOAD + "%own = memref.alloca() : memref<f32>\nmemref.store %y, %own[] : memref<f32>",
    TABLE + "%y = memref.load %table[%i] : memref<4xf32>",
]


@pytest.mark.parametrize("loop", LOOPS)
def test_iterations_of_a_parallel_loop_may_not_depend_on_each_other(loop):
    for says, body in DEPENDENT.items():
        failure = str(explained(LOOPS[loop].format(body)).failure)
        assert f"the iterations of {loop} at" in failure and says in failure
    assert not any(explained(LOOPS[loop].format(body)).fails() for body in INDEPENDENT)


def test_a_memref_of_vectors():
    module = nanpass.parse("""func.func @main(%v: vector<2x3xf32>, %row: vector<3xf32>) -> vector<2x3xf32> {
      %c1 = arith.constant 1 : index
      %whole = memref.alloca() : memref<vector<2x3xf32>>
      memref.store %v, %whole[] : memref<vector<2x3xf32>>
      %rows = vector.type_cast %whole : memref<vector<2x3xf32>> to memref<2xvector<3xf32>>
      %first = affine.load %rows[0] : memref<2xvector<3xf32>>
      %sum = arith.addf %first, %row : vector<3xf32>
      memref.store %sum, %rows[%c1] : memref<2xvector<3xf32>>
      %result = memref.load %whole[] : memref<vector<2x3xf32>>
      return %result : vector<2x3xf32>
    }""")
    v = np.arange(6, dtype=np.float32).reshape(2, 3)
    assert nanpass.run(module, v, np.float32([10, 20, 30]))[0].tolist() == [[0, 1, 2], [10, 21, 32]]
