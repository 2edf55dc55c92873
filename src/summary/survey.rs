//! Weighs each region of the input by what has become of it, and finds the calls and slots that are left there.

use super::{Context, Homes};
use crate::analysis::invariance::is_made_outside;
use crate::analysis::observed::slot_accesses;
use crate::bodies::has_plain_signature;
use crate::helpers::passes_struct;
use crate::hints::Base;
use crate::host::version::SlotAddress;
use crate::host::{Inspect, Map, is_call, may_be_library_call};
use crate::ir::Ir;
use crate::profile::spelt;
use crate::symbols::Symbols;
use crate::unit::is_own_name;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Block, ExternalName, Function, Inst, Opcode, StackSlot};
use std::collections::BTreeMap;

/// What runs in less than this share of its region's runs is not mentioned.
pub(super) const NOTABLE_SHARE: f64 = 0.1;

/// A call that is guessed to run more often than this is hardly one that its user knows to be rare.
const ARM_SHARE: f64 = 0.6;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Callee {
    /// One that the module defines.
    Own,
    Helper,
    DescribedHelper,
    Allocator,
    /// A constant address, or a number whose symbol is not known.
    Unnamed,
    Indirect,
    /// An instruction that the target lacks.
    Library,
    /// One that is called in a way that no pass touches.
    Fixed,
}

#[derive(Clone)]
pub(super) struct Calls {
    pub callee: Callee,
    pub name: String,
    /// In one run of the function.
    pub frequency: f64,
    /// Where one of them is that its loop can go round.
    pub arm: Option<Arm>,
}

#[derive(Clone, Copy)]
pub(super) enum Arm {
    /// A block of the input, which the user can mark.
    Written(Block),
    /// One that came with an inlined body, or that a pass has made.
    New,
}

/// What runs of one region, if the guesses are right. The figures are for one run of the function.
#[derive(Clone, Default)]
pub(super) struct Remains {
    pub instructions: f64,
    /// That of its own hottest instruction, with all the copies of that. An inlined loop is none of its own.
    pub frequency: f64,
    /// That of its hottest block.
    peak: f64,
    /// The most frequent first.
    pub calls: Vec<Calls>,
    pub slots: BTreeMap<StackSlot, &'static str>,
}

impl Remains {
    /// Leaves out the slight ones, unless they add up, as an interpreter's handlers do.
    fn rank_calls(&mut self) {
        self.calls.sort_by(|a, b| b.frequency.total_cmp(&a.frequency));
        let least = NOTABLE_SHARE * self.frequency;
        let notable = self.calls.partition_point(|calls| calls.frequency > least);
        if self.calls[notable..].iter().map(|calls| calls.frequency).sum::<f64>() <= least {
            self.calls.truncate(notable);
        }
    }
}

pub(super) struct Survey {
    pub regions: BTreeMap<Block, Remains>,
}

fn is_usual(ir: &Ir<'_>, block: Block) -> bool {
    !ir.heat().is_cold(block) && !ir.is_fallback(block)
}

/// Whether the instruction makes a call each time its block runs, once Cranelift has hoisted what it can.
fn is_repeated_call(ir: &Ir<'_>, inst: Inst, block: Block, context: &Context<'_>) -> bool {
    let func: &Function = ir;
    if is_call(func.opcode(inst)) {
        let is_remembered = ir.is_restart(inst) && ir.effects_of(inst).is_pure;
        return !is_remembered;
    }
    let is_hoisted = |header| {
        let is_invariant = |value| is_made_outside(func, ir.loops(), header, value, |inst| func.floats_freely(inst));
        func.only_result(inst).and_then(is_invariant).unwrap_or(false)
    };
    context.target.clobbers_registers(func, inst) && !ir.loops().innermost(block).is_some_and(is_hoisted)
}

