//! Guesses a loop's usual path by walking it once with facts.
//!
//! At a tag test that the facts leave open, an arm that is bound for a slow call loses. Where both will do, floats win.
//! If that choice later forces a slow call, the walk starts again without it. Nothing here has to be true.

use super::class::Class;
use crate::analysis::address_groups::shape;
use crate::analysis::facts::{Facts, Scope};
use crate::analysis::tag_tests::{is_overflow_flag, tag_tests};
use crate::eval::Fact;
use crate::host::Access;
use crate::host::{Inspect, Map, Set};
use crate::ir::{Edge, Ir};
use cranelift_codegen::ir::{Block, Inst, Opcode, Value, types};
use smallvec::SmallVec;
use std::fmt;

const ATTEMPTS: usize = 3;
/// An element's address is this many instructions away from a boxed array and a boxed index.
const ADDRESS_DEPTH: u32 = 5;
/// How many blocks of an arm are followed to see whether it is bound for a slow call.
const LOOK_AHEAD: u32 = 6;
/// How many values are searched for the guess that led to a slow call.
const BLAME_LIMIT: usize = 64;

pub(super) struct Guess {
    pub header: Block,
    /// The blocks to copy, the header first.
    pub blocks: Vec<Block>,
    /// Their edges that lead into the original.
    pub exits: Set<Edge>,
    pub back_edges: Vec<Edge>,
    /// What is assumed of the header's parameters and the values from outside, and of the values that the loop makes.
    pub on_entry: Vec<(Value, Class)>,
    pub within: Vec<(Value, Class)>,
    /// The back edges that may bring a parameter of another class.
    pub doubtful: Set<Edge>,
    /// The parameters that hold a float plus an offset.
    pub offset_params: Vec<(Value, u64)>,
}

pub(super) fn is_slow(ir: &Ir<'_>, block: Block) -> bool {
    if ir.count(block).is_some() { ir.frequency().is_cold(block) } else { ir.is_cold(block) }
}

struct Walk<'a, 'u> {
    ir: &'a Ir<'u>,
    facts: &'a mut Facts,
    header: Block,
    not_floats: &'a mut Set<Value>,
    live: Set<Edge>,
    blocks: Vec<Block>,
    classes: Map<Value, Class>,
    /// The keys of `classes`, in the order of their tests.
    subjects: Vec<Value>,
    /// Those of them that only arithmetic reads.
    untested: Set<Value>,
    /// The last value seen in each place.
    memory: Map<(u64, i32), Value>,
    has_regrets: bool,
}

impl Guess {
    pub fn of(ir: &Ir<'_>, facts: &mut Facts, header: Block) -> Result<Self, &'static str> {
        let mut not_floats = Set::default();
        let mut attempts = 0;
        loop {
            let (live, blocks, classes, subjects, untested, memory) = Default::default();
            let not_floats = &mut not_floats;
            let mut walk = Walk {
                ir,
                facts,
                header,
                not_floats,
                live,
                blocks,
                classes,
                subjects,
                untested,
                memory,
                has_regrets: false,
            };
            for &block in ir.loops().body(header) {
                walk.visit(block);
            }
            attempts += 1;
            let guess = walk.conclude();
            for value in walk.untested {
                walk.facts.forget(value);
            }
            if !walk.has_regrets || attempts == ATTEMPTS {
                return guess;
            }
        }
    }
}

impl Walk<'_, '_> {
    fn live_into(&self, block: Block) -> SmallVec<[Edge; 4]> {
        self.ir.incoming(block).iter().copied().filter(|edge| self.live.contains(edge)).collect()
    }

