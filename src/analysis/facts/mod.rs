//! Known bits and ranges for each value, refined by the branches and conditional traps on the way to it.
//!
//! [`Facts`] evaluates one block at a time. [`solver`] drives it to a fixed point, which is sound. A pass that only
//! wants a guess can drive it along the edges that it likes.

pub(crate) mod implications;
mod relations;
mod scopes;
pub(crate) mod slice;
pub(crate) mod solver;

pub(crate) use scopes::Scope;

use super::speculation::Guarded;
use crate::eval::{Fact, Operation, Shape, shape};
use crate::host::{Inspect, Map, is_scalar};
use crate::ir::{Edge, Ir, Kind};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::condcodes::CondCode;
use cranelift_codegen::ir::{Block, Inst, InstructionData, Opcode, Type, Value, types};
use implications::{Implications, condition_of, having_truth, trace_back};
use relations::Comparison;
use scopes::{Finding, Scopes};

/// What is known of a value wherever it is defined. The commonest facts need no room in the table.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Entry {
    #[default]
    Nothing,
    /// Only this many low bits may be set.
    ZeroExtended(u8),
    Table(u32),
}

/// What the facts at an instruction say about it, other than that its result is constant.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Verdict {
    /// The result equals the operand at this position.
    SameAs(u8),
    NeverTraps,
    AlwaysTraps,
    /// The operand at this position is a constant on the paths that lead here, though not everywhere.
    PathConstant(u8, u64),
    /// A signed division or remainder has no operand that is negative.
    Unsigned,
}

/// How much is worked out.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Effort {
    /// Constants, and the known bytes of vectors.
    Constants,
    #[default]
    Ranges,
}

#[derive(Clone, Copy, Default)]
struct EdgeScope {
    inner: Scope,
    /// The scope that it was worked out from, if it depends on nothing else. That spares the later rounds of a loop.
    settled_in: Option<Scope>,
}

#[derive(Default)]
pub(crate) struct Facts {
    /// For the block in hand.
    effort: Effort,
    entries: SecondaryMap<Value, Entry>,
    table: Vec<Fact>,
    scopes: Scopes,
    edge_scopes: SecondaryMap<Edge, EdgeScope>,
    /// Whether an assumption has compared two variables, so that it depends on what is known of those.
    has_compared_unknowns: bool,
    trap_scopes: Map<Inst, Scope>,
    verdicts: SecondaryMap<Inst, Option<Verdict>>,
    /// The instructions that have had a verdict or a constant result, and the parameters that have been constant.
    pub notable_insts: Vec<Inst>,
    pub notable_params: Vec<Value>,
    /// The values whose facts have changed, for the driver to empty.
    pub changed: Vec<Value>,
    /// Whether any block gets ranges, so that there are scopes.
    uses_paths: bool,
    pub guarded: Guarded,
    /// The class of a float matters only where its bits are looked at.
    follows_floats: bool,
    /// Whether a test's findings about a load are kept even if nothing else reads it, for a later load of its place.
    pub keeps_loads: bool,
    implied: Implications,
    findings: Vec<Finding>,
}

impl Facts {
    pub fn reset(&mut self, ir: &Ir<'_>, effort: Effort) {
        self.effort = effort;
        self.entries.clear();
        self.entries.resize(ir.dfg.num_values());
        self.table.clear();
        self.scopes.reset(if effort == Effort::Ranges { ir.dfg.num_values() } else { 0 });
        self.edge_scopes.clear();
        self.edge_scopes.resize(ir.num_edges());
        self.trap_scopes.clear();
        self.verdicts.clear();
        self.verdicts.resize(ir.dfg.num_insts());
        self.notable_insts.clear();
        self.notable_params.clear();
        self.changed.clear();
        self.keeps_loads = false;
        self.uses_paths = effort == Effort::Ranges;
        self.guarded = if self.uses_paths { Guarded::new(ir) } else { Guarded::default() };
        self.follows_floats =
            ir.unordered(Kind::Cast).any(|cast| matches!(ir.ty(ir.arg(cast, 0)), types::F32 | types::F64));
    }

