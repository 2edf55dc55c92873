//! Instructions that do not exist yet, so that a replacement can be priced before it is made.
//!
//! Vector operands are cast to the types that they need when the plan is carried out.

use crate::host::{Inspect, Map, vector_of};
use crate::ir::Ir;
use crate::machine::shuffles::Mask;
use crate::machine::{Cost, Item, Target};
use cranelift_codegen::ir::{Immediate, Inst, Opcode, Type, Value, types};
use cranelift_codegen::packed_option::ReservedValue;
use smallvec::SmallVec;

/// A step of a plan. Steps refer only to earlier ones.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(crate) struct Id(u32);

#[derive(Clone, Copy)]
enum Kind {
    Existing(Value),
    Constant(u128),
    Shuffle(Mask),
    Op(Opcode),
    Insert(u8),
    /// From a vector of this type.
    Extract(Type, u8),
    /// The bytes of a load from this offset on.
    PartOfLoad(Inst, i32),
    Cast,
}

struct Step {
    kind: Kind,
    ty: Type,
    operands: SmallVec<[Id; 3]>,
    item: Option<Item>,
    cost: Cost,
    /// The cost with that of the operands, shared ones counted each time. For ranking alternatives.
    rank: i32,
}

pub(crate) struct Plan<'a> {
    pub target: &'a Target,
    steps: Vec<Step>,
    /// Cranelift numbers shuffles by their mask's handle, so equal masks must share one.
    masks: Map<Mask, Immediate>,
}

impl<'a> Plan<'a> {
    pub fn new(target: &'a Target) -> Self {
        Self { target, steps: Vec::new(), masks: Map::default() }
    }

    pub fn clear(&mut self) {
        self.steps.clear();
    }

    fn push(&mut self, kind: Kind, ty: Type, operands: &[Id], item: Option<Item>) -> Id {
        let cost = item.map_or(Cost::FREE, |item| self.target.price(item));
        let distinct = operands.iter().enumerate().filter(|&(index, id)| !operands[..index].contains(id));
        let rank = distinct.fold(cost.total(), |rank, (_, &id)| rank.saturating_add(self.rank(id)));
        self.steps.push(Step { kind, ty, operands: operands.into(), item, cost, rank });
        Id(self.steps.len() as u32 - 1)
    }

    fn step(&self, id: Id) -> &Step {
        &self.steps[id.0 as usize]
    }

    pub fn rank(&self, id: Id) -> i32 {
        self.step(id).rank
    }

    /// Whether the step is one instruction on every machine, and no new shuffle feeds it.
    pub fn is_one_instruction(&self, id: Id) -> bool {
        let step = self.step(id);
        step.cost.within(1) && !step.operands.iter().any(|&operand| matches!(self.step(operand).kind, Kind::Shuffle(_)))
    }

    pub fn is_legal(&self, id: Id) -> bool {
        Cost::is_legal(self.rank(id))
    }

    pub fn saves_an_instruction(&self, new: Id, old: Id) -> bool {
        self.step(new).cost.saves_an_instruction(self.step(old).cost)
    }

    /// Leaves a step's own cost out of its rank, because it replaces an instruction that dies.
    pub fn discount(&mut self, id: Id) -> Id {
        let step = &mut self.steps[id.0 as usize];
        step.rank -= step.cost.total();
        id
    }

    /// The earliest of the cheapest.
    pub fn best(&self, choices: impl IntoIterator<Item = Option<Id>>) -> Option<Id> {
        choices.into_iter().flatten().min_by_key(|&id| self.rank(id))
    }

    pub fn existing(&mut self, ir: &Ir<'_>, value: Value) -> Id {
        self.push(Kind::Existing(value), ir.ty(value), &[], None)
    }

    pub fn constant(&mut self, ty: Type, bits: u128) -> Id {
        self.push(Kind::Constant(bits), ty, &[], Some(Item::Constant(ty, bits)))
    }

    pub fn is_load(&self, id: Id) -> bool {
        matches!(self.step(id).kind, Kind::PartOfLoad(..))
    }

    pub fn as_constant(&self, id: Id) -> Option<u128> {
        match self.step(id).kind {
            Kind::Constant(bits) => Some(bits),
            _ => None,
        }
    }

    pub fn shuffle(&mut self, a: Id, b: Id, mask: Mask) -> Id {
        self.push(Kind::Shuffle(mask), types::I8X16, &[a, b], Some(Item::Shuffle { mask, same: a == b }))
    }

    /// `item` is [`Item::Op`], [`Item::Reused`] or [`Item::Blend`].
    pub fn op(&mut self, item: Item, operands: &[Id]) -> Id {
        let (opcode, ty) = match item {
            Item::Op(opcode, ty) | Item::Reused(opcode, ty) => (opcode, ty),
            _ => (Opcode::Bitselect, types::I8X16),
        };
        let mut operands = SmallVec::<[Id; 3]>::from_slice(operands);
        if let [_, right] = &mut operands[..]
            && let Some(bits) = self.as_constant(*right)
        {
            let ty = if is_shift(opcode) { self.step(*right).ty } else { ty };
            *right = self.push(Kind::Constant(bits), ty, &[], Some(Item::Operand(opcode, ty, bits)));
        }
        self.push(Kind::Op(opcode), ty, &operands, Some(item))
    }

    /// The scalar's type decides the vector's.
    pub fn insert(&mut self, vector: Id, scalar: Id, lane: usize) -> Id {
        let ty = vector_of(self.step(scalar).ty);
        self.push(Kind::Insert(lane as u8), ty, &[vector, scalar], Some(Item::Insert(ty, lane)))
    }

