//! Gives each value of an iteration its lanes, no wider than what is read of it.
//!
//! A C-like front end computes bytes in `i32`. The low bits of a sum or a product depend on no others, so those are computed
//! at the width of the store. What reads high bits, such as a comparison, is computed at the narrowest that its range fits in.

use super::masks::{Choice, Masks, Predicate};
use super::recipe::{Kind, Recipe, integers};
use super::widths::{Bounds, Ranges, Vector};
use crate::analysis::induction::CountedLoop;
use crate::eval::transfer::wrapping_opcode;
use crate::host::{Access, Inspect, Map, is_scalar, ones, vector_of};
use crate::ir::Ir;
use crate::machine::Item;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Inst, Opcode, Type, Value, types};

/// These functions call one another for a value's operands, up to this depth.
const DEPTH_LIMIT: u32 = 48;
/// More would not be worth it, nor stay in registers.
const MOST_NODES: usize = 1000;

pub(super) const UNSUPPORTED: &str = "it has an operation that this target has no good vector form of";
pub(super) const CARRIED: &str = "an iteration needs a value from the one before, which is no integer reduction";

pub(super) type Outcome<T> = Result<T, &'static str>;

pub(super) struct Lanes<'a, 't> {
    pub ir: &'a Ir<'a>,
    pub counted: &'a CountedLoop,
    pub recipe: Recipe<'t>,
    /// In bits. One vector has a lane of this width for each iteration of a step.
    pub narrowest: u32,
    pub ranges: Ranges,
    /// What each load gives, at the width that it has in memory.
    pub loaded: Map<Inst, Vector>,
    made: Map<(Value, u32), Vector>,
    pub masks: Masks,
    depth: u32,
}

impl<'a, 't> Lanes<'a, 't> {
    pub fn new(ir: &'a Ir<'a>, counted: &'a CountedLoop, recipe: Recipe<'t>, narrowest: u32) -> Self {
        let ranges = Ranges::new(ir, &counted.trace);
        let (loaded, made) = (Map::default(), Map::default());
        Self { ir, counted, recipe, narrowest, ranges, loaded, made, masks: Masks::default(), depth: 0 }
    }

    pub fn parts(&self, width: u32) -> u32 {
        width / self.narrowest
    }

    /// The width at which nothing of the value is lost.
    pub fn full_width(&self, value: Value) -> u32 {
        self.ir.ty(value).bits().max(self.narrowest)
    }

    pub fn bounds(&self, value: Value) -> Bounds {
        self.ranges.of(self.ir, value)
    }

    /// The narrowest lanes below its type's own that an integer fits in, and whether as a signed one.
    pub fn narrow_fit(&self, value: Value) -> Option<(u32, bool)> {
        self.bounds(value).narrowest(self.narrowest..self.ir.ty(value).bits())
    }

    pub fn repeated(&mut self, kind: Kind, ty: Type) -> Vector {
        Vector::from_elem(self.recipe.add(kind, ty, &[]), self.parts(ty.lane_bits()) as usize)
    }

    pub fn constant(&mut self, width: u32, lane: u128) -> Vector {
        Vector::from_elem(self.recipe.constant(integers(width), lane), self.parts(width) as usize)
    }

    /// One operation, part by part.
    pub fn each(&mut self, kind: Kind, ty: Type, operands: &[&Vector]) -> Vector {
        let of_part = |part| operands.iter().map(|operand| operand[part]).collect::<Vector>();
        (0..operands[0].len()).map(|part| self.recipe.add(kind, ty, &of_part(part))).collect()
    }

    pub fn op(&mut self, opcode: Opcode, width: u32, operands: &[&Vector]) -> Vector {
        self.each(Kind::Op(opcode), integers(width), operands)
    }

    pub fn deeper<T>(&mut self, work: impl FnOnce(&mut Self) -> Outcome<T>) -> Outcome<T> {
        if self.depth == DEPTH_LIMIT || self.recipe.len() > MOST_NODES {
            return Err("it is too large");
        }
        self.ir.charge(1);
        self.depth += 1;
        let outcome = work(self);
        self.depth -= 1;
        outcome
    }

    /// An equal value whose lanes are right wherever this one's must be. Those of an arm are right only where the arm runs.
    pub fn resolve(&self, value: Value) -> Value {
        let invariants = &self.counted.evolution.invariants;
        let leader = invariants.leader(value);
        if invariants.contains(leader) || self.counted.trace.is_on_spine(self.ir.def_block(leader)) {
            leader
        } else {
            value
        }
    }

