//! Running Cargo, and the folder that it builds in.

use anyhow::{Context, Result, ensure};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// The ignored folder that holds everything that `try` makes.
pub fn work() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("work")
}

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("this is in examples/")
}

/// It runs in the manifest's folder, so that the configuration and the toolchain there apply.
pub fn command(name: &str, manifest: &Path) -> Command {
    let mut cargo = Command::new("cargo");
    cargo.current_dir(folder_of(manifest)).arg(name).arg("--manifest-path").arg(manifest);
    cargo
}

/// Cargo's progress and errors go straight to the user.
pub fn output(command: &mut Command) -> Result<String> {
    let output = command.stdin(Stdio::null()).stderr(Stdio::inherit()).output().context("cannot run cargo")?;
    ensure!(output.status.success(), "cargo ended with {}", output.status);
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

pub fn folder_of(manifest: &Path) -> &Path {
    manifest.parent().expect("a file is in a folder")
}

/// The folder of the workspace that the manifest belongs to. Finding it writes nothing.
pub fn workspace_of(manifest: &Path) -> Result<PathBuf> {
    let root = output(command("locate-project", manifest).args(["--workspace", "--message-format=plain"]))?;
    Ok(folder_of(Path::new(root.trim_end())).canonicalize()?)
}

/// Cargo builds a file again if it has been written.
pub fn write_if_changed(path: &Path, text: &str) -> Result<()> {
    if fs::read_to_string(path).ok().as_deref() != Some(text) {
        fs::create_dir_all(folder_of(path))?;
        fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}

/// Makes it, or empties it.
pub fn empty_folder(folder: &Path) -> Result<()> {
    if folder.exists() {
        fs::remove_dir_all(folder)?;
    }
    Ok(fs::create_dir_all(folder)?)
}
