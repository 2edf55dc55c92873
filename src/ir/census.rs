//! Lists of the instructions that passes start from. A pass whose list is empty costs nothing.

use super::Ir;
use crate::host::{Access, Inspect, is_scalar, is_v128, may_be_library_call};
use cranelift_codegen::ir::{Inst, Opcode, types};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    /// Makes a 128-bit vector or extracts a lane.
    Vector,
    Cast,
    FloatSelect,
    /// A `select` of two integer constants.
    BoxedCondition,
    Call,
    /// Is a call on some machines.
    LibraryCall,
    /// Takes the low or both halves of an integer.
    Unpack,
    SlotAddress,
    FunctionAddress,
    /// Lets the function reach its own frame without `stack_addr`.
    FrameAddress,
    SpectreGuard,
    /// A store that cannot trap, or whose address is a parameter.
    FieldStore,
    /// A scalar operation that may be a part of something spelled out.
    Idiom,
    /// A float division or root. It takes over ten cycles, and Cranelift hoists it even from an arm that may never run.
    Division,
    SignedDivision,
    /// Loads a scalar that is narrower than its result.
    ExtendingLoad,
    /// Traps or does not, by its operands alone.
    Check,
    /// A safepoint that is no plain call, or another place where a debugger or collector looks at the frame.
    Observer,
    /// A `can_move` load, unless its address has always been an entry parameter, as nearly all of Wasmtime's are.
    MovableLoad,
    HandlerAddress,
    /// Has a constant or repeated operand, or one that has changed, and so may fold.
    Foldable,
}

const KINDS: usize = Kind::Foldable as usize + 1;

#[derive(Clone, Copy, Default)]
pub(super) struct Kinds(u32);

impl Kinds {
    #[inline]
    fn add(&mut self, kind: Kind) {
        self.0 |= 1 << kind as u32;
    }

    #[inline]
    fn has(self, kind: Kind) -> bool {
        self.0 >> kind as u32 & 1 == 1
    }
}

/// A list may also name instructions that have since been erased or rewritten.
#[derive(Default)]
pub(super) struct Census([Vec<Inst>; KINDS]);

impl Census {
    pub fn clear(&mut self) {
        self.0.iter_mut().for_each(Vec::clear);
    }
}

