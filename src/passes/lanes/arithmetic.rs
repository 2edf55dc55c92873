//! Moving lanes across the arithmetic that computes them: to scalars, to vectors, and through permutations.

use super::Search;
use crate::analysis::demand::{is_float_arithmetic, lane_bytes, lane_width};
use crate::analysis::provenance::{Bytes, Source};
use crate::eval::algebra::law;
use crate::eval::{Operation, Shape, shape};
use crate::host::{Access, Inspect, is_scalar, is_v128, limits, ones};
use crate::ir::Ir;
use crate::machine::Item;
use crate::rule::Rule;
use crate::transform::{Id, whole_lane};
use cranelift_codegen::ir::{Inst, InstructionData, Opcode, Type, Value, types};
use smallvec::SmallVec;

/// How many operations one search may look through: three for each of sixteen lanes.
const FUEL: u32 = 48;

/// An operation that is the same on a scalar as on each lane of a vector.
#[derive(Clone, Copy, PartialEq, Eq)]
struct LaneOp {
    opcode: Opcode,
    lane: Type,
    /// How many operands have lanes.
    arity: usize,
    shift: Option<u128>,
}

impl LaneOp {
    fn of(ir: &Ir<'_>, inst: Inst) -> Option<Self> {
        let (opcode, ty) = (ir.opcode(inst), ir.ty(ir.only_result(inst)?));
        let arity = match ir.dfg.insts[inst] {
            InstructionData::Unary { .. } => 1,
            InstructionData::Binary { .. } => 2,
            _ => return None,
        };
        if ir.ty(ir.arg(inst, 0)) != ty || !(is_v128(ty) || is_scalar(ty)) {
            return None;
        }
        lane_width(ir, inst)?;
        let (arity, shift) = match opcode {
            Opcode::Ishl | Opcode::Ushr | Opcode::Sshr => {
                (1, Some(ir.literal(ir.arg(inst, 1))? % u128::from(ty.lane_bits())))
            }
            Opcode::Rotl | Opcode::Rotr | Opcode::Bmask => return None,
            _ => (arity, None),
        };
        Some(Self { opcode, lane: ty.lane_type(), arity, shift })
    }
}

