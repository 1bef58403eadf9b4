// REQUIRES: mlir-reader
// RUN: nanpass-run %s | filecheck %s

ml_program.global private mutable @count(dense<200> : tensor<ui8>) : tensor<ui8>

func.func @main() {
  %start = ml_program.global_load @count : tensor<ui8>
  %signless = builtin.unrealized_conversion_cast %start : tensor<ui8> to tensor<i8>
  %doubled = arith.addi %signless, %signless : tensor<i8>
  %unsigned = builtin.unrealized_conversion_cast %doubled : tensor<i8> to tensor<ui8>
  ml_program.global_store @count = %unsigned : tensor<ui8>
  %stored = ml_program.global_load @count : tensor<ui8>
  %buffer = bufferization.to_buffer %stored : tensor<ui8> to memref<ui8>
  %clone = bufferization.clone %buffer : memref<ui8> to memref<ui8>
  bufferization.materialize_in_destination %start in writable %buffer : (tensor<ui8>, memref<ui8>) -> ()

  // CHECK: 144
  %wrapped = memref.load %clone[] : memref<ui8>
  vector.print %wrapped : ui8
  // CHECK-NEXT: 200
  %restored = bufferization.to_tensor %buffer : memref<ui8> to tensor<ui8>
  %first = tensor.extract %restored[] : tensor<ui8>
  vector.print %first : ui8
  return
}
