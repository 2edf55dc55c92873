//! What the runs add up to.

use crate::ratio::{Ratio, median};
use crate::run::Run;
use serde_json::json;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

const REASONS_SHOWN: usize = 5;

pub struct Comparison {
    cranelift: String,
    /// Without the passes and with them: first one untimed run each, then the timed ones.
    untimed: [Run; 2],
    pub runs: [Vec<Run>; 2],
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
    pub fn new(cranelift: String, stock: Run, explained: Run) -> Self {
        Self { cranelift, untimed: [stock, explained], runs: Default::default() }
    }

    pub fn agreement(&self) -> Agreement {
        let (reference, expected) = (&self.untimed[0], lines(&self.untimed[0]));
        let stock: Vec<Vec<&[u8]>> = self.runs[0].iter().map(lines).collect();
        let varies = |index: usize| stock.iter().any(|lines| lines.get(index) != expected.get(index));
        for run in self.runs[1].iter().chain([&self.untimed[1]]) {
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
    fn times(&self, time: impl Fn(&Run) -> f64) -> [Vec<f64>; 2] {
        self.runs.each_ref().map(|runs| runs.iter().map(&time).collect())
    }

    /// The commonest first. Reasons that differ only in their numbers count as one.
    fn reasons(&self) -> Vec<(usize, String)> {
        let mut counts = BTreeMap::<String, usize>::new();
        for reason in &self.untimed[1].refusals {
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
        let (speedup, agreement) = (Ratio::of(&run[0], &run[1]), self.agreement());
        let report = json!({
            "version": 1,
            "cranelift": self.cranelift,
            "functions": self.untimed[0].functions,
            "same": agreement.is_same(),
            "agreement": agreement.to_string(),
            "exit_code": self.untimed[0].status.code(),
            "speedup": speedup.median,
            "spread": [speedup.low, speedup.high],
            "compile_ratio": Ratio::of(&compile[1], &compile[0]).median,
            "rounds": run[0].len(),
            "stock": side(0),
            "ours": side(1),
            "declined": reasons.collect::<Vec<_>>(),
        });
        report.to_string()
    }

    pub fn as_table(&self) -> String {
        let (run, compile) = (self.times(|run| run.seconds), self.times(|run| run.compile_seconds));
        let row = |name: &str, times: &[Vec<f64>; 2]| {
            let [stock, ours] = times.each_ref().map(|seconds| Duration::from_secs_f64(median(seconds)));
            format!("{name:<14}{stock:>12.2?}{ours:>18.2?}")
        };
        let stock = &self.untimed[0];
        let mut lines = vec![
            format!("{} functions, on Cranelift {}\n", stock.functions, self.cranelift),
            format!("{:<14}{:>12}{:>18}", "", "stock", "with the passes"),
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
        lines.push(format!("compile time {}", Ratio::of(&compile[1], &compile[0])));
        lines.push(format!("{}; speed-up {}, compiling included", self.agreement(), Ratio::of(&run[0], &run[1])));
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
