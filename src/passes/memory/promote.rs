//! Decides which fields get a register and which stores wait, and makes the edits.

use super::carried::{self, Carried};
use super::fields::{Field, Survey, indices};
use super::flow::{self, States};
use crate::analysis::pressure::{self, Promotion};
use crate::host::{Access, Inspect, Map, Set, limits};
use crate::ir::{Budget, Edge, Ir};
use crate::rule::Rule;
use crate::transform::{Role, Ssa, checkpoint, dissolve_casts};
use crate::unit::Unit;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Block, Inst, Opcode, Value};

/// Stores wait only if that makes them run at most this share as often, in at most so many places for each.
const SUNK_SHARE: f64 = 0.5;
const PLACES_PER_STORE: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Event {
    /// A load or store that stays, and gives the field its value.
    Kept,
    NeedlessLoad,
    SunkStore,
    /// A store, in place of those that were sunk.
    Flush,
}

/// Where a pending store can wait no longer.
#[derive(Clone, Copy)]
enum Deadline {
    Before(Inst),
    On(Edge),
}

#[derive(Default)]
struct Plan {
    /// In reverse postorder.
    events: Vec<(Inst, Event)>,
    deadlines: Vec<Deadline>,
    /// The back edges along which a store waits.
    waits_round: Vec<Edge>,
    /// The headers of the loops that the value is live into.
    loops: Vec<Block>,
}

pub(super) fn all(unit: &mut Unit<'_>, survey: &Survey) {
    let mut carried = carried::choose(&unit.ir, survey);
    let mut states = flow::solve(&unit.ir, survey, &carried);
    if states.as_ref().is_some_and(|states| carried::drop_unprofitable(unit, states, &mut carried)) {
        states = flow::solve(&unit.ir, survey, &carried);
    }
    let Some(states) = states else {
        return unit.journal.limit(format_args!("fields stay in memory"));
    };
    let mut work: Vec<(&Field, Plan)> = survey.fields.iter().zip(plans(&unit.ir, survey, &states, &carried)).collect();
    for (_, plan) in &mut work {
        plan.keep_stores_unless_sinking_pays(&unit.ir);
        plan.keep_loads_before_loops(&unit.ir);
    }
    work.retain(|(_, plan)| plan.events.iter().any(|&(_, event)| event != Event::Kept));

    let mut ssa = Ssa::default();
    let mut admitted = admit(unit, &mut ssa, &mut work).into_iter();
    work.retain(|_| admitted.next() == Some(true) && unit.journal.permits());
    add_checkpoints(unit, &mut work);
    // Splitting an edge drops the analyses, so every field's edges are split before the first is promoted.
    let mut landings = Map::default();
    for (field, plan) in &mut work {
        plan.insert_flushes(&mut unit.ir, field, &mut landings);
    }
    let mut loads = Vec::new();
    for (field, plan) in &mut work {
        promote(unit, &mut ssa, field, plan, &mut loads);
    }
    // A stored value or a base may be one of these loads, so each stays as a cast until all have their values.
    dissolve_casts(&mut unit.ir, loads);
}

/// Gives each loop that carries a field a checkpoint, where the field is stored and loaded again.
fn add_checkpoints(unit: &mut Unit<'_>, work: &mut [(&Field, Plan)]) {
    let (ir, mut headers) = (&unit.ir, Vec::new());
    // The load that a checkpoint repeats, by the loop and the field.
    let mut loads = Map::<(Block, usize), Inst>::default();
    for (index, (_, plan)) in work.iter().enumerate() {
        headers.extend(plan.loops.iter().copied().chain(plan.waits_round.iter().map(|&edge| ir[edge].to)));
        let carrying: Set<Block> = plan.loops.iter().copied().collect();
        for &(load, _) in plan.events.iter().filter(|event| event.1 == Event::NeedlessLoad) {
            if let Some(header) = ir.loops().innermost(ir.block_of(load)).filter(|header| carrying.contains(header)) {
                loads.entry((header, index)).or_insert(load);
            }
        }
    }
    headers.sort_unstable();
    headers.dedup();
    let back_edges: Vec<Vec<Edge>> = headers.iter().map(|&header| ir.back_edges(header)).collect();
    let waiting: Vec<Set<Edge>> = work.iter().map(|(_, plan)| plan.waits_round.iter().copied().collect()).collect();

    let ir = &mut unit.ir;
    for (header, edges) in headers.into_iter().zip(back_edges) {
        for checkpoint in checkpoint::add(ir, unit.target, header, &edges, header) {
            let period = checkpoint::PERIOD;
            unit.journal
                .did(Rule::Checkpoint, format_args!("the loop at {header} visits memory every {period} iterations"));
            for (index, (field, plan)) in work.iter_mut().enumerate() {
                if waiting[index].contains(&checkpoint.edge) {
                    plan.deadlines.push(Deadline::Before(checkpoint.fence));
                }
                if let Some(&load) = loads.get(&(header, index)) {
                    let flags = Access::of(ir, load).expect("it is a load").flags;
                    let offset = field.location.offset().expect("only such a field is carried");
                    let position = ir.terminator(ir.block_of(checkpoint.fence));
                    let reload = ir.before(position).like(load).load(field.ty, flags, field.location.base, offset);
                    plan.events.push((ir.def(reload).expect("it is a result"), Event::Kept));
                }
            }
        }
    }
}

