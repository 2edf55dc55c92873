//! The function being optimised, with everything that a pass may consult.

use crate::analysis::invariance::hoisted_divisions;
use crate::analysis::locations::Noalias;
use crate::bodies::Bodies;
use crate::hints::{Base, Effects, ReadOnlyMemory};
use crate::host::{Inspect, is_call};
use crate::ir::Ir;
use crate::journal::Journal;
use crate::machine::Target;
use crate::profile::UsualTarget;
use crate::symbols::Symbols;
use crate::{Helpers, Hints, Profile};
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{ExternalName, FuncRef, Function, Inst, UserFuncName};

/// Nearly all of them leave the frame again, once their fields are values.
const OBJECT_BYTES: u32 = 16 << 10;

#[derive(Default)]
pub(crate) struct Options {
    pub relaxed_nans: bool,
    /// `None` until the embedder says, or names the passes.
    pub everywhere: Option<bool>,
    pub read_only: ReadOnlyMemory,
    pub symbols: Symbols,
    pub profile: Option<Profile>,
    pub helpers: Helpers,
    pub ignores_effects: bool,
    /// Whether a value that lives across a cold call costs the hot path nothing.
    pub cold_calls_are_free: bool,
    /// Whether this run only inlines, for no ISA, and leaves the passes to another.
    pub passes_follow: bool,
}

impl Options {
    pub fn effects_of(&self, func: &Function, callee: FuncRef) -> Effects {
        if self.ignores_effects { Effects::default() } else { self.helpers.effects_of(func, callee, &self.symbols) }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Inlining<'a> {
    pub bodies: &'a Bodies,
    /// Whether calls of this name are sure to reach its body, whatever a linker does.
    pub is_final: &'a dyn Fn(&Base) -> bool,
    /// How many bytes of stack slots the bodies may bring, before any is promoted.
    pub frame_bytes: u64,
}

/// What an earlier attempt on the function has shown to be too slow or unsafe.
#[derive(Clone, Copy, Default)]
pub(crate) struct RuledOut {
    pub tail_loop: bool,
    pub fast_paths: bool,
    /// More slots for objects and remembered results than may stay in the frame.
    pub large_slots: bool,
}

/// What inlining may still add to the function.
#[derive(Clone, Copy)]
pub(crate) struct Room {
    pub size: usize,
    pub frame_bytes: u64,
}

impl Inlining<'_> {
    pub fn has_body_for_any_callee(&self, func: &Function) -> bool {
        let mut names = func.dfg.ext_funcs.values().filter_map(|callee| Base::of_symbol(func, &callee.name));
        names.any(|name| self.bodies.contains(&name))
    }
}

/// When a pass starts, every block is reachable, no instruction is plainly dead, and every `can_move` is true.
pub(crate) struct Unit<'a> {
    pub ir: Ir<'a>,
    pub target: &'a Target,
    pub options: &'a Options,
    pub hints: &'a Hints,
    /// The divisions and roots that Cranelift would hoist out of the input's loops.
    pub hoisted_in_input: EntitySet<Inst>,
    pub noalias: Vec<Noalias>,
    pub inlining: Option<Inlining<'a>>,
    /// `None` until inlining has run.
    pub inlining_room: Option<Room>,
    /// How many more instructions fast paths may add. `None` until one has been inlined.
    pub fast_path_room: Option<usize>,
    /// The same, for versions of counted loops.
    pub version_room: Option<usize>,
    /// How many more bytes of slots may be made for objects.
    pub object_room: u32,
    /// The direct calls that inlining has looked at, by their originals.
    pub judged_calls: EntitySet<Inst>,
    /// What a profile says of the input's indirect calls.
    pub usual_targets: Vec<UsualTarget>,
    pub ruled_out: RuledOut,
    pub journal: &'a mut Journal,
}

impl<'a> Unit<'a> {
    pub fn new(
        mut ir: Ir<'a>,
        target: &'a Target,
        options: &'a Options,
        hints: &'a Hints,
        journal: &'a mut Journal,
    ) -> Self {
        ir.describe_callees(|func, callee| options.effects_of(func, callee));
        let noalias = Noalias::record(&ir, &hints.noalias);
        let hoisted_in_input = if options.cold_calls_are_free { hoisted_divisions(&ir) } else { EntitySet::new() };
        Self {
            ir,
            target,
            options,
            hints,
            hoisted_in_input,
            noalias,
            inlining: None,
            inlining_room: None,
            fast_path_room: None,
            version_room: None,
            object_room: OBJECT_BYTES,
            judged_calls: EntitySet::new(),
            usual_targets: Vec::new(),
            ruled_out: RuledOut::default(),
            journal,
        }
    }

    /// Must follow whatever declares a new callee, or nothing is known of that.
    pub fn describe_callees(&mut self) {
        self.ir.describe_callees(|func, callee| self.options.effects_of(func, callee));
    }

    /// Whether a call of that name could be inlined.
    pub fn has_body(&self, name: &Base) -> bool {
        self.inlining.is_some_and(|inlining| inlining.bodies.contains(name))
    }

    /// Whether the instruction is a direct call of this very function.
    pub fn calls_itself(&self, inst: Inst) -> bool {
        is_call(self.ir.opcode(inst))
            && self.ir.callee(inst).is_some_and(|callee| is_own_name(&self.ir, self.hints, callee))
    }
}

/// A numbered function's own name says nothing, since many front ends leave it at `u0:0`.
pub(crate) fn is_own_name(func: &Function, hints: &Hints, callee: FuncRef) -> bool {
    let callee = &func.dfg.ext_funcs[callee];
    let is_named_alike = match (&callee.name, &func.name) {
        (ExternalName::TestCase(name), UserFuncName::Testcase(own)) => name == own,
        (&ExternalName::User(number), _) => {
            callee.colocated
                && hints.reference.as_ref().is_some_and(|own| func.params.user_named_funcs().get(number) == Some(own))
        }
        _ => false,
    };
    is_named_alike && !callee.patchable && func.dfg.signatures[callee.signature] == func.signature
}
