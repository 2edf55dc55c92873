//! Filecheck directives, precise output, and blessing.

use crate::input::{File, Source, Unit, is_annotation};
use crate::output;
use anyhow::{Result, anyhow, bail};
use filecheck::{CheckerBuilder, NO_VARIABLES};
use similar::TextDiff;
use std::collections::BTreeMap;
use std::path::Path;

#[derive(Default)]
pub struct Expectations {
    /// The precise output of the function that starts on each line, and whether the file says otherwise.
    precise: BTreeMap<usize, (String, bool)>,
}

fn is_expectation(comment: &str) -> bool {
    comment.starts_with(';') && !comment.starts_with(";;") && !is_annotation(comment)
}

/// One line for each line that has words, with single spaces between them.
fn squeezed<'a>(lines: impl Iterator<Item = &'a str>) -> String {
    let lines = lines.filter(|line| !line.trim().is_empty());
    lines.map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ") + "\n").collect()
}

impl Expectations {
    pub fn check(&mut self, file: &File<'_>, unit: &Unit<'_>, text: &str, precise: bool) -> Result<()> {
        let comments = unit.details.comments.iter().map(|comment| comment.text);
        if !precise {
            return filecheck(file.preamble.iter().copied().chain(comments), text);
        }
        let expected = squeezed(comments.filter(|comment| is_expectation(comment)).map(|comment| &comment[1..]));
        let actual = squeezed(text.lines());
        if std::env::var_os("CRANELIFT_TEST_BLESS").is_some_and(|value| value == "1") {
            let entry = (text.to_owned(), expected != actual);
            if self.precise.insert(unit.details.location.line_number, entry).is_some_and(|(earlier, _)| earlier != text)
            {
                bail!("cannot bless: the file's commands and targets do not agree on one output");
            }
        } else if expected != actual {
            let diff = TextDiff::from_lines(&expected, &actual);
            bail!(
                "the output differs; CRANELIFT_TEST_BLESS=1 accepts it\n{}",
                diff.unified_diff().header("expected", "actual")
            );
        }
        Ok(())
    }

    /// Replaces the expectation after each function whose output has changed.
    pub fn bless(mut self, path: &Path, source: &Source) -> Result<()> {
        self.precise.retain(|_, (_, differs)| *differs);
        if self.precise.is_empty() {
            return Ok(());
        }
        let mut lines = Vec::<String>::new();
        let (mut pending, mut replacing) = (None, false);
        for (number, line) in (1..).zip(source.original.lines()) {
            let (code, comment) = line.split_at(line.find(';').unwrap_or(line.len()));
            if code.trim_start().starts_with("function") {
                pending = self.precise.get(&number);
                replacing = pending.is_some();
            }
            let is_stale = replacing && is_expectation(comment);
            let repeats_blank = replacing && line.trim().is_empty() && lines.last().is_some_and(String::is_empty);
            if !(is_stale && code.trim().is_empty() || repeats_blank) {
                lines.push(if is_stale { code.trim_end() } else { line }.to_owned());
            }
            if let Some((text, _)) = pending.take_if(|_| code.trim_end().ends_with('}')) {
                let expectation = text.lines().map(|line| format!("; {line}").trim_end().to_owned());
                lines.extend([String::new()].into_iter().chain(expectation).chain([String::new()]));
            }
        }
        lines.pop_if(|last| last.is_empty());
        let ending = if source.original.contains("\r\n") { "\r\n" } else { "\n" };
        output::write_file(path, &(lines.join(ending) + ending))
    }
}

fn filecheck<'a>(comments: impl Iterator<Item = &'a str>, text: &str) -> Result<()> {
    let mut builder = CheckerBuilder::new();
    for comment in comments {
        builder.directive(comment).map_err(|error| anyhow!("bad directive `{comment}`: {error}"))?;
    }
    let checker = builder.finish();
    if !checker.check(text, NO_VARIABLES).map_err(|error| anyhow!("{error}"))? {
        bail!("filecheck failed\n{}", checker.explain(text, NO_VARIABLES).map_err(|error| anyhow!("{error}"))?.1);
    }
    Ok(())
}
