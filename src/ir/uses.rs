//! Who reads each value: a doubly linked list through one node for each operand and block argument.

use super::{Edge, Ir};
use crate::host::{Inspect, is_call};
use cranelift_codegen::entity::{EntityRef, entity_impl};
use cranelift_codegen::ir::{BlockArg, ExceptionTableItem, Inst, Value};
use cranelift_codegen::packed_option::PackedOption;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(crate) enum Place {
    Operand(u32),
    /// The argument for a parameter, by position.
    Argument(Edge, u32),
    /// A context of the instruction's exception table, by position.
    Context(u32),
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(crate) struct Use {
    pub inst: Inst,
    pub place: Place,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Node(u32);
entity_impl!(Node);

/// What a node reads. Only a block argument can be anything but a value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Read {
    Value(Value),
    Returned(u32),
    Thrown(u32),
    Nothing,
}

#[derive(Clone, Copy)]
pub(super) enum Owner {
    Operand(Inst),
    Argument(Edge),
    Context(Inst),
}

#[derive(Clone, Copy)]
pub(super) struct NodeData {
    pub read: Read,
    owner: Owner,
    previous: PackedOption<Node>,
    next: PackedOption<Node>,
}

impl Read {
    #[inline]
    pub fn value(self) -> Option<Value> {
        match self {
            Self::Value(value) => Some(value),
            _ => None,
        }
    }

    pub fn as_block_arg(self) -> Option<BlockArg> {
        match self {
            Self::Value(value) => Some(BlockArg::Value(value)),
            Self::Returned(index) => Some(BlockArg::TryCallRet(index)),
            Self::Thrown(index) => Some(BlockArg::TryCallExn(index)),
            Self::Nothing => None,
        }
    }
}

impl From<BlockArg> for Read {
    #[inline]
    fn from(arg: BlockArg) -> Self {
        match arg {
            BlockArg::Value(value) => Self::Value(value),
            BlockArg::TryCallRet(index) => Self::Returned(index),
            BlockArg::TryCallExn(index) => Self::Thrown(index),
        }
    }
}

impl Ir<'_> {
    #[inline]
    pub fn use_count(&self, value: Value) -> u32 {
        self.tables.values[value].use_count
    }

    pub fn sole_use(&self, value: Value) -> Option<Use> {
        if self.use_count(value) == 1 { self.uses(value).next() } else { None }
    }

    /// The latest use first.
    #[inline]
    pub fn uses(&self, value: Value) -> impl Iterator<Item = Use> + Clone + '_ {
        let mut next = self.tables.values[value].first_use;
        std::iter::from_fn(move || {
            let node = next.expand()?;
            next = self.tables.uses[node].next;
            self.charge(1);
            Some(self.describe(node))
        })
    }

    /// The parameter that a block argument feeds.
    #[inline]
    pub fn param_fed_by(&self, user: Use) -> Option<Value> {
        let Place::Argument(edge, index) = user.place else { return None };
        Some(self.func.dfg.block_params(self[edge].to)[index as usize])
    }

    /// An instruction's operands and block arguments.
    pub fn values_read(&self, inst: Inst) -> impl Iterator<Item = Value> + '_ {
        let count = if self.opcode(inst).is_branch() { usize::MAX } else { 0 };
        let edges = self.outgoing(self.block_of(inst)).take(count);
        self.args(inst).chain(edges.flat_map(|edge| self.edge_args(edge).flatten()))
    }

    /// The value that a use reads now.
    pub fn read_by(&self, user: Use) -> Option<Value> {
        self.tables.uses[self.node_of(user)].read.value()
    }

    #[inline]
    fn describe(&self, node: Node) -> Use {
        let position = |inst| node.as_u32() - self.tables.insts[inst].first_operand;
        match self.tables.uses[node].owner {
            Owner::Operand(inst) => Use { inst, place: Place::Operand(position(inst)) },
            Owner::Context(inst) => {
                Use { inst, place: Place::Context(position(inst) - self.operands(inst).len() as u32) }
            }
            Owner::Argument(edge) => {
                Use { inst: self[edge].branch, place: Place::Argument(edge, node.as_u32() - self[edge].first_arg) }
            }
        }
    }

    #[inline]
    fn node_of(&self, user: Use) -> Node {
        let first_operand = self.tables.insts[user.inst].first_operand;
        Node(match user.place {
            Place::Operand(index) => first_operand + index,
            Place::Context(index) => first_operand + self.operands(user.inst).len() as u32 + index,
            Place::Argument(edge, index) => self[edge].first_arg + index,
        })
    }

    pub(super) fn contexts(&self, inst: Inst) -> impl Iterator<Item = Value> + '_ {
        let items =
            self.data(inst).exception_table().into_iter().flat_map(|table| self.dfg.exception_tables[table].items());
        items.filter_map(|item| match item {
            ExceptionTableItem::Context(context) => Some(context),
            _ => None,
        })
    }

    #[inline]
    pub(super) fn push_node(&mut self, owner: Owner, read: Read) {
        let node = self.tables.uses.next_key();
        let next = self.put_first(node, read);
        self.tables.uses.push(NodeData { read, owner, previous: None.into(), next });
    }

    /// Makes `node` the head of its value's list, and returns the old head.
    #[inline]
    fn put_first(&mut self, node: Node, read: Read) -> PackedOption<Node> {
        let Read::Value(value) = read else { return None.into() };
        let info = &mut self.tables.values[value];
        info.use_count += 1;
        let next = std::mem::replace(&mut info.first_use, node.into());
        if let Some(next) = next.expand() {
            self.tables.uses[next].previous = node.into();
        }
        next
    }

    /// Moves a node from one list to another, and leaves the function as it is.
    pub(super) fn relink(&mut self, node: Node, read: Read) {
        let NodeData { read: old, previous, next, .. } = self.tables.uses[node];
        if let Read::Value(old) = old {
            let info = &mut self.tables.values[old];
            info.use_count -= 1;
            if info.use_count == 0 {
                self.tables.orphans.push(old);
            }
            match previous.expand() {
                Some(previous) => self.tables.uses[previous].next = next,
                None => info.first_use = next,
            }
            if let Some(next) = next.expand() {
                self.tables.uses[next].previous = previous;
            }
        }
        let next = self.put_first(node, read);
        let data = &mut self.tables.uses[node];
        (data.read, data.previous, data.next) = (read, None.into(), next);
    }

    pub(super) fn link_operands(&mut self, inst: Inst) {
        self.tables.insts[inst].first_operand = self.tables.uses.len() as u32;
        for index in 0..self.operands(inst).len() {
            self.push_node(Owner::Operand(inst), Read::Value(self.arg(inst, index)));
        }
        self.link_contexts(inst);
    }

    #[inline]
    pub(super) fn link_contexts(&mut self, inst: Inst) {
        if self.data(inst).exception_table().is_some() {
            for context in self.contexts(inst).collect::<Vec<_>>() {
                self.push_node(Owner::Context(inst), Read::Value(context));
            }
        }
    }

    pub(super) fn unlink_operands(&mut self, inst: Inst) {
        let first = self.tables.insts[inst].first_operand as usize;
        let contexts = if is_call(self.opcode(inst)) { self.contexts(inst).count() } else { 0 };
        for index in 0..self.operands(inst).len() + contexts {
            self.relink(Node::new(first + index), Read::Nothing);
        }
    }

    /// Makes one use read `value`.
    pub fn set_use(&mut self, user: Use, value: Value) {
        self.relink(self.node_of(user), Read::Value(value));
        match user.place {
            Place::Operand(index) => {
                self.func.dfg.inst_args_mut(user.inst)[index as usize] = value;
                self.note_operand_changed(user.inst);
            }
            Place::Argument(edge, _) => self.mark_unwritten(edge),
            Place::Context(_) => _ = self.tables.unwritten_contexts.insert(user.inst),
        }
    }

    pub fn set_operand(&mut self, inst: Inst, index: usize, value: Value) {
        self.set_use(Use { inst, place: Place::Operand(index as u32) }, value);
    }

    /// What the contexts of an instruction read now. Its exception table may be out of date.
    pub(super) fn current_contexts(&self, inst: Inst) -> Vec<Value> {
        let places = (0..).zip(self.contexts(inst)).map(|(index, _)| Place::Context(index));
        places.map(|place| self.read_by(Use { inst, place }).expect("a context is a value")).collect()
    }

    /// An exception table can only be changed by making it anew.
    pub(super) fn write_contexts(&mut self, inst: Inst, contexts: Vec<Value>) {
        let Some(table) = self.data(inst).exception_table() else { return };
        let (data, mut contexts) = (&mut self.func.dfg.exception_tables[table], contexts.into_iter());
        let items = data.items().map(|item| match item {
            ExceptionTableItem::Context(old) => ExceptionTableItem::Context(contexts.next().unwrap_or(old)),
            other => other,
        });
        *data = cranelift_codegen::ir::ExceptionTableData::new(data.signature(), *data.normal_return(), items);
    }

    /// Gives every user of `old` the value `new`, which has the same type.
    ///
    /// This takes a step for each use, so a chain of replacements should go from definitions towards users.
    pub fn replace_uses(&mut self, old: Value, new: Value) {
        debug_assert_eq!(self.ty(old), self.ty(new), "{old} cannot be replaced by {new}");
        if old == new {
            return;
        }
        self.move_labels(old, new);
        self.charge(self.use_count(old) as usize);
        while let Some(node) = self.tables.values[old].first_use.expand() {
            self.set_use(self.describe(node), new);
        }
    }
}
