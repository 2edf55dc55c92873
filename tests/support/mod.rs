//! What the tests, the benchmarks and the fuzz targets share.
#![allow(dead_code, reason = "each of them uses a part")]

pub mod compat;
pub mod constants;
pub mod differential;
mod disturbances;
#[cfg(feature = "cli")]
pub mod emulated;
mod filetest;
pub mod generator;
pub mod heap;
#[path = "../../src/bin/clif-fold/filetest/link.rs"]
pub mod link;
#[path = "../../src/bin/clif-fold/listing.rs"]
pub mod listing;
pub mod native;
#[path = "../../src/bin/clif-fold/panics.rs"]
pub mod panics;
pub mod placement;
pub mod profiles;
pub mod programs;
#[cfg(feature = "cli")]
#[path = "../../src/bin/clif-fold/filetest/pulley.rs"]
pub mod pulley;
#[cfg(feature = "cli")]
pub mod sizes;
mod targets;

use std::path::{Path, PathBuf};
pub use targets::isa;

pub const SSE2: &str = "x86_64";
pub const AVX2: &str = "x86_64 haswell has_avx has_avx2";
pub const AARCH64: &str = "aarch64";

/// The host's target line, with all its features.
pub fn host() -> String {
    use clif_fold::cranelift_codegen::settings;
    let isa = cranelift_native::builder().unwrap().finish(settings::Flags::new(settings::builder())).unwrap();
    let features = isa.isa_flags().into_iter().filter(|flag| flag.as_bool() == Some(true));
    features.fold(isa.triple().to_string(), |line, flag| line + " " + flag.name)
}

#[cfg(feature = "cli")]
pub fn parse(text: &str) -> Vec<cranelift_codegen::ir::Function> {
    cranelift_reader::parse_functions(text).unwrap_or_else(|error| panic!("{error}\n{text}"))
}

/// The `.clif` files in a folder and below it, in order.
pub fn clif_files(folder: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).unwrap_or_else(|error| panic!("{}: {error}", folder.display()));
    let mut paths: Vec<PathBuf> = entries.map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    let expand = |path: PathBuf| if path.is_dir() { clif_files(&path) } else { vec![path] };
    paths
        .into_iter()
        .flat_map(expand)
        .filter(|path| path.extension().is_some_and(|extension| extension == "clif"))
        .collect()
}
