//! Cranelift's own run tests, which are not part of this project. Point CLIF_RUNTESTS at the folder
//! `cranelift/filetests/filetests/runtests` of a Wasmtime 48 checkout, and pass `--ignored`.

mod support;

use clif_fold::PassManager;
use cranelift_reader::{Comparison, RunCommand, parse_run_command, parse_test};
use std::path::PathBuf;
use std::process::Command;
use support::constants::{bits, returned_constants, with_constant_arguments};

fn folder() -> PathBuf {
    std::env::var_os("CLIF_RUNTESTS").expect("CLIF_RUNTESTS is not set").into()
}

#[test]
#[ignore = "needs CLIF_RUNTESTS"]
fn run_tests_pass_with_the_passes() {
    assert!(Command::new(env!("CARGO_BIN_EXE_clif-fold")).arg("test").arg(folder()).status().unwrap().success());
}

/// These answers were written by others, which makes them a check on our reading of CLIF.
#[test]
#[ignore = "needs CLIF_RUNTESTS"]
fn run_lines_fold_to_their_expected_values() {
    let mut passes = PassManager::new(&*support::isa("", support::AARCH64)).everywhere(true);
    let (mut lines, mut folded) = (0, 0);
    for path in support::clif_files(&folder()) {
        let text = std::fs::read_to_string(&path).unwrap();
        for (func, details) in parse_test(&text, Default::default()).unwrap().functions {
            for comment in details.comments {
                let Ok(Some(RunCommand::Run(call, comparison, expected))) =
                    parse_run_command(comment.text, &func.signature)
                else {
                    continue;
                };
                lines += 1;
                let Some(mut func) = with_constant_arguments(&func, &call.args) else { continue };
                passes.run(&mut func);
                let Some(actual) = returned_constants(&func) else { continue };
                folded += 1;
                let is_equal = actual == expected.iter().map(bits).collect::<Vec<_>>();
                assert_eq!(
                    is_equal,
                    comparison == Comparison::Equals,
                    "{}: {} gives {actual:x?}",
                    path.display(),
                    comment.text
                );
            }
        }
    }
    println!("{folded} of {lines} run lines folded");
    assert!(2 * folded > lines);
}
