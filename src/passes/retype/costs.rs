//! Chooses a web's banks by a minimum cut. The source side is the integer bank, and one cast costs as much as
//! its block is frequent.

use super::flexible::{Node, counterpart};
use super::sites::Site;
use super::webs::{End, Flow, Web};
use crate::analysis::live_range::CallCrossings;
use crate::analysis::locations::Location;
use crate::analysis::recurrence::Recurrences;
use crate::host::{Access, Inspect, Set};
use crate::ir::{Budget, Ir, Kind};
use crate::min_cut::{self, INFINITE, Network};
use crate::rule::Rule;
use crate::summary::Obstacle;
use crate::unit::Unit;
use cranelift_codegen::ir::{Block, Inst};

/// A cast on a loop-carried chain costs its latency, which is this much more than its issue slot.
const RECURRENCE: f64 = 3.0;
/// An integer arm that has no crossing may be the only one that runs. So one is added there only if the other arms outweigh
/// it as they would a cold one.
const REGRET: f64 = 64.0;
/// Some cores forward an integer from a store to a load in no time, and a float in nine cycles. That is two casts and more.
const FLOAT_FORWARDING: f64 = 2.5;
/// A float that lives across a call is stored and reloaded.
const SPILL: f64 = 2.0;
/// In a loop that happens on every iteration, and it is dearer than both casts that it would save.
const SPILL_IN_LOOP: f64 = 12.0;
/// The integer weight of a web's hottest cast.
const SCALE: f64 = (1u64 << 32) as f64;
/// Charged for changing a node, so that a tie, or a rounding error, keeps its type.
const INERTIA: i64 = 16;

const INTEGER: min_cut::Node = 0;
const FLOAT: min_cut::Node = 1;

fn vertex(end: End) -> min_cut::Node {
    match end {
        End::Integer => INTEGER,
        End::Float => FLOAT,
        End::Flexible(index) => index + 2,
    }
}

pub(super) struct Solver<'a> {
    network: Network,
    recurrences: Recurrences,
    crossings: CallCrossings<'a>,
    budget: Budget,
    /// Arcs of finite cost, which are scaled once the largest is known.
    arcs: Vec<(min_cut::Node, min_cut::Node, f64)>,
    sites: Vec<(Site, End)>,
    /// The fixed places that each loop stores to.
    stored: Option<Set<(Block, Location)>>,
    /// The block of a call that makes the float bank dear.
    blocking_call: Option<Block>,
}

impl<'a> Solver<'a> {
    pub fn new(unit: &Unit<'_>, calls: &'a [Inst]) -> Self {
        Self {
            network: Network::default(),
            recurrences: Recurrences::default(),
            crossings: CallCrossings::new(&unit.ir, calls),
            budget: unit.ir.budget(),
            arcs: Vec::new(),
            sites: Vec::new(),
            stored: None,
            blocking_call: None,
        }
    }

    /// The nodes that should change bank.
    pub fn solve(&mut self, unit: &mut Unit<'_>, web: &Web) -> Vec<Node> {
        let Some(&first) = web.nodes.first() else { return Vec::new() };
        let named = web.nodes.iter().find(|node| matches!(node, Node::Param(_))).unwrap_or(&first);
        let (name, ty) = (named.output(&unit.ir).or(web.flows.first().map(|flow| flow.value)), named.ty(&unit.ir));
        if self.cut(unit, web).is_none() {
            name.into_iter().for_each(|name| unit.journal.limit(format_args!("{name} stays {ty}")));
            return Vec::new();
        }
        let nodes = (0..)
            .zip(&web.nodes)
            .map(|(index, &node)| (node, self.network.on_source_side(vertex(End::Flexible(index)))));
        let flips: Vec<Node> = nodes
            .filter(|&(node, is_integer)| node.ty(&unit.ir).is_int() != is_integer)
            .map(|(node, _)| node)
            .collect();
        if !flips.is_empty() && !unit.journal.permits() {
            return Vec::new();
        }
        if let Some(name) = name
            && unit.journal.is_read()
        {
            let changed = flips.iter().find(|node| matches!(node, Node::Param(_))).or(flips.first());
            match (changed, self.blocking_call) {
                (Some(node), _) => {
                    let (name, ty) =
                        (node.output(&unit.ir).unwrap_or(name), counterpart(node.ty(&unit.ir)).unwrap_or(ty));
                    unit.journal.plans(format_args!("{name} becomes {ty}, with {} more in its web", flips.len() - 1));
                    let params =
                        flips.iter().filter_map(|node| if let Node::Param(param) = node { Some(*param) } else { None });
                    for param in params {
                        unit.journal.at(unit.ir.def_block(param)).credit(Rule::RetypeParam, 1);
                    }
                }
                (None, Some(block)) => {
                    unit.journal.declined(format_args!(
                        "{name} stays {ty}: live across the call in {block}, which overwrites the float registers; if \
                         it is rare, mark {block} cold or use a profile"
                    ));
                    unit.journal.at(block).left(Obstacle::Call, "floats stay in integer registers, to outlive a call");
                }
                (None, None) => {
                    unit.journal.declined(format_args!("{name} stays {ty}: the other bank would be no cheaper"))
                }
            }
        }
        flips
    }

