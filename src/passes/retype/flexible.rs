//! The parameters and instructions that work in either bank, and how each changes over.

use crate::eval::algebra::{COPYSIGN_MASKS, Element, SIGN_MASKS};
use crate::host::{Access, Inspect};
use crate::ir::{Ir, Place, Use};
use crate::rule::Rule;
use crate::unit::Unit;
use cranelift_codegen::ir::{Inst, Opcode, Type, Value, types};
use smallvec::{SmallVec, smallvec};

/// The type of the same size in the other bank.
pub(super) fn counterpart(ty: Type) -> Option<Type> {
    match ty {
        types::I32 => Some(types::F32),
        types::I64 => Some(types::F64),
        types::F32 | types::F64 => Some(ty.as_int()),
        _ => None,
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub(super) enum Node {
    Param(Value),
    /// A plain load or store.
    Access(Inst),
    Select(Inst),
    /// An integer `splat`, `scalar_to_vector` or `insertlane`.
    IntoLane(Inst),
    /// An integer `extractlane`.
    FromLane(Inst),
    /// A mask of the sign bit, with its row in [`SIGN_MASKS`].
    SignMask(Inst, usize),
    /// The `bor` of one value's magnitude and another's sign.
    CopySign(Inst),
}

/// The other operand of `inst`, if it is `opcode` with this mask, and its position.
fn masked(ir: &Ir<'_>, inst: Inst, opcode: Opcode, mask: Element) -> Option<usize> {
    let is_mask = |index| ir.literal(ir.arg(inst, index)) == Some(mask.bits(ir.ty(ir.result(inst))));
    if ir.opcode(inst) == opcode { (0..2).find(|&index| is_mask(1 - index)) } else { None }
}

/// The operands that give the magnitude and the sign, as uses by the two masks.
fn copysign_operands(unit: &Unit<'_>, inst: Inst) -> Option<[Use; 2]> {
    let ir = &unit.ir;
    let part = |mask| {
        let sole = ir.args(inst).filter(|&arg| unit.ir.use_count(arg) == 1).filter_map(|arg| ir.def(arg));
        sole.filter_map(|and| {
            Some(Use { inst: and, place: Place::Operand(masked(ir, and, Opcode::Band, mask)? as u32) })
        })
        .next()
    };
    (ir.opcode(inst) == Opcode::Bor).then(|| Some([part(COPYSIGN_MASKS[0])?, part(COPYSIGN_MASKS[1])?]))?
}

impl Node {
    pub fn of_inst(unit: &Unit<'_>, inst: Inst) -> Option<Self> {
        let (ir, target) = (&unit.ir, unit.target);
        let is_word = |value| matches!(ir.ty(value), types::I32 | types::I64);
        let has_word_lanes = |value| target.has_tables() && matches!(ir.ty(value), types::I32X4 | types::I64X2);
        match ir.opcode(inst) {
            _ if ir.is_fallback(ir.block_of(inst)) => None,
            Opcode::Load | Opcode::Store => {
                Access::of(ir, inst).filter(|access| target.is_native(access.flags)).map(|_| Self::Access(inst))
            }
            // Elsewhere a float `select` is a branch.
            Opcode::Select if target.selects_floats() => Some(Self::Select(inst)),
            Opcode::Splat if target.needs_shape(ir, inst, |_| true) => None,
            opcode @ (Opcode::Splat | Opcode::ScalarToVector | Opcode::Insertlane)
                if has_word_lanes(ir.result(inst)) =>
            {
                // `pinsrq` can read memory, and its float counterpart cannot.
                let is_pinsrq = opcode == Opcode::Insertlane && ir.ty(ir.result(inst)) == types::I64X2;
                (!(is_pinsrq && target.merges_load(ir, ir.arg(inst, 1), inst))).then_some(Self::IntoLane(inst))
            }
            Opcode::Extractlane if has_word_lanes(ir.arg(inst, 0)) => {
                let mut users = unit.ir.uses(ir.result(inst));
                let stored = users.all(|user| ir.opcode(user.inst) == Opcode::Store && user.place == Place::Operand(0));
                (!(stored && target.stores_integer_lanes())).then_some(Self::FromLane(inst))
            }
            Opcode::Band | Opcode::Bor | Opcode::Bxor if target.has_tables() && is_word(ir.result(inst)) => {
                let sole_user = unit.ir.sole_use(ir.result(inst));
                let whole = [Some(inst), sole_user.map(|user| user.inst)]
                    .into_iter()
                    .flatten()
                    .find(|&or| copysign_operands(unit, or).is_some());
                let row = || SIGN_MASKS.iter().position(|&(opcode, mask, _)| masked(ir, inst, opcode, mask).is_some());
                whole.map(Self::CopySign).or_else(|| Some(Self::SignMask(inst, row()?)))
            }
            _ => None,
        }
    }

    /// The operands that are in the node's bank. A parameter's inputs are not among them.
    pub fn operands(self, unit: &Unit<'_>) -> SmallVec<[Use; 2]> {
        let ir = &unit.ir;
        let at = |inst, index: usize| Use { inst, place: Place::Operand(index as u32) };
        match self {
            Self::Access(inst) if ir.opcode(inst) == Opcode::Store => smallvec![at(inst, 0)],
            Self::Param(_) | Self::Access(_) | Self::FromLane(_) => SmallVec::new(),
            Self::Select(inst) => smallvec![at(inst, 1), at(inst, 2)],
            Self::IntoLane(inst) => smallvec![at(inst, usize::from(ir.opcode(inst) == Opcode::Insertlane))],
            Self::SignMask(inst, row) => masked(ir, inst, SIGN_MASKS[row].0, SIGN_MASKS[row].1)
                .map(|index| at(inst, index))
                .into_iter()
                .collect(),
            Self::CopySign(inst) => copysign_operands(unit, inst).into_iter().flatten().collect(),
        }
    }

    /// The values that flow into the node, in its bank.
    pub fn inputs(self, unit: &Unit<'_>, mut visit: impl FnMut(Value, Use)) {
        let ir = &unit.ir;
        if let Some((_, index)) = self.output(ir).and_then(|value| ir.as_param(value)) {
            for (edge, input) in self.output(ir).into_iter().flat_map(|param| unit.ir.inputs(param)) {
                let user = Use { inst: unit.ir[edge].branch, place: Place::Argument(edge, index as u32) };
                input.into_iter().for_each(|input| visit(input, user));
            }
        }
        for user in self.operands(unit) {
            if let Place::Operand(index) = user.place {
                visit(ir.arg(user.inst, index as usize), user);
            }
        }
    }

    pub fn inst(self) -> Option<Inst> {
        match self {
            Self::Param(_) => None,
            Self::Access(inst) | Self::Select(inst) | Self::IntoLane(inst) | Self::FromLane(inst) => Some(inst),
            Self::SignMask(inst, _) | Self::CopySign(inst) => Some(inst),
        }
    }

    /// The value that the node makes, in its bank.
    pub fn output(self, ir: &Ir<'_>) -> Option<Value> {
        match self {
            Self::Param(param) => Some(param),
            Self::IntoLane(_) => None,
            _ => ir.only_result(self.inst()?),
        }
    }

    pub fn ty(self, ir: &Ir<'_>) -> Type {
        match (self.output(ir), self.inst()) {
            (Some(value), _) => ir.ty(value),
            (_, Some(inst)) => match ir.only_result(inst) {
                Some(vector) => ir.ty(vector).lane_type(),
                None => ir.ty(ir.arg(inst, 0)),
            },
            (None, None) => types::INVALID,
        }
    }

    /// What the float form costs more than the integer form, in casts.
    pub fn float_surcharge(self, unit: &Unit<'_>) -> f64 {
        let (ir, x64) = (&unit.ir, unit.target.any_x64());
        match self {
            // x86-64 builds the mask in an integer register each time.
            Self::SignMask(_, row) if x64 => 1.25 * SIGN_MASKS[row].2.len() as f64,
            Self::SignMask(_, row) => 0.5 * (SIGN_MASKS[row].2.len() - 1) as f64,
            Self::CopySign(_) if x64 => 1.5,
            Self::IntoLane(inst) if x64 && ir.opcode(inst) == Opcode::ScalarToVector => -0.5,
            Self::FromLane(inst) if ir.lane(inst) != Some(0) => -0.5,
            Self::IntoLane(_) | Self::FromLane(_) => -1.0,
            _ => 0.0,
        }
    }

    /// Changes over to the other bank. `operands` were found before any node changed.
    pub fn flip(self, unit: &mut Unit<'_>, operands: &[Use]) {
        let Some(ty) = counterpart(self.ty(&unit.ir)) else { return };
        let (Some(inst), false) = (self.inst(), matches!(self, Self::Access(_))) else {
            return self.retype(unit, ty);
        };
        let (opcode, lane) = (unit.ir.opcode(inst), unit.ir.lane(inst).unwrap_or(0) as u8);
        let (first, vector) = (unit.ir.arg(inst, 0), if ty == types::F32 { types::F32X4 } else { types::F64X2 });
        let inputs: SmallVec<[Value; 2]> = operands.iter().filter_map(|&user| unit.ir.read_by(user)).collect();
        let mut at = unit.ir.before(inst);
        let inputs: SmallVec<[Value; 2]> = inputs.iter().map(|&input| at.cast(ty, input)).collect();
        let (value, rule) = match self {
            Self::Select(_) => (at.op(Opcode::Select, ty, &[first, inputs[0], inputs[1]]), Rule::RetypeSelect),
            Self::SignMask(_, row) => (
                SIGN_MASKS[row].2.iter().fold(inputs[0], |value, &opcode| at.op(opcode, ty, &[value])),
                Rule::SignOperation,
            ),
            Self::CopySign(_) => (at.binary(Opcode::Fcopysign, inputs[0], inputs[1]), Rule::SignOperation),
            Self::IntoLane(_) if opcode != Opcode::Insertlane => (at.op(opcode, vector, &inputs), Rule::RetypeLane),
            _ => {
                let lanes = at.cast(vector, first);
                let moved = match inputs.first() {
                    Some(&scalar) => at.insert_lane(lanes, scalar, lane),
                    None => at.extract_lane(lanes, lane),
                };
                (moved, Rule::RetypeLane)
            }
        };
        unit.ir.replace_by(inst, value);
        unit.journal.count(rule);
    }

    /// Gives a parameter, load or store another type of its size, in place.
    pub fn retype(self, unit: &mut Unit<'_>, ty: Type) {
        let ir = &mut unit.ir;
        let rule = match self {
            Self::Param(param) => {
                ir.retype_param(param, ty);
                Rule::RetypeParam
            }
            Self::Access(load) if ir.opcode(load) == Opcode::Load => {
                ir.retype_load(load, ty);
                Rule::RetypeAccess
            }
            Self::Access(store) => {
                let value = ir.arg(store, 0);
                let cast = ir.before(store).cast(ty, value);
                ir.set_operand(store, 0, cast);
                Rule::RetypeAccess
            }
            _ => unreachable!("{self:?} has no type of its own"),
        };
        unit.journal.count(if ty.is_vector() { Rule::RetypeVector } else { rule });
    }
}
