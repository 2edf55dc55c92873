//! The transfer functions of known bits and ranges, forward and backward.
//!
//! The facts about the operands are sampled. For each sample, the claim covers every value that those facts allow.

use super::Claims;
use super::semantics::{float, number, part};
use crate::eval::range::Range;
use crate::eval::{Fact, Known, Operation};
use crate::host::{Inspect, ones};
use cranelift_codegen::ir::Type;
use cranelift_codegen::ir::types::{F32, F64, I8, I16, I32, I64};
use fastrand::Rng;

const SAMPLES: usize = 40;

/// An instruction on `v0` and `v1`, with its results as terms in `a` and `b`.
struct Row {
    text: String,
    ty: Type,
    results: Vec<String>,
}

fn flag(condition: &str) -> String {
    format!("(ite {condition} #x01 #x00)")
}

fn rows(ty: Type) -> Vec<Row> {
    let (bits, mut rows) = (ty.bits(), Vec::new());
    let mut add = |text: String, results: Vec<String>| rows.push(Row { text, ty, results });
    let (amount, zero) = (format!("(bvurem b {})", number(bits, bits.into())), number(bits, 0));
    let mut binary = vec![("iadd", "bvadd"), ("isub", "bvsub"), ("band", "bvand"), ("bor", "bvor"), ("bxor", "bvxor")];
    let mut checked = vec![("add", "bvadd"), ("sub", "bvsub")];
    // z3 is too slow at wide products.
    if bits <= 8 {
        binary.extend([
            ("imul", "bvmul"),
            ("udiv", "bvudiv"),
            ("urem", "bvurem"),
            ("sdiv", "bvsdiv"),
            ("srem", "bvsrem"),
        ]);
        checked.push(("mul", "bvmul"));
    }
    for (name, term) in binary {
        add(format!("v2 = {name} v0, v1"), vec![format!("({term} a b)")]);
    }
    for (name, term) in [("ishl", "bvshl"), ("ushr", "bvlshr"), ("sshr", "bvashr")] {
        add(format!("v2 = {name} v0, v1"), vec![format!("({term} a {amount})")]);
    }
    for (name, test) in [("umin", "bvult"), ("umax", "bvugt"), ("smin", "bvslt"), ("smax", "bvsgt")] {
        add(format!("v2 = {name} v0, v1"), vec![format!("(ite ({test} a b) a b)")]);
    }
    for name in ["ult", "ule", "ugt", "uge", "slt", "sle", "sgt", "sge"] {
        add(format!("v2 = icmp {name} v0, v1"), vec![flag(&format!("(bv{name} a b)"))]);
    }
    add("v2 = icmp eq v0, v1".into(), vec![flag("(= a b)")]);
    add("v2 = icmp ne v0, v1".into(), vec![flag("(distinct a b)")]);
    add("v2 = bnot v0".into(), vec!["(bvnot a)".into()]);
    add("v2 = ineg v0".into(), vec!["(bvneg a)".into()]);
    add("v2 = iabs v0".into(), vec![format!("(ite (bvslt a {zero}) (bvneg a) a)")]);
    add("v2 = select v0, v0, v1".into(), vec![format!("(ite (= a {zero}) b a)")]);
    let population: String =
        (0..bits).map(|bit| format!(" ((_ zero_extend {}) ((_ extract {bit} {bit}) a))", bits - 1)).collect();
    add("v2 = popcnt v0".into(), vec![format!("(bvadd{population})")]);
    for (name, order) in [("clz", true), ("ctz", false)] {
        let count = (0..bits).rev().fold(number(bits, bits.into()), |later, zeros| {
            let bit = if order { bits - 1 - zeros } else { zeros };
            format!("(ite (= ((_ extract {bit} {bit}) a) #b1) {} {later})", number(bits, zeros.into()))
        });
        add(format!("v2 = {name} v0"), vec![count]);
    }
    for (sign, kind) in [("u", "zero"), ("s", "sign")] {
        let wide = |term: &str| format!("((_ {kind}_extend {bits}) {term})");
        for (name, term) in &checked {
            let result = format!("({term} a b)");
            let differs = format!("(distinct {} ({term} {} {}))", wide(&result), wide("a"), wide("b"));
            add(format!("v2, v3 = {sign}{name}_overflow v0, v1"), vec![result, flag(&differs)]);
        }
        add(format!("v2 = {sign}extend.i{} v0", 2 * bits), vec![wide("a")]);
    }
    if bits > 8 {
        add(format!("v2 = ireduce.i{} v0", bits / 2), vec![format!("((_ extract {} 0) a)", bits / 2 - 1)]);
    }
    rows
}

