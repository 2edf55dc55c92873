//! Small helpers over Cranelift's IR. Nothing here decides anything.

mod access;
mod build;
mod edges;
mod inspect;
pub(crate) mod limits;
mod normalize;

pub(crate) use access::Access;
pub(crate) use build::{Build, before, forward, move_labels, redefine_as_cast, replace_by, set_constant};
pub(crate) use edges::{Edge, jump_instead};
pub(crate) use inspect::{Inspect, is_scalar, is_v128, ones};
pub(crate) use normalize::{Rarities, normalize, resolve_aliases};