    /// What holds of `value` wherever it is defined.
    #[inline]
    pub fn of(&self, ir: &Ir<'_>, value: Value) -> Fact {
        let ty = ir.ty(value);
        match self.entries[value] {
            Entry::Table(index) => self.table[index as usize],
            Entry::ZeroExtended(bits) => Fact::zero_extended(ty, bits.into()),
            Entry::Nothing => match ir.literal(value) {
                Some(bits) => Fact::exactly(ty, bits),
                None => Fact::nothing(ty),
            },
        }
    }

    #[inline]
    pub fn constant(&self, value: Value) -> Option<u128> {
        match self.entries[value] {
            Entry::Table(index) => self.table[index as usize].constant(),
            _ => None,
        }
    }

    pub fn verdict(&self, inst: Inst) -> Option<Verdict> {
        self.verdicts[inst]
    }

    #[inline]
    pub fn at(&self, ir: &Ir<'_>, scope: Scope, value: Value) -> Fact {
        let everywhere = self.of(ir, value);
        match self.scopes.fact(scope, value) {
            // They contradict one another only in code that cannot run.
            Some(on_path) if everywhere.constant().is_none() => everywhere.meet(on_path).unwrap_or(everywhere),
            _ => everywhere,
        }
    }

    /// Whether [`Self::at`] has anything to say.
    #[inline]
    pub fn knows(&self, ir: &Ir<'_>, scope: Scope, value: Value) -> bool {
        self.entries[value] != Entry::Nothing
            || ir.is_literal(value)
            || self.scopes.mentions(value) && self.scopes.fact(scope, value).is_some()
    }

    /// Says whether the value's fact has changed.
    pub fn set(&mut self, value: Value, fact: &Fact) -> bool {
        match self.entries[value] {
            _ if self.effort == Effort::Constants && is_scalar(fact.ty) && fact.constant().is_none() => {
                self.forget(value)
            }
            _ if fact.is_nothing() => self.set_entry(value, Entry::Nothing),
            Entry::Table(index) if self.table[index as usize] == *fact => false,
            Entry::Table(index) => {
                self.table[index as usize] = *fact;
                self.changed.push(value);
                true
            }
            _ => {
                self.table.push(*fact);
                self.set_entry(value, Entry::Table(self.table.len() as u32 - 1))
            }
        }
    }

    pub fn forget(&mut self, value: Value) -> bool {
        self.set_entry(value, Entry::Nothing)
    }

    /// Forgets all that has been worked out since the list of changes was last emptied.
    pub fn forget_changed(&mut self) {
        while let Some(value) = self.changed.pop() {
            self.entries[value] = Entry::Nothing;
        }
    }

    pub fn has_fact(&self, value: Value) -> bool {
        self.entries[value] != Entry::Nothing
    }

    #[inline]
    fn set_entry(&mut self, value: Value, entry: Entry) -> bool {
        let has_changed = std::mem::replace(&mut self.entries[value], entry) != entry;
        if has_changed {
            self.changed.push(value);
        }
        has_changed
    }

    pub fn scope_on(&self, edge: Edge) -> Scope {
        self.edge_scopes[edge].inner
    }

    pub fn common_scope(&self, a: Scope, b: Scope) -> Scope {
        if a == b { a } else { self.scopes.common(a, b) }
    }

    /// What these edges pass for a parameter; `None` if nothing is known.
    pub fn passed(&self, ir: &Ir<'_>, edges: &[Edge], index: usize) -> Option<Fact> {
        let known_arg = |edge: Edge| ir.edge_arg(edge, index).filter(|&arg| self.knows(ir, self.scope_on(edge), arg));
        ir.charge(edges.len());
        if edges.iter().any(|&edge| known_arg(edge).is_none()) {
            return None;
        }
        if self.effort == Effort::Constants && self.passes_two_constants(ir, edges, index) {
            return None;
        }
        let facts = edges.iter().filter_map(|&edge| Some(self.at(ir, self.scope_on(edge), ir.edge_arg(edge, index)?)));
        facts.reduce(|all, own| all.join(&own))
    }

