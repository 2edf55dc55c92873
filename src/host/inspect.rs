//! Questions about the instructions and values of a function that has no aliases.

use super::Flags;
use crate::host::is_call;
use cranelift_codegen::ir::{
    Block, DataFlowGraph, Endianness, FuncRef, Function, Inst, InstructionData, Opcode, Type, Value, ValueDef, types,
};
use std::sync::LazyLock;

/// A mask of the lowest `bits` bits.
#[inline]
pub(crate) fn ones(bits: u32) -> u128 {
    if bits >= 128 { u128::MAX } else { (1 << bits) - 1 }
}

/// The six vector types that every back end with vectors supports.
#[inline]
pub(crate) fn is_v128(ty: Type) -> bool {
    matches!(ty, types::I8X16 | types::I16X8 | types::I32X4 | types::I64X2 | types::F32X4 | types::F64X2)
}

/// The lane types of those vectors.
#[inline]
pub(crate) fn is_scalar(ty: Type) -> bool {
    matches!(ty, types::I8 | types::I16 | types::I32 | types::I64 | types::F32 | types::F64)
}

/// The 128-bit vector with lanes of this type.
pub(crate) fn vector_of(lane: Type) -> Type {
    lane.by(128 / lane.bits()).expect("every lane type has a 128-bit vector")
}

/// Whether some machine lacks an instruction for this opcode, and calls a library.
#[inline]
pub(crate) fn may_be_library_call(opcode: Opcode) -> bool {
    use Opcode::*;
    matches!(opcode, Ceil | Floor | Trunc | Nearest | Fma | Swizzle | Shuffle | TlsValue)
}

/// Whether each opcode has an effect, by its number.
static EFFECTS: LazyLock<[bool; 256]> = LazyLock::new(|| {
    let mut effects = [true; 256];
    for &opcode in Opcode::all() {
        effects[opcode as usize] = opcode.is_terminator()
            || is_call(opcode)
            || opcode.can_trap()
            || opcode.can_store()
            || opcode.can_load()
            || opcode.other_side_effects();
    }
    effects
});

/// Unlike [`Inspect::has_effect`], this holds for every load.
#[inline]
pub(crate) fn may_have_effect(opcode: Opcode) -> bool {
    EFFECTS[opcode as usize]
}

/// The commonest formats are spared a call into Cranelift.
#[inline(always)]
pub(crate) fn operands_of<'a>(data: &'a InstructionData, dfg: &'a DataFlowGraph) -> &'a [Value] {
    use InstructionData::*;
    match data {
        UnaryImm { .. } | Jump { .. } => &[],
        Unary { arg, .. } | Load { arg, .. } | LoadNoOffset { arg, .. } | Brif { arg, .. } => std::slice::from_ref(arg),
        Binary { args, .. } | Store { args, .. } | IntCompare { args, .. } => args,
        data => data.arguments(&dfg.value_lists),
    }
}

/// How many casts in a row [`Inspect::uncast`] sees through. Passes shorten chains as they meet them.
const CAST_CHAIN_LIMIT: usize = 8;

pub(crate) trait Inspect {
    fn func(&self) -> &Function;

    #[inline]
    fn data(&self, inst: Inst) -> &InstructionData {
        &self.func().dfg.insts[inst]
    }

    #[inline]
    fn opcode(&self, inst: Inst) -> Opcode {
        self.data(inst).opcode()
    }

    /// The values that an instruction reads, other than block arguments.
    #[inline]
    fn operands(&self, inst: Inst) -> &[Value] {
        operands_of(self.data(inst), &self.func().dfg)
    }

    #[inline]
    fn results(&self, inst: Inst) -> &[Value] {
        self.func().dfg.inst_results(inst)
    }

    #[inline]
    fn ty(&self, value: Value) -> Type {
        self.func().dfg.value_type(value)
    }

    #[inline]
    fn arg(&self, inst: Inst, index: usize) -> Value {
        self.operands(inst)[index]
    }

    #[inline]
    fn args(&self, inst: Inst) -> impl ExactSizeIterator<Item = Value> + DoubleEndedIterator + Clone {
        self.operands(inst).iter().copied()
    }

