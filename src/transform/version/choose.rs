//! Which loops get a version, and what its way in costs.

use super::Terms;
use crate::analysis::induction::glance::Glance;
use crate::analysis::induction::guards::Guard;
use crate::analysis::induction::limits::Limit;
use crate::analysis::induction::{CountedLoop, SEARCHES, Surroundings, is_counted_long};
use crate::host::{Inspect, ones};
use crate::ir::Ir;
use crate::summary::{self, Obstacle};
use crate::transform::{Allowance, Copier, Copies};
use crate::unit::Unit;
use cranelift_codegen::ir::{Block, types};

/// In instructions, about what the way in spends on a guard, a limit, a division, a float's test, and all else.
const GUARD_WORK: usize = 2;
const LIMIT_WORK: usize = 3;
const DIVISION_WORK: usize = 30;
const INTEGRAL_WORK: usize = 12;
const FIXED_WORK: usize = 8;
/// All the versions may add half as much as the function had, and this many instructions more.
const ALLOWANCE_FLOOR: usize = 800;

/// The loops that get a version, hottest first. `obstacle` and then `plan` may say why one is not `done`.
pub(crate) fn choose<T>(
    unit: &mut Unit<'_>,
    done: &str,
    obstacle: fn(&mut Glance<'_, '_>) -> Option<&'static str>,
    mut plan: impl FnMut(&Ir<'_>, &mut CountedLoop) -> Result<(Terms, T), &'static str>,
) -> Vec<(CountedLoop, Terms, T)> {
    let (ir, loops, mut chosen) = (&unit.ir, unit.ir.loops(), Vec::new());
    if loops.headers.is_empty() || unit.target.pointer != Some(types::I64) {
        return chosen;
    }
    let room = unit.version_room.get_or_insert(ALLOWANCE_FLOOR + ir.size() / 2);
    let (surroundings, mut allowance) = (Surroundings::new(ir, &unit.noalias), Allowance::new(ir, *room));
    let mut headers = loops.headers.clone();
    headers.retain(|&header| {
        loops.is_innermost(header) && loops.is_natural(header) && !ir.is_versioned(header) && !ir.heat().is_cold(header)
    });
    headers.sort_by(|&a, &b| ir.heat().block(b).total_cmp(&ir.heat().block(a)));
    for header in headers {
        if !ir.is_within(allowance.budget) {
            unit.journal.limit(format_args!("the loop at {header} and cooler ones are not {done}"));
            break;
        }
        let mut glance = Glance::new(ir, header, |ir, edge, index| ir.edge_arg(edge, index));
        let is_search = !is_counted_long(ir, header) && glance.may_end_by_data();
        let outcome = match if is_search { Some(SEARCHES) } else { obstacle(&mut glance) } {
            Some(reason) => Err(reason),
            None => CountedLoop::new(&surroundings, header).and_then(|mut counted| {
                let (terms, own) = plan(ir, &mut counted)?;
                check_worth(ir, &counted, terms)?;
                Ok((counted, terms, own))
            }),
        };
        match outcome {
            Ok((counted, terms, own)) => {
                // Nearly every instruction of the way in has a constant.
                let size = terms.size + 2 * entry_work(&counted);
                if allowance.spend(ir, &Copies::new(&counted.trace.blocks, size)) {
                    *room -= size;
                    chosen.push((counted, terms, own));
                } else {
                    unit.journal.limit(format_args!("the loop at {header} is not {done}, for its size"));
                }
            }
            Err(reason) => {
                unit.journal.declined(format_args!("the loop at {header} is not {done}: {reason}"));
                let which = ir.loop_in_summary(header);
                unit.journal.at(header).left(Obstacle::NoVersion, format_args!("{which} is not {done}: {reason}"));
            }
        }
    }
    chosen
}

/// Tells the summary when the version runs.
pub(crate) fn note_terms(unit: &mut Unit<'_>, counted: &CountedLoop, terms: Terms) {
    note_fewest(unit, counted.trace.header, terms.fewest);
    unit.journal.at(counted.trace.header).note(|| {
        summary::Kind::Condition("its checks pass, and its stores miss what else it reads or writes".to_owned())
    });
}

pub(crate) fn note_fewest(unit: &mut Unit<'_>, header: Block, fewest: u64) {
    unit.journal.at(header).note(|| summary::Kind::Condition(format!("the loop makes {fewest} or more iterations")));
}

/// About how many instructions each entry into a version runs.
pub(crate) fn entry_work(counted: &CountedLoop) -> usize {
    let guard_work = |guard: &Guard| if matches!(guard, Guard::Integral(_)) { INTEGRAL_WORK } else { GUARD_WORK };
    let limit_work = |limit: Limit| if limit.stride.is_some() { LIMIT_WORK } else { DIVISION_WORK };
    FIXED_WORK
        + counted.guards.in_order.iter().map(guard_work).sum::<usize>()
        + counted.guards.limits().into_iter().map(limit_work).sum::<usize>()
}

fn check_worth(ir: &Ir<'_>, counted: &CountedLoop, terms: Terms) -> Result<(), &'static str> {
    let header = counted.trace.header;
    if counted.guards.cannot_pass {
        Err("the test in front of it would always fail")
    } else if known_trips(ir, counted).is_some_and(|trips| trips < terms.fewest as f64) {
        Err("it makes too few trips")
    } else if !Copier::can_copy_loop(ir, header) {
        Err("it has a handler whose address is taken")
    } else {
        Ok(())
    }
}

/// From a profile, or from constants.
fn known_trips(ir: &Ir<'_>, counted: &CountedLoop) -> Option<f64> {
    ir.counted_trips(counted.trace.header).or_else(|| Some(constant_trips(ir, counted)? as f64))
}

pub(crate) fn constant_trips(ir: &Ir<'_>, counted: &CountedLoop) -> Option<u64> {
    let (Limit { room, stride }, entry) = (&counted.end.limit, ir.only_entry(counted.trace.header)?);
    let mut total = room.constant;
    for &(term, factor) in &room.terms {
        let (_, index) = ir.as_param(term).filter(|&(home, _)| home == counted.trace.header && ir.ty(term).is_int())?;
        total = total.wrapping_add(factor.wrapping_mul(ir.literal(ir.edge_arg(entry, index)?)? as i64));
    }
    Some((total as u64 & ones(room.ty.bits()) as u64) / (*stride)?).map(|last| last.saturating_add(1))
}
