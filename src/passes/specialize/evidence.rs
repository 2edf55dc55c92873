//! Whether there is a reason to take a value for a float or for an integer, where a site has a fast path for both.
//!
//! Values that meet in arithmetic have one type, or the operation would need its slow path. Variables and fields tend to keep
//! theirs. So this is type inference by unification. A site with one fast path is strong evidence for all that its subjects
//! meet, and the value that a variable starts with is weak evidence.

use super::sites::{Kinds, LARGEST_TEST, Sites, does_arithmetic};
use crate::analysis::address_groups::shape;
use crate::analysis::facts::implications::evident;
use crate::analysis::facts::{slice, taken_edge};
use crate::host::{Access, Inspect, Map};
use crate::ir::{Ir, Kind};
use crate::unit::Unit;
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Block, Inst, Opcode, Value, types};
use smallvec::SmallVec;

/// An element's address is this many instructions away from a boxed array and a boxed index.
pub(super) const ADDRESS_DEPTH: u32 = 5;
/// How many of the values that a class is given are looked at.
const MOST_SEEDS: usize = 4;
/// Boxing a float takes up to this many instructions.
const BOXING_DEPTH: usize = 3;
/// Two tests for each of three types, and some jumps.
const LONGEST_SITE: usize = 12;

#[derive(Default)]
struct Class {
    strong: Kinds,
    /// Values that it is given, and that were boxed on the spot.
    seeds: SmallVec<[Value; MOST_SEEDS]>,
}

#[derive(Default)]
pub(super) struct Evidence {
    /// A union-find.
    parents: Map<Value, Value>,
    classes: Map<Value, Class>,
    /// The parameters in which the leaves of a site meet.
    results: EntitySet<Value>,
}

impl Evidence {
    pub fn gather(unit: &Unit<'_>, sites: &Sites) -> Self {
        let (ir, mut evidence) = (&unit.ir, Self::default());
        let (mut places, mut results, mut returns) = (Map::default(), Vec::new(), Vec::new());
        for &block in ir.blocks().iter().filter(|&&block| !ir.heat().is_cold(block)) {
            evidence.take_test(ir, sites, block);
            evidence.take_params(ir, block);
            for inst in ir.insts(block) {
                if let Some(access) = Access::of(ir, inst) {
                    let value = access.stored.unwrap_or_else(|| ir.result(inst));
                    let place = (shape(ir, access.address, ADDRESS_DEPTH), access.offset);
                    // A frame's slots are used again for other types.
                    match places.insert(place, value) {
                        Some(earlier) if access.stored.is_none() => evidence.flow(ir, earlier, value),
                        _ => {}
                    }
                } else if ir.opcode(inst) == Opcode::Return {
                    returns.push(inst);
                } else if unit.calls_itself(inst) {
                    evidence.take_recursion(ir, inst, &mut results);
                }
            }
        }
        for inst in returns {
            for (returned, &result) in ir.args(inst).zip(&results) {
                // A zero is more often the result of an error than a float.
                if ir.literal(returned) != Some(0) {
                    evidence.flow(ir, returned, result);
                }
            }
        }
        evidence
    }

    fn take_test(&mut self, ir: &Ir<'_>, sites: &Sites, block: Block) {
        let Some(root) = sites.root(block) else { return };
        let (first, kinds) = (sites.subjects(root)[0], sites.kinds_ahead(root));
        if kinds.has(Kinds::CONVERTED) {
            return;
        }
        for &subject in sites.subjects(block) {
            self.unite(subject, first);
            self.flow(ir, subject, first);
        }
        if kinds == Kinds::FLOAT || kinds == Kinds::OTHER {
            let class = self.class_of(first);
            class.strong = class.strong.with(kinds);
        }
        for leaf in ir.successors(block).filter(|&to| !sites.is_inner(to) && !ir.heat().is_cold(to)) {
            if ir.outgoing(leaf).len() > 2 || !does_arithmetic(ir, leaf) {
                continue;
            }
            // No language makes an integer of a quotient, or of what meets a float constant, without a call.
            let is_float_constant = |arg| ir.ty(arg).is_float() && ir.is_literal(ir.uncast(arg));
            let needs_floats = |inst| ir.is_of_kind(inst, Kind::Division) || ir.args(inst).any(is_float_constant);
            if ir.insts(leaf).take(LARGEST_TEST).any(needs_floats) {
                let class = self.class_of(first);
                class.strong = class.strong.with(Kinds::FLOAT);
            }
            for edge in ir.outgoing(leaf).filter(|&edge| !ir.retreats(edge)) {
                for (&param, arg) in ir.dfg.block_params(ir[edge].to).iter().zip(ir.edge_args(edge)) {
                    if ir.ty(param).is_int()
                        && ir.ty(param) == ir.ty(first)
                        && arg.is_some_and(|arg| ir.is_literal(arg) || ir.def_block(arg) == leaf)
                    {
                        self.unite(param, first);
                        self.results.insert(param);
                    }
                }
            }
        }
    }

