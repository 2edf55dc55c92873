//! What the patched Wasmtime calls for each function. It names no pass, so a change to one does not rebuild Wasmtime.

pub use cranelift_codegen::ir::Function;
pub use cranelift_codegen::isa::TargetIsa;
use std::sync::OnceLock;

/// Is given each function, its ISA and its symbol, just before Cranelift compiles it.
pub static HOOK: OnceLock<fn(&mut Function, &dyn TargetIsa, &str)> = OnceLock::new();

pub fn run(func: &mut Function, isa: &dyn TargetIsa, symbol: &str) {
    if let Some(hook) = HOOK.get() {
        hook(func, isa, symbol);
    }
}
