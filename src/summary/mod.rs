//! A few lines on each hot region: what was done, what that assumes, what is left, and the remedy.
//!
//! The passes leave [`notes`] as they go. What is left comes from a [`survey`] of the result, since a later pass may do what an
//! earlier one declined. None of it runs unless the embedder asks for explanations.

mod homes;
mod notes;
mod remedy;
mod survey;

pub(crate) use homes::Homes;
pub(crate) use notes::{Kind, NO_BODY, Note, Obstacle, Spot};
pub(crate) use survey::callee_name;

use crate::host::Set;
use crate::ir::Ir;
use crate::machine::Target;
use crate::unit::Options;
use crate::{Hints, PassReport, ProfileMatch, RegionSummary};
use cranelift_codegen::entity::EntityRef;
use cranelift_codegen::ir::{Block, Opcode, Value};
use remedy::Signs;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use survey::{Callee, NOTABLE_SHARE, Remains, Survey};

const MOST_REGIONS: usize = 10;
/// How many callees are named as left, and how many blocks for each rare callee.
const MOST_NAMED: usize = 3;
/// How many items any other list has, and how many lines say what is assumed or left.
const MOST_LISTED: usize = 16;

pub(crate) struct Context<'a> {
    pub target: &'a Target,
    pub options: &'a Options,
    pub hints: &'a Hints,
    pub passes: &'a [PassReport],
    pub profile: Option<ProfileMatch>,
    /// The function's, by the profile.
    pub share_of_run: Option<f64>,
    pub is_inlining: bool,
    /// Whether the passes have run, and the `Ir` is more than an outline.
    pub has_run: bool,
}

/// The hottest region, those that come near it, and those that have a notable share of the function.
pub(crate) fn summarize(ir: &Ir<'_>, homes: &Homes<'_>, notes: &[Note], context: &Context<'_>) -> Vec<RegionSummary> {
    let (mut survey, mut replaced) = (Survey::new(ir, homes, context), BTreeMap::new());
    if context.has_run {
        survey.add_slots(ir, homes);
        replaced = homes.replaced(ir);
    }
    if context.share_of_run.is_some() {
        for (start, counted) in homes.counted() {
            survey.regions.entry(start).or_default().instructions = counted / ir.calls();
        }
    }
    let mut regions = Vec::from_iter(survey.regions);
    regions.sort_by(|(_, a), (_, b)| b.instructions.total_cmp(&a.instructions));
    let total: f64 = regions.iter().map(|(_, remains)| remains.instructions).sum();
    let least = f64::min(NOTABLE_SHARE * total, regions[0].1.instructions / 2.0);
    regions.retain(|(_, remains)| remains.instructions >= least);
    regions.truncate(MOST_REGIONS);
    // A region may look slight only because a guess is wrong.
    let is_shown = |block| regions.iter().any(|&(start, _)| start == homes.of(ir, block));
    let mut elsewhere =
        Vec::from_iter(notes.iter().filter(|note| note.kind.is_assumption() && !note.block.is_none_or(is_shown)));

    let mut summaries = Vec::new();
    for (start, remains) in regions {
        let is_own = |note: &&Note| note.block.is_none_or(|block| homes.of(ir, block) == start);
        let own: Vec<&Note> = notes.iter().filter(is_own).collect();
        let signs = Signs {
            has_guesses: own.iter().chain(&elsewhere).any(|note| note.kind.is_guess()),
            is_triaged: has(&own, Obstacle::Triage),
            is_refused: has(&own, Obstacle::Refusal),
        };
        let mut done = done(&own);
        done.extend(replaced.get(&start).map(|opcodes| replacements(opcodes)));
        if done.is_empty() {
            done.extend(other_rewrites(context.passes));
        }
        let mut assumptions = assumed(ir, homes, &own);
        let others = assumed(ir, homes, &std::mem::take(&mut elsewhere));
        assumptions.extend(others.iter().map(|line| format!("elsewhere in the function, {line}")));
        let is_loop = start != homes.entry;
        summaries.push(RegionSummary {
            start,
            heading: heading(start, is_loop, remains.instructions / total.max(f64::MIN_POSITIVE), context),
            instructions: remains.instructions * ir.calls(),
            done,
            assumed: at_most(MOST_LISTED, assumptions),
            left: at_most(MOST_LISTED, left(homes, &own, &remains, is_loop, context)),
            remedy: remedy::choose(&remains, &signs, context),
        });
    }
    summaries
}

