//! Strip mining: a loop that keeps memory in registers still visits that memory now and then.
//!
//! Another thread may set a flag that the loop tests, or wait for a count that it stores. A poll cannot be told from an
//! invariant check, since `if (flag) break` and `if (shape != 7) break` are the same code. So a pass may choose how
//! often a loop repeats an access, and never whether: **no load or store is left out of a loop that has no checkpoint.**
//!
//! ```text
//!                                     v2 = isub v1, 1             ; v1 starts at `PERIOD`
//!     jump block1(...)      =>        brif v2 > 0, block1(..., v2), block2
//!                                 block2 cold:
//!                                     fence                       ; stores go before it, and loads after it
//!                                     jump block1(..., PERIOD)
//! ```
//!
//! The fence is a real one. Without it, the processor would answer each load from the store just before, and a thread
//! that writes a place which the loop writes too would almost never be heard.

use crate::host::{Inspect, limits};
use crate::ir::{Edge, Ir};
use crate::machine::Target;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Block, Inst, Opcode, Value, types};

/// In iterations. A fence takes up to a hundred cycles, which is then about 1% of the tightest loop. It is a prime, so
/// that a value which goes round a cycle is not stored in the same phase each time.
pub(crate) const PERIOD: u32 = 4093;
/// About how many instructions one has, with the test that it shares.
pub(crate) const SIZE: usize = 20;
/// Each back edge gets a test and a cold block of its own.
pub(crate) const MOST_BACK_EDGES: usize = 4;

pub(crate) struct Checkpoint {
    /// The edge that was a back edge, and now leads to the test.
    pub edge: Edge,
    pub fence: Inst,
}

/// Only an innermost loop can have one, since only its iterations take a bounded time.
pub(crate) fn can_have(ir: &Ir<'_>, header: Block) -> bool {
    let loops = ir.loops();
    loops.is_innermost(header)
        && loops.is_natural(header)
        && ir.back_edges(header).len() <= MOST_BACK_EDGES
        && limits::has_room_for_params(ir, header, 1)
        && ir.params(header).all(|param| ir.is_free_param(param))
        && ir.predecessors(header).all(|from| !ir.is_pinned(from))
}

/// Whether the edge is the one by which a checkpoint's test goes on.
pub(crate) fn is_counted(ir: &Ir<'_>, edge: Edge) -> bool {
    ir.is_checkpoint(ir[edge].branch)
}

/// Puts a checkpoint on each of these back edges that has none. It goes on at `resume`, which is the header, or a block
/// with the same parameters that leads there.
pub(crate) fn add(ir: &mut Ir<'_>, target: &Target, header: Block, edges: &[Edge], resume: Block) -> Vec<Checkpoint> {
    if edges.iter().all(|&edge| is_counted(ir, edge)) {
        return Vec::new();
    }
    let left = ir.append_param(header, types::I32);
    let (_, position) = ir.as_param(left).expect("it is a parameter");
    // A peeled iteration is a part of the period too.
    let iterations = if resume == header { PERIOD } else { PERIOD - 1 };
    for edge in ir.incoming(header).to_vec() {
        let period = ir.before(ir[edge].branch).constant(types::I32, iterations.into());
        ir.set_use(ir.arg_use(edge, position), period);
    }
    let mut checkpoints = Vec::new();
    for &edge in edges {
        if is_counted(ir, edge) {
            ir.set_use(ir.arg_use(edge, position), left);
            continue;
        }
        let jump = ir.split_edge(edge);
        let test = ir.block_of(jump);
        let mut args: Vec<Value> = ir.edge_args(ir.edge_from(test, 0)).flatten().collect();
        ir.erase(jump);

        let visit = ir.new_cold_block(test);
        let resumed = ir.params(resume).count();
        let mut at = ir.at_end(visit, jump);
        // Pulley has one thread, and no fence.
        let fence = at.nullary(if target.any_pulley() { Opcode::SequencePoint } else { Opcode::Fence });
        at.jump(resume, &args[..resumed]);

        let mut at = ir.at_end(test, jump);
        let fewer = at.binary_with(Opcode::Isub, left, 1);
        *args.last_mut().expect("the counter is the last") = fewer;
        // Signed, since a copy of the loop that is paced by its own counter may count past zero.
        let is_early = at.icmp_with(IntCC::SignedGreaterThan, fewer, 0);
        let branch = at.brif(is_early, [(header, &args), (visit, &[])]);
        ir.set_checkpoint(branch);
        checkpoints.push(Checkpoint { edge, fence });
    }
    checkpoints
}
