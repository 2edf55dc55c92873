//! Finds each web: the values and flexible nodes whose banks bear on one another.

use super::costs::Solver;
use super::flexible::{Node, counterpart};
use crate::analysis::Map;
use crate::analysis::address_groups::AddressGroups;
use crate::analysis::uses::Use;
use crate::clif::Inspect;
use crate::unit::Unit;
use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{Function, Inst, Opcode, Value};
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
    for user in unit.uses.of(value) {
        match crossing(unit.func, user.inst) {
            Some(cast) => unit.uses.of(cast).for_each(|user| visit(user, cast)),
            None => visit(user, value),
        }
    }
}

/// The result of a cast between the banks.
pub(super) fn crossing(func: &Function, inst: Inst) -> Option<Value> {
    let operand = func.cast_operand(inst)?;
    Some(func.result(inst)).filter(|&result| counterpart(func.ty(operand)) == Some(func.ty(result)))
}

/// The nodes to flip, each with its operands.
pub(super) fn choose_banks(unit: &mut Unit<'_>) -> Vec<(Node, SmallVec<[Value; 2]>)> {
    let func = &*unit.func;
    let casts = unit
        .uses
        .casts
        .iter()
        .filter(|&&cast| crossing(func, cast).is_some())
        .map(|&cast| Seed::Value(func.arg(cast, 0)));
    let is_lane_move = |&&inst: &&_| {
        matches!(func.opcode(inst), Opcode::Splat | Opcode::ScalarToVector | Opcode::Insertlane | Opcode::Extractlane)
    };
    let lanes =
        unit.uses.vectors.iter().filter(is_lane_move).filter_map(|&inst| Node::of_inst(unit, inst)).map(Seed::Node);
    let seeds: Vec<Seed> = casts.chain(lanes).collect();
    if seeds.is_empty() {
        return Vec::new();
    }
    let calls = unit.uses.calls.clone();
    let (mut finder, mut solver, mut flips) = (Finder::default(), Solver::new(unit, &calls), Vec::new());
    for seed in seeds {
        finder.flood(unit, seed);
        for node in solver.solve(unit, &finder.web) {
            let mut operands = SmallVec::new();
            if node.inst().is_some() {
                node.inputs(unit, |value, _| operands.push(value));
            }
            flips.push((node, operands));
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

    fn index(&mut self, node: Node) -> u32 {
        *self.indices.entry(node).or_insert_with(|| {
            self.web.nodes.push(node);
            self.web.nodes.len() as u32 - 1
        })
    }

    fn expand(&mut self, unit: &Unit<'_>, index: u32) {
        let (func, node) = (&*unit.func, self.web.nodes[index as usize]);
        self.pending.extend(node.output(func));
        node.inputs(unit, |input, user| {
            let source = func.uncast(input);
            match func.literal(source) {
                Some(0) => {}
                Some(_) => self.web.constants.push((user, index)),
                None => self.pending.push(source),
            }
        });
        if let Node::Access(inst) = node {
            let groups =
                self.groups.get_or_insert_with(|| AddressGroups::new(func, unit.cfg, |ty| counterpart(ty).is_some()));
            let sibling = groups.siblings(inst).next();
            if let Some(sibling) = sibling.and_then(|sibling| Node::of_inst(unit, sibling)) {
                let tie = (index, self.index(sibling));
                self.web.ties.push(tie);
            }
        }
    }

    fn add_flow(&mut self, unit: &Unit<'_>, value: Value) {
        let func = &*unit.func;
        if func.literal(value).is_some() || !self.seen.insert(value) {
            return;
        }
        let def = match func.def(value) {
            Some(inst) => Node::of_inst(unit, inst).filter(|node| node.output(func) == Some(value)),
            None => self.free_param(unit, value),
        };
        let def = self.end(func, def, value);
        let start = self.web.uses.len();
        uses_through_casts(unit, value, |user, read| {
            let node = match user.param(func, unit.cfg) {
                Some(param) => self.free_param(unit, param),
                None => Node::of_inst(unit, user.inst).filter(|node| {
                    node.operands(unit).iter().any(|own| own.inst == user.inst && own.place == user.place)
                }),
            };
            let end = self.end(func, node, read);
            self.web.uses.push((user, end));
        });
        self.web.flows.push(Flow { value, def, uses: start..self.web.uses.len() });
    }

    fn free_param(&mut self, unit: &Unit<'_>, param: Value) -> Option<Node> {
        self.free_params[param]
            .get_or_insert_with(|| unit.cfg.is_free_param(unit.func, param))
            .then_some(Node::Param(param))
    }

    fn end(&mut self, func: &Function, node: Option<Node>, value: Value) -> End {
        match node {
            Some(node) => End::Flexible(self.index(node)),
            None if func.ty(value).is_float() => End::Float,
            None => End::Integer,
        }
    }
}
