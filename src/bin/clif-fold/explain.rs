//! `opt --explain`: the hottest regions in full, and a line for each other function that may run.

use crate::output;
use clif_fold::{ProfileMatch, RegionSummary, Report};
use serde_json::{Value, json};

const REGIONS_IN_FULL: usize = 10;

struct Entry<'a> {
    /// Its position among all, since names may repeat.
    function: usize,
    name: &'a str,
    has_changed: bool,
    /// Whether it is the hottest of its function.
    is_first: bool,
    region: &'a RegionSummary,
}

/// Each report comes with its function's name.
pub fn print<'a>(reports: impl Iterator<Item = (&'a str, &'a Report)>) {
    let mut regions = Vec::new();
    for (function, (name, report)) in reports.enumerate() {
        let has_changed = report.profile() == Some(ProfileMatch::Changed);
        for (rank, region) in report.regions().iter().enumerate() {
            regions.push(Entry { function, name, has_changed, is_first: rank == 0, region });
        }
    }
    // A function that has changed since it was counted may be the hottest, and its guess says nothing beside counts.
    regions.sort_by(|a, b| {
        b.has_changed.cmp(&a.has_changed).then(b.region.instructions.total_cmp(&a.region.instructions))
    });
    let (hottest, others) = regions.split_at(regions.len().min(REGIONS_IN_FULL));
    // A function that is shown in full keeps all its assumptions.
    let is_owed = |entry: &&Entry<'_>| {
        !entry.region.assumed.is_empty() && hottest.iter().any(|hot| hot.function == entry.function)
    };
    for Entry { name, region, .. } in hottest.iter().chain(others.iter().filter(is_owed)) {
        output::note(format_args!("{name}: {region}"));
    }
    for Entry { name, region, .. } in others.iter().filter(|entry| entry.is_first) {
        let done = region.done.first().map_or("nothing is done", String::as_str);
        let next = region.remedy.iter().chain(&region.left).next().map(|next| format!("; {next}"));
        output::note(format_args!("{name}: {}: {done}{}", region.heading, next.unwrap_or_default()));
    }
}

pub fn to_json(region: &RegionSummary) -> Value {
    let RegionSummary { start, heading, instructions, done, assumed, left, remedy, .. } = region;
    json!({
        "start": start.to_string(),
        "heading": heading,
        "instructions": instructions,
        "done": done,
        "assumed": assumed,
        "left": left,
        "remedy": remedy,
    })
}
