//! Chooses the trace to copy, by walking an extent once with facts. Nothing here has to be true.
//!
//! At a tag test that the facts leave open, an arm that is bound for a slow call becomes a side exit. Where neither is, both
//! stay, unless there is [evidence](super::evidence) for one. With a profile, the counts choose: a rare arm of a tag test is a
//! side exit, and so is any edge that never ran.

use super::class::Class;
use super::evidence::{ADDRESS_DEPTH, Evidence};
use super::extent::Extent;
use super::sites::{Kinds, LARGEST_TEST, Sites};
use crate::analysis::address_groups::shape;
use crate::analysis::facts::{Facts, Scope};
use crate::analysis::tag_tests::is_overflow_flag;
use crate::host::{Access, Inspect, Map, Set, is_call};
use crate::ir::{Edge, Ir};
use cranelift_codegen::ir::{AliasRegion, Block, Inst, Opcode, Value, types};
use smallvec::SmallVec;

/// How many blocks of an arm are followed to see whether it is bound for a slow call: two tests for each of three types.
const LOOK_AHEAD: u32 = 6;
/// As many as `memory` follows.
const MOST_PLACES: usize = 64;
/// A call with a few arguments, and a store of each.
const LARGEST_DETOUR: usize = 12;

/// The blocks and edges of an extent that the copy will have, and what is assumed along them.
#[derive(Default)]
pub(super) struct Trace {
    /// The start first.
    pub blocks: Vec<Block>,
    pub edges: Set<Edge>,
    /// The edges that are left out only because they never ran. They save no test.
    pub unused: Set<Edge>,
    pub classes: Map<Value, Class>,
    /// The keys of `classes`, in the order of their tests.
    pub subjects: Vec<Value>,
    /// For each, the block that first tests it.
    pub first_tests: Map<Value, Block>,
    /// Those that their first site tests twice, as with `is it a float? is it an integer?`.
    pub tested_twice: Set<Value>,
    /// Those that only arithmetic reads.
    pub untested: Set<Value>,
    /// Those that the trace lets have more than one type. They get no guard.
    pub polymorphic: Set<Value>,
    /// How many branches the facts have decided.
    pub decided: usize,
    /// The blocks that some iterations go round.
    pub conditional: Set<Block>,
}

/// Addresses are compared by shape, since their values have yet to be numbered.
#[derive(Clone, Copy, PartialEq)]
struct Place {
    base: u64,
    offset: i32,
    region: Option<AliasRegion>,
}

impl Place {
    fn is_apart_from(self, other: Self) -> bool {
        let regions_differ = self.region.zip(other.region).is_some_and(|(own, other)| own != other);
        regions_differ || self.base == other.base && self.offset != other.offset
    }
}

struct Walk<'a, 'u> {
    ir: &'a Ir<'u>,
    facts: &'a mut Facts,
    extent: Extent<'a>,
    sites: &'a Sites,
    evidence: &'a mut Evidence,
    trace: Trace,
    /// The latest values that the trace has loaded or stored.
    memory: Vec<(Place, Value)>,
    /// How many edges of the trace lead to blocks that have not been visited, or come round.
    open_ends: usize,
}

pub(super) fn choose(
    ir: &Ir<'_>,
    facts: &mut Facts,
    extent: Extent<'_>,
    sites: &Sites,
    evidence: &mut Evidence,
) -> Trace {
    facts.forget_changed();
    let mut walk =
        Walk { ir, facts, extent, sites, evidence, trace: Trace::default(), memory: Vec::new(), open_ends: 0 };
    for &block in extent.blocks {
        walk.visit(block);
    }
    walk.trace
}

/// Whether the edge leads to a few instructions that make a call and go on, as a poll or a full nursery does. Those come sooner
/// or later, however short the training was, and a copy of them is smaller than a side exit.
fn is_short_detour(ir: &Ir<'_>, edge: Edge) -> bool {
    let block = ir[edge].to;
    ir.outgoing(block).len() == 1
        && ir.block_size(block) <= LARGEST_DETOUR
        && ir.insts(block).any(|inst| is_call(ir.opcode(inst)))
}

