//! Where each byte of a result comes from, for one instruction that only moves bytes.
//!
//! Provenance follows routes forwards and demand follows them backwards, so the two cannot disagree.

use super::operation::table_index;
use super::{Known, Operation};
use cranelift_codegen::ir::Opcode::{self, *};

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(crate) enum Step {
    /// A byte of an operand.
    Copy {
        operand: u8,
        byte: u8,
    },
    Constant(u8),
}

#[derive(Clone, Copy)]
pub(crate) struct Route {
    /// Bytes beyond the result's size are zero.
    pub steps: [Step; 16],
    /// The operands whose known bytes chose the steps, as a bit set. Each byte of a vector steers the same
    /// byte of the result.
    pub steering: u8,
}

/// `None` if some byte of the result is computed and not moved.
pub(crate) fn route(operation: &Operation, args: [Known; 3]) -> Option<Route> {
    let Operation { opcode, ty, input, immediate, .. } = *operation;
    let copy = |operand: u8, byte: usize| Some(Step::Copy { operand, byte: byte as u8 });
    let zero = Some(Step::Constant(0));
    let (width, at) = (ty.lane_bits() as usize / 8, immediate as usize);
    let each = |steering: u8, step: &dyn Fn(usize) -> Option<Step>| {
        let mut steps = [Step::Constant(0); 16];
        for (index, slot) in steps.iter_mut().enumerate().take(ty.bytes() as usize) {
            *slot = step(index)?;
        }
        Some(Route { steps, steering })
    };
    match opcode {
        Bitcast => each(0, &|index| copy(0, index)),
        Splat => each(0, &|index| copy(0, index % width)),
        ScalarToVector => each(0, &|index| if index < width { copy(0, index) } else { zero }),
        Extractlane => each(0, &|index| copy(0, at * width + index)),
        Insertlane => each(0, &|index| if index / width == at { copy(1, index % width) } else { copy(0, index) }),
        Shuffle => each(0, &|index| {
            let source = immediate.to_le_bytes()[index];
            copy(source / 16, usize::from(source % 16))
        }),
        Swizzle | X86Pshufb => {
            each(0b10, &|index| table_index(opcode, args[1].byte(index)?).map_or(zero, |byte| copy(0, byte.into())))
        }
        UwidenLow | UwidenHigh => each(0, &|index| {
            let (start, half) = (if opcode == UwidenLow { 0 } else { 8 }, input.lane_bits() as usize / 8);
            if index % width < half { copy(0, start + index / width * half + index % width) } else { zero }
        }),
        Ishl | Ushr | Rotl | Rotr => {
            let bits = args[1].constant()? as usize % (8 * width);
            if !bits.is_multiple_of(8) {
                return None;
            }
            let amount = bits / 8;
            each(0b10, &|index| {
                let (start, byte) = (index / width * width, index % width);
                match opcode {
                    Ishl if byte < amount => zero,
                    Ushr if byte + amount >= width => zero,
                    Ishl | Rotl => copy(0, start + (byte + width - amount) % width),
                    _ => copy(0, start + (byte + amount) % width),
                }
            })
        }
        Bitselect => each(0b1, &|index| match args[0].byte(index)? {
            0xff => copy(1, index),
            0 => copy(2, index),
            _ => None,
        }),
        Band | Bor | Bxor => {
            let (identity, absorber) = match opcode {
                Band => (0xff, Some(0)),
                Bor => (0, Some(0xff)),
                _ => (0, None),
            };
            // Where both operands absorb, only one of them may be freed, so one operand steers throughout if
            // it can, and both do if not.
            let decided_by = |mask: usize, index: usize| match args[mask].byte(index)? {
                byte if byte == identity => copy(1 - mask as u8, index),
                byte if Some(byte) == absorber => Some(Step::Constant(byte)),
                _ => None,
            };
            each(0b10, &|index| decided_by(1, index))
                .or_else(|| each(0b01, &|index| decided_by(0, index)))
                .or_else(|| each(0b11, &|index| decided_by(1, index).or_else(|| decided_by(0, index))))
        }
        _ => None,
    }
}

/// The half of its source that a narrowing operand restores: 0 for the low and 8 for the high bytes.
///
/// Narrowing saturates, so it undoes a widening only when the ranges match.
pub(crate) fn narrow_undoes(narrow: Opcode, widen: Opcode) -> Option<u8> {
    match (narrow, widen) {
        (Snarrow, SwidenLow) | (Unarrow | Uunarrow, UwidenLow) => Some(0),
        (Snarrow, SwidenHigh) | (Unarrow | Uunarrow, UwidenHigh) => Some(8),
        _ => None,
    }
}
