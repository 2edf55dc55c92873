//! Asks Cranelift what it would have done with the input.
//!
//! Whether it merges two loads depends on the order in which its analysis happens to visit blocks, and on its version.
//! A poll that works by such an accident must keep working, so no model will do. The answer costs a run of its
//! optimiser, and is worked out only when it is needed.

use crate::BlockCounts;
use crate::analysis::forwarding::{self, Hazard, Repeat};
use crate::host::{Inspect, Map, Set, version};
use crate::ir::{Ir, Tables};
use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Function, Inst};
use cranelift_codegen::settings::{self, Configurable, Flags};
use cranelift_codegen::{CodegenResult, Context};
use std::panic::{AssertUnwindSafe, catch_unwind};

/// Cranelift's analysis takes a step for each region at each block, call and trap. It is not asked past so many.
const MOST_REGIONS: usize = 256;

pub(super) struct Stock<'a> {
    input: &'a Function,
    candidates: Option<Candidates>,
    merged: Option<Merged>,
}

/// The accesses of the input that Cranelift may merge. They cost far less to find.
struct Candidates {
    /// The input, with its constants numbered densely. The optimiser can panic otherwise.
    func: Function,
    accesses: EntitySet<Inst>,
    in_order: Vec<Repeat>,
}

/// Those that it does.
#[derive(Default)]
struct Merged {
    /// For each needless access, the one that is kept in its place, and whether any hazard lies between the two.
    sources: Map<Inst, (Inst, bool)>,
    /// Each store that is dropped, with the one that overwrites it.
    overwritten: Set<(Inst, Inst)>,
}

impl<'a> Stock<'a> {
    pub fn new(input: &'a Function) -> Self {
        Self { input, candidates: None, merged: None }
    }

    /// Whether Cranelift makes the same merge, across the same hazard, without the passes too.
    pub fn merges(&mut self, ir: &Ir<'_>, repeat: Repeat) -> bool {
        let access = ir.original_inst(repeat.access);
        let Some(merged) = self.merges_if_candidate(ir, access) else { return false };
        // A copy may stand for an earlier iteration than the one that stock merges with.
        if repeat.overwrites {
            // Of two equal stores, Cranelift may drop either.
            return !repeat.is_needless
                && !ir.was_copied(repeat.earlier)
                && merged.overwritten.contains(&(repeat.earlier, access));
        }
        let Some(&(source, was_exposed)) = merged.sources.get(&access) else { return false };
        // A loop that only now seems to wait has the same two accesses in one iteration as before.
        let is_in_one_iteration = repeat.has_latest_root && repeat.hazard == Some(Hazard::Loop);
        if !was_exposed && !is_in_one_iteration {
            return false;
        }
        let is_as_fresh = |root: Inst| root == source || merged.sources.get(&root) == Some(&(source, false));
        repeat.roots.iter().any(|&root| !ir.was_copied(root) && is_as_fresh(root))
            || repeat.has_latest_root && is_as_fresh(ir.original_inst(repeat.roots[0]))
    }

    /// Whether a load gets the result of the same earlier load without the passes too.
    pub fn repeats_same_load(&mut self, ir: &Ir<'_>, repeat: Repeat) -> bool {
        let [access, root] = [repeat.access, repeat.roots[0]].map(|inst| ir.original_inst(inst));
        let Some(merged) = self.merges_if_candidate(ir, access) else { return false };
        ir.opcode(repeat.roots[0]).can_load() && merged.sources.get(&access).is_some_and(|&(source, _)| source == root)
    }

    fn merges_if_candidate(&mut self, ir: &Ir<'_>, access: Inst) -> Option<&Merged> {
        if !self.input.dfg.inst_is_valid(access) {
            return None;
        }
        let candidates = self.candidates.get_or_insert_with(|| Candidates::new(self.input));
        if !candidates.accesses.contains(access) {
            return None;
        }
        Some(self.merged.get_or_insert_with(|| candidates.merged().without_forwarded(ir)))
    }
}

impl Merged {
    /// A load that stands for others may be merged only if they all were, with the same access.
    fn without_forwarded(mut self, ir: &Ir<'_>) -> Self {
        for &(load, gone) in ir.forwarded_loads() {
            let source_of = |inst| self.sources.get(&inst).map(|&(source, _)| source);
            if gone.and_then(source_of) != source_of(load) {
                self.sources.remove(&load);
            }
        }
        self
    }
}

impl Candidates {
    fn new(input: &Function) -> Self {
        let mut func = input.clone();
        let (ir, _) = Ir::new(&mut func, Tables::default(), &BlockCounts::default());
        let in_order = forwarding::analyze(&ir, |_| false).repeats;
        ir.finish(true);
        let mut accesses = EntitySet::new();
        accesses.extend(in_order.iter().map(|repeat| repeat.access));
        Self { func, accesses, in_order }
    }

    fn merged(&mut self) -> Merged {
        let (func, mut merged) = (std::mem::replace(&mut self.func, Function::new()), Merged::default());
        if version::alias_regions(&func) > MOST_REGIONS {
            return merged;
        }
        // The optimiser panics on some rare types, and the embedder may have it turned off.
        let Ok(Ok(optimized)) = catch_unwind(AssertUnwindSafe(|| optimize(func))) else { return merged };
        let is_gone = |inst| optimized.layout.inst_block(inst).is_none();
        // Cranelift does not say why it has dropped an access. Where there could be two reasons, neither counts.
        let (mut may_be_needless, mut may_be_overwritten) = (EntitySet::new(), EntitySet::new());
        for repeat in &self.in_order {
            may_be_needless.extend(repeat.is_needless.then_some(repeat.access));
            may_be_overwritten.extend(repeat.overwrites.then_some(repeat.earlier));
        }
        for repeats in self.in_order.chunk_by(|a, b| a.access == b.access) {
            let mut sources = Vec::new();
            for &Repeat { access, earlier, overwrites, is_needless, is_exposed, .. } in repeats {
                if overwrites && is_gone(earlier) && !may_be_needless.contains(earlier) {
                    merged.overwritten.insert((earlier, access));
                } else if is_needless && is_gone(access) && !may_be_overwritten.contains(access) {
                    let (source, was_exposed) = merged.sources.get(&earlier).copied().unwrap_or((earlier, false));
                    sources.push((source, is_exposed || was_exposed));
                }
            }
            if let [source] = sources[..] {
                merged.sources.insert(repeats[0].access, source);
            }
        }
        merged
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
