// RUN: nanpass-opt %s -p 'nanpass-widen{at="math.exq","net.py:9","math.sqrt"}' -o /dev/null 2>&1 | filecheck %s --check-prefix IDLE
// RUN: nanpass-opt %s -p nanpass-widen -o /dev/null 2>&1 | filecheck %s
// RUN: not nanpass-opt %s -p 'nanpass-widen{to=f16}' 2>&1 | filecheck %s --check-prefix TYPE

// IDLE: warning: `at=math.exq` matches no op; did you mean `math.exp`?
// IDLE: warning: `at=net.py:9` matches no op
// IDLE: warning: `at=math.sqrt` has no op that computes in a type narrower than f32; try to=f64

// CHECK: warning: arith.bitcast at {{.*}}: not widened: what this op does depends on its type
// CHECK: warning: my.op at {{.*}}: not widened: nanpass does not know this op in another type
// CHECK: warning: memref.store at {{.*}}: not widened: a memref keeps its element type
// CHECK: warning: nanpass.cast at {{.*}}: not widened: a cast that saturates

// TYPE: the option to of nanpass-widen is f32 or f64, not 'f16'
func.func @main(%x: f16, %y: f32, %m: memref<f16>) {
  %e = math.exp %x : f16
  %r = math.sqrt %y : f32
  %bits = arith.bitcast %e : f16 to i16
  %other = "my.op"(%e) : (f16) -> f16
  memref.store %e, %m[] : memref<f16>
  %small = nanpass.cast %y, saturate : (f32) -> f8E4M3FN
  return
}
