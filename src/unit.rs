//! The function being optimised, with everything that a pass may consult.

use crate::Hints;
use crate::analysis::cfg::Cfg;
use crate::analysis::dominators::Dominators;
use crate::analysis::frequency::Frequency;
use crate::analysis::loops::Loops;
use crate::analysis::uses::Uses;
use crate::clif::Rarities;
use crate::hints::ReadOnlyMemory;
use crate::journal::Journal;
use crate::machine::Target;
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Block, Function};

/// The analyses' memory, which lasts from one function to the next.
#[derive(Default)]
pub(crate) struct Analyses {
    cfg: Cfg,
    loops: Loops,
    uses: Uses,
    dominators: Dominators,
    frequency: Frequency,
}

#[derive(Default)]
struct Fresh {
    cfg: bool,
    loops: bool,
    uses: bool,
    dominators: bool,
    frequency: bool,
}

pub(crate) struct Options {
    pub relaxed_nans: bool,
    pub read_only: ReadOnlyMemory,
    /// The selected passes, as a bit set.
    pub passes: u16,
}

/// An analysis is valid from its `need_` call until the next `_changed` call that covers it. Between passes,
/// every block is reachable.
pub(crate) struct Unit<'a> {
    pub func: &'a mut Function,
    pub target: &'a Target,
    pub options: &'a Options,
    pub hints: &'a Hints,
    pub rarities: Rarities,
    pub journal: Journal,
    pub cfg: &'a mut Cfg,
    pub loops: &'a mut Loops,
    pub uses: &'a mut Uses,
    pub dominators: &'a mut Dominators,
    pub frequency: &'a mut Frequency,
    /// Set by a pass whose rewrites may let earlier passes fold more.
    pub exposed_constants: bool,
    /// Blocks that may well run rarely, but not surely enough for a cold mark.
    pub unlikely: EntitySet<Block>,
    fresh: Fresh,
}

impl<'a> Unit<'a> {
    pub fn new(
        func: &'a mut Function,
        target: &'a Target,
        options: &'a Options,
        hints: &'a Hints,
        analyses: &'a mut Analyses,
        journal: Journal,
    ) -> Self {
        let Analyses { cfg, loops, uses, dominators, frequency } = analyses;
        let (rarities, fresh) = Default::default();
        let exposed_constants = false;
        Self {
            func,
            target,
            options,
            hints,
            rarities,
            journal,
            cfg,
            loops,
            uses,
            dominators,
            frequency,
            exposed_constants,
            unlikely: EntitySet::new(),
            fresh,
        }
    }

    pub fn need_cfg(&mut self) {
        if !std::mem::replace(&mut self.fresh.cfg, true) {
            self.cfg.compute(self.func);
        }
    }

    pub fn need_loops(&mut self) {
        self.need_cfg();
        if !std::mem::replace(&mut self.fresh.loops, true) {
            self.loops.compute(self.cfg, self.func.dfg.num_blocks());
        }
    }

    pub fn need_uses(&mut self) {
        self.need_cfg();
        if !std::mem::replace(&mut self.fresh.uses, true) {
            self.uses.compute(self.func, self.target, self.cfg);
        }
    }

    pub fn need_dominators(&mut self) {
        if !std::mem::replace(&mut self.fresh.dominators, true) {
            self.dominators.compute(self.func);
        }
    }

    pub fn need_frequency(&mut self) {
        self.need_loops();
        if !std::mem::replace(&mut self.fresh.frequency, true) {
            self.frequency.compute(self.func, self.cfg, self.loops, &self.hints.counts);
        }
    }

    /// Instructions or their operands changed, but no branch's destinations or arguments.
    pub fn instructions_changed(&mut self) {
        self.fresh.uses = false;
    }

    /// Block parameters or arguments changed too, but the same edges remain.
    pub fn arguments_changed(&mut self) {
        self.fresh.uses = false;
        self.fresh.cfg = false;
    }

    pub fn cold_marks_changed(&mut self) {
        self.fresh.frequency = false;
    }

    pub fn edges_changed(&mut self) {
        self.fresh = Fresh::default();
    }
}
