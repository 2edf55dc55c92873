//! Numbers the values of a trace, finds those that never change, and writes each integer as a [`Sum`].
//!
//! A load counts as invariant if it can be *hoisted*: made once, in front of the loop. It may rely on any check before it, so
//! that takes a rehearsal of the first iteration as far as the load. A rehearsal stores nothing, and so cannot pass a check
//! whose outcome a store may change. Whether a store reaches the load's own bytes is for [`super::overlap`].

use super::sum::Sum;
use super::trace::{Check, Trace};
use crate::analysis::facts::implications::evident;
use crate::eval::transfer::wrapping_opcode;
use crate::host::{Access, Inspect, Map, Set, is_scalar};
use crate::ir::Ir;
use cranelift_codegen::ir::{Block, Inst, InstructionData, Opcode, Type, Value};

/// A sum of more values counts as one value.
const MOST_TERMS: usize = 6;
/// How many instructions deep a value from outside the loop is taken apart.
const OUTSIDE_DEPTH: u32 = 3;

/// When a value can be had. Each level implies those before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Level {
    InLoop,
    /// A rehearsal gives its value in the first iteration.
    Rehearsed,
    Invariant,
}

struct Node {
    /// The earliest value that is always equal to it.
    leader: Value,
    level: Level,
    sum: Option<Sum>,
}

#[derive(Default)]
pub(crate) struct Invariants {
    nodes: Map<Value, Node>,
    /// The invariant instructions that Cranelift would not hoist, in order: loads, and what may trap.
    pub hoisted: Vec<Inst>,
    /// The values of the trace that Cranelift could compute in front of the loop by itself.
    movable: Set<Value>,
}

struct Walk<'a, 'u> {
    ir: &'a Ir<'u>,
    trace: &'a Trace,
    found: Invariants,
    changing: &'a Set<Inst>,
    literals: Map<(Type, u128), Value>,
    computed: Map<(InstructionData, Type), Inst>,
    /// Whether a rehearsal can come this far, and whether the iteration may have written memory.
    can_rehearse: bool,
    has_stored: bool,
}

impl Invariants {
    /// The `changing` loads may give another value in each iteration. Any other conversion of a float that changes is taken not to trap.
    pub fn new(ir: &Ir<'_>, trace: &Trace, changing: &Set<Inst>) -> Self {
        let (found, literals, computed) = (Self::default(), Map::default(), Map::default());
        let mut walk = Walk { ir, trace, found, changing, literals, computed, can_rehearse: true, has_stored: false };
        for &block in &trace.blocks {
            walk.visit_params(block);
            for inst in ir.insts(block) {
                walk.visit(inst);
            }
        }
        walk.found
    }

    /// Whether the trace defines the value.
    pub fn is_inside(&self, value: Value) -> bool {
        self.nodes.contains_key(&value)
    }

    pub fn leader(&self, value: Value) -> Value {
        self.nodes.get(&value).map_or(value, |node| node.leader)
    }

    fn level(&self, value: Value) -> Level {
        self.nodes.get(&value).map_or(Level::Invariant, |node| node.level)
    }

    pub fn contains(&self, value: Value) -> bool {
        self.level(value) == Level::Invariant
    }

    /// Whether the instruction is hoisted, or repeats one that is.
    pub fn is_hoisted(&self, ir: &Ir<'_>, inst: Inst) -> bool {
        ir.only_result(inst).is_some_and(|result| self.contains(result) && !self.is_free(ir, inst))
    }

    /// Whether the instruction can run wherever values equal to its operands are at hand. A `can_move` load may rely on the
    /// place where its own address is made, such as a merge behind a test for null.
    pub fn is_free(&self, ir: &Ir<'_>, inst: Inst) -> bool {
        ir.is_pure(inst) || ir.floats_freely(inst) && ir.args(inst).all(|arg| self.is_movable(arg))
    }

    fn is_movable(&self, value: Value) -> bool {
        !self.is_inside(value) || self.movable.contains(&value)
    }

