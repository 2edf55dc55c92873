//! Weighs whether a block with a call is a slow path.

use super::invariance::is_invariant;
use super::tag_tests::{TagPlace, TagTest, is_overflow_flag, tag_tests, uses_payload};
use crate::host::{Access, Inspect, is_call};
use crate::ir::{Edge, Ir, Kind};
use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Block, Inst, Opcode, Value};
use smallvec::SmallVec;
use std::cell::LazyCell;

/// A slow path hands its work to the callee, so it has few instructions and few ways in.
const LARGEST_SLOW_PATH: usize = 64;
const MOST_ENTRIES: usize = 64;
/// A call, a load, a constant, a comparison, an extension and a branch.
const LARGEST_CHECK: usize = 6;
/// How many blocks are followed, along a slow path or the fast path beside it.
const LOOK_AHEAD: usize = 4;

/// `if (x & 7) y = f(x)` may be a tag test, or ordinary code. A JIT tests a tag at every operation, so a faint sign counts
/// only beside another in its region, or if the callee is the helper of another slow path.
const NO_SIGN: u32 = 0;
const FAINT_SIGN: u32 = 1;
const CLEAR_SIGN: u32 = 2;

pub(crate) enum Evidence {
    TagTest,
    Poll,
    /// A poll for null or for a limit, whose callee can end the loop. It raises an error, or suspends the function.
    FailedCheck,
    Weak,
}

pub(crate) struct Judge<'a, 'u> {
    calls: &'a [Inst],
    ir: &'a Ir<'u>,
    has_call: EntitySet<Block>,
}

/// A call, with the way to it from the branches that avoid it.
struct Detour {
    /// The block that those branches name. It is the call's own, or jumps there.
    start: Block,
    call: Inst,
    entries: SmallVec<[Edge; 4]>,
}

/// The blocks that `cold-blocks` will take for slow paths, for those who must know before it has run.
pub(crate) fn find(ir: &Ir<'_>) -> EntitySet<Block> {
    let mut slow = EntitySet::new();
    for (block, evidence) in Judge::new(ir, &ir.all(Kind::Call)).verdicts() {
        if !matches!(evidence, Evidence::Weak) {
            slow.insert(block);
        }
    }
    for &block in &ir.blocks()[1..] {
        let only_slow_paths_reach =
            !ir.loops().is_header(block) && ir.predecessors(block).all(|from| slow.contains(from));
        if ir.is_out_of_line(block) || only_slow_paths_reach || passes_error_on(ir, block) {
            slow.insert(block);
        }
    }
    slow
}

impl<'a, 'u> Judge<'a, 'u> {
    pub fn new(ir: &'a Ir<'u>, calls: &'a [Inst]) -> Self {
        let mut has_call = EntitySet::new();
        for &call in calls {
            if is_call(ir.opcode(call)) {
                has_call.insert(ir.block_of(call));
            }
        }
        Self { calls, ir, has_call }
    }

    /// Strong evidence names the start of a slow path, and weak evidence the block of its call.
    pub fn verdicts(&self) -> Vec<(Block, Evidence)> {
        let (ir, mut seen, mut detours) = (self.ir, EntitySet::new(), Vec::new());
        // For each region, the sum of the signs that it works on boxed values.
        let mut signs = SecondaryMap::<Block, u32>::new();
        for &call in self.calls {
            let block = ir.block_of(call);
            if is_call(ir.opcode(call))
                && seen.insert(block)
                && !ir.is_out_of_line(block)
                && !ir.is_restart(call)
                && let Some(detour) = self.detour(call)
            {
                let sign = self.sign_of_tag_test(&detour);
                signs[ir.region_of(block)] += sign;
                detours.push((detour, sign));
            }
        }
        let casts = LazyCell::new(|| ir.count_by_region(Kind::Cast));
        let (mut verdicts, mut helpers) = (Vec::new(), EntitySet::new());
        for (detour, sign) in &detours {
            if *sign > NO_SIGN && signs[ir.region_of(detour.start)] >= CLEAR_SIGN {
                helpers.extend(ir.callee(detour.call));
            }
        }
        for (detour, sign) in detours {
            let region = ir.region_of(detour.start);
            let is_boxed = || signs[region] >= CLEAR_SIGN || casts[region] > 0;
            let is_poll = self.is_poll(&detour);
            let is_helper = ir.callee(detour.call).is_some_and(|callee| helpers.contains(callee));
            if sign > NO_SIGN && (signs[region] >= CLEAR_SIGN || is_helper) {
                verdicts.push((detour.start, Evidence::TagTest));
            } else if is_poll && !may_be_hook(ir, detour.entries[0]) && self.may_fail(&detour) {
                verdicts.push((detour.start, Evidence::FailedCheck));
            } else if is_poll && (!may_be_hook(ir, detour.entries[0]) || is_boxed()) {
                verdicts.push((detour.start, Evidence::Poll));
            } else if !self.is_loop_body(&detour) {
                verdicts.push((ir.block_of(detour.call), Evidence::Weak));
            }
        }
        verdicts
    }

