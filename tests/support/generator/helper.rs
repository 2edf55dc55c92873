//! The function that every program may call.

use super::state::{STATE, STATE_BYTES};
use super::*;

/// Where in the buffer it leaves what it has seen.
const WITNESS: i32 = 448;

/// `%helper(word, buffer)` changes a word of memory, overwrites the float registers, and calls itself if the word was
/// odd. What it writes depends on all of the machine's state, so a store that comes too late for a call shows.
pub fn helper() -> Function {
    let (mut func, mut context) = (new_function("helper"), FunctionBuilderContext::new());
    let mut b = FunctionBuilder::new(&mut func, &mut context);
    let ([entry, again, done], flags) = ([(); 3].map(|()| b.create_block()), MemFlagsData::new().with_notrap());
    b.append_block_params_for_function_params(entry);
    b.switch_to_block(entry);
    let (place, buffer) = (b.block_params(entry)[0], b.block_params(entry)[1]);
    let word = b.ins().load(I64, flags, place, 0);
    let float = b.ins().fcvt_from_sint(F64, word);
    let square = b.ins().fmul(float, float);
    let result = b.ins().bitcast(I64, MemFlagsData::new(), square);

    let mut seen = result;
    for offset in (STATE..STATE + STATE_BYTES).step_by(8) {
        let (field, scaled) = (b.ins().load(I64, flags, buffer, offset), b.ins().imul_imm_u(seen, 33));
        seen = b.ins().iadd(scaled, field);
    }
    let mixed = b.ins().bxor(word, seen);
    let even = b.ins().band_imm_s(mixed, -2);
    b.ins().store(flags, even, place, 0);
    b.ins().store(flags, seen, buffer, WITNESS);
    let is_odd = b.ins().band_imm_u(word, 1);
    b.ins().brif(is_odd, again, &[], done, &[]);

    b.switch_to_block(again);
    let itself = import(&mut b, "helper");
    b.ins().call(itself, &[place, buffer]);
    b.ins().jump(done, &[]);
    b.switch_to_block(done);
    b.ins().return_(&[result]);
    finish(b);
    func
}
