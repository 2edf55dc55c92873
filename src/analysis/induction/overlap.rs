//! The tests that a loop's stores miss the loads that it hoists.

use super::evolution::{Condition, Evolution};
use super::limits::Linear;
use super::sum::Sum;
use super::trace::{Check, Trace};
use crate::analysis::facts::implications::evident;
use crate::analysis::locations::{Aliasing, Location};
use crate::host::{Access, Inspect, Set};
use crate::ir::Ir;
use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use cranelift_codegen::ir::{Inst, InstructionData, Value, types};
use std::collections::BTreeMap;

/// Accesses through one base are tested as one, if they span no more bytes than an object's header might.
const LARGEST_SPAN: i64 = 64;
/// Each costs the way into the loop up to eight instructions.
const MOST_TESTS: usize = 16;
/// No product of a length and an element's size overflows below these.
const LONGEST_ARRAY: i64 = 1 << 40;
const LARGEST_ELEMENT: i64 = 1 << 16;

/// Bytes that one or more accesses touch in each iteration.
#[derive(Clone)]
pub(crate) struct Span {
    pub start: Linear,
    pub bytes: Linear,
}

impl Span {
    /// `None` unless its address has a step.
    pub fn of(ir: &Ir<'_>, evolution: &Evolution, access: &Access) -> Option<Self> {
        let start = evolution.linear(ir, access.address).filter(|start| start.sum.ty == types::I64)?;
        let bytes = Linear::constant(types::I64, access.ty.bytes().into());
        (access.ty.bytes() > 0).then(|| Self { start: start.offset(access.offset.into()), bytes })
    }

    /// That the two have no byte in common, for as long as that is so.
    pub fn misses(&self, other: &Self) -> Condition {
        let distance = self.start.minus(&other.start).plus(&self.bytes).offset(-1);
        Condition::Compares(IntCC::UnsignedGreaterThanOrEqual, distance, self.bytes.plus(&other.bytes).offset(-1))
    }

    /// Whether they are sure to share a byte.
    pub fn surely_meets(&self, other: &Self) -> bool {
        let Condition::Compares(_, distance, least) = self.misses(other) else { return false };
        distance
            .sum
            .as_constant()
            .zip(least.sum.as_constant())
            .is_some_and(|(distance, least)| (0..least).contains(&distance))
    }

    fn joined(&self, other: &Self) -> Option<Self> {
        let distance = other.start.sum.minus(&self.start.sum).as_constant()?;
        let ends = [self.bytes.sum.as_constant()?, distance.checked_add(other.bytes.sum.as_constant()?)?];
        let bytes = ends[0].max(ends[1]).checked_sub(distance.min(0)).filter(|&bytes| bytes <= LARGEST_SPAN)?;
        Some(Self { start: self.start.offset(distance.min(0)), bytes: Linear::constant(types::I64, bytes) })
    }
}

/// What must hold from some instruction of the trace on. A later load may rely on one that a store could have changed.
pub(super) struct Test {
    pub position: usize,
    /// The values whose steps the condition relies on.
    pub values: Vec<Value>,
    pub condition: Option<Condition>,
}

#[derive(Default)]
pub(super) struct Separation {
    /// By their positions.
    pub tests: Vec<Test>,
    /// The hoisted loads that no test can keep apart from the stores.
    pub reached: Vec<Value>,
}

/// Spans that are tested as one.
#[derive(Default)]
struct Groups(Vec<Span>);

impl Groups {
    /// Returns the span's group. One that `avoids` says would surely be hit is not made.
    fn add(&mut self, span: &Span, avoids: impl Fn(&Span) -> bool) -> usize {
        for (index, group) in self.0.iter_mut().enumerate() {
            if let Some(joined) = group.joined(span).filter(&avoids) {
                *group = joined;
                return index;
            }
        }
        self.0.push(span.clone());
        self.0.len() - 1
    }
}

