//! 128-bit parameters, loads and stores whose casts agree on another type.
//!
//! A cast between vectors is free, but it hides one instruction from the next: a load does not merge into the
//! `fadd` that it feeds. A cast between a vector and an `i128` crosses banks.

use super::flexible::Node;
use crate::analysis::address_groups::AddressGroups;
use crate::analysis::uses::Use;
use crate::clif::{Access, Build, Inspect, before, is_v128};
use crate::rewrite::UseEdits;
use crate::unit::Unit;
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Inst, Opcode, Type, Value, types};

fn is_wide(ty: Type) -> bool {
    is_v128(ty) || ty == types::I128
}

pub(super) fn choose_types(unit: &mut Unit<'_>) -> Vec<(Node, Type)> {
    let mut changes = Vec::new();
    if unit.uses.vectors.is_empty()
        && !unit.uses.casts.iter().any(|&cast| is_wide(unit.func.ty(unit.func.arg(cast, 0))))
    {
        return changes;
    }
    let mut seen = EntitySet::new();
    for index in 0..unit.uses.casts.len() {
        let cast = unit.uses.casts[index];
        let (operand, result) = (unit.func.arg(cast, 0), unit.func.result(cast));
        if !is_v128(unit.func.ty(operand)) || !is_v128(unit.func.ty(result)) {
            continue;
        }
        let fed = unit.uses.of(result).filter_map(|user| user.param(unit.func, unit.cfg));
        let seeds: Vec<Value> = fed.chain(unit.func.as_param(operand).map(|_| operand)).collect();
        for seed in seeds {
            let web = flood(unit, seed, &mut seen);
            changes.extend(
                agreed_type(unit, &web)
                    .into_iter()
                    .flat_map(|ty| web.iter().map(move |&param| (Node::Param(param), ty))),
            );
        }
    }
    let mut retyped = EntitySet::new();
    retyped.extend(changes.iter().filter_map(|(node, _)| node.output(unit.func)));
    accesses(unit, &retyped, &mut changes);
    changes
}

/// The parameters that pass a vector to one another unchanged.
fn flood(unit: &Unit<'_>, seed: Value, seen: &mut EntitySet<Value>) -> Vec<Value> {
    let (func, cfg) = (&*unit.func, &*unit.cfg);
    let (mut web, mut pending) = (Vec::new(), vec![seed]);
    while let Some(value) = pending.pop() {
        if func.def(value).is_none() && seen.insert(value) && cfg.is_free_param(func, value) {
            web.push(value);
            pending.extend(cfg.inputs(func, value).filter_map(|(_, input)| input));
            pending.extend(unit.uses.of(value).filter_map(|user| user.param(func, cfg)));
        }
    }
    web.sort_unstable();
    web
}

/// The type that all the casts round the web convert from or to, if that leaves fewer casts to run.
fn agreed_type(unit: &mut Unit<'_>, web: &[Value]) -> Option<Type> {
    let (func, cfg) = (&*unit.func, &*unit.cfg);
    let own = func.ty(*web.first()?);
    let is_outside = |value: &Value| web.binary_search(value).is_err();
    let vector_cast = |inst: Inst| {
        func.cast_operand(inst).filter(|&operand| is_v128(func.ty(operand)) && is_v128(func.ty(func.result(inst))))
    };
    // What meets the web: the type on its far side, and where.
    let mut border = Vec::new();
    for &param in web {
        for (edge, input) in cfg.inputs(func, param) {
            let input = input.filter(|input| is_outside(input) && func.literal(*input).is_none());
            let far = input.map(|input| func.def(input).and_then(vector_cast).unwrap_or(input));
            border.extend(far.map(|far| (func.ty(far), cfg.edge(edge).from)));
        }
        for user in unit.uses.of(param).filter(|user| user.param(func, cfg).is_none_or(|param| is_outside(&param))) {
            let ty = vector_cast(user.inst).map_or(own, |_| func.ty(func.result(user.inst)));
            border.push((ty, func.block_of(user.inst)));
        }
    }
    let other = border.iter().map(|side| side.0).find(|&ty| ty != own)?;
    if border.iter().any(|side| side.0 != own && side.0 != other) {
        unit.journal.declined(format_args!("{} stays {own}: its casts disagree", web[0]));
        return None;
    }
    unit.need_frequency();
    let weight =
        |ty: Type| border.iter().filter(|side| side.0 == ty).map(|side| unit.frequency.block(side.1)).sum::<f64>();
    let pays = weight(other) > 1.01 * weight(own);
    match pays {
        true => unit.journal.plans(format_args!("{} becomes {other}, with {} more in its web", web[0], web.len() - 1)),
        false => unit.journal.declined(format_args!("{} stays {own}: that needs no more casts", web[0])),
    }
    pays.then_some(other)
}

