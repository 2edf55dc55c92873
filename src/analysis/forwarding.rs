//! Which accesses Cranelift's alias analysis may take for repeats of earlier ones. It errs towards more.
//!
//! Cranelift gives a load the value of an earlier access to the same address, drops a store of the value that is there
//! already, and drops a store that the next overwrites. It does so unless a call, a fence or a store *of the same alias
//! region* comes between, and overlooks each [`Hazard`].
//!
//! This numbers the instructions down the dominator tree, and keeps for each point the latest time of each such event.

use super::fingerprints::Fingerprints;
use super::waits::Waits;
use crate::host::version::{FORWARDING_HEEDS_BYTE_ORDER, PLAIN_STORE_IS_FENCE, alias_regions, is_interrupt_poll};
use crate::host::{Flags, Inspect, Map};
use crate::ir::Ir;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{AliasRegion, Block, Inst, InstructionData, Opcode, Type, Value};
use smallvec::SmallVec;

/// Stores to further regions are overlooked, which errs towards more.
const REGIONS: usize = 16;
/// How many earlier accesses to one address are tried. An access with more is parted from them all.
const CANDIDATES: usize = 16;

/// What Cranelift overlooks between two accesses.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Hazard {
    /// Another thread may write or read while it runs.
    Loop,
    /// An access with no region can reach the bytes of any.
    OtherRegion,
    /// A path that leaves the way from one store to the next may read the first, or never end.
    SidePath,
    ByteOrder,
    /// An atomic access is a fence only for those that follow it.
    Atomic,
    /// A store of the value that was just loaded still traps on a page that is only readable.
    WriteFault,
}

#[derive(Clone, Copy)]
pub(crate) struct Repeat {
    pub access: Inst,
    pub earlier: Inst,
    /// Whether both are stores with no sure reader in between, so that the earlier one may be dropped.
    pub overwrites: bool,
    /// Whether the access itself may be.
    pub is_needless: bool,
    /// Where the value comes from in the end, if the earlier access is a repeat itself. That is the first; the second
    /// is its latest repeat with no hazard in between.
    pub roots: [Inst; 2],
    /// Whether no other copy of the first can have run since, nor any loop.
    pub has_latest_root: bool,
    /// What lies between those and the access.
    pub hazard: Option<Hazard>,
    /// Whether a hazard lies between the earlier access and this one.
    pub is_exposed: bool,
}

/// How to keep Cranelift from matching an access.
#[derive(Clone, Copy)]
pub(crate) enum Parting {
    /// So many casts round its address. Only an address with as many can match it then.
    Casts(u8),
    Fence,
}

/// More casts than this are not worth stacking up.
const MOST_CASTS: u8 = 4;

#[derive(Default)]
pub(crate) struct Forwarding {
    /// Each comes after those that dominate it.
    pub repeats: Vec<Repeat>,
    pub partings: Vec<(Inst, Parting)>,
    /// The results of operations that may trap, where two have equal operands. Cranelift keeps one for both.
    pub merged_checks: Vec<Value>,
}

type Time = u32;

/// The latest time of each kind of event, on any path to a point.
#[derive(Clone, Copy, Default)]
struct Clock {
    fence: Time,
    /// For each region, by its position in [`Walk::regions`].
    stores: [Time; REGIONS],
    header: Time,
    /// A loop's header, or an access in a loop that waits.
    wait: Time,
    store_with_region: Time,
    store_without_region: Time,
    load_with_region: Time,
    load_without_region: Time,
    /// Unlike the others, on every path: a load that may trap, and that Cranelift keeps. It sees every store before it.
    trapping_load: Time,
}

impl Clock {
    fn join(&mut self, other: &Self) {
        self.fence = self.fence.max(other.fence);
        for (own, &other) in self.stores.iter_mut().zip(&other.stores) {
            *own = other.max(*own);
        }
        self.header = self.header.max(other.header);
        self.wait = self.wait.max(other.wait);
        self.store_with_region = self.store_with_region.max(other.store_with_region);
        self.store_without_region = self.store_without_region.max(other.store_without_region);
        self.load_with_region = self.load_with_region.max(other.load_with_region);
        self.load_without_region = self.load_without_region.max(other.load_without_region);
        self.trapping_load = self.trapping_load.min(other.trapping_load);
    }
}

