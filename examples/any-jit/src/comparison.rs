//! What the runs add up to.

use crate::agreement::Agreement;
use crate::arguments::Arguments;
use crate::noise::Speedup;
use crate::ratio::Ratio;
use crate::run::Run;
use crate::samples::Samples;
use std::collections::BTreeMap;

/// In the order of the table. With a helpers file, the last two have it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Side {
    Stock,
    WithoutHelpers,
    Folded,
    Profiled,
}

pub struct Comparison<'a> {
    pub arguments: &'a Arguments,
    pub cranelift: String,
    /// Whether the project runs the passes itself.
    pub has_passes: bool,
    /// The untimed runs: without the passes, with remarks, and with counters.
    pub reference: Run,
    pub explained: Run,
    pub training: Option<Run>,
    /// Those of the last side, or why there are none.
    pub samples: anyhow::Result<Samples>,
    /// The timed runs.
    pub runs: BTreeMap<Side, Vec<Run>>,
}

/// A time that each run has.
#[derive(Clone, Copy)]
pub enum Measure<'a> {
    /// The whole process, or for Criterion the geometric mean of its benchmarks.
    Whole,
    Compiling,
    /// The whole, without any compiling that it waits for.
    Steady,
    Benchmark(&'a str),
}

impl Comparison<'_> {
    pub fn agreement(&self) -> Agreement {
        let stock = Vec::from_iter([&self.reference].into_iter().chain(&self.runs[&Side::Stock]));
        let folded = self.runs.range(Side::Folded..).flat_map(|(_, runs)| runs);
        let all = Agreement::of(&stock, folded.chain([&self.explained]).chain(&self.training));
        match (self.runs.get(&Side::WithoutHelpers).map(|runs| Agreement::of(&stock, runs)), all) {
            (Some(differs @ Agreement::Differs(_)), _) => differs,
            (Some(_), Agreement::Differs(how)) => {
                Agreement::Differs(format!("only with the helpers file, so check its promises and fast paths; {how}"))
            }
            // All that Criterion prints has been left out.
            (_, Agreement::Same { .. }) if !self.reference.benchmarks.is_empty() => {
                Agreement::Same { compared: 0, in_part: 0, left_out: self.reference.benchmarks.len() }
            }
            (_, all) => all,
        }
    }

    /// Whether the times are Criterion's.
    pub fn is_criterion(&self) -> bool {
        !self.benchmarks().is_empty()
    }

    pub fn has_profile(&self) -> bool {
        self.runs.contains_key(&Side::Profiled)
    }

    pub fn has_steady_state(&self) -> bool {
        if self.is_criterion() { !self.benchmarks_compile() } else { !self.compiles_in_background() }
    }

    /// Whether Criterion's process compiles so much that its timed loops may do so.
    pub fn benchmarks_compile(&self) -> bool {
        const LEAST_SHARE: f64 = 0.1;
        self.is_criterion() && self.reference.compile_seconds > LEAST_SHARE * self.reference.seconds
    }

    /// The most functions that a timed stock run has compiled, if that is far fewer than the first run did.
    pub fn functions_despite_cache(&self) -> Option<usize> {
        let most = self.runs[&Side::Stock].iter().map(|run| run.functions).max()?;
        (2 * most <= self.reference.functions && !self.is_criterion()).then_some(most)
    }

    fn compiles_in_background(&self) -> bool {
        self.samples.as_ref().is_ok_and(Samples::compiles_in_background)
            || self.runs.values().flatten().any(|run| run.compile_seconds >= run.seconds)
    }

    /// Those of Criterion's that every run has finished.
    pub fn benchmarks(&self) -> Vec<&str> {
        let is_everywhere = |name: &&String| self.runs.values().flatten().all(|run| run.benchmarks.contains_key(*name));
        self.reference.benchmarks.keys().filter(is_everywhere).map(String::as_str).collect()
    }

    pub fn times(&self, side: Side, measure: Measure<'_>) -> Vec<f64> {
        let (benchmarks, is_in_background) = (self.benchmarks(), self.compiles_in_background());
        let time = |run: &Run| match measure {
            // In Criterion's fixed time, a slower side compiles fewer functions.
            Measure::Compiling if !benchmarks.is_empty() => {
                run.compile_seconds * self.reference.functions as f64 / run.functions.max(1) as f64
            }
            Measure::Compiling => run.compile_seconds,
            Measure::Benchmark(name) => run.benchmarks[name],
            _ if !benchmarks.is_empty() => {
                (benchmarks.iter().map(|&name| run.benchmarks[name].ln()).sum::<f64>() / benchmarks.len() as f64).exp()
            }
            Measure::Steady if !is_in_background => run.seconds - run.compile_seconds,
            Measure::Whole | Measure::Steady => run.seconds,
        };
        self.runs[&side].iter().map(time).collect()
    }

    pub fn speedup(&self, side: Side, measure: Measure<'_>) -> Speedup {
        Speedup::of(&self.times(Side::Stock, measure), &self.times(side, measure))
    }

    pub fn compile_ratio(&self, side: Side) -> Ratio {
        Ratio::of(&self.times(side, Measure::Compiling), &self.times(Side::Stock, Measure::Compiling))
    }

    pub fn heading(&self, side: Side) -> &'static str {
        match side {
            Side::Stock => "stock",
            Side::Folded if self.runs.contains_key(&Side::WithoutHelpers) => "and the helpers",
            Side::WithoutHelpers | Side::Folded => "with the passes",
            Side::Profiled => "and the profile",
        }
    }
}
