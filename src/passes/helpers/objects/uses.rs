//! What a function does with one name of an object: an allocator's result, or a block parameter.

use super::tags;
use crate::analysis::observed::as_address;
use crate::host::{Inspect, Set};
use crate::ir::{Budget, Edge, Ir, Place, Use};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Block, Inst, Opcode, Type, Value};

/// What lies further from the object's address is taken for something else.
const REACH: i64 = 4096;

/// Some bytes, by their offset from the name.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Field {
    pub offset: i64,
    pub ty: Type,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Touch {
    Load(Field),
    Store(Field),
    Free,
    NullTest,
    /// The name, plus `addend`, is passed for a parameter.
    Pass {
        edge: Edge,
        param: Value,
        addend: i64,
    },
    Escape,
}

pub(super) struct Name {
    pub root: Value,
    /// The values that are the root plus a constant, the root first.
    pub aliases: Vec<(Value, i64)>,
    /// In reverse postorder.
    pub touches: Vec<(Inst, Touch)>,
}

impl Field {
    /// The same bytes, from a name that lies `addend` lower. `None` if they are out of reach.
    pub fn moved(self, addend: i64) -> Option<Self> {
        let offset = self.offset.wrapping_add(addend);
        (-REACH..REACH).contains(&offset).then_some(Self { offset, ..self })
    }
}

impl Name {
    pub fn new(ir: &Ir<'_>, root: Value) -> Self {
        let (mut name, spare) =
            (Self { root, aliases: vec![(root, 0)], touches: Vec::new() }, tags::spare_bits(ir, root));
        let mut next = 0;
        while let Some(&(value, addend)) = name.aliases.get(next) {
            next += 1;
            for user in ir.uses(value) {
                match alias_made_by(ir, user, (value, addend), spare) {
                    Some(alias) => name.aliases.push(alias),
                    None => name.touches.push((user.inst, touch_of(ir, user, addend))),
                }
            }
        }
        name.touches.sort_by(|a, b| ir.program_order(a.0, b.0));
        name
    }

    /// The blocks that it is live into. `None` past the work limit.
    pub fn live_blocks(&self, ir: &Ir<'_>, budget: Budget) -> Option<Set<Block>> {
        let (home, mut live) = (ir.def_block(self.root), Set::default());
        let mut pending: Vec<Block> = self.touches.iter().map(|&(inst, _)| ir.block_of(inst)).collect();
        pending.extend(self.aliases.iter().map(|&(alias, _)| ir.def_block(alias)));
        while let Some(block) = pending.pop() {
            if block != home && live.insert(block) {
                pending.extend(ir.predecessors(block));
            }
            if !ir.is_within(budget) {
                return None;
            }
        }
        Some(live)
    }

    /// Its own block and those that it is live into, in reverse postorder.
    pub fn range(&self, ir: &Ir<'_>, live: &Set<Block>) -> Vec<Block> {
        let mut blocks: Vec<Block> = live.iter().copied().chain([ir.def_block(self.root)]).collect();
        blocks.sort_by_key(|&block| ir.order().position(block));
        blocks
    }
}

fn alias_made_by(ir: &Ir<'_>, user: Use, (value, addend): (Value, i64), spare: u64) -> Option<(Value, i64)> {
    let result = ir.only_result(user.inst).filter(|_| matches!(user.place, Place::Operand(_)))?;
    match ir.constant_sum(result) {
        Some((base, step)) if base == value => Some((result, addend.wrapping_add(step))),
        _ => Some((result, tags::retagged(ir, user.inst, addend as u64, spare)? as i64)),
    }
}

fn touch_of(ir: &Ir<'_>, user: Use, addend: i64) -> Touch {
    let inst = user.inst;
    let position = match user.place {
        Place::Operand(position) => position as usize,
        Place::Argument(edge, _) => {
            return Touch::Pass { edge, param: ir.param_fed_by(user).expect("it is an argument"), addend };
        }
        Place::Context(_) => return Touch::Escape,
    };
    if let Some(access) = as_address(ir, user) {
        return match (Field { offset: access.offset.into(), ty: access.ty }).moved(addend) {
            Some(field) if field.ty.bytes() > 0 && access.stored.is_some() => Touch::Store(field),
            Some(field) if field.ty.bytes() > 0 => Touch::Load(field),
            _ => Touch::Escape,
        };
    }
    let is_null_test = match ir.opcode(inst) {
        Opcode::Brif | Opcode::Trapz => true,
        Opcode::Select => position == 0,
        Opcode::Icmp => {
            matches!(ir.data(inst).cond_code(), Some(IntCC::Equal | IntCC::NotEqual))
                && ir.literal(ir.arg(inst, 1 - position)) == Some(0)
        }
        _ => false,
    };
    if is_null_test && addend == 0 {
        Touch::NullTest
    } else if ir.effects_of(inst).frees == Some(position) && ir.results(inst).iter().all(|&it| ir.use_count(it) == 0) {
        Touch::Free
    } else {
        Touch::Escape
    }
}
