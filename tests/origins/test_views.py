"""`memref.view`: values and marks pass through bytes that several views share."""

import numpy as np
import pytest

import nanpass
from nanpass.errors import ProgramError
from nanpass.reader import parse


def function(body, result):
    return parse(f"""func.func @main(%x: f32) -> {result} {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c4 = arith.constant 4 : index
      %c8 = arith.constant 8 : index
      %pool = memref.alloc() : memref<12xi8>
      %a = memref.view %pool[%c0][] : memref<12xi8> to memref<2xf32>
      %b = memref.view %pool[%c4][%c1] : memref<12xi8> to memref<?x2xf32>
      %y = math.log %x : f32
      memref.store %y, %a[%c1] : memref<2xf32>
      {body}
      return %r : {result}
    }}""")


def summary(module, x):
    return [(f.severity, f.op, f.value) for f in nanpass.explain(module, np.float32(x)).findings]


SHARED = "%r = memref.load %b[%c0, %c0] : memref<?x2xf32>"


def test_two_views_share_their_bytes():
    module = function(SHARED, "f32")
    assert nanpass.run(module, np.float32(4)) == (np.log(np.float32(4)),)
    assert summary(module, 4) == []
    assert summary(module, -1) == [("error", "math.log", "nan")]


def test_bytes_are_read_in_the_type_of_the_view():
    module = function("%r = memref.view %pool[%c4][] : memref<12xi8> to memref<2xi16>", "memref<2xi16>")
    assert nanpass.run(module, np.float32(0))[0].tobytes() == np.float32(-np.inf).tobytes()
    assert summary(module, 0) == [("warning", "math.log", "-inf")]


def test_a_nan_that_another_view_overwrites_is_dropped():
    module = function("memref.store %x, %b[%c0, %c0] : memref<?x2xf32>\n" + SHARED, "f32")
    assert summary(module, -1) == [("note", "math.log", "nan")]


def test_bytes_that_no_view_has_written_are_undefined():
    module = function("%r = memref.load %b[%c0, %c1] : memref<?x2xf32>", "f32")
    (finding,) = nanpass.explain(module, np.float32(4)).findings
    assert (finding.op, finding.value, finding.index) == ("memref.alloc", "undefined", (8,))


def test_a_view_past_the_end_is_refused():
    module = function("%r = memref.view %pool[%c8][] : memref<12xi8> to memref<2xf32>", "memref<2xf32>")
    with pytest.raises(ProgramError, match="from byte 8 up to 16, is out of bounds for 12 bytes"):
        nanpass.run(module, np.float32(1))


def test_a_nan_among_the_given_bytes_comes_from_the_op_that_reads_it():
    module = parse("""func.func @main(%bytes: memref<8xi8>) -> f32 {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %floats = memref.view %bytes[%c0][] : memref<8xi8> to memref<2xf32>
      %r = memref.load %floats[%c1] : memref<2xf32>
      return %r : f32
    }""")
    (finding,) = nanpass.explain(module, np.array([1, np.nan], np.float32).view(np.int8)).findings
    assert (finding.severity, finding.op, finding.value) == ("error", "memref.load", "nan")