/// Loads and stores that are cast from or to one type, where all that may be forwarded between them agree.
fn accesses(unit: &Unit<'_>, retyped: &EntitySet<Value>, changes: &mut Vec<(Node, Type)>) {
    let func = &*unit.func;
    let stores_in_parts = std::cell::LazyCell::new(|| {
        let mut insts = unit.cfg.rpo.iter().flat_map(|&block| func.layout.block_insts(block));
        insts.any(|inst| {
            func.opcode(inst).is_call()
                || func.opcode(inst).can_store() && !Access::of(func, inst).is_some_and(|store| is_v128(store.ty))
        })
    });
    let wish = |inst: Inst| {
        let access = Access::of(func, inst).filter(|access| is_wide(access.ty))?;
        let ty = match access.stored {
            Some(stored) => {
                func.ty(func.cast_operand(func.def(stored)?).filter(|&operand| !retyped.contains(operand))?)
            }
            None => cast_to(unit, func.result(inst))?,
        };
        let in_order = ty.lane_count() == access.ty.lane_count() && unit.target.is_native(access.flags)
            || unit.target.is_little(access.flags);
        let changes_width = (access.ty == types::I128) != (ty == types::I128);
        Some(ty).filter(|&ty| is_wide(ty) && in_order && (!changes_width || may_change_width(access, *stores_in_parts)))
    };
    let (mut groups, mut seen) = (None, EntitySet::new());
    let wide_casts = unit.uses.casts.iter().filter(|&&cast| is_wide(func.ty(func.result(cast))));
    let beside = |&cast: &Inst| {
        let stores =
            unit.uses.of(func.result(cast)).map(|user| user.inst).filter(|&user| func.opcode(user) == Opcode::Store);
        func.def_by(func.arg(cast, 0), Opcode::Load).into_iter().chain(stores)
    };
    for inst in wide_casts.flat_map(beside) {
        let Some(ty) = seen.insert(inst).then(|| wish(inst)).flatten() else { continue };
        let groups = groups.get_or_insert_with(|| AddressGroups::new(func, unit.cfg, is_wide));
        groups.siblings(inst).for_each(|sibling| _ = seen.insert(sibling));
        if groups.siblings(inst).all(|sibling| wish(sibling) == Some(ty)) {
            changes.extend(groups.siblings(inst).chain([inst]).map(|member| (Node::Access(member), ty)));
        }
    }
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
    let func = &*unit.func;
    let mut types =
        unit.uses.of(value).map(|user| func.cast_operand(user.inst).map(|_| func.ty(func.result(user.inst))));
    let first = types.next()?;
    types.all(|ty| ty == first).then_some(first)?
}

/// Makes a vector cast again outside its loop, if one block there holds all its users.
pub(super) fn sink_casts(unit: &mut Unit<'_>) {
    unit.need_uses();
    unit.need_loops();
    let (func, mut edits) = (&mut *unit.func, UseEdits::default());
    for &cast in &unit.uses.casts {
        let (result, depth) = (func.result(cast), unit.loops.depth(func.block_of(cast)));
        let Some(operand) =
            func.cast_operand(cast).filter(|&operand| is_v128(func.ty(operand)) && is_v128(func.ty(result)))
        else {
            continue;
        };
        let block_of = |user: Use| func.block_of(user.inst);
        let first = unit.uses.of(result).next().map(block_of).filter(|&block| unit.loops.depth(block) < depth);
        if let Some(block) = first.filter(|&first| unit.uses.of(result).all(|user| block_of(user) == first)) {
            let (start, ty) = (func.first_inst(block), func.ty(result));
            let sunk = before(func, start).cast(ty, operand);
            unit.uses.of(result).for_each(|user| edits.set_use(func, user, sunk));
        }
    }
    edits.apply(unit);
}
