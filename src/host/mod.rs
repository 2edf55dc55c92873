//! Cranelift's IR as the rest of the crate reads it. This is the only place that knows what differs between
//! Cranelift's versions: opcodes, effects, and what the flags of a memory access allow.
//!
//! What it does not know is opaque. An unknown opcode has the effects that Cranelift declares for it and is never
//! evaluated, and an access with an unknown flag is an effect that nothing may remove, resize, merge or promote.

mod access;
mod flags;
mod inspect;
pub(crate) mod limits;
pub(crate) mod version;

pub(crate) use access::Access;
pub(crate) use flags::Flags;
pub(crate) use inspect::{
    Inspect, is_scalar, is_v128, may_be_library_call, may_have_effect, ones, operands_of, vector_of,
};
pub(crate) use version::is_call;

/// Hash containers with a fixed hash function. Output never depends on their iteration order.
pub(crate) type Map<K, V> = rustc_hash::FxHashMap<K, V>;
pub(crate) type Set<K> = rustc_hash::FxHashSet<K>;
