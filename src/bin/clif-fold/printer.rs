//! CLIF text that reads back as the function that it was made from.
//!
//! Cranelift's printer leaves out the flags of `atomic_rmw` and `atomic_cas`, the stack map of a `stack_switch`,
//! and the declarations of dynamic types.

use crate::panics;
use anyhow::{Context, Result, anyhow, ensure};
use clif_fold::cranelift_codegen::entity::SecondaryMap;
use clif_fold::cranelift_codegen::ir::{
    Block, ConstantPool, Function, Inst, InstructionData, Opcode, Type, UserStackMapEntry, Value,
};
use clif_fold::cranelift_codegen::write::{FuncWriter, PlainWriter, decorate_function};
use std::fmt::{self, Write};

/// The function as text, without aliases or the constants that nothing uses any more.
pub fn clif(func: &Function) -> String {
    let mut func = func.clone();
    func.dfg.resolve_all_aliases();
    let old = std::mem::replace(&mut func.dfg.constants, ConstantPool::new());
    let parts = &mut func.stencil;
    for inst in parts.layout.blocks().flat_map(|block| parts.layout.block_insts(block)) {
        if let InstructionData::UnaryConst { constant_handle, .. } = &mut parts.dfg.insts[inst] {
            *constant_handle = parts.dfg.constants.insert(old.get(*constant_handle).clone());
        }
    }
    let mut text = String::new();
    decorate_function(&mut Complete, &mut text, &func).expect("a string takes any text");
    text
}

/// [`clif`], unless the parser would make another function of it.
pub fn faithful_clif(func: &Function) -> Result<String> {
    let text = clif(func);
    let parsed = panics::catch(|| cranelift_reader::parse_functions(&text))
        .and_then(|parsed| parsed.map_err(|error| anyhow!(error.message))?.pop().context("it holds no function"));
    let parsed =
        parsed.with_context(|| format!("{} cannot be written as text that Cranelift reads back", func.name))?;
    ensure!(
        clif(&parsed) == text && unprinted(&parsed).eq(unprinted(func)),
        "{} cannot be written as text: it would read back as another function",
        func.name
    );
    Ok(text)
}

/// What a printer could drop from each instruction without the text showing it: its flags, its result types and its
/// stack map.
fn unprinted(func: &Function) -> impl Iterator<Item = (Option<String>, Vec<Type>, &[UserStackMapEntry])> {
    func.layout.blocks().flat_map(|block| func.layout.block_insts(block)).map(|inst| {
        let flags = func.dfg.insts[inst].memflags().map(|flags| func.dfg.mem_flags[flags].to_string());
        let types = func.dfg.inst_results(inst).iter().map(|&result| func.dfg.value_type(result));
        (flags, types.collect(), func.dfg.user_stack_map_entries(inst).unwrap_or_default())
    })
}

struct Complete;

/// The parser knows a dynamic vector type only by the name of its declaration.
fn name_dynamic_types(func: &Function, mut text: String) -> String {
    for (name, data) in func.dfg.dynamic_types.iter() {
        if let Some(ty) = data.concrete() {
            text = text.replace(&ty.to_string(), &name.to_string());
        }
    }
    text
}

impl FuncWriter for Complete {
    fn write_preamble(&mut self, out: &mut dyn Write, func: &Function) -> Result<bool, fmt::Error> {
        let mut preamble = String::new();
        let any = self.super_preamble(&mut preamble, func)?;
        // A dynamic type is declared after its scale and before the slots that hold it.
        let (slots, others): (Vec<&str>, Vec<&str>) =
            preamble.lines().partition(|line| line.trim_start().starts_with("dss"));
        for line in others {
            writeln!(out, "{line}")?;
        }
        for (name, data) in func.dfg.dynamic_types.iter() {
            writeln!(out, "    {name} = {}*{}", data.base_vector_ty, data.dynamic_scale)?;
        }
        for line in slots {
            writeln!(out, "{line}")?;
        }
        Ok(any)
    }

    fn write_block_header(&mut self, out: &mut dyn Write, func: &Function, block: Block, indent: usize) -> fmt::Result {
        let mut text = String::new();
        PlainWriter.write_block_header(&mut text, func, block, indent)?;
        out.write_str(&name_dynamic_types(func, text))
    }

    fn write_instruction(
        &mut self,
        out: &mut dyn Write,
        func: &Function,
        aliases: &SecondaryMap<Value, Vec<Value>>,
        inst: Inst,
        indent: usize,
    ) -> fmt::Result {
        let mut text = String::new();
        PlainWriter.write_instruction(&mut text, func, aliases, inst, indent)?;
        if let InstructionData::AtomicRmw { opcode, flags, .. } | InstructionData::AtomicCas { opcode, flags, .. } =
            func.dfg.insts[inst]
            && let Some(start) = text.find(&format!(" = {opcode}")).map(|equals| equals + " = ".len())
            && let Some(length) = text[start..].find(' ')
        {
            text.insert_str(start + length, &func.dfg.mem_flags[flags].to_string());
        }
        if func.dfg.insts[inst].opcode() == Opcode::StackSwitch
            && let Some(entries) = func.dfg.user_stack_map_entries(inst)
        {
            let entries: Vec<String> =
                entries.iter().map(|entry| format!("{} @ {}+{}", entry.ty, entry.slot, entry.offset)).collect();
            let end = text.find(['\n', ';']).unwrap_or(text.len());
            text.insert_str(text[..end].trim_end().len(), &format!(", stack_map=[{}]", entries.join(", ")));
        }
        out.write_str(&name_dynamic_types(func, text))
    }
}
