//! A copy of the user's project for Cargo and the build scripts to write in. Each file has its whole path below the copy's top, so
//! relative paths lead where they do in the original.
//!
//! A later run copies only what the user has changed, and keeps what the build has written, so Cargo need not build again.

use crate::cargo::{self, folder_of};
use anyhow::{Context, Result};
use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Component, Path, PathBuf};
use std::time::SystemTime;
use walkdir::WalkDir;

/// What Cargo and rustup look for in every folder above a project.
const SETTINGS: [&str; 4] = [".cargo/config.toml", ".cargo/config", "rust-toolchain.toml", "rust-toolchain"];
const OWNER_WRITES: u32 = 0o200;

/// For each original, its size and the time of its last change.
type Stamps = BTreeMap<String, (u64, i64, i64)>;

pub struct Mirror {
    top: PathBuf,
    /// Says of some folders whether they are copied. One that is not named goes by the nearest above it.
    is_copied: BTreeMap<PathBuf, bool>,
    earlier: Stamps,
    stamps: Stamps,
    /// These are made last, when all the trees are known.
    links: Vec<PathBuf>,
    /// The folders whose `.git` is a file.
    worktrees: Vec<PathBuf>,
    /// Where the packages have theirs, if they have any.
    build_scripts: Vec<PathBuf>,
}

impl Mirror {
    pub fn open(top: PathBuf) -> Result<Self> {
        // Without its list of files, as after an interrupted run, a copy cannot be brought up to date.
        let list = top.with_extension("json");
        let earlier: Option<Stamps> = fs::read(&list).ok().and_then(|text| serde_json::from_slice(&text).ok());
        match earlier {
            Some(_) => fs::remove_file(&list)?,
            None => cargo::empty_folder(&top)?,
        }
        let earlier = earlier.unwrap_or_default();
        Ok(Self {
            top,
            is_copied: BTreeMap::new(),
            earlier,
            stamps: Stamps::new(),
            links: Vec::new(),
            worktrees: Vec::new(),
            build_scripts: Vec::new(),
        })
    }

    pub fn copy_of(&self, original: &Path) -> PathBuf {
        self.top.join(original.strip_prefix("/").expect("the path is absolute"))
    }

    fn has(&self, original: &Path) -> bool {
        original.ancestors().find_map(|folder| self.is_copied.get(folder)) == Some(&true)
    }

    /// Copies the workspace, its settings, and the packages that those name by path.
    pub fn add_workspace(&mut self, workspace: &Path) -> Result<()> {
        self.add_packages(vec![workspace.to_owned()])?;
        // Cargo reads the configuration in its own home wherever it runs.
        let is_home = |folder: &Path| Some(folder) == std::env::home_dir().as_deref();
        for folder in workspace.ancestors() {
            for name in SETTINGS.iter().filter(|name| !(is_home(folder) && name.starts_with(".cargo"))) {
                let file = folder.join(name);
                if file.is_file() {
                    if !self.has(folder) {
                        self.add_file(&file)?;
                    }
                    let patches = self.redirect_paths(&file, folder)?;
                    self.add_packages(patches)?;
                }
            }
        }
        Ok(())
    }

    /// Copies each with its workspace and the rest of its git repository, and then those that they name.
    fn add_packages(&mut self, mut pending: Vec<PathBuf>) -> Result<()> {
        while let Some(package) = pending.pop() {
            if self.has(&package) {
                continue;
            }
            let is_repository =
                |above: &&Path| above.join(".git").exists() && Some(*above) != std::env::home_dir().as_deref();
            let mut manifests = self.add_tree(package.ancestors().find(is_repository).unwrap_or(&package))?;
            // It may lie among what has been built there.
            manifests.extend(self.add_tree(&package)?);
            for manifest in manifests {
                pending.extend(self.redirect_paths(&manifest, folder_of(&manifest))?);
            }
            if package.join("Cargo.toml").exists() {
                pending.extend(cargo::workspace_of(&package.join("Cargo.toml")));
            }
        }
        Ok(())
    }

