//! Allocates an object only on the paths where it escapes. This is partial escape analysis (Stadler and others, 2014).
//!
//! The blocks that it does not escape in are copied. The originals keep it in a slot, and leave by *exits* for the copy, in
//! which it is real. An exit does one of two things:
//!
//! ```text
//! restart:  jump to the copy of the allocation          rebuild:  v9 = call fn0(v0)
//!           ; nothing since has had an effect                     store v1, v9+8
//!                                                                 jump to where the exit led
//! ```
//!
//! An allocator may read memory, or collect, and so move or free what the function has loaded since. Its stack map knows
//! nothing of that. So it is called in the very state that the input had: a restart repeats the loads, and a rebuild passes no
//! access at all, unless the allocator is private.

use super::home::{Extent, Home, Stored, field_of};
use super::uses::{Name, Touch};
use crate::analysis::observed::Effect;
use crate::analysis::work::{CALL_WORK, work_of};
use crate::host::{Access, Inspect, Map, Set, is_call};
use crate::ir::{Budget, Edge, Ir, Use};
use crate::machine::{Bank, Registers};
use crate::rule::Rule;
use crate::transform::{Allowance, Copier, Copies, Route};
use crate::unit::Unit;
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Block, Inst, Opcode};

/// Two branches that nothing is known of give this.
const MOST_ESCAPING_SHARE: f64 = 0.75;
/// A restart does again all that came before its exit. This much may be lost where that is marked or counted cold, and this
/// much elsewhere.
const MOST_WORK_AT_COLD_EXIT: usize = 256;
const MOST_WORK_AT_EXIT: usize = CALL_WORK;
/// Each is a store and a load on every path, unless the exit is cold. More cost half of what a call does.
const MOST_SPILLS: u32 = 3;
/// Its latency, since each load may wait for the one before.
const LOAD_WORK: usize = 4;
/// The cost of what must not come before an exit.
const FORBIDDEN: usize = usize::MAX;
/// An allocation is no longer a large part of more instructions.
const LARGEST_COPY: usize = 400;
const ALLOWANCE_FLOOR: usize = 1000;

struct Plan {
    call: Inst,
    /// With only the touches of `blocks`.
    name: Name,
    /// The whole live range, and the part of it in which the object is not real.
    range: Vec<Block>,
    blocks: Vec<Block>,
    exits: Vec<Edge>,
    extent: Extent,
    /// What is stored at the end of each block, if the object is rebuilt.
    stored: Option<Map<Block, Stored>>,
    is_rare: bool,
}

/// Says whether it changed anything.
pub(super) fn sink(unit: &mut Unit<'_>, allocations: &[Inst]) -> bool {
    let (mut calls, budget) = (Vec::new(), unit.ir.budget());
    for &call in allocations {
        let block = unit.ir.block_of(call);
        if unit.ir.heat().is_cold(block) || unit.ir.is_restart(call) || unit.ir.is_pinned(block) {
            continue;
        }
        // One that never escapes has been judged already.
        let name = Name::new(&unit.ir, unit.ir.result(call));
        if !name.touches.iter().any(|(_, touch)| matches!(touch, Touch::Escape | Touch::Pass { .. })) {
            continue;
        }
        match Plan::new(unit, name, budget) {
            Ok(_) => calls.push((call, block)),
            Err(_) if !unit.ir.is_within(budget) => {
                super::give_up(unit, block);
                return false;
            }
            Err(reason) => super::leave_allocated(unit, block, reason),
        }
    }
    if calls.is_empty() || unit.journal.has_stopped() {
        return false;
    }
    for &(call, _) in calls.iter().rev() {
        unit.ir.split_block(call);
    }
    let plans = choose(unit, &calls);
    let (mut copier, mut homes) = (Copier::default(), Vec::new());
    for plan in &plans {
        homes.push(plan.make_exits(&mut unit.ir, &mut copier));
    }
    copier.repair(&mut unit.ir);
    for (plan, home) in plans.iter().zip(homes) {
        home.move_in(&mut unit.ir, plan.name.root, &plan.name.touches);
    }
    !plans.is_empty()
}

