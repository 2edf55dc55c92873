//! Block parameters that have only one input.

use crate::host::Inspect;
use crate::ir::Ir;
use crate::rule::Rule;
use crate::unit::Unit;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::Value;
use cranelift_codegen::packed_option::PackedOption;

/// The value that every edge passes for `param`.
pub(crate) fn only_input(ir: &Ir<'_>, param: Value) -> Option<Value> {
    let mut inputs = ir.inputs(param).map(|(_, input)| input);
    let first = inputs.next()?;
    if inputs.all(|input| input == first) { first } else { None }
}

/// Whether some parameter has one input. Only an edit since the last look can have made it so.
fn has_work(ir: &mut Ir<'_>) -> bool {
    while let Some(block) = ir.next_touched_block() {
        for (index, &param) in ir.dfg.block_params(block).iter().enumerate() {
            let inputs = ir.incoming(block).iter().map(|&edge| ir.edge_arg(edge, index)).inspect(|_| ir.charge(1));
            let mut others = inputs.filter(|&input| input != Some(param));
            if let Some(first @ Some(_)) = others.next()
                && others.all(|other| other == first)
            {
                return true;
            }
        }
    }
    false
}

/// A parameter whose arguments before `position` are all `candidate` or itself.
#[derive(Clone, Copy)]
struct Check {
    param: Value,
    candidate: Option<Value>,
    position: u32,
}

/// A linked list in [`Forwarder::watches`].
#[derive(Clone, Copy, Default)]
struct Watchers {
    length: u32,
    first: u32,
}

#[derive(Clone, Copy)]
struct Watch {
    check: u32,
    next: u32,
}

/// Replaces each parameter that has one incoming value, apart from itself, with that value.
///
/// A parameter that has two watches those and itself, and is looked at again when any two of the three may have become
/// one. It is on both of their lists then, so it is enough to wake the shorter, which keeps the work near-linear.
#[derive(Default)]
pub(crate) struct Forwarder {
    replacement: SecondaryMap<Value, PackedOption<Value>>,
    watchers: SecondaryMap<Value, Watchers>,
    watches: Vec<Watch>,
    checks: Vec<Check>,
    pending: Vec<u32>,
    replaced: Vec<Value>,
}

impl Forwarder {
    /// Says whether anything was replaced. Every block must be reachable.
    pub fn run(&mut self, unit: &mut Unit<'_>) -> bool {
        if !has_work(&mut unit.ir) {
            return false;
        }
        self.find_replacements(&unit.ir);
        if self.replaced.is_empty() || !unit.journal.permits() {
            return false;
        }
        unit.journal.count_many(Rule::ForwardParam, self.replaced.len());
        self.replace(&mut unit.ir);
        true
    }

    /// The same, as a part of another rewrite. Says how many were replaced.
    pub fn tidy(&mut self, ir: &mut Ir<'_>) -> usize {
        if !has_work(ir) {
            return 0;
        }
        self.find_replacements(ir);
        self.replace(ir);
        self.replaced.len()
    }

    /// Replaces only those that Cranelift would. It keeps a parameter whose one input is a true merge.
    pub fn tidy_as_cranelift_does(&mut self, ir: &mut Ir<'_>) -> usize {
        self.find_replacements(ir);
        let mut count = 0;
        for index in 0..self.replaced.len() {
            let param = self.replaced[index];
            let value = self.find(param);
            if ir.def(value).is_some() || ir.def_block(value) == ir.entry() {
                ir.remove_param(param);
                ir.replace_uses(param, value);
                count += 1;
            }
        }
        ir.close_gaps();
        count
    }

    fn find_replacements(&mut self, ir: &Ir<'_>) {
        self.replacement.clear();
        self.watchers.clear();
        self.watches.clear();
        self.checks.clear();
        self.replaced.clear();
        for &block in &ir.blocks()[1..] {
            for param in ir.params(block) {
                self.pending.push(self.checks.len() as u32);
                self.checks.push(Check { param, candidate: None, position: 0 });
                while let Some(check) = self.pending.pop() {
                    self.resume(ir, check);
                }
            }
        }
    }

    fn replace(&mut self, ir: &mut Ir<'_>) {
        for index in 0..self.replaced.len() {
            let param = self.replaced[index];
            ir.remove_param(param);
            ir.replace_uses(param, self.find(param));
        }
        ir.close_gaps();
        while ir.next_touched_block().is_some() {}
    }

    fn resume(&mut self, ir: &Ir<'_>, id: u32) {
        let Check { param, candidate, position: start } = self.checks[id as usize];
        if self.replacement[param].is_some() {
            return;
        }
        let Some((block, index)) = ir.as_param(param) else { return };
        let mut candidate = candidate.map(|value| self.find(value)).filter(|&value| value != param);
        for (position, &edge) in (start..).zip(&ir.incoming(block)[start as usize..]) {
            ir.charge(1);
            let Some(arg) = ir.edge_arg(edge, index).map(|arg| self.find(arg)) else { return };
            if arg == param {
                continue;
            }
            let first = *candidate.get_or_insert(arg);
            if first != arg {
                self.checks[id as usize] = Check { param, candidate, position };
                if position != start && (ir.def(first).is_none() || ir.def(arg).is_none()) {
                    for value in [param, first, arg] {
                        self.watch(value, id);
                    }
                }
                return;
            }
        }
        if let Some(value) = candidate {
            self.unite(param, value);
        }
    }

    fn watch(&mut self, value: Value, check: u32) {
        let list = &mut self.watchers[value];
        self.watches.push(Watch { check, next: list.first });
        *list = Watchers { length: list.length + 1, first: self.watches.len() as u32 - 1 };
    }

    fn unite(&mut self, param: Value, value: Value) {
        self.replacement[param] = value.into();
        self.replaced.push(param);
        let mut shorter = self.watchers[param];
        if shorter.length > self.watchers[value].length {
            shorter = std::mem::replace(&mut self.watchers[value], shorter);
        }
        for _ in 0..shorter.length {
            let Watch { check, next } = self.watches[shorter.first as usize];
            self.pending.push(check);
            self.watch(value, check);
            shorter.first = next;
        }
    }

    fn find(&mut self, mut value: Value) -> Value {
        while let Some(next) = self.replacement[value].expand() {
            let further = self.replacement[next].expand().unwrap_or(next);
            self.replacement[value] = further.into();
            value = further;
        }
        value
    }
}
