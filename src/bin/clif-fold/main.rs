//! The `clif-fold` command.

mod compile;
mod filetest;
mod hot_loop;
mod input;
mod listing;
mod opt;
mod output;
mod panics;
mod printer;
mod selection;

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
}

fn main() -> ExitCode {
    env_logger::init();
    panics::install_hook();
    let outcome = match Arguments::parse().command {
        Command::Opt(options) => opt::run(&options),
        Command::Compile(options) => compile::run(&options),
        Command::Test(options) => filetest::run(&options),
    };
    if let Err(error) = outcome {
        output::note(format_args!("{error:#}"));
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
