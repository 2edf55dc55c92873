//! Finds each web: the values and flexible nodes whose banks bear on one another.

use super::costs::Solver;
use super::flexible::{Node, counterpart};
use crate::analysis::address_groups::AddressGroups;
use crate::host::{Inspect, Map};
use crate::ir::{Guess, Ir, Kind, Use};
use crate::unit::Unit;
use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{Inst, Opcode, Value};
use smallvec::SmallVec;
use std::ops::Range;

/// One end of a flow of bits.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum End {
    Integer,
    Float,
    /// An index into [`Web::nodes`].
    Flexible(u32),
}

/// A value with its casts dissolved.
pub(super) struct Flow {
    pub value: Value,
    pub def: End,
    /// A range of [`Web::uses`].
    pub uses: Range<usize>,
}

#[derive(Default)]
pub(super) struct Web {
    pub nodes: Vec<Node>,
    pub flows: Vec<Flow>,
    pub uses: Vec<(Use, End)>,
    /// Uses of non-zero constants, by node. Constants are made again for each use, so they link nothing.
    pub constants: Vec<(Use, u32)>,
    /// Accesses that must keep one type between them.
    pub ties: Vec<(u32, u32)>,
}

/// Calls `visit` with each use of `value` or of a cast of it to the other bank, and the value that it reads.
pub(super) fn uses_through_casts(unit: &Unit<'_>, value: Value, mut visit: impl FnMut(Use, Value)) {
    for user in unit.ir.uses(value) {
        match crossing(&unit.ir, user.inst) {
            Some(cast) => unit.ir.uses(cast).for_each(|user| visit(user, cast)),
            None => visit(user, value),
        }
    }
}

/// The result of a cast between the banks.
pub(super) fn crossing(ir: &Ir<'_>, inst: Inst) -> Option<Value> {
    let operand = ir.cast_operand(inst)?;
    Some(ir.result(inst)).filter(|&result| counterpart(ir.ty(operand)) == Some(ir.ty(result)))
}

/// The nodes to flip, each with its operands.
pub(super) fn choose_banks(unit: &mut Unit<'_>) -> Vec<(Node, SmallVec<[Use; 2]>)> {
    let ir = &unit.ir;
    let casts = ir
        .all(Kind::Cast)
        .into_iter()
        .filter(|&cast| crossing(ir, cast).is_some() && !ir.is_fallback(ir.block_of(cast)));
    let is_lane_move = |&inst: &Inst| {
        matches!(ir.opcode(inst), Opcode::Splat | Opcode::ScalarToVector | Opcode::Insertlane | Opcode::Extractlane)
    };
    let lanes = ir.unordered(Kind::Vector).filter(is_lane_move).filter_map(|inst| Node::of_inst(unit, inst));
    let seeds: Vec<Seed> = casts.map(|cast| Seed::Value(ir.arg(cast, 0))).chain(lanes.map(Seed::Node)).collect();
    if seeds.is_empty() {
        return Vec::new();
    }
    let calls = unit.target.calls(ir);
    let (mut finder, mut solver, mut flips) = (Finder::default(), Solver::new(unit, &calls), Vec::new());
    for seed in seeds {
        finder.flood(unit, seed);
        for node in solver.solve(unit, &finder.web) {
            flips.push((node, node.operands(unit)));
        }
    }
    flips
}

#[derive(Clone, Copy)]
enum Seed {
    Value(Value),
    Node(Node),
}

#[derive(Default)]
struct Finder {
    web: Web,
    /// Each node's index in its own web.
    indices: Map<Node, u32>,
    seen: EntitySet<Value>,
    free_params: SecondaryMap<Value, Option<bool>>,
    groups: Option<AddressGroups>,
    pending: Vec<Value>,
}

impl Finder {
    /// Leaves the web empty if the seed belongs to an earlier one.
    fn flood(&mut self, unit: &Unit<'_>, seed: Seed) {
        let Web { nodes, flows, uses, constants, ties } = &mut self.web;
        nodes.clear();
        flows.clear();
        uses.clear();
        constants.clear();
        ties.clear();
        match seed {
            Seed::Value(value) => self.pending.push(value),
            Seed::Node(node) => _ = self.index(node),
        }
        let mut next = 0;
        loop {
            if let Some(value) = self.pending.pop() {
                self.add_flow(unit, value);
            } else if next < self.web.nodes.len() {
                self.expand(unit, next as u32);
                next += 1;
            } else {
                return;
            }
        }
    }

    /// Adds the node to this web, unless an earlier one has it.
    fn index(&mut self, node: Node) -> Option<u32> {
        let index = *self.indices.entry(node).or_insert_with(|| {
            self.web.nodes.push(node);
            self.web.nodes.len() as u32 - 1
        });
        (self.web.nodes.get(index as usize) == Some(&node)).then_some(index)
    }

    fn expand(&mut self, unit: &Unit<'_>, index: u32) {
        let (ir, node) = (&unit.ir, self.web.nodes[index as usize]);
        self.pending.extend(node.output(ir));
        node.inputs(unit, |input, user| {
            let source = ir.uncast(input);
            match ir.literal(source) {
                Some(0) => {}
                Some(_) => self.web.constants.push((user, index)),
                None => self.pending.push(source),
            }
        });
        if let Node::Access(inst) = node {
            let groups = self.groups.get_or_insert_with(|| AddressGroups::new(ir, |ty| counterpart(ty).is_some()));
            let sibling = groups.siblings(inst).find_map(|sibling| Node::of_inst(unit, sibling));
            if let Some(sibling) = sibling.and_then(|sibling| self.index(sibling)) {
                self.web.ties.push((index, sibling));
            }
        }
    }

    fn add_flow(&mut self, unit: &Unit<'_>, value: Value) {
        let ir = &unit.ir;
        if ir.literal(value).is_some() || !self.seen.insert(value) {
            return;
        }
        let def = match ir.def(value) {
            Some(inst) => Node::of_inst(unit, inst).filter(|node| node.output(ir) == Some(value)),
            None => self.free_param(unit, value),
        };
        let def = self.end(ir, def, value);
        let start = self.web.uses.len();
        uses_through_casts(unit, value, |user, read| {
            let node = match ir.param_fed_by(user) {
                Some(param) => self.free_param(unit, param),
                None => Node::of_inst(unit, user.inst).filter(|node| {
                    node.operands(unit).iter().any(|own| own.inst == user.inst && own.place == user.place)
                }),
            };
            let end = self.end(ir, node, read);
            self.web.uses.push((user, end));
        });
        self.web.flows.push(Flow { value, def, uses: start..self.web.uses.len() });
    }

    fn free_param(&mut self, unit: &Unit<'_>, param: Value) -> Option<Node> {
        // A float would be spilled for the calls of a fallback, and those may be hot after all.
        let (ir, block) = (&unit.ir, unit.ir.def_block(param));
        let is_free = || !ir.is_fallback(block) && ir.guess(block) != Some(Guess::Gate) && ir.is_free_param(param);
        self.free_params[param].get_or_insert_with(is_free).then_some(Node::Param(param))
    }

    fn end(&mut self, ir: &Ir<'_>, node: Option<Node>, value: Value) -> End {
        match node.and_then(|node| self.index(node)) {
            Some(index) => End::Flexible(index),
            None if ir.ty(value).is_float() => End::Float,
            None => End::Integer,
        }
    }
}
