//! What the runs add up to.

use crate::profiling::describe_matches;
use crate::ratio::{Ratio, median};
use crate::run::Run;
use serde_json::json;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

const REASONS_SHOWN: usize = 5;

/// In the order of the table. With a helpers file, the last two have it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Side {
    Stock,
    WithoutHelpers,
    Folded,
    Profiled,
}

pub struct Comparison {
    pub cranelift: String,
    /// The untimed runs: without the passes, with remarks, and with counters.
    pub reference: Run,
    pub explained: Run,
    pub training: Option<Run>,
    /// The timed runs.
    pub runs: BTreeMap<Side, Vec<Run>>,
}

pub enum Agreement {
    /// Apart from this many lines, which vary without the passes too.
    Same {
        varying_lines: usize,
    },
    Differs(String),
}

impl Agreement {
    pub fn is_same(&self) -> bool {
        matches!(self, Self::Same { .. })
    }
}

impl std::fmt::Display for Agreement {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Same { varying_lines: 0 } => f.write_str("the output agrees"),
            Self::Same { varying_lines } => {
                write!(f, "the output agrees, apart from {varying_lines} lines that vary without the passes too")
            }
            Self::Differs(how) => write!(f, "the output DIFFERS: {how}"),
        }
    }
}

fn lines(run: &Run) -> Vec<&[u8]> {
    run.stdout.split_inclusive(|&byte| byte == b'\n').collect()
}

impl Comparison {
    pub fn agreement(&self) -> Agreement {
        let Some(without_helpers) = self.runs.get(&Side::WithoutHelpers) else {
            return self.agreement_of(self.folded_runs());
        };
        match (self.agreement_of(without_helpers), self.agreement_of(self.folded_runs())) {
            (Agreement::Same { .. }, Agreement::Differs(how)) => {
                Agreement::Differs(format!("only with the helpers file, so check its promises and fast paths; {how}"))
            }
            (Agreement::Same { .. }, same) => same,
            (differs, _) => differs,
        }
    }

    fn folded_runs(&self) -> impl Iterator<Item = &Run> {
        self.runs.range(Side::Folded..).flat_map(|(_, runs)| runs).chain([&self.explained]).chain(&self.training)
    }

