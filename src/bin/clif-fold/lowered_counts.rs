//! Puts a profile's counts on the blocks of Cranelift's listing.

use crate::hot_loop::block_number;
use clif_fold::BlockCounts;
use clif_fold::cranelift_codegen::dominator_tree::DominatorTree;
use clif_fold::cranelift_codegen::entity::SecondaryMap;
use clif_fold::cranelift_codegen::flowgraph::ControlFlowGraph;
use clif_fold::cranelift_codegen::ir::{Block, Function, Opcode};

/// One for each block of the listing; or none, if `counts` is empty or the listing has other blocks than expected.
///
/// Cranelift numbers them in reverse postorder, with a block for each critical edge after the one that it leaves.
pub fn of_listing(listing: &str, lowered: &Function, counts: &BlockCounts) -> Vec<u64> {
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
    for &block in DominatorTree::with_function(lowered, &ControlFlowGraph::with_function(lowered)).cfg_rpo() {
        numbered.push(count(block));
        if branch(block).opcode() != Opcode::Jump {
            let (critical, others): (Vec<Block>, Vec<Block>) =
                successors(block).iter().partition(|&&to| ways_in[to] > 1);
            let left = others.into_iter().map(count).fold(count(block), u64::saturating_sub);
            numbered.extend(critical.into_iter().map(|to| left.min(count(to))));
        }
    }
    let fits = numbered.len() == listing.lines().filter_map(block_number).count();
    if fits && numbered.iter().any(|&count| count > 0) { numbered } else { Vec::new() }
}

pub fn annotate(listing: &str, counts: &[u64]) -> String {
    let mut text = String::new();
    for line in listing.lines() {
        text += line;
        if let Some(count) = block_number(line).and_then(|number| counts.get(number as usize)) {
            text += &format!("  ; count {count}");
        }
        text.push('\n');
    }
    text
}
