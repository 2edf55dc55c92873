//! Where the time goes: what `hook/sampler.rs` has recorded, added up by function and by helper.

use anyhow::{Context, Result};
use object::{Object, ObjectSymbol};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::Path;
use std::rc::Rc;

pub const SHARED_LIBRARY: &str = "(a shared library)";

/// A function's symbol, and its size as it was written.
pub type Label = (String, usize);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Helper {
    pub name: String,
    /// Whether the name is the module's, which a helpers file can describe. Otherwise it is the executable's.
    pub is_imported: bool,
}

/// Counts of samples.
#[derive(Default)]
pub struct Samples {
    pub functions: BTreeMap<Label, usize>,
    /// Each with all that it calls, up to the next function of the JIT.
    pub helpers: BTreeMap<Helper, usize>,
    pub compiling: usize,
    /// Those of them on a thread that worked beside another.
    pub compiling_aside: usize,
    /// The rest, by the function that was running.
    pub elsewhere: BTreeMap<String, usize>,
    /// By their paths. A test may start other programs of its package.
    executables: BTreeMap<String, Rc<Symbols>>,
}

/// The executable's functions, by their distance from its entry point.
#[derive(Default)]
struct Symbols(BTreeMap<u64, String>);

impl Symbols {
    fn read(executable: &Path) -> Result<Self> {
        let bytes = std::fs::read(executable)?;
        let file = object::File::parse(&*bytes)?;
        let mut symbols = BTreeMap::new();
        for symbol in file.symbols().filter(|symbol| symbol.kind() == object::SymbolKind::Text) {
            symbols.insert(symbol.address().wrapping_sub(file.entry()), symbol.name()?.to_owned());
        }
        Ok(Self(symbols))
    }
}

/// What one process has said so far.
#[derive(Default)]
struct Process {
    symbols: Rc<Symbols>,
    entry: u64,
    /// By their starts, with their ends.
    code: BTreeMap<u64, (u64, Label)>,
    imports: BTreeMap<u64, String>,
}

impl Process {
    fn function_at(&self, address: u64) -> Option<&Label> {
        let (_, (end, label)) = self.code.range(..=address).next_back()?;
        (address < *end).then_some(label)
    }

    fn name_of(&self, start: u64) -> String {
        match self.symbols.0.get(&start.wrapping_sub(self.entry)) {
            Some(symbol) => format!("{:#}", rustc_demangle::demangle(symbol)),
            None if start == 0 => "(other generated code)".to_owned(),
            None => SHARED_LIBRARY.to_owned(),
        }
    }
}

/// One that has compiled, or run the JIT's code.
#[derive(Default)]
struct Thread {
    /// The lines of its first and last such samples.
    first: Option<usize>,
    last: Option<usize>,
    compiling: usize,
    has_run_code: bool,
}

impl Thread {
    fn seen_at(&mut self, time: usize) -> &mut Self {
        (self.first, self.last) = (self.first.or(Some(time)), Some(time));
        self
    }

    /// Whether it compiles for the other, or at the same time. Tests that run in turn have a thread each, and do neither.
    fn is_beside(&self, other: &Self) -> bool {
        other.compiling == 0 && !self.has_run_code || self.first < other.last && other.first < self.last
    }
}

fn number(field: &str) -> Result<u64> {
    u64::from_str_radix(field, 16).with_context(|| format!("the samples have a strange number: {field}"))
}