/// A load or store that Cranelift's analysis follows, whatever its flags.
#[derive(Clone, Copy)]
struct Tracked {
    address: Value,
    offset: i32,
    flags: Flags,
    value: Value,
    is_store: bool,
}

impl Tracked {
    fn of(ir: &Ir<'_>, inst: Inst) -> Option<Self> {
        use InstructionData::{Load, LoadNoOffset, Store, StoreNoOffset};
        let (address, offset, flags, stored) = match *ir.data(inst) {
            Load { arg, flags, offset, .. } if !ir.floats_freely(inst) => (arg, offset.into(), flags, None),
            LoadNoOffset { opcode: Opcode::AtomicLoad, arg, flags } => (arg, 0, flags, None),
            Store { args, flags, offset, .. } => (args[1], offset.into(), flags, Some(args[0])),
            StoreNoOffset { args, flags, .. } => (args[1], 0, flags, Some(args[0])),
            _ => return None,
        };
        let (flags, value) = (Flags::of(&ir.dfg, flags), stored.unwrap_or_else(|| ir.result(inst)));
        Some(Self { address, offset, flags, value, is_store: stored.is_some() })
    }
}

/// What two accesses must share: an address's fingerprint, an offset, a type and an extension.
type Key = (u64, i32, Type, Option<Opcode>);

#[derive(Clone, Copy)]
struct Entry {
    inst: Inst,
    access: Tracked,
    time: Time,
    /// The access that really visits memory for its value, and when. That is an earlier one, if this is a repeat.
    root: (Inst, Time),
    /// The latest repeat of the root, on the way here, that no hazard parts from it.
    fresh: Inst,
    casts: u8,
    /// The nearest entry with the same key that dominates it.
    previous: Option<usize>,
}

/// A bit for each region that an instruction or a loop stores to, and one for all of them.
type Clobbers = u32;
const FENCE: Clobbers = 1 << REGIONS;

struct Walk<'a, 'u> {
    ir: &'a Ir<'u>,
    fingerprints: Fingerprints,
    waits: Waits,
    regions: SmallVec<[Option<AliasRegion>; REGIONS]>,
    entries: Vec<Entry>,
    latest: Map<Key, usize>,
    /// For each access that has copies, the last of them that has been met.
    latest_copy: Map<Inst, Inst>,
    /// When each place with a region last held each value, by its fingerprint.
    held: Map<(Key, u128), Time>,
    checks: Map<(Opcode, u128), Inst>,
    now: Time,
    found: Forwarding,
    clock: Clock,
}

/// A repeat for which `must_part` holds is left out, and gets a parting instead.
pub(crate) fn analyze(ir: &Ir<'_>, mut must_part: impl FnMut(Repeat) -> bool) -> Forwarding {
    let mut walk = Walk {
        ir,
        fingerprints: Fingerprints::new(ir),
        waits: Waits::new(ir),
        regions: SmallVec::new(),
        entries: Vec::new(),
        latest: Map::default(),
        latest_copy: Map::default(),
        held: Map::default(),
        checks: Map::default(),
        now: 0,
        found: Forwarding::default(),
        clock: Clock::default(),
    };
    let in_loops = walk.clobbers_of_loops();
    let mut at_end = SecondaryMap::<Block, Clock>::with_capacity(ir.dfg.num_blocks());
    // In this order too, a block comes after all that reach it by a forward edge.
    let mut blocks = ir.blocks().to_vec();
    for &block in ir.blocks() {
        blocks[ir.dominators().preorder(block) as usize] = block;
    }
    for block in blocks {
        walk.enter(block, &at_end, in_loops[block]);
        for inst in ir.insts(block) {
            walk.visit(inst, &mut must_part);
        }
        at_end[block] = walk.clock;
    }
    walk.found
}

impl Walk<'_, '_> {
    fn clobbers_of_loops(&mut self) -> SecondaryMap<Block, Clobbers> {
        let (ir, mut clobbers) = (self.ir, SecondaryMap::<Block, Clobbers>::new());
        // An inner loop comes after the header round it.
        for &block in ir.blocks().iter().rev().filter(|&&block| ir.loops().depth(block) > 0) {
            for inst in ir.insts(block) {
                clobbers[block] |= self.clobbers(inst);
            }
            if let Some(header) = ir.loops().parent(block) {
                clobbers[header] |= clobbers[block];
            }
        }
        clobbers
    }

