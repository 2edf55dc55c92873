//! The transfer functions of provenance and demand.

use super::Claims;
use super::semantics::{number, part, vector};
use crate::analysis::demand::operand_demand;
use crate::eval::route::{Route, Step, narrow_undoes, route};
use crate::eval::{Known, Operation, byte_mask};
use crate::host::Inspect;
use cranelift_codegen::ir::types::{I8X16, I16X8, I32X4, I64X2};
use cranelift_codegen::ir::{Opcode, Type};
use std::array::from_fn;

const TYPES: [Type; 4] = [I8X16, I16X8, I32X4, I64X2];
const UNKNOWN: Known = Known { bits: 0, unknown: u128::MAX };

/// An instruction on `v0`, `v1` and `v2`, which are vectors, or on the scalar `v3`, and what is known of its operands.
struct Case(Type, String, [Known; 3]);

fn bytes(byte: impl Fn(usize) -> usize) -> u128 {
    u128::from_le_bytes(from_fn(|index| byte(index) as u8))
}

/// Bytes are routed one by one, so masks that put every index at every position cover all masks.
fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    let mut add = |ty, text: &str, known| cases.push(Case(ty, text.to_owned(), known));
    let second = |bits| [UNKNOWN, Known::exactly(bits), UNKNOWN];
    for start in 0..32 {
        add(I8X16, &format!("shuffle v0, v1, {:#034x}", bytes(|index| (start + 3 * index) % 32)), [UNKNOWN; 3]);
    }
    for (start, opcode) in (0..256).flat_map(|start| [(start, "swizzle"), (start, "x86_pshufb")]) {
        add(I8X16, &format!("{opcode} v0, v1"), second(bytes(|index| start + 17 * index)));
    }
    for (start, opcode) in (0..16).flat_map(|start| ["band", "bor", "bxor"].map(|opcode| (start, opcode))) {
        // Each pair of bytes that are zero, all ones, something else, or unknown, among bytes that let it through.
        let identity = if opcode == "band" { 0xff } else { 0 };
        for pair in 0..16 {
            let known = |kind: usize, others_known: bool| {
                let unknown = bytes(|index| 0xff * usize::from(if index == start { kind == 3 } else { !others_known }));
                Known::new(bytes(|index| if index == start { [0, 0xff, 0x5a, 0][kind] } else { identity }), unknown)
            };
            add(
                I8X16,
                &format!("{opcode} v0, v1"),
                [known(pair % 4, start % 2 == 0), known(pair / 4, start % 2 == 1), UNKNOWN],
            );
        }
    }
    for chosen in [0x5a5a, 0xa5a5] {
        add(I8X16, "bitselect v0, v1, v2", [Known::exactly(byte_mask(chosen)), UNKNOWN, UNKNOWN]);
    }
    for ty in TYPES {
        for lane in 0..ty.lane_count() {
            add(ty, &format!("extractlane v0, {lane}"), [UNKNOWN; 3]);
            add(ty, &format!("insertlane v0, v3, {lane}"), [UNKNOWN; 3]);
        }
        for (amount, opcode) in (0..2 * ty.lane_bits())
            .step_by(4)
            .flat_map(|amount| ["ishl", "ushr", "sshr", "rotl", "rotr"].map(|opcode| (amount, opcode)))
        {
            add(ty, &format!("{opcode} v0, v3"), second(amount.into()));
        }
        if ty != I64X2 {
            for text in ["uwiden_low v0", "uwiden_high v0", "swiden_low v0", "swiden_high v0"] {
                add(ty, text, [UNKNOWN; 3]);
            }
        }
        let others =
            ["bitcast.i8x16 little v0", "iadd v0, v1", "smin v0, v1", "band v0, v1", "bnot v0", "bitselect v0, v1, v2"];
        for text in others {
            add(ty, text, [UNKNOWN; 3]);
        }
        ["splat", "scalar_to_vector"].iter().for_each(|opcode| add(ty, &format!("{opcode}.{ty} v3"), [UNKNOWN; 3]));
    }
    cases
}