/// Whether the edge leaves a fast path for the real helper, whose result may be anything.
fn misses_fast_path(ir: &Ir<'_>, edge: Edge) -> bool {
    let block = ir[edge].to;
    let is_miss = |inst| ir.is_real_call(inst) && ir.results(inst).iter().any(|&result| ir.use_count(result) > 0);
    ir.has_helpers() && ir.heat().is_cold(block) && ir.insts(block).take(LARGEST_DETOUR).any(is_miss)
}

impl Trace {
    pub fn edges_into(&self, ir: &Ir<'_>, block: Block) -> SmallVec<[Edge; 4]> {
        ir.incoming(block).iter().copied().filter(|edge| self.edges.contains(edge)).collect()
    }

    /// Gives the block's parameters what the trace passes them, and returns its scope. `None` if it is not reached.
    pub fn enter(&self, ir: &Ir<'_>, facts: &mut Facts, block: Block) -> Option<Scope> {
        let mut edges = self.edges_into(ir, block);
        edges.retain(|edge| !ir.retreats(*edge));
        let scope = edges.iter().map(|&edge| facts.scope_on(edge)).reduce(|a, b| facts.common_scope(a, b))?;
        if !ir.loops().is_header(block) {
            for (index, &param) in ir.dfg.block_params(block).iter().enumerate() {
                if let Some(fact) = facts.passed(ir, &edges, index) {
                    facts.set(param, &fact);
                }
            }
        }
        Some(scope)
    }
}

impl Walk<'_, '_> {
    fn is_slow(&self, block: Block) -> bool {
        self.ir.heat().is_cold(block)
    }

    /// Whether the edge leads to a slow path, or was counted and is rare.
    fn is_slow_arm(&self, edge: Edge) -> bool {
        let to = self.ir[edge].to;
        self.is_slow(to) || self.ir.heat().is_rare(edge) && self.extent.keeps(self.ir, edge)
    }

    /// Leaves out the edges that a profile has never seen taken, and the misses of fast paths. They become side exits.
    fn take_those_that_ran(&mut self, edges: &[Edge], scope: Scope) {
        let ir = self.ir;
        let is_unused = |edge: Edge| {
            let is_within = self.extent.keeps(ir, edge);
            // Leaving a loop's copy costs the next iterations too.
            let is_rare = if self.extent.is_loop { ir.edge_count(edge) == Some(0.0) } else { ir.heat().is_rare(edge) };
            is_rare && is_within && !ir.throws(edge) && !is_short_detour(ir, edge)
        };
        let (unused, mut used): (SmallVec<[Edge; 2]>, SmallVec<[Edge; 2]>) =
            edges.iter().copied().partition(|&edge| is_unused(edge));
        used.retain(|edge| !misses_fast_path(ir, *edge) || !self.extent.keeps(ir, *edge));
        if used.is_empty() {
            return self.take(edges, scope);
        }
        self.trace.unused.extend(unused);
        self.take(&used, scope);
    }

    fn visit(&mut self, block: Block) {
        let ir = self.ir;
        let scope =
            if block == self.extent.start { Some(Scope::default()) } else { self.trace.enter(ir, self.facts, block) };
        let Some(scope) = scope else { return };
        self.trace.blocks.push(block);
        self.open_ends -= self.trace.edges_into(ir, block).into_iter().filter(|&edge| self.is_usual(edge)).count();
        if self.open_ends > 0 || self.is_slow(block) {
            self.trace.conditional.insert(block);
        }
        if self.extent.is_loop {
            self.suppose_invariant_floats(block);
        }
        let mut end = self.facts.visit(ir, block, scope);
        if self.recall(block, scope) {
            end = self.facts.visit(ir, block, scope);
        }
        let Some(end) = end else { return };
        let open = self.open_edges(block, end);
        if open.len() < ir.outgoing(block).len() {
            self.trace.decided += 1;
        }
        match open[..] {
            [first, second] if ir.opcode(ir[first].branch) == Opcode::Brif => self.choose([first, second], scope, end),
            _ => self.take_those_that_ran(&open, end),
        }
    }

    /// Whether the edge is a part of an iteration that takes no slow path.
    fn is_usual(&self, edge: Edge) -> bool {
        let (ir, from, to) = (self.ir, self.ir[edge].from, self.ir[edge].to);
        let is_inner_latch = ir.retreats(edge) && to != self.extent.start;
        self.extent.keeps(ir, edge) && !is_inner_latch && !self.is_slow(from) && !self.is_slow(to)
    }