fn float_rows(ty: Type) -> Vec<Row> {
    let (a, b, sign) = (float(ty.bits(), "a"), float(ty.bits(), "b"), number(ty.bits(), 1 << (ty.bits() - 1)));
    let rows = [
        ("v2 = fneg v0", format!("(bvxor a {sign})")),
        ("v2 = fabs v0", format!("(bvand a (bvnot {sign}))")),
        ("v2 = fcopysign v0, v1", format!("(bvor (bvand a (bvnot {sign})) (bvand b {sign}))")),
        ("v2 = fcmp uno v0, v1", flag(&format!("(or (fp.isNaN {a}) (fp.isNaN {b}))"))),
        ("v2 = fcmp lt v0, v1", flag(&format!("(fp.lt {a} {b})"))),
        ("v2 = fcmp ne v0, v1", flag(&format!("(not (fp.eq {a} {b}))"))),
    ];
    rows.map(|(text, result)| Row { text: text.into(), ty, results: vec![result] }).into()
}

fn sample(random: &mut Rng, ty: Type) -> Fact {
    let all = ones(ty.bits());
    let mut word = || match random.u8(..4) {
        0 => random.u128(..10),
        1 => (1u128 << random.u32(..ty.bits())).wrapping_add_signed(random.i128(-2..3)) & all,
        2 => all << random.u32(..ty.bits()) & all,
        _ => random.u128(..) & all,
    };
    let [a, b, c, d] = [(); 4].map(|()| word());
    let between = |a: u128, b: u128| Range::between(a.min(b) as u64, a.max(b) as u64);
    match random.u8(..7) {
        0 | 1 => Fact::exactly(ty, a),
        2 => Fact::of_bits(ty, Known::new(a, b)),
        3 if ty.is_float() => Fact::floats(ty, random.bool()),
        3 => Fact::of_range(ty, &between(a, b).union(&between(c, d))),
        4 => Fact::new(ty, Known::new(a, b), &between(c, d)).unwrap_or(Fact::nothing(ty)),
        _ => Fact::of_range(ty, &between(a, b)),
    }
}

fn allows(fact: &Fact, term: &str) -> String {
    let bits = fact.ty.bits();
    let known = format!(
        "(= (bvand {term} {}) {})",
        number(bits, !fact.known.unknown & ones(bits)),
        number(bits, fact.known.bits)
    );
    if bits > 64 {
        return known;
    }
    let within = fact.range.intervals().iter().map(|interval| {
        format!(
            " (and (bvuge {term} {}) (bvule {term} {}))",
            number(bits, interval.low.into()),
            number(bits, interval.high.into())
        )
    });
    format!("(and {known} (or false{}))", within.collect::<String>())
}

