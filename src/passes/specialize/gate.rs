//! The block in front of a loop and its fast copy, which backs off while the copy keeps failing.
//!
//! ```text
//! gate(args, n):   brif n & RETRY_MASK, original(args), guards     ; n + 1 from here on
//! fast:            ...                                             ; 0 from here on, and n + 1 again at a side exit
//! ```
//!
//! The count lasts round the next loop out. Otherwise a short inner loop would try the copy, and fail, on every entry.

use crate::host::Inspect;
use crate::ir::{Budget, Ir};
use crate::transform::{Role, Ssa};
use cranelift_codegen::ir::{Block, Inst, Opcode, Value, types};

/// The copy is tried after 0, 1, 32, 33, 64, 65 and so on slow iterations. So a variable may settle in its first
/// iteration, and one slow event costs at most 30 more. A third try in each period made a wrong guess cost over 5%.
const RETRY_MASK: u128 = 0b1_1110;
/// In an outer loop with so many times the blocks of the inner one, a failed try is too small a part to matter.
const LARGEST_OUTER_LOOP: usize = 16;

pub(super) struct Gate {
    pub block: Block,
    pub fast: Block,
    /// The blocks by which the copy leaves for the original.
    pub side_exits: Vec<Block>,
    /// The number of blocks in the original.
    pub size: usize,
    /// The two readers of the count.
    pub test: Inst,
    pub step: Inst,
}

/// Ends the gate's block with its test, of a count that [`Gate::connect_count`] supplies later. Returns its readers.
pub(super) fn make_test(ir: &mut Ir<'_>, gate: Block, origin: Inst, arms: [(Block, &[Value]); 2]) -> [Inst; 2] {
    let mut at = ir.at_end(gate, origin);
    let count = at.constant(types::I32, 0);
    let readers = [at.binary_with(Opcode::Band, count, RETRY_MASK), at.binary_with(Opcode::Iadd, count, 1)];
    at.brif(readers[0], arms);
    readers.map(|reader| ir.def(reader).expect("it is a result"))
}

impl Gate {
    /// The function must be in SSA form again.
    pub fn connect_count(mut self, ir: &mut Ir<'_>, ssa: &mut Ssa) {
        self.side_exits.retain(|&block| ir.layout.is_block_inserted(block));
        let loops = ir.loops();
        let outermost = match loops.parent(self.block) {
            Some(outer) if loops.is_natural(outer) && loops.body(outer).len() <= LARGEST_OUTER_LOOP * self.size => {
                outer
            }
            _ => self.block,
        };
        let mut zeroed: Vec<Block> =
            ir.predecessors(outermost).filter(|&from| !loops.contains(outermost, from)).collect();
        zeroed.push(self.fast);
        zeroed.sort_unstable();
        zeroed.dedup();
        let mut roles = vec![Role { block: self.block, reads: true, writes: true }];
        roles.extend(self.side_exits.iter().chain(&zeroed).map(|&block| Role { block, reads: false, writes: true }));
        ssa.prepare(ir, &roles, Budget::UNLIMITED).expect("the allowance has checked for room");
        ssa.build(ir, types::I32, |ir, role, count| {
            if let Some(count) = count {
                ir.set_operand(self.test, 0, count);
                ir.set_operand(self.step, 0, count);
            }
            if role <= self.side_exits.len() {
                Some(ir.result(self.step))
            } else {
                Some(ir.before(ir.terminator(roles[role].block)).constant(types::I32, 0))
            }
        });
    }
}
