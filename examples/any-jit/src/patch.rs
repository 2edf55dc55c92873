//! Finds the module crate that a project has locked, and adds the passes to a copy of it.

use crate::cargo::{folder_of, repository, work, write_if_changed};
use anyhow::{Context, Result, bail, ensure};
use cargo_metadata::Package;
use cargo_metadata::semver::Version;
use serde_json::json;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

pub const JIT: &str = "cranelift-jit";
/// Each crate, and its module.
const CRATES: [(&str, &str); 2] = [(JIT, "JITModule"), ("cranelift-object", "ObjectModule")];
/// The version of the package that has no number in its name. Its library has the dependencies of the next.
const UNNUMBERED: u64 = 135;
const FIRST_WITHOUT_LEGALIZER: u64 = 134;
const HOOK: [(&str, &str); 3] = [
    ("src/clif_fold_hook.rs", include_str!("../hook/mod.rs")),
    ("src/clif_fold_hook/dump.rs", include_str!("../hook/dump.rs")),
    ("src/clif_fold_sampler.rs", include_str!("../hook/sampler.rs")),
];

pub struct Backend {
    pub name: &'static str,
    pub version: Version,
    pub codegen_version: Version,
    module: &'static str,
    source: PathBuf,
}

fn supported() -> Result<Vec<u64>> {
    let mut versions = vec![UNNUMBERED];
    for entry in fs::read_dir(repository().join("versions"))? {
        versions.extend(entry?.file_name().to_string_lossy().parse::<u64>());
    }
    versions.sort();
    Ok(versions)
}

