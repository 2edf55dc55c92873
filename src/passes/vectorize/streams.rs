//! The arrays that a loop walks through, and the tests that its iterations do not depend on one another through them.
//!
//! A step makes each access for all its lanes before the next access. That differs from the scalar order only between an
//! access and an *earlier* one of a *later* iteration of that step.

use crate::analysis::induction::CountedLoop;
use crate::analysis::induction::evolution::Condition;
use crate::analysis::induction::glance;
use crate::analysis::induction::limits::Linear;
use crate::analysis::induction::overlap::Span;
use crate::analysis::induction::sum::Sum;
use crate::host::{Access, Inspect, Map, is_scalar, limits};
use crate::ir::Ir;
use crate::machine::Target;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Block, Inst, types};

/// A set of them is one word.
const MOST_STREAMS: usize = 32;
/// Each costs the way into the loop up to eight instructions.
const MOST_TESTS: usize = 16;
/// A vector load of parts of two stores waits until both have left the processor. So many bytes behind them, that is over.
const FORWARDING_DISTANCE: i64 = 128;
pub(super) const VECTOR_BYTES: i64 = 16;

pub(super) struct Stream {
    /// One access; or stores to the same place, of which each iteration makes one. Those are made where the last is.
    pub insts: Vec<Inst>,
    pub access: Access,
    /// Where its element lies. The step is the element's size, up or down.
    pub start: Linear,
}

impl Stream {
    pub fn size(&self) -> i64 {
        self.access.ty.bytes().into()
    }

    pub fn stride(&self) -> i64 {
        if self.start.step.falls() { -self.size() } else { self.size() }
    }

    pub fn width(&self) -> u32 {
        self.access.ty.bits()
    }

    pub fn is_store(&self) -> bool {
        self.access.stored.is_some()
    }

    /// From the first iteration's element to the lowest of a step.
    pub fn lowest_offset(&self, lanes: u32) -> i64 {
        if self.start.step.falls() { self.stride() * i64::from(lanes - 1) } else { 0 }
    }

    /// Whether the two are in one array, a short way apart that is no whole number of vectors.
    pub fn straddles(&self, other: &Self) -> bool {
        let distance = self.start.sum.minus(&other.start.sum).as_constant();
        distance.is_some_and(|distance| {
            distance % VECTOR_BYTES != 0 && distance.unsigned_abs() < FORWARDING_DISTANCE as u64
        })
    }

    fn place(&self) -> (&Sum, i64) {
        (&self.start.sum, self.size())
    }

    fn span(&self, lanes: u32) -> Span {
        let bytes = Linear::constant(types::I64, self.size() * i64::from(lanes));
        Span { start: self.start.offset(self.lowest_offset(lanes)), bytes }
    }
}

/// What all the ways to a point have done.
#[derive(Clone, Copy, Default)]
struct State {
    /// The places that they have accessed, each by the position of its first stream.
    accessed: u32,
    /// The store that they have put off until they meet the spine.
    pending: Option<usize>,
}

