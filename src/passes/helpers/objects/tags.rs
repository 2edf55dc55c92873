//! Sees through the tags that a front end puts in the spare bits of a new object's address.

use crate::eval::{Fact, Known, Operation};
use crate::host::{Access, Inspect, is_call};
use crate::ir::Ir;
use crate::rule::Rule;
use crate::unit::Unit;
use cranelift_codegen::ir::{Inst, Opcode, Value, types};

/// No system gives a program an address with these bits, unless it asks.
const HIGH_BITS: u64 = 0xffff << 48;
const WORD: u32 = 8;
/// How many uses of an address are searched for an access, and how many values are followed to a test.
const SEARCH_LIMIT: usize = 64;

/// The bits of an allocator's result that are zero. It may have a tag of its own, so only an access right after the call shows
/// that it is a plain address.
pub(super) fn spare_bits(ir: &Ir<'_>, object: Value) -> u64 {
    let (Some(call), types::I64) = (ir.def(object), ir.ty(object)) else { return 0 };
    let mut spare = 0;
    for inst in std::iter::successors(Some(call), |&inst| ir.layout.next_inst(inst)).skip(1).take(SEARCH_LIMIT) {
        match Access::of(ir, inst) {
            Some(access) if access.address == object => {
                let is_word = access.flags.aligned() && access.ty.bytes() == WORD && access.offset % WORD as i32 == 0;
                spare |= HIGH_BITS | if is_word { u64::from(WORD - 1) } else { 0 };
            }
            Some(access) if !access.flags.notrap() => break,
            None if is_call(ir.opcode(inst)) || ir.opcode(inst).can_trap() => break,
            _ => {}
        }
    }
    spare
}

/// If the instruction only changes the tag of an address that has this one, the new tag.
pub(super) fn retagged(ir: &Ir<'_>, inst: Inst, tag: u64, spare: u64) -> Option<u64> {
    let operand = || ir.args(inst).find_map(|arg| ir.literal(arg)).map(|bits| bits as u64);
    let new = match ir.opcode(inst) {
        Opcode::Bor => tag | operand()?,
        Opcode::Bxor => tag ^ operand()?,
        Opcode::Band if operand()? | spare == u64::MAX => tag & operand()?,
        _ => return None,
    };
    (spare != 0 && (tag | new) & !spare == 0).then_some(new)
}

/// Says whether there were any.
pub(super) fn fold_tests(unit: &mut Unit<'_>, allocations: &[Inst]) -> bool {
    let mut has_folded = false;
    for &call in allocations {
        for (inst, bits) in decided_by_spare_bits(&unit.ir, unit.ir.result(call)) {
            if unit.journal.permits() {
                unit.ir.set_constant(inst, bits);
                unit.journal.count(Rule::ObjectTag);
                has_folded = true;
            }
        }
    }
    has_folded
}

fn decided_by_spare_bits(ir: &Ir<'_>, object: Value) -> Vec<(Inst, u128)> {
    let (spare, mut decided) = (spare_bits(ir, object), Vec::new());
    if spare == 0 {
        return decided;
    }
    let mut known = vec![(object, Fact::of_bits(types::I64, Known::new(0, (!spare).into())))];
    for next in 0..SEARCH_LIMIT {
        let Some(&(value, fact)) = known.get(next) else { break };
        for user in ir.uses(value).take(SEARCH_LIMIT).map(|user| user.inst) {
            let (Some(result), Some(operation)) = (ir.only_result(user), Operation::of(ir, user)) else { continue };
            let fact_of =
                |arg| if arg == value { Some(fact) } else { Some(Fact::exactly(ir.ty(arg), ir.literal(arg)?)) };
            let Some(args) = ir.args(user).map(fact_of).collect::<Option<Vec<Fact>>>() else { continue };
            if ir.ty(result).is_int() && ir.is_pure(user) {
                let fact = operation.transfer(&args);
                match fact.constant() {
                    Some(bits) => decided.push((user, bits)),
                    None => known.push((result, fact)),
                }
            }
        }
    }
    decided
}
