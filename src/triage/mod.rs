//! Decides whether any region of a function is worth the passes, before anything is built or copied.
//!
//! The passes and their safeguards cost more than half of what Cranelift does, and most code from an optimising compiler has
//! nothing for them. One backward walk finds the live instructions of each warm region, and adds up the [`signs`] of work
//! among them. Each region is judged by itself, and one that is worth it brings the passes to the whole function.
//!
//! It only chooses whether the passes run. It costs 3% to 4% of Cranelift's time.

mod counted;
mod dispatch;
mod signs;

pub(crate) use counted::is_negligible;

use crate::analysis::induction::glance::Glance;
use crate::host::{Inspect, is_call, may_have_effect, operands_of};
use crate::ir::{Ir, Region};
use crate::journal::Journal;
use crate::profile::Usage;
use crate::summary::Obstacle;
use cranelift_codegen::entity::{EntityRef, SecondaryMap};
use cranelift_codegen::ir::{Block, Function, Inst, InstructionData, Value};

/// A region is worth the passes if they may save one of its instructions in so many. Each region is then promised
/// over 10%, for the 60% or more that the passes add to its function's compile time.
const INSTRUCTIONS_PER_SAVING: u32 = 8;
/// A call takes as long as so many instructions, with its arguments, its saves and the shortest of callees.
const CALL: u32 = 16;
/// A function this small gets the passes whatever it has, if it or its loops make no call. They take a few microseconds.
const SMALL_LEAF: usize = 64;
/// Saving and restoring five registers, or a few spills on a loop's chain, is 4% of so many instructions.
const LARGEST_SPILLING: u32 = 256;
/// In a longer loop, the jump that `layout` saves is under 3% of an iteration.
const LARGEST_TURNED_LOOP: u32 = 50;
/// As many as `cold-blocks` lets a loop have.
const MOST_AVOIDABLE_CALLS: u32 = 2;
/// A call that runs in this share of its region's runs is taken to run in all.
const USUAL_SHARE: f64 = 0.9;
/// With no profile, any loop is as likely to be the hot one as any other. So where loops have more instructions than this,
/// one in so many must lie in a region with some promise.
const FEW_LOOPS: usize = 2000;
const LOOPS_PER_PROMISING: usize = 8;
/// In instructions, and as a share of those that its function is guessed to run.
const LARGEST_ARRAY_LOOP: u32 = 150;
const ARRAY_LOOP_SHARE: f64 = 0.5;

enum Promise {
    None,
    Some,
    /// It works on boxes, slots, checks, fields or arrays, which the passes can make several times as fast.
    Clear,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Liveness {
    #[default]
    Dead,
    /// It goes round a loop, and nothing else is known to need it.
    Carried,
    Needed,
}

/// What one region has. All but the last two count its warm blocks.
#[derive(Clone, Copy, Default)]
struct Tally {
    size: u32,
    /// How many instructions run, in one run of the function.
    executed: f64,
    /// How many instructions the passes may save on what only a JIT emits, and on what any compiler does.
    jit_savings: u32,
    other_savings: u32,
    field_stores: u32,
    header_loads: u32,
    has_misplaced_exit: bool,
    floats: u32,
    /// The blocks with a call that every run makes, and those with one that it may go round.
    usual_calls: u32,
    avoidable_calls: u32,
    /// The calls that are no slow path, since they are usual, counted, or many in a row.
    sure_calls: u32,
    /// Cold blocks that lead on to other code, and those of them with a call.
    slow_paths: u32,
    slow_calls: u32,
}

impl Tally {
    fn is_call_free(&self) -> bool {
        self.usual_calls + self.avoidable_calls == 0
    }

    fn seldom_calls(&self) -> bool {
        self.usual_calls == 0 && self.avoidable_calls.max(self.sure_calls) <= MOST_AVOIDABLE_CALLS
    }

    /// A call sees every field.
    fn clear_savings(&self) -> u32 {
        self.jit_savings + if self.seldom_calls() { self.field_stores * signs::FIELD_STORE } else { 0 }
    }

    fn is_worth(&self, savings: u32) -> bool {
        savings * INSTRUCTIONS_PER_SAVING >= self.size.max(1) + CALL * self.sure_calls
    }

    fn is_clear(&self) -> bool {
        self.is_worth(self.clear_savings())
    }

