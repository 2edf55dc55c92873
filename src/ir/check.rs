//! Checks that the tables say what the function does. Debug builds do so after every pass.

use super::{Ir, Place};
use crate::host::Inspect;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Block, Value};

impl Ir<'_> {
    /// The function must be settled. Panics with the name of the pass that has just run.
    pub fn check(&self, pass: &str) {
        let work = self.work();
        let mut uses = SecondaryMap::<Value, u32>::new();
        for block in self.layout.blocks() {
            assert!(self.order().is_reachable(block), "after {pass}, {block} is unreachable");
            self.check_edges(block, pass);
            assert_eq!(self.block_size(block), self.insts(block).count(), "after {pass}, {block} has another size");
            for inst in self.layout.block_insts(block) {
                assert_eq!(self.block_of(inst), block, "after {pass}, {inst} is misplaced");
                for &result in self.results(inst) {
                    assert_eq!((self.def(result), self.ty(result)), (Some(inst), self.dfg.value_type(result)));
                }
                for value in self.dfg.inst_values(inst) {
                    uses[self.dfg.resolve_aliases(value)] += 1;
                }
            }
        }
        for value in self.tables.values.keys() {
            assert_eq!(self.use_count(value), uses[value], "after {pass}, the uses of {value} are miscounted");
            assert_eq!(self.uses(value).count() as u32, uses[value], "after {pass}, {value} has a broken list");
            assert!(uses[value] == 0 || self.is_defined(value), "after {pass}, {value} is used but not defined");
            for user in self.uses(value) {
                assert!(self.is_placed(user.inst), "after {pass}, an erased instruction uses {value}");
                if let Place::Operand(index) = user.place {
                    assert_eq!(self.arg(user.inst, index as usize), value, "after {pass}, a use is out of date");
                }
            }
        }
        self.work.set(work);
    }

    fn check_edges(&self, block: Block, pass: &str) {
        let branch = self.terminator(block);
        let calls = self.destinations(branch);
        assert_eq!(self.outgoing(block).len(), calls.len(), "after {pass}, {block} has other edges");
        for (slot, (edge, call)) in (0..).zip(self.outgoing(block).zip(calls)) {
            let (data, pool) = (&self[edge], &self.dfg.value_lists);
            assert_eq!((data.from, data.to, data.branch, data.slot), (block, call.block(pool), branch, slot));
            let args = call.args(pool).map(|arg| arg.as_value().map(|value| self.dfg.resolve_aliases(value)));
            assert!(args.eq(self.edge_args(edge)), "after {pass}, the arguments of {edge} are out of date");
        }
        for &edge in self.incoming(block) {
            assert!(self[edge].to == block && self.is_placed(self[edge].branch), "after {pass}, {edge} is stale");
        }
    }
}