impl Survey {
    /// `ir` may be an [outline](Ir::outline).
    pub fn new(ir: &Ir<'_>, homes: &Homes<'_>, context: &Context<'_>) -> Self {
        let (func, mut regions): (&Function, _) = (ir, BTreeMap::<Block, Remains>::new());
        let mut calls = BTreeMap::<(Block, Callee, String), (f64, Option<Inst>)>::new();
        let mut runs = Map::<Inst, f64>::default();
        regions.insert(homes.entry, Remains::default());
        for &block in ir.blocks().iter().filter(|&&block| is_usual(ir, block)) {
            let (home, frequency) = (homes.of(ir, block), ir.heat().block(block));
            let remains = regions.entry(home).or_default();
            remains.peak = remains.peak.max(frequency);
            for inst in func.layout.block_insts(block) {
                remains.instructions += frequency;
                if let Some((original, _)) = homes.original(ir, inst).filter(|&(_, start)| start == home) {
                    let runs = runs.entry(original).or_default();
                    *runs += frequency;
                    remains.frequency = remains.frequency.max(*runs);
                }
                if is_repeated_call(ir, inst, block, context) {
                    let (callee, name) =
                        (kind_of_callee(func, inst, context), callee_name(func, inst, &context.options.symbols));
                    let (total, avoidable) = calls.entry((home, callee, name)).or_default();
                    *total += frequency;
                    if ir.is_guessed_avoidable(block) {
                        avoidable.get_or_insert(inst);
                    }
                }
            }
        }
        for remains in regions.values_mut().filter(|remains| remains.frequency == 0.0) {
            remains.frequency = remains.peak;
        }
        for ((home, callee, name), (frequency, avoidable)) in calls {
            let remains = regions.get_mut(&home).expect("it has a block");
            let avoidable = avoidable.filter(|_| frequency <= ARM_SHARE * remains.peak);
            let arm = avoidable.map(|call| homes.arm_with(ir, call).map_or(Arm::New, Arm::Written));
            remains.calls.push(Calls { callee, name, frequency, arm });
        }
        regions.values_mut().for_each(Remains::rank_calls);
        Self { regions }
    }

    /// An outline will not do here.
    pub fn add_slots(&mut self, ir: &Ir<'_>, homes: &Homes<'_>) {
        let mut reasons = SecondaryMap::<StackSlot, Option<&'static str>>::new();
        for (slot, accesses) in slot_accesses(ir).iter().filter(|&(slot, _)| !ir.is_scratch_slot(slot)) {
            reasons[slot] = accesses.observed;
        }
        for &block in ir.blocks().iter().filter(|&&block| is_usual(ir, block)) {
            let remains = self.regions.get_mut(&homes.of(ir, block)).expect("it has a block");
            for operand in ir.insts(block).flat_map(|inst| ir.args(inst)) {
                if let Some(&SlotAddress { stack_slot, .. }) = ir.def(operand).map(|def| ir.data(def))
                    && let Some(reason) = reasons[stack_slot]
                {
                    remains.slots.insert(stack_slot, reason);
                }
            }
        }
    }
}

fn symbol_of(func: &Function, call: Inst, symbols: &Symbols) -> Option<String> {
    match &func.dfg.ext_funcs[func.callee(call)?].name {
        ExternalName::LibCall(call) => Some(call.to_string()),
        name => symbols.of(func, name).map(str::to_owned),
    }
}

pub(crate) fn callee_name(func: &Function, call: Inst, symbols: &Symbols) -> String {
    if func.dfg.call_signature(call).is_none() {
        return format!("`{}`", func.opcode(call));
    }
    match symbols.callee_of(func, call) {
        Some(name) if symbol_of(func, call, symbols).is_some() => format!("%{name}"),
        Some(number) if func.callee(call).is_some() => number,
        Some(_) => "a constant address".to_owned(),
        None => "a computed address".to_owned(),
    }
}

fn kind_of_callee(func: &Function, call: Inst, context: &Context<'_>) -> Callee {
    let (Context { options, hints, .. }, opcode) = (context, func.opcode(call));
    if may_be_library_call(opcode) && opcode != Opcode::TlsValue {
        return Callee::Library;
    }
    let declared = func.callee(call).map(|callee| &func.dfg.ext_funcs[callee]);
    if !matches!(opcode, Opcode::Call | Opcode::CallIndirect) || declared.is_some_and(|callee| callee.patchable) {
        return Callee::Fixed;
    }
    let signature = &func.dfg.signatures[func.dfg.call_signature(call).expect("it is a call")];
    let Some(name) = options.symbols.callee_of(func, call) else {
        return if has_plain_signature(signature) { Callee::Indirect } else { Callee::Fixed };
    };
    let Some(callee) = func.callee(call) else { return Callee::Unnamed };
    let (effects, symbol) = (options.effects_of(func, callee), Base::of_symbol(func, &func.dfg.ext_funcs[callee].name));
    let is_defined = options.symbols.target(&spelt(&name)).is_some_and(|target| Some(target) == symbol.as_ref());
    if effects.allocates {
        Callee::Allocator
    } else if effects.is_described() || matches!(func.dfg.ext_funcs[callee].name, ExternalName::LibCall(_)) {
        Callee::DescribedHelper
    } else if is_defined || is_own_name(func, hints, callee) {
        if has_plain_signature(signature) { Callee::Own } else { Callee::Fixed }
    } else if func.debug_tags.has(call) || passes_struct(signature) {
        Callee::Fixed
    } else if symbol_of(func, call, &options.symbols).is_none() {
        Callee::Unnamed
    } else {
        Callee::Helper
    }
}
