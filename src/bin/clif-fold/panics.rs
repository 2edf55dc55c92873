//! Cranelift panics on some input that it should refuse. Those panics become errors about that input.

use anyhow::{Result, anyhow};
use std::backtrace::{Backtrace, BacktraceStatus};
use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::thread;

thread_local! {
    static CATCHING: Cell<bool> = const { Cell::new(false) };
    /// What the hook has kept back.
    static LATEST: Cell<Option<(String, Backtrace)>> = const { Cell::new(None) };
}

pub fn install_hook() {
    let default = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        if !CATCHING.get() {
            return default(info);
        }
        LATEST.set(Some((info.to_string(), Backtrace::capture())));
    }));
}

fn quietly<T>(work: impl FnOnce() -> T) -> thread::Result<T> {
    let outer = CATCHING.replace(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(work));
    CATCHING.set(outer);
    outcome
}

/// For the passes, which catch Cranelift's panics in their trials. Only one that gets out is shown.
pub fn hide_caught<T>(work: impl FnOnce() -> T) -> T {
    quietly(work).unwrap_or_else(|payload| {
        if let Some((message, trace)) = LATEST.take() {
            eprintln!("{message}");
            if trace.status() == BacktraceStatus::Captured {
                eprintln!("{trace}");
            }
        }
        panic::resume_unwind(payload)
    })
}

/// Only for calls into Cranelift: a panic of our own should stay loud.
pub fn catch<T>(work: impl FnOnce() -> T) -> Result<T> {
    quietly(work).map_err(|payload| {
        let message = payload.downcast_ref::<String>().map(String::as_str).or_else(|| payload.downcast_ref().copied());
        anyhow!("Cranelift gave up: {}", message.and_then(|text| text.lines().next()).unwrap_or("no reason given"))
    })
}
