//! Copies blocks, and then gives each use the original or the copy of its value, whichever ran last.
//!
//! Between the first copy and [`Copier::repair`], a use need not be dominated by its definition. A pass may redirect
//! edges in that time, and copy the copies, as long as every path runs what some path of the original ran.

use super::{Forwarder, Role, Ssa, remove_dead_code};
use crate::host::{Inspect, Map, is_scalar, is_v128, limits};
use crate::ir::{Budget, Edge, Ir, Use};
use crate::unit::Unit;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Block, Inst, Value};
use cranelift_codegen::packed_option::PackedOption;
use smallvec::SmallVec;

/// A test of two tags has up to this many instructions.
const TEST_LIMIT: usize = 12;

/// Where the copy of an edge leads.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Route {
    /// To the copy of its destination, if that has one.
    Copy,
    Original,
    /// The copy cannot take it. A branch with one edge left becomes a jump, and its condition is not copied.
    Never,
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
    /// The edge that is left, for each block whose copy ends in a jump instead of a branch.
    decided: Map<Block, Edge>,
}

impl Copier {
    /// [Repairs](Self::repair) SSA form, and removes the parameters and the code that the copies have made needless.
    pub fn finish(self, unit: &mut Unit<'_>, forwarder: &mut Forwarder) {
        self.repair(&mut unit.ir);
        forwarder.tidy(&mut unit.ir);
        remove_dead_code(unit);
    }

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

    /// Copies `region`, which lists each block after those that dominate it. Nothing enters the copy yet.
    pub fn copy(&mut self, ir: &mut Ir<'_>, region: &[Block], route: impl Fn(Edge) -> Route) {
        self.make_blocks(ir, region);
        for &block in region {
            let mut possible = ir.outgoing(block).filter(|&edge| route(edge) != Route::Never);
            if let (Some(edge), None) = (possible.next(), possible.next())
                && ir.outgoing(block).len() > 1
            {
                self.decided.insert(block, edge);
            }
            self.copy_insts(ir, block, &route);
        }
    }

    /// Copies the block that `edge` leaves, with a jump along that edge in place of its branch. Returns the copy.
    pub fn copy_along(&mut self, ir: &mut Ir<'_>, edge: Edge) -> Block {
        let block = ir[edge].from;
        self.make_blocks(ir, &[block]);
        self.decided.insert(block, edge);
        self.copy_insts(ir, block, &|_| Route::Original);
        self.block(block)
    }

    fn make_blocks(&mut self, ir: &mut Ir<'_>, region: &[Block]) {
        // Clearing a map takes as long as the largest region that it has held.
        const KEPT: usize = 256;
        self.values.clear();
        self.values.shrink_to(KEPT);
        self.blocks.clear();
        self.blocks.shrink_to(KEPT);
        self.decided.clear();
        self.decided.shrink_to(KEPT);
        let mut last = region[region.len() - 1];
        for &block in region {
            debug_assert!(Self::can_copy(ir, block));
            last = ir.new_block(last, block);
            self.blocks.insert(block, last);
            for index in 0..ir.dfg.num_block_params(block) {
                let param = ir.dfg.block_params(block)[index];
                let copy = ir.append_param(last, ir.ty(param));
                ir.note_copied_value(param, copy);
                self.note(param, copy);
            }
        }
    }

    fn copy_insts(&mut self, ir: &mut Ir<'_>, block: Block, route: &impl Fn(Edge) -> Route) {
        let (branch, decided) = (ir.terminator(block), self.decided.get(&block).copied());
        let skipped = if decided.is_some() { branch_and_its_test(ir, branch) } else { SmallVec::new() };
        let (end, mut next) = (self.block(block), Some(ir.first_inst(block)));
        while let Some(inst) = next {
            next = ir.layout.next_inst(inst);
            if skipped.contains(&inst) {
                continue;
            }
            let retarget = |edge, to| self.destination(route(edge), to);
            let copy = ir.at_end(end, inst).copy(inst, |value| self.value(value), retarget);
            for index in 0..ir.results(inst).len() {
                self.note(ir.results(inst)[index], ir.results(copy)[index]);
            }
        }
        if let Some(edge) = decided {
            let args: SmallVec<[Value; 8]> = ir.edge_args(edge).flatten().map(|arg| self.value(arg)).collect();
            let to = self.destination(route(edge), ir[edge].to);
            ir.at_end(end, branch).jump(to, &args);
        }
    }

