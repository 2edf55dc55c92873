//! If-conversion: a condition becomes a mask of lanes, and a branch a choice by that mask.

use super::lanes::{Lanes, Outcome, UNSUPPORTED};
use super::recipe::{Kind, integers};
use super::widths::{Bounds, Vector, WIDTHS};
use crate::analysis::facts::implications::is_boolean;
use crate::analysis::induction::invariants::is_integer;
use crate::eval::transfer::is_signed;
use crate::host::{Inspect, Map, is_scalar, vector_of};
use crate::ir::Edge;
use crate::machine::Item;
use cranelift_codegen::ir::condcodes::{CondCode, FloatCC, IntCC};
use cranelift_codegen::ir::{Block, Inst, InstructionData, Opcode, Type, Value};

/// How many blocks of an arm are followed back to its branch.
const LONGEST_ARM: usize = 4;

/// What holds in some iterations.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Predicate {
    /// The value is not zero, or with `false`, it is.
    Truth(Value, bool),
    Edge(Edge),
    Block(Block),
}

/// Each lane is all ones or all zeros.
#[derive(Clone)]
pub(super) struct LaneMask {
    vector: Vector,
    width: u32,
    /// Whether the zeros are where it holds. Inverting costs an instruction, which a choice can do without.
    is_inverted: bool,
}

impl LaneMask {
    fn inverted(self, inverts: bool) -> Self {
        Self { is_inverted: self.is_inverted != inverts, ..self }
    }
}

pub(super) type Masks = Map<Predicate, LaneMask>;

/// A `select`, or the parameter in which the two arms of one branch meet.
pub(super) struct Choice {
    pub condition: Value,
    pub arms: [Value; 2],
}

impl Lanes<'_, '_> {
    /// Whether the value is made by a comparison or a test for overflow.
    pub fn is_flag(&self, value: Value) -> bool {
        let ir = self.ir;
        ir.def(value)
            .is_some_and(|def| matches!(ir.opcode(def), Opcode::Icmp | Opcode::Fcmp) || ir.result(def) != value)
    }

    pub fn as_choice(&self, value: Value) -> Option<Choice> {
        let (ir, trace) = (self.ir, &self.counted.trace);
        if let Some(select) = ir.def_by(value, Opcode::Select) {
            return Some(Choice { condition: ir.arg(select, 0), arms: [ir.arg(select, 1), ir.arg(select, 2)] });
        }
        let (block, index) = ir.as_param(value)?;
        let mut edges = trace.edges_into(ir, block);
        let (Some(first), Some(second), None) = (edges.next(), edges.next(), edges.next()) else { return None };
        let [start, other_start] = [self.start_of_arm(first)?, self.start_of_arm(second)?];
        let mut arms = [ir.edge_arg(first, index)?, ir.edge_arg(second, index)?];
        arms.rotate_left(ir[start].slot as usize % 2);
        (ir.other_arm(start) == Some(other_start)).then(|| Choice { condition: ir.arg(ir[start].branch, 0), arms })
    }

    /// The edge of a branch that alone leads to this one, and leads nowhere else.
    fn start_of_arm(&self, mut edge: Edge) -> Option<Edge> {
        let (ir, trace) = (self.ir, &self.counted.trace);
        for _ in 0..LONGEST_ARM {
            let from = ir[edge].from;
            if trace.edges_from(ir, from).count() > 1 {
                return Some(edge);
            }
            let mut earlier = trace.edges_into(ir, from).filter(|_| from != trace.header);
            let (Some(only), None) = (earlier.next(), earlier.next()) else { break };
            edge = only;
        }
        None
    }

