//! Decides whether any region of a function is worth the passes, before anything is built or copied.
//!
//! The passes and their safeguards cost a third of what Cranelift does, and most code from an optimising compiler has
//! nothing for them. One backward walk finds the live instructions of each warm region, and adds up the [`signs`] of work
//! among them. A region is judged by itself, so no code elsewhere can take its gain away.
//!
//! It only chooses whether the passes run. It costs about 2% of Cranelift's time.

mod dispatch;
mod signs;

use crate::host::Inspect;
use crate::ir::{Ir, Region};
use crate::journal::Journal;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Block, Function, Inst, Value};

/// A region is worth the passes if they may save one of its instructions in so many. At half that share, the functions
/// that came in from six WebAssembly programs were no faster for it.
const INSTRUCTIONS_PER_SAVING: u32 = 8;
/// For a function with no more live instructions than this, the passes take microseconds, and any sign will do.
const SMALL_FUNCTION: u32 = 100;
/// Saving five registers and restoring them is 4% of so many instructions.
const LARGEST_LEAF: u32 = 256;
/// In a longer loop, the jump that `layout` saves is under 3% of an iteration.
const LARGEST_TURNED_LOOP: u32 = 50;
/// As many as `cold-blocks` lets a loop have.
const MOST_AVOIDABLE_CALLS: u32 = 2;
/// A call that runs in this share of its region's runs is taken to run in all.
const USUAL_SHARE: f64 = 0.9;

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
    /// How many instructions the passes may save.
    savings: u32,
    /// Whether there is something that the passes act on, though it seldom makes a difference.
    has_faint_sign: bool,
    has_misplaced_exit: bool,
    floats: u32,
    usual_calls: u32,
    avoidable_calls: u32,
    /// Cold blocks that lead on to other code, and those of them with a call.
    slow_paths: u32,
    slow_calls: u32,
}

struct Walk<'a, 'u> {
    ir: &'a Ir<'u>,
    /// An outline knows nothing of instructions, so they are read from here.
    func: &'a Function,
    liveness: SecondaryMap<Value, Liveness>,
    tallies: SecondaryMap<Block, Tally>,
}

/// `ir` is an [outline](Ir::outline).
pub(crate) fn is_worthwhile(ir: &Ir<'_>, journal: &mut Journal) -> bool {
    let liveness = SecondaryMap::with_capacity(ir.dfg.num_values());
    let mut walk = Walk { ir, func: ir, liveness, tallies: SecondaryMap::new() };
    for &block in ir.blocks().iter().rev() {
        walk.visit(block);
    }
    let mut regions = Vec::new();
    for &start in ir.loops().headers.iter().chain(&ir.blocks()[..1]) {
        if !ir.heat().is_cold(start) {
            regions.push(Region { start, is_loop: start != ir.entry(), size: walk.tallies[start].size as usize });
        }
    }
    let is_small = regions.iter().map(|region| region.size).sum::<usize>() <= SMALL_FUNCTION as usize;
    if regions.iter().any(|&region| walk.is_worthwhile(region, is_small)) {
        return true;
    }
    for region in regions {
        let (savings, size) = (walk.tallies[region.start].savings, region.size);
        journal.declined(format_args!("all passes pass over {region}: they might save {savings} of {size} instructions"));
    }
    false
}

impl Walk<'_, '_> {
    fn is_worthwhile(&self, region: Region, is_small: bool) -> bool {
        let (tally, ir) = (self.tallies[region.start], self.ir);
        if tally.savings * INSTRUCTIONS_PER_SAVING >= tally.size.max(1)
            || is_small && (tally.savings > 0 || tally.has_faint_sign || tally.has_misplaced_exit)
        {
            return true;
        }
        let is_call_free = tally.usual_calls + tally.avoidable_calls == 0;
        if !region.is_loop {
            return is_call_free && tally.slow_calls > 0 && tally.size <= LARGEST_LEAF;
        }
        // A call that seldom runs still spills every float, and what a slow path needs still takes registers.
        let carries_float = || ir.dfg.block_params(region.start).iter().any(|&param| !self.func.ty(param).is_int());
        let spills_floats = tally.usual_calls == 0
            && tally.avoidable_calls <= MOST_AVOIDABLE_CALLS
            && tally.avoidable_calls + tally.slow_calls > 0
            && (carries_float() || 2 * tally.floats >= tally.size);
        let is_tight = || is_call_free && ir.loops().is_innermost(region.start);
        spills_floats
            || tally.slow_paths > 0 && is_tight()
            || tally.has_misplaced_exit && tally.size <= LARGEST_TURNED_LOOP && is_tight()
            || dispatch::hides_tight_loop(ir, region.start)
    }

    fn visit(&mut self, block: Block) {
        let (ir, func, region) = (self.ir, self.func, self.ir.region_of(block));
        let (mut tally, is_warm) = (self.tallies[region], !ir.heat().is_cold(block));
        self.pass_arguments(block);
        let mut has_call = false;
        let mut next = func.layout.last_inst(block);
        while let Some(inst) = next {
            next = func.layout.prev_inst(inst);
            has_call |= func.opcode(inst).is_call();
            if self.note_operands(inst) && is_warm {
                tally.size += 1;
                signs::of_instruction(ir, region, inst, &mut tally);
            }
        }
        let leads_on = ir.outgoing(block).len() > 0;
        if !is_warm {
            tally.slow_paths += u32::from(leads_on && ir.successors(block).any(|to| !ir.heat().is_cold(to)));
            tally.slow_calls += u32::from(leads_on && has_call);
        } else if has_call && ir.heat().block(block) >= USUAL_SHARE * ir.heat().block(region) {
            tally.usual_calls += 1;
        } else {
            tally.avoidable_calls += u32::from(has_call);
        }
        if is_warm {
            signs::of_branch(ir, region, block, has_call, &mut tally);
        }
        if ir.loops().is_header(block) {
            for &param in func.dfg.block_params(block) {
                if self.liveness[param] == Liveness::Carried && signs::only_feeds_itself(ir, param) {
                    tally.savings += signs::DEAD_CYCLE;
                }
            }
        }
        self.tallies[region] = tally;
    }

    fn pass_arguments(&mut self, block: Block) {
        let (ir, dfg) = (self.ir, &self.func.dfg);
        for edge in ir.outgoing(block) {
            let (params, comes_round) = (dfg.block_params(ir[edge].to), ir.retreats(edge));
            if params.is_empty() {
                continue;
            }
            for (&param, arg) in params.iter().zip(ir.written_args(edge)) {
                if let Some(arg) = arg {
                    self.raise(arg, if comes_round { Liveness::Carried } else { self.liveness[param] });
                }
            }
        }
    }

    /// Says whether the instruction is live.
    #[inline]
    fn note_operands(&mut self, inst: Inst) -> bool {
        let func = self.func;
        let liveness = if func.has_effect(inst) {
            Liveness::Needed
        } else {
            func.results(inst).iter().map(|&result| self.liveness[result]).max().unwrap_or_default()
        };
        for operand in func.args(inst) {
            self.raise(operand, liveness);
        }
        liveness != Liveness::Dead
    }

    #[inline]
    fn raise(&mut self, value: Value, liveness: Liveness) {
        if self.liveness[value] < liveness {
            self.liveness[value] = liveness;
            let original = self.func.dfg.resolve_aliases(value);
            self.liveness[original] = self.liveness[original].max(liveness);
        }
    }
}