    /// Returns the manifests in it.
    pub fn add_tree(&mut self, tree: &Path) -> Result<Vec<PathBuf>> {
        let mut manifests = Vec::new();
        if self.has(tree) {
            return Ok(manifests);
        }
        eprintln!("copying {}", tree.display());
        self.is_copied.insert(tree.to_owned(), true);
        let mut entries = WalkDir::new(tree).into_iter();
        while let Some(entry) = entries.next() {
            // What cannot be read here could not be read by a build either.
            let Ok(entry) = entry else { continue };
            let path = entry.path();
            let is_built = || path == cargo::work() || path.join("CACHEDIR.TAG").exists();
            if entry.file_type().is_dir() && entry.depth() > 0 && (is_built() || self.is_copied.contains_key(path)) {
                self.is_copied.entry(path.to_owned()).or_insert(false);
                entries.skip_current_dir();
            } else if entry.file_type().is_dir() {
                let copy = self.copy_of(path);
                if !copy.symlink_metadata().is_ok_and(|metadata| metadata.is_dir()) {
                    remove(&copy)?;
                    fs::create_dir_all(&copy)?;
                }
            } else if entry.file_type().is_symlink() {
                self.links.push(path.to_owned());
            } else if entry.file_type().is_file() && fs::File::open(path).is_ok() {
                self.add_file(path).with_context(|| format!("cannot copy {}", path.display()))?;
                manifests.extend((entry.file_name() == "Cargo.toml").then(|| path.to_owned()));
                self.worktrees.extend((entry.file_name() == ".git").then(|| folder_of(path).to_owned()));
            }
        }
        Ok(manifests)
    }

    /// Says whether the copy is out of date.
    fn stamp(&mut self, original: &Path, metadata: &fs::Metadata) -> bool {
        let (name, stamp) = (original.to_string_lossy(), (metadata.len(), metadata.ctime(), metadata.ctime_nsec()));
        self.stamps.insert(name.to_string(), stamp);
        self.earlier.remove(&*name) != Some(stamp)
    }

    fn add_file(&mut self, original: &Path) -> Result<()> {
        let (metadata, copy) = (original.metadata()?, self.copy_of(original));
        if self.stamp(original, &metadata) || !copy.exists() {
            remove(&copy)?;
            fs::create_dir_all(folder_of(&copy))?;
            fs::copy(original, &copy)?;
            fs::set_permissions(&copy, fs::Permissions::from_mode(metadata.mode() | OWNER_WRITES))?;
            // Some systems keep the original's time.
            touch(&copy)?;
        }
        Ok(())
    }

    /// Has the copy of a manifest or of settings name the copies of the packages that it names by path, from `base`. Returns
    /// their originals.
    fn redirect_paths(&mut self, manifest: &Path, base: &Path) -> Result<Vec<PathBuf>> {
        // A project may hold broken manifests, for its tests.
        let Ok(mut table) = fs::read_to_string(manifest).unwrap_or_default().parse::<toml::Table>() else {
            return Ok(Vec::new());
        };
        self.build_scripts.push(base.join("build.rs"));
        let (mut packages, mut has_changed, mut pending) = (Vec::new(), false, vec![&mut table]);
        while let Some(table) = pending.pop() {
            for (key, value) in table.iter_mut() {
                match value {
                    toml::Value::Table(inner) => pending.push(inner),
                    toml::Value::String(path) if key == "path" => {
                        let Ok(package) = base.join(&*path).canonicalize() else { continue };
                        if !package.join("Cargo.toml").exists() {
                            continue;
                        }
                        if Path::new(path).is_absolute() || without_dots(&base.join(&*path)) != package {
                            (*path, has_changed) = (self.copy_of(&package).to_string_lossy().into_owned(), true);
                        }
                        packages.push(package);
                    }
                    toml::Value::String(path) if key == "build" => self.build_scripts.push(base.join(path)),
                    toml::Value::Array(members) if key == "members" => {
                        for pattern in members.iter().filter_map(toml::Value::as_str) {
                            let folders = pattern.split('/').take_while(|part| !part.contains(['*', '?', '[']));
                            packages.extend(base.join(PathBuf::from_iter(folders)).canonicalize());
                        }
                    }
                    _ => {}
                }
            }
        }
        if has_changed {
            self.replace(manifest, &table.to_string())?;
        }
        Ok(packages)
    }