/// Plans whose live ranges have no block in common. Each call now starts a block, and comes with the one that it was in.
fn choose(unit: &mut Unit<'_>, calls: &[(Inst, Block)]) -> Vec<Plan> {
    let mut allowance = Allowance::new(&unit.ir, ALLOWANCE_FLOOR + unit.ir.size() / 2);
    let (mut plans, mut taken) = (Vec::new(), EntitySet::new());
    for &(call, block) in calls {
        let name = Name::new(&unit.ir, unit.ir.result(call));
        let plan = match Plan::new(unit, name, allowance.budget) {
            Ok(plan) if plan.range.iter().all(|&block| !taken.contains(block)) => plan,
            _ if unit.ir.is_within(allowance.budget) => continue,
            _ => {
                super::give_up(unit, block);
                break;
            }
        };
        let exit_size = 2 * plan.name.aliases.len() + 3 * plan.name.touches.len();
        if !allowance.spend(&unit.ir, &Copies::whole(&unit.ir, &plan.blocks, exit_size * plan.exits.len())) {
            super::give_up(unit, block);
            break;
        }
        if super::take_room(unit, block, plan.extent.size) && unit.journal.permits() {
            let rule = if plan.stored.is_some() { Rule::RebuildObject } else { Rule::RestartForObject };
            unit.journal.at(block).did(rule, format_args!("the object in {block} is allocated only where it escapes"));
            taken.extend(plan.range.iter().copied());
            plans.push(plan);
        }
    }
    plans
}