    /// `None` unless every way to the call is a branch whose other arm makes no call and is not cold.
    fn detour(&self, call: Inst) -> Option<Detour> {
        let ir = self.ir;
        let mut start = ir.block_of(call);
        for _ in 0..LOOK_AHEAD {
            match *ir.incoming(start) {
                [id] if ir.opcode(ir[id].branch) == Opcode::Jump => start = ir[id].from,
                _ => break,
            }
        }
        if self.ir.loops().is_header(start) || ir.incoming(start).len() > MOST_ENTRIES {
            return None;
        }
        let mut entries = SmallVec::<[Edge; 4]>::new();
        for &edge in ir.incoming(start) {
            match *ir.incoming(ir[edge].from) {
                // A test that has folded leaves an empty block.
                [earlier] if ir.is_relay(ir[edge].from) => entries.push(earlier),
                _ => entries.push(edge),
            }
        }
        entries.retain(|&mut edge| {
            !ir.is_out_of_line(ir[edge].from) && (ir[edge].to == start || !ir.is_out_of_line(ir[edge].to))
        });
        let is_avoidable = |edge: &Edge| {
            self.other_arm(*edge).is_some_and(|other| {
                let rejoins_there = ir.incoming(other).len() > 1;
                other != start && !ir.is_out_of_line(other) && (rejoins_there || !self.has_call.contains(other))
            })
        };
        if entries.is_empty() || !entries.iter().all(is_avoidable) {
            return None;
        }
        Some(Detour { start, call, entries })
    }

    /// Whether only the end of its loop avoids the call.
    fn is_loop_body(&self, detour: &Detour) -> bool {
        let (ir, loops) = (self.ir, self.ir.loops());
        let Some(header) = loops.innermost(detour.start) else { return false };
        let is_exit = |&edge: &Edge| self.other_arm(edge).is_some_and(|other| !loops.contains(header, other));
        detour.entries.iter().all(is_exit) && ir.is_in_every_iteration(detour.start) != Some(false)
    }

    fn other_arm(&self, edge: Edge) -> Option<Block> {
        Some(self.ir[self.ir.other_arm(edge)?].to)
    }

    fn sign_of_tag_test(&self, detour: &Detour) -> u32 {
        let ir = self.ir;
        let mut tests = SmallVec::<[TagTest; 4]>::new();
        for &edge in &detour.entries {
            let condition = ir.arg(ir[edge].branch, 0);
            if ir[edge].slot == 0 && is_overflow_flag(ir, condition) {
                return CLEAR_SIGN;
            }
            let own = tag_tests(ir, condition);
            if !own.is_empty() && self.fast_path_uses_payload(edge) && self.rejoins(detour) {
                // A loop is a slow path only if it converts the value that has failed, to test it again.
                let converts = || own.iter().any(|test| self.is_handed_over(detour, test.subject));
                return if self.is_small(detour) && (!self.is_loop_body(detour) || converts()) {
                    CLEAR_SIGN
                } else {
                    NO_SIGN
                };
            }
            tests.extend(own);
        }
        if self.is_cache_miss(detour, &tests) {
            return FAINT_SIGN;
        }
        // With no float or checked arithmetic in sight, the callee must be given the value that failed the test.
        tests.retain(|test| self.is_handed_over(detour, test.subject));
        let results = ir.results(detour.call).len();
        let sign_of = |test: &TagTest| match test.place {
            TagPlace::HighBits => CLEAR_SIGN,
            _ if results == 0 || !self.rejoins(detour) || is_counter(ir, test.subject) => NO_SIGN,
            // The callee returns a tag and a payload in turn.
            TagPlace::Apart if results > 1 => CLEAR_SIGN,
            // Two operands are tested at once.
            TagPlace::LowBits if tests.len() > 1 => CLEAR_SIGN,
            TagPlace::Apart | TagPlace::LowBits => FAINT_SIGN,
        };
        if self.is_small(detour) { tests.iter().map(sign_of).max().unwrap_or(NO_SIGN) } else { NO_SIGN }
    }

