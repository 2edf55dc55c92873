//! Which calls to inline. Cranelift's own inliner does the rest.
//!
//! That inliner copies a body as it is. But what a function promises of memory holds within that function, so the
//! promises of both sides are withdrawn or compared here first.

use crate::Hints;
use crate::hints::Base;
use crate::host::{Flags, Inspect, Map, limits, version};
use crate::ir::{Ir, Kind, Tables};
use cranelift_codegen::inline::{Inline, InlineCommand};
use cranelift_codegen::ir::{
    ArgumentPurpose, FuncRef, Function, GlobalValueData, Inst, InstructionData, Opcode, UserExternalName, Value,
};
use cranelift_codegen::{CodegenResult, Context};
use std::borrow::Cow;

/// In instructions: a body that is inlined at any warm call, and one that is where that promises more.
const TINY: usize = 40;
const SMALL: usize = 400;
/// A caller may grow by twice its size, and by this much.
const GROWTH_FLOOR: usize = 2000;
/// In bytes. A body's stack slots stay in the caller's frame for all of its run, and every level of its recursion.
const LARGEST_FRAME: u64 = 1024;

/// Remembers small function bodies, and inlines them into later callers. Run it before the passes.
///
/// An inlined function has no frame in a stack trace, and defining it again does not reach its copies.
///
/// ```
/// use clif_fold::Inliner;
/// use clif_fold::cranelift_codegen::Context;
///
/// let functions = cranelift_reader::parse_functions(
///     "function %double(i32) -> i32 {
///      block0(v0: i32):
///          v1 = iadd v0, v0
///          return v1
///      }
///      function %caller(i32) -> i32 {
///          fn0 = %double(i32) -> i32
///      block0(v0: i32):
///          v1 = call fn0(v0)
///          return v1
///      }",
/// )?;
/// let mut inliner = Inliner::new();
/// inliner.add_named("double", &functions[0]);
/// let mut context = Context::for_function(functions[1].clone());
/// assert_eq!(inliner.inline(&mut context)?, 1);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Default)]
pub struct Inliner {
    bodies: Map<Base, Body>,
}

struct Body {
    func: Function,
    size: usize,
    accesses_memory: bool,
    names_regions: bool,
}

impl Body {
    /// `None` if it is too large, or would not do the same in another frame.
    fn new(func: &Function) -> Option<Self> {
        let size = instructions(func).take(SMALL + 1).count();
        if !(1..=SMALL).contains(&size) || !is_movable(func) || version::count_legacy_instructions(func) > 0 {
            return None;
        }
        let mut body = Self { func: func.clone(), size, accesses_memory: false, names_regions: names_regions(func) };
        for inst in instructions(func) {
            let opcode = func.opcode(inst);
            if needs_own_frame(opcode) {
                return None;
            }
            body.accesses_memory |= opcode.can_load() || opcode.can_store();
            // The caller may write what the body only reads, and may test a pointer before it calls.
            if let InstructionData::Load { opcode, arg, flags, offset } = *func.data(inst) {
                let flags = Some(Flags::of(&func.dfg, flags)).filter(|flags| flags.is_understood())?;
                let flags = flags.without_promises().handle(&mut body.func.dfg);
                body.func.dfg.insts[inst] = InstructionData::Load { opcode, arg, flags, offset };
            }
        }
        Some(body)
    }
}

impl Inliner {
    /// One that knows no body.
    pub fn new() -> Self {
        Self::default()
    }

    /// Offers the verified body of a function. `cranelift-module` names one with namespace 0 and its `FuncId`.
    ///
    /// A body that is large, or that depends on having a frame of its own, is not kept. Before Cranelift 0.134,
    /// neither is one that still needs `Context::legalize`.
    pub fn add(&mut self, name: UserExternalName, body: &Function) {
        self.remember(Base::User(name), body);
    }

    /// The same, for the function that CLIF text spells `%name`.
    pub fn add_named(&mut self, name: &str, body: &Function) {
        self.remember(Base::Named(name.to_owned()), body);
    }

    fn remember(&mut self, name: Base, func: &Function) {
        match Body::new(func) {
            Some(body) => self.bodies.insert(name, body),
            None => self.bodies.remove(&name),
        };
    }

    /// Inlines into the context's verified function, and says at how many calls. The calls that this brings in stay.
    ///
    /// # Errors
    ///
    /// Those of [`Context::inline`].
    pub fn inline(&self, context: &mut Context) -> CodegenResult<usize> {
        self.inline_with(context, &mut Hints::new())
    }

