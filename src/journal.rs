//! What the running pass has done and declined. Words are put together only if somebody will read them.

use crate::report::Remark;
use crate::rule::Rule;
use crate::summary::{Note, Obstacle, Spot};
use cranelift_codegen::ir::Block;
use std::fmt::Arguments;

#[derive(Clone)]
pub(crate) struct Journal {
    pub pass: &'static str,
    pub rewrites: usize,
    pub reached_limit: bool,
    pub by_rule: [u32; Rule::NAMES.len()],
    pub remarks: Option<Vec<Remark>>,
    pub notes: Option<Vec<Note>>,
    /// Dead code that has been deleted after the passes, and that no pass has been credited with yet.
    pub cleanups: usize,
    pub steps: usize,
    pub last_step: Option<(&'static str, Rule)>,
    step_limit: usize,
}

impl Journal {
    pub fn new(explain: bool, step_limit: usize) -> Self {
        let (remarks, by_rule) = (explain.then(Vec::new), [0; _]);
        Self {
            pass: "",
            rewrites: 0,
            reached_limit: false,
            by_rule,
            remarks,
            notes: explain.then(Vec::new),
            cleanups: 0,
            steps: 0,
            last_step: None,
            step_limit,
        }
    }

    pub fn start(&mut self, pass: &'static str) {
        (self.pass, self.rewrites, self.reached_limit) = (pass, 0, false);
    }

    /// Asked just before each step. The function must be valid whichever steps are refused.
    #[inline]
    pub fn permits(&mut self) -> bool {
        let is_permitted = self.steps < self.step_limit;
        self.steps += usize::from(is_permitted);
        is_permitted
    }

    /// Whether every further step will be refused.
    pub fn has_stopped(&self) -> bool {
        self.steps == self.step_limit
    }

    /// Records a rewrite too routine to explain.
    #[inline]
    pub fn count(&mut self, rule: Rule) {
        self.count_many(rule, 1);
    }

    #[inline]
    pub fn count_many(&mut self, rule: Rule, count: usize) {
        self.rewrites += count;
        self.by_rule[rule as usize] += count as u32;
        self.last_step = Some((self.pass, rule));
    }

    #[inline]
    pub fn count_cleanup(&mut self, rule: Rule, count: usize) {
        self.cleanups += count;
        self.by_rule[rule as usize] += count as u32;
    }

    #[inline]
    pub fn did(&mut self, rule: Rule, what: Arguments<'_>) {
        self.count(rule);
        self.plans(what);
    }

    /// Explains rewrites that are counted one by one as they are made.
    #[inline]
    pub fn plans(&mut self, what: Arguments<'_>) {
        self.remark(true, log::Level::Trace, what);
    }

    #[inline]
    pub fn declined(&mut self, why: Arguments<'_>) {
        self.remark(false, log::Level::Debug, why);
    }

    /// For what the summary of the block's region should say too.
    #[inline]
    pub fn at(&mut self, block: Block) -> Spot<'_> {
        Spot { journal: self, block: Some(block) }
    }

    /// A refusal that concerns every region.
    pub fn declined_all(&mut self, obstacle: Obstacle, why: Arguments<'_>) {
        Spot { journal: self, block: None }.declined(obstacle, why);
    }

    /// Says what the profile has. That is no remark of the running pass.
    pub fn counted(&mut self, what: Arguments<'_>) {
        let pass = std::mem::replace(&mut self.pass, "profile");
        self.declined(what);
        self.pass = pass;
    }

    pub fn limit(&mut self, what: Arguments<'_>) {
        self.reached_limit = true;
        self.declined(format_args!("{what}: past the work limit"));
        let pass = self.pass;
        Spot { journal: self, block: None }
            .left(Obstacle::Always, format_args!("`{pass}` reached its work limit in this function"));
    }

    /// Whether a refusal is worth any work to explain.
    pub fn is_read(&self) -> bool {
        self.remarks.is_some() || log::log_enabled!(log::Level::Debug)
    }

    #[inline]
    fn remark(&mut self, applied: bool, level: log::Level, text: Arguments<'_>) {
        log::log!(level, "{}: {text}", self.pass);
        if let Some(remarks) = &mut self.remarks {
            remarks.push(Remark { pass: self.pass, applied, text: text.to_string() });
        }
    }
}
