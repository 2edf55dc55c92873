//! The callers that wait for their callees, so that they can inline them.

use crate::Hints;
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::Function;
use cranelift_module::{FuncId, ModuleError};
use std::collections::VecDeque;

#[derive(Default)]
pub(super) struct Deferred {
    pub is_on: bool,
    /// In the order of their definitions.
    pub callers: VecDeque<Caller>,
    /// All that have ever been held back.
    pub accepted: EntitySet<FuncId>,
    /// An error that came up where none could be returned.
    pub error: Option<ModuleError>,
}

pub(super) struct Caller {
    pub id: FuncId,
    pub func: Function,
    pub hints: Hints,
}
