//! A small `br_table` whose arms only choose a value becomes arithmetic. LLVM calls this switch-to-lookup-table.
//!
//! ```text
//! br_table v0, block3(9), [block3(1), block3(4)]    =>    v1 = umin v0, 2
//!                                                         jump block3((0x090401 >> 8 * v1) & 255)
//! ```
//!
//! A table takes eight instructions and two jumps even when it is predicted. Values that fit no word are chosen by `select`s.
//! It is sound because the arms have no effect.

use crate::analysis::facts::implications::evident;
use crate::analysis::invariance::is_invariant;
use crate::analysis::recurrence::Recurrences;
use crate::analysis::work::work_of;
use crate::eval::signed;
use crate::host::{Access, Inspect, is_scalar, ones};
use crate::ir::{At, Edge, Ir};
use crate::rule::Rule;
use crate::unit::Unit;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Block, Inst, Opcode, Type, Value, types};

/// Each, and the default, has a bit in a word.
const MOST_ENTRIES: usize = 31;
const LARGEST_ARM: usize = 6;
/// In instructions.
const MOST_WORK: usize = 12;
const LOOKUP_WORK: usize = 4;
const SELECT_WORK: usize = 3;
/// A predicted table takes about so long, and the next iteration does not wait for the arms that it skips.
const MOST_CARRIED_CYCLES: usize = 3;
/// How many values are followed back from an index.
const SEARCH_LIMIT: usize = 64;

/// How one parameter of the merge is found.
enum Choice {
    /// The constant for index `i` is `bias` plus field `i` of the word.
    Lookup { ty: Type, word: u64, field_bits: u32, bias: u128 },
    /// A value for all indices, and then others, each for the indices in a set.
    Selects(Value, Vec<(Value, u64)>),
}

struct Plan {
    branch: Inst,
    merge: Block,
    /// The greatest index that is told from those beyond it, and whether there can be any beyond.
    last: u64,
    needs_clamp: bool,
    /// The arms' instructions.
    hoisted: Vec<Inst>,
    choices: Vec<Choice>,
}

pub(super) fn run(unit: &mut Unit<'_>) {
    let ir = &unit.ir;
    let tables = ir.blocks().iter().copied().filter(|&block| ir.opcode(ir.terminator(block)) == Opcode::BrTable);
    let tables = tables.filter(|&block| !ir.heat().is_cold(block) && !ir.is_pinned(block));
    // One table's plan names the values that are passed to its merge, which no other plan changes.
    let mut recurrences = Recurrences::default();
    let plans: Vec<(Block, Plan)> =
        tables.filter_map(|block| Some((block, Plan::new(ir, block, &mut recurrences)?))).collect();
    for (block, plan) in plans {
        if unit.journal.permits() {
            plan.carry_out(&mut unit.ir);
            unit.journal.did(Rule::SmallSwitch, format_args!("the table of {block} becomes arithmetic"));
        }
    }
}

/// The jump that ends the edge's arm, if nothing else leads there and it only computes; or else the edge itself.
fn end_of_arm(ir: &Ir<'_>, edge: Edge) -> Edge {
    let (from, arm) = (ir[edge].from, ir[edge].to);
    let is_arm = ir.block_size(arm) <= LARGEST_ARM
        && ir.opcode(ir.terminator(arm)) == Opcode::Jump
        && ir.params(arm).next().is_none()
        && ir.predecessors(arm).all(|other| other == from)
        && ir.insts(arm).rev().skip(1).all(|inst| ir.inst_literal(inst).is_some() || takes_one_cycle(ir.opcode(inst)));
    if is_arm { ir.edge_from(arm, 0) } else { edge }
}

