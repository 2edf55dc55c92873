//! What an embedder says of its runtime's helpers: their effects, and their fast paths.

mod fast_path;
mod matching;
mod text;

pub(crate) use fast_path::FastPath;
pub(crate) use matching::passes_struct;

use crate::HelperEffect;
use crate::file_error::{FileError, Place};
use cranelift_codegen::ir::Function;
use matching::Expected;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

/// Describes a runtime's helpers by their symbols, for [`PassManager::use_helpers`](crate::PassManager::use_helpers).
///
/// It is read from a helpers file, which is CLIF, or built from Rust. Clones share their memory. **A false promise, or a fast
/// path that does not do what its helper does, makes the code wrong.**
///
/// ```
/// use clif_fold::{Helpers, PassManager};
/// # let (isa, _) = include!(concat!(env!("CARGO_MANIFEST_DIR"), "/src/doctest_setup.rs"));
///
/// let helpers: Helpers = "; helper: %hash pure".parse()?;
/// let mut func = cranelift_reader::parse_functions(
///     "function %twice(i64) -> i64 {
///          fn0 = %hash(i64) -> i64
///      block0(v0: i64):
///          v1 = call fn0(v0)
///          v2 = call fn0(v0)
///          v3 = imul v1, v2
///          return v3
///      }",
/// )?
/// .remove(0);
///
/// let mut passes = PassManager::new(&*isa);
/// passes.use_helpers(helpers.clone())?;
/// passes.run(&mut func);
/// assert_eq!(func.to_string().matches("call").count(), 1);
/// assert_eq!(helpers.unmatched().count(), 0);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Default)]
pub struct Helpers(Arc<BTreeMap<String, Helper>>);

#[derive(Clone)]
struct Helper {
    effects: Vec<(HelperEffect, Place)>,
    fast_path: Option<Arc<FastPath>>,
    /// What the fast paths take it for, its own among them.
    signatures: Vec<(Expected, Place)>,
    /// Its own first, and then those of the descriptions that it was merged from.
    is_matched: Vec<Arc<AtomicBool>>,
}

/// What is wrong with a description of helpers. It prints as `file:line: cause`, with the parts that apply.
#[derive(Clone, PartialEq, Eq, Debug)]
pub struct HelpersError(pub(crate) FileError);

impl Helpers {
    /// One that describes nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Promises something of the helper with this symbol.
    ///
    /// # Errors
    ///
    /// If that contradicts an earlier promise.
    pub fn add_effect(&mut self, symbol: &str, effect: HelperEffect) -> Result<(), HelpersError> {
        self.add_effect_at(symbol, effect, &Place::default()).map_err(HelpersError)
    }

    /// Gives the helper a fast path, which is inlined at its calls. That names the real helper, and any other symbol, by
    /// `ExternalName::testcase`.
    ///
    /// # Errors
    ///
    /// If it does not verify, cannot be inlined, or is the helper's second.
    pub fn add_fast_path(&mut self, symbol: &str, func: Function) -> Result<(), HelpersError> {
        let fast_path = FastPath::new(symbol, func, Place::default()).map_err(HelpersError)?;
        self.insert_fast_path(Arc::new(fast_path)).map_err(HelpersError)
    }

    /// Adds all that `other` describes. What matches here then counts as matched there too.
    ///
    /// # Errors
    ///
    /// If the two contradict each other, or have different fast paths for one helper.
    pub fn merge(&mut self, other: &Self) -> Result<(), HelpersError> {
        for (symbol, helper) in other.0.iter().filter(|(_, helper)| helper.is_described()) {
            for (effect, place) in &helper.effects {
                self.add_effect_at(symbol, *effect, place).map_err(HelpersError)?;
            }
            if let Some(fast_path) = &helper.fast_path {
                self.insert_fast_path(Arc::clone(fast_path)).map_err(HelpersError)?;
            }
            self.entry(symbol).is_matched.extend(helper.is_matched.iter().cloned());
        }
        Ok(())
    }

    /// The symbols that no function has imported so far, in any run with a clone of this. They may be misspelt.
    pub fn unmatched(&self) -> impl Iterator<Item = &str> {
        let is_unmatched = |helper: &Helper| helper.is_described() && !helper.is_matched[0].load(Ordering::Relaxed);
        self.0.iter().filter(move |(_, helper)| is_unmatched(helper)).map(|(symbol, _)| symbol.as_str())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn fast_path(&self, symbol: &str) -> Option<&FastPath> {
        self.0.get(symbol)?.fast_path.as_deref()
    }

    pub(crate) fn fast_paths(&self) -> impl Iterator<Item = &FastPath> {
        self.0.values().filter_map(|helper| helper.fast_path.as_deref())
    }

    fn entry(&mut self, symbol: &str) -> &mut Helper {
        Arc::make_mut(&mut self.0).entry(symbol.to_owned()).or_insert_with(Helper::new)
    }

    fn add_effect_at(&mut self, symbol: &str, effect: HelperEffect, place: &Place) -> Result<(), FileError> {
        use HelperEffect::{Allocates, Frees, Pure};
        let effects = &mut self.entry(symbol).effects;
        let is_exclusive = |effect| matches!(effect, Pure | Allocates | Frees(_));
        for &(earlier, _) in effects.iter() {
            if earlier == effect {
                return Ok(());
            }
            if is_exclusive(earlier) && is_exclusive(effect) {
                return Err(place.error(format!("%{symbol} cannot be both `{earlier}` and `{effect}`")));
            }
        }
        effects.push((effect, place.clone()));
        Ok(())
    }

    fn insert_fast_path(&mut self, fast_path: Arc<FastPath>) -> Result<(), FileError> {
        let FastPath { symbol, place, .. } = &*fast_path;
        match &self.entry(symbol).fast_path {
            Some(earlier) if Arc::ptr_eq(earlier, &fast_path) => return Ok(()),
            Some(_) => return Err(place.error(format!("%{symbol} has a fast path already"))),
            None => {}
        }
        for (named, expected) in fast_path.signatures() {
            let known = &mut self.entry(named).signatures;
            if known.iter().all(|(earlier, _)| *earlier != expected) {
                known.push((expected, place.clone()));
            }
        }
        self.entry(symbol).fast_path = Some(Arc::clone(&fast_path));
        Ok(())
    }
}

impl Helper {
    fn new() -> Self {
        Self { effects: Vec::new(), fast_path: None, signatures: Vec::new(), is_matched: vec![Arc::default()] }
    }

    /// One that a fast path only calls is not.
    fn is_described(&self) -> bool {
        !self.effects.is_empty() || self.fast_path.is_some()
    }
}

impl fmt::Debug for Helpers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let described = self.0.iter().filter(|(_, helper)| helper.is_described());
        f.debug_set().entries(described.map(|(symbol, _)| symbol)).finish()
    }
}

impl fmt::Display for HelpersError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for HelpersError {}
