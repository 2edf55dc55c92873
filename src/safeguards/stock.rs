//! Asks Cranelift what it would have done with the input.
//!
//! Whether it merges two loads depends on the order in which its analysis happens to visit blocks, and on its version.
//! A poll that works by such an accident must keep working, so no model will do. The answer costs a run of its
//! optimiser, and is worked out only when it is needed.

use crate::BlockCounts;
use crate::analysis::forwarding::{Repeat, repeats};
use crate::host::{Inspect, Map};
use crate::ir::{Ir, Tables};
use crate::machine::Target;
use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Function, Inst};
use cranelift_codegen::settings::{self, Configurable, Flags};
use cranelift_codegen::{CodegenResult, Context};

pub(super) struct Stock<'a> {
    input: &'a Function,
    candidates: Option<Candidates>,
    /// The loads that Cranelift does forward to, each with the access that it keeps in their place.
    sources: Option<Map<Inst, Inst>>,
}

/// The loads of the input that Cranelift may forward to. They cost far less to find.
struct Candidates {
    /// The input, with its constants numbered densely. The optimiser can panic otherwise.
    func: Function,
    loads: EntitySet<Inst>,
    in_order: Vec<Repeat>,
}

impl<'a> Stock<'a> {
    pub fn new(input: &'a Function) -> Self {
        Self { input, candidates: None, sources: None }
    }

    /// Whether Cranelift gives the load the value of that earlier access without the passes too.
    pub fn forwards(&mut self, ir: &Ir<'_>, repeat: Repeat) -> bool {
        let (load, earlier) = (ir.original_inst(repeat.access), ir.original_inst(repeat.earlier));
        if !self.input.dfg.inst_is_valid(load) || !ir.opcode(repeat.access).can_load() {
            return false;
        }
        let candidates = self.candidates.get_or_insert_with(|| Candidates::new(self.input));
        if !candidates.loads.contains(load) {
            return false;
        }
        let sources = self.sources.get_or_insert_with(|| candidates.sources());
        sources.get(&load) == Some(sources.get(&earlier).unwrap_or(&earlier))
    }
}

impl Candidates {
    fn new(input: &Function) -> Self {
        let mut func = input.clone();
        let (ir, _) = Ir::new(&mut func, Tables::default(), &BlockCounts::default());
        let mut in_order = repeats(&ir, |_| false);
        in_order.retain(|repeat| ir.opcode(repeat.access).can_load());
        ir.finish(true);
        let mut loads = EntitySet::new();
        loads.extend(in_order.iter().map(|repeat| repeat.access));
        Self { func, loads, in_order }
    }

    fn sources(&mut self) -> Map<Inst, Inst> {
        let mut sources = Map::default();
        // The optimiser panics on some rare types, and the embedder may have it turned off.
        if Target::unknown().doubts_function(&self.func) {
            return sources;
        }
        let Ok(optimized) = optimize(std::mem::replace(&mut self.func, Function::new())) else { return sources };
        for &Repeat { access, earlier, .. } in &self.in_order {
            if optimized.layout.inst_block(access).is_none() {
                sources.insert(access, sources.get(&earlier).copied().unwrap_or(earlier));
            }
        }
        sources
    }
}

/// The steps of `Context::optimize`, which itself does nothing at `opt_level=none`. What is written there may well be
/// compiled at another level.
fn optimize(func: Function) -> CodegenResult<Function> {
    let mut flags = settings::builder();
    flags.set("enable_verifier", "false").expect("there is such a setting");
    let flags = Flags::new(flags);
    let mut context = Context::for_function(func);
    context.flowgraph();
    context.remove_constant_phis(&flags)?;
    context.func.dfg.resolve_all_aliases();
    context.egraph_pass(&flags, &mut ControlPlane::default())?;
    Ok(context.func)
}
