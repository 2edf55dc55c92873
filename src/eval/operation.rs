//! The evaluator: one instruction, on operands that are wholly or partly known.

use super::{Known, algebra, float, integer, lane, signed, splat};
use crate::host::{Inspect, is_v128, ones};
use cranelift_codegen::ir::Opcode::{self, *};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Inst, InstructionData, Type, types};

/// How an opcode's result depends on its operands.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(crate) enum Shape {
    /// Each bit depends on the same bit of the operands.
    Bitwise,
    /// Each lane depends on the same lane of the operands.
    LaneWise,
    /// Each bit is zero or a copy of an operand's bit.
    Move,
    /// The same, where the second operand says which.
    SteeredMove,
    /// Each lane depends on other lanes.
    CrossLane,
    /// A scalar that summarises a vector.
    Reduction,
    Choice,
    /// A result and an overflow flag.
    Overflow,
}

/// The one list of the opcodes that the evaluator knows, constants aside.
#[inline]
pub(crate) fn shape(opcode: Opcode) -> Option<Shape> {
    Some(match opcode {
        Band | Bor | Bxor | Bnot | Bitselect => Shape::Bitwise,
        Iadd | Isub | Imul | Ineg | Iabs | Umulhi | Smulhi | Udiv | Sdiv | Urem | Srem | UaddOverflowTrap | Smin
        | Smax | Umin | Umax | AvgRound | UaddSat | UsubSat | SaddSat | SsubSat | SqmulRoundSat | Clz | Cls | Ctz
        | Popcnt | Bmask | Icmp | Blendv | Fcmp | Fadd | Fsub | Fmul | Fdiv | Fma | Sqrt | Ceil | Floor | Trunc
        | Nearest | Fmin | Fmax | Fneg | Fabs | Fcopysign | Fpromote | Fdemote | FcvtFromUint | FcvtFromSint
        | FcvtToUint | FcvtToSint | FcvtToUintSat | FcvtToSintSat => Shape::LaneWise,
        Bitcast | Shuffle | Splat | ScalarToVector | Insertlane | Extractlane | Iconcat | Isplit | Ireduce
        | Uextend | Sextend | Bswap | Bitrev | SwidenLow | SwidenHigh | UwidenLow | UwidenHigh | VhighBits => {
            Shape::Move
        }
        Ishl | Ushr | Sshr | Rotl | Rotr | Swizzle | X86Pshufb => Shape::SteeredMove,
        Snarrow | Unarrow | Uunarrow | IaddPairwise | Fvdemote | FvpromoteLow => Shape::CrossLane,
        VanyTrue | VallTrue => Shape::Reduction,
        Select => Shape::Choice,
        UaddOverflow | SaddOverflow | UsubOverflow | SsubOverflow | UmulOverflow | SmulOverflow => Shape::Overflow,
        _ => return None,
    })
}

/// An instruction without its operands.
#[derive(Clone, Copy)]
pub(crate) struct Operation {
    pub opcode: Opcode,
    pub shape: Shape,
    /// The type of the first result.
    pub ty: Type,
    /// The type of the first operand.
    pub input: Type,
    pub data: InstructionData,
    /// A shuffle's mask, or a lane index.
    pub immediate: u128,
}

impl Operation {
    /// `None` unless the evaluator knows the opcode and its types.
    #[inline]
    pub fn of(func: &impl Inspect, inst: Inst) -> Option<Self> {
        let data = *func.data(inst);
        let opcode = data.opcode();
        let shape = shape(opcode)?;
        let args = func.operands(inst);
        let (ty, input) = (func.ty(func.result(inst)), func.ty(args[0]));
        let supported = |ty: Type| ty.is_int() || ty.is_float() || is_v128(ty);
        if !supported(ty) || !supported(input) {
            return None;
        }
        let immediate = match opcode {
            Shuffle => u128::from_le_bytes(func.shuffle_mask(inst)?),
            Insertlane | Extractlane => func.lane(inst)? as u128,
            Bitcast => func.cast_operand(inst).map(|_| 0)?,
            // The verifier allows more types than any machine gives these a meaning for.
            Blendv if !matches!(ty, types::I8X16 | types::I32X4 | types::I64X2) => return None,
            Iconcat | Isplit if ty != types::I128 && input != types::I128 => return None,
            _ if shape == Shape::LaneWise && ty.lane_count() != input.lane_count() => return None,
            _ => 0,
        };
        Some(Self { opcode, shape, ty, input, data, immediate })
    }

    /// A lane-wise or bitwise operation whose operands have its result's type.
    pub fn plain(opcode: Opcode, ty: Type) -> Option<Self> {
        Self::conversion(opcode, ty, ty)
    }

