// RUN: nanpass-opt %s -p nanpass-insert-checks | xdsl-opt -p cse,canonicalize,dce | filecheck %s

// CHECK-LABEL: @unused
// CHECK: %log = math.log
// CHECK-NEXT: nanpass.check %log, "math.log
// CHECK-NEXT: nanpass.check %log, "same"
// CHECK-NEXT: nanpass.check %log, "same"
func.func @unused(%x: f32) {
  %log = math.log %x : f32
  nanpass.check %log, "same" : f32
  nanpass.check %log, "same" : f32
  return
}
