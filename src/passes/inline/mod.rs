//! `inline`: replaces calls of small functions by their bodies, on request.
//!
//! Across a call nothing is known, every float is boxed, and a record that is passed by address stays in memory.
//!
//! ```text
//!     v2 = call fn0(v1)     ; fn0 doubles    =>        v2 = iadd v1, v1
//! ```
//!
//! Bodies are as the front end wrote them, so the caller's fast copy takes them in. [`cut`] may leave a part of one out.
//!
//! It is sound because a copy is left only by a return, or for the call itself before any effect. It has none of the promises
//! about memory that hold only within the body, and a body that needs a frame of its own is never kept. It costs a step for each
//! instruction that it copies, and a caller grows by at most twice its size and [`GROWTH_FLOOR`].

mod cut;

use crate::BlockCounts;
use crate::analysis::slow_paths;
use crate::analysis::waits::Waits;
use crate::bodies::{Body, size_of_notes};
use crate::hints::Base;
use crate::host::{Inspect, Map, is_call, limits};
use crate::ir::{Imports, Ir, Kind};
use crate::rule::Rule;
use crate::summary;
use crate::transform::remove_dead_code;
use crate::unit::{Inlining, Options, Room, Unit};
use cranelift_codegen::ir::{Block, Function, Inst, InstructionData, Opcode, Value};
use cut::{Cut, Cuts, Share};
use smallvec::SmallVec;
use std::cell::LazyCell;

/// A body of this size costs about as much as its call, and is inlined at any call that is not cold.
const TINY: usize = 40;
/// One of this size is no longer than its call, with the moves round that.
const TRIVIAL: usize = 12;
/// Without its slow paths, and with them.
const LARGEST_HOT: usize = 480;
const LARGEST: usize = 720;
/// A longer loop repays its own call.
const LARGEST_WITH_LOOP: usize = 120;
/// One more level of a longer recursive function saves too little of it.
const LARGEST_RECURSIVE: usize = 160;
/// What even the smallest caller may grow by.
const GROWTH_FLOOR: usize = 2000;
/// Enough for the slow paths of a short function. All those of a long one would add a tenth to its compile time.
const HELPERS_GROWTH: usize = 200;
/// How many levels of calls are followed. Accessors that call accessors go two or three deep.
const DEPTH: usize = 4;
/// A call that runs less often than this, beside its loop or function, may hardly run at all.
const USUAL_SHARE: f64 = 0.75;
/// A call that has run this often is as good as one in a loop, even if the loop is in a caller.
const FEWEST_COUNTED_CALLS: f64 = 8.0;
/// Those of x86-64, which has fewest.
const SCRATCH_REGISTERS: usize = 9;

/// A call, and the bodies that it was copied out of.
struct Site<'a> {
    call: Inst,
    callers: SmallVec<[&'a Body; DEPTH]>,
}

/// What one run has worked out about a body.
struct Callee {
    counts: Option<BlockCounts>,
    cuts: Cuts,
    is_recursive: bool,
    /// Whether it makes a call that can return twice, or could not be lowered.
    is_barred: bool,
    imports: Imports,
}

struct Candidate<'a> {
    site: Site<'a>,
    name: &'a Base,
    body: &'a Body,
    share: Share,
    size: usize,
    frequency: f64,
    is_promising: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    BeforeCopying,
    /// No slow path will be copied any more, or needs to look like one.
    Helpers,
}

/// Judges each direct call once, however often it runs.
pub(crate) fn run(unit: &mut Unit<'_>) {
    let (ir, slow) = (&unit.ir, slow_paths::find(&unit.ir));
    let mut calls = ir.all(Kind::Call);
    calls.retain(|&call| !unit.judged_calls.contains(ir.original_inst(call)));
    // A slow path with its helper inlined would be copied, and no longer looks like one.
    let is_slow = |call: &mut Inst| slow.contains(ir.block_of(*call)) && ir.count(ir.block_of(*call)).is_none();
    for call in Vec::from_iter(calls.extract_if(.., is_slow)) {
        note_refusal(unit, call, "it is taken for a slow path");
    }
    inline_all(unit, calls, Stage::BeforeCopying);
    let calls = unit.ir.unordered(Kind::Call).filter(|&call| unit.ir.opcode(call) == Opcode::Call);
    unit.judged_calls.extend(calls.map(|call| unit.ir.original_inst(call)));
}

