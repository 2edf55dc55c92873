//! Questions about instructions and values. Every answer has its aliases resolved.

use cranelift_codegen::ir::{Block, Endianness, Function, Inst, InstructionData, Opcode, Type, Value, ValueDef, types};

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

/// How many casts in a row [`Inspect::uncast`] sees through. Passes shorten chains as they meet them.
const CAST_CHAIN_LIMIT: usize = 8;

pub(crate) trait Inspect {
    fn func(&self) -> &Function;

    #[inline]
    fn opcode(&self, inst: Inst) -> Opcode {
        self.func().dfg.insts[inst].opcode()
    }

    #[inline]
    fn ty(&self, value: Value) -> Type {
        self.func().dfg.value_type(value)
    }

    #[inline]
    fn resolve(&self, value: Value) -> Value {
        // Asking first is several times quicker for the many values that are no alias.
        let dfg = &self.func().dfg;
        if dfg.value_is_alias(value) { dfg.resolve_aliases(value) } else { value }
    }

    #[inline]
    fn arg(&self, inst: Inst, index: usize) -> Value {
        self.resolve(self.func().dfg.inst_args(inst)[index])
    }

    #[inline]
    fn args(&self, inst: Inst) -> impl ExactSizeIterator<Item = Value> {
        self.func().dfg.inst_args(inst).iter().map(|&arg| self.resolve(arg))
    }

    #[inline]
    fn result(&self, inst: Inst) -> Value {
        self.func().dfg.first_result(inst)
    }

    /// The result of an instruction that has exactly one.
    #[inline]
    fn only_result(&self, inst: Inst) -> Option<Value> {
        match *self.func().dfg.inst_results(inst) {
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
        let dfg = &self.func().dfg;
        let InstructionData::LoadNoOffset { opcode: Opcode::Bitcast, arg, flags } = dfg.insts[inst] else {
            return None;
        };
        let (from, to) = (self.ty(arg), self.ty(self.result(inst)));
        let in_place = || {
            from.lane_count() == to.lane_count()
                || dfg.mem_flags[flags].explicit_endianness() == Some(Endianness::Little)
        };
        (!from.is_dynamic_vector() && !to.is_dynamic_vector() && in_place()).then(|| self.resolve(arg))
    }

    /// The value behind any casts between 128-bit vectors, or between plain scalars.
    #[inline]
    fn uncast(&self, value: Value) -> Value {
        let mut value = self.resolve(value);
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
        let dfg = &self.func().dfg;
        match dfg.insts[inst] {
            InstructionData::Load { flags, .. } => !dfg.mem_flags[flags].notrap(),
            ref data => {
                let opcode = data.opcode();
                opcode.is_terminator()
                    || opcode.is_call()
                    || opcode.can_trap()
                    || opcode.can_store()
                    || opcode.can_load()
                    || opcode.other_side_effects()
            }
        }
    }

    /// Whether the results depend on the operands alone, so that the instruction can move.
    #[inline]
    fn is_pure(&self, inst: Inst) -> bool {
        !self.opcode(inst).can_load() && !self.has_effect(inst)
    }

    /// Splits `x + C`, `C + x` or `x - C` on scalars into `x` and the signed addend.
    #[inline]
    fn constant_sum(&self, value: Value) -> Option<(Value, i64)> {
        let InstructionData::Binary { opcode, args: [left, right] } = self.func().dfg.insts[self.def(value)?] else {
            return None;
        };
        if !matches!(opcode, Opcode::Iadd | Opcode::Isub) {
            return None;
        }
        let addend = |operand| {
            let bits = self.inst_literal(self.def_by(operand, Opcode::Iconst)?)?;
            let unused = 64 - self.ty(operand).bits();
            Some((bits as i64) << unused >> unused)
        };
        match (opcode, addend(right)) {
            (Opcode::Iadd, Some(constant)) => Some((self.resolve(left), constant)),
            (Opcode::Iadd, None) => Some((self.resolve(right), addend(left)?)),
            (_, constant) => Some((self.resolve(left), constant?.wrapping_neg())),
        }
    }
}

impl Inspect for Function {
    #[inline]
    fn func(&self) -> &Function {
        self
    }
}
