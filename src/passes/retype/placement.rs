//! Puts the casts between the banks where they run least, and shares them.
//!
//! Cranelift's optimiser would do much of this, but it splits no edge, and it does not run at `opt_level=none`. It also
//! sinks each cast to its uses, and past any call. So that is done here, for `cold-calls` to see which value lives on.

use super::sites::{Site, is_conditional_argument};
use super::webs::crossing;
use crate::host::{Inspect, is_call};
use crate::ir::{Edge, Kind, Use};
use crate::rule::Rule;
use crate::transform::settle_constant_cast;
use crate::unit::Unit;
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Inst, Value};

pub(super) fn run(unit: &mut Unit<'_>) {
    let casts: Vec<Inst> =
        unit.ir.all(Kind::Cast).into_iter().filter(|&cast| crossing(&unit.ir, cast).is_some()).collect();
    let (mut placer, mut seen) =
        (Placer { has_calls: unit.ir.has_any(Kind::Call), on_edges: Vec::new() }, EntitySet::new());
    for cast in casts {
        let source = unit.ir.arg(cast, 0);
        if unit.ir.literal(source).is_some() {
            if settle_constant_cast(unit, cast) {
                unit.journal.count(Rule::PlaceCast);
            }
        } else if seen.insert(source) {
            placer.place(unit, source);
        }
    }
    placer.finish(unit);
}

struct Placer {
    has_calls: bool,
    /// The casts to move into a new block on each edge.
    on_edges: Vec<(Edge, Inst)>,
}

impl Placer {
    fn place(&mut self, unit: &mut Unit<'_>, source: Value) {
        let casts = unit.ir.uses(source).filter_map(|user| crossing(&unit.ir, user.inst));
        let uses: Vec<(Use, Value)> = casts.flat_map(|cast| unit.ir.uses(cast).map(move |user| (user, cast))).collect();
        let Some(&(_, first)) = uses.first() else { return };
        // One cast is in the right place already, unless a branch that does not need it comes after it.
        if uses.iter().all(|&(user, cast)| cast == first && !is_conditional_argument(unit, user))
            && !self.is_hotter_than_uses(unit, first, &uses)
        {
            let (ir, cast) = (&unit.ir, unit.ir.def(first).expect("it is a cast"));
            let at_home = uses.iter().map(|(user, _)| user.inst).filter(|&user| ir.block_of(user) == ir.block_of(cast));
            match at_home.min_by(|&a, &b| ir.layout.pp_cmp(a, b)) {
                Some(user) => return sink_past_call(unit, cast, user),
                None if !self.has_calls => return,
                None => {}
            }
        }
        let mut uses: Vec<(Site, Use, Value)> =
            uses.into_iter().map(|(user, cast)| (Site::of(unit, source, user), user, cast)).collect();
        // Within a site, the uses in its own block come first and in order.
        let position = |&(site, user, _): &(Site, Use, Value)| match unit.ir.block_of(user.inst) == site.block {
            true => user.inst,
            false => unit.ir.terminator(site.block),
        };
        uses.sort_by(|a, b| {
            a.0.order(unit).cmp(&b.0.order(unit)).then_with(|| unit.ir.layout.pp_cmp(position(a), position(b)))
        });
        let positions: Vec<Inst> = uses.iter().map(position).collect();

        let mut available: Option<(Site, Value)> = None;
        for ((site, user, old), position) in uses.into_iter().zip(positions) {
            let cast = match available.filter(|(above, _)| above.dominates(unit, site)) {
                Some((_, cast)) => cast,
                None => self.cast_at(unit, site, position, source, old),
            };
            available = available.filter(|&(_, own)| own == cast).or(Some((site, cast)));
            if cast != old && unit.journal.permits() {
                unit.ir.set_use(user, cast);
                unit.journal.count(Rule::PlaceCast);
            }
        }
    }

    /// Whether the cast is in a loop that none of its uses is in.
    fn is_hotter_than_uses(&self, unit: &Unit<'_>, cast: Value, uses: &[(Use, Value)]) -> bool {
        let header = unit.ir.loops().innermost(unit.ir.def_block(cast));
        header.is_some_and(|header| {
            uses.iter().all(|(user, _)| !unit.ir.loops().contains(header, unit.ir.block_of(user.inst)))
        })
    }

    /// A cast for the site whose first use is at `position`: `old` if that will do, or else a new one.
    fn cast_at(&mut self, unit: &mut Unit<'_>, site: Site, position: Inst, source: Value, old: Value) -> Value {
        let (ir, home) = (&mut unit.ir, site.block);
        let old_block = ir.def_block(old);
        let in_time = old_block == home && ir.def(old).is_some_and(|def| ir.layout.pp_cmp(def, position).is_lt());
        let is_invariant = ir.loops().innermost(home).is_some_and(|header| !ir.loops().contains(header, old_block));
        let no_hotter = old_block != home
            && (is_invariant || !self.has_calls)
            && ir.dominators().dominates(old_block, home)
            && ir.heat().block(old_block) <= ir.heat().block(home);
        if site.edge.is_none() && (in_time || no_hotter) {
            return old;
        }
        let ty = ir.ty(old);
        let cast = ir.before(position).cast(ty, source);
        self.on_edges.extend(site.edge.zip(ir.def(cast)));
        cast
    }

    fn finish(mut self, unit: &mut Unit<'_>) {
        self.on_edges.sort_by_key(|&(edge, _)| edge);
        for casts in self.on_edges.chunk_by(|a, b| a.0 == b.0) {
            let (ir, edge) = (&mut unit.ir, casts[0].0);
            if casts.iter().all(|&(_, cast)| ir.use_count(ir.result(cast)) == 0) {
                continue;
            }
            let jump = ir.split_edge(edge);
            for &(_, cast) in casts {
                ir.move_before(cast, jump);
            }
        }
    }
}

/// `user` is the cast's first, and in its block.
fn sink_past_call(unit: &mut Unit<'_>, cast: Inst, user: Inst) {
    // More instructions than set up a call's arguments.
    const NEARBY: usize = 32;
    let ir = &mut unit.ir;
    let between = std::iter::successors(Some(cast), |&inst| ir.layout.next_inst(inst)).take_while(|&inst| inst != user);
    if between.take(NEARBY).any(|inst| is_call(ir.opcode(inst))) && unit.journal.permits() {
        ir.move_before(cast, user);
        unit.journal.count(Rule::PlaceCast);
    }
}
