//! Machine code as Cranelift prints it, and what there is to count in it.

use anyhow::{Result, anyhow};
use clif_fold::cranelift_codegen::Context;
use clif_fold::cranelift_codegen::control::ControlPlane;
use clif_fold::cranelift_codegen::ir::Function;
use clif_fold::cranelift_codegen::isa::TargetIsa;

pub struct Listing(pub String);

impl Listing {
    /// Also returns the context, which holds the code.
    pub fn compile(func: &Function, isa: &dyn TargetIsa) -> Result<(Self, Context)> {
        let mut context = Context::for_function(func.clone());
        context.set_disasm(true);
        let code = context.compile(isa, &mut ControlPlane::default()).map_err(|error| anyhow!("{}", error.inner))?;
        Ok((Self(code.vcode.clone().unwrap_or_default()), context))
    }

    /// Leaves out the frame and unconditional jumps, which block layout mostly removes.
    fn body(&self) -> impl Iterator<Item = &str> {
        const OVERHEAD: [&str; 9] =
            ["unwind", "uninit", "ret", "jmp ", "b label", "stp fp", "ldp fp", "mov fp", "popq %rbp"];
        let is_frame = |line: &str| matches!(line, "pushq %rbp" | "movq %rsp, %rbp" | "movq %rbp, %rsp");
        let instructions = self.0.lines().filter_map(|line| line.strip_prefix("  "));
        instructions.filter(move |line| !is_frame(line) && !OVERHEAD.iter().any(|start| line.starts_with(start)))
    }

    pub fn instructions(&self) -> usize {
        // x86-64 prints a float select on one line, but it is a branch round a move.
        self.body().map(|line| if line.contains("$next:") { 3 } else { 1 }).sum()
    }

    /// Moves between a general register and a float or vector one, on x86-64 and aarch64.
    pub fn crossings(&self) -> usize {
        self.body().filter(|line| crosses(line)).count()
    }
}

fn crosses(line: &str) -> bool {
    let (mnemonic, operands) = line.split_once(' ').unwrap_or((line, ""));
    let has = |prefixes: &[&str]| {
        let is_register = |operand: &str, prefix: &&str| {
            operand
                .strip_prefix(prefix)
                .is_some_and(|rest| prefix.starts_with('%') || rest.starts_with(|c: char| c.is_ascii_digit()))
        };
        operands.split(',').any(|operand| prefixes.iter().any(|prefix| is_register(operand.trim(), prefix)))
    };
    match mnemonic.trim_start_matches('v') {
        "fmov" | "mov" | "umov" | "smov" => has(&["w", "x"]) && has(&["v", "d", "s", "h"]),
        name if matches!(name, "movd" | "movq" | "extractps")
            || name.starts_with("pextr")
            || name.starts_with("pinsr") =>
        {
            has(&["%xmm"]) && has(&["%r", "%e"]) && !operands.contains('(')
        }
        _ => false,
    }
}