    fn cut(&mut self, unit: &Unit<'_>, web: &Web) -> Option<()> {
        self.network.clear();
        self.arcs.clear();
        self.blocking_call = None;
        for pull in [INFINITE, -INFINITE] {
            let terminal = self.network.add_node();
            self.network.pull_to_source(terminal, pull);
        }
        for &node in &web.nodes {
            let own = self.network.add_node();
            self.network.pull_to_source(own, if node.ty(&unit.ir).is_int() { INERTIA } else { -INERTIA });
            if let Some(inst) = node.inst() {
                let forwarding = if self.is_carried_in_memory(&unit.ir, inst) { FLOAT_FORWARDING } else { 0.0 };
                let surcharge = node.float_surcharge(unit) + forwarding;
                self.charge_float(own, surcharge * unit.ir.heat().block(unit.ir.block_of(inst)));
            }
        }
        for &(a, b) in &web.ties {
            let [a, b] = [a, b].map(|index| vertex(End::Flexible(index)));
            self.network.add_arc(a, b, INFINITE);
            self.network.add_arc(b, a, INFINITE);
        }
        for &(user, index) in &web.constants {
            let weight = unit.ir.frequency_of(user);
            self.charge_float(vertex(End::Flexible(index)), weight);
        }
        for flow in &web.flows {
            self.charge_casts(unit, web, flow);
            self.charge_latency(unit, web, flow);
            self.charge_calls(unit, web, flow)?;
        }
        let hottest = self.arcs.iter().map(|arc| arc.2).fold(f64::MIN_POSITIVE, f64::max);
        for &(from, to, cost) in &self.arcs {
            match (from, to, (cost / hottest * SCALE) as i64) {
                (INTEGER, node, cost) => self.network.pull_to_source(node, cost),
                (node, FLOAT, cost) => self.network.pull_to_source(node, -cost),
                (from, to, cost) => self.network.add_arc(from, to, cost),
            }
        }
        self.network.solve(|steps| {
            unit.ir.charge(steps);
            unit.ir.is_within(self.budget).then_some(())
        })
    }

    /// Whether this loads an integer that the last iteration of its loop has stored.
    fn is_carried_in_memory(&mut self, ir: &Ir<'_>, inst: Inst) -> bool {
        let place = |inst| {
            let (header, location) =
                (ir.loops().innermost(ir.block_of(inst))?, Location::of(ir, &Access::of(ir, inst)?));
            (!ir.loops().contains(header, ir.def_block(location.base))).then_some((header, location))
        };
        if !ir.only_result(inst).is_some_and(|loaded| ir.ty(loaded).is_int()) {
            return false;
        }
        place(inst).is_some_and(|own| {
            self.stored.get_or_insert_with(|| ir.unordered(Kind::FieldStore).filter_map(place).collect()).contains(&own)
        })
    }

    /// Charges `cost` if `from` is an integer and `to` a float.
    fn charge(&mut self, from: min_cut::Node, to: min_cut::Node, cost: f64) {
        if cost > 0.0 && from != to && from != FLOAT && to != INTEGER && (from, to) != (INTEGER, FLOAT) {
            self.arcs.push((from, to, cost));
        }
    }

    /// A negative cost is charged for the integer bank.
    fn charge_float(&mut self, node: min_cut::Node, cost: f64) {
        self.charge(INTEGER, node, cost);
        self.charge(node, FLOAT, -cost);
    }

    fn charge_difference(&mut self, a: End, b: End, cost: f64) {
        self.charge(vertex(a), vertex(b), cost);
        self.charge(vertex(b), vertex(a), cost);
    }