/// Whether the index may depend on what the table gave in an earlier iteration, as a decoder's does. A predicted jump does not wait
/// for its index, and arithmetic would: that made such a loop four times slower.
fn may_choose_next_index(ir: &Ir<'_>, branch: Inst, ends: &[Edge]) -> bool {
    let Some(header) = ir.loops().innermost(ir.block_of(branch)) else { return false };
    let is_chosen = |value| match ir.as_param(value) {
        Some((block, index)) if block == ir[ends[0]].to => {
            ends.iter().any(|&end| ir.edge_arg(end, index) != ir.edge_arg(ends[0], index))
        }
        _ => false,
    };
    let mut sources = vec![ir.arg(branch, 0)];
    for next in 0..SEARCH_LIMIT {
        let Some(&value) = sources.get(next) else { return false };
        let inputs: Vec<Value> = match ir.def(value) {
            _ if !ir.loops().contains(header, ir.def_block(value)) => continue,
            None if is_chosen(value) => return true,
            None => ir.inputs(value).take(SEARCH_LIMIT).filter_map(|(_, input)| input).collect(),
            // The loop may keep its state in memory.
            Some(load) if Access::of(ir, load).is_some_and(|load| is_invariant(ir, header, load.address)) => {
                return true;
            }
            Some(inst) => ir.args(inst).take(SEARCH_LIMIT).collect(),
        };
        for input in inputs {
            if !ir.is_literal(input) && !sources.contains(&input) && sources.len() <= SEARCH_LIMIT {
                sources.push(input);
            }
        }
    }
    true
}

/// Without the arm's jump.
fn work_in(ir: &Ir<'_>, arm: Block) -> usize {
    ir.insts(arm).rev().skip(1).map(|inst| work_of(ir, inst)).sum()
}

fn takes_one_cycle(opcode: Opcode) -> bool {
    use Opcode::*;
    matches!(opcode, Iadd | Isub | Ineg | Band | Bor | Bxor | Bnot | Ishl | Ushr | Sshr | Uextend | Sextend | Ireduce)
}

impl Plan {
    fn new(ir: &Ir<'_>, block: Block, recurrences: &mut Recurrences) -> Option<Self> {
        let (branch, entries) = (ir.terminator(block), ir.outgoing(block).len() - 1);
        if entries > MOST_ENTRIES {
            return None;
        }
        // The default comes first among the edges, and last here.
        let mut ends: Vec<Edge> = ir.outgoing(block).map(|edge| end_of_arm(ir, edge)).collect();
        ends.rotate_left(1);
        let (most, merge) = (evident(ir, ir.arg(branch, 0)).bounds(false).1 as usize, ir[ends[0]].to);
        let needs_clamp = most >= 2 * entries.next_power_of_two().min(16);
        if !needs_clamp {
            ends.resize(most + 1, ends[entries]);
        }
        if ends.iter().any(|&end| ir[end].to != merge) || may_choose_next_index(ir, branch, &ends) {
            return None;
        }
        let mut arms: Vec<Block> = ends.iter().map(|&end| ir[end].from).filter(|&arm| arm != block).collect();
        arms.sort_unstable();
        arms.dedup();
        let hoisted: Vec<Inst> = arms.iter().flat_map(|&arm| ir.insts(arm).take(ir.block_size(arm) - 1)).collect();
        let (mut work, mut choices) = (arms.iter().map(|&arm| work_in(ir, arm)).sum::<usize>(), Vec::new());
        for index in 0..ir.dfg.num_block_params(merge) {
            let values: Vec<Value> = ends.iter().map(|&end| ir.edge_arg(end, index)).collect::<Option<_>>()?;
            let choice = lookup(ir, &values).or_else(|| selects(ir, &values))?;
            work += match &choice {
                Choice::Lookup { .. } => LOOKUP_WORK,
                Choice::Selects(_, others) => {
                    let param = ir.dfg.block_params(merge)[index];
                    let cycles = others.len() + arms.iter().map(|&arm| work_in(ir, arm)).max().unwrap_or(0);
                    if cycles > MOST_CARRIED_CYCLES
                        && values.iter().any(|&value| recurrences.on_one_cycle(ir, value, param))
                    {
                        return None;
                    }
                    SELECT_WORK * others.len()
                }
            };
            choices.push(choice);
            if work > MOST_WORK {
                return None;
            }
        }
        Some(Self { branch, merge, last: ends.len() as u64 - 1, needs_clamp, hoisted, choices })
    }

