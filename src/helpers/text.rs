//! The helpers file, and the annotations that any CLIF may have. docs/helpers.md describes the format.

use super::{Helpers, HelpersError};
use crate::HelperEffect;
use crate::clif_text;
use crate::file_error::{FileError, Place, quoted, read_text};
use std::path::Path;
use std::str::FromStr;

/// A fast path for each of a thousand helpers needs a tenth of this.
const SIZE_LIMIT: u64 = 16 << 20;
const USAGE: &str = "write `; helper: %name WORD...`, as in `; helper: %hash pure`";

impl Helpers {
    /// Reads a helpers file.
    ///
    /// # Errors
    ///
    /// If it cannot be read, is malformed, describes nothing, or is larger than 16 MiB. No cranelift-reader has been published
    /// for Cranelift 0.138, so there a function in it is an error too: use [`add_fast_path`](Self::add_fast_path).
    pub fn read(path: impl AsRef<Path>) -> Result<Self, HelpersError> {
        let path = path.as_ref();
        let text = read_text(path, "helpers file", SIZE_LIMIT).map_err(HelpersError)?;
        Self::parse(&text, Some(path)).map_err(HelpersError)
    }

    /// Takes only the `; helper: %name` annotations of any CLIF text. Errors name `file`.
    ///
    /// # Errors
    ///
    /// If one is malformed.
    pub fn from_annotations(text: &str, file: impl AsRef<Path>) -> Result<Self, HelpersError> {
        let mut helpers = Self::new();
        // Without a name, it is an ordinary comment.
        for (line, words) in annotations(text).filter(|(_, words)| words.starts_with('%')) {
            helpers.annotate(words, &place(Some(file.as_ref()), line)).map_err(HelpersError)?;
        }
        Ok(helpers)
    }

    fn parse(text: &str, file: Option<&Path>) -> Result<Self, FileError> {
        let text = clif_text::prepare(text).map_err(|(line, cause)| place(file, line).error(cause))?;
        let mut helpers = Self::new();
        for (line, words) in annotations(&text) {
            helpers.annotate(words, &place(file, line))?;
        }
        if let Some((line, _)) = comments(&text).find(|(_, comment)| is_mistyped_annotation(comment)) {
            return Err(place(file, line).error(USAGE));
        }
        let is_code = |line: &str| !line.trim_start().is_empty() && !line.trim_start().starts_with(';');
        if let Some(first) = text.lines().position(is_code) {
            helpers.add_functions(&text, file, first + 1)?;
        }
        if helpers.is_empty() {
            return Err(place(file, 1).error("the file has no function and no `; helper:` line"));
        }
        Ok(helpers)
    }

    fn annotate(&mut self, annotation: &str, place: &Place) -> Result<(), FileError> {
        let mut words = annotation.split([' ', '\t', ',']).filter(|word| !word.is_empty());
        let symbol = words.next().and_then(|name| name.strip_prefix('%')).filter(|symbol| !symbol.is_empty());
        let (Some(symbol), Some(_)) = (symbol, words.clone().next()) else {
            return Err(place.error(USAGE));
        };
        while let Some(word) = words.next() {
            let effect = match word {
                "pure" => HelperEffect::Pure,
                "read-only" => HelperEffect::ReadOnly,
                "private" => HelperEffect::Private,
                "cold" => HelperEffect::Cold,
                "allocates" => HelperEffect::Allocates,
                "frees" => match words.next().map(str::parse) {
                    Some(Ok(position)) => HelperEffect::Frees(position),
                    _ => return Err(place.error("`frees` needs the object's position among the arguments, from 0")),
                },
                _ => {
                    let known = "`pure`, `read-only`, `private`, `cold`, `allocates` or `frees N`";
                    return Err(place.error(format!("{} is not {known}", quoted(word))));
                }
            };
            self.add_effect_at(symbol, effect, place)?;
        }
        Ok(())
    }

    #[cfg(has_reader)]
    fn add_functions(&mut self, text: &str, file: Option<&Path>, first_line: usize) -> Result<(), FileError> {
        use cranelift_codegen::isa::CallConv;
        use cranelift_reader::{ParseOptions, parse_test};
        let default_calling_convention = CallConv::triple_default(&target_lexicon::Triple::host());
        let options = ParseOptions { default_calling_convention, ..ParseOptions::default() };
        let parsed = std::panic::catch_unwind(|| parse_test(text, options))
            .map_err(|_| place(file, first_line).error("Cranelift's parser gives up on this file"))?;
        let parsed = parsed.map_err(|error| {
            place(file, error.location.line_number.clamp(1, text.lines().count())).error(error.message)
        })?;
        for (func, details) in parsed.functions {
            let place = place(file, details.location.line_number);
            let name = func.name.to_string();
            let Some(symbol) = name.strip_prefix('%').filter(|_| func.params.user_named_funcs().is_empty()) else {
                return Err(place.error("a number such as `u0:1` differs between modules; write `%symbol`"));
            };
            self.insert_fast_path(super::FastPath::new(symbol, func, place)?.into())?;
        }
        Ok(())
    }

    #[cfg(not(has_reader))]
    fn add_functions(&mut self, _: &str, file: Option<&Path>, first_line: usize) -> Result<(), FileError> {
        Err(place(file, first_line)
            .error("this Cranelift has no parser; build fast paths for `Helpers::add_fast_path`"))
    }
}

impl FromStr for Helpers {
    type Err = HelpersError;

    fn from_str(text: &str) -> Result<Self, HelpersError> {
        Self::parse(text, None).map_err(HelpersError)
    }
}

fn place(file: Option<&Path>, line: usize) -> Place {
    Place { file: file.map(Path::to_owned), line: Some(line) }
}

/// The line of each, and its text.
fn comments(text: &str) -> impl Iterator<Item = (usize, &str)> {
    (1..)
        .zip(text.lines())
        .filter_map(|(number, line)| Some((number, clif_text::comment_body(line.split_once(';')?.1))))
}

/// The line of each, and what follows `helper:` up to any further comment, which may be another.
fn annotations(text: &str) -> impl Iterator<Item = (usize, &str)> {
    comments(text).flat_map(|(line, comment)| {
        comment.split(';').map_while(move |part| Some((line, part.trim_start().strip_prefix("helper:")?.trim())))
    })
}

fn is_mistyped_annotation(comment: &str) -> bool {
    let Some((start, _)) = comment.split_once('%') else { return false };
    let word = start.trim_end_matches([' ', '\t', ':']).to_ascii_lowercase();
    matches!(&*word, "helper" | "helpers") && !comment.starts_with("helper:")
}
