//! The profile file. docs/profiles.md describes the format.

use super::key::Key;
use super::{Counts, Profile};
use crate::whole_file;
use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::str::{FromStr, SplitAsciiWhitespace};

const HEADING: &str = "clif-fold profile";
const VERSION: u64 = 1;
/// A program of a million blocks needs a tenth of this.
const SIZE_LIMIT: u64 = 64 << 20;
const HASH_DIGITS: usize = 16;
/// How much of a bad word an error repeats.
const QUOTED_CHARACTERS: usize = 40;

/// Why a profile could not be collected, read or written. It prints as `file:line: cause`, with the parts that apply.
#[derive(Clone, PartialEq, Eq, Debug)]
pub struct ProfileError {
    file: Option<PathBuf>,
    line: Option<usize>,
    cause: String,
}

impl ProfileError {
    pub(crate) fn new(cause: String) -> Self {
        Self { file: None, line: None, cause }
    }

    fn at_line(line: usize, cause: String) -> Self {
        Self { file: None, line: Some(line), cause }
    }

    fn in_file(self, path: &Path) -> Self {
        Self { file: Some(path.to_owned()), ..self }
    }
}

impl fmt::Display for ProfileError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.file, self.line) {
            (Some(file), Some(line)) => write!(f, "{}:{line}: ", file.display())?,
            (Some(file), None) => write!(f, "{}: ", file.display())?,
            (None, Some(line)) => write!(f, "line {line}: ")?,
            (None, None) => {}
        }
        f.write_str(&self.cause)
    }
}

impl std::error::Error for ProfileError {}

impl Profile {
    /// Reads a profile file.
    ///
    /// # Errors
    ///
    /// If it cannot be read, is malformed or truncated, or is larger than 64 MiB.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, ProfileError> {
        let path = path.as_ref();
        let profile = match read_unless_too_large(path) {
            Ok(Some(bytes)) => String::from_utf8_lossy(&bytes).parse(),
            Ok(None) => Err(ProfileError::at_line(1, too_large())),
            Err(error) => Err(ProfileError::new(format!("cannot read: {error}"))),
        };
        profile.map_err(|error| error.in_file(path))
    }

    /// Writes a profile file, whole or not at all.
    ///
    /// # Errors
    ///
    /// If it cannot be written, or would be too large to read.
    pub fn write(&self, path: impl AsRef<Path>) -> Result<(), ProfileError> {
        let (path, text) = (path.as_ref(), self.to_string());
        if text.len() as u64 > SIZE_LIMIT {
            return Err(ProfileError::new(too_large()).in_file(path));
        }
        whole_file::write(path, &text)
            .map_err(|error| ProfileError::new(format!("cannot write: {error}")).in_file(path))
    }
}

fn too_large() -> String {
    format!("the profile is larger than the limit of {} MiB", SIZE_LIMIT >> 20)
}

fn read_unless_too_large(path: &Path) -> io::Result<Option<Vec<u8>>> {
    let (file, mut bytes) = (File::open(path)?, Vec::new());
    // A pipe has no length.
    let fits =
        file.metadata()?.len() <= SIZE_LIMIT && file.take(SIZE_LIMIT + 1).read_to_end(&mut bytes)? as u64 <= SIZE_LIMIT;
    Ok(fits.then_some(bytes))
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{HEADING} {VERSION}")?;
        for (Key { shape, detail, name }, counts) in &self.0.functions {
            let space = if name.is_empty() { "" } else { " " };
            writeln!(f, "function {shape:016x} {detail:016x} {}{space}{name}", counts.size)?;
            if counts.calls > 0 || counts.instructions > 0 || !counts.edges.is_empty() {
                writeln!(f, "ran {} {}", counts.calls, counts.instructions)?;
            }
            if !counts.edges.is_empty() {
                f.write_str("edges")?;
                counts.edges.iter().try_for_each(|count| write!(f, " {count}"))?;
                writeln!(f)?;
            }
            for ((site, name), count) in &counts.targets {
                writeln!(f, "target {site} {count} {name}")?;
            }
        }
        writeln!(f, "end")
    }
}

impl FromStr for Profile {
    type Err = ProfileError;

