//! Chooses the trace to copy, by walking a loop once with facts. Nothing here has to be true.
//!
//! At a tag test that the facts leave open, an arm that is bound for a slow call becomes a side exit. Where neither is,
//! both stay, unless there is [evidence](super::evidence) for a float. That shows only at the end of the walk, so the first
//! walk tries floats, and another follows if that was unfounded or led to a slow call. With a profile, the counts choose: a rare
//! arm of a tag test is a side exit, and so is any edge that never ran.

use super::class::Class;
use super::evidence::FloatEvidence;
use super::plan::Plan;
use crate::analysis::address_groups::shape;
use crate::analysis::facts::{Facts, Scope};
use crate::analysis::tag_tests::{is_overflow_flag, tag_tests};
use crate::host::{Access, Inspect, Map, Set};
use crate::ir::{Edge, Ir};
use cranelift_codegen::ir::{Block, Inst, Opcode, Value, types};
use smallvec::SmallVec;

/// One that tries floats, two that give up those which led to slow calls, and one that gives up the unfounded ones.
const WALKS: usize = 4;
/// An element's address is this many instructions away from a boxed array and a boxed index.
const ADDRESS_DEPTH: u32 = 5;
/// How many blocks of an arm are followed to see whether it is bound for a slow call: two tests for each of three types.
const LOOK_AHEAD: u32 = 6;
/// A larger block is more than a tag test. Many arms may share it, so it is not looked into.
const LARGEST_TEST: usize = 32;
/// A call with a few arguments, and a store of each.
const LARGEST_DETOUR: usize = 12;
/// How many values are searched for the float that led to a slow call.
const SEARCH_LIMIT: usize = 64;

/// What one walk tells the next.
#[derive(Default)]
struct Lessons {
    /// Taking these for floats led to a slow call.
    not_floats: Set<Value>,
    /// The only values that may be taken for floats where another type would do; any, until a walk has found out.
    likely_floats: Option<Set<Value>>,
}

/// The blocks and edges of a loop that the copy will have, and what is assumed along them.
#[derive(Default)]
pub(super) struct Trace {
    /// The header first.
    pub blocks: Vec<Block>,
    pub edges: Set<Edge>,
    /// The edges that are left out only because they never ran. They save no test.
    pub unused: Set<Edge>,
    pub classes: Map<Value, Class>,
    /// The keys of `classes`, in the order of their tests.
    pub subjects: Vec<Value>,
    /// Those of them that only arithmetic reads.
    pub untested: Set<Value>,
    /// Those that the trace lets have more than one type. They get no guard.
    pub polymorphic: Set<Value>,
    /// How many branches the facts have decided.
    pub decided: usize,
    /// The blocks that some iterations go round.
    pub conditional: Set<Block>,
}

struct Walk<'a, 'u> {
    ir: &'a Ir<'u>,
    facts: &'a mut Facts,
    header: Block,
    lessons: &'a mut Lessons,
    trace: Trace,
    evidence: FloatEvidence,
    /// The last value seen in each place.
    memory: Map<(u64, i32), Value>,
    /// How many edges of the trace lead to blocks that have not been visited, or come round.
    open_ends: usize,
    must_retry: bool,
}

