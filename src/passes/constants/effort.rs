//! Where the solver is likely to find more than the work list has.
//!
//! Most code from an optimising compiler has nothing left to find, and should not pay for the search.

use super::spelling::constant_of;
use crate::host::{Inspect, is_v128};
use crate::ir::{Ir, Kind, Region};
use crate::unit::Unit;
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Block, Opcode, Value};

/// In instructions. Ranges for a region this small cost a few microseconds, whatever they find.
const SMALL_REGION: usize = 80;
/// A larger one gets them if one instruction in so many is a check, a cast or a signed division. Folding half of those would save it 3%.
const INSTRUCTIONS_PER_CHECK: usize = 50;
/// How many instructions lie between a parameter and what is looked for.
const DEPTH: u32 = 3;

/// Those with vectors, whose lanes may have become scalars; and in a small function, all.
pub(super) fn small_regions(ir: &Ir<'_>) -> EntitySet<Block> {
    let mut regions = ir.regions();
    let vectors = ir.count_by_region(Kind::Vector);
    regions.retain(|region| region.size <= SMALL_REGION && (vectors[region.start] > 0 || ir.size() <= SMALL_REGION));
    blocks_for(ir, &regions)
}

/// The regions that are small, or that make checks as a JIT's code does.
pub(super) fn regions_with_checks(unit: &mut Unit<'_>) -> EntitySet<Block> {
    let ir = &unit.ir;
    let (mut checks, casts) = (ir.count_by_region(Kind::Check), ir.count_by_region(Kind::Cast));
    let divisions = ir.count_by_region(Kind::SignedDivision);
    for &block in ir.blocks() {
        if !ir.heat().is_cold(block) && ir.successors(block).any(|to| ir.heat().is_cold(to)) {
            checks[ir.region_of(block)] += 1;
        }
    }
    let mut chosen = Vec::new();
    for region in ir.regions() {
        let checks = checks[region.start] + casts[region.start] + divisions[region.start];
        if region.size <= SMALL_REGION || checks * INSTRUCTIONS_PER_CHECK >= region.size {
            chosen.push(region);
        } else {
            let size = region.size;
            unit.journal.declined(format_args!("{region} gets no ranges: {checks} of its {size} instructions check"));
        }
    }
    // Cranelift saves as much time on a fallback that has been folded as the ranges for it cost.
    let mut blocks = blocks_for(ir, &chosen);
    blocks.extend(ir.blocks().iter().copied().filter(|&block| ir.is_fallback(block)));
    blocks
}

/// The warm blocks of these regions, and those that dominate them. A loop relies on what is tested before it.
fn blocks_for(ir: &Ir<'_>, regions: &[Region]) -> EntitySet<Block> {
    let (mut starts, mut blocks) = (EntitySet::new(), EntitySet::new());
    for region in regions {
        starts.insert(region.start);
        let mut next = Some(region.start);
        while let Some(block) = next
            && blocks.insert(block)
            && block != ir.entry()
        {
            next = ir.dominators().idom(block);
        }
    }
    for &block in ir.blocks() {
        if starts.contains(ir.region_of(block)) && !ir.heat().is_cold(block) {
            blocks.insert(block);
        }
    }
    blocks
}

/// Whether some parameter enters its block as one constant, and may stay so.
pub(super) fn has_constant_merge(ir: &Ir<'_>) -> bool {
    ir.blocks()[1..].iter().flat_map(|&block| ir.params(block)).any(|param| may_be_constant(ir, param))
}

fn may_be_constant(ir: &Ir<'_>, param: Value) -> bool {
    let mut entering = ir.inputs(param).filter(|&(edge, _)| !ir.retreats(edge));
    let constant = |(_, input): (_, Option<Value>)| constant_of(ir, input?);
    let Some(bits) = entering.next().and_then(constant) else { return false };
    if !entering.all(|input| constant(input) == Some(bits)) {
        return false;
    }
    let mut carried = ir.inputs(param).filter(|&(edge, _)| ir.retreats(edge)).filter_map(|(_, input)| input);
    let is_counter = |input| ir.constant_sum(input).is_some_and(|(base, _)| base == param);
    if carried.clone().any(is_counter) {
        return false;
    }
    // A branch on the parameter may be what keeps other values from it.
    is_v128(ir.ty(param)) || carried.all(|input| has_no_unknown_source(ir, input, DEPTH)) || is_tested(ir, param, DEPTH)
}

fn has_no_unknown_source(ir: &Ir<'_>, value: Value, depth: u32) -> bool {
    match ir.def(value) {
        _ if depth == 0 || ir.is_literal(value) => true,
        Some(inst) if ir.opcode(inst) == Opcode::Select => {
            ir.args(inst).any(|arg| has_no_unknown_source(ir, arg, depth - 1))
        }
        Some(inst) => ir.is_pure(inst) && ir.args(inst).all(|arg| has_no_unknown_source(ir, arg, depth - 1)),
        None => {
            let mut inputs = ir.inputs(value).take(DEPTH as usize);
            ir.def_block(value) != ir.entry()
                && inputs.all(|(_, input)| input.is_some_and(|input| has_no_unknown_source(ir, input, depth - 1)))
        }
    }
}

fn is_tested(ir: &Ir<'_>, value: Value, depth: u32) -> bool {
    const USES: usize = 8;
    ir.uses(value).take(USES).filter(|&user| ir.param_fed_by(user).is_none()).any(|user| {
        let is_computed_from_value =
            || ir.is_pure(user.inst) && ir.args(user.inst).all(|arg| arg == value || ir.is_literal(arg));
        ir.opcode(user.inst).is_branch()
            || depth > 0 && is_computed_from_value() && is_tested(ir, ir.result(user.inst), depth - 1)
    })
}