    fn from_str(text: &str) -> Result<Self, ProfileError> {
        let (mut parser, mut last_line) = (Parser::default(), 1);
        for (number, line) in (1..).zip(text.lines()) {
            // Files that are joined keep their byte-order marks.
            let line = line.trim_start_matches('\u{feff}').trim_ascii();
            if !line.is_empty() && !line.starts_with('#') {
                parser.line(line).map_err(|cause| ProfileError::at_line(number, cause))?;
            }
            last_line = number;
        }
        let cause = match parser.state {
            State::Ended => return Ok(parser.profile),
            State::Empty => "the file is empty",
            State::Open => "the profile has no `end` line, so it is truncated",
        };
        Err(ProfileError::at_line(last_line, cause.to_owned()))
    }
}

#[derive(Default, PartialEq)]
enum State {
    #[default]
    Empty,
    Open,
    Ended,
}

#[derive(Default)]
struct Parser {
    profile: Profile,
    state: State,
    function: Option<(Key, Counts)>,
    has_ran_line: bool,
}

impl Parser {
    fn line(&mut self, line: &str) -> Result<(), String> {
        if self.state != State::Open {
            self.state = State::Open;
            return heading(line);
        }
        let mut words = Words(line.split_ascii_whitespace());
        match words.next("a keyword")? {
            "function" => {
                self.finish_function();
                let (shape, detail, size) = (words.hash()?, words.hash()?, words.count()?);
                let name = words.0.next().unwrap_or_default().to_owned();
                self.function = Some((Key { shape, detail, name }, Counts { size, ..Counts::default() }));
            }
            "ran" => {
                if std::mem::replace(&mut self.has_ran_line, true) {
                    return Err("the function has a `ran` line already".to_owned());
                }
                let counts = self.counts()?;
                (counts.calls, counts.instructions) = (words.count()?, words.count()?);
            }
            "edges" => {
                if !self.has_ran_line {
                    return Err("this belongs after the function's `ran` line".to_owned());
                }
                let counts = self.counts()?;
                if !counts.edges.is_empty() {
                    return Err("the function has an `edges` line already".to_owned());
                }
                counts.edges = words.0.by_ref().map(count).collect::<Result<_, _>>()?;
            }
            "target" => {
                let (site, count) = (usize::try_from(words.count()?).unwrap_or(usize::MAX), words.count()?);
                self.counts()?.add_target((site, words.next("a name")?.to_owned()), count);
            }
            "end" => {
                self.finish_function();
                self.state = State::Ended;
            }
            word => return Err(format!("{} is not `function`, `ran`, `edges`, `target` or `end`", quoted(word))),
        }
        words.end()
    }

    fn counts(&mut self) -> Result<&mut Counts, String> {
        let function = self.function.as_mut().ok_or("this belongs after a `function` line")?;
        Ok(&mut function.1)
    }

    fn finish_function(&mut self) {
        self.has_ran_line = false;
        if let Some((key, counts)) = self.function.take() {
            self.profile.add(key, &counts);
        }
    }
}

fn heading(line: &str) -> Result<(), String> {
    let mut words = Words(line.split_ascii_whitespace());
    if !HEADING.split(' ').all(|word| words.0.next() == Some(word)) {
        return Err(format!("a profile starts with `{HEADING} {VERSION}`, and this is {}", quoted(line)));
    }
    match words.count()? {
        VERSION => words.end(),
        other => Err(format!("the profile has format {other}, and this release reads format {VERSION}")),
    }
}

struct Words<'a>(SplitAsciiWhitespace<'a>);

impl<'a> Words<'a> {
    fn next(&mut self, what: &str) -> Result<&'a str, String> {
        self.0.next().ok_or_else(|| format!("the line ends where {what} should be"))
    }

    fn count(&mut self) -> Result<u64, String> {
        count(self.next("a number")?)
    }

    fn hash(&mut self) -> Result<u64, String> {
        let word = self.next("a hash")?;
        match u64::from_str_radix(word, 16) {
            Ok(hash) if word.len() == HASH_DIGITS && !word.starts_with('+') => Ok(hash),
            _ => Err(format!("{} is not a hash of {HASH_DIGITS} hexadecimal digits", quoted(word))),
        }
    }

    fn end(mut self) -> Result<(), String> {
        self.0.next().map_or(Ok(()), |word| Err(format!("the line should end before {}", quoted(word))))
    }
}

fn count(word: &str) -> Result<u64, String> {
    word.parse().map_err(|_| format!("{} is not a whole number from 0 to {}", quoted(word), u64::MAX))
}

fn quoted(text: &str) -> String {
    let start: String = text.chars().take(QUOTED_CHARACTERS).collect();
    format!("`{}`", start.escape_debug())
}