    /// An inline cache compares a word of an object with the shape that it expects, and asks the runtime about any other.
    fn is_cache_miss(&self, detour: &Detour, tests: &[TagTest]) -> bool {
        let (ir, [entry], [test]) = (self.ir, &detour.entries[..], tests) else { return false };
        let Some(compare) = ir.def_by(ir.arg(ir[*entry].branch, 0), Opcode::Icmp) else { return false };
        let miss = if ir[*entry].slot == 0 { IntCC::NotEqual } else { IntCC::Equal };
        let Some(shape) = ir.def(test.subject).and_then(|load| Access::of(ir, load)) else { return false };
        ir.data(compare).cond_code() == Some(miss)
            && ir.literal(ir.arg(compare, 1)).is_some_and(|expected| expected != 0)
            && !self.is_handed_over(detour, test.subject)
            && self.is_handed_over(detour, shape.address)
            && !ir.results(detour.call).is_empty()
            && self.rejoins(detour)
            && self.is_small(detour)
    }

    fn is_small(&self, detour: &Detour) -> bool {
        self.ir.block_size(self.ir.block_of(detour.call)) <= LARGEST_SLOW_PATH
    }

    /// Whether the slow path passes `value` to its callee, or stores it first.
    fn is_handed_over(&self, detour: &Detour, value: Value) -> bool {
        let ir = self.ir;
        let is_value = |operand| ir.uncast(operand) == ir.uncast(value);
        let before = ir.insts(ir.block_of(detour.call)).take_while(|&inst| inst != detour.call);
        let mut stored = before.take(LARGEST_SLOW_PATH).filter_map(|inst| Access::of(ir, inst)?.stored);
        ir.args(detour.call).any(is_value) || stored.any(is_value)
    }

    /// Whether the other arm unboxes a float or does checked arithmetic before any merge.
    fn fast_path_uses_payload(&self, entry: Edge) -> bool {
        let ir = self.ir;
        let mut pending = SmallVec::<[Block; 8]>::from_iter(self.other_arm(entry));
        for _ in 0..LOOK_AHEAD {
            let Some(block) = pending.pop() else { break };
            if ir.incoming(block).len() > 1 || self.has_call.contains(block) {
                continue;
            }
            if ir.insts(block).take(LARGEST_SLOW_PATH).any(|inst| uses_payload(ir, inst)) {
                return true;
            }
            if ir.opcode(ir.terminator(block)) == Opcode::Brif {
                pending.extend(ir.outgoing(block).map(|id| ir[id].to).filter(|&to| to != ir[entry].to));
            }
        }
        false
    }

    /// Whether the slow path soon meets a path that made no call.
    fn rejoins(&self, detour: &Detour) -> bool {
        self.merges(detour).iter().any(|&merge| {
            let is_entry = |block| detour.entries.iter().any(|&edge| self.ir[edge].from == block);
            self.ir.predecessors(merge).take(MOST_ENTRIES).any(|from| !self.has_call.contains(from) || is_entry(from))
        })
    }

    /// The first blocks after the call that have another predecessor.
    fn merges(&self, detour: &Detour) -> SmallVec<[Block; 4]> {
        let ir = self.ir;
        let mut merges = SmallVec::new();
        let mut pending = SmallVec::<[Block; 8]>::from_slice(&[self.ir.block_of(detour.call)]);
        for _ in 0..LOOK_AHEAD {
            let Some(block) = pending.pop() else { break };
            for successor in ir.outgoing(block).take(LOOK_AHEAD).map(|id| ir[id].to) {
                if ir.incoming(successor).len() > 1 {
                    merges.push(successor);
                } else {
                    pending.push(successor);
                }
            }
        }
        merges
    }