    /// What the leaves of a site pass to their merge is no seed, since they differ by design.
    fn take_params(&mut self, ir: &Ir<'_>, block: Block) {
        for param in ir.params(block).filter(|&param| ir.ty(param).is_int()) {
            if self.results.contains(param) {
                continue;
            }
            for (edge, input) in ir.inputs(param) {
                if let Some(input) = input
                    && !ir.heat().is_cold(ir[edge].from)
                {
                    self.flow(ir, input, param);
                }
            }
        }
    }

    /// `results` are those of the first such call.
    fn take_recursion(&mut self, ir: &Ir<'_>, call: Inst, results: &mut Vec<Value>) {
        for (arg, param) in ir.args(call).zip(ir.params(ir.entry())) {
            self.flow(ir, arg, param);
        }
        if results.is_empty() {
            results.extend(ir.results(call));
        }
        for (&result, &first) in ir.results(call).iter().zip(results.iter()) {
            self.unite(result, first);
        }
    }

    fn flow(&mut self, ir: &Ir<'_>, from: Value, to: Value) {
        if !ir.is_literal(from) {
            self.unite(from, to);
        }
        if ir.def(from).is_some_and(|def| ir.is_pure(def)) {
            let seeds = &mut self.class_of(to).seeds;
            if seeds.len() < MOST_SEEDS && !seeds.contains(&from) {
                seeds.push(from);
            }
        }
    }

    /// `b`'s class keeps its name.
    fn unite(&mut self, a: Value, b: Value) {
        let (a, b) = (self.find(a), self.find(b));
        if a == b {
            return;
        }
        self.parents.insert(a, b);
        if let Some(gone) = self.classes.remove(&a) {
            let class = self.classes.entry(b).or_default();
            class.strong = class.strong.with(gone.strong);
            class.seeds.extend(gone.seeds);
            class.seeds.truncate(MOST_SEEDS);
        }
    }

    fn find(&mut self, mut value: Value) -> Value {
        while let Some(&parent) = self.parents.get(&value) {
            let further = self.parents.get(&parent).copied().unwrap_or(parent);
            self.parents.insert(value, further);
            value = further;
        }
        value
    }

    fn class_of(&mut self, value: Value) -> &mut Class {
        let name = self.find(value);
        self.classes.entry(name).or_default()
    }

    /// The kind that a block's test is likely to find. `None` if there is no evidence, or some for each.
    pub fn kind_at(&mut self, ir: &Ir<'_>, sites: &Sites, block: Block) -> Option<Kinds> {
        let (root, class) = (sites.root(block)?, self.class_of(*sites.subjects(block).first()?));
        let mut kinds = class.strong;
        if kinds == Kinds::NONE {
            kinds = class.seeds.iter().map(|&seed| kind_of_seed(ir, sites, root, seed)).fold(kinds, Kinds::with);
        }
        [Kinds::FLOAT, Kinds::OTHER].into_iter().find(|&kind| kind == kinds)
    }
}

/// The leaf that a site would choose, if all its subjects were like `seed`.
fn kind_of_seed(ir: &Ir<'_>, sites: &Sites, root: Block, seed: Value) -> Kinds {
    let operand = |&value: &Value| ir.def(value).filter(|&def| ir.is_pure(def)).and_then(|def| ir.args(def).next());
    let mut sources = std::iter::successors(Some(seed), operand).take(1 + BOXING_DEPTH);
    if sources.any(|source| ir.ty(source) == types::F64)
        && !ir.def(seed).is_some_and(|def| ir.opcode(def) == Opcode::Select)
    {
        return Kinds::FLOAT;
    }
    let (fact, mut block) = (evident(ir, seed), root);
    for _ in 0..LONGEST_SITE {
        let arm = if sites.subjects(block).is_empty() {
            Some(ir.edge_from(block, 0))
        } else {
            let supposed = |value| (sites.subjects(block).contains(&value) && ir.ty(value) == fact.ty).then_some(fact);
            taken_edge(ir, block, &slice::evaluate(ir, block, ir.arg(ir.terminator(block), 0), &supposed))
        };
        match arm {
            Some(arm) if sites.is_inner(ir[arm].to) => block = ir[arm].to,
            Some(arm) => return sites.kinds_behind(ir, arm),
            None => break,
        }
    }
    Kinds::NONE
}
