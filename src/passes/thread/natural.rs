//! Gives each loop that threading has made one entry, since Cranelift hoists nothing out of any other.
//!
//! A dispatch table that is left has edges into the middle of loops, by which a coroutine resumes. They go to a cold
//! copy of the rest of the iteration, which comes round to the real header.

use crate::host::{Inspect, Set};
use crate::ir::{Edge, Ir};
use crate::passes::Scratch;
use crate::rule::Rule;
use crate::transform::{Allowance, Copier, Copies, Route};
use crate::unit::Unit;
use cranelift_codegen::ir::{Block, Opcode, Value};

/// Each round mends the outermost loops that need it.
const ROUNDS: usize = 4;
/// In instructions. Copying the longer ones too added 7 points to the compile time of Go's programs, and made none faster.
const LARGEST_DETOUR: usize = 600;

/// Takes index zero of a table for the usual way in, and the others for rare ones.
pub(super) fn test_first_entry_first(ir: &mut Ir<'_>, copier: &mut Copier, header: Block) {
    let table = ir.terminator(header);
    let is_plain_table = ir.opcode(table) == Opcode::BrTable && ir.outgoing(header).len() > 1;
    let Some((_, index)) = ir.as_param(ir.arg(table, 0)).filter(|&(home, _)| is_plain_table && home == header) else {
        return;
    };
    let entries = ir.incoming(header).to_vec();
    if entries.is_empty() || entries.iter().any(|&edge| ir.opcode(ir[edge].branch) != Opcode::Jump) {
        return;
    }
    let usual = copier.copy_along(ir, ir.edge_from(header, 1));
    for edge in entries {
        let (from, jump) = (ir[edge].from, ir[edge].branch);
        let args: Vec<Value> = ir.edge_args(edge).flatten().collect();
        ir.erase(jump);
        // The second destination is searched first, so the loops are found from the usual way in.
        ir.at_end(from, jump).brif(args[index], [(header, &args), (usual, &args)]);
    }
    ir.set_cold(header);
}

pub(super) fn loops(unit: &mut Unit<'_>, scratch: &mut Scratch) {
    let mut allowance = Allowance::new(&unit.ir, unit.ir.size());
    for _ in 0..ROUNDS {
        let ir = &unit.ir;
        let (mut plans, mut covered_until) = (Vec::new(), 0);
        let is_mended = |&header: &Block| !ir.loops().is_natural(header) && !ir.heat().is_cold(header);
        let mut headers: Vec<Block> = ir.loops().headers.iter().copied().filter(is_mended).collect();
        headers.sort_by_key(|&header| ir.loops().position(header));
        for header in headers {
            if ir.loops().position(header) < covered_until || !ir.is_within(allowance.budget) {
                continue;
            }
            let Some(detour) = Detour::of(ir, header) else { continue };
            if detour.blocks.iter().map(|&block| ir.block_size(block)).sum::<usize>() > LARGEST_DETOUR {
                unit.journal
                    .declined(format_args!("the loop at {header} keeps its side entries: it is too long to gain"));
            } else if allowance.spend(ir, &Copies::whole(ir, &detour.blocks, 0)) {
                covered_until = ir.loops().position(header) + ir.loops().body(header).len() as u32;
                plans.push(detour);
            }
        }
        if plans.is_empty() || !unit.journal.permits() {
            return;
        }
        let mut copier = Copier::default();
        for detour in plans {
            detour.copy(&mut unit.ir, &mut copier);
            unit.journal.did(Rule::OneEntry, format_args!("side entries reach {} through a copy", detour.header));
        }
        copier.finish(unit, &mut scratch.forwarder);
    }
}

/// The edges into the middle of a loop, and what they run before its header.
struct Detour {
    header: Block,
    entries: Vec<Edge>,
    blocks: Vec<Block>,
    is_rare: bool,
}

impl Detour {
    fn of(ir: &Ir<'_>, header: Block) -> Option<Self> {
        let loops = ir.loops();
        let mut entries = Vec::new();
        for &block in &loops.body(header)[1..] {
            ir.charge(ir.incoming(block).len());
            entries.extend(ir.incoming(block).iter().filter(|&&edge| !loops.contains(header, ir[edge].from)));
        }
        let mut pending: Vec<Block> = entries.iter().map(|&edge: &Edge| ir[edge].to).collect();
        let (mut blocks, mut seen) = (Vec::new(), Set::default());
        while let Some(block) = pending.pop() {
            if block != header && loops.contains(header, block) && seen.insert(block) {
                blocks.push(block);
                pending.extend(ir.successors(block));
            }
        }
        blocks.sort_by_key(|&block| ir.order().position(block));
        let is_rare = entries.iter().all(|&edge| ir.heat().is_cold(ir[edge].from));
        let can_copy = !blocks.is_empty() && blocks.iter().all(|&block| Copier::can_copy(ir, block));
        can_copy.then_some(Self { header, entries, blocks, is_rare })
    }

    fn copy(&self, ir: &mut Ir<'_>, copier: &mut Copier) {
        copier.copy(ir, &self.blocks, |_| Route::Copy);
        for &edge in &self.entries {
            ir.redirect(edge, copier.block(ir[edge].to));
        }
        if self.is_rare {
            for &block in &self.blocks {
                ir.set_cold(copier.block(block));
            }
        }
    }
}
