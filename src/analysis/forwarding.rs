//! Which accesses Cranelift's alias analysis may take for repeats of earlier ones. It errs towards more.
//!
//! Cranelift gives a load the value of an earlier access to the same address, drops a store of the value that is there
//! already, and drops a store that the next overwrites. It does so unless a call, a fence or a store *of the same alias
//! region* comes between. It pays no heed to a loop in between, during which another thread may write or read, nor to
//! the accesses of other regions, though one with no region can reach any.
//!
//! This numbers the instructions in reverse postorder, and keeps for each point the latest time of each such event.

use super::fingerprints::Fingerprints;
use crate::host::version::{FORWARDING_HEEDS_BYTE_ORDER, PLAIN_STORE_IS_FENCE};
use crate::host::{Flags, Inspect, Map};
use crate::ir::Ir;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{AliasRegion, Block, Endianness, Inst, InstructionData, Opcode, Type, Value};
use smallvec::SmallVec;

/// Stores to further regions are overlooked, which errs towards more.
const REGIONS: usize = 16;
/// How many earlier accesses to one address are tried. The last is taken to match.
const CANDIDATES: usize = 16;

/// What Cranelift overlooks between two accesses.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Hazard {
    Loop,
    OtherRegion,
    ByteOrder,
}

#[derive(Clone, Copy)]
pub(crate) struct Repeat {
    pub access: Inst,
    pub earlier: Inst,
    pub hazard: Option<Hazard>,
}

type Time = u32;

/// The latest time of each kind of event, on any path to a point.
#[derive(Clone, Copy, Default)]
struct Clock {
    fence: Time,
    /// For each region, by its position in [`Walk::regions`].
    stores: [Time; REGIONS],
    loop_header: Time,
    store_with_region: Time,
    store_without_region: Time,
    load_without_region: Time,
}

impl Clock {
    fn join(&mut self, other: &Self) {
        self.fence = self.fence.max(other.fence);
        for (own, &other) in self.stores.iter_mut().zip(&other.stores) {
            *own = other.max(*own);
        }
        self.loop_header = self.loop_header.max(other.loop_header);
        self.store_with_region = self.store_with_region.max(other.store_with_region);
        self.store_without_region = self.store_without_region.max(other.store_without_region);
        self.load_without_region = self.load_without_region.max(other.load_without_region);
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
        use InstructionData::{Load, Store};
        let (address, offset, flags, stored) = match *ir.data(inst) {
            Load { arg, flags, offset, .. } if !ir.floats_freely(inst) => (arg, offset.into(), flags, None),
            Store { args, flags, offset, .. } => (args[1], offset.into(), flags, Some(args[0])),
            _ => return None,
        };
        let (flags, value) = (Flags::of(&ir.dfg, flags), stored.unwrap_or_else(|| ir.result(inst)));
        Some(Self { address, offset, flags, value, is_store: stored.is_some() })
    }
}

/// What two accesses must share: an address's fingerprint, an offset, a type, an extension and a byte order.
type Key = (u64, i32, Type, Option<Opcode>, Option<Endianness>);

#[derive(Clone, Copy)]
struct Entry {
    inst: Inst,
    access: Tracked,
    time: Time,
    /// When memory was last really visited for its value. That is earlier, if it is a repeat itself.
    since: Time,
    /// Whether an access of another region may match it.
    is_shared: bool,
    /// The entry before it with the same key.
    previous: Option<usize>,
}

/// A bit for each region that an instruction or a loop stores to, and one for all of them.
type Clobbers = u32;
const FENCE: Clobbers = 1 << REGIONS;

struct Walk<'a, 'u> {
    ir: &'a Ir<'u>,
    fingerprints: Fingerprints,
    regions: SmallVec<[Option<AliasRegion>; REGIONS]>,
    entries: Vec<Entry>,
    latest: Map<Key, usize>,
    now: Time,
    block_start: Time,
    clock: Clock,
}

