//! Proofs with z3, for all inputs, driven from the tables and functions that the passes use.
//!
//! [`semantics`] says what the opcodes mean. It is written from CLIF's definition and shares nothing with the
//! evaluator.

mod algebra;
mod bytes;
mod facts;
mod semantics;
mod trips;

use std::io::{Seek, Write};
use std::process::Command;

#[derive(Default)]
struct Claims {
    script: String,
    names: Vec<String>,
}

impl Claims {
    /// Claims that `formula` holds for all values of the variables, which are bit vectors of `bits` bits.
    fn add(&mut self, name: String, bits: u32, variables: &[&str], formula: &str) {
        let declare = |variable| format!("(declare-const {variable} (_ BitVec {bits}))");
        let declarations: String = variables.iter().map(declare).collect();
        self.script += &format!("{declarations}\n(assert (not {formula}))\n(check-sat)\n(reset)\n");
        self.names.push(name);
    }

    /// The names of the claims that z3 does not prove.
    fn unproved(&self) -> Vec<&str> {
        let mut input = tempfile::tempfile().unwrap();
        input.write_all(self.script.as_bytes()).and_then(|()| input.rewind()).unwrap();
        let output = Command::new("z3").args(["-in", "-T:1200"]).stdin(input).output().expect("z3 is not installed");
        let verdicts = String::from_utf8(output.stdout).unwrap();
        assert_eq!(verdicts.lines().count(), self.names.len(), "{verdicts}");
        let pairs = self.names.iter().zip(verdicts.lines());
        pairs.filter(|(_, verdict)| *verdict != "unsat").map(|(name, _)| name.as_str()).collect()
    }

    fn prove(self) {
        assert!(!self.names.is_empty());
        assert_eq!(self.unproved(), [""; 0]);
        println!("proved {} claims", self.names.len());
    }
}

#[test]
#[ignore = "needs z3"]
fn a_false_claim_is_refuted() {
    use cranelift_codegen::ir::Opcode;
    let mut claims = Claims::default();
    let sum = semantics::lane(Opcode::Fadd, 32, "x", "#x00000000").unwrap();
    claims.add("+0.0 is an identity".to_owned(), 32, &["x"], &format!("(= {sum} {})", semantics::float(32, "x")));
    assert_eq!(claims.unproved(), ["+0.0 is an identity"]);
}
