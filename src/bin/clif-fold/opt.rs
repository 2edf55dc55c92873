//! `clif-fold opt`.

use crate::call_table::CallTable;
use crate::input::{END_OF_SECTION, File, Source, TargetSpec, is_run_line};
use crate::profile::Matches;
use crate::selection::{Selection, fold, note_unmatched};
use crate::{explain, output, printer};
use anyhow::{Context, Result};
use clif_fold::Report;
use serde_json::{Value, json};
use std::fmt::Display;
use std::path::PathBuf;

/// The `version` of the JSON report. Fields may be added without raising it.
const JSON_VERSION: u32 = 1;

#[derive(clap::Args)]
pub struct Options {
    /// CLIF files; `-` is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// `native`, or a target line such as 'x86_64 has_avx2' [default: the file's targets, else native]
    #[arg(long)]
    target: Option<TargetSpec>,
    #[command(flatten)]
    pub selection: Selection,
    /// Verify after each pass, and name the one at fault
    #[arg(long)]
    verify_each: bool,
    /// Print rewrites and time for each pass on standard error
    #[arg(long)]
    stats: bool,
    /// Say on standard error what became of the hottest regions, and what to try next
    #[arg(long)]
    explain: bool,
    /// The same, and then all that each pass did or declined
    #[arg(long)]
    explain_all: bool,
    /// Print the report as JSON on standard output, in place of the CLIF
    #[arg(long)]
    json: bool,
    /// Write the CLIF here, whole or not at all
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
}

pub fn run(options: &Options) -> Result<()> {
    let sources = options.files.iter().map(|path| Source::read(path)).collect::<Result<Vec<_>>>()?;
    let files = sources.iter().map(|source| source.parse(options.target.as_ref(), "")).collect::<Result<Vec<_>>>()?;
    let writes_clif = !options.json || options.output.is_some();
    let explains = options.explain || options.explain_all;
    let header = shared_header(&files);
    let mut pieces = Vec::from_iter((!header.is_empty()).then(|| lines(&header)));
    let (mut reports, mut matches) = (Vec::new(), Matches::default());
    let lists_calls = options.selection.profile.is_some() && (explains || options.stats || options.json);
    let has_data = files.iter().flat_map(|file| &file.sections).any(|section| !section.data.is_empty());
    for (source, file) in sources.iter().zip(&files) {
        if file.header.lines != header && writes_clif {
            output::note(format_args!("{}: the header lines that other inputs lack become comments", source.name));
            let own = file.header.lines.iter().filter(|line| !header.contains(line));
            pieces.push(lines(own.map(|line| format!(";; {line}"))));
        }
        for section in &file.sections {
            if has_data && !reports.is_empty() {
                pieces.push(lines([END_OF_SECTION]));
            }
            if !section.data.is_empty() {
                pieces.push(lines(&section.data));
            }
            let manager = options.selection.manager(&file.isas, section)?;
            let mut manager = manager.explain(explains || lists_calls).verify_each(options.verify_each);
            let inliner = options.selection.inliner(section);
            for unit in &section.units {
                let (func, report) = fold(&mut manager, inliner.as_ref(), unit, &file.isas[0])?;
                if writes_clif {
                    let comments = unit.details.comments.iter().map(|comment| comment.text);
                    let clif = printer::faithful_clif(&func).with_context(|| unit.place.clone())?;
                    pieces.push(clif + &lines(comments.filter(|comment| is_run_line(comment))));
                }
                matches.add(unit, &report);
                reports.push((source.name.clone(), func.name.to_string(), report));
            }
        }
    }
    let (text, calls) = (pieces.join("\n"), call_table(&reports));
    options.selection.note_unmatched_helpers();
    for (source, file) in sources.iter().zip(&files) {
        note_unmatched(&source.name, file.helpers());
    }

    match options.output.as_deref().filter(|path| path.as_os_str() != "-") {
        Some(path) => output::write_file(path, &text)?,
        None if options.json => {}
        None => output::print(&text)?,
    }
    if options.json {
        let functions: Vec<Value> =
            reports.iter().map(|(file, name, report)| to_json(file, name, report, explains)).collect();
        let mut report = json!({ "version": JSON_VERSION, "functions": functions });
        if options.selection.profile.is_some() {
            report["profile"] = Value::from_iter(matches.totals());
            report["calls"] = calls.as_json();
        }
        return output::print(format_args!("{report:#}\n"));
    }
    if explains {
        explain::print(reports.iter().map(|(_, name, report)| (name.as_str(), report)));
    }
    for (_, name, report) in &reports {
        if options.explain_all {
            report.remarks().iter().for_each(|remark| output::note(format_args!("{name}: {remark}")));
        }
        if let (Some(_), Some((pass, rule))) = (options.selection.rewrite_limit, report.last_step()) {
            output::note(format_args!("{name}: step {} is {rule}, in {pass}", report.steps()));
        }
        if options.stats {
            output::note(format_args!("{name}\n{report}"));
        }
    }
    matches.print(options.stats || explains);
    if !calls.is_empty() {
        output::note(calls);
    }
    Ok(())
}

/// Each report comes with its file and its function's name.
fn call_table(reports: &[(String, String, Report)]) -> CallTable {
    let mut table = CallTable::default();
    for (_, name, report) in reports {
        for site in report.calls() {
            table.add(&site.callee, format!("{} of {name}", site.block), site.count);
        }
    }
    table
}

fn lines(lines: impl IntoIterator<Item = impl Display>) -> String {
    lines.into_iter().map(|line| format!("{line}\n")).collect()
}

/// The lines that every file's header has. A file can have only one header, before its first function.
fn shared_header(files: &[File<'_>]) -> Vec<String> {
    let mut shared = files[0].header.lines.clone();
    shared.retain(|line| files.iter().all(|file| file.header.lines.contains(line)));
    // The parser refuses a `set` line after the last target.
    if let Some(last_target) = shared.iter().rposition(|line| line.starts_with("target")) {
        let after = shared.split_off(last_target);
        shared.extend(after.into_iter().filter(|line| !line.starts_with("set")));
    }
    shared
}

fn to_json(file: &str, name: &str, report: &Report, explains: bool) -> Value {
    let passes = report.passes().iter().map(|pass| {
        json!({ "name": pass.name, "rewrites": pass.rewrites, "seconds": pass.time.as_secs_f64(), "reached_limit": pass.reached_limit })
    });
    let remarks = if explains { report.remarks() } else { &[] };
    let remarks =
        remarks.iter().map(|remark| json!({ "pass": remark.pass, "applied": remark.applied, "text": remark.text }));
    let mut function = json!({
        "file": file,
        "name": name,
        "changed": report.changed(),
        "passes": Value::from_iter(passes),
        "rules": Value::from_iter(report.rules().filter(|&(_, count)| count > 0)),
        "remarks": Value::from_iter(remarks),
    });
    if explains {
        function["regions"] = report.regions().iter().map(explain::to_json).collect();
    }
    if let Some(found) = report.profile() {
        function["profile"] = found.name().into();
    }
    function
}
