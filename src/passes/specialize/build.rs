//! Makes a fast copy and its guards, and for a loop the way back into it.
//!
//! ```text
//! gate(args):      backing off? -> original(args)
//! guards:          one fails? -> original(args)
//!                  jump fast(args)
//! fast:            ... side exits into the original ... jump fast
//! original:        ... jump gate(args)
//! ```
//!
//! Every loop in that has one entry.

use super::class::Class;
use super::gate::{self, Gate};
use super::plan::{Counts, Plan};
use crate::host::{Inspect, Map, Set};
use crate::ir::{Edge, Guess, Ir};
use crate::transform::{Copier, Route};
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Block, Inst, Type, Value};

/// Returns a loop's gate. Adds the copy's parameters that hold a float plus an offset to `offset_params`. The `feeders` of
/// Spectre guards keep their bits on a mispredicted path too.
pub(super) fn fast_copy(
    ir: &mut Ir<'_>,
    copier: &mut Copier,
    mut plan: Plan,
    feeders: &EntitySet<Value>,
    offset_params: &mut Vec<(Value, u64)>,
) -> Option<Gate> {
    let (start, counts) = (plan.start, plan.counts);
    // Copying the extent before this one may have added entries.
    let back_edges: Set<Edge> = plan.back_edges.iter().copied().collect();
    let entries: Vec<Edge> = ir.incoming(start).iter().copied().filter(|edge| !back_edges.contains(edge)).collect();
    if !plan.is_loop {
        plan.blocks[0] = ir.split_block(ir.first_inst(start));
        plan.body[0] = plan.blocks[0];
    }
    let guard_points = split_at_guards(ir, &mut plan);
    let route = |edge| match edge {
        _ if plan.impossible.contains(&edge) => Route::Never,
        _ if plan.side_exits.contains(&edge) => Route::Original,
        _ => Route::Copy,
    };
    copier.copy(ir, &plan.blocks, route);

    let mut side_exits = Vec::new();
    for &block in &plan.blocks {
        for edge in ir.outgoing(block).filter(|edge| plan.side_exits.contains(edge)) {
            if let Some(exit) = copier.edge(ir, edge) {
                let jump = ir.split_edge(exit);
                ir.set_cold(ir.block_of(jump));
                // One call that goes another way says little of the next, and costs far more than the guards.
                if !ir.is_restart(ir.first_inst(ir[edge].to)) {
                    side_exits.push(ir.block_of(jump));
                }
            }
        }
    }
    let copy_of = |ir: &Ir<'_>, edge| copier.edge(ir, edge).expect("the edge is a part of the trace");
    for (edge, value, class) in guard_points {
        let point =
            Point { original: ir[edge].to, fast: copier.block(ir[edge].to), origin: ir[edge].branch, feeders, counts };
        let start = point.guards(ir, &[], &[(copier.value(value), class)], &mut side_exits);
        ir.redirect(copy_of(ir, edge), start);
    }
    for &block in plan.body.iter().chain(&plan.blocks) {
        ir.set_fallback(block);
    }
    offset_params.extend(plan.offset_params.iter().map(|&(param, offset)| (copier.value(param), offset)));
    if !plan.is_loop {
        ir.redirect(ir.edge_from(start, 0), copier.block(plan.blocks[0]));
        return None;
    }

    let (header, origin) = (start, ir.terminator(start));
    let top = Point { original: header, fast: copier.block(header), origin, feeders, counts };
    for (edge, guards) in &plan.on_back_edges {
        let edge = copy_of(ir, *edge);
        let args: Vec<Value> = ir.edge_args(edge).flatten().collect();
        let start = top.guards(ir, &args, &passed_as(ir, header, guards, &args), &mut side_exits);
        ir.redirect_with(edge, start, &[]);
    }

    let block = ir.new_block(ir[entries[0]].from, top.fast);
    let types: Vec<Type> = ir.params(header).map(|param| ir.ty(param)).collect();
    let params: Vec<Value> = types.into_iter().map(|ty| ir.append_param(block, ty)).collect();
    let guards = top.guards(ir, &params, &passed_as(ir, header, &plan.on_entry, &params), &mut side_exits);
    let [test, step] = gate::make_test(ir, block, origin, [(header, &params), (guards, &[])]);
    for &edge in entries.iter().chain(&plan.back_edges) {
        ir.redirect(edge, block);
    }
    ir.set_guess(top.fast, Guess::FastCopy);
    ir.set_guess(block, Guess::Gate);
    ir.set_count(block, counts.map(|counts| counts.gate));
    if counts.is_some() {
        ir.set_odds(ir.edge_from(block, 0), 0.0, 1.0);
    }
    Some(Gate { block, fast: top.fast, side_exits, size: plan.body.len(), test, step })
}

