//! The user's project, in its copy: what it builds with, and building it.

use crate::arguments::Arguments;
use crate::cargo::{self, folder_of, work};
use crate::mirror::Mirror;
use crate::program::{Kind, Program};
use anyhow::{Context, Result, bail, ensure};
use cargo_config2::Config;
use cargo_metadata::{Message, Metadata, MetadataCommand, Package};
use serde_json::json;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

/// The minor version of the oldest Rust that builds the passes.
const OLDEST_RUST: u32 = 95;
const LIBRARY_PATH: &str = if cfg!(target_os = "macos") { "DYLD_FALLBACK_LIBRARY_PATH" } else { "LD_LIBRARY_PATH" };

pub struct Project<'a> {
    /// The part of [`work`] that is the latest project's.
    pub scratch: PathBuf,
    pub program: Program,
    pub lock_file: PathBuf,
    /// The folder that stands in for crates.io, if one does.
    pub vendored: Option<PathBuf>,
    /// The triple to build for, if one is set.
    target: Option<String>,
    config: Config,
    /// For `--config`.
    settings: Vec<String>,
    arguments: &'a Arguments,
}

pub struct Built {
    pub executable: PathBuf,
    /// Where build scripts have made libraries.
    pub library_folders: Vec<PathBuf>,
}

impl<'a> Project<'a> {
    pub fn open(arguments: &'a Arguments) -> Result<Self> {
        let given = &arguments.project;
        let manifest = if given.is_dir() { given.join("Cargo.toml") } else { given.clone() };
        let manifest = manifest.canonicalize().with_context(|| format!("cannot find {}", manifest.display()))?;
        let root = cargo::workspace_of(&manifest).context("Cargo cannot read the project")?;
        let original_config = Config::load_with_cwd(folder_of(&manifest))?;
        let target = check_toolchain(&original_config, arguments)?;

        let scratch = take_scratch(&root)?;
        let mut mirror = Mirror::open(scratch.join("copy"))?;
        mirror.add_workspace(&root)?;
        let mut settings = vec![format!("build.build-dir={}", json!(work().join("target")))];
        let (mut vendored, stand_in) = (None, replacement_of_crates_io(&original_config));
        for (name, source) in &original_config.source {
            let Some(folder) = &source.directory else { continue };
            let folder = folder.canonicalize().with_context(|| format!("cannot find {}", folder.display()))?;
            mirror.add_tree(&folder)?;
            settings.push(format!("source.{}.directory={}", json!(name), json!(mirror.copy_of(&folder))));
            if name == stand_in {
                vendored = Some(mirror.copy_of(&folder));
            }
        }
        mirror.finish()?;
        // The last build has added the passes to it.
        let lock_file = mirror.copy_of(&root.join("Cargo.lock"));
        _ = fs::remove_file(&lock_file);
        if let Ok(original) = fs::read(root.join("Cargo.lock")) {
            fs::write(&lock_file, original)?;
        }

        let manifest = mirror.copy_of(&manifest);
        let members = cargo::output(cargo::command("metadata", &manifest).args(["--format-version=1", "--no-deps"]));
        let members = MetadataCommand::parse(members.context("Cargo cannot read the project")?)?;
        let program = Program::choose(&members, &manifest, arguments)?;
        let config = Config::load_with_cwd(folder_of(&manifest))?;
        Ok(Self { scratch, program, lock_file, vendored, target, config, settings, arguments })
    }

    fn cargo(&self, name: &str) -> Command {
        let mut cargo = cargo::command(name, self.program.package.manifest_path.as_ref());
        for features in self.arguments.features.iter().chain(&self.program.target.required_features) {
            cargo.args(["--features", features]);
        }
        cargo.args(self.arguments.no_default_features.then_some("--no-default-features"));
        cargo.args(self.settings.iter().flat_map(|setting| ["--config", setting]));
        cargo
    }

    /// The packages that are linked into the program.
    pub fn dependencies(&self) -> Result<Vec<Package>> {
        eprintln!("finding the project's Cranelift");
        let target = self.target.as_deref().unwrap_or(self.config.host_triple()?);
        let edges = if self.program.kind == Kind::Binary { "normal" } else { "normal,dev" };
        // The metadata has the features of all the members together, so only the tree is exact.
        let mut tree = self.cargo("tree");
        tree.args(["--edges", edges, "--prefix=none", "--target", target, "--package", &self.program.package.id.repr]);
        let tree = cargo::output(&mut tree).context("Cargo cannot resolve the project")?;
        let metadata = cargo::output(self.cargo("metadata").args(["--format-version=1", "--filter-platform", target]));
        let Metadata { mut packages, .. } =
            MetadataCommand::parse(metadata.context("Cargo cannot resolve the project")?)?;
        let linked: Vec<Vec<&str>> = tree.lines().map(|line| line.split(' ').take(2).collect()).collect();
        packages.retain(|package| linked.contains(&vec![&package.name, &format!("v{}", package.version)]));
        Ok(packages)
    }

