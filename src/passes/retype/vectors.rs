//! 128-bit parameters, loads and stores whose casts agree on another type.
//!
//! A cast between vectors is free, but it hides one instruction from the next: a load does not merge into the
//! `fadd` that it feeds. A cast between a vector and an `i128` crosses banks.

use super::flexible::Node;
use crate::analysis::address_groups::AddressGroups;
use crate::analysis::webs::param_webs;
use crate::host::{Access, Inspect, is_call, is_v128};
use crate::ir::{Kind, Use};
use crate::unit::Unit;
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Inst, Opcode, Type, Value, types};

fn is_wide(ty: Type) -> bool {
    is_v128(ty) || ty == types::I128
}

pub(super) fn choose_types(unit: &mut Unit<'_>) -> Vec<(Node, Type)> {
    let (ir, mut changes) = (&unit.ir, Vec::new());
    let mut casts: Vec<Inst> = ir.unordered(Kind::Cast).filter(|&cast| is_wide(ir.ty(ir.result(cast)))).collect();
    ir.sort(&mut casts);
    let mut seeds = Vec::new();
    for &cast in casts.iter().filter(|&&cast| is_v128(ir.ty(ir.arg(cast, 0))) && is_v128(ir.ty(ir.result(cast)))) {
        seeds.extend(ir.uses(ir.result(cast)).filter_map(|user| ir.param_fed_by(user)).chain([ir.arg(cast, 0)]));
    }
    let webs = param_webs(ir, seeds, |param, linked| {
        linked.extend(ir.inputs(param).filter_map(|(_, input)| input));
        linked.extend(ir.uses(param).filter_map(|user| ir.param_fed_by(user)));
    });
    for web in webs {
        if let Some(ty) = agreed_type(unit, &web)
            && unit.journal.permits()
        {
            changes.extend(web.iter().map(|&param| (Node::Param(param), ty)));
        }
    }
    let mut retyped = EntitySet::new();
    retyped.extend(changes.iter().filter_map(|(node, _)| node.output(&unit.ir)));
    for group in accesses(unit, &casts, &retyped) {
        if unit.journal.permits() {
            changes.extend(group);
        }
    }
    changes
}

/// The type that all the casts round the web convert from or to, if that leaves fewer casts to run.
fn agreed_type(unit: &mut Unit<'_>, web: &[Value]) -> Option<Type> {
    let ir = &unit.ir;
    let own = ir.ty(*web.first()?);
    let is_outside = |value: &Value| web.binary_search(value).is_err();
    let vector_cast = |inst: Inst| {
        ir.cast_operand(inst).filter(|&operand| is_v128(ir.ty(operand)) && is_v128(ir.ty(ir.result(inst))))
    };
    // What meets the web: the type on its far side, and where.
    let mut border = Vec::new();
    for &param in web {
        for (edge, input) in ir.inputs(param) {
            let input = input.filter(|input| is_outside(input) && ir.literal(*input).is_none());
            let far = input.map(|input| ir.def(input).and_then(vector_cast).unwrap_or(input));
            border.extend(far.map(|far| (ir.ty(far), ir[edge].from)));
        }
        for user in unit.ir.uses(param).filter(|&user| ir.param_fed_by(user).is_none_or(|param| is_outside(&param))) {
            let ty = vector_cast(user.inst).map_or(own, |_| ir.ty(ir.result(user.inst)));
            border.push((ty, ir.block_of(user.inst)));
        }
    }
    let other = border.iter().map(|side| side.0).find(|&ty| ty != own)?;
    if border.iter().any(|side| side.0 != own && side.0 != other) {
        unit.journal.declined(format_args!("{} stays {own}: its casts disagree", web[0]));
        return None;
    }
    let weight =
        |ty: Type| border.iter().filter(|side| side.0 == ty).map(|side| unit.ir.heat().block(side.1)).sum::<f64>();
    let pays = weight(other) > 1.01 * weight(own);
    match pays {
        true => unit.journal.plans(format_args!("{} becomes {other}, with {} more in its web", web[0], web.len() - 1)),
        false => unit.journal.declined(format_args!("{} stays {own}: that needs no more casts", web[0])),
    }
    pays.then_some(other)
}

