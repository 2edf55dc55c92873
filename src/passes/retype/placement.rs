//! Puts the casts between the banks where they run least, and shares them.
//!
//! Cranelift's optimiser would do much of this, but it splits no edge, and it does not run at `opt_level=none`.

use super::sites::{Site, is_conditional_argument};
use super::webs::crossing;
use crate::analysis::cfg::EdgeId;
use crate::analysis::uses::{Place, Use};
use crate::clif::{Build, Inspect, before};
use crate::rewrite::{UseEdits, settle_constant_cast};
use crate::rule::Rule;
use crate::unit::Unit;
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Inst, Value};

pub(super) fn run(unit: &mut Unit<'_>) {
    if !unit
        .uses
        .casts
        .iter()
        .any(|&cast| unit.func.layout.inst_block(cast).is_some() && crossing(unit.func, cast).is_some())
    {
        return;
    }
    unit.need_uses();
    unit.need_loops();
    let casts: Vec<Inst> =
        unit.uses.casts.iter().copied().filter(|&cast| crossing(unit.func, cast).is_some()).collect();
    let before = unit.journal.rewrites;
    let (mut placer, mut seen) = (Placer::default(), EntitySet::new());
    for cast in casts {
        let source = unit.func.arg(cast, 0);
        if unit.func.literal(source).is_some() {
            if settle_constant_cast(unit, cast) {
                unit.journal.count(Rule::PlaceCast);
            }
        } else if seen.insert(source) {
            placer.place(unit, source);
        }
    }
    if unit.journal.rewrites != before {
        placer.finish(unit);
    }
}

#[derive(Default)]
struct Placer {
    edits: UseEdits,
    /// The casts to move into a new block on each edge.
    on_edges: Vec<(EdgeId, Inst)>,
}

impl Placer {
    fn place(&mut self, unit: &mut Unit<'_>, source: Value) {
        let casts = unit.uses.of(source).filter_map(|user| crossing(unit.func, user.inst));
        let uses: Vec<(Use, Value)> = casts.flat_map(|cast| unit.uses.of(cast).map(move |user| (user, cast))).collect();
        let Some(&(_, first)) = uses.first() else { return };
        // One cast is in the right place already, unless a branch that does not need it comes after it.
        if uses.iter().all(|&(user, cast)| cast == first && !is_conditional_argument(unit, user))
            && !self.is_hotter_than_uses(unit, first, &uses)
        {
            return;
        }
        unit.need_frequency();
        unit.need_dominators();
        let mut uses: Vec<(Site, Use, Value)> =
            uses.into_iter().map(|(user, cast)| (Site::of(unit, source, user), user, cast)).collect();
        // Within a site, the uses in its own block come first and in order.
        let position = |&(site, user, _): &(Site, Use, Value)| match unit.func.block_of(user.inst) == site.block {
            true => user.inst,
            false => unit.func.terminator(site.block),
        };
        uses.sort_by(|a, b| {
            a.0.order(unit).cmp(&b.0.order(unit)).then_with(|| unit.func.layout.pp_cmp(position(a), position(b)))
        });
        let positions: Vec<Inst> = uses.iter().map(position).collect();

        let mut available: Option<(Site, Value)> = None;
        for ((site, user, old), position) in uses.into_iter().zip(positions) {
            let cast = match available.filter(|(above, _)| above.dominates(unit, site)) {
                Some((_, cast)) => cast,
                None => self.cast_at(unit, site, position, source, old),
            };
            available = available.filter(|&(_, own)| own == cast).or(Some((site, cast)));
            if cast != old && user.place != Place::Context {
                self.edits.set_use(unit.func, user, cast);
                unit.journal.count(Rule::PlaceCast);
            }
        }
    }

    /// Whether the cast is in a loop that none of its uses is in.
    fn is_hotter_than_uses(&self, unit: &Unit<'_>, cast: Value, uses: &[(Use, Value)]) -> bool {
        let header = unit.loops.innermost(unit.func.def_block(cast));
        header.is_some_and(|header| {
            uses.iter().all(|(user, _)| !unit.loops.contains(header, unit.func.block_of(user.inst)))
        })
    }

    /// A cast for the site whose first use is at `position`: `old` if that will do, or else a new one.
    fn cast_at(&mut self, unit: &mut Unit<'_>, site: Site, position: Inst, source: Value, old: Value) -> Value {
        let (func, home) = (&mut *unit.func, site.block);
        let old_block = func.def_block(old);
        let in_time = old_block == home && func.def(old).is_some_and(|def| func.layout.pp_cmp(def, position).is_lt());
        let no_hotter = old_block != home
            && unit.dominators.dominates(old_block, home)
            && unit.frequency.block(old_block) <= unit.frequency.block(home);
        if site.edge.is_none() && (in_time || no_hotter) {
            return old;
        }
        let ty = func.ty(old);
        let cast = before(func, position).cast(ty, source);
        self.on_edges.extend(site.edge.zip(func.def(cast)));
        cast
    }

    fn finish(mut self, unit: &mut Unit<'_>) {
        self.edits.apply(unit);
        self.on_edges.sort_by_key(|&(edge, _)| edge);
        for casts in self.on_edges.chunk_by(|a, b| a.0 == b.0) {
            let edge = unit.cfg.edge(casts[0].0);
            let cold = unit.func.layout.is_cold(edge.from) || unit.func.layout.is_cold(edge.to);
            let jump = edge.split(unit.func, cold);
            for &(_, cast) in casts {
                unit.func.layout.remove_inst(cast);
                unit.func.layout.insert_inst(cast, jump);
            }
            unit.edges_changed();
        }
    }
}