    /// Builds with these further `--config` settings.
    pub fn build(&self, settings: &[String]) -> Result<Built> {
        let Program { kind, package, target } = &self.program;
        let profile = if kind.flag() == "--bench" { "bench" } else { "release" };
        let mut cargo = self.cargo("build");
        cargo.args([kind.flag(), &target.name, "--package", &package.id.repr, "--profile", profile]);
        // Some Cranelifts ask for a newer Rust than they use.
        cargo.args(["--ignore-rust-version", "--message-format=json-render-diagnostics"]);
        cargo.arg("--target-dir").arg(work().join("target"));
        cargo.args(self.target.iter().flat_map(|target| ["--target", target]));
        cargo.args(settings.iter().flat_map(|setting| ["--config", setting]));
        // The symbols name the helpers.
        cargo.args(["--config", &format!("profile.{profile}.strip=\"debuginfo\"")]);

        let messages = cargo::output(&mut cargo).context("the project does not build")?;
        let mut library_folders = Vec::new();
        for message in Message::parse_stream(messages.as_bytes()) {
            match message? {
                Message::BuildScriptExecuted(script) => {
                    // Each may start with a kind, such as `native=`.
                    let folders = script.linked_paths.iter().filter_map(|path| path.as_str().rsplit('=').next());
                    library_folders.extend(folders.map(PathBuf::from).filter(|folder| folder.starts_with(work())));
                }
                Message::CompilerArtifact(artifact)
                    if (&artifact.target.name, &artifact.target.kind) == (&target.name, &target.kind) =>
                {
                    if let Some(executable) = artifact.executable {
                        return Ok(Built { executable: executable.into(), library_folders });
                    }
                }
                _ => {}
            }
        }
        bail!("`{} {}` is no executable", kind.flag(), target.name)
    }

    pub fn package_folder(&self) -> PathBuf {
        folder_of(self.program.package.manifest_path.as_ref()).to_owned()
    }

    /// The usual ones of the variables that Cargo would run the program with.
    pub fn environment(&self, built: &Built) -> Result<Vec<(String, OsString)>> {
        let Package { name, version, .. } = &self.program.package;
        let mut variables = vec![
            ("CARGO_MANIFEST_DIR".to_owned(), self.package_folder().into()),
            ("CARGO_PKG_NAME".to_owned(), name.as_str().into()),
            ("CARGO_PKG_VERSION".to_owned(), version.to_string().into()),
        ];
        if !built.library_folders.is_empty() {
            let given = std::env::var_os(LIBRARY_PATH);
            let folders = built.library_folders.iter().cloned().chain(given.iter().flat_map(std::env::split_paths));
            variables.push((LIBRARY_PATH.to_owned(), std::env::join_paths(folders)?));
        }
        for (name, variable) in &self.config.env {
            if variable.force || std::env::var_os(name).is_none() {
                variables.push((name.clone(), variable.value.clone()));
            }
        }
        Ok(variables)
    }
}

/// Projects share a target folder, where Cargo takes two checkouts of a package for one, and goes by the age of their files.
/// So a change of project starts from a new copy.
fn take_scratch(root: &Path) -> Result<PathBuf> {
    let scratch = work().canonicalize()?.join("project");
    let (owner, name) = (scratch.join("root"), root.as_os_str().as_encoded_bytes());
    if fs::read(&owner).ok().as_deref() != Some(name) {
        cargo::empty_folder(&scratch)?;
        fs::write(owner, name)?;
    }
    Ok(scratch)
}

fn replacement_of_crates_io(config: &Config) -> &str {
    let next = |name: &&str| config.source.get(*name)?.replace_with.as_deref();
    // Cargo will report a cycle.
    std::iter::successors(Some("crates-io"), next).take(config.source.len() + 1).last().unwrap_or_default()
}

/// Returns the triple to build for, if one is set.
fn check_toolchain(config: &Config, arguments: &Arguments) -> Result<Option<String>> {
    let rust = config.rustc_version()?;
    ensure!(
        (rust.major, rust.minor) >= (1, OLDEST_RUST),
        "the project builds with Rust {}.{}, and the passes need 1.{OLDEST_RUST}; RUSTUP_TOOLCHAIN chooses another",
        rust.major,
        rust.minor
    );
    let (targets, host) = (config.build_target_for_cli(&arguments.target)?, config.host_triple()?);
    // Only the C library may differ.
    let system = |triple: &str| Vec::from_iter(triple.split('-').take(3).map(str::to_owned));
    let runnable = targets.iter().find(|target| *target == "host-tuple" || system(target) == system(host));
    ensure!(
        targets.is_empty() || runnable.is_some(),
        "the project is built for {}, which cannot run here; try --target {host}",
        targets.join(" and ")
    );
    if let Some(target) = runnable.filter(|target| *target != "host-tuple") {
        let mut rustc = Command::from(config.rustc());
        let library = cargo::output(rustc.args(["--print=target-libdir", "--target", target]))?;
        ensure!(Path::new(library.trim_end()).is_dir(), "{target} is not installed; `rustup target add` adds it");
    }
    Ok(runnable.cloned())
}
