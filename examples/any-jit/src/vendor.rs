//! Adds the crates that the passes need to the copy of a project's vendored sources. Those that it has stay as they are.

use crate::cargo::{self, folder_of};
use crate::patch::Backend;
use crate::project::Project;
use anyhow::{Context, Result};
use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

pub fn complete(vendored: &Path, project: &Project<'_>, backend: &Backend) -> Result<()> {
    eprintln!("adding what the passes need to the copy of the vendored sources");
    let folder = project.scratch.join("needs");
    cargo::empty_folder(&folder)?;
    let manifest = folder.join("Cargo.toml");
    let package = "[package]\nname = \"needs\"\nedition = \"2024\"\n[workspace]\n[lib]\npath = \"lib.rs\"";
    let codegen = format!("[dependencies]\ncranelift-codegen = \"={}\"", backend.codegen_version);
    fs::write(&manifest, format!("{package}\n{codegen}\n{}\n", backend.dependency()))?;
    fs::write(folder.join("lib.rs"), "")?;
    // So the crates that both need resolve to the project's versions.
    fs::copy(&project.lock_file, folder.join("Cargo.lock"))?;
    let mut vendor = cargo::command("vendor", &manifest);
    vendor.args(["--quiet", "--versioned-dirs", "--respect-source-config", "crates"]);
    cargo::output(&mut vendor).context("cannot fetch the crates that the passes need")?;

    let mut present = BTreeSet::new();
    for entry in fs::read_dir(vendored)? {
        present.extend(identity(&entry?.path().join("Cargo.toml")));
    }
    for entry in fs::read_dir(folder.join("crates"))? {
        let manifest = entry?.path().join("Cargo.toml");
        if let Some((name, version)) = identity(&manifest).filter(|identity| !present.contains(identity)) {
            fs::rename(folder_of(&manifest), vendored.join(format!("{name}-{version}-for-clif-fold")))?;
        }
    }
    Ok(())
}

/// A package's name and version.
fn identity(manifest: &Path) -> Option<(String, String)> {
    let table: toml::Table = fs::read_to_string(manifest).ok()?.parse().ok()?;
    let field = |name| Some(table.get("package")?.get(name)?.as_str()?.to_owned());
    field("name").zip(field("version"))
}
