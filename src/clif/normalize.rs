//! Removes three oddities that verified CLIF may have and that editing cannot live with. None changes the code.

use super::{Inspect, move_labels};
use cranelift_codegen::entity::{EntityRef, EntitySet};
use cranelift_codegen::ir::{Constant, ConstantPool, Function, Inst, InstructionData, Opcode, Value};
use cranelift_codegen::packed_option::ReservedValue;

/// Rare instructions that restrict what passes may do.
#[derive(Default)]
pub(crate) struct Rarities {
    /// Some may since have been deleted.
    pub spectre_guards: Vec<Inst>,
    pub movable_loads: Vec<Inst>,
    pub hazards: Vec<Inst>,
    /// The function can reach its own frame without `stack_addr`.
    pub frame_address: bool,
    /// Why no pass may touch the function.
    pub veto: Option<&'static str>,
}

/// `is_fragile` says whether an instruction lowers only as long as the code round it stays as it is.
pub(crate) fn normalize(func: &mut Function, is_fragile: impl Fn(&Function, Inst) -> bool) -> Rarities {
    shorten_alias_chains(func);
    renumber_sparse_constants(func);
    let mut rarities = Rarities { veto: super::limits::exhausted(func), ..Rarities::default() };
    let (mut jump_tables, mut exception_tables) = (EntitySet::new(), EntitySet::new());
    for inst in (0..func.dfg.num_insts()).map(Inst::new) {
        let placed = || func.layout.inst_block(inst).is_some();
        let shares_table = match func.dfg.insts[inst] {
            InstructionData::BranchTable { table, .. } => placed() && !jump_tables.insert(table),
            InstructionData::TryCall { exception, .. } | InstructionData::TryCallIndirect { exception, .. } => {
                placed() && !exception_tables.insert(exception)
            }
            ref data => {
                if placed() && crate::safeguards::is_hazard(func, inst) {
                    rarities.hazards.push(inst);
                }
                match data.opcode() {
                    Opcode::Load if placed() && crate::safeguards::MovableLoads::is_at_risk(func, inst) => {
                        rarities.movable_loads.push(inst);
                    }
                    Opcode::SelectSpectreGuard => rarities.spectre_guards.push(inst),
                    Opcode::GetFramePointer | Opcode::GetStackPointer => rarities.frame_address |= placed(),
                    // The address names an edge, which must stay as it is.
                    Opcode::GetExceptionHandlerAddress if placed() => {
                        rarities.veto = Some("the function takes the address of a handler")
                    }
                    Opcode::Icmp | Opcode::Imul | Opcode::Umulhi | Opcode::Smulhi | Opcode::Rotl | Opcode::Rotr
                        if placed() && is_fragile(func, inst) =>
                    {
                        rarities.veto =
                            Some("Cranelift could not lower one of the function's vector operations in every form");
                    }
                    _ => {}
                }
                false
            }
        };
        if shares_table {
            copy_table(func, inst);
        }
    }
    rarities
}

/// Two branches may name one table, and editing the edges of one must not edit the other's.
fn copy_table(func: &mut Function, inst: Inst) {
    let dfg = &mut func.stencil.dfg;
    match &mut dfg.insts[inst] {
        InstructionData::BranchTable { table, .. } => *table = dfg.jump_tables.push(dfg.jump_tables[*table].clone()),
        InstructionData::TryCall { exception, .. } | InstructionData::TryCallIndirect { exception, .. } => {
            *exception = dfg.exception_tables.push(dfg.exception_tables[*exception].clone());
        }
        _ => {}
    }
}

/// Operands are resolved each time they are read, which a long chain would make quadratic.
fn shorten_alias_chains(func: &mut Function) {
    const LONGEST_CHAIN: usize = 16;
    /// A chain that is long enough to matter passes through many values, so not all need a look.
    const SAMPLING: usize = 7;
    // A number that no value has is an alias of the reserved value.
    let next =
        |&value: &Value| func.dfg.value_alias_dest_for_serialization(value).filter(|next| !next.is_reserved_value());
    let mut values = (0..func.dfg.num_values()).step_by(SAMPLING).map(Value::new);
    if values.any(|value| std::iter::successors(next(&value), next).nth(LONGEST_CHAIN).is_some()) {
        resolve_aliases(func);
    }
}

/// Cranelift's `resolve_all_aliases`, except that the labels of an alias survive.
pub(crate) fn resolve_aliases(func: &mut Function) {
    let labelled: Vec<Value> = func.dfg.values_labels.iter().flat_map(|labels| labels.keys().copied()).collect();
    for value in labelled {
        if func.dfg.value_alias_dest_for_serialization(value).is_some() {
            let original = func.resolve(value);
            if let Some(labels) = &func.dfg.values_labels
                && !labels.contains_key(&original)
            {
                move_labels(func, value, original);
            }
        }
    }
    func.dfg.resolve_all_aliases();
}

/// The pool takes its length for the next handle, and panics if that handle is in use.
fn renumber_sparse_constants(func: &mut Function) {
    let pool = &func.dfg.constants;
    if pool.iter().last().is_none_or(|(last, _)| last.index() + 1 == pool.len()) {
        return;
    }
    let old: Vec<Constant> = pool.iter().map(|(&handle, _)| handle).collect();
    let mut dense = ConstantPool::new();
    for (index, (_, data)) in pool.iter().enumerate() {
        dense.set(Constant::new(index), data.clone());
    }
    func.dfg.constants = dense;
    for inst in (0..func.dfg.num_insts()).map(Inst::new) {
        if let InstructionData::UnaryConst { constant_handle, .. } = &mut func.dfg.insts[inst]
            && let Ok(index) = old.binary_search(constant_handle)
        {
            *constant_handle = Constant::new(index);
        }
    }
}