    /// Lanes that have the value's low bits. Any bits beyond its type are garbage. A float has only its own width.
    pub fn bits(&mut self, value: Value, width: u32) -> Outcome<Vector> {
        let value = self.resolve(value);
        if let Some(vector) = self.made.get(&(value, width)) {
            return Ok(vector.clone());
        }
        let vector = self.deeper(|lanes| lanes.make(value, width))?;
        self.made.insert((value, width), vector.clone());
        Ok(vector)
    }

    /// Lanes that hold the value as a signed or an unsigned number, which must fit them.
    pub fn exact(&mut self, value: Value, width: u32, signed: bool) -> Outcome<Vector> {
        let (own, full) = (self.ir.ty(value).bits(), self.full_width(value));
        if width <= own {
            return self.bits(value, width);
        }
        if self.counted.evolution.invariants.contains(value) {
            return Ok(self.repeated(Kind::Splat(value, signed), integers(width)));
        }
        let mut vector = self.bits(value, full)?;
        if own < full && signed {
            for opcode in [Opcode::Ishl, Opcode::Sshr] {
                vector = self.each(Kind::Shift(opcode, full - own), integers(full), &[&vector]);
            }
        } else if own < full {
            let low_bits = self.constant(full, ones(own));
            vector = self.op(Opcode::Band, full, &[&vector, &low_bits]);
        }
        Ok(self.recipe.resize(vector, (full, width), signed, None))
    }

    fn make(&mut self, value: Value, width: u32) -> Outcome<Vector> {
        let (ir, ty) = (self.ir, self.ir.ty(value));
        if !is_scalar(ty) || ty.is_float() && ty.bits() != width || width < self.narrowest {
            return Err(UNSUPPORTED);
        }
        let vector_type = if ty.is_float() { vector_of(ty) } else { integers(width) };
        if let Some(bits) = ir.literal(ir.uncast(value)) {
            return Ok(Vector::from_elem(self.recipe.constant(vector_type, bits), self.parts(width) as usize));
        }
        if self.counted.evolution.invariants.contains(value) {
            return Ok(self.repeated(Kind::Splat(value, false), vector_type));
        }
        if ir.as_param(value).is_some_and(|(block, _)| block == self.counted.trace.header) {
            self.counted.evolution.step(value).and_then(|step| step.constant()).ok_or(CARRIED)?;
            return Ok((0..self.parts(width))
                .map(|part| self.recipe.add(Kind::Counter(value, part), vector_type, &[]))
                .collect());
        }
        if let Some((fit, signed)) =
            self.narrow_fit(value).filter(|&(fit, _)| ty.is_int() && fit < width && !self.is_flag(value))
        {
            let narrow = self.bits(value, fit)?;
            return Ok(self.recipe.resize(narrow, (fit, width), signed, None));
        }
        if let Some((opcode, operands)) = self.as_extreme(value) {
            return self.extreme(opcode, operands, width);
        }
        if let Some(Choice { condition, arms }) = self.as_choice(value) {
            let arms = [self.bits(arms[0], width)?, self.bits(arms[1], width)?];
            return self.select(Predicate::Truth(condition, true), vector_type, arms);
        }
        match ir.def(value) {
            None => self.merge(value, vector_type),
            Some(inst) if self.loaded.contains_key(&inst) => {
                let load = Access::of(ir, inst).expect("it is a load");
                Ok(self.recipe.resize(self.loaded[&inst].clone(), (load.ty.bits(), width), load.signed, None))
            }
            Some(_) if self.is_flag(value) => {
                let arms = [self.constant(width, 1), self.constant(width, 0)];
                self.select(Predicate::Truth(value, true), vector_type, arms)
            }
            Some(inst) if ir.opcode(inst) == Opcode::Bitcast && is_scalar(ir.ty(ir.arg(inst, 0))) => {
                let whole = self.bits(ir.arg(inst, 0), self.full_width(value))?;
                Ok(self.recipe.resize(whole, (self.full_width(value), width), false, None))
            }
            Some(inst) if ty.is_float() => self.float_operation(inst),
            Some(inst) => self.integer_operation(inst, width),
        }
    }

    /// A parameter of a block in which several arms meet.
    fn merge(&mut self, param: Value, ty: Type) -> Outcome<Vector> {
        let (ir, (block, index)) = (self.ir, self.ir.as_param(param).expect("it is a parameter"));
        let mut merged = None;
        for edge in self.counted.trace.edges_into(ir, block) {
            let input = self.bits(ir.edge_arg(edge, index).expect("the parameter is free"), ty.lane_bits())?;
            merged = Some(match merged {
                Some(others) => self.select(Predicate::Edge(edge), ty, [input, others])?,
                None => input,
            });
        }
        Ok(merged.expect("each block of a trace has a way in"))
    }

