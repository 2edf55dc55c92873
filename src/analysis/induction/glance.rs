//! A quick look at an innermost loop, which spares most loops the full analysis. It only chooses, so it can be rough.
//!
//! It reads the function itself, aliases and all, so that triage can use it on an [outline](Ir::outline).

use crate::host::{Access, Inspect, is_call, is_scalar};
use crate::ir::{Edge, Ir};
use cranelift_codegen::ir::{Block, Function, Inst, Opcode, Type, Value, ValueDef};

/// Enough for a base that is loaded from a header, plus an extended and scaled index.
const DEPTH: u32 = 8;
/// How many values one loop's look follows, and how many edges it searches for the latch.
const VALUE_LIMIT: u32 = 2000;
const EDGE_LIMIT: usize = 8;
/// How far the search for a vector loop in front of this one goes.
const PARAM_LIMIT: usize = 16;
const BLOCK_LIMIT: usize = 12;
const INST_LIMIT: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Motion {
    By(i64),
    /// It may have a step.
    Unclear,
    /// It evidently has none.
    ByData,
}

/// What is evident of the accesses of a loop that might run in lanes.
#[derive(Default)]
pub(crate) struct Accesses {
    /// Whether one moves by its own size.
    pub walks: bool,
    pub may_fault: bool,
}

/// How each caller finds an edge's argument.
pub(crate) type ArgOf = fn(&Ir<'_>, Edge, usize) -> Option<Value>;

/// Each question stops at the first instruction that answers it.
pub(crate) struct Glance<'a, 'u> {
    ir: &'a Ir<'u>,
    func: &'a Function,
    header: Block,
    arg_of: ArgOf,
    values_left: u32,
}

pub(crate) const CALL: &str = "it makes a call";
pub(crate) const VECTORS: &str = "it has vectors already";
const REMAINDER: &str = "it seems to finish a loop that has vectors already";
pub(crate) const GATHER: &str = "an address depends on data";
pub(crate) const FIXED_PLACE: &str = "it stores to one place in every iteration, or loads from one that may change";
pub(crate) const STRIDED: &str = "an access moves by more than its own size";

/// For a variable that no lane's integer can hold.
pub(crate) fn why_not_carried(ty: Type) -> &'static str {
    if ty.is_float() {
        "it carries a float from one iteration to the next, and the order of float operations must stay"
    } else if ty.is_vector() {
        VECTORS
    } else {
        "it carries an integer that is wider than a lane"
    }
}

impl<'a, 'u> Glance<'a, 'u> {
    pub fn new(ir: &'a Ir<'u>, header: Block, arg_of: ArgOf) -> Self {
        Self { ir, func: ir, header, arg_of, values_left: VALUE_LIMIT }
    }

    /// Whether a warm exit tests what the loop finds.
    pub fn may_end_by_data(&mut self) -> bool {
        let (ir, header) = (self.ir, self.header);
        let is_exit = |to| !ir.loops().contains(header, to) && !ir.heat().is_cold(to);
        let mut exiting = self.warm_blocks().filter(|&block| ir.successors(block).any(is_exit));
        exiting.any(|block| self.operand(self.func.terminator(block), 0, DEPTH) == Motion::ByData)
    }

    /// Whether anything but one exit could leave the loop: a check, a load or a conversion.
    pub fn has_removable(&mut self) -> bool {
        let (ir, header) = (self.ir, self.header);
        let leaves = |to| !ir.loops().contains(header, to) || ir.heat().is_cold(to);
        let checks = self.warm_blocks().filter(|&block| ir.successors(block).any(leaves));
        checks.count() > 1 || self.warm_insts().any(|inst| self.is_removable(inst))
    }

    fn is_removable(&mut self, inst: Inst) -> bool {
        let opcode = self.func.opcode(inst);
        match self.access(inst) {
            Some(access) => access.stored.is_none() && self.motion(access.address, DEPTH) == Motion::By(0),
            None => opcode.can_trap() || matches!(opcode, Opcode::FcvtToSintSat | Opcode::FcvtToUintSat),
        }
    }

