//! Writing results.

use crate::whole_file;
use anyhow::{Context, Result};
use std::fmt::Display;
use std::io::{self, ErrorKind, Write};
use std::path::Path;

/// A reader that has seen enough and closed the pipe is no error.
pub fn print(text: impl Display) -> Result<()> {
    let mut out = io::stdout().lock();
    match write!(out, "{text}").and_then(|()| out.flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error).context("cannot write to standard output"),
        _ => Ok(()),
    }
}

/// A line on standard error, which has nowhere to report its own failure.
pub fn note(text: impl Display) {
    _ = writeln!(io::stderr(), "{text}");
}

/// Replaces the file whole or not at all.
pub fn write_file(path: &Path, text: &str) -> Result<()> {
    whole_file::write(path, text).with_context(|| format!("{}: cannot write", path.display()))
}
