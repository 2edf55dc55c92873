//! The profile file. docs/profiles.md describes the format.

use super::key::Key;
use super::{Counts, Profile};
use crate::file_error::{FileError, quoted, read_text, too_large};
use crate::whole_file;
use std::fmt;
use std::path::Path;
use std::str::{FromStr, SplitAsciiWhitespace};

const HEADING: &str = "clif-fold profile";
const VERSION: u64 = 1;
/// A program of a million blocks needs a tenth of this.
const SIZE_LIMIT: u64 = 64 << 20;
const HASH_DIGITS: usize = 16;

/// Why a profile could not be collected, read or written. It prints as `file:line: cause`, with the parts that apply.
#[derive(Clone, PartialEq, Eq, Debug)]
pub struct ProfileError(FileError);

impl ProfileError {
    pub(crate) fn new(cause: String) -> Self {
        Self(FileError::new(cause))
    }

    fn at_line(line: usize, cause: String) -> Self {
        Self(FileError::at_line(line, cause))
    }

    fn in_file(self, path: &Path) -> Self {
        Self(self.0.in_file(path))
    }
}

impl fmt::Display for ProfileError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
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
        let text = read_text(path, "profile", SIZE_LIMIT).map_err(ProfileError)?;
        text.parse().map_err(|error: ProfileError| error.in_file(path))
    }

    /// Writes a profile file, whole or not at all.
    ///
    /// # Errors
    ///
    /// If it cannot be written, or would be too large to read.
    pub fn write(&self, path: impl AsRef<Path>) -> Result<(), ProfileError> {
        let (path, text) = (path.as_ref(), self.to_string());
        if text.len() as u64 > SIZE_LIMIT {
            return Err(ProfileError::new(too_large("profile", SIZE_LIMIT)).in_file(path));
        }
        whole_file::write(path, &text)
            .map_err(|error| ProfileError::new(format!("cannot write: {error}")).in_file(path))
    }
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