/// Takes the smallest bodies into the paths that are slow only by a guess, which may well be wrong.
pub(crate) fn helpers(unit: &mut Unit<'_>) {
    // They have not been marked if `cold-blocks` has not run.
    let (ir, slow) = (&unit.ir, LazyCell::new(|| slow_paths::find(&unit.ir)));
    let mut calls = ir.all(Kind::Call);
    calls.retain(|&call| {
        let block = ir.block_of(call);
        let is_guessed = ir.count(block).is_none() && !ir.layout.is_cold(block) && !ir.heat().is_surely_cold(block);
        is_guessed && (ir.heat().is_cold(block) || slow.contains(block))
    });
    drop(slow);
    if let Some(room) = &mut unit.inlining_room {
        room.size = room.size.min(HELPERS_GROWTH);
    }
    inline_all(unit, calls, Stage::Helpers);
}

fn inline_all(unit: &mut Unit<'_>, calls: Vec<Inst>, stage: Stage) {
    let Some(inlining) = unit.inlining else { return };
    let mut sites: Vec<Site<'_>> = calls.into_iter().map(|call| Site { call, callers: SmallVec::new() }).collect();
    let mut callees = Map::<&Base, Callee>::default();
    let mut room = unit
        .inlining_room
        .unwrap_or(Room { size: GROWTH_FLOOR + 2 * unit.ir.size(), frame_bytes: inlining.frame_bytes });
    for _ in 0..DEPTH {
        let mut chosen = Vec::new();
        for site in sites.drain(..) {
            let call = site.call;
            match judge(unit, inlining, site, stage, &mut callees) {
                Ok(candidate) => chosen.push(candidate),
                Err(cause) => note_refusal(unit, call, cause),
            }
        }
        if chosen.iter().any(|candidate| candidate.body.has_repeats_in_loop) {
            let waits = Waits::new(&unit.ir);
            let would_repeat = |Candidate { site, body, .. }: &mut Candidate<'_>| {
                body.has_repeats_in_loop && waits.contains(unit.ir.block_of(site.call))
            };
            for Candidate { site, .. } in Vec::from_iter(chosen.extract_if(.., would_repeat)) {
                note_refusal(unit, site.call, "its loop repeats a load, and this one waits");
            }
        }
        chosen.sort_by(|a, b| b.frequency.total_cmp(&a.frequency).then(b.is_promising.cmp(&a.is_promising)));
        let mut values = 0;
        chosen.retain(|&Candidate { site: Site { call, .. }, body, size, .. }| {
            let fits = size <= room.size
                && body.frame_bytes <= room.frame_bytes
                && limits::has_room_for_values(&unit.ir, values + body.func.dfg.num_values());
            if !fits || !unit.journal.permits() {
                note_refusal(unit, call, "the caller has grown enough");
                return false;
            }
            room = Room { size: room.size - size, frame_bytes: room.frame_bytes - body.frame_bytes };
            values += body.func.dfg.num_values();
            true
        });
        chosen.sort_by(|a, b| unit.ir.program_order(b.site.call, a.site.call));
        for candidate in chosen {
            let callee = callees.get_mut(candidate.name).expect("it has been judged");
            replace(unit, candidate, callee, &mut sites);
        }
        remove_dead_code(unit);
    }
    for site in sites {
        note_refusal(unit, site.call, "it is too many calls deep");
    }
    unit.inlining_room = Some(room);
}

