//! The flags of a memory access or a cast.

use super::version::{FlagsData, FlagsHandle, flags_data, flags_handle, switched, unused_alias_region};
use cranelift_codegen::ir::{AliasRegion, DataFlowGraph, Endianness, Function, TrapCode};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Flags(FlagsData);

impl Flags {
    pub const NONE: Self = Self(FlagsData::new());
    pub const LITTLE: Self = Self(FlagsData::new().with_endianness(Endianness::Little));
    /// For the slots that passes make: aligned, and never trapping.
    pub const TRUSTED: Self = Self(FlagsData::trusted());
    pub const NOTRAP: Self = Self(FlagsData::new().with_trap_code(None));

    /// For memory that the function does not touch yet. They have a region that it does not use, if there is one.
    pub fn private(func: &mut Function) -> Self {
        Self(Self::TRUSTED.0.with_alias_region(unused_alias_region(func)))
    }

    #[inline]
    pub fn of(dfg: &DataFlowGraph, handle: FlagsHandle) -> Self {
        Self(flags_data(dfg, handle))
    }

    #[cfg(all(test, feature = "testing"))]
    pub fn data(self) -> FlagsData {
        self.0
    }

    pub fn handle(self, dfg: &mut DataFlowGraph) -> FlagsHandle {
        flags_handle(dfg, self.0)
    }

    /// Whether every flag that is set is one of those below. `volatile`, for one, is not.
    #[inline]
    pub fn is_understood(self) -> bool {
        self.rebuilt(self.readonly(), self.can_move(), self.region()) == self
    }

    /// The same flags without `can_move`, so that Cranelift leaves the load where it is.
    pub fn pinned(self) -> Self {
        self.rebuilt(self.readonly(), false, self.region())
    }

    /// The same flags without `readonly`, `can_move` and the alias region, which are promises about one function only.
    pub fn without_promises(self) -> Self {
        self.rebuilt(false, false, None)
    }

    /// For the same access of a stack slot: it keeps only its byte order.
    pub fn for_slot(self) -> Self {
        self.byte_order().map_or(Self::NOTRAP, |order| Self(Self::NOTRAP.0.with_endianness(order)))
    }

    /// The same, but it may trap as it did.
    pub fn for_new_object(self) -> Self {
        Self(self.for_slot().0.with_trap_code(self.0.trap_code()))
    }

    /// For several such accesses in a row as one, which is neither aligned nor promised to be movable.
    pub fn for_vector(self) -> Self {
        Self(switched(self.for_new_object().0.with_alias_region(self.region()), false, self.readonly(), false))
    }

    #[inline]
    fn rebuilt(self, readonly: bool, can_move: bool, region: Option<AliasRegion>) -> Self {
        let mut flags = FlagsData::new().with_trap_code(self.0.trap_code()).with_alias_region(region);
        if let Some(order) = self.byte_order() {
            flags = flags.with_endianness(order);
        }
        Self(switched(flags, self.aligned(), readonly, can_move))
    }

    #[inline]
    pub fn notrap(self) -> bool {
        self.0.notrap()
    }

    pub fn trap_code(self) -> Option<TrapCode> {
        self.0.trap_code()
    }

    #[inline]
    pub fn aligned(self) -> bool {
        self.0.aligned()
    }

    #[inline]
    pub fn readonly(self) -> bool {
        self.0.readonly()
    }

    #[inline]
    pub fn can_move(self) -> bool {
        self.0.can_move()
    }

    /// `None` for the machine's own.
    #[inline]
    pub fn byte_order(self) -> Option<Endianness> {
        self.0.explicit_endianness()
    }

    #[inline]
    pub fn region(self) -> Option<AliasRegion> {
        self.0.alias_region()
    }
}
