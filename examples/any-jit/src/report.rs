//! The report for people: did it help, where does the time go, and what next?

use crate::advice::next_step;
use crate::comparison::{Comparison, Measure, Side};
use crate::noise::{DOUBT, Groups};
use crate::profiling::describe_matches;
use crate::ratio::median;
use crate::samples::{Samples, sum};
use std::time::Duration;

/// A function with this share of the time gets all that the passes say of it.
const EXPLAINED_SHARE: f64 = 0.05;
const NAMED_ELSEWHERE: usize = 3;
const GROUPS_SHOWN: usize = 4;
/// Among so many, a false verdict is likely enough to warn of.
const MANY_BENCHMARKS: usize = 5;

pub fn report(comparison: &Comparison<'_>) -> String {
    let (functions, rounds) = (comparison.reference.functions, comparison.runs[&Side::Stock].len());
    let mut lines = vec![format!("Cranelift {}; functions: {functions}; rounds: {rounds}", comparison.cranelift)];
    lines.push("\nDid it help?".to_owned());
    lines.extend(table(comparison).into_iter().chain(verdicts(comparison)).chain(caveats(comparison)).map(indented));
    match &comparison.samples {
        Ok(samples) => {
            lines.push(format!("\nWhere does the time go, with the passes? ({} samples)", samples.total()));
            lines.extend(shares(comparison, samples));
        }
        Err(cause) => lines.push(format!("\nWhere the time goes is not known: {cause:#}")),
    }
    if !comparison.explained.calls.is_empty() {
        lines.push(format!("\n{}", comparison.explained.calls));
    }
    lines.push(format!("\nWhat next?\n  {}", next_step(comparison)));
    lines.join("\n")
}

fn indented(line: String) -> String {
    if line.is_empty() { line } else { format!("  {line}") }
}

fn table(comparison: &Comparison<'_>) -> Vec<String> {
    let benchmarks = comparison.benchmarks();
    let mut rows = Vec::from_iter(benchmarks.iter().map(|&name| (name, Measure::Benchmark(name))));
    if benchmarks.is_empty() {
        rows.push(("whole run", Measure::Whole));
        rows.extend(comparison.has_steady_state().then_some(("steady state", Measure::Steady)));
    }
    rows.push(("compiling", Measure::Compiling));
    let width = rows.iter().map(|(name, _)| name.len()).max().unwrap_or_default();
    let sides = || comparison.runs.keys().copied();
    let headings = String::from_iter(sides().map(|side| format!("{:>17}", comparison.heading(side))));
    let mut lines = vec![format!("{:width$}{headings}", "")];
    for (name, measure) in rows {
        let cell = |side| format!("{:>17.2?}", Duration::from_secs_f64(median(&comparison.times(side, measure))));
        let mut line = format!("{name:width$}{}", String::from_iter(sides().map(cell)));
        if let (Measure::Benchmark(_), Some(last)) = (measure, sides().next_back()) {
            line += &format!("   {}", comparison.speedup(last, measure));
        }
        lines.push(line);
    }
    lines
}

fn verdicts(comparison: &Comparison<'_>) -> Vec<String> {
    let mut lines = Vec::new();
    for &side in comparison.runs.keys().skip(1) {
        lines.extend([String::new(), comparison.heading(side).to_owned()]);
        let is_criterion = comparison.is_criterion();
        let whole = if is_criterion { "geometric mean" } else { "whole run" };
        lines.push(format!("  {whole:14} {}", comparison.speedup(side, Measure::Whole)));
        if comparison.has_steady_state() && !is_criterion {
            lines.push(format!("  steady state   {}", comparison.speedup(side, Measure::Steady)));
        }
        lines.push(format!("  compiling      takes {:.2}x as long", comparison.compile_ratio(side).median));
    }
    lines.extend([String::new(), comparison.agreement().to_string()]);
    lines
}

