//! Which values Cranelift's optimiser may find equal, by random interpretation (Gulwani and Necula, 2003).
//!
//! Each value that it cannot see into gets arbitrary bits, and the rest are evaluated. Two values that any sound rule
//! makes one then have the same bits, so no rule has to be known here. Two that differ almost never do.

use crate::eval::{Known, Operation};
use crate::host::{Access, Inspect, Map, is_call, ones};
use crate::ir::{Ir, Kind, Use};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Block, Inst, Opcode, Value};
use cranelift_codegen::packed_option::ReservedValue;
use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;
use std::hash::{BuildHasher, Hash};

/// Each is taken after those of its operands.
pub(super) struct Fingerprints {
    bits: SecondaryMap<Value, u128>,
    guards: Guards,
}

/// What the results of a function's Spectre guards are used as.
#[derive(Clone, Copy, PartialEq)]
enum Guards {
    /// So an arm of zero is a null pointer.
    OnlyAddresses,
    Any,
}

/// A hash whose bits are all well mixed, so that the sum of two is like no third.
fn arbitrary(key: impl Hash) -> u128 {
    const ODD: u128 = 0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835;
    let product = u128::from(FxBuildHasher.hash_one(key) ^ 1 << 63).wrapping_mul(ODD);
    product ^ product >> 64
}

/// Whether Cranelift is sure to keep the parameter. It replaces one whose inputs all go back to one value, and such
/// a value is defined before the block on every path.
pub(crate) fn is_sure_merge(ir: &Ir<'_>, param: Value) -> bool {
    let (block, mut first) = (ir.def_block(param), None);
    for (_, input) in ir.inputs(param) {
        let Some(input) = input else { return true };
        if ir.def(input).is_some() || ir.def_block(input) == ir.entry() {
            let home = ir.def_block(input);
            if *first.get_or_insert(input) != input || home == block || !ir.dominators().dominates(home, block) {
                return true;
            }
        }
    }
    block == ir.entry()
}

impl Fingerprints {
    pub fn new(ir: &Ir<'_>) -> Self {
        Self { bits: SecondaryMap::with_capacity(ir.dfg.num_values()), guards: Guards::of(ir) }
    }

    pub fn of(&self, value: Value) -> u128 {
        self.bits[value]
    }

    pub fn set_equal(&mut self, value: Value, other: Value) {
        self.bits[value] = self.bits[other];
    }

    pub fn take_params(&mut self, ir: &Ir<'_>, block: Block) {
        for param in ir.params(block) {
            match only_input(ir, param) {
                Some(input) => self.set_equal(param, input),
                None => self.set(ir, param, arbitrary(param)),
            }
        }
    }

    pub fn take_results(&mut self, ir: &Ir<'_>, inst: Inst) {
        for (index, &result) in ir.results(inst).iter().enumerate() {
            let bits = of_result(ir, inst, index, self.guards, |operand| self.of(operand));
            self.set(ir, result, bits);
        }
    }

    fn set(&mut self, ir: &Ir<'_>, value: Value, bits: u128) {
        self.bits[value] = bits & ones(ir.ty(value).bits());
    }
}

/// The fingerprint of the place that one access names, if each pointer that is loaded on the way there stays as it is.
/// `None` if its address takes too many values to compute.
pub(super) fn of_place(ir: &Ir<'_>, access: &Access) -> Option<u64> {
    const MOST_VALUES: usize = 64;
    const USUAL_VALUES: usize = 24;
    let mut known = Map::<Value, u128>::with_capacity_and_hasher(USUAL_VALUES, Default::default());
    let mut pending = SmallVec::<[Value; USUAL_VALUES]>::from_slice(&[access.address]);
    let place = |known: &Map<Value, u128>, access: &Access| {
        (known[&access.address] as u64).wrapping_add_signed(access.offset.into())
    };
    while let Some(&value) = pending.last() {
        let def = ir.def(value).filter(|&inst| !is_call(ir.opcode(inst)));
        let input =
            if def.is_none() && ir.inputs(value).nth(MOST_VALUES).is_none() { only_input(ir, value) } else { None };
        let mut operands = def.into_iter().flat_map(|inst| ir.args(inst)).chain(input);
        if let Some(operand) = operands.find(|operand| !known.contains_key(operand)) {
            if known.len() + pending.len() > MOST_VALUES {
                return None;
            }
            pending.push(operand);
            continue;
        }
        let bits = match (def, def.and_then(|inst| Access::of(ir, inst))) {
            (_, Some(load)) => arbitrary(place(&known, &load)),
            (Some(inst), None) => {
                let index = ir.results(inst).iter().position(|&result| result == value).expect("it is a result");
                of_result(ir, inst, index, Guards::Any, |operand| known[&operand])
            }
            (None, None) => input.map_or(arbitrary(value), |input| known[&input]),
        };
        known.insert(value, bits & ones(ir.ty(value).bits()));
        pending.pop();
    }
    Some(place(&known, access))
}

