//! A quick look at an innermost loop, which spares most loops the full analysis. It only chooses, so it can be rough.
//!
//! It reads the function itself, aliases and all, so that triage can use it on an [outline](Ir::outline).

use crate::host::{Access, Inspect, is_scalar};
use crate::ir::{Edge, Ir};
use cranelift_codegen::ir::{Block, Function, Inst, Opcode, Value};

/// Enough for a base that is loaded from a header, plus an extended and scaled index.
const DEPTH: u32 = 8;
/// How many values one loop's look follows, and how many edges it searches for the latch.
const VALUE_LIMIT: u32 = 2000;
const EDGE_LIMIT: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Motion {
    By(i64),
    /// It may have a step.
    Unclear,
    /// It evidently has none.
    ByData,
}

#[derive(Default)]
pub(crate) struct Glance {
    /// Whether a warm exit tests what the loop finds.
    pub may_end_by_data: bool,
    /// Whether anything but one exit could leave the loop: a check, a load or a conversion.
    pub has_removable: bool,
    /// Why the loop cannot run in lanes, if that is evident.
    pub obstacle: Option<&'static str>,
    /// Whether some access evidently moves by its own size, and whether one may trap.
    pub walks: bool,
    pub may_fault: bool,
}

/// How each caller finds an edge's argument.
pub(crate) type ArgOf = fn(&Ir<'_>, Edge, usize) -> Option<Value>;

struct Look<'a, 'u> {
    ir: &'a Ir<'u>,
    func: &'a Function,
    header: Block,
    arg_of: ArgOf,
    values_left: u32,
}

impl Glance {
    pub fn new(ir: &Ir<'_>, header: Block, arg_of: ArgOf) -> Self {
        let mut look = Look { ir, func: ir, header, arg_of, values_left: VALUE_LIMIT };
        let (mut glance, mut checks) = (Self::default(), 0);
        let warm = || ir.loops().body(header).iter().copied().filter(|&block| !ir.heat().is_cold(block));
        for block in warm() {
            let leaves = |to| !ir.loops().contains(header, to);
            checks += usize::from(ir.successors(block).any(|to| leaves(to) || ir.heat().is_cold(to)));
            if ir.successors(block).any(|to| leaves(to) && !ir.heat().is_cold(to)) {
                glance.may_end_by_data |= look.operand(look.func.terminator(block), 0, DEPTH) == Motion::ByData;
            }
        }
        if glance.may_end_by_data && ir.count(header).is_none() {
            return glance;
        }
        glance.has_removable = checks > 1;
        for inst in warm().flat_map(|block| ir.layout.block_insts(block)) {
            ir.charge(1);
            look.visit(inst, &mut glance);
        }
        let params = look.func.dfg.block_params(header);
        if params.iter().any(|&param| !look.func.ty(param).is_int() && look.motion(param, 1) == Motion::ByData) {
            glance.obstacle.get_or_insert(FLOAT_SUM);
        }
        glance
    }
}

pub(crate) const CALL: &str = "it makes a call";
pub(crate) const VECTORS: &str = "it has vectors already";
pub(crate) const GATHER: &str = "an address depends on data";
pub(crate) const FIXED_PLACE: &str = "it stores to one place in every iteration, or loads from one that may change";
pub(crate) const STRIDED: &str = "an access moves by more than its own size";
pub(crate) const FLOAT_SUM: &str =
    "it carries a float from one iteration to the next, and the order of a float sum must stay";

impl Look<'_, '_> {
    fn visit(&mut self, inst: Inst, glance: &mut Glance) {
        let opcode = self.func.opcode(inst);
        if opcode.is_call() {
            glance.obstacle.get_or_insert(CALL);
        }
        let converts = matches!(opcode, Opcode::FcvtToSintSat | Opcode::FcvtToUintSat);
        glance.has_removable |= converts || opcode.can_trap();
        let Some(access) = Access::of(self.func, inst).filter(|_| !self.func.floats_freely(inst)) else { return };
        if glance.has_removable && glance.obstacle.is_some() {
            return;
        }
        glance.may_fault |= !access.flags.notrap();
        match self.motion(access.address, DEPTH) {
            Motion::By(0) if access.stored.is_none() => glance.has_removable = true,
            _ if !is_scalar(access.ty) => _ = glance.obstacle.get_or_insert(VECTORS),
            Motion::By(0) => _ = glance.obstacle.get_or_insert(FIXED_PLACE),
            Motion::By(step) if step.unsigned_abs() == access.ty.bytes().into() => glance.walks = true,
            Motion::By(_) => _ = glance.obstacle.get_or_insert(STRIDED),
            Motion::Unclear => {}
            Motion::ByData => _ = glance.obstacle.get_or_insert(GATHER),
        }
    }

    fn operand(&mut self, inst: Inst, index: usize, depth: u32) -> Motion {
        self.func.operands(inst).get(index).map_or(Motion::By(0), |&operand| self.motion(operand, depth))
    }

    fn motion(&mut self, value: Value, depth: u32) -> Motion {
        use {Motion::*, Opcode::*};
        let (func, value) = (self.func, self.func.dfg.resolve_aliases(value));
        if !self.ir.loops().contains(self.header, func.def_block(value)) || func.literal(value).is_some() {
            return By(0);
        }
        let Some(inst) = func.def(value) else { return self.of_param(value) };
        if depth == 0 || self.values_left == 0 {
            return Unclear;
        }
        self.values_left -= 1;
        let (opcode, first) = (func.opcode(inst), self.operand(inst, 0, depth - 1));
        if first == ByData || opcode.is_call() || opcode.can_load() && first != By(0) {
            return ByData;
        }
        let literal = func.operands(inst).get(1).and_then(|&operand| func.literal(operand)).map(|bits| bits as i32);
        match (opcode, first, self.operand(inst, 1, depth - 1), literal) {
            (.., ByData, _) => ByData,
            (_, By(0), By(0), _) => By(0),
            (Iadd, By(a), By(b), _) => By(a.wrapping_add(b)),
            (Isub, By(a), By(b), _) => By(a.wrapping_sub(b)),
            (Ishl, By(step), _, Some(amount)) => By(step.wrapping_shl(amount as u32)),
            (Imul, By(step), _, Some(factor)) => By(step.wrapping_mul(factor.into())),
            (Uextend | Sextend | Ireduce | FcvtToSint | FcvtToSintSat | FcvtToUint | FcvtToUintSat, ..) => first,
            _ => Unclear,
        }
    }

    fn of_param(&self, param: Value) -> Motion {
        let (ir, func) = (self.ir, self.func);
        let Some((_, index)) = func.as_param(param).filter(|&(home, _)| home == self.header) else {
            return Motion::Unclear;
        };
        let mut edges = ir.incoming(self.header).iter().take(EDGE_LIMIT);
        let latch = edges.find(|&&edge| ir.retreats(edge) && !ir.heat().is_cold(ir[edge].from));
        let Some(next) = latch.and_then(|&latch| (self.arg_of)(ir, latch, index)) else { return Motion::Unclear };
        let is_param = |value| func.dfg.resolve_aliases(value) == param;
        let Some(inst) = func.def(next).filter(|_| !is_param(next)) else {
            return if is_param(next) { Motion::By(0) } else { Motion::Unclear };
        };
        let literal = || func.args(inst).find_map(|arg| func.literal(func.uncast(arg)));
        match (func.constant_sum(next), func.opcode(inst)) {
            (Some((base, addend)), _) if is_param(base) => Motion::By(addend),
            (_, Opcode::Fadd) if literal() == Some(1f64.to_bits().into()) && func.args(inst).any(is_param) => {
                Motion::By(1)
            }
            (_, Opcode::Fadd | Opcode::Fsub) if literal().is_some() => Motion::Unclear,
            (_, opcode) if opcode.can_load() || opcode.is_call() || !func.ty(param).is_int() => Motion::ByData,
            _ => Motion::Unclear,
        }
    }
}