impl Samples {
    pub fn add_process(&mut self, text: &str) -> Result<()> {
        let (mut process, mut threads) = (Process::default(), BTreeMap::<&str, Thread>::new());
        // A process that was stopped may have left half a line.
        for (time, line) in text.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n')).enumerate() {
            match Vec::from_iter(line.split('\t'))[..] {
                ["entry", address, path] => (process.entry, process.symbols) = (number(address)?, self.symbols(path)?),
                ["import", address, symbol] => _ = process.imports.insert(number(address)?, symbol.to_owned()),
                ["code", start, size, symbol, written] => {
                    let (start, end) = (number(start)?, number(start)? + number(size)?);
                    // A module that has been freed may have had this memory.
                    process.code.extract_if(start..end, |_, _| true).for_each(drop);
                    process.code.insert(start, (end, (symbol.to_owned(), written.parse()?)));
                }
                ["compiling", thread] => threads.entry(thread).or_default().seen_at(time).compiling += 1,
                ["replaced"] => anyhow::bail!("the program has a `SIGPROF` handler of its own"),
                ["stack", thread, ref frames @ ..] => {
                    let numbers = frames.iter().map(|field| number(field)).collect::<Result<Vec<_>>>()?;
                    if self.add_stack(&process, numbers.as_chunks().0) {
                        threads.entry(thread).or_default().seen_at(time).has_run_code = true;
                    }
                }
                _ => anyhow::bail!("the samples have a strange line: {line}"),
            }
        }
        for (name, thread) in &threads {
            self.compiling += thread.compiling;
            if threads.iter().any(|(other_name, other)| other_name != name && thread.is_beside(other)) {
                self.compiling_aside += thread.compiling;
            }
        }
        Ok(())
    }

    fn symbols(&mut self, executable: &str) -> Result<Rc<Symbols>> {
        if !self.executables.contains_key(executable) {
            self.executables.insert(executable.to_owned(), Symbols::read(Path::new(executable))?.into());
        }
        Ok(self.executables[executable].clone())
    }

    /// Each frame is an address and its function's start, the innermost first. Says whether one is the JIT's.
    fn add_stack(&mut self, process: &Process, frames: &[[u64; 2]]) -> bool {
        let innermost =
            frames.iter().enumerate().find_map(|(depth, frame)| Some((depth, process.function_at(frame[0])?)));
        match innermost {
            Some((0, label)) => *self.functions.entry(label.clone()).or_default() += 1,
            Some((depth, _)) => {
                let start = frames[depth - 1][1];
                let helper = match process.imports.get(&start) {
                    Some(symbol) => Helper { name: symbol.clone(), is_imported: true },
                    None => Helper { name: process.name_of(start), is_imported: false },
                };
                *self.helpers.entry(helper).or_default() += 1;
            }
            None => {
                *self.elsewhere.entry(process.name_of(frames.first().map_or(0, |frame| frame[1]))).or_default() += 1
            }
        }
        innermost.is_some()
    }

    pub fn total(&self) -> usize {
        sum(&self.functions) + sum(&self.helpers) + self.compiling + sum(&self.elsewhere)
    }

    pub fn share(&self, count: usize) -> f64 {
        count as f64 / self.total().max(1) as f64
    }

    /// Those with a share worth naming, the hottest first.
    pub fn hottest<'a, K>(&self, counts: &'a BTreeMap<K, usize>) -> Vec<(&'a K, f64)> {
        const MOST_NAMED: usize = 5;
        const LEAST_SHARE: f64 = 0.01;
        let mut counts = Vec::from_iter(counts);
        counts.sort_by_key(|(_, count)| Reverse(**count));
        let shares = counts.into_iter().map(|(key, &count)| (key, self.share(count)));
        shares.filter(|(_, share)| *share >= LEAST_SHARE).take(MOST_NAMED).collect()
    }

    pub fn compiles_in_background(&self) -> bool {
        2 * self.compiling_aside > self.compiling
    }

    /// Its size tells a function from others of its name.
    pub fn name_of(&self, (symbol, size): &Label) -> String {
        let is_shared = self.functions.keys().filter(|(other, _)| other == symbol).count() > 1;
        if is_shared { format!("{symbol} ({size} instructions)") } else { symbol.clone() }
    }
}

pub fn sum<K>(counts: &BTreeMap<K, usize>) -> usize {
    counts.values().sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_in_background(lines: &[&str]) -> bool {
        let mut samples = Samples::default();
        samples.add_process(&format!("code 10 10 f 1\n{}\n", lines.join("\n")).replace(' ', "\t")).unwrap();
        samples.compiles_in_background()
    }

    #[test]
    fn threads_that_take_turns_do_not_compile_in_the_background() {
        assert!(!is_in_background(&["compiling a", "stack a 11 0", "compiling b", "stack b 11 0"]));
        assert!(is_in_background(&["compiling a", "compiling b", "stack a 11 0", "stack b 11 0"]));
        assert!(!is_in_background(&["compiling a", "compiling b"]));
        assert!(is_in_background(&["compiling a", "stack b 11 0"]));
    }
}
