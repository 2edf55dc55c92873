//! Each file of `filetests/` as a test of its own.

mod support;

use clif_fold::{Pass, PassManager};
use libtest_mimic::{Arguments, Failed, Trial};
use std::path::Path;
use std::process::Command;

fn run(path: &Path, options: &[&str]) -> Result<(), Failed> {
    let output = Command::new(env!("CARGO_BIN_EXE_clif-fold")).arg("test").args(options).arg(path).output()?;
    output
        .status
        .success()
        .then_some(())
        .ok_or_else(|| format!("{}: {}", output.status, String::from_utf8_lossy(&output.stderr)).into())
}

fn constants_are_complete(path: &Path) -> Result<(), Failed> {
    for target in [support::AVX2, support::SSE2, support::AARCH64] {
        let mut constants = PassManager::new(&*support::isa("", target)).only([Pass::Constants]);
        for mut func in support::parse(&std::fs::read_to_string(path)?) {
            constants.run(&mut func);
            let second = constants.run(&mut func);
            // It removes each cast of the safeguard's, which is then put back.
            let is_new = |(rule, count)| count > 0 && !["identity", "keep-apart"].contains(&rule);
            let has_casts = second.rules().any(|(rule, count)| rule == "keep-apart" && count > 0);
            if second.rules().any(is_new) || second.changed() && !has_casts {
                return Err(format!("a second run of `constants` changes {} on {target}", func.name).into());
            }
        }
    }
    Ok(())
}

fn main() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("filetests");
    let mut trials = Vec::new();
    for path in support::clif_files(&root) {
        let name = path.strip_prefix(&root).unwrap().display().to_string();
        trials.push(Trial::test(name, move || run(&path, &[]).and_then(|()| constants_are_complete(&path))));
    }
    // It needs the cross compilers and qemu-user.
    trials.push(Trial::test("emulated_run_lines", move || run(&root, &["--emulate"])).with_ignored_flag(true));
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}
