//! Removes the objects that never escape.
//!
//! A *web* is the allocations and block parameters that edges connect. If a name is dead once it has been passed on, each object
//! has one name at a time. Each name then gets a slot, and an edge copies the fields from one to the next.

use super::home::{Extent, Home, field_of};
use super::uses::{Field, Name, Touch};
use crate::analysis::invariance::HOIST_LIMIT;
use crate::analysis::work::CALL_WORK;
use crate::host::{Flags, Inspect, Map, Set};
use crate::ir::{Budget, Edge, Ir};
use crate::machine::{Bank, Registers};
use crate::rule::Rule;
use crate::unit::Unit;
use cranelift_codegen::ir::{Inst, Opcode, Value};
use std::collections::BTreeMap;

/// More would not stay in registers.
const MOST_CARRIED_FIELDS: usize = 16;

/// An edge passes one name, plus a constant, for another. Names go by their positions.
#[derive(Clone, Copy)]
struct Link {
    edge: Edge,
    from: usize,
    to: usize,
    addend: i64,
}

impl Link {
    fn moves_fields(self) -> bool {
        self.from != self.to || self.addend != 0
    }
}

#[derive(Default)]
struct Graph {
    names: Vec<Name>,
    /// For each name, the links into it and out of it.
    links: Vec<Vec<Link>>,
}

/// For each name of a web.
struct Plan {
    extent: Extent,
    /// What an edge must bring it.
    carried: Vec<Field>,
}

pub(super) fn remove(unit: &mut Unit<'_>, allocations: &[Inst]) {
    let (graph, budget) = (Graph::new(&unit.ir, allocations), unit.ir.budget());
    let (mut seen, mut removable) = (vec![false; graph.names.len()], Vec::new());
    let mut unfinished = None;
    for (first, &call) in allocations.iter().enumerate() {
        let web = graph.web_of(first, &mut seen);
        if web.is_empty() || !web.iter().all(|&index| graph.stays_inside(&unit.ir, index)) {
            continue;
        }
        let block = unit.ir.block_of(call);
        match graph.plan(unit, &web, budget) {
            Ok(plans) => removable.push((block, plans)),
            Err(_) if !unit.ir.is_within(budget) => {
                unfinished = Some(block);
                break;
            }
            Err(reason) => super::leave_allocated(unit, block, reason),
        }
    }
    for (block, plans) in removable {
        if super::take_room(unit, block, plans.values().map(|plan| plan.extent.size).sum()) && unit.journal.permits() {
            graph.rewrite(&mut unit.ir, &plans);
            let rule = if plans.len() == 1 { Rule::RemoveObject } else { Rule::RemoveMergedObjects };
            unit.journal.at(block).did(rule, format_args!("the object in {block} is never allocated"));
        }
    }
    if let Some(block) = unfinished {
        super::give_up(unit, block);
    }
}

impl Graph {
    /// The allocations come first.
    fn new(ir: &Ir<'_>, allocations: &[Inst]) -> Self {
        let names: Vec<Name> = allocations.iter().map(|&call| Name::new(ir, ir.result(call))).collect();
        let mut graph = Self { links: vec![Vec::new(); names.len()], names };
        let (mut positions, mut from) = (Map::<Value, usize>::default(), 0);
        while from < graph.names.len() {
            for index in 0..graph.names[from].touches.len() {
                let (_, Touch::Pass { edge, param, addend }) = graph.names[from].touches[index] else { continue };
                let to = *positions.entry(param).or_insert(graph.names.len());
                if to == graph.names.len() {
                    graph.names.push(Name::new(ir, param));
                    graph.links.push(Vec::new());
                }
                let link = Link { edge, from, to, addend };
                graph.links[from].push(link);
                if to != from {
                    graph.links[to].push(link);
                }
            }
            from += 1;
        }
        graph
    }

