//! Puts a profile's counts on the blocks of Cranelift's listing.

use crate::hot_loop::block_number;
use clif_fold::BlockCounts;
use clif_fold::cranelift_codegen::dominator_tree::DominatorTree;
use clif_fold::cranelift_codegen::entity::SecondaryMap;
use clif_fold::cranelift_codegen::flowgraph::ControlFlowGraph;
use clif_fold::cranelift_codegen::ir::{Block, Function, Opcode};
use std::collections::HashSet;

#[derive(Default)]
pub struct LoweredCounts {
    /// One for each block of the listing, or none.
    pub counts: Vec<u64>,
    /// The blocks on edges that share a count, which is then the most that each can have.
    bounded: HashSet<usize>,
}

/// There are none if `counts` is empty or the listing has other blocks than expected.
///
/// Cranelift numbers them in reverse postorder, with a block for each critical edge after the one that it leaves.
pub fn of_listing(listing: &str, lowered: &Function, counts: &BlockCounts) -> LoweredCounts {
    let (dfg, layout) = (&lowered.dfg, &lowered.layout);
    let branch = |block| &dfg.insts[layout.last_inst(block).expect("the function has compiled")];
    let successors = |block| -> Vec<Block> {
        let calls = branch(block).branch_destination(&dfg.jump_tables, &dfg.exception_tables);
        calls.iter().map(|call| call.block(&dfg.value_lists)).collect()
    };
    let mut ways_in = SecondaryMap::<Block, usize>::new();
    for to in layout.blocks().flat_map(successors) {
        ways_in[to] += 1;
    }
    let (count, mut numbered) = (|block| counts.get(block).unwrap_or(0), Vec::new());
    let mut bounded = HashSet::new();
    for &block in DominatorTree::with_function(lowered, &ControlFlowGraph::with_function(lowered)).cfg_rpo() {
        numbered.push(count(block));
        if branch(block).opcode() != Opcode::Jump {
            let (critical, others): (Vec<Block>, Vec<Block>) =
                successors(block).iter().partition(|&&to| ways_in[to] > 1);
            let left = others.into_iter().map(count).fold(count(block), u64::saturating_sub);
            if critical.len() > 1 && left > 0 {
                bounded.extend(numbered.len()..numbered.len() + critical.len());
            }
            numbered.extend(critical.into_iter().map(|to| left.min(count(to))));
        }
    }
    let fits = numbered.len() == listing.lines().filter_map(block_number).count();
    if fits && numbered.iter().any(|&count| count > 0) {
        LoweredCounts { counts: numbered, bounded }
    } else {
        LoweredCounts::default()
    }
}

pub fn annotate(listing: &str, LoweredCounts { counts, bounded }: &LoweredCounts) -> String {
    let mut text = String::new();
    for line in listing.lines() {
        text += line;
        if let Some(number) = block_number(line).map(|number| number as usize)
            && let Some(count) = counts.get(number)
        {
            text += &format!("  ; count {}{count}", if bounded.contains(&number) { "at most " } else { "" });
        }
        text.push('\n');
    }
    text
}
