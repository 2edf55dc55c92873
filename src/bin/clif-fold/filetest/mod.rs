//! `clif-fold test`.

mod emulate;
mod execute;
mod expect;
mod interpret;
mod link;
mod pulley;
mod traps;
mod verifier;

pub use execute::train;
pub use link::name_by_position;

use crate::input::{File, Section, Source, TargetSpec, Unit};
use crate::listing::Listing;
use crate::profile::Matches;
use crate::selection::{Selection, fold, note_unmatched};
use crate::{output, panics, printer};
use anyhow::{Context as _, Result, anyhow, bail, ensure};
use clif_fold::cranelift_codegen::Context;
use clif_fold::cranelift_codegen::cfg_printer::CFGPrinter;
use clif_fold::cranelift_codegen::control::ControlPlane;
use clif_fold::cranelift_codegen::ir::Function;
use clif_fold::cranelift_codegen::isa::OwnedTargetIsa;
use cranelift_reader::{TestCommand, TestOption};
use expect::Expectations;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// The commands that apply the passes, and so need functions that verify.
const FOLDING_COMMANDS: [&str; 5] = ["fold", "optimize", "compile", "run", "interpret"];
/// Those that run no pass.
const PLAIN_COMMANDS: [&str; 3] = ["cat", "print-cfg", "verifier"];
/// clif-util's commands that need the inside of Cranelift.
const SKIPPED_COMMANDS: [&str; 5] = ["alias-analysis", "domtree", "inline", "safepoint", "unwind"];

#[derive(clap::Args)]
pub struct Options {
    /// Files, and folders to search for `.clif` files. CRANELIFT_TEST_BLESS=1 rewrites precise outputs
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    pub selection: Selection,
    /// Also run aarch64 and s390x code, with Debian's cross compilers and qemu-user
    #[arg(long)]
    emulate: bool,
    /// Name each file as it starts
    #[arg(short, long)]
    verbose: bool,
}

#[derive(Default)]
pub struct Tally {
    pub runs: usize,
    matches: Matches,
    /// How many run lines or checks were skipped, for each reason.
    skipped: BTreeMap<String, usize>,
}

impl Tally {
    fn skip(&mut self, count: usize, reason: String) {
        *self.skipped.entry(reason).or_default() += count;
    }
}

pub fn run(options: &Options) -> Result<()> {
    let mut paths = Vec::new();
    options.paths.iter().try_for_each(|path| collect(path, &mut paths))?;
    if paths.is_empty() {
        bail!("found no .clif file to test");
    }
    let (mut tally, mut failed) = (Tally::default(), 0);
    for path in &paths {
        if options.verbose {
            output::note(path.display());
        }
        if let Err(error) = test_file(path, options, &mut tally) {
            failed += 1;
            output::note(format_args!("{error:#}\nFAIL {}", path.display()));
        }
    }
    for (reason, count) in tally.skipped.iter().filter(|(_, count)| **count > 0) {
        output::print(format_args!("skipped {count}: {reason}\n"))?;
    }
    tally.matches.print(options.verbose);
    options.selection.note_unmatched_helpers();
    let (passed, skipped) = (paths.len() - failed, tally.skipped.values().sum::<usize>());
    output::print(format_args!(
        "{passed} files passed, {failed} failed; {} runs executed, {skipped} skipped\n",
        tally.runs
    ))?;
    if failed > 0 {
        bail!("{failed} of {} files failed", paths.len());
    }
    Ok(())
}

fn collect(path: &Path, files: &mut Vec<PathBuf>) -> Result<()> {
    if !path.is_dir() {
        files.push(path.to_owned());
        return Ok(());
    }
    let entries = std::fs::read_dir(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let mut entries = entries.with_context(|| format!("{}: cannot read", path.display()))?;
    entries.sort_by_key(std::fs::DirEntry::path);
    for entry in entries {
        // Links to folders are not followed, since they may form a cycle.
        if entry.file_type()?.is_dir() || entry.path().extension().is_some_and(|extension| extension == "clif") {
            collect(&entry.path(), files)?;
        }
    }
    Ok(())
}

/// The passes that a `test fold` line names, unless the command line chooses.
fn selection_of(command: &TestCommand<'_>, given: &Selection) -> Result<Selection> {
    let mut selection = given.clone();
    for option in &command.options {
        match *option {
            TestOption::Flag("precise-output") => {}
            TestOption::Flag("expect-fail") if command.command == "compile" => {}
            TestOption::Flag("inline") => selection.inline = true,
            TestOption::Flag("relaxed-nans") => selection.relaxed_nans = true,
            TestOption::Flag(names) | TestOption::Value("passes", names) if command.command == "fold" => {
                let named = names.parse()?;
                if given.passes.is_empty() {
                    selection.passes.push(named);
                }
            }
            _ => bail!("`test {}` has no option `{option}`", command.command),
        }
    }
    Ok(selection)
}

fn test_file(path: &Path, options: &Options, tally: &mut Tally) -> Result<()> {
    let source = Source::read(path)?;
    let header = source.header();
    let stand_in = if header.has_only_unsupported_targets() { Some(TargetSpec::native()?) } else { None };
    let file = source.parse_unverified(stand_in.as_ref(), "")?;
    let at_header = || format!("{}:1", source.name);
    if file.commands.is_empty() {
        bail!("{}: a filetest needs a `test` line", at_header());
    }
    let known = [&FOLDING_COMMANDS[..], &PLAIN_COMMANDS, &SKIPPED_COMMANDS].concat();
    if let Some(TestCommand { command, .. }) = file.commands.iter().find(|test| !known.contains(&test.command)) {
        bail!("{}: unknown test command `{command}`; use {}", at_header(), FOLDING_COMMANDS.join(", "));
    }
    for line in header.unsupported_targets() {
        tally.skip(file.units().count(), format!("Cranelift has no back end for `{line}`"));
    }
    if stand_in.is_some() {
        return Ok(());
    }
    let folds = file.commands.iter().any(|command| FOLDING_COMMANDS.contains(&command.command));
    if folds {
        source.verify(&file)?;
    }
    let mut tester = Tester { file: &file, options, tally, expectations: Expectations::default() };
    let first_fold = file.commands.iter().find(|command| command.command == "fold");
    for command in &file.commands {
        match command.command {
            kind if FOLDING_COMMANDS.contains(&kind) => {
                let own = selection_of(command, &options.selection).with_context(at_header)?;
                // What is executed is what `test fold` checked.
                let selection = match (kind, first_fold) {
                    ("run" | "interpret", Some(fold)) => {
                        selection_of(fold, &options.selection).with_context(at_header)?
                    }
                    _ => own,
                };
                tester.with_passes(command, &selection)?;
            }
            kind if PLAIN_COMMANDS.contains(&kind) => {
                ensure!(command.options.is_empty(), "{}: `test {kind}` has no options", at_header());
                tester.without_passes(kind)?;
            }
            kind => tester.tally.skip(file.units().count(), format!("`test {kind}` is clif-util's alone")),
        }
    }
    if folds {
        note_unmatched(&source.name, file.helpers());
    }
    tester.expectations.bless(path, &source)
}

struct Tester<'a> {
    file: &'a File<'a>,
    options: &'a Options,
    tally: &'a mut Tally,
    expectations: Expectations,
}

