//! What changes from one iteration to the next with no help from another thread: a variable whose next value is a step
//! away from its last. A flag that the loop sets or passes on is none, and nor is a count of the changes that it has seen.

use super::{SEARCH_LIMIT, Values, condition_of, origins_of_bits};
use crate::analysis::invariance::is_invariant;
use crate::analysis::locations::Location;
use crate::host::{Access, Inspect, Map, Set};
use crate::ir::{Budget, Ir};
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Block, Inst, Opcode, Value};
use smallvec::SmallVec;
use std::cell::{OnceCell, RefCell};

pub(super) struct Progress<'a, 'u> {
    ir: &'a Ir<'u>,
    /// For each loop and place in memory, the blocks that step it.
    steps: OnceCell<Map<(Block, Location), Vec<Block>>>,
    /// The places that some iteration has been found to leave as they are.
    resting: RefCell<Set<(Block, Location)>>,
    /// The parameters that have been found not to advance.
    stationary: RefCell<EntitySet<Value>>,
    /// The places that each loop stores a zero to.
    cleared: OnceCell<Set<(Block, Location)>>,
    budget: Budget,
}

impl<'a, 'u> Progress<'a, 'u> {
    pub fn new(ir: &'a Ir<'u>) -> Self {
        Self {
            ir,
            steps: OnceCell::new(),
            resting: RefCell::default(),
            stationary: RefCell::default(),
            cleared: OnceCell::new(),
            budget: ir.budget(),
        }
    }

    /// Whether the block's branch depends on such a variable.
    pub fn decides_branch(&self, header: Block, block: Block) -> bool {
        let ir = self.ir;
        let Some(condition) = condition_of(ir, block) else { return false };
        let (mut values, mut places) = (Values::from_slice(&[condition]), SmallVec::<[Location; 4]>::new());
        for next in 0..SEARCH_LIMIT {
            let Some(&value) = values.get(next) else { break };
            match ir.def(value) {
                _ if !self.is_inside(header, value) => {}
                Some(inst) => places.extend(Access::of(ir, inst).map(|load| Location::of(ir, &load))),
                None if ir.def_block(value) == header && self.advances(header, value) => return true,
                None => {}
            }
            for source in self.sources(header, value) {
                if values.len() < SEARCH_LIMIT && !values.contains(&source) {
                    values.push(source);
                }
            }
        }
        places.into_iter().any(|place| self.is_always_stepped(header, place))
    }

    fn advances(&self, header: Block, param: Value) -> bool {
        let advances =
            !self.stationary.borrow().contains(param) && self.always_steps(header, param, |origin| origin == param);
        if !advances {
            self.stationary.borrow_mut().insert(param);
        }
        advances
    }

    fn always_steps(&self, header: Block, value: Value, is_origin: impl Fn(Value) -> bool) -> bool {
        self.is_stepped(header, value, &is_origin) && !self.may_stay(header, value, &is_origin)
    }

    /// Whether every way round the loop steps the place.
    fn is_always_stepped(&self, header: Block, place: Location) -> bool {
        let ir = self.ir;
        let Some(steps) = self.steps().get(&(header, place)) else { return false };
        if self.resting.borrow().contains(&(header, place)) {
            return false;
        }
        let (mut seen, mut pending) = (Set::from_iter(steps.iter().copied()), vec![header]);
        while let Some(block) = pending.pop() {
            if !ir.loops().contains(header, block) || !seen.insert(block) {
                continue;
            }
            ir.charge(ir.outgoing(block).len());
            if ir.successors(block).any(|next| next == header) || !ir.is_within(self.budget) {
                self.resting.borrow_mut().insert((header, place));
                return false;
            }
            pending.extend(ir.successors(block));
        }
        true
    }

    fn steps(&self) -> &Map<(Block, Location), Vec<Block>> {
        self.steps.get_or_init(|| {
            let (ir, mut steps) = (self.ir, Map::<_, Vec<Block>>::default());
            for &block in ir.blocks() {
                let Some(header) = ir.loops().innermost(block) else { continue };
                for store in ir.insts(block).filter_map(|inst| Access::of(ir, inst)) {
                    let Some(stored) = store.stored else { continue };
                    let place = Location::of(ir, &store);
                    let is_last_value = |origin| match ir.def(origin) {
                        Some(inst) => Access::of(ir, inst).is_some_and(|load| Location::of(ir, &load) == place),
                        None => ir.def_block(origin) == header,
                    };
                    if is_invariant(ir, header, store.address) && self.always_steps(header, stored, is_last_value) {
                        steps.entry((header, place)).or_default().push(block);
                    }
                }
            }
            steps
        })
    }

