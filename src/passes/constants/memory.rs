//! Constant offsets in addresses, and loads from read-only data.

use super::walk::Walk;
use crate::clif::{Access, Inspect, is_scalar, is_v128, limits, ones};
use crate::eval::{Known, signed};
use crate::hints::Base;
use crate::rule::Rule;
use cranelift_codegen::ir::{Endianness, GlobalValueData, Inst, InstructionData, Opcode, Value, types};

impl Walk<'_, '_> {
    pub fn fold_access(&mut self, inst: Inst) {
        let func = &*self.unit.func;
        let Some(access) = Access::of(func, inst) else { return };
        let sum = func.constant_sum(access.address);
        if access.stored.is_none()
            && !self.unit.options.read_only.is_empty()
            && let Some(bits) = self.read(inst, access, sum.unwrap_or((access.address, 0)))
        {
            return self.fold_to(inst, bits, Rule::FoldLoad);
        }
        // The addition and the access wrap alike, since both are as wide as a pointer.
        if let Some((base, addend)) = sum.filter(|_| Some(func.ty(access.address)) == self.unit.target.pointer)
            && let Some(offset) = limits::moved_offset(access.offset, addend)
            && self.unit.target.absorbs_offset(offset, access.ty.bytes().max(1))
        {
            Access::set_address(self.unit.func, inst, base, offset);
            self.unit.journal.count(Rule::FoldOffset);
        }
    }

    fn read(&self, load: Inst, access: Access, (base, addend): (Value, i64)) -> Option<u128> {
        let func = &*self.unit.func;
        let ty = Some(func.ty(func.result(load))).filter(|&ty| is_scalar(ty) || is_v128(ty) || ty == types::I128)?;
        let (origin, start) = match self.known(base).and_then(Known::constant) {
            Some(address) => (Base::Absolute, address as i64),
            None => self.symbol(base)?,
        };
        let address = start.wrapping_add(addend).wrapping_add(access.offset.into());
        let address = address as u64 & ones(func.ty(base).bits()) as u64;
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
        let func = &*self.unit.func;
        let InstructionData::UnaryGlobalValue { opcode: Opcode::SymbolValue, global_value } =
            func.dfg.insts[func.def(address)?]
        else {
            return None;
        };
        match &func.global_values[global_value] {
            GlobalValueData::Symbol { name, offset, tls: false, .. } => {
                Some((Base::of_symbol(func, name)?, offset.bits()))
            }
            _ => None,
        }
    }
}
