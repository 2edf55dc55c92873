//! What the passes tell the summary, each thing with the block that it is about.

use crate::journal::Journal;
use crate::rule::Rule;
use cranelift_codegen::ir::{Block, Value};
use std::fmt::{Arguments, Display};

/// The usual cause of [`Kind::NotInlined`].
pub(crate) const NO_BODY: &str = "its body is not known yet, is very large, or needs its own frame";

#[derive(Clone)]
pub(crate) struct Note {
    /// `None` if it is about the whole function.
    pub block: Option<Block>,
    pub kind: Kind,
}

#[derive(Clone)]
pub(crate) enum Kind {
    /// So many rewrites.
    Done(Rule, usize),
    /// A fast copy runs only if the value is this.
    Guard(Value, String),
    /// The block is guessed to be a slow path, and calls this, if anything.
    Rare(Option<String>),
    /// A fast copy is left by the edge between these blocks of the input.
    Exit(Block, Block),
    /// This callee is inlined without its slow paths.
    UsualPaths(String),
    /// An assumption that a profile does not replace.
    Condition(String),
    /// A callee's name, and the cause.
    NotInlined(String, &'static str),
    Left(Obstacle, String),
}

impl Kind {
    /// Whether a profile could have said otherwise.
    pub fn is_guess(&self) -> bool {
        matches!(self, Self::Guard(..) | Self::Rare(_) | Self::Exit(..) | Self::UsualPaths(_))
    }

    pub fn is_assumption(&self) -> bool {
        self.is_guess() || matches!(self, Self::Condition(_))
    }
}

/// Passes run more than once and on copies, so a refusal is shown only where the result bears it out.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Obstacle {
    Always,
    /// No pass may touch the function, whatever it is told.
    Refusal,
    /// Triage has kept the passes from the function.
    Triage,
    /// Shown if there is no fast copy.
    NoCopy,
    /// Shown if nothing else is left, since few loops are array loops.
    NoVersion,
    /// Shown if a call is left.
    Call,
    /// Shown if an allocation is left.
    Object,
}

/// The journal, for what concerns one block or the whole function.
pub(crate) struct Spot<'a> {
    pub journal: &'a mut Journal,
    pub block: Option<Block>,
}

impl Spot<'_> {
    #[inline]
    pub fn note(&mut self, kind: impl FnOnce() -> Kind) {
        if let Some(notes) = &mut self.journal.notes {
            notes.push(Note { block: self.block, kind: kind() });
        }
    }

    /// For rewrites that have been counted already.
    #[inline]
    pub fn credit(&mut self, rule: Rule, count: usize) {
        self.note(|| Kind::Done(rule, count));
    }

    #[inline]
    pub fn did(&mut self, rule: Rule, what: Arguments<'_>) {
        self.journal.did(rule, what);
        self.credit(rule, 1);
    }

    #[inline]
    pub fn left(&mut self, obstacle: Obstacle, what: impl Display) {
        self.note(|| Kind::Left(obstacle, what.to_string()));
    }

    #[inline]
    pub fn declined(&mut self, obstacle: Obstacle, why: Arguments<'_>) {
        self.journal.declined(why);
        self.left(obstacle, why);
    }
}

/// What the summary calls the rewrites of a kind.
pub(super) fn name_of(rule: Rule) -> &'static str {
    use Rule::*;
    match rule {
        InlineCall | InlineStart => "inlined calls",
        TailCallLoop => "tail calls made a loop",
        KnownTarget | FewTargets | UsualTarget => "indirect calls made direct",
        FastPath => "fast paths",
        UnusedCall | RepeatedCall | HoistCall | PeelForCall | RememberCall => "pure calls saved",
        RemoveObject | RemoveMergedObjects | RestartForObject | RebuildObject => "objects not allocated",
        PromoteField | ForwardField | SinkStore => "fields in registers",
        FoldBranch => "folded branches",
        ThreadEdge => "threaded edges",
        FastCopy | FastStretch => "fast copies",
        PeelLoop | PeelForFields => "peeled iterations",
        RetypeParam => "variables moved to the other register bank",
        SaveAcrossCall => "rare calls that values are saved round",
        VectorLoop | VectorLoopInPages => "vector loops",
        LoopCheck => "checks taken out",
        LoopLoad => "loads taken out",
        IntegerIndex => "conversions taken out",
        _ => Rule::NAMES[rule as usize],
    }
}