    /// A float from outside that is never tested could still bring a NaN that looks like a tag.
    fn suppose_invariant_floats(&mut self, block: Block) {
        let ir = self.ir;
        if self.is_slow(block) {
            return;
        }
        let is_arithmetic =
            |&inst: &Inst| ir.only_result(inst).is_some_and(|result| ir.ty(result) == types::F64) && ir.is_pure(inst);
        for operand in ir.insts(block).filter(is_arithmetic).flat_map(|inst| ir.args(inst)) {
            let (value, addend) = ir.constant_sum(operand).unwrap_or((operand, 0));
            let is_outside = !ir.is_literal(value) && !self.extent.contains(ir.def_block(value));
            let is_unboxed = || ir.ty(operand) == types::I64 && Class::float_in(ir, value).is_some();
            if is_outside && !self.trace.classes.contains_key(&value) && (ir.ty(operand) == types::F64 || is_unboxed())
            {
                let class = Class::Float { offset: addend.wrapping_neg() as u64 };
                self.facts.set(value, &class.fact(ir.ty(value), false));
                self.trace.untested.insert(value);
                self.assume(value, class);
            }
        }
    }

    /// Takes each load for what the trace last had in its place, as `memory` or Cranelift will probably prove. Says
    /// whether that has shown anything.
    fn recall(&mut self, block: Block, scope: Scope) -> bool {
        let (ir, mut has_changed) = (self.ir, false);
        for inst in ir.insts(block) {
            if is_call(ir.opcode(inst)) && !self.is_slow(block) {
                self.memory.clear();
            }
            let Some(access) = Access::of(ir, inst) else { continue };
            let base = shape(ir, access.address, ADDRESS_DEPTH);
            let place = Place { base, offset: access.offset, region: access.flags.region() };
            let value = access.stored.unwrap_or_else(|| ir.result(inst));
            if access.stored.is_some() {
                self.memory.retain(|&(other, _)| place.is_apart_from(other));
            }
            match self.memory.iter().find(|&&(other, earlier)| other == place && ir.ty(earlier) == ir.ty(value)) {
                Some(&(_, earlier)) => has_changed |= self.facts.set(value, &self.facts.at(ir, scope, earlier)),
                None if self.memory.len() < MOST_PLACES => self.memory.push((place, value)),
                None => {}
            }
        }
        has_changed
    }

    fn open_edges(&self, block: Block, end: Scope) -> SmallVec<[Edge; 2]> {
        self.ir.outgoing(block).filter(|&edge| self.facts.allows(self.ir, edge, end)).collect()
    }

    fn take(&mut self, edges: &[Edge], scope: Scope) {
        for &edge in edges {
            self.facts.follow(self.ir, edge, scope);
            self.trace.edges.insert(edge);
            self.open_ends += usize::from(self.is_usual(edge));
        }
    }

    /// `start` and `end` are the scopes of the branch's block.
    fn choose(&mut self, arms: [Edge; 2], start: Scope, end: Scope) {
        let (ir, block) = (self.ir, self.ir[arms[0]].from);
        let (condition, subjects) = (ir.arg(ir[arms[0]].branch, 0), self.sites.subjects(block));
        let stays_inside = arms.iter().all(|&arm| self.extent.keeps(ir, arm) || self.is_slow(ir[arm].to));
        if self.is_slow(block) || !stays_inside || subjects.is_empty() && !is_overflow_flag(ir, condition) {
            return self.take_those_that_ran(&arms, end);
        }
        let Some(arm) = self.likely_arm(arms, end) else {
            self.trace.polymorphic.extend(subjects);
            return self.take(&arms, end);
        };
        for &subject in subjects {
            let first = *self.trace.first_tests.entry(subject).or_insert(block);
            if first != block && self.sites.root(first) == self.sites.root(block) {
                self.trace.tested_twice.insert(subject);
            }
        }
        if self.sites.kinds_behind(ir, arm).has(Kinds::FLOAT)
            && let Some(scope) = self.suppose_floats(arm, start)
        {
            for &subject in subjects {
                if let Some(class) = self.class_to_assume(start, subject) {
                    self.assume(subject, class);
                }
            }
            return self.take(&[arm], scope);
        }
        self.take(&[arm], end);
        for input in self.inputs_of(condition) {
            let [before, after] = [end, self.facts.scope_on(arm)].map(|scope| self.facts.at(ir, scope, input));
            let tagged = if after.known == before.known { None } else { Class::tagged_as(&after) };
            if after != before
                && let Some(class) = tagged.or(Class::outside_as(&after))
            {
                self.assume(input, class);
            }
        }
    }

