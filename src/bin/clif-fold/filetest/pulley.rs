//! Pulley's bytecode, which any host can execute.

use anyhow::Result;
use clif_fold::cranelift_codegen::isa::TargetIsa;
use pulley_interpreter::decode::Decoder;
use pulley_interpreter::disas::Disassembler;
use pulley_interpreter::interp::{DoneReason, RegType, Val, Vm};
use std::ptr::NonNull;
use target_lexicon::Triple;

/// The bytecode shares memory with the host, so their pointers must be alike.
pub fn runs_here(isa: &dyn TargetIsa) -> bool {
    let (own, host) = (isa.triple(), Triple::host());
    super::link::is_pulley(isa) && own.pointer_width() == host.pointer_width() && own.endianness() == host.endianness()
}

/// The integer result, or the address of the instruction that trapped or called the host.
///
/// # Safety
///
/// `code` must be bytecode that takes these integer arguments, and is safe to run with them.
pub unsafe fn call(code: *const u8, args: &[i64]) -> Result<i64, usize> {
    let mut vm = Vm::new().expect("there is memory for Pulley's stack");
    let args: Vec<Val> = args.iter().map(|&arg| arg.into()).collect();
    let code = NonNull::new(code.cast_mut()).expect("a function has an address");
    // SAFETY: the caller vouches for it.
    match unsafe { vm.call(code, &args, [RegType::XReg]) } {
        DoneReason::ReturnToHost(mut results) => match results.next() {
            Some(Val::XReg(result)) => Ok(result.get_i64()),
            _ => unreachable!("one integer result was asked for"),
        },
        DoneReason::Trap { pc, .. } | DoneReason::CallIndirectHost { resume: pc, .. } => Err(pc.as_ptr() as usize),
    }
}

/// As clif-util prints it.
pub fn disassemble(bytecode: &[u8]) -> Result<String> {
    let mut disassembler = Disassembler::new(bytecode);
    disassembler.offsets(false).hexdump(false);
    Decoder::decode_all(&mut disassembler)?;
    Ok(disassembler.disas().to_owned())
}
