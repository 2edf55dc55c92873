//! What cannot be made to happen otherwise is simulated, by the same edit to each side after the passes.

#[cfg(not(cranelift_since = "134"))]
use super::compat::*;
use super::generator::GUARDED_BRANCH;
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::*;

/// Sends each branch in front of a Spectre guard the wrong way, as a processor may. Says whether there was one.
///
/// What depends on a guard must then come out the same without and with the passes.
pub fn mispredict(func: &mut Function) -> bool {
    let branches: Vec<Inst> = func.layout.blocks().filter_map(|block| func.layout.last_inst(block)).collect();
    let mut found = false;
    for branch in branches {
        if func.srcloc(branch).bits() == GUARDED_BRANCH
            && let InstructionData::Brif { blocks, .. } = &mut func.dfg.insts[branch]
        {
            blocks.swap(0, 1);
            found = true;
        }
    }
    found
}

/// Makes each callee of a `try_call` throw its result, if a certain bit of that is set. Says whether there was one.
///
/// Nothing here can unwind, so the instruction becomes a call and a branch along the same two edges.
pub fn throw_now_and_then(func: &mut Function) -> bool {
    const THROWING_BIT: i64 = 1 << 52;
    let branches: Vec<Inst> = func.layout.blocks().filter_map(|block| func.layout.last_inst(block)).collect();
    let mut found = false;
    for branch in branches {
        let InstructionData::TryCall { func_ref, exception, .. } = func.dfg.insts[branch] else { continue };
        let (args, edges) =
            (func.dfg.inst_args(branch).to_vec(), func.dfg.exception_tables[exception].all_branches().to_vec());
        let mut at = FuncCursor::new(func).at_inst(branch);
        let call = at.ins().call(func_ref, &args);
        let result = at.func.dfg.first_result(call);
        let [handler, normal] = [edges[0], edges[1]].map(|edge| {
            let pool = &at.func.dfg.value_lists;
            let args: Vec<BlockArg> = edge.args(pool).map(|arg| arg.as_value().unwrap_or(result).into()).collect();
            (edge.block(pool), args)
        });
        let throws = at.ins().band_imm_u(result, THROWING_BIT);
        at.ins().brif(throws, handler.0, &handler.1, normal.0, &normal.1);
        at.func.layout.remove_inst(branch);
        found = true;
    }
    found
}

fn instructions(func: &Function) -> Vec<Inst> {
    func.layout.blocks().flat_map(|block| func.layout.block_insts(block)).collect()
}

/// Settles the one freedom of CLIF in the most awkward way that it allows.
///
/// A NaN that arithmetic produces is the canonical one if its operands have no other. Otherwise it may have any payload,
/// and here it gets one that reads as a tag in every boxing scheme.
pub fn settle_nans(func: &mut Function) {
    use Opcode::*;
    for inst in instructions(func) {
        let opcode = func.dfg.insts[inst].opcode();
        if !matches!(opcode, Fadd | Fsub | Fmul | Fdiv | Fma | Sqrt | Fmin | Fmax | Ceil | Floor | Trunc | Nearest)
            && !matches!(opcode, Fpromote | Fdemote | FvpromoteLow | Fvdemote)
        {
            continue;
        }
        let (old, args) = (func.dfg.first_result(inst), func.dfg.inst_args(inst).to_vec());
        let (ty, mut at) = (func.dfg.value_type(old), FuncCursor::new(func).after_inst(inst));
        let result = at.func.dfg.replace_result(old, ty);
        let mut nan = constant(&mut at, ty.as_int(), canonical_nan(ty));
        for arg in args {
            let is_awkward = match at.func.dfg.value_type(arg).lane_count() == ty.lane_count() {
                true => other_nan_mask(&mut at, arg, ty.as_int()),
                false => converted_mask(&mut at, arg, ty.as_int()),
            };
            nan = at.ins().bor(nan, is_awkward);
        }
        let (is_nan, bits) = (at.ins().fcmp(FloatCC::Unordered, result, result), as_bits(&mut at, result));
        let bits =
            if ty.is_vector() { at.ins().bitselect(is_nan, nan, bits) } else { at.ins().select(is_nan, nan, bits) };
        at.ins().with_result(old).bitcast(ty, MemFlagsData::new(), bits);
    }
}

fn canonical_nan(ty: Type) -> u64 {
    if ty.lane_bits() == 32 { f32::NAN.to_bits().into() } else { f64::NAN.to_bits() }
}

fn as_bits(at: &mut FuncCursor<'_>, float: Value) -> Value {
    let ty = at.func.dfg.value_type(float).as_int();
    at.ins().bitcast(ty, MemFlagsData::new(), float)
}

fn constant(at: &mut FuncCursor<'_>, ty: Type, bits: u64) -> Value {
    let lane = at.ins().iconst(ty.lane_type(), (bits & u64::MAX >> (64 - ty.lane_bits())) as i64);
    if ty.is_vector() { at.ins().splat(ty, lane) } else { lane }
}

/// [`other_nan_mask`] for a vector conversion, which makes its two lowest lanes from those of its operand.
fn converted_mask(at: &mut FuncCursor<'_>, float: Value, mask_type: Type) -> Value {
    let mut mask = constant(at, mask_type, 0);
    for index in 0..2 {
        let lane = at.ins().extractlane(float, index);
        let own = other_nan_mask(at, lane, mask_type.lane_type());
        mask = at.ins().insertlane(mask, own, index);
    }
    mask
}

/// All ones in each lane of `mask_type` where `float` has a NaN that is not the canonical one.
fn other_nan_mask(at: &mut FuncCursor<'_>, float: Value, mask_type: Type) -> Value {
    let (ty, bits) = (at.func.dfg.value_type(float), as_bits(at, float));
    let (magnitude, canonical) = (u64::MAX >> (65 - ty.lane_bits()), canonical_nan(ty));
    let [magnitude, canonical] = [magnitude, canonical].map(|bits| constant(at, ty.as_int(), bits));
    let payload = at.ins().band(bits, magnitude);
    let is_nan = at.ins().fcmp(FloatCC::Unordered, float, float);
    let is_other = at.ins().icmp(IntCC::NotEqual, payload, canonical);
    let both = at.ins().band(is_nan, is_other);
    if ty.is_vector() { both } else { at.ins().bmask(mask_type, both) }
}

/// Cranelift's Pulley back end drops the offset of an `i128` store, so this adds it to the address.
pub fn spell_out_wide_offsets(func: &mut Function) {
    for inst in instructions(func) {
        if let InstructionData::Store { opcode, args: [value, base], flags, offset } = func.dfg.insts[inst]
            && func.dfg.value_type(value) == types::I128
        {
            let address = FuncCursor::new(func).at_inst(inst).ins().iadd_imm_s(base, i64::from(offset));
            func.dfg.insts[inst] = InstructionData::Store { opcode, args: [value, address], flags, offset: 0.into() };
        }
    }
}
