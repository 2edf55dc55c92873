//! How many iterations a version may make: roughly, to choose it, and exactly, to run it.

use super::{Replay, Terms};
use crate::analysis::induction::CountedLoop;
use crate::analysis::induction::limits::Limit;
use crate::analysis::induction::sum::Sum;
use crate::host::{Inspect, ones};
use crate::ir::At;
use crate::transform::checkpoint::PERIOD;
use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::{Opcode, Value, types};
use std::collections::BTreeMap;

/// How the distance from a counter to its bound is read, where its top bit is set.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Span {
    /// The counter has started beyond its bound, as in `i < length - 1`.
    Signed,
    Unsigned,
}

/// Whether the loop seems to have fewer than `fewest` iterations to go. This only chooses, so it can be rough.
pub(super) fn is_short(
    at: &mut At<'_, '_>,
    replay: &mut Replay<'_>,
    counted: &CountedLoop,
    fewest: u64,
    reading: Span,
) -> Value {
    let mut is_short = is_near(at, replay, counted, fewest, reading, &counted.end.limit);
    for limit in &counted.other_ends {
        let is_near = is_near(at, replay, counted, fewest, reading, limit);
        is_short = at.binary(Opcode::Bor, is_short, is_near);
    }
    is_short
}

fn is_near(
    at: &mut At<'_, '_>,
    replay: &mut Replay<'_>,
    counted: &CountedLoop,
    fewest: u64,
    reading: Span,
    limit: &Limit,
) -> Value {
    let span = limit.room.offset(1);
    let Some(stride) = limit.stride else {
        let span = replay.sum(at, &span);
        let span = at.resize(types::I64, span);
        let part = at.binary_with(Opcode::Ushr, span, fewest.next_power_of_two().ilog2().into());
        let stride = measured_stride(at, replay, counted, limit);
        return at.icmp(IntCC::UnsignedLessThan, part, stride);
    };
    let least = u128::from(stride) * u128::from(fewest - 1) + 1;
    if let Some(difference) = float_difference(at, replay, &span) {
        let least = at.constant(types::F64, (least as f64 - span.constant as f64).to_bits().into());
        return at.fcmp(FloatCC::UnorderedOrLessThan, difference, least);
    }
    // A test at the bottom takes a step off the span. To add that to the constant saves an instruction.
    let lead = span.constant.min(0).unsigned_abs();
    let lead = if lead <= stride { lead } else { 0 };
    // A narrow counter may well have half its range to go.
    let (condition, most) = match span.ty.bits() {
        bits if bits < 32 || reading == Span::Unsigned => (IntCC::UnsignedLessThan, ones(bits)),
        bits => (IntCC::SignedLessThan, ones(bits - 1)),
    };
    let span = replay.sum(at, &span.offset(lead as i64));
    at.icmp_with(condition, span, (least + u128::from(lead)).min(most))
}

/// The terms of a sum, if they are a float counter and its bound. To convert them would take longer.
fn float_difference(at: &mut At<'_, '_>, replay: &mut Replay<'_>, sum: &Sum) -> Option<Value> {
    if sum.terms.iter().any(|&(term, _)| at.ir.ty(term) != types::F64) {
        return None;
    }
    match sum.terms[..] {
        [(high, 1), (low, -1)] | [(low, -1), (high, 1)] => {
            let [high, low] = [high, low].map(|term| replay.value(at, term));
            Some(at.binary(Opcode::Fsub, high, low))
        }
        _ => None,
    }
}

/// The number of the last iteration that all the limits allow, as an `i64`.
pub(super) fn last_iteration(
    at: &mut At<'_, '_>,
    replay: &mut Replay<'_>,
    counted: &CountedLoop,
    terms: Terms,
) -> Value {
    let (mut rooms, mut lasts) = (BTreeMap::<u64, Vec<Value>>::new(), Vec::new());
    for limit in counted.guards.limits() {
        let room = replay.sum(at, &limit.room);
        let room = at.resize(types::I64, room);
        match limit.stride {
            Some(stride) => rooms.entry(stride).or_default().push(room),
            None => {
                // To take a value that stands still for one that moves only brings the limit forward.
                let stride = measured_stride(at, replay, counted, &limit);
                let stride = at.binary_with(Opcode::Umax, stride, 1);
                lasts.push(at.binary(Opcode::Udiv, room, stride));
            }
        }
    }
    for (stride, rooms) in rooms {
        let room = least(at, rooms);
        lasts.push(match stride {
            1 => room,
            _ if stride.is_power_of_two() => at.binary_with(Opcode::Ushr, room, stride.ilog2().into()),
            _ => at.binary_with(Opcode::Udiv, room, stride.into()),
        });
    }
    if counted.hoists_loads(at.ir) {
        lasts.push(at.constant(types::I64, (u64::from(PERIOD) * terms.lanes - 1).into()));
    }
    least(at, lasts)
}

/// As an `i64`.
fn measured_stride(at: &mut At<'_, '_>, replay: &mut Replay<'_>, counted: &CountedLoop, limit: &Limit) -> Value {
    let (params, mut carried): (Vec<Value>, _) = (at.ir.params(counted.trace.header).collect(), replay.carried(at));
    for (param, carried) in params.into_iter().zip(&mut carried) {
        *carried = replay.advanced(at, param, 1).unwrap_or(*carried);
    }
    let rooms = [replay.sum(at, &limit.room), replay.later(at.ir, &carried).sum(at, &limit.room)];
    let stride = at.binary(Opcode::Isub, rooms[0], rooms[1]);
    at.resize(types::I64, stride)
}

pub(crate) fn least(at: &mut At<'_, '_>, values: Vec<Value>) -> Value {
    values.into_iter().reduce(|a, b| at.binary(Opcode::Umin, a, b)).expect("a counted loop has a limit")
}
