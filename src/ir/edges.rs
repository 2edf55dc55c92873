//! Control-flow edges, block parameters and their arguments.
//!
//! One branch can reach a block several times, with different arguments each time. Cranelift's `ControlFlowGraph`
//! merges those edges, and passes that follow arguments need them apart.

use super::uses::{Node, Owner, Read};
use super::{Ir, Place, Use};
use crate::host::{Inspect, is_call, limits};
use cranelift_codegen::entity::{EntityList, entity_impl};
use cranelift_codegen::ir::{Block, BlockCall, Inst, InstructionData, Opcode, Type, Value};
use smallvec::SmallVec;
use std::ops::{Index, Range};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Edge(u32);
entity_impl!(Edge, "edge");

#[derive(Clone, Copy)]
pub(crate) struct EdgeData {
    pub from: Block,
    pub to: Block,
    pub branch: Inst,
    /// The position among the branch's destinations.
    pub slot: u32,
    /// The arguments are uses that are numbered in a row, with room for `capacity`.
    pub(super) first_arg: u32,
    capacity: u32,
    /// The position among the destination's incoming edges.
    position: u32,
    state: State,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Written,
    /// The function has an older destination or arguments.
    Unwritten,
    Removed,
}

#[derive(Clone, Default)]
pub(super) struct BlockInfo {
    incoming: EntityList<Edge>,
    outgoing: Range<u32>,
    pub size: u32,
    has_gaps: bool,
    is_touched: bool,
}

impl Index<Edge> for Ir<'_> {
    type Output = EdgeData;

    #[inline]
    fn index(&self, edge: Edge) -> &EdgeData {
        &self.tables.edges[edge]
    }
}

