//! `split`: takes packed block parameters apart.
//!
//! Two `f32` in an `i64`, or one under a tag, are unpacked and packed again on every iteration, and `retype`
//! cannot move half a parameter to a float register.
//!
//! ```text
//! block1(v1: i64):                         block1(v2: i32, v4: i32):
//!     v2 = ireduce.i32 v1                      ...
//!     v3 = ushr v1, 32              =>         jump block1(v5, v6)
//!     v4 = ireduce.i32 v3
//!     ...
//!     jump block1(pack of v5 and v6)
//! ```
//!
//! A half that is the same constant throughout gets no parameter. It is sound because the old parameter is
//! defined again as the pack of the new ones, and each edge passes the halves of what it passed before. It costs
//! a look at each use and input of the parameters that are unpacked.

mod webs;

use crate::analysis::halves::{Half, SIDES, Side, as_unpack, half};
use crate::host::Inspect;
use crate::ir::{Ir, Kind};
use crate::rule::Rule;
use crate::transform::remove_dead_code;
use crate::unit::Unit;
use cranelift_codegen::ir::{Inst, InstructionData, Opcode, Type, Value, types};
use smallvec::SmallVec;
use webs::Web;

pub(crate) fn run(unit: &mut Unit<'_>) {
    // The halves of an `i128` may be packed in turn.
    for wide in [types::I128, types::I64] {
        let ir = &unit.ir;
        let mut insts: Vec<Inst> = ir.unordered(Kind::Unpack).filter(|&inst| ir.ty(ir.arg(inst, 0)) == wide).collect();
        ir.sort(&mut insts);
        let results = insts.iter().flat_map(|&inst| ir.results(inst));
        let unpacks: Vec<Value> = results.copied().filter(|&value| as_unpack(ir, value).is_some()).collect();
        let mut webs = webs::profitable(unit, &unpacks);
        webs.retain(|_| unit.journal.permits());
        split_webs(unit, &webs, wide);
        for unpack in unpacks {
            forward_unpack(unit, unpack);
        }
        remove_dead_code(unit);
    }
}

fn split_webs(unit: &mut Unit<'_>, webs: &[Web], wide: Type) {
    let narrow = if wide == types::I128 { types::I64 } else { types::I32 };
    let mut split = Vec::new();
    for web in webs {
        for &param in &web.params {
            let (block, index) = unit.ir.as_param(param).expect("a web has only parameters");
            let (start, mut is_replaced) = (unit.ir.first_inst(block), false);
            let halves = web.constants.map(|constant| match constant {
                Some(bits) => unit.ir.before(start).constant(narrow, bits),
                None if std::mem::replace(&mut is_replaced, true) => unit.ir.append_param(block, narrow),
                None => unit.ir.replace_param(param, narrow),
            });
            pack(unit, param, halves, web, start);
            split.push((block, index, halves));
            if web.constants == [None, None] {
                unit.journal.did(Rule::SplitParam, format_args!("{param} becomes two {narrow} parameters"));
            } else {
                unit.journal
                    .did(Rule::NarrowParam, format_args!("{param} becomes {narrow}: its other half is constant"));
            }
        }
    }
    for (block, index, halves) in split {
        for edge in unit.ir.incoming(block).to_vec() {
            let input = unit.ir.edge_arg(edge, index).expect("the parameter is free");
            for (side, new) in SIDES.into_iter().zip(halves) {
                let Some((_, index)) = unit.ir.as_param(new) else { continue };
                let value = materialize(unit, half(&unit.ir, input, side), narrow, unit.ir[edge].branch);
                unit.ir.set_use(unit.ir.arg_use(edge, index), value);
            }
        }
    }
}

