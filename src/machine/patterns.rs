//! Shapes that a back end lowers whole, and that a fold must therefore keep or may aim for.

use super::instructions::is_fmov_immediate;
use super::{Target, Tier};
use crate::host::Inspect;
use crate::ir::Ir;
use cranelift_codegen::ir::Opcode::{self, *};
use cranelift_codegen::ir::{Inst, Value, types};

pub(crate) fn is_widen(opcode: Opcode) -> bool {
    matches!(opcode, SwidenLow | SwidenHigh | UwidenLow | UwidenHigh)
}

impl Target {
    /// Whether a `splat` or a widening is combined with a twin on the other side of an integer operation.
    ///
    /// Two widenings under `imul` are `pmaddwd` or `smull`. Cranelift moves an operation on two splats to the
    /// scalars.
    pub fn needs_shape(&self, ir: &Ir<'_>, inst: Inst, counts: impl Fn(Value) -> bool) -> bool {
        let (own, result) = (ir.opcode(inst), ir.result(inst));
        let twin = |value: Value| {
            ir.def(value)
                .is_some_and(|def| if own == Splat { ir.opcode(def) == Splat } else { is_widen(ir.opcode(def)) })
        };
        ir.uses(result).any(|user| {
            let twinned = || ir.args(user.inst).any(|other| counts(other) && twin(other));
            match ir.opcode(user.inst) {
                Rotl | Rotr | Popcnt | Ishl | Ushr | Sshr | Ineg | Iabs | Bnot if own == Splat => counts(result),
                opcode if own == Splat => moves_to_scalars(opcode) && twinned(),
                Imul => twinned(),
                Iadd | Isub => self.tiers().any(|tier| !tier.is_x64()) && twinned(),
                _ => false,
            }
        })
    }

    /// Whether the value lowers only together with the narrowing that uses it.
    pub fn is_half_a_pattern(&self, ir: &Ir<'_>, value: Value) -> bool {
        ir.ty(value) == types::I64X2
            && ir.def(value).is_some_and(|def| matches!(ir.opcode(def), FcvtToSintSat | FcvtToUintSat | X86Cvtt2dq))
    }

    /// Whether x86-64 can read `load` as a memory operand of `user`, its only user.
    pub fn merges_load(&self, ir: &Ir<'_>, value: Value, user: Inst) -> bool {
        // Any effect between the two parts them, so a merged load is seldom far from its user.
        const NEARBY: usize = 16;
        if !self.any_x64() || ir.use_count(value) != 1 {
            return false;
        }
        let Some(load) = ir.def_by(value, Load) else {
            return false;
        };
        let is_dead = |inst| ir.is_pure(inst) && ir.results(inst).iter().all(|&result| ir.use_count(result) == 0);
        let following = std::iter::successors(ir.layout.next_inst(load), |&inst| ir.layout.next_inst(inst));
        following
            .take(16 * NEARBY)
            .filter(|&inst| !is_dead(inst))
            .take(NEARBY)
            .find(|&inst| inst == user || !ir.is_pure(inst))
            == Some(user)
    }

    /// Whether a float constant costs a loop no more than a register would, as this operand of `user`.
    pub fn takes_float_constant(&self, ir: &Ir<'_>, user: Inst, position: usize, bits: u128) -> bool {
        let opcode = ir.opcode(user);
        // A load would take the place of the constant as the memory operand.
        let from_memory = || {
            matches!(opcode, Fadd | Fsub | Fmul | Fdiv | Fcmp)
                && position == 1
                && !(matches!(opcode, Fadd | Fmul) && ir.def_by(ir.arg(user, 0), Load).is_some())
        };
        self.tiers().all(|tier| match tier {
            Tier::Aarch64 => is_fmov_immediate(ir.ty(ir.arg(user, position)), bits),
            Tier::Other => false,
            _ => from_memory(),
        })
    }

    /// Whether the pairwise sum of a vector's two widened halves takes an instruction or two, for lanes of this many bits.
    pub fn adds_widened_pairs(&self, width: u32) -> bool {
        width == 16 || width == 8 && self.tiers().all(|tier| tier >= Tier::Ssse3)
    }

    /// Whether a float `select` needs no branch.
    pub fn selects_floats(&self) -> bool {
        self.tiers().all(|tier| tier == Tier::Aarch64)
    }

    /// Whether a `bitselect` is cheaper when its mask is visibly a comparison.
    pub fn blends_by_comparison(&self) -> bool {
        self.tiers().any(|tier| tier.is_x64() && tier >= Tier::Sse41)
    }

    /// Whether an integer lane goes to memory in one instruction.
    pub fn stores_integer_lanes(&self) -> bool {
        self.blends_by_comparison()
    }
}

/// Whether Cranelift does this operation on the scalars, when both operands are splats.
pub(crate) fn moves_to_scalars(opcode: Opcode) -> bool {
    matches!(opcode, Band | Bor | Bxor | Iadd | Isub | Imul | Smulhi | Umulhi | Smin | Smax | Umin | Umax)
}
