//! One view of the loads and stores that a pass may reason about: not atomic, and with no unknown flag.

use super::{Flags, Inspect};
use cranelift_codegen::ir::{Inst, InstructionData, Opcode, Type, Value, types};

#[derive(Clone, Copy)]
pub(crate) struct Access {
    pub address: Value,
    pub offset: i32,
    pub flags: Flags,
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
    pub fn of(ir: &impl Inspect, inst: Inst) -> Option<Self> {
        use Opcode::*;
        if !ir.opcode(inst).can_load() && !ir.opcode(inst).can_store() {
            return None;
        }
        let (opcode, address, offset, flags, stored) = match *ir.data(inst) {
            InstructionData::Load { opcode, arg, flags, offset } => (opcode, arg, offset, flags, None),
            InstructionData::Store { opcode, args, flags, offset } => (opcode, args[1], offset, flags, Some(args[0])),
            _ => return None,
        };
        let flags = Flags::of(&ir.func().dfg, flags);
        if !flags.is_understood() {
            return None;
        }
        let ty = match opcode {
            Load | Store => ir.ty(stored.unwrap_or_else(|| ir.result(inst))),
            Uload8 | Sload8 | Istore8 => types::I8,
            Uload16 | Sload16 | Istore16 => types::I16,
            Uload32 | Sload32 | Istore32 => types::I32,
            Uload8x8 | Sload8x8 => types::I8X8,
            Uload16x4 | Sload16x4 => types::I16X4,
            Uload32x2 | Sload32x2 => types::I32X2,
            _ => return None,
        };
        let plain = matches!(opcode, Load | Store);
        let signed = matches!(opcode, Sload8 | Sload16 | Sload32 | Sload8x8 | Sload16x4 | Sload32x2);
        Some(Self { address, offset: offset.into(), flags, ty, stored, plain, signed })
    }
}
