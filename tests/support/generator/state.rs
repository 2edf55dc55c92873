//! A machine's state behind a pointer: fields that overlap, pointers that really alias, regions, and traps in between.

use super::*;

/// The fields lie here in the buffer. The second region lies after the first, and nothing else touches either.
pub const STATE: i32 = 320;
pub const STATE_BYTES: i32 = 2 * REGION_BYTES;
const REGION_BYTES: i32 = 32;
/// A word that no program writes.
const FLAG: i32 = STATE - 8;

impl Generator<'_> {
    pub fn state_statement(&mut self) {
        let has_regions = self.seed.is_multiple_of(3);
        let accesses = |generator: &mut Self, index: Value| {
            for _ in 0..generator.random.usize(1..6) {
                generator.update_field(has_regions, index);
            }
        };
        match self.random.u8(..12) {
            0..3 => self.counted_loop(accesses),
            3..6 => self.while_loop(accesses),
            6 => self.counters_loop(has_regions),
            _ => accesses(self, self.n),
        }
    }

    /// A loop that starts by updating several fields, and makes few trips or many.
    fn counters_loop(&mut self, has_regions: bool) {
        let [header, exit] = [(); 2].map(|()| self.b.create_block());
        let left = self.b.append_block_param(header, I64);
        let factor = self.pick(&[1, 3]);
        let trips = self.b.ins().imul_imm_u(self.n, factor);
        if self.one_in(2) {
            self.b.ins().jump(header, &[trips.into()]);
        } else {
            self.b.ins().brif(trips, header, &[trips.into()], exit, &[]);
        }
        self.b.switch_to_block(header);
        let region = has_regions.then(|| alias_region(self.b.func, 0));
        let flags = MemFlagsData::new().with_notrap().with_alias_region(region);
        let mut sum = self.b.ins().ireduce(I32, left);
        for offset in (STATE..).step_by(4).take(self.random.usize(5..=7)) {
            let old = self.b.ins().load(I32, flags, self.buffer, offset);
            sum = self.b.ins().iadd(sum, old);
            self.b.ins().store(flags, sum, self.buffer, offset);
        }
        self.set(sum);
        if self.one_in(3) {
            self.update_field(has_regions, left);
        }
        let next = self.b.ins().iadd_imm_s(left, -1);
        let goes_on = self.b.ins().icmp_imm_s(IntCC::SignedGreaterThan, next, 0);
        self.b.ins().brif(goes_on, header, &[next.into()], exit, &[]);
        self.b.switch_to_block(exit);
    }

    /// A loop that is tested at its top, and may not run at all.
    fn while_loop(&mut self, body: impl FnOnce(&mut Self, Value)) {
        let [header, first, exit] = [(); 3].map(|()| self.b.create_block());
        let left = self.b.append_block_param(header, I64);
        self.b.ins().jump(header, &[self.n.into()]);
        self.b.switch_to_block(header);
        self.b.ins().brif(left, first, &[], exit, &[]);
        self.b.switch_to_block(first);
        body(self, left);
        let next = self.b.ins().iadd_imm_s(left, -1);
        self.b.ins().jump(header, &[next.into()]);
        self.b.switch_to_block(exit);
    }

    /// Some fields move with `index`, which a loop counts.
    fn field(&mut self, has_regions: bool, index: Value) -> (MemFlagsData, Value, i32) {
        let region = self.random.u32(..2);
        let mut flags = if self.one_in(16) { MemFlagsData::new() } else { MemFlagsData::new().with_notrap() };
        if has_regions {
            flags = flags.with_alias_region(Some(alias_region(self.b.func, region)));
        }
        let mut address = self.buffer;
        if self.one_in(6) {
            let scaled = self.b.ins().ishl_imm_u(index, 2);
            let offset = self.b.ins().band_imm_u(scaled, 4);
            address = self.b.ins().iadd(address, offset);
        }
        (flags, address, STATE + REGION_BYTES * region as i32 + self.pick(&[0, 0, 0, 8, 8, 4, 16]))
    }

    /// The helper reads all the state, and writes the word that it is given.
    fn call_helper_on(&mut self, address: Value, offset: i32, is_cold: bool) {
        if is_cold {
            self.b.set_cold_block(self.b.current_block().unwrap());
        }
        let word = self.b.ins().iadd_imm_s(address, i64::from(offset));
        self.b.ins().call(self.helper, &[word, self.buffer]);
    }

    fn update_field(&mut self, has_regions: bool, index: Value) {
        let rare = self.pick(&[I8, I32, I64, self.float()]);
        let ty = if self.one_in(4) { rare } else { self.word };
        let source = self.field(has_regions, index);
        let (flags, address, offset) = if self.one_in(2) { source } else { self.field(has_regions, index) };
        let mut value = if self.one_in(4) { self.get(ty) } else { self.b.ins().load(ty, source.0, source.1, source.2) };
        if ty.is_int() {
            let addend = self.get(ty);
            value = self.b.ins().iadd(value, addend);
        }
        let store = |generator: &mut Self| _ = generator.b.ins().store(flags, value, address, offset);
        match self.random.u8(..16) {
            0 | 1 => {
                let condition = self.condition();
                self.only_if(condition, store);
            }
            2 => {
                let fails = self.b.ins().icmp_imm_u(IntCC::Equal, self.n, 5);
                self.b.ins().trapnz(fails, TrapCode::unwrap_user(10));
                store(self);
            }
            3 | 5 | 6 => {
                let (condition, is_cold) = (self.condition(), !self.one_in(4));
                store(self);
                self.only_if(condition, |generator| generator.call_helper_on(address, offset, is_cold));
            }
            // A store through a pointer that is not computed from the buffer's.
            7 => {
                let slot = self.b.create_sized_stack_slot(StackSlotData::new(StackSlotKind::ExplicitSlot, 16, 4));
                let other = self.b.ins().stack_addr(I64, slot, 0);
                let other = if self.one_in(2) || has_regions {
                    other
                } else {
                    let state = self.b.ins().iadd_imm_s(self.buffer, i64::from(STATE));
                    self.b.ins().select(self.n, other, state)
                };
                let other = if self.one_in(4) { self.disguised(other) } else { other };
                self.b.ins().store(MemFlagsData::new().with_notrap(), value, other, 0);
                store(self);
            }
            // A poll of a flag in a region that nothing stores to.
            8..12 if has_regions => {
                store(self);
                let flags = MemFlagsData::trusted().with_alias_region(Some(alias_region(self.b.func, 2)));
                let flag = self.b.ins().load(I64, flags, self.buffer, FLAG);
                let is_odd = self.b.ins().band_imm_u(self.n, 1);
                let fires = self.b.ins().bor(flag, is_odd);
                self.only_if(fires, |generator| generator.call_helper_on(address, offset, true));
            }
            4 => self.set(value),
            _ => store(self),
        }
    }
}
