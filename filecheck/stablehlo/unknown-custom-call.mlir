// RUN: not nanpass-run %s 2>&1 | filecheck %s

// CHECK: stablehlo.custom_call at net.py:3:7
// CHECK-SAME: the custom call `cu_threefry2x32_ffi` is not supported
func.func @main() -> tensor<2xui32> {
  %bits = "stablehlo.custom_call"() <{call_target_name = "cu_threefry2x32_ffi"}> : () -> tensor<2xui32> loc("net.py":3:7)
  return %bits : tensor<2xui32>
}