/// Loads and stores that are cast from or to one type, where all that may be forwarded between them agree.
fn accesses(unit: &Unit<'_>, casts: &[Inst], retyped: &EntitySet<Value>) -> Vec<Vec<(Node, Type)>> {
    let ir = &unit.ir;
    let stores_in_parts = std::cell::LazyCell::new(|| {
        let mut insts = unit.ir.blocks().iter().flat_map(|&block| ir.insts(block));
        insts.any(|inst| {
            is_call(ir.opcode(inst))
                || ir.opcode(inst).can_store() && !Access::of(ir, inst).is_some_and(|store| is_v128(store.ty))
        })
    });
    let wish = |inst: Inst| {
        let access = Access::of(ir, inst).filter(|access| is_wide(access.ty))?;
        let ty = match access.stored {
            Some(stored) => ir.ty(ir.cast_operand(ir.def(stored)?).filter(|&operand| !retyped.contains(operand))?),
            None => cast_to(unit, ir.result(inst))?,
        };
        let in_order = ty.lane_count() == access.ty.lane_count() && unit.target.is_native(access.flags)
            || unit.target.is_little(access.flags);
        let changes_width = (access.ty == types::I128) != (ty == types::I128);
        Some(ty).filter(|&ty| is_wide(ty) && in_order && (!changes_width || may_change_width(access, *stores_in_parts)))
    };
    let (mut groups, mut seen) = (None, EntitySet::new());
    let mut changes = Vec::new();
    let beside = |&cast: &Inst| {
        let stores =
            unit.ir.uses(ir.result(cast)).map(|user| user.inst).filter(|&user| ir.opcode(user) == Opcode::Store);
        ir.def_by(ir.arg(cast, 0), Opcode::Load).into_iter().chain(stores)
    };
    for inst in casts.iter().flat_map(beside) {
        let Some(ty) = seen.insert(inst).then(|| wish(inst)).flatten() else { continue };
        let groups = groups.get_or_insert_with(|| AddressGroups::new(ir, is_wide));
        groups.siblings(inst).for_each(|sibling| _ = seen.insert(sibling));
        if groups.siblings(inst).all(|sibling| wish(sibling) == Some(ty)) {
            changes.push(groups.siblings(inst).chain([inst]).map(|member| (Node::Access(member), ty)).collect());
        }
    }
    changes
}

/// An `i128` access is two moves of 8 bytes, and a vector access is one of 16.
fn may_change_width(access: Access, stores_in_parts: bool) -> bool {
    match (access.ty == types::I128, access.stored) {
        // A vector access faults if `aligned` is not true of all 16 bytes.
        (true, _) if access.flags.aligned() => false,
        // Two stores leave half written if the second traps.
        (true, Some(_)) => access.flags.notrap(),
        // A load stalls if it needs bytes from two recent stores.
        (true, None) => !stores_in_parts,
        (false, Some(_)) => false,
        (false, None) => true,
    }
}

/// The one type that all the users of `value` cast it to.
fn cast_to(unit: &Unit<'_>, value: Value) -> Option<Type> {
    let ir = &unit.ir;
    let mut types = unit.ir.uses(value).map(|user| ir.cast_operand(user.inst).map(|_| ir.ty(ir.result(user.inst))));
    let first = types.next()?;
    types.all(|ty| ty == first).then_some(first)?
}

/// Makes a vector cast again outside its loop, if one block there holds all its users.
pub(super) fn sink_casts(unit: &mut Unit<'_>) {
    for cast in unit.ir.all(Kind::Cast) {
        let ir = &unit.ir;
        let (result, depth) = (ir.result(cast), unit.ir.loops().depth(ir.block_of(cast)));
        let Some(operand) = ir.cast_operand(cast).filter(|&operand| is_v128(ir.ty(operand)) && is_v128(ir.ty(result)))
        else {
            continue;
        };
        let block_of = |user: Use| ir.block_of(user.inst);
        let first = unit.ir.uses(result).next().map(block_of).filter(|&block| unit.ir.loops().depth(block) < depth);
        if let Some(block) = first.filter(|&first| unit.ir.uses(result).all(|user| block_of(user) == first)) {
            let (start, ty) = (ir.first_inst(block), ir.ty(result));
            let sunk = unit.ir.before(start).cast(ty, operand);
            unit.ir.replace_uses(result, sunk);
        }
    }
}
