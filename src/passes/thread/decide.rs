//! Finds the edges that decide a branch.

use crate::analysis::facts::implications::{condition_of, evident};
use crate::analysis::facts::{slice, taken_edge};
use crate::analysis::speculation::Guarded;
use crate::eval::Fact;
use crate::host::Inspect;
use crate::ir::{Edge, Ir};
use crate::rule::Rule;
use crate::unit::Unit;
use cranelift_codegen::ir::{Block, Inst, Opcode, Value};

/// An edge into a block, and the edge by which it is sure to leave.
#[derive(Clone, Copy)]
pub(super) struct Decided {
    pub edge: Edge,
    pub target: Edge,
}

/// A parameter that the block's `brif` or `br_table` depends on.
pub(super) fn tested_param(ir: &Ir<'_>, block: Block) -> Option<Value> {
    let branch = ir.terminator(block);
    if !matches!(ir.opcode(branch), Opcode::Brif | Opcode::BrTable) {
        return None;
    }
    slice::find(ir, block, ir.arg(branch, 0), |value| ir.def(value).is_none() && ir.def_block(value) == block)
}

fn target(ir: &Ir<'_>, block: Block, supposed: impl Fn(Value) -> Option<Fact>) -> Option<Edge> {
    taken_edge(ir, block, &slice::evaluate(ir, block, ir.arg(ir.terminator(block), 0), &supposed))
}

/// What an edge shows of the value that it passes.
fn passed(ir: &Ir<'_>, guarded: &Guarded, edge: Edge, arg: Value) -> Option<Fact> {
    let branch = ir[edge].branch;
    let is_tested = ir.opcode(branch) == Opcode::Brif && ir.arg(branch, 0) == arg;
    if is_tested && guarded.trusts_branches_in(ir[edge].from) && guarded.may_refine(arg) {
        return condition_of(ir, edge).map(|(_, fact)| fact);
    }
    let shows_bits = |inst| matches!(ir.opcode(inst), Opcode::Iconst | Opcode::Bor | Opcode::Uextend | Opcode::Select);
    ir.def(arg).is_some_and(shows_bits).then(|| evident(ir, arg))
}

fn decide(ir: &Ir<'_>, guarded: &Guarded, edge: Edge, tested: Value) -> Option<Decided> {
    let block = ir[edge].to;
    let supposed = |value| {
        let (_, index) = ir.as_param(value).filter(|&(home, _)| home == block)?;
        passed(ir, guarded, edge, ir.edge_arg(edge, index)?)
    };
    if ir.is_pinned(ir[edge].from) || supposed(tested).is_none() {
        return None;
    }
    Some(Decided { edge, target: target(ir, block, supposed)? })
}

/// A cold edge is not worth a copy.
pub(super) fn warm_edges(ir: &Ir<'_>, guarded: &Guarded, block: Block) -> Vec<Decided> {
    let Some(tested) = tested_param(ir, block) else { return Vec::new() };
    let warm = ir.incoming(block).iter().filter(|&&edge| !ir.heat().is_cold(ir[edge].from));
    warm.filter_map(|&edge| decide(ir, guarded, edge, tested)).collect()
}

/// How an edge comes to decide a dispatch.
#[derive(Clone, Copy)]
pub(super) enum Way {
    Direct(Decided),
    /// It jumps with a `select` of two constants, and each decides.
    Select(Edge, Inst),
    /// It jumps from a merge that does nothing else, and each edge into that passes a constant.
    Relay(Edge),
}

/// The edges that decide a header's branch, if all that come round to it do.
pub(super) fn dispatch(ir: &Ir<'_>, guarded: &Guarded, header: Block) -> Option<Vec<Way>> {
    let tested = tested_param(ir, header)?;
    let index = ir.as_param(tested)?.1;
    let decides = |arg: Value| {
        ir.is_literal(arg) && target(ir, header, |value| (value == tested).then(|| evident(ir, arg))).is_some()
    };
    let indirect = |edge: Edge| {
        if ir.opcode(ir[edge].branch) != Opcode::Jump || ir.is_pinned(ir[edge].from) {
            return None;
        }
        let arg = ir.edge_arg(edge, index)?;
        match ir.def_by(arg, Opcode::Select) {
            Some(_) if guarded.leads_to_guard(ir[edge].from) || !guarded.may_refine(arg) => None,
            Some(select) => ir.args(select).skip(1).all(decides).then_some(Way::Select(edge, select)),
            None => {
                let is_relayed =
                    is_relay(ir, ir[edge].from) && ir.def(arg).is_none() && ir.def_block(arg) == ir[edge].from;
                (is_relayed && ir.inputs(arg).all(|(_, input)| input.is_some_and(decides))).then_some(Way::Relay(edge))
            }
        }
    };
    let mut ways = Vec::new();
    for &edge in ir.incoming(header).iter().rev() {
        match decide(ir, guarded, edge, tested).map(Way::Direct).or_else(|| indirect(edge)) {
            Some(way) => ways.push(way),
            None if ir.retreats(edge) => return None,
            None => {}
        }
    }
    Some(ways)
}

