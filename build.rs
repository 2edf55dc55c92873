//! Tells `src/host/version.rs` which Cranelift this is. The package `clif-fold-136` is for 0.136, and so on.

const OLDEST: u32 = 129;
/// What the package with no number in its name is for.
const UNNUMBERED: u32 = 135;
/// No cranelift-reader has been published for these.
const WITHOUT_READER: &[u32] = &[138, 139];

fn main() {
    let package = std::env::var("CARGO_PKG_NAME").expect("Cargo names the package");
    let own = package.strip_prefix("clif-fold-").and_then(|number| number.parse().ok()).unwrap_or(UNNUMBERED);
    for version in OLDEST..=own {
        println!("cargo::rustc-cfg=cranelift_since=\"{version}\"");
    }
    if !WITHOUT_READER.contains(&own) {
        println!("cargo::rustc-cfg=has_reader");
    }
    println!("cargo::rustc-check-cfg=cfg(cranelift_since, values(any()))");
    println!("cargo::rustc-check-cfg=cfg(has_reader)");
    println!("cargo::rustc-check-cfg=cfg(feature, values(\"cli\", \"testing\"))");
    // Nothing but this script and the package's name bears on the outcome.
    println!("cargo::rerun-if-env-changed=CARGO_PKG_NAME");
}