impl Ir<'_> {
    /// The instructions of a kind, in no particular order.
    pub fn unordered(&self, kind: Kind) -> impl Iterator<Item = Inst> + Clone + '_ {
        self.tables.census.0[kind as usize].iter().copied().filter(move |&inst| {
            self.charge(1);
            self.is_placed(inst) && self.is_of_kind(inst, kind)
        })
    }

    pub fn is_of_kind(&self, inst: Inst, kind: Kind) -> bool {
        self.tables.insts[inst].kinds.has(kind)
    }

    pub fn has_any(&self, kind: Kind) -> bool {
        self.unordered(kind).next().is_some()
    }

    /// The instructions of a kind, in reverse postorder.
    pub fn all(&self, kind: Kind) -> Vec<Inst> {
        let mut insts: Vec<Inst> = self.unordered(kind).collect();
        self.sort(&mut insts);
        insts
    }

    /// Sorts into reverse postorder, in linear time if they nearly are.
    pub fn sort(&self, insts: &mut [Inst]) {
        insts.sort_by(|&a, &b| self.program_order(a, b));
    }

    #[inline]
    pub fn program_order(&self, a: Inst, b: Inst) -> std::cmp::Ordering {
        match (self.block_of(a), self.block_of(b)) {
            (first, second) if first == second => self.layout.pp_cmp(a, b),
            (first, second) => self.order().position(first).cmp(&self.order().position(second)),
        }
    }

    /// Empties the list of instructions that may fold into `into`. One may be listed again after [`Self::unlist`].
    pub fn take_foldable(&mut self, into: &mut Vec<Inst>) {
        into.clear();
        std::mem::swap(&mut self.tables.census.0[Kind::Foldable as usize], into);
    }

    #[inline]
    pub fn unlist(&mut self, inst: Inst) {
        self.tables.insts[inst].listed.0 &= !(1 << Kind::Foldable as u32);
    }

    #[inline]
    pub(super) fn note_operand_changed(&mut self, inst: Inst) {
        if matches!(self.opcode(inst), Opcode::Load | Opcode::Store | Opcode::Select) {
            self.enroll(inst, true);
        } else {
            self.list(inst, Kind::Foldable);
        }
    }

    #[inline]
    fn list(&mut self, inst: Inst, kind: Kind) {
        let listed = &mut self.tables.insts[inst].listed;
        if !listed.has(kind) {
            listed.add(kind);
            self.tables.census.0[kind as usize].push(inst);
        }
    }

    /// Enters an instruction in the lists that it belongs to.
    #[inline(always)]
    pub(super) fn enroll(&mut self, inst: Inst, is_foldable: bool) {
        let mut kinds = self.classify(inst);
        if is_foldable {
            kinds.add(Kind::Foldable);
        }
        let info = &mut self.tables.insts[inst];
        let mut new = kinds.0 & !info.listed.0;
        (info.kinds, info.listed.0) = (kinds, info.listed.0 | new);
        while new != 0 {
            self.tables.census.0[new.trailing_zeros() as usize].push(inst);
            new &= new - 1;
        }
    }

    #[inline(always)]
    fn classify(&self, inst: Inst) -> Kinds {
        use Opcode::*;
        let mut kinds = Kinds::default();
        let opcode = self.opcode(inst);
        let ty = self.tables.insts[inst].first_result.expand().map_or(types::INVALID, |result| self.ty(result));
        match opcode {
            Bitcast => kinds.add(Kind::Cast),
            Extractlane => kinds.add(Kind::Vector),
            Fdiv | Sqrt => kinds.add(Kind::Division),
            Sdiv | Srem => kinds.add(Kind::SignedDivision),
            Uload8 | Sload8 | Uload16 | Sload16 | Uload32 | Sload32 => kinds.add(Kind::ExtendingLoad),
            Select if ty.is_float() => kinds.add(Kind::FloatSelect),
            Select if self.args(inst).skip(1).all(|arm| self.is_literal(arm)) => kinds.add(Kind::BoxedCondition),
            Call | CallIndirect | TryCall | TryCallIndirect => kinds.add(Kind::Call),
            Ireduce | Isplit => kinds.add(Kind::Unpack),
            FuncAddr => kinds.add(Kind::FunctionAddress),
            StackAddr => kinds.add(Kind::SlotAddress),
            GetFramePointer | GetStackPointer => kinds.add(Kind::FrameAddress),
            SequencePoint => kinds.add(Kind::Observer),
            Trapz | Trapnz | UaddOverflowTrap => kinds.add(Kind::Check),
            Band | Bor | Imul | Smulhi | FcvtToUintSat if is_scalar(ty) && ty.is_int() => kinds.add(Kind::Idiom),
            Fmul if is_scalar(ty) && self.args(inst).any(|arg| self.is_literal(self.uncast(arg))) => {
                kinds.add(Kind::Idiom)
            }
            Store if self.is_field_store(inst) => kinds.add(Kind::FieldStore),
            SelectSpectreGuard => kinds.add(Kind::SpectreGuard),
            GetExceptionHandlerAddress => kinds.add(Kind::HandlerAddress),
            Load if self.is_movable(inst) => kinds.add(Kind::MovableLoad),
            _ if opcode.is_safepoint() => kinds.add(Kind::Observer),
            _ if may_be_library_call(opcode) => kinds.add(Kind::LibraryCall),
            _ => {}
        }
        if is_v128(ty) && self.only_result(inst).is_some() {
            kinds.add(Kind::Vector);
        }
        kinds
    }

    #[inline]
    fn is_field_store(&self, store: Inst) -> bool {
        let cranelift_codegen::ir::InstructionData::Store { flags, args, .. } = *self.data(store) else { return false };
        self.def(args[1]).is_none() || crate::host::Flags::of(&self.dfg, flags).notrap()
    }

    #[inline]
    fn is_movable(&self, load: Inst) -> bool {
        let cranelift_codegen::ir::InstructionData::Load { flags, arg, .. } = *self.data(load) else { return false };
        let is_derived = || self.def(arg).is_some() || self.def_block(arg) != self.entry();
        let was_derived = || self.tables.insts[self.original_inst(load)].listed.has(Kind::MovableLoad);
        crate::host::Flags::of(&self.dfg, flags).can_move()
            && (is_derived() || was_derived())
            && Access::of(self, load).is_some()
    }
}
