//! Memory whose contents are known at compile time.

use crate::host::Map;
use cranelift_codegen::ir::{ExternalName, Function, UserExternalName};
use std::collections::BTreeMap;
use std::sync::Arc;

/// Bytes that never change while the compiled code can run. Loads that lie wholly inside them fold.
///
/// Describe only bytes that are final: none that a relocation will patch.
///
/// ```
/// use clif_fold::{PassManager, ReadOnlyData};
/// # let (isa, _) = include!(concat!(env!("CARGO_MANIFEST_DIR"), "/src/doctest_setup.rs"));
/// let mut func = cranelift_reader::parse_functions(
///     "function %second() -> i8 {
///          gv0 = symbol %table
///      block0:
///          v0 = symbol_value.i64 gv0
///          v1 = load.i8 v0+1
///          return v1
///      }",
/// )?
/// .remove(0);
///
/// let mut passes = PassManager::new(&*isa);
/// passes.add_read_only(ReadOnlyData::named("table", [10, 20, 30]));
/// passes.run(&mut func);
/// assert!(func.to_string().contains("iconst.i8 20"));
/// # Ok::<(), cranelift_reader::ParseError>(())
/// ```
#[derive(Clone, Debug)]
pub struct ReadOnlyData {
    base: Base,
    start: u64,
    bytes: Arc<[u8]>,
}

/// What an address is counted from.
#[derive(Clone, PartialEq, Eq, Hash, Debug)]
pub(crate) enum Base {
    Absolute,
    Named(String),
    User(UserExternalName),
}

impl ReadOnlyData {
    /// Bytes at an address that the code names with `iconst`.
    pub fn at_address(address: u64, bytes: impl Into<Arc<[u8]>>) -> Self {
        Self { base: Base::Absolute, start: address, bytes: bytes.into() }
    }

    /// The bytes of a symbol. `cranelift-module` names a data object with namespace 1 and its `DataId`.
    pub fn symbol(name: UserExternalName, bytes: impl Into<Arc<[u8]>>) -> Self {
        Self { base: Base::User(name), start: 0, bytes: bytes.into() }
    }

    /// The bytes of the symbol that CLIF text spells `%name`.
    pub fn named(name: &str, bytes: impl Into<Arc<[u8]>>) -> Self {
        Self { base: Base::Named(name.to_owned()), start: 0, bytes: bytes.into() }
    }
}

impl std::fmt::Display for Base {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Absolute => f.write_str("an address"),
            Self::User(name) => write!(f, "{name}"),
            Self::Named(name) => write!(f, "%{name}"),
        }
    }
}

impl Base {
    pub fn of_symbol(func: &Function, name: &ExternalName) -> Option<Self> {
        match name {
            ExternalName::User(name) => func.params.user_named_funcs().get(*name).cloned().map(Self::User),
            ExternalName::TestCase(name) => Some(Self::Named(String::from_utf8_lossy(name.raw()).into_owned())),
            _ => None,
        }
    }
}

#[derive(Default)]
pub(crate) struct ReadOnlyMemory(Map<Base, BTreeMap<u64, Arc<[u8]>>>);

impl ReadOnlyMemory {
    pub fn add(&mut self, data: ReadOnlyData) {
        self.0.entry(data.base).or_default().insert(data.start, data.bytes);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Looks in the range that starts nearest below `address`.
    pub fn read(&self, base: &Base, address: u64, size: usize) -> Option<&[u8]> {
        let (start, bytes) = self.0.get(base)?.range(..=address).next_back()?;
        bytes.get(usize::try_from(address - start).ok()?..)?.get(..size)
    }
}
