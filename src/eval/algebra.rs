//! The algebraic laws that passes rely on, as tables. The proofs read these same tables.

use super::{Operation, splat};
use crate::host::ones;
use cranelift_codegen::ir::Opcode::{self, *};
use cranelift_codegen::ir::condcodes::FloatCC;
use cranelift_codegen::ir::{Type, types};

/// A lane value that exists at every width.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(crate) enum Element {
    Zero,
    One,
    AllOnes,
    /// The sign bit alone: the least signed integer, and -0.0.
    Sign,
    /// All but the sign bit: the greatest signed integer.
    Magnitude,
    FloatOne,
}

impl Element {
    /// The element in each lane of `ty`.
    pub fn bits(self, ty: Type) -> u128 {
        let width = ty.lane_bits();
        let lane = match self {
            Self::Zero => 0,
            Self::One => 1,
            Self::AllOnes => ones(width),
            Self::Sign => 1 << (width - 1),
            Self::Magnitude => ones(width - 1),
            Self::FloatOne if ty.lane_type() == types::F32 => 1f32.to_bits().into(),
            Self::FloatOne => 1f64.to_bits().into(),
        };
        if ty.is_vector() { splat(lane, width) } else { lane }
    }
}

/// What `x op x` is.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(crate) enum OnItself {
    Zero,
    Itself,
}

/// The laws of a binary opcode.
#[derive(Clone, Copy)]
pub(crate) struct Law {
    /// `x op identity == x`. For float arithmetic, only when `x` is not NaN.
    pub identity: Element,
    /// `x op absorber == absorber`, on either side.
    pub absorber: Option<Element>,
    pub commutes: bool,
    /// `(x op a) op b == x op (a chain b)`.
    chain: Option<Opcode>,
    pub on_itself: Option<OnItself>,
    pub float: bool,
}

#[inline]
pub(crate) fn law(opcode: Opcode) -> Option<Law> {
    use Element::*;
    let (cancels, stays) = (Some(OnItself::Zero), Some(OnItself::Itself));
    let (identity, absorber, commutes, chain, on_itself) = match opcode {
        Iadd => (Zero, None, true, Some(Iadd), None),
        Isub => (Zero, None, false, Some(Iadd), cancels),
        Imul => (One, Some(Zero), true, Some(Imul), None),
        Band => (AllOnes, Some(Zero), true, Some(Band), stays),
        Bor => (Zero, Some(AllOnes), true, Some(Bor), stays),
        Bxor => (Zero, None, true, Some(Bxor), cancels),
        Umin => (AllOnes, Some(Zero), true, Some(Umin), stays),
        Umax => (Zero, Some(AllOnes), true, Some(Umax), stays),
        Smin => (Magnitude, Some(Sign), true, Some(Smin), stays),
        Smax => (Sign, Some(Magnitude), true, Some(Smax), stays),
        UaddSat => (Zero, Some(AllOnes), true, Some(UaddSat), None),
        UsubSat => (Zero, None, false, Some(UaddSat), cancels),
        SaddSat => (Zero, None, true, None, None),
        SsubSat => (Zero, None, false, None, cancels),
        Fadd => (Sign, None, true, None, None),
        Fsub => (Zero, None, false, None, None),
        Fmul => (FloatOne, None, true, None, None),
        Fdiv => (FloatOne, None, false, None, None),
        _ => return None,
    };
    let float = matches!(opcode, Fadd | Fsub | Fmul | Fdiv);
    Some(Law { identity, absorber, commutes, chain, on_itself, float })
}

/// `(x inner a) outer b == x inner (a join b)`; this is the `join`.
pub(crate) fn chain(inner: Opcode, outer: Opcode) -> Option<Opcode> {
    match (inner, outer) {
        (Iadd, Isub) | (Isub, Iadd) => Some(Isub),
        _ if inner == outer => law(inner)?.chain,
        _ => None,
    }
}

/// Another way to write `x from C` (or `from x`, when it has one operand), as `x to C'`.
#[derive(Clone, Copy)]
pub(crate) struct Restatement {
    pub from: Opcode,
    pub to: Opcode,
    pub constant: NewConstant,
    /// It holds only if `x` and `C` share no set bit.
    pub disjoint: bool,
}

#[derive(Clone, Copy)]
pub(crate) enum NewConstant {
    Same,
    /// `op C`.
    Unary(Opcode),
    /// `1 << C`.
    PowerOfTwo,
    Fixed(Element),
}

pub(crate) const RESTATEMENTS: [Restatement; 9] = {
    use NewConstant::*;
    const fn row(from: Opcode, to: Opcode, constant: NewConstant, disjoint: bool) -> Restatement {
        Restatement { from, to, constant, disjoint }
    }
    [
        row(Isub, Iadd, Unary(Ineg), false),
        row(Fsub, Fadd, Unary(Fneg), false),
        row(Ishl, Imul, PowerOfTwo, false),
        row(Bor, Iadd, Same, true),
        row(Bor, Bxor, Same, true),
        row(Ineg, Imul, Fixed(Element::AllOnes), false),
        row(Bnot, Bxor, Fixed(Element::AllOnes), false),
        row(Fneg, Bxor, Fixed(Element::Sign), false),
        row(Fabs, Band, Fixed(Element::Magnitude), false),
    ]
};

impl NewConstant {
    pub fn from(self, ty: Type, old: Option<u128>) -> Option<u128> {
        match self {
            Self::Same => old,
            Self::Unary(opcode) => Operation::plain(opcode, ty)?.constant(&[old?]),
            Self::PowerOfTwo => Operation::plain(Ishl, ty)?.constant(&[Element::One.bits(ty), old?]),
            Self::Fixed(element) => Some(element.bits(ty)),
        }
    }
}

/// `x op mask` on the bits of a float is these float operations, in order. They keep a NaN's payload.
pub(crate) const SIGN_MASKS: [(Opcode, Element, &[Opcode]); 3] =
    [(Bxor, Element::Sign, &[Fneg]), (Band, Element::Magnitude, &[Fabs]), (Bor, Element::Sign, &[Fabs, Fneg])];

/// `fcopysign a, b` is `bor (band a, [0]), (band b, [1])`.
pub(crate) const COPYSIGN_MASKS: [Element; 2] = [Element::Magnitude, Element::Sign];

/// `select (fcmp condition, a, b), x, y`, with `x` and `y` being `a` and `b`, as the `lt` operands and the arms
/// that x86-64 lowers to a minimum or maximum.
pub(crate) fn as_less_than<T: Copy>(condition: FloatCC, [a, b]: [T; 2], [x, y]: [T; 2]) -> Option<([T; 2], [T; 2])> {
    let &(_, swap, negate) = AS_LESS_THAN.iter().find(|row| row.0 == condition)?;
    Some((if swap { [b, a] } else { [a, b] }, if negate { [y, x] } else { [x, y] }))
}

/// How to write `fcmp condition a, b` with `lt`: whether to swap the operands, and whether to negate the answer.
const AS_LESS_THAN: [(FloatCC, bool, bool); 4] = [
    (FloatCC::LessThan, false, false),
    (FloatCC::GreaterThan, true, false),
    (FloatCC::UnorderedOrGreaterThanOrEqual, false, true),
    (FloatCC::UnorderedOrLessThanOrEqual, true, true),
];