/// For each field, the plan in which every store that can waits.
fn plans(ir: &Ir<'_>, survey: &Survey, states: &States, carried: &SecondaryMap<Block, Carried>) -> Vec<Plan> {
    let mut plans: Vec<Plan> = survey.fields.iter().map(|_| Plan::default()).collect();
    for &block in ir.blocks() {
        let mut state = states[block];
        for step in survey.steps(block) {
            for index in indices(state.pending & step.seen) {
                plans[index].deadlines.push(Deadline::Before(step.inst));
            }
            for index in indices(step.own) {
                let event = if step.stored != 0 {
                    Event::SunkStore
                } else if state.known & step.own != 0 && ir.opcode(step.inst) == Opcode::Load {
                    Event::NeedlessLoad
                } else {
                    Event::Kept
                };
                plans[index].events.push((step.inst, event));
            }
            state = state.after(step);
        }
        for edge in ir.outgoing(block) {
            let next = states[ir[edge].to];
            let mut can_wait = next.pending | next.overwritten;
            if ir.retreats(edge) {
                can_wait &= carried[ir[edge].to].variables;
                for index in indices(state.pending & can_wait) {
                    plans[index].waits_round.push(edge);
                }
            }
            for index in indices(state.pending & !can_wait) {
                plans[index].deadlines.push(Deadline::On(edge));
            }
        }
    }
    plans
}

impl Plan {
    fn keep_stores_unless_sinking_pays(&mut self, ir: &Ir<'_>) {
        let frequency_of = |inst| ir.heat().block(ir.block_of(inst));
        let stores = || self.events.iter().filter(|event| event.1 == Event::SunkStore).map(|event| event.0);
        let mut flushes = 0.0;
        for &deadline in &self.deadlines {
            flushes += match deadline {
                Deadline::Before(inst) => frequency_of(inst),
                Deadline::On(edge) if ir.is_pinned(ir[edge].from) => f64::INFINITY,
                Deadline::On(edge) => ir.heat().edge(edge),
            };
        }
        let pays = stores().any(|store| ir.loops().depth(ir.block_of(store)) > 0)
            && (1..=PLACES_PER_STORE * stores().count()).contains(&self.deadlines.len())
            && flushes <= SUNK_SHARE * stores().map(frequency_of).sum::<f64>();
        if pays {
            return;
        }
        self.deadlines.clear();
        self.waits_round.clear();
        for (_, event) in self.events.iter_mut().filter(|event| event.1 == Event::SunkStore) {
            *event = Event::Kept;
        }
    }

    /// Where a loop goes on loading the field, Cranelift may give it the value of the load before it, and hoist more.
    fn keep_loads_before_loops(&mut self, ir: &Ir<'_>) {
        if self.events.iter().any(|event| event.1 == Event::SunkStore) {
            return;
        }
        let depth = |inst| ir.loops().depth(ir.block_of(inst));
        for index in 1..self.events.len() {
            let [(before, _), (next, event)] = [self.events[index - 1], self.events[index]];
            if event == Event::Kept && ir.opcode(next) == Opcode::Load && depth(next) > depth(before) {
                self.events[index - 1].1 = Event::Kept;
            }
        }
    }

    fn by_block<'a>(&'a self, ir: &Ir<'_>) -> Vec<&'a [(Inst, Event)]> {
        self.events.chunk_by(|a, b| ir.block_of(a.0) == ir.block_of(b.0)).collect()
    }

    fn roles(&self, ir: &Ir<'_>) -> Vec<Role> {
        let reads = |&(_, event): &(Inst, Event)| matches!(event, Event::NeedlessLoad | Event::Flush);
        let role = |events: &[(Inst, Event)]| Role {
            block: ir.block_of(events[0].0),
            reads: reads(&events[0]),
            writes: !events.iter().all(reads),
        };
        self.by_block(ir).into_iter().map(role).collect()
    }

    /// Keeps the order of events at one instruction, where a flush comes first.
    fn sort(&mut self, ir: &Ir<'_>) {
        self.events.sort_by(|a, b| ir.program_order(a.0, b.0).then((b.1 == Event::Flush).cmp(&(a.1 == Event::Flush))));
    }

    /// The plan as it will be once the flushes are in, to see where the value would be live.
    fn forecast(&self, ir: &Ir<'_>) -> Self {
        let mut plan = Self { events: self.events.clone(), ..Self::default() };
        for &deadline in &self.deadlines {
            let position = match deadline {
                Deadline::Before(inst) => inst,
                Deadline::On(edge) => ir[edge].branch,
            };
            plan.events.push((position, Event::Flush));
        }
        plan.sort(ir);
        plan
    }

