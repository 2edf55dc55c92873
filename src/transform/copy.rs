//! Copies blocks, and then gives each use the original or the copy of its value, whichever ran last.
//!
//! Between the first copy and [`Copier::repair`], a use need not be dominated by its definition. A pass may redirect
//! edges in that time, and copy the copies, as long as every path runs what some path of the original ran.

use super::{Role, Ssa};
use crate::host::{Inspect, Map, is_scalar, is_v128, limits};
use crate::ir::{Budget, Edge, Ir, Use};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Block, Inst, Value};
use cranelift_codegen::packed_option::PackedOption;
use smallvec::SmallVec;

/// Repairs that cannot take more steps than this need no estimate.
const NEGLIGIBLE_REPAIR: usize = 60_000;

/// What a pass may still spend on copies, in instructions and in the work of repairing SSA form after them.
pub(crate) struct Allowance {
    instructions: usize,
    pub budget: Budget,
    ssa: Ssa,
    /// The steps that repairs would take at worst, for the regions that have not been looked at closely.
    assumed: usize,
    /// How many more parameters every block has room for. Each copied value may need one at the same merge.
    spare_params: Option<usize>,
}

impl Allowance {
    pub fn new(ir: &Ir<'_>, instructions: usize) -> Self {
        Self { instructions, budget: ir.budget(), ssa: Ssa::default(), assumed: 0, spare_params: None }
    }

    /// Says whether copies of `region` with this many instructions in all fit, and if so, counts them.
    pub fn spend(&mut self, ir: &Ir<'_>, region: &[Block], instructions: usize) -> bool {
        let Some(left) = self.instructions.checked_sub(instructions) else { return false };
        let values = || {
            let results = |block| ir.insts(block).flat_map(|inst| ir.results(inst).iter().copied());
            region.iter().flat_map(move |&block| ir.params(block).chain(results(block)))
        };
        let shared =
            || values().filter(|&value| ir.uses(value).any(|user| ir.block_of(user.inst) != ir.def_block(value)));
        let shared_count = shared().count();
        let spare_params = *self.spare_params.get_or_insert_with(|| limits::spare_params(ir));
        // A copy may be given one parameter of its own, such as a counter.
        let Some(spare_params) = spare_params.checked_sub(shared_count + 1) else { return false };
        let at_worst = shared_count * ir.num_edges();
        if self.assumed + at_worst <= NEGLIGIBLE_REPAIR {
            self.assumed += at_worst;
        } else {
            for value in shared() {
                if self.ssa.prepare(ir, &roles(ir, &[value], &distant_uses(ir, &[value])), self.budget).is_none() {
                    return false;
                }
            }
        }
        (self.instructions, self.spare_params) = (left, Some(spare_params));
        limits::has_room_for_values(ir, instructions + self.assumed + self.ssa.merges_seen())
    }

    /// The same, for one copy of the whole region.
    pub fn spend_on(&mut self, ir: &Ir<'_>, region: &[Block]) -> bool {
        self.spend(ir, region, region.iter().map(|&block| ir.insts(block).count()).sum())
    }
}

#[derive(Default)]
pub(crate) struct Copier {
    /// The value of the input that each copy stands for.
    originals: SecondaryMap<Value, PackedOption<Value>>,
    /// The originals, and for each value its next copy, in a list that starts at the original.
    copied: Vec<Value>,
    next_copy: SecondaryMap<Value, PackedOption<Value>>,
    /// The copies that the latest call made.
    values: Map<Value, Value>,
    blocks: Map<Block, Block>,
}

impl Copier {
    /// Whether a copy of the block would do what it does. A handler's address names one block only.
    pub fn can_copy(ir: &Ir<'_>, block: Block) -> bool {
        block != ir.entry() && !ir.is_pinned(block)
    }

    /// Whether the loop can be copied, and the edges into it sent elsewhere.
    pub fn can_copy_loop(ir: &Ir<'_>, header: Block) -> bool {
        ir.loops().is_natural(header)
            && limits::has_room_for_params(ir, header, 1)
            && ir.params(header).all(|param| ir.is_free_param(param))
            && ir.loops().body(header).iter().all(|&block| Self::can_copy(ir, block))
            && ir.predecessors(header).all(|from| !ir.is_pinned(from))
    }

    /// Copies `region`, which lists each block after those that dominate it. An edge between its blocks leads to the
    /// copy, unless it `leaves`. Nothing enters the copy yet.
    pub fn copy(&mut self, ir: &mut Ir<'_>, region: &[Block], leaves: impl Fn(Edge) -> bool) {
        self.make_blocks(ir, region);
        for &block in region {
            self.copy_insts(ir, block, None, &leaves);
        }
    }

    /// Copies the block that `edge` leaves, with a jump along that edge in place of its branch. Returns the copy.
    pub fn copy_along(&mut self, ir: &mut Ir<'_>, edge: Edge) -> Block {
        let (block, to, branch) = (ir[edge].from, ir[edge].to, ir[edge].branch);
        self.make_blocks(ir, &[block]);
        self.copy_insts(ir, block, Some(branch), &|_| true);
        let args: Vec<Value> = ir.edge_args(edge).flatten().map(|arg| self.value(arg)).collect();
        ir.at_end(self.block(block), branch).jump(to, &args);
        self.block(block)
    }

