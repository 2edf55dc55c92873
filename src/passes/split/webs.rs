//! Finds the parameters that are split together, and weighs the packing saved against the packing added.

use super::halves::{Half, SIDES, Side, as_unpack, half};
use crate::analysis::Map;
use crate::analysis::uses::{Place, Use};
use crate::clif::{Inspect, limits};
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
    let source = |unit: &Unit<'_>, unpack| as_unpack(unit.func, unpack).map(|(wide, side)| half(unit.func, wide, side));
    let mut order = Vec::new();
    let mut links = Map::<Value, Vec<Value>>::default();
    let mut is_free = Map::<Value, bool>::default();
    let mut free_param = |unit: &Unit<'_>, found| match found {
        Half::Of(param, _)
            if *is_free.entry(param).or_insert_with(|| {
                // Every parameter of the block may be split.
                let has_room =
                    |block| limits::has_room_for_params(unit.func, block, unit.func.dfg.num_block_params(block));
                unit.cfg.is_free_param(unit.func, param) && has_room(unit.func.def_block(param))
            }) =>
        {
            Some(param)
        }
        _ => None,
    };
    let mut pending: Vec<Value> =
        unpacks.iter().filter_map(|&unpack| free_param(unit, source(unit, unpack)?)).collect();
    let mut web_of = Map::<Value, Option<usize>>::default();
    while let Some(param) = pending.pop() {
        if web_of.insert(param, None).is_some() {
            continue;
        }
        order.push(param);
        for input in unit.cfg.inputs(unit.func, param).filter_map(|(_, input)| input) {
            for other in SIDES.into_iter().filter_map(|side| free_param(unit, half(unit.func, input, side))) {
                links.entry(param).or_default().push(other);
                links.entry(other).or_default().push(param);
                pending.push(other);
            }
        }
    }
    if order.is_empty() {
        return Vec::new();
    }

    let mut members = Vec::<Vec<Value>>::new();
    for &seed in &order {
        let mut params = Vec::new();
        pending.push(seed);
        while let Some(param) = pending.pop() {
            if let Some(slot @ None) = web_of.get_mut(&param) {
                *slot = Some(members.len());
                params.push(param);
                pending.extend(links.get(&param).into_iter().flatten());
            }
        }
        members.extend((!params.is_empty()).then_some(params));
    }

    unit.need_frequency();
    let scales = Scales { unit, web_of: &web_of };
    let mut gains = vec![0.0; members.len()];
    for &unpack in unpacks {
        if let Some(Half::Of(param, side)) = source(unit, unpack)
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

struct Scales<'a, 'u> {
    unit: &'a Unit<'u>,
    web_of: &'a Map<Value, Option<usize>>,
}

impl Scales<'_, '_> {
    fn web(&self, value: Value) -> Option<usize> {
        self.web_of.get(&value).copied().flatten()
    }

    fn weight(&self, user: Use) -> f64 {
        match user.place {
            Place::Argument(edge, _) => self.unit.frequency.edge(edge),
            _ => self.unit.frequency.block(self.unit.func.block_of(user.inst)),
        }
    }

    fn unpack_gain(&self, unpack: Value, side: Side) -> f64 {
        let func = &*self.unit.func;
        let is_cast = self.unit.uses.of(unpack).any(|user| func.opcode(user.inst) == Opcode::Bitcast);
        let saved = if side == Side::High && func.ty(unpack) == types::I32 { UNPACK_HIGH } else { 0.0 };
        self.unit.frequency.block(func.def_block(unpack)) * (saved + if is_cast { CAST_BONUS } else { 0.0 })
    }

    fn weigh(&self, params: Vec<Value>, mut gain: f64) -> (Web, f64) {
        let Unit { func, cfg, frequency, .. } = self.unit;
        // An `i128` is two registers already, so packing it is free.
        let is_pair = func.ty(params[0]) == types::I128;
        let work = if is_pair { 0.0 } else { 1.0 };
        let inputs = || {
            params.iter().flat_map(|&param| cfg.inputs(func, param)).filter_map(|(edge, input)| Some((edge, input?)))
        };
        let mut constants = SIDES.map(|side| {
            let carried =
                |found: &Half| matches!(*found, Half::Of(other, own) if own == side && self.web(other).is_some());
            let mut halves = inputs().map(|(_, input)| half(func, input, side)).filter(|found| !carried(found));
            match halves.next()? {
                first @ Half::Constant(bits) if halves.all(|other| other == first) => Some(bits),
                _ => None,
            }
        });
        constants[0] = constants[0].filter(|_| constants[1].is_none());

        let mut whole_weights = Map::default();
        for (edge, input) in inputs() {
            let weight = frequency.edge(edge);
            let stays_packed = 2.0 * *whole_weights.entry(input).or_insert_with(|| self.whole_weight(input)) > weight;
            for side in SIDES.into_iter().filter(|&side| constants[side as usize].is_none()) {
                gain += weight
                    * match half(func, input, side) {
                        Half::Value(value) => {
                            let bonus = func.def_by(value, Opcode::Bitcast).map_or(0.0, |_| CAST_BONUS);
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
        (Web { params, constants }, gain)
    }

    /// How often the value is needed in one piece, once the webs are split.
    fn whole_weight(&self, value: Value) -> f64 {
        let func = &*self.unit.func;
        let is_by_halves = |user: &Use| match (user.param(func, self.unit.cfg), func.dfg.inst_results(user.inst)) {
            (Some(param), _) => self.web(param).is_some(),
            (_, &[result, ..]) if func.ty(result) == func.ty(value) => {
                let sees_through = SIDES
                    .into_iter()
                    .all(|side| !matches!(half(func, result, side), Half::Of(own, _) if own == result));
                let only_reduced = || self.unit.uses.of(result).all(|user| func.opcode(user.inst) == Opcode::Ireduce);
                sees_through || func.opcode(user.inst) == Opcode::Sshr && only_reduced()
            }
            (_, results) => results.first().is_some_and(|&result| as_unpack(func, result).is_some()),
        };
        self.unit.uses.of(value).filter(|user| !is_by_halves(user)).map(|user| self.weight(user)).fold(0.0, f64::max)
    }
}
