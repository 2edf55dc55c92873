//! Decides where a trace needs guards, whether its copy would repay its size, and which tests the guards make needless.

use super::class::Class;
use super::extent::{Extent, is_dead_end};
use super::trace::Trace;
use crate::analysis::facts::{Facts, Scope};
use crate::analysis::invariance::is_made_outside;
use crate::eval::Fact;
use crate::host::{Access, Inspect, Map, Set, is_call};
use crate::ir::{Edge, Ir};
use crate::transform::Copies;
use cranelift_codegen::ir::{Block, Inst, Opcode, Value, types};

/// The share of iterations that a block under an `if` is taken to run in.
const CONDITIONAL_SHARE: f64 = 0.5;
/// With no more tag tests than this in an iteration, `cold-calls` and `retype` do as well without a copy.
const FEWEST_TESTS: f64 = 1.0;
/// Beside calls, a test saved is worth little.
const CALLS_PER_TEST: usize = 5;
/// Each branch that a copy keeps is more for Cranelift to compile, and each side exit adds merges to the original. So a
/// copy may keep this many, and two more for each three that it saves. That admits the boxed loops that gain 3x, and leaves
/// out those of WrenLift's n-body, which gain nothing.
const FREE_BRANCHES: usize = 8;
const KEPT_PER_THREE_SAVED: usize = 2;
/// A stretch may keep more, unless it is a long iteration of a loop. This admits one that keeps two types for every number, and gains 1.15x from its objects alone.
const KEPT_PER_THREE_SAVED_IN_STRETCH: usize = 9;
const MOST_KEPT_IN_SHORT_ITERATION: usize = 48;
/// Any copy is taken to repay its size in so many counted iterations. One of those that WrenLift's n-body would get broke even
/// at 750,000.
const ITERATIONS_THAT_REPAY: f64 = 1e6;
/// A stretch gains nothing from its banks, so the facts must decide so many of its tests.
const FEWEST_DECIDED: usize = 2;
const TOO_FEW: &str = "too few tests on its usual path would be saved";
/// A constant, a mask, a comparison and a branch.
const INSTRUCTIONS_PER_GUARD: usize = 4;
/// Each tested value is looked at on each back edge.
const MOST_PAIRS: usize = 1 << 16;

pub(super) struct Plan {
    pub start: Block,
    pub is_loop: bool,
    /// All the extent's blocks, which become the fallback.
    pub body: Vec<Block>,
    /// Those to copy, the start first.
    pub blocks: Vec<Block>,
    /// Their edges that lead into the original.
    pub side_exits: Set<Edge>,
    /// Their edges that the copy can never take.
    pub impossible: Set<Edge>,
    pub back_edges: Vec<Edge>,
    /// A loop's guards on its header's parameters and on the values from outside.
    pub on_entry: Vec<(Value, Class)>,
    /// The other guards, each with the instruction that it goes in front of.
    pub within: Vec<(Inst, Value, Class)>,
    /// The guards of `on_entry` that a back edge must make again.
    pub on_back_edges: Vec<(Edge, Vec<(Value, Class)>)>,
    /// The parameters that hold a float plus an offset.
    pub offset_params: Vec<(Value, u64)>,
    pub counts: Option<Counts>,
}

/// What a profile says of the blocks that a copy adds.
#[derive(Clone, Copy)]
pub(super) struct Counts {
    /// It runs on entry, and after each slow iteration.
    pub gate: f64,
    /// The share of its runs in which a guard fails. Together they take over the exits of the tests that they decide.
    pub failures: f64,
}

