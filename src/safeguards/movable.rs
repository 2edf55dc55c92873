//! Keeps `can_move` only on the loads of which it is still true.
//!
//! The flag promises that a load is safe wherever its operands are available. That is a promise about the address as the
//! front end wrote it. One that is equal only on this path may be available, and wrong, on others. So a load or its copy
//! keeps the flag exactly if its address is the same expression, of the same values or of their copies.

use super::stock::Stock;
use crate::analysis::fingerprints::is_sure_merge;
use crate::analysis::forwarding::Forwarding;
use crate::analysis::invariance::{HOIST_LIMIT, is_invariant};
use crate::host::{Access, Inspect, Map};
use crate::ir::{Ir, Kind};
use crate::rule::Rule;
use crate::transform;
use crate::unit::Unit;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Inst, InstructionData, Type, Value};
use cranelift_codegen::packed_option::ReservedValue;
use smallvec::SmallVec;

/// Equal numbers stand for equal expressions.
type Expression = u32;

#[derive(PartialEq, Eq, Hash)]
enum Node {
    /// A value of the input that Cranelift does not move.
    Leaf(Value),
    /// An instruction without its operands, and their expressions.
    Operation(InstructionData, Type, SmallVec<[Expression; 3]>),
    /// The result of one that may trap, such as a division. Other operands could let Cranelift make it a pure one.
    Checked(Value, SmallVec<[Expression; 3]>),
}

/// Whether Cranelift may come to place the instruction by its operands alone.
fn may_float(ir: &Ir<'_>, inst: Inst) -> bool {
    ir.floats_freely(inst) || ir.opcode(inst).can_trap() && ir.only_result(inst).is_some()
}

/// Takes each load out of the loops that Cranelift would take it out of, so that losing the flag costs it nothing.
pub(super) fn hoist(unit: &mut Unit<'_>) {
    for load in unit.ir.all(Kind::MovableLoad) {
        hoist_load(unit, load);
    }
}

pub(super) fn hoist_load(unit: &mut Unit<'_>, load: Inst) {
    let ir = &mut unit.ir;
    let (loops, loaded) = (ir.loops(), ir.result(load));
    let nest = loops.nest(ir.block_of(load)).take(HOIST_LIMIT);
    let left = nest.take_while(|&header| loops.is_natural(header) && is_invariant(ir, header, loaded)).last();
    let Some(header) = left else { return };
    let position = ir.terminator(ir.dominators().idom(header).expect("the entry block heads no loop"));
    transform::hoist(ir, header, load, position);
    unit.journal.count_cleanup(Rule::HoistInvariant, 1);
}

pub(super) fn pin_all(ir: &mut Ir<'_>) {
    for load in ir.all(Kind::MovableLoad) {
        ir.pin_load(load);
    }
}

#[derive(Default)]
pub(super) struct Promises {
    expressions: Map<Node, Expression>,
    /// The address of each load, as a base and an offset.
    addresses: SecondaryMap<Inst, Option<(Expression, i64)>>,
}

impl Promises {
    pub fn new(ir: &Ir<'_>) -> Self {
        let (mut this, mut known) = (Self::default(), Map::default());
        for load in ir.unordered(Kind::MovableLoad) {
            this.addresses[load] = Some(this.address(ir, load, &mut known));
        }
        this
    }

    /// Clears the flag of each load whose address is no longer the expression that it was.
    pub fn withdraw_broken(&mut self, ir: &mut Ir<'_>) {
        let (mut known, mut broken) = (Map::default(), Vec::new());
        for load in ir.unordered(Kind::MovableLoad) {
            if Some(self.address(ir, load, &mut known)) != self.addresses[ir.original_inst(load)] {
                broken.push(load);
            }
        }
        for load in broken {
            ir.pin_load(load);
        }
    }

    /// The loads whose expression Cranelift will change, by removing a parameter or merging two operations.
    pub fn exposed(&mut self, ir: &Ir<'_>, forwarding: &Forwarding, stock: &mut Stock<'_>) -> Vec<Inst> {
        let mut known = Map::default();
        for load in ir.unordered(Kind::MovableLoad) {
            self.address(ir, load, &mut known);
        }
        let may_be_removed = |&value: &Value| ir.def(value).is_none() && !is_sure_merge(ir, value);
        let mut exposed: Vec<Value> = known.keys().copied().filter(may_be_removed).collect();
        exposed.extend(&forwarding.merged_checks);
        for &repeat in &forwarding.repeats {
            if let Some(loaded) = ir.only_result(repeat.access)
                && known.contains_key(&loaded)
                && !stock.repeats_same_load(ir, repeat)
            {
                exposed.push(loaded);
            }
        }
        let mut broken = Vec::new();
        while let Some(value) = exposed.pop() {
            if known.remove(&value).is_none() {
                continue;
            }
            for user in ir.uses(value) {
                if Access::of(ir, user.inst).is_some_and(|access| access.flags.can_move()) {
                    broken.push(user.inst);
                }
                if may_float(ir, user.inst) {
                    exposed.push(ir.result(user.inst));
                }
            }
        }
        ir.sort(&mut broken);
        broken
    }

    fn address(&mut self, ir: &Ir<'_>, load: Inst, known: &mut Map<Value, Expression>) -> (Expression, i64) {
        let access = Access::of(ir, load).expect("only loads are promised");
        let (base, addend) = ir.constant_sum(access.address).unwrap_or((access.address, 0));
        self.expression(ir, access.address, known);
        (self.expression(ir, base, known), addend.wrapping_add(access.offset.into()))
    }

    fn expression(&mut self, ir: &Ir<'_>, root: Value, known: &mut Map<Value, Expression>) -> Expression {
        let mut pending = vec![root];
        while let Some(&value) = pending.last() {
            let node = match ir.def(value).filter(|&inst| may_float(ir, inst)) {
                None => Node::Leaf(ir.original_value(value)),
                Some(inst) => {
                    let waiting = pending.len();
                    pending.extend(ir.args(inst).filter(|arg| !known.contains_key(arg)));
                    if pending.len() > waiting {
                        continue;
                    }
                    let (mut data, operands) = (ir.dfg.insts[inst], ir.args(inst).map(|arg| known[&arg]).collect());
                    data.arguments_mut(&mut Default::default()).fill(Value::reserved_value());
                    if ir.floats_freely(inst) {
                        Node::Operation(data, ir.ty(value), operands)
                    } else {
                        Node::Checked(ir.original_value(value), operands)
                    }
                }
            };
            let next = self.expressions.len() as Expression;
            known.insert(value, *self.expressions.entry(node).or_insert(next));
            pending.pop();
        }
        known[&root]
    }
}
