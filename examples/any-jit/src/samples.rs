//! Where the time goes: what `hook/sampler.rs` has recorded, added up by function and by helper.

use anyhow::{Context, Result};
use object::{Object, ObjectSymbol};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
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

/// When a sample was taken, in milliseconds, and of what.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Moment {
    time: u64,
    thread: u64,
    is_compiling: bool,
}

/// Whether one other thread, of any process, worked both just before this moment and just after it. Threads that take turns do not.
fn is_beside_another(moments: &[Moment], index: usize) -> bool {
    /// A few of the kernel's ticks.
    const NEAR_MILLISECONDS: u64 = 25;
    let own = &moments[index];
    let is_near = |other: &&Moment| other.time.abs_diff(own.time) <= NEAR_MILLISECONDS;
    // A thread that compiles one function may live for less than a tick.
    let mut neighbours = moments.iter().take(index + 2).skip(index.saturating_sub(1)).filter(is_near);
    if neighbours.any(|other| other.is_compiling && other.thread != own.thread) {
        return true;
    }
    let before = BTreeSet::from_iter(moments[..index].iter().rev().take_while(is_near).map(|other| other.thread));
    moments[index..]
        .iter()
        .take_while(is_near)
        .any(|other| other.thread != own.thread && before.contains(&other.thread))
}

fn number(field: &str) -> Result<u64> {
    u64::from_str_radix(field, 16).with_context(|| format!("the samples have a strange number: {field}"))
}

impl Samples {
    /// Takes what each process of one run has recorded.
    pub fn add_run(&mut self, texts: &[String]) -> Result<()> {
        let mut moments = Vec::new();
        for text in texts {
            self.add_process(text, &mut moments)?;
        }
        moments.sort();
        for (index, _) in moments.iter().enumerate().filter(|(_, moment)| moment.is_compiling) {
            self.compiling += 1;
            self.compiling_aside += usize::from(is_beside_another(&moments, index));
        }
        Ok(())
    }

    fn add_process(&mut self, text: &str, moments: &mut Vec<Moment>) -> Result<()> {
        let mut process = Process::default();
        // A process that was stopped may have left half a line.
        for line in text.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n')) {
            match Vec::from_iter(line.split('\t'))[..] {
                ["entry", address, path] => (process.entry, process.symbols) = (number(address)?, self.symbols(path)?),
                ["import", address, symbol] => _ = process.imports.insert(number(address)?, symbol.to_owned()),
                ["code", start, size, symbol, written] => {
                    let (start, end) = (number(start)?, number(start)? + number(size)?);
                    // A module that has been freed may have had this memory.
                    process.code.extract_if(start..end, |_, _| true).for_each(drop);
                    process.code.insert(start, (end, (symbol.to_owned(), written.parse()?)));
                }
                ["compiling", thread, time] => {
                    moments.push(Moment { time: number(time)?, thread: number(thread)?, is_compiling: true });
                }
                ["replaced"] => anyhow::bail!("the program has a `SIGPROF` handler of its own"),
                ["stack", thread, time, ref frames @ ..] => {
                    moments.push(Moment { time: number(time)?, thread: number(thread)?, is_compiling: false });
                    let numbers = frames.iter().map(|field| number(field)).collect::<Result<Vec<_>>>()?;
                    self.add_stack(&process, numbers.as_chunks().0);
                }
                _ => anyhow::bail!("the samples have a strange line: {line}"),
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

    /// Each frame is an address and its function's start, the innermost first.
    fn add_stack(&mut self, process: &Process, frames: &[[u64; 2]]) {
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
        const LEAST_SHARE: f64 = 0.25;
        self.compiling_aside as f64 > LEAST_SHARE * self.compiling as f64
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

    /// Each letter is a thread's sample, a tick after the one before. A capital is compiling, and a dot is nothing.
    fn is_in_background(processes: &[&str]) -> bool {
        let line = |(tick, letter): (usize, char)| {
            let kind = if letter.is_uppercase() { "compiling" } else { "stack" };
            (letter != '.').then(|| format!("{kind}\t{letter}\t{:x}\n", 4 * tick))
        };
        let texts = Vec::from_iter(processes.iter().map(|ticks| ticks.char_indices().filter_map(line).collect()));
        let mut samples = Samples::default();
        samples.add_run(&texts).unwrap();
        samples.compiles_in_background()
    }

    #[test]
    fn only_what_works_at_the_same_time_compiles_in_the_background() {
        for in_turn in [&["AaBb"][..], &["AAAbbb"], &["AAaa", "....BBbb"], &["aBBBBBBBBBBBBBBBBa"]] {
            assert!(!is_in_background(in_turn), "{in_turn:?}");
        }
        for together in [&["ABABab"][..], &["aBaBab"], &["BCDEaa"], &["AAaa", "BBbb"]] {
            assert!(is_in_background(together), "{together:?}");
        }
    }
}