    #[inline]
    fn result(&self, inst: Inst) -> Value {
        self.func().dfg.first_result(inst)
    }

    /// The result of an instruction that has exactly one.
    #[inline]
    fn only_result(&self, inst: Inst) -> Option<Value> {
        match *self.results(inst) {
            [result] => Some(result),
            _ => None,
        }
    }

    #[inline]
    fn def(&self, value: Value) -> Option<Inst> {
        self.func().dfg.value_def(value).inst()
    }

    /// The instruction that defines `value`, if it has this opcode.
    #[inline]
    fn def_by(&self, value: Value, opcode: Opcode) -> Option<Inst> {
        self.def(value).filter(|&inst| self.opcode(inst) == opcode)
    }

    /// The block and position of a block parameter.
    #[inline]
    fn as_param(&self, value: Value) -> Option<(Block, usize)> {
        match self.func().dfg.value_def(value) {
            ValueDef::Param(block, index) => Some((block, index)),
            _ => None,
        }
    }

    #[inline]
    fn block_of(&self, inst: Inst) -> Block {
        self.func().layout.inst_block(inst).expect("the instruction is in the layout")
    }

    #[inline]
    fn def_block(&self, value: Value) -> Block {
        match self.func().dfg.value_def(value) {
            ValueDef::Result(inst, _) => self.block_of(inst),
            def => def.unwrap_block(),
        }
    }

    fn first_inst(&self, block: Block) -> Inst {
        self.func().layout.first_inst(block).expect("a verified block is not empty")
    }

    #[inline]
    fn terminator(&self, block: Block) -> Inst {
        self.func().layout.last_inst(block).expect("a verified block is not empty")
    }

    /// Where the block's edges lead, in the order of its branch's destinations.
    fn destination_blocks(&self, block: Block) -> impl Iterator<Item = Block> {
        let dfg = &self.func().dfg;
        let last = self.func().layout.last_inst(block).map(|inst| &dfg.insts[inst]);
        let calls = last.map_or(&[][..], |data| data.branch_destination(&dfg.jump_tables, &dfg.exception_tables));
        calls.iter().map(|call| call.block(&dfg.value_lists))
    }

    /// The bits that a constant instruction of up to 128 bits produces, lane 0 lowest.
    #[inline]
    fn inst_literal(&self, inst: Inst) -> Option<u128> {
        let dfg = &self.func().dfg;
        match dfg.insts[inst] {
            InstructionData::UnaryImm { imm, .. } => Some(imm.bits() as u64 as u128),
            InstructionData::UnaryIeee16 { imm, .. } => Some(imm.bits().into()),
            InstructionData::UnaryIeee32 { imm, .. } => Some(imm.bits().into()),
            InstructionData::UnaryIeee64 { imm, .. } => Some(imm.bits().into()),
            InstructionData::UnaryConst { constant_handle, .. } => {
                dfg.constants.get(constant_handle).as_slice().try_into().ok().map(u128::from_le_bytes)
            }
            _ => None,
        }
    }

    #[inline]
    fn literal(&self, value: Value) -> Option<u128> {
        self.inst_literal(self.def(value)?)
    }

    /// The function that an instruction calls or takes the address of.
    fn callee(&self, inst: Inst) -> Option<FuncRef> {
        use InstructionData::{Call, FuncAddr, TryCall};
        match *self.data(inst) {
            Call { func_ref, .. } | TryCall { func_ref, .. } | FuncAddr { func_ref, .. } => Some(func_ref),
            _ => None,
        }
    }

    fn has_stack_map(&self, inst: Inst) -> bool {
        self.func().dfg.user_stack_map_entries(inst).is_some_and(|entries| !entries.is_empty())
    }

    /// The lane operand of `insertlane` or `extractlane`.
    fn lane(&self, inst: Inst) -> Option<usize> {
        match self.func().dfg.insts[inst] {
            InstructionData::BinaryImm8 { imm, .. } | InstructionData::TernaryImm8 { imm, .. } => Some(imm.into()),
            _ => None,
        }
    }