    fn visit(&mut self, block: Block) {
        let (ir, live) = (self.ir, self.live_into(block));
        let scopes = live.iter().map(|&edge| self.facts.scope_on(edge));
        let Some(scope) =
            scopes.reduce(|a, b| self.facts.common_scope(a, b)).or((block == self.header).then(Scope::default))
        else {
            return;
        };
        for (index, &param) in ir.dfg.block_params(block).iter().enumerate() {
            match self.facts.passed(ir, &live, index).filter(|_| !ir.loops().is_header(block)) {
                Some(fact) => self.facts.set(param, &fact),
                None => self.facts.forget(param),
            };
        }
        self.blocks.push(block);
        self.suppose_invariant_floats(block);
        self.facts.visit(ir, block, scope);
        self.recall(block, scope);
        let Some(end) = self.facts.visit(ir, block, scope) else { return };
        let open = self.open_edges(block, end);
        match open[..] {
            [first, second] if ir.opcode(ir[first].branch) == Opcode::Brif => self.choose([first, second], scope, end),
            [only] if ir.outgoing(block).len() == 2 && is_slow(ir, ir[only].to) && !is_slow(ir, block) => {
                self.blame(ir.arg(ir[only].branch, 0));
                self.take(only, end);
            }
            _ => open.into_iter().for_each(|edge| self.take(edge, end)),
        }
    }

    /// A float from outside that is never tested could still bring a NaN that looks like a tag.
    fn suppose_invariant_floats(&mut self, block: Block) {
        let ir = self.ir;
        let is_arithmetic =
            |&inst: &Inst| ir.is_pure(inst) && ir.only_result(inst).is_some_and(|result| ir.ty(result) == types::F64);
        for operand in ir.insts(block).filter(is_arithmetic).flat_map(|inst| ir.args(inst)) {
            let (value, addend) = ir.constant_sum(operand).unwrap_or((operand, 0));
            let is_unboxed = ir.ty(operand) == types::I64 && Class::float_in(ir, value).is_some();
            let is_outside = !ir.is_literal(value) && !ir.loops().contains(self.header, ir.def_block(value));
            if (ir.ty(operand) == types::F64 || is_unboxed)
                && is_outside
                && !self.classes.contains_key(&value)
                && !is_slow(ir, block)
            {
                let class = Class::Float { offset: addend.wrapping_neg() as u64 };
                self.facts.set(value, &class.fact(ir.ty(value), false));
                self.untested.insert(value);
                self.assume(value, class);
            }
        }
    }

    /// Takes each load for what the path last had in its place, as `memory` or Cranelift will probably prove.
    fn recall(&mut self, block: Block, scope: Scope) {
        let ir = self.ir;
        for inst in ir.insts(block) {
            let Some(access) = Access::of(ir, inst) else { continue };
            let location = (shape(ir, access.address, ADDRESS_DEPTH), access.offset);
            let value = access.stored.unwrap_or_else(|| ir.result(inst));
            match self
                .memory
                .get(&location)
                .filter(|&&earlier| access.stored.is_none() && ir.ty(earlier) == ir.ty(value))
            {
                Some(&earlier) => _ = self.facts.set(value, &self.facts.at(ir, scope, earlier)),
                None => _ = self.memory.insert(location, value),
            }
        }
    }

    fn open_edges(&self, block: Block, end: Scope) -> SmallVec<[Edge; 2]> {
        self.ir.outgoing(block).filter(|&edge| self.facts.allows(self.ir, edge, end)).collect()
    }

    fn take(&mut self, edge: Edge, scope: Scope) {
        self.facts.follow(self.ir, edge, scope);
        self.live.insert(edge);
    }

