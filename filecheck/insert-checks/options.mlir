// RUN: nanpass-opt %s -p 'nanpass-insert-checks{enabled=false}' | filecheck %s --check-prefix OFF
// RUN: nanpass-opt %s -p 'nanpass-insert-checks{nan-only=true}' | filecheck %s --check-prefix NAN
// RUN: nanpass-opt %s -p 'nanpass-insert-checks{include=math skip="math.l*"}' | filecheck %s --check-prefix SOME
// RUN: nanpass-opt %s -p 'nanpass-insert-checks{include="math.epx"}' 2>&1 | filecheck %s --check-prefix TYPO

// OFF-NOT: nanpass.check

// NAN: nanpass.check %exp, "{{.*}}" nan_only reads

// SOME-LABEL: @main
// SOME-NEXT: math.exp
// SOME-NEXT: nanpass.check %exp
// SOME-NOT: nanpass.check

// TYPO: warning: `include=math.epx` matches no op; did you mean `math.exp`?
func.func @main(%x: f32) -> f32 {
  %exp = math.exp %x : f32
  %log = math.log %exp : f32
  %sum = arith.addf %log, %x : f32
  return %sum : f32
}