pub(super) fn choose(ir: &Ir<'_>, facts: &mut Facts, header: Block) -> Result<Plan, &'static str> {
    let mut lessons = Lessons::default();
    for _ in 0..WALKS {
        facts.forget_changed();
        let mut walk = Walk::new(ir, facts, header, &mut lessons);
        for &block in ir.loops().body(header) {
            walk.visit(block);
        }
        if walk.must_retry {
            continue;
        }
        match walk.evidence.unless_all_are_founded(ir, &walk.trace) {
            Some(founded) => lessons.likely_floats = Some(founded),
            None => return Plan::new(ir, walk.facts, walk.trace),
        }
    }
    Err("the types on its usual path are unclear")
}

/// Whether the edge leads to a few instructions that make a call and go on, as a poll or a full nursery does. Those come sooner
/// or later, however short the training was, and a copy of them is smaller than a side exit.
fn is_short_detour(ir: &Ir<'_>, edge: Edge) -> bool {
    let block = ir[edge].to;
    ir.outgoing(block).len() == 1
        && ir.block_size(block) <= LARGEST_DETOUR
        && ir.insts(block).any(|inst| ir.opcode(inst).is_call())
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

impl<'a, 'u> Walk<'a, 'u> {
    fn new(ir: &'a Ir<'u>, facts: &'a mut Facts, header: Block, lessons: &'a mut Lessons) -> Self {
        Self {
            ir,
            facts,
            header,
            lessons,
            trace: Trace::default(),
            evidence: FloatEvidence::default(),
            memory: Map::default(),
            open_ends: 0,
            must_retry: false,
        }
    }

    fn is_slow(&self, block: Block) -> bool {
        self.ir.heat().is_cold(block)
    }

    /// Whether the edge leads to a slow path, or was counted and is rare.
    fn is_slow_arm(&self, edge: Edge) -> bool {
        let to = self.ir[edge].to;
        self.is_slow(to) || self.ir.heat().is_rare(edge) && self.ir.loops().contains(self.header, to)
    }

    /// Leaves out the edges that a profile has never seen taken. They become side exits.
    fn take_those_that_ran(&mut self, edges: &[Edge], scope: Scope) {
        let ir = self.ir;
        let is_unused = |edge: Edge| {
            let is_within = ir.loops().contains(self.header, ir[edge].to);
            ir.edge_count(edge) == Some(0.0) && is_within && !ir.throws(edge) && !is_short_detour(ir, edge)
        };
        let (unused, used): (SmallVec<[Edge; 2]>, SmallVec<[Edge; 2]>) =
            edges.iter().copied().partition(|&edge| is_unused(edge));
        if used.is_empty() {
            return self.take(edges, scope);
        }
        self.trace.unused.extend(unused);
        self.take(&used, scope);
    }

    fn visit(&mut self, block: Block) {
        let ir = self.ir;
        let scope = if block == self.header { Some(Scope::default()) } else { self.trace.enter(ir, self.facts, block) };
        let Some(scope) = scope else { return };
        self.trace.blocks.push(block);
        self.open_ends -= self.trace.edges_into(ir, block).into_iter().filter(|&edge| self.is_usual(edge)).count();
        if self.open_ends > 0 || self.is_slow(block) {
            self.trace.conditional.insert(block);
        }
        self.suppose_invariant_floats(block);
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
            [only] if ir.outgoing(block).len() == 2 && self.is_slow(ir[only].to) && !self.is_slow(block) => {
                self.retract_floats_behind(ir.arg(ir[only].branch, 0));
                self.take(&[only], end);
            }
            _ => self.take_those_that_ran(&open, end),
        }
    }

    /// Whether the edge is a part of an iteration that takes no slow path.
    fn is_usual(&self, edge: Edge) -> bool {
        let (ir, from, to) = (self.ir, self.ir[edge].from, self.ir[edge].to);
        let is_inner_latch = ir.retreats(edge) && to != self.header;
        ir.loops().contains(self.header, to) && !is_inner_latch && !self.is_slow(from) && !self.is_slow(to)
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
            let is_outside = !ir.is_literal(value) && !ir.loops().contains(self.header, ir.def_block(value));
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
            let Some(access) = Access::of(ir, inst) else { continue };
            let location = (shape(ir, access.address, ADDRESS_DEPTH), access.offset);
            let value = access.stored.unwrap_or_else(|| ir.result(inst));
            match self.memory.get(&location) {
                Some(&earlier) if access.stored.is_none() && ir.ty(earlier) == ir.ty(value) => {
                    has_changed |= self.facts.set(value, &self.facts.at(ir, scope, earlier));
                    self.evidence.link(value, earlier);
                }
                _ => _ = self.memory.insert(location, value),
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
        let condition = ir.arg(ir[arms[0]].branch, 0);
        let subjects: SmallVec<[Value; 2]> = tag_tests(ir, condition).iter().map(|test| test.subject).collect();
        let stays_in_loop =
            arms.iter().all(|&arm| ir.loops().contains(self.header, ir[arm].to) || self.is_slow(ir[arm].to));
        if self.is_slow(block) || !stays_in_loop || subjects.is_empty() && !is_overflow_flag(ir, condition) {
            return self.take_those_that_ran(&arms, end);
        }
        // Beside a slow path, the other arm is taken whatever it leads to.
        let depth = if arms.iter().any(|&arm| self.is_slow_arm(arm)) { 0 } else { LOOK_AHEAD };
        let are_slow = arms.map(|arm| self.leads_to_slow_path(arm, end, depth));
        let is_open = are_slow == [false, false];
        let is_likely = |subject: &Value| self.lessons.likely_floats.as_ref().is_none_or(|all| all.contains(subject));
        // Where both arms were counted, the value does have two types.
        let may_speculate = !is_open || ir.edge_count(arms[0]).is_none() && subjects.iter().any(is_likely);
        let is_ruled_out = subjects.iter().any(|subject| self.lessons.not_floats.contains(subject));

        let mut chosen = arms.into_iter().zip(are_slow).find(|&(_, is_slow)| !is_slow && !is_open).map(|(arm, _)| arm);
        if let Some((arm, scope)) = self.suppose_floats(block, start, &subjects) {
            if is_ruled_out || self.leads_to_slow_path(arm, scope, depth) {
                chosen = if is_open { ir.other_arm(arm) } else { chosen };
            } else if may_speculate {
                for &subject in &subjects {
                    if let Some(class) = self.class_to_assume(start, subject) {
                        self.assume(subject, class);
                        if is_open {
                            self.evidence.speculate(ir, subject, subject, &class.fact(types::I64, false));
                        }
                    }
                }
                return self.take(&[arm], scope);
            }
            self.facts.visit(ir, block, start);
        } else if is_open
            && may_speculate
            && let [tag] = subjects[..]
            && let Some((arm, payload)) = arms.into_iter().find_map(|arm| Some((arm, self.payload_unboxed(arm, tag)?)))
        {
            self.facts.follow(ir, arm, end);
            self.evidence.speculate(ir, tag, payload, &self.facts.at(ir, self.facts.scope_on(arm), tag));
            chosen = Some(arm);
        }
        if are_slow == [true, true] {
            self.retract_floats_behind(condition);
        }
        let Some(arm) = chosen else {
            self.trace.polymorphic.extend(subjects);
            return self.take(&arms, end);
        };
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

    /// The values that the loop computes a condition from.
    fn inputs_of(&self, condition: Value) -> SmallVec<[Value; 4]> {
        const CONDITION_LIMIT: usize = 24;
        let (ir, mut inputs) = (self.ir, SmallVec::new());
        let mut pending = SmallVec::<[Value; 8]>::from_slice(&[condition]);
        for _ in 0..CONDITION_LIMIT {
            let Some(value) = pending.pop() else { break };
            match ir.def(value).filter(|&inst| ir.is_pure(inst) && ir.loops().contains(self.header, ir.block_of(inst)))
            {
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

    /// The arm that the block takes if its subjects are floats, and the scope at its end then.
    fn suppose_floats(&mut self, block: Block, start: Scope, subjects: &[Value]) -> Option<(Edge, Scope)> {
        let (ir, mut scope) = (self.ir, start);
        for &subject in subjects {
            if let Some(class) = Class::float_in(ir, subject) {
                let fact = class.fact(ir.ty(subject), false).meet(&self.facts.at(ir, start, subject))?;
                scope = self.facts.assume(ir, block, scope, (subject, fact), Scope::default());
            }
        }
        if scope == start {
            return None;
        }
        if let Some(end) = self.facts.visit(ir, block, scope)
            && let [arm] = self.open_edges(block, end)[..]
        {
            return Some((arm, end));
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

    /// The payload of `tag`, if the arm, or the first arm of the test after it, takes that for a float.
    fn payload_unboxed(&self, arm: Edge, tag: Value) -> Option<Value> {
        const NEARBY: usize = 8;
        let (ir, first) = (self.ir, self.ir[arm].to);
        let address = |value| Some(Access::of(ir, ir.def(value)?)?.address);
        let comes_with_tag = |payload| match address(tag) {
            Some(base) => {
                address(payload).is_some_and(|own| shape(ir, own, ADDRESS_DEPTH) == shape(ir, base, ADDRESS_DEPTH))
            }
            None => ir.def_block(payload) == ir.def_block(tag),
        };
        let blocks = [first].into_iter().chain(ir.successors(first).take(2));
        for block in blocks.filter(|&block| ir.incoming(first).len() == 1 && ir.incoming(block).len() == 1) {
            for inst in ir.insts(block).take(NEARBY) {
                if let Some(payload) = ir.cast_operand(inst)
                    && ir.ty(ir.result(inst)).is_float()
                    && comes_with_tag(payload)
                {
                    return Some(payload);
                }
            }
        }
        None
    }

    /// Gives up the assumptions of a float that `value` is computed from.
    fn retract_floats_behind(&mut self, value: Value) {
        let (ir, mut pending) = (self.ir, vec![value]);
        for next in 0..SEARCH_LIMIT {
            let Some(&value) = pending.get(next) else { break };
            if matches!(self.trace.classes.get(&value), Some(Class::Float { .. })) {
                self.must_retry |= self.lessons.not_floats.insert(value);
            } else if let Some(inst) = ir.def(value) {
                pending.extend(ir.args(inst).filter(|&arg| !ir.is_literal(arg) && ir.is_pure(inst)));
            } else if ir.def_block(value) != self.header {
                let inputs = ir.inputs(value).take(SEARCH_LIMIT).filter(|(edge, _)| self.trace.edges.contains(edge));
                pending.extend(inputs.filter_map(|(_, input)| input));
            }
        }
    }
}
