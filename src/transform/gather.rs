//! The cheapest instructions that put given bytes in given places.

use super::{Id, Plan};
use crate::analysis::demand::lane_bytes;
use crate::analysis::provenance::{Bytes, Source};
use crate::eval::{byte_mask, uniform_fills};
use crate::host::{Inspect, Map};
use crate::ir::Ir;
use crate::machine::shuffles::{LaneWant, TwoSteps, Want, single_instruction, two_instructions};
use crate::machine::{Item, Tier};
use cranelift_codegen::ir::{Opcode, Type, Value, types};
use smallvec::SmallVec;
use std::array::from_fn;

/// The outcomes of two-instruction searches, which are slow and recur.
pub(crate) type Searches = Map<(Tier, LaneWant), Option<TwoSteps>>;

/// A value that some bytes come from, or `None` for the constant bytes.
type Origin = Option<Value>;

pub(crate) struct Gather<'a, 'u, 't> {
    pub ir: &'a Ir<'u>,
    pub plan: &'a mut Plan<'t>,
    pub searches: &'a mut Searches,
}

/// A vector, and for each byte of the result the places in it that hold that byte.
#[derive(Clone, Copy)]
struct Input {
    id: Id,
    holds: [u16; 16],
}

impl Input {
    fn in_place(id: Id, bytes: u16) -> Self {
        Self { id, holds: from_fn(|byte| bytes & 1 << byte) }
    }

    fn supplies(&self) -> u16 {
        (0..16).fold(0, |set, byte| set | u16::from(self.holds[byte] != 0) << byte)
    }

    fn is_in_place(&self) -> bool {
        (0..16).all(|byte| self.holds[byte] == 0 || self.holds[byte] >> byte & 1 == 1)
    }
}

fn origins(bytes: &Bytes) -> SmallVec<[Origin; 4]> {
    let mut origins = SmallVec::new();
    for origin in bytes.0.iter().filter(|&&source| source != Source::FREE).map(|source| source.value()) {
        if !origins.contains(&origin) {
            origins.push(origin);
        }
    }
    origins
}

fn bytes_from(bytes: &Bytes, origin: Origin) -> u16 {
    bytes.positions(|_, source| source != Source::FREE && source.value() == origin)
}

/// The value, and the lane of it, that all the read bytes of lane `index` come from in order.
pub(crate) fn whole_lane(bytes: &Bytes, width: usize, index: usize) -> Option<(Value, usize)> {
    let lane = bytes.0[index * width..][..width].iter().enumerate();
    let mut read = lane.filter(|(_, source)| **source != Source::FREE).map(|(offset, source)| {
        source.as_byte_of().filter(|(_, byte)| byte % width == offset).map(|(value, byte)| (value, byte / width))
    });
    let first = read.next()?;
    read.all(|other| other == first).then_some(first)?
}