impl Plan {
    /// `facts` are those of the walk that chose the trace.
    pub fn new(ir: &Ir<'_>, facts: &mut Facts, extent: Extent<'_>, trace: Trace) -> Result<Self, &'static str> {
        let mut plan = Self {
            start: extent.start,
            is_loop: extent.is_loop,
            body: extent.blocks.to_vec(),
            blocks: Vec::new(),
            side_exits: Set::default(),
            impossible: Set::default(),
            back_edges: Vec::new(),
            on_entry: Vec::new(),
            within: Vec::new(),
            on_back_edges: Vec::new(),
            offset_params: offset_params(ir, facts, &trace, extent),
            counts: None,
        };
        for edge in trace.blocks.iter().flat_map(|&block| ir.outgoing(block)) {
            if !trace.edges.contains(&edge) && extent.keeps(ir, edge) {
                plan.side_exits.insert(edge);
            }
        }
        if extent.is_loop {
            plan.back_edges = ir.back_edges(extent.start);
            let repeated = plan.place_guards_of_loop(ir, facts, &trace, extent)?;
            plan.check_gain_of_loop(ir, &trace, repeated)?;
        } else {
            for &subject in trace.subjects.iter().filter(|subject| !trace.polymorphic.contains(subject)) {
                plan.place_guard_at_test(ir, &trace, subject);
            }
            plan.check_gain_of_stretch(ir, &trace)?;
        }
        plan.prove(ir, facts, &trace);
        plan.blocks = trace.blocks;
        plan.counts = plan.counts(ir);
        Ok(plan)
    }

    fn check_gain_of_loop(&self, ir: &Ir<'_>, trace: &Trace, repeated: usize) -> Result<(), &'static str> {
        let mut exits_per_iteration = 0.0;
        for edge in trace.blocks.iter().flat_map(|&block| ir.outgoing(block)) {
            if self.side_exits.contains(&edge) && !trace.unused.contains(&edge) {
                exits_per_iteration += share_of_iterations(ir, trace, ir[edge].from);
            }
        }
        if exits_per_iteration <= FEWEST_TESTS
            || self.side_exits.len() - trace.unused.len() <= self.within.len() + repeated
        {
            return Err(TOO_FEW);
        }
        self.check_size(ir, trace)
    }

    fn check_gain_of_stretch(&self, ir: &Ir<'_>, trace: &Trace) -> Result<(), &'static str> {
        if trace.decided < FEWEST_DECIDED + warm_calls(ir, trace) / CALLS_PER_TEST {
            return Err(TOO_FEW);
        }
        self.check_size(ir, trace)
    }

    fn check_size(&self, ir: &Ir<'_>, trace: &Trace) -> Result<(), &'static str> {
        // A check that can only trap adds no merge to the original.
        let is_choice = |block| ir.successors(block).filter(|&to| !is_dead_end(ir, to)).count() > 1;
        let branches =
            trace.blocks.iter().filter(|&&block| is_choice(block) && !self.may_leave_loop(ir, block)).count();
        // A guard takes the place of the first test of its value.
        let saved = trace.decided + self.on_entry.len() + self.within.len();
        let has_run_long = ir.count(self.start).is_some_and(|count| count >= ITERATIONS_THAT_REPAY);
        let kept = branches.saturating_sub(saved);
        let is_like_loop = self.is_loop || ir.loops().is_header(self.start) && kept > MOST_KEPT_IN_SHORT_ITERATION;
        let kept_per_three_saved = if is_like_loop { KEPT_PER_THREE_SAVED } else { KEPT_PER_THREE_SAVED_IN_STRETCH };
        if !has_run_long && kept > FREE_BRANCHES + saved * kept_per_three_saved / 3 {
            return Err("a copy would keep too many of its branches to repay its size");
        }
        Ok(())
    }

    /// Whether `loops` is likely to take the block's branch out of the copy: it is a side exit that tests an object's header,
    /// or compares an index with that. It takes a profile, since a large copy whose test always fails cost a tenth of the speed.
    fn may_leave_loop(&self, ir: &Ir<'_>, block: Block) -> bool {
        let branch = ir.terminator(block);
        let is_side_exit = self.is_loop && ir.outgoing(block).any(|edge| self.side_exits.contains(&edge));
        if !is_side_exit || ir.opcode(branch) != Opcode::Brif || ir.count(self.start).is_none() {
            return false;
        }
        let is_hoisted = |inst| ir.floats_freely(inst) || Access::of(ir, inst).is_some();
        let is_of_header = |value| {
            !ir.is_literal(value) && is_made_outside(ir, ir.loops(), self.start, value, is_hoisted) == Some(true)
        };
        let condition = ir.unextended(ir.arg(branch, 0));
        let tests = ir.def_by(condition, Opcode::Band).map_or(vec![condition], |both| ir.args(both).collect());
        tests.into_iter().any(|test| ir.def_by(test, Opcode::Icmp).is_some_and(|test| ir.args(test).any(is_of_header)))
    }

    fn counts(&self, ir: &Ir<'_>) -> Option<Counts> {
        if !ir.has_edge_counts() {
            return None;
        }
        let iterations = ir.count(self.start)?.max(1.0);
        let (mut slow, mut decided) = (0.0, 0.0);
        for edge in self.blocks.iter().flat_map(|&block| ir.outgoing(block)) {
            if self.side_exits.contains(&edge) {
                let count = ir.heat().edge(edge) * ir.calls();
                slow += count;
                decided += if self.impossible.contains(&edge) { count } else { 0.0 };
            }
        }
        let entries = iterations / ir.counted_trips(self.start).unwrap_or(1.0).max(1.0);
        let guards = (self.on_entry.len() + self.within.len()).max(1) as f64;
        Some(Counts { gate: entries + slow.min(iterations), failures: (decided / guards / iterations).min(1.0) })
    }

    /// Says how many guards each iteration is expected to repeat on its back edge.
    fn place_guards_of_loop(
        &mut self,
        ir: &Ir<'_>,
        facts: &Facts,
        trace: &Trace,
        extent: Extent<'_>,
    ) -> Result<usize, &'static str> {
        let (latches, mut repeated) = (trace.edges_into(ir, self.start), 0);
        if latches.is_empty() {
            return Err("its usual path does not come round");
        }
        if latches.len() * trace.subjects.len() > MOST_PAIRS {
            return Err("it has too many back edges to guard");
        }
        let is_tested = |subject: &Value| !trace.untested.contains(subject);
        let is_float = |subject: &Value| matches!(trace.classes[subject], Class::Float { .. });
        let tests_floats = trace.subjects.iter().any(|subject| is_tested(subject) && is_float(subject));
        for &subject in &trace.subjects {
            if trace.polymorphic.contains(&subject) || !tests_floats && !is_tested(&subject) {
                continue;
            }
            let class = trace.classes[&subject];
            match ir.as_param(subject) {
                Some((home, index)) if home == self.start => {
                    let carried = facts.passed(ir, &latches, index).unwrap_or(Fact::nothing(ir.ty(subject)));
                    let class = class.with_tag_of(&carried);
                    let members = class.fact(carried.ty, true);
                    if members.meet(&carried).is_none() {
                        return Err("a variable changes type in every iteration");
                    }
                    let keeps_class = members.includes(&carried) || stays_or_joins(ir, facts, trace, subject, &members);
                    if keeps_class || is_float(&subject) {
                        self.on_entry.push((subject, class));
                        repeated += usize::from(!keeps_class);
                    } else {
                        self.place_guard_at_test(ir, trace, subject);
                    }
                }
                _ if !extent.contains(ir.def_block(subject)) => self.on_entry.push((subject, class)),
                _ if is_float(&subject) => self.within.push((ir.point_after(subject), subject, class)),
                _ => self.place_guard_at_test(ir, trace, subject),
            }
        }
        Ok(repeated)
    }

    /// A single test of a tag is its own guard.
    fn place_guard_at_test(&mut self, ir: &Ir<'_>, trace: &Trace, subject: Value) {
        let class = trace.classes[&subject];
        if let Some(&block) = trace.first_tests.get(&subject)
            && (matches!(class, Class::Float { .. }) || trace.tested_twice.contains(&subject))
        {
            let position = if ir.def_block(subject) == block { ir.point_after(subject) } else { ir.first_inst(block) };
            self.within.push((position, subject, class));
        }
    }

    /// Walks the trace again, and this time assumes only what a guard will have established. So what it finds is true.
    fn prove(&mut self, ir: &Ir<'_>, facts: &mut Facts, trace: &Trace) {
        facts.forget_changed();
        let mut guarded = Map::<Block, Vec<(Value, Fact)>>::default();
        for &(value, class) in &self.on_entry {
            // A parameter may come round as the NaN that arithmetic makes, with no guard on the way.
            let fact = class.fact(ir.ty(value), ir.def_block(value) == self.start);
            guarded.entry(self.start).or_default().push((value, fact));
            // A scope keeps no fact of a value with one reader, which it takes to be the test.
            facts.set(value, &fact);
        }
        for &(position, value, class) in &self.within {
            guarded.entry(ir.block_of(position)).or_default().push((value, class.fact(ir.ty(value), false)));
        }
        for &block in &trace.blocks {
            let mut scope = trace.enter(ir, facts, block).unwrap_or_default();
            for &assumption in guarded.get(&block).into_iter().flatten() {
                scope = facts.assume(ir, block, scope, assumption, Scope::default());
            }
            let end = facts.visit(ir, block, scope).unwrap_or(scope);
            for edge in ir.outgoing(block) {
                if trace.edges.contains(&edge) {
                    facts.follow(ir, edge, end);
                } else if !facts.allows(ir, edge, end) {
                    self.impossible.insert(edge);
                }
            }
        }
        for edge in trace.edges_into(ir, self.start) {
            let mut guards = self.on_entry.clone();
            guards.retain(|&(value, class)| match ir.as_param(value) {
                Some((home, index)) if home == self.start => {
                    facts.passed(ir, &[edge], index).is_none_or(|next| !class.fact(next.ty, true).includes(&next))
                }
                _ => false,
            });
            ir.charge(self.on_entry.len());
            if !guards.is_empty() {
                self.on_back_edges.push((edge, guards));
            }
        }
    }

    pub fn copies(&self, ir: &Ir<'_>) -> Copies<'_> {
        let repeated: usize = self.on_back_edges.iter().map(|(_, guards)| guards.len()).sum();
        let guards = self.on_entry.len() + self.within.len() + repeated;
        let mut copies = Copies::whole(ir, &self.blocks, INSTRUCTIONS_PER_GUARD * guards);
        for &(position, ..) in &self.within {
            *copies.side_exits.entry(ir.block_of(position)).or_default() += 1;
        }
        copies
    }
}

/// Whether each way round the loop leaves its parameter as it was, or gives it one of the `members`.
fn stays_or_joins(ir: &Ir<'_>, facts: &Facts, trace: &Trace, param: Value, members: &Fact) -> bool {
    const MOST_MERGES: usize = 16;
    let mut merges = vec![param];
    for next in 0..MOST_MERGES {
        let Some(&merge) = merges.get(next) else { return true };
        for (edge, input) in ir.inputs(merge).filter(|(edge, _)| trace.edges.contains(edge)) {
            match input {
                Some(input)
                    if merges.contains(&input) || members.includes(&facts.at(ir, facts.scope_on(edge), input)) => {}
                Some(input)
                    if merges.len() < MOST_MERGES
                        && ir.def(input).is_none()
                        && !ir.loops().is_header(ir.def_block(input))
                        && ir.loops().contains(trace.blocks[0], ir.def_block(input)) =>
                {
                    merges.push(input)
                }
                _ => return false,
            }
        }
    }
    false
}

fn warm_calls(ir: &Ir<'_>, trace: &Trace) -> usize {
    let warm = trace.blocks.iter().filter(|&&block| !ir.heat().is_cold(block));
    warm.flat_map(|&block| ir.insts(block)).filter(|&inst| is_call(ir.opcode(inst))).count()
}

fn share_of_iterations(ir: &Ir<'_>, trace: &Trace, block: Block) -> f64 {
    if !trace.conditional.contains(&block) {
        1.0
    } else if ir.count(block).is_some() {
        (ir.heat().block(block) / ir.heat().block(trace.blocks[0])).min(1.0)
    } else {
        CONDITIONAL_SHARE
    }
}

fn offset_params(ir: &Ir<'_>, facts: &Facts, trace: &Trace, extent: Extent<'_>) -> Vec<(Value, u64)> {
    let offset = trace.subjects.iter().find_map(|subject| match trace.classes[subject] {
        Class::Float { offset } if offset != 0 => Some(offset),
        _ => None,
    });
    let Some(offset) = offset else { return Vec::new() };
    let floats = Class::Float { offset }.fact(types::I64, true);
    let is_float =
        |fact: Fact| fact.constant().is_none() && fact.range.hull().high > u32::MAX.into() && floats.includes(&fact);
    let mut params = Vec::new();
    for &block in &trace.blocks {
        let edges = trace.edges_into(ir, block);
        for (index, &param) in ir.dfg.block_params(block).iter().enumerate() {
            let is_merged = if block == extent.start { extent.is_loop } else { edges.len() > 1 };
            let is_assumed = trace.classes.get(&param) == Some(&Class::Float { offset });
            if is_merged
                && ir.ty(param) == types::I64
                && (is_assumed || facts.passed(ir, &edges, index).is_some_and(is_float))
            {
                params.push((param, offset));
            }
        }
    }
    params
}