    /// `splat` or `scalar_to_vector`.
    pub fn spread(&mut self, opcode: Opcode, scalar: Id) -> Id {
        self.op(Item::Op(opcode, vector_of(self.step(scalar).ty)), &[scalar])
    }

    pub fn extract(&mut self, vector: Id, scalar: Type, lane: usize) -> Id {
        let ty = vector_of(scalar);
        self.push(Kind::Extract(ty, lane as u8), scalar, &[vector], Some(Item::Extract(ty, lane)))
    }

    pub fn part_of_load(&mut self, load: Inst, ty: Type, offset: i32) -> Id {
        self.push(Kind::PartOfLoad(load, offset), ty, &[], Some(Item::Load))
    }

    pub fn cast(&mut self, value: Id, ty: Type) -> Id {
        match self.step(value).ty {
            from if from == ty => value,
            from => self.push(Kind::Cast, ty, &[value], Some(Item::Cast(from, ty))),
        }
    }

    /// The steps that `root` needs, in order.
    fn needed(&self, root: Id) -> SmallVec<[Id; 16]> {
        let mut needed = SmallVec::from_slice(&[root]);
        let mut next = 0;
        while let Some(&id) = needed.get(next) {
            next += 1;
            for operand in &self.step(id).operands {
                if !needed.contains(operand) {
                    needed.push(*operand);
                }
            }
        }
        needed.sort_unstable_by_key(|id| id.0);
        needed
    }

    /// What `root` costs, and the existing values that it reads.
    pub fn bill(&self, ir: &Ir<'_>, root: Id) -> (Cost, SmallVec<[Value; 8]>) {
        let (mut cost, mut reads) = (Cost::FREE, SmallVec::new());
        for id in self.needed(root) {
            cost += self.step(id).cost;
            match self.step(id).kind {
                Kind::Existing(value) => reads.push(value),
                Kind::PartOfLoad(load, _) => reads.push(ir.arg(load, 0)),
                _ => {}
            }
        }
        (cost, reads)
    }

    /// The existing values that `root` reads, each with the cycles from there to its result.
    pub fn latencies(&self, root: Id) -> SmallVec<[(Value, u32); 8]> {
        let needed = self.needed(root);
        let (mut delays, mut reads) = (SmallVec::<[u32; 16]>::from_elem(0, needed.len()), SmallVec::new());
        for (position, &id) in needed.iter().enumerate().rev() {
            let step = self.step(id);
            let delay = delays[position] + step.item.map_or(0, |item| self.target.latency(item));
            for operand in &step.operands {
                let earlier = needed.partition_point(|other| other.0 < operand.0);
                delays[earlier] = delays[earlier].max(delay);
            }
            if let Kind::Existing(value) = step.kind {
                reads.push((value, delay));
            }
        }
        reads
    }

    pub fn intern_mask(&mut self, mask: Mask, handle: Immediate) -> Immediate {
        *self.masks.entry(mask).or_insert(handle)
    }

    /// Inserts the instructions before `position`, the instruction that they replace.
    pub fn carry_out(&mut self, ir: &mut Ir<'_>, root: Id, position: Inst) -> Value {
        let needed = self.needed(root);
        let result_type = ir.only_result(position).map(|result| ir.ty(result));
        let mut values = SmallVec::<[Value; 16]>::new();
        for &id in &needed {
            let Step { kind, ty, ref operands, .. } = self.steps[id.0 as usize];
            let made = |id: &Id| values[needed.partition_point(|earlier| earlier.0 < id.0)];
            let mut args: SmallVec<[Value; 3]> = operands.iter().map(made).collect();
            let wanted = if let Kind::Extract(vector, _) = kind { vector } else { ty };
            for index in 0..args.len() {
                let operand = self.step(operands[index]);
                if let Kind::Constant(bits) = operand.kind {
                    let ty = if operand.ty.is_vector() { wanted } else { operand.ty };
                    args[index] = ir.before(position).constant(ty, bits);
                } else if index > 0 && made(&operands[index]) == made(&operands[0]) {
                    args[index] = args[0];
                } else if ir.ty(args[index]).is_vector() {
                    args[index] = ir.before(position).cast(wanted, args[index]);
                }
            }
            let mut at = ir.before(position);
            values.push(match kind {
                Kind::Existing(value) => value,
                // It takes the type of each user.
                Kind::Constant(_) if id != root => Value::reserved_value(),
                Kind::Constant(bits) if ty.is_vector() => at.constant(result_type.unwrap_or(ty), bits),
                Kind::Constant(bits) => at.constant(ty, bits),
                Kind::Shuffle(mask) => {
                    let handle = *self.masks.entry(mask).or_insert_with(|| at.ir.new_shuffle_mask(mask));
                    at.shuffle(args[0], args[1], handle)
                }
                Kind::Op(opcode) => at.op(opcode, ty, &args),
                Kind::Insert(lane) => at.insert_lane(args[0], args[1], lane),
                Kind::Extract(_, lane) => at.extract_lane(args[0], lane),
                Kind::Cast => at.cast(ty, args[0]),
                // Memory may change between the load and its user.
                Kind::PartOfLoad(load, offset) if at.ir.opcode(load) == Opcode::Load => {
                    ir.narrow_load(load, ty, offset)
                }
                // It has been narrowed for another user already.
                Kind::PartOfLoad(load, offset) => {
                    let lanes = at.cast(vector_of(ty), at.ir.result(load));
                    at.extract_lane(lanes, (offset as u32 / ty.bytes()) as u8)
                }
            });
        }
        values[values.len() - 1]
    }
}

fn is_shift(opcode: Opcode) -> bool {
    matches!(opcode, Opcode::Ishl | Opcode::Ushr | Opcode::Sshr)
}
