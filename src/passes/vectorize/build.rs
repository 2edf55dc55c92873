//! Makes the vector loop of a plan.

use super::plan::Body;
use super::recipe::{Id, Kind, Node, integers};
use super::reductions::{Reduction, identity};
use super::streams::{Stream, VECTOR_BYTES};
use super::widths::swapped_halves;
use crate::analysis::induction::CountedLoop;
use crate::eval::splat;
use crate::host::{Inspect, Map, ones, vector_of};
use crate::ir::{At, Ir};
use crate::machine::shuffles::Mask;
use crate::transform::version::{Replay, Terms, Version, Versions, least, params_for};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Block, Immediate, Opcode, Type, Value, types};
use smallvec::SmallVec;

/// No memory is protected in smaller pieces, on x86-64 or aarch64.
const PAGE_BYTES: u128 = 4096;

struct Builder<'a> {
    counted: &'a CountedLoop,
    terms: Terms,
    body: &'a Body<'a>,
    version: Version<'a>,
    lanes: u32,
    /// The header's parameters in the original.
    params: Vec<Value>,
    /// What is carried into the first step.
    starts: Vec<Value>,
    values: Map<Id, Value>,
    masks: Map<Mask, Immediate>,
    /// It takes what the loop carries, and ends the version.
    done: Block,
}

pub(super) fn vector_loop(
    ir: &mut Ir<'_>,
    counted: &CountedLoop,
    terms: Terms,
    body: &Body<'_>,
    versions: &mut Versions,
) {
    let (mut version, lanes) = (Version::open(ir, counted, terms), terms.lanes);
    let (params, done) = (ir.params(counted.trace.header).collect(), version.new_block(ir));
    // With pages, the iteration after the scalar ones must be safe too, since its addresses are computed.
    assert!(terms.fewest >= lanes + u64::from(terms.pauses));
    let carried = version.replay.carried(&mut ir.at_end(version.block, version.origin));
    let finals = params_for(ir, done, &carried);
    let (values, masks) = (Map::default(), Map::default());
    let mut builder =
        Builder { counted, terms, body, version, lanes: lanes as u32, params, starts: Vec::new(), values, masks, done };
    let iterations = builder.iterations(ir, versions);
    let entry = builder.version.replay.clone();
    builder.steps(ir, iterations);
    let mut version = builder.version;
    (version.block, version.replay) = (done, entry.later(ir, &finals));
    version.close(ir);
}

