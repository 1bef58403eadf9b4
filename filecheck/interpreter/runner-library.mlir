// REQUIRES: mlir-opt, mlir-runner
// DEFINE: %{mask} = sed -E 's/0x[0-9a-f]+/ADDRESS/'
// RUN: nanpass-opt %s -p nanpass-insert-checks,nanpass-lower \
// RUN:   | mlir-opt --convert-linalg-to-loops --expand-strided-metadata --lower-affine --convert-scf-to-cf \
// RUN:       --convert-to-llvm --reconcile-unrealized-casts \
// RUN:   | mlir-runner -e main -entry-point-result=void \
// RUN:       -shared-libs=%runner_libraries \
// RUN:   | %{mask} > %t.library
// RUN: %python -c 'import nanpass, sys; nanpass.run(nanpass.load(sys.argv[1]))' %s | %{mask} | diff - %t.library
// RUN: filecheck %s < %t.library

// The interpreter prints what MLIR's runner library does, but for the addresses.
// CHECK: [1.10156, 2]
func.func private @printMemrefF32(memref<*xf32>)
func.func private @printMemrefC32(memref<*xcomplex<f32>>)
func.func private @printMemrefI8(memref<*xi8>) attributes {llvm.emit_c_interface}
func.func private @printMemrefBF16(memref<*xbf16>) attributes {llvm.emit_c_interface}
func.func private @printMemrefShapeF32(memref<*xf32>) attributes {llvm.emit_c_interface}
func.func private @printMemref1dF32(memref<?xf32>) attributes {llvm.emit_c_interface}
func.func private @printF32(f32)
func.func private @printF64(f64)
func.func private @printNewline()
memref.global @a : memref<2x2x3xf32> = dense<[[[1.0,2.5,1.0e20],[0x7FC00000,0xFFC00000,0xFF800000]],[[0.1234567,-0.0,3.0],[4.0,5.0,6.0]]]>
memref.global @s : memref<f32> = dense<2.0>
memref.global @b : memref<2xi8> = dense<[65, 66]>
memref.global @h : memref<2xbf16> = dense<[1.1, 2.0]>
memref.global @c : memref<2xcomplex<f32>> = dense<[(1.0,2.5), (3.0,-4.0)]>
func.func @main() {
  %a = memref.get_global @a : memref<2x2x3xf32>
  %u = memref.cast %a : memref<2x2x3xf32> to memref<*xf32>
  call @printMemrefF32(%u) : (memref<*xf32>) -> ()
  call @printMemrefShapeF32(%u) : (memref<*xf32>) -> ()
  %v = memref.subview %a[1,0,1][1,2,2][1,1,1] : memref<2x2x3xf32> to memref<2x2xf32, strided<[3,1], offset: 7>>
  %vu = memref.cast %v : memref<2x2xf32, strided<[3,1], offset: 7>> to memref<*xf32>
  call @printMemrefF32(%vu) : (memref<*xf32>) -> ()
  %s = memref.get_global @s : memref<f32>
  %su = memref.cast %s : memref<f32> to memref<*xf32>
  call @printMemrefF32(%su) : (memref<*xf32>) -> ()
  %b = memref.get_global @b : memref<2xi8>
  %bu = memref.cast %b : memref<2xi8> to memref<*xi8>
  call @printMemrefI8(%bu) : (memref<*xi8>) -> ()
  %h = memref.get_global @h : memref<2xbf16>
  %hu = memref.cast %h : memref<2xbf16> to memref<*xbf16>
  call @printMemrefBF16(%hu) : (memref<*xbf16>) -> ()
  %c = memref.get_global @c : memref<2xcomplex<f32>>
  %cu = memref.cast %c : memref<2xcomplex<f32>> to memref<*xcomplex<f32>>
  call @printMemrefC32(%cu) : (memref<*xcomplex<f32>>) -> ()
  %f = memref.collapse_shape %a [[0,1,2]] : memref<2x2x3xf32> into memref<12xf32>
  %fd = memref.cast %f : memref<12xf32> to memref<?xf32>
  call @printMemref1dF32(%fd) : (memref<?xf32>) -> ()
  %n = arith.constant 0xFFC00000 : f32
  call @printF32(%n) : (f32) -> ()
  %d = arith.constant 0.123456789 : f64
  call @printF64(%d) : (f64) -> ()
  call @printNewline() : () -> ()
  return
}
