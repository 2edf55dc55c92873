//! How narrow a lane each integer fits in, and the moves from one width to another.

use super::recipe::{Id, Kind, Recipe, integers};
use crate::analysis::facts::implications::evident;
use crate::analysis::induction::trace::Trace;
use crate::eval::range::Range;
use crate::eval::{Fact, Operation};
use crate::host::{Access, Inspect, Map, is_scalar, ones};
use crate::ir::Ir;
use crate::machine::Item;
use crate::machine::shuffles::Mask;
use cranelift_codegen::ir::{Inst, Opcode, Value};
use smallvec::SmallVec;

pub(super) const WIDTHS: [u32; 4] = [8, 16, 32, 64];

/// One value of each iteration of a step. Lanes that are wider than the narrowest take several vectors, its *parts*.
pub(super) type Vector = SmallVec<[Id; 8]>;

/// The least and the greatest that a value can be, as a signed number.
#[derive(Clone, Copy)]
pub(super) struct Bounds(pub i128, pub i128);

impl Bounds {
    pub const OF_MASK: Self = Self(-1, 0);

    pub fn fits(self, width: u32, signed: bool) -> bool {
        let least = if signed { -1 << (width - 1) } else { 0 };
        least <= self.0 && self.1 < least + (1 << width)
    }

    pub fn hull(self, other: Self) -> Self {
        Self(self.0.min(other.0), self.1.max(other.1))
    }

    /// The narrowest of these widths that they fit in, and whether as signed numbers.
    pub fn narrowest(self, widths: std::ops::Range<u32>) -> Option<(u32, bool)> {
        let choices =
            WIDTHS.into_iter().filter(|width| widths.contains(width)).flat_map(|width| [(width, false), (width, true)]);
        choices.into_iter().find(|&(width, signed)| self.fits(width, signed))
    }
}

/// They hold whatever branches are taken, since each lane computes every arm.
pub(super) struct Ranges(Map<Value, Fact>);

impl Ranges {
    pub fn new(ir: &Ir<'_>, trace: &Trace) -> Self {
        let mut ranges = Self(Map::default());
        for &block in &trace.blocks {
            for (index, &param) in ir.dfg.block_params(block).iter().enumerate().filter(|_| block != trace.header) {
                let inputs = trace.edges_into(ir, block).filter_map(|edge| ir.edge_arg(edge, index));
                let fact = inputs.map(|input| ranges.fact(ir, input)).reduce(|a, b| a.join(&b));
                ranges.0.extend(fact.map(|fact| (param, fact)));
            }
            for inst in ir.insts(block) {
                let fact = ranges.evaluate(ir, inst);
                ranges.0.extend(fact.map(|fact| (ir.result(inst), fact)));
            }
        }
        ranges
    }

    fn evaluate(&self, ir: &Ir<'_>, inst: Inst) -> Option<Fact> {
        let operation = Operation::of(ir, inst).filter(|operation| is_scalar(operation.ty) && operation.ty.is_int())?;
        let args: SmallVec<[Fact; 3]> = ir.args(inst).map(|arg| self.fact(ir, arg)).collect();
        Some(operation.transfer(&args))
    }

    fn fact(&self, ir: &Ir<'_>, value: Value) -> Fact {
        let (ty, load) = (ir.ty(value), ir.def(value).and_then(|def| Access::of(ir, def)));
        match load.filter(|load| !load.plain && is_scalar(ty)) {
            Some(load) if load.signed => {
                let (most, all) = (ones(load.ty.bits() - 1) as u64, ones(ty.bits()) as u64);
                Fact::of_range(ty, &Range::between(0, most).union(&Range::between(all - most, all)))
            }
            Some(load) => Fact::zero_extended(ty, load.ty.bits()),
            None => self.0.get(&value).copied().unwrap_or_else(|| evident(ir, value)),
        }
    }

    pub fn of(&self, ir: &Ir<'_>, value: Value) -> Bounds {
        let (least, most) = self.fact(ir, value).bounds(true);
        Bounds(least, most)
    }
}

impl Recipe<'_> {
    /// Extends each lane, by sign with `signed`, or keeps its low bits. `bounds` are those of the lanes, as far as is known.
    pub fn resize(
        &mut self,
        mut vector: Vector,
        (mut width, to): (u32, u32),
        signed: bool,
        bounds: Option<Bounds>,
    ) -> Vector {
        while width < to {
            vector = vector.iter().flat_map(|&part| self.widen(part, width, signed)).collect();
            width *= 2;
        }
        // Narrowing saturates, so what does not fit is cleared first.
        let mut bounds = bounds.filter(|bounds| bounds.fits(to, true) || bounds.fits(to, false));
        while width > to {
            let evens = even_lanes(width / 2);
            if width == 64 || self.target.price(Item::Shuffle { mask: evens, same: false }).within(1) {
                vector = vector.chunks(2).map(|pair| self.shuffle(evens, pair[0], pair[1])).collect();
            } else {
                let ty = integers(width);
                let fitting = *bounds.get_or_insert_with(|| {
                    let low_bits = self.constant(ty, ones(to));
                    vector = vector.iter().map(|&part| self.op(Opcode::Band, ty, &[part, low_bits])).collect();
                    Bounds(0, ones(to) as i128)
                });
                let opcode = if fitting.fits(width / 2, true) { Opcode::Snarrow } else { Opcode::Unarrow };
                vector = vector.chunks(2).map(|pair| self.op(opcode, ty, pair)).collect();
            }
            width /= 2;
        }
        vector
    }

    pub fn widen(&mut self, part: Id, width: u32, signed: bool) -> [Id; 2] {
        use Opcode::*;
        let opcodes = if signed { [SwidenLow, SwidenHigh] } else { [UwidenLow, UwidenHigh] };
        opcodes.map(|opcode| self.op(opcode, integers(width), &[part]))
    }

    /// The same lanes, last first.
    pub fn reverse(&mut self, vector: &Vector, width: u32) -> Vector {
        let size = (width / 8) as usize;
        let mask = std::array::from_fn(|byte| (16 - size - byte / size * size + byte % size) as u8);
        vector.iter().rev().map(|&part| self.shuffle(mask, part, part)).collect()
    }

    /// A vector whose low half is the high half of this one.
    pub fn high_half(&mut self, part: Id) -> Id {
        self.add(Kind::Shuffle(swapped_halves(self)), integers(8), &[part, part])
    }
}

/// x86-64 and aarch64 each match another spelling of it.
pub(super) fn swapped_halves(recipe: &Recipe<'_>) -> Mask {
    let spellings = [16, 32].map(|modulus| std::array::from_fn(|byte| ((byte + 8) % modulus) as u8));
    spellings
        .into_iter()
        .min_by_key(|&mask| recipe.target.price(Item::Shuffle { mask, same: true }).total())
        .expect("there are two")
}

/// Every other lane of this many bits, from two vectors.
fn even_lanes(width: u32) -> Mask {
    let size = (width / 8) as usize;
    std::array::from_fn(|byte| (byte / size * 2 * size + byte % size) as u8)
}