impl Tester<'_> {
    fn with_passes(&mut self, command: &TestCommand<'_>, selection: &Selection) -> Result<()> {
        for isa in &self.file.isas {
            for section in &self.file.sections {
                let functions = fold_all(section, selection, isa, &mut self.tally.matches)?;
                match command.command {
                    "run" => execute::run(section, functions, isa, self.options.emulate, self.tally)?,
                    "interpret" => interpret::run(section, &functions, self.tally)?,
                    kind => {
                        for (unit, func) in section.units.iter().zip(functions) {
                            self.check_text(command, unit, func, isa).with_context(|| {
                                format!("{}: `test {kind}` of {} for {}", unit.place, unit.func.name, isa.triple())
                            })?;
                        }
                    }
                }
            }
        }
        Ok(())
    }

    fn check_text(
        &mut self,
        command: &TestCommand<'_>,
        unit: &Unit<'_>,
        func: Function,
        isa: &OwnedTargetIsa,
    ) -> Result<()> {
        let has = |flag| command.options.contains(&TestOption::Flag(flag));
        if has("expect-fail") {
            // The passes may delete what Cranelift cannot compile, so it is the input that must fail.
            let outcome = panics::catch(|| Listing::compile(&unit.func, &**isa)).flatten();
            ensure!(outcome.is_err(), "it compiles, but was expected to fail");
            return Ok(());
        }
        let text = panics::catch(|| render(command.command, func, isa, has("precise-output"))).flatten()?;
        self.expectations.check(self.file, unit, &text, has("precise-output"))
    }

    fn without_passes(&mut self, kind: &str) -> Result<()> {
        let isa = &*self.file.isas[0];
        // As in clif-util, the verifier is told of a machine only if the file names exactly one.
        let machine =
            if self.file.header.has_target() && self.file.isas.len() == 1 { isa.into() } else { isa.flags().into() };
        for unit in self.file.units() {
            let outcome = match kind {
                "verifier" => verifier::check(unit, machine),
                "cat" => self.expectations.check(self.file, unit, &unit.func.to_string(), false),
                _ => panics::catch(|| CFGPrinter::new(&unit.func).to_string())
                    .and_then(|graph| self.expectations.check(self.file, unit, &graph, false)),
            };
            outcome.with_context(|| format!("{}: `test {kind}` of {}", unit.place, unit.func.name))?;
        }
        Ok(())
    }
}

fn fold_all(
    section: &Section<'_>,
    selection: &Selection,
    isa: &OwnedTargetIsa,
    matches: &mut Matches,
) -> Result<Vec<Function>> {
    let mut manager = selection.manager(std::slice::from_ref(isa), section)?.verify_each(true).everywhere(true);
    let inliner = selection.inliner(section);
    let mut functions = Vec::new();
    for unit in &section.units {
        let (func, report) = fold(&mut manager, inliner.as_ref(), unit, isa)?;
        matches.add(unit, &report);
        functions.push(func);
    }
    Ok(functions)
}

/// The text that a command's expectations are about.
fn render(kind: &str, func: Function, isa: &OwnedTargetIsa, precise: bool) -> Result<String> {
    match kind {
        "fold" => Ok(printer::clif(&func)),
        "optimize" => {
            let mut context = Context::for_function(func);
            context.optimize(&**isa, &mut ControlPlane::default())?;
            Ok(context.func.to_string())
        }
        _ => {
            let (Listing(vcode), context) = Listing::compile(&func, &**isa)?;
            let (Some(code), true) = (context.compiled_code(), precise) else { return Ok(vcode) };
            let disassembly = if link::is_pulley(&**isa) {
                pulley::disassemble(code.code_buffer())?
            } else {
                let disassembler = isa.to_capstone().map_err(|error| anyhow!("cannot disassemble: {error}"))?;
                code.disassemble(Some(&func.params), &disassembler)?
            };
            Ok(format!("VCode:\n{vcode}\nDisassembled:\n{disassembly}"))
        }
    }
}
