//! Adds counters to a function.
//!
//! ```text
//! block2:                       block2:
//!     ...               =>          v7 = iconst.i64 ADDRESS
//!                                   v8 = load.i64 notrap aligned region v7
//!                                   store notrap aligned region v8 + 1, v7
//!                                   ...
//! ```
//!
//! It is sound because a counter is memory that nothing else names and that is never freed. It has an alias region of its own,
//! so Cranelift treats the function's other accesses as it did. It costs a sort of the edges.

use super::key::{Key, indirect_calls, spelt};
use super::profiler::{Instrumented, Site, note_target};
use super::spanning_tree::{FlowEdge, SpanningTree};
use super::{ProfileError, Profiler};
use crate::host::{Flags, Inspect, limits, version};
use crate::ir::{Edge, Ir, Tables};
use crate::machine::Target;
use crate::safeguards::lowering;
use crate::symbols::Symbols;
use crate::{BlockCounts, Hints};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{AbiParam, Block, Endianness, Function, Inst, Opcode, Signature, Type, Value, types};
use cranelift_codegen::isa::{CallConv, TargetIsa};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use target_lexicon::Triple;

/// The node that calls the function, and that its returns and traps lead to.
const OUTSIDE: usize = 0;
/// A counter on a critical edge needs a block and a jump of its own.
const CRITICAL_EDGE_COST: f64 = 2.0;
/// An address, a load, a one and a sum.
const VALUES_PER_COUNTER: usize = 4;

/// Where the counter of an edge goes.
#[derive(Clone, Copy)]
enum Point {
    StartOf(Block),
    On(Edge),
    /// The function takes the address of the handler that the edge leads to, so it cannot be split.
    Nowhere,
}

/// A function that is too near Cranelift's limits, or would no longer compile, stays as it is, and out of the profile.
pub(crate) fn instrument(
    func: &mut Function,
    isa: &dyn TargetIsa,
    target: &Target,
    hints: &Hints,
    symbols: &Symbols,
    profiler: &Profiler,
) -> Result<(), ProfileError> {
    let is_native = isa.triple().architecture == Triple::host().architecture;
    if !is_native && !is_pulley_for_host(isa) {
        let machine = isa.triple().architecture;
        return Err(ProfileError::new(format!(
            "code for {machine} cannot run in this process, which has its counters"
        )));
    }
    if func.layout.entry_block().is_none() || limits::exhausted(func).is_some() {
        return Ok(());
    }
    version::legalize(func, isa);
    let key = Key::of(func, hints.name.as_deref(), symbols);
    let written: Vec<(Block, usize)> =
        func.layout.blocks().map(|block| (block, func.destination_blocks(block).count())).collect();
    let calls: Vec<Inst> = indirect_calls(func).collect();
    let input = target.may_fail_to_lower(func).then(|| func.clone());
    let flags = Flags::private(func);
    let (mut ir, _) = Ir::new(func, Tables::default(), &BlockCounts::default());

    let graph = Graph::of(&ir, &written);
    let tree = SpanningTree::new(graph.sizes.len(), graph.flows, &graph.weights);
    let values = VALUES_PER_COUNTER * (tree.counted.len() + calls.len());
    let mut instrumented = None;
    if !ir.names_unreachable_handler() && limits::has_room_for_values(&ir, values) {
        let mut writer = Writer { ir: &mut ir, pointer: isa.pointer_type(), flags };
        // Pulley cannot call Rust.
        let sites = if is_native { writer.note_targets(&calls) } else { Vec::new() };
        let address = if is_native { writer.note_own_address(hints) } else { None };
        let counters: &[AtomicU64] = Vec::leak(tree.counted.iter().map(|_| AtomicU64::new(0)).collect());
        for (&edge, counter) in tree.counted.iter().zip(counters) {
            writer.count(graph.points[edge], counter);
        }
        let (sizes, edges) = (graph.sizes, graph.written);
        instrumented = Some(Instrumented { key, tree, counters, sizes, edges, sites, address });
    }
    ir.finish(true);
    // A counter can keep an operation alive that Cranelift would have dropped, and cannot lower.
    match (input, instrumented) {
        (Some(input), _) if lowering::is_lost(&input, func, isa) => *func = input,
        (_, Some(instrumented)) => profiler.register(instrumented),
        (_, None) => {}
    }
    Ok(())
}

fn is_pulley_for_host(isa: &dyn TargetIsa) -> bool {
    isa.name().starts_with("pulley")
        && isa.pointer_type().bits() == usize::BITS
        && (isa.endianness() == Endianness::Little) == cfg!(target_endian = "little")
}