/// Ends a block at each guard that is not on entry. Returns the edges that are to have them.
fn split_at_guards(ir: &mut Ir<'_>, plan: &mut Plan) -> Vec<(Edge, Value, Class)> {
    let mut by_block = Map::<Block, Vec<(Inst, Value, Class)>>::default();
    for &(position, value, class) in &plan.within {
        by_block.entry(ir.block_of(position)).or_default().push((position, value, class));
    }
    let (mut blocks, mut points_after) = (Vec::new(), Vec::new());
    for &block in &plan.blocks {
        blocks.push(block);
        let mut points = by_block.remove(&block).unwrap_or_default();
        points.sort_by(|a, b| ir.layout.pp_cmp(b.0, a.0));
        let (mut tails, mut previous) = (Vec::new(), None);
        // From the end, so that each instruction moves once.
        for (position, value, class) in points {
            let position = if previous.replace(position) == Some(position) { ir.terminator(block) } else { position };
            tails.push(ir.split_block(position));
            points_after.push((ir.edge_from(block, 0), value, class));
        }
        blocks.extend(tails.into_iter().rev());
    }
    plan.blocks = blocks;
    points_after
}

/// The guards, with `args` in place of the header's parameters.
fn passed_as(ir: &Ir<'_>, header: Block, guards: &[(Value, Class)], args: &[Value]) -> Vec<(Value, Class)> {
    let passed = |value| match ir.as_param(value) {
        Some((home, index)) if home == header => args[index],
        _ => value,
    };
    guards.iter().map(|&(value, class)| (passed(value), class)).collect()
}

/// One point of the loop, in both versions.
struct Point<'a> {
    original: Block,
    fast: Block,
    /// The instruction whose source location the guards take.
    origin: Inst,
    feeders: &'a EntitySet<Value>,
    counts: Option<Counts>,
}

impl Point<'_> {
    /// Makes blocks that go on in the copy if every check holds, and otherwise in the original. Returns the first.
    fn guards(&self, ir: &mut Ir<'_>, args: &[Value], checks: &[(Value, Class)], side_exits: &mut Vec<Block>) -> Block {
        let failed = ir.new_cold_block(self.fast);
        ir.at_end(failed, self.origin).jump(self.original, args);
        if !checks.is_empty() {
            side_exits.push(failed);
        }
        let start = ir.new_block(self.fast, self.fast);
        let mut block = start;
        for &(value, class) in checks {
            let next = ir.new_block(block, self.fast);
            let mut at = ir.at_end(block, self.origin);
            let is_other = class.test(&mut at, value);
            at.brif(is_other, [(failed, &[]), (next, &[])]);
            if let Some(Counts { failures, .. }) = self.counts {
                ir.set_odds(ir.edge_from(block, 0), failures, 1.0 - failures);
            }
            block = next;
        }
        let classes: Map<Value, Class> = checks.iter().copied().collect();
        let params: Vec<Value> = ir.params(self.original).collect();
        let (mut at, mut members) = (ir.at_end(block, self.origin), Vec::new());
        for (&arg, &param) in args.iter().zip(&params) {
            members.push(match classes.get(&arg) {
                Some(class) if !self.feeders.contains(param) => class.boxed_again(&mut at, arg),
                _ => arg,
            });
        }
        at.jump(self.fast, &members);
        start
    }
}