fn note_refusal(unit: &mut Unit<'_>, call: Inst, cause: &'static str) {
    if unit.ir.is_placed(call) {
        let (func, symbols) = (&unit.ir, &unit.options.symbols);
        let mut spot = unit.journal.at(func.block_of(call));
        spot.note(|| summary::Kind::NotInlined(summary::callee_name(func, call, symbols), cause));
    }
}

/// Adds the calls of the copy to `sites`.
fn replace<'a>(unit: &mut Unit<'_>, candidate: Candidate<'a>, callee: &mut Callee, sites: &mut Vec<Site<'a>>) {
    let Candidate { site: Site { call, mut callers }, name, body, share, frequency, .. } = candidate;
    let block = unit.ir.block_of(call);
    if share == Share::Start {
        note_refusal(unit, call, "only its quick returns repay their size");
        unit.journal
            .at(block)
            .did(Rule::InlineStart, format_args!("the call of {name} in {block} gets its quick returns inline"));
    } else {
        unit.journal.at(block).did(Rule::InlineCall, format_args!("the call of {name} in {block} is inlined"));
    }
    callers.push(body);
    let calls = |counts: &BlockCounts| counts.get(body.blocks[0]).unwrap_or(1) as f64;
    let counts = callee.counts.as_ref().map(|counts| (counts, frequency * unit.ir.calls() / calls(counts)));
    let part = &callee.cuts.get(share).expect("it has been chosen").part;
    if !part.exits.is_empty() || !part.slow.is_empty() {
        unit.journal.at(block).note(|| {
            let symbol = unit.options.symbols.of_base(name).map_or_else(|| name.to_string(), |it| format!("%{it}"));
            summary::Kind::UsualPaths(symbol)
        });
    }
    for call in unit.ir.inline(call, &body.func, part, &mut callee.imports, counts) {
        sites.push(Site { call, callers: callers.clone() });
    }
}

impl Callee {
    fn new(options: &Options, name: &Base, body: &Body, written: &Function) -> Self {
        let found =
            options.profile.as_ref().map(|it| it.find(written, options.symbols.of_base(name), &options.symbols));
        let counts = found.and_then(Result::ok).map(|found| found.counts);
        let func = &body.func;
        let insts = body.blocks.iter().flat_map(|&block| func.layout.block_insts(block));
        let mut called = insts.filter(|&inst| is_call(func.opcode(inst))).filter_map(|inst| func.callee(inst));
        Self {
            cuts: Cuts::new(body, counts.as_ref()),
            counts,
            is_recursive: called
                .any(|callee| Base::of_symbol(func, &func.dfg.ext_funcs[callee].name).as_ref() == Some(name)),
            is_barred: options.symbols.has_second_return(func) || body.may_fail_to_lower && options.passes_follow,
            imports: Imports::default(),
        }
    }
}

fn judge<'a>(
    unit: &Unit<'_>,
    inlining: Inlining<'a>,
    site: Site<'a>,
    stage: Stage,
    callees: &mut Map<&'a Base, Callee>,
) -> Result<Candidate<'a>, &'static str> {
    const UNFIT: &str = "the call may not reach the body as it is";
    const TOO_LARGE: &str = "it is too large for how often it is called";
    let (ir, call) = (&unit.ir, site.call);
    let InstructionData::Call { opcode: Opcode::Call, func_ref, .. } = *ir.data(call) else { return Err(UNFIT) };
    let declared = &ir.dfg.ext_funcs[func_ref];
    let kept = Base::of_symbol(ir, &declared.name).and_then(|name| inlining.bodies.get(&name));
    let (name, body) = kept.ok_or(summary::NO_BODY)?;
    if !ir.is_placed(call)
        || declared.patchable
        || ir.effects_of(call).is_described()
        || ir.dfg.signatures[declared.signature] != body.func.signature
        || !(inlining.is_final)(name)
        || ir.is_pinned(ir.block_of(call))
    {
        return Err(UNFIT);
    }
    let callee =
        callees.entry(name).or_insert_with(|| Callee::new(unit.options, name, body, inlining.bodies.written(name)));
    if callee.is_barred {
        return Err("its body can return twice, or may not compile here");
    }
    let (block, is_promising) = (ir.block_of(call), ir.args(call).any(|arg| is_promising(ir, arg)));
    let share = match stage {
        Stage::BeforeCopying => choose_share(unit, &site, body, callee, is_promising).ok_or(TOO_LARGE)?,
        Stage::Helpers => Share::Whole,
    };
    let cut = callee.cuts.get(share).ok_or(TOO_LARGE)?;
    if stage == Stage::Helpers && (cut.size > TINY || cut.observers > 0 || body.frame_bytes > 0) {
        return Err(TOO_LARGE);
    }
    let size = cut.size + size_of_notes(ir, call, cut.observers);
    Ok(Candidate { site, name, body, share, size, frequency: ir.heat().block(block), is_promising })
}

