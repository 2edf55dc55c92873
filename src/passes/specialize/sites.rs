//! Finds each dynamically typed operation, and the kinds of value that it has a fast path for.
//!
//! A *site* is a tree of tag tests. Its leaves are slow paths, and the blocks that work on floats or on anything else.
//! No boxing scheme is listed here, and the answers only guide guesses.

use crate::analysis::tag_tests::tag_tests;
use crate::eval::{Shape, shape};
use crate::host::Inspect;
use crate::ir::{Edge, Ir};
use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{Block, Opcode, Value};
use cranelift_codegen::packed_option::PackedOption;
use smallvec::SmallVec;

/// A larger block is more than a tag test. Many arms may share it, so it is not looked into.
pub(super) const LARGEST_TEST: usize = 32;
/// How many ways into a test are looked at.
const MOST_ENTRIES: usize = 4;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Kinds(u8);

impl Kinds {
    pub const NONE: Self = Self(0);
    pub const FLOAT: Self = Self(1);
    /// An integer, as a rule.
    pub const OTHER: Self = Self(2);
    /// An integer that is made a float.
    pub const CONVERTED: Self = Self(4);

    pub fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn has(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}

#[derive(Clone, Default)]
struct Node {
    /// What the block's branch tests.
    subjects: SmallVec<[Value; 2]>,
    /// The leaves that its branch leads to.
    ahead: Kinds,
    has_slow_path: bool,
    /// The first test of its site.
    root: PackedOption<Block>,
}

pub(super) struct Sites {
    nodes: SecondaryMap<Block, Node>,
    /// The blocks that do nothing but go on with the tests of the block before.
    inner: EntitySet<Block>,
}

impl Sites {
    pub fn new(ir: &Ir<'_>) -> Self {
        let mut sites = Self { nodes: SecondaryMap::with_capacity(ir.dfg.num_blocks()), inner: EntitySet::new() };
        let warm = || ir.blocks().iter().copied().filter(|&block| !ir.heat().is_cold(block));
        for block in warm() {
            let branch = ir.terminator(block);
            if ir.opcode(branch) == Opcode::Brif {
                sites.nodes[block].subjects =
                    tag_tests(ir, ir.arg(branch, 0)).iter().map(|test| test.subject).collect();
            }
        }
        for block in warm().rev() {
            let is_test = !sites.subjects(block).is_empty();
            let is_relay = ir.is_relay(block);
            if is_test || is_relay {
                sites.nodes[block].ahead =
                    ir.outgoing(block).map(|arm| sites.kinds_behind(ir, arm)).fold(Kinds::NONE, Kinds::with);
                sites.nodes[block].has_slow_path = ir
                    .successors(block)
                    .any(|to| ir.heat().is_cold(to) || sites.is_inner(to) && sites.nodes[to].has_slow_path);
                if only_tests(ir, block) && (is_relay || sites.follows_on(ir, block)) {
                    sites.inner.insert(block);
                }
            }
        }
        for block in warm() {
            if sites.nodes[block].root.is_none()
                && !sites.subjects(block).is_empty()
                && sites.nodes[block].has_slow_path
            {
                sites.nodes[block].root = block.into();
            }
            for to in ir.successors(block) {
                if sites.inner.contains(to) && sites.nodes[to].root.is_none() {
                    sites.nodes[to].root = sites.nodes[block].root;
                }
            }
        }
        sites
    }

    /// Whether a test is of the same value as one just before it, or fails to the same place.
    fn follows_on(&self, ir: &Ir<'_>, block: Block) -> bool {
        ir.predecessors(block).take(MOST_ENTRIES).any(|from| {
            let is_test = !self.subjects(from).is_empty();
            self.subjects(from).iter().any(|subject| self.subjects(block).contains(subject))
                || is_test && ir.successors(from).any(|other| ir.successors(block).any(|own| own == other))
        })
    }

    pub fn subjects(&self, block: Block) -> &[Value] {
        &self.nodes[block].subjects
    }

    /// `None` for what looks like a tag test, but has no slow path.
    pub fn root(&self, block: Block) -> Option<Block> {
        self.nodes[block].root.expand()
    }

    pub fn is_inner(&self, block: Block) -> bool {
        self.inner.contains(block)
    }

    /// The leaves that a test leads to, whether or not any value would take the way there.
    pub fn kinds_ahead(&self, block: Block) -> Kinds {
        self.nodes[block].ahead
    }

    /// The same, for one of its arms.
    pub fn kinds_behind(&self, ir: &Ir<'_>, arm: Edge) -> Kinds {
        let to = ir[arm].to;
        if ir.heat().is_cold(to) {
            Kinds::NONE
        } else if self.is_inner(to) {
            self.kinds_ahead(to)
        } else {
            kind_of_leaf(ir, to)
        }
    }

    /// The arm of a test that values of this kind take, if that is plain.
    pub fn arm_for(&self, ir: &Ir<'_>, arms: [Edge; 2], kind: Kinds) -> Option<Edge> {
        let fits = arms.map(|arm| self.kinds_behind(ir, arm)).map(|behind| (behind.has(kind), behind == kind));
        if fits[0] == fits[1] { None } else { Some(arms[usize::from(fits[1] > fits[0])]) }
    }
}

/// Whether the block computes nothing that outlives its branch, but to unbox an operand that has passed its test.
fn only_tests(ir: &Ir<'_>, block: Block) -> bool {
    use Opcode::*;
    let unboxes = |inst| match ir.opcode(inst) {
        Bitcast | Ireduce | Sextend | Uextend => true,
        Band | Bxor | Iadd | Isub | Ishl | Sshr | Ushr | Rotl | Rotr => ir.is_literal(ir.arg(inst, 1)),
        _ => false,
    };
    let is_for_test = |inst| {
        let Some(result) = ir.only_result(inst) else { return ir.opcode(inst).is_branch() };
        let is_read_here = || ir.uses(result).next().is_some_and(|user| ir.block_of(user.inst) == block);
        ir.is_literal(result) || unboxes(inst) || ir.is_pure(inst) && is_read_here()
    };
    ir.params(block).next().is_none()
        && !ir.loops().is_header(block)
        && ir.block_size(block) <= LARGEST_TEST
        && ir.insts(block).all(is_for_test)
}

/// The first telling instruction decides.
fn kind_of_leaf(ir: &Ir<'_>, block: Block) -> Kinds {
    use Opcode::*;
    if ir.params(block).next().is_some() {
        return Kinds::OTHER;
    }
    for inst in ir.insts(block).take(LARGEST_TEST) {
        let Some(result) = ir.only_result(inst) else { break };
        match ir.opcode(inst) {
            FcvtFromSint | FcvtFromUint => return Kinds::CONVERTED,
            Icmp => break,
            _ if ir.ty(result).is_float() && !ir.is_literal(result) => return Kinds::FLOAT,
            _ => {}
        }
    }
    Kinds::OTHER
}

/// Whether a leaf computes a number, which then has the kind of its operands.
pub(super) fn does_arithmetic(ir: &Ir<'_>, leaf: Block) -> bool {
    use Opcode::*;
    let is_arithmetic =
        |opcode| matches!(opcode, Fadd | Fsub | Fmul | Fdiv | Fneg) || shape(opcode) == Some(Shape::Overflow);
    ir.insts(leaf).take(LARGEST_TEST).any(|inst| is_arithmetic(ir.opcode(inst)))
}
