//! The one thing that a user could try next on a region. `tests/remedies.rs` follows each.

use super::Context;
use super::survey::{Arm, Callee, Calls, Remains};
use crate::{Pass, ProfileMatch};

/// What the notes say of a region.
pub(super) struct Signs {
    pub has_guesses: bool,
    pub is_triaged: bool,
    pub is_refused: bool,
}

pub(super) fn choose(remains: &Remains, signs: &Signs, context: &Context<'_>) -> Option<String> {
    match context.profile {
        _ if signs.is_refused => return None,
        Some(ProfileMatch::Changed) => return Some("train the profile again: this function has changed".to_owned()),
        Some(ProfileMatch::Unknown) => return Some("train the profile again: it lacks this function".to_owned()),
        _ => {}
    }
    let is_counted = context.profile.is_some();
    if let Some(remedy) = remains.calls.iter().find_map(|calls| for_calls(calls, context)) {
        Some(remedy)
    } else if signs.has_guesses && !is_counted {
        Some("if an assumption is wrong, use a profile".to_owned())
    } else if signs.is_triaged {
        Some("`everywhere` runs the passes all the same, though they promise little".to_owned())
    } else {
        None
    }
}

fn for_calls(calls: &Calls, context: &Context<'_>) -> Option<String> {
    let (name, is_counted, is_inlining) = (&calls.name, context.profile.is_some(), context.is_inlining);
    let runs = |pass: Pass| context.passes.iter().any(|report| report.name == pass.name());
    if let Some(arm) = calls.arm {
        return Some(match arm {
            Arm::Written(block) => format!("if the call of {name} is rare, mark {block} cold or use a profile"),
            Arm::New => format!("if the call of {name} is rare, use a profile"),
        });
    }
    match calls.callee {
        Callee::Library => Some(format!("turn on the processor's features, so that {name} is an instruction")),
        Callee::Own if !is_inlining => Some(format!("if {name} is small and called often, turn on inlining")),
        Callee::Helper | Callee::Unnamed if !runs(Pass::Helpers) => None,
        Callee::Helper => Some(format!("give {name} a fast path or its effects, in a helpers file")),
        Callee::Unnamed => Some(format!("give the callee at {name} a symbol, so that a helpers file can describe it")),
        Callee::Indirect if runs(Pass::Calls) && (!is_counted || !is_inlining) => {
            let lacking = match (is_counted, is_inlining) {
                (true, _) => "inlining",
                (_, true) => "a profile",
                _ => "a profile and inlining",
            };
            Some(format!("if the call usually reaches one function of the module, use {lacking}"))
        }
        _ => None,
    }
}