    fn clobbers(&mut self, inst: Inst) -> Clobbers {
        use Opcode::*;
        match *self.ir.data(inst) {
            InstructionData::Store { flags, .. } => match Flags::of(&self.ir.dfg, flags).region() {
                None if PLAIN_STORE_IS_FENCE => FENCE,
                region => self.position_of(region).map_or(0, |position| 1 << position),
            },
            _ => match self.ir.opcode(inst) {
                AtomicRmw | AtomicCas | AtomicLoad | AtomicStore | Fence | Debugtrap | SequencePoint => FENCE,
                Call | CallIndirect | TryCall | TryCallIndirect => FENCE,
                _ => 0,
            },
        }
    }

    fn position_of(&mut self, region: Option<AliasRegion>) -> Option<usize> {
        if !self.regions.contains(&region) && self.regions.len() < REGIONS {
            self.regions.push(region);
        }
        self.regions.iter().position(|&known| known == region)
    }

    fn clobber(&mut self, clobbers: Clobbers) {
        if clobbers & FENCE != 0 {
            self.clock.fence = self.now;
        } else if clobbers != 0 {
            for (position, time) in self.clock.stores.iter_mut().enumerate() {
                if clobbers >> position & 1 == 1 {
                    *time = self.now;
                }
            }
        }
    }

    fn enter(&mut self, block: Block, at_end: &SecondaryMap<Block, Clock>, in_loop: Clobbers) {
        let ir = self.ir;
        self.now += 1;
        let has_one_entry = block != ir.entry() && !ir.loops().irreducible;
        self.clock = Clock { trapping_load: if has_one_entry { self.now } else { 0 }, ..Clock::default() };
        for &edge in ir.incoming(block) {
            if ir.retreats(edge) {
                (self.clock.header, self.clock.wait) = (self.now, self.now);
            } else {
                self.clock.join(&at_end[ir[edge].from]);
            }
        }
        if ir.loops().is_header(block) {
            self.clobber(in_loop);
        }
        self.fingerprints.take_params(ir, block);
    }

    fn visit(&mut self, inst: Inst, must_part: &mut impl FnMut(Repeat) -> bool) {
        self.fingerprints.take_results(self.ir, inst);
        let mut clobbers = self.clobbers(inst);
        // One tick for a fence that may be put in front of it, and one for itself.
        self.now += 2;
        if self.waits.is_barrier(self.ir, inst) {
            self.clock.wait = self.now;
        }
        // Cranelift takes it for a store with no region, though its handler may access any.
        if is_interrupt_poll(self.ir.opcode(inst)) {
            self.clock.store_without_region = self.now;
        }
        if let Some(access) = Tracked::of(self.ir, inst) {
            let key = self.key(inst, access);
            let previous = self.latest.insert(key, self.entries.len());
            let (previous, time) = (self.nearest_dominating(previous, inst), self.now);
            let mut entry = Entry { inst, access, time, root: (inst, time), fresh: inst, casts: 0, previous };
            if previous.is_some() {
                self.match_earlier(&mut entry, key, must_part);
            }
            // Cranelift may delete a needless store, which then parts no others.
            if entry.root.0 != inst && access.is_store {
                clobbers = 0;
            }
            if entry.root.0 == inst && !access.is_store && !access.flags.notrap() {
                self.clock.trapping_load = self.now;
            }
            if self.ir.was_copied(inst) {
                self.latest_copy.insert(self.ir.original_inst(inst), inst);
            }
            self.note_access(key, access);
            self.entries.push(entry);
        } else if self.ir.opcode(inst).can_trap() {
            self.note_check(inst);
        }
        self.clobber(clobbers);
    }

    /// An entry that is passed over belongs to a subtree that has been left, and is not met again.
    fn nearest_dominating(&self, mut candidate: Option<usize>, inst: Inst) -> Option<usize> {
        let ir = self.ir;
        while let Some(index) = candidate
            && !ir.dominators().dominates(ir.block_of(self.entries[index].inst), ir.block_of(inst))
        {
            candidate = self.entries[index].previous;
        }
        candidate
    }

