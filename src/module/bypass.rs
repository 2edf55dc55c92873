//! Finds the functions that were defined on a mutable borrow of the inner module, behind the wrapper's back.

use cranelift_codegen::entity::{EntityRef, EntitySet};
use cranelift_module::{FuncId, ModuleDeclarations};
use std::ops::Range;

#[derive(Default)]
pub(super) struct Bypasses {
    /// The functions that were defined through the wrapper.
    defined: EntitySet<FuncId>,
    /// Whether the latest borrow may still have declared functions that `exposed` does not count.
    is_open: bool,
    /// The functions below this number existed during a borrow.
    exposed: usize,
    /// Those below this number have had their warning.
    warned: usize,
}

pub(super) fn count(declarations: &ModuleDeclarations) -> usize {
    declarations.get_functions().size_hint().0
}

impl Bypasses {
    pub fn define(&mut self, id: FuncId) {
        self.defined.insert(id);
    }

    pub fn is_defined(&self, id: FuncId) -> bool {
        self.defined.contains(id)
    }

    /// The borrow that calls `finalize_definitions` is when what earlier ones did comes to light.
    pub fn begin(&mut self, declarations: &ModuleDeclarations) {
        self.warn(declarations);
        self.is_open = true;
    }

    pub fn end(&mut self, declarations: &ModuleDeclarations) {
        if std::mem::take(&mut self.is_open) {
            self.exposed = count(declarations);
        }
    }

    pub fn warn(&mut self, declarations: &ModuleDeclarations) {
        self.end(declarations);
        let mut suspects = self.suspects(declarations, self.warned..self.exposed);
        if let Some(first) = suspects.next() {
            log::warn!(
                "{} and {} more functions have had no definition through FoldingModule; one that a helper made on \
                 the inner module has skipped the passes, so let helpers take `&mut impl Module`",
                declarations.get_function_decl(first).linkage_name(first),
                suspects.by_ref().count(),
            );
        }
        drop(suspects);
        self.warned = self.exposed;
    }

    pub fn bypassed(&self, declarations: &ModuleDeclarations) -> usize {
        self.suspects(declarations, 0..if self.is_open { count(declarations) } else { self.exposed }).count()
    }

    fn suspects(&self, declarations: &ModuleDeclarations, numbers: Range<usize>) -> impl Iterator<Item = FuncId> {
        let needs_definition = |id| declarations.get_function_decl(id).linkage.is_definable();
        numbers.map(FuncId::new).filter(move |&id| needs_definition(id) && !self.defined.contains(id))
    }
}