    /// An operation that has no immediate.
    pub fn conversion(opcode: Opcode, input: Type, ty: Type) -> Option<Self> {
        let data = InstructionData::NullAry { opcode };
        Some(Self { opcode, shape: shape(opcode)?, ty, input, data, immediate: 0 })
    }

    /// The first result, for constant operands.
    pub fn constant(&self, args: &[u128]) -> Option<u128> {
        self.evaluate(std::array::from_fn(|index| Known::exactly(args.get(index).copied().unwrap_or(0))))[0].constant()
    }

    /// What is known of the results. Operands that it does not have are exactly zero.
    ///
    /// A result that would trap, or be a NaN from arithmetic, is unknown.
    pub fn evaluate(&self, args: [Known; 3]) -> [Known; 2] {
        let [a, b, c] = args;
        let nothing = Known::nothing(self.ty);
        let first = match self.shape {
            Shape::Bitwise => self.bitwise(args),
            Shape::LaneWise if !self.ty.is_vector() => {
                self.lane_wise(args).map_or(nothing, |bits| Known::exactly(bits & nothing.unknown))
            }
            Shape::LaneWise => {
                let bits = self.input.lane_bits();
                self.each_lane(|index| self.lane_wise([a.lane(bits, index), b.lane(bits, index), c.lane(bits, index)]))
            }
            Shape::Move if self.opcode == Isplit => return [0, 1].map(|half| a.lane(self.ty.bits(), half)),
            // Moving the unknown bits in the same way says where they land.
            Shape::Move => Known::new(self.moved(a.bits, b.bits), self.moved(a.unknown, b.unknown)),
            Shape::SteeredMove if b.unknown == 0 => {
                Known::new(self.moved(a.bits, b.bits), self.moved(a.unknown, b.bits))
            }
            Shape::SteeredMove if a.possible() == 0 => a,
            Shape::SteeredMove => nothing,
            Shape::CrossLane => self.each_lane(|index| self.cross_lane(a, b, index)),
            Shape::Reduction => self.reduce(a).map_or(nothing, |truth| Known::exactly(truth.into())),
            Shape::Choice => match a.truth() {
                Some(truth) => [c, b][usize::from(truth)],
                None => b.join(c),
            },
            Shape::Overflow => {
                let both = a.constant().zip(b.constant());
                let results = both.and_then(|(a, b)| integer::overflowing(self.opcode, self.ty.bits(), a, b));
                return results.map_or([nothing, Known::nothing(types::I8)], |results| results.map(Known::exactly));
            }
        };
        [first, nothing]
    }

    #[inline]
    fn each_lane(&self, mut compute: impl FnMut(u32) -> Option<u128>) -> Known {
        let (bits, mut result) = (self.ty.lane_bits(), Known::exactly(0));
        for index in 0..self.ty.lane_count() {
            match compute(index) {
                Some(value) => result.bits |= (value & ones(bits)) << (bits * index),
                None => result.unknown |= ones(bits) << (bits * index),
            }
        }
        result
    }

    fn bitwise(&self, [a, b, c]: [Known; 3]) -> Known {
        let all = ones(self.ty.bits());
        let (certain, possible) = match self.opcode {
            Band => (a.bits & b.bits, a.possible() & b.possible()),
            Bor => (a.bits | b.bits, a.possible() | b.possible()),
            Bxor => return Known::new(a.bits ^ b.bits, a.unknown | b.unknown),
            Bnot => return Known::new(a.bits ^ all, a.unknown),
            _ => (
                a.bits & b.bits | !a.possible() & c.bits | b.bits & c.bits,
                a.possible() & b.possible() | !a.bits & c.possible(),
            ),
        };
        Known::new(certain, possible & !certain)
    }

    #[inline]
    fn lane_wise(&self, [a, b, c]: [Known; 3]) -> Option<u128> {
        let (from, to) = (self.input.lane_type(), self.ty.lane_type());
        let boolean = |truth: bool| if truth && self.ty.is_vector() { u128::MAX } else { truth.into() };
        if let Some(condition) = self.data.cond_code() {
            return compare_partly_known(condition, from.bits(), a, b).map(boolean);
        }
        if self.opcode == Blendv {
            let top = a.lane(1, from.bits() - 1).constant()?;
            return [c, b][top as usize].constant();
        }
        if a.unknown | b.unknown | c.unknown != 0 {
            let absorber = algebra::law(self.opcode)?.absorber?.bits(to);
            return (a.constant() == Some(absorber) || b.constant() == Some(absorber)).then_some(absorber);
        }
        match (self.data.fp_cond_code(), from.is_float(), to.is_float()) {
            (Some(condition), ..) => float::compare(condition, from, a.bits, b.bits).map(boolean),
            (None, false, false) => integer::arithmetic(self.opcode, from.bits(), a.bits, b.bits),
            _ if from == to => float::arithmetic(self.opcode, from, [a.bits, b.bits, c.bits]),
            _ => float::convert(self.opcode, from, to, a.bits),
        }
    }

