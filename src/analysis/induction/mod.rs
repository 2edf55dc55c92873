//! Induction variables and trip counts.
//!
//! A [`CountedLoop`] says how many iterations of a loop are sure to go as the first does. Its own exit is one more check among
//! those, so a test at the top, a test at the bottom and a bounds check are all alike here.
//!
//! | Step | Finds |
//! | --- | --- |
//! | [`trace`] | The loop's usual path, and its checks |
//! | [`invariants`] | The values and loads that do not change |
//! | [`evolution`] | The step of each other value, if it has one |
//! | [`guards`], [`overlap`] | What must hold in the first iteration |
//! | [`limits`] | How long it then goes on holding |
//!
//! Each costs a walk of the loop, so a [`glance`] comes first. [`along`] is for those who need only a plain counter.

mod counted;
pub(crate) mod evolution;
pub(crate) mod glance;
pub(crate) mod guards;
pub(crate) mod invariants;
pub(crate) mod limits;
pub(crate) mod overlap;
pub(crate) mod sum;
pub(crate) mod trace;

pub(crate) use counted::{CountedLoop, FEEDS_GUARD, SEARCHES, Surroundings, is_counted_long};

use crate::host::Inspect;
use crate::ir::{Edge, Ir};
use cranelift_codegen::ir::{Value, types};

#[derive(Clone, Copy)]
pub(crate) struct Induction {
    pub param: Value,
    /// The parameter's position in its header.
    pub index: usize,
    /// What the back edge passes for it.
    pub next: Value,
    /// Never zero.
    pub step: i64,
}

/// The parameters of 32 or 64 bits to which one instruction adds a constant.
pub(crate) fn along<'a>(ir: &'a Ir<'_>, back_edge: Edge) -> impl Iterator<Item = Induction> + 'a {
    let params = ir.dfg.block_params(ir[back_edge].to).iter().enumerate();
    params.filter_map(move |(index, &param)| {
        let next = ir.edge_arg(back_edge, index)?;
        let (base, step) = ir.constant_sum(next)?;
        let is_counter = base == param && step != 0 && matches!(ir.ty(param), types::I32 | types::I64);
        is_counter.then_some(Induction { param, index, next, step })
    })
}