    /// `start` and `end` are the scopes of the branch's block.
    fn choose(&mut self, arms: [Edge; 2], start: Scope, end: Scope) {
        let (ir, block) = (self.ir, self.ir[arms[0]].from);
        let condition = ir.arg(ir[arms[0]].branch, 0);
        let subjects: SmallVec<[Value; 2]> = tag_tests(ir, condition).iter().map(|test| test.subject).collect();
        let stays_in_loop =
            arms.iter().all(|&arm| ir.loops().contains(self.header, ir[arm].to) || is_slow(ir, ir[arm].to));
        if is_slow(ir, block) || !stays_in_loop || subjects.is_empty() && !is_overflow_flag(ir, condition) {
            return arms.into_iter().for_each(|arm| self.take(arm, end));
        }
        let float_arm = self.suppose_floats(block, start, &subjects);
        if let Some((arm, scope)) = float_arm
            && !self.is_doomed(arm, scope, LOOK_AHEAD)
            && !subjects.iter().any(|subject| self.not_floats.contains(subject))
        {
            for &subject in &subjects {
                if let Some(class) = Class::float_in(ir, subject).filter(|_| !self.is_float_already(start, subject)) {
                    self.assume(subject, class);
                }
            }
            return self.take(arm, scope);
        }
        self.facts.visit(ir, block, start);
        let doomed = arms.map(|arm| self.is_doomed(arm, end, LOOK_AHEAD));
        let chosen = match (doomed, float_arm) {
            ([true, false], _) => Some(arms[1]),
            ([false, true], _) => Some(arms[0]),
            ([false, false], Some((arm, _))) => ir.other_arm(arm),
            ([false, false], None) => {
                arms.into_iter().find(|&arm| self.unboxes_float(arm) && self.has_slow_end(ir.other_arm(arm)))
            }
            ([true, true], _) => {
                self.blame(condition);
                None
            }
        };
        let Some(arm) = chosen else { return arms.into_iter().for_each(|arm| self.take(arm, end)) };
        self.take(arm, end);
        for input in self.inputs_of(condition) {
            let [before, after] = [end, self.facts.scope_on(arm)].map(|scope| self.facts.at(ir, scope, input));
            let tagged = Class::tagged_as(&after).filter(|_| after.known != before.known);
            if let Some(class) = tagged.or(Class::outside_as(&after).filter(|_| after != before)) {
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
        if self.classes.insert(subject, class).is_none() {
            self.subjects.push(subject);
        }
    }

    fn is_float_already(&self, scope: Scope, value: Value) -> bool {
        let fact = self.facts.at(self.ir, scope, value);
        Class::float_in(self.ir, value).is_some_and(|class| class.fact(fact.ty, true).includes(&fact))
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
        let end = self.facts.visit(ir, block, scope)?;
        match self.open_edges(block, end)[..] {
            [arm] => Some((arm, end)),
            _ => None,
        }
    }

    /// Whether every way on from the edge comes to a slow path before it comes to a merge.
    fn is_doomed(&mut self, edge: Edge, scope: Scope, depth: u32) -> bool {
        let (ir, block) = (self.ir, self.ir[edge].to);
        if is_slow(ir, block) {
            return true;
        }
        if depth == 0 || ir.params(block).next().is_some() || ir.outgoing(block).len() != 2 || ir.retreats(edge) {
            return false;
        }
        self.facts.follow(ir, edge, scope);
        let Some(end) = self.facts.visit(ir, block, self.facts.scope_on(edge)) else { return true };
        self.open_edges(block, end).into_iter().all(|next| self.is_doomed(next, end, depth - 1))
    }

    /// Whether the arm, or the first arm of the test after it, takes a payload for a float.
    fn unboxes_float(&self, arm: Edge) -> bool {
        const NEARBY: usize = 8;
        let ir = self.ir;
        let is_unboxing = |inst| ir.cast_operand(inst).is_some() && ir.ty(ir.result(inst)).is_float();
        let blocks = [ir[arm].to]
            .into_iter()
            .chain(ir.successors(ir[arm].to).take(2).filter(|&next| ir.incoming(next).len() == 1));
        ir.incoming(ir[arm].to).len() == 1 && blocks.flat_map(|block| ir.insts(block).take(NEARBY)).any(is_unboxing)
    }

    /// Whether the arm is one more tag test, which can fail. An ordinary `if` is not to be guessed at.
    fn has_slow_end(&self, arm: Option<Edge>) -> bool {
        arm.is_some_and(|arm| self.ir.successors(self.ir[arm].to).take(2).any(|next| is_slow(self.ir, next)))
    }

    /// Gives up the guesses of a float that `value` is computed from.
    fn blame(&mut self, value: Value) {
        let ir = self.ir;
        let (mut pending, mut next) = (vec![value], 0);
        while let Some(&value) = pending.get(next).filter(|_| next < BLAME_LIMIT) {
            next += 1;
            if matches!(self.classes.get(&value), Some(Class::Float { .. })) {
                self.has_regrets |= self.not_floats.insert(value);
            } else if let Some(inst) = ir.def(value) {
                pending.extend(ir.args(inst).filter(|&arg| !ir.is_literal(arg) && ir.is_pure(inst)));
            } else if ir.def_block(value) != self.header {
                pending.extend(
                    ir.inputs(value).filter(|(edge, _)| self.live.contains(edge)).filter_map(|(_, input)| input),
                );
            }
        }
    }

    fn conclude(&self) -> Result<Guess, &'static str> {
        let (ir, header) = (self.ir, self.header);
        let latches = self.live_into(header);
        if latches.is_empty() {
            return Err("its usual path does not come round");
        }
        let edges = self.blocks.iter().flat_map(|&block| ir.outgoing(block));
        let exits: Set<Edge> =
            edges.filter(|edge| !self.live.contains(edge) && ir.loops().contains(header, ir[*edge].to)).collect();
        let back_edges =
            ir.incoming(header).iter().copied().filter(|&edge| ir.loops().contains(header, ir[edge].from)).collect();
        let (on_entry, within, doubtful, offset_params) = Default::default();
        let blocks = self.blocks.clone();
        let mut guess = Guess { header, blocks, exits, back_edges, on_entry, within, doubtful, offset_params };
        let is_tested = |subject: &Value| !self.untested.contains(subject);
        let tests_floats = self
            .subjects
            .iter()
            .any(|subject| is_tested(subject) && matches!(self.classes[subject], Class::Float { .. }));
        for &subject in self.subjects.iter().filter(|subject| tests_floats || is_tested(subject)) {
            let class = self.classes[&subject];
            if let Some((_, index)) = ir.as_param(subject).filter(|&(home, _)| home == header) {
                let carried = self.facts.passed(ir, &latches, index).unwrap_or(Fact::nothing(ir.ty(subject)));
                let class = class.with_tag_of(&carried);
                let members = class.fact(carried.ty, true);
                if members.meet(&carried).is_none() {
                    return Err("a variable changes type in every iteration");
                }
                if members.includes(&carried) {
                    guess.on_entry.push((subject, class));
                } else if matches!(class, Class::Float { .. }) {
                    guess.on_entry.push((subject, class));
                    guess.doubtful.extend(latches.iter().copied());
                }
            } else if !ir.loops().contains(header, ir.def_block(subject)) {
                guess.on_entry.push((subject, class));
            } else if matches!(class, Class::Float { .. }) {
                guess.within.push((subject, class));
            }
        }
        // Where each test only gives way to a guard, `cold-calls` and `retype` do as well without a copy.
        let guards = guess.within.len() + if guess.doubtful.is_empty() { 0 } else { guess.on_entry.len() };
        if guess.exits.len() <= guards.max(usize::from(guess.on_entry.is_empty())) {
            return Err("no test on its usual path would be saved");
        }
        guess.offset_params = self.offset_params();
        Ok(guess)
    }

    fn offset_params(&self) -> Vec<(Value, u64)> {
        let ir = self.ir;
        let offset = self.subjects.iter().find_map(|subject| match self.classes[subject] {
            Class::Float { offset } if offset != 0 => Some(offset),
            _ => None,
        });
        let Some(offset) = offset else { return Vec::new() };
        let floats = Class::Float { offset }.fact(types::I64, true);
        let mut params = Vec::new();
        for &block in &self.blocks {
            let live = self.live_into(block);
            for (index, &param) in ir.dfg.block_params(block).iter().enumerate() {
                let is_float = |fact: Fact| {
                    fact.constant().is_none() && fact.range.hull().high > u32::MAX.into() && floats.includes(&fact)
                };
                let is_merged = live.len() > 1 || block == self.header;
                let is_assumed = self.classes.get(&param) == Some(&Class::Float { offset });
                if is_merged
                    && ir.ty(param) == types::I64
                    && (is_assumed || self.facts.passed(ir, &live, index).is_some_and(is_float))
                {
                    params.push((param, offset));
                }
            }
        }
        params
    }
}

impl fmt::Display for Guess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the loop at {} gets a fast copy of {} blocks", self.header, self.blocks.len())?;
        for (value, class) in self.on_entry.iter().chain(&self.within) {
            write!(f, ", where {value} is {class}")?;
        }
        Ok(())
    }
}