    fn passes_two_constants(&self, ir: &Ir<'_>, edges: &[Edge], index: usize) -> bool {
        let mut scalars =
            edges.iter().filter_map(|&edge| ir.edge_arg(edge, index)).filter(|&arg| is_scalar(ir.ty(arg)));
        let constant = |arg| ir.literal(arg).or_else(|| self.constant(arg));
        scalars.next().is_some_and(|first| scalars.any(|other| constant(other) != constant(first)))
    }

    /// Evaluates the block's instructions. Returns the scope at its end, unless it is sure to trap before that.
    pub fn visit(&mut self, ir: &Ir<'_>, block: Block, mut scope: Scope) -> Option<Scope> {
        for inst in ir.insts(block) {
            match *ir.data(inst) {
                InstructionData::UnaryImm { .. } | InstructionData::Store { .. } => {}
                InstructionData::Load { opcode, .. } => {
                    if let Some(bits) = zero_extending_load(opcode)
                        && self.effort == Effort::Ranges
                    {
                        self.set_entry(ir.result(inst), Entry::ZeroExtended(bits));
                    }
                }
                InstructionData::CondTrap { opcode, arg, .. } => {
                    scope = self.pass_trap(ir, inst, scope, arg, opcode == Opcode::Trapz)?
                }
                ref data => {
                    if let Some(shape) = shape(data.opcode()) {
                        self.evaluate(ir, inst, shape, scope);
                    }
                }
            }
        }
        Some(scope)
    }

    fn pass_trap(&mut self, ir: &Ir<'_>, inst: Inst, scope: Scope, condition: Value, survives: bool) -> Option<Scope> {
        match self.at(ir, scope, condition).truth() {
            Some(truth) if truth == survives => {
                self.pronounce(inst, Some(Verdict::NeverTraps));
                Some(scope)
            }
            Some(_) => {
                self.pronounce(inst, Some(Verdict::AlwaysTraps));
                None
            }
            None => {
                self.pronounce(inst, None);
                if self.effort == Effort::Constants {
                    return Some(scope);
                }
                let Some(fact) = having_truth(ir, condition, survives) else { return Some(scope) };
                let previous = self.trap_scopes.get(&inst).copied().unwrap_or_default();
                let after = self.assume(ir, ir.block_of(inst), scope, (condition, fact), previous);
                self.trap_scopes.insert(inst, after);
                Some(after)
            }
        }
    }

    #[inline]
    fn pronounce(&mut self, inst: Inst, verdict: Option<Verdict>) {
        if self.verdicts[inst] != verdict {
            self.verdicts[inst] = verdict;
            self.notable_insts.push(inst);
        }
    }

    #[inline]
    fn evaluate(&mut self, ir: &Ir<'_>, inst: Inst, shape: Shape, scope: Scope) {
        let (opcode, operands, result) = (ir.opcode(inst), ir.operands(inst), ir.result(inst));
        if let Some(entry) = self.without_evaluating(ir, opcode, operands, result, scope) {
            self.set_entry(result, entry);
            self.pronounce(inst, None);
            if shape == Shape::Overflow || opcode == Opcode::Isplit {
                self.forget(ir.results(inst)[1]);
            }
            return;
        }
        let Some(operation) = Operation::of(ir, inst) else { return };
        let fact_of = |index: usize| self.at(ir, scope, operands[index]);
        let args: &[Fact] = match operands.len() {
            0 => &[],
            1 => &[fact_of(0)],
            2 => &[fact_of(0), fact_of(1)],
            _ => &[fact_of(0), fact_of(1), fact_of(2)],
        };
        let mut fact = operation.transfer(args);
        if opcode == Opcode::Icmp && is_scalar(operation.input) && fact.constant().is_none() {
            fact = Fact::boolean(self.decide_by_relations(ir, scope, inst, args));
        }
        let mut is_constant = self.set(result, &fact) && fact.constant().is_some();
        if shape == Shape::Overflow || opcode == Opcode::Isplit {
            let second = operation.transfer_second(args);
            is_constant |= self.set(ir.results(inst)[1], &second) && second.constant().is_some();
        }
        if is_constant {
            self.notable_insts.push(inst);
        }
        let verdict = verdict(&operation, args)
            .or_else(|| self.path_constant(ir, opcode, operands, args))
            .or_else(|| is_unsigned(opcode, args).then_some(Verdict::Unsigned));
        self.pronounce(inst, verdict);
    }

