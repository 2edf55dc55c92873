//! The report for programs. Its version is 1, and keys may be added without raising that.

use crate::advice::next_step;
use crate::agreement::Agreement;
use crate::comparison::{Comparison, Measure, Side};
use crate::noise::{Groups, Speedup};
use crate::ratio::median;
use crate::samples::{Samples, sum};
use serde_json::{Value, json};
use std::cmp::Reverse;
use std::collections::BTreeMap;

const REASONS_SHOWN: usize = 5;

pub fn report(comparison: &Comparison<'_>) -> Value {
    let (agreement, explained) = (comparison.agreement(), &comparison.explained);
    let mut report = gains(comparison, Side::Folded);
    report["version"] = 1.into();
    report["cranelift"] = json!(comparison.cranelift);
    report["functions"] = comparison.reference.functions.into();
    report["same"] = json!(agreement.is_same());
    report["agreement"] = agreement.to_string().into();
    if let Agreement::Same { compared, in_part, left_out } = agreement {
        report["lines"] = json!({ "compared": compared, "in_part": in_part, "left_out": left_out });
    }
    report["exit_code"] = json!(comparison.reference.status.code());
    report["rounds"] = comparison.runs[&Side::Stock].len().into();
    report["stock"] = times(comparison, Side::Stock);
    report["ours"] = times(comparison, Side::Folded);
    report["declined"] = reasons(&explained.refusals);
    report["has_passes"] = comparison.has_passes.into();
    report["writes_objects"] = comparison.reference.writes_objects().into();
    report["time"] = match &comparison.samples {
        Ok(samples) => shares(comparison, samples),
        Err(cause) => json!({ "not_sampled": format!("{cause:#}") }),
    };
    report["next_step"] = next_step(comparison).into();
    if comparison.has_profile() {
        report["profiled"] = times(comparison, Side::Profiled);
        report["profile"] = gains(comparison, Side::Profiled);
        report["profile"]["functions"] = json!(explained.matches);
        report["calls"] = explained.calls.as_json();
    }
    if comparison.runs.contains_key(&Side::WithoutHelpers) {
        report["without_helpers"] = times(comparison, Side::WithoutHelpers);
        report["helpers"] = json!({
            "speedup_without": comparison.speedup(Side::WithoutHelpers, Measure::Whole).ratio.median,
            "unmatched": explained.unmatched,
        });
    }
    report
}

fn speedup(speedup: &Speedup) -> Value {
    json!({
        "speedup": speedup.ratio.median,
        "spread": [speedup.ratio.low, speedup.ratio.high],
        "interval": speedup.interval,
        "verdict": speedup.verdict().name(),
    })
}

fn gains(comparison: &Comparison<'_>, side: Side) -> Value {
    let mut gains = speedup(&comparison.speedup(side, Measure::Whole));
    gains["steady"] = json!(comparison.has_steady_state().then(|| speedup(&comparison.speedup(side, Measure::Steady))));
    gains["compile_ratio"] = comparison.compile_ratio(side).median.into();
    for name in comparison.benchmarks() {
        gains["benchmarks"][name] = speedup(&comparison.speedup(side, Measure::Benchmark(name)));
    }
    gains
}

fn times(comparison: &Comparison<'_>, side: Side) -> Value {
    let time = |measure| median(&comparison.times(side, measure));
    let groups = Groups::find(&comparison.times(side, Measure::Whole));
    json!({
        "run_seconds": time(Measure::Whole),
        "compile_seconds": time(Measure::Compiling),
        "steady_seconds": comparison.has_steady_state().then(|| time(Measure::Steady)),
        "groups": groups.map(|groups| groups.0.map(|(runs, seconds)| json!({ "runs": runs, "seconds": seconds }))),
    })
}

fn shares(comparison: &Comparison<'_>, samples: &Samples) -> Value {
    let functions = samples.hottest(&samples.functions).into_iter().map(|(label, share)| {
        let summary = comparison.explained.regions.get(label).map(|region| region.lines.join("\n"));
        json!({ "name": samples.name_of(label), "share": share, "summary": summary })
    });
    let helpers = samples.hottest(&samples.helpers).into_iter();
    let helpers =
        helpers.map(|(helper, share)| json!({ "name": helper.name, "share": share, "imported": helper.is_imported }));
    json!({
        "samples": samples.total(),
        "jit_code": samples.share(sum(&samples.functions)),
        "helpers": samples.share(sum(&samples.helpers)),
        "compiling": samples.share(samples.compiling),
        "elsewhere": samples.share(sum(&samples.elsewhere)),
        "hottest_functions": Value::from_iter(functions),
        "hottest_helpers": Value::from_iter(helpers),
    })
}

/// The commonest first. Reasons that differ only in their numbers count as one.
fn reasons(refusals: &[String]) -> Value {
    let mut counts = BTreeMap::<String, usize>::new();
    for reason in refusals {
        *counts.entry(without_numbers(reason)).or_default() += 1;
    }
    let mut reasons = Vec::from_iter(counts);
    reasons.sort_by_key(|&(_, count)| Reverse(count));
    reasons.into_iter().take(REASONS_SHOWN).map(|(reason, count)| json!({ "count": count, "reason": reason })).collect()
}

/// `v12` becomes `vN`. The width of a type stays.
fn without_numbers(reason: &str) -> String {
    let mut text = String::new();
    for c in reason.chars() {
        let word = text.rsplit(' ').next().unwrap_or_default();
        let is_type = word.starts_with(['i', 'f']) && word[1..].chars().all(|c| c.is_ascii_digit() || c == 'x');
        if !c.is_ascii_digit() || is_type {
            text.push(c);
        } else if !text.ends_with('N') {
            text.push('N');
        }
    }
    text
}
