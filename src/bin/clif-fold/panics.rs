//! Cranelift panics on some input that it should refuse. Those panics become errors about that input.

use anyhow::{Result, anyhow};
use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};

thread_local! {
    static CATCHING: Cell<bool> = const { Cell::new(false) };
}

pub fn install_hook() {
    let default = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        if !CATCHING.get() {
            default(info);
        }
    }));
}

/// Only for calls into Cranelift: a panic of our own should stay loud.
pub fn catch<T>(work: impl FnOnce() -> T) -> Result<T> {
    let outer = CATCHING.replace(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(work));
    CATCHING.set(outer);
    outcome.map_err(|payload| {
        let message = payload.downcast_ref::<String>().map(String::as_str).or_else(|| payload.downcast_ref().copied());
        anyhow!("Cranelift gave up: {}", message.and_then(|text| text.lines().next()).unwrap_or("no reason given"))
    })
}
