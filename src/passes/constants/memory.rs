//! Constant offsets in addresses, and loads from read-only data.

use super::Folder;
use super::spelling::constant_of;
use crate::eval::signed;
use crate::hints::Base;
use crate::host::{Access, Inspect, is_scalar, is_v128, limits, ones};
use crate::ir::{Place, Use};
use crate::rule::Rule;
use cranelift_codegen::ir::{Endianness, GlobalValueData, Inst, InstructionData, Opcode, Value, types};
use smallvec::SmallVec;

impl Folder<'_, '_> {
    /// Offers a sum to the accesses that use it. Says whether it has no use left.
    pub fn fold_offsets(&mut self, sum: Inst) -> bool {
        let ir = &self.unit.ir;
        let result = ir.result(sum);
        if Some(ir.ty(result)) != self.unit.target.pointer || ir.constant_sum(result).is_none() {
            return false;
        }
        for user in ir.uses(result).collect::<SmallVec<[Use; 4]>>() {
            if matches!(user.place, Place::Operand(_)) && self.unit.ir.is_placed(user.inst) {
                self.fold_access(user.inst);
            }
        }
        self.unit.ir.use_count(result) == 0
    }

    /// A load straight from a symbol has no constant operand, so no work list has it.
    pub fn read_symbols(&mut self) {
        let ir = &self.unit.ir;
        if self.unit.options.read_only.is_empty() {
            return;
        }
        let loads = ir.blocks().iter().flat_map(|&block| ir.insts(block)).filter(|&inst| ir.opcode(inst).can_load());
        for load in loads.collect::<Vec<_>>() {
            self.fold_access(load);
        }
    }

    pub fn fold_access(&mut self, inst: Inst) {
        let ir = &self.unit.ir;
        let Some(access) = Access::of(ir, inst) else { return };
        let sum = ir.constant_sum(access.address);
        if access.stored.is_none()
            && !self.unit.options.read_only.is_empty()
            && let Some(bits) = self.read(inst, access, sum.unwrap_or((access.address, 0)))
        {
            self.has_news = true;
            return self.fold_to(inst, bits, Rule::FoldLoad);
        }
        // The addition and the access wrap alike, since both are as wide as a pointer.
        if let Some((base, addend)) = sum
            && Some(ir.ty(access.address)) == self.unit.target.pointer
            && let Some(offset) = limits::moved_offset(access.offset, addend)
            && self.unit.target.absorbs_offset(offset, access.ty.bytes().max(1))
            && self.unit.journal.permits()
        {
            self.unit.ir.set_address(inst, base, offset);
            self.unit.journal.count(Rule::FoldOffset);
        }
    }

    fn read(&self, load: Inst, access: Access, (base, addend): (Value, i64)) -> Option<u128> {
        let ir = &self.unit.ir;
        let ty = Some(ir.ty(ir.result(load))).filter(|&ty| is_scalar(ty) || is_v128(ty) || ty == types::I128)?;
        let (origin, start) = match constant_of(ir, base) {
            Some(address) => (Base::Absolute, address as i64),
            None => self.symbol(base)?,
        };
        let address = start.wrapping_add(addend).wrapping_add(access.offset.into());
        let address = address as u64 & ones(ir.ty(base).bits()) as u64;
        let bytes = self.unit.options.read_only.read(&origin, address, access.ty.bytes() as usize)?;
        let order = self.unit.target.byte_order(access.flags)?;
        let lanes = bytes.chunks(access.ty.lane_bits() as usize / 8).map(|lane| {
            let append = |bits: u128, &byte: &u8| bits << 8 | u128::from(byte);
            let bits =
                if order == Endianness::Big { lane.iter().fold(0, append) } else { lane.iter().rfold(0, append) };
            if access.signed { signed(bits, access.ty.lane_bits()) as u128 & ones(ty.lane_bits()) } else { bits }
        });
        Some((0..).zip(lanes).fold(0, |vector, (index, lane)| vector | lane << (index * ty.lane_bits())))
    }

    fn symbol(&self, address: Value) -> Option<(Base, i64)> {
        let ir = &self.unit.ir;
        let InstructionData::UnaryGlobalValue { opcode: Opcode::SymbolValue, global_value } =
            ir.dfg.insts[ir.def(address)?]
        else {
            return None;
        };
        match &ir.global_values[global_value] {
            GlobalValueData::Symbol { name, offset, tls: false, .. } => {
                Some((Base::of_symbol(ir, name)?, offset.bits()))
            }
            _ => None,
        }
    }
}
