//! The header and the latch of a version's loop. It has one test, of a counter against where that will be at the end.

use super::{Replay, Version, params_for};
use crate::host::Inspect;
use crate::ir::Ir;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Block, Opcode, Value, types};

/// With a longer step, a 32-bit counter could come round to its end within a few iterations.
const LONGEST_STEP: u64 = 1 << 16;

pub(crate) struct Head<'a> {
    block: Block,
    /// Its parameters for what the original carries, and then for a counter of its own, if it needs one.
    own: Vec<Value>,
    /// The counter's position among those, and its end.
    counter: usize,
    end: Value,
    /// What has been computed in front of the loop.
    entry: Replay<'a>,
}

impl<'a> Version<'a> {
    /// Goes on in the header of a loop of so many iterations, which must be safe and more than none. If its counter comes round
    /// early, it makes fewer. Also returns its parameters for the `extra` values.
    pub fn enter_loop(&mut self, ir: &mut Ir<'_>, iterations: Value, extra: &[Value]) -> (Head<'a>, Vec<Value>) {
        let (known, block) = (self.counter(ir), ir.new_block(self.block, self.counted.trace.header));
        ir.set_versioned(block);
        let mut at = self.at(ir);
        let mut first = self.replay.carried(&mut at);
        let (counter, step) = known.unwrap_or((first.len(), 1));
        if known.is_none() {
            first.push(at.constant(types::I64, 0));
        }
        let ty = at.ir.ty(first[counter]);
        let iterations = at.resize(ty, iterations);
        let distance = at.binary_with(Opcode::Imul, iterations, step.unsigned_abs().into());
        let end = at.binary(if step < 0 { Opcode::Isub } else { Opcode::Iadd }, first[counter], distance);
        // Cranelift would make a sum or a mask with a constant again in each iteration.
        let end = at.shield(end);
        let args = [&first, extra].concat();
        let mut own = params_for(ir, block, &args);
        self.at(ir).jump(block, &args);

        let (own_extra, entry) = (own.split_off(first.len()), self.replay.clone());
        (self.block, self.replay) = (block, entry.later(ir, &own));
        (Head { block, own, counter, end, entry }, own_extra)
    }

    /// Ends the loop's body, which has made so many iterations, and goes on after the loop. `next` has what comes round for
    /// each of the original's parameters, of which the induction variables are ignored.
    pub fn end_loop(
        &mut self,
        ir: &mut Ir<'_>,
        head: Head<'a>,
        iterations: i64,
        mut next: Vec<Value>,
        extra: &[Value],
    ) {
        let (params, done): (Vec<Value>, _) = (ir.params(self.counted.trace.header).collect(), self.new_block(ir));
        let mut at = self.at(ir);
        for (&param, next) in params.iter().zip(&mut next) {
            *next = self.replay.advanced(&mut at, param, iterations).unwrap_or(*next);
        }
        if let Some(&count) = head.own.get(params.len()) {
            next.push(at.binary_with(Opcode::Iadd, count, iterations as u128));
        }
        let goes_on = at.icmp(IntCC::NotEqual, next[head.counter], head.end);
        at.brif(goes_on, [(head.block, &[&next, extra].concat()), (done, &[])]);
        (self.block, self.replay) = (done, head.entry.later(ir, &next));
    }

    /// The position and the step of a parameter that can count the iterations.
    fn counter(&self, ir: &Ir<'_>) -> Option<(usize, i64)> {
        ir.params(self.counted.trace.header).enumerate().find_map(|(index, param)| {
            let step = self.counted.evolution.step(param)?.constant()?;
            let is_wide = matches!(ir.ty(param), types::I32 | types::I64) || self.replay.is_float_counter(param);
            (is_wide && (1..=LONGEST_STEP).contains(&step.unsigned_abs())).then_some((index, step))
        })
    }
}
