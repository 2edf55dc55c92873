//! Which bytes of each vector anybody reads.
//!
//! Changing all the unread bytes at once must leave all the read ones alone. So a byte that frees another, such
//! as a zero under `band`, is itself read, and arithmetic reads whole lanes.

use super::provenance::Provenance;
use crate::eval::route::{Route, Step};
use crate::eval::{Shape, shape};
use crate::host::{Inspect, is_v128};
use crate::ir::Ir;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Inst, Opcode, Type, Value};

/// A bit for each byte.
pub(crate) const ALL: u16 = u16::MAX;

#[derive(Clone, Copy, Default)]
struct Entry {
    bytes: u16,
    /// Those, and the ones that float arithmetic computes with though nobody reads the outcome.
    computed: u16,
    queued: bool,
    /// Whether the value is one of the readers that the analysis follows.
    followed: bool,
    /// How many of its uses are by those readers.
    followed_uses: u32,
}

pub(crate) struct Demand {
    entries: SecondaryMap<Value, Entry>,
    queue: Vec<Value>,
}

impl Demand {
    /// `readers` are the vector parameters, the results that are vectors and the extracted lanes, in reverse
    /// postorder. A value with any other use is read whole.
    pub fn new(ir: &Ir<'_>, provenance: &Provenance, readers: Vec<Value>) -> Self {
        let mut demand = Self { entries: SecondaryMap::with_capacity(ir.dfg.num_values()), queue: readers };
        for &reader in &demand.queue {
            let entry = &mut demand.entries[reader];
            (entry.queued, entry.followed) = (true, true);
            let mut note = |input: Value| demand.entries[input].followed_uses += 1;
            match ir.def(reader) {
                Some(inst) => ir.args(inst).for_each(note),
                None => ir.inputs(reader).filter_map(|(_, input)| input).for_each(&mut note),
            }
        }
        for &reader in &demand.queue {
            let entry = &mut demand.entries[reader];
            if entry.followed_uses != ir.use_count(reader) || !is_v128(ir.ty(reader)) {
                (entry.bytes, entry.computed) = (ALL, ALL);
            }
        }
        while let Some(reader) = demand.queue.pop() {
            demand.entries[reader].queued = false;
            let Entry { bytes, computed, .. } = demand.entries[reader];
            let Some(inst) = ir.def(reader) else {
                for input in ir.inputs(reader).filter_map(|(_, input)| input) {
                    demand.raise(input, bytes, computed);
                }
                continue;
            };
            let route = provenance.route(ir, inst);
            let read = operand_demand(ir, inst, bytes, route);
            let kept = match computed {
                _ if is_float_arithmetic(ir.opcode(inst)) => [ALL; 3],
                _ if computed == bytes => read,
                _ => operand_demand(ir, inst, computed, route),
            };
            for (index, arg) in ir.args(inst).enumerate() {
                demand.raise(arg, *read.get(index).unwrap_or(&ALL), *kept.get(index).unwrap_or(&ALL));
            }
        }
        demand
    }

    fn raise(&mut self, value: Value, bytes: u16, computed: u16) {
        let entry = &mut self.entries[value];
        if entry.followed && (bytes & !entry.bytes != 0 || computed & !entry.computed != 0) {
            entry.bytes |= bytes;
            entry.computed |= computed;
            if !std::mem::replace(&mut entry.queued, true) {
                self.queue.push(value);
            }
        }
    }

    /// The bytes that decide a result.
    pub fn of(&self, value: Value) -> u16 {
        let entry = self.entries[value];
        if entry.followed { entry.bytes } else { ALL }
    }

    /// The bytes that must keep their values.
    pub fn kept(&self, value: Value) -> u16 {
        let entry = self.entries[value];
        if entry.followed { entry.computed } else { ALL }
    }
}

/// Whether a subnormal in any lane, read or not, can make the operation take a hundred cycles.
pub(crate) fn is_float_arithmetic(opcode: Opcode) -> bool {
    use Opcode::*;
    matches!(opcode, Fadd | Fsub | Fmul | Fdiv | Fma | Sqrt | Fmin | Fmax | Fvdemote)
}

/// The bytes of each vector operand that decide these bytes of the result.
pub(crate) fn operand_demand(ir: &impl Inspect, inst: Inst, bytes: u16, route: Option<Route>) -> [u16; 3] {
    if let Some(Route { steps, steering }) = route {
        let mut read = [0, 1, 2].map(|operand| if steering >> operand & 1 == 1 { bytes } else { 0 });
        for (index, step) in steps.into_iter().enumerate() {
            if let Step::Copy { operand, byte } = step {
                read[usize::from(operand)] |= (bytes >> index & 1) << byte;
            }
        }
        return read;
    }
    let ty = ir.ty(ir.result(inst));
    [match ir.opcode(inst) {
        Opcode::Bitcast if ir.cast_operand(inst).is_some() => bytes,
        Opcode::SwidenLow | Opcode::FvpromoteLow => 0x00ff,
        Opcode::SwidenHigh => 0xff00,
        _ if is_v128(ty) => lane_width(ir, inst).map_or(ALL, |width| whole_lanes(bytes, width)),
        _ => ALL,
    }; 3]
}

/// The size in bytes of the lanes that a pure vector instruction computes independently.
pub(crate) fn lane_width(ir: &impl Inspect, inst: Inst) -> Option<usize> {
    let opcode = ir.opcode(inst);
    let width = |ty: Type| ty.lane_bits() as usize / 8;
    match shape(opcode)? {
        _ if opcode.can_trap() => None,
        Shape::Bitwise => Some(1),
        Shape::SteeredMove if matches!(opcode, Opcode::Swizzle | Opcode::X86Pshufb) => None,
        Shape::LaneWise | Shape::SteeredMove => {
            Some(width(ir.ty(ir.result(inst)))).filter(|&own| own == width(ir.ty(ir.arg(inst, 0))))
        }
        _ => None,
    }
}

/// The bytes of lane `index`.
pub(crate) fn lane_bytes(width: usize, index: usize) -> u16 {
    (((1u32 << width) - 1) << (index * width)) as u16
}

pub(crate) fn whole_lanes(bytes: u16, width: usize) -> u16 {
    (0..16 / width)
        .map(|index| lane_bytes(width, index))
        .filter(|lane| lane & bytes != 0)
        .fold(0, |all, lane| all | lane)
}
