//! Arrays, with their headers and bounds checks. No access that is marked `notrap` leaves the arena, whatever is stored.

use super::*;

/// Most arrays start near here, where a page ends.
const MIDDLE: i64 = BUFFER as i64 - 4096;
/// A header that no store can reach lies here or a little after.
const SAFE_HEADER: i64 = 160;
const KIND: i64 = 7;
/// In bytes for each trip. With more, an index that is not masked could leave the arena.
const LONGEST_STRIDE: i64 = 24;

#[derive(Clone, Copy)]
pub(super) struct Array {
    pub element: Type,
    /// From the buffer to element 0.
    offset: Value,
    /// In bytes, from one element to the next.
    stride: i64,
    flags: MemFlagsData,
    length: Value,
    is_checked: bool,
    /// It has the kind, the length, and how far the elements are from `offset`.
    header: Option<(Value, MemFlagsData)>,
    is_masked: bool,
}

impl Array {
    pub fn new(w: &mut Writer<'_, '_>, counter: &Counter, first: Option<&Self>) -> Self {
        let element = match first {
            Some(first) if !w.g.one_in(4) => first.element,
            _ => w.g.pick(&[I8, I8, I16, I32, I32, I64, F32, F64]),
        };
        let (size, is_guarded) = (i64::from(element.bytes()), w.g.one_in(8));
        let falls = first.map_or(w.g.one_in(5), |first| (first.stride < 0) != w.g.one_in(8));
        let stride = size * if falls { -1 } else { 1 } * if w.is_odd() { w.g.pick(&[0, 2, 3]) } else { 1 };
        let near = first.filter(|first| first.flags.notrap() && w.g.one_in(2));
        let (base, spread) = match near {
            _ if is_guarded && falls => (w.g.exactly(I64, -(ARENA as i64) as u128), (MOST_TRIPS * size).min(TAIL)),
            _ if is_guarded => (w.g.exactly(I64, BUFFER as u128), -(MOST_TRIPS * size).min(TAIL)),
            Some(first) => (first.offset, w.g.pick(&[1, 1, 20, -20, 200, -200])),
            None => (w.one_of((-75..75).map(|words| MIDDLE + 8 * words)), w.g.pick(&[1, 64])),
        };
        let distance = if w.g.one_in(3) && !is_guarded { w.one_of(0..spread.abs()) } else { w.below(spread.abs()) };
        let distance = w.g.b.ins().band_imm_s(distance, if w.g.random.u8(..4) == 0 { -1 } else { -size });
        let offset = w.g.op(if spread < 0 { Opcode::Isub } else { Opcode::Iadd }, &[base, distance]);

        let (has_regions, may_trap) = (w.g.seed.is_multiple_of(5), is_guarded || w.g.one_in(8));
        let mut flags = if may_trap { MemFlagsData::new() } else { MemFlagsData::new().with_notrap() };
        if has_regions {
            flags = flags.with_alias_region(Some(alias_region(w.g.b.func, 1)));
        }
        let length = if w.g.one_in(3) { w.below(2 * MOST_TRIPS) } else { w.g.exactly(I64, 127) };
        let goes_far = stride.abs() * counter.index_step() > LONGEST_STRIDE;
        let (is_checked, is_masked) = (w.g.one_in(3), counter.is_long || w.is_odd() || goes_far);
        let mut array = Self { element, offset, stride, flags, length, is_checked, header: None, is_masked };
        if w.g.one_in(4) {
            array.make_header(w, has_regions);
        }
        array
    }

    fn make_header(&mut self, w: &mut Writer<'_, '_>, has_regions: bool) {
        let mut flags = if w.g.one_in(6) { MemFlagsData::new() } else { MemFlagsData::new().with_notrap() };
        let offset = if has_regions || w.g.one_in(2) {
            w.one_of((0..8).map(|index| SAFE_HEADER + 16 * index))
        } else {
            let distance = w.below(1200);
            w.g.b.ins().iadd_imm_s(distance, MIDDLE - 600)
        };
        if has_regions {
            flags = flags.with_alias_region(Some(alias_region(w.g.b.func, 0)));
        }
        let (header, is_usual) = (w.g.b.ins().iadd(w.g.buffer, offset), w.below(16));
        let [usual, zero] = [KIND as u128, 0].map(|bits| w.g.exactly(I64, bits));
        let kind = w.g.b.ins().select(is_usual, usual, zero);
        w.g.b.ins().istore8(flags, kind, header, 0);
        w.g.b.ins().istore32(flags, self.length, header, 4);
        w.g.b.ins().store(flags, zero, header, 8);
        // Cranelift would otherwise give the loop's loads what has just been stored.
        w.g.b.ins().fence();
        self.header = Some((header, flags));
    }