/// One formula for all the samples of a row.
fn claim(row: &Row, random: &mut Rng) -> String {
    let Row { text, ty, results } = row;
    let source = format!("function %row({ty}, {ty}) {{\nblock0(v0: {ty}, v1: {ty}):\n{text}\nreturn\n}}");
    let func = cranelift_reader::parse_functions(&source).unwrap().remove(0);
    let inst = func.first_inst(func.layout.entry_block().unwrap());
    let operation = Operation::of(&func, inst).unwrap();
    // What traps has no result.
    let is_defined = if text.contains("div") || text.contains("rem") { "(distinct b #x00)" } else { "true" };
    let mut all = String::new();
    for _ in 0..SAMPLES {
        let facts = [(); 2].map(|()| sample(random, *ty));
        let members = [allows(&facts[0], "a"), allows(&facts[1], "b")];
        let args: Vec<Fact> = func.args(inst).map(|arg| facts[arg.as_u32() as usize]).collect();
        let mut conclusion = allows(&operation.transfer(&args), &results[0]);
        if let Some(second) = results.get(1) {
            conclusion += &allows(&operation.transfer_second(&args), second);
        }
        all += &format!("(=> (and {is_defined} {} {}) (and true {conclusion}))", members[0], members[1]);
        let outcome =
            if text.contains("cmp") { Fact::boolean(Some(random.bool())) } else { sample(random, operation.ty) };
        let refinable = if args.len() < 3 && results.len() == 1 { args.len() } else { 0 };
        for index in 0..refinable {
            if let Some(refined) = operation.refine(&outcome, index, &facts[1 - index]) {
                let (given, operand) = (allows(&outcome, &results[0]), ["a", "b"][index]);
                all += &format!("(=> (and {given} {}) {})", members[1 - index], allows(&refined, operand));
            }
        }
    }
    format!("(and {all})")
}

#[test]
#[ignore = "needs z3"]
fn transfers_and_refinements() {
    let (mut claims, mut random) = (Claims::default(), Rng::with_seed(1));
    for row in [I8, I16, I32, I64].into_iter().flat_map(rows).chain([F32, F64].into_iter().flat_map(float_rows)) {
        claims.add(format!("{} on {}", row.text, row.ty), row.ty.bits(), &["a", "b"], &claim(&row, &mut random));
    }
    claims.prove();
}

#[test]
#[ignore = "needs z3"]
fn joins_meets_and_widenings() {
    let (mut claims, mut random) = (Claims::default(), Rng::with_seed(2));
    for ty in [I8, I32, I64] {
        let mut all = String::new();
        for _ in 0..4 * SAMPLES {
            let [x, y] = [(); 2].map(|()| sample(&mut random, ty));
            let (in_x, in_y) = (allows(&x, "a"), allows(&y, "a"));
            all += &format!("(=> (or {in_x} {in_y}) (and {} {}))", allows(&x.join(&y), "a"), allows(&x.widen(&y), "a"));
            all +=
                &format!("(=> (and {in_x} {in_y}) {})", x.meet(&y).map_or("false".into(), |both| allows(&both, "a")));
        }
        claims.add(format!("the lattice of {ty}"), ty.bits(), &["a"], &format!("(and {all})"));
    }
    claims.prove();
}

#[test]
#[ignore = "needs z3"]
fn converted_integers() {
    let mut claims = Claims::default();
    for (ty, format) in [(F32, "8 24"), (F64, "11 53")] {
        for (opcode, convert) in [("fcvt_from_sint", "to_fp"), ("fcvt_from_uint", "to_fp_unsigned")] {
            let source = format!("function %f(i64) {{\nblock0(v0: i64):\nv1 = {opcode}.{ty} v0\nreturn\n}}");
            let func = cranelift_reader::parse_functions(&source).unwrap().remove(0);
            let operation = Operation::of(&func, func.first_inst(func.layout.entry_block().unwrap())).unwrap();
            let (fact, bits) = (operation.transfer(&[Fact::nothing(I64)]), part("b", ty.bits(), 0));
            let is_result = format!("(= {} ((_ {convert} {format}) RNE a))", float(ty.bits(), &bits));
            claims.add(
                format!("{opcode}.{ty}"),
                64,
                &["a", "b"],
                &format!("(=> {is_result} {})", allows(&fact, &bits)),
            );
        }
    }
    claims.prove();
}