    /// The value must be a scalar integer.
    pub fn sum(&self, ir: &Ir<'_>, value: Value) -> Sum {
        match self.nodes.get(&value) {
            Some(Node { sum: Some(sum), .. }) => sum.clone(),
            Some(node) => Sum::of(ir.ty(value), node.leader),
            None => outside_sum(ir, value, OUTSIDE_DEPTH),
        }
    }
}

pub(crate) fn is_integer(ty: Type) -> bool {
    ty.is_int() && is_scalar(ty)
}

fn outside_sum(ir: &Ir<'_>, value: Value, depth: u32) -> Sum {
    let def = ir.def(value).filter(|&def| ir.result(def) == value && (depth > 0 || ir.is_literal(value)));
    def.and_then(|def| sum_of(ir, def, |operand| outside_sum(ir, operand, depth - 1)))
        .unwrap_or_else(|| Sum::of(ir.ty(value), value))
}

/// The first result of an instruction, from those of its operands.
fn sum_of(ir: &Ir<'_>, inst: Inst, sum: impl Fn(Value) -> Sum) -> Option<Sum> {
    let (ty, operand) = (ir.ty(ir.result(inst)), |index| sum(ir.arg(inst, index)));
    if !is_integer(ty) {
        return None;
    }
    let result = match wrapping_opcode(ir.opcode(inst)) {
        Opcode::Iconst => Sum::constant(ty, ir.inst_literal(inst)? as i64),
        Opcode::Iadd => operand(0).plus(&operand(1)),
        Opcode::Isub => operand(0).minus(&operand(1)),
        Opcode::Ineg => operand(0).times(-1),
        Opcode::Bnot => operand(0).times(-1).offset(-1),
        Opcode::Ishl => operand(0).times(1 << (ir.literal(ir.arg(inst, 1))? % u128::from(ty.bits()))),
        Opcode::Imul => match [0, 1].map(|index| ir.literal(ir.arg(inst, index))) {
            [_, Some(factor)] => operand(0).times(factor as i64),
            [Some(factor), _] => operand(1).times(factor as i64),
            _ => return None,
        },
        // A tag is put into bits that are clear.
        Opcode::Bor => {
            let tag = ir.literal(ir.arg(inst, 1))?;
            (evident(ir, ir.arg(inst, 0)).known.possible() & tag == 0).then(|| operand(0).offset(tag as i64))?
        }
        _ => return None,
    };
    (result.terms.len() <= MOST_TERMS).then_some(result)
}

impl Walk<'_, '_> {
    fn visit_params(&mut self, block: Block) {
        let ir = self.ir;
        for (index, &param) in ir.dfg.block_params(block).iter().enumerate() {
            let mut inputs = self.trace.edges_into(ir, block).map(|edge| ir.edge_arg(edge, index));
            if block == self.trace.header {
                let is_kept = inputs.all(|input| input == Some(param));
                self.define(param, if is_kept { Level::Invariant } else { Level::Rehearsed }, None);
                self.found.movable.extend(is_kept.then_some(param));
                continue;
            }
            let first = inputs.next().flatten().expect("no edge of a trace passes what a call returns");
            let leader = self.found.leader(first);
            if inputs.all(|input| input.is_some_and(|input| self.found.leader(input) == leader)) {
                self.define_equal(param, first);
            } else {
                self.define(param, Level::InLoop, None);
            }
        }
    }

    fn define(&mut self, value: Value, level: Level, sum: Option<Sum>) {
        self.found.nodes.insert(value, Node { leader: value, level, sum });
    }

    fn define_equal(&mut self, value: Value, earlier: Value) {
        let sum = is_integer(self.ir.ty(value)).then(|| self.found.sum(self.ir, earlier));
        let node = Node { leader: self.found.leader(earlier), level: self.found.level(earlier), sum };
        self.found.nodes.insert(value, node);
    }