    /// The error says why the loop evidently cannot run in lanes.
    pub fn accesses(&mut self) -> Result<Accesses, &'static str> {
        let (func, mut accesses) = (self.func, Accesses::default());
        for inst in self.warm_insts() {
            if is_call(func.opcode(inst)) {
                return Err(CALL);
            }
            let Some(access) = self.access(inst) else { continue };
            accesses.may_fault |= !access.flags.notrap();
            match self.motion(access.address, DEPTH) {
                Motion::By(0) if access.stored.is_none() => {}
                _ if !is_scalar(access.ty) => return Err(VECTORS),
                Motion::By(0) => return Err(FIXED_PLACE),
                Motion::By(step) if step.unsigned_abs() == access.ty.bytes().into() => accesses.walks = true,
                Motion::By(_) => return Err(STRIDED),
                Motion::Unclear => {}
                Motion::ByData => return Err(GATHER),
            }
        }
        let mut floats = func.dfg.block_params(self.header).iter().filter(|&&param| !func.ty(param).is_int());
        if let Some(&param) = floats.find(|&&param| self.motion(param, 1) == Motion::ByData) {
            return Err(why_not_carried(func.ty(param)));
        }
        if self.ir.count(self.header).is_none() && self.is_remainder() { Err(REMAINDER) } else { Ok(accesses) }
    }

    /// Whether the loop seems to finish a vector loop: it comes soon after one, and no counter starts afresh.
    fn is_remainder(&self) -> bool {
        let (ir, func, loops) = (self.ir, self.func, self.ir.loops());
        let entries = ir.incoming(self.header).iter().take(EDGE_LIMIT).copied().filter(|&edge| !ir.retreats(edge));
        let starts_afresh = |(index, &param): (usize, &Value)| {
            let is_constant = |edge| (self.arg_of)(ir, edge, index).is_some_and(|start| func.literal(start).is_some());
            entries.clone().all(is_constant) && matches!(self.of_param(param), Motion::By(step) if step != 0)
        };
        if func.dfg.block_params(self.header).iter().take(PARAM_LIMIT).enumerate().any(starts_afresh) {
            return false;
        }
        let mut earlier: Vec<Block> = entries.map(|edge| ir[edge].from).collect();
        for next in 0..BLOCK_LIMIT {
            let Some(&block) = earlier.get(next) else { break };
            let Some(other) = loops.innermost(block).filter(|&other| !loops.contains(other, self.header)) else {
                let edges = ir.incoming(block).iter().take(EDGE_LIMIT).filter(|&&edge| !ir.retreats(edge));
                earlier.extend(edges.map(|&edge| ir[edge].from));
                continue;
            };
            let insts = loops.body(other).iter().flat_map(|&block| func.layout.block_insts(block));
            let mut accesses = insts.take(INST_LIMIT).filter_map(|inst| self.access(inst));
            if accesses.any(|access| !is_scalar(access.ty)) {
                return true;
            }
        }
        false
    }

    fn warm_blocks(&self) -> impl Iterator<Item = Block> + use<'a, 'u> {
        let ir = self.ir;
        ir.loops().body(self.header).iter().copied().filter(|&block| !ir.heat().is_cold(block))
    }

    fn warm_insts(&self) -> impl Iterator<Item = Inst> + use<'a, 'u> {
        let ir = self.ir;
        self.warm_blocks().flat_map(|block| ir.layout.block_insts(block)).inspect(|_| ir.charge(1))
    }

    fn access(&self, inst: Inst) -> Option<Access> {
        Access::of(self.func, inst).filter(|_| !self.func.floats_freely(inst))
    }

    fn operand(&mut self, inst: Inst, index: usize, depth: u32) -> Motion {
        self.func.operands(inst).get(index).map_or(Motion::By(0), |&operand| self.motion(operand, depth))
    }

    fn motion(&mut self, value: Value, depth: u32) -> Motion {
        use {Motion::*, Opcode::*};
        let (func, value) = (self.func, self.func.dfg.resolve_aliases(value));
        let inst = match func.dfg.value_def(value) {
            ValueDef::Result(inst, _) if func.data(inst).opcode() == Iconst => return By(0),
            ValueDef::Result(inst, _) if self.ir.loops().contains(self.header, func.block_of(inst)) => inst,
            ValueDef::Param(block, _) if self.ir.loops().contains(self.header, block) => return self.of_param(value),
            _ => return By(0),
        };
        if depth == 0 || self.values_left == 0 {
            return Unclear;
        }
        self.values_left -= 1;
        let (opcode, first) = (func.opcode(inst), self.operand(inst, 0, depth - 1));
        if first == ByData || is_call(opcode) || opcode.can_load() && first != By(0) {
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
            (_, opcode) if opcode.can_load() || is_call(opcode) || !func.ty(param).is_int() => Motion::ByData,
            _ => Motion::Unclear,
        }
    }
}
