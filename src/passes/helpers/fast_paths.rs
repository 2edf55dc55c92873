//! Inlines a helper's fast path at its calls. The fast path's call of its own name becomes a call of the real helper.

use super::calls_with;
use crate::bodies::{Body, size_of_notes};
use crate::helpers::FastPath;
use crate::hints::Effects;
use crate::host::{Inspect, Map, Set, is_call, limits};
use crate::ir::{Imports, Ir, Part};
use crate::rule::Rule;
use crate::summary::{self, Obstacle};
use crate::symbols::{plain_name, symbols_named};
use crate::unit::Unit;
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Block, ExternalName, FuncRef, Inst};

/// A fast path may call a helper that has one too.
const DEPTH: usize = 3;
/// A caller grows by at most this much, and so many times its size. A call is one instruction, and its fast path some dozens.
const GROWTH_FLOOR: usize = 2000;
const GROWTH: usize = 3;

/// What all the calls of one callee share.
struct Prepared<'a> {
    symbol: &'a str,
    body: &'a Body,
    part: Part,
    imports: Imports,
}

pub(super) fn inline(unit: &mut Unit<'_>, is_due: fn(Effects) -> bool) {
    // A fast path may call a function that has turned out to have another signature.
    if unit.ruled_out.fast_paths || unit.options.helpers.check(&unit.ir, &unit.options.symbols).is_err() {
        return;
    }
    let mut prepared = Map::<FuncRef, Option<Prepared<'_>>>::default();
    for _ in 0..DEPTH {
        let ir = &unit.ir;
        let mut calls = calls_with(ir, |effects| effects.has_fast_path && is_due(effects));
        calls.retain(|&call| !ir.is_real_call(call) && is_hot(ir, ir.block_of(call)));
        calls.sort_by(|&a, &b| ir.heat().block(ir.block_of(b)).total_cmp(&ir.heat().block(ir.block_of(a))));
        let mut room = unit.fast_path_room.unwrap_or(GROWTH_FLOOR + GROWTH * ir.size());
        let (mut chosen, mut values) = (Vec::new(), 0);
        for call in calls {
            let callee = unit.ir.callee(call).expect("it is a direct call");
            let Some(Prepared { symbol, body, .. }) = prepared.entry(callee).or_insert_with(|| prepare(unit, callee))
            else {
                continue;
            };
            let observers = body.notes.values().map(|notes| notes.observers).sum();
            let size = body.notes.values().map(|notes| notes.size).sum::<usize>();
            let size = size + size_of_notes(&unit.ir, call, observers);
            if size > room || !limits::has_room_for_values(&unit.ir, values + body.func.dfg.num_values()) {
                unit.journal.limit(format_args!("the fast path of %{symbol} is not inlined at cooler calls"));
                break;
            }
            if unit.journal.permits() {
                room -= size;
                values += body.func.dfg.num_values();
                chosen.push(call);
            }
        }
        if chosen.is_empty() {
            return;
        }
        unit.fast_path_room = Some(room);
        unit.ir.sort(&mut chosen);
        for call in chosen.into_iter().rev() {
            let callee = unit.ir.callee(call).expect("it is a direct call");
            replace(unit, call, prepared.get_mut(&callee).and_then(Option::as_mut).expect("it has been chosen"));
        }
        unit.describe_callees();
        crate::transform::remove_dead_code(unit);
    }
}

/// A call behind a tag test counts, since nobody writes a fast path for a helper that is never called.
fn is_hot(ir: &Ir<'_>, block: Block) -> bool {
    !ir.heat().is_cold(block) && !ir.is_pinned(block)
}

fn replace(unit: &mut Unit<'_>, call: Inst, Prepared { symbol, body, part, imports }: &mut Prepared<'_>) {
    let (block, callee) = (unit.ir.block_of(call), unit.ir.callee(call));
    unit.journal.at(block).did(Rule::FastPath, format_args!("the call of %{symbol} in {block} gets its fast path"));
    unit.journal.at(block).note(|| summary::Kind::Condition(format!("%{symbol} takes its fast path")));
    for inner in unit.ir.inline(call, &body.func, part, imports, None) {
        if unit.ir.callee(inner) == callee {
            unit.ir.set_real_call(inner);
        }
    }
}

/// `None` if the fast path names a symbol that the caller cannot.
fn prepare<'a>(unit: &mut Unit<'a>, callee: FuncRef) -> Option<Prepared<'a>> {
    let (options, name) = (unit.options, &unit.ir.dfg.ext_funcs[callee].name);
    let fast_path: &FastPath = options.helpers.fast_path(options.symbols.of(&unit.ir, name)?)?;
    let (symbol, body, is_numbered) = (&*fast_path.symbol, fast_path.body(), matches!(name, ExternalName::User(_)));
    let (func, mut imports, mut own) = (&body.func, Imports::default(), EntitySet::new());
    for (named, data) in func.dfg.ext_funcs.iter() {
        if options.symbols.of(func, &data.name) == Some(symbol) {
            imports.bind(named, callee);
            own.insert(named);
        }
    }
    if is_numbered {
        for name in symbols_named(func) {
            let Some(other) = plain_name(name) else { continue };
            let Some(number) = options.symbols.number_of(other) else {
                unit.journal.declined_all(Obstacle::Always, format_args!(
                    "the fast path of %{symbol} is not inlined: it names %{other}, which the module has not declared"
                ));
                return None;
            };
            imports.rename(name.clone(), number.clone());
        }
    }
    let (blocks, slow) = (body.blocks.clone(), slow_blocks(body, &own));
    let part = Part { blocks, slow, exits: Set::default(), exit_count: None, exits_are_rare: false };
    Some(Prepared { symbol, body, part, imports })
}

/// Those that are sure to reach the real helper, unless every call does; and those that look slow by themselves.
fn slow_blocks(body: &Body, own: &EntitySet<FuncRef>) -> Vec<Block> {
    let (func, mut must_call) = (&body.func, EntitySet::new());
    for &block in body.blocks.iter().rev() {
        let calls = |inst| is_call(func.opcode(inst)) && func.callee(inst).is_some_and(|callee| own.contains(callee));
        let mut successors = func.destination_blocks(block).peekable();
        if func.layout.block_insts(block).any(calls)
            || successors.peek().is_some() && successors.all(|to| must_call.contains(to))
        {
            must_call.insert(block);
        }
    }
    let has_fast_way = !must_call.contains(body.blocks[0]);
    let is_slow = |&block: &Block| body.notes[block].is_slow || has_fast_way && must_call.contains(block);
    body.blocks.iter().copied().filter(is_slow).collect()
}
