"""The ops that the passes must recognise, in the dialects that the interpreter cannot run."""

from nanpass.interpreter.rows import declared
from nanpass.ir.predicates import emitc_predicate, hlo_predicate, predicate_of, the_predicate
from nanpass.semantics.arithmetic import MULTIPLY, SUBTRACT
from nanpass.semantics.classification import IS_FINITE, IS_NAN
from nanpass.semantics.facts import always

_ORDERS = {"LessThan": "lt", "GreaterThan": "gt", "LessThanEqual": "le", "GreaterThanEqual": "ge"}
_RELATIONS = {"Equal": "eq", "NotEqual": "ne", **_ORDERS}
_LLVM_FOLDS = "fadd fmul fmax fmin fmaximum fminimum add mul and or xor smax smin umax umin"

# For each row, the ops that have it.
_OPS = (
    (declared(branches=True), "llvm.br llvm.cond_br llvm.switch"),
    (declared(callee="callee", may_call_indirectly=True), "llvm.call"),
    (declared(callee="callee"), "spirv.FunctionCall emitc.call emitc.call_opaque"),
    (declared(callee="intrin"), "llvm.call_intrinsic"),
    (declared(is_kernel=True), "omp.target acc.parallel acc.kernels acc.serial stream.executable"),
    (declared(allocates_on_device=True), "gpu.alloc"),
    (declared(masked_load=True), "llvm.intr.masked.load llvm.intr.masked.expandload llvm.intr.masked.gather"),
    (
        declared(masked_store=0),
        "llvm.intr.masked.store llvm.intr.masked.compressstore llvm.intr.masked.scatter",
    ),
    *((declared(reduces=True), f"llvm.intr.vector.reduce.{fold}") for fold in _LLVM_FOLDS.split()),
    (declared(constant="value"), "mhlo.constant llvm.mlir.constant emitc.constant spirv.Constant"),
    (declared(clamps=True), "mhlo.clamp"),
    (declared(selects=True), "mhlo.select llvm.select spirv.Select emitc.conditional"),
    (declared(SUBTRACT), "llvm.fsub spirv.FSub emitc.sub"),
    (declared(MULTIPLY), "llvm.fmul spirv.FMul emitc.mul"),
    (declared(predicate=predicate_of), "llvm.fcmp"),
    (declared(predicate=hlo_predicate), "mhlo.compare"),
    (declared(predicate=emitc_predicate), "emitc.cmp"),
    (declared(predicate=the_predicate("ord")), "spirv.Ordered"),
    (declared(predicate=the_predicate("uno")), "spirv.Unordered"),
    *((declared(predicate=the_predicate(f"o{it}")), f"spirv.FOrd{word}") for word, it in _RELATIONS.items()),
    *(
        (declared(predicate=the_predicate(f"u{it}")), f"spirv.FUnord{word}")
        for word, it in _RELATIONS.items()
    ),
    (declared(IS_NAN, tests_bad=always), "spirv.IsNan"),
    (declared(IS_FINITE, tests_bad=always), "mhlo.is_finite spirv.IsFinite"),
    (declared(tests_bad=always), "llvm.intr.is.fpclass spirv.IsInf spirv.IsNormal"),
    (declared(reinterprets=True), "llvm.bitcast spirv.Bitcast"),
    (declared(masks_bits=True), "llvm.and llvm.shl llvm.lshr"),
    (declared(masks_bits=True), "spirv.BitwiseAnd spirv.ShiftLeftLogical spirv.ShiftRightLogical"),
    (declared(compares_integers=True), "llvm.icmp spirv.IEqual spirv.INotEqual"),
    *((declared(compares_integers=True), f"spirv.S{word} spirv.U{word}") for word in _ORDERS),
)
ROWS = {name: row for row, names in _OPS for name in names.split()}