/// The repeats, in reverse postorder. One for which `is_parted` holds is left out, and taken to follow a fence.
pub(crate) fn repeats(ir: &Ir<'_>, mut is_parted: impl FnMut(Repeat) -> bool) -> Vec<Repeat> {
    let mut walk = Walk {
        ir,
        fingerprints: Fingerprints::new(ir),
        regions: SmallVec::new(),
        entries: Vec::new(),
        latest: Map::default(),
        now: 0,
        block_start: 0,
        clock: Clock::default(),
    };
    let in_loops = walk.clobbers_of_loops();
    let (mut at_end, mut repeats) = (SecondaryMap::<Block, Clock>::with_capacity(ir.dfg.num_blocks()), Vec::new());
    for &block in ir.blocks() {
        walk.enter(block, &at_end, in_loops[block]);
        for inst in ir.insts(block) {
            repeats.extend(walk.visit(inst, &mut is_parted));
        }
        at_end[block] = walk.clock;
    }
    repeats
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
        (self.block_start, self.clock) = (self.now, Clock::default());
        for &edge in ir.incoming(block) {
            if ir.retreats(edge) {
                self.clock.loop_header = self.now;
            } else {
                self.clock.join(&at_end[ir[edge].from]);
            }
        }
        if ir.loops().is_header(block) {
            self.clobber(in_loop);
        }
        self.fingerprints.take_params(ir, block);
    }

    fn visit(&mut self, inst: Inst, is_parted: &mut impl FnMut(Repeat) -> bool) -> Option<Repeat> {
        self.fingerprints.take_results(self.ir, inst);
        let mut clobbers = self.clobbers(inst);
        // One tick for a fence that may be put in front of it, and one for itself.
        self.now += 2;
        let Some(access) = Tracked::of(self.ir, inst) else {
            self.clobber(clobbers);
            return None;
        };
        let previous = self.latest.insert(self.key(inst, access), self.entries.len());
        let (mut repeat, mut source) = (None, None);
        for (earlier, since) in self.matches(inst, access, previous) {
            let found = Repeat { access: inst, earlier: earlier.inst, hazard: self.hazard(access, earlier, since) };
            if is_parted(found) {
                (self.clock.fence, repeat, source) = (self.now - 1, None, None);
                break;
            }
            repeat = Some(found);
            if self.is_needless_after(access, earlier.access) {
                source = Some((earlier.access.value, since));
            }
        }
        let mut since = self.now;
        if let Some((value, visited)) = source {
            // Cranelift may delete it, and it then parts no others.
            self.fingerprints.set_equal(access.value, value);
            (clobbers, since) = (0, visited);
        }
        self.note_access(access);
        self.clobber(clobbers);
        let is_shared = self.is_shared(access);
        self.entries.push(Entry { inst, access, time: self.now, since, is_shared, previous });
        repeat
    }

    fn is_needless_after(&self, access: Tracked, earlier: Tracked) -> bool {
        !access.is_store || self.fingerprints.of(earlier.value) == self.fingerprints.of(access.value)
    }

    /// Cranelift names the state of a region after its last store, fence or merge, and matches accesses by that name
    /// alone. So regions may share a name, unless one has been stored to since the last fence and within this block.
    fn is_shared(&mut self, access: Tracked) -> bool {
        self.last_store(access) <= self.clock.fence.max(self.block_start)
    }

    /// The time of the latest store to the access's region.
    fn last_store(&mut self, access: Tracked) -> Time {
        self.position_of(access.flags.region()).map_or(0, |position| self.clock.stores[position])
    }

    fn note_access(&mut self, access: Tracked) {
        match (access.is_store, access.flags.region()) {
            (true, Some(_)) => self.clock.store_with_region = self.now,
            (true, None) if !PLAIN_STORE_IS_FENCE => self.clock.store_without_region = self.now,
            // Cranelift takes a load that may trap to read every region.
            (false, None) if access.flags.notrap() && !access.flags.readonly() => {
                self.clock.load_without_region = self.now
            }
            _ => {}
        }
    }

    fn key(&self, inst: Inst, access: Tracked) -> Key {
        let extension = match self.ir.opcode(inst) {
            Opcode::Load | Opcode::Store => None,
            opcode => Some(opcode),
        };
        let address = self.fingerprints.of(access.address) as u64;
        let byte_order = if FORWARDING_HEEDS_BYTE_ORDER { access.flags.byte_order() } else { None };
        (address, access.offset, self.ir.ty(access.value), extension, byte_order)
    }

    /// The entries that may make the access needless, or that it may overwrite, from the latest back to one that surely
    /// hides the rest. With each comes its `since`, or an earlier time if the search was cut short there.
    fn matches(&mut self, inst: Inst, access: Tracked, mut candidate: Option<usize>) -> SmallVec<[(Entry, Time); 2]> {
        let (ir, is_shared) = (self.ir, self.is_shared(access));
        let (oldest, mut matches) = (self.clock.fence.max(self.last_store(access)), SmallVec::new());
        for tried in 1..=CANDIDATES {
            let Some(entry) = candidate.map(|index| self.entries[index]).filter(|entry| entry.time >= oldest) else {
                break;
            };
            candidate = entry.previous;
            let is_same_region = entry.access.flags.region() == access.flags.region();
            if tried == CANDIDATES {
                matches.push((entry, oldest.min(entry.since)));
            } else if (is_same_region || is_shared && entry.is_shared)
                && (entry.access.is_store || self.is_needless_after(access, entry.access))
                && ir.dominators().dominates(ir.block_of(entry.inst), ir.block_of(inst))
            {
                matches.push((entry, entry.since));
                if is_same_region && (entry.access.is_store || !access.is_store) {
                    break;
                }
            }
        }
        matches
    }

    fn hazard(&self, access: Tracked, earlier: Entry, since: Time) -> Option<Hazard> {
        let overlooked = match access.flags.region() {
            None => self.clock.store_with_region,
            Some(_) if access.is_store => self.clock.store_without_region.max(self.clock.load_without_region),
            Some(_) => self.clock.store_without_region,
        };
        if self.clock.loop_header > since {
            Some(Hazard::Loop)
        } else if overlooked > since {
            Some(Hazard::OtherRegion)
        } else if access.flags.byte_order() != earlier.access.flags.byte_order() {
            Some(Hazard::ByteOrder)
        } else {
            None
        }
    }
}