impl Search<'_, '_, '_> {
    fn apply(&mut self, op: LaneOp, item: Item, mut operands: SmallVec<[Id; 2]>) -> Id {
        operands.extend(op.shift.map(|amount| self.gather.plan.constant(types::I32, amount)));
        if law(op.opcode).is_some_and(|law| law.commutes) && self.gather.plan.as_constant(operands[0]).is_some() {
            operands.swap(0, 1);
        }
        self.gather.plan.op(item, &operands)
    }

    pub fn try_extract(&mut self) {
        let ir = self.gather.ir;
        let Some(near) = self.one_step(self.inst) else { return };
        let (deep, ty) = (self.provenance.deepen(&near), ir.ty(ir.result(self.inst)));
        if deep != near || deep.0[0].value().is_none() {
            let direct = self.lane(&deep, ty);
            self.consider(direct, Rule::DirectExtract, true);
        }
        let source = whole_lane(&deep, ty.bytes() as usize, 0).and_then(|(source, _)| ir.def(source));
        self.fuel = FUEL;
        let computed = self.computed_lane(&deep, ty);
        let loads = source.is_some_and(|source| ir.opcode(source) == Opcode::Load);
        self.consider(computed, if loads { Rule::NarrowLoad } else { Rule::Scalarize }, false);
    }

    /// The scalar with these bytes, if they lie together.
    fn lane(&mut self, bytes: &Bytes, ty: Type) -> Option<Id> {
        let (ir, plan) = (self.gather.ir, &mut *self.gather.plan);
        let known = bytes.known();
        if known.unknown & ones(ty.bits()) == 0 {
            return Some(plan.constant(ty, known.bits));
        }
        let (source, index) = whole_lane(bytes, ty.bytes() as usize, 0)?;
        let existing = plan.existing(ir, source);
        match ir.ty(source) {
            from if from.is_vector() => Some(plan.extract(existing, ty, index)),
            from => (from.bits() == ty.bits()).then(|| plan.cast(existing, ty)),
        }
    }

    /// Computes or loads the lane alone, if it is the only one of its vector that is read.
    fn computed_lane(&mut self, bytes: &Bytes, ty: Type) -> Option<Id> {
        let (ir, width) = (self.gather.ir, ty.bytes() as usize);
        let (source, index) = whole_lane(bytes, width, 0)?;
        if !is_v128(ir.ty(source)) || self.demand.of(source) & !lane_bytes(width, index) != 0 {
            return None;
        }
        let def = ir.def(source)?;
        if let Some(load) = Access::of(ir, def) {
            // A narrower load would trap in fewer places.
            let offset = (index * width) as i32;
            let narrows = load.plain
                && load.flags.notrap()
                && !load.flags.can_move()
                && self.gather.plan.target.is_little(load.flags);
            if !narrows || limits::moved_offset(load.offset, offset.into()).is_none() {
                return None;
            }
            return Some(self.gather.plan.part_of_load(def, ty, offset));
        }
        let mut op = LaneOp::of(ir, def)?;
        let lane = match shape(op.opcode) {
            Some(Shape::Bitwise) => ty.as_int(),
            _ => Some(op.lane).filter(|lane| lane.bits() == ty.bits())?,
        };
        self.fuel = self.fuel.checked_sub(1)?;
        let mut operands = SmallVec::<[Id; 2]>::new();
        for position in 0..op.arity {
            let operand = ir.arg(def, position);
            if position == 1 && operand == ir.arg(def, 0) {
                operands.push(operands[0]);
                continue;
            }
            let near = bytes.through(source, &self.provenance.shallow(ir, operand));
            let deep = self.provenance.deepen(&near);
            let computed = self.computed_lane(&deep, lane).filter(|&id| self.gather.plan.is_legal(id));
            operands.push(computed.or_else(|| self.lane(&deep, lane)).or_else(|| self.lane(&near, lane))?);
        }
        let plan = &mut *self.gather.plan;
        // x86-64 would swap an addition to read the load, and then have to build the constant in a register.
        if op.opcode == Opcode::Fadd
            && plan.target.any_x64()
            && plan.is_load(operands[0])
            && let Some(bits) = plan.as_constant(operands[1])
        {
            op.opcode = Opcode::Fsub;
            operands[1] = plan.constant(lane, Operation::plain(Opcode::Fneg, lane)?.constant(&[bits])?);
        }
        let result = self.apply(op, Item::Op(op.opcode, lane), operands);
        Some(self.gather.plan.cast(result, ty))
    }

    pub fn try_arithmetic(&mut self, bytes: &Bytes) {
        self.fuel = FUEL;
        let vectorized = self.vectorized(bytes);
        self.consider(vectorized, Rule::Vectorize, false);
        self.fuel = FUEL;
        if self.moves_added(bytes).is_some_and(|added| added <= 0) {
            self.fuel = FUEL;
            let permuted = self.permuted(bytes);
            self.consider(permuted, Rule::PermuteOperands, false);
        }
    }

    /// The best vector with these bytes, for an operand of a new operation.
    fn operand(&mut self, near: &Bytes) -> Option<Id> {
        let deep = self.provenance.deepen(near);
        let moved = self.gather.vector(&deep);
        if deep.in_place().is_some_and(|source| is_v128(self.gather.ir.ty(source))) {
            return moved;
        }
        let cut = if *near == deep { None } else { self.gather.vector(near) };
        let computed = self.vectorized(&deep).or_else(|| self.permuted(&deep));
        self.gather.plan.best([moved, cut, computed])
    }

    /// One vector operation for the lanes that are the same scalar operation.
    fn vectorized(&mut self, bytes: &Bytes) -> Option<Id> {
        let ir = self.gather.ir;
        let scalar_op = |value: Value| if ir.ty(value).is_vector() { None } else { LaneOp::of(ir, ir.def(value)?) };
        let op = bytes.0.iter().find_map(|source| scalar_op(source.value()?))?;
        let width = op.lane.bytes() as usize;
        let lanes: SmallVec<[(usize, Inst); 4]> = (0..16 / width)
            .filter_map(|index| {
                let (scalar, _) = whole_lane(bytes, width, index)?;
                if scalar_op(scalar) == Some(op) { Some((index, ir.def(scalar)?)) } else { None }
            })
            .collect();
        if lanes.iter().all(|lane| lane.1 == lanes[0].1) {
            return None;
        }
        self.fuel = self.fuel.checked_sub(1)?;

        let (mut inputs, mut covered) = ([Bytes::FREE; 2], 0);
        let mut first_origins = None;
        for &(index, inst) in &lanes {
            let mut scalars: SmallVec<[Bytes; 2]> =
                ir.args(inst).take(op.arity).map(|arg| self.scalar_bytes(arg)).collect();
            let origins = (self.origin(&scalars[0]), self.origin(&scalars[op.arity - 1]));
            let (left, right) = *first_origins.get_or_insert(origins);
            if law(op.opcode).is_some_and(|law| law.commutes)
                && origins.0 != left
                && (origins.0 == right || origins.1 == left)
            {
                scalars.swap(0, 1);
            }
            for (input, scalar) in inputs.iter_mut().zip(&scalars) {
                input.0[index * width..][..width].copy_from_slice(&scalar.0[..width]);
            }
            covered |= lane_bytes(width, index);
        }
        if is_float_arithmetic(op.opcode) {
            fill_idle_lanes(&mut inputs, width, covered);
        }
        let operands = inputs[..op.arity].iter().map(|input| self.operand(input)).collect::<Option<_>>()?;
        let result = self.apply(op, Item::Op(op.opcode, op.lane.by(16 / width as u32)?), operands);
        let rest = bytes.only(!covered);
        if rest.read() == 0 {
            return Some(result);
        }
        let others = self.operand(&rest)?;
        self.gather.blend(result, others, covered, bytes.read())
    }

    /// A scalar's bytes in terms of the vector that it is extracted from, if it is.
    fn scalar_bytes(&self, scalar: Value) -> Bytes {
        let ir = self.gather.ir;
        let extract = ir.def_by(ir.uncast(scalar), Opcode::Extractlane);
        extract.and_then(|extract| self.one_step(extract)).unwrap_or_else(|| self.provenance.of(ir, scalar))
    }

    /// What tells one operand from the other, across lanes: its vector, or how it is computed.
    fn origin(&self, scalar: &Bytes) -> (Option<Value>, Option<Opcode>) {
        let ir = self.gather.ir;
        match self.provenance.deepen(scalar).0[0].value() {
            Some(value) if !ir.ty(value).is_vector() => (None, ir.def(value).map(|def| ir.opcode(def))),
            vector => (vector, None),
        }
    }

    /// The operation that all the bytes come from, in whole lanes, if nothing else uses it.
    fn sole_operation(&self, bytes: &Bytes) -> Option<(Value, Inst, LaneOp)> {
        let ir = self.gather.ir;
        let source = bytes.0.iter().find(|&&source| source != Source::FREE)?.value()?;
        if !is_v128(ir.ty(source)) || !has_one_reader(ir, source) {
            return None;
        }
        let def = ir.def(source)?;
        let (op, width) = (LaneOp::of(ir, def)?, lane_width(ir, def)?);
        let mut read = (0..16 / width).filter(|&index| bytes.read() & lane_bytes(width, index) != 0);
        read.all(|index| whole_lane(bytes, width, index).is_some_and(|lane| lane.0 == source))
            .then_some((source, def, op))
    }

    /// The operand's sources for these bytes of the operation's result, widened to whole lanes.
    fn through(&self, bytes: &Bytes, def: Inst, position: usize) -> Bytes {
        let ir = self.gather.ir;
        let (operand, width) = (self.provenance.shallow(ir, ir.arg(def, position)), lane_width(ir, def).unwrap_or(1));
        let mut sources = Bytes::FREE;
        for (index, lane) in sources.0.chunks_mut(width).enumerate() {
            if let Some((_, from)) = whole_lane(bytes, width, index) {
                lane.copy_from_slice(&operand.0[from * width..][..width]);
            } else if is_float_arithmetic(ir.opcode(def)) {
                // It computes what it did in that lane, so it meets no new subnormal.
                lane.copy_from_slice(&operand.0[index * width..][..width]);
            }
        }
        sources
    }

    /// How many more moves the operands would need, if this permutation were pushed through the arithmetic.
    fn moves_added(&mut self, bytes: &Bytes) -> Option<i32> {
        let (_, def, op) = self.sole_operation(bytes)?;
        self.fuel = self.fuel.checked_sub(1)?;
        let (ir, mut added) = (self.gather.ir, 0);
        for position in 0..op.arity {
            let operand = ir.uncast(ir.arg(def, position));
            if ir.is_literal(operand) || position > 0 && operand == ir.uncast(ir.arg(def, 0)) {
                continue;
            }
            let near = self.through(bytes, def, position);
            added += match self.provenance.traced(operand) {
                Some(own) => {
                    let (deep, dies) = (self.provenance.deepen(&near), has_one_reader(ir, operand));
                    let is_free = deep.in_place().is_some_and(|value| is_v128(ir.ty(value)));
                    if deep == own.only(deep.read()) { 0 } else { i32::from(!is_free) - i32::from(dies) }
                }
                None => self.moves_added(&near).unwrap_or(1).min(1),
            };
        }
        Some(added)
    }

    /// The operation, on operands that are permuted in place of its result.
    fn permuted(&mut self, bytes: &Bytes) -> Option<Id> {
        let (source, def, op) = self.sole_operation(bytes)?;
        self.fuel = self.fuel.checked_sub(1)?;
        let operands =
            (0..op.arity).map(|position| self.operand(&self.through(bytes, def, position))).collect::<Option<_>>()?;
        let result = self.apply(op, Item::Reused(op.opcode, self.gather.ir.ty(source)), operands);
        Some(self.gather.plan.discount(result))
    }
}

/// Makes the lanes that are not `covered` repeat one that is, so that they hold no subnormal that it does not.
fn fill_idle_lanes(inputs: &mut [Bytes; 2], width: usize, covered: u16) {
    let model = covered.trailing_zeros() as usize;
    for index in (0..16 / width).filter(|&index| covered & lane_bytes(width, index) == 0) {
        for input in inputs.iter_mut() {
            input.0.copy_within(model..model + width, index * width);
        }
    }
}

/// Whether one instruction reads the vector, directly or through one cast, so that it dies with that one.
fn has_one_reader(ir: &Ir<'_>, value: Value) -> bool {
    let only_user = |value| {
        let mut users = ir.uses(value).map(|user| user.inst);
        users.next().filter(|&first| ir.use_count(value) <= 2 && users.all(|other| other == first))
    };
    match only_user(value) {
        Some(cast) if ir.opcode(cast) == Opcode::Bitcast => only_user(ir.result(cast)).is_some(),
        user => user.is_some(),
    }
}
