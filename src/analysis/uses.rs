//! Which values are needed, and by whom, found in the one walk that most passes share.
//!
//! A use counts only if its user is needed, and a block argument only if its parameter is. So dead code,
//! dead cycles included, never sways a decision.

use super::cfg::{Cfg, EdgeId};
use crate::clif::{Inspect, is_v128};
use cranelift_codegen::entity::EntityRef;
use cranelift_codegen::ir::{ExceptionTableItem, Function, Inst, Opcode, Value, ValueDef};

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(crate) enum Place {
    Operand(u32),
    /// The argument for a parameter, by position.
    Argument(EdgeId, u32),
    /// An exception table's context, which no pass rewrites.
    Context,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Use {
    pub inst: Inst,
    pub place: Place,
}

impl Use {
    /// The parameter that a block argument feeds.
    pub fn param(&self, func: &Function, cfg: &Cfg) -> Option<Value> {
        let Place::Argument(edge, index) = self.place else { return None };
        Some(func.dfg.block_params(cfg.edge(edge).to)[index as usize])
    }
}

#[derive(Clone, Copy, Default)]
struct Head {
    count: u32,
    /// One more than the index of the latest use.
    latest: u32,
}

#[derive(Default)]
pub(crate) struct Uses {
    /// The instructions without effects, needed or not, in reverse postorder.
    pub removable: Vec<Inst>,
    /// The needed instructions of a kind, in reverse postorder.
    pub casts: Vec<Inst>,
    pub selects: Vec<Inst>,
    pub calls: Vec<Inst>,
    /// Plain loads and stores.
    pub accesses: Vec<Inst>,
    /// Instructions that make a 128-bit vector or extract a lane.
    pub vectors: Vec<Inst>,
    /// Instructions that take the low or both halves of an integer.
    pub unpacks: Vec<Inst>,
    heads: Vec<Head>,
    list: Vec<(Use, u32)>,
    pending: Vec<Value>,
}

impl Uses {
    pub fn compute(&mut self, func: &Function, cfg: &Cfg) {
        self.heads.clear();
        self.heads.resize(func.dfg.num_values(), Head::default());
        self.list.clear();
        self.removable.clear();
        self.kinds().into_iter().for_each(Vec::clear);
        for &block in &cfg.rpo {
            for inst in func.layout.block_insts(block) {
                self.file(func, inst);
                if func.has_effect(inst) {
                    self.add_operands(func, inst);
                    self.follow_pending(func, cfg);
                } else {
                    self.removable.push(inst);
                }
            }
        }
        let heads = std::mem::take(&mut self.heads);
        for kind in self.kinds() {
            kind.retain(|&inst| func.has_effect(inst) || any_result_used(&heads, func, inst));
        }
        self.heads = heads;
    }

    fn kinds(&mut self) -> [&mut Vec<Inst>; 6] {
        [&mut self.casts, &mut self.selects, &mut self.calls, &mut self.accesses, &mut self.vectors, &mut self.unpacks]
    }

    #[inline]
    fn file(&mut self, func: &Function, inst: Inst) {
        use Opcode::*;
        match func.opcode(inst) {
            Iconst | Uextend | Jump | Brif => return,
            Store => return self.accesses.push(inst),
            Ireduce | Isplit => return self.unpacks.push(inst),
            Extractlane => return self.vectors.push(inst),
            Load => self.accesses.push(inst),
            Bitcast => self.casts.push(inst),
            Select => self.selects.push(inst),
            Call | CallIndirect | TryCall | TryCallIndirect if func.clobbers_floats(inst) => self.calls.push(inst),
            _ => {}
        }
        if func.only_result(inst).is_some_and(|result| is_v128(func.ty(result))) {
            self.vectors.push(inst);
        }
    }

    #[inline]
    fn add_operands(&mut self, func: &Function, inst: Inst) {
        for (index, arg) in (0..).zip(func.args(inst)) {
            self.add(arg, Use { inst, place: Place::Operand(index) });
        }
        if let Some(table) = func.dfg.insts[inst].exception_table() {
            for item in func.dfg.exception_tables[table].items() {
                if let ExceptionTableItem::Context(context) = item {
                    self.add(func.resolve(context), Use { inst, place: Place::Context });
                }
            }
        }
    }

    #[inline]
    fn add(&mut self, value: Value, user: Use) {
        let head = &mut self.heads[value.index()];
        self.list.push((user, head.latest));
        head.latest = self.list.len() as u32;
        head.count += 1;
        if head.count == 1 {
            self.pending.push(value);
        }
    }

    #[inline]
    fn follow_pending(&mut self, func: &Function, cfg: &Cfg) {
        while let Some(value) = self.pending.pop() {
            match func.dfg.value_def(value) {
                // An instruction with two results may be listed twice, which only overstates its operands' uses.
                ValueDef::Result(inst, _) if !func.has_effect(inst) => self.add_operands(func, inst),
                ValueDef::Param(block, index) => {
                    for &id in cfg.incoming(block) {
                        let edge = cfg.edge(id);
                        if let Some(arg) = cfg.arg(func, edge, index) {
                            self.add(arg, Use { inst: edge.branch, place: Place::Argument(id, index as u32) });
                        }
                    }
                }
                _ => {}
            }
        }
    }

    /// Zero for a value that was made after the walk.
    #[inline]
    pub fn count(&self, value: Value) -> u32 {
        self.heads.get(value.index()).map_or(0, |head| head.count)
    }

    #[inline]
    pub fn any_result_used(&self, func: &Function, inst: Inst) -> bool {
        any_result_used(&self.heads, func, inst)
    }

    pub fn of(&self, value: Value) -> impl Iterator<Item = Use> + Clone + '_ {
        let mut next = self.heads.get(value.index()).map_or(0, |head| head.latest);
        std::iter::from_fn(move || {
            let (user, earlier) = self.list[next.checked_sub(1)? as usize];
            next = earlier;
            Some(user)
        })
    }
}

#[inline]
fn any_result_used(heads: &[Head], func: &Function, inst: Inst) -> bool {
    func.dfg.inst_results(inst).iter().any(|result| heads[result.index()].count != 0)
}
