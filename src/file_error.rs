//! Reading the user's files, and saying where one is wrong.

use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

/// How much of a bad word an error repeats.
const QUOTED_CHARACTERS: usize = 40;

/// A file and a line, as far as they are known.
#[derive(Clone, Default, PartialEq, Eq, Debug)]
pub(crate) struct Place {
    pub file: Option<PathBuf>,
    pub line: Option<usize>,
}

/// It prints as `file:line: cause`, with the parts that apply.
#[derive(Clone, PartialEq, Eq, Debug)]
pub(crate) struct FileError {
    place: Place,
    cause: String,
}

impl Place {
    pub fn error(&self, cause: impl Into<String>) -> FileError {
        FileError { place: self.clone(), cause: cause.into() }
    }
}

impl FileError {
    pub fn new(cause: String) -> Self {
        Place::default().error(cause)
    }

    pub fn at_line(line: usize, cause: String) -> Self {
        Place { file: None, line: Some(line) }.error(cause)
    }

    pub fn in_file(mut self, path: &Path) -> Self {
        self.place.file = Some(path.to_owned());
        self
    }
}

impl fmt::Display for FileError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.place.file, self.place.line) {
            (Some(file), Some(line)) => write!(f, "{}:{line}: ", file.display())?,
            (Some(file), None) => write!(f, "{}: ", file.display())?,
            (None, Some(line)) => write!(f, "line {line}: ")?,
            (None, None) => {}
        }
        f.write_str(&self.cause)
    }
}

/// `what` is the kind of file, and `limit` is in bytes.
pub(crate) fn read_text(path: &Path, what: &str, limit: u64) -> Result<String, FileError> {
    match read_unless_too_large(path, limit) {
        Ok(Some(bytes)) => Ok(String::from_utf8_lossy(&bytes).into_owned()),
        Ok(None) => Err(FileError::at_line(1, too_large(what, limit)).in_file(path)),
        Err(error) => Err(FileError::new(format!("cannot read: {error}")).in_file(path)),
    }
}

pub(crate) fn too_large(what: &str, limit: u64) -> String {
    format!("the {what} is larger than the limit of {} MiB", limit >> 20)
}

fn read_unless_too_large(path: &Path, limit: u64) -> io::Result<Option<Vec<u8>>> {
    let (file, mut bytes) = (File::open(path)?, Vec::new());
    // A pipe has no length.
    let fits = file.metadata()?.len() <= limit && file.take(limit + 1).read_to_end(&mut bytes)? as u64 <= limit;
    Ok(fits.then_some(bytes))
}

pub(crate) fn quoted(text: &str) -> String {
    let start: String = text.chars().take(QUOTED_CHARACTERS).collect();
    format!("`{}`", start.escape_debug())
}
