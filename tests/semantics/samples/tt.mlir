"builtin.module"() ({
  "func.func"() <{sym_name = "shapes", function_type = (tensor<2x2xf32>, f32) -> (tensor<4xf32>, tensor<2x2xf32>, f32)}> ({
  ^bb0(%x: tensor<2x2xf32>, %s: f32):
    %row = "tt.splat"(%s) : (f32) -> tensor<2xf32>
    %one = "tt.splat"(%s) : (f32) -> tensor<1xf32>
    %back = "tt.unsplat"(%one) : (tensor<1xf32>) -> f32
    %column = "tt.expand_dims"(%row) <{axis = 1 : i32}> : (tensor<2xf32>) -> tensor<2x1xf32>
    %wide = "tt.broadcast"(%column) : (tensor<2x1xf32>) -> tensor<2x2xf32>
    %turned = "tt.trans"(%x) <{order = array<i32: 1, 0>}> : (tensor<2x2xf32>) -> tensor<2x2xf32>
    %halves:2 = "tt.split"(%turned) : (tensor<2x2xf32>) -> (tensor<2xf32>, tensor<2xf32>)
    %joined = "tt.join"(%halves#1, %row) : (tensor<2xf32>, tensor<2xf32>) -> tensor<2x2xf32>
    %flat = "tt.reshape"(%joined) : (tensor<2x2xf32>) -> tensor<4xf32>
    %both = "tt.cat"(%halves#0, %row) : (tensor<2xf32>, tensor<2xf32>) -> tensor<4xf32>
    %lanes = "tt.make_range"() <{start = 0 : i32, end = 4 : i32}> : () -> tensor<4xi32>
    %taken = "tt.gather"(%both, %lanes) <{axis = 0 : i32}> : (tensor<4xf32>, tensor<4xi32>) -> tensor<4xf32>
    %held = "tt.clampf"(%flat, %taken, %both) <{propagateNan = 0 : i32}> : (tensor<4xf32>, tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
    "func.return"(%held, %wide, %back) : (tensor<4xf32>, tensor<2x2xf32>, f32) -> ()
  }) : () -> ()
  "func.func"() <{sym_name = "computed", function_type = (tensor<2x2xf32>, tensor<2x2xf32>, i32) -> (tensor<2x2xf32>, tensor<2x2xf32>, i32)}> ({
  ^bb0(%x: tensor<2x2xf32>, %y: tensor<2x2xf32>, %n: i32):
    %dot = "tt.dot"(%x, %y, %x) : (tensor<2x2xf32>, tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xf32>
    %length = "tt.extern_elementwise"(%x, %y) <{symbol = "__nv_hypotf"}> : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xf32>
    %high = "tt.mulhiui"(%n, %n) : (i32, i32) -> i32
    "func.return"(%dot, %length, %high) : (tensor<2x2xf32>, tensor<2x2xf32>, i32) -> ()
  }) : () -> ()
  "func.func"() <{sym_name = "memory", function_type = (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xf32>}> ({
  ^bb0(%x: tensor<2x2xf32>, %y: tensor<2x2xf32>):
    %new = "triton.launch"(%x, %y) {callee = @copies, grid = array<i64: 1>} : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xf32>
    "func.return"(%new) : (tensor<2x2xf32>) -> ()
  }) : () -> ()
  "tt.func"() <{sym_name = "copies", sym_visibility = "private", function_type = (!tt.ptr<f32>, !tt.ptr<f32>) -> ()}> ({
  ^bb0(%x: !tt.ptr<f32>, %y: !tt.ptr<f32>):
    %zero = "tt.get_program_id"() <{axis = 0 : i32}> : () -> i32
    %one = "tt.get_num_programs"() <{axis = 0 : i32}> : () -> i32
    %two = "arith.constant"() <{value = 2 : i32}> : () -> i32
    %address = "tt.ptr_to_int"(%x) : (!tt.ptr<f32>) -> i64
    %same = "tt.int_to_ptr"(%address) : (i64) -> !tt.ptr<f32>
    %second = "tt.addptr"(%same, %one) : (!tt.ptr<f32>, i32) -> !tt.ptr<f32>
    %a = "tt.atomic_load"(%second) : (!tt.ptr<f32>) -> f32
    "tt.atomic_store"(%y, %a) : (!tt.ptr<f32>, f32) -> ()
    %first = "tt.make_tensor_ptr"(%x, %two, %one, %zero) : (!tt.ptr<f32>, i32, i32, i32) -> !tt.ptr<tensor<2xf32>>
    %next = "tt.advance"(%first, %one) : (!tt.ptr<tensor<2xf32>>, i32) -> !tt.ptr<tensor<2xf32>>
    %b = "tt.load"(%next) <{boundaryCheck = array<i32: 0>, padding = 1 : i32}> : (!tt.ptr<tensor<2xf32>>) -> tensor<2xf32>
    %target = "tt.make_tensor_ptr"(%y, %two, %two, %zero) : (!tt.ptr<f32>, i32, i32, i32) -> !tt.ptr<tensor<2xf32>>
    "tt.store"(%target, %b) : (!tt.ptr<tensor<2xf32>>, tensor<2xf32>) -> ()
    %rows = "tt.make_tensor_descriptor"(%y, %two, %two, %two, %one) : (!tt.ptr<f32>, i32, i32, i32, i32) -> !tt.tensordesc<1x2xf32>
    %c = "tt.descriptor_load"(%rows, %zero, %one) : (!tt.tensordesc<1x2xf32>, i32, i32) -> tensor<1x2xf32>
    "tt.descriptor_store"(%rows, %c, %one, %one) : (!tt.tensordesc<1x2xf32>, tensor<1x2xf32>, i32, i32) -> ()
    %picks = "tt.make_range"() <{start = 0 : i32, end = 2 : i32}> : () -> tensor<2xi32>
    %d = "tt.descriptor_gather"(%rows, %picks, %zero) : (!tt.tensordesc<1x2xf32>, tensor<2xi32>, i32) -> tensor<2x2xf32>
    "tt.descriptor_scatter"(%rows, %picks, %one, %d) : (!tt.tensordesc<1x2xf32>, tensor<2xi32>, i32, tensor<2x2xf32>) -> ()
    "tt.return"() : () -> ()
  }) : () -> ()
}) : () -> ()
