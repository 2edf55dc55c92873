//! The kinds of rewrite. Reports count each, and the fuzzer checks that each fires.

macro_rules! rules {
    ($($rule:ident $name:literal,)*) => {
        #[derive(Clone, Copy, PartialEq, Eq, Debug)]
        pub(crate) enum Rule {
            $($rule,)*
        }

        impl Rule {
            pub const NAMES: &[&str] = &[$($name,)*];
        }
    };
}

rules! {
    FreezeLanes "freeze-lanes",
    PromoteField "promote-field",
    DissolveAccess "dissolve-access",
    ForwardField "forward-field",
    DeadStore "dead-store",
    SinkStore "sink-store",
    PeelForFields "peel-for-fields",
    FoldConstant "fold-constant",
    FoldParam "fold-param",
    FoldBranch "fold-branch",
    FoldTrap "fold-trap",
    FoldSelect "fold-select",
    FoldLoad "fold-load",
    FoldOffset "fold-offset",
    FoldOverflow "fold-overflow",
    NeedlessMask "needless-mask",
    Identity "identity",
    Chain "chain",
    PathConstant "path-constant",
    MergeLoad "merge-load",
    ThreadEdge "thread-edge",
    BranchOnSelect "branch-on-select",
    OneEntry "one-entry",
    RotateLoop "rotate-loop",
    FastCopy "fast-copy",
    PeelLoop "peel-loop",
    UnreadBits "unread-bits",
    WideMultiply "wide-multiply",
    CheckedMultiply "checked-multiply",
    ProductAsSum "product-as-sum",
    FloatToIndex "float-to-index",
    PackedPair "packed-pair",
    CancelPermutation "cancel-permutation",
    BlendWithOperand "blend-with-operand",
    BlendOfBinops "blend-of-binops",
    SameBytes "same-bytes",
    Reshuffle "reshuffle",
    DirectExtract "direct-extract",
    Scalarize "scalarize",
    NarrowLoad "narrow-load",
    Vectorize "vectorize",
    PermuteOperands "permute-operands",
    UnreadOperand "unread-operand",
    RefillConstant "refill-constant",
    ExposePattern "expose-pattern",
    SplitParam "split-param",
    NarrowParam "narrow-param",
    Unpack "unpack",
    CastPair "cast-pair",
    RetypeParam "retype-param",
    RetypeAccess "retype-access",
    RetypeLane "retype-lane",
    RetypeSelect "retype-select",
    SignOperation "sign-operation",
    RetypeVector "retype-vector",
    PlaceCast "place-cast",
    AnchorGather "anchor-gather",
    MinMax "min-max",
    MarkCold "mark-cold",
    KeepInColdBlock "keep-in-cold-block",
    InvertBranch "invert-branch",
    HoistInvariant "hoist-invariant",
    SaveAcrossCall "save-across-call",
    ForwardParam "forward-param",
    DeadParam "dead-param",
    DeadInstruction "dead-instruction",
    UnreachableBlock "unreachable-block",
    SameEdges "same-edges",
    MergeBlock "merge-block",
}