    /// Whether the call's result decides if its loop goes on.
    fn may_fail(&self, detour: &Detour) -> bool {
        let (ir, block) = (self.ir, self.ir.block_of(detour.call));
        let branch = ir.terminator(block);
        ir.opcode(branch) == Opcode::Brif
            && ir.results(detour.call).contains(&ir.unextended(ir.arg(branch, 0)))
            && ir.successors(block).any(|to| ir.loops().depth(to) < ir.loops().depth(block))
    }

    /// A poll reads the same place in every iteration, and now and then makes the same call and goes on.
    fn is_poll(&self, detour: &Detour) -> bool {
        let ir = self.ir;
        let ([entry], Some(header)) = (&detour.entries[..], self.ir.loops().innermost(detour.start)) else {
            return false;
        };
        let is_invariant = |value| is_invariant(ir, header, value);
        self.other_arm(*entry).is_some_and(|other| self.merges(detour).contains(&other))
            && ir.args(detour.call).all(is_invariant)
            && polled_address(ir, ir.arg(ir[*entry].branch, 0)).is_some_and(is_invariant)
            && self.is_small(detour)
    }
}

/// Whether a poll's call is made when a word is set, and not when it is null or has reached a limit. A hook that is always
/// set looks the same, so only floats that can leave their boxes are worth the risk.
fn may_be_hook(ir: &Ir<'_>, entry: Edge) -> bool {
    let calls_if_true = ir[entry].slot == 0;
    let Some(compare) = ir.def_by(ir.unextended(ir.arg(ir[entry].branch, 0)), Opcode::Icmp) else {
        return calls_if_true;
    };
    let is_with_zero = ir.literal(ir.arg(compare, 1)) == Some(0);
    match ir.data(compare).cond_code() {
        Some(IntCC::Equal) if is_with_zero => !calls_if_true,
        Some(IntCC::NotEqual | IntCC::UnsignedGreaterThan) if is_with_zero => calls_if_true,
        Some(IntCC::Equal | IntCC::NotEqual) => true,
        _ => false,
    }
}

/// Whether a loop steps the value by an odd amount, which no tag would survive.
fn is_counter(ir: &Ir<'_>, value: Value) -> bool {
    let value = ir.constant_sum(value).map_or(value, |(base, _)| base);
    let mut inputs = ir.inputs(value).take(LOOK_AHEAD).filter_map(|(_, input)| input);
    inputs.any(|input| ir.constant_sum(input).is_some_and(|(base, step)| base == value && step % 2 != 0))
}

/// The address of the flag, epoch or fuel that `condition` is computed from.
fn polled_address(ir: &Ir<'_>, condition: Value) -> Option<Value> {
    use Opcode::*;
    const CONDITION_LIMIT: usize = 8;
    let mut pending = SmallVec::<[Value; CONDITION_LIMIT]>::from_slice(&[condition]);
    for _ in 0..CONDITION_LIMIT {
        let Some(inst) = ir.def(pending.pop()?) else { continue };
        match ir.opcode(inst) {
            AtomicLoad => return Some(ir.arg(inst, 0)),
            Icmp | Band | Iadd | Isub | Uextend | Ireduce => pending.extend(ir.args(inst)),
            _ => {
                if let Some(load) = Access::of(ir, inst) {
                    return Some(load.address);
                }
            }
        }
    }
    None
}

/// Whether the block only returns a constant, and is reached only when a flag in memory is found set after a call.
pub(crate) fn passes_error_on(ir: &Ir<'_>, block: Block) -> bool {
    let is_check = |&edge: &Edge| {
        let (from, branch) = (ir[edge].from, ir[edge].branch);
        let latest = || ir.insts(from).rev().take(LARGEST_CHECK);
        ir.opcode(branch) == Opcode::Brif
            && latest().any(|inst| is_call(ir.opcode(inst)))
            && polled_address(ir, ir.arg(branch, 0)).is_some()
    };
    let last = ir.terminator(block);
    ir.opcode(last) == Opcode::Return
        && block != ir.entry()
        && ir.block_size(block) <= 1 + ir.args(last).len()
        && ir.args(last).all(|result| ir.is_literal(result))
        && ir.incoming(block).iter().all(is_check)
}
