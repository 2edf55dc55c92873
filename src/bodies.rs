//! The functions that may be inlined.

use crate::BlockCounts;
use crate::analysis::forwarding::{Repeat, analyze};
use crate::analysis::observed::{Effect, slot_accesses};
use crate::analysis::promises::{can_outlast_call, needs_promises};
use crate::analysis::slow_paths;
use crate::analysis::waits::looks_for_change;
use crate::analysis::work::work_of;
use crate::hints::Base;
use crate::host::{Inspect, Map, Set, limits, version};
use crate::ir::{Ir, Tables};
use crate::machine::Target;
use crate::safeguards::frame::LEAF_GROWTH;
use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{
    ArgumentPurpose, Block, Function, GlobalValueData, Inst, InstructionData, Opcode, Signature, Type,
};
use std::sync::OnceLock;

/// The largest body that is kept, by [`size_of`]. Of one this large, only the start is ever inlined.
const LARGEST: usize = 1500;
/// So many operands, block arguments or table entries count as one more instruction.
const ITEMS_PER_INSTRUCTION: usize = 8;

#[derive(Default)]
pub(crate) struct Bodies(Map<Base, Kept>);

/// A function as the front end wrote it. Most are never called by name, so it is looked into only when one is.
pub(crate) struct Kept {
    written: Function,
    body: OnceLock<Option<Body>>,
}

impl Kept {
    /// `None` if it is too large, or would not do the same in another frame.
    pub fn new(func: &Function) -> Option<Self> {
        can_be_kept(func).then(|| Self { written: func.clone(), body: OnceLock::new() })
    }
}

pub(crate) fn can_be_kept(func: &Function) -> bool {
    is_small(func) && is_movable(func)
}

impl Bodies {
    /// Returns the one that it had.
    pub fn replace(&mut self, name: Base, kept: Option<Kept>) -> Option<Kept> {
        match kept {
            Some(kept) => self.0.insert(name, kept),
            None => self.0.remove(&name),
        }
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn contains(&self, name: &Base) -> bool {
        self.get(name).is_some()
    }

    /// With the map's own copy of the name.
    pub fn get(&self, name: &Base) -> Option<(&Base, &Body)> {
        let (name, kept) = self.0.get_key_value(name)?;
        Some((name, kept.body.get_or_init(|| Body::new(&kept.written)).as_ref()?))
    }

    /// How a profile knows the function. Its body has the same blocks.
    pub fn written(&self, name: &Base) -> &Function {
        &self.0[name].written
    }
}

pub(crate) struct Body {
    pub func: Function,
    /// In reverse postorder.
    pub blocks: Vec<Block>,
    pub notes: SecondaryMap<Block, Notes>,
    pub frame_bytes: u64,
    /// About how many integers it holds at once.
    pub most_live: usize,
    /// Whether Cranelift may merge accesses in one of its loops. Inside a loop that waits, the copy's are kept apart.
    pub has_repeats_in_loop: bool,
    pub has_irreducible_loop: bool,
    /// Whether it has an operation that x86-64 or aarch64 may not lower.
    pub may_fail_to_lower: bool,
}

/// What decides whether one block of a body is inlined.
#[derive(Clone, Copy, Default)]
pub(crate) struct Notes {
    pub size: usize,
    /// See [`work_of`].
    pub work: usize,
    /// How many of its instructions get a copy of the call's stack map or debug tags.
    pub observers: usize,
    /// Whether a caller could tell that it has run, other than by a trap.
    pub has_effect: bool,
    pub is_header: bool,
    /// Whether it is marked cold, or looks like a slow path.
    pub is_slow: bool,
}

impl Body {
    /// `None` if it would not do the same in another frame, or would be slower there.
    fn new(func: &Function) -> Option<Self> {
        Self::unless(func, needs_promises)
    }

    pub fn even_if_slower(func: &Function) -> Option<Self> {
        Self::unless(func, |_| false)
    }

