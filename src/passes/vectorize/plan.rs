//! Decides whether a counted loop can run in lanes, and whether that pays.

use super::lanes::{Lanes, Outcome, UNSUPPORTED};
use super::masks::Predicate;
use super::recipe::{Id, Kind, Recipe, integers};
use super::reductions::Reduction;
use super::streams::{self, Stream};
use super::widths::Vector;
use crate::analysis::induction::glance;
use crate::analysis::induction::invariants::is_integer;
use crate::analysis::induction::trace::{Check, Trace};
use crate::analysis::induction::{CountedLoop, FEEDS_GUARD, SEARCHES};
use crate::analysis::work::work_of;
use crate::host::{Access, Inspect, Map, is_call, vector_of};
use crate::ir::Ir;
use crate::machine::{Item, Target};
use crate::transform::version::{self, Terms};
use cranelift_codegen::ir::{Block, Inst, Opcode, Value, types};

/// In instructions.
const LARGEST_LOOP: usize = 300;
/// A counter, a comparison and a branch; and in CLIF, those with their constants and the way in.
const LOOP_WORK: usize = 2;
const LOOP_SIZE: usize = 10;
/// A loop of fewer instructions waits for its branch, or for a chain through its partial results, so it is unrolled up to so many.
const UNROLLED_WORK: usize = 12;
/// A division takes as long in lanes, so it says nothing of how the two loops compare.
const SLOWEST_INSTRUCTION: usize = 8;
/// A step may take this share of what its iterations would. The rest is a margin for a rough model.
const MOST_PERCENT: usize = 80;
/// About what each entry spends on a reduction's lanes, and on the pages of each stream.
const REDUCTION_WORK: usize = 10;
const PAGE_WORK: usize = 6;
/// A vector load waits this long for a scalar store to a part of it. That halved the speed of a loop of 12 elements.
const STALL_WORK: usize = 80;
/// An arm that runs in this share of the iterations repays a division in every step, even with two lanes.
const USUAL_SHARE: f64 = 0.5;

pub(super) struct Body<'a> {
    pub streams: Vec<Stream>,
    pub reductions: Vec<Reduction>,
    pub recipe: Recipe<'a>,
    /// The nodes to make, in order.
    pub nodes: Vec<Id>,
    /// Whether lane 0 has the last iteration of a step, as it does in an array that is walked downwards.
    pub is_descending: bool,
    /// How many steps an iteration of the main loop makes. A second loop makes those that are left.
    pub unrolled: u32,
}

impl<'a> Body<'a> {
    /// Adds the guards that the steps need to the loop's.
    pub fn plan(ir: &Ir<'_>, target: &'a Target, counted: &mut CountedLoop) -> Outcome<(Terms, Self)> {
        if counted.trace.insts.len() > LARGEST_LOOP {
            return Err("it is too large");
        }
        let is_other_effect = |&inst: &Inst| {
            !counted.evolution.invariants.is_free(ir, inst)
                && !counted.evolution.is_replaced(ir, inst)
                && Access::of(ir, inst).is_none()
                && counted.trace.check_at(ir, inst).is_none()
        };
        match counted.trace.insts.iter().copied().filter(is_other_effect).find(|&inst| !ir.opcode(inst).is_branch()) {
            Some(inst) if is_call(ir.opcode(inst)) => return Err(glance::CALL),
            Some(_) => return Err(UNSUPPORTED),
            None => {}
        }
        let is_seldom = |inst| share_of_iterations(ir, &counted.trace, ir.block_of(inst)) < USUAL_SHARE;
        if counted.trace.insts.iter().any(|&inst| ir.is_of_kind(inst, crate::ir::Kind::Division) && is_seldom(inst)) {
            return Err("every step would make a division or a root that an iteration may go round");
        }
        let streams = streams::find(ir, target, counted)?;
        let lanes = 128 / narrowest(ir, counted, &streams).ok_or("it walks through no array")?;
        let tests = streams::independence(&streams, lanes)?;
        if counted.feeds_guard && !tests.is_empty() {
            return Err(FEEDS_GUARD);
        }
        let body = Body::new(ir, target, counted, streams, lanes)?;

        let counters = body.nodes.iter().filter_map(|&id| match body.recipe[id].kind {
            Kind::Counter(param, _) => Some(param),
            _ => None,
        });
        let floats = ir.params(counted.trace.header).filter(|&param| counted.evolution.number(param).is_some());
        for value in body.streams.iter().map(|stream| stream.access.address).chain(counters).chain(floats) {
            counted.guards.assume(ir, &counted.evolution, value);
        }
        tests.iter().for_each(|test| counted.guards.require(test));
        let pauses = !counted.undecided.is_empty() || streams::may_fault_differently(ir, &body.streams);
        let fewest = body.fewest_iterations(ir, counted, lanes as usize, pauses)?;
        let size = (body.unrolled as usize + 1) * (body.nodes.len() + body.streams.len() + LOOP_SIZE)
            + if pauses { counted.trace.insts.len() } else { 0 };
        Ok((Terms { fewest, lanes: lanes.into(), pauses, size }, body))
    }
}

