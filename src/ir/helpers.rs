//! What is promised of the function's callees.

use super::Ir;
use crate::hints::Effects;
use crate::host::Inspect;
use cranelift_codegen::ir::{FuncRef, Function, Inst, InstructionData, Opcode};

impl Ir<'_> {
    /// Looks up the callees that have been declared since the last time.
    pub fn describe_callees(&mut self, describe: impl Fn(&Function, FuncRef) -> Effects) {
        while self.callees.len() < self.func.dfg.ext_funcs.len() {
            let effects = describe(self.func, self.callees.next_key());
            self.has_helpers |= effects.is_described();
            self.callees.push(effects);
        }
    }

    pub fn has_helpers(&self) -> bool {
        self.has_helpers
    }

    /// Nothing is known of any but a plain call, nor of one at which a debugger may stop.
    #[inline]
    pub fn effects_of(&self, inst: Inst) -> Effects {
        if self.has_helpers
            && let InstructionData::Call { opcode: Opcode::Call, func_ref, .. } = *self.data(inst)
            && !self.debug_tags.has(inst)
        {
            return self.callees.get(func_ref).copied().unwrap_or_default();
        }
        Effects::default()
    }
}
