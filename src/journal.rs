//! What the running pass has done and declined. Words are put together only if somebody will read them.

use crate::report::Remark;
use crate::rule::Rule;
use std::fmt::Arguments;

pub(crate) struct Journal {
    pub pass: &'static str,
    pub rewrites: usize,
    pub reached_limit: bool,
    pub by_rule: [u32; Rule::NAMES.len()],
    pub remarks: Option<Vec<Remark>>,
}

impl Journal {
    pub fn new(explain: bool) -> Self {
        let remarks = explain.then(Vec::new);
        Self { pass: "", rewrites: 0, reached_limit: false, by_rule: [0; _], remarks }
    }

    /// Records a rewrite too routine to explain.
    #[inline]
    pub fn count(&mut self, rule: Rule) {
        self.rewrites += 1;
        self.by_rule[rule as usize] += 1;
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

    pub fn limit(&mut self, what: Arguments<'_>) {
        self.reached_limit = true;
        self.declined(format_args!("{what}: past the work limit"));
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
