//! `test verifier`: each `; error:` comment names an error of what it follows, and there is no other.

use crate::input::Unit;
use crate::panics;
use anyhow::{Result, bail};
use clif_fold::cranelift_codegen::settings::FlagsOrIsa;
use clif_fold::cranelift_codegen::verify_function;

pub fn check(unit: &Unit<'_>, machine: FlagsOrIsa<'_>) -> Result<()> {
    let mut errors = panics::catch(|| verify_function(&unit.func, machine))?.err().unwrap_or_default().0;
    for comment in &unit.details.comments {
        let Some(wanted) = comment.text.trim_start_matches([';', ' ']).strip_prefix("error:") else { continue };
        let wanted = wanted.trim();
        match errors.iter().position(|error| error.location == comment.entity && error.message.contains(wanted)) {
            Some(index) => drop(errors.swap_remove(index)),
            None => bail!("the verifier does not say `{wanted}` of {}", comment.entity),
        }
    }
    match errors.first() {
        Some(error) => bail!("unexpected verifier error: {error}"),
        None => Ok(()),
    }
}