    /// The result's entry, in the common case that too little is known for evaluating to be worth it.
    #[inline]
    fn without_evaluating(
        &self,
        ir: &Ir<'_>,
        opcode: Opcode,
        operands: &[Value],
        result: Value,
        scope: Scope,
    ) -> Option<Entry> {
        use Opcode::*;
        let knows = |&operand: &Value| self.knows(ir, scope, operand);
        let is_computed = |&operand: &Value| !ir.is_literal(operand) && knows(&operand);
        let is_refined = |&operand: &Value| self.scopes.mentions(operand);
        let ty = ir.ty(result);
        let is_worthwhile = match opcode {
            Select if self.effort == Effort::Constants => knows(&operands[0]) || operands[1..].iter().all(knows),
            _ if self.effort == Effort::Constants && is_scalar(ty) => operands.iter().all(knows),
            Uextend if !knows(&operands[0]) => return Some(Entry::ZeroExtended(ir.ty(operands[0]).bits() as u8)),
            Icmp if is_scalar(ty) && self.is_plain_comparison(ir, operands, scope) => {
                return Some(Entry::ZeroExtended(1));
            }
            Fcmp if is_scalar(ty) && !operands.iter().all(knows) => return Some(Entry::ZeroExtended(1)),
            Iadd | Isub if is_scalar(ty) => {
                operands.iter().all(knows) || operands.iter().any(is_refined) && operands.iter().any(is_computed)
            }
            Select => {
                knows(&operands[0]) && self.entries[operands[0]] != Entry::ZeroExtended(1)
                    || is_refined(&operands[0])
                    || operands[1..].iter().all(knows)
            }
            FcvtFromSint | FcvtFromUint if self.follows_floats && is_scalar(ty) => true,
            Icmp | Sextend | ScalarToVector | UwidenLow | UwidenHigh | Fvdemote | Clz | Ctz | Popcnt => true,
            _ if ty.lane_type().is_float() && shape(opcode) == Some(Shape::LaneWise) => operands.iter().all(knows),
            _ => operands.iter().any(knows),
        };
        if is_worthwhile { None } else { Some(Entry::Nothing) }
    }

    /// Whether this compares an unknown value with a constant that is at neither end of its type's range.
    #[inline]
    fn is_plain_comparison(&self, ir: &Ir<'_>, operands: &[Value], scope: Scope) -> bool {
        let Some(bits) = ir.literal(operands[1]) else { return false };
        let magnitude = crate::host::ones(ir.ty(operands[1]).bits() - 1);
        !self.knows(ir, scope, operands[0]) && bits & magnitude != 0 && bits & magnitude != magnitude
    }

    fn decide_by_relations(&self, ir: &Ir<'_>, scope: Scope, compare: Inst, args: &[Fact]) -> Option<bool> {
        let InstructionData::IntCompare { cond, args: operands, .. } = *ir.data(compare) else { return None };
        let comparison = Comparison::new(ir, cond, operands, [&args[0], &args[1]])?;
        comparison.decide(self.scopes.relations(scope, comparison.pair))
    }

    /// An operand that is constant on this path only, where the constant is cheaper than the register.
    fn path_constant(&self, ir: &Ir<'_>, opcode: Opcode, operands: &[Value], args: &[Fact]) -> Option<Verdict> {
        use Opcode::*;
        const SMALL: i128 = 2048;
        for (index, (&operand, fact)) in (0..).zip(operands.iter().zip(args)) {
            let Some(bits) = fact.constant() else { continue };
            if ir.is_literal(operand)
                || self.constant(operand).is_some()
                || !is_scalar(fact.ty)
                || !is_scalar(args[0].ty)
            {
                continue;
            }
            let pays = match (opcode, index) {
                (Udiv | Sdiv | Urem | Srem, 1) => bits != 0,
                (Ishl | Ushr | Sshr | Rotl | Rotr, 1) => true,
                (Imul, _) => bits.is_power_of_two(),
                (Iadd | Icmp, _) | (Isub, 1) => (-SMALL..SMALL).contains(&fact.bounds(true).0),
                _ => false,
            };
            if pays {
                return Some(Verdict::PathConstant(index, bits as u64));
            }
        }
        None
    }

