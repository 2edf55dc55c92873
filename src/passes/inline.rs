//! `inline`: replaces calls of small functions by their bodies, on request.
//!
//! Across a call nothing is known, every float is boxed, and a record that is passed by address stays in memory.
//!
//! ```text
//!     v2 = call fn0(v1)     ; fn0 doubles    =>        v2 = iadd v1, v1
//! ```
//!
//! It is sound because a body is copied whole, without the promises about memory that hold only within it; a body that
//! needs a frame of its own is never kept. It costs a step for each instruction that it copies, and a caller grows by at
//! most twice its size and [`GROWTH_FLOOR`].

use crate::BlockCounts;
use crate::analysis::waits::Waits;
use crate::bodies::Body;
use crate::hints::Base;
use crate::host::{Inspect, Map, limits};
use crate::ir::{Imports, Ir, Kind};
use crate::rule::Rule;
use crate::transform::remove_dead_code;
use crate::unit::{Inlining, Options, Unit};
use cranelift_codegen::ir::{Inst, InstructionData, Opcode, Value};
use smallvec::SmallVec;

/// A body of this size costs about as much as its call, and is inlined at any call that is not cold.
const TINY: usize = 40;
/// One of this size is no longer than its call, with the moves round that.
const TRIVIAL: usize = 12;
/// What even the smallest caller may grow by.
const GROWTH_FLOOR: usize = 2000;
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

struct Candidate<'a> {
    site: Site<'a>,
    name: &'a Base,
    body: &'a Body,
    size: usize,
    frequency: f64,
    is_promising: bool,
}

pub(crate) fn run(unit: &mut Unit<'_>) {
    let Some(inlining) = unit.inlining else { return };
    let (mut room, mut frame_room) = (GROWTH_FLOOR + 2 * unit.ir.size(), inlining.frame_bytes);
    let mut sites: Vec<Site<'_>> =
        unit.ir.all(Kind::Call).into_iter().map(|call| Site { call, callers: SmallVec::new() }).collect();
    let (mut imports, mut returns_twice) = (Map::<&Base, Imports>::default(), Map::default());
    let mut profiles = Map::<&Base, Option<BlockCounts>>::default();
    for _ in 0..DEPTH {
        let mut chosen: Vec<Candidate<'_>> =
            sites.drain(..).filter_map(|site| judge(unit, inlining, site, &mut returns_twice)).collect();
        if chosen.iter().any(|candidate| candidate.body.has_repeats_in_loop) {
            let waits = Waits::new(&unit.ir);
            chosen.retain(|Candidate { site, body, .. }| {
                !body.has_repeats_in_loop || !waits.contains(unit.ir.block_of(site.call))
            });
        }
        chosen.sort_by(|a, b| b.frequency.total_cmp(&a.frequency).then(b.is_promising.cmp(&a.is_promising)));
        let mut values = 0;
        chosen.retain(|&Candidate { body, size, .. }| {
            let fits = size <= room
                && body.frame_bytes <= frame_room
                && limits::has_room_for_values(&unit.ir, values + body.func.dfg.num_values());
            if !fits || !unit.journal.permits() {
                return false;
            }
            (room, frame_room) = (room - size, frame_room - body.frame_bytes);
            values += body.func.dfg.num_values();
            true
        });
        chosen.sort_by(|a, b| unit.ir.program_order(b.site.call, a.site.call));
        for Candidate { site: Site { call, mut callers }, name, body, frequency, .. } in chosen {
            let block = unit.ir.block_of(call);
            unit.journal.did(Rule::InlineCall, format_args!("the call of {name} in {block} is inlined"));
            callers.push(body);
            let counts = profiles.entry(name).or_insert_with(|| counts_of(unit.options, name, body)).as_ref();
            let calls = |counts: &BlockCounts| counts.get(body.blocks[0]).unwrap_or(1) as f64;
            let counts = counts.map(|counts| (counts, frequency * unit.ir.calls() / calls(counts)));
            for call in unit.ir.inline(call, &body.func, &body.blocks, imports.entry(name).or_default(), counts) {
                sites.push(Site { call, callers: callers.clone() });
            }
        }
        remove_dead_code(unit);
    }
}

fn counts_of(options: &Options, name: &Base, body: &Body) -> Option<BlockCounts> {
    let found = options.profile.as_ref()?.find(&body.written, options.symbols.of_base(name), &options.symbols);
    Some(found.ok()?.counts)
}

/// `returns_twice` remembers which bodies make a call that does.
fn judge<'a>(
    unit: &Unit<'_>,
    inlining: Inlining<'a>,
    site: Site<'a>,
    returns_twice: &mut Map<&'a Base, bool>,
) -> Option<Candidate<'a>> {
    let (ir, call) = (&unit.ir, site.call);
    let InstructionData::Call { opcode: Opcode::Call, func_ref, .. } = *ir.data(call) else { return None };
    let declared = &ir.dfg.ext_funcs[func_ref];
    let (name, body) = inlining.bodies.get_key_value(&Base::of_symbol(ir, &declared.name)?)?;
    if !ir.is_placed(call)
        || declared.patchable
        || ir.dfg.signatures[declared.signature] != body.func.signature
        || !(inlining.is_final)(name)
        || site.callers.iter().any(|&caller| std::ptr::eq(caller, body))
        || *returns_twice.entry(name).or_insert_with(|| unit.options.symbols.has_second_return(&body.func))
        || body.may_fail_to_lower && unit.options.passes_follow
    {
        return None;
    }
    let (block, is_promising) = (ir.block_of(call), ir.args(call).any(|arg| is_promising(ir, arg)));
    let size = body.size_at(ir, call);
    // Even a call that never runs costs its function a frame.
    let is_trivial = size <= TRIVIAL && body.observers == 0 && ir.count(block).is_some() && !ir.is_out_of_line(block);
    if ir.heat().is_cold(block) && !is_trivial || ir.is_pinned(block) {
        return None;
    }
    // What the body needs, every run of the caller would save and restore, or every iteration spill, whether it makes the
    // call or not.
    let share = ir.heat().block(block) / ir.heat().block(ir.region_of(block));
    if share < USUAL_SHARE && body.most_live > SCRATCH_REGISTERS {
        return None;
    }
    let pays = size <= TINY
        || is_promising
        || match ir.count(block) {
            Some(_) if ir.has_edge_counts() => ir.heat().block(block) * ir.calls() >= FEWEST_COUNTED_CALLS,
            _ => ir.loops().depth(block) > 0,
        };
    pays.then(|| Candidate { site, name, body, size, frequency: ir.heat().block(block), is_promising })
}

/// A slot's address, a constant, or a float that has been boxed.
fn is_promising(ir: &Ir<'_>, arg: Value) -> bool {
    ir.is_literal(arg) || ir.def(arg).is_some_and(|inst| matches!(ir.opcode(inst), Opcode::StackAddr | Opcode::Bitcast))
}
