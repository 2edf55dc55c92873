//! CLIF's opcodes as SMT-LIB terms.

use cranelift_codegen::ir::Opcode::{self, *};
use cranelift_codegen::ir::Type;
use cranelift_codegen::ir::condcodes::FloatCC;

pub(super) fn number(bits: u32, value: u128) -> String {
    format!("(_ bv{value} {bits})")
}

/// The float with these bits. SMT-LIB has one NaN, so equal floats may differ in a NaN's sign and payload.
pub(super) fn float(bits: u32, term: &str) -> String {
    format!("((_ to_fp {}) {term})", if bits == 32 { "8 24" } else { "11 53" })
}

pub(super) fn part(term: &str, bits: u32, index: u32) -> String {
    format!("((_ extract {} {}) {term})", bits * (index + 1) - 1, bits * index)
}

/// Lane 0 first.
fn join(lanes: impl Iterator<Item = String>) -> String {
    lanes.reduce(|low, high| format!("(concat {high} {low})")).unwrap()
}

/// Clamps a signed term of `wide` bits to the range of `bits` bits.
fn saturate(term: &str, wide: u32, bits: u32, signed: bool) -> String {
    let most = (1u128 << (bits - u32::from(signed))) - 1;
    let (low, high) = (format!("(bvneg {})", number(wide, if signed { most + 1 } else { 0 })), number(wide, most));
    part(&format!("(let ((t {term})) (ite (bvslt t {low}) {low} (ite (bvsgt t {high}) {high} t)))"), bits, 0)
}

/// One lane. Float opcodes take bits and give a float. Unary opcodes ignore `b`.
pub(super) fn lane(opcode: Opcode, bits: u32, a: &str, b: &str) -> Option<String> {
    let plain = |name| format!("({name} {a} {b})");
    let choose = |test| format!("(ite ({test} {a} {b}) {a} {b})");
    let saturating = |name, signed| {
        let extend = if signed { "(_ sign_extend 2)" } else { "(_ zero_extend 2)" };
        saturate(&format!("({name} ({extend} {a}) ({extend} {b}))"), bits + 2, bits, signed)
    };
    let amount = format!("(bvand {b} {})", number(bits, u128::from(bits) - 1));
    let back = format!("(bvsub {} {amount})", number(bits, bits.into()));
    let rounded = |name| format!("({name} RNE {} {})", float(bits, a), float(bits, b));
    Some(match opcode {
        Iadd => plain("bvadd"),
        Isub => plain("bvsub"),
        Imul => plain("bvmul"),
        Band => plain("bvand"),
        Bor => plain("bvor"),
        Bxor => plain("bvxor"),
        Bnot => format!("(bvnot {a})"),
        Ineg => format!("(bvneg {a})"),
        Umin => choose("bvult"),
        Umax => choose("bvugt"),
        Smin => choose("bvslt"),
        Smax => choose("bvsgt"),
        UaddSat => saturating("bvadd", false),
        SaddSat => saturating("bvadd", true),
        UsubSat => saturating("bvsub", false),
        SsubSat => saturating("bvsub", true),
        Ishl => format!("(bvshl {a} {amount})"),
        Ushr => format!("(bvlshr {a} {amount})"),
        Sshr => format!("(bvashr {a} {amount})"),
        Rotl => format!("(bvor (bvshl {a} {amount}) (bvlshr {a} {back}))"),
        Rotr => format!("(bvor (bvlshr {a} {amount}) (bvshl {a} {back}))"),
        Fadd => rounded("fp.add"),
        Fsub => rounded("fp.sub"),
        Fmul => rounded("fp.mul"),
        Fdiv => rounded("fp.div"),
        Fneg => format!("(fp.neg {})", float(bits, a)),
        Fabs => format!("(fp.abs {})", float(bits, a)),
        _ => return None,
    })
}

pub(super) fn compare(condition: FloatCC, bits: u32, a: &str, b: &str) -> String {
    let (a, b) = (float(bits, a), float(bits, b));
    let name = condition.to_string();
    let unordered = format!("(or (fp.isNaN {a}) (fp.isNaN {b}))");
    let ordered = match name.trim_start_matches('u') {
        "lt" => "fp.lt",
        "gt" => "fp.gt",
        "le" => "fp.leq",
        "ge" => "fp.geq",
        other => panic!("no semantics for `{other}`"),
    };
    format!("(or {} ({ordered} {a} {b}))", if name.starts_with('u') { &unordered } else { "false" })
}

/// A whole instruction on 128-bit terms, with scalars in the low bits. `ty` is the type of its vector operand, or
/// else of its result.
pub(super) fn vector(opcode: Opcode, ty: Type, immediate: u128, [a, b, c]: [&str; 3]) -> Option<String> {
    let (bits, count, at) = (ty.lane_bits(), ty.lane_count(), immediate as u32);
    let widened = |term: String| format!("((_ zero_extend {}) {term})", 128 - bits);
    let lookup = |table: &str, size: u32, index: &str| {
        part(&format!("(bvlshr {table} (bvmul ((_ zero_extend {}) {index}) {}))", size - 8, number(size, 8)), 8, 0)
    };
    let widen =
        |how, start| join((0..count / 2).map(|index| format!("((_ {how} {bits}) {})", part(a, bits, start + index))));
    let narrow = |how, signed| {
        let lanes = [a, b].into_iter().flat_map(|term| (0..count).map(move |index| part(term, bits, index)));
        join(lanes.map(|lane| saturate(&format!("((_ {how} 1) {lane})"), bits + 1, bits / 2, signed)))
    };
    Some(match opcode {
        Bitcast => a.to_owned(),
        Splat => join((0..count).map(|_| part(a, bits, 0))),
        ScalarToVector => widened(part(a, bits, 0)),
        Extractlane => widened(part(a, bits, at)),
        Insertlane => join((0..count).map(|index| if index == at { part(b, bits, 0) } else { part(a, bits, index) })),
        Shuffle => {
            join((0..16).map(|byte| lookup(&format!("(concat {b} {a})"), 256, &part(&number(128, immediate), 8, byte))))
        }
        Swizzle => join((0..16).map(|byte| lookup(a, 128, &part(b, 8, byte)))),
        X86Pshufb => join((0..16).map(|byte| lookup(a, 128, &format!("(bvand #x8f {})", part(b, 8, byte))))),
        Bitselect => format!("(bvor (bvand {a} {b}) (bvand (bvnot {a}) {c}))"),
        UwidenLow => widen("zero_extend", 0),
        UwidenHigh => widen("zero_extend", count / 2),
        SwidenLow => widen("sign_extend", 0),
        SwidenHigh => widen("sign_extend", count / 2),
        Snarrow => narrow("sign_extend", true),
        Unarrow => narrow("sign_extend", false),
        Uunarrow => narrow("zero_extend", false),
        _ => {
            let is_shift = matches!(opcode, Ishl | Ushr | Sshr | Rotl | Rotr);
            let lanes = (0..count).map(|index| {
                lane(opcode, bits, &part(a, bits, index), &part(b, bits, if is_shift { 0 } else { index }))
            });
            join(lanes.collect::<Option<Vec<_>>>()?.into_iter())
        }
    })
}