    fn note_check(&mut self, inst: Inst) {
        let ir = self.ir;
        if let Some(result) = ir.only_result(inst)
            && let Some(other) = self.checks.insert((ir.opcode(inst), self.fingerprints.of(result)), inst)
            && ir.original_inst(other) != ir.original_inst(inst)
        {
            self.found.merged_checks.extend([result, ir.result(other)]);
        }
    }

    fn match_earlier(&mut self, entry: &mut Entry, key: Key, must_part: &mut impl FnMut(Repeat) -> bool) {
        let (matches, is_complete) = self.matches(entry);
        let repeats: SmallVec<[Repeat; 2]> = matches.iter().map(|earlier| self.repeat(entry, earlier)).collect();
        if !is_complete || self.may_undo(entry, key, &repeats) || repeats.iter().any(|&repeat| must_part(repeat)) {
            entry.casts = self.unused_casts(entry);
        } else if let Some(nearest) = matches.first() {
            entry.casts = nearest.casts;
            // The last is the likeliest, being of the same region.
            if let Some(index) = repeats.iter().rposition(|repeat| repeat.is_needless) {
                let source = &matches[index];
                self.fingerprints.set_equal(entry.access.value, source.access.value);
                entry.root = source.root;
                if repeats[index].hazard.is_some() {
                    entry.fresh = source.fresh;
                }
            }
            self.found.repeats.extend(repeats);
        }
        if entry.casts > MOST_CASTS {
            (self.clock.fence, entry.casts) = (self.now - 1, 0);
            self.found.partings.push((entry.inst, Parting::Fence));
        } else if entry.casts > 0 {
            self.found.partings.push((entry.inst, Parting::Casts(entry.casts)));
        }
    }

    /// Whether a store puts back what its place held before the store that it overwrites. Cranelift may drop both, and
    /// go back to what it knew of the region before them.
    fn may_undo(&self, own: &Entry, key: Key, repeats: &[Repeat]) -> bool {
        let held = self.held.get(&(key, self.fingerprints.of(own.access.value)));
        (own.access.flags.region().is_some() || !PLAIN_STORE_IS_FENCE)
            && repeats.iter().any(|repeat| repeat.overwrites && !repeat.is_needless)
            && held.is_some_and(|&time| time >= self.clock.fence)
    }

    /// The fewest casts that no entry has which the access could match.
    fn unused_casts(&mut self, own: &Entry) -> u8 {
        let (oldest, mut candidate) = (self.clock.fence.max(self.last_store(own.access)), own.previous);
        let mut used = 0u8;
        for _ in 0..CANDIDATES {
            let Some(entry) = self.visible(candidate, oldest) else { return used.trailing_ones() as u8 };
            used |= 1 << entry.casts;
            candidate = entry.previous;
        }
        u8::MAX
    }

    fn is_needless_after(&self, access: Tracked, earlier: Tracked) -> bool {
        !access.is_store || self.fingerprints.of(earlier.value) == self.fingerprints.of(access.value)
    }

    /// The time of the latest store to the access's region.
    fn last_store(&mut self, access: Tracked) -> Time {
        self.position_of(access.flags.region()).map_or(0, |position| self.clock.stores[position])
    }

    fn note_access(&mut self, key: Key, access: Tracked) {
        if alias_regions(self.ir) > 0 || !PLAIN_STORE_IS_FENCE {
            self.held.insert((key, self.fingerprints.of(access.value)), self.now);
        }
        match (access.is_store, access.flags.region()) {
            (true, Some(_)) => self.clock.store_with_region = self.now,
            (true, None) if !PLAIN_STORE_IS_FENCE => self.clock.store_without_region = self.now,
            // Cranelift takes a load that may trap to read every region.
            (false, _) if !access.flags.notrap() || access.flags.readonly() => {}
            (false, None) => self.clock.load_without_region = self.now,
            (false, Some(_)) if !PLAIN_STORE_IS_FENCE => self.clock.load_with_region = self.now,
            _ => {}
        }
    }