    /// They store zero for now. `landings` has the jump that ends the new block of each edge that has been split.
    fn insert_flushes(&mut self, ir: &mut Ir<'_>, field: &Field, landings: &mut Map<Edge, Inst>) {
        let (Some(model), Some(offset)) = (field.movable_store, field.location.offset()) else { return };
        let flags = Access::of(ir, model).expect("it is a store").flags;
        for &deadline in &self.deadlines {
            let position = match deadline {
                Deadline::Before(inst) => inst,
                Deadline::On(edge) => *landings.entry(edge).or_insert_with(|| ir.split_edge(edge)),
            };
            let mut at = ir.before(position);
            let zero = at.constant(field.ty, 0);
            self.events.push((at.store(flags, zero, field.location.base, offset), Event::Flush));
        }
    }
}

/// Says for each field whether there is a register for it. Those past the work limit get no answer.
fn admit(unit: &mut Unit<'_>, ssa: &mut Ssa, work: &mut [(&Field, Plan)]) -> Vec<bool> {
    let (ir, budget, mut promotions) = (&unit.ir, unit.ir.budget(), Vec::new());
    // Every field may need a parameter at one merge, and so may a checkpoint's counter.
    let room = limits::spare_params(ir).saturating_sub(1);
    for (field, plan) in work.iter_mut() {
        if promotions.len() == room || ssa.prepare(ir, &plan.forecast(ir).roles(ir), budget).is_none() {
            unit.journal.limit(format_args!("some fields behind {} stay in memory", field.location.base));
            break;
        }
        plan.loops = ssa.merges(ir).filter(|&merge| ir.loops().is_header(merge)).collect();
        let accesses = plan.events.iter().map(|&(inst, _)| ir.block_of(inst)).collect();
        promotions.push(Promotion { ty: field.ty, accesses, merges: ssa.merges(ir).collect() });
    }
    let mut room = carried::room_in_loops(unit);
    let mut admitted = pressure::admit(unit, &promotions, &room);
    // A variable that stays in memory sets its loop's pace. One more there costs little, and spares the prologue the checkpoint's register.
    let mut crowded = Set::<Block>::default();
    for ((_, plan), &is_admitted) in work.iter().zip(&admitted) {
        if !is_admitted && !plan.waits_round.is_empty() {
            crowded.extend(plan.loops.iter().filter(|&&header| carried::may_run_once(&unit.ir, header)));
        }
    }
    if !crowded.is_empty() {
        for header in crowded {
            room[header].integer = room[header].integer.saturating_sub(1);
        }
        admitted = pressure::admit(unit, &promotions, &room);
    }
    for ((field, _), _) in work.iter().zip(&admitted).filter(|(_, admitted)| !**admitted) {
        unit.journal.declined(format_args!("{} stays in memory: there is no register for it", field.location));
    }
    admitted
}

/// Adds the loads that it has turned into casts to `loads`.
fn promote(unit: &mut Unit<'_>, ssa: &mut Ssa, field: &Field, plan: &mut Plan, loads: &mut Vec<Inst>) {
    let ir = &mut unit.ir;
    plan.sort(ir);
    let by_block = plan.by_block(ir);
    ssa.prepare(ir, &plan.roles(ir), Budget::UNLIMITED).expect("the forecast had room");
    let params = ssa.build(ir, field.ty, |ir, index, mut value| {
        for &(inst, event) in by_block[index] {
            match event {
                Event::NeedlessLoad => {
                    let known = value.expect("the field is known here");
                    if let Some(source) = ir.def_by(ir.uncast(known), Opcode::Load) {
                        ir.note_forwarded(source, Some(inst));
                    }
                    ir.set_cast(inst, known);
                    loads.push(inst);
                }
                Event::Flush => ir.set_operand(inst, 0, value.expect("a store is pending here")),
                Event::Kept | Event::SunkStore => {
                    let (own, mut at) = match ir.only_result(inst) {
                        Some(loaded) => (loaded, ir.after(inst)),
                        None => (ir.arg(inst, 0), ir.before(inst)),
                    };
                    value = Some(at.cast(field.ty, own));
                }
            }
            if event == Event::SunkStore {
                ir.erase(inst);
            }
        }
        value
    });
    for param in params {
        let inputs: Vec<Value> = ir.inputs(param).filter_map(|(_, input)| input).collect();
        for input in inputs {
            if let Some(source) = ir.def_by(ir.uncast(input), Opcode::Load) {
                ir.note_forwarded(source, None);
            }
        }
    }
    for &header in &plan.loops {
        unit.journal.at(header).credit(Rule::ForwardField, 1);
    }
    if plan.deadlines.is_empty() {
        unit.journal.did(Rule::ForwardField, format_args!("{} is kept in a register", field.location));
    } else {
        unit.journal.did(Rule::SinkStore, format_args!("{} is stored only where it can be seen", field.location));
    }
}