/// Defines the old parameter from its halves, and gives its high half to those that shift it down.
fn pack(unit: &mut Unit<'_>, param: Value, [low, high]: [Value; 2], web: &Web, start: Inst) {
    let wide = unit.ir.ty(param);
    let mut at = unit.ir.before(start);
    let packed = match web.constants[1] {
        _ if wide == types::I128 => at.binary(Opcode::Iconcat, low, high),
        Some(0) => at.op(Opcode::Uextend, wide, &[low]),
        tag => {
            let low = at.op(Opcode::Uextend, wide, &[low]);
            let high = tag.map(|tag| at.constant(wide, tag << 32)).unwrap_or_else(|| {
                let high = at.op(Opcode::Uextend, wide, &[high]);
                at.binary_with(Opcode::Ishl, high, 32)
            });
            at.binary(Opcode::Bor, low, high)
        }
    };
    let ir = &mut unit.ir;
    let shifts: SmallVec<[Inst; 2]> =
        ir.uses(param).map(|user| user.inst).filter(|&inst| ir.opcode(inst) == Opcode::Ushr).collect();
    ir.replace_uses(param, packed);
    for shift in shifts {
        if half(ir, ir.result(shift), Side::High) == Half::Constant(0) && ir.arg(shift, 0) == packed {
            ir.rewrite(shift, InstructionData::Unary { opcode: Opcode::Uextend, arg: high });
        }
    }
}

/// An unpack of a pack is what was packed.
fn forward_unpack(unit: &mut Unit<'_>, unpack: Value) {
    let Some((inst, (wide, side))) = unit.ir.def(unpack).zip(as_unpack(&unit.ir, unpack)) else { return };
    let (found, ty) = (half(&unit.ir, wide, side), unit.ir.ty(unpack));
    let bitwise = if ty == types::I64 { bitwise_on_halves(&unit.ir, found) } else { None };
    if matches!(found, Half::Of(..)) && bitwise.is_none() || unit.ir.use_count(unpack) == 0 || !unit.journal.permits() {
        return;
    }
    let value = match bitwise {
        Some((opcode, operands)) => {
            let [a, b] = operands.map(|operand| materialize(unit, operand, ty, inst));
            unit.ir.before(inst).binary(opcode, a, b)
        }
        None => materialize(unit, found, ty, inst),
    };
    unit.ir.replace_uses(unpack, value);
    unit.journal.count(Rule::Unpack);
}

/// A half of a bitwise operation that nothing else needs, as that operation on halves that are at hand.
fn bitwise_on_halves(ir: &Ir<'_>, found: Half) -> Option<(Opcode, [Half; 2])> {
    let Half::Of(wide, side) = found else { return None };
    let InstructionData::Binary { opcode, args } = *ir.data(ir.def(wide)?) else { return None };
    let halves = || args.map(|arg| half(ir, arg, side));
    let is_bitwise = matches!(opcode, Opcode::Band | Opcode::Bor | Opcode::Bxor);
    (is_bitwise && ir.use_count(wide) == 1 && halves().iter().any(|half| !matches!(half, Half::Of(..))))
        .then(|| (opcode, halves()))
}

/// Makes the half a value, before `position`.
fn materialize(unit: &mut Unit<'_>, half: Half, ty: Type, position: Inst) -> Value {
    let ir = &mut unit.ir;
    let (wide, side) = match half {
        Half::Constant(bits) => return ir.before(position).constant(ty, bits),
        Half::Value(value) => return value,
        Half::Of(wide, side) => (wide, side),
    };
    let mut at = ir.before(position);
    match (ty, side) {
        (types::I64, Side::Low) => at.pair(Opcode::Isplit, &[wide])[0],
        (types::I64, Side::High) => at.pair(Opcode::Isplit, &[wide])[1],
        (_, Side::Low) => at.op(Opcode::Ireduce, ty, &[wide]),
        (_, Side::High) => {
            let shifted = at.binary_with(Opcode::Ushr, wide, ty.bits().into());
            at.op(Opcode::Ireduce, ty, &[shifted])
        }
    }
}