    fn key(&self, inst: Inst, access: Tracked) -> Key {
        let extension = match self.ir.opcode(inst) {
            Opcode::Load | Opcode::Store => None,
            opcode => Some(opcode),
        };
        let address = self.fingerprints.of(access.address) as u64;
        (address, access.offset, self.ir.ty(access.value), extension)
    }

    fn visible(&self, index: Option<usize>, oldest: Time) -> Option<Entry> {
        index.map(|index| self.entries[index]).filter(|entry| entry.time >= oldest)
    }

    /// The entries that may make the access needless, or that it may overwrite, from the latest back to one that surely
    /// hides the rest. The access is taken to get as many casts as the first. Also says whether those are all.
    ///
    /// Cranelift names the state of a region after its last store, fence or merge, and matches accesses by that name
    /// alone. So an entry of another region may match.
    fn matches(&mut self, own: &Entry) -> (SmallVec<[Entry; 2]>, bool) {
        let (access, oldest) = (own.access, self.clock.fence.max(self.last_store(own.access)));
        let (mut candidate, mut matches) = (own.previous, SmallVec::<[Entry; 2]>::new());
        for _ in 0..CANDIDATES {
            let Some(entry) = self.visible(candidate, oldest) else { return (matches, true) };
            candidate = entry.previous;
            // A store overwrites another in any byte order.
            if FORWARDING_HEEDS_BYTE_ORDER
                && entry.access.flags.byte_order() != access.flags.byte_order()
                && !(access.is_store && entry.access.is_store)
            {
                continue;
            }
            if matches.first().is_none_or(|nearest| nearest.casts == entry.casts)
                && (entry.access.is_store || self.is_needless_after(access, entry.access))
            {
                matches.push(entry);
            }
            // A load hides the stores before it too: they have been read, so none is overwritten unseen.
            let casts = matches.first().map_or(0, |nearest| nearest.casts);
            if entry.casts == casts && entry.access.flags.region() == access.flags.region() {
                return (matches, true);
            }
        }
        (matches, false)
    }

    fn repeat(&self, own: &Entry, earlier: &Entry) -> Repeat {
        let (root, since) = earlier.root;
        let latest_copy = self.latest_copy.get(&self.ir.original_inst(root));
        Repeat {
            access: own.inst,
            earlier: earlier.inst,
            overwrites: self.overwrites(own, earlier),
            is_needless: self.is_needless_after(own.access, earlier.access),
            roots: [root, earlier.fresh],
            has_latest_root: self.clock.header < since && latest_copy.is_none_or(|&copy| copy == root),
            hazard: self.hazard(own, earlier, since),
            is_exposed: self.hazard(own, earlier, earlier.time).is_some(),
        }
    }

    fn overwrites(&self, own: &Entry, earlier: &Entry) -> bool {
        own.access.is_store && earlier.access.is_store && self.clock.trapping_load < earlier.time
    }

    fn hazard(&self, own: &Entry, earlier: &Entry, since: Time) -> Option<Hazard> {
        let (ir, access) = (self.ir, own.access);
        let overlooked = match access.flags.region() {
            None if access.is_store => self.clock.store_with_region.max(self.clock.load_with_region),
            None => self.clock.store_with_region,
            Some(_) if access.is_store => self.clock.store_without_region.max(self.clock.load_without_region),
            Some(_) => self.clock.store_without_region,
        };
        let overwrites = self.overwrites(own, earlier);
        if !overwrites && !self.is_needless_after(access, earlier.access) {
            None
        } else if overlooked > since {
            Some(Hazard::OtherRegion)
        } else if self.clock.wait > since {
            Some(Hazard::Loop)
        } else if overwrites && ir.block_of(own.inst) != ir.block_of(earlier.inst) {
            Some(Hazard::SidePath)
        } else if access.flags.byte_order() != earlier.access.flags.byte_order() {
            Some(Hazard::ByteOrder)
        } else if matches!(ir.opcode(own.inst), Opcode::AtomicLoad | Opcode::AtomicStore) {
            Some(Hazard::Atomic)
        } else if access.is_store && !access.flags.notrap() && !earlier.access.is_store {
            Some(Hazard::WriteFault)
        } else {
            None
        }
    }
}
