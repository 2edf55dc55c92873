//! The `clif-fold` command.

#[path = "../../call_table.rs"]
mod call_table;
mod compile;
mod explain;
mod filetest;
mod hot_loop;
mod input;
mod listing;
mod lowered_counts;
mod opt;
mod output;
mod panics;
mod printer;
mod profile;
mod selection;
#[path = "../../whole_file.rs"]
mod whole_file;

use clap::{Parser, Subcommand};
use std::process::ExitCode;

/// Mid-end passes for Cranelift IR.
///
/// Exits with 1 when an input or a test fails, and with 2 for bad usage. RUST_LOG=clif_fold=debug shows what
/// the passes refuse.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the passes and print the CLIF
    Opt(opt::Options),
    /// Show the machine code without and with the passes
    Compile(compile::Options),
    /// Run filetests in clif-util's syntax, with the passes applied
    Test(filetest::Options),
    /// Execute run and print lines with counters, and write a profile for `--profile`
    Profile(profile::Options),
}

fn main() -> ExitCode {
    env_logger::init();
    panics::install_hook();
    if let Err(error) = run(Arguments::parse().command) {
        output::note(format_args!("{error:#}"));
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Opt(mut options) => options.selection.read_files().and_then(|()| opt::run(&options)),
        Command::Compile(mut options) => options.selection.read_files().and_then(|()| compile::run(&options)),
        Command::Test(mut options) => options.selection.read_files().and_then(|()| filetest::run(&options)),
        Command::Profile(options) => profile::run(&options),
    }
}