    /// An integer minimum or maximum, however it is spelled.
    pub fn as_extreme(&self, value: Value) -> Option<(Opcode, [Value; 2])> {
        use Opcode::*;
        let ir = self.ir;
        if let Some(InstructionData::Binary { opcode: opcode @ (Smin | Smax | Umin | Umax), args }) =
            ir.def(value).map(|def| *ir.data(def))
        {
            return Some((opcode, args));
        }
        let Choice { condition, arms } = self.as_choice(value)?;
        let InstructionData::IntCompare { cond, args, .. } = *ir.data(ir.def(ir.unextended(condition))?) else {
            return None;
        };
        let is_same = |a: Value, b: Value| {
            self.resolve(a) == self.resolve(b)
                || ir.is_literal(a) && ir.ty(a) == ir.ty(b) && ir.literal(a) == ir.literal(b)
        };
        let cond = if is_same(args[0], arms[0]) && is_same(args[1], arms[1]) {
            cond
        } else if is_same(args[0], arms[1]) && is_same(args[1], arms[0]) {
            cond.swap_args()
        } else {
            return None;
        };
        let opcode = match (cond.unsigned(), is_signed(cond)) {
            (IntCC::Equal | IntCC::NotEqual, _) => return None,
            (IntCC::UnsignedLessThan | IntCC::UnsignedLessThanOrEqual, signed) => {
                if signed {
                    Smin
                } else {
                    Umin
                }
            }
            (_, signed) => {
                if signed {
                    Smax
                } else {
                    Umax
                }
            }
        };
        Some((opcode, args))
    }

    /// The first arm's lanes where the predicate holds, and the second's elsewhere.
    pub fn select(&mut self, predicate: Predicate, ty: Type, mut arms: [Vector; 2]) -> Outcome<Vector> {
        let (width, mask) = (ty.lane_bits(), self.mask(predicate)?);
        let vector = self.at_width(&mask, width);
        arms.rotate_left(mask.is_inverted.into());
        let is_zero = arms.each_ref().map(|arm| arm.iter().all(|&part| self.recipe[part].kind == Kind::Constant(0)));
        Ok(match is_zero {
            [_, true] => self.op(Opcode::Band, width, &[&vector, &arms[0]]),
            [true, _] => {
                let others = self.op(Opcode::Bnot, width, &[&vector]);
                self.op(Opcode::Band, width, &[&arms[1], &others])
            }
            _ => self.each(Kind::Op(Opcode::Bitselect), ty, &[&vector, &arms[0], &arms[1]]),
        })
    }

    /// Lanes that are not zero where all the predicates hold.
    pub fn where_all(&mut self, predicates: &[Predicate]) -> Outcome<Vector> {
        let mut all = self.mask(predicates[0])?;
        for &predicate in &predicates[1..] {
            let mask = self.mask(predicate)?;
            all = self.both(all, mask);
        }
        Ok(if all.is_inverted { self.op(Opcode::Bnot, all.width, &[&all.vector]) } else { all.vector })
    }

    fn at_width(&mut self, mask: &LaneMask, width: u32) -> Vector {
        self.recipe.resize(mask.vector.clone(), (mask.width, width), true, Some(Bounds::OF_MASK))
    }

    fn both(&mut self, a: LaneMask, b: LaneMask) -> LaneMask {
        let (width, is_inverted) = (a.width.min(b.width), a.is_inverted && b.is_inverted);
        let [a, b] = [a, b].map(|mask| {
            let vector = self.at_width(&mask, width);
            if mask.is_inverted != is_inverted { self.op(Opcode::Bnot, width, &[&vector]) } else { vector }
        });
        LaneMask {
            vector: self.op(if is_inverted { Opcode::Bor } else { Opcode::Band }, width, &[&a, &b]),
            width,
            is_inverted,
        }
    }

    fn either(&mut self, a: LaneMask, b: LaneMask) -> LaneMask {
        self.both(a.inverted(true), b.inverted(true)).inverted(true)
    }

    fn mask(&mut self, predicate: Predicate) -> Outcome<LaneMask> {
        if let Some(mask) = self.masks.get(&predicate) {
            return Ok(mask.clone());
        }
        let mask = self.deeper(|lanes| match predicate {
            Predicate::Truth(condition, truth) => Ok(lanes.truth(lanes.resolve(condition))?.inverted(!truth)),
            Predicate::Edge(edge) => lanes.edge_mask(edge),
            Predicate::Block(block) => lanes.block_mask(block),
        })?;
        self.masks.insert(predicate, mask.clone());
        Ok(mask)
    }