    fn destination(&self, route: Route, to: Block) -> Block {
        match self.blocks.get(&to) {
            Some(&copy) if route == Route::Copy => copy,
            _ => to,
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

    /// Says that what the pass has computed itself stands for `value` from there on, as a copy would.
    pub fn add_version(&mut self, ir: &mut Ir<'_>, value: Value, version: Value) {
        ir.note_copied_value(value, version);
        self.note(value, version);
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

    /// The latest call's copy of an edge out of its region, unless that was left out.
    pub fn edge(&self, ir: &Ir<'_>, edge: Edge) -> Option<Edge> {
        let from = self.block(ir[edge].from);
        match self.decided.get(&ir[edge].from) {
            Some(&kept) => (kept == edge).then(|| ir.edge_from(from, 0)),
            None => Some(ir.edge_from(from, ir[edge].slot)),
        }
    }

    /// Restores SSA form, and removes the blocks that have lost their way in. Some new parameters may have one input.
    pub fn repair(self, ir: &mut Ir<'_>) {
        ir.remove_unreachable_blocks();
        let mut invariants = Map::default();
        for &original in &self.copied {
            if let Some(invariant) = self.compute_once(ir, original, &invariants) {
                invariants.insert(original, invariant);
            }
        }
        let (mut ssa, mut versions) = (Ssa::default(), Vec::new());
        for &original in &self.copied {
            versions.clear();
            versions.extend(self.versions(original));
            let uses = distant_uses(ir, &versions);
            if uses.is_empty() {
                continue;
            }
            for param in repair_one(ir, &mut ssa, &versions, uses) {
                match invariants.get(&original) {
                    Some(&invariant) => ir.replace_uses(param, invariant),
                    None => ir.note_copied_value(original, param),
                }
            }
        }
    }

    fn versions(&self, original: Value) -> impl Iterator<Item = Value> + '_ {
        std::iter::successors(Some(original), |&value| self.next_copy[value].expand())
    }

    /// One more version, before all the others, of a value that is computed from nothing that differs between the copies.
    ///
    /// It stands in for the parameters where they would meet, since Cranelift hoists nothing that depends on a parameter.
    /// If there are none, it is dead. `invariants` has those that have been made so far, by their originals.
    fn compute_once(&self, ir: &mut Ir<'_>, original: Value, invariants: &Map<Value, Value>) -> Option<Value> {
        if ir.is_literal(original) {
            return None;
        }
        let model = ir.def(self.versions(original).find(|&version| ir.is_defined(version))?)?;
        let (mut operands, mut position) = (SmallVec::<[Value; 3]>::new(), ir.first_inst(ir.entry()));
        for operand in ir.args(model) {
            let original = self.original(operand);
            let is_copied = self.next_copy[original].is_some() && !ir.is_literal(operand);
            operands.push(if is_copied { *invariants.get(&original)? } else { operand });
        }
        if !ir.floats_freely(model) {
            return None;
        }
        // The operands' definitions all dominate the model, so one of them comes last.
        for &operand in operands.iter().filter(|&&operand| !ir.is_literal(operand)) {
            position = std::cmp::max_by(position, ir.point_after(operand), |&a, &b| ir.program_order(a, b));
        }
        for operand in &mut operands {
            if let Some(constant) = ir.def(*operand)
                && ir.is_literal(*operand)
            {
                let copy = ir.before(position).copy(constant, |value| value, |_, to| to);
                *operand = ir.result(copy);
            }
        }
        let renamed: SmallVec<[(Value, Value); 3]> = ir.args(model).zip(operands).collect();
        let rename = |value| renamed.iter().find(|pair| pair.0 == value).map_or(value, |pair| pair.1);
        let copy = ir.before(position).copy(model, rename, |_, to| to);
        Some(ir.result(copy))
    }
}

/// The branch, and the first few instructions of its block that nothing else needs.
fn branch_and_its_test(ir: &Ir<'_>, branch: Inst) -> SmallVec<[Inst; TEST_LIMIT]> {
    let mut insts = SmallVec::from_slice(&[branch]);
    for next in 0..TEST_LIMIT {
        let Some(&user) = insts.get(next) else { break };
        for operand in ir.args(user) {
            if let Some(def) = ir.def(operand)
                && ir.use_count(operand) == 1
                && ir.block_of(def) == ir.block_of(branch)
                && ir.is_pure(def)
                && ir.only_result(def).is_some()
            {
                insts.push(def);
            }
        }
    }
    insts
}

/// The uses that lie outside the block of the version that they read, sorted by block.
pub(super) fn distant_uses(ir: &Ir<'_>, versions: &[Value]) -> Vec<(Block, Use)> {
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
pub(super) fn roles(ir: &Ir<'_>, definitions: &[Value], uses: &[(Block, Use)]) -> Vec<Role> {
    let writes = definitions.iter().map(|&value| Role { block: ir.def_block(value), reads: false, writes: true });
    let reads = uses.chunk_by(|a, b| a.0 == b.0).map(|uses| Role { block: uses[0].0, reads: true, writes: false });
    writes.chain(reads).collect()
}

/// The bits of a constant that each distant use gets for itself, in place of a parameter.
pub(super) fn remade_constant(ir: &Ir<'_>, value: Value) -> Option<u128> {
    if is_scalar(ir.ty(value)) || is_v128(ir.ty(value)) { ir.literal(value) } else { None }
}

/// Returns the new parameters.
fn repair_one(ir: &mut Ir<'_>, ssa: &mut Ssa, versions: &[Value], mut uses: Vec<(Block, Use)>) -> Vec<Value> {
    let ty = ir.ty(versions[0]);
    // A constant must stay visible as one.
    if let Some(bits) = versions.iter().find_map(|&value| remade_constant(ir, value)) {
        for (_, user) in uses {
            let constant = ir.before(user.inst).constant(ty, bits);
            ir.set_use(user, constant);
        }
        return Vec::new();
    }
    let definitions: SmallVec<[Value; 4]> = versions.iter().copied().filter(|&value| ir.is_defined(value)).collect();
    // A redirected edge may name any version. If its own block defines one, that has run last.
    let homes: Map<Block, Value> = definitions.iter().map(|&value| (ir.def_block(value), value)).collect();
    for (block, user) in uses.extract_if(.., |(block, _)| homes.contains_key(block)) {
        ir.set_use(user, homes[&block]);
    }
    let by_block: Vec<&[(Block, Use)]> = uses.chunk_by(|a, b| a.0 == b.0).collect();
    ssa.prepare(ir, &roles(ir, &definitions, &uses), Budget::UNLIMITED).expect("the allowance has checked for room");
    ssa.build(ir, ty, |ir, role, value| {
        let Some(index) = role.checked_sub(definitions.len()) else { return Some(definitions[role]) };
        for &(_, user) in by_block[index] {
            ir.set_use(user, value?);
        }
        value
    })
}