fn reduced_params<'a>(ir: &'a Ir<'_>, counted: &'a CountedLoop) -> impl Iterator<Item = Value> + 'a {
    ir.params(counted.trace.header).filter(|&param| counted.evolution.step(param).is_none())
}

/// The width of the narrowest element, or of whatever else cannot be kept in wider lanes.
fn narrowest(ir: &Ir<'_>, counted: &CountedLoop, streams: &[Stream]) -> Option<u32> {
    let varies = |value| !counted.evolution.invariants.contains(value);
    let is_on_words = |&inst: &Inst| {
        ir.only_result(inst).is_some_and(|result| {
            let converts = matches!(ir.opcode(inst), Opcode::FcvtFromSint | Opcode::FcvtFromUint);
            varies(result) && (ir.ty(result) == types::F32 || converts)
        })
    };
    let mut params = counted.trace.blocks.iter().flat_map(|&block| ir.params(block));
    let has_words =
        counted.trace.insts.iter().any(is_on_words) || params.any(|param| varies(param) && ir.ty(param) == types::F32);
    let reduced =
        reduced_params(ir, counted).map(|param| ir.ty(param)).filter(|&ty| is_integer(ty)).map(|ty| ty.bits());
    let elements = streams.iter().map(Stream::width).min()?;
    reduced.chain(has_words.then_some(32)).chain([elements]).min()
}

impl<'a> Body<'a> {
    fn new(ir: &Ir<'_>, target: &'a Target, counted: &CountedLoop, streams: Vec<Stream>, count: u32) -> Outcome<Self> {
        let (mut lanes, is_descending) =
            (Lanes::new(ir, counted, Recipe::new(target), 128 / count), streams[0].start.step.falls());
        let (mut exits, mut has_stored) = (Vector::new(), false);
        for &inst in &counted.trace.insts {
            if counted.undecided.contains(&inst) {
                if has_stored {
                    return Err("a check of its data comes after a store");
                }
                exits.extend(failures(&mut lanes, inst)?);
            }
            let Some(index) = streams.iter().position(|stream| stream.insts.last() == Some(&inst)) else { continue };
            let (stream, width) = (&streams[index], streams[index].width());
            let (ty, is_reversed) = (vector_of(stream.access.ty), stream.start.step.falls() != is_descending);
            if !stream.is_store() {
                let parts =
                    (0..lanes.parts(width)).map(|part| lanes.recipe.add(Kind::Load(index, part), ty, &[])).collect();
                let loaded = if is_reversed { lanes.recipe.reverse(&parts, width) } else { parts };
                lanes.loaded.insert(inst, loaded);
                continue;
            }
            leave_if_any(&mut lanes.recipe, std::mem::take(&mut exits));
            let stored = stored_by(&mut lanes, stream)?;
            let stored = if is_reversed { lanes.recipe.reverse(&stored, width) } else { stored };
            for (part, id) in (0..).zip(stored) {
                lanes.recipe.add(Kind::Store(index, part), ty, &[id]);
            }
            has_stored = true;
        }
        leave_if_any(&mut lanes.recipe, exits);
        let reductions: Vec<Reduction> =
            reduced_params(ir, counted).map(|param| lanes.reduction(param)).collect::<Outcome<_>>()?;
        let recipe = lanes.recipe;
        let nodes = recipe.needed(reductions.iter().map(|reduction| reduction.operand));
        let step = recipe.work(&nodes).ok_or(UNSUPPORTED)?[0] + reductions.len();
        // A check must come before every store of the steps that it hands back.
        let fits = |&steps: &u32| steps as usize * step <= UNROLLED_WORK && counted.undecided.is_empty();
        let unrolled = [4, 2].into_iter().find(fits).unwrap_or(1);
        Ok(Self { streams, reductions, recipe, nodes, is_descending, unrolled })
    }

    /// So many repay the way in.
    fn fewest_iterations(&self, ir: &Ir<'_>, counted: &CountedLoop, lanes: usize, pauses: bool) -> Outcome<u64> {
        let [mut step, mut entry] = self.recipe.work(&self.nodes).ok_or(UNSUPPORTED)?;
        for reduction in &self.reductions {
            let item = Item::Op(reduction.opcode, vector_of(ir.ty(reduction.param)));
            step += self.recipe.target.price(item).instructions().ok_or(UNSUPPORTED)?;
            entry += REDUCTION_WORK;
        }
        let (step, iteration) = (step + LOOP_WORK, scalar_work(ir, counted) + LOOP_WORK);
        if 100 * step > MOST_PERCENT * lanes * iteration {
            return Err("lanes would take about as many instructions");
        }
        entry += version::entry_work(counted);
        if pauses {
            entry += PAGE_WORK * self.streams.len();
        }
        if may_stall(ir, counted.trace.header, &self.streams) {
            entry += STALL_WORK;
        }
        let steps = entry.div_ceil(lanes * iteration - step);
        Ok(((steps + usize::from(pauses)) * lanes) as u64)
    }
}