    fn edge_mask(&mut self, edge: Edge) -> Outcome<LaneMask> {
        let (ir, trace, from) = (self.ir, &self.counted.trace, self.ir[edge].from);
        if trace.edges_from(ir, from).count() == 1 {
            return self.mask(Predicate::Block(from));
        }
        if ir.opcode(ir[edge].branch) != Opcode::Brif {
            return Err(UNSUPPORTED);
        }
        let taken = self.mask(Predicate::Truth(ir.arg(ir[edge].branch, 0), ir[edge].slot == 0))?;
        if trace.is_on_spine(from) {
            return Ok(taken);
        }
        let reached = self.mask(Predicate::Block(from))?;
        Ok(self.both(reached, taken))
    }

    fn block_mask(&mut self, block: Block) -> Outcome<LaneMask> {
        let (ir, trace) = (self.ir, &self.counted.trace);
        if trace.is_on_spine(block) {
            return Ok(LaneMask {
                vector: self.constant(self.narrowest, u128::MAX),
                width: self.narrowest,
                is_inverted: false,
            });
        }
        let mut any = None;
        for edge in trace.edges_into(ir, block) {
            let mask = self.mask(Predicate::Edge(edge))?;
            any = Some(match any {
                Some(others) => self.either(others, mask),
                None => mask,
            });
        }
        Ok(any.expect("each block of a trace has a way in"))
    }

    fn truth(&mut self, condition: Value) -> Outcome<LaneMask> {
        use {InstructionData::*, Opcode::*};
        let ir = self.ir;
        if !is_integer(ir.ty(condition)) {
            return Err(UNSUPPORTED);
        }
        if self.counted.evolution.invariants.contains(condition) {
            let vector = self.repeated(Kind::SplatTruth(condition), integers(self.narrowest));
            return Ok(LaneMask { vector, width: self.narrowest, is_inverted: false });
        }
        match ir.def(condition).map(|def| (def, *ir.data(def))) {
            Some((def, _)) if ir.result(def) != condition => self.overflows(def),
            Some((_, Unary { opcode: Uextend | Sextend, arg })) => self.mask(Predicate::Truth(arg, true)),
            Some((_, Binary { opcode: opcode @ (Band | Bor), args }))
                if args.into_iter().all(|arg| is_boolean(ir, arg)) =>
            {
                let [a, b] = [self.mask(Predicate::Truth(args[0], true))?, self.mask(Predicate::Truth(args[1], true))?];
                Ok(if opcode == Band { self.both(a, b) } else { self.either(a, b) })
            }
            Some((_, IntCompare { cond: cond @ (IntCC::Equal | IntCC::NotEqual), args: [flag, zero], .. }))
                if ir.literal(zero) == Some(0) && is_boolean(ir, flag) =>
            {
                self.mask(Predicate::Truth(flag, cond == IntCC::NotEqual))
            }
            Some((_, IntCompare { cond, args, .. })) => self.compare(cond, args),
            Some((_, FloatCompare { cond, args, .. })) => self.compare_floats(cond, args),
            _ => {
                let width = self.narrow_fit(condition).map_or(self.full_width(condition), |(fit, _)| fit);
                let operands = [self.exact(condition, width, false)?, self.constant(width, 0)];
                Ok(self.cheapest(&[IntCC::NotEqual], width, operands))
            }
        }
    }

