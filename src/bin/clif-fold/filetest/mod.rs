//! `clif-fold test`.

mod emulate;
mod execute;
mod expect;
mod interpret;
mod link;
mod traps;

use crate::input::{File, Source};
use crate::listing::Listing;
use crate::selection::{Selection, fold};
use crate::{output, panics};
use anyhow::{Context as _, Result, anyhow, bail};
use clif_fold::cranelift_codegen::Context;
use clif_fold::cranelift_codegen::control::ControlPlane;
use clif_fold::cranelift_codegen::ir::Function;
use clif_fold::cranelift_codegen::isa::OwnedTargetIsa;
use cranelift_reader::{TestCommand, TestOption};
use expect::Expectations;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// clif-util's commands that have nothing to do with the passes.
const FOREIGN_COMMANDS: [&str; 8] =
    ["alias-analysis", "cat", "domtree", "inline", "print-cfg", "safepoint", "unwind", "verifier"];

#[derive(clap::Args)]
pub struct Options {
    /// Files, and folders to search for `.clif` files. CRANELIFT_TEST_BLESS=1 rewrites precise outputs
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    selection: Selection,
    /// Also run aarch64 and s390x code, with Debian's cross compilers and qemu-user
    #[arg(long)]
    emulate: bool,
    /// Name each file as it starts
    #[arg(short, long)]
    verbose: bool,
}

#[derive(Default)]
pub struct Tally {
    runs: usize,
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
            TestOption::Flag("relaxed-nans") => selection.relaxed_nans = true,
            TestOption::Flag(names) | TestOption::Value("passes", names) if command.command == "fold" => {
                selection.passes.extend(Some(names.parse()?).filter(|_| given.passes.is_empty()));
            }
            _ => bail!("`test {}` has no option `{option}`", command.command),
        }
    }
    Ok(selection)
}

fn test_file(path: &Path, options: &Options, tally: &mut Tally) -> Result<()> {
    let source = Source::read(path)?;
    let file = source.parse(None, "")?;
    let at_header = || format!("{}:1", source.name);
    if file.commands.is_empty() {
        bail!("{}: a filetest needs a `test` line", at_header());
    }
    let selections = file.commands.iter().map(|command| match FOREIGN_COMMANDS.contains(&command.command) {
        true => Ok(Selection::default()),
        false => selection_of(command, &options.selection).with_context(at_header),
    });
    let selections = selections.collect::<Result<Vec<_>>>()?;
    let mut expectations = Expectations::default();
    for (command, selection) in file.commands.iter().zip(&selections) {
        // What is executed is what `test fold` checked.
        let mut folds = file.commands.iter().zip(&selections).filter(|(command, _)| command.command == "fold");
        let executed = folds.next().map_or(selection, |(_, selection)| selection);
        let precise = command.options.contains(&TestOption::Flag("precise-output"));
        for isa in &file.isas {
            match command.command {
                "run" => execute::run(&file, fold_all(&file, executed, isa)?, isa, options.emulate, tally)?,
                "interpret" => interpret::run(&file, &fold_all(&file, executed, isa)?, tally)?,
                kind @ ("fold" | "optimize" | "compile") => {
                    for (unit, func) in file.units.iter().zip(fold_all(&file, selection, isa)?) {
                        let about =
                            || format!("{}: `test {kind}` of {} for {}", unit.place, unit.func.name, isa.triple());
                        let text = panics::catch(|| render(kind, func, isa, precise)).flatten().with_context(about)?;
                        expectations.check(&file, unit, &text, precise).with_context(about)?;
                    }
                }
                kind if FOREIGN_COMMANDS.contains(&kind) => {
                    tally.skip(file.units.len(), format!("`test {kind}` is clif-util's alone"))
                }
                kind => bail!(
                    "{}: unknown test command `{kind}`; use fold, optimize, compile, run or interpret",
                    at_header()
                ),
            }
        }
    }
    expectations.bless(path, &source)
}

fn fold_all(file: &File<'_>, selection: &Selection, isa: &OwnedTargetIsa) -> Result<Vec<Function>> {
    let mut manager = selection.manager(std::slice::from_ref(isa), &file.read_only()).verify_each(true);
    file.units.iter().map(|unit| Ok(fold(&mut manager, unit, isa)?.0)).collect()
}

/// The text that a command's expectations are about.
fn render(kind: &str, func: Function, isa: &OwnedTargetIsa, precise: bool) -> Result<String> {
    match kind {
        "fold" => Ok(output::clif(&func)),
        "optimize" => {
            let mut context = Context::for_function(func);
            context.optimize(&**isa, &mut ControlPlane::default())?;
            Ok(context.func.to_string())
        }
        _ => {
            let (Listing(vcode), context) = Listing::compile(&func, &**isa)?;
            let Some(code) = context.compiled_code().filter(|_| precise) else { return Ok(vcode) };
            let disassembler = isa.to_capstone().map_err(|error| anyhow!("cannot disassemble: {error}"))?;
            Ok(format!("VCode:\n{vcode}\nDisassembled:\n{}", code.disassemble(Some(&func.params), &disassembler)?))
        }
    }
}
