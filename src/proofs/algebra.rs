//! The laws, the restatements and the respellings.

use super::Claims;
use super::semantics::{self, compare, float, number};
use crate::eval::algebra::{
    COPYSIGN_MASKS, Element, NewConstant, OnItself, RESTATEMENTS, SIGN_MASKS, as_less_than, chain, law,
};
use cranelift_codegen::ir::condcodes::FloatCC;
use cranelift_codegen::ir::types::{F32, F64, I8, I16, I32, I64};
use cranelift_codegen::ir::{Opcode, Type};

fn is_float(opcode: Opcode) -> bool {
    opcode.to_string().starts_with('f')
}

fn lane_types(opcode: Opcode) -> &'static [Type] {
    if is_float(opcode) { &[F32, F64] } else { &[I8, I16, I32, I64] }
}

fn apply(opcode: Opcode, ty: Type, a: &str, b: &str) -> String {
    semantics::lane(opcode, ty.bits(), a, b).unwrap_or_else(|| panic!("`{opcode}` has a law but no semantics"))
}

fn element(element: Element, ty: Type) -> String {
    number(ty.bits(), element.bits(ty))
}

#[test]
#[ignore = "needs z3"]
fn identities_absorbers_and_chains() {
    let mut claims = Claims::default();
    for (opcode, law) in Opcode::all().iter().filter_map(|&opcode| Some((opcode, law(opcode)?))) {
        for &ty in lane_types(opcode) {
            let op = |a: &str, b: &str| apply(opcode, ty, a, b);
            let mut claim = |name: &str, left: String, right: &str| {
                claims.add(
                    format!("{opcode}.{ty} {name}"),
                    ty.bits(),
                    &["x", "a", "b"],
                    &format!("(= {left} {right})"),
                );
            };
            claim(
                "identity",
                op("x", &element(law.identity, ty)),
                &if law.float { float(ty.bits(), "x") } else { "x".to_owned() },
            );
            if let Some(absorber) = law.absorber.map(|absorber| element(absorber, ty)) {
                claim("absorber on the right", op("x", &absorber), &absorber);
                claim("absorber on the left", op(&absorber, "x"), &absorber);
            }
            // IEEE 754 defines addition and multiplication symmetrically, which z3 takes too long to find out.
            if law.commutes && !law.float {
                claim("commutes", op("x", "a"), &op("a", "x"));
            }
            match law.on_itself {
                Some(OnItself::Zero) => claim("on itself", op("x", "x"), &number(ty.bits(), 0)),
                Some(OnItself::Itself) => claim("on itself", op("x", "x"), "x"),
                None => {}
            }
            for (outer, join) in Opcode::all().iter().filter_map(|&outer| Some((outer, chain(opcode, outer)?))) {
                claim(
                    &format!("then {outer}"),
                    apply(outer, ty, &op("x", "a"), "b"),
                    &op("x", &apply(join, ty, "a", "b")),
                );
            }
        }
    }
    claims.prove();
}

#[test]
#[ignore = "needs z3"]
fn restated_binops() {
    let mut claims = Claims::default();
    for row in RESTATEMENTS {
        for &ty in lane_types(row.from) {
            let bits = ty.bits();
            // A shift amount has few cases, and each is quick. Other constants stay symbolic.
            let constants: Vec<(String, String)> = match row.constant {
                NewConstant::PowerOfTwo => (0..2 * u128::from(bits))
                    .map(|old| (number(bits, old), number(bits, row.constant.from(ty, Some(old)).unwrap())))
                    .collect(),
                NewConstant::Same => vec![("c".to_owned(), "c".to_owned())],
                NewConstant::Fixed(_) => vec![("c".to_owned(), number(bits, row.constant.from(ty, None).unwrap()))],
                NewConstant::Unary(Opcode::Fneg) => {
                    vec![("c".to_owned(), apply(Opcode::Bxor, ty, "c", &element(Element::Sign, ty)))]
                }
                NewConstant::Unary(opcode) => vec![("c".to_owned(), apply(opcode, ty, "c", "c"))],
            };
            for (old, new) in constants {
                let (before, mut after) = (apply(row.from, ty, "x", &old), apply(row.to, ty, "x", &new));
                if is_float(row.from) && !is_float(row.to) {
                    after = float(bits, &after);
                }
                let given =
                    if row.disjoint { format!("(= (bvand x c) {})", number(bits, 0)) } else { "true".to_owned() };
                claims.add(
                    format!("{}.{ty} as {} {old}", row.from, row.to),
                    bits,
                    &["x", "c"],
                    &format!("(=> {given} (= {before} {after}))"),
                );
            }
        }
    }
    claims.prove();
}

#[test]
#[ignore = "needs z3"]
fn sign_masks_and_minimums() {
    let mut claims = Claims::default();
    for ty in [F32, F64] {
        let bits = ty.bits();
        for (opcode, mask, operations) in SIGN_MASKS {
            let name = |operation: &Opcode| if *operation == Opcode::Fneg { "fp.neg" } else { "fp.abs" };
            let as_float =
                operations.iter().fold(float(bits, "x"), |term, operation| format!("({} {term})", name(operation)));
            let masked = float(bits, &apply(opcode, ty, "x", &element(mask, ty)));
            claims.add(format!("{opcode} {mask:?} on {ty}"), bits, &["x"], &format!("(= {masked} {as_float})"));
        }
        let [magnitude, sign] = [("x", COPYSIGN_MASKS[0]), ("y", COPYSIGN_MASKS[1])]
            .map(|(term, mask)| apply(Opcode::Band, ty, term, &element(mask, ty)));
        let (merged, absolute) =
            (float(bits, &apply(Opcode::Bor, ty, &magnitude, &sign)), apply(Opcode::Fabs, ty, "x", "x"));
        let copysign = format!("(ite (bvslt y {}) (fp.neg {absolute}) {absolute})", number(bits, 0));
        claims.add(format!("copysign on {ty}"), bits, &["x", "y"], &format!("(= {merged} {copysign})"));

        for (&condition, [x, y]) in
            FloatCC::all().iter().flat_map(|condition| [(condition, ["a", "b"]), (condition, ["b", "a"])])
        {
            let Some(([left, right], [yes, no])) = as_less_than(condition, ["a", "b"], [x, y]) else { continue };
            let (before, after) = (compare(condition, bits, "a", "b"), compare(FloatCC::LessThan, bits, left, right));
            claims.add(
                format!("{condition} on {ty}"),
                bits,
                &["a", "b"],
                &format!("(= (ite {before} {x} {y}) (ite {after} {yes} {no}))"),
            );
        }
    }
    claims.prove();
}
