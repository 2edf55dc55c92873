//! Loop versioning: a faster loop runs the iterations that are sure to go as the first does, and the original runs the rest.
//!
//! ```text
//! front(args):  few iterations to go? -> original(args)
//! gate(args):   the guards; one fails? -> original(args)
//!               last = the least of the limits
//!               ... the faster loop, for iterations 0 to last at most ...
//!               jump original(what it has come to)
//! ```
//!
//! The literature calls this index-set splitting. The original makes the check that fails, its own exit among them, so that
//! happens in the same iteration and with the same memory. A version that has hoisted a load goes back to its gate within
//! [a period](super::checkpoint::PERIOD) of its own iterations, since any load may be a poll.
//!
//! No analysis of the function is asked for while versions are made, since each edit would have it worked out again.

mod choose;
mod count;
mod head;
mod replay;
mod scalar;

pub(crate) use choose::{choose, constant_trips, entry_work, note_fewest, note_terms};
pub(crate) use count::{Span, least};
pub(crate) use replay::Replay;
pub(crate) use scalar::Versions;

use crate::analysis::induction::CountedLoop;
use crate::analysis::induction::guards::Guard;
use crate::analysis::induction::trace::Check;
use crate::host::{Inspect, Set};
use crate::ir::{At, Edge, Guess, Ir};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Block, Inst, Opcode, Value, types};

/// When a version is used.
#[derive(Clone, Copy)]
pub(crate) struct Terms {
    /// With fewer iterations to go, the original runs.
    pub fewest: u64,
    /// How many of the original's iterations make one of the version's.
    pub lanes: u64,
    /// Whether it may stop before its limits, and must then go back to its gate.
    pub pauses: bool,
    /// About how many instructions its loops have.
    pub size: usize,
}

/// A version that is being made. It goes on at the end of `block`, in the iteration of `replay`.
pub(crate) struct Version<'a> {
    counted: &'a CountedLoop,
    terms: Terms,
    pub origin: Inst,
    pub block: Block,
    pub replay: Replay<'a>,
    /// The number of the last iteration that is safe, as an `i64`. The first has 0, and there are as many as the terms ask.
    pub last: Value,
    /// Where the loop's entries lead. It is the gate, if that has to make some guards before it can count.
    front: Block,
    gate: Block,
    /// It goes on in the original, with what the gate was given.
    refused: Block,
    /// The blocks that a short loop goes through.
    short_way: Vec<Block>,
}

impl<'a> Version<'a> {
    /// Makes the way in, and sends the loop's entries there.
    pub fn open(ir: &mut Ir<'_>, counted: &'a CountedLoop, terms: Terms) -> Self {
        let (header, origin) = (counted.trace.header, counted.end.check);
        let entries = entries(ir, counted);
        let gate = new_block(ir, header, header);
        let args = like_params(ir, gate, header);
        let refused = ir.new_cold_block(gate);
        ir.at_end(refused, origin).jump(header, &args);
        let last = ir.at_end(gate, origin).constant(types::I64, 0);
        let replay = Replay::first(ir, counted, &args);
        let mut version = Self {
            counted,
            terms,
            origin,
            block: gate,
            replay,
            last,
            front: gate,
            gate,
            refused,
            short_way: Vec::new(),
        };

        if can_judge_length(ir, counted) {
            version.front = new_block(ir, header, header);
            let args = like_params(ir, version.front, header);
            version.enter_if_long(ir, version.front, &args, (header, &args));
            version.short_way.push(version.front);
        }
        for entry in entries {
            ir.redirect(entry, version.front);
        }
        // A stride that is not constant may be made by any instruction of the loop.
        let guards = &counted.guards.in_order;
        let (early, late) =
            guards.split_at(if counted.end.limit.stride.is_some() { counted.end.guards } else { guards.len() });
        early.iter().for_each(|guard| version.make_guard(ir, guard));
        if version.front == gate {
            let is_short =
                count::is_short(&mut version.at(ir), &mut version.replay, counted, terms.fewest, Span::Signed);
            version.short_way.extend(blocks_since(ir, gate));
            version.leave_if(ir, is_short, header, &args);
        }
        late.iter().for_each(|guard| version.make_guard(ir, guard));
        version.last = count::last_iteration(&mut version.at(ir), &mut version.replay, counted, terms);
        let is_short = version.at(ir).icmp_with(IntCC::UnsignedLessThan, version.last, (terms.fewest - 1).into());
        version.leave_if(ir, is_short, refused, &[]);
        version
    }

    fn enter_if_long(&self, ir: &mut Ir<'_>, block: Block, args: &[Value], otherwise: (Block, &[Value])) {
        let mut at = ir.at_end(block, self.origin);
        let is_short = seems_short(&mut at, self.counted, args, self.terms.fewest, Span::Signed);
        at.brif(is_short, [otherwise, (self.gate, args)]);
    }

    /// Goes on in a new block unless the condition holds.
    pub fn leave_if(&mut self, ir: &mut Ir<'_>, condition: Value, to: Block, args: &[Value]) {
        let next = self.new_block(ir);
        ir.at_end(self.block, self.origin).brif(condition, [(to, args), (next, &[])]);
        self.block = next;
    }

    pub fn new_block(&self, ir: &mut Ir<'_>) -> Block {
        new_block(ir, self.block, self.counted.trace.header)
    }

    pub fn at<'i, 'u>(&self, ir: &'i mut Ir<'u>) -> At<'i, 'u> {
        ir.at_end(self.block, self.origin)
    }

