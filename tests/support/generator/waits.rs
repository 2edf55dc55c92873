//! Loops that wait for a second thread, round what keeps Cranelift repeating the load and the passes like to remove.
//!
//! No result depends on how many iterations a wait takes. With no second thread the flag is clear, and it takes one.

use super::*;

/// The program waits while this `i32` is not zero.
pub const BUSY: i32 = 296;
/// The second thread clears that only once it has seen this `i32` set.
pub const REQUEST: i32 = 300;
const COUNTER: i32 = 304;

impl Generator<'_> {
    pub fn wait_statement(&mut self) {
        let plain = MemFlagsData::new().with_notrap();
        let flags = match self.random.u8(..8) {
            0 => plain.with_alias_region(Some(alias_region(self.b.func, 2))),
            1 | 2 => MemFlagsData::new(),
            _ => plain,
        };
        let (zero, one) = (self.exactly(I64, 0), self.exactly(I32, 1));
        self.b.ins().fence();
        let requests_in_loop = self.one_in(3);
        if self.one_in(2) && !requests_in_loop {
            self.counted_loop(|generator, _| _ = generator.b.ins().store(plain, one, generator.buffer, REQUEST));
        } else if !requests_in_loop {
            self.b.ins().store(plain, one, self.buffer, REQUEST);
        }
        if self.one_in(4) {
            self.dispatch();
        }
        let pointer = if self.one_in(4) { self.disguised(self.buffer) } else { self.buffer };
        let tests_first = self.one_in(2);

        let [header, test, exit] = [(); 3].map(|()| self.b.create_block());
        let (count, last) = (self.b.append_block_param(header, I64), self.b.append_block_param(exit, I32));
        if tests_first {
            let busy = self.b.ins().load(I32, flags, self.buffer, BUSY);
            self.b.ins().brif(busy, header, &[zero.into()], exit, &[busy.into()]);
        } else {
            self.b.ins().jump(header, &[zero.into()]);
        }
        self.b.switch_to_block(header);
        if requests_in_loop {
            self.b.ins().store(plain, one, self.buffer, REQUEST);
        }
        if self.one_in(3) {
            self.b.ins().trapz(self.buffer, TrapCode::unwrap_user(11));
        }
        if self.one_in(3) {
            let old = self.b.ins().load(I64, plain, self.buffer, COUNTER);
            let new = self.b.ins().iadd_imm_s(old, 1);
            self.b.ins().store(plain, new, self.buffer, COUNTER);
        } else if tests_first || self.one_in(2) {
            self.removable_barrier();
        }
        let (busy, next) = (self.b.ins().load(I32, flags, pointer, BUSY), self.b.ins().iadd_imm_s(count, 1));
        let goes_on = if self.one_in(3) {
            let (wide, never) = (self.b.ins().uextend(I64, busy), self.b.ins().ushr_imm_u(next, 62));
            self.b.ins().icmp(IntCC::UnsignedGreaterThan, wide, never)
        } else {
            busy
        };
        self.b.ins().brif(goes_on, test, &[], exit, &[busy.into()]);
        self.b.switch_to_block(test);
        if self.one_in(2) {
            self.b.ins().jump(header, &[next.into()]);
        } else {
            // A bound that no run comes near.
            let (condition, bound) =
                self.pick(&[(IntCC::NotEqual, 0), (IntCC::NotEqual, -1), (IntCC::SignedLessThan, 1 << 50)]);
            let more = self.b.ins().icmp_imm_s(condition, next, bound);
            self.b.ins().brif(more, header, &[next.into()], exit, &[one.into()]);
        }

        self.b.switch_to_block(exit);
        if self.one_in(2) {
            self.set(last);
        }
        if self.one_in(3) {
            self.b.ins().store(flags, last, self.buffer, BUSY);
        }
        self.b.ins().store(plain, zero, self.buffer, COUNTER);
        self.b.ins().fence();
    }

    /// Something that parts two loads with no alias region for Cranelift, and that a pass or the inliner can remove.
    pub fn removable_barrier(&mut self) {
        if self.one_in(3) {
            let slot = self.b.create_sized_stack_slot(StackSlotData::new(StackSlotKind::ExplicitSlot, 8, 3));
            stack_store(&mut self.b, self.n, slot);
        } else {
            self.removable_call();
        }
    }

    /// The same for accesses with and without a region. From Cranelift 0.139, a plain store parts only those without.
    pub fn removable_fence(&mut self) {
        if cfg!(cranelift_since = "139") { self.removable_call() } else { self.removable_barrier() }
    }

    fn removable_call(&mut self) {
        if self.one_in(2) {
            self.call(callees::PAUSE, [self.n, self.buffer]);
            return;
        }
        let [zero, other] = [(); 2].map(|()| self.exactly(I8, 0));
        let merge = self.b.create_block();
        let never = self.b.append_block_param(merge, I8);
        self.b.ins().brif(self.n, merge, &[zero.into()], merge, &[other.into()]);
        self.b.switch_to_block(merge);
        self.only_if(never, |generator| _ = generator.b.ins().call(generator.helper, &[generator.buffer; 2]));
    }
}
