//! Puts the analyses together: which checks and loads a loop can do without, and for how many iterations.

use super::evolution::Evolution;
use super::guards::{Decision, Guard, Guards};
use super::invariants::{Invariants, is_checked_conversion};
use super::limits::Limit;
use super::overlap::{Separation, separate};
use super::trace::{Check, Trace};
use crate::analysis::locations::{Aliasing, Noalias};
use crate::analysis::observed::Effect;
use crate::analysis::speculation::Guarded;
use crate::analysis::waits::Waits;
use crate::host::{Access, Inspect, Set, is_call};
use crate::ir::{Edge, Ir};
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Block, Inst, Value};
use std::cell::OnceCell;

/// A load that a store may reach can be the base of another store. In this round no load is hoisted.
const ROUNDS: usize = 4;
/// A profile must show so many trips, for a loop that can also end by what it finds.
const FEWEST_TRIPS_OF_SEARCH: f64 = 16.0;

pub(crate) const SEARCHES: &str = "it can end by something other than a count";
pub(crate) const FEEDS_GUARD: &str = "a value of it reaches a Spectre guard, and may not rest on a test in front";

/// What is known of the whole function. Each part is worked out when a loop first needs it.
pub(crate) struct Surroundings<'a, 'u> {
    pub ir: &'a Ir<'u>,
    noalias: &'a [Noalias],
    aliasing: OnceCell<Aliasing>,
    waits: OnceCell<Waits>,
    guarded: OnceCell<Guarded>,
    feeders: OnceCell<EntitySet<Value>>,
}

impl<'a, 'u> Surroundings<'a, 'u> {
    pub fn new(ir: &'a Ir<'u>, noalias: &'a [Noalias]) -> Self {
        Self {
            ir,
            noalias,
            aliasing: OnceCell::new(),
            waits: OnceCell::new(),
            guarded: OnceCell::new(),
            feeders: OnceCell::new(),
        }
    }

    pub fn aliasing(&self) -> &Aliasing {
        self.aliasing.get_or_init(|| Aliasing::new(self.ir, self.noalias))
    }

    fn guarded(&self) -> &Guarded {
        self.guarded.get_or_init(|| Guarded::new(self.ir))
    }

    /// The values of the trace that reach a Spectre guard.
    fn feeders_in(&self, trace: &Trace) -> Vec<Value> {
        if !self.guarded().leads_to_guard(trace.header) {
            return Vec::new();
        }
        let (ir, feeders) = (self.ir, self.feeders.get_or_init(|| self.guarded().feeders(self.ir)));
        let results = trace.insts.iter().flat_map(|&inst| ir.results(inst).iter().copied());
        ir.params(trace.header).chain(results).filter(|&value| feeders.contains(value)).collect()
    }
}

pub(crate) struct CountedLoop {
    pub trace: Trace,
    pub evolution: Evolution,
    pub guards: Guards,
    /// The checks that cannot fail within the limits, and those that stay.
    pub decided: Set<Inst>,
    pub undecided: Vec<Inst>,
    /// The exits that stay, and lead to the loop's own cold blocks. A copy takes them by starting the iteration again.
    pub restarts: Vec<Edge>,
    pub end: End,
    /// The limits of its other warm exits, where those have a constant stride and need no guard.
    pub other_ends: Vec<Limit>,
    /// Whether anything that it computes reaches a Spectre guard.
    pub feeds_guard: bool,
}

/// The check at which the loop is expected to end.
pub(crate) struct End {
    pub check: Inst,
    pub limit: Limit,
    /// How many of the guards its limit needs.
    pub guards: usize,
}

impl CountedLoop {
    /// The loop must be innermost and natural.
    pub fn new(surroundings: &Surroundings<'_, '_>, header: Block) -> Result<Self, &'static str> {
        let ir = surroundings.ir;
        let trace = Trace::new(ir, header)?;
        let (evolution, separation) = evolve(surroundings, &trace);
        let (mut guards, mut decided, mut undecided) = (Guards::default(), Set::default(), Vec::new());
        let (mut rehearsed, mut ends) = (evolution.invariants.hoisted.iter().peekable(), Vec::new());
        let mut tests = separation.tests.iter().peekable();
        for (position, &inst) in trace.insts.iter().enumerate() {
            while let Some(test) = tests.next_if(|test| test.position == position) {
                test.values.iter().for_each(|&value| guards.assume(ir, &evolution, value));
                test.condition.iter().for_each(|condition| guards.require(condition));
            }
            let (check, is_rehearsed) = (trace.check_at(ir, inst), rehearsed.peek().is_some());
            if evolution.converted(ir, inst).is_some() {
                guards.assume(ir, &evolution, ir.result(inst));
            } else if let Some(check) = check {
                let decision = Decision::of(ir, &evolution, check);
                let (is_decided, limit) = (decision.is_some(), decision.as_ref().and_then(Decision::limit).cloned());
                match decision {
                    Some(decision) => {
                        decided.insert(inst);
                        guards.adopt(ir, &evolution, decision);
                    }
                    None => undecided.push(inst),
                }
                if let Some(limit) = limit.filter(|_| trace.is_on_spine(ir.block_of(inst))) {
                    ends.push(End { check: inst, limit, guards: guards.in_order.len() });
                }
                if is_decided || is_rehearsed {
                    guards.add(Guard::Passes(numbered(&evolution, check)));
                }
            } else if rehearsed.next_if_eq(&&inst).is_some() || is_rehearsed && must_run(ir, &evolution, inst) {
                guards.add(Guard::Runs(inst));
            }
        }