/// Never empty, and any JIT comes first. `packages` are those of the program.
pub fn backends(packages: &[Package]) -> Result<Vec<Backend>> {
    let (supported, mut backends, mut refusals) = (supported()?, Vec::new(), Vec::new());
    for (name, module) in CRATES {
        for Package { version, source, manifest_path, .. } in packages.iter().filter(|package| package.name == name) {
            let is_codegen =
                |other: &&Package| other.name == "cranelift-codegen" && other.version.minor == version.minor;
            if !supported.contains(&version.minor) {
                let (oldest, newest) = (supported[0], supported[supported.len() - 1]);
                refusals.push(format!(
                    "the project uses {name} {version}, and clif-fold supports 0.{oldest} to 0.{newest}"
                ));
            } else if !source.as_ref().is_some_and(|source| source.is_crates_io()) {
                refusals.push(format!(
                    "the project's {name} is not the published one, so clif-fold's types would not match"
                ));
            } else {
                let codegen = packages.iter().find(is_codegen).context("a module needs cranelift-codegen")?;
                let (version, codegen_version) = (version.clone(), codegen.version.clone());
                let source = folder_of(manifest_path.as_ref()).to_owned();
                backends.push(Backend { name, version, codegen_version, module, source });
            }
        }
    }
    if backends.is_empty() {
        ensure!(refusals.is_empty(), refusals.join("; "));
        if packages.iter().any(|package| package.name == "cranelift-codegen") {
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
    /// Whether its parser reads the CLIF that this program's own does.
    pub fn has_our_syntax(&self) -> bool {
        self.version.minor == UNNUMBERED
    }

    /// Returns the Cargo settings that put the copy in the original's place.
    pub fn patch(&self) -> Result<[String; 2]> {
        let Self { name, version, .. } = self;
        self.write_passes()?;
        let copy = work().join("patched").join(format!("{name}-{version}"));
        self.copy_folder(Path::new("src"), &copy).with_context(|| format!("cannot patch {name} {version}"))?;
        for (path, text) in HOOK {
            write_if_changed(&copy.join(path), text)?;
        }
        let manifest = fs::read_to_string(self.source.join("Cargo.toml"))?;
        write_if_changed(&copy.join("Cargo.toml"), &format!("{manifest}\n{}\n", self.dependency()))?;
        let key = format!("patch.crates-io.{name}-{}", version.to_string().replace('.', "-"));
        Ok([format!("{key}.package=\"{name}\""), format!("{key}.path={}", json!(copy))])
    }

    fn passes(&self) -> PathBuf {
        work().join("patched").join(format!("clif-fold-{}", self.version.minor))
    }

    /// What a manifest says in order to depend on the passes.
    pub fn dependency(&self) -> String {
        format!("[dependencies.clif-fold-{}]\npath = {}", self.version.minor, json!(self.passes()))
    }

    /// Makes a package of the passes whose version no release has, since the project may depend on one itself.
    fn write_passes(&self) -> Result<()> {
        let minor = self.version.minor;
        let model = if minor == UNNUMBERED { minor + 1 } else { minor };
        let text = fs::read_to_string(repository().join(format!("versions/{model}/Cargo.toml")))?;
        let mut manifest: toml::Table = text.replace(&model.to_string(), &minor.to_string()).parse()?;
        manifest["package"]["version"] = "0.0.0".into();
        write_if_changed(&self.passes().join("Cargo.toml"), &manifest.to_string())?;
        for name in ["src", "build.rs"] {
            let (link, target) = (self.passes().join(name), repository().join(name));
            if fs::read_link(&link).ok().as_ref() != Some(&target) {
                _ = fs::remove_file(&link);
                symlink(target, link)?;
            }
        }
        Ok(())
    }

    fn copy_folder(&self, folder: &Path, copy: &Path) -> Result<()> {
        for entry in fs::read_dir(self.source.join(folder))? {
            let path = folder.join(entry?.file_name());
            if self.source.join(&path).is_dir() {
                self.copy_folder(&path, copy)?;
                continue;
            }
            let mut text = fs::read_to_string(self.source.join(&path))?;
            if path == Path::new("src/lib.rs") {
                text += "\n#[allow(dead_code)]\nmod clif_fold_hook;\n";
                if self.name == JIT {
                    text += "#[cfg(target_os = \"linux\")]\nmod clif_fold_sampler;\n";
                }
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
        let body = if self.version.minor < FIRST_WITHOUT_LEGALIZER { "_context.legalize(_isa)" } else { "Ok(())" };
        format!(
            "fn clif_fold_legalize(_context: &mut cranelift_codegen::Context, _isa: &dyn cranelift_codegen::isa::TargetIsa) \
             -> cranelift_codegen::CodegenResult<()> {{ {body} }}\n"
        )
    }

    /// Gives the module a field for the hook, and calls it before each function is compiled.
    fn add_hook(&self, text: &mut String) -> Result<()> {
        let structure = format!("pub struct {} {{", self.module);
        let id = if self.name == JIT { "id" } else { "func_id" };
        let call = format!("let _entry = self.clif_fold.run({id}, ctx, &*self.isa, &self.declarations)?;");
        const DEFINE: &str = "fn define_function_with_control_plane(";
        let mut insertions: Vec<(Vec<&str>, &str)> = vec![
            (vec![&structure], "clif_fold: crate::clif_fold_hook::Hook,"),
            (vec!["declarations: ModuleDeclarations::default(),"], "clif_fold: Default::default(),"),
            (vec![DEFINE, "{"], &call),
        ];
        if self.name == JIT {
            insertions.push((
                vec![DEFINE, "self.isa.symbol_alignment());"],
                "self.memory.allocate(crate::clif_fold_hook::shift(), 1, JITMemoryKind::Executable)\
                 .map_err(|err| ModuleError::Allocation { err })?;",
            ));
            insertions.push((
                vec![DEFINE, "(blob.ptr(), blob.size());"],
                "#[cfg(target_os = \"linux\")] crate::clif_fold_sampler::defined(\
                 (ptr, size), &_entry, &ctx.func, &self.declarations, &|symbol| self.lookup_symbol(symbol));",
            ));
        }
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