fn caveats(comparison: &Comparison<'_>) -> Vec<String> {
    let (stock, mut lines) = (&comparison.reference, Vec::new());
    if !stock.status.success() {
        lines.push(format!("without the passes, the program ends with {}{}", stock.status, stock.last_words()));
    }
    let benchmarks = comparison.benchmarks();
    let mut measures = Vec::from_iter(benchmarks.iter().map(|&name| (format!(" of {name}"), Measure::Benchmark(name))));
    if benchmarks.is_empty() {
        measures.push((String::new(), Measure::Whole));
    }
    let mut split = Vec::new();
    for (name, measure) in measures {
        for &side in comparison.runs.keys() {
            if let Some(groups) = Groups::find(&comparison.times(side, measure)) {
                split.push(format!("the runs{name} under `{}` fall into {groups}", comparison.heading(side)));
            }
        }
    }
    if !split.is_empty() {
        let others = split.len().saturating_sub(GROUPS_SHOWN);
        lines.extend(split.into_iter().take(GROUPS_SHOWN));
        lines.extend((others > 0).then(|| format!("and so do {others} more")));
        lines.push("so alignment or the machine's state decides much, and one median hides that".to_owned());
    }
    if benchmarks.len() >= MANY_BENCHMARKS {
        lines.push(format!(
            "up to one benchmark in {:.0} is called faster or slower by chance; run it again alone",
            1.0 / DOUBT
        ));
    }
    if comparison.benchmarks_compile() {
        lines.push("much of the process is compiling; if the timed loops do that, their times include it".to_owned());
    } else if !comparison.has_steady_state() {
        lines.push(
            "it seems to compile while other threads or processes work, so its steady state cannot be timed apart"
                .to_owned(),
        );
    }
    if let Some(later) = comparison.functions_despite_cache() {
        let first = stock.functions;
        lines
            .push(format!("later runs compile {later} functions of the first's {first}: the others were NOT COMPARED"));
    }
    if comparison.runs.values().flatten().any(|run| run.is_cut_short) {
        lines.push("it leaves a process behind, whose later output was NOT COMPARED, or may seem to differ".to_owned());
    }
    if stock.writes_objects() {
        lines.push(
            "this is the compiler's run: its objects are NOT TIMED OR CHECKED, unless it runs them itself".to_owned(),
        );
    }
    if comparison.arguments.bench.is_some() && benchmarks.is_empty() {
        lines.push(
            "this times the benchmark's process, which says nothing if its harness runs for a fixed time".to_owned(),
        );
    }
    if comparison.has_passes {
        lines.push("the project depends on clif-fold, so `stock` has whichever passes it runs itself".to_owned());
    }
    for symbol in comparison.explained.unmatched.iter().flatten() {
        lines.push(format!("no function imports the helper %{symbol}"));
    }
    if comparison.has_profile() {
        lines.push(describe_matches(&comparison.explained.matches));
    }
    lines
}

fn shares(comparison: &Comparison<'_>, samples: &Samples) -> Vec<String> {
    let part = |count, name| format!("  {:3.0}%  {name}", 100.0 * samples.share(count));
    let item = |share: f64, name: &str| format!("        {:3.0}%  {name:.100}", 100.0 * share);
    let mut lines = vec![part(sum(&samples.functions), "the JIT's code")];
    for (label, share) in samples.hottest(&samples.functions) {
        let summary = comparison.explained.regions.get(label).map_or(&[][..], |region| &region.lines);
        let (heading, details) = summary.split_first().unzip();
        let heading = heading.map(|heading| format!(": {heading}")).unwrap_or_default();
        lines.push(item(share, &samples.name_of(label)) + &heading);
        let details = details.filter(|_| share >= EXPLAINED_SHARE).unwrap_or_default();
        lines.extend(details.iter().map(|line| format!("{:12}{line}", "")));
    }
    lines.push(part(sum(&samples.helpers), "the helpers that it calls"));
    for (helper, share) in samples.hottest(&samples.helpers) {
        lines.push(item(share, &format!("{}{}", if helper.is_imported { "%" } else { "" }, helper.name)));
    }
    lines.push(part(samples.compiling, "compiling"));
    lines.push(part(sum(&samples.elsewhere), "the rest of the program, which no pass can change"));
    lines.extend(
        samples.hottest(&samples.elsewhere).into_iter().take(NAMED_ELSEWHERE).map(|(name, share)| item(share, name)),
    );
    lines
}
