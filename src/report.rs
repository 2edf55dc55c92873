//! What a run of the passes did.

use crate::rule::Rule;
use crate::{BlockCounts, HelpersError, ProfileMatch};
use cranelift_codegen::ir::Block;
use std::fmt;
use std::time::Duration;

/// What one [`PassManager::run`](crate::PassManager::run) did. It prints as a table.
///
/// ```
/// # let (isa, mut func) = include!(concat!(env!("CARGO_MANIFEST_DIR"), "/src/doctest_setup.rs"));
/// let report = clif_fold::PassManager::new(&*isa).run(&mut func);
/// for pass in report.passes() {
///     println!("{}: {} rewrites in {:?}", pass.name, pass.rewrites, pass.time);
/// }
/// assert!(report.rules().any(|(rule, count)| rule == "retype-param" && count == 1));
/// ```
#[derive(Clone, Debug)]
pub struct Report {
    pub(crate) passes: Vec<PassReport>,
    pub(crate) by_rule: [u32; Rule::NAMES.len()],
    pub(crate) remarks: Vec<Remark>,
    pub(crate) regions: Vec<RegionSummary>,
    pub(crate) fault: Option<Fault>,
    pub(crate) work: u64,
    pub(crate) steps: usize,
    pub(crate) last_step: Option<(&'static str, Rule)>,
    pub(crate) profile: Option<ProfileMatch>,
    pub(crate) counts: BlockCounts,
    pub(crate) calls: Vec<CallSite>,
    pub(crate) helpers_error: Option<HelpersError>,
}

/// A call of the input, with how often the profile has seen it made.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CallSite {
    /// The callee's symbol, or where that is not known, words for people.
    pub callee: String,
    /// The block of the input that has the call.
    pub block: Block,
    /// Never zero.
    pub count: u64,
}

impl CallSite {
    pub(crate) const CONSTANT_ADDRESS: &str = "(a constant address, which has no symbol to describe)";
}

/// One pass's part of a [`Report`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PassReport {
    /// The name of the [`Pass`](crate::Pass), or the one that a closure was given.
    pub name: &'static str,
    /// How many rewrites it made.
    pub rewrites: usize,
    /// How long it took, with the analyses that it was first to need. Zero on a wasm32 host.
    pub time: Duration,
    /// Whether it left part of the function unchanged because that would have taken too long.
    pub reached_limit: bool,
}

/// What a pass did to one web or chain, or why it did nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Remark {
    /// The pass's name.
    pub pass: &'static str,
    /// Whether the function was changed.
    pub applied: bool,
    /// A sentence for people. Its wording may change between releases.
    pub text: String,
}

/// What became of one hot region of the input: a loop without those inside it, or the code outside loops.
///
/// It prints as a few lines. Their wording is for people, and may change between releases.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct RegionSummary {
    /// The loop's header, or the entry block.
    pub start: Block,
    /// Which region it is, and how hot.
    pub heading: String,
    /// How many of its instructions a profile counted; or else, by guess, how many run in one call after the passes.
    pub instructions: f64,
    /// The kinds of rewrite that were made.
    pub done: Vec<String>,
    /// What must be so for the new code to be fast. The results never depend on it.
    pub assumed: Vec<String>,
    /// What still takes time, and why.
    pub left: Vec<String>,
    /// What to try next.
    pub remedy: Option<String>,
}

/// A failure found by [`PassManager::verify_each`](crate::PassManager::verify_each).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fault {
    /// The pass after which the function stopped verifying; `None` if the input did not verify.
    pub pass: Option<&'static str>,
    /// The verifier's errors.
    pub errors: String,
}

impl Report {
    /// Whether any pass rewrote anything.
    pub fn changed(&self) -> bool {
        self.passes.iter().any(|pass| pass.rewrites > 0)
    }

    /// The selected passes, in order. One that ran more than once has one entry, with the sums.
    pub fn passes(&self) -> &[PassReport] {
        &self.passes
    }

    /// Every kind of rewrite, with how often it was made. Kinds may come and go between releases.
    pub fn rules(&self) -> impl Iterator<Item = (&'static str, usize)> + '_ {
        Rule::NAMES.iter().zip(&self.by_rule).map(|(&name, &count)| (name, count as usize))
    }

    /// How many instructions, uses and edges the passes looked at. Unlike time, it is the same on every machine.
    pub fn work(&self) -> u64 {
        self.work
    }

    /// How many of the steps that [`PassManager::rewrite_limit`](crate::PassManager::rewrite_limit) counts were taken.
    /// A step is one rewrite, or several that are only valid together.
    pub fn steps(&self) -> usize {
        self.steps
    }

    /// The pass and the kind of rewrite of the last of those steps.
    pub fn last_step(&self) -> Option<(&'static str, &'static str)> {
        self.last_step.map(|(pass, rule)| (pass, Rule::NAMES[rule as usize]))
    }

    /// Empty unless [`PassManager::explain`](crate::PassManager::explain) is on.
    pub fn remarks(&self) -> &[Remark] {
        &self.remarks
    }

    /// The hottest regions first: at least one for a function that has a body and may run. Empty unless
    /// [`PassManager::explain`](crate::PassManager::explain) is on.
    pub fn regions(&self) -> &[RegionSummary] {
        &self.regions
    }

    /// What the profile had for the function; `None` if none was used.
    pub fn profile(&self) -> Option<ProfileMatch> {
        self.profile
    }

    /// How often each block of the result runs, going by the profile. Empty unless
    /// [`PassManager::explain`](crate::PassManager::explain) is on and the function is [counted](ProfileMatch::Counted).
    pub fn counts(&self) -> &BlockCounts {
        &self.counts
    }

    /// The calls that the profile has seen made. Empty when [`counts`](Self::counts) is.
    pub fn calls(&self) -> &[CallSite] {
        &self.calls
    }

    /// The first helper that the function imports with another signature than its description has. The passes have taken it for
    /// any other callee, and have inlined no fast path.
    pub fn helpers_error(&self) -> Option<&HelpersError> {
        self.helpers_error.as_ref()
    }

    /// The verifier failure that stopped the run. The function is then as the faulty pass left it.
    pub fn fault(&self) -> Option<&Fault> {
        self.fault.as_ref()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for PassReport { name, rewrites, time, reached_limit } in &self.passes {
            let note = if *reached_limit { "  reached its work limit" } else { "" };
            writeln!(f, "{name:<15}{rewrites:>7} rewrites {time:>10.1?}{note}")?;
        }
        self.fault.iter().try_for_each(|fault| writeln!(f, "{fault}"))
    }
}

impl fmt::Display for Remark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.pass, self.text)
    }
}

impl fmt::Display for RegionSummary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.heading)?;
        let done = if self.done.is_empty() { "nothing".to_owned() } else { self.done.join("; ") };
        let parts = [
            ("done:", &[done][..]),
            ("assumes:", &self.assumed),
            ("left:", &self.left),
            ("remedy:", self.remedy.as_slice()),
        ];
        for (label, lines) in parts {
            for (index, line) in lines.iter().enumerate() {
                write!(f, "\n    {:9}{line}", if index == 0 { label } else { "" })?;
            }
        }
        Ok(())
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.pass {
            Some(pass) => write!(f, "the function does not verify after `{pass}`: {}", self.errors),
            None => write!(f, "the input does not verify: {}", self.errors),
        }
    }
}

impl std::error::Error for Fault {}
