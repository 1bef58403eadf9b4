// xDSL's convert-scf-to-cf does not lower scf.parallel, whose body must stay one block.
// REQUIRES: mlir-reader
// RUN: not nanpass-opt %s -p convert-scf-to-cf,cse 2>&1 | filecheck %s

// CHECK: error: convert-scf-to-cf left scf.parallel at {{.*}}:7:3 invalid
func.func @nested(%i: index, %c: i1) {
  scf.parallel (%j) = (%i) to (%i) step (%i) {
    scf.if %c {
      cf.assert %c, "kept"
    }
  }
  return
}
