//! The vector operations of one step of a loop, which are priced before any is made.
//!
//! Equal operations are one. Operands are cast to the type that they need when the recipe is carried out.

use crate::eval::splat;
use crate::host::{Map, ones, vector_of};
use crate::machine::shuffles::Mask;
use crate::machine::{Cost, Item, Target};
use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::{Opcode, Type, Value, types};
use smallvec::SmallVec;
use std::ops::Index;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Id(pub usize);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Kind {
    Constant(u128),
    /// An invariant in each lane. An integer is cut down to the lane, or extended, by sign with `true`.
    Splat(Value, bool),
    /// All ones if the invariant is not zero.
    SplatTruth(Value),
    /// A parameter with a constant step, in each iteration of this part of the lanes.
    Counter(Value, u32),
    /// A part of a stream, both by their positions.
    Load(usize, u32),
    Store(usize, u32),
    /// Ends the step before it has stored anything, if any bit of its operand is set.
    Leave,
    Op(Opcode),
    Shift(Opcode, u32),
    ShiftBy(Opcode, Value),
    Icmp(IntCC),
    Fcmp(FloatCC),
    Shuffle(Mask),
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Node {
    pub kind: Kind,
    /// That of the operands, or of the result if there is none.
    pub ty: Type,
    pub operands: SmallVec<[Id; 3]>,
}

pub(super) struct Recipe<'a> {
    pub target: &'a Target,
    nodes: Vec<Node>,
    known: Map<Node, Id>,
}

/// The vector of integer lanes of this many bits.
pub(super) fn integers(width: u32) -> Type {
    vector_of(Type::int(width as u16).expect("it is the width of a lane"))
}

impl Index<Id> for Recipe<'_> {
    type Output = Node;

    fn index(&self, id: Id) -> &Node {
        &self.nodes[id.0]
    }
}

impl<'a> Recipe<'a> {
    pub fn new(target: &'a Target) -> Self {
        Self { target, nodes: Vec::new(), known: Map::default() }
    }

    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    pub fn add(&mut self, kind: Kind, ty: Type, operands: &[Id]) -> Id {
        let node = Node { kind, ty, operands: operands.into() };
        *self.known.entry(node).or_insert_with_key(|node| {
            self.nodes.push(node.clone());
            Id(self.nodes.len() - 1)
        })
    }

    pub fn op(&mut self, opcode: Opcode, ty: Type, operands: &[Id]) -> Id {
        self.add(Kind::Op(opcode), ty, operands)
    }

    /// The low bits of `lane`, in each lane.
    pub fn constant(&mut self, ty: Type, lane: u128) -> Id {
        self.add(Kind::Constant(splat(lane & ones(ty.lane_bits()), ty.lane_bits())), ty, &[])
    }

    pub fn shuffle(&mut self, mask: Mask, a: Id, b: Id) -> Id {
        self.add(Kind::Shuffle(mask), types::I8X16, &[a, b])
    }

    pub fn is_legal(&self, item: Item) -> bool {
        self.target.price(item).instructions().is_some()
    }

    /// The nodes that these need, in order, with every access and exit.
    pub fn needed(&self, roots: impl Iterator<Item = Id>) -> Vec<Id> {
        let has_effect = |node: &Node| matches!(node.kind, Kind::Load(..) | Kind::Store(..) | Kind::Leave);
        let mut is_needed: Vec<bool> = self.nodes.iter().map(has_effect).collect();
        roots.for_each(|root| is_needed[root.0] = true);
        for (index, node) in self.nodes.iter().enumerate().rev() {
            if is_needed[index] {
                node.operands.iter().for_each(|operand| is_needed[operand.0] = true);
            }
        }
        (0..self.nodes.len()).filter(|&index| is_needed[index]).map(Id).collect()
    }

    /// How many instructions the nodes take in each step, and in front of the loop. `None` if a machine lacks one.
    pub fn work(&self, needed: &[Id]) -> Option<[usize; 2]> {
        let (mut costs, mut varies) = ([Cost::FREE; 2], vec![false; self.nodes.len()]);
        for &id in needed {
            let node = &self[id];
            varies[id.0] = matches!(node.kind, Kind::Counter(..) | Kind::Load(..) | Kind::Store(..))
                || node.operands.iter().any(|operand| varies[operand.0]);
            costs[usize::from(!varies[id.0])] += self.price(node);
        }
        Some([costs[0].instructions()?, costs[1].instructions()?])
    }

    fn price(&self, node: &Node) -> Cost {
        let (price, ty) = (|item| self.target.price(item), node.ty);
        let kind_of = |index: usize| self[node.operands[index]].kind;
        let widens = |index| matches!(kind_of(index), Kind::Op(opcode) if crate::machine::patterns::is_widen(opcode));
        match node.kind {
            Kind::Constant(bits) => price(Item::Constant(ty, bits)),
            Kind::Splat(..) | Kind::SplatTruth(_) => price(Item::Op(Opcode::Splat, ty)),
            Kind::Counter(..) | Kind::Load(..) | Kind::Store(..) => price(Item::Load),
            // A test of all the lanes, and a branch.
            Kind::Leave => price(Item::Load) + price(Item::Load) + price(Item::Load),
            Kind::Op(Opcode::Bitselect) if matches!(kind_of(0), Kind::Icmp(_) | Kind::Fcmp(_)) => price(Item::Blend),
            // These are lowered together with their operands.
            Kind::Op(Opcode::IaddPairwise) => Cost::FREE,
            Kind::Op(Opcode::Imul) if widens(0) && kind_of(0) == kind_of(1) => price(Item::Load),
            Kind::Op(Opcode::FcvtFromSint) if ty == types::I64X2 => Cost::FREE,
            Kind::Op(opcode) if Item::converts(opcode) => price(Item::Convert(opcode, ty)),
            Kind::Op(opcode) | Kind::Shift(opcode, _) | Kind::ShiftBy(opcode, _) => price(Item::Op(opcode, ty)),
            Kind::Icmp(condition) => price(Item::Compare(condition, ty)),
            Kind::Fcmp(condition) => price(Item::CompareFloats(condition)),
            Kind::Shuffle(mask) => price(Item::Shuffle { mask, same: node.operands[0] == node.operands[1] }),
        }
    }
}