fn has(notes: &[&Note], wanted: Obstacle) -> bool {
    notes.iter().any(|note| matches!(note.kind, Kind::Left(obstacle, _) if obstacle == wanted))
}

fn heading(start: Block, is_loop: bool, share: f64, context: &Context<'_>) -> String {
    let name = if is_loop { format!("the loop at {start}") } else { "the code outside loops".to_owned() };
    match context.share_of_run {
        Some(own) => format!("{name} ({:.0}% of the instructions that the profile counted)", 100.0 * share * own),
        None => format!("{name} ({:.0}% of the function, by guess)", 100.0 * share),
    }
}

/// A last item says how many are left out.
fn at_most(most: usize, items: impl IntoIterator<Item = impl Display, IntoIter: ExactSizeIterator>) -> Vec<String> {
    let mut items = items.into_iter();
    let mut kept = Vec::from_iter(items.by_ref().take(most).map(|item| item.to_string()));
    let more = items.len();
    if more > 0 {
        kept.push(format!("and {more} more"));
    }
    kept
}

fn list(items: impl IntoIterator<Item = impl Display, IntoIter: ExactSizeIterator>) -> String {
    at_most(MOST_LISTED, items).join(", ")
}

fn short_list(items: impl IntoIterator<Item = impl Display, IntoIter: ExactSizeIterator>) -> String {
    at_most(MOST_NAMED, items).join(", ")
}

fn without_repeats(mut lines: Vec<String>) -> Vec<String> {
    let mut seen = Set::default();
    lines.retain(|line| seen.insert(line.clone()));
    lines
}

fn done(notes: &[&Note]) -> Vec<String> {
    let mut counts = Vec::<(&str, usize)>::new();
    for note in notes {
        let Kind::Done(rule, count @ 1..) = note.kind else { continue };
        match counts.iter_mut().find(|(name, _)| *name == notes::name_of(rule)) {
            Some((_, total)) => *total += count,
            None => counts.push((notes::name_of(rule), count)),
        }
    }
    counts.into_iter().map(|(name, count)| format!("{name} ({count})")).collect()
}

/// Most rewrites leave no note, so this goes by the code.
fn replacements(opcodes: &[Opcode]) -> String {
    let names = without_repeats(opcodes.iter().map(Opcode::to_string).collect());
    format!("instructions replaced or removed ({}: {})", opcodes.len(), short_list(names))
}

/// A change of layout or of an operand shows in neither of those.
fn other_rewrites(passes: &[PassReport]) -> Option<String> {
    let names = list(Vec::from_iter(passes.iter().filter(|pass| pass.rewrites > 0).map(|pass| pass.name)));
    (!names.is_empty()).then(|| format!("little or nothing here; in the whole function, rewrites by {names}"))
}

/// `each of a, b`, or the one item.
fn each(items: &[String]) -> String {
    format!("{}{}", if items.len() > 1 { "each of " } else { "" }, list(items))
}

