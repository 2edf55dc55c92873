//! Makes loads and stores of a `memcpy`, `memmove` or `memset` with a small known size.
//!
//! All of a copy's loads come before its stores, so the two may overlap. They are `notrap`, since a fault in the C library is no
//! trap of the function's either.

use super::calls_with;
use crate::analysis::locations::Location;
use crate::eval::splat;
use crate::host::{Access, Flags, Inspect, is_scalar};
use crate::ir::{At, Ir};
use crate::rule::Rule;
use crate::unit::Unit;
use cranelift_codegen::ir::{ExternalName, Inst, LibCall, Opcode, Type, Value, types};
use smallvec::SmallVec;

/// Eight vectors. Past that, the C library's wider registers repay the call.
const MOST_BYTES: u32 = 128;
const WORD: u32 = 8;
/// More would not fit in the registers at once.
const MOST_PIECES: usize = 10;
/// How far back the stores that have filled the source are looked for.
const LOOK_BEHIND: usize = 64;
/// A function grows by at most this much, and as much as it had.
const GROWTH_FLOOR: usize = 2000;

/// The offset and type of each access.
type Pieces = SmallVec<[(u32, Type); MOST_PIECES]>;

pub(super) fn known_size(func: &impl Inspect, call: Inst) -> Option<u32> {
    let &[_, _, size] = func.operands(call) else { return None };
    u32::try_from(func.literal(size)?).ok().filter(|&size| size <= MOST_BYTES)
}

pub(super) fn expand(unit: &mut Unit<'_>) {
    let Some(pointer) = unit.target.pointer.filter(|_| unit.target.has_unaligned_accesses()) else { return };
    let widest = if unit.target.has_tables() { types::I8X16 } else { pointer };
    let mut room = GROWTH_FLOOR + unit.ir.size();
    for call in calls_with(&unit.ir, |effects| effects.writes_bytes) {
        let ir = &unit.ir;
        let callee = &ir.dfg.ext_funcs[ir.callee(call).expect("it is a direct call")];
        let (is_fill, block) = (callee.name == ExternalName::LibCall(LibCall::Memset), ir.block_of(call));
        let Some(size) = known_size(ir, call) else { continue };
        let (to, from) = (ir.arg(call, 0), ir.arg(call, 1));
        let has_usual_signature = ir.ty(to) == pointer
            && if is_fill { is_scalar(ir.ty(from)) && ir.ty(from).is_int() } else { ir.ty(from) == pointer }
            && ir.ty(ir.arg(call, 2)).is_int()
            && ir.results(call).iter().all(|&result| ir.ty(result) == pointer)
            && ir.results(call).len() <= 1;
        if !has_usual_signature {
            continue;
        }
        let stored = if is_fill { Pieces::new() } else { recent_stores(ir, call, from, size) };
        let may_become_values = !stored.is_empty() || is_local(ir, to) || !is_fill && is_local(ir, from);
        let exact = if may_become_values || size.is_multiple_of(WORD) { cut(size, widest, &stored) } else { None };
        let Some(pieces) = exact.or_else(|| cut_with_overlap(size, widest)) else { continue };
        let Some(left) = room.checked_sub(2 * pieces.len()) else {
            return unit.journal.limit(format_args!("the copies from {block} on stay calls"));
        };
        if unit.journal.permits() {
            room = left;
            replace(&mut unit.ir, call, &pieces, is_fill);
            let rule = if is_fill { Rule::SmallFill } else { Rule::SmallCopy };
            unit.journal.did(rule, format_args!("a call in {block} becomes stores of its {size} bytes"));
        }
    }
}

