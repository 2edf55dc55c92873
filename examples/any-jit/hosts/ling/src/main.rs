//! Runs one loop on ling-codegen's JIT.
//!
//! Ling's parser comes only with a game engine of some 900 crates, so this builds the MIR from three-address code. A
//! line is `x = y * z`, or `while y < z`, which repeats all the lines after it. The command line gives `a`, `b` and `n`,
//! and `result` is printed.

use ling_ast::Span;
use ling_ast::ast::BinOp;
use ling_codegen::runtime::{decode_f64, encode_f64};
use ling_codegen::{JitBackend, MirProgram};
use ling_mir::ir::*;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// The MIR numbers the result first, and then the parameters.
const FIRST_LOCALS: [&str; 4] = ["result", "a", "b", "n"];
const TEST: BasicBlockId = BasicBlockId(1);
const BODY: BasicBlockId = BasicBlockId(2);
const EXIT: BasicBlockId = BasicBlockId(3);

struct Builder<'a> {
    function: MirFunction,
    names: Vec<&'a str>,
    statements: Vec<Statement>,
}

impl<'a> Builder<'a> {
    fn local(&mut self, name: &'a str) -> Local {
        if let Some(index) = self.names.iter().position(|&known| known == name) {
            return Local(index);
        }
        self.names.push(name);
        let declaration = LocalDecl { ty: MirType::Any, name: None, span: Span::DUMMY, is_mut: true, is_owning: false };
        self.function.push_local(declaration)
    }

    fn operand(&mut self, word: &'a str) -> Operand {
        match word.parse::<f64>() {
            Ok(number) => Operand::Constant(Constant::F64(number.to_bits())),
            Err(_) => Operand::Copy(self.local(word)),
        }
    }

    fn assign(&mut self, name: &'a str, [left, operator, right]: [&'a str; 3]) -> Result<Local> {
        let operator = match operator {
            "+" => BinOp::Add,
            "-" => BinOp::Sub,
            "*" => BinOp::Mul,
            "/" => BinOp::Div,
            "<" => BinOp::Lt,
            _ => return Err(format!("`{operator}` is no operator").into()),
        };
        let (value, local) = (Rvalue::BinaryOp(operator, self.operand(left), self.operand(right)), self.local(name));
        self.statements.push(Statement { kind: StatementKind::Assign(local, value), span: Span::DUMMY });
        Ok(local)
    }

    fn end_block(&mut self, kind: TerminatorKind) {
        let (statements, terminator) = (std::mem::take(&mut self.statements), Terminator { kind, span: Span::DUMMY });
        self.function.basic_blocks.push(BasicBlock { statements, terminator: Some(terminator) });
    }
}

fn translate(script: &str) -> Result<MirFunction> {
    let function = MirFunction { basic_blocks: Vec::new(), ..MirFunction::new("run", FIRST_LOCALS.len() - 1) };
    let mut builder = Builder { function, names: FIRST_LOCALS.to_vec(), statements: Vec::new() };
    for line in script.lines() {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            [] | ["#", ..] => {}
            [name, "=", left, operator, right] => _ = builder.assign(name, [left, operator, right])?,
            ["while", left, operator, right] => {
                builder.end_block(TerminatorKind::Goto { target: TEST });
                let discr = Operand::Copy(builder.assign("while", [left, operator, right])?);
                builder.end_block(TerminatorKind::SwitchInt { discr, targets: vec![(1, BODY)], otherwise: EXIT });
            }
            _ => return Err(format!("cannot read `{line}`").into()),
        }
    }
    if builder.function.basic_blocks.len() != BODY.0 {
        return Err("a script has exactly one `while`".into());
    }
    builder.end_block(TerminatorKind::Goto { target: TEST });
    builder.end_block(TerminatorKind::Return);
    Ok(builder.function)
}

/// Stands in for every helper of Ling's runtime. The compiled code calls one only for a value that is no number.
extern "C" fn slow_path() {
    eprintln!("a value is no number");
    std::process::exit(1);
}

fn main() -> Result<()> {
    let [path, a, b, n] = &std::env::args().skip(1).collect::<Vec<_>>()[..] else {
        return Err("usage: SCRIPT A B N".into());
    };
    let functions = vec![translate(&std::fs::read_to_string(path)?)?];
    let mut jit = JitBackend::new(|builder| _ = builder.symbol_lookup_fn(Box::new(|_| Some(slow_path as *const u8))));
    jit.compile(&MirProgram::new(ling_mir::MirProgram { functions }, path))?;
    let arguments = [a.parse()?, b.parse()?, n.parse()?].map(encode_f64);
    println!("{}", decode_f64(jit.run_function("run", &arguments)?));
    Ok(())
}
