//! The calls that one value lives across.

use crate::host::Inspect;
use crate::ir::{Budget, Ir, Place, Use};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Block, Inst, Value};
use cranelift_codegen::packed_option::PackedOption;

#[derive(Clone, Default)]
struct Node {
    /// The fields below describe the current value only if this is the current stamp.
    stamp: u32,
    live_out: bool,
    last_use: PackedOption<Inst>,
}

pub(crate) struct CallCrossings<'a> {
    calls: &'a [Inst],
    /// The part of `calls` that lies in each block.
    spans: SecondaryMap<Block, (u32, u32)>,
    nodes: SecondaryMap<Block, Node>,
    stamp: u32,
    blocks: Vec<Block>,
    crossed: Vec<Inst>,
}

impl<'a> CallCrossings<'a> {
    /// `calls` lists the calls of each block together and in order.
    pub fn new(ir: &Ir<'_>, calls: &'a [Inst]) -> Self {
        let mut spans = SecondaryMap::<Block, (u32, u32)>::new();
        for (index, &call) in (0..).zip(calls) {
            let span = &mut spans[ir.block_of(call)];
            *span = (if span.1 == 0 { index } else { span.0 }, index + 1);
        }
        Self { calls, spans, nodes: SecondaryMap::new(), stamp: 0, blocks: Vec::new(), crossed: Vec::new() }
    }

    /// The calls after which one of `uses` still needs `value`; those of one block are together and in order.
    pub fn of(
        &mut self,
        ir: &Ir<'_>,
        value: Value,
        uses: impl Iterator<Item = Use>,
        budget: Budget,
    ) -> Option<&[Inst]> {
        self.crossed.clear();
        if self.calls.is_empty() {
            return Some(&[]);
        }
        ir.is_within(budget).then_some(())?;
        self.stamp += 1;
        self.blocks.clear();
        for user in uses {
            let node = self.visit(ir.block_of(user.inst));
            node.live_out |= !matches!(user.place, Place::Operand(_));
            if node.last_use.expand().is_none_or(|last| ir.layout.pp_cmp(last, user.inst).is_lt()) {
                node.last_use = user.inst.into();
            }
        }
        let (home, def) = (ir.def_block(value), ir.def(value));
        let mut next = 0;
        while let Some(&block) = self.blocks.get(next) {
            next += 1;
            if block != home {
                ir.is_within(budget).then_some(())?;
                for from in ir.predecessors(block) {
                    self.visit(from).live_out = true;
                }
            }
        }
        for &block in &self.blocks {
            let (Node { live_out, last_use, .. }, (start, end)) = (&self.nodes[block], self.spans[block]);
            let mut calls = &self.calls[start as usize..end as usize];
            if let Some(def) = def
                && block == home
            {
                calls = &calls[calls.partition_point(|&call| ir.layout.pp_cmp(call, def).is_le())..];
            }
            if let Some(last) = last_use.expand()
                && !live_out
            {
                calls = &calls[..calls.partition_point(|&call| ir.layout.pp_cmp(call, last).is_lt())];
            }
            ir.charge(calls.len());
            self.crossed.extend(calls);
        }
        Some(&self.crossed)
    }

    fn visit(&mut self, block: Block) -> &mut Node {
        let node = &mut self.nodes[block];
        if node.stamp != self.stamp {
            *node = Node { stamp: self.stamp, ..Node::default() };
            self.blocks.push(block);
        }
        node
    }
}
