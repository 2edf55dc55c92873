//! One view of the non-atomic loads and stores.

use super::Inspect;
use cranelift_codegen::ir::{Function, Inst, InstructionData, MemFlagsData, Opcode, Type, Value, types};

#[derive(Clone, Copy)]
pub(crate) struct Access {
    pub address: Value,
    pub offset: i32,
    pub flags: MemFlagsData,
    /// The type in memory, which is narrower than the register's when the access extends or truncates.
    pub ty: Type,
    pub stored: Option<Value>,
    /// Whether this is `load` or `store`, the only accesses that take every type.
    pub plain: bool,
    /// Whether a load extends by sign.
    pub signed: bool,
}

impl Access {
    #[inline]
    pub fn of(func: &Function, inst: Inst) -> Option<Self> {
        use Opcode::*;
        let (opcode, address, offset, flags, stored) = match func.dfg.insts[inst] {
            InstructionData::Load { opcode, arg, flags, offset } => (opcode, arg, offset, flags, None),
            InstructionData::Store { opcode, args, flags, offset } => {
                (opcode, args[1], offset, flags, Some(func.resolve(args[0])))
            }
            _ => return None,
        };
        let ty = match opcode {
            Load | Store => func.ty(stored.unwrap_or_else(|| func.result(inst))),
            Uload8 | Sload8 | Istore8 => types::I8,
            Uload16 | Sload16 | Istore16 => types::I16,
            Uload32 | Sload32 | Istore32 => types::I32,
            Uload8x8 | Sload8x8 => types::I8X8,
            Uload16x4 | Sload16x4 => types::I16X4,
            Uload32x2 | Sload32x2 => types::I32X2,
            _ => return None,
        };
        Some(Self {
            address: func.resolve(address),
            offset: offset.into(),
            flags: func.dfg.mem_flags[flags],
            ty,
            stored,
            plain: matches!(opcode, Load | Store),
            signed: matches!(opcode, Sload8 | Sload16 | Sload32 | Sload8x8 | Sload16x4 | Sload32x2),
        })
    }

    /// Clears `can_move`, so that Cranelift leaves the load where it is.
    pub fn pin(func: &mut Function, load: Inst) {
        let dfg = &mut func.stencil.dfg;
        if let InstructionData::Load { flags, .. } = &mut dfg.insts[load] {
            let old = dfg.mem_flags[*flags];
            let mut new = MemFlagsData::new().with_trap_code(old.trap_code()).with_alias_region(old.alias_region());
            if let Some(order) = old.explicit_endianness() {
                new.set_endianness(order);
            }
            if old.aligned() {
                new.set_aligned();
            }
            if old.readonly() {
                new.set_readonly();
            }
            *flags = dfg.mem_flags.insert_unchecked(new);
        }
    }

    pub fn set_address(func: &mut Function, inst: Inst, address: Value, new_offset: i32) {
        if let InstructionData::Load { arg, offset, .. } | InstructionData::Store { args: [_, arg], offset, .. } =
            &mut func.dfg.insts[inst]
        {
            *arg = address;
            *offset = new_offset.into();
        }
    }
}