fn choose_share(unit: &Unit<'_>, site: &Site<'_>, body: &Body, callee: &Callee, is_promising: bool) -> Option<Share> {
    let (ir, call, block) = (&unit.ir, site.call, unit.ir.block_of(site.call));
    // A slot's address would escape by the call that is left.
    let has_slot = ir.args(call).any(|arg| ir.def_by(arg, Opcode::StackAddr).is_some());
    let share = if has_slot { Share::Whole } else { Share::UsualPaths };
    let cut = callee.cuts.get(share)?;
    let is_repeated = site.callers.iter().any(|&caller| std::ptr::eq(caller, body));
    // Only the function itself gains from one more level of its recursion.
    let is_bounded = !callee.is_recursive || unit.calls_itself(call) && cut.hot_size <= LARGEST_RECURSIVE;
    if !is_repeated && is_bounded && pays(ir, call, body, cut, has_slot, is_promising || callee.is_recursive) {
        Some(share)
    } else if !ir.heat().is_cold(block) && (callee.is_recursive || runs_often(ir, block)) {
        Some(Share::Start)
    } else {
        None
    }
}

fn pays(ir: &Ir<'_>, call: Inst, body: &Body, cut: &Cut, has_slot: bool, is_promising: bool) -> bool {
    let (block, notes) = (ir.block_of(call), size_of_notes(ir, call, cut.observers));
    let (size, hot_size) = (cut.size + notes, cut.hot_size + notes);
    if ir.heat().is_cold(block) {
        // Even a call that never runs costs its function a frame.
        let is_trivial = size <= TRIVIAL && cut.observers == 0 && cut.part.exits.is_empty();
        return is_trivial && ir.count(block).is_some() && !ir.is_out_of_line(block);
    }
    // What the body needs, every run of the caller would save and restore, or every iteration spill, whether it makes the
    // call or not.
    let share = ir.heat().block(block) / ir.heat().block(ir.region_of(block));
    if share < USUAL_SHARE && body.most_live > SCRATCH_REGISTERS || hot_size > LARGEST_HOT || size > LARGEST {
        return false;
    }
    if has_slot || hot_size <= TINY {
        return true;
    }
    if cut.has_loop {
        return hot_size <= LARGEST_WITH_LOOP && runs_often(ir, block);
    }
    // Beside a loop, what runs once is of no account.
    runs_often(ir, block) || is_promising && ir.loops().headers.is_empty()
}

fn runs_often(ir: &Ir<'_>, block: Block) -> bool {
    match ir.count(block) {
        Some(_) if ir.has_edge_counts() => ir.heat().block(block) * ir.calls() >= FEWEST_COUNTED_CALLS,
        _ => ir.loops().depth(block) > 0,
    }
}

/// A constant, or a float that has been boxed.
fn is_promising(ir: &Ir<'_>, arg: Value) -> bool {
    ir.is_literal(arg) || ir.def_by(arg, Opcode::Bitcast).is_some()
}
