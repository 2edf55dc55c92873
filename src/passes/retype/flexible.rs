//! The parameters and instructions that work in either bank, and how each changes over.

use crate::analysis::uses::{Place, Use};
use crate::clif::{Access, Build, Inspect, before, redefine_as_cast, replace_by};
use crate::eval::algebra::{COPYSIGN_MASKS, Element, SIGN_MASKS};
use crate::rewrite::UseEdits;
use crate::rule::Rule;
use crate::unit::Unit;
use cranelift_codegen::ir::{Function, Inst, InstBuilder, Opcode, Type, Value, types};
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
fn masked(func: &Function, inst: Inst, opcode: Opcode, mask: Element) -> Option<usize> {
    let is_mask = |index| func.literal(func.arg(inst, index)) == Some(mask.bits(func.ty(func.result(inst))));
    (0..2).filter(|_| func.opcode(inst) == opcode).find(|&index| is_mask(1 - index))
}

/// The operands that give the magnitude and the sign, as uses by the two masks.
fn copysign_operands(unit: &Unit<'_>, inst: Inst) -> Option<[Use; 2]> {
    let func = &*unit.func;
    let part = |mask| {
        let sole = func.args(inst).filter(|&arg| unit.uses.count(arg) == 1).filter_map(|arg| func.def(arg));
        sole.filter_map(|and| {
            Some(Use { inst: and, place: Place::Operand(masked(func, and, Opcode::Band, mask)? as u32) })
        })
        .next()
    };
    (func.opcode(inst) == Opcode::Bor).then(|| Some([part(COPYSIGN_MASKS[0])?, part(COPYSIGN_MASKS[1])?]))?
}

impl Node {
    pub fn of_inst(unit: &Unit<'_>, inst: Inst) -> Option<Self> {
        let (func, target) = (&*unit.func, unit.target);
        let is_word = |value| matches!(func.ty(value), types::I32 | types::I64);
        let has_word_lanes = |value| target.has_tables() && matches!(func.ty(value), types::I32X4 | types::I64X2);
        match func.opcode(inst) {
            Opcode::Load | Opcode::Store => {
                Access::of(func, inst).filter(|access| target.is_native(access.flags)).map(|_| Self::Access(inst))
            }
            // Elsewhere a float `select` is a branch.
            Opcode::Select if target.selects_floats() => Some(Self::Select(inst)),
            Opcode::Splat if target.needs_shape(func, unit.uses, inst, |_| true) => None,
            opcode @ (Opcode::Splat | Opcode::ScalarToVector | Opcode::Insertlane)
                if has_word_lanes(func.result(inst)) =>
            {
                // `pinsrq` can read memory, and its float counterpart cannot.
                let is_pinsrq = opcode == Opcode::Insertlane && func.ty(func.result(inst)) == types::I64X2;
                (!(is_pinsrq && target.merges_load(func, unit.uses, func.arg(inst, 1), inst)))
                    .then_some(Self::IntoLane(inst))
            }
            Opcode::Extractlane if has_word_lanes(func.arg(inst, 0)) => {
                let mut users = unit.uses.of(func.result(inst));
                let stored =
                    users.all(|user| func.opcode(user.inst) == Opcode::Store && user.place == Place::Operand(0));
                (!(stored && target.stores_integer_lanes())).then_some(Self::FromLane(inst))
            }
            Opcode::Band | Opcode::Bor | Opcode::Bxor if target.has_tables() && is_word(func.result(inst)) => {
                let sole_user =
                    unit.uses.of(func.result(inst)).next().filter(|_| unit.uses.count(func.result(inst)) == 1);
                let whole = [Some(inst), sole_user.map(|user| user.inst)]
                    .into_iter()
                    .flatten()
                    .find(|&or| copysign_operands(unit, or).is_some());
                let row =
                    || SIGN_MASKS.iter().position(|&(opcode, mask, _)| masked(func, inst, opcode, mask).is_some());
                whole.map(Self::CopySign).or_else(|| Some(Self::SignMask(inst, row()?)))
            }
            _ => None,
        }
    }

    /// The operands that are in the node's bank. A parameter's inputs are not among them.
    pub fn operands(self, unit: &Unit<'_>) -> SmallVec<[Use; 2]> {
        let func = &*unit.func;
        let at = |inst, index: usize| Use { inst, place: Place::Operand(index as u32) };
        match self {
            Self::Access(inst) if func.opcode(inst) == Opcode::Store => smallvec![at(inst, 0)],
            Self::Param(_) | Self::Access(_) | Self::FromLane(_) => SmallVec::new(),
            Self::Select(inst) => smallvec![at(inst, 1), at(inst, 2)],
            Self::IntoLane(inst) => smallvec![at(inst, usize::from(func.opcode(inst) == Opcode::Insertlane))],
            Self::SignMask(inst, row) => masked(func, inst, SIGN_MASKS[row].0, SIGN_MASKS[row].1)
                .map(|index| at(inst, index))
                .into_iter()
                .collect(),
            Self::CopySign(inst) => copysign_operands(unit, inst).into_iter().flatten().collect(),
        }
    }

