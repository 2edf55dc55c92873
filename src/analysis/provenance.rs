//! Where each byte of a vector, or of a lane taken from one, comes from.

use crate::eval::route::{Route, Step, narrow_undoes, route};
use crate::eval::{Known, Operation};
use crate::host::{Inspect, is_scalar, is_v128};
use crate::ir::Ir;
use cranelift_codegen::entity::{EntityRef, SecondaryMap};
use cranelift_codegen::ir::{Inst, Opcode, Value};
use std::array::from_fn;

/// A byte of a value, a constant byte, or a byte that nobody reads.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub(crate) struct Source(u32);

impl Source {
    const CONSTANT: u32 = 0xffff_fe00;
    pub const FREE: Self = Self(u32::MAX);
    pub const ZERO: Self = Self(Self::CONSTANT);
    /// A function with more values than this cannot be traced.
    pub const VALUE_LIMIT: usize = 1 << 27;

    #[inline]
    pub fn of(value: Value, byte: usize) -> Self {
        Self((value.index() << 4 | byte) as u32)
    }

    #[inline]
    pub fn as_byte_of(self) -> Option<(Value, usize)> {
        (self.0 < Self::CONSTANT).then(|| (Value::new(self.0 as usize >> 4), self.0 as usize & 15))
    }

    #[inline]
    pub fn value(self) -> Option<Value> {
        self.as_byte_of().map(|(value, _)| value)
    }

    #[inline]
    pub fn as_constant(self) -> Option<u8> {
        (self.0 >> 8 == Self::CONSTANT >> 8).then_some(self.0 as u8)
    }
}

/// The sources of a value's bytes. Those beyond a scalar's size are free.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub(crate) struct Bytes(pub [Source; 16]);

impl Bytes {
    pub const FREE: Self = Self([Source::FREE; 16]);

    #[inline]
    fn sized(size: u32, source: impl Fn(usize) -> Source) -> Self {
        Self(from_fn(|byte| if byte < size as usize { source(byte) } else { Source::FREE }))
    }

    pub fn constant(bits: u128, size: u32) -> Self {
        Self::sized(size, |byte| Source(Source::CONSTANT | u32::from(bits.to_le_bytes()[byte])))
    }

    /// The value's own bytes.
    pub fn own(ir: &Ir<'_>, value: Value) -> Self {
        Self::sized(ir.ty(value).bytes(), |byte| Source::of(value, byte))
    }

    /// Frees the bytes that are not in the set.
    pub fn only(&self, bytes: u16) -> Self {
        Self(from_fn(|byte| if bytes >> byte & 1 == 1 { self.0[byte] } else { Source::FREE }))
    }

    /// The set of the bytes that pass the test.
    #[inline]
    pub fn positions(&self, test: impl Fn(usize, Source) -> bool) -> u16 {
        (0..16).fold(0, |set, byte| set | u16::from(test(byte, self.0[byte])) << byte)
    }

    pub fn read(&self) -> u16 {
        self.positions(|_, source| source != Source::FREE)
    }

    pub fn known(&self) -> Known {
        let bits = from_fn(|byte| self.0[byte].as_constant().unwrap_or(0));
        let unknown = from_fn(|byte| if self.0[byte].as_constant().is_some() { 0 } else { 0xff });
        Known { bits: u128::from_le_bytes(bits), unknown: u128::from_le_bytes(unknown) }
    }

    /// The value that has every read byte in the same place.
    pub fn in_place(&self) -> Option<Value> {
        let value = self.0.iter().find(|&&source| source != Source::FREE)?.value()?;
        (self.positions(|byte, source| source != Source::FREE && source != Source::of(value, byte)) == 0)
            .then_some(value)
    }

    /// Replaces the bytes of `value` by their sources.
    pub fn through(&self, value: Value, sources: &Self) -> Self {
        Self(self.0.map(|source| match source.as_byte_of() {
            Some((own, byte)) if own == value => sources.0[byte],
            _ => source,
        }))
    }
}

/// Filled in reverse postorder, one step for each instruction, so that a chain of any length costs its length.
#[derive(Default)]
pub(crate) struct Provenance {
    /// One more than an index into `traced`.
    index: SecondaryMap<Value, u32>,
    traced: Vec<Bytes>,
}

impl Provenance {
    pub fn record(&mut self, value: Value, bytes: Bytes) {
        self.traced.push(bytes);
        self.index[value] = self.traced.len() as u32;
    }

    /// The ultimate sources of a value that is made by moving bytes.
    #[inline]
    pub fn traced(&self, value: Value) -> Option<&Bytes> {
        self.index[value].checked_sub(1).map(|index| &self.traced[index as usize])
    }

