//! Analyses that a pass makes for itself. Those of control flow belong to [`crate::ir`].

pub(crate) mod address_groups;
pub(crate) mod demand;
pub(crate) mod facts;
pub(crate) mod fingerprints;
pub(crate) mod forwarding;
pub(crate) mod halves;
pub(crate) mod induction;
pub(crate) mod invariance;
pub(crate) mod live_range;
pub(crate) mod locations;
pub(crate) mod observed;
pub(crate) mod polls;
pub(crate) mod pressure;
pub(crate) mod promises;
pub(crate) mod provenance;
pub(crate) mod recurrence;
pub(crate) mod slow_paths;
pub(crate) mod speculation;
pub(crate) mod tag_tests;
pub(crate) mod waits;
pub(crate) mod webs;
pub(crate) mod work;
