//! `clif-fold opt`.

use crate::input::{Source, TargetSpec, is_run_line};
use crate::output;
use crate::selection::{Selection, fold};
use anyhow::Result;
use clif_fold::Report;
use serde_json::{Value, json};
use std::fmt::Write;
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
    selection: Selection,
    /// Verify after each pass, and name the one at fault
    #[arg(long)]
    verify_each: bool,
    /// Print rewrites and time for each pass on standard error
    #[arg(long)]
    stats: bool,
    /// Say on standard error what was done to each web or chain, or why not
    #[arg(long)]
    explain: bool,
    /// Print the report as JSON on standard output, in place of the CLIF
    #[arg(long)]
    json: bool,
    /// Write the CLIF here, whole or not at all
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
}

pub fn run(options: &Options) -> Result<()> {
    let (mut text, mut reports, mut last_header) = (String::new(), Vec::new(), None);
    for path in &options.files {
        let source = Source::read(path)?;
        let file = source.parse(options.target.as_ref(), "")?;
        let manager = options.selection.manager(&file.isas, &file.read_only());
        let mut manager = manager.explain(options.explain).verify_each(options.verify_each);
        // Files with the same header join into one valid file.
        let is_new = last_header.as_ref() != Some(&file.header.lines);
        let lines =
            file.header.lines.iter().filter(|_| is_new).cloned().chain(file.data.iter().map(ToString::to_string));
        let preamble: String = lines.map(|line| line + "\n").collect();
        let mut pieces = Vec::from_iter((!preamble.is_empty()).then_some(preamble));
        for unit in &file.units {
            let (func, report) = fold(&mut manager, unit, &file.isas[0])?;
            let runs = unit.details.comments.iter().filter(|comment| is_run_line(comment.text));
            pieces.push(runs.fold(output::clif(&func), |text, comment| text + comment.text + "\n"));
            reports.push((source.name.clone(), func.name.to_string(), report));
        }
        for piece in pieces {
            write!(text, "{}{piece}", if text.is_empty() { "" } else { "\n" })?;
        }
        last_header = Some(file.header.lines);
    }

    match options.output.as_deref().filter(|path| path.as_os_str() != "-") {
        Some(path) => output::write_file(path, &text)?,
        None if options.json => {}
        None => output::print(&text)?,
    }
    if options.json {
        let functions: Vec<Value> = reports.iter().map(|(file, name, report)| to_json(file, name, report)).collect();
        return output::print(format_args!("{:#}\n", json!({ "version": JSON_VERSION, "functions": functions })));
    }
    for (_, name, report) in &reports {
        report.remarks().iter().for_each(|remark| output::note(format_args!("{name}: {remark}")));
        if options.stats {
            output::note(format_args!("{name}\n{report}"));
        }
    }
    Ok(())
}

fn to_json(file: &str, name: &str, report: &Report) -> Value {
    let passes = report.passes().iter().map(|pass| {
        json!({ "name": pass.name, "rewrites": pass.rewrites, "seconds": pass.time.as_secs_f64(), "reached_limit": pass.reached_limit })
    });
    let remarks = report
        .remarks()
        .iter()
        .map(|remark| json!({ "pass": remark.pass, "applied": remark.applied, "text": remark.text }));
    json!({
        "file": file,
        "name": name,
        "changed": report.changed(),
        "passes": Value::from_iter(passes),
        "rules": Value::from_iter(report.rules().filter(|&(_, count)| count > 0)),
        "remarks": Value::from_iter(remarks),
    })
}
