//! Makes text safe for Cranelift's parser, keeping every line where it is. The command line uses this file too.

use std::collections::HashMap;
use std::fmt::Write;

/// The parser fills the gap below each entity number, so the gaps of a whole file are limited to this.
const UNUSED_NUMBER_LIMIT: usize = 2_000_000;
const ENTITIES: [&str; 11] = ["v", "block", "ss", "dss", "gv", "dt", "sig", "fn", "const", "region", "ex"];

/// A line and a cause.
pub type Problem = (usize, String);

pub fn comment_body(comment: &str) -> &str {
    comment.trim_start_matches([';', ' ', '\t'])
}

pub fn prepare(original: &str) -> Result<String, Problem> {
    if original.starts_with("\0asm") {
        return Err((1, "this is a WebAssembly module, not CLIF".to_owned()));
    }
    if let Some(position) = original.find('\0') {
        let line = 1 + original[..position].matches('\n').count();
        return Err((line, "this is not UTF-8 text: it has a NUL byte, as UTF-16 and binary files do".to_owned()));
    }
    let text = original.replace('\u{feff}', "").replace("\r\n", "\n").replace('\r', "\n");
    let mut numbering = Numbering { allowance: UNUSED_NUMBER_LIMIT, ..Numbering::default() };
    let mut prepared = String::with_capacity(text.len() + 1);
    for (number, line) in (1..).zip(text.lines()) {
        let (code, comment) = line.split_at(line.find(';').unwrap_or(line.len()));
        numbering.copy_line(code, &mut prepared).map_err(|cause| (number, cause))?;
        numbering.copy_comment(comment, &mut prepared);
        prepared.push('\n');
    }
    Ok(prepared)
}

#[derive(Default)]
struct Numbering {
    /// How many more numbers the file may claim. Each mention of an entity earns one.
    allowance: usize,
    claimed: [usize; ENTITIES.len()],
    /// The function's constants, numbered densely: the pool panics when it meets a gap.
    constants: HashMap<usize, usize>,
}

impl Numbering {
    fn copy_line(&mut self, code: &str, out: &mut String) -> Result<(), String> {
        let is_word = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '%' | '#' | '@');
        let mut in_string = false;
        for piece in code.split_inclusive(|c| !is_word(c)) {
            let (word, rest) = piece.split_at(piece.find(|c| !is_word(c)).unwrap_or(piece.len()));
            let (prefix, digits) = word.split_at(word.trim_end_matches(|c: char| c.is_ascii_digit()).len());
            match ENTITIES.iter().position(|&entity| entity == prefix) {
                Some(kind) if !digits.is_empty() && !in_string => {
                    let declares =
                        || code.split_once(word).is_some_and(|(_, after)| after.trim_start().starts_with('='));
                    self.copy_entity(kind, digits, prefix == "const" && declares(), out)?;
                }
                _ => out.push_str(word),
            }
            if word == "function" && !in_string {
                *self = Self { allowance: self.allowance, ..Self::default() };
            }
            in_string ^= rest == "\"";
            match rest.chars().next() {
                Some(c) if c.is_whitespace() && !in_string => out.push(' '),
                Some(c) if !c.is_ascii_graphic() && !in_string => {
                    return Err(format!("the character {c:?} is allowed only in a comment"));
                }
                _ => out.push_str(rest),
            }
        }
        Ok(())
    }

    fn copy_comment(&self, comment: &str, out: &mut String) {
        let trimmed = comment.trim_end();
        if !comment_body(comment).starts_with("error:") {
            out.push_str(trimmed);
            // To filecheck, `nextln:` with a space after it matches an empty line, and without one is no directive.
            if trimmed.ends_with(':') && trimmed != comment {
                out.push(' ');
            }
            return;
        }
        // The verifier will name a constant by its new number.
        for piece in trimmed.split_inclusive(|c: char| !c.is_ascii_alphanumeric()) {
            let word = piece.trim_end_matches(|c: char| !c.is_ascii_alphanumeric());
            let number = word.strip_prefix("const").and_then(|digits| self.constants.get(&digits.parse().ok()?));
            match number {
                Some(number) => out.push_str(&format!("const{number}{}", &piece[word.len()..])),
                None => out.push_str(piece),
            }
        }
    }

    fn copy_entity(&mut self, kind: usize, digits: &str, declares: bool, out: &mut String) -> Result<(), String> {
        let entity = ENTITIES[kind];
        let too_large = || {
            format!(
                "the entity number in `{entity}{digits}` is too large: a file may skip at most {UNUSED_NUMBER_LIMIT} numbers"
            )
        };
        let mut number = digits.parse::<u32>().map_err(|_| too_large())? as usize;
        let gap = (number + 1).saturating_sub(self.claimed[kind]);
        self.allowance = (self.allowance + 1).checked_sub(gap).ok_or_else(too_large)?;
        self.claimed[kind] += gap;
        if declares {
            let next = self.constants.len();
            self.constants.entry(number).or_insert(next);
        }
        if entity == "const" {
            number = *self.constants.get(&number).ok_or_else(|| format!("undefined constant const{number}"))?;
        }
        write!(out, "{entity}{number}").map_err(|error| error.to_string())
    }
}
