//! How many registers each loop keeps busy from one iteration to the next.
//!
//! Those are its header's parameters, and the values from outside that its hot blocks read. Temporaries come and go,
//! and are left out.

use super::invariance::{HOIST_LIMIT, is_rematerialized};
use crate::host::{Inspect, Map, Set};
use crate::machine::{Bank, Registers};
use crate::unit::Unit;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Block, Type, Value};

pub(crate) struct Pressure(SecondaryMap<Block, Registers>);

impl Pressure {
    pub fn new(unit: &Unit<'_>) -> Self {
        let ir = &unit.ir;
        let mut pressure = SecondaryMap::<Block, Registers>::new();
        let mut counted = Set::<(Block, Value)>::default();
        for &block in unit.ir.blocks() {
            let Some(header) = unit.ir.loops().innermost(block) else { continue };
            if unit.ir.heat().is_cold(block) {
                continue;
            }
            let mut count = |value: Value| {
                if let Some(bank) = Bank::of(ir.ty(value))
                    && counted.insert((header, value))
                {
                    pressure[header][bank] += 1;
                }
            };
            if block == header {
                for &param in ir.dfg.block_params(header) {
                    if unit.ir.use_count(param) > 0 {
                        count(param);
                    }
                }
            }
            for operand in ir.insts(block).flat_map(|inst| ir.args(inst)) {
                if !unit.ir.loops().contains(header, ir.def_block(operand)) && !is_rematerialized(ir, operand) {
                    count(operand);
                }
            }
        }
        Self(pressure)
    }

    pub fn of(&self, header: Block) -> Registers {
        self.0[header]
    }
}

/// A value that a pass would like to keep in a register in place of memory.
pub(crate) struct Promotion {
    pub ty: Type,
    /// The block of each load and store that it would save.
    pub accesses: Vec<Block>,
    /// The blocks with several predecessors that it would be live into.
    pub merges: Vec<Block>,
}

/// A value that a loop touches in this share of its iterations is worth a register, even if others must do without.
const BUSY_SHARE: f64 = 0.5;
/// Cranelift's time grows faster than the number of values that live through a merge.
const MOST_AT_A_MERGE: u32 = 64;

impl Promotion {
    fn registers(&self) -> (Bank, u32) {
        Bank::of(self.ty).map_or((Bank::Integer, 2), |bank| (bank, 1))
    }

    /// The loops that would carry the value and that touch it, each with how often it does in an iteration.
    fn loops(&self, unit: &Unit<'_>) -> Vec<(Block, f64)> {
        let mut touched = Map::<Block, f64>::default();
        for &block in &self.accesses {
            for header in unit.ir.loops().nest(block).take(HOIST_LIMIT) {
                *touched.entry(header).or_default() += unit.ir.heat().block(block) / unit.ir.heat().block(header);
            }
        }
        self.merges.iter().filter_map(|header| Some((*header, *touched.get(header)?))).collect()
    }
}

/// Says for each promotion whether there is a register for it. `room` has the number that each loop may use.
///
/// Where a loop's candidates do not all fit, they would be shuffled between registers and spill slots on every edge.
/// Then only the busy ones get the registers that there are, the busiest first.
pub(crate) fn admit(unit: &Unit<'_>, promotions: &[Promotion], room: &SecondaryMap<Block, Registers>) -> Vec<bool> {
    if promotions.iter().all(|promotion| promotion.merges.is_empty()) {
        return vec![true; promotions.len()];
    }
    let Pressure(mut in_use) = Pressure::new(unit);
    let loops: Vec<Vec<(Block, f64)>> = promotions.iter().map(|promotion| promotion.loops(unit)).collect();
    let mut wanted = in_use.clone();
    for (promotion, loops) in promotions.iter().zip(&loops) {
        let (bank, count) = promotion.registers();
        for &(header, _) in loops {
            wanted[header][bank] += count;
        }
    }
    let weights: Vec<f64> = promotions
        .iter()
        .map(|promotion| promotion.accesses.iter().map(|&block| unit.ir.heat().block(block)).sum())
        .collect();
    let mut order: Vec<usize> = (0..promotions.len()).collect();
    order.sort_by(|&a, &b| weights[b].total_cmp(&weights[a]));

    let (mut admitted, mut live_at) = (vec![false; promotions.len()], SecondaryMap::<Block, u32>::new());
    for index in order {
        let (promotion, (bank, count)) = (&promotions[index], promotions[index].registers());
        let fits = |&(header, share): &(Block, f64)| {
            wanted[header][bank] <= room[header][bank]
                || share >= BUSY_SHARE && in_use[header][bank] + count <= room[header][bank]
        };
        if loops[index].iter().all(fits) && promotion.merges.iter().all(|&merge| live_at[merge] < MOST_AT_A_MERGE) {
            admitted[index] = true;
            for &(header, _) in &loops[index] {
                in_use[header][bank] += count;
            }
            for &merge in &promotion.merges {
                live_at[merge] += 1;
            }
        }
    }
    admitted
}