    fn savings(&self) -> u32 {
        self.clear_savings() + self.other_savings + if self.is_call_free() { self.header_loads } else { 0 }
    }
}

struct Walk<'a, 'u> {
    ir: &'a Ir<'u>,
    /// An outline knows nothing of instructions, so they are read from here.
    func: &'a Function,
    /// By the value's number.
    liveness: Vec<Liveness>,
    tallies: SecondaryMap<Block, Tally>,
    /// That of all the regions.
    executed: f64,
}

/// `ir` is an [outline](Ir::outline).
pub(crate) fn is_worthwhile(ir: &Ir<'_>, usage: Option<Usage>, journal: &mut Journal) -> bool {
    let usage = usage.filter(|&usage| counted::is_large(usage));
    if has_long_alias_chain(ir) {
        return true;
    }
    let liveness = vec![Liveness::Dead; ir.dfg.num_values()];
    let mut walk =
        Walk { ir, func: ir, liveness, tallies: SecondaryMap::with_capacity(ir.dfg.num_blocks()), executed: 0.0 };
    for &block in ir.blocks().iter().rev() {
        walk.visit(block);
        if usage.is_none() && ir.loops().is_header(block) && !ir.heat().is_cold(block) && walk.tallies[block].is_clear()
        {
            return true;
        }
    }
    let mut regions = Vec::new();
    for &start in ir.loops().headers.iter().chain(&ir.blocks()[..1]) {
        if !ir.heat().is_cold(start) {
            regions.push(Region { start, is_loop: start != ir.entry(), size: walk.tallies[start].size as usize });
        }
    }
    if let Some(usage) = usage {
        return counted::repays(&walk, &regions, usage, journal);
    }
    let is_small_leaf = regions.iter().map(|region| region.size).sum::<usize>() <= SMALL_LEAF
        && regions
            .iter()
            .all(|region| walk.tallies[region.start].is_call_free() || !region.is_loop && regions.len() > 1);
    let (mut in_loops, mut promising) = (0, 0);
    for &region in &regions {
        match walk.judge(region) {
            Promise::Clear => return true,
            Promise::Some => promising += region.size,
            Promise::None => {}
        }
        in_loops += if region.is_loop { region.size } else { 0 };
    }
    let is_drowned = in_loops > FEW_LOOPS && promising * LOOPS_PER_PROMISING < in_loops;
    if is_small_leaf || promising > 0 && !is_drowned {
        return true;
    }
    if promising > 0 {
        journal.declined_all(
            Obstacle::Triage,
            format_args!(
                "no pass runs: loops of {promising} instructions might gain a little, among {in_loops} that would not"
            ),
        );
        return false;
    }
    for region in regions {
        let (savings, size) = (walk.tallies[region.start].savings(), region.size);
        let calls = if walk.tallies[region.start].sure_calls > 0 { ", which is little beside its calls" } else { "" };
        journal.at(region.start).declined(
            if savings > 0 { Obstacle::Triage } else { Obstacle::Always },
            format_args!("no pass runs on {region}: they might save {savings} of its {size} instructions{calls}"),
        );
    }
    false
}

/// Every look at a value follows its aliases. The passes resolve them all at once, which is then the cheaper way.
fn has_long_alias_chain(func: &Function) -> bool {
    const LONGEST: usize = 256;
    // The parser fills gaps in the numbering with aliases of no value.
    let next =
        |value: &Value| func.dfg.value_alias_dest_for_serialization(*value).filter(|&to| func.dfg.value_is_valid(to));
    (0..func.dfg.num_values())
        .map(Value::new)
        .any(|value| std::iter::successors(next(&value), next).nth(LONGEST).is_some())
}

impl Walk<'_, '_> {
    fn judge(&self, region: Region) -> Promise {
        let (tally, ir) = (self.tallies[region.start], self.ir);
        if tally.is_clear() || region.is_loop && tally.is_call_free() && self.may_vectorize(region.start) {
            return Promise::Clear;
        }
        let is_short = tally.size <= LARGEST_SPILLING;
        let is_promising = if region.is_loop {
            // A call that seldom runs still spills every float, and what a slow path needs still takes registers.
            let carries_float = ir.dfg.block_params(region.start).iter().any(|&param| !self.func.ty(param).is_int());
            let has_floats = carries_float || 2 * tally.floats >= tally.size;
            let is_tight = || tally.is_call_free() && ir.loops().is_innermost(region.start);
            is_short && has_floats && tally.seldom_calls() && tally.avoidable_calls + tally.slow_calls > 0
                || tally.slow_paths > 0 && is_tight()
                || tally.has_misplaced_exit && tally.size <= LARGEST_TURNED_LOOP && is_tight()
                || dispatch::hides_tight_loop(ir, region.start)
        } else {
            is_short && tally.is_call_free() && tally.slow_calls > 0 && ir.loops().headers.is_empty()
        };
        if is_promising || tally.is_worth(tally.savings()) { Promise::Some } else { Promise::None }
    }

