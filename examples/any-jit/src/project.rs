//! The user's project, built through a mirror of links, so that Cargo writes its lock file there.

use crate::Arguments;
use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// The ignored folder that holds everything that `try` makes.
pub fn work() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("work")
}

pub struct Project<'a> {
    /// This project's own part of [`work`].
    pub scratch: PathBuf,
    /// The real one, whose Cargo configuration and toolchain apply.
    folder: PathBuf,
    /// In the mirror.
    manifest: PathBuf,
    arguments: &'a Arguments,
}

impl<'a> Project<'a> {
    pub fn open(arguments: &'a Arguments) -> Result<Self> {
        let given = &arguments.project;
        let manifest = if given.is_dir() { given.join("Cargo.toml") } else { given.clone() };
        let manifest = manifest.canonicalize().with_context(|| format!("cannot find {}", manifest.display()))?;
        let folder = manifest.parent().context("the manifest is in no folder")?.to_owned();
        let mut locate = Command::new("cargo");
        locate.args(["locate-project", "--workspace", "--message-format=plain", "--manifest-path"]).arg(&manifest);
        let root_manifest = output(locate.current_dir(&folder)).context("Cargo cannot read the project")?;
        let root = Path::new(root_manifest.trim_end()).parent().context("the workspace is in no folder")?;

        let mut hasher = DefaultHasher::new();
        root.hash(&mut hasher);
        let scratch = work().join("projects").join(format!("{:016x}", hasher.finish()));
        let mirror = scratch.join("mirror");
        make_mirror(root, &mirror).with_context(|| format!("cannot mirror the project in {}", mirror.display()))?;
        Ok(Self { manifest: mirror.join(manifest.strip_prefix("/")?), scratch, folder, arguments })
    }

    fn cargo(&self, command: &str) -> Command {
        let mut cargo = Command::new("cargo");
        cargo.current_dir(&self.folder).arg(command).arg("--manifest-path").arg(&self.manifest);
        if let Some(features) = &self.arguments.features {
            cargo.args(["--features", features]);
        }
        cargo
    }

    pub fn metadata(&self) -> Result<Value> {
        eprintln!("finding the project's Cranelift");
        let text = output(self.cargo("metadata").arg("--format-version=1"));
        Ok(serde_json::from_str(&text.context("Cargo cannot resolve the project")?)?)
    }

    /// Builds with these `--config` settings, and returns the program.
    pub fn build(&self, settings: &[String]) -> Result<PathBuf> {
        let Arguments { package, bin, example, .. } = self.arguments;
        let mut cargo = self.cargo("build");
        // Some Cranelifts ask for a newer Rust than they use.
        cargo.args(["--release", "--ignore-rust-version", "--message-format=json-render-diagnostics"]);
        cargo.arg("--target-dir").arg(work().join("target"));
        for (flag, value) in [("--package", package), ("--bin", bin), ("--example", example)] {
            cargo.args(value.iter().flat_map(|value| [flag, value]));
        }
        cargo.args(settings.iter().flat_map(|setting| ["--config", setting]));

        let mut programs = Vec::new();
        for line in output(&mut cargo).context("the project does not build")?.lines() {
            let message: Value = serde_json::from_str(line).unwrap_or_default();
            programs.extend(message["executable"].as_str().map(PathBuf::from));
        }
        match &programs[..] {
            [program] => Ok(program.clone()),
            [] => bail!("the project has no binary; name a member with --package, or an example with --example"),
            _ => {
                let names: Vec<_> = programs.iter().filter_map(|path| path.file_name()?.to_str()).collect();
                bail!("the project has several binaries; choose one with --bin: {}", names.join(", "))
            }
        }
    }
}

/// Cargo's progress and errors go straight to the user.
fn output(command: &mut Command) -> Result<String> {
    let output = command.stdin(Stdio::null()).stderr(Stdio::inherit()).output().context("cannot run cargo")?;
    ensure!(output.status.success(), "cargo ended with {}", output.status);
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// Makes real folders from the top of the file system down to `root`, with links to all else that is in them. So a
/// relative path leads where it does in the original. The lock file is a copy.
fn make_mirror(root: &Path, mirror: &Path) -> Result<()> {
    if mirror.exists() {
        fs::remove_dir_all(mirror)?;
    }
    let copy_of = |path: &Path| Ok::<_, anyhow::Error>(mirror.join(path.strip_prefix("/")?));
    let lock = root.join("Cargo.lock");
    fs::create_dir_all(copy_of(root)?)?;
    // A folder above the project need not be readable.
    for entry in root.ancestors().filter_map(|folder| fs::read_dir(folder).ok()).flatten() {
        let path = entry?.path();
        if path == lock {
            fs::write(copy_of(&path)?, fs::read(&path)?)?;
        } else if !root.starts_with(&path) {
            std::os::unix::fs::symlink(&path, copy_of(&path)?)?;
        }
    }
    Ok(())
}