/// In the order in which a step makes them.
pub(super) fn find(ir: &Ir<'_>, target: &Target, counted: &CountedLoop) -> Result<Vec<Stream>, &'static str> {
    const CONDITIONAL: &str = "it makes an access in only some iterations";
    let (trace, mut streams, mut at_end) = (&counted.trace, Vec::<Stream>::new(), Map::<Block, State>::default());
    let merge = |at_end: &Map<Block, State>, block| {
        let mut states = trace.edges_into(ir, block).map(|edge| at_end[&ir[edge].from]);
        let first = states.next().expect("each block of a trace has a way in");
        states.try_fold(first, |all, own| match all.pending == own.pending {
            true => Ok(State { accessed: all.accessed & own.accessed, ..all }),
            false => Err(CONDITIONAL),
        })
    };
    let (mut places, mut gathering) = (0, None);
    for &block in &trace.blocks {
        let mut state = if block == trace.header { State::default() } else { merge(&at_end, block)? };
        if trace.is_on_spine(block) {
            (state.pending, gathering) = (None, None);
        }
        for inst in ir.insts(block).filter(|&inst| !counted.evolution.invariants.is_hoisted(ir, inst)) {
            let Some(access) = Access::of(ir, inst) else { continue };
            if ir.only_result(inst).is_some_and(|result| counted.evolution.invariants.contains(result)) {
                continue;
            }
            let stream = stream_of(ir, target, counted, inst, access)?;
            let place = streams.iter().position(|other| other.place() == stream.place()).unwrap_or(streams.len());
            if streams.len() == MOST_STREAMS {
                return Err("it has too many accesses");
            }
            if state.pending.is_some() {
                return Err(CONDITIONAL);
            }
            (state.accessed, places) = (state.accessed | 1 << place, places | 1 << place);
            if !stream.is_store() || trace.is_on_spine(block) {
                streams.push(stream);
                continue;
            }
            let index = *gathering.get_or_insert(streams.len());
            match streams.get_mut(index) {
                None => streams.push(stream),
                Some(first) if first.place() == stream.place() && first.access.flags == access.flags => {
                    first.insts.push(inst)
                }
                Some(_) => return Err(CONDITIONAL),
            }
            state.pending = Some(index);
        }
        at_end.insert(block, state);
    }
    if merge(&at_end, trace.header)?.accessed != places {
        return Err(CONDITIONAL);
    }
    streams.sort_by(|a, b| ir.program_order(a.insts[a.insts.len() - 1], b.insts[b.insts.len() - 1]));
    Ok(streams)
}

fn stream_of(
    ir: &Ir<'_>,
    target: &Target,
    counted: &CountedLoop,
    inst: Inst,
    access: Access,
) -> Result<Stream, &'static str> {
    if !is_scalar(access.ty) {
        return Err(glance::VECTORS);
    }
    let Span { start, .. } = Span::of(ir, &counted.evolution, &access).ok_or(glance::GATHER)?;
    if start.step.is_steady() {
        Err(glance::FIXED_PLACE)
    } else if start.step.constant().map(i64::unsigned_abs) != Some(access.ty.bytes().into()) {
        Err(glance::STRIDED)
    } else if !target.is_little(access.flags) || limits::moved_offset(access.offset, 0).is_none() {
        Err("an access has another byte order, or a huge offset")
    } else {
        Ok(Stream { insts: vec![inst], access, start })
    }
}

/// What must hold for so many iterations to be made at once.
pub(super) fn independence(streams: &[Stream], lanes: u32) -> Result<Vec<Condition>, &'static str> {
    const DEPENDS: &str = "an iteration depends on one shortly before it, through memory";
    let mut tests = Vec::new();
    for (position, later) in streams.iter().enumerate() {
        for earlier in &streams[..position] {
            let regions = earlier.access.flags.region().zip(later.access.flags.region());
            if !earlier.is_store() && !later.is_store() || regions.is_some_and(|(a, b)| a != b) {
                continue;
            }
            if earlier.start.step != later.start.step {
                tests.push(earlier.span(lanes).misses(&later.span(lanes)));
                continue;
            }
            // How far the later access is ahead. It must not lie strictly between these two.
            let lead = later.start.minus(&earlier.start).times(if later.start.step.falls() { -1 } else { 1 });
            let step_bytes = later.size() * i64::from(lanes);
            let (low, high) = match (earlier.is_store(), later.is_store()) {
                (false, _) => (0, step_bytes.max(FORWARDING_DISTANCE)),
                (true, false) => (-FORWARDING_DISTANCE, step_bytes),
                (true, true) => (0, step_bytes),
            };
            match lead.sum.as_constant() {
                Some(lead) if (1..step_bytes).contains(&lead) => return Err(DEPENDS),
                Some(lead) if (low + 1..high).contains(&lead) && lead % VECTOR_BYTES != 0 => return Err(DEPENDS),
                Some(_) => {}
                None => {
                    let width = Linear::constant(types::I64, high - low - 1);
                    tests.push(Condition::Compares(IntCC::UnsignedGreaterThanOrEqual, lead.offset(-low - 1), width));
                }
            }
        }
    }
    if tests.len() > MOST_TESTS { Err("too many of its arrays may overlap") } else { Ok(tests) }
}

/// Whether a fault in the middle of a step could be told from the scalar loop's. Beyond one, even `notrap` promises nothing.
pub(super) fn may_fault_differently(ir: &Ir<'_>, streams: &[Stream]) -> bool {
    let trap_of = |stream: &Stream| (stream.access.flags.trap_code(), ir.srcloc(stream.insts[0]));
    streams.iter().any(|stream| !stream.access.flags.notrap())
        && streams.iter().any(|stream| stream.is_store() || trap_of(stream) != trap_of(&streams[0]))
}
