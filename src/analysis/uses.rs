//! Which values are needed, and by whom, found in the one walk that most passes share.
//!
//! A use counts only if its user is needed, and a block argument only if its parameter is. So dead code,
//! dead cycles included, never sways a decision.

use super::cfg::{Cfg, EdgeId};
use crate::clif::{Inspect, is_v128};
use crate::machine::{Target, may_call};
use cranelift_codegen::entity::EntityRef;
use cranelift_codegen::ir::{ExceptionTableItem, Function, Inst, InstructionData, Opcode, Value, ValueDef};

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
    /// The walk has passed the definition, and took it for dead.
    passed_over: bool,
}

#[derive(Default)]
pub(crate) struct Uses {
    /// The instructions that are not needed, users first.
    pub dead: Vec<Inst>,
    /// The needed instructions of a kind, in reverse postorder.
    pub casts: Vec<Inst>,
    pub selects: Vec<Inst>,
    pub calls: Vec<Inst>,
    /// Instructions that make a 128-bit vector or extract a lane.
    pub vectors: Vec<Inst>,
    /// Instructions that take the low or both halves of an integer.
    pub unpacks: Vec<Inst>,
    heads: Vec<Head>,
    list: Vec<(Use, u32)>,
    revived: Vec<Value>,
}

impl Uses {
    /// Walks backwards, so that nearly every user is met before its operands. What a loop carries is the
    /// exception, and is revived when its parameter turns out to be needed.
    pub fn compute(&mut self, func: &Function, target: &Target, cfg: &Cfg) {
        self.heads.clear();
        self.heads.resize(func.dfg.num_values(), Head::default());
        self.list.clear();
        self.list.reserve(func.dfg.num_insts() * 3 / 2);
        self.dead.clear();
        self.kinds().into_iter().for_each(Vec::clear);
        for &block in cfg.rpo.iter().rev() {
            let mut next = func.layout.last_inst(block);
            while let Some(inst) = next {
                next = func.layout.prev_inst(inst);
                self.visit(func, target, inst);
            }
            for &param in func.dfg.block_params(block) {
                let head = &mut self.heads[param.index()];
                head.passed_over = head.count == 0;
                self.revived.extend((head.count != 0).then_some(param));
            }
            self.revive(func, cfg);
        }
        let heads = std::mem::take(&mut self.heads);
        let is_dead = |inst| func.dfg.inst_results(inst).iter().all(|result| heads[result.index()].count == 0);
        self.dead.retain(|&inst| is_dead(inst));
        let any_dead = !self.dead.is_empty();
        for kind in self.kinds() {
            kind.retain(|&inst| !any_dead || !is_dead(inst) || func.has_effect(inst));
            kind.reverse();
        }
        self.heads = heads;
    }

    fn kinds(&mut self) -> [&mut Vec<Inst>; 5] {
        [&mut self.casts, &mut self.selects, &mut self.calls, &mut self.vectors, &mut self.unpacks]
    }

    #[inline]
    fn visit(&mut self, func: &Function, target: &Target, inst: Inst) {
        use Opcode::*;
        let data = &func.dfg.insts[inst];
        let (opcode, results) = (data.opcode(), func.dfg.inst_results(inst));
        match opcode {
            Ireduce | Isplit => self.unpacks.push(inst),
            Bitcast => self.casts.push(inst),
            Select => self.selects.push(inst),
            _ if may_call(opcode) && target.clobbers_registers(func, inst) => self.calls.push(inst),
            _ => {}
        }
        let is_vector = match opcode {
            Extractlane => true,
            // Common scalar opcodes, which need no look at their type.
            Iconst | Uextend | Ireduce | Isplit => false,
            _ => results.len() == 1 && is_v128(func.ty(results[0])),
        };
        if is_vector {
            self.vectors.push(inst);
        }
        if results.iter().any(|result| self.heads[result.index()].count != 0) || func.has_effect(inst) {
            self.add_operands(func, inst, data);
        } else {
            results.iter().for_each(|result| self.heads[result.index()].passed_over = true);
            self.dead.push(inst);
        }
    }

    #[inline]
    fn add_operands(&mut self, func: &Function, inst: Inst, data: &InstructionData) {
        let args = match data {
            InstructionData::UnaryImm { .. } | InstructionData::Jump { .. } => return,
            InstructionData::Unary { arg, .. } | InstructionData::Load { arg, .. } => std::slice::from_ref(arg),
            InstructionData::Binary { args, .. } | InstructionData::Store { args, .. } => args,
            InstructionData::TryCall { exception, .. } | InstructionData::TryCallIndirect { exception, .. } => {
                for item in func.dfg.exception_tables[*exception].items() {
                    if let ExceptionTableItem::Context(context) = item {
                        self.add(func.resolve(context), Use { inst, place: Place::Context });
                    }
                }
                func.dfg.inst_args(inst)
            }
            _ => data.arguments(&func.dfg.value_lists),
        };
        for (index, &arg) in (0..).zip(args) {
            self.add(func.resolve(arg), Use { inst, place: Place::Operand(index) });
        }
    }

    #[inline]
    fn add(&mut self, value: Value, user: Use) {
        let head = &mut self.heads[value.index()];
        self.list.push((user, head.latest));
        head.latest = self.list.len() as u32;
        head.count += 1;
        if std::mem::take(&mut head.passed_over) {
            self.revived.push(value);
        }
    }

    fn revive(&mut self, func: &Function, cfg: &Cfg) {
        while let Some(value) = self.revived.pop() {
            match func.dfg.value_def(value) {
                // An instruction with two results may be revived twice, which only overstates its operands' uses.
                ValueDef::Result(inst, _) => self.add_operands(func, inst, &func.dfg.insts[inst]),
                ValueDef::Param(block, index) => {
                    for &id in cfg.incoming(block) {
                        let edge = cfg.edge(id);
                        if let Some(arg) = cfg.arg(func, edge, index) {
                            self.add(arg, Use { inst: edge.branch, place: Place::Argument(id, index as u32) });
                        }
                    }
                }
                ValueDef::Union(..) => {}
            }
        }
    }

    /// Zero for a value that was made after the walk.
    #[inline]
    pub fn count(&self, value: Value) -> u32 {
        self.heads.get(value.index()).map_or(0, |head| head.count)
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