    /// Whether one iteration computes `value` from an origin, with a step on the way.
    fn is_stepped(&self, header: Block, value: Value, is_origin: impl Fn(Value) -> bool) -> bool {
        let (mut pending, mut seen) = (Values::from_slice(&[(value, false)]), Values::new());
        while let Some((next, has_stepped)) = pending.pop() {
            if has_stepped && is_origin(next) {
                return true;
            }
            if seen.len() < SEARCH_LIMIT && !seen.contains(&(next, has_stepped)) {
                seen.push((next, has_stepped));
                let has_stepped = has_stepped || self.ir.def(next).is_some_and(|inst| self.is_step(header, inst));
                // The earliest is nearest to an origin. A side exit passes it, past a long chain of merges.
                let mut sources = self.sources(header, next);
                sources.sort_by_key(|&source| self.ir.order().position(self.ir.def_block(source)));
                pending.extend(sources.into_iter().rev().map(|source| (source, has_stepped)));
            }
        }
        false
    }

    /// Whether in some iteration `value` is evidently an origin as it was.
    fn may_stay(&self, header: Block, value: Value, is_origin: impl Fn(Value) -> bool) -> bool {
        let (ir, mut values) = (self.ir, Values::from_slice(&[value]));
        for next in 0..SEARCH_LIMIT {
            let Some(&value) = values.get(next) else { break };
            if ir.def(value).is_none_or(|inst| ir.opcode(inst) == Opcode::Select) {
                let sources = self.sources(header, value);
                if sources.iter().any(|&source| is_origin(source)) {
                    return true;
                }
                // Any other parameter of a header holds the value of an earlier iteration.
                let is_earlier = |source| ir.def(source).is_none() && ir.loops().is_header(ir.def_block(source));
                values.extend(sources.into_iter().filter(|&source| !is_earlier(source)));
            }
        }
        false
    }

    /// The values of the loop that it computes `value` from.
    fn sources(&self, header: Block, value: Value) -> SmallVec<[Value; 4]> {
        let ir = self.ir;
        let varies = |&source: &Value| self.is_inside(header, source) && !ir.is_literal(source);
        match ir.def(value) {
            Some(inst) => ir.args(inst).take(SEARCH_LIMIT).filter(varies).collect(),
            None => ir.inputs(value).take(SEARCH_LIMIT).filter_map(|(_, input)| input).filter(varies).collect(),
        }
    }

    fn is_inside(&self, header: Block, value: Value) -> bool {
        self.ir.loops().contains(header, self.ir.def_block(value))
    }

    /// Whether repeating the instruction can yield ever new values. A load steps along a linked list.
    fn is_step(&self, header: Block, inst: Inst) -> bool {
        use Opcode::*;
        match self.ir.opcode(inst) {
            Band | Bor | Bxor | Bnot | Select | Umin | Umax | Smin | Smax | Icmp | Fcmp => false,
            Uextend | Sextend | Ireduce | Bitcast => false,
            Iadd | Isub => !self.ir.args(inst).any(|addend| self.may_be_news(header, addend)),
            _ => true,
        }
    }

    /// Whether an addend may be zero until another thread acts: a comparison, or what the loop finds where it has cleared.
    fn may_be_news(&self, header: Block, addend: Value) -> bool {
        let ir = self.ir;
        let is_news = |inst| match Access::of(ir, inst) {
            Some(load) => self.cleared().contains(&(header, Location::of(ir, &load))),
            None if ir.opcode(inst) == Opcode::Select => ir.args(inst).any(|arm| ir.literal(arm) == Some(0)),
            None => matches!(ir.opcode(inst), Opcode::Icmp | Opcode::Fcmp),
        };
        let origins = origins_of_bits(ir, addend);
        origins
            .into_iter()
            .filter(|&origin| self.is_inside(header, origin))
            .filter_map(|origin| ir.def(origin))
            .any(is_news)
    }

    fn cleared(&self) -> &Set<(Block, Location)> {
        self.cleared.get_or_init(|| {
            let (ir, mut cleared) = (self.ir, Set::default());
            for &block in ir.blocks() {
                let Some(header) = ir.loops().innermost(block) else { continue };
                for access in ir.insts(block).filter_map(|inst| Access::of(ir, inst)) {
                    if access.stored.is_some_and(|stored| ir.literal(stored) == Some(0)) {
                        cleared.insert((header, Location::of(ir, &access)));
                    }
                }
            }
            cleared
        })
    }
}