    fn carry_out(self, ir: &mut Ir<'_>) {
        for &inst in &self.hoisted {
            ir.move_before(inst, self.branch);
        }
        let (mut index, edge) = (ir.arg(self.branch, 0), ir.edge_from(ir.block_of(self.branch), 0));
        let mut at = ir.before(self.branch);
        if self.needs_clamp {
            index = at.binary_with(Opcode::Umin, index, self.last.into());
        }
        let args: Vec<Value> = self.choices.iter().map(|choice| choice.make(&mut at, index)).collect();
        ir.redirect_with(edge, self.merge, &args);
        ir.jump_instead(edge);
    }
}

fn lookup(ir: &Ir<'_>, values: &[Value]) -> Option<Choice> {
    let ty = Some(ir.ty(values[0])).filter(|&ty| is_scalar(ty))?;
    let numbers: Vec<i128> =
        values.iter().map(|&value| Some(signed(ir.literal(value)?, ty.bits()))).collect::<Option<_>>()?;
    let (least, most) = (*numbers.iter().min()?, *numbers.iter().max()?);
    // A byte is the cheapest field, and no bias the cheapest bias.
    let shapes = [8, 16, 4, 2, 1, 32].into_iter().flat_map(|field_bits| [(field_bits, 0), (field_bits, least)]);
    let fits = |&(field_bits, bias): &(u32, i128)| {
        field_bits as usize * values.len() <= 64 && bias <= least && most - bias < 1 << field_bits
    };
    let (field_bits, bias) = shapes.into_iter().find(fits).filter(|_| least != most)?;
    let word = numbers.iter().rev().fold(0, |word, number| word << field_bits | (number - bias) as u64);
    Some(Choice::Lookup { ty, word, field_bits, bias: bias as u128 })
}

/// On x86-64 a `select` of anything but an integer is a branch.
fn selects(ir: &Ir<'_>, values: &[Value]) -> Option<Choice> {
    let mut sets = Vec::<(Value, u64)>::new();
    for (index, &value) in values.iter().enumerate() {
        let is_same = |other: Value| other == value || ir.is_literal(value) && ir.literal(other) == ir.literal(value);
        match sets.iter_mut().find(|set| is_same(set.0)) {
            Some(set) => set.1 |= 1 << index,
            None => sets.push((value, 1 << index)),
        }
    }
    sets.sort_by_key(|set| set.1.count_ones());
    let (commonest, _) = sets.pop()?;
    (sets.is_empty() || ir.ty(commonest).is_int() && is_scalar(ir.ty(commonest)))
        .then_some(Choice::Selects(commonest, sets))
}

impl Choice {
    fn make(&self, at: &mut At<'_, '_>, index: Value) -> Value {
        match *self {
            Self::Lookup { ty, word, field_bits, bias } => {
                let field = field_of(at, word, field_bits, index);
                let field = at.resize(ty.as_int(), field);
                let bits = if bias == 0 { field } else { at.binary_with(Opcode::Iadd, field, bias) };
                at.cast(ty, bits)
            }
            Self::Selects(mut chosen, ref others) => {
                for &(value, set) in others {
                    let is_chosen = match set.count_ones() {
                        1 => at.icmp_with(IntCC::Equal, index, set.ilog2().into()),
                        _ => field_of(at, set, 1, index),
                    };
                    chosen = at.op(Opcode::Select, at.ir.ty(value), &[is_chosen, value, chosen]);
                }
                chosen
            }
        }
    }
}

fn field_of(at: &mut At<'_, '_>, word: u64, field_bits: u32, index: Value) -> Value {
    let (word, amount) =
        (at.constant(types::I64, word.into()), at.binary_with(Opcode::Ishl, index, field_bits.ilog2().into()));
    let shifted = at.binary(Opcode::Ushr, word, amount);
    at.binary_with(Opcode::Band, shifted, ones(field_bits))
}