    fn moved(&self, a: u128, b: u128) -> u128 {
        let (from, to) = (self.input.lane_bits(), self.ty.lane_bits());
        let at = self.immediate as u32;
        let lanes = |compute: &dyn Fn(u32) -> u128| self.each_lane(|index| Some(compute(index))).bits;
        let half = self.ty.lane_count();
        match self.opcode {
            Bitcast | ScalarToVector | Uextend => a,
            Splat => splat(a, to),
            Extractlane => lane(a, from, at),
            Insertlane => a & !(ones(to) << (to * at)) | b << (to * at),
            Iconcat => a | b << from,
            VhighBits => {
                let gather = |bits, index| bits | lane(a, from, index) >> (from - 1) << index;
                (0..self.input.lane_count()).fold(0, gather) & ones(to)
            }
            Shuffle => lanes(&|index| {
                let source = lane(self.immediate, 8, index) as u32;
                lane(if source < 16 { a } else { b }, 8, source % 16)
            }),
            Swizzle | X86Pshufb => lanes(&|index| {
                table_index(self.opcode, lane(b, 8, index) as u8).map_or(0, |source| lane(a, 8, source.into()))
            }),
            UwidenLow => lanes(&|index| lane(a, from, index)),
            UwidenHigh => lanes(&|index| lane(a, from, half + index)),
            SwidenLow => lanes(&|index| signed(lane(a, from, index), from) as u128),
            SwidenHigh => lanes(&|index| signed(lane(a, from, half + index), from) as u128),
            _ => self.each_lane(|index| integer::arithmetic(self.opcode, from, lane(a, from, index), b)).bits,
        }
    }

    fn cross_lane(&self, a: Known, b: Known, index: u32) -> Option<u128> {
        let (from, count) = (self.input.lane_bits(), self.input.lane_count());
        // The lanes of both operands in a row.
        let input = |index: u32| if index < count { a } else { b }.lane(from, index % count).constant();
        match self.opcode {
            IaddPairwise => Some(input(2 * index)? + input(2 * index + 1)?),
            Fvdemote if index >= count => Some(0),
            Fvdemote | FvpromoteLow => {
                float::convert(self.opcode, self.input.lane_type(), self.ty.lane_type(), input(index)?)
            }
            _ => Some(integer::narrow(self.opcode, from, input(index)?)),
        }
    }

    fn reduce(&self, a: Known) -> Option<bool> {
        // Back ends disagree on whether -0.0 is true.
        if self.input.lane_type().is_float() {
            return None;
        }
        let mut truths = (0..self.input.lane_count()).map(|index| a.lane(self.input.lane_bits(), index).truth());
        match self.opcode {
            VanyTrue => a.truth(),
            _ if truths.clone().any(|truth| truth == Some(false)) => Some(false),
            _ => truths.all(|truth| truth.is_some()).then_some(true),
        }
    }
}

/// The byte that an index of `swizzle` or `x86_pshufb` reads; `None` when it yields zero.
pub(super) fn table_index(opcode: Opcode, index: u8) -> Option<u8> {
    (index < if opcode == Swizzle { 16 } else { 128 }).then_some(index % 16)
}

/// Decides a comparison from the ranges that the known bits allow, as a tag test needs.
fn compare_partly_known(condition: IntCC, bits: u32, a: Known, b: Known) -> Option<bool> {
    if a.unknown | b.unknown == 0 {
        return Some(integer::compare(condition, bits, a.bits, b.bits));
    }
    if matches!(condition, IntCC::Equal | IntCC::NotEqual) {
        return ((a.bits ^ b.bits) & !(a.unknown | b.unknown) != 0).then_some(condition == IntCC::NotEqual);
    }
    let sign = if condition.unsigned() == condition { 0 } else { 1 << (bits - 1) };
    let lowest = |x: Known| x.bits | x.unknown & sign;
    let highest = |x: Known| x.bits | x.unknown & !sign;
    let apart = integer::compare(condition, bits, lowest(a), highest(b));
    (apart == integer::compare(condition, bits, highest(a), lowest(b))).then_some(apart)
}