    /// The same, for a function that the passes will get hints for. Its block counts choose the calls.
    ///
    /// [`Hints::noalias`] does not bind callees, so it is withdrawn if one that accesses memory is inlined.
    ///
    /// # Errors
    ///
    /// Those of [`Context::inline`].
    pub fn inline_with(&self, context: &mut Context, hints: &mut Hints) -> CodegenResult<usize> {
        let func = &mut context.func;
        let is_known = |callee| self.body(func, callee).is_some();
        if !func.dfg.ext_funcs.keys().any(is_known)
            || func.layout.entry_block().is_none()
            || limits::exhausted(func).is_some()
        {
            return Ok(0);
        }
        let (ir, _) = Ir::new(func, Tables::default(), &hints.counts);
        let chosen = self.choose(&ir);
        ir.finish(false);
        if chosen.0.values().any(|body| body.accesses_memory) {
            hints.noalias.clear();
        }
        let count = chosen.0.len();
        context.inline(chosen)?;
        Ok(count)
    }

    fn body(&self, caller: &Function, callee: FuncRef) -> Option<&Body> {
        let declared = &caller.dfg.ext_funcs[callee];
        let body = self.bodies.get(&Base::of_symbol(caller, &declared.name)?)?;
        (!declared.patchable && caller.dfg.signatures[declared.signature] == body.func.signature).then_some(body)
    }

    /// The hottest calls first, and among those, the ones whose arguments the passes can make something of.
    fn choose(&self, ir: &Ir<'_>) -> Chosen<'_> {
        let (mut candidates, has_regions) = (Vec::new(), names_regions(ir));
        for call in ir.all(Kind::Call) {
            let InstructionData::Call { opcode: Opcode::Call, func_ref, .. } = *ir.data(call) else { continue };
            let (block, Some(body)) = (ir.block_of(call), self.body(ir, func_ref)) else { continue };
            // Cranelift takes an access with a region and one without for disjoint, once no call parts them.
            if body.accesses_memory && body.names_regions != has_regions {
                continue;
            }
            let is_promising = ir.args(call).any(|arg| is_promising(ir, arg));
            if !ir.frequency().is_cold(block)
                && !ir.is_pinned(block)
                && (body.size <= TINY || is_promising || ir.loops().depth(block) > 0)
            {
                candidates.push((ir.frequency().block(block), is_promising, call, body));
            }
        }
        candidates.sort_by(|a, b| b.0.total_cmp(&a.0).then(b.1.cmp(&a.1)));
        let (mut room, mut chosen) = (GROWTH_FLOOR + 2 * ir.dfg.num_insts(), Map::default());
        for (_, _, call, body) in candidates {
            if let Some(left) = room.checked_sub(body.size) {
                room = left;
                chosen.insert(call, body);
            }
        }
        Chosen(chosen)
    }
}

fn instructions(func: &Function) -> impl Iterator<Item = Inst> {
    func.layout.blocks().flat_map(|block| func.layout.block_insts(block))
}

fn names_regions(func: &Function) -> bool {
    let mut flags = instructions(func).filter_map(|inst| func.data(inst).memflags());
    flags.any(|flags| Flags::of(&func.dfg, flags).region().is_some())
}

/// A slot's address, a constant, or a float that has been boxed.
fn is_promising(ir: &Ir<'_>, arg: Value) -> bool {
    ir.is_literal(arg) || ir.def(arg).is_some_and(|inst| matches!(ir.opcode(inst), Opcode::StackAddr | Opcode::Bitcast))
}

/// An argument with a purpose may be copied by the call, and a context or a stack limit belongs to one frame.
fn is_movable(func: &Function) -> bool {
    let mut params = func.signature.params.iter().chain(&func.signature.returns);
    params.all(|param| param.purpose == ArgumentPurpose::Normal)
        && func.stack_limit.is_none()
        && func.sized_stack_slots.values().map(|slot| u64::from(slot.size)).sum::<u64>() <= LARGEST_FRAME
        && func.global_values.values().all(|global| matches!(global, GlobalValueData::Symbol { .. }))
}

fn needs_own_frame(opcode: Opcode) -> bool {
    use Opcode::*;
    matches!(opcode, GetFramePointer | GetStackPointer | GetReturnAddress | GetExceptionHandlerAddress | StackSwitch)
}

struct Chosen<'a>(Map<Inst, &'a Body>);

impl Inline for Chosen<'_> {
    fn inline(&mut self, _: &Function, call: Inst, _: Opcode, _: FuncRef, _: &[Value]) -> InlineCommand<'_> {
        match self.0.remove(&call) {
            Some(body) => InlineCommand::Inline { callee: Cow::Borrowed(&body.func), visit_callee: false },
            None => InlineCommand::KeepCall,
        }
    }
}
