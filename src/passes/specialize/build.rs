//! Makes a loop's fast copy, its guards, and the way back into it.
//!
//! ```text
//! gate(args, n):   brif n & RETRY_MASK, original(args), guards
//! guards:          one fails? -> original(args)
//!                  jump fast(args)
//! fast:            ... side exits into the original ... jump fast
//! original:        ... jump gate(args, n + 1)
//! ```
//!
//! Every loop in that has one entry.

use super::class::Class;
use super::guess::Guess;
use crate::host::Set;
use crate::host::{Inspect, Map};
use crate::ir::{Edge, Ir};
use crate::transform::Copier;
use cranelift_codegen::ir::{Block, Inst, Opcode, Type, Value, types};

/// The copy is tried after 0, 1, 32, 33, 64, 65 and so on slow iterations. So a variable may settle in its first
/// iteration, and one slow event costs at most 30 more. A third try in each period made a wrong guess cost over 5%.
const RETRY_MASK: u128 = 0b1_1110;

/// Returns the copy's parameters that hold a float plus an offset.
pub(super) fn fast_copy(ir: &mut Ir<'_>, copier: &mut Copier, mut guess: Guess) -> Vec<(Value, u64)> {
    let header = guess.header;
    // Copying the loop before this one may have added entries.
    let back_edges: Set<Edge> = guess.back_edges.iter().copied().collect();
    let entries: Vec<Edge> = ir.incoming(header).iter().copied().filter(|edge| !back_edges.contains(edge)).collect();
    let checkpoints = split_after_definitions(ir, &mut guess);
    let origin = ir.terminator(header);
    copier.copy(ir, &guess.blocks, |edge| guess.exits.contains(&edge));
    let fast = copier.block(header);
    let copy_of = |ir: &Ir<'_>, edge: Edge| ir.edge_from(copier.block(ir[edge].from), ir[edge].slot);

    for &block in &guess.blocks {
        for edge in ir.outgoing(block).filter(|edge| guess.exits.contains(edge)) {
            ir.split_edge(copy_of(ir, edge), true);
        }
    }
    for (edge, value, class) in checkpoints {
        let guarded = Guarded { original: ir[edge].to, fast: copier.block(ir[edge].to), origin: ir[edge].branch };
        let start = guarded.chain(ir, &[], &[(copier.value(value), class)]);
        ir.redirect(copy_of(ir, edge), start);
    }
    let guarded = Guarded { original: header, fast, origin };
    for &edge in guess.back_edges.iter().filter(|edge| guess.doubtful.contains(edge)) {
        let edge = copy_of(ir, edge);
        let args: Vec<Value> = ir.edge_args(edge).flatten().collect();
        let mut checks = checks_on(ir, &guess, &args);
        checks.retain(|&(value, class)| args.contains(&value) && matches!(class, Class::Float { .. }));
        let start = guarded.chain(ir, &args, &checks);
        ir.redirect_with(edge, start, &[]);
    }
    gate(ir, &guess, &entries, &guarded);
    guess.offset_params.iter().map(|&(param, offset)| (copier.value(param), offset)).collect()
}

/// Ends a block after each value that needs a guard, so that the original has a point to go on from. Returns the edges.
fn split_after_definitions(ir: &mut Ir<'_>, guess: &mut Guess) -> Vec<(Edge, Value, Class)> {
    let mut by_block = Map::<Block, Vec<(Inst, Value, Class)>>::default();
    for &(value, class) in &guess.within {
        let block = ir.def_block(value);
        let next = ir.def(value).map_or(Some(ir.first_inst(block)), |def| ir.layout.next_inst(def));
        by_block.entry(block).or_default().extend(next.map(|next| (next, value, class)));
    }
    let (mut blocks, mut checkpoints) = (Vec::new(), Vec::new());
    for &block in &guess.blocks {
        blocks.push(block);
        let mut points = by_block.remove(&block).unwrap_or_default();
        points.sort_by(|a, b| ir.layout.pp_cmp(b.0, a.0));
        let (mut tails, mut previous) = (Vec::new(), None);
        // From the end, so that each instruction moves once.
        for (position, value, class) in points {
            let position = if previous.replace(position) == Some(position) { ir.terminator(block) } else { position };
            tails.push(ir.split_block(position));
            checkpoints.push((ir.edge_from(block, 0), value, class));
        }
        blocks.extend(tails.into_iter().rev());
    }
    guess.blocks = blocks;
    checkpoints
}

/// What must hold on entry, with `args` in place of the header's parameters.
fn checks_on(ir: &Ir<'_>, guess: &Guess, args: &[Value]) -> Vec<(Value, Class)> {
    let passed =
        |value| ir.as_param(value).filter(|&(home, _)| home == guess.header).map_or(value, |(_, index)| args[index]);
    guess.on_entry.iter().map(|&(value, class)| (passed(value), class)).collect()
}

/// One point of the loop, in both versions.
struct Guarded {
    original: Block,
    fast: Block,
    /// The instruction whose source location the guards take.
    origin: Inst,
}

impl Guarded {
    /// Makes blocks that go on in the copy if every check holds, and otherwise in the original. Returns the first.
    fn chain(&self, ir: &mut Ir<'_>, args: &[Value], checks: &[(Value, Class)]) -> Block {
        let failed = ir.new_block(self.fast, true);
        ir.at_end(failed, self.origin).jump(self.original, args);
        let start = ir.new_block(self.fast, ir.layout.is_cold(self.fast));
        let mut block = start;
        for &(value, class) in checks {
            let next = ir.new_block(block, ir.layout.is_cold(self.fast));
            let mut at = ir.at_end(block, self.origin);
            let is_other = class.test(&mut at, value);
            at.brif(is_other, [(failed, &[]), (next, &[])]);
            block = next;
        }
        let classes: Map<Value, Class> = checks.iter().copied().collect();
        let mut at = ir.at_end(block, self.origin);
        let members: Vec<Value> =
            args.iter().map(|&arg| classes.get(&arg).map_or(arg, |class| class.boxed_again(&mut at, arg))).collect();
        at.jump(self.fast, &members);
        start
    }
}

/// Sends every edge into the original's header through a block that counts them, and now and then tries the copy.
fn gate(ir: &mut Ir<'_>, guess: &Guess, entries: &[Edge], guarded: &Guarded) {
    let header = guess.header;
    let gate = ir.new_block(ir[entries[0]].from, false);
    let types: Vec<Type> = ir.params(header).map(|param| ir.ty(param)).collect();
    let params: Vec<Value> = types.into_iter().map(|ty| ir.append_param(gate, ty)).collect();
    let count = ir.append_param(gate, types::I32);
    let guards = guarded.chain(ir, &params, &checks_on(ir, guess, &params));
    let mut at = ir.at_end(gate, guarded.origin);
    let must_wait = at.binary_with(Opcode::Band, count, RETRY_MASK);
    at.brif(must_wait, [(header, &params), (guards, &[])]);
    for (edges, comes_round) in [(entries, false), (&guess.back_edges[..], true)] {
        for &edge in edges {
            let mut args: Vec<Value> = ir.edge_args(edge).flatten().collect();
            let mut at = ir.before(ir[edge].branch);
            args.push(if comes_round { at.binary_with(Opcode::Iadd, count, 1) } else { at.constant(types::I32, 0) });
            ir.redirect_with(edge, gate, &args);
        }
    }
}
