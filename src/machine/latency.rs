//! How long an instruction delays those that need its result, in cycles.
//!
//! These are round figures for the slower of the common cores. They matter only on a chain that a loop carries, where
//! one long instruction is dearer than several short ones.

use super::cost::INSTRUCTION;
use super::instructions::price;
use super::{Item, Machine, Target};
use cranelift_codegen::ir::Opcode::*;

/// The cycles that a move between the banks takes, on recent x86-64 and aarch64 cores.
const CROSSING: u32 = 3;

impl Target {
    /// On the machine where it is longest.
    pub fn latency(&self, item: Item) -> u32 {
        self.machines().map(|machine| latency(machine, item)).max().unwrap_or(0)
    }
}

fn latency(machine: Machine, item: Item) -> u32 {
    let instructions = price(machine, item).map_or(1, |cost| (cost / INSTRUCTION) as u32);
    match item {
        Item::Constant(..) | Item::Operand(..) => 0,
        Item::Op(opcode, ty) | Item::Reused(opcode, ty) => match opcode {
            Imul if !ty.is_vector() => 3,
            Imul if ty.lane_bits() == 64 => 15,
            Imul if ty.lane_bits() == 32 && machine.tier.is_x64() => 10,
            Imul => 5,
            Fadd | Fsub | Fmul | Fma => 4,
            Fdiv => 13,
            Sqrt => 18,
            Splat | ScalarToVector if ty.lane_type().is_int() => CROSSING + instructions - 1,
            _ => instructions,
        },
        Item::Insert(ty, _) | Item::Extract(ty, _) if ty.lane_type().is_int() => CROSSING + instructions - 1,
        Item::Cast(..) => CROSSING * instructions,
        // The rest of a general shuffle's instructions load its masks.
        Item::Shuffle { .. } => instructions.min(2),
        Item::Blend => instructions.max(2),
        Item::Insert(..) | Item::Extract(..) | Item::Load => instructions,
        Item::Compare(..) | Item::CompareFloats(_) | Item::Convert(..) => instructions,
    }
}