/// Whether the dispatch only gives a large loop its one entry, as an optimising compiler's does. Without it, most of
/// the loop would have to be copied, for the sake of a few edges.
pub(super) fn joins_entries(ir: &Ir<'_>, header: Block, ways: &[Way]) -> bool {
    // An interpreter's or Go's dispatch has an edge for every few blocks.
    const MOST_BLOCKS_PER_EDGE: usize = 64;
    ir.loops().body(header).len() > MOST_BLOCKS_PER_EDGE * ways.len()
}

/// How many arguments the edges into the relays will have, once they lead to the header.
pub(super) fn relayed_arguments(ir: &Ir<'_>, header: Block, ways: &[Way]) -> usize {
    let mut edges = 0;
    for way in ways {
        if let &Way::Relay(edge) = way {
            edges += ir.incoming(ir[edge].from).len();
        }
    }
    edges * ir.dfg.num_block_params(header)
}

/// A block that only passes its parameters on.
fn is_relay(ir: &Ir<'_>, block: Block) -> bool {
    let jump = ir.first_inst(block);
    ir.opcode(jump) == Opcode::Jump
        && !ir.loops().is_header(block)
        && !ir.is_pinned(block)
        && ir.params(block).all(|param| ir.is_free_param(param) && ir.uses(param).all(|user| user.inst == jump))
}

/// Gives each constant that reaches the header an edge of its own.
pub(super) fn expose(ir: &mut Ir<'_>, guarded: &Guarded, header: Block, ways: &[Way]) -> Vec<Decided> {
    let (mut decided, mut new_edges) = (Vec::new(), Vec::new());
    for &way in ways {
        match way {
            Way::Direct(known) => decided.push(known),
            Way::Select(edge, select) => {
                let (from, jump, chosen) = (ir[edge].from, ir[edge].branch, ir.result(select));
                let with = |arm: Value| {
                    ir.edge_args(edge).flatten().map(|arg| if arg == chosen { arm } else { arg }).collect()
                };
                let [first, second]: [Vec<Value>; 2] = [1, 2].map(|index| with(ir.arg(select, index)));
                let condition = ir.arg(select, 0);
                ir.erase(jump);
                ir.at_end(from, jump).brif(condition, [(header, &first), (header, &second)]);
                new_edges.extend(ir.outgoing(from));
            }
            Way::Relay(edge) => {
                let relay = ir[edge].from;
                for earlier in ir.incoming(relay).to_vec() {
                    let resolve = |arg: Value| match ir.as_param(arg) {
                        Some((home, index)) if home == relay => {
                            ir.edge_arg(earlier, index).expect("the parameter is free")
                        }
                        _ => arg,
                    };
                    let args: Vec<Value> = ir.edge_args(edge).flatten().map(resolve).collect();
                    ir.redirect_with(earlier, header, &args);
                    new_edges.push(earlier);
                }
            }
        }
    }
    if let Some(tested) = tested_param(ir, header) {
        decided.extend(new_edges.into_iter().filter_map(|edge| decide(ir, guarded, edge, tested)));
    }
    decided
}

/// A branch on a comparison that a `select` of two constants has boxed becomes a branch on the comparison.
pub(super) fn test_condition_of_select(unit: &mut Unit<'_>, select: Inst) {
    let ir = &unit.ir;
    let (block, boxed) = (ir.block_of(select), ir.result(select));
    let branch = ir.terminator(block);
    if ir.opcode(branch) != Opcode::Brif
        || ir.is_pinned(block)
        || slice::find(ir, block, ir.arg(branch, 0), |value| value == boxed).is_none()
    {
        return;
    }
    let [when_true, when_false] =
        [1, 2].map(|arm| target(ir, block, |value| (value == boxed).then(|| evident(ir, ir.arg(select, arm)))));
    let (Some(when_true), Some(when_false), condition) = (when_true, when_false, ir.arg(select, 0)) else { return };
    if when_true == when_false || !unit.journal.permits() {
        return;
    }
    if ir[when_true].slot == 0 {
        unit.ir.set_operand(branch, 0, condition);
    } else {
        unit.ir.invert_branch(block, condition);
    }
    unit.journal.count(Rule::BranchOnSelect);
}