fn assumed(ir: &Ir<'_>, homes: &Homes<'_>, notes: &[&Note]) -> Vec<String> {
    let (mut classes, mut rare) = (BTreeMap::<&str, BTreeSet<Value>>::new(), BTreeMap::<_, BTreeSet<Block>>::new());
    let (mut exits, mut callees, mut conditions) = (Vec::new(), Vec::new(), Vec::new());
    for note in notes {
        match &note.kind {
            Kind::Guard(value, class) => _ = classes.entry(class).or_default().insert(*value),
            Kind::Rare(callee) => {
                rare.entry(callee).or_default().extend(note.block.map(|block| ir.original_block(block)))
            }
            Kind::Exit(from, to) if from == to => exits.push(format!("one in what is inlined in {from}")),
            Kind::Exit(from, to) => exits.push(format!("{from} to {to}")),
            Kind::UsualPaths(callee) => callees.push(callee.clone()),
            Kind::Condition(text) => conditions.push(text.clone()),
            Kind::Done(..) | Kind::NotInlined(..) | Kind::Left(..) => {}
        }
    }
    let mut lines = Vec::new();
    for (class, values) in classes {
        let (written, made): (Vec<Value>, Vec<Value>) = values.iter().partition(|value| value.index() < homes.values);
        let mut names = Vec::from_iter(written.iter().map(Value::to_string));
        names.extend(made.iter().map(|value| format!("the new {value}")));
        lines.push(format!("{} is {class}", each(&names)));
    }
    if !exits.is_empty() {
        lines.push(format!("branches that are not taken: {}", list(without_repeats(exits))));
    }
    if !callees.is_empty() {
        lines.push(format!("{} keeps to its quick paths", each(&without_repeats(callees))));
    }
    if !rare.is_empty() {
        let paths = rare.iter().map(|(callee, blocks)| match callee {
            Some(callee) if blocks.len() > MOST_NAMED => format!("{} calls of {callee}", blocks.len()),
            Some(callee) => format!("{callee} in {}", list(blocks)),
            None => list(blocks),
        });
        lines.push(format!("rare: {}", at_most(MOST_LISTED, paths).join("; ")));
    }
    lines.extend(without_repeats(conditions));
    lines
}

fn why_not_inlined(notes: &[&Note], callee: &str) -> String {
    let cause = notes.iter().find_map(|note| match &note.kind {
        Kind::NotInlined(name, cause) if name == callee => Some(format!(": {cause}")),
        _ => None,
    });
    cause.unwrap_or_default()
}

fn left(homes: &Homes<'_>, notes: &[&Note], remains: &Remains, is_loop: bool, context: &Context<'_>) -> Vec<String> {
    use crate::rule::Rule::*;
    let mut lines = Vec::new();
    if !remains.calls.is_empty() {
        let calls = remains.calls.iter().map(|calls| {
            let why = match calls.callee {
                // Triage lets every function through that calls a known body.
                Callee::Own if context.is_inlining && !context.has_run && !has(notes, Obstacle::Refusal) => {
                    format!(", not inlined: {NO_BODY}")
                }
                Callee::Own if context.is_inlining => format!(", not inlined{}", why_not_inlined(notes, &calls.name)),
                Callee::Fixed => ", no plain call".to_owned(),
                _ => String::new(),
            };
            let share = calls.frequency / remains.frequency;
            let digits = if share < NOTABLE_SHARE { 2 } else { 1 };
            format!("{} ({share:.digits$}{why})", calls.name)
        });
        lines.push(format!("calls in each {}: {}", if is_loop { "iteration" } else { "run" }, short_list(calls)));
    }
    let mut slots = BTreeMap::<&str, Vec<String>>::new();
    for (slot, reason) in &remains.slots {
        let name = if slot.index() < homes.slots { slot.to_string() } else { format!("the new {slot}") };
        slots.entry(reason).or_default().push(name);
    }
    for (reason, slots) in slots {
        lines.push(format!("{} stays in memory: {reason}", each(&slots)));
    }
    let has_copy = notes.iter().any(|note| matches!(note.kind, Kind::Done(FastCopy | FastStretch, _)));
    let has_version = notes.iter().any(|note| matches!(note.kind, Kind::Done(VectorLoop | VectorLoopInPages, _)));
    let first = |wanted: Obstacle| {
        notes.iter().find_map(|note| match &note.kind {
            Kind::Left(obstacle, text) if *obstacle == wanted => Some(text.clone()),
            _ => None,
        })
    };
    lines.extend(first(Obstacle::Call).filter(|_| !remains.calls.is_empty()));
    lines.extend(
        first(Obstacle::Object).filter(|_| remains.calls.iter().any(|calls| calls.callee == Callee::Allocator)),
    );
    lines.extend(first(Obstacle::NoCopy).filter(|_| !has_copy));
    for note in notes {
        if let Kind::Left(Obstacle::Always | Obstacle::Refusal | Obstacle::Triage, text) = &note.kind {
            lines.push(text.clone());
        }
    }
    if is_loop && lines.is_empty() && !has_version && !has_copy {
        lines.extend(first(Obstacle::NoVersion));
    }
    without_repeats(lines)
}
