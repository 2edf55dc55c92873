//! Finds the parameters that are split together, and weighs the packing saved against the packing added.

use crate::analysis::halves::{Half, SIDES, Side, as_unpack, half};
use crate::analysis::webs::param_webs;
use crate::host::{Inspect, Map, limits};
use crate::ir::{Edge, Ir, Use};
use crate::unit::Unit;
use cranelift_codegen::ir::{Opcode, Value, types};

/// In instructions: taking the high half; extending the low half; extending, shifting and merging the high one.
const UNPACK_HIGH: f64 = 1.0;
const PACK: [f64; 2] = [1.0, 3.0];
/// A half that is cast can then be retyped, which takes a bank crossing off a loop-carried chain.
const CAST_BONUS: f64 = 3.0;
/// A second parameter needs a register, and perhaps a move.
const EXTRA_PARAM: f64 = 0.5;

pub(super) struct Web {
    pub params: Vec<Value>,
    /// The halves that never vary.
    pub constants: [Option<u128>; 2],
}

pub(super) fn profitable(unit: &mut Unit<'_>, unpacks: &[Value]) -> Vec<Web> {
    let ir = &unit.ir;
    let source = |unpack| as_unpack(ir, unpack).map(|(wide, side)| half(ir, wide, side));
    let whole = |found| if let Half::Of(value, _) = found { Some(value) } else { None };
    let seeds = unpacks.iter().filter_map(|&unpack| whole(source(unpack)?));
    let mut members = param_webs(ir, seeds, |param, linked| {
        for input in ir.inputs(param).filter_map(|(_, input)| input) {
            linked.extend(SIDES.into_iter().filter_map(|side| whole(half(ir, input, side))));
        }
    });
    // Every parameter of a block may be split.
    let has_room = |block| limits::has_room_for_params(ir, block, 2 * ir.dfg.num_block_params(block));
    members.retain(|params| params.iter().all(|&param| has_room(ir.def_block(param))));
    if members.is_empty() {
        return Vec::new();
    }
    let web_of =
        members.iter().enumerate().flat_map(|(web, params)| params.iter().map(move |&param| (param, web))).collect();
    let mut scales = Scales { unit, web_of, whole_weights: Map::default() };
    let mut gains = vec![0.0; members.len()];
    for &unpack in unpacks {
        if let Some(Half::Of(param, side)) = source(unpack)
            && let Some(web) = scales.web(param)
        {
            gains[web] += scales.unpack_gain(unpack, side);
        }
    }
    let weighed: Vec<(Web, f64)> =
        members.into_iter().zip(gains).map(|(params, gain)| scales.weigh(params, gain)).collect();
    for (web, _) in weighed.iter().filter(|(_, gain)| *gain <= 0.0) {
        unit.journal.declined(format_args!("{} stays packed: it is used whole more than by halves", web.params[0]));
    }
    weighed.into_iter().filter(|(_, gain)| *gain > 0.0).map(|(web, _)| web).collect()
}

fn is_within_loop(ir: &Ir<'_>, edge: Edge) -> bool {
    ir.loops().innermost(ir[edge].to).is_some_and(|header| ir.loops().contains(header, ir[edge].from))
}

struct Scales<'a, 'u> {
    unit: &'a Unit<'u>,
    web_of: Map<Value, usize>,
    whole_weights: Map<Value, f64>,
}

impl Scales<'_, '_> {
    fn web(&self, value: Value) -> Option<usize> {
        self.web_of.get(&value).copied()
    }

    fn unpack_gain(&self, unpack: Value, side: Side) -> f64 {
        let ir = &self.unit.ir;
        let is_cast = self.unit.ir.uses(unpack).any(|user| ir.opcode(user.inst) == Opcode::Bitcast);
        let saved = if side == Side::High && ir.ty(unpack) == types::I32 { UNPACK_HIGH } else { 0.0 };
        self.unit.ir.heat().block(ir.def_block(unpack)) * (saved + if is_cast { CAST_BONUS } else { 0.0 })
    }

