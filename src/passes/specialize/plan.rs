//! Decides where a trace needs guards, whether its copy would repay its size, and which tests the guards make needless.

use super::class::Class;
use super::trace::Trace;
use crate::analysis::facts::{Facts, Scope};
use crate::eval::Fact;
use crate::host::{Inspect, Map, Set};
use crate::ir::{Edge, Ir};
use crate::transform::Copies;
use cranelift_codegen::ir::{Block, Value, types};
use std::fmt;

/// The share of iterations that a block under an `if` is taken to run in.
const CONDITIONAL_SHARE: f64 = 0.5;
/// With no more tag tests than this in an iteration, `cold-calls` and `retype` do as well without a copy.
const FEWEST_TESTS: f64 = 1.0;
/// Beside calls, a test saved is worth little, and a callee's result is the likeliest value to change type. A loop with two
/// tests and one such call ran at 0.9x with a copy, and 1.1x without.
const CALLS_PER_TEST: usize = 3;
/// The first call also takes the floats out of their registers. With four tests and one call, a copy ran at 0.8x.
const TESTS_FOR_FIRST_CALL: usize = 3;
/// Each branch that a copy keeps is more for Cranelift to compile, and each side exit adds merges to the original. So a
/// copy may keep this many, and two more for each three that it saves. That admits the boxed loops that gain 3x, and leaves
/// out those of WrenLift's n-body, which gain nothing.
const FREE_BRANCHES: usize = 8;
const KEPT_PER_THREE_SAVED: usize = 2;
/// Any copy is taken to repay its size in so many counted iterations. One of those that WrenLift's n-body would get broke even
/// at 750,000.
const ITERATIONS_THAT_REPAY: f64 = 1e6;
/// A constant, a mask, a comparison and a branch.
const INSTRUCTIONS_PER_GUARD: usize = 4;
/// Each tested value is looked at on each back edge.
const MOST_PAIRS: usize = 1 << 16;