    fn unless(func: &Function, is_refused: fn(&Ir<'_>) -> bool) -> Option<Self> {
        if version::count_legacy_instructions(func) > 0 || limits::exhausted(func).is_some() {
            return None;
        }
        let mut func = func.clone();
        let (mut ir, _) = Ir::new(&mut func, Tables::default(), &BlockCounts::default());
        let blocks = ir.blocks().to_vec();
        if !blocks.iter().flat_map(|&block| ir.insts(block)).all(|inst| can_be_imported(&ir, inst)) {
            return None;
        }
        if is_refused(&ir) {
            return None;
        }
        let notes = take_notes(&ir);
        merge_repeats(&mut ir, &blocks);
        let is_in_loop = |repeat: &Repeat| ir.loops().depth(ir.block_of(repeat.access)) > 0;
        let has_repeats_in_loop =
            !ir.loops().headers.is_empty() && analyze(&ir, |_| false).repeats.iter().any(is_in_loop);
        let (most_live, has_irreducible_loop) = (most_live(&ir), ir.loops().irreducible);
        ir.finish(true);
        let insts = blocks.iter().flat_map(|&block| func.layout.block_insts(block));
        let frame_bytes = limits::frame_bytes(func.sized_stack_slots.values()) + limits::outgoing_bytes(&func, insts);
        let may_fail_to_lower = Target::unknown().may_fail_to_lower(&func);
        Some(Self {
            func,
            blocks,
            notes,
            frame_bytes,
            most_live,
            has_repeats_in_loop,
            has_irreducible_loop,
            may_fail_to_lower,
        })
    }
}

/// What the caller grows by, if each of so many observers gets the call's stack map and debug tags.
pub(crate) fn size_of_notes(func: &Function, call: Inst, observers: usize) -> usize {
    observers * notes_on(func, call) / ITEMS_PER_INSTRUCTION
}

/// How many stack map entries and debug tags an instruction has.
fn notes_on(func: &Function, inst: Inst) -> usize {
    func.dfg.user_stack_map_entries(inst).map_or(0, <[_]>::len) + func.debug_tags.get(inst).len()
}

/// One, with long lists counted too. Its block arguments must be those of the function.
fn size_of(func: &Function, inst: Inst) -> usize {
    let dfg = &func.dfg;
    let destinations = dfg.insts[inst].branch_destination(&dfg.jump_tables, &dfg.exception_tables);
    let items = destinations.len() + dfg.inst_values(inst).count() + dfg.inst_results(inst).len();
    1 + (items + notes_on(func, inst)) / ITEMS_PER_INSTRUCTION
}

fn is_small(func: &Function) -> bool {
    let mut size = 0;
    for inst in func.layout.blocks().flat_map(|block| func.layout.block_insts(block)) {
        size += size_of(func, inst);
        if size > LARGEST {
            return false;
        }
    }
    size > 0
}

fn take_notes(ir: &Ir<'_>) -> SecondaryMap<Block, Notes> {
    let (mut all, slow, slots) = (SecondaryMap::<Block, Notes>::new(), slow_paths::find(ir), slot_accesses(ir));
    let mut private = EntitySet::new();
    let unobserved = slots.values().filter(|slot| slot.observed.is_none());
    private.extend(unobserved.flat_map(|slot| &slot.touches).map(|touch| touch.inst));
    for &block in ir.blocks() {
        let notes = &mut all[block];
        (notes.is_header, notes.is_slow) = (ir.loops().is_header(block), slow.contains(block));
        for inst in ir.insts(block) {
            let is_observer = ir.opcode(inst).is_safepoint() || ir.debug_tags.has(inst);
            notes.size += size_of(ir, inst);
            notes.work += work_of(ir, inst);
            notes.observers += usize::from(is_observer);
            notes.has_effect |= is_observer
                || match Effect::of(ir, inst) {
                    Effect::None | Effect::Trap => false,
                    Effect::Access(_, access) => access.stored.is_some() && !private.contains(inst),
                    Effect::Private | Effect::Anything => true,
                };
        }
    }
    all
}

/// Takes the blocks for one straight line, and leaves out the parameters of merges.
fn most_live(ir: &Ir<'_>) -> usize {
    let (mut live, mut most) = (Set::default(), 0);
    for &block in ir.blocks().iter().rev() {
        for inst in ir.insts(block).rev() {
            for result in ir.results(inst) {
                live.remove(result);
            }
            live.extend(ir.args(inst).filter(|&arg| ir.ty(arg).is_int() && !ir.is_literal(arg)));
            most = most.max(live.len());
        }
        for param in ir.params(block) {
            live.remove(&param);
        }
    }
    most
}

/// An argument with a purpose may be copied by the call, and a context belongs to one frame.
pub(crate) fn has_plain_signature(signature: &Signature) -> bool {
    signature.params.iter().chain(&signature.returns).all(|param| param.purpose == ArgumentPurpose::Normal)
}

/// A stack limit belongs to one frame too.
fn is_movable(func: &Function) -> bool {
    has_plain_signature(&func.signature)
        && !version::has_stack_limit(func)
        && limits::frame_bytes(func.sized_stack_slots.values()) <= LEAF_GROWTH
        && func.global_values.values().all(|global| matches!(global, GlobalValueData::Symbol { .. }))
}

fn can_be_imported(ir: &Ir<'_>, inst: Inst) -> bool {
    use Opcode::*;
    let needs_own_frame = matches!(
        ir.opcode(inst),
        GetFramePointer | GetStackPointer | GetReturnAddress | GetExceptionHandlerAddress | StackSwitch
    );
    // A poll needs its function's convention, takes no debug tag, and is less of a fence than a call.
    !needs_own_frame && !version::is_interrupt_poll(ir.opcode(inst)) && can_outlast_call(ir, inst)
}

/// Value numbering, as far as Cranelift is sure to go in the body alone. It may not in a copy, which has lost its promises
/// and may lie in a loop that waits. Compared loads stay, since at `opt_level=none` both are made.
fn merge_repeats(ir: &mut Ir<'_>, blocks: &[Block]) {
    // Memory has a new version after each instruction that may write it. Cranelift may give it one at any block, too.
    let mut versions = 1..;
    let mut earlier = Map::<(InstructionData, Type, Option<u32>), Inst>::default();
    for &block in blocks {
        let mut version = versions.next();
        for inst in ir.insts(block).collect::<Vec<_>>() {
            let read = match Effect::of(ir, inst) {
                _ if ir.floats_freely(inst) => None,
                Effect::Access(_, access) if access.stored.is_none() && access.plain && !looks_for_change(ir, inst) => {
                    version
                }
                Effect::None | Effect::Trap => continue,
                _ => {
                    version = versions.next();
                    continue;
                }
            };
            let first = earlier.entry((*ir.data(inst), ir.ty(ir.result(inst)), read)).or_insert(inst);
            if *first != inst && ir.dominators().dominates(ir.block_of(*first), block) {
                ir.replace_by(inst, ir.result(*first));
            } else {
                *first = inst;
            }
        }
    }
}