impl Builder<'_> {
    /// How many iterations the steps are to make. It is a multiple of the lanes, and not zero.
    fn iterations(&mut self, ir: &mut Ir<'_>, versions: &mut Versions) -> Value {
        let (version, lanes) = (&mut self.version, u128::from(self.lanes));
        let mut safe = version.at(ir).binary_with(Opcode::Iadd, version.last, 1);
        if !self.terms.pauses {
            return version.at(ir).binary_with(Opcode::Band, safe, lanes.wrapping_neg());
        }
        let touching = version.at(ir).constant(types::I64, lanes);
        version.scalar_loop(ir, versions, touching);
        let mut at = ir.at_end(version.block, version.origin);
        let mut limits = vec![at.binary(Opcode::Isub, safe, touching)];
        limits.extend(self.body.streams.iter().map(|stream| left_in_page(&mut at, &mut version.replay, stream)));
        safe = least(&mut at, limits);
        let iterations = at.binary_with(Opcode::Band, safe, lanes.wrapping_neg());
        let (is_none, carried) = (at.icmp_with(IntCC::Equal, iterations, 0), version.replay.carried(&mut at));
        version.leave_if(ir, is_none, self.done, &carried);
        iterations
    }

    fn steps(&mut self, ir: &mut Ir<'_>, mut iterations: Value) {
        let (body, mut at) = (self.body, self.version.at(ir));
        self.starts = self.version.replay.carried(&mut at);
        let mut partials = Vec::new();
        for Reduction { param, opcode, .. } in &body.reductions {
            let ty = at.ir.ty(*param);
            partials.push(at.constant(vector_of(ty), splat(identity(*opcode, ty.bits()), ty.bits())));
        }
        if body.unrolled == 1 {
            partials = self.make_loop(ir, iterations, 1, &partials);
        } else {
            let most = at.binary_with(Opcode::Band, iterations, u128::from(self.lanes * body.unrolled).wrapping_neg());
            iterations = at.binary(Opcode::Isub, iterations, most);
            partials = self.loop_if_any(ir, most, body.unrolled, &partials);
            partials = self.loop_if_any(ir, iterations, 1, &partials);
        }
        let mut at = self.version.at(ir);
        let carried = self.version.replay.carried(&mut at);
        let carried = self.with_totals(&mut at, carried, &partials);
        at.jump(self.done, &carried);
    }

    fn loop_if_any(&mut self, ir: &mut Ir<'_>, iterations: Value, steps: u32, partials: &[Value]) -> Vec<Value> {
        let (after, entry, mut at) = (self.version.new_block(ir), self.version.replay.clone(), self.version.at(ir));
        let (is_none, carried) = (at.icmp_with(IntCC::Equal, iterations, 0), self.version.replay.carried(&mut at));
        let skipped = [&carried, partials].concat();
        let mut params = params_for(ir, after, &skipped);
        self.version.leave_if(ir, is_none, after, &skipped);
        let partials = self.make_loop(ir, iterations, steps, partials);
        let mut at = self.version.at(ir);
        let finals = [self.version.replay.carried(&mut at), partials].concat();
        at.jump(after, &finals);
        (self.version.block, self.version.replay) = (after, entry.later(ir, &params));
        params.split_off(carried.len())
    }

    /// A loop of so many steps at a time. It takes the reductions' partial results, and returns them.
    fn make_loop(&mut self, ir: &mut Ir<'_>, iterations: Value, steps: u32, partials: &[Value]) -> Vec<Value> {
        let (body, mut at) = (self.body, self.version.at(ir));
        let (counters, others): (Vec<Id>, Vec<Id>) =
            body.nodes.iter().partition(|&&id| matches!(body.recipe[id].kind, Kind::Counter(..)));
        let firsts: Vec<Value> = counters.iter().map(|&id| self.first_of_counter(&mut at, &body.recipe[id])).collect();
        let (head, own) = self.version.enter_loop(ir, iterations, &[&firsts, partials].concat());
        let (own_counters, partials) = own.split_at(counters.len());

        // The steps' operands are combined first, so that one operation lies between a partial result and its next.
        let mut operands = vec![None; partials.len()];
        for step in 0..steps {
            for (&id, &counter) in counters.iter().zip(own_counters) {
                self.values.insert(id, self.counter_after(&mut self.version.at(ir), id, counter, step));
            }
            for &id in &others {
                if body.recipe[id].kind == Kind::Leave {
                    self.leave(ir, id, partials);
                } else if let Some(value) = self.make(&mut self.version.at(ir), &body.recipe[id], step) {
                    self.values.insert(id, value);
                }
            }
            let mut at = self.version.at(ir);
            for ((reduction, &partial), so_far) in body.reductions.iter().zip(partials).zip(&mut operands) {
                let operand = at.cast(at.ir.ty(partial), self.values[&reduction.operand]);
                *so_far = Some(so_far.map_or(operand, |so_far| at.binary(reduction.opcode, so_far, operand)));
            }
        }

        let (mut at, mut next) = (self.version.at(ir), Vec::new());
        for (&id, &counter) in counters.iter().zip(own_counters) {
            next.push(self.counter_after(&mut at, id, counter, steps));
        }
        for ((reduction, &partial), operand) in body.reductions.iter().zip(partials).zip(operands) {
            next.push(at.binary(reduction.opcode, partial, operand.expect("there is a step")));
        }
        let carried = self.version.replay.carried(&mut at);
        self.version.end_loop(ir, head, (self.lanes * steps).into(), carried, &next);
        next.split_off(counters.len())
    }

    /// The original makes this step's iterations, and comes to the check that fails.
    fn leave(&mut self, ir: &mut Ir<'_>, id: Id, partials: &[Value]) {
        let (origin, failed) = (self.version.origin, ir.new_cold_block(self.version.block));
        let (mut replay, mut at) = (self.version.replay.clone(), ir.at_end(failed, origin));
        let args = replay.args(&mut at);
        let args = self.with_totals(&mut at, args, partials);
        at.jump(self.counted.trace.header, &args);
        let failures = self.values[&self.body.recipe[id].operands[0]];
        let mut at = ir.at_end(self.version.block, origin);
        let has_failed = at.op(Opcode::VanyTrue, at.ir.ty(failures), &[failures]);
        self.version.leave_if(ir, has_failed, failed, &[]);
    }

    /// Gives each reduction's variable what it started with, combined with all its lanes.
    fn with_totals(&mut self, at: &mut At<'_, '_>, mut args: Vec<Value>, partials: &[Value]) -> Vec<Value> {
        for (reduction, &partial) in self.body.reductions.iter().zip(partials) {
            let (ty, mut partial, mut span) = (at.ir.ty(partial), partial, 64);
            while span >= ty.lane_bits() {
                let upper = if span == 64 {
                    let bytes = at.cast(types::I8X16, partial);
                    self.shuffle(at, swapped_halves(&self.body.recipe), [bytes; 2])
                } else {
                    let pairs = at.cast(integers(2 * span), partial);
                    at.binary_with(Opcode::Ushr, pairs, span.into())
                };
                let upper = at.cast(ty, upper);
                (partial, span) = (at.binary(reduction.opcode, partial, upper), span / 2);
            }
            let index = self.params.iter().position(|&param| param == reduction.param).expect("it is a parameter");
            let total = at.extract_lane(partial, 0);
            args[index] = at.binary(reduction.opcode, self.starts[index], total);
        }
        args
    }

    /// A counter's step times each of these numbers, as a constant of its type.
    fn steps_of(&self, at: &mut At<'_, '_>, node: &Node, iterations: impl Fn(u32) -> u32) -> Value {
        let Kind::Counter(param, _) = node.kind else { unreachable!("it is a counter") };
        let step = self.counted.evolution.step(param).and_then(|step| step.constant()).expect("its step is constant");
        let mut bits = 0;
        for lane in 0..node.ty.lane_count() {
            let number = step.wrapping_mul(iterations(lane).into());
            let own = match node.ty {
                types::F32X4 => (number as f32).to_bits().into(),
                types::F64X2 => (number as f64).to_bits().into(),
                _ => number as u128 & ones(node.ty.lane_bits()),
            };
            bits |= own << (lane * node.ty.lane_bits());
        }
        at.constant(node.ty, bits)
    }

    fn first_of_counter(&mut self, at: &mut At<'_, '_>, node: &Node) -> Value {
        let Kind::Counter(param, part) = node.kind else { unreachable!("it is a counter") };
        let (first, is_descending) = (part * node.ty.lane_count(), self.body.is_descending);
        let offsets =
            self.steps_of(at, node, |lane| if is_descending { self.lanes - 1 - first - lane } else { first + lane });
        let start = self.splat(at, node.ty, param, false);
        at.binary(addition(node.ty), start, offsets)
    }

    fn counter_after(&self, at: &mut At<'_, '_>, id: Id, counter: Value, steps: u32) -> Value {
        if steps == 0 {
            return counter;
        }
        let node = &self.body.recipe[id];
        let distance = self.steps_of(at, node, |_| self.lanes * steps);
        at.binary(addition(node.ty), counter, distance)
    }

    fn splat(&mut self, at: &mut At<'_, '_>, ty: Type, value: Value, signed: bool) -> Value {
        let scalar = self.version.replay.value(at, value);
        let lane = match signed && at.ir.ty(scalar).bits() < ty.lane_bits() {
            true => at.op(Opcode::Sextend, ty.lane_type(), &[scalar]),
            false => at.resize(ty.lane_type(), scalar),
        };
        at.op(Opcode::Splat, ty, &[lane])
    }

    fn shuffle(&mut self, at: &mut At<'_, '_>, mask: Mask, [a, b]: [Value; 2]) -> Value {
        let handle = *self.masks.entry(mask).or_insert_with(|| at.ir.new_shuffle_mask(mask));
        at.shuffle(a, b, handle)
    }

    /// For a step that comes so many after the first of its loop's iteration. `None` for a store.
    fn make(&mut self, at: &mut At<'_, '_>, node: &Node, step: u32) -> Option<Value> {
        let (ty, mut args) = (node.ty, SmallVec::<[Value; 3]>::new());
        for (index, operand) in node.operands.iter().enumerate() {
            // A back end knows a shuffle of one vector only if that is one value.
            let is_repeated = index > 0 && *operand == node.operands[0];
            args.push(if is_repeated { args[0] } else { at.cast(ty, self.values[operand]) });
        }
        Some(match node.kind {
            Kind::Constant(bits) => at.constant(ty, bits),
            Kind::Splat(value, signed) => self.splat(at, ty, value, signed),
            Kind::SplatTruth(value) => {
                let scalar = self.version.replay.value(at, value);
                let lane = at.op(Opcode::Bmask, ty.lane_type(), &[scalar]);
                at.op(Opcode::Splat, ty, &[lane])
            }
            Kind::Load(stream, part) | Kind::Store(stream, part) => {
                let stream = &self.body.streams[stream];
                let address = self.version.replay.value(at, stream.access.address);
                let lowest = stream.lowest_offset(self.lanes) + stream.stride() * i64::from(self.lanes * step);
                let offset = stream.access.offset + (lowest + VECTOR_BYTES * i64::from(part)) as i32;
                let (flags, mut at) = (stream.access.flags.for_vector(), at.reborrow().like(stream.insts[0]));
                match args.first() {
                    Some(&stored) => {
                        at.store(flags, stored, address, offset);
                        return None;
                    }
                    None => at.load(ty, flags, address, offset),
                }
            }
            Kind::Op(opcode @ Opcode::FcvtFromSint) => {
                at.op(opcode, if ty == types::I32X4 { types::F32X4 } else { types::F64X2 }, &args)
            }
            Kind::Op(opcode @ Opcode::FcvtToSintSat) => at.op(opcode, types::I32X4, &args),
            Kind::Op(opcode) => at.op(opcode, ty, &args),
            Kind::Shift(opcode, amount) => at.binary_with(opcode, args[0], amount.into()),
            Kind::ShiftBy(opcode, amount) => {
                let amount = self.version.replay.value(at, amount);
                at.binary(opcode, args[0], amount)
            }
            Kind::Icmp(condition) => at.icmp(condition, args[0], args[1]),
            Kind::Fcmp(condition) => at.fcmp(condition, args[0], args[1]),
            Kind::Shuffle(mask) => self.shuffle(at, mask, [args[0], args[1]]),
            Kind::Counter(..) | Kind::Leave => unreachable!("the loop makes these itself"),
        })
    }
}

fn addition(ty: Type) -> Opcode {
    if ty.lane_type().is_float() { Opcode::Fadd } else { Opcode::Iadd }
}

/// How many more of a stream's elements lie in the page that its last one reached.
fn left_in_page(at: &mut At<'_, '_>, replay: &mut Replay<'_>, stream: &Stream) -> Value {
    let edge =
        if stream.start.step.falls() { stream.start.sum.offset(stream.size()) } else { stream.start.sum.times(-1) };
    let edge = replay.sum(at, &edge);
    let bytes = at.binary_with(Opcode::Band, edge, PAGE_BYTES - 1);
    at.binary_with(Opcode::Ushr, bytes, stream.size().ilog2().into())
}