    fn compare(&mut self, condition: IntCC, args: [Value; 2]) -> Outcome<LaneMask> {
        let ty = self.ir.ty(args[0]);
        if !is_scalar(ty) {
            return Err(UNSUPPORTED);
        }
        let sides = args.map(|arg| self.bounds(arg));
        let both = sides[0].hull(sides[1]);
        for width in WIDTHS.into_iter().filter(|width| (self.narrowest..ty.bits()).contains(width)) {
            // No two of the values have the same low bits, and any that is negative still lies above the others.
            let stays_apart = both.1 - both.0 < 1 << width
                && (matches!(condition, IntCC::Equal | IntCC::NotEqual)
                    || !is_signed(condition) && sides[0].0.max(sides[1].0) >= 0);
            let same: &[IntCC] = match (both.fits(width, true), both.fits(width, false)) {
                (true, true) => &[condition.unsigned(), as_signed(condition)],
                (true, false) => &[condition],
                (false, true) => &[condition.unsigned()],
                (false, false) if stays_apart && both.0 < 0 => &[condition],
                (false, false) => continue,
            };
            let operands = [self.bits(args[0], width)?, self.bits(args[1], width)?];
            return Ok(self.cheapest(same, width, operands));
        }
        let (width, signed) = (self.full_width(args[0]), is_signed(condition));
        let operands = [self.exact(args[0], width, signed)?, self.exact(args[1], width, signed)?];
        Ok(self.cheapest(&[condition], width, operands))
    }

    /// By whichever of these equivalent comparisons, or of their opposites, takes the fewest instructions.
    fn cheapest(&mut self, same: &[IntCC], width: u32, [a, b]: [Vector; 2]) -> LaneMask {
        let spellings = same.iter().flat_map(|&condition| [(condition, false), (condition.complement(), true)]);
        let price = |&(condition, _): &(IntCC, bool)| {
            self.recipe.target.price(Item::Compare(condition, integers(width))).total()
        };
        let (condition, is_inverted) = spellings.min_by_key(price).expect("there is a comparison");
        LaneMask { vector: self.each(Kind::Icmp(condition), integers(width), &[&a, &b]), width, is_inverted }
    }

    fn compare_floats(&mut self, condition: FloatCC, args: [Value; 2]) -> Outcome<LaneMask> {
        let (ty, is_inverted) = (self.ir.ty(args[0]), !self.recipe.is_legal(Item::CompareFloats(condition)));
        let [a, b] = [self.bits(args[0], ty.bits())?, self.bits(args[1], ty.bits())?];
        let kind = Kind::Fcmp(if is_inverted { condition.complement() } else { condition });
        Ok(LaneMask { vector: self.each(kind, vector_of(ty), &[&a, &b]), width: ty.bits(), is_inverted })
    }

    /// A sum overflows if its sign is that of neither addend.
    fn overflows(&mut self, inst: Inst) -> Outcome<LaneMask> {
        let (ir, result) = (self.ir, self.ir.result(inst));
        let [sum, a, b] = match ir.opcode(inst) {
            _ if ir.ty(result).bits() < self.narrowest => return Err(UNSUPPORTED),
            Opcode::SaddOverflow => [result, ir.arg(inst, 0), ir.arg(inst, 1)],
            Opcode::SsubOverflow => [ir.arg(inst, 0), result, ir.arg(inst, 1)],
            Opcode::UaddOverflow => return self.compare(IntCC::UnsignedLessThan, [result, ir.arg(inst, 0)]),
            Opcode::UsubOverflow => return self.compare(IntCC::UnsignedLessThan, [ir.arg(inst, 0), ir.arg(inst, 1)]),
            _ => return Err(UNSUPPORTED),
        };
        let width = ir.ty(result).bits();
        let [sum, a, b] = [self.bits(sum, width)?, self.bits(a, width)?, self.bits(b, width)?];
        let differences = [a, b].map(|addend| self.op(Opcode::Bxor, width, &[&sum, &addend]));
        let operands = [self.op(Opcode::Band, width, &[&differences[0], &differences[1]]), self.constant(width, 0)];
        Ok(self.cheapest(&[IntCC::SignedLessThan], width, operands))
    }
}

fn as_signed(condition: IntCC) -> IntCC {
    *IntCC::all()
        .iter()
        .find(|&&signed| is_signed(signed) && signed.unsigned() == condition.unsigned())
        .unwrap_or(&condition)
}
