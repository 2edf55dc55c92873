//! Replaces a file whole or not at all. The command line and the examples use this file too.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};

pub fn write(path: &Path, text: &str) -> io::Result<()> {
    static DRAFTS: AtomicUsize = AtomicUsize::new(0);
    let existing = fs::metadata(path).ok();
    if existing.as_ref().is_some_and(|existing| !existing.is_file()) {
        return fs::write(path, text);
    }
    // Write through a symbolic link, not over it.
    let unborn = || fs::read_link(path).map_or(path.to_owned(), |target| path.with_file_name(target));
    let path = fs::canonicalize(path).or_else(|_| std::path::absolute(unborn()))?;
    let draft =
        path.with_file_name(format!(".clif-fold-{}-{}", std::process::id(), DRAFTS.fetch_add(1, Ordering::Relaxed)));
    let mut file = File::create_new(&draft)?;
    let mut fill = || {
        file.write_all(text.as_bytes())?;
        if let Some(existing) = &existing {
            file.set_permissions(existing.permissions())?;
        }
        fs::rename(&draft, &path)
    };
    fill().inspect_err(|_| _ = fs::remove_file(&draft))
}