    fn agreement_of<'a>(&self, runs: impl IntoIterator<Item = &'a Run>) -> Agreement {
        let (reference, expected) = (&self.reference, lines(&self.reference));
        let stock: Vec<Vec<&[u8]>> = self.runs[&Side::Stock].iter().map(lines).collect();
        let varies = |index: usize| stock.iter().any(|lines| lines.get(index) != expected.get(index));
        for run in runs {
            if run.status != reference.status {
                let (ours, theirs) = (run.status, reference.status);
                return Agreement::Differs(format!("it ends with {ours}, not {theirs}{}", run.last_words()));
            }
            let found = lines(run);
            let mut indices = 0..found.len().max(expected.len());
            if let Some(index) = indices.find(|&index| found.get(index) != expected.get(index) && !varies(index)) {
                return Agreement::Differs(format!("first on line {}", index + 1));
            }
        }
        Agreement::Same { varying_lines: (0..expected.len()).filter(|&index| varies(index)).count() }
    }

    fn has(&self, side: Side) -> bool {
        self.runs.contains_key(&side)
    }

    fn run_times(&self, side: Side) -> Vec<f64> {
        self.runs[&side].iter().map(|run| run.seconds).collect()
    }

    fn compile_times(&self, side: Side) -> Vec<f64> {
        self.runs[&side].iter().map(|run| run.compile_seconds).collect()
    }

    fn speedup(&self, side: Side) -> Ratio {
        Ratio::of(&self.run_times(Side::Stock), &self.run_times(side))
    }

    fn compile_ratio(&self, side: Side) -> Ratio {
        Ratio::of(&self.compile_times(side), &self.compile_times(Side::Stock))
    }

    fn heading(&self, side: Side) -> &'static str {
        match side {
            Side::Stock => "stock",
            Side::Folded if self.has(Side::WithoutHelpers) => "and the helpers",
            Side::WithoutHelpers | Side::Folded => "with the passes",
            Side::Profiled => "and the profile",
        }
    }

    /// The commonest first. Reasons that differ only in their numbers count as one.
    fn reasons(&self) -> Vec<(usize, String)> {
        let mut counts = BTreeMap::<String, usize>::new();
        for reason in &self.explained.refusals {
            *counts.entry(without_numbers(reason)).or_default() += 1;
        }
        let mut reasons: Vec<(usize, String)> = counts.into_iter().map(|(reason, count)| (count, reason)).collect();
        reasons.sort_by_key(|&(count, _)| Reverse(count));
        reasons.truncate(REASONS_SHOWN);
        reasons
    }

    pub fn as_json(&self) -> String {
        let side = |side: Side| json!({ "run_seconds": median(&self.run_times(side)), "compile_seconds": median(&self.compile_times(side)) });
        let reasons = self.reasons().into_iter().map(|(count, reason)| json!({ "count": count, "reason": reason }));
        let (speedup, agreement) = (self.speedup(Side::Folded), self.agreement());
        let mut report = json!({
            "version": 1,
            "cranelift": self.cranelift,
            "functions": self.reference.functions,
            "same": agreement.is_same(),
            "agreement": agreement.to_string(),
            "exit_code": self.reference.status.code(),
            "speedup": speedup.median,
            "spread": [speedup.low, speedup.high],
            "compile_ratio": self.compile_ratio(Side::Folded).median,
            "rounds": self.runs[&Side::Stock].len(),
            "stock": side(Side::Stock),
            "ours": side(Side::Folded),
            "declined": reasons.collect::<Vec<_>>(),
        });
        if self.has(Side::Profiled) {
            let speedup = self.speedup(Side::Profiled);
            report["profiled"] = side(Side::Profiled);
            report["profile"] = json!({
                "speedup": speedup.median,
                "spread": [speedup.low, speedup.high],
                "compile_ratio": self.compile_ratio(Side::Profiled).median,
                "functions": self.explained.matches,
            });
            report["calls"] = self.explained.calls.as_json();
        }
        if self.has(Side::WithoutHelpers) {
            report["without_helpers"] = side(Side::WithoutHelpers);
            report["helpers"] = json!({
                "speedup_without": self.speedup(Side::WithoutHelpers).median,
                "unmatched": self.explained.unmatched,
            });
        }
        report.to_string()
    }

    pub fn as_table(&self) -> String {
        let row = |name: &str, times: fn(&Self, Side) -> Vec<f64>| {
            let cell = |&side: &Side| format!("{:>18.2?}", Duration::from_secs_f64(median(&times(self, side))));
            format!("{name:<14}{}", String::from_iter(self.runs.keys().map(cell)))
        };
        let headings = self.runs.keys().map(|&side| format!("{:>18}", self.heading(side)));
        let stock = &self.reference;
        let mut lines = vec![
            format!("{} functions, on Cranelift {}\n", stock.functions, self.cranelift),
            format!("{:<14}{}", "", String::from_iter(headings)),
            row("run time", Self::run_times),
            row("compile time", Self::compile_times),
            String::new(),
        ];
        let reasons = self.reasons();
        if !reasons.is_empty() {
            lines.push("The commonest reasons for declining:".to_owned());
            lines.extend(reasons.iter().map(|(count, reason)| format!("{count:>6}  {reason}")));
            lines.push(String::new());
        }
        if !self.explained.calls.is_empty() {
            lines.push(format!("{}\n", self.explained.calls));
        }
        if !stock.status.success() {
            lines.push(format!("without the passes, the program ends with {}{}", stock.status, stock.last_words()));
        }
        for symbol in self.explained.unmatched.iter().flatten() {
            lines.push(format!("no function imports the helper %{symbol}"));
        }
        if self.has(Side::WithoutHelpers) {
            lines.push(format!("without the helpers file, speed-up {}", self.speedup(Side::WithoutHelpers)));
        }
        lines.push(format!("compile time {}", self.compile_ratio(Side::Folded)));
        lines.push(format!("{}; speed-up {}, compiling included", self.agreement(), self.speedup(Side::Folded)));
        if self.has(Side::Profiled) {
            lines.push(describe_matches(&self.explained.matches));
            let (speedup, cost) = (self.speedup(Side::Profiled), self.compile_ratio(Side::Profiled));
            lines.push(format!("with the profile, compile time {cost}; speed-up {speedup}, compiling included"));
        }
        lines.join("\n")
    }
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