    fn make_guard(&mut self, ir: &mut Ir<'_>, guard: &Guard) {
        let (at, replay) = (&mut ir.at_end(self.block, self.origin), &mut self.replay);
        let (condition, truth) = match *guard {
            Guard::Runs(inst) => {
                replay.value(at, at.ir.result(inst));
                return;
            }
            Guard::Passes(Check::Truth(condition, truth)) => (replay.value(at, condition), truth),
            Guard::Passes(Check::Index(condition, index, bound)) => {
                let index = replay.value(at, index);
                (at.icmp_with(condition, index, bound.into()), true)
            }
            Guard::Passes(Check::NoCarry(sum)) => {
                let addend = at.ir.arg(at.ir.def(sum).expect("it is a result"), 0);
                let [sum, addend] = [sum, addend].map(|value| replay.value(at, value));
                (at.icmp(IntCC::UnsignedLessThan, sum, addend), false)
            }
            Guard::Passes(Check::Other) => unreachable!("no such check is decided or rehearsed"),
            Guard::Compares(condition, ref a, ref b) => {
                let [a, b] = [a, b].map(|sum| replay.sum(at, sum));
                (at.icmp(condition, a, b), true)
            }
            Guard::Integral(float) => {
                let (ty, integer) = (at.ir.ty(float), replay.integer(at, float));
                let floats = [replay.value(at, float), at.op(Opcode::FcvtFromSint, ty, &[integer])];
                let [own, again] = floats.map(|float| at.cast(ty.as_int(), float));
                (at.icmp(IntCC::Equal, own, again), true)
            }
        };
        let next = self.new_block(ir);
        let arms = if truth { [next, self.refused] } else { [self.refused, next] };
        ir.at_end(self.block, self.origin).brif(condition, arms.map(|to| (to, &[][..])));
        self.block = next;
    }

    /// Ends the version in the iteration that it has come to.
    pub fn close(mut self, ir: &mut Ir<'_>) {
        let args = self.replay.args(&mut ir.at_end(self.block, self.origin));
        if !self.terms.pauses && !self.counted.hoists_loads(ir) {
            ir.at_end(self.block, self.origin).jump(self.counted.trace.header, &args);
        } else if self.front != self.gate {
            // Cranelift would lay out the moves of a branch to the header in the way of a short loop.
            let done = self.new_block(ir);
            ir.at_end(done, self.origin).jump(self.counted.trace.header, &args);
            self.enter_if_long(ir, self.block, &args, (done, &[]));
        } else {
            ir.at_end(self.block, self.origin).jump(self.gate, &args);
        }
        ir.set_versioned(self.counted.trace.header);
        // A loop that may be short must not start with a jump. Cold side exits would end up in the middle of the version.
        if ir.count(self.counted.trace.header).is_none() && self.counted.undecided.is_empty() {
            for block in blocks_since(ir, self.gate).filter(|block| !self.short_way.contains(block)) {
                ir.set_aside(block);
            }
        }
    }
}

/// Whether the loop's count can be judged with nothing that may trap or needs a guard to be safe.
pub(crate) fn can_judge_length(ir: &Ir<'_>, counted: &CountedLoop) -> bool {
    let invariants = &counted.evolution.invariants;
    let mut pending: Vec<Value> = counted.end.limit.room.terms.iter().map(|term| term.0).collect();
    let mut seen = Set::default();
    while let Some(value) = pending.pop() {
        let def = ir.def(invariants.leader(value)).filter(|_| invariants.is_inside(invariants.leader(value)));
        if def.is_some_and(|def| !invariants.is_free(ir, def) && counted.evolution.converted(ir, def).is_none()) {
            return false;
        }
        pending.extend(def.into_iter().flat_map(|def| ir.args(def)).filter(|&arg| seen.insert(arg)));
    }
    counted.end.limit.stride.is_some()
}

/// Whether a loop that starts with `args` seems to make fewer iterations. [`can_judge_length`] must allow the question.
pub(crate) fn seems_short(
    at: &mut At<'_, '_>,
    counted: &CountedLoop,
    args: &[Value],
    fewest: u64,
    reading: Span,
) -> Value {
    let mut replay = Replay::first(at.ir, counted, args);
    count::is_short(at, &mut replay, counted, fewest, reading)
}

/// The edges into the loop from outside, and from its checkpoint. A copy of an earlier loop may have added some.
fn entries(ir: &Ir<'_>, counted: &CountedLoop) -> Vec<Edge> {
    let trace = &counted.trace;
    let is_after_checkpoint =
        |edge: Edge| ir.predecessors(ir[edge].from).all(|from| ir.is_checkpoint(ir.terminator(from)));
    let mut stays: Set<Edge> = trace.latches.iter().copied().collect();
    stays.extend(trace.cold_latches.iter().filter(|&&edge| !is_after_checkpoint(edge)));
    ir.incoming(trace.header).iter().copied().filter(|edge| !stays.contains(edge)).collect()
}

/// A block, and all that were made after it.
fn blocks_since(ir: &Ir<'_>, first: Block) -> impl Iterator<Item = Block> + use<> {
    (first.as_u32()..ir.dfg.num_blocks() as u32).map(Block::from_u32)
}

/// A warm block with no count of its own.
fn new_block(ir: &mut Ir<'_>, after: Block, header: Block) -> Block {
    let block = ir.new_block(after, ir.entry());
    ir.set_count(block, None);
    if ir.guess(header) == Some(Guess::FastCopy) {
        ir.set_guess(block, Guess::FastCopy);
    }
    block
}

/// Gives a block parameters of the same types as another's.
fn like_params(ir: &mut Ir<'_>, block: Block, model: Block) -> Vec<Value> {
    let params: Vec<Value> = ir.params(model).collect();
    params_for(ir, block, &params)
}

/// Gives a block a parameter for each of these values.
pub(crate) fn params_for(ir: &mut Ir<'_>, block: Block, values: &[Value]) -> Vec<Value> {
    values.iter().map(|&value| ir.append_param(block, ir.ty(value))).collect()
}