    /// The values that flow into the node, in its bank.
    pub fn inputs(self, unit: &Unit<'_>, mut visit: impl FnMut(Value, Use)) {
        let func = &*unit.func;
        if let Some((_, index)) = self.output(func).and_then(|value| func.as_param(value)) {
            for (edge, input) in self.output(func).into_iter().flat_map(|param| unit.cfg.inputs(func, param)) {
                let user = Use { inst: unit.cfg.edge(edge).branch, place: Place::Argument(edge, index as u32) };
                input.into_iter().for_each(|input| visit(input, user));
            }
        }
        for user in self.operands(unit) {
            if let Place::Operand(index) = user.place {
                visit(func.arg(user.inst, index as usize), user);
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
    pub fn output(self, func: &Function) -> Option<Value> {
        match self {
            Self::Param(param) => Some(param),
            Self::IntoLane(_) => None,
            _ => func.only_result(self.inst()?),
        }
    }

    pub fn ty(self, func: &Function) -> Type {
        match (self.output(func), self.inst()) {
            (Some(value), _) => func.ty(value),
            (_, Some(inst)) => {
                func.only_result(inst).map_or_else(|| func.ty(func.arg(inst, 0)), |vector| func.ty(vector).lane_type())
            }
            (None, None) => types::INVALID,
        }
    }

    /// What the float form costs more than the integer form, in casts.
    pub fn float_surcharge(self, unit: &Unit<'_>) -> f64 {
        let (func, x64) = (&*unit.func, unit.target.any_x64());
        match self {
            // x86-64 builds the mask in an integer register each time.
            Self::SignMask(_, row) if x64 => 1.25 * SIGN_MASKS[row].2.len() as f64,
            Self::SignMask(_, row) => 0.5 * (SIGN_MASKS[row].2.len() - 1) as f64,
            Self::CopySign(_) if x64 => 1.5,
            Self::IntoLane(inst) if x64 && func.opcode(inst) == Opcode::ScalarToVector => -0.5,
            Self::FromLane(inst) if func.lane(inst) != Some(0) => -0.5,
            Self::IntoLane(_) | Self::FromLane(_) => -1.0,
            _ => 0.0,
        }
    }

    /// Changes over to the other bank. `inputs` are its operands, as they were before any node changed.
    pub fn flip(self, unit: &mut Unit<'_>, edits: &mut UseEdits, inputs: &[Value]) {
        let Some(ty) = counterpart(self.ty(unit.func)) else { return };
        let (Some(inst), false) = (self.inst(), matches!(self, Self::Access(_))) else {
            return self.retype(unit, edits, ty);
        };
        let (opcode, lane) = (unit.func.opcode(inst), unit.func.lane(inst).unwrap_or(0) as u8);
        let (first, vector) = (unit.func.arg(inst, 0), if ty == types::F32 { types::F32X4 } else { types::F64X2 });
        let mut at = before(unit.func, inst);
        let inputs: SmallVec<[Value; 2]> = inputs.iter().map(|&input| at.cast(ty, input)).collect();
        let (value, rule) = match self {
            Self::Select(_) => (at.ins().select(first, inputs[0], inputs[1]), Rule::RetypeSelect),
            Self::SignMask(_, row) => (
                SIGN_MASKS[row].2.iter().fold(inputs[0], |value, &opcode| at.op(opcode, ty, &[value])),
                Rule::SignOperation,
            ),
            Self::CopySign(_) => (at.ins().fcopysign(inputs[0], inputs[1]), Rule::SignOperation),
            Self::IntoLane(_) if opcode != Opcode::Insertlane => (at.op(opcode, vector, &inputs), Rule::RetypeLane),
            _ => {
                let lanes = at.cast(vector, first);
                let moved = match inputs.first() {
                    Some(&scalar) => at.ins().insertlane(lanes, scalar, lane),
                    None => at.ins().extractlane(lanes, lane),
                };
                (moved, Rule::RetypeLane)
            }
        };
        replace_by(unit.func, inst, value);
        unit.journal.count(rule);
    }

    /// Gives a parameter, load or store another type of its size, in place.
    pub fn retype(self, unit: &mut Unit<'_>, edits: &mut UseEdits, ty: Type) {
        let func = &mut *unit.func;
        let rule = match (self.inst(), self.output(func)) {
            (Some(store), None) => {
                let value = func.arg(store, 0);
                func.dfg.inst_args_mut(store)[0] = before(func, store).cast(ty, value);
                Rule::RetypeAccess
            }
            (Some(load), Some(old)) => {
                let new = func.dfg.replace_result(old, ty);
                redefine_as_cast(func, old, new, func.layout.next_inst(load).expect("a load ends no block"));
                Rule::RetypeAccess
            }
            (None, param) => {
                let Some((old, (block, index))) = param.and_then(|param| Some((param, func.as_param(param)?))) else {
                    return;
                };
                for &id in unit.cfg.incoming(block) {
                    let edge = unit.cfg.edge(id);
                    if let Some(input) = unit.cfg.arg(func, edge, index) {
                        edits.set_arg(id, index, before(func, edge.branch).cast(ty, input));
                    }
                }
                let new = func.dfg.replace_block_param(old, ty);
                redefine_as_cast(func, old, new, func.first_inst(block));
                Rule::RetypeParam
            }
        };
        unit.journal.count(if ty.is_vector() { Rule::RetypeVector } else { rule });
    }
}