impl Gather<'_, '_, '_> {
    pub fn vector(&mut self, bytes: &Bytes) -> Option<Id> {
        let origins = origins(bytes);
        if let Some(value) = bytes.in_place().filter(|&value| self.ir.ty(value).is_vector()) {
            return Some(self.plan.existing(self.ir, value));
        }
        if origins.iter().all(Option::is_none) {
            return Some(self.constant(bytes));
        }
        if !self.plan.target.has_tables() {
            return None;
        }
        let shuffled = self.by_shuffles(bytes, &origins);
        let inserted = match origins.iter().flatten().any(|&value| !self.ir.ty(value).is_vector()) {
            true => self.by_inserts(bytes),
            false if shuffled.is_some_and(|id| self.plan.is_one_instruction(id)) => None,
            false => self.by_lane_move(bytes, &origins),
        };
        self.plan.best([shuffled, inserted])
    }

    /// The constant bytes in place, and the cheapest fill elsewhere.
    pub fn constant(&mut self, bytes: &Bytes) -> Id {
        let known = bytes.known();
        let fills = uniform_fills(known.bits, !known.unknown).take(1).chain([known.bits]);
        let price = |&bits: &u128| self.plan.target.price(Item::Constant(types::I8X16, bits)).total();
        let bits = fills.min_by_key(price).unwrap_or(known.bits);
        self.plan.constant(types::I8X16, bits)
    }

    /// The bytes in the set from `a`, the others that are `read` from `b`, all in place.
    pub fn blend(&mut self, a: Id, b: Id, from_a: u16, read: u16) -> Option<Id> {
        self.merge(Input::in_place(a, from_a & read), Input::in_place(b, !from_a & read))
    }

    fn input(&mut self, bytes: &Bytes, origin: Origin) -> Input {
        let own = bytes_from(bytes, origin);
        let Some(value) = origin else {
            let id = self.constant(bytes);
            let constant = self.plan.as_constant(id).unwrap_or(0).to_le_bytes();
            let equal =
                |byte: usize| (0..16).fold(0, |set, other| set | u16::from(constant[other] == constant[byte]) << other);
            return Input { id, holds: from_fn(|byte| if own >> byte & 1 == 1 { equal(byte) } else { 0 }) };
        };
        let (ty, mut id) = (self.ir.ty(value), self.plan.existing(self.ir, value));
        let mut copies = 1u16;
        if !ty.is_vector() {
            id = self.plan.spread(Opcode::Splat, id);
            copies = (0..16).step_by(ty.bytes() as usize).fold(0, |set, start| set | 1 << start);
        }
        let place = |source: Source| {
            source.as_byte_of().filter(|&(from, _)| from == value).map_or(0, |(_, byte)| copies << byte)
        };
        Input { id, holds: bytes.0.map(place) }
    }

    fn by_shuffles(&mut self, bytes: &Bytes, origins: &[Origin]) -> Option<Id> {
        match *origins {
            [only] => {
                let input = self.input(bytes, only);
                self.permute(input)
            }
            [a, b] => {
                let (a, b) = (self.input(bytes, a), self.input(bytes, b));
                let (merged, shifted) = (self.merge(a, b), self.by_shift(bytes));
                self.plan.best([shifted, merged])
            }
            [_, _, _] => {
                let choices = [0, 1, 2].map(|last| {
                    let last_input = self.input(bytes, origins[last]);
                    let rest = bytes.only(!last_input.supplies());
                    let first = self.by_shuffles(&rest, &[origins[(last + 1) % 3], origins[(last + 2) % 3]])?;
                    self.merge(Input::in_place(first, rest.read()), last_input)
                });
                self.plan.best(choices)
            }
            _ => None,
        }
    }

    fn permute(&mut self, input: Input) -> Option<Id> {
        if input.is_in_place() {
            return Some(input.id);
        }
        let want = Want(input.holds.map(|holds| if holds == 0 { Want::ANY } else { u32::from(holds) * 0x1_0001 }));
        let special = self.special_shuffle([input.id; 2], &want);
        if special.is_some_and(|id| self.plan.is_one_instruction(id)) {
            return special;
        }
        let mask = want.any_mask().map(|index| index % 16);
        let general = self.plan.shuffle(input.id, input.id, mask);
        let lookup = self.lookup(input.id, mask);
        self.plan.best([special, Some(general), Some(lookup)])
    }

    /// On aarch64 this is a `tbl` of one register, and its mask can leave a loop.
    fn lookup(&mut self, table: Id, indices: [u8; 16]) -> Id {
        let indices = self.plan.constant(types::I8X16, u128::from_le_bytes(indices));
        self.plan.op(Item::Op(Opcode::Swizzle, types::I8X16), &[table, indices])
    }

    fn merge(&mut self, a: Input, b: Input) -> Option<Id> {
        if a.supplies() == 0 || b.supplies() == 0 {
            return self.permute(if a.supplies() == 0 { b } else { a });
        }
        let want = Want(from_fn(|byte| match u32::from(a.holds[byte]) | u32::from(b.holds[byte]) << 16 {
            0 => Want::ANY,
            allowed => allowed,
        }));
        let special = self.special_shuffle([a.id, b.id], &want);
        let zeroed = [(a, b), (b, a)].into_iter().find(|(_, zero)| self.plan.as_constant(zero.id) == Some(0));
        let masked = zeroed.and_then(|(kept, zero)| self.with_zeros(kept, zero.supplies()));
        if special.is_some_and(|id| self.plan.is_one_instruction(id)) {
            return self.plan.best([special, masked]);
        }
        let general = self.plan.shuffle(a.id, b.id, want.any_mask());
        let blended = match (a.is_in_place(), b.is_in_place()) {
            (true, true) => {
                let mask = self.plan.constant(types::I8X16, byte_mask(a.supplies()));
                Some(self.plan.op(Item::Blend, &[mask, a.id, b.id]))
            }
            (false, false) => None,
            _ => self.permute(a).zip(self.permute(b)).and_then(|(placed_a, placed_b)| {
                self.blend(placed_a, placed_b, a.supplies(), a.supplies() | b.supplies())
            }),
        };
        self.plan.best([special, masked, Some(general), blended])
    }

    fn with_zeros(&mut self, kept: Input, zeros: u16) -> Option<Id> {
        let placed = self.permute(kept)?;
        let mask = self.plan.constant(types::I8X16, byte_mask(!zeros));
        let masked = self.plan.op(Item::Op(Opcode::Band, types::I8X16), &[placed, mask]);
        let indices = kept.holds.map(|holds| holds.trailing_zeros() as u8);
        let lookup = self.lookup(kept.id, indices);
        self.plan.best([Some(masked), Some(lookup)])
    }

    /// One or two of the shuffles that need no constant.
    fn special_shuffle(&mut self, [a, b]: [Id; 2], want: &Want) -> Option<Id> {
        let target = self.plan.target;
        let mut best = None;
        for tier in target.tiers() {
            let straight = single_instruction(tier, want).map(|mask| (a, b, mask));
            let swapped = || single_instruction(tier, &want.swapped()).map(|mask| (b, a, mask));
            let found = match straight.or_else(|| if a == b { None } else { swapped() }) {
                Some((a, b, mask)) => Some(self.plan.shuffle(a, b, mask)),
                None => want.in_lanes().and_then(|lanes| {
                    let steps = (*self.searches.entry((tier, lanes)).or_insert_with(|| two_instructions(tier, lanes)))?;
                    let mut ids = [a, b, a];
                    for ([first, second], mask) in steps {
                        ids[2] = self.plan.shuffle(ids[first], ids[second], mask);
                    }
                    Some(ids[2])
                }),
            };
            best = self.plan.best([best, found]);
        }
        best
    }

    /// A logical shift of every lane by whole bytes.
    fn by_shift(&mut self, bytes: &Bytes) -> Option<Id> {
        bytes.0.iter().find(|&&source| source == Source::ZERO)?;
        let (to, (value, from)) = (0..).zip(bytes.0).find_map(|(to, source)| Some((to, source.as_byte_of()?)))?;
        let distance: isize = to - from as isize;
        let ty = [types::I16X8, types::I32X4, types::I64X2].into_iter().find(|ty| {
            let width = ty.lane_bits() as isize / 8;
            let shifted = |byte: isize| match (0..width).contains(&(byte % width - distance)) {
                true => Source::of(value, (byte - distance) as usize),
                false => Source::ZERO,
            };
            bytes.positions(|byte, source| source != Source::FREE && source != shifted(byte as isize)) == 0
        })?;
        let operand = Some(value)
            .filter(|&value| self.ir.ty(value).is_vector())
            .map(|value| self.plan.existing(self.ir, value))?;
        let amount = self.plan.constant(types::I32, 8 * distance.unsigned_abs() as u128);
        Some(self.plan.op(Item::Op(if distance > 0 { Opcode::Ishl } else { Opcode::Ushr }, ty), &[operand, amount]))
    }

    /// Inserts whole scalars into whatever makes the rest.
    fn by_inserts(&mut self, bytes: &Bytes) -> Option<Id> {
        let mut inserts = SmallVec::<[(Value, usize); 16]>::new();
        let mut rest = *bytes;
        for byte in 0..16 {
            if let Some(scalar) = rest.0[byte].value().filter(|&value| !self.ir.ty(value).is_vector()) {
                let width = self.ir.ty(scalar).bytes() as usize;
                whole_lane(bytes, width, byte / width)?;
                inserts.push((scalar, byte / width));
                rest = rest.only(!lane_bytes(width, byte / width));
            }
        }
        let (first, first_lane) = inserts[0];
        let starts = match rest.read() {
            0 => {
                let copies = |scalar| inserts.iter().filter(|insert| insert.0 == scalar).count();
                let commonest = inserts.iter().rev().map(|insert| insert.0).max_by_key(|&scalar| copies(scalar))?;
                let scalar = self.plan.existing(self.ir, commonest);
                Some((self.plan.spread(Opcode::Splat, scalar), Some(commonest)))
            }
            _ => self.by_shuffles(&rest, &origins(&rest)).map(|base| (base, None)),
        };
        let from_base =
            starts.map(|(base, done)| self.insert_all(base, inserts.iter().filter(|insert| Some(insert.0) != done)));
        let over_zeros =
            (first_lane == 0 && rest.read() == rest.positions(|_, source| source == Source::ZERO)).then(|| {
                let scalar = self.plan.existing(self.ir, first);
                let base = self.plan.spread(Opcode::ScalarToVector, scalar);
                self.insert_all(base, inserts[1..].iter())
            });
        self.plan.best([over_zeros, from_base])
    }

    fn insert_all<'i>(&mut self, base: Id, inserts: impl Iterator<Item = &'i (Value, usize)>) -> Id {
        inserts.fold(base, |vector, &(scalar, lane)| {
            let scalar = self.plan.existing(self.ir, scalar);
            self.plan.insert(vector, scalar, lane)
        })
    }

    /// Moves one lane into a vector that is otherwise in place.
    fn by_lane_move(&mut self, bytes: &Bytes, origins: &[Origin]) -> Option<Id> {
        const LANES: [Type; 4] = [types::F64, types::F32, types::I16, types::I8];
        if origins.len() > 2 {
            return None;
        }
        let mut best = None;
        for &base in origins.iter().flatten() {
            let misplaced = bytes.positions(|byte, source| source != Source::FREE && source != Source::of(base, byte));
            let found = LANES.into_iter().find_map(|ty| {
                let width = ty.bytes() as usize;
                let lane = Some(misplaced.trailing_zeros() as usize / width)
                    .filter(|&lane| misplaced & !lane_bytes(width, lane) == 0)?;
                Some((ty, lane, whole_lane(bytes, width, lane)?))
            });
            if let Some((ty, lane, (source, source_lane))) = found {
                let (base, source) = (self.plan.existing(self.ir, base), self.plan.existing(self.ir, source));
                let scalar = self.plan.extract(source, ty, source_lane);
                let moved = self.plan.insert(base, scalar, lane);
                best = self.plan.best([best, Some(moved)]);
            }
        }
        best
    }
}