    fn make_blocks(&mut self, ir: &mut Ir<'_>, region: &[Block]) {
        // Clearing a map takes as long as the largest region that it has held.
        const KEPT: usize = 256;
        self.values.clear();
        self.values.shrink_to(KEPT);
        self.blocks.clear();
        self.blocks.shrink_to(KEPT);
        let mut last = region[region.len() - 1];
        for &block in region {
            debug_assert!(Self::can_copy(ir, block));
            last = ir.new_block(last, ir.layout.is_cold(block));
            self.blocks.insert(block, last);
            if let Some(count) = ir.count(block) {
                ir.set_count(last, count);
            }
            if ir.is_unlikely(block) {
                ir.set_unlikely(last);
            }
            for index in 0..ir.dfg.num_block_params(block) {
                let param = ir.dfg.block_params(block)[index];
                let copy = ir.append_param(last, ir.ty(param));
                ir.note_copied_value(param, copy);
                self.note(param, copy);
            }
        }
    }

    fn copy_insts(&mut self, ir: &mut Ir<'_>, block: Block, end: Option<Inst>, leaves: &impl Fn(Edge) -> bool) {
        let mut next = Some(ir.first_inst(block));
        while let Some(inst) = next.filter(|_| next != end) {
            next = ir.layout.next_inst(inst);
            let retarget = |edge, to| self.blocks.get(&to).copied().filter(|_| !leaves(edge)).unwrap_or(to);
            let copy = ir.at_end(self.block(block), inst).copy(inst, |value| self.value(value), retarget);
            for index in 0..ir.results(inst).len() {
                self.note(ir.results(inst)[index], ir.results(copy)[index]);
            }
        }
    }

    fn note(&mut self, value: Value, copy: Value) {
        let original = self.original(value);
        self.originals[copy] = original.into();
        self.next_copy[copy] = std::mem::replace(&mut self.next_copy[original], copy.into());
        if self.next_copy[copy].is_none() {
            self.copied.push(original);
        }
        self.values.insert(value, copy);
    }

    /// The latest call's copy of a value, or the value itself if that was not copied.
    pub fn value(&self, value: Value) -> Value {
        self.values.get(&value).copied().unwrap_or(value)
    }

    fn original(&self, value: Value) -> Value {
        self.originals[value].expand().unwrap_or(value)
    }

    /// The latest call's copy of a block of its region.
    pub fn block(&self, block: Block) -> Block {
        self.blocks[&block]
    }

    /// Restores SSA form, and removes the blocks that have lost their way in. Some new parameters may have one input.
    pub fn repair(self, ir: &mut Ir<'_>) {
        ir.remove_unreachable_blocks();
        let (mut ssa, mut values) = (Ssa::default(), Vec::new());
        for &original in &self.copied {
            values.clear();
            values.extend(std::iter::successors(Some(original), |&value| self.next_copy[value].expand()));
            let uses = distant_uses(ir, &values);
            if !uses.is_empty() {
                repair_one(ir, &mut ssa, &values, uses);
            }
        }
    }
}

/// The uses that lie outside the block of the version that they read, sorted by block.
fn distant_uses(ir: &Ir<'_>, versions: &[Value]) -> Vec<(Block, Use)> {
    let mut uses = Vec::new();
    for &value in versions {
        if ir.use_count(value) == 0 {
            continue;
        }
        let home = if ir.is_defined(value) { Some(ir.def_block(value)) } else { None };
        uses.extend(
            ir.uses(value).map(|user| (ir.block_of(user.inst), user)).filter(|&(block, _)| Some(block) != home),
        );
    }
    uses.sort_by_key(|&(block, _)| block);
    uses
}

/// The definitions first, and then the blocks of the uses, none of which may hold a definition.
fn roles(ir: &Ir<'_>, definitions: &[Value], uses: &[(Block, Use)]) -> Vec<Role> {
    let writes = definitions.iter().map(|&value| Role { block: ir.def_block(value), reads: false, writes: true });
    let reads = uses.chunk_by(|a, b| a.0 == b.0).map(|uses| Role { block: uses[0].0, reads: true, writes: false });
    writes.chain(reads).collect()
}

fn repair_one(ir: &mut Ir<'_>, ssa: &mut Ssa, versions: &[Value], mut uses: Vec<(Block, Use)>) {
    let ty = ir.ty(versions[0]);
    // A constant must stay visible as one.
    if let Some(bits) = versions.iter().find_map(|&value| ir.literal(value)).filter(|_| is_scalar(ty) || is_v128(ty)) {
        for (_, user) in uses {
            let constant = ir.before(user.inst).constant(ty, bits);
            ir.set_use(user, constant);
        }
        return;
    }
    let definitions: SmallVec<[Value; 4]> = versions.iter().copied().filter(|&value| ir.is_defined(value)).collect();
    // A redirected edge may name any version. If its own block defines one, that has run last.
    let homes: Map<Block, Value> = definitions.iter().map(|&value| (ir.def_block(value), value)).collect();
    for (block, user) in uses.extract_if(.., |(block, _)| homes.contains_key(block)) {
        ir.set_use(user, homes[&block]);
    }
    let by_block: Vec<&[(Block, Use)]> = uses.chunk_by(|a, b| a.0 == b.0).collect();
    ssa.prepare(ir, &roles(ir, &definitions, &uses), Budget::UNLIMITED).expect("the allowance has checked for room");
    let params = ssa.build(ir, ty, |ir, role, value| {
        let Some(index) = role.checked_sub(definitions.len()) else { return Some(definitions[role]) };
        for &(_, user) in by_block[index] {
            ir.set_use(user, value?);
        }
        value
    });
    for param in params {
        ir.note_copied_value(versions[0], param);
    }
}
