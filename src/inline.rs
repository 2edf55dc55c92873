//! The public face of inlining.

use crate::bodies::{Bodies, Kept};
use crate::hints::Base;
use crate::schedule::INLINED;
use crate::{Hints, PassManager};
use cranelift_codegen::ir::{Function, UserExternalName};
use cranelift_codegen::{CodegenResult, Context};

/// Remembers small function bodies, for [`PassManager::run_inlining`] to inline into later callers.
///
/// An inlined function has no frame in a stack trace, and defining it again does not reach its copies.
///
/// ```
/// use clif_fold::Inliner;
/// use clif_fold::cranelift_codegen::Context;
///
/// let functions = cranelift_reader::parse_functions(
///     "function %double(i32) -> i32 {
///      block0(v0: i32):
///          v1 = iadd v0, v0
///          return v1
///      }
///      function %caller(i32) -> i32 {
///          fn0 = %double(i32) -> i32
///      block0(v0: i32):
///          v1 = call fn0(v0)
///          return v1
///      }",
/// )?;
/// let mut inliner = Inliner::new();
/// inliner.add_named("double", &functions[0]);
/// let mut context = Context::for_function(functions[1].clone());
/// assert_eq!(inliner.inline(&mut context)?, 1);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Default)]
pub struct Inliner {
    pub(crate) bodies: Bodies,
}

impl std::fmt::Debug for Inliner {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Inliner").field("bodies", &self.bodies.count()).finish()
    }
}

impl Inliner {
    /// One that knows no body.
    pub fn new() -> Self {
        Self::default()
    }

    /// Offers the verified body of a function. `cranelift-module` names one with namespace 0 and its `FuncId`.
    ///
    /// A body that is large, or that depends on having a frame of its own, is not kept. Before Cranelift 0.134,
    /// neither is one that still needs `Context::legalize`.
    pub fn add(&mut self, name: UserExternalName, body: &Function) {
        self.bodies.replace(Base::User(name), Kept::new(body));
    }

    /// The same, for the function that CLIF text spells `%name`.
    pub fn add_named(&mut self, name: &str, body: &Function) {
        self.bodies.replace(Base::Named(name.to_owned()), Kept::new(body));
    }

    /// Inlines into the context's verified function, and says at how many calls. Run the passes afterwards.
    ///
    /// [`PassManager::run_inlining`] does both, and does better. Knowing no ISA, this leaves a function with a rare type
    /// or operation alone, and can vouch that the result compiles only on x86-64 and aarch64.
    ///
    /// # Errors
    ///
    /// None at present.
    pub fn inline(&self, context: &mut Context) -> CodegenResult<usize> {
        self.inline_with(context, &mut Hints::new())
    }

    /// The same, for a function that the passes will get hints for. Its block counts choose the calls.
    ///
    /// [`Hints::noalias`] does not bind callees, so it is withdrawn if any is inlined.
    ///
    /// # Errors
    ///
    /// None at present.
    pub fn inline_with(&self, context: &mut Context, hints: &mut Hints) -> CodegenResult<usize> {
        let report = PassManager::without_isa().run_inlining(&mut context.func, hints, self);
        let count = INLINED.iter().map(|&rule| report.by_rule[rule as usize] as usize).sum();
        if count > 0 {
            hints.noalias.clear();
        }
        context.cfg.clear();
        context.domtree.clear();
        Ok(count)
    }
}
