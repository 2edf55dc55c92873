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
//! defined again as the pack of the new ones, and each edge passes the halves of what it passed before.

mod halves;
mod webs;

use crate::clif::{Build, Inspect, before, forward, replace_by};
use crate::rewrite::UseEdits;
use crate::rule::Rule;
use crate::unit::Unit;
use cranelift_codegen::ir::{Inst, InstBuilder, Opcode, Type, Value, types};
use halves::{Half, SIDES, Side, as_unpack, half, materialize};
use smallvec::SmallVec;
use webs::Web;

pub(super) fn run(unit: &mut Unit<'_>) {
    // The halves of an `i128` may be packed in turn.
    for wide in [types::I128, types::I64] {
        unit.need_uses();
        let func = &*unit.func;
        let results = unit
            .uses
            .unpacks
            .iter()
            .filter(|&&inst| func.ty(func.arg(inst, 0)) == wide)
            .flat_map(|&inst| func.dfg.inst_results(inst));
        let unpacks: Vec<Value> = results.copied().filter(|&value| as_unpack(func, value).is_some()).collect();
        if unpacks.is_empty() {
            continue;
        }
        let (before, webs) = (unit.journal.rewrites, webs::profitable(unit, &unpacks));
        let edits = split_webs(unit, &webs, wide);
        unpacks.iter().for_each(|&unpack| forward_unpack(unit, unpack));
        if unit.journal.rewrites != before {
            edits.apply(unit);
        }
    }
}

fn split_webs(unit: &mut Unit<'_>, webs: &[Web], wide: Type) -> UseEdits {
    let narrow = if wide == types::I128 { types::I64 } else { types::I32 };
    let mut arguments = Vec::new();
    for (web, &param) in webs.iter().flat_map(|web| web.params.iter().map(move |param| (web, param))) {
        let Some((block, index)) = unit.func.as_param(param) else { continue };
        let inputs: SmallVec<[_; 4]> = unit.cfg.inputs(unit.func, param).collect();
        let (start, mut replaced) = (unit.func.first_inst(block), false);
        let halves = SIDES.map(|side| {
            if let Some(bits) = web.constants[side as usize] {
                return before(unit.func, start).constant(narrow, bits);
            }
            let dfg = &mut unit.func.dfg;
            let (index, new) = match std::mem::replace(&mut replaced, true) {
                false => (index, dfg.replace_block_param(param, narrow)),
                true => (dfg.num_block_params(block), dfg.append_block_param(block, narrow)),
            };
            arguments.extend(inputs.iter().filter_map(|&(edge, input)| Some((edge, index, input?, side))));
            new
        });
        pack(unit, param, halves, web, start);
        match web.constants {
            [None, None] => unit.journal.did(Rule::SplitParam, format_args!("{param} becomes two {narrow} parameters")),
            _ => unit
                .journal
                .did(Rule::NarrowParam, format_args!("{param} becomes {narrow}: its other half is constant")),
        }
    }
    let mut edits = UseEdits::default();
    for (edge, index, input, side) in arguments {
        let value = materialize(unit, half(unit.func, input, side), narrow, unit.cfg.edge(edge).branch);
        edits.set_arg(edge, index, value);
    }
    edits
}

/// Defines the old parameter from its halves, and gives its high half to those that shift it down.
fn pack(unit: &mut Unit<'_>, param: Value, [low, high]: [Value; 2], web: &Web, start: Inst) {
    let wide = unit.func.ty(param);
    let mut at = before(unit.func, start);
    let packed = match web.constants[1] {
        _ if wide == types::I128 => at.ins().iconcat(low, high),
        Some(0) => at.ins().uextend(wide, low),
        tag => {
            let low = at.ins().uextend(wide, low);
            let high = tag.map(|tag| at.constant(wide, tag << 32)).unwrap_or_else(|| {
                let high = at.ins().uextend(wide, high);
                at.ins().ishl_imm_u(high, 32)
            });
            at.ins().bor(low, high)
        }
    };
    forward(unit.func, param, packed);
    for user in
        unit.uses.of(param).filter(|user| unit.func.opcode(user.inst) == Opcode::Ushr).collect::<SmallVec<[_; 2]>>()
    {
        if half(unit.func, unit.func.result(user.inst), Side::High) == Half::Constant(0)
            && unit.func.arg(user.inst, 0) == packed
        {
            unit.func.replace(user.inst).uextend(wide, high);
        }
    }
    unit.exposed_constants |= web.constants != [None, None];
}

/// An unpack of a pack is what was packed.
fn forward_unpack(unit: &mut Unit<'_>, unpack: Value) {
    let Some((inst, (wide, side))) = unit.func.def(unpack).zip(as_unpack(unit.func, unpack)) else { return };
    let (found, ty) = (half(unit.func, wide, side), unit.func.ty(unpack));
    if matches!(found, Half::Of(..)) || unit.uses.count(unpack) == 0 {
        return;
    }
    let value = materialize(unit, found, ty, inst);
    unit.exposed_constants |= matches!(found, Half::Constant(_));
    if unit.func.only_result(inst).is_some() {
        replace_by(unit.func, inst, value);
    } else {
        unit.func.dfg.replace_result(unpack, ty);
        forward(unit.func, unpack, value);
    }
    unit.journal.count(Rule::Unpack);
}
