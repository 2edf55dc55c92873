//! A machine's state behind a pointer: fields that overlap, pointers that really alias, regions, and traps in between.

use super::*;

/// The fields lie here in the buffer. The second region lies after the first, and nothing else touches either.
const STATE: i32 = 320;
const REGION_BYTES: i32 = 32;

impl Generator<'_> {
    pub fn state_statement(&mut self) {
        let has_regions = self.seed.is_multiple_of(3);
        let accesses = |generator: &mut Self| {
            for _ in 0..generator.random.usize(1..6) {
                generator.update_field(has_regions);
            }
        };
        if self.one_in(2) { self.counted_loop(|generator, _| accesses(generator)) } else { accesses(self) }
    }

    fn field(&mut self, has_regions: bool) -> (MemFlagsData, Value, i32) {
        let region = self.random.u32(..2);
        let mut flags = if self.one_in(16) { MemFlagsData::new() } else { MemFlagsData::new().with_notrap() };
        if has_regions {
            let data = AliasRegionData { user_id: region, description: "state".into() };
            flags = flags.with_alias_region(Some(self.b.func.dfg.alias_regions.insert(data)));
        }
        let mut address = self.buffer;
        if self.one_in(8) {
            let offset = self.b.ins().band_imm_u(self.n, 4);
            address = self.b.ins().iadd(address, offset);
        }
        (flags, address, STATE + REGION_BYTES * region as i32 + self.pick(&[0, 0, 0, 8, 8, 4, 16]))
    }

    fn update_field(&mut self, has_regions: bool) {
        let rare = self.pick(&[I8, I32, I64, self.float()]);
        let ty = if self.one_in(4) { rare } else { self.word };
        let source = self.field(has_regions);
        let (flags, address, offset) = if self.one_in(2) { source } else { self.field(has_regions) };
        let mut value = self.b.ins().load(ty, source.0, source.1, source.2);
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
            // The helper reads and writes the word that it is given.
            3 if !has_regions => {
                let word = self.b.ins().iadd_imm_s(address, i64::from(offset));
                self.b.ins().call(self.helper, &[word]);
            }
            4 => self.set(value),
            _ => store(self),
        }
    }
}