impl Plan {
    fn new(unit: &Unit<'_>, mut name: Name, budget: Budget) -> Result<Self, &'static str> {
        const USUALLY_ESCAPES: &str = "it escapes on its usual path";
        const TOO_LARGE: &str = "it is too large, or lives too long";
        let ir = &unit.ir;
        let (call, start) = (ir.def(name.root).expect("it is an allocation"), ir.def_block(name.root));
        if name.touches.iter().any(|&(inst, touch)| touch == Touch::Escape && ir.block_of(inst) == start) {
            return Err(USUALLY_ESCAPES);
        }
        let live = name.live_blocks(ir, budget).ok_or(TOO_LARGE)?;
        let range = name.range(ir, &live);
        let (blocks, exits) = divide(ir, &name, &range, &live);
        let escaping: f64 = exits.iter().map(|&exit| ir.heat().edge(exit)).sum();
        if blocks.is_empty() || escaping > MOST_ESCAPING_SHARE * ir.heat().block(start) {
            return Err(USUALLY_ESCAPES);
        }
        // The copy of a loop would get a second entry.
        if ir.loops().irreducible || exits.iter().any(|&exit| ir.loops().depth(ir[exit].to) > ir.loops().depth(start)) {
            return Err("it escapes in a loop that it outlives");
        }
        let size = from_call(ir, call, &blocks).take(LARGEST_COPY + 1).count();
        if size > LARGEST_COPY || blocks.iter().any(|&block| ir.is_pinned(block)) {
            return Err(TOO_LARGE);
        }
        let inside: Set<Block> = blocks.iter().copied().collect();
        name.touches.retain(|&(inst, _)| inside.contains(&ir.block_of(inst)));
        name.aliases.retain(|&(alias, _)| inside.contains(&ir.def_block(alias)));
        let extent = Extent::of(name.touches.iter().filter_map(|&(_, touch)| field_of(touch))).ok_or(TOO_LARGE)?;
        let stored = extent.follow_stores(ir, &blocks, &name.touches, 0, budget).ok_or(super::READS_HEADER)?;
        let is_rare = exits.iter().all(|&exit| is_rare(ir, exit));
        let mut plan = Self { call, name, range, blocks, exits, extent, stored: None, is_rare };
        match plan.obstacle_to_rebuilding(unit, &stored) {
            None => plan.stored = Some(stored),
            Some(_) if plan.can_restart(ir) => {}
            Some(reason) => return Err(reason),
        }
        Ok(plan)
    }

    /// For each exit, the most that any way to it costs. The object's own loads and stores are free.
    fn costs_before_exits(&self, ir: &Ir<'_>, cost_of: impl Fn(Inst) -> usize) -> Vec<usize> {
        let accesses = self.name.touches.iter().filter(|&&(_, touch)| field_of(touch).is_some());
        let (own, mut costs) = (Set::from_iter(accesses.map(|&(inst, _)| inst)), Map::<Block, usize>::default());
        for inst in from_call(ir, self.call, &self.blocks).skip(1).filter(|inst| !own.contains(inst)) {
            let cost = costs.entry(ir.block_of(inst)).or_default();
            *cost = cost.saturating_add(cost_of(inst));
        }
        for &block in &self.blocks[1..] {
            let earlier = ir.predecessors(block).filter_map(|from| costs.get(&from).copied()).max().unwrap_or(0);
            let earlier = if ir.loops().is_header(block) { FORBIDDEN } else { earlier };
            costs.insert(block, costs[&block].saturating_add(earlier));
        }
        self.exits.iter().map(|&exit| costs[&ir[exit].from]).collect()
    }

    /// How many more values would be spilled round the allocation at an exit than where it is.
    fn added_spills(&self, unit: &Unit<'_>) -> u32 {
        let (ir, inside) = (&unit.ir, Set::from_iter(self.blocks.iter().copied()));
        let own = Set::from_iter(self.name.touches.iter().map(|&(inst, _)| inst));
        let outlives = |user: Use| own.contains(&user.inst) || !inside.contains(&ir.block_of(user.inst));
        let mut live = Registers::default();
        for &value in from_call(ir, self.call, &self.blocks).skip(1).flat_map(|inst| ir.results(inst)) {
            if let Some(bank) = Bank::of(ir.ty(value))
                && !ir.is_literal(value)
                && ir.uses(value).any(outlives)
            {
                live[bank] += 1;
            }
        }
        let room = unit.target.survivors(ir, self.call);
        live.integer.saturating_sub(room.integer) + live.float.saturating_sub(room.float)
    }

    fn obstacle_to_rebuilding(&self, unit: &Unit<'_>, stored: &Map<Block, Stored>) -> Option<&'static str> {
        let ir = &unit.ir;
        // A callee, inlined or not, may use the allocator's state or move its arguments.
        let is_private = ir.effects_of(self.call).is_private && !ir.has_stack_map(self.call);
        let cost_of = |inst| match Effect::of(ir, inst) {
            Effect::None => 0,
            _ if is_call(ir.opcode(inst)) => FORBIDDEN,
            Effect::Trap => 0,
            Effect::Access(..) if is_private && !ir.may_be_inlined(inst) => 0,
            _ => FORBIDDEN,
        };
        let branches_on_null =
            |&(inst, touch): &(Inst, Touch)| touch == Touch::NullTest && !self.traps_on_null(ir, inst);
        if self.costs_before_exits(ir, cost_of).contains(&FORBIDDEN) {
            Some(if is_private {
                "a call, an inlined body or a loop comes before it escapes"
            } else {
                "too much happens before it escapes, and its allocator is not `private`"
            })
        } else if self.exits.iter().map(|&exit| stored[&ir[exit].from]).any(|stored| stored.surely != stored.perhaps) {
            Some("the ways to its escape store to different fields")
        } else if self.name.touches.iter().any(branches_on_null) {
            Some("it is tested for null, and too much happens before it escapes")
        } else if !self.is_rare && self.added_spills(unit) > MOST_SPILLS {
            Some("too many values would be spilled round its allocation")
        } else {
            None
        }
    }

    /// Whether it is a check that can be made after the allocation, wherever that is.
    fn traps_on_null(&self, ir: &Ir<'_>, test: Inst) -> bool {
        ir.opcode(test) == Opcode::Trapz && ir.block_of(test) == self.blocks[0]
    }

    fn can_restart(&self, ir: &Ir<'_>) -> bool {
        let cost_of = |inst| match Effect::of(ir, inst) {
            _ if is_call(ir.opcode(inst)) => FORBIDDEN,
            Effect::None | Effect::Trap => work_of(ir, inst),
            Effect::Access(_, access) if access.stored.is_none() => LOAD_WORK,
            _ => FORBIDDEN,
        };
        let is_surely_rare = |exit: Edge| ir.heat().is_surely_cold(ir[exit].to) || ir.heat().is_rare(exit);
        let most = |exit| if is_surely_rare(exit) { MOST_WORK_AT_COLD_EXIT } else { MOST_WORK_AT_EXIT };
        self.costs_before_exits(ir, cost_of).into_iter().zip(&self.exits).all(|(work, &exit)| work <= most(exit))
    }

    /// The originals use the object as before, until SSA form has been repaired.
    fn make_exits(&self, ir: &mut Ir<'_>, copier: &mut Copier) -> Home {
        let (home, inside) = (Home::new(ir, self.name.root, self.extent), Set::from_iter(self.blocks.iter().copied()));
        ir.set_restart(self.call);
        copier.copy(ir, &self.blocks, |_| Route::Copy);
        for &exit in &self.exits {
            let (from, jump) = (ir[exit].from, ir.split_edge(exit));
            match &self.stored {
                Some(stored) => self.rebuild(ir, copier, home, jump, stored[&from]),
                None => ir.redirect_with(ir.edge_from(ir.block_of(jump), 0), copier.block(self.blocks[0]), &[]),
            }
        }
        for &block in &self.blocks[1..] {
            for edge in ir.incoming(block).to_vec() {
                if !inside.contains(&ir[edge].from) {
                    ir.redirect(edge, copier.block(block));
                }
            }
        }
        if self.is_rare {
            self.blocks.iter().for_each(|&block| ir.set_cold(copier.block(block)));
        }
        home
    }

    fn rebuild(&self, ir: &mut Ir<'_>, copier: &mut Copier, home: Home, jump: Inst, stored: Stored) {
        let mut at = ir.before(jump);
        let call = at.copy(self.call, |value| value, |_, to| to);
        let (object, mut left) = (at.ir.result(call), stored.surely);
        if let Some(&(check, _)) = self.name.touches.iter().find(|&&(_, touch)| touch == Touch::NullTest) {
            at.copy(check, |_| object, |_, to| to);
        }
        for &(store, touch) in &self.name.touches {
            let Touch::Store(field) = touch else { continue };
            let bytes = self.extent.bytes(field);
            if bytes & left != 0 && bytes & !stored.surely == 0 {
                left &= !bytes;
                let flags = Access::of(at.ir, store).expect("it is a store").flags;
                let (address, offset) = home.place(&mut at, field);
                let value = at.load(field.ty, flags.for_slot(), address, offset);
                at.store(flags.for_new_object(), value, object, field.offset as i32);
            }
        }
        assert_eq!(left, 0, "some store has stored each byte");
        for &(alias, addend) in &self.name.aliases {
            let version =
                if alias == self.name.root { object } else { at.binary_with(Opcode::Iadd, object, addend as u128) };
            copier.add_version(at.ir, alias, version);
        }
    }
}

fn is_rare(ir: &Ir<'_>, exit: Edge) -> bool {
    ir.heat().is_cold(ir[exit].to) && !ir.is_fallback(ir[exit].to) || ir.heat().is_rare(exit)
}

/// The instructions of the blocks, from the call in the first of them on.
fn from_call<'a>(ir: &'a Ir<'_>, call: Inst, blocks: &'a [Block]) -> impl Iterator<Item = Inst> + 'a {
    let first = std::iter::successors(Some(call), |&inst| ir.layout.next_inst(inst)).inspect(|_| ir.charge(1));
    first.chain(blocks[1..].iter().flat_map(|&block| ir.insts(block)))
}