    fn weigh(&mut self, params: Vec<Value>, mut gain: f64) -> (Web, f64) {
        let (ir, frequency) = (&self.unit.ir, self.unit.ir.heat());
        // An `i128` is two registers already, so packing it is free.
        let is_pair = ir.ty(params[0]) == types::I128;
        let work = if is_pair { 0.0 } else { 1.0 };
        let inputs =
            || params.iter().flat_map(|&param| ir.inputs(param)).filter_map(|(edge, input)| Some((edge, input?)));
        let mut constants = SIDES.map(|side| {
            let carried =
                |found: &Half| matches!(*found, Half::Of(other, own) if own == side && self.web(other).is_some());
            let mut halves = inputs().map(|(_, input)| half(ir, input, side)).filter(|found| !carried(found));
            match halves.next()? {
                first @ Half::Constant(bits) if halves.all(|other| other == first) => Some(bits),
                _ => None,
            }
        });
        if constants[1].is_some() {
            constants[0] = None;
        }

        let mut comes_whole = false;
        for (edge, input) in inputs() {
            let is_opaque = matches!(half(ir, input, Side::High), Half::Of(other, _) if self.web(other).is_none());
            let from = ir[edge].from;
            comes_whole |=
                is_opaque && !frequency.is_cold(from) && ir.count(from).is_none() && is_within_loop(ir, edge);
            let weight = frequency.edge(edge);
            let stays_packed = 2.0 * self.whole_weight(input) > weight;
            for side in SIDES.into_iter().filter(|&side| constants[side as usize].is_none()) {
                gain += weight
                    * match half(ir, input, side) {
                        Half::Value(value) => {
                            let bonus = ir.def_by(value, Opcode::Bitcast).map_or(0.0, |_| CAST_BONUS);
                            bonus + if stays_packed { 0.0 } else { work * PACK[side as usize] }
                        }
                        Half::Of(other, Side::High) if self.web(other).is_none() => -work * UNPACK_HIGH,
                        _ => 0.0,
                    };
            }
            gain -= if constants == [None, None] { work * weight * EXTRA_PARAM } else { 0.0 };
        }
        let repack = match constants[1] {
            Some(0) => PACK[0],
            Some(_) => PACK[0] + 1.0,
            None => PACK[0] + PACK[1],
        };
        gain -= params.iter().map(|&param| work * repack * self.whole_weight(param)).sum::<f64>();
        // On a path that brings the word whole and uses it whole, splitting only loses. Nothing says that it is not the usual one.
        let is_used_whole = |&param: &Value| 2.0 * self.whole_weight(param) > frequency.block(ir.def_block(param));
        if comes_whole && !is_pair && params.iter().any(is_used_whole) {
            gain = 0.0;
        }
        (Web { params, constants }, gain)
    }

    /// How often the value is needed in one piece, once the webs are split.
    fn whole_weight(&mut self, value: Value) -> f64 {
        if !self.whole_weights.contains_key(&value) {
            self.whole_weights.insert(value, self.hottest_whole_use(value));
        }
        self.whole_weights[&value]
    }

    fn hottest_whole_use(&self, value: Value) -> f64 {
        let ir = &self.unit.ir;
        let is_by_halves = |user: &Use| match (ir.param_fed_by(*user), ir.results(user.inst)) {
            (Some(param), _) => self.web(param).is_some(),
            (_, &[result, ..]) if ir.ty(result) == ir.ty(value) => {
                let sees_through =
                    SIDES.into_iter().all(|side| !matches!(half(ir, result, side), Half::Of(own, _) if own == result));
                let only_reduced = || self.unit.ir.uses(result).all(|user| ir.opcode(user.inst) == Opcode::Ireduce);
                sees_through || ir.opcode(user.inst) == Opcode::Sshr && only_reduced()
            }
            (_, results) => results.first().is_some_and(|&result| as_unpack(ir, result).is_some()),
        };
        self.unit
            .ir
            .uses(value)
            .filter(|user| !is_by_halves(user))
            .map(|user| ir.frequency_of(user))
            .fold(0.0, f64::max)
    }
}
