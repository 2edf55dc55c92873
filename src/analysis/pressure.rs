//! How many registers each loop keeps busy from one iteration to the next.
//!
//! Those are its header's parameters, and the values from outside that its hot blocks read. Temporaries come and go,
//! and are left out.

use super::Map;
use super::invariance::is_rematerialized;
use crate::clif::Inspect;
use crate::machine::{Bank, Registers};
use crate::unit::Unit;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Block, Value};

pub(crate) struct Pressure(SecondaryMap<Block, Registers>);

impl Pressure {
    /// Needs uses and frequencies.
    pub fn new(unit: &Unit<'_>) -> Self {
        let func = &*unit.func;
        let mut pressure = SecondaryMap::<Block, Registers>::new();
        let mut counted = Map::<(Block, Value), ()>::default();
        for &block in &unit.cfg.rpo {
            let Some(header) = unit.loops.innermost(block) else { continue };
            if unit.frequency.is_cold(block) {
                continue;
            }
            let mut count = |value: Value| {
                if let Some(bank) = Bank::of(func.ty(value))
                    && counted.insert((header, value), ()).is_none()
                {
                    pressure[header][bank] += 1;
                }
            };
            if block == header {
                for &param in func.dfg.block_params(header) {
                    if unit.uses.count(param) > 0 {
                        count(param);
                    }
                }
            }
            for operand in func.layout.block_insts(block).flat_map(|inst| func.args(inst)) {
                if !unit.loops.contains(header, func.def_block(operand)) && !is_rematerialized(func, operand) {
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
