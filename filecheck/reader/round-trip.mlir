// RUN: nanpass-opt %s | nanpass-opt | filecheck %s
// RUN: nanpass-opt %s --print-op-generic | filecheck %s --check-prefix=GENERIC

// An op is printed in the form in which it was read.
// CHECK-LABEL: func.func @mask
// CHECK-NEXT: %[[MASK:.*]] = arith.constant dense<0xFF800000> : tensor<2xf32> loc(#[[RANGE:loc[0-9]*]])
// CHECK-NEXT: "other.use"(%[[MASK]]) {zeros = dense<[0.000000e+00, -0.000000e+00]> : tensor<2xf16>}
// CHECK: #[[RANGE]] = loc("net.py":3:4 to :19)
// GENERIC: "arith.constant"() <{value = dense<0xFF800000> : tensor<2xf32>}>
func.func @mask() {
  %mask = arith.constant dense<0xFF800000> : tensor<2xf32> loc(#later)
  "other.use"(%mask) {zeros = dense<[0.0, -0.0]> : tensor<2xf16>} : (tensor<2xf32>) -> ()
  return
}
#later = loc("net.py":3:4 to :19)
