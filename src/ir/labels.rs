//! Value labels, by which a debugger finds a variable.

use super::Ir;
use cranelift_codegen::ir::ValueLabelAssignments::{Alias, Starts};
use cranelift_codegen::ir::{Value, ValueLabelStart};

impl Ir<'_> {
    /// Cranelift drops the labels of a value that dies, so they move to its replacement.
    #[inline]
    pub fn move_labels(&mut self, from: Value, to: Value) {
        if self.func.dfg.values_labels.is_some() && from != to {
            self.copy_labels(from, to);
            // An alias of `from` may still need to find them.
            if let Some(labels) = &mut self.func.dfg.values_labels
                && let Some(Starts(starts)) = labels.get_mut(&from)
            {
                starts.truncate(1);
            }
        }
    }

    pub fn copy_labels(&mut self, from: Value, to: Value) {
        /// A value that stands for more variables than this gains no more, so that merging stays linear.
        const MOST_LABELS: usize = 64;
        let Some(labels) = &mut self.func.dfg.values_labels else { return };
        let starts_of = |value| match labels.get(&value)? {
            Starts(starts) => Some(starts.clone()),
            &Alias { from, value } => match labels.get(&value)? {
                Starts(starts) => Some(starts.iter().map(|start| ValueLabelStart { from, ..*start }).collect()),
                Alias { .. } => None,
            },
        };
        let Some(copied) = starts_of(from) else { return };
        let mut merged = starts_of(to).unwrap_or_default();
        for start in copied {
            let is_new = merged.iter().all(|other| (other.label, other.from) != (start.label, start.from));
            if is_new && merged.len() < MOST_LABELS {
                merged.push(start);
            }
        }
        labels.insert(to, Starts(merged));
    }
}