/// The blocks in which the object need not be real, in reverse postorder, and the edges on which it must become so.
fn divide(ir: &Ir<'_>, name: &Name, range: &[Block], live: &Set<Block>) -> (Vec<Block>, Vec<Edge>) {
    let (mut real, mut passing) = (Set::default(), Set::default());
    for &(inst, touch) in &name.touches {
        match touch {
            Touch::Escape => _ = real.insert(ir.block_of(inst)),
            Touch::Pass { edge, .. } => _ = passing.insert(edge),
            _ => {}
        }
    }
    // The sooner an exit comes, the less has happened before it.
    for &block in range.iter().rev() {
        let must_escape = ir.outgoing(block).len() > 0
            && ir.outgoing(block).all(|edge| passing.contains(&edge) || real.contains(&ir[edge].to));
        if must_escape || ir.heat().is_cold(block) {
            real.insert(block);
        }
    }
    let (mut reached, mut blocks, mut exits) = (Set::from_iter([range[0]]), Vec::new(), Vec::new());
    for &block in range {
        if !reached.contains(&block) || real.contains(&block) {
            continue;
        }
        blocks.push(block);
        for edge in ir.outgoing(block) {
            let to = ir[edge].to;
            if passing.contains(&edge) || live.contains(&to) && real.contains(&to) {
                exits.push(edge);
            } else if live.contains(&to) {
                reached.insert(to);
            }
        }
    }
    (blocks, exits)
}