    fn visit(&mut self, inst: Inst) {
        let ir = self.ir;
        let operands = ir.args(inst).map(|arg| self.found.level(arg)).min().unwrap_or(Level::Invariant);
        if let Some(check) = self.trace.check_at(ir, inst) {
            self.can_rehearse &= operands >= Level::Rehearsed && check != Check::Other;
        }
        let access = Access::of(ir, inst);
        let is_exact =
            is_checked_conversion(ir.opcode(inst)) && operands != Level::Invariant && !self.changing.contains(&inst);
        let is_free = self.found.is_free(ir, inst);
        if is_free && ir.args(inst).all(|arg| self.found.is_movable(arg)) {
            self.found.movable.extend(ir.results(inst));
        }
        let is_computation = is_exact || is_free || ir.opcode(inst) == Opcode::UaddOverflowTrap;
        let is_reading = access.map_or(is_partial(ir.opcode(inst)), |access| access.stored.is_none());
        if !ir.results(inst).is_empty() && (is_computation || is_reading) {
            return self.visit_value(inst, operands, is_computation);
        }
        for &result in ir.results(inst) {
            self.define(result, Level::InLoop, None);
        }
        if !matches!(ir.opcode(inst), Opcode::Jump | Opcode::Brif | Opcode::BrTable | Opcode::Trapz | Opcode::Trapnz) {
            self.has_stored |= ir.has_effect(inst);
            self.can_rehearse &= access.map_or(!ir.has_effect(inst), |store| store.flags.notrap());
        }
    }

    fn visit_value(&mut self, inst: Inst, operands: Level, is_computation: bool) {
        let (ir, key) = (self.ir, self.key(inst));
        if let Some(&earlier) = self.computed.get(&key) {
            for (&result, &earlier) in ir.results(inst).iter().zip(ir.results(earlier)) {
                self.define_equal(result, earlier);
            }
            return;
        }
        let level = if is_computation { operands } else { self.level_of_reading(inst, operands) };
        if is_computation || level == Level::Invariant {
            self.computed.insert(key, inst);
        }
        if !is_computation && level == Level::Invariant {
            self.found.hoisted.push(inst);
        }
        self.can_rehearse &= level >= Level::Rehearsed || !ir.has_effect(inst);
        let mut sum = sum_of(ir, inst, |operand| self.found.sum(ir, operand));
        for &result in ir.results(inst) {
            self.define(result, level, sum.take());
        }
    }

    /// For a load, or an operation that may trap.
    fn level_of_reading(&self, inst: Inst, operands: Level) -> Level {
        let ir = self.ir;
        let is_reached = self.can_rehearse && self.trace.is_on_spine(ir.block_of(inst));
        // A trap in front of the loop would come before the store.
        if !is_reached || self.has_stored && ir.has_effect(inst) {
            Level::InLoop
        } else if operands == Level::Invariant && !self.changing.contains(&inst) {
            Level::Invariant
        } else if self.has_stored {
            Level::InLoop
        } else {
            operands.min(Level::Rehearsed)
        }
    }

    fn key(&mut self, inst: Inst) -> (InstructionData, Type) {
        let (ir, mut data) = (self.ir, *self.ir.data(inst));
        for operand in data.arguments_mut(&mut Default::default()) {
            *operand = match ir.literal(*operand) {
                Some(bits) => *self.literals.entry((ir.ty(*operand), bits)).or_insert(*operand),
                None => self.found.leader(*operand),
            };
        }
        (data, ir.ty(ir.result(inst)))
    }
}

/// Whether the operation traps on some operands, and has no other effect.
fn is_partial(opcode: Opcode) -> bool {
    matches!(opcode, Opcode::Udiv | Opcode::Sdiv | Opcode::Urem | Opcode::Srem) || is_checked_conversion(opcode)
}

pub(super) fn is_checked_conversion(opcode: Opcode) -> bool {
    matches!(opcode, Opcode::FcvtToSint | Opcode::FcvtToUint)
}
