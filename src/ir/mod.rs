//! The function being optimised, with its uses, edges and census. This is the only code that edits it.
//!
//! Every edit keeps those true. Analyses of control flow are computed when they are asked for, and borrow the `Ir`.
//! An edit needs the `Ir` mutably, and one that changes an edge drops them, so a stale analysis cannot be read.
//!
//! - No operand is an alias, and replacing a value rewrites its uses.
//! - Block arguments live in the use lists, where one can be read or set in constant time. They are written back to
//!   the function by [`Ir::settle`], which also closes the gaps that removed parameters leave.
//! - A value that loses its last use is queued, and [`Ir::remove_dead_code`] deletes it.

mod build;
mod census;
mod check;
mod counts;
mod dead;
mod dominators;
mod edges;
mod edit;
mod heat;
mod helpers;
mod import;
mod labels;
mod loops;
mod order;
mod origins;
mod regions;
mod scan;
mod uses;

pub(crate) use build::At;
pub(crate) use census::Kind;
pub(crate) use dominators::Dominators;
pub(crate) use edges::Edge;
pub(crate) use heat::{Guess, Heat};
pub(crate) use import::{Imports, Part};
pub(crate) use loops::Loops;
pub(crate) use order::Order;
pub(crate) use regions::Region;
pub(crate) use uses::{Place, Use};

use crate::hints::Effects;
use crate::host::{Inspect, Set};
use cranelift_codegen::entity::{EntitySet, ListPool, PrimaryMap, SecondaryMap};
use cranelift_codegen::ir::{Block, FuncRef, Function, Inst, Opcode, Type, Value};
use cranelift_codegen::packed_option::PackedOption;
use std::cell::{Cell, OnceCell};
use std::ops::Deref;

#[derive(Clone, Copy, Default)]
struct ValueInfo {
    first_use: PackedOption<uses::Node>,
    use_count: u32,
    def: PackedOption<Inst>,
    /// Invalid for an alias, and until the definition has been met.
    ty: Type,
    is_literal: bool,
    /// A parameter that is gone, but still holds its position.
    is_removed: bool,
}

#[derive(Clone, Copy, Default)]
struct InstInfo {
    /// The first of the instruction's uses, which are numbered in a row.
    first_operand: u32,
    opcode: Option<Opcode>,
    first_result: PackedOption<Value>,
    /// `None` once it is erased.
    block: PackedOption<Block>,
    /// What it counts as in the census, and which lists name it already.
    kinds: census::Kinds,
    listed: census::Kinds,
}

/// The memory behind an [`Ir`], which lasts from one function to the next.
#[derive(Default)]
pub(crate) struct Tables {
    values: SecondaryMap<Value, ValueInfo>,
    insts: SecondaryMap<Inst, InstInfo>,
    uses: PrimaryMap<uses::Node, uses::NodeData>,
    blocks: SecondaryMap<Block, edges::BlockInfo>,
    edges: PrimaryMap<Edge, edges::EdgeData>,
    edge_lists: ListPool<Edge>,
    census: census::Census,
    /// Values that may have no use left.
    orphans: Vec<Value>,
    /// Edges whose arguments differ from those in the function, and blocks with removed parameters.
    unwritten: Vec<Edge>,
    gapped: Vec<Block>,
    /// The instructions whose exception table names other values than their uses do.
    unwritten_contexts: Set<Inst>,
    touched: Vec<Block>,
    /// The operands that were aliases: where, and which.
    aliases: Vec<(Inst, u32, Value)>,
    order: Cached<Order>,
    dominators: Cached<Dominators>,
    loops: Cached<Loops>,
    heat: Cached<Heat>,
}

/// An analysis, or while there is none, the memory of the last one.
#[derive(Default)]
struct Cached<T> {
    fresh: OnceCell<Box<T>>,
    spare: Cell<Option<Box<T>>>,
}

impl<T: Default> Cached<T> {
    #[inline]
    fn get(&self, compute: impl FnOnce(&mut T)) -> &T {
        self.fresh.get_or_init(|| {
            let mut analysis = self.spare.take().unwrap_or_default();
            compute(&mut analysis);
            analysis
        })
    }

    fn invalidate(&mut self) {
        if let Some(analysis) = self.fresh.take() {
            self.spare.set(Some(analysis));
        }
    }
}

pub(crate) struct Ir<'a> {
    func: &'a mut Function,
    tables: Tables,
    priors: SecondaryMap<Block, heat::Prior>,
    /// Empty without a profile.
    edge_counts: SecondaryMap<Edge, Option<f64>>,
    /// The blocks whose handler's address is taken, and all that lead to them. Their branches must stay.
    pinned: EntitySet<Block>,
    origins: origins::Origins,
    callees: PrimaryMap<FuncRef, Effects>,
    has_helpers: bool,
    size: usize,
    has_lost_edges: bool,
    has_queued_unused: bool,
    work: Cell<u64>,
}