#[test]
#[ignore = "needs z3"]
fn provenance_and_demand() {
    const NAMES: [[&str; 3]; 2] = [["a", "b", "c"], ["x", "y", "z"]];
    let mut claims = Claims::default();
    for Case(ty, text, known) in cases() {
        let params = format!("v0: {ty}, v1: {ty}, v2: {ty}, v3: {}", ty.lane_type());
        let source = format!("function %f() {{\nblock0({params}):\nv4 = {text}\nreturn\n}}");
        let func = cranelift_reader::parse_functions(&source).unwrap().remove(0);
        let inst = func.first_inst(func.layout.entry_block().unwrap());
        let operation = Operation::of(&func, inst).unwrap();
        let [result, other] = NAMES.map(|names| vector(operation.opcode, ty, operation.immediate, names).unwrap());
        let masked = |term: &str, mask: u128| format!("(bvand {term} {})", number(128, mask));
        let given: String = (0..3)
            .map(|index| {
                format!("(= {} {})", masked(NAMES[0][index], !known[index].unknown), number(128, known[index].bits))
            })
            .collect();
        let (name, size) = (format!("{text} on {ty} with {known:x?}"), operation.ty.bytes());

        if let Some(Route { steps, .. }) = route(&operation, known) {
            let equal = (0..size).zip(steps).map(|(index, step)| match step {
                Step::Copy { operand, byte } => {
                    format!("(= {} {})", part("r", 8, index), part(NAMES[0][usize::from(operand)], 8, byte.into()))
                }
                Step::Constant(byte) => format!("(= {} {})", part("r", 8, index), number(8, byte.into())),
            });
            let formula = format!("(let ((r {result})) (=> (and {given}) (and {})))", equal.collect::<String>());
            claims.add(format!("provenance of {name}"), 128, &NAMES[0], &formula);
        }
        // Operands that agree on the bytes that are read give the same byte. Scalars are always read whole.
        let each_byte = (0..size).map(|index| {
            let read = operand_demand(&func, inst, 1 << index, route(&operation, known));
            let agree = func.args(inst).zip(read).enumerate().map(|(operand, (arg, bytes))| {
                let mask = if func.ty(arg).is_vector() { byte_mask(bytes) } else { u128::MAX };
                format!("(= {} {})", masked(NAMES[0][operand], mask), masked(NAMES[1][operand], mask))
            });
            format!("(=> (and {}) (= {} {}))", agree.collect::<String>(), part("r", 8, index), part("s", 8, index))
        });
        let formula =
            format!("(let ((r {result}) (s {other})) (=> (and {given}) (and {})))", each_byte.collect::<String>());
        claims.add(format!("demand of {name}"), 128, NAMES.as_flattened(), &formula);
    }
    claims.prove();
}

#[test]
#[ignore = "needs z3"]
fn narrowing_undoes_widening() {
    let mut claims = Claims::default();
    let pairs = Opcode::all().iter().flat_map(|&narrow| Opcode::all().iter().map(move |&widen| (narrow, widen)));
    for (narrow, widen, start) in
        pairs.filter_map(|(narrow, widen)| Some((narrow, widen, narrow_undoes(narrow, widen)?)))
    {
        for types in TYPES.windows(2) {
            let [low, high] = ["a", "b"].map(|term| vector(widen, types[0], 0, [term; 3]).unwrap());
            let narrowed = vector(narrow, types[1], 0, [&low, &high, ""]).unwrap();
            let [low, high] = ["a", "b"].map(|term| part(term, 64, u32::from(start) / 8));
            claims.add(
                format!("{narrow} of {widen}.{}", types[0]),
                128,
                &["a", "b"],
                &format!("(= {narrowed} (concat {high} {low}))"),
            );
        }
    }
    claims.prove();
}
