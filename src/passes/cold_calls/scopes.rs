//! Sorts the calls into rare and frequent ones, and finds the loops where saving round the rare ones can pay.

use crate::host::Inspect;
use crate::ir::Guess;
use crate::machine::Bank;
use crate::unit::Unit;
use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{Block, Inst};

/// Five saves and five restores are 4% of so many warm instructions.
const LARGEST_LEAF: usize = 256;

/// A saved value has a new name after each call, so Cranelift repeats the tests and masks of it that it would have merged.
/// With 18 such calls, that cost a leaf 7% more than its prologue had.
const MOST_CALLS_IN_LEAF: u32 = 8;

/// A profile makes every slow call surely rare. Saving integers round sixty of them cost more compile time than it gained.
const MOST_CALLS_IN_COUNTED_LOOP: u32 = 24;

/// The innermost hot loop round a block, by its header; or the entry block, for code in no hot loop.
pub(super) type Scope = Block;

#[derive(Clone, Copy, Default)]
struct Calls {
    surely_rare: bool,
    guessed_rare: bool,
    in_fallback: bool,
    frequent: bool,
    /// How many rare ones return to other code.
    rejoining: u32,
}

pub(super) struct Scopes {
    /// In reverse postorder.
    pub calls: Vec<Inst>,
    kinds: SecondaryMap<Scope, Calls>,
    rare_blocks: EntitySet<Block>,
}

pub(super) fn scope_of(unit: &Unit<'_>, block: Block) -> Scope {
    let mut nest = unit.ir.loops().nest(block).take(crate::analysis::invariance::HOIST_LIMIT);
    nest.find(|&header| !unit.ir.heat().is_cold(header)).unwrap_or(unit.ir.entry())
}

pub(super) fn is_rare(unit: &Unit<'_>, call: Inst) -> bool {
    let block = unit.ir.block_of(call);
    (unit.ir.heat().is_cold(block) || unit.ir.guess(block) == Some(Guess::AvoidableCall)) && !unit.ir.is_pinned(block)
}

impl Scopes {
    /// `None` if no rare call ever returns to other code.
    pub fn with_rare_calls(unit: &Unit<'_>) -> Option<Self> {
        let ir = &unit.ir;
        let (all, mut rare_blocks) = (unit.target.calls(ir), EntitySet::new());
        let (mut scopes, mut has_cold_loop) = (SecondaryMap::<Scope, Calls>::new(), false);
        for &call in &all {
            let block = unit.ir.block_of(call);
            let calls = &mut scopes[scope_of(unit, block)];
            if ir.is_fallback(block) && !ir.is_pinned(block) {
                calls.in_fallback = true;
                rare_blocks.insert(block);
            } else if !is_rare(unit, call) {
                calls.frequent = true;
            } else if unit.ir.outgoing(block).len() > 0 {
                rare_blocks.insert(block);
                has_cold_loop |= ir.loops().innermost(block).is_some_and(|header| ir.heat().is_surely_cold(header));
                calls.rejoining += 1;
                calls.surely_rare |= ir.heat().is_surely_cold(block);
                calls.guessed_rare |= !ir.heat().is_surely_cold(block);
            }
        }
        // What an inner loop calls, the loops round it call too.
        for &header in unit.ir.loops().headers.iter().rev() {
            if !unit.ir.heat().is_cold(header) {
                let outer = scope_of(unit, unit.ir.loops().parent(header).unwrap_or(unit.ir.entry()));
                let inner = scopes[header];
                scopes[outer].frequent |= inner.frequent;
            }
        }
        // Outside all loops, a few spills are nothing beside a call that is made anyway, or in a long body. But a cold loop
        // is the front end's own fallback for a hot one, and shares its values.
        let frequent = scopes[ir.entry()].frequent;
        if frequent || ir.regions().iter().any(|region| !region.is_loop && region.size > LARGEST_LEAF) {
            scopes[ir.entry()] = Calls { frequent, guessed_rare: has_cold_loop, ..Calls::default() };
        }
        scopes[ir.entry()].guessed_rare |= scopes[ir.entry()].rejoining > MOST_CALLS_IN_LEAF;
        if ir.has_edge_counts() {
            for &header in &ir.loops().headers {
                scopes[header].guessed_rare |= scopes[header].rejoining > MOST_CALLS_IN_COUNTED_LOOP;
            }
        }
        let any_rare = scopes.values().any(|calls| calls.surely_rare || calls.guessed_rare || calls.in_fallback);
        any_rare.then_some(Self { calls: all, kinds: scopes, rare_blocks })
    }

    pub fn has_rare_call(&self, block: Block) -> bool {
        self.rare_blocks.contains(block)
    }

    /// Whether the hot path through a scope makes no call.
    pub fn is_call_free(&self, scope: Scope) -> bool {
        !self.kinds[scope].frequent
    }

    /// Whether values of this bank are saved round the scope's own calls.
    ///
    /// Integers have registers that survive, so a mere guess or a frequent call leaves them alone.
    pub fn saves(&self, scope: Scope, bank: Bank) -> bool {
        let calls = self.kinds[scope];
        match bank {
            Bank::Float => calls.surely_rare || calls.guessed_rare,
            Bank::Integer => calls.surely_rare && !calls.guessed_rare && !calls.frequent,
        }
    }
}