/// The control-flow graph, closed through [`OUTSIDE`].
#[derive(Default)]
struct Graph {
    /// For each node.
    sizes: Vec<u64>,
    /// For each edge.
    flows: Vec<FlowEdge>,
    weights: Vec<Option<f64>>,
    points: Vec<Point>,
    /// Which of those each edge of the front end's function is.
    written: Vec<Option<usize>>,
}

impl Graph {
    /// `written` has the front end's blocks, with the number of edges that leave each.
    fn of(ir: &Ir<'_>, written: &[(Block, usize)]) -> Self {
        let (mut graph, mut nodes) = (Self { sizes: vec![0], ..Self::default() }, SecondaryMap::<Block, usize>::new());
        for &block in ir.blocks() {
            nodes[block] = graph.sizes.len();
            graph.sizes.push(ir.block_size(block) as u64);
        }
        // Calls are always counted, or a function that has not returned yet would seem never to have run.
        graph.add(FlowEdge { from: OUTSIDE, to: nodes[ir.entry()] }, None, Point::StartOf(ir.entry()));
        for &(block, edges) in written {
            if !ir.order().is_reachable(block) {
                graph.written.extend(std::iter::repeat_n(None, edges));
                continue;
            }
            if edges == 0 {
                let exit = FlowEdge { from: nodes[block], to: OUTSIDE };
                graph.add(exit, Some(ir.heat().block(block)), Point::StartOf(block));
            }
            for edge in ir.outgoing(block) {
                let (to, frequency) = (ir[edge].to, ir.heat().edge(edge));
                let (point, weight) = if edges == 1 {
                    (Point::StartOf(block), frequency)
                } else if ir.incoming(to).len() == 1 {
                    (Point::StartOf(to), frequency)
                } else if ir.throws(edge) && ir.is_pinned(block) {
                    (Point::Nowhere, f64::INFINITY)
                } else {
                    (Point::On(edge), frequency * CRITICAL_EDGE_COST)
                };
                graph.written.push(Some(graph.flows.len()));
                graph.add(FlowEdge { from: nodes[block], to: nodes[to] }, Some(weight), point);
            }
        }
        graph
    }

    fn add(&mut self, flow: FlowEdge, weight: Option<f64>, point: Point) {
        self.flows.push(flow);
        self.weights.push(weight);
        self.points.push(point);
    }
}

struct Writer<'i, 'a> {
    ir: &'i mut Ir<'a>,
    pointer: Type,
    flags: Flags,
}

impl Writer<'_, '_> {
    fn address_before<T>(&mut self, position: Inst, address: *const T) -> Value {
        self.ir.before(position).constant(self.pointer, address.expose_provenance() as u128)
    }

    fn count(&mut self, point: Point, counter: &'static AtomicU64) {
        let position = match point {
            Point::StartOf(block) => self.ir.first_inst(block),
            Point::On(edge) => self.ir.split_edge(edge),
            Point::Nowhere => return,
        };
        let address = self.address_before(position, counter.as_ptr());
        let mut at = self.ir.before(position);
        let count = at.load(types::I64, self.flags, address, 0);
        let next = at.binary_with(Opcode::Iadd, count, 1);
        at.store(self.flags, next, address, 0);
    }

    /// A call of a constant address is indirect in name only.
    fn note_targets(&mut self, calls: &[Inst]) -> Vec<(usize, &'static Site)> {
        let (mut sites, mut signature) = (Vec::new(), None);
        for (position, &call) in calls.iter().enumerate() {
            if !self.ir.is_placed(call) || self.ir.is_literal(self.ir.arg(call, 0)) {
                continue;
            }
            let signature = *signature.get_or_insert_with(|| {
                let mut signature = Signature::new(CallConv::triple_default(&Triple::host()));
                signature.params = vec![AbiParam::new(self.pointer); 2];
                self.ir.import_signature(signature)
            });
            let site: &Site = Box::leak(Box::default());
            let callee = self.address_before(call, note_target as *const ());
            let args = [self.address_before(call, site), self.ir.arg(call, 0)];
            self.ir.before(call).call_indirect(signature, callee, &args);
            sites.push((position, site));
        }
        sites
    }

    /// Has the code say where it is, if it can refer to itself.
    fn note_own_address(&mut self, hints: &Hints) -> Option<(&'static AtomicUsize, String)> {
        let (reference, name) = (hints.reference.clone()?, spelt(hints.name.as_ref()?));
        let (cell, start): (&AtomicUsize, _) = (Box::leak(Box::default()), self.ir.first_inst(self.ir.entry()));
        let (own, address) =
            (self.ir.before(start).own_address(self.pointer, reference), self.address_before(start, cell.as_ptr()));
        self.ir.before(start).store(self.flags, own, address, 0);
        Some((cell, name))
    }
}