    /// `None` if both arms of a tag test must stay.
    fn likely_arm(&mut self, arms: [Edge; 2], scope: Scope) -> Option<Edge> {
        // Beside a slow path, the other arm is taken whatever it leads to.
        let depth = if arms.iter().any(|&arm| self.is_slow_arm(arm)) { 0 } else { LOOK_AHEAD };
        match arms.map(|arm| self.leads_to_slow_path(arm, scope, depth)) {
            [false, true] => Some(arms[0]),
            [true, false] => Some(arms[1]),
            // Where both arms were counted, the value does have two types.
            [false, false] if self.ir.edge_count(arms[0]).is_none() => {
                let kind = self.evidence.kind_at(self.ir, self.sites, self.ir[arms[0]].from)?;
                self.sites.arm_for(self.ir, arms, kind)
            }
            _ => None,
        }
    }

    /// The values that the extent computes a condition from.
    fn inputs_of(&self, condition: Value) -> SmallVec<[Value; 4]> {
        const CONDITION_LIMIT: usize = 24;
        let (ir, mut inputs) = (self.ir, SmallVec::new());
        let mut pending = SmallVec::<[Value; 8]>::from_slice(&[condition]);
        for _ in 0..CONDITION_LIMIT {
            let Some(value) = pending.pop() else { break };
            match ir.def(value).filter(|&inst| ir.is_pure(inst) && self.extent.contains(ir.block_of(inst))) {
                Some(inst) => pending.extend(ir.args(inst).filter(|&arg| !ir.is_literal(arg))),
                None => inputs.push(value),
            }
        }
        inputs
    }

    fn assume(&mut self, subject: Value, class: Class) {
        let members = |class: Class| class.fact(self.ir.ty(subject), false);
        match self.trace.classes.insert(subject, class) {
            None => self.trace.subjects.push(subject),
            Some(earlier) if earlier == class || members(earlier).meet(&members(class)).is_some() => {}
            Some(_) => _ = self.trace.polymorphic.insert(subject),
        }
    }

    /// The class of floats, unless the value is never unboxed as one, or is known to be one already.
    fn class_to_assume(&self, scope: Scope, value: Value) -> Option<Class> {
        let (class, fact) = (Class::float_in(self.ir, value)?, self.facts.at(self.ir, scope, value));
        if class.fact(fact.ty, true).includes(&fact) { None } else { Some(class) }
    }

    /// The scope at the end of the arm's block if its subjects are floats, provided that they then take the arm.
    fn suppose_floats(&mut self, arm: Edge, start: Scope) -> Option<Scope> {
        let (ir, block, mut scope) = (self.ir, self.ir[arm].from, start);
        for &subject in self.sites.subjects(block) {
            if let Some(class) = Class::float_in(ir, subject) {
                let fact = class.fact(ir.ty(subject), false).meet(&self.facts.at(ir, start, subject))?;
                scope = self.facts.assume(ir, block, scope, (subject, fact), Scope::default());
            }
        }
        if scope == start {
            return None;
        }
        if let Some(end) = self.facts.visit(ir, block, scope)
            && self.open_edges(block, end)[..] == [arm]
        {
            return Some(end);
        }
        self.facts.visit(ir, block, start);
        None
    }

    /// Whether every way on from the edge comes to a slow path before it comes to a merge.
    fn leads_to_slow_path(&mut self, edge: Edge, scope: Scope, depth: u32) -> bool {
        let (ir, block) = (self.ir, self.ir[edge].to);
        if self.is_slow_arm(edge) {
            return true;
        }
        let is_test = ir.outgoing(block).len() == 2 && ir.block_size(block) <= LARGEST_TEST;
        if depth == 0 || !is_test || ir.params(block).next().is_some() || ir.retreats(edge) {
            return false;
        }
        self.facts.follow(ir, edge, scope);
        let Some(end) = self.facts.visit(ir, block, self.facts.scope_on(edge)) else { return true };
        self.open_edges(block, end).into_iter().all(|next| self.leads_to_slow_path(next, end, depth - 1))
    }
}
