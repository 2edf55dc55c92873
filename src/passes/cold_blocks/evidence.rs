//! Weighs whether a block with a call is a slow path.

use crate::analysis::invariance::is_invariant;
use crate::analysis::tag_tests::{TagPlace, TagTest, is_overflow_flag, tag_tests, uses_payload};
use crate::host::{Access, Inspect};
use crate::ir::{Edge, Ir, Kind};
use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Block, Inst, Opcode, Value};
use smallvec::SmallVec;
use std::cell::LazyCell;

/// A slow path hands its work to the callee, so it has few instructions and few ways in.
const LARGEST_SLOW_PATH: usize = 64;
const MOST_ENTRIES: usize = 64;
/// How many blocks are followed, along a slow path or the fast path beside it.
const LOOK_AHEAD: usize = 4;

/// `if (x & 7) y = f(x)` may be a tag test, or ordinary code. A JIT tests a tag at every operation, so a faint sign counts
/// only beside another in its region.
const NO_SIGN: u32 = 0;
const FAINT_SIGN: u32 = 1;
const CLEAR_SIGN: u32 = 2;

pub(super) enum Evidence {
    TagTest,
    Poll,
    /// A poll for null or for a limit, whose callee can end the loop. It raises an error, or suspends the function.
    FailedCheck,
    Weak,
}

pub(super) struct Judge<'a, 'u> {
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

impl<'a, 'u> Judge<'a, 'u> {
    pub fn new(ir: &'a Ir<'u>, calls: &'a [Inst]) -> Self {
        let mut has_call = EntitySet::new();
        for &call in calls {
            if ir.opcode(call).is_call() {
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
            if ir.opcode(call).is_call()
                && seen.insert(block)
                && !ir.is_out_of_line(block)
                && let Some(detour) = self.detour(call)
            {
                let sign = self.sign_of_tag_test(&detour);
                signs[ir.region_of(block)] += sign;
                detours.push((detour, sign));
            }
        }
        let casts = LazyCell::new(|| ir.count_by_region(Kind::Cast));
        let mut verdicts = Vec::new();
        for (detour, sign) in detours {
            let region = ir.region_of(detour.start);
            let is_boxed = || signs[region] >= CLEAR_SIGN || casts[region] > 0;
            let is_poll = self.is_poll(&detour);
            if sign > NO_SIGN && signs[region] >= CLEAR_SIGN {
                verdicts.push((detour.start, Evidence::TagTest));
            } else if is_poll && !may_be_hook(ir, detour.entries[0]) && self.may_fail(&detour) {
                verdicts.push((detour.start, Evidence::FailedCheck));
            } else if is_poll && (!may_be_hook(ir, detour.entries[0]) || is_boxed()) {
                verdicts.push((detour.start, Evidence::Poll));
            } else {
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
        let entries: SmallVec<[Edge; 4]> =
            ir.incoming(start).iter().copied().filter(|&edge| !ir.is_out_of_line(ir[edge].from)).collect();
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
                return if self.is_small(detour) { CLEAR_SIGN } else { NO_SIGN };
            }
            tests.extend(own);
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
