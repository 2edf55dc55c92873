//! Integers that a branch has found equal to a constant, wherever that edge dominates.
//!
//! The edges with facts form a tree of scopes. A block's scope is the nearest common ancestor of its live
//! incoming edges' scopes, so dominance follows the edges that are left and no dominator tree goes stale.

use super::knowledge::Knowledge;
use crate::clif::{Edge, Inspect};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Function, Inst, InstructionData, Opcode, Value};
use smallvec::SmallVec;

/// How many of a value's latest facts are searched. The earlier ones belong to arms that the walk has left.
const SEARCH_LIMIT: usize = 8;

/// An index into `Facts::scopes`. The default has no facts.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Scope(u32);

#[derive(Clone, Copy, Default)]
struct Node {
    parent: Scope,
    /// A farther ancestor, spaced so that any ancestor is a logarithmic number of steps away.
    leap: Scope,
    depth: u32,
}

struct Fact {
    scope: Scope,
    bits: u64,
    earlier: u32,
}

pub(super) type EdgeFacts = SmallVec<[(Value, u64); 3]>;

#[derive(Default)]
pub(super) struct Facts {
    scopes: Vec<Node>,
    /// One more than the index of each value's latest fact.
    latest: SecondaryMap<Value, u32>,
    facts: Vec<Fact>,
    /// A `select_spectre_guard` protects code that runs after a mispredicted branch, where that branch's facts are
    /// false. They could reach it through its operands, its result or memory, so its function gets none.
    disabled: bool,
}

impl Facts {
    pub fn reset(&mut self, values: usize) {
        self.scopes.clear();
        self.scopes.push(Node::default());
        self.latest.clear();
        self.latest.resize(values);
        self.facts.clear();
    }

    /// Says whether facts were held back, and no longer need be.
    pub fn protect_spectre_guards(&mut self, func: &Function, guards: &[Inst]) -> bool {
        let has_guard = guards.iter().any(|&guard| func.layout.inst_block(guard).is_some());
        std::mem::replace(&mut self.disabled, has_guard) && !has_guard
    }

    /// What taking `edge` shows.
    pub fn on_edge(&self, func: &Function, knowledge: &Knowledge, edge: Edge) -> EdgeFacts {
        let mut facts = EdgeFacts::new();
        match func.dfg.insts[edge.branch] {
            _ if self.disabled => {}
            InstructionData::BranchTable { arg, .. } if edge.slot > 0 => {
                facts.push((func.resolve(arg), u64::from(edge.slot) - 1));
            }
            InstructionData::Brif { arg, .. } => {
                condition_facts(func, knowledge, func.resolve(arg), edge.slot == 0, &mut facts)
            }
            _ => {}
        }
        facts
    }

    pub fn enter(&mut self, parent: Scope, facts: &EdgeFacts) -> Scope {
        if facts.is_empty() {
            return parent;
        }
        let (up, scope) = (self.node(parent), Scope(self.scopes.len() as u32));
        let far = self.node(up.leap);
        let leap = if up.depth - far.depth == far.depth - self.node(far.leap).depth { far.leap } else { parent };
        self.scopes.push(Node { parent, leap, depth: up.depth + 1 });
        for &(value, bits) in facts {
            self.facts.push(Fact { scope, bits, earlier: self.latest[value] });
            self.latest[value] = self.facts.len() as u32;
        }
        scope
    }

    #[inline]
    pub fn mentions(&self, value: Value) -> bool {
        self.latest[value] != 0
    }

    pub fn get(&self, scope: Scope, value: Value) -> Option<u64> {
        let fact = |link: u32| link.checked_sub(1).map(|index| &self.facts[index as usize]);
        std::iter::successors(fact(self.latest[value]), |later| fact(later.earlier))
            .take(SEARCH_LIMIT)
            .find(|fact| self.ancestor_at(scope, self.node(fact.scope).depth) == fact.scope)
            .map(|fact| fact.bits)
    }

    pub fn common(&self, a: Scope, b: Scope) -> Scope {
        let (mut a, mut b) = (self.ancestor_at(a, self.node(b).depth), self.ancestor_at(b, self.node(a).depth));
        while a != b {
            let (left, right) = (self.node(a), self.node(b));
            (a, b) = if left.leap == right.leap { (left.parent, right.parent) } else { (left.leap, right.leap) };
        }
        a
    }

    #[inline]
    fn node(&self, scope: Scope) -> Node {
        self.scopes[scope.0 as usize]
    }

    fn ancestor_at(&self, mut scope: Scope, depth: u32) -> Scope {
        while self.node(scope).depth > depth {
            let Node { parent, leap, .. } = self.node(scope);
            scope = if self.node(leap).depth >= depth { leap } else { parent };
        }
        scope
    }
}

fn condition_facts(func: &Function, knowledge: &Knowledge, condition: Value, taken: bool, facts: &mut EdgeFacts) {
    let tested = func.def_by(condition, Opcode::Uextend).map_or(condition, |extend| func.arg(extend, 0));
    let test = func.def(tested).map(|inst| func.dfg.insts[inst]);
    if !taken || test.is_some_and(|test| matches!(test.opcode(), Opcode::Icmp | Opcode::Fcmp)) {
        facts.push((condition, taken.into()));
        facts.extend((tested != condition).then_some((tested, taken.into())));
    }
    if let Some(InstructionData::IntCompare { cond, args, .. }) = test
        && cond == if taken { IntCC::Equal } else { IntCC::NotEqual }
    {
        let [a, b] = args.map(|arg| func.resolve(arg));
        let fact = |value, other| Some((value, u64::try_from(knowledge.constant(other)?).ok()?));
        facts.extend(fact(a, b).or_else(|| fact(b, a)));
    }
}