    fn integer_operation(&mut self, inst: Inst, width: u32) -> Outcome<Vector> {
        use Opcode::*;
        let (ir, result, opcode) = (self.ir, self.ir.result(inst), wrapping_opcode(self.ir.opcode(inst)));
        let (Some(&first), own) = (ir.operands(inst).first(), ir.ty(result).bits()) else { return Err(UNSUPPORTED) };
        let amount = ir.operands(inst).get(1).and_then(|&amount| ir.literal(amount)).map(|amount| amount as u32 % own);
        match opcode {
            _ if !is_scalar(ir.ty(first)) => Err(UNSUPPORTED),
            Ireduce => self.bits(first, width),
            Uextend | Sextend => self.exact(first, width, opcode == Sextend),
            Imul | Ishl if width == 8 && !self.recipe.is_legal(Item::Op(opcode, types::I8X16)) => {
                let wide = self.integer_operation(inst, 16)?;
                Ok(self.recipe.resize(wide, (16, 8), false, (own > 8).then(|| self.bounds(result))))
            }
            Iadd | Isub | Imul | Band | Bor | Bxor => {
                let operands = [self.bits(first, width)?, self.bits(ir.arg(inst, 1), width)?];
                Ok(self.op(opcode, width, &[&operands[0], &operands[1]]))
            }
            Bnot | Ineg => {
                let operand = self.bits(first, width)?;
                Ok(self.op(opcode, width, &[&operand]))
            }
            Ishl if let Some(amount) = amount => {
                let operand = self.bits(first, width)?;
                Ok(self.shift_left(&operand, width, amount))
            }
            Ushr | Sshr if let Some(amount) = amount => self.shift_right(inst, width, amount),
            Rotl | Rotr if let Some(amount) = amount => {
                let (full, left) =
                    (self.full_width(result), if opcode == Rotl { amount } else { (own - amount) % own });
                let operand = self.exact(first, full, false)?;
                let high = self.shift_left(&operand, full, left);
                let low = self.each(Kind::Shift(Ushr, (own - left) % own), integers(full), &[&operand]);
                let rotated = self.op(Bor, full, &[&high, &low]);
                Ok(self.recipe.resize(rotated, (full, width), false, None))
            }
            Ishl | Ushr | Sshr
                if own >= self.narrowest && self.counted.evolution.invariants.contains(ir.arg(inst, 1)) =>
            {
                let operand = self.bits(first, own)?;
                let shifted = self.each(Kind::ShiftBy(opcode, ir.arg(inst, 1)), integers(own), &[&operand]);
                Ok(self.recipe.resize(shifted, (own, width), false, None))
            }
            Iabs => {
                let fit = self.bounds(first).hull(Bounds::OF_MASK).narrowest(self.narrowest..own);
                let fit = fit.map_or(self.full_width(first), |(fit, _)| fit);
                let operand = self.exact(first, fit, true)?;
                let magnitude = self.op(Iabs, fit, &[&operand]);
                Ok(self.recipe.resize(magnitude, (fit, width), false, None))
            }
            FcvtToSintSat if (ir.ty(first), own) == (types::F32, 32) => {
                let operand = self.float_operand(inst, 0)?;
                let converted = self.each(Kind::Op(opcode), types::F32X4, &[&operand]);
                Ok(self.recipe.resize(converted, (32, width), true, None))
            }
            _ => Err(UNSUPPORTED),
        }
    }

    fn shift_left(&mut self, operand: &Vector, width: u32, amount: u32) -> Vector {
        if amount < width {
            self.each(Kind::Shift(Opcode::Ishl, amount), integers(width), &[operand])
        } else {
            self.constant(width, 0)
        }
    }