    fn shuffle_mask(&self, inst: Inst) -> Option<[u8; 16]> {
        let dfg = &self.func().dfg;
        let InstructionData::Shuffle { imm, .. } = dfg.insts[inst] else { return None };
        dfg.immediates[imm].as_slice().try_into().ok()
    }

    /// The operand of a `bitcast` that keeps every byte in place. A big-endian cast that changes the lane
    /// count does not, and a dynamic vector has no size to compare.
    #[inline]
    fn cast_operand(&self, inst: Inst) -> Option<Value> {
        if self.opcode(inst) != Opcode::Bitcast {
            return None;
        }
        let dfg = &self.func().dfg;
        let InstructionData::LoadNoOffset { opcode: Opcode::Bitcast, arg, flags } = dfg.insts[inst] else {
            return None;
        };
        let (from, to) = (self.ty(arg), self.ty(self.result(inst)));
        let in_place =
            || from.lane_count() == to.lane_count() || Flags::of(dfg, flags).byte_order() == Some(Endianness::Little);
        (!from.is_dynamic_vector() && !to.is_dynamic_vector() && in_place()).then_some(arg)
    }

    /// The value behind any casts between 128-bit vectors, or between plain scalars.
    #[inline]
    fn uncast(&self, mut value: Value) -> Value {
        for _ in 0..CAST_CHAIN_LIMIT {
            let Some(source) = self.def(value).and_then(|inst| self.cast_operand(inst)) else { break };
            let (from, to) = (self.ty(source), self.ty(value));
            if !(is_v128(from) && is_v128(to) || is_scalar(from) && is_scalar(to)) {
                break;
            }
            value = source;
        }
        value
    }

    /// Whether the instruction must run even when nobody reads its results.
    #[inline]
    fn has_effect(&self, inst: Inst) -> bool {
        let opcode = self.opcode(inst);
        if opcode.can_load()
            && let InstructionData::Load { flags, .. } = *self.data(inst)
        {
            let flags = Flags::of(&self.func().dfg, flags);
            return !flags.notrap() || !flags.is_understood();
        }
        may_have_effect(opcode)
    }

    /// Whether the results depend on the operands alone, so that the instruction can move.
    #[inline]
    fn is_pure(&self, inst: Inst) -> bool {
        !self.opcode(inst).can_load() && !self.has_effect(inst)
    }

    /// Whether Cranelift places the instruction by its operands and users, and not by where it was written.
    fn floats_freely(&self, inst: Inst) -> bool {
        match *self.data(inst) {
            InstructionData::Load { opcode: Opcode::Load, flags, .. } => {
                let flags = Flags::of(&self.func().dfg, flags);
                flags.readonly() && flags.can_move() && !self.has_effect(inst)
            }
            _ => self.is_pure(inst) && self.only_result(inst).is_some(),
        }
    }

    /// A branch condition without the extension that front ends put round a comparison.
    #[inline]
    fn unextended(&self, condition: Value) -> Value {
        self.def_by(condition, Opcode::Uextend).map_or(condition, |extend| self.arg(extend, 0))
    }

    /// Splits `x + C`, `C + x` or `x - C` on scalars into `x` and the signed addend.
    #[inline]
    fn constant_sum(&self, value: Value) -> Option<(Value, i64)> {
        let sum = self.def(value).filter(|&inst| matches!(self.opcode(inst), Opcode::Iadd | Opcode::Isub))?;
        let InstructionData::Binary { opcode, args: [left, right] } = *self.data(sum) else { return None };
        let addend = |operand| {
            let bits = self.inst_literal(self.def_by(operand, Opcode::Iconst)?)?;
            let unused = 64 - self.ty(operand).bits();
            Some((bits as i64) << unused >> unused)
        };
        match (opcode, addend(right)) {
            (Opcode::Iadd, Some(constant)) => Some((left, constant)),
            (Opcode::Iadd, None) => Some((right, addend(left)?)),
            (_, constant) => Some((left, constant?.wrapping_neg())),
        }
    }
}

impl Inspect for Function {
    #[inline]
    fn func(&self) -> &Function {
        self
    }
}