    /// Whether the edge can be taken, from a block that ends in `scope`.
    pub fn allows(&self, ir: &Ir<'_>, edge: Edge, scope: Scope) -> bool {
        let branch = ir[edge].branch;
        if !matches!(ir.opcode(branch), Opcode::Brif | Opcode::BrTable) || ir.is_pinned(ir[edge].from) {
            return true;
        }
        let operand = ir.arg(branch, 0);
        // An entry that cannot be taken stays in its table, where a misprediction can still find it.
        let is_table = ir.opcode(branch) == Opcode::BrTable;
        if is_table && self.guarded.leads_to_guard(ir[edge].from) && self.at(ir, scope, operand).constant().is_none() {
            return true;
        }
        let is_open = self.entries[operand] == Entry::ZeroExtended(1) && !self.scopes.mentions(operand);
        if !self.knows(ir, scope, operand) || is_open && ir.opcode(branch) == Opcode::Brif {
            return true;
        }
        can_take(ir, edge, &self.at(ir, scope, operand))
    }

    /// Works out the scope on an edge from a block that ends in `scope`. Says whether it has changed.
    pub fn follow(&mut self, ir: &Ir<'_>, edge: Edge, scope: Scope) -> bool {
        let previous = self.edge_scopes[edge];
        let to = ir[edge].to;
        // A slow path that makes no test has no use for what is known.
        if self.effort == Effort::Constants || ir.outgoing(to).len() <= 1 && ir.is_out_of_line(to) {
            self.edge_scopes[edge] = EdgeScope { inner: scope, settled_in: None };
        } else if previous.settled_in != Some(scope) {
            self.has_compared_unknowns = false;
            let inner = match condition_of(ir, edge) {
                Some(condition) => self.assume(ir, ir[edge].from, scope, condition, previous.inner),
                None => scope,
            };
            self.edge_scopes[edge] = EdgeScope { inner, settled_in: (!self.has_compared_unknowns).then_some(scope) };
        }
        self.edge_scopes[edge].inner != previous.inner
    }

    /// The scope inside `scope` in which a value has this fact.
    ///
    /// What is known of a comparison's other side is used only if the comparison is in `block`. That block is then
    /// visited again whenever the knowledge changes.
    pub fn assume(
        &mut self,
        ir: &Ir<'_>,
        block: Block,
        scope: Scope,
        assumption: (Value, Fact),
        previous: Scope,
    ) -> Scope {
        if !self.guarded.trusts_branches_in(block) {
            return scope;
        }
        let (mut implied, mut findings) = (std::mem::take(&mut self.implied), std::mem::take(&mut self.findings));
        implied.clear();
        implied.push(assumption);
        trace_back(ir, &mut implied, |result, other| {
            (ir.def_block(result) == block).then(|| self.at(ir, scope, other))
        });
        findings.clear();
        for (value, fact) in &implied {
            let compare = ir.def_by(*value, Opcode::Icmp);
            self.has_compared_unknowns |=
                compare.is_some_and(|compare| ir.args(compare).all(|arg| !ir.is_literal(arg)));
            if !self.guarded.may_refine(*value) {
                continue;
            }
            if let Some(relation) = self.relation_shown_by(ir, block, scope, *value, fact) {
                findings.push(Finding::Relation(relation));
            }
            let is_kept = has_other_reader(ir, *value) || self.keeps_loads && ir.def_by(*value, Opcode::Load).is_some();
            if !is_kept {
                continue;
            }
            let earlier = findings.iter().rev().find_map(|finding| match finding {
                Finding::Fact(other, earlier) if other == value => Some(earlier),
                _ => None,
            });
            match earlier.or_else(|| self.scopes.fact(scope, *value)) {
                Some(earlier) if fact.includes(earlier) => {}
                Some(earlier) => findings.extend(earlier.meet(fact).map(|both| Finding::Fact(*value, both))),
                None => findings.push(Finding::Fact(*value, *fact)),
            }
        }
        let inner = self.scopes.enter(scope, &findings, previous);
        (self.implied, self.findings) = (implied, findings);
        inner
    }

