//! `clif-fold compile`.

use crate::hot_loop::hot_loop;
use crate::input::{Source, TargetSpec};
use crate::listing::Listing;
use crate::selection::{Selection, fold};
use crate::{output, panics};
use anyhow::{Result, bail};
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
    selection: Selection,
    /// Show one unified diff in place of two listings
    #[arg(long)]
    diff: bool,
}

pub fn run(options: &Options) -> Result<()> {
    let source = Source::read(&options.file)?;
    let file = source.parse(
        options.target.as_ref(),
        "set opt_level=speed enable_multi_ret_implicit_sret enable_llvm_abi_extensions",
    )?;
    let (mut text, mut failures) = (String::new(), Vec::new());
    for (isa, section) in file.isas.iter().flat_map(|isa| file.sections.iter().map(move |section| (isa, section))) {
        let mut manager = options.selection.manager(std::slice::from_ref(isa), &section.read_only());
        let inliner = options.selection.inliner(section);
        for unit in &section.units {
            let (folded, _) = fold(&mut manager, inliner.as_ref(), unit, isa)?;
            let (name, triple) = (&unit.func.name, isa.triple().architecture);
            let listings = [(&unit.func, "without"), (&folded, "with")].map(|(func, which)| {
                let compiled = panics::catch(|| Listing::compile(func, &**isa)).flatten();
                compiled.map_err(|cause| {
                    format!("{}: Cranelift cannot lower {name} for {triple} {which} the passes: {cause}", unit.place)
                })
            });
            let [(stock, _), (ours, _)] = match listings {
                [Ok(stock), Ok(ours)] => [stock, ours],
                [Err(failure), _] | [_, Err(failure)] => {
                    failures.push(failure);
                    continue;
                }
            };
            writeln!(text, "; {name} on {triple}: {}", counts([&stock, &ours]))?;
            if let [Some(before), Some(after)] = [&stock, &ours].map(|listing| hot_loop(&listing.0).map(Listing)) {
                writeln!(text, "; its hot loop: {}", counts([&before, &after]))?;
            }
            if options.diff {
                let diff =
                    TextDiff::configure().timeout(std::time::Duration::from_secs(2)).diff_lines(&stock.0, &ours.0);
                writeln!(text, "{}", diff.unified_diff().header("without the passes", "with the passes"))?;
            } else {
                writeln!(text, "; without the passes\n{}\n; with the passes\n{}", stock.0, ours.0)?;
            }
        }
    }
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
