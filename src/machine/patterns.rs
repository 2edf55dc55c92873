//! Shapes that a back end lowers whole, and that a fold must therefore keep or may aim for.

use super::instructions::is_fmov_immediate;
use super::{Target, Tier};
use crate::analysis::uses::Uses;
use crate::clif::Inspect;
use cranelift_codegen::ir::Opcode::{self, *};
use cranelift_codegen::ir::{Function, Inst, Value, types};

fn is_widen(opcode: Opcode) -> bool {
    matches!(opcode, SwidenLow | SwidenHigh | UwidenLow | UwidenHigh)
}

impl Target {
    /// Whether a `splat` or a widening is combined with a twin on the other side of an integer operation.
    ///
    /// Two widenings under `imul` are `pmaddwd` or `smull`. Cranelift moves an operation on two splats to the
    /// scalars.
    pub fn needs_shape(&self, func: &Function, uses: &Uses, inst: Inst, counts: impl Fn(Value) -> bool) -> bool {
        let (own, result) = (func.opcode(inst), func.result(inst));
        let twin = |value: Value| {
            func.def(value)
                .is_some_and(|def| if own == Splat { func.opcode(def) == Splat } else { is_widen(func.opcode(def)) })
        };
        uses.of(result).any(|user| {
            let twinned = || func.args(user.inst).any(|other| counts(other) && twin(other));
            match func.opcode(user.inst) {
                Rotl | Rotr | Popcnt | Ishl | Ushr | Sshr | Ineg | Iabs | Bnot if own == Splat => counts(result),
                opcode if own == Splat => moves_to_scalars(opcode) && twinned(),
                Imul => twinned(),
                Iadd | Isub => self.tiers().any(|tier| !tier.is_x64()) && twinned(),
                _ => false,
            }
        })
    }

    /// Whether the instruction lowers only because of what Cranelift's optimiser does, or fails to do, with it.
    pub fn is_fragile(&self, func: &Function, inst: Inst) -> bool {
        let ty = func.ty(func.result(inst));
        let is_computed = |value: Value| match func.def(value).map(|def| (def, func.opcode(def))) {
            Some((splat, Splat)) => func.literal(func.arg(splat, 0)).is_none(),
            Some((_, opcode)) => {
                moves_to_scalars(opcode)
                    || matches!(opcode, Ishl | Ushr | Sshr | Rotl | Rotr | Ineg | Iabs | Bnot | Popcnt)
            }
            None => false,
        };
        let may_have_splats = || {
            let is_splat = |value| func.def_by(value, Splat).is_some();
            func.args(inst).any(|arg| func.ty(arg).is_vector() && is_computed(arg))
                || matches!(func.opcode(inst), Rotl | Rotr)
                    && is_splat(func.arg(inst, 0))
                    && func.literal(func.arg(inst, 1)).is_none()
        };
        ty.is_vector()
            && match func.opcode(inst) {
                // A rewrite could let it see a minimum here, which Pulley lacks.
                Icmp => self.any_pulley() && ty == types::I64X2,
                // These lower only when it moves them from splats to the scalars.
                Imul => self.any_x64() && ty == types::I8X16 && may_have_splats(),
                _ => may_have_splats(),
            }
    }

    /// Whether the value lowers only together with the narrowing that uses it.
    pub fn is_half_a_pattern(&self, func: &Function, value: Value) -> bool {
        func.ty(value) == types::I64X2
            && func.def(value).is_some_and(|def| matches!(func.opcode(def), FcvtToSintSat | FcvtToUintSat | X86Cvtt2dq))
    }

    /// Whether x86-64 can read `load` as a memory operand of `user`, its only user.
    pub fn merges_load(&self, func: &Function, uses: &Uses, value: Value, user: Inst) -> bool {
        const NEARBY: usize = 16;
        let Some(load) = func.def_by(value, Load).filter(|_| self.any_x64() && uses.count(value) == 1) else {
            return false;
        };
        let is_dead =
            |inst| func.is_pure(inst) && func.dfg.inst_results(inst).iter().all(|&result| uses.count(result) == 0);
        let following = std::iter::successors(func.layout.next_inst(load), |&inst| func.layout.next_inst(inst));
        following
            .take(16 * NEARBY)
            .filter(|&inst| !is_dead(inst))
            .take(NEARBY)
            .find(|&inst| inst == user || !func.is_pure(inst))
            == Some(user)
    }

    /// Whether a float constant costs a loop no more than a register would, as this operand of `user`.
    pub fn takes_float_constant(&self, func: &Function, user: Inst, position: usize, bits: u128) -> bool {
        let opcode = func.opcode(user);
        // A load would take the place of the constant as the memory operand.
        let from_memory = || {
            matches!(opcode, Fadd | Fsub | Fmul | Fdiv | Fcmp)
                && position == 1
                && !(matches!(opcode, Fadd | Fmul) && func.def_by(func.arg(user, 0), Load).is_some())
        };
        self.tiers().all(|tier| match tier {
            Tier::Aarch64 => is_fmov_immediate(func.ty(func.arg(user, position)), bits),
            Tier::Other => false,
            _ => from_memory(),
        })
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

fn moves_to_scalars(opcode: Opcode) -> bool {
    matches!(opcode, Band | Bor | Bxor | Iadd | Isub | Imul | Smulhi | Umulhi | Smin | Smax | Umin | Umax)
}