pub(super) fn separate<'a>(
    ir: &Ir<'_>,
    trace: &Trace,
    evolution: &Evolution,
    aliasing: impl Fn() -> &'a Aliasing,
) -> Separation {
    let (mut found, mut stores, mut loads) = (Separation::default(), Vec::new(), Vec::new());
    for (position, &inst) in trace.insts.iter().enumerate() {
        match Access::of(ir, inst) {
            Some(store) if store.stored.is_some() => {
                stores.push((position, Location::of(ir, &store), Reach::of(ir, trace, evolution, inst, &store)))
            }
            Some(load) if !load.flags.readonly() && evolution.invariants.hoisted.contains(&inst) => {
                loads.push((position, load))
            }
            _ => {}
        }
    }
    let (mut fields, mut written, mut tested) = (Groups::default(), Groups::default(), Set::default());
    // For a group of fields and one of stores, the first position that has had one of each.
    let mut pairs = BTreeMap::<(usize, usize), usize>::new();
    for (position, load) in loads {
        ir.charge(stores.len());
        let rivals = stores.iter().filter(|store| aliasing().may_overlap(Location::of(ir, &load), store.1));
        let rivals: Option<Vec<(usize, &Reach)>> = rivals.map(|store| Some((store.0, store.2.as_ref()?))).collect();
        if rivals.as_ref().is_some_and(Vec::is_empty) {
            continue;
        }
        let is_missed = |span: &Span| rivals.iter().flatten().all(|(_, reach)| !reach.span.surely_meets(span));
        let field = Span::of(ir, evolution, &load).filter(|field| is_missed(field) && pairs.len() < MOST_TESTS);
        let (Some(field), Some(rivals)) = (field, &rivals) else {
            found.reached.push(ir.result(trace.insts[position]));
            continue;
        };
        let group = fields.add(&field, is_missed);
        for &(store, reach) in rivals {
            // Fields may lie between the stores to one object.
            let pair = (group, written.add(&reach.span, |span| !span.start.step.is_steady()));
            let first = pairs.entry(pair).or_insert(usize::MAX);
            *first = position.max(store).min(*first);
            if tested.insert(store) {
                found.tests.push(Test {
                    position: store,
                    values: reach.values.clone(),
                    condition: reach.condition.clone(),
                });
            }
        }
    }
    for ((field, store), position) in pairs {
        let condition = Some(written.0[store].misses(&fields.0[field]));
        found.tests.push(Test { position, values: Vec::new(), condition });
    }
    found.tests.sort_by_key(|test| test.position);
    found
}

/// All that a store may write in one iteration.
struct Reach {
    span: Span,
    values: Vec<Value>,
    condition: Option<Condition>,
}

impl Reach {
    fn of(ir: &Ir<'_>, trace: &Trace, evolution: &Evolution, inst: Inst, store: &Access) -> Option<Self> {
        if let Some(span) = Span::of(ir, evolution, store) {
            return Some(Self { span, values: vec![store.address], condition: None });
        }
        // Any element of an array, whose index is masked or checked.
        let address = evolution.invariants.sum(ir, store.address).offset(store.offset.into());
        let &(index, size) = address.terms.iter().find(|term| evolution.step(term.0).is_none())?;
        if address.ty != types::I64 || !(1..=LARGEST_ELEMENT).contains(&size) || store.ty.bytes() == 0 {
            return None;
        }
        let start = evolution.linear_sum(address.minus(&Sum::of(types::I64, index).times(size)))?;
        let mut values: Vec<Value> = start.sum.terms.iter().map(|term| term.0).collect();
        let last = match checked_length(ir, trace, evolution, inst, index) {
            Some(length) => {
                values.push(length);
                evolution.linear(ir, length)?.offset(-1)
            }
            None => Linear::constant(types::I64, evident(ir, index).bounds(false).1.try_into().ok()?),
        };
        if last.sum.as_constant().is_some_and(|last| last > u32::MAX.into()) {
            return None;
        }
        let condition = Some(Condition::within(&last, 0, LONGEST_ARRAY));
        Some(Self { span: Span { start, bytes: last.times(size).offset(store.ty.bytes().into()) }, values, condition })
    }
}

/// A steady value that every iteration has found the index to be below, on its way to the store.
fn checked_length(ir: &Ir<'_>, trace: &Trace, evolution: &Evolution, store: Inst, index: Value) -> Option<Value> {
    ir.charge(trace.insts.len());
    let earlier = trace.insts.iter().take_while(|&&inst| inst != store);
    earlier.filter(|&&inst| trace.is_on_spine(ir.block_of(inst))).find_map(|&inst| {
        let Check::Truth(condition, truth) = trace.check_at(ir, inst)? else { return None };
        let InstructionData::IntCompare { cond, args: [a, b], .. } = *ir.data(ir.def(ir.unextended(condition))?) else {
            return None;
        };
        let (low, high) = match if truth { cond } else { cond.complement() } {
            IntCC::UnsignedLessThan => (a, b),
            IntCC::UnsignedGreaterThan => (b, a),
            _ => return None,
        };
        (evolution.invariants.leader(low) == index && evolution.is_steady(high)).then_some(high)
    })
}
