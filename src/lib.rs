//! Mid-end passes for Cranelift's IR.
//!
//! They find slow paths, test each tag once, keep floats and fields in registers, fold constants and ranges, and find
//! the cheapest way to move vector lanes. Run them on a function just before Cranelift compiles it:
//!
//! ```
//! use clif_fold::PassManager;
//! use clif_fold::cranelift_codegen::{Context, control::ControlPlane};
//! # let (isa, func) = include!(concat!(env!("CARGO_MANIFEST_DIR"), "/src/doctest_setup.rs"));
//! # let mut context = Context::for_function(func);
//!
//! let mut passes = PassManager::new(&*isa);
//! let report = passes.run(&mut context.func);
//! assert!(report.changed());
//! context.compile(&*isa, &mut ControlPlane::default()).unwrap();
//! ```
//!
//! Rewrites keep every bit, trap and memory effect. The one freedom is CLIF's own: the sign and payload of a
//! NaN that arithmetic produces.
//!
//! [`Pass`] lists the passes. [`Hints`], [`ReadOnlyData`] and [`Helpers`] tell them what CLIF cannot, and a [`Profiler`]
//! where the time goes. With the `module` feature,
//! `FoldingModule` adds them to a `JITModule` or `ObjectModule` in one line.
//!
//! # Features
//!
//! **Depend on this crate with `default-features = false`.** The default feature, `cli`, builds the `clif-fold` command, and with it
//! every Cranelift back end, a disassembler and two interpreters. The library needs none of them.
//!
//! ```toml
//! clif-fold = { path = "../clif-fold", default-features = false, features = ["module"] }
//! ```
//!
//! This project is independent of the Bytecode Alliance.

#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod analysis;
mod bodies;
mod clif_text;
mod driver;
mod eval;
mod file_error;
mod helpers;
mod hints;
mod host;
mod inline;
mod ir;
mod journal;
mod machine;
mod manager;
mod min_cut;
#[cfg(feature = "module")]
mod module;
mod pass;
mod passes;
mod profile;
#[cfg(all(test, feature = "cli"))]
mod proofs;
mod report;
mod rule;
mod safeguards;
mod schedule;
mod summary;
mod symbols;
#[cfg(feature = "testing")]
#[doc(hidden)]
pub mod testing;
mod transform;
mod triage;
mod unit;
mod whole_file;

pub use cranelift_codegen;
pub use helpers::{Helpers, HelpersError};
pub use hints::{BlockCounts, HelperEffect, Hints, ReadOnlyData, UndefError, UndefLanes};
pub use inline::Inliner;
pub use manager::PassManager;
#[cfg(feature = "module")]
pub use module::FoldingModule;
pub use pass::{Pass, UnknownPass};
pub use profile::{Profile, ProfileError, ProfileMatch, Profiler};
pub use report::{CallSite, Fault, PassReport, RegionSummary, Remark, Report};