        let leaves = |edge: Edge| !ir.loops().contains(header, ir[edge].to) && !ir.heat().is_cold(ir[edge].to);
        let can_end = |check| trace.exits_at(ir, check).any(leaves);
        if !is_counted_long(ir, header) && undecided.iter().any(|&check| can_end(check)) {
            return Err(SEARCHES);
        }
        ends.retain(|end| !ir.is_checkpoint(end.check));
        ends.sort_by_key(|end| !can_end(end.check));
        let mut ends = ends.into_iter();
        let end = ends.next().ok_or("it has no count")?;
        let is_at_hand = |&(term, _): &(Value, i64)| {
            let is_given =
                !evolution.invariants.is_inside(term) || ir.as_param(term).is_some_and(|(home, _)| home == header);
            is_given && ir.ty(term).is_int()
        };
        let mut other_ends: Vec<Limit> = ends.filter(|end| can_end(end.check)).map(|end| end.limit).collect();
        other_ends.retain(|limit| limit.stride.is_some() && limit.room.terms.iter().all(is_at_hand));
        if !surroundings.guarded().trusts_branches_in(header) {
            return Err("it has a Spectre guard");
        }
        // A version has these values only on the strength of its gate's branches, which may be mispredicted.
        let is_assumed = |&value: &Value| match ir.def(value) {
            Some(inst) if evolution.invariants.is_hoisted(ir, inst) => !separation.tests.is_empty(),
            Some(inst) => evolution.converted(ir, inst).is_some(),
            None => evolution.number(value).is_some(),
        };
        let feeders = surroundings.feeders_in(&trace);
        if feeders.iter().any(is_assumed) {
            return Err(FEEDS_GUARD);
        }
        let restarts = restarts(ir, &trace, &undecided).ok_or("it has a slow path after a store or a call")?;
        Ok(Self {
            trace,
            evolution,
            guards,
            decided,
            undecided,
            restarts,
            end,
            other_ends,
            feeds_guard: !feeders.is_empty(),
        })
    }

    /// Whether another thread could change what is hoisted.
    pub fn hoists_loads(&self, ir: &Ir<'_>) -> bool {
        self.evolution.invariants.hoisted.iter().any(|&inst| is_mutable_load(ir, inst))
    }
}

pub(crate) fn is_counted_long(ir: &Ir<'_>, header: Block) -> bool {
    ir.counted_trips(header).is_some_and(|trips| trips >= FEWEST_TRIPS_OF_SEARCH)
}

fn is_mutable_load(ir: &Ir<'_>, inst: Inst) -> bool {
    Access::of(ir, inst).is_some_and(|access| access.stored.is_none() && !access.flags.readonly())
}

/// Takes each load of an invariant address for invariant, and each float index for an integer, until that proves false.
fn evolve(surroundings: &Surroundings<'_, '_>, trace: &Trace) -> (Evolution, Separation) {
    let (ir, mut changing) = (surroundings.ir, Set::default());
    let loads = || trace.insts.iter().copied().filter(|&inst| is_mutable_load(ir, inst));
    let conversions = || trace.insts.iter().copied().filter(|&inst| is_checked_conversion(ir.opcode(inst)));
    if trace.insts.iter().any(|&inst| matches!(Effect::of(ir, inst), Effect::Private | Effect::Anything)) {
        changing.extend(loads());
    }
    for round in 1.. {
        if round == ROUNDS {
            changing.extend(loads().chain(conversions()));
        }
        let evolution = Evolution::new(ir, trace, Invariants::new(ir, trace, &changing));
        let (invariants, known) = (&evolution.invariants, changing.len());
        if invariants.hoisted.is_empty() {
            return (evolution, Separation::default());
        }
        changing.extend(conversions().filter(|&inst| evolution.step(ir.result(inst)).is_none()));
        let waits = || surroundings.waits.get_or_init(|| Waits::new(ir));
        if loads().any(|load| invariants.is_hoisted(ir, load) && waits().is_barrier(ir, load)) {
            changing.extend(loads());
        }
        let separation = separate(ir, trace, &evolution, || surroundings.aliasing());
        changing.extend(loads().filter(|&load| separation.reached.contains(&invariants.leader(ir.result(load)))));
        if changing.len() == known {
            return (evolution, separation);
        }
    }
    unreachable!("in the last round, all that could change is taken to")
}

/// Whether the rehearsal must make an instruction that is no check, since it may trap.
fn must_run(ir: &Ir<'_>, evolution: &Evolution, inst: Inst) -> bool {
    ir.has_effect(inst) && !ir.results(inst).is_empty() && !evolution.invariants.is_hoisted(ir, inst)
}

/// Equal for checks that are always passed together.
fn numbered(evolution: &Evolution, check: Check) -> Check {
    match check {
        Check::Truth(condition, truth) => Check::Truth(evolution.invariants.leader(condition), truth),
        other => other,
    }
}

/// `None` if one comes after an effect, which must not be repeated.
fn restarts(ir: &Ir<'_>, trace: &Trace, undecided: &[Inst]) -> Option<Vec<Edge>> {
    let (mut restarts, mut has_written, mut checks) = (Vec::new(), false, undecided.iter().peekable());
    for &inst in &trace.insts {
        has_written |= match Effect::of(ir, inst) {
            Effect::Access(_, access) => access.stored.is_some(),
            Effect::None | Effect::Trap => is_call(ir.opcode(inst)),
            Effect::Private | Effect::Anything => true,
        };
        if checks.next_if_eq(&&inst).is_some() {
            for exit in trace.exits_at(ir, inst).filter(|&exit| ir.loops().contains(trace.header, ir[exit].to)) {
                if has_written {
                    return None;
                }
                restarts.push(exit);
            }
        }
    }
    Some(restarts)
}
