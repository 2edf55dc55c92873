//! What the runs add up to.

use crate::profiling::describe_matches;
use crate::ratio::{Ratio, median};
use crate::run::Run;
use serde_json::json;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

const REASONS_SHOWN: usize = 5;

/// The sides, in the order of [`Comparison::runs`].
const STOCK: usize = 0;
const FOLDED: usize = 1;
const PROFILED: usize = 2;
const HEADINGS: [&str; 3] = ["stock", "with the passes", "and the profile"];

pub struct Comparison {
    pub cranelift: String,
    /// The untimed runs: without the passes, with remarks, and with counters.
    pub reference: Run,
    pub explained: Run,
    pub training: Option<Run>,
    /// The timed runs of each side. The third is there only with a profile.
    pub runs: Vec<Vec<Run>>,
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
        let (reference, expected) = (&self.reference, lines(&self.reference));
        let stock: Vec<Vec<&[u8]>> = self.runs[STOCK].iter().map(lines).collect();
        let varies = |index: usize| stock.iter().any(|lines| lines.get(index) != expected.get(index));
        for run in self.runs[FOLDED..].iter().flatten().chain([&self.explained]).chain(&self.training) {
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

    /// For each side, a time from each timed run.
    fn times(&self, time: impl Fn(&Run) -> f64) -> Vec<Vec<f64>> {
        self.runs.iter().map(|runs| runs.iter().map(&time).collect()).collect()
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
        let (run, compile) = (self.times(|run| run.seconds), self.times(|run| run.compile_seconds));
        let side =
            |side: usize| json!({ "run_seconds": median(&run[side]), "compile_seconds": median(&compile[side]) });
        let reasons = self.reasons().into_iter().map(|(count, reason)| json!({ "count": count, "reason": reason }));
        let (speedup, agreement) = (Ratio::of(&run[STOCK], &run[FOLDED]), self.agreement());
        let mut report = json!({
            "version": 1,
            "cranelift": self.cranelift,
            "functions": self.reference.functions,
            "same": agreement.is_same(),
            "agreement": agreement.to_string(),
            "exit_code": self.reference.status.code(),
            "speedup": speedup.median,
            "spread": [speedup.low, speedup.high],
            "compile_ratio": Ratio::of(&compile[FOLDED], &compile[STOCK]).median,
            "rounds": run[STOCK].len(),
            "stock": side(STOCK),
            "ours": side(FOLDED),
            "declined": reasons.collect::<Vec<_>>(),
        });
        if self.runs.len() > PROFILED {
            let speedup = Ratio::of(&run[STOCK], &run[PROFILED]);
            report["profiled"] = side(PROFILED);
            report["profile"] = json!({
                "speedup": speedup.median,
                "spread": [speedup.low, speedup.high],
                "compile_ratio": Ratio::of(&compile[PROFILED], &compile[STOCK]).median,
                "functions": self.explained.matches,
            });
        }
        report.to_string()
    }

    pub fn as_table(&self) -> String {
        let (run, compile) = (self.times(|run| run.seconds), self.times(|run| run.compile_seconds));
        let row = |name: &str, times: &[Vec<f64>]| {
            let cells = times.iter().map(|seconds| format!("{:>18.2?}", Duration::from_secs_f64(median(seconds))));
            format!("{name:<14}{}", String::from_iter(cells))
        };
        let headings = HEADINGS[..run.len()].iter().map(|heading| format!("{heading:>18}"));
        let stock = &self.reference;
        let mut lines = vec![
            format!("{} functions, on Cranelift {}\n", stock.functions, self.cranelift),
            format!("{:<14}{}", "", String::from_iter(headings)),
            row("run time", &run),
            row("compile time", &compile),
            String::new(),
        ];
        let reasons = self.reasons();
        if !reasons.is_empty() {
            lines.push("The commonest reasons for declining:".to_owned());
            lines.extend(reasons.iter().map(|(count, reason)| format!("{count:>6}  {reason}")));
            lines.push(String::new());
        }
        if !stock.status.success() {
            lines.push(format!("without the passes, the program ends with {}{}", stock.status, stock.last_words()));
        }
        lines.push(format!("compile time {}", Ratio::of(&compile[FOLDED], &compile[STOCK])));
        lines.push(format!(
            "{}; speed-up {}, compiling included",
            self.agreement(),
            Ratio::of(&run[STOCK], &run[FOLDED])
        ));
        if self.runs.len() > PROFILED {
            lines.push(describe_matches(&self.explained.matches));
            let (speedup, cost) =
                (Ratio::of(&run[STOCK], &run[PROFILED]), Ratio::of(&compile[PROFILED], &compile[STOCK]));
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
