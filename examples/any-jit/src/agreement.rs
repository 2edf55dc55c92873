//! Whether the program's output is the same with the passes, and how much of it could be compared.

use crate::run::Run;
use regex::bytes::Regex;
use std::collections::BTreeSet;
use std::fmt;
use std::sync::LazyLock;

/// A time with so many digits does not come out the same twice.
const DIGITS_OF_RESULT: usize = 6;

pub enum Agreement {
    /// Counts of the lines that are not blank. One that has a time, or varies without the passes too, is compared in part.
    Same {
        compared: usize,
        in_part: usize,
        left_out: usize,
    },
    Differs(String),
}

/// What stands for a number with a unit of time. One that is rounded may be the same in every run of one side.
const TIMING: &str = "(a time)";

static TIMES: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\b[0-9]+(\.[0-9]+)? ?([nuµm]?s|secs?|seconds?)\b").expect("the pattern is valid"));

type Lines = Vec<Vec<u8>>;

fn lines(run: &Run) -> Lines {
    let lines = run.stdout.split_inclusive(|&byte| byte == b'\n');
    lines.map(|line| TIMES.replace_all(line, TIMING.as_bytes()).into_owned()).collect()
}

/// The last lines, with each run of equal ones as one. With no count, all of them as they are.
fn last_lines(mut lines: Lines, count: Option<usize>) -> Lines {
    let Some(count) = count else { return lines };
    lines.dedup();
    lines.split_off(lines.len().saturating_sub(count))
}

/// If the runs have different numbers of lines, as reports of progress do, how many they share at their ends.
fn common_end(stock: &[Lines]) -> Option<usize> {
    if stock.iter().all(|lines| lines.len() == stock[0].len()) {
        return None;
    }
    let shared = |lines: &Lines| {
        let [first, other] = [&stock[0], lines].map(|lines| lines.chunk_by(PartialEq::eq).rev());
        first.zip(other).take_while(|(a, b)| a[0] == b[0]).count()
    };
    stock.iter().map(shared).min()
}

fn has_timing(line: &[u8]) -> bool {
    String::from_utf8_lossy(line).contains(TIMING)
}

fn words(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    line.split(|byte| !byte.is_ascii_alphanumeric() && !b".-".contains(byte))
}

/// What a line must be, going by the runs without the passes.
enum Expected<'a> {
    Whole(Option<&'a [u8]>),
    /// It varies, but always has these numbers.
    Numbers(Vec<&'a [u8]>),
}

impl<'a> Expected<'a> {
    fn at(stock: &'a [Lines], index: usize) -> Self {
        let first = stock[0].get(index).map(Vec::as_slice);
        if stock.iter().all(|lines| lines.get(index).map(Vec::as_slice) == first) {
            return Self::Whole(first);
        }
        let is_long = |word: &&[u8]| word.iter().filter(|byte| byte.is_ascii_digit()).count() >= DIGITS_OF_RESULT;
        let mut numbers = Vec::from_iter(words(first.unwrap_or_default()).filter(is_long));
        for lines in stock {
            let others = BTreeSet::from_iter(words(lines.get(index).map(Vec::as_slice).unwrap_or_default()));
            numbers.retain(|number| others.contains(number));
        }
        Self::Numbers(numbers)
    }

    fn is_met_by(&self, line: Option<&[u8]>) -> bool {
        match self {
            Self::Whole(expected) => line == *expected,
            Self::Numbers(numbers) => {
                let found = BTreeSet::from_iter(words(line.unwrap_or_default()));
                numbers.iter().all(|number| found.contains(number))
            }
        }
    }
}

impl Agreement {
    /// `stock` has at least one run.
    pub fn of<'a>(stock: &[&Run], others: impl IntoIterator<Item = &'a Run>) -> Self {
        let status = stock[0].status;
        let stock = Vec::from_iter(stock.iter().map(|run| lines(run)));
        let end = common_end(&stock);
        let stock = Vec::from_iter(stock.into_iter().map(|lines| last_lines(lines, end)));
        let longest = stock.iter().map(Vec::len).max().unwrap_or_default();
        // The last says that no more lines follow.
        let expected = Vec::from_iter((0..=longest).map(|index| Expected::at(&stock, index)));
        for run in others {
            if run.status != status {
                return Self::Differs(format!("it ends with {}, not {status}{}", run.status, run.last_words()));
            }
            let found = last_lines(lines(run), end);
            if let Some(index) =
                (0..=longest).find(|&index| !expected[index].is_met_by(found.get(index).map(Vec::as_slice)))
            {
                let text = |lines: &[Vec<u8>]| {
                    String::from_utf8_lossy(lines.get(index).map_or(&[], |line| line.trim_ascii())).into_owned()
                };
                let place =
                    if end.is_some() { "near its end".to_owned() } else { format!("first on line {}", index + 1) };
                return Self::Differs(format!("{place}, `{:.80}` for `{:.80}`", text(&found), text(&stock[0])));
            }
        }
        let (mut compared, mut in_part, mut left_out) = (0, 0, usize::from(end.is_some()));
        for line in expected {
            match line {
                Expected::Whole(Some(line)) if has_timing(line) && line.iter().any(u8::is_ascii_digit) => in_part += 1,
                Expected::Whole(Some(line)) if has_timing(line) => left_out += 1,
                Expected::Whole(line) => compared += usize::from(!line.unwrap_or_default().trim_ascii().is_empty()),
                Expected::Numbers(numbers) if numbers.is_empty() => left_out += 1,
                Expected::Numbers(_) => in_part += 1,
            }
        }
        Self::Same { compared, in_part, left_out }
    }

    /// `None` if there was output, and none of it could be compared.
    pub fn is_same(&self) -> Option<bool> {
        match self {
            Self::Same { compared: 0, in_part: 0, left_out: 1.. } => None,
            Self::Same { .. } => Some(true),
            Self::Differs(_) => Some(false),
        }
    }
}

