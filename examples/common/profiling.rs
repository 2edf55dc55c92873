//! What `try` and `compare` ask and say of a profile.

use std::collections::BTreeMap;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct ProfileFlags {
    /// Train in one run, and time the passes with that profile too
    #[arg(long)]
    profile: bool,
    /// The same, and keep the profile in FILE
    #[arg(long, value_name = "FILE")]
    pub save_profile: Option<PathBuf>,
    /// Time the passes with this profile too, in place of training
    #[arg(long, value_name = "FILE", conflicts_with = "save_profile")]
    pub use_profile: Option<PathBuf>,
}

impl ProfileFlags {
    pub fn trains(&self) -> bool {
        self.use_profile.is_none() && (self.profile || self.save_profile.is_some())
    }
}

/// How many functions the profile had counts for, and so on.
pub fn describe_matches(matches: &BTreeMap<impl AsRef<str>, usize>) -> String {
    let parts = matches.iter().map(|(found, count)| format!("{count} {}", found.as_ref().replace('_', " ")));
    format!("functions by the profile: {}", Vec::from_iter(parts).join(", "))
}