    fn shift_right(&mut self, inst: Inst, width: u32, amount: u32) -> Outcome<Vector> {
        let (ir, operand, result) = (self.ir, self.ir.arg(inst, 0), self.ir.result(inst));
        if let Some(mean) = self.rounded_mean(inst, width, amount)? {
            return Ok(mean);
        }
        // What is not negative shifts alike either way.
        let (bounds, own) = (self.bounds(operand), ir.ty(operand).bits());
        let signed = ir.opcode(inst) == Opcode::Sshr && bounds.0 < 0;
        let opcode = if signed { Opcode::Sshr } else { Opcode::Ushr };
        let is_enough = |&fit: &u32| fit >= own || bounds.fits(fit, signed);
        let is_legal =
            |&fit: &u32| fit >= self.narrowest && amount < fit && self.recipe.is_legal(Item::Op(opcode, integers(fit)));
        let fit = super::widths::WIDTHS.into_iter().filter(is_enough).find(is_legal).ok_or(UNSUPPORTED)?;
        let exact = self.exact(operand, fit, signed)?;
        let shifted = self.each(Kind::Shift(opcode, amount), integers(fit), &[&exact]);
        Ok(self.recipe.resize(shifted, (fit, width), signed, (amount > 0).then(|| self.bounds(result))))
    }

    /// `(a + b + 1) >> 1` of narrow unsigned numbers is one instruction.
    fn rounded_mean(&mut self, shift: Inst, width: u32, amount: u32) -> Outcome<Option<Vector>> {
        let ir = self.ir;
        let sum = ir.constant_sum(ir.arg(shift, 0)).filter(|&(_, addend)| addend == 1 && amount == 1);
        let Some(sum) = sum.and_then(|(sum, _)| ir.def_by(sum, Opcode::Iadd)) else { return Ok(None) };
        self.on_narrow_unsigned(Opcode::AvgRound, sum, width)
    }

    /// The operation on the operands of a sum or a difference, if they are unsigned numbers of this width, and it is wider.
    fn on_narrow_unsigned(&mut self, opcode: Opcode, sum: Inst, width: u32) -> Outcome<Option<Vector>> {
        let ir = self.ir;
        if width >= ir.ty(ir.result(sum)).bits()
            || !ir.args(sum).all(|arg| self.bounds(arg).fits(width, false))
            || !self.recipe.is_legal(Item::Op(opcode, integers(width)))
        {
            return Ok(None);
        }
        let operands = [self.bits(ir.arg(sum, 0), width)?, self.bits(ir.arg(sum, 1), width)?];
        Ok(Some(self.op(opcode, width, &[&operands[0], &operands[1]])))
    }

    /// A minimum or a maximum.
    fn extreme(&mut self, opcode: Opcode, operands: [Value; 2], width: u32) -> Outcome<Vector> {
        use Opcode::*;
        let ir = self.ir;
        for [sum, limit] in [operands, [operands[1], operands[0]]] {
            let saturating = match (opcode, ir.def(sum).map(|def| (def, ir.opcode(def))), ir.literal(limit)) {
                (Umin | Smin, Some((def, Iadd)), Some(most)) if most == ones(width) => {
                    self.on_narrow_unsigned(UaddSat, def, width)?
                }
                (Smax, Some((def, Isub)), Some(0)) => self.on_narrow_unsigned(UsubSat, def, width)?,
                _ => None,
            };
            if let Some(vector) = saturating {
                return Ok(vector);
            }
        }
        let (both, is_signed) =
            (self.bounds(operands[0]).hull(self.bounds(operands[1])), matches!(opcode, Smin | Smax));
        let narrow = both.narrowest(self.narrowest..ir.ty(operands[0]).bits());
        let (fit, signed) = narrow.unwrap_or((self.full_width(operands[0]), is_signed));
        let opcode = match opcode {
            Smin if !signed => Umin,
            Smax if !signed => Umax,
            other => other,
        };
        let [a, b] = [self.exact(operands[0], fit, signed)?, self.exact(operands[1], fit, signed)?];
        let chosen = self.combine(opcode, fit, &a, &b);
        Ok(self.recipe.resize(chosen, (fit, width), signed, None))
    }

    /// An operation of two operands. A minimum or a maximum that the target lacks is spelled out.
    pub fn combine(&mut self, opcode: Opcode, width: u32, a: &Vector, b: &Vector) -> Vector {
        let (condition, keeps_greater) = match opcode {
            _ if self.recipe.is_legal(Item::Op(opcode, integers(width))) => return self.op(opcode, width, &[a, b]),
            Opcode::Smin | Opcode::Smax => (IntCC::SignedGreaterThan, opcode == Opcode::Smax),
            Opcode::Umin | Opcode::Umax => (IntCC::UnsignedGreaterThan, opcode == Opcode::Umax),
            _ => return self.op(opcode, width, &[a, b]),
        };
        let is_greater = self.each(Kind::Icmp(condition), integers(width), &[a, b]);
        self.op(Opcode::Bitselect, width, &if keeps_greater { [&is_greater, a, b] } else { [&is_greater, b, a] })
    }
}
