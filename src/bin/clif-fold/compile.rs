//! `clif-fold compile`.

use crate::hot_loop::hot_loop;
use crate::input::{LENIENT_SETTINGS, Source, TargetSpec};
use crate::listing::Listing;
use crate::lowered_counts::LoweredCounts;
use crate::profile::Matches;
use crate::selection::{Selection, fold, note_unmatched};
use crate::{lowered_counts, output, panics};
use anyhow::{Result, bail};
use clif_fold::ProfileMatch;
use similar::TextDiff;
use std::fmt::Write;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Options {
    /// A CLIF file; `-` is standard input
    file: PathBuf,
    /// `native`, or a target line such as 'x86_64 has_avx2' [default: each of the file's targets, else native]
    #[arg(long)]
    target: Option<TargetSpec>,
    #[command(flatten)]
    pub selection: Selection,
    /// Show one unified diff in place of two listings
    #[arg(long)]
    diff: bool,
}

pub fn run(options: &Options) -> Result<()> {
    let source = Source::read(&options.file)?;
    let file = source.parse(options.target.as_ref(), LENIENT_SETTINGS)?;
    let (mut text, mut failures, mut matches) = (String::new(), Vec::new(), Matches::default());
    for (isa, section) in file.isas.iter().flat_map(|isa| file.sections.iter().map(move |section| (isa, section))) {
        let new_manager = || {
            let manager = options.selection.manager(std::slice::from_ref(isa), section);
            manager.map(|manager| manager.explain(options.selection.profile.is_some()))
        };
        let mut manager = new_manager()?;
        // It changes nothing, and so reports the counts of the input.
        let mut idle = new_manager()?.rewrite_limit(0);
        let inliner = options.selection.inliner(section);
        for unit in &section.units {
            let (folded, report) = fold(&mut manager, inliner.as_ref(), unit, isa)?;
            matches.add(unit, &report);
            let (name, triple) = (&unit.func.name, isa.triple().architecture);
            let listings = [(&unit.func, "without"), (&folded, "with")].map(|(func, which)| {
                let compiled = panics::catch(|| Listing::compile(func, &**isa)).flatten();
                compiled.map_err(|cause| {
                    format!("{}: Cranelift cannot lower {name} for {triple} {which} the passes: {cause}", unit.place)
                })
            });
            let [(stock, stock_context), (ours, our_context)] = match listings {
                [Ok(stock), Ok(ours)] => [stock, ours],
                [Err(failure), _] | [_, Err(failure)] => {
                    failures.push(failure);
                    continue;
                }
            };
            writeln!(text, "; {name} on {triple}: {}", counts([&stock, &ours]))?;
            let mut block_counts = <[LoweredCounts; 2]>::default();
            if report.profile() == Some(ProfileMatch::Counted) {
                let (_, of_input) = fold(&mut idle, None, unit, isa)?;
                block_counts = [
                    lowered_counts::of_listing(&stock.0, &stock_context.func, of_input.counts()),
                    lowered_counts::of_listing(&ours.0, &our_context.func, report.counts()),
                ];
            }
            if let (Some(calls), Some(hottest)) = (block_counts[0].counts.first(), block_counts[0].counts.iter().max())
            {
                writeln!(text, "; its profile: {calls} calls, and a count of {hottest} in its hottest block")?;
            }
            let sides = [(&stock.0, &block_counts[0]), (&ours.0, &block_counts[1])];
            if let [Some(before), Some(after)] =
                sides.map(|(listing, lowered)| hot_loop(listing, &lowered.counts).map(Listing))
            {
                writeln!(text, "; its hot loop: {}", counts([&before, &after]))?;
            }
            let [stock, ours] = sides.map(|(listing, counts)| lowered_counts::annotate(listing, counts));
            if options.diff {
                let diff = TextDiff::configure().timeout(std::time::Duration::from_secs(2)).diff_lines(&stock, &ours);
                writeln!(text, "{}", diff.unified_diff().header("without the passes", "with the passes"))?;
            } else {
                writeln!(text, "; without the passes\n{stock}\n; with the passes\n{ours}")?;
            }
        }
    }
    matches.print(false);
    options.selection.note_unmatched_helpers();
    note_unmatched(&source.name, file.helpers());
    output::print(text)?;
    if !failures.is_empty() {
        bail!(failures.join("\n"));
    }
    Ok(())
}

fn counts(listings: [&Listing; 2]) -> String {
    let ([old, new], [old_moves, new_moves]) = (listings.map(Listing::instructions), listings.map(Listing::crossings));
    format!("{old} -> {new} instructions, {old_moves} -> {new_moves} cross-bank moves")
}