    /// An optimising compiler leaves many such loops in WebAssembly, to clear a buffer or to finish a vector loop of its own.
    /// So with no count, one whose accesses may trap must be most of what its function does.
    fn may_vectorize(&self, header: Block) -> bool {
        let (ir, tally) = (self.ir, self.tallies[header]);
        if tally.size > LARGEST_ARRAY_LOOP || !ir.loops().is_innermost(header) {
            return false;
        }
        let mut glance = Glance::new(ir, header, signs::early_arg);
        let is_large_part = ir.count(header).is_some() || tally.executed >= ARRAY_LOOP_SHARE * self.executed;
        !glance.may_end_by_data()
            && glance.accesses().is_ok_and(|accesses| accesses.walks && (is_large_part || !accesses.may_fault))
    }

    fn visit(&mut self, block: Block) {
        let (ir, func, region) = (self.ir, self.func, self.ir.region_of(block));
        let (mut tally, is_warm) = (self.tallies[region], !ir.heat().is_cold(block));
        self.pass_arguments(block);
        let mut calls = 0;
        let mut next = func.layout.last_inst(block);
        while let Some(inst) = next {
            next = func.layout.prev_inst(inst);
            let data = func.data(inst);
            if self.note_operands(inst, data) && is_warm {
                tally.size += 1;
                signs::of_instruction(ir, region, inst, data, &mut tally);
            }
            calls += u32::from(is_call(data.opcode()));
        }
        let has_call = calls > 0;
        let executed = f64::from(tally.size - self.tallies[region].size) * ir.heat().block(block);
        tally.executed += executed;
        self.executed += executed;
        let leads_on = ir.outgoing(block).len() > 0;
        if !is_warm {
            tally.slow_paths += u32::from(leads_on && ir.successors(block).any(|to| !ir.heat().is_cold(to)));
            tally.slow_calls += u32::from(leads_on && has_call);
        } else if has_call && ir.heat().block(block) >= USUAL_SHARE * ir.heat().block(region) {
            tally.usual_calls += 1;
            tally.sure_calls += calls;
        } else {
            tally.avoidable_calls += u32::from(has_call);
            if ir.count(block).is_some() || calls > MOST_AVOIDABLE_CALLS {
                tally.sure_calls += calls;
            }
        }
        if is_warm {
            signs::of_branch(ir, region, block, has_call, &mut tally);
        }
        if ir.loops().is_header(block) {
            for &param in func.dfg.block_params(block) {
                if self.liveness[param.index()] == Liveness::Carried && signs::only_feeds_itself(ir, param) {
                    tally.other_savings += signs::DEAD_CYCLE;
                }
            }
        }
        self.tallies[region] = tally;
    }

    fn pass_arguments(&mut self, block: Block) {
        let (ir, dfg) = (self.ir, &self.func.dfg);
        for edge in ir.outgoing(block) {
            let params = dfg.block_params(ir[edge].to);
            if params.is_empty() {
                continue;
            }
            let comes_round = ir.retreats(edge);
            for (&param, arg) in params.iter().zip(ir.written_args(edge)) {
                if let Some(arg) = arg {
                    self.raise(arg, if comes_round { Liveness::Carried } else { self.liveness[param.index()] });
                }
            }
        }
    }

    /// Says whether the instruction is live.
    #[inline]
    fn note_operands(&mut self, inst: Inst, data: &InstructionData) -> bool {
        let func = self.func;
        let mut liveness = Liveness::Dead;
        if may_have_effect(data.opcode()) {
            liveness = Liveness::Needed;
        } else {
            for &result in func.results(inst) {
                liveness = liveness.max(self.liveness[result.index()]);
            }
        }
        for &operand in operands_of(data, &func.dfg) {
            self.raise(operand, liveness);
        }
        liveness != Liveness::Dead
    }

    #[inline]
    fn raise(&mut self, value: Value, liveness: Liveness) {
        let own = &mut self.liveness[value.index()];
        if *own < liveness {
            *own = liveness;
            if let Some(original) = self.func.dfg.value_alias_dest_for_serialization(value) {
                let original = &mut self.liveness[self.func.dfg.resolve_aliases(original).index()];
                *original = liveness.max(*original);
            }
        }
    }
}
