//! Finds the module crate that a project has locked, and adds the passes to a copy of it.

use crate::project::work;
use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use std::fs;
use std::path::{Path, PathBuf};

/// Each crate, and its module.
const CRATES: [(&str, &str); 2] = [("cranelift-jit", "JITModule"), ("cranelift-object", "ObjectModule")];
/// The version of the package that has no number in its name.
const UNNUMBERED: &str = "135";
const FIRST_WITHOUT_LEGALIZER: u32 = 134;
const HOOK: &str = include_str!("../hook.rs");

pub struct Backend {
    pub name: &'static str,
    pub version: String,
    module: &'static str,
    source: PathBuf,
    /// The name and folder of our package for that version.
    package: (String, PathBuf),
}

fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("this is in examples/")
}

fn supported() -> Result<Vec<String>> {
    let mut versions = vec![UNNUMBERED.to_owned()];
    for entry in fs::read_dir(repository().join("versions"))? {
        let entry = entry?;
        if entry.path().join("Cargo.toml").exists() {
            versions.push(entry.file_name().to_string_lossy().into_owned());
        }
    }
    versions.sort();
    Ok(versions)
}

/// Never empty. `metadata` is what `cargo metadata` says.
pub fn backends(metadata: &Value) -> Result<Vec<Backend>> {
    let packages = metadata["packages"].as_array().context("Cargo lists no packages")?;
    let (supported, mut backends, mut refusals) = (supported()?, Vec::new(), Vec::new());
    for package in packages {
        let Some(&(name, module)) = CRATES.iter().find(|(name, _)| package["name"] == *name) else { continue };
        let version = package["version"].as_str().unwrap_or_default().to_owned();
        let minor = version.split('.').nth(1).unwrap_or_default().to_owned();
        if !supported.contains(&minor) {
            let (oldest, newest) = (&supported[0], &supported[supported.len() - 1]);
            refusals
                .push(format!("the project uses {name} {version}, and clif-fold supports 0.{oldest} to 0.{newest}"));
        } else if !package["source"].as_str().is_some_and(|source| source.contains("crates.io")) {
            refusals
                .push(format!("the project's {name} is not the published one, so clif-fold's types would not match"));
        } else {
            let manifest = Path::new(package["manifest_path"].as_str().unwrap_or_default());
            let source = manifest.parent().context("Cargo does not say where a package is")?.to_owned();
            let package = match minor.as_str() {
                UNNUMBERED => ("clif-fold".to_owned(), repository().to_owned()),
                _ => (format!("clif-fold-{minor}"), repository().join("versions").join(&minor)),
            };
            backends.push(Backend { name, version, module, source, package });
        }
    }
    if backends.is_empty() {
        ensure!(refusals.is_empty(), refusals.join("; "));
        if packages.iter().any(|package| package["name"] == "cranelift-codegen") {
            bail!(
                "the project uses Cranelift but no module: neither cranelift-jit nor cranelift-object. Call \
                 `PassManager::run` before `Context::compile`, or for Wasmtime use examples/wasmtime/compare"
            );
        }
        bail!("the project does not use Cranelift; if a feature turns that on, name it with --features");
    }
    Ok(backends)
}

impl Backend {
    /// Returns the Cargo settings that put the copy in the original's place.
    pub fn patch(&self) -> Result<[String; 2]> {
        let Self { name, version, package: (package, folder), .. } = self;
        let copy = work().join("patched").join(format!("{name}-{version}"));
        self.copy_folder(Path::new("src"), &copy).with_context(|| format!("cannot patch {name} {version}"))?;
        write_if_changed(&copy.join("src/clif_fold_hook.rs"), HOOK)?;
        let manifest = fs::read_to_string(self.source.join("Cargo.toml"))?;
        let path = json!(folder);
        let dependency = format!("[dependencies.{package}]\npath = {path}\ndefault-features = false");
        write_if_changed(&copy.join("Cargo.toml"), &format!("{manifest}\n{dependency}\n"))?;
        let key = format!("patch.crates-io.{name}-{}", version.replace('.', "-"));
        Ok([format!("{key}.package=\"{name}\""), format!("{key}.path={}", json!(copy))])
    }

    fn copy_folder(&self, folder: &Path, copy: &Path) -> Result<()> {
        fs::create_dir_all(copy.join(folder))?;
        for entry in fs::read_dir(self.source.join(folder))? {
            let path = folder.join(entry?.file_name());
            if self.source.join(&path).is_dir() {
                self.copy_folder(&path, copy)?;
                continue;
            }
            let mut text = fs::read_to_string(self.source.join(&path))?;
            if path == Path::new("src/lib.rs") {
                text += "\nmod clif_fold_hook;\n";
                text += &self.legalizer();
            } else if path == Path::new("src/backend.rs") {
                self.add_hook(&mut text)?;
            }
            write_if_changed(&copy.join(path), &text)?;
        }
        Ok(())
    }

    /// The inliner needs a body legalised, on the Cranelifts that have such a step.
    fn legalizer(&self) -> String {
        let minor: u32 = self.version.split('.').nth(1).and_then(|minor| minor.parse().ok()).unwrap_or_default();
        let body = if minor < FIRST_WITHOUT_LEGALIZER { "_context.legalize(_isa)" } else { "Ok(())" };
        format!(
            "fn clif_fold_legalize(_context: &mut cranelift_codegen::Context, _isa: &dyn cranelift_codegen::isa::TargetIsa) \
             -> cranelift_codegen::CodegenResult<()> {{ {body} }}\n"
        )
    }

    /// Gives the module a field for the hook, and calls it before each function is compiled.
    fn add_hook(&self, text: &mut String) -> Result<()> {
        let structure = format!("pub struct {} {{", self.module);
        let id = if self.name == "cranelift-jit" { "id" } else { "func_id" };
        let call = format!("let _entry = self.clif_fold.run({id}, ctx, &*self.isa, &self.declarations)?;");
        let insertions: [(&[&str], &str); 3] = [
            (&[&structure], "clif_fold: crate::clif_fold_hook::Hook,"),
            (&["declarations: ModuleDeclarations::default(),"], "clif_fold: Default::default(),"),
            (&["fn define_function_with_control_plane(", "{"], &call),
        ];
        for (landmarks, line) in insertions {
            let mut position = 0;
            for landmark in landmarks {
                let found =
                    text[position..].find(landmark).with_context(|| format!("its source has no `{landmark}`"))?;
                position += found + landmark.len();
            }
            text.insert_str(position, &format!("\n{line}"));
        }
        Ok(())
    }
}

/// Cargo builds a file again if it has been written.
fn write_if_changed(path: &Path, text: &str) -> Result<()> {
    if fs::read_to_string(path).ok().as_deref() != Some(text) {
        fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}