/// What Cranelift may put in a parameter's place.
fn only_input(ir: &Ir<'_>, param: Value) -> Option<Value> {
    let (_, input) = ir.inputs(param).find(|&(edge, _)| !ir.retreats(edge))?;
    if is_sure_merge(ir, param) { None } else { input }
}

/// `of` gives the fingerprints of the operands.
fn of_result(ir: &Ir<'_>, inst: Inst, index: usize, guards: Guards, of: impl Fn(Value) -> u128) -> u128 {
    let result = ir.results(inst)[index];
    match ir.literal(result).or_else(|| evaluate(ir, inst, index, guards, &of)) {
        Some(bits) => bits,
        None if is_call(ir.opcode(inst)) || ir.opcode(inst).can_load() && !ir.floats_freely(inst) => arbitrary(result),
        // Cranelift merges equal operations on equal operands.
        None => {
            let mut data = *ir.data(inst);
            data.arguments_mut(&mut Default::default()).fill(Value::reserved_value());
            ir.args(inst).fold(arbitrary((data, index)), |hash, arg| arbitrary((hash, of(arg))))
        }
    }
}

fn evaluate(ir: &Ir<'_>, inst: Inst, index: usize, guards: Guards, of: impl Fn(Value) -> u128) -> Option<u128> {
    let operands = ir.operands(inst);
    match (ir.opcode(inst), operands) {
        // Most addresses are made of these, and need no evaluator.
        (Opcode::Iadd, &[a, b]) if ir.ty(a).is_int() => Some(of(a).wrapping_add(of(b))),
        (Opcode::Uextend, &[narrow]) => Some(of(narrow)),
        (Opcode::SelectSpectreGuard, &[condition, a, b]) => {
            // An arbitrary index is out of bounds, so all guarded addresses would be null. Only a mispredicted path
            // or a trap gets that arm, so the pointer stands for both.
            let [a, b] = [of(a), of(b)];
            let guards_pointer = a.min(b) == 0 && a.max(b) > u32::MAX.into() && guards == Guards::OnlyAddresses;
            Some(if guards_pointer {
                a.max(b)
            } else if of(condition) != 0 {
                a
            } else {
                b
            })
        }
        _ => {
            let known = |position: usize| Known::exactly(operands.get(position).map_or(0, |&arg| of(arg)));
            Operation::of(ir, inst)?.evaluate(std::array::from_fn(known)).get(index)?.constant()
        }
    }
}

impl Guards {
    /// It is one answer for the whole function, since equal guards must get equal fingerprints.
    fn of(ir: &Ir<'_>) -> Self {
        let is_accessed = |user: Use, value| {
            Access::of(ir, user.inst).is_some_and(|access| access.address == value && access.stored != Some(value))
        };
        let is_field = |user: Use| {
            let sum = ir.only_result(user.inst).filter(|&sum| ir.constant_sum(sum).is_some());
            sum.is_some_and(|sum| ir.uses(sum).all(|user| is_accessed(user, sum)))
        };
        for guard in ir.unordered(Kind::SpectreGuard).map(|guard| ir.result(guard)) {
            if ir.ty(guard).bits() > u32::BITS && !ir.uses(guard).all(|user| is_accessed(user, guard) || is_field(user))
            {
                return Self::Any;
            }
        }
        Self::OnlyAddresses
    }
}
