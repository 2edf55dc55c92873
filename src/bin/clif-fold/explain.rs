//! `opt --explain`: the hottest regions in full, and a line for each other function that may run.

use crate::output;
use clif_fold::{ProfileMatch, RegionSummary, Report};
use serde_json::{Value, json};

const REGIONS_IN_FULL: usize = 10;

/// Each report comes with its function's name.
pub fn print<'a>(reports: impl Iterator<Item = (&'a str, &'a Report)>) {
    let (mut regions, mut rest) = (Vec::new(), Vec::new());
    for (name, report) in reports {
        // A function that has changed since it was counted may be the hottest, and its guess says nothing beside counts.
        let list = if report.profile() == Some(ProfileMatch::Changed) { &mut regions } else { &mut rest };
        list.extend(report.regions().iter().enumerate().map(|(rank, region)| (name, rank, region)));
    }
    for list in [&mut regions, &mut rest] {
        list.sort_by(|(.., a), (.., b)| b.instructions.total_cmp(&a.instructions));
    }
    regions.append(&mut rest);
    let (hottest, others) = regions.split_at(regions.len().min(REGIONS_IN_FULL));
    for (name, _, region) in hottest {
        output::note(format_args!("{name}: {region}"));
    }
    for (name, _, region) in others.iter().filter(|(_, rank, _)| *rank == 0) {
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