    /// Where a traced value comes in the order of tracing.
    pub fn position(&self, value: Value) -> Option<u32> {
        self.index[value].checked_sub(1)
    }

    /// The ultimate sources of any value.
    pub fn of(&self, ir: &Ir<'_>, value: Value) -> Bytes {
        let value = ir.uncast(value);
        match self.traced(value) {
            Some(&bytes) => bytes,
            None => match ir.literal(value) {
                Some(bits) => Bytes::constant(bits, ir.ty(value).bytes()),
                None => Bytes::own(ir, value),
            },
        }
    }

    /// The value's own bytes, except for those that are constant.
    pub fn shallow(&self, ir: &Ir<'_>, value: Value) -> Bytes {
        let (value, deep) = (ir.uncast(value), self.of(ir, value));
        Bytes(from_fn(|byte| if deep.0[byte].value().is_some() { Source::of(value, byte) } else { deep.0[byte] }))
    }

    /// Follows each byte to its ultimate source.
    pub fn deepen(&self, bytes: &Bytes) -> Bytes {
        Bytes(bytes.0.map(|source| {
            source.as_byte_of().and_then(|(value, byte)| Some(self.traced(value)?.0[byte])).unwrap_or(source)
        }))
    }

    pub fn known(&self, ir: &Ir<'_>, value: Value) -> Known {
        let value = ir.uncast(value);
        match self.traced(value) {
            Some(bytes) if is_v128(ir.ty(value)) => bytes.known(),
            _ => ir.literal(value).map_or(Known::nothing(ir.ty(value)), Known::exactly),
        }
    }

    pub fn route(&self, ir: &Ir<'_>, inst: Inst) -> Option<Route> {
        use Opcode::*;
        let mut known = [Known::new(0, u128::MAX); 3];
        match ir.opcode(inst) {
            Shuffle | Splat | ScalarToVector | Insertlane | Extractlane | UwidenLow | UwidenHigh => {}
            Swizzle | X86Pshufb | Ishl | Ushr | Rotl | Rotr | Bitselect | Band | Bor | Bxor => {
                known.iter_mut().zip(ir.args(inst)).for_each(|(known, arg)| *known = self.known(ir, arg));
                known.iter().find(|known| known.unknown != u128::MAX)?;
            }
            _ => return None,
        }
        route(&Operation::of(ir, inst).filter(|operation| is_scalar(operation.ty) || is_v128(operation.ty))?, known)
    }

    /// The sources of an instruction's result, given those of its operands.
    pub fn step(&self, ir: &Ir<'_>, inst: Inst, operand: impl Fn(Value) -> Bytes) -> Option<Bytes> {
        if matches!(ir.opcode(inst), Opcode::Snarrow | Opcode::Unarrow | Opcode::Uunarrow) {
            return undone_widenings(ir, inst, operand);
        }
        let route = self.route(ir, inst)?;
        let mut operands = [None; 3];
        let mut bytes = Bytes::FREE;
        for (source, step) in bytes.0.iter_mut().zip(route.steps).take(ir.ty(ir.result(inst)).bytes() as usize) {
            *source = match step {
                Step::Constant(byte) => Source(Source::CONSTANT | u32::from(byte)),
                Step::Copy { operand: index, byte } => {
                    operands[usize::from(index)].get_or_insert_with(|| operand(ir.arg(inst, index.into()))).0
                        [usize::from(byte)]
                }
            };
        }
        Some(bytes)
    }

    /// The sources that all of a parameter's inputs share. Such sources dominate every predecessor, and so the
    /// parameter too, provided that no input comes round a loop.
    pub fn of_param(&self, ir: &Ir<'_>, param: Value) -> Option<Bytes> {
        let mut inputs =
            ir.inputs(param).map(|(edge, input)| if ir.retreats(edge) { None } else { Some(self.of(ir, input?)) });
        let first = inputs.next()?;
        inputs.all(|input| input == first).then_some(first)?
    }
}

fn undone_widenings(ir: &Ir<'_>, narrow: Inst, operand: impl Fn(Value) -> Bytes) -> Option<Bytes> {
    let mut bytes = Bytes::FREE;
    for (half, wide) in bytes.0.chunks_mut(8).zip(ir.args(narrow)) {
        let widen = ir.def(ir.uncast(wide))?;
        let start = usize::from(narrow_undoes(ir.opcode(narrow), ir.opcode(widen))?);
        let source = Some(ir.arg(widen, 0)).filter(|&source| ir.ty(source) == ir.ty(ir.result(narrow)))?;
        half.copy_from_slice(&operand(source).0[start..start + 8]);
    }
    Some(bytes)
}