    fn relation_shown_by(
        &self,
        ir: &Ir<'_>,
        block: Block,
        scope: Scope,
        result: Value,
        fact: &Fact,
    ) -> Option<relations::Relation> {
        let InstructionData::IntCompare { cond, args, .. } = *ir.data(ir.def(result)?) else { return None };
        if args.iter().any(|&arg| ir.is_literal(arg)) {
            return None;
        }
        let condition = if fact.truth()? { cond } else { cond.complement() };
        let facts = args
            .map(|arg| if ir.def_block(result) == block { self.at(ir, scope, arg) } else { Fact::nothing(ir.ty(arg)) });
        Some(Comparison::new(ir, condition, args, [&facts[0], &facts[1]])?.relation())
    }
}

/// Whether anything but the test itself could make use of a fact about `value`.
#[inline]
fn has_other_reader(ir: &Ir<'_>, value: Value) -> bool {
    ir.use_count(value) > 1
}

fn zero_extending_load(opcode: Opcode) -> Option<u8> {
    match opcode {
        Opcode::Uload8 => Some(8),
        Opcode::Uload16 => Some(16),
        Opcode::Uload32 => Some(32),
        _ => None,
    }
}

/// Whether a `brif` or `br_table` can take the edge, when this is known of its operand.
pub(crate) fn can_take(ir: &Ir<'_>, edge: Edge, operand: &Fact) -> bool {
    let slot = ir[edge].slot;
    if ir.opcode(ir[edge].branch) == Opcode::Brif {
        return operand.truth().is_none_or(|truth| truth == (slot == 0));
    }
    match slot.checked_sub(1) {
        Some(index) => operand.includes(&Fact::exactly(operand.ty, index.into())),
        None => operand.range.hull().high >= ir.outgoing(ir[edge].from).len() as u64 - 1,
    }
}

/// The edge that a block's `brif` or `br_table` must take, when this is known of its operand.
pub(crate) fn taken_edge(ir: &Ir<'_>, block: Block, operand: &Fact) -> Option<Edge> {
    let slot = match ir.opcode(ir.terminator(block)) {
        Opcode::Brif => u32::from(!operand.truth()?),
        Opcode::BrTable if operand.range.hull().low >= ir.outgoing(block).len() as u64 - 1 => 0,
        Opcode::BrTable => operand.constant()? as u32 + 1,
        _ => return None,
    };
    Some(ir.edge_from(block, slot))
}

fn is_unsigned(opcode: Opcode, args: &[Fact]) -> bool {
    matches!(opcode, Opcode::Sdiv | Opcode::Srem) && args.iter().all(|arg| is_scalar(arg.ty) && arg.bounds(true).0 >= 0)
}

fn verdict(operation: &Operation, args: &[Fact]) -> Option<Verdict> {
    use Opcode::*;
    if operation.opcode == Select {
        return args[0].truth().map(|truth| Verdict::SameAs(if truth { 1 } else { 2 }));
    }
    if operation.opcode == UaddOverflowTrap {
        return (operation.overflows(&args[0], &args[1]) == Some(false)).then_some(Verdict::NeverTraps);
    }
    let [a, b] = args else { return None };
    let is_plain_integer = |ty: Type| is_scalar(ty) && ty.is_int();
    if !is_plain_integer(operation.ty) {
        return None;
    }
    let keeps = |kept: &Fact, other: &Fact| match operation.opcode {
        Band => kept.known.possible() & !other.known.bits == 0,
        Bor => other.known.possible() & !kept.known.bits == 0,
        Umin | Smin => kept.bounds(operation.opcode == Smin).1 <= other.bounds(operation.opcode == Smin).0,
        Umax | Smax => kept.bounds(operation.opcode == Smax).0 >= other.bounds(operation.opcode == Smax).1,
        _ => false,
    };
    if keeps(a, b) || operation.opcode == Urem && a.bounds(false).1 < b.bounds(false).0 {
        Some(Verdict::SameAs(0))
    } else if keeps(b, a) {
        Some(Verdict::SameAs(1))
    } else {
        None
    }
}
