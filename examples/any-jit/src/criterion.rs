//! Criterion runs each benchmark for a fixed time, so its own estimates are compared, and not the time of its process.

use anyhow::{Context, Result};
use serde_json::Value;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;
use walkdir::WalkDir;

/// Many short rounds tell more than one long one, on a machine whose speed varies.
const BRIEF: [&[&str]; 5] = [
    &["--warm-up-time", "0.05"],
    &["--measurement-time", "0.1"],
    &["--sample-size", "10"],
    &["--nresamples", "1001"],
    &["--noplot"],
];

/// Those of our flags that the user has not given.
pub fn flags(given: &[OsString]) -> Vec<&'static str> {
    let is_given = |flag: &str| given.iter().any(|word| word.to_string_lossy().split('=').next() == Some(flag));
    let clashes = |flag: &str| flag == "--sample-size" && is_given("--quick");
    BRIEF.into_iter().filter(|words| !is_given(words[0]) && !clashes(words[0])).flatten().copied().collect()
}

/// The seconds that one iteration of each benchmark took. `home` is the run's `CRITERION_HOME`.
pub fn estimates(home: &Path) -> Result<BTreeMap<String, f64>> {
    const NANOSECOND: f64 = 1e-9;
    let mut estimates = BTreeMap::new();
    for entry in WalkDir::new(home) {
        let entry = entry?;
        if entry.path().ends_with("new/estimates.json") {
            let read = |name| {
                Ok::<Value, anyhow::Error>(serde_json::from_slice(&std::fs::read(entry.path().with_file_name(name))?)?)
            };
            let (name, time) = (read("benchmark.json")?, read("estimates.json")?);
            let (name, time) = (name["full_id"].as_str(), time["median"]["point_estimate"].as_f64());
            let (name, time) = name.zip(time).with_context(|| format!("{}: no estimate", entry.path().display()))?;
            estimates.insert(name.to_owned(), time * NANOSECOND);
        }
    }
    Ok(estimates)
}
