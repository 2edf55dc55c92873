//! A program that runs with counters at first, and is compiled again once it is hot.

use crate::boxed::Boxed;
use crate::machine_code::{Compiled, Tier, compile};
use crate::parser::Program;
use anyhow::Result;
use clif_fold::Profiler;

/// A program is hot when it has run about as long as compiling it again would take.
const HOT_INSTRUCTIONS: u64 = 1_000_000;

pub struct Tiered<'a> {
    program: &'a Program,
    code: Compiled<'a>,
    /// `None` once the program has been compiled again.
    profiler: Option<Profiler>,
}

impl<'a> Tiered<'a> {
    pub fn new(program: &'a Program) -> Result<Self> {
        let profiler = Profiler::new();
        Ok(Self { program, code: compile::<Boxed>(program, Tier::Counting(&profiler))?, profiler: Some(profiler) })
    }

    pub fn call(&mut self, n: i32) -> Result<f64> {
        let result = self.code.call(n);
        if let Some(profile) = self.profiler.as_ref().map(Profiler::profile)
            && profile.instructions() >= HOT_INSTRUCTIONS
        {
            self.code = compile::<Boxed>(self.program, Tier::Profiled(profile))?;
            self.profiler = None;
        }
        Ok(result)
    }

    #[cfg(test)]
    pub fn is_counting(&self) -> bool {
        self.profiler.is_some()
    }
}