    /// Checks an index, and gives the element's address and offset.
    fn place(&self, w: &mut Writer<'_, '_>) -> (Value, i32) {
        let (mut index, is_wild) = w.counter.expect("there is a loop").index(w);
        let (mut length, mut base) = (self.length, w.g.b.ins().iadd(w.g.buffer, self.offset));
        if self.is_masked {
            index = w.g.b.ins().band_imm_u(index, 63);
        }
        if let Some((header, flags)) = self.header {
            let kind = w.g.b.ins().uload8(I32, flags, header, 0);
            let is_usual = w.g.b.ins().icmp_imm_u(IntCC::Equal, kind, KIND);
            w.check(is_usual, true, true);
            let (stored, shift) = (w.g.b.ins().uload32(flags, header, 4), w.g.b.ins().load(I64, flags, header, 8));
            length = w.g.b.ins().band_imm_u(stored, 127);
            let shift = w.g.b.ins().band_imm_u(shift, 0x18);
            base = w.g.b.ins().iadd(base, shift);
        }
        let shift = if w.is_odd() { w.g.pick(&[-1, 1, 2, 5]) } else { 0 };
        let is_in_offset = w.g.random.bool();
        if shift != 0 && !is_in_offset {
            index = w.g.b.ins().iadd_imm_s(index, shift);
        }
        if is_wild || self.is_checked || self.header.is_some() {
            check_bounds(w, index, length, !is_wild);
        }
        let scaled = match w.g.seed % 3 {
            // As WebAssembly computes it.
            0 => {
                let index = w.g.b.ins().ireduce(I32, index);
                let product = w.g.b.ins().imul_imm_u(index, self.stride & i64::from(u32::MAX));
                let sum = w.g.b.ins().iadd_imm_u(product, 4096);
                base = w.g.b.ins().iadd_imm_s(base, -4096);
                w.g.b.ins().uextend(I64, sum)
            }
            _ => w.g.b.ins().imul_imm_u(index, self.stride),
        };
        (w.g.b.ins().iadd(base, scaled), if is_in_offset { (shift * self.stride) as i32 } else { 0 })
    }

    pub fn load(&self, w: &mut Writer<'_, '_>) -> Value {
        use Opcode::*;
        let ((address, offset), word) = (self.place(w), w.g.word);
        let extending = match self.element {
            I8 => w.g.pick(&[Load, Uload8, Uload8, Sload8]),
            I16 => w.g.pick(&[Load, Uload16, Sload16]),
            I32 if word == I64 => w.g.pick(&[Load, Load, Uload32, Sload32]),
            _ => Load,
        };
        let (ty, flags) = (if extending == Load { self.element } else { word }, flags_handle(w.g.b.func, self.flags));
        let (load, dfg) = w.g.b.ins().Load(extending, ty, flags, offset.into(), address);
        dfg.first_result(load)
    }

    pub fn store(&self, w: &mut Writer<'_, '_>, value: Value) {
        let (address, offset) = self.place(w);
        match (self.element, w.g.ty(value).bits() > self.element.bits()) {
            (I8, true) => w.g.b.ins().istore8(self.flags, value, address, offset),
            (I16, true) => w.g.b.ins().istore16(self.flags, value, address, offset),
            (I32, true) => w.g.b.ins().istore32(self.flags, value, address, offset),
            _ => w.g.b.ins().store(self.flags, value, address, offset),
        };
    }
}

fn check_bounds(w: &mut Writer<'_, '_>, index: Value, length: Value, may_go_on: bool) {
    match w.g.random.u8(..4) {
        0 => {
            let parts = [
                w.g.b.ins().icmp_imm_s(IntCC::SignedGreaterThanOrEqual, index, 0),
                w.g.b.ins().icmp(IntCC::SignedLessThan, index, length),
            ];
            let both = w.g.op(Opcode::Band, &parts);
            w.check(both, true, may_go_on);
        }
        1 => {
            let is_beyond = w.g.b.ins().icmp(IntCC::UnsignedGreaterThanOrEqual, index, length);
            w.check(is_beyond, false, may_go_on);
        }
        _ => {
            let is_within = w.g.b.ins().icmp(IntCC::UnsignedLessThan, index, length);
            w.check(is_within, true, may_go_on);
        }
    }
}