impl Ir<'_> {
    #[inline]
    pub fn incoming(&self, block: Block) -> &[Edge] {
        self.tables.blocks[block].incoming.as_slice(&self.tables.edge_lists)
    }

    /// In the order of the branch's destinations.
    #[inline]
    pub fn outgoing(&self, block: Block) -> impl DoubleEndedIterator<Item = Edge> + ExactSizeIterator + Clone + use<> {
        self.tables.blocks[block].outgoing.clone().map(Edge)
    }

    #[inline]
    pub fn edge_from(&self, block: Block, slot: u32) -> Edge {
        debug_assert!((slot as usize) < self.outgoing(block).len());
        Edge(self.tables.blocks[block].outgoing.start + slot)
    }

    pub fn predecessors(&self, block: Block) -> impl Iterator<Item = Block> + Clone + '_ {
        self.incoming(block).iter().map(|&edge| self[edge].from).inspect(|_| self.charge(1))
    }

    pub fn successors(&self, block: Block) -> impl Iterator<Item = Block> + Clone + '_ {
        self.outgoing(block).map(|edge| self[edge].to).inspect(|_| self.charge(1))
    }

    pub fn num_edges(&self) -> usize {
        self.tables.edges.len()
    }

    /// Whether the block does nothing but jump.
    #[inline]
    pub fn is_relay(&self, block: Block) -> bool {
        self.block_size(block) == 1 && self.outgoing(block).len() == 1
    }

    /// The edge by which a natural loop is entered, if it has just one.
    pub fn only_entry(&self, header: Block) -> Option<Edge> {
        let mut entries = self.incoming(header).iter().filter(|&&edge| !self.loops().contains(header, self[edge].from));
        let (Some(&entry), None) = (entries.next(), entries.next()) else { return None };
        self.loops().is_natural(header).then_some(entry)
    }

    /// The other edge of a `brif`.
    pub fn other_arm(&self, edge: Edge) -> Option<Edge> {
        let EdgeData { from, branch, slot, .. } = self[edge];
        if self.opcode(branch) == Opcode::Brif { Some(self.edge_from(from, 1 - slot)) } else { None }
    }

    /// Whether the edge leads from a `try_call` to a handler. The normal return is its last destination.
    pub fn throws(&self, edge: Edge) -> bool {
        let EdgeData { from, branch, slot, .. } = self[edge];
        matches!(self.data(branch), InstructionData::TryCall { .. } | InstructionData::TryCallIndirect { .. })
            && slot as usize + 1 != self.outgoing(from).len()
    }

    /// Whether the edge closes a cycle.
    #[inline]
    pub fn retreats(&self, edge: Edge) -> bool {
        self.order().position(self[edge].from) >= self.order().position(self[edge].to)
    }

    pub fn back_edges(&self, header: Block) -> Vec<Edge> {
        self.incoming(header).iter().copied().filter(|&edge| self.loops().contains(header, self[edge].from)).collect()
    }

    #[inline]
    pub(super) fn arg_node(&self, edge: Edge, index: usize) -> Node {
        Node::from_u32(self[edge].first_arg + index as u32)
    }

    /// The value passed for parameter `index`; `None` for what a `try_call` returns or throws.
    #[inline]
    pub fn edge_arg(&self, edge: Edge, index: usize) -> Option<Value> {
        self.tables.uses[self.arg_node(edge, index)].read.value()
    }

    pub fn edge_args(&self, edge: Edge) -> impl Iterator<Item = Option<Value>> + '_ {
        (0..self.func.dfg.num_block_params(self[edge].to)).map(move |index| self.edge_arg(edge, index))
    }

    /// The arguments that the function itself has, aliases and all. An outline has no others.
    pub fn written_args(&self, edge: Edge) -> impl Iterator<Item = Option<Value>> + '_ {
        let call = self.destinations(self[edge].branch)[self[edge].slot as usize];
        call.args(&self.func.dfg.value_lists).map(|arg| arg.as_value())
    }

    /// The use that is the argument for parameter `index`.
    pub fn arg_use(&self, edge: Edge, index: usize) -> Use {
        Use { inst: self[edge].branch, place: Place::Argument(edge, index as u32) }
    }

    /// What each edge passes for a parameter. Nothing, for any other value.
    #[inline]
    pub fn inputs(&self, param: Value) -> impl Iterator<Item = (Edge, Option<Value>)> + Clone + '_ {
        let place = if self.def(param).is_some() { None } else { self.as_param(param) };
        let (edges, index) = place.map_or((&[][..], 0), |(block, index)| (self.incoming(block), index));
        edges.iter().map(move |&edge| {
            self.charge(1);
            (edge, self.edge_arg(edge, index))
        })
    }

    /// Whether `value` is a parameter whose type is ours to change: not the entry's, nor fed by a `try_call`.
    pub fn is_free_param(&self, value: Value) -> bool {
        let mut inputs = self.inputs(value).peekable();
        inputs.peek().is_some() && inputs.all(|(_, input)| input.is_some())
    }

    pub(super) fn destinations(&self, branch: Inst) -> &[BlockCall] {
        self.data(branch).branch_destination(&self.func.dfg.jump_tables, &self.func.dfg.exception_tables)
    }

    /// Makes the edges of a block's new branch, with no arguments yet.
    pub(super) fn add_edges(&mut self, from: Block, branch: Inst) {
        let start = self.tables.edges.len() as u32;
        for slot in 0..self.destinations(branch).len() {
            let to = self.destinations(branch)[slot].block(&self.func.dfg.value_lists);
            let (slot, state) = (slot as u32, State::Written);
            let data = EdgeData { from, to, branch, slot, first_arg: 0, capacity: 0, position: 0, state };
            let edge = self.tables.edges.push(data);
            self.attach(edge, to);
        }
        self.tables.blocks[from].outgoing = start..self.tables.edges.len() as u32;
    }

    fn attach(&mut self, edge: Edge, to: Block) {
        let position = self.tables.blocks[to].incoming.push(edge, &mut self.tables.edge_lists);
        let data = &mut self.tables.edges[edge];
        (data.to, data.position) = (to, position as u32);
    }

    /// Takes the edge out of its destination's list, and returns what it passed.
    fn detach(&mut self, edge: Edge) -> SmallVec<[Read; 8]> {
        let EdgeData { to, position, .. } = self[edge];
        let args = self.take_args(edge);
        self.tables.blocks[to].incoming.swap_remove(position as usize, &mut self.tables.edge_lists);
        if let Some(&moved) = self.incoming(to).get(position as usize) {
            self.tables.edges[moved].position = position;
        }
        self.touch(to);
        self.has_lost_edges = true;
        self.invalidate_analyses();
        args
    }

    pub(super) fn reads(&self, edge: Edge) -> SmallVec<[Read; 8]> {
        let count = self.func.dfg.num_block_params(self[edge].to);
        self.charge(count);
        (0..count).map(|index| self.tables.uses[self.arg_node(edge, index)].read).collect()
    }

    fn take_args(&mut self, edge: Edge) -> SmallVec<[Read; 8]> {
        let args = self.reads(edge);
        for index in 0..args.len() {
            self.relink(self.arg_node(edge, index), Read::Nothing);
        }
        args
    }

    /// Gives an edge that has no arguments these, with room for `spare` more.
    #[inline]
    pub(super) fn give_args(&mut self, edge: Edge, args: &[Read], spare: usize) {
        let first_arg = self.tables.uses.len() as u32;
        let data = &mut self.tables.edges[edge];
        (data.first_arg, data.capacity) = (first_arg, (args.len() + spare) as u32);
        for &read in args.iter().chain(std::iter::repeat_n(&Read::Nothing, spare)) {
            self.push_node(Owner::Argument(edge), read);
        }
    }

    pub(super) fn touch(&mut self, block: Block) {
        if !std::mem::replace(&mut self.tables.blocks[block].is_touched, true) {
            self.tables.touched.push(block);
        }
    }

    /// The next block whose parameters are new, or have had an input changed, since it was last returned.
    pub fn next_touched_block(&mut self) -> Option<Block> {
        let block = self.tables.touched.pop()?;
        self.tables.blocks[block].is_touched = false;
        Some(block)
    }

    pub(super) fn mark_unwritten(&mut self, edge: Edge) {
        self.touch(self[edge].to);
        if self[edge].state == State::Written {
            self.tables.edges[edge].state = State::Unwritten;
            self.tables.unwritten.push(edge);
        }
    }

    fn remove_edge(&mut self, edge: Edge) {
        self.detach(edge);
        self.tables.edges[edge].state = State::Removed;
    }

    /// Leaves the block's branch with nowhere to go. The block must then be given another, or be unreachable.
    pub fn remove_outgoing(&mut self, block: Block) {
        for edge in self.outgoing(block) {
            self.remove_edge(edge);
        }
        self.tables.blocks[block].outgoing = 0..0;
    }

    /// Sends the edge to a block whose parameters are like those of its present destination.
    pub fn redirect(&mut self, edge: Edge, to: Block) {
        let args = self.detach(edge);
        self.reattach(edge, to, &args);
    }

    /// Sends the edge to `to`, with one argument for each parameter that has not been removed.
    pub fn redirect_with(&mut self, edge: Edge, to: Block, args: &[Value]) {
        self.detach(edge);
        let args = self.spread(to, args.iter().map(|&arg| Read::Value(arg)));
        self.reattach(edge, to, &args);
    }

    /// Puts a gap among the arguments for each removed parameter.
    pub(super) fn spread(&self, to: Block, mut args: impl Iterator<Item = Read>) -> SmallVec<[Read; 8]> {
        let mut next =
            |param: &Value| if self.tables.values[*param].is_removed { Some(Read::Nothing) } else { args.next() };
        self.func
            .dfg
            .block_params(to)
            .iter()
            .map(|param| next(param).expect("each parameter has an argument"))
            .collect()
    }

    fn reattach(&mut self, edge: Edge, to: Block, args: &[Read]) {
        debug_assert_eq!(args.len(), self.func.dfg.num_block_params(to), "the arguments do not fit {to}");
        self.attach(edge, to);
        self.give_args(edge, args, 0);
        self.mark_unwritten(edge);
    }

    /// Replaces the edge's branch with a jump along it.
    pub fn jump_instead(&mut self, kept: Edge) {
        let EdgeData { from, branch, slot, .. } = self[kept];
        debug_assert!(!self.is_pinned(from) && !is_call(self.opcode(branch)));
        for edge in self.outgoing(from).filter(|&edge| edge != kept) {
            self.remove_edge(edge);
        }
        self.unlink_operands(branch);
        let destination = self.destinations(branch)[slot as usize];
        self.func.dfg.insts[branch] = InstructionData::Jump { opcode: Opcode::Jump, destination };
        self.tables.insts[branch].opcode = Some(Opcode::Jump);
        self.tables.edges[kept].slot = 0;
        self.tables.blocks[from].outgoing = kept.0..kept.0 + 1;
        self.invalidate_analyses();
    }

    /// Swaps the destinations of a block's `brif`, which now tests `opposite`.
    pub fn invert_branch(&mut self, block: Block, opposite: Value) {
        let [first, second] = [0, 1].map(|slot| self.edge_from(block, slot));
        let had_lost_edges = self.has_lost_edges;
        let [(first_to, first_args), (second_to, second_args)] =
            [first, second].map(|edge| (self[edge].to, self.detach(edge)));
        self.reattach(first, second_to, &second_args);
        self.reattach(second, first_to, &first_args);
        self.has_lost_edges = had_lost_edges;
        self.swap_edge_counts(first, second);
        self.set_operand(self[first].branch, 0, opposite);
    }

    /// Puts a new block on the edge, which then leads there. Returns the jump that leaves it.
    pub fn split_edge(&mut self, edge: Edge) -> Inst {
        let EdgeData { from, to, branch, .. } = self[edge];
        let is_target_colder = match (self.count(from), self.count(to)) {
            (Some(from), Some(to)) => to < from,
            _ => self.is_out_of_line(to),
        };
        let block = self.new_block(from, if is_target_colder { to } else { from });
        let had_lost_edges = self.has_lost_edges;
        let (mut onward, mut produced) = (self.detach(edge), SmallVec::<[Read; 4]>::new());
        self.has_lost_edges = had_lost_edges;
        // What a `try_call` returns or throws exists only on its own edge.
        for (index, read) in onward.iter_mut().enumerate() {
            if matches!(read, Read::Returned(_) | Read::Thrown(_)) {
                produced.push(*read);
                let ty = self.ty(self.func.dfg.block_params(to)[index]);
                *read = Read::Value(self.append_param(block, ty));
            }
        }
        self.reattach(edge, block, &produced);
        self.at_end(block, branch).jump_reading(to, &onward)
    }

    /// Moves `first` and all after it to a new block, to which the old one jumps.
    pub fn split_block(&mut self, first: Inst) -> Block {
        let block = self.block_of(first);
        debug_assert!(!self.is_pinned(block));
        let tail = self.new_block(block, block);
        let mut next = Some(first);
        while let Some(inst) = next {
            next = self.func.layout.next_inst(inst);
            self.move_to_end(inst, tail);
        }
        self.hand_over_edges(block, tail);
        self.at_end(block, first).jump(tail, &[]);
        tail
    }

    pub(super) fn move_to_end(&mut self, inst: Inst, block: Block) {
        self.charge(1);
        self.func.layout.remove_inst(inst);
        self.func.layout.append_inst(inst, block);
        self.note_moved(inst, block);
    }

    fn hand_over_edges(&mut self, old: Block, new: Block) {
        self.tables.blocks[new].outgoing = std::mem::take(&mut self.tables.blocks[old].outgoing);
        for edge in self.outgoing(new) {
            self.tables.edges[edge].from = new;
        }
    }

    /// Appends a block to its only predecessor, which jumps to it. It must have no parameters.
    pub fn merge_into_predecessor(&mut self, block: Block) {
        let &[edge] = self.incoming(block) else { panic!("{block} has several predecessors") };
        let EdgeData { from, branch, .. } = self[edge];
        debug_assert!(self.params(block).next().is_none() && !self.is_pinned(block));
        let had_lost_edges = self.has_lost_edges;
        self.remove_edge(edge);
        self.has_lost_edges = had_lost_edges;
        self.unplace(branch);
        while let Some(inst) = self.func.layout.first_inst(block) {
            self.move_to_end(inst, from);
        }
        self.func.layout.remove_block(block);
        self.hand_over_edges(block, from);
    }

    /// Adds a parameter, for which each incoming edge must then be given an argument.
    pub fn append_param(&mut self, block: Block, ty: Type) -> Value {
        assert!(limits::has_room_for_params(self.func, block, 1), "{block} has too many parameters");
        let count = self.func.dfg.num_block_params(block);
        for index in 0..self.incoming(block).len() {
            let edge = self.incoming(block)[index];
            if self[edge].capacity as usize == count {
                let args = self.take_args(edge);
                self.give_args(edge, &args, count.max(2));
            }
            self.mark_unwritten(edge);
        }
        self.charge(self.incoming(block).len());
        let param = self.func.dfg.append_block_param(block, ty);
        self.define_param(param);
        self.tables.orphans.push(param);
        param
    }

    /// Puts a new parameter in the place of `old`, whose uses and arguments must then be given values of that type.
    pub fn replace_param(&mut self, old: Value, ty: Type) -> Value {
        let new = self.func.dfg.replace_block_param(old, ty);
        self.define_param(new);
        self.tables.values[old].is_removed = true;
        self.tables.orphans.push(new);
        new
    }

    /// Removes a parameter with its arguments. It must have no other use.
    pub fn remove_param(&mut self, param: Value) {
        let (block, index) = self.as_param(param).expect("only a parameter can be removed");
        for position in 0..self.incoming(block).len() {
            let edge = self.incoming(block)[position];
            self.relink(self.arg_node(edge, index), Read::Nothing);
        }
        self.charge(self.incoming(block).len());
        self.tables.values[param].is_removed = true;
        if !std::mem::replace(&mut self.tables.blocks[block].has_gaps, true) {
            self.tables.gapped.push(block);
        }
    }

    /// Closes the gaps that removed parameters have left, which changes the positions of the others.
    pub fn close_gaps(&mut self) {
        while let Some(block) = self.tables.gapped.pop() {
            self.tables.blocks[block].has_gaps = false;
            let params: SmallVec<[Value; 16]> = self.func.dfg.block_params(block).into();
            for position in 0..self.incoming(block).len() {
                let edge = self.incoming(block)[position];
                self.charge(params.len());
                let mut kept = 0;
                for (index, &param) in params.iter().enumerate() {
                    if !self.tables.values[param].is_removed {
                        self.move_arg(edge, index, kept);
                        kept += 1;
                    }
                }
                self.mark_unwritten(edge);
            }
            self.func.dfg.detach_block_params(block);
            for param in params.into_iter().filter(|&param| !self.tables.values[param].is_removed) {
                self.func.dfg.attach_block_param(block, param);
            }
        }
    }

    fn move_arg(&mut self, edge: Edge, from: usize, to: usize) {
        if from != to {
            let [from, to] = [from, to].map(|index| self.arg_node(edge, index));
            self.relink(to, self.tables.uses[from].read);
            self.relink(from, Read::Nothing);
        }
    }

    /// Makes the function itself say what the tables do, so that Cranelift or the embedder can read it.
    pub fn settle(&mut self) {
        self.close_gaps();
        for inst in std::mem::take(&mut self.tables.unwritten_contexts) {
            if self.is_placed(inst) {
                self.write_contexts(inst, self.current_contexts(inst));
            }
        }
        while let Some(edge) = self.tables.unwritten.pop() {
            let EdgeData { to, branch, slot, state, .. } = self[edge];
            if state != State::Unwritten {
                continue;
            }
            self.tables.edges[edge].state = State::Written;
            let args = self.reads(edge).into_iter().map(|read| read.as_block_arg().expect("an argument is missing"));
            let dfg = &mut self.func.stencil.dfg;
            // A new list, because destinations may share theirs.
            let call = BlockCall::new(to, args, &mut dfg.value_lists);
            dfg.insts[branch].branch_destination_mut(&mut dfg.jump_tables, &mut dfg.exception_tables)[slot as usize] =
                call;
        }
    }
}