pub(super) struct Plan {
    pub header: Block,
    /// All the loop's blocks, which become the fallback.
    pub body: Vec<Block>,
    /// Those to copy, the header first.
    pub blocks: Vec<Block>,
    /// Their edges that lead into the original.
    pub side_exits: Set<Edge>,
    /// Their edges that the copy can never take.
    pub impossible: Set<Edge>,
    pub back_edges: Vec<Edge>,
    /// The guards on the header's parameters and the values from outside, and on the values that the loop makes.
    pub on_entry: Vec<(Value, Class)>,
    pub within: Vec<(Value, Class)>,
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
    pub fn new(ir: &Ir<'_>, facts: &mut Facts, trace: Trace) -> Result<Self, &'static str> {
        let (header, loops) = (trace.blocks[0], ir.loops());
        let latches = trace.edges_into(ir, header).len();
        if latches == 0 {
            return Err("its usual path does not come round");
        }
        if latches * trace.subjects.len() > MOST_PAIRS {
            return Err("it has too many back edges to guard");
        }
        let mut plan = Self {
            header,
            body: loops.body(header).to_vec(),
            blocks: Vec::new(),
            side_exits: Set::default(),
            impossible: Set::default(),
            back_edges: ir.back_edges(header),
            on_entry: Vec::new(),
            within: Vec::new(),
            on_back_edges: Vec::new(),
            offset_params: offset_params(ir, facts, &trace),
            counts: None,
        };
        let repeated = plan.place_guards(ir, facts, &trace)?;
        let mut exits_per_iteration = 0.0;
        for &block in &trace.blocks {
            for edge in ir.outgoing(block) {
                if !trace.edges.contains(&edge) && loops.contains(header, ir[edge].to) {
                    plan.side_exits.insert(edge);
                    if !trace.unused.contains(&edge) {
                        exits_per_iteration += share_of_iterations(ir, &trace, block);
                    }
                }
            }
        }
        let warm = trace.blocks.iter().filter(|&&block| !ir.heat().is_cold(block));
        let calls = warm.flat_map(|&block| ir.insts(block)).filter(|&inst| ir.opcode(inst).is_call()).count();
        let fewest_tests = FEWEST_TESTS + (TESTS_FOR_FIRST_CALL * calls.min(1) + calls / CALLS_PER_TEST) as f64;
        if exits_per_iteration <= fewest_tests
            || plan.side_exits.len() - trace.unused.len() <= plan.within.len() + repeated
        {
            return Err("too few tests on its usual path would be saved");
        }
        let branches = trace.blocks.iter().filter(|&&block| ir.outgoing(block).len() > 1).count();
        let repays = |saved: usize| branches.saturating_sub(saved) <= FREE_BRANCHES + saved * KEPT_PER_THREE_SAVED / 3;
        // A guard takes the place of the first test of its value.
        let has_run_long = ir.count(header).is_some_and(|count| count >= ITERATIONS_THAT_REPAY);
        if !has_run_long && !repays(trace.decided + plan.on_entry.len() + plan.within.len()) {
            return Err("a copy would keep too many of its branches to repay its size");
        }
        plan.prove(ir, facts, &trace);
        plan.blocks = trace.blocks;
        plan.counts = plan.counts(ir);
        Ok(plan)
    }

    fn counts(&self, ir: &Ir<'_>) -> Option<Counts> {
        if !ir.has_edge_counts() {
            return None;
        }
        let iterations = ir.count(self.header)?.max(1.0);
        let (mut slow, mut decided) = (0.0, 0.0);
        for edge in self.blocks.iter().flat_map(|&block| ir.outgoing(block)) {
            if self.side_exits.contains(&edge) {
                let count = ir.heat().edge(edge) * ir.calls();
                slow += count;
                decided += if self.impossible.contains(&edge) { count } else { 0.0 };
            }
        }
        let entries = iterations / ir.counted_trips(self.header)?.max(1.0);
        let guards = (self.on_entry.len() + self.within.len()).max(1) as f64;
        Some(Counts { gate: entries + slow.min(iterations), failures: (decided / guards / iterations).min(1.0) })
    }

    /// Says how many guards each iteration is expected to repeat on its back edge.
    fn place_guards(&mut self, ir: &Ir<'_>, facts: &Facts, trace: &Trace) -> Result<usize, &'static str> {
        let (latches, mut repeated) = (trace.edges_into(ir, self.header), 0);
        let is_tested = |subject: &Value| !trace.untested.contains(subject);
        let is_float = |subject: &Value| matches!(trace.classes[subject], Class::Float { .. });
        let tests_floats = trace.subjects.iter().any(|subject| is_tested(subject) && is_float(subject));
        for &subject in &trace.subjects {
            if trace.polymorphic.contains(&subject) || !tests_floats && !is_tested(&subject) {
                continue;
            }
            let class = trace.classes[&subject];
            match ir.as_param(subject) {
                Some((home, index)) if home == self.header => {
                    let carried = facts.passed(ir, &latches, index).unwrap_or(Fact::nothing(ir.ty(subject)));
                    let class = class.with_tag_of(&carried);
                    let members = class.fact(carried.ty, true);
                    if members.meet(&carried).is_none() {
                        return Err("a variable changes type in every iteration");
                    }
                    if members.includes(&carried) || is_float(&subject) {
                        self.on_entry.push((subject, class));
                        repeated += usize::from(!members.includes(&carried));
                    }
                }
                _ if !ir.loops().contains(self.header, ir.def_block(subject)) => self.on_entry.push((subject, class)),
                _ if is_float(&subject) => self.within.push((subject, class)),
                _ => {}
            }
        }
        Ok(repeated)
    }

    /// Walks the trace again, and this time assumes only what a guard will have established. So what it finds is true.
    fn prove(&mut self, ir: &Ir<'_>, facts: &mut Facts, trace: &Trace) {
        facts.forget_changed();
        let mut guarded = Map::<Block, Vec<(Value, Fact)>>::default();
        for &(value, class) in &self.on_entry {
            // A parameter may come round as the NaN that arithmetic makes, with no guard on the way.
            let fact = class.fact(ir.ty(value), ir.def_block(value) == self.header);
            guarded.entry(self.header).or_default().push((value, fact));
            // A scope keeps no fact of a value with one reader, which it takes to be the test.
            facts.set(value, &fact);
        }
        for &(value, class) in &self.within {
            guarded.entry(ir.def_block(value)).or_default().push((value, class.fact(ir.ty(value), false)));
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
        for edge in trace.edges_into(ir, self.header) {
            let mut guards = self.on_entry.clone();
            guards.retain(|&(value, class)| match ir.as_param(value) {
                Some((home, index)) if home == self.header => {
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
        for &(value, _) in &self.within {
            *copies.side_exits.entry(ir.def_block(value)).or_default() += 1;
        }
        copies
    }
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

fn offset_params(ir: &Ir<'_>, facts: &Facts, trace: &Trace) -> Vec<(Value, u64)> {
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
            let is_merged = edges.len() > 1 || block == trace.blocks[0];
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

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the loop at {} gets a fast copy of {} blocks", self.header, self.blocks.len())?;
        for (value, class) in self.on_entry.iter().chain(&self.within) {
            write!(f, ", where {value} is {class}")?;
        }
        Ok(())
    }
}