    /// Gives a file's copy another text. A link on the way there would lead to the original, so it goes.
    fn replace(&mut self, original: &Path, text: &str) -> Result<()> {
        for above in Vec::from_iter(original.ancestors()).into_iter().rev() {
            if self.copy_of(above).is_symlink() {
                fs::remove_file(self.copy_of(above))?;
            }
            if let Some(position) = self.links.iter().position(|link| link == above) {
                self.links.remove(position);
                self.stamp(above, &above.symlink_metadata()?);
            }
        }
        cargo::write_if_changed(&self.copy_of(original), text)
    }

    /// A worktree or a submodule keeps its git data elsewhere. A build script that runs git reads and writes there.
    fn add_git_data(&mut self, repository: &Path) -> Result<()> {
        let pointer = repository.join(".git");
        let text = fs::read_to_string(&pointer).unwrap_or_default();
        let Some(Ok(own)) = text.strip_prefix("gitdir:").map(|path| repository.join(path.trim()).canonicalize()) else {
            return Ok(());
        };
        let shared = fs::read_to_string(own.join("commondir")).unwrap_or_default();
        self.add_tree(&own.join(shared.trim()).canonicalize()?)?;
        self.replace(&pointer, &format!("gitdir: {}\n", self.copy_of(&own).display()))
    }

    /// A link leads to the copy of its target. If that is outside the trees, there is none, and it leads to the original.
    fn add_link(&mut self, link: &Path) -> Result<()> {
        let written = folder_of(link).join(fs::read_link(link)?);
        let target = link.canonicalize().unwrap_or_else(|_| without_dots(&written));
        let (copy, target) = (self.copy_of(link), if self.has(&target) { self.copy_of(&target) } else { target });
        self.stamp(link, &link.symlink_metadata()?);
        if fs::read_link(&copy).ok().as_ref() != Some(&target) {
            remove(&copy)?;
            symlink(target, copy)?;
        }
        Ok(())
    }

    pub fn finish(&mut self) -> Result<()> {
        while let Some(worktree) = self.worktrees.pop() {
            self.add_git_data(&worktree)?;
        }
        for link in std::mem::take(&mut self.links) {
            self.add_link(&link).with_context(|| format!("cannot copy {}", link.display()))?;
        }
        for gone in self.earlier.keys() {
            // The folder of a package that has gone would still match a pattern of members.
            let folders = Path::new(gone).ancestors().skip(1);
            let folder = folders.take_while(|folder| folder.symlink_metadata().is_err()).last();
            let copy = self.copy_of(folder.unwrap_or(Path::new(gone)));
            // A folder on its way may have become a link since, which must not be followed.
            let is_plain = folder_of(&copy).canonicalize().is_ok_and(|above| above == folder_of(&copy));
            if is_plain && (folder.is_some() || !copy.is_dir()) {
                remove(&copy)?;
            }
        }
        // What has gone may be a file that a build script writes.
        if self.earlier.keys().any(|gone| !gone.contains("/.git/")) {
            let copies = self.build_scripts.iter().filter_map(|script| self.copy_of(script).canonicalize().ok());
            // A link may lead to the original.
            copies.filter(|copy| copy.starts_with(&self.top)).try_for_each(|copy| touch(&copy))?;
        }
        Ok(fs::write(self.top.with_extension("json"), serde_json::to_string(&self.stamps)?)?)
    }
}

/// Cargo goes by the time of the last change.
fn touch(file: &Path) -> std::io::Result<()> {
    fs::File::open(file)?.set_modified(SystemTime::now())
}

fn remove(path: &Path) -> std::io::Result<()> {
    match path.symlink_metadata() {
        Ok(metadata) if metadata.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(_) => Ok(()),
    }
}

/// Takes out each `..` as Cargo does, without looking at links.
fn without_dots(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for component in path.components() {
        match component {
            Component::ParentDir => _ = plain.pop(),
            _ => plain.push(component),
        }
    }
    plain
}