    /// Empty if it has been seen.
    fn web_of(&self, first: usize, seen: &mut [bool]) -> Vec<usize> {
        let (mut web, mut pending) = (Vec::new(), vec![first]);
        while let Some(index) = pending.pop() {
            if !std::mem::replace(&mut seen[index], true) {
                web.push(index);
                pending.extend(self.links[index].iter().flat_map(|link| [link.from, link.to]));
            }
        }
        web
    }

    fn links_into(&self, index: usize) -> impl Iterator<Item = Link> + '_ {
        self.links[index].iter().copied().filter(move |link| link.to == index)
    }

    fn links_from(&self, index: usize) -> impl Iterator<Item = Link> + '_ {
        self.links[index].iter().copied().filter(move |link| link.from == index)
    }

    /// Whether the name does not escape, and is given nothing from outside its web.
    fn stays_inside(&self, ir: &Ir<'_>, index: usize) -> bool {
        let name = &self.names[index];
        name.touches.iter().all(|&(_, touch)| touch != Touch::Escape)
            && self.links_into(index).count() == ir.inputs(name.root).count()
    }

    fn plan(&self, unit: &Unit<'_>, web: &[usize], budget: Budget) -> Result<BTreeMap<usize, Plan>, &'static str> {
        const TOO_LARGE: &str = "it is too large";
        let ir = &unit.ir;
        let (mut carried, mut plans) = (self.carried_fields(ir, web).ok_or(TOO_LARGE)?, BTreeMap::new());
        if !self.repays_copies(ir, web, &carried) {
            return Err("its fields would be copied more often than it is made");
        }
        if !self.copies_fit(ir, web, &carried, unit.target.resident_registers()) {
            return Err("a loop would copy more of its fields than there are registers");
        }
        let mut extents = Vec::new();
        for &index in web {
            let name = &self.names[index];
            let live = name.live_blocks(ir, budget).ok_or(TOO_LARGE)?;
            let (mut edges, mut touches) = (Set::default(), name.touches.clone());
            for link in self.links_from(index) {
                if live.contains(&ir[link.edge].to) || !edges.insert(link.edge) || ir.is_pinned(ir[link.edge].from) {
                    return Err("it has two names at once");
                }
                let fields = carried[&link.to].iter().filter_map(|field| field.moved(link.addend));
                touches.extend(fields.map(|field| (ir[link.edge].branch, Touch::Load(field))));
            }
            touches.sort_by(|a, b| ir.program_order(a.0, b.0));
            let extent = Extent::of(touches.iter().filter_map(|&(_, touch)| field_of(touch))).ok_or(TOO_LARGE)?;
            let initial = carried[&index].iter().fold(0, |bytes, &field| bytes | extent.bytes(field));
            extent.follow_stores(ir, &name.range(ir, &live), &touches, initial, budget).ok_or(super::READS_HEADER)?;
            extents.push(extent);
        }
        for (&index, extent) in web.iter().zip(extents) {
            plans.insert(index, Plan { extent, carried: carried.remove(&index).unwrap_or_default() });
        }
        Ok(plans)
    }

    /// A pointer is passed from one parameter to another by one move, or none.
    fn repays_copies(&self, ir: &Ir<'_>, web: &[usize], carried: &Map<usize, Vec<Field>>) -> bool {
        // A loop with no count may run far longer than is guessed, and is then all that matters.
        const LONGER: f64 = 16.0;
        let doubt = |block| {
            if ir.count(block).is_some() {
                1.0
            } else {
                LONGER.powi(ir.loops().depth(block).min(HOIST_LIMIT as u32) as i32)
            }
        };
        let weight = |block| ir.heat().block(block) * doubt(block);
        let (mut saved, mut added) = (0.0, 0.0);
        for &index in web {
            let name = &self.names[index];
            let accesses = name.touches.iter().filter(|&&(_, touch)| field_of(touch).is_some());
            saved += accesses.map(|&(inst, _)| weight(ir.block_of(inst))).sum::<f64>();
            if ir.def(name.root).is_some() {
                saved += CALL_WORK as f64 * weight(ir.def_block(name.root));
                continue;
            }
            for link in self.links_from(index).filter(|link| link.moves_fields()) {
                added += carried[&link.to].len().saturating_sub(1) as f64
                    * ir.heat().edge(link.edge)
                    * doubt(ir[link.edge].from);
            }
        }
        added <= saved
    }

    /// A field that gets no register keeps its accesses, and is copied through memory as well.
    fn copies_fit(&self, ir: &Ir<'_>, web: &[usize], carried: &Map<usize, Vec<Field>>, room: Registers) -> bool {
        let params = web.iter().filter(|&&index| ir.def(self.names[index].root).is_none());
        let mut links = params.flat_map(|&index| self.links_from(index));
        links.all(|link| {
            let count = |bank| carried[&link.to].iter().filter(|field| Bank::of(field.ty) == Some(bank)).count();
            !link.moves_fields()
                || ir.loops().depth(ir[link.edge].from) == 0
                || [Bank::Integer, Bank::Float].into_iter().all(|bank| count(bank) <= room[bank] as usize)
        })
    }

    /// For each parameter, the fields that are loaded through it, or through one that it is passed on to.
    fn carried_fields(&self, ir: &Ir<'_>, web: &[usize]) -> Option<Map<usize, Vec<Field>>> {
        let mut carried: Map<usize, Vec<Field>> = web.iter().map(|&index| (index, Vec::new())).collect();
        let mut pending = Vec::new();
        for &index in web {
            let mut stored_in = Map::default();
            for &(inst, touch) in &self.names[index].touches {
                let block = ir.block_of(inst);
                let is_stored = |field| stored_in.get(&field).is_some_and(|&at| ir.dominators().dominates(at, block));
                match touch {
                    Touch::Store(field) if !is_stored(field) => _ = stored_in.insert(field, block),
                    Touch::Load(field) if !is_stored(field) => pending.push((index, field)),
                    _ => {}
                }
            }
        }
        while let Some((index, field)) = pending.pop() {
            let own = carried.get_mut(&index)?;
            if ir.def(self.names[index].root).is_some() || own.contains(&field) {
                continue;
            }
            if own.len() == MOST_CARRIED_FIELDS {
                return None;
            }
            own.push(field);
            for link in self.links_into(index) {
                pending.push((link.from, field.moved(link.addend)?));
            }
        }
        Some(carried)
    }

    fn rewrite(&self, ir: &mut Ir<'_>, plans: &BTreeMap<usize, Plan>) {
        let (mut homes, mut links) = (Map::default(), Vec::new());
        for (&index, plan) in plans {
            homes.insert(index, Home::new(ir, self.names[index].root, plan.extent));
            links.extend(self.links_into(index).filter(|link| link.moves_fields()));
        }
        links.sort_by_key(|link| link.edge);
        for links in links.chunk_by(|a, b| a.edge == b.edge) {
            let (edge, mut values) = (links[0].edge, Vec::new());
            let jump = if ir.opcode(ir[edge].branch) == Opcode::Jump { ir[edge].branch } else { ir.split_edge(edge) };
            let mut at = ir.before(jump);
            // An edge may swap two names.
            for link in links {
                for &field in &plans[&link.to].carried {
                    let source = field.moved(link.addend).expect("it has been planned");
                    let (address, offset) = homes[&link.from].place(&mut at, source);
                    values.push((homes[&link.to], field, at.load(field.ty, Flags::NOTRAP, address, offset)));
                }
            }
            for (home, field, value) in values {
                let (address, offset) = home.place(&mut at, field);
                at.store(Flags::NOTRAP, value, address, offset);
            }
        }
        for &index in plans.keys() {
            homes[&index].move_in(ir, self.names[index].root, &self.names[index].touches);
        }
    }
}