impl fmt::Display for Agreement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Same { compared: 0, in_part: 0, left_out: 0 } => {
                f.write_str("the program prints nothing on standard output, so only its exit status was compared")
            }
            Self::Same { compared: 0, in_part: 0, .. } => {
                f.write_str("the output was NOT COMPARED, only the exit status: it is all timings, or varies without the passes too")
            }
            Self::Same { in_part: 0, left_out: 0, .. } => f.write_str("the output agrees"),
            Self::Same { compared, in_part, left_out } => {
                let all = compared + in_part + left_out;
                write!(f, "the output agrees where it was compared: {compared} of {all} lines wholly, and {in_part} in part")?;
                f.write_str("; the rest has a unit of time, or varies without the passes too")
            }
            Self::Differs(ref how) => write!(f, "the output DIFFERS: {how}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn compare(stock: [&str; 2], ours: &str) -> Agreement {
        let run = |text: &str| Run { stdout: text.into(), ..Run::default() };
        Agreement::of(&[&run(stock[0]), &run(stock[1])], [&run(ours)])
    }

    #[test]
    fn only_what_was_compared_is_said_to_agree() {
        assert_eq!(compare(["7\n1 ms\n", "7\n2 ms\n"], "7\n3 ms\n").is_same(), Some(true));
        assert_eq!(compare(["7\n1 ms\n", "7\n2 ms\n"], "8\n3 ms\n").is_same(), Some(false));
        assert_eq!(compare(["7\n", "7\n"], "7\n\n").is_same(), Some(false));
        let unknown = compare(["\n7 at 1\n", "\n7 at 2\n"], "\n8 at 3\n");
        assert!(unknown.is_same().is_none() && !unknown.to_string().contains("agrees"));
    }

    #[test]
    fn a_long_number_beside_a_timing_is_compared() {
        let stock = ["e=-0.169075 elapsed: 0.123456\n", "e=-0.169075 elapsed: 0.123999\n"];
        assert_eq!(compare(stock, "e=-0.169075 elapsed: 0.09\n").is_same(), Some(true));
        assert_eq!(compare(stock, "e=-0.169076 elapsed: 0.123456\n").is_same(), Some(false));
    }

    #[test]
    fn a_time_with_its_unit_is_left_out_and_the_rest_of_its_line_is_not() {
        assert_eq!(compare(["7 in 0.00 s\n"; 2], "7 in 12.5µs\n").is_same(), Some(true));
        assert_eq!(compare(["7 in 1 ms\n", "7 in 2 ms\n"], "8 in 1 ms\n").is_same(), Some(false));
        assert!(compare(["swing 1: 2.5 s\n"; 2], "swing 1: 3.5 s\n").to_string().contains("0 of 1 lines wholly"));
        assert_eq!(compare(["took 0.00 s\n"; 2], "took 0.01 s\n").is_same(), None);
    }

    #[test]
    fn the_end_is_compared_if_the_number_of_lines_varies() {
        let stock = ["step 1\nstep 2\n7\n", "step 1\nstep 2\nstep 3\n7\n"];
        assert_eq!(compare(stock, "step 1\n7\n").is_same(), Some(true));
        assert_eq!(compare(stock, "step 1\nstep 2\n8\n").is_same(), Some(false));
        assert_eq!(compare([".\n.\n7\n", ".\n.\n.\n7\n"], ".\n7\n").is_same(), Some(true));
    }
}
