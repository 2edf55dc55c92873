//! Editing block parameters and their arguments.

use crate::analysis::cfg::{Cfg, EdgeId};
use crate::analysis::uses::{Place, Use};
use crate::clif::{Inspect, forward};
use crate::rule::Rule;
use crate::unit::Unit;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Block, Function, Value};
use cranelift_codegen::packed_option::PackedOption;
use smallvec::SmallVec;

/// Detaches the chosen parameters of `block` and drops their arguments. Says how many there were.
pub(crate) fn remove_params(
    func: &mut Function,
    cfg: &Cfg,
    block: Block,
    mut goes: impl FnMut(Value) -> bool,
) -> usize {
    if !func.dfg.block_params(block).iter().any(|&param| goes(param)) {
        return 0;
    }
    let params: SmallVec<[(Value, bool); 16]> =
        func.dfg.block_params(block).iter().map(|&param| (param, !goes(param))).collect();
    func.dfg.detach_block_params(block);
    for &(param, _) in params.iter().filter(|(_, stays)| *stays) {
        func.dfg.attach_block_param(block, param);
    }
    for edge in cfg.edges_into(block) {
        let args = edge.args(func);
        edge.set_args(func, args.into_iter().zip(&params).filter(|(_, (_, stays))| *stays).map(|(arg, _)| arg));
    }
    params.iter().filter(|(_, stays)| !stays).count()
}

/// New operands and block arguments. Arguments are gathered, so that each edge is rebuilt once.
#[derive(Default)]
pub(crate) struct UseEdits(Vec<(EdgeId, u32, Value)>);

impl UseEdits {
    /// Sets an argument, or appends it if `index` is the next one.
    pub fn set_arg(&mut self, edge: EdgeId, index: usize, value: Value) {
        self.0.push((edge, index as u32, value));
    }

    pub fn set_use(&mut self, func: &mut Function, user: Use, value: Value) {
        match user.place {
            Place::Operand(index) => func.dfg.inst_args_mut(user.inst)[index as usize] = value,
            Place::Argument(edge, index) => self.0.push((edge, index, value)),
            Place::Context => {}
        }
    }

    pub fn apply(mut self, unit: &mut Unit<'_>) {
        self.0.sort_by_key(|&(edge, index, _)| (edge, index));
        for edits in self.0.chunk_by(|a, b| a.0 == b.0) {
            let edge = unit.cfg.edge(edits[0].0);
            let mut args = edge.args(unit.func);
            for &(_, index, value) in edits {
                match args.get_mut(index as usize) {
                    Some(arg) => *arg = value.into(),
                    None => args.push(value.into()),
                }
            }
            edge.set_args(unit.func, args);
        }
        if self.0.is_empty() { unit.instructions_changed() } else { unit.arguments_changed() }
    }
}

/// A parameter whose arguments before `position` are all `candidate` or itself.
#[derive(Clone, Copy)]
struct Check {
    param: Value,
    candidate: Option<Value>,
    position: u32,
}

/// Replaces each parameter that has one incoming value, apart from itself, with that value.
///
/// A parameter that has two watches those, and is looked at again when one of them is replaced.
#[derive(Default)]
pub(crate) struct Forwarder {
    replacement: SecondaryMap<Value, PackedOption<Value>>,
    /// One more than the index in `watches` of a value's latest watcher.
    latest_watch: SecondaryMap<Value, u32>,
    watches: Vec<(u32, u32)>,
    checks: Vec<Check>,
    pending: Vec<u32>,
    replaced: Vec<Value>,
}

impl Forwarder {
    /// Whether anything was replaced.
    pub fn run(&mut self, unit: &mut Unit<'_>) -> bool {
        unit.need_cfg();
        self.replacement.clear();
        self.latest_watch.clear();
        self.watches.clear();
        self.checks.clear();
        self.replaced.clear();
        let (func, cfg) = (&mut *unit.func, &*unit.cfg);
        for &block in &cfg.rpo[1..] {
            for &param in func.dfg.block_params(block) {
                self.pending.push(self.checks.len() as u32);
                self.checks.push(Check { param, candidate: None, position: 0 });
                while let Some(check) = self.pending.pop() {
                    self.resume(func, cfg, check);
                }
            }
        }
        if self.replaced.is_empty() {
            return false;
        }
        for &block in &cfg.rpo[1..] {
            remove_params(func, cfg, block, |param| self.replacement[param].is_some());
        }
        for index in 0..self.replaced.len() {
            let param = self.replaced[index];
            forward(func, param, self.find(param));
            unit.journal.count(Rule::ForwardParam);
        }
        unit.arguments_changed();
        true
    }

    fn resume(&mut self, func: &Function, cfg: &Cfg, id: u32) {
        let Check { param, candidate, position } = self.checks[id as usize];
        let Some((block, index)) = func.as_param(param).filter(|_| self.replacement[param].is_none()) else { return };
        let mut candidate = candidate.map(|value| self.find(value)).filter(|&value| value != param);
        for (position, &edge) in (position..).zip(&cfg.incoming(block)[position as usize..]) {
            let Some(arg) = cfg.arg(func, cfg.edge(edge), index).map(|arg| self.find(arg)) else { return };
            if arg != param && *candidate.get_or_insert(arg) != arg {
                self.checks[id as usize] = Check { param, candidate, position };
                for watched in candidate.into_iter().chain([arg]).filter(|&value| func.def(value).is_none()) {
                    self.watches.push((id, self.latest_watch[watched]));
                    self.latest_watch[watched] = self.watches.len() as u32;
                }
                return;
            }
        }
        let Some(value) = candidate else { return };
        self.replacement[param] = value.into();
        self.replaced.push(param);
        let mut watch = self.latest_watch[param];
        while let Some(&(watcher, earlier)) = watch.checked_sub(1).map(|index| &self.watches[index as usize]) {
            self.pending.push(watcher);
            watch = earlier;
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