/// The stores of the call's block to these bytes, the latest first. A wider load would have to wait for them to finish, and no
/// pass could give it their values.
fn recent_stores(ir: &Ir<'_>, call: Inst, from: Value, size: u32) -> Pieces {
    let (base, start) = ir.constant_sum(from).unwrap_or((from, 0));
    let mut stores = Pieces::new();
    for inst in std::iter::successors(Some(call), |&inst| ir.layout.prev_inst(inst)).take(LOOK_BEHIND) {
        if let Some(access) = Access::of(ir, inst).filter(|access| access.stored.is_some() && is_scalar(access.ty))
            && let location = Location::of(ir, &access)
            && let Some(offset) = location.offset().filter(|_| location.base == base)
            && let Ok(offset) = u32::try_from(i64::from(offset).wrapping_sub(start))
            && offset.saturating_add(access.ty.bytes()) <= size
        {
            stores.push((offset, access.ty));
        }
    }
    stores
}

/// Whether the address is in a slot or a new object.
fn is_local(ir: &Ir<'_>, address: Value) -> bool {
    let base = ir.constant_sum(address).map_or(address, |(base, _)| base);
    ir.def(base).is_some_and(|def| ir.opcode(def) == Opcode::StackAddr || ir.effects_of(def).allocates)
}

fn widest_within(bytes: u32, widest: Type) -> Type {
    let fits = |ty: &Type| ty.bytes() <= bytes.min(widest.bytes());
    [types::I8X16, types::I64, types::I32, types::I16].into_iter().find(fits).unwrap_or(types::I8)
}

/// As the C library does it. A load of the last word would have to wait for a tail of narrow stores.
fn cut_with_overlap(size: u32, widest: Type) -> Option<Pieces> {
    let ty = widest_within(size, widest);
    let pieces: Pieces =
        (0..size).step_by(ty.bytes() as usize).map(|start| (start.min(size - ty.bytes()), ty)).collect();
    (pieces.len() <= MOST_PIECES).then_some(pieces)
}

/// Pieces that do not overlap, as `slots` and `memory` need. `None` if it takes too many.
fn cut(size: u32, widest: Type, stored: &[(u32, Type)]) -> Option<Pieces> {
    let (mut pieces, mut start) = (Pieces::new(), 0);
    while start < size {
        let end = stored.iter().map(|store| store.0).filter(|&offset| offset > start).min().unwrap_or(size);
        let ty = match stored.iter().find(|store| store.0 == start) {
            Some(&(_, ty)) => ty,
            None => widest_within(end - start, widest),
        };
        pieces.push((start, ty));
        start += ty.bytes();
    }
    (pieces.len() <= MOST_PIECES).then_some(pieces)
}

fn replace(ir: &mut Ir<'_>, call: Inst, pieces: &Pieces, is_fill: bool) {
    let (to, from) = (ir.arg(call, 0), ir.arg(call, 1));
    ir.begin_inlining();
    let (mut at, mut values) = (ir.before(call), SmallVec::<[Value; MOST_PIECES]>::new());
    for &(offset, ty) in pieces {
        let value = if is_fill { filled(&mut at, ty, from) } else { at.load(ty, Flags::NOTRAP, from, offset as i32) };
        values.push(value);
    }
    for (&(offset, _), value) in pieces.iter().zip(values) {
        at.store(Flags::NOTRAP, value, to, offset as i32);
    }
    if let Some(result) = ir.only_result(call) {
        ir.replace_uses(result, to);
    }
    ir.erase_call(call);
}

/// An integer or a vector of bytes, each of which is the lowest of `byte`.
fn filled(at: &mut At<'_, '_>, ty: Type, byte: Value) -> Value {
    if let Some(bits) = at.ir.literal(byte) {
        return at.constant(ty, splat(bits & u128::from(u8::MAX), u8::BITS));
    }
    let byte = if at.ir.ty(byte) == types::I8 { byte } else { at.op(Opcode::Ireduce, types::I8, &[byte]) };
    match ty {
        types::I8 => byte,
        types::I8X16 => at.op(Opcode::Splat, ty, &[byte]),
        _ => {
            let extended = at.op(Opcode::Uextend, ty, &[byte]);
            at.binary_with(Opcode::Imul, extended, splat(1, u8::BITS))
        }
    }
}