/// An allowance of steps for work that would otherwise grow faster than the function.
#[derive(Clone, Copy)]
pub(crate) struct Budget(u64);

impl Budget {
    pub const UNLIMITED: Self = Self(u64::MAX);
    const FLOOR: u64 = 100_000;
    const PER_ITEM: u64 = 64;
}

impl Ir<'_> {
    #[inline]
    pub fn order(&self) -> &Order {
        self.tables.order.get(|order| order.compute(self))
    }

    #[inline]
    pub fn dominators(&self) -> &Dominators {
        self.tables.dominators.get(|dominators| dominators.compute(self))
    }

    #[inline]
    pub fn loops(&self) -> &Loops {
        self.tables.loops.get(|loops| loops.compute(self))
    }

    #[inline]
    pub fn heat(&self) -> &Heat {
        self.tables.heat.get(|heat| heat.compute(self))
    }

    /// The reachable blocks in reverse postorder.
    #[inline]
    pub fn blocks(&self) -> &[Block] {
        self.order().blocks()
    }

    pub fn entry(&self) -> Block {
        self.func.layout.entry_block().expect("the function has a body")
    }

    pub fn insts(&self, block: Block) -> impl DoubleEndedIterator<Item = Inst> + '_ {
        self.func.layout.block_insts(block).inspect(|_| self.charge(1))
    }

    #[inline]
    pub fn params(&self, block: Block) -> impl Iterator<Item = Value> + Clone + '_ {
        self.func.dfg.block_params(block).iter().copied().filter(|&param| !self.tables.values[param].is_removed)
    }

    #[inline]
    pub fn is_placed(&self, inst: Inst) -> bool {
        self.tables.insts[inst].block.is_some()
    }

    /// Whether the value's instruction or parameter is still there.
    pub fn is_defined(&self, value: Value) -> bool {
        let info = &self.tables.values[value];
        info.def.expand().map_or(!info.is_removed && !info.ty.is_invalid(), |def| self.is_placed(def))
    }

    #[inline]
    pub fn is_literal(&self, value: Value) -> bool {
        self.tables.values[value].is_literal
    }

    /// How many instructions the function has now.
    pub fn size(&self) -> usize {
        self.size
    }

    #[inline]
    pub fn block_size(&self, block: Block) -> usize {
        self.tables.blocks[block].size as usize
    }

    /// Whether the block must keep its name and all its edges, and cannot be copied.
    #[inline]
    pub fn is_pinned(&self, block: Block) -> bool {
        self.pinned.contains(block)
    }

    /// Counts steps of work. The iterators over instructions, uses and inputs count their own.
    #[inline]
    pub fn charge(&self, steps: usize) {
        self.work.set(self.work.get() + steps as u64);
    }

    pub fn work(&self) -> u64 {
        self.work.get()
    }

    /// An allowance from now on, in proportion to the function's size.
    pub fn budget(&self) -> Budget {
        let size = self.func.dfg.num_insts() + self.tables.uses.len();
        Budget(self.work() + Budget::FLOOR + Budget::PER_ITEM * size as u64)
    }

    #[inline]
    pub fn is_within(&self, budget: Budget) -> bool {
        self.work() <= budget.0
    }

    fn invalidate_analyses(&mut self) {
        let Tables { order, dominators, loops, heat, .. } = &mut self.tables;
        order.invalidate();
        dominators.invalidate();
        loops.invalidate();
        heat.invalidate();
    }
}

/// For what the tables do not hold. The function's own block arguments are out of date until it is settled.
impl Deref for Ir<'_> {
    type Target = Function;

    #[inline]
    fn deref(&self) -> &Function {
        self.func
    }
}

/// The tables answer the commonest questions, because Cranelift's accessors are not inlined across crates.
impl Inspect for Ir<'_> {
    #[inline]
    fn func(&self) -> &Function {
        self.func
    }

    #[inline]
    fn opcode(&self, inst: Inst) -> Opcode {
        self.tables.insts[inst].opcode.expect("the instruction has been placed")
    }

    #[inline]
    fn ty(&self, value: Value) -> Type {
        self.tables.values[value].ty
    }

    #[inline]
    fn def(&self, value: Value) -> Option<Inst> {
        self.tables.values[value].def.expand()
    }

    #[inline]
    fn result(&self, inst: Inst) -> Value {
        self.tables.insts[inst].first_result.expect("the instruction has a result")
    }

    #[inline]
    fn block_of(&self, inst: Inst) -> Block {
        self.tables.insts[inst].block.expect("the instruction is in the layout")
    }

    #[inline]
    fn def_block(&self, value: Value) -> Block {
        match self.def(value) {
            Some(inst) => self.block_of(inst),
            None => self.func.dfg.value_def(value).unwrap_block(),
        }
    }

    #[inline]
    fn literal(&self, value: Value) -> Option<u128> {
        if self.is_literal(value) { self.inst_literal(self.def(value)?) } else { None }
    }
}