/// Lanes that are not zero where an iteration would fail the check.
fn failures(lanes: &mut Lanes<'_, '_>, inst: Inst) -> Outcome<Vector> {
    let (ir, trace) = (lanes.ir, &lanes.counted.trace);
    let Some(Check::Truth(condition, truth)) = trace.check_at(ir, inst) else { return Err(UNSUPPORTED) };
    // A search is not meant to read beyond what it finds.
    if trace.exits_at(ir, inst).any(|exit| !ir.heat().is_cold(ir[exit].to)) {
        return Err(SEARCHES);
    }
    let mut predicates = vec![Predicate::Truth(condition, !truth)];
    if !trace.is_on_spine(ir.block_of(inst)) {
        predicates.push(Predicate::Block(ir.block_of(inst)));
    }
    lanes.where_all(&predicates)
}

fn leave_if_any(recipe: &mut Recipe<'_>, failures: Vector) {
    if let Some(any) = failures.into_iter().reduce(|a, b| recipe.op(Opcode::Bor, integers(8), &[a, b])) {
        recipe.add(Kind::Leave, integers(8), &[any]);
    }
}

fn stored_by(lanes: &mut Lanes<'_, '_>, stream: &Stream) -> Outcome<Vector> {
    let (ir, mut stored) = (lanes.ir, None);
    for &store in &stream.insts {
        let own = lanes.bits(ir.arg(store, 0), stream.width())?;
        stored = Some(match stored {
            Some(others) => {
                lanes.select(Predicate::Block(ir.block_of(store)), vector_of(stream.access.ty), [own, others])?
            }
            None => own,
        });
    }
    Ok(stored.expect("a stream has an access"))
}

/// What an iteration would take once `loops` had been at it. With no counts, it may always go the cheapest way.
fn scalar_work(ir: &Ir<'_>, counted: &CountedLoop) -> usize {
    let (trace, mut cheapest, mut expected) = (&counted.trace, Map::<Block, usize>::default(), 0.0);
    for &block in &trace.blocks {
        let own: usize = ir.insts(block).map(|inst| scalar_work_of(ir, counted, inst)).sum();
        let before = trace.edges_into(ir, block).filter(|_| block != trace.header).map(|edge| cheapest[&ir[edge].from]);
        cheapest.insert(block, own + before.min().unwrap_or(0));
        expected += own as f64 * share_of_iterations(ir, trace, block);
    }
    let least = trace.latches.iter().map(|&edge| cheapest[&ir[edge].from]).min().unwrap_or(0);
    least.max(expected as usize)
}

/// Addresses are left out, here and in a step.
fn scalar_work_of(ir: &Ir<'_>, counted: &CountedLoop, inst: Inst) -> usize {
    use Opcode::*;
    let has_step = |&value: &Value| counted.evolution.step(value).is_some();
    let is_free = matches!(ir.opcode(inst), Jump | Ireduce | Uextend | Sextend | Bitcast)
        || counted.decided.contains(&inst)
        || ir.results(inst).first().is_some_and(has_step)
        || matches!(ir.opcode(inst), Icmp | Fcmp) && ir.operands(inst).iter().all(has_step);
    if is_free { 0 } else { work_of(ir, inst).min(SLOWEST_INSTRUCTION) }
}

/// As far as is known.
fn share_of_iterations(ir: &Ir<'_>, trace: &Trace, block: Block) -> f64 {
    match ir.count(block) {
        _ if trace.is_on_spine(block) => 1.0,
        Some(_) => ir.heat().block(block) / ir.heat().block(trace.header),
        None => 0.0,
    }
}

/// Whether a vector load may meet a part of what has just been stored: by the loop round this one, by another inside that, or
/// by this one's last run.
fn may_stall(ir: &Ir<'_>, header: Block, streams: &[Stream]) -> bool {
    const SEARCH_LIMIT: usize = 64;
    let (stores, loads): (Vec<&Stream>, Vec<&Stream>) = streams.iter().partition(|stream| stream.is_store());
    let Some(outer) = ir.loops().parent(header).filter(|_| !loads.is_empty()) else { return false };
    if loads.iter().any(|load| stores.iter().any(|store| load.straddles(store))) {
        return true;
    }
    let blocks = ir.loops().body(outer).iter().take(SEARCH_LIMIT).filter(|&&block| ir.region_of(block) != header);
    blocks.flat_map(|&block| ir.insts(block).rev().take(SEARCH_LIMIT)).any(|inst| ir.opcode(inst).can_store())
}