    /// One cast serves every use that it dominates. So each site gets a vertex that says "the cast is available
    /// here", which its own uses and its dominating site force, and which costs the site's weight less that of the
    /// sites under it. The sum telescopes to the weight of the topmost sites that need the cast.
    fn charge_casts(&mut self, unit: &Unit<'_>, web: &Web, flow: &Flow) {
        let mut sites = std::mem::take(&mut self.sites);
        sites.clear();
        sites.extend(web.uses[flow.uses.clone()].iter().map(|&(user, end)| (Site::of(unit, flow.value, user), end)));
        if let [(site, end)] = sites[..] {
            self.charge_difference(flow.def, end, site.weight(unit));
        } else {
            sites.sort_by_key(|(site, _)| site.order(unit));
            // The sites that dominate the current one, with their vertices for a cast to float and to integer.
            let mut open: Vec<(Site, [min_cut::Node; 2], f64)> = Vec::new();
            for uses in sites.chunk_by(|a, b| a.0 == b.0).map(Some).chain([None]) {
                while let Some((_, [to_float, to_integer], cost)) =
                    open.pop_if(|above| !uses.is_some_and(|uses| above.0.dominates(unit, uses[0].0)))
                {
                    self.charge(vertex(flow.def), to_float, cost);
                    self.charge(to_integer, vertex(flow.def), cost);
                }
                let Some(uses) = uses else { break };
                let (site, own) = (uses[0].0, [self.network.add_node(), self.network.add_node()]);
                let parent = open.last_mut().map(|(_, vertices, cost)| {
                    *cost -= site.weight(unit);
                    *vertices
                });
                for [needs_float, needs_integer] in uses.iter().map(|&(_, end)| [vertex(end); 2]).chain(parent) {
                    if needs_float != INTEGER {
                        self.network.add_arc(own[0], needs_float, INFINITE);
                    }
                    if needs_integer != FLOAT {
                        self.network.add_arc(needs_integer, own[1], INFINITE);
                    }
                }
                open.push((site, own, site.weight(unit)));
            }
        }
        self.sites = sites;
    }

    fn charge_latency(&mut self, unit: &Unit<'_>, web: &Web, flow: &Flow) {
        let ir = &unit.ir;
        for &(user, end) in &web.uses[flow.uses.clone()] {
            let is_open = matches!(flow.def, End::Flexible(_)) || matches!(end, End::Flexible(_));
            let made = ir.param_fed_by(user).or_else(|| ir.results(user.inst).first().copied());
            if made.is_some_and(|made| is_open && self.recurrences.on_one_cycle(ir, flow.value, made)) {
                let site = Site::of(unit, flow.value, user);
                let is_new = |fixed, flexible| match (fixed, flexible) {
                    (End::Integer, End::Flexible(index)) => web.nodes[index as usize].ty(ir).is_int(),
                    _ => false,
                };
                let fixed_block = if flow.def == End::Integer { ir.def_block(flow.value) } else { site.block };
                let regret = if (is_new(flow.def, end) || is_new(end, flow.def)) && ir.is_guessed_arm(fixed_block) {
                    REGRET
                } else {
                    1.0
                };
                self.charge_difference(flow.def, end, regret * RECURRENCE * site.weight(unit));
            }
        }
    }

    /// Most calls overwrite every float register. The charge only ever keeps an integer where it is.
    fn charge_calls(&mut self, unit: &Unit<'_>, web: &Web, flow: &Flow) -> Option<()> {
        let (ir, frequency, uses) = (&unit.ir, unit.ir.heat(), &web.uses[flow.uses.clone()]);
        let integer_node = |end: End| match end {
            End::Flexible(index) => Some(web.nodes[index as usize]).filter(|node| node.ty(ir).is_int()),
            _ => None,
        };
        // A float's cast to an integer sinks past the call, and then the parameter decides how long the spill is.
        let charged: Vec<End> = match integer_node(flow.def) {
            Some(_) => vec![flow.def],
            None if ir.ty(flow.value).is_int() => Vec::new(),
            None => uses
                .iter()
                .map(|user| user.1)
                .filter(|&end| matches!(integer_node(end), Some(Node::Param(_))))
                .collect(),
        };
        if charged.is_empty() {
            return Some(());
        }
        let (home, saves) = (ir.def_block(flow.value), unit.options.cold_calls_are_free);
        let mut dearest = 0.0;
        for &call in self.crossings.of(ir, flow.value, uses.iter().map(|user| user.0), self.budget)? {
            if unit.target.survivors(ir, call).float > 0 {
                continue;
            }
            let block = ir.block_of(call);
            let is_saved = saves && frequency.is_cold(block) || ir.is_fallback(block);
            let cost =
                match unit.ir.loops().innermost(home).is_some_and(|header| unit.ir.loops().contains(header, block))
                    && !is_saved
                {
                    true => SPILL_IN_LOOP * frequency.block(home),
                    false => SPILL * frequency.block(block).min(frequency.block(home)),
                };
            if cost > dearest {
                dearest = cost;
                self.blocking_call = self.blocking_call.or((!is_saved).then_some(block));
            }
        }
        charged.into_iter().for_each(|end| self.charge_float(vertex(end), dearest));
        Some(())
    }
}
