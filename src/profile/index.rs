//! Finds a function's counts in a profile.

use super::key::{Key, indirect_calls};
use super::{Counts, ProfileMatch};
use crate::hints::Base;
use crate::host::{Inspect, Map, Set, is_call};
use crate::journal::Journal;
use crate::symbols::Symbols;
use crate::{BlockCounts, CallSite};
use cranelift_codegen::ir::{Function, Inst};
use rustc_hash::FxBuildHasher;
use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::sync::Arc;

/// Functions that share their counts share their targets too, which can then be thousands.
const TARGETS_SHOWN: usize = 32;
/// A test for a target that is rarer than this is mispredicted about as often as the call.
const USUAL_SHARE: f64 = 0.75;

/// A shape, perhaps with a detail and the hash of a name.
type Pattern = (u64, Option<u64>, Option<u64>);

#[derive(Clone, Default)]
pub(super) struct Index {
    /// The sum over the functions that fit each pattern.
    sums: Map<Pattern, Arc<Counts>>,
    names: Set<u64>,
    size: f64,
    instructions: f64,
}

/// A function that has run.
pub(crate) struct Found {
    pub counts: BlockCounts,
    pub usage: Usage,
    record: Arc<Counts>,
}

/// The function that an indirect call reached most of the time.
pub(crate) struct UsualTarget {
    pub call: Inst,
    pub target: Base,
    pub share: f64,
}

/// A function's part in the whole program, by instructions.
#[derive(Clone, Copy)]
pub(crate) struct Usage {
    pub share_of_run: f64,
    pub share_of_code: f64,
    pub program_size: f64,
}

/// The closest first. The detail counts for more than the name, since a JIT may name functions by the order of compiling.
fn patterns(key: &Key) -> impl Iterator<Item = Pattern> {
    let (shape, detail) = (key.shape, Some(key.detail));
    let name = (!key.name.is_empty()).then(|| FxBuildHasher.hash_one(&key.name));
    let named = |detail| name.map(|name| (shape, detail, Some(name)));
    [named(detail), Some((shape, detail, None)), named(None), Some((shape, None, None))].into_iter().flatten()
}

impl Index {
    pub fn new(functions: &BTreeMap<Key, Arc<Counts>>) -> Self {
        let mut index = Self::default();
        for (key, counts) in functions {
            for pattern in patterns(key) {
                let sum = index.sums.entry(pattern);
                sum.and_modify(|sum| Arc::make_mut(sum).add(counts)).or_insert_with(|| Arc::clone(counts));
                index.names.extend(pattern.2);
            }
            index.size += counts.size as f64;
            index.instructions += counts.instructions as f64;
        }
        index
    }

    pub fn find(&self, func: &Function, key: &Key) -> Result<Found, ProfileMatch> {
        let has_name = patterns(key).filter_map(|pattern| pattern.2).any(|name| self.names.contains(&name));
        // A name with a number in it may have gone to another function.
        let has_own_record = has_name && !key.name.bytes().any(|byte| byte.is_ascii_digit());
        let mut patterns = patterns(key).filter(|&(_, _, name)| !has_own_record || name.is_some());
        let Some(record) = patterns.find_map(|pattern| self.sums.get(&pattern)) else {
            return Err(if has_name { ProfileMatch::Changed } else { ProfileMatch::Unknown });
        };
        if record.calls == 0 {
            return Err(ProfileMatch::NeverRan);
        }
        let usage = Usage {
            share_of_run: record.instructions as f64 / self.instructions.max(1.0),
            share_of_code: record.size as f64 / self.size.max(1.0),
            program_size: self.size,
        };
        let counts = counts_of_blocks(func, record).ok_or(ProfileMatch::Changed)?;
        Ok(Found { counts, usage, record: Arc::clone(record) })
    }
}

/// `None` if the function has another number of edges.
fn counts_of_blocks(func: &Function, record: &Counts) -> Option<BlockCounts> {
    let mut counts: BlockCounts = func.layout.blocks().map(|block| (block, 0)).collect();
    counts.add_to_block(func.layout.entry_block()?, record.calls);
    let mut edges = record.edges.iter().copied();
    for block in func.layout.blocks() {
        for (slot, to) in (0..).zip(func.destination_blocks(block)) {
            let count = edges.next()?;
            counts.add_to_block(to, count);
            counts.edges.push((block, slot, count));
        }
    }
    edges.next().is_none().then_some(counts)
}

impl Found {
    /// In the order of the function's text. Only a function that the embedder has named as a target is one.
    pub fn usual_targets(&self, func: &Function, symbols: &Symbols) -> Vec<UsualTarget> {
        if self.record.targets.is_empty() {
            return Vec::new();
        }
        let (sites, mut usual): (Vec<Inst>, Vec<UsualTarget>) = (indirect_calls(func).collect(), Vec::new());
        for ((site, name), &count) in self.record.targets.iter().take(sites.len() * TARGETS_SHOWN) {
            let (Some(&call), Some(target)) = (sites.get(*site), symbols.target(name)) else { continue };
            let calls = self.counts.get(func.block_of(call)).unwrap_or(0).max(count).max(1);
            let share = count as f64 / calls as f64;
            if share >= USUAL_SHARE && usual.last().is_none_or(|last| last.call != call) {
                usual.push(UsualTarget { call, target: target.clone(), share });
            }
        }
        usual
    }

    /// The direct calls that have run, and those of a constant address.
    pub fn call_sites(&self, func: &Function, symbols: &Symbols) -> Vec<CallSite> {
        let mut sites = Vec::new();
        for (block, count) in self.counts.iter().filter(|&(_, count)| count > 0) {
            for call in func.layout.block_insts(block).filter(|&inst| is_call(func.opcode(inst))) {
                sites.extend(symbols.callee_of(func, call).map(|callee| CallSite { callee, block, count }));
            }
        }
        sites
    }

    pub fn explain(&self, func: &Function, journal: &mut Journal) {
        let (calls, percent) = (self.record.calls, 100.0 * self.usage.share_of_run);
        journal.counted(format_args!("{calls} calls, with {percent:.1}% of all the instructions that ran"));
        let sites: Vec<Inst> = indirect_calls(func).collect();
        for ((site, target), count) in self.record.targets.iter().take(TARGETS_SHOWN) {
            if let Some(&call) = sites.get(*site) {
                let block = func.block_of(call);
                journal.counted(format_args!("an indirect call in {block} reached {target} {count} times"));
            }
        }
    }
}
