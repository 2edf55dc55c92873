//! Runs generated programs for another architecture, in one executable under qemu-user.

use super::differential::{INPUTS, Machine, Pair, input};
use super::generator::{Recipe, callees, data};
use super::listing::Listing;
use super::{link, panics};
use anyhow::{Context, Result, bail, ensure};
use cranelift_module::{DataDescription, Linkage, Module, default_libcall_names};
use cranelift_object::{ObjectBuilder, ObjectModule};
use std::ops::Range;
use std::process::Command;

/// How many of the programs compiled, and so were compared.
pub fn check(architecture: &str, recipe: fn(u64) -> Recipe, seeds: Range<u64>) -> Result<usize> {
    panics::install_hook();
    let mut machine = Machine::new(&format!("{architecture}-unknown-linux-gnu"));
    // Canonical NaNs leave no freedom, so every bit must agree.
    let setting = (usize::from(!seeds.start.is_multiple_of(3)), 1);
    let isa = machine.isas[setting.0][setting.1].clone();
    let (mut functions, mut kept) = (callees(), Vec::new());
    let first = functions.len();
    for seed in seeds {
        let Pair { before, after, .. } =
            Pair::new(&recipe(seed), &mut machine, setting).with_context(|| format!("seed {seed}"))?;
        if panics::catch(|| Listing::compile(&before, &*isa)).flatten().is_ok() {
            functions.extend([before, after]);
            kept.push(seed);
        }
    }
    let mut module = ObjectModule::new(ObjectBuilder::new(isa, "generated", default_libcall_names())?);
    let ids = link::define_all(&mut module, functions.clone(), data(), |_| {})?;

    // The driver's two tables: the pairs of functions, ended by a null, and the input buffers.
    let (mut programs, mut inputs) = (DataDescription::new(), DataDescription::new());
    programs.define(vec![0; 8 * ids.len()].into());
    for (index, &id) in (0..).zip(&ids[first..]) {
        let func = module.declare_func_in_data(id, &mut programs);
        programs.write_function_addr(8 * index, func);
    }
    inputs.define((0..INPUTS).flat_map(|seed| input(seed).0.0).collect());
    for (name, mut data) in [("programs", programs), ("inputs", inputs)] {
        data.set_align(16);
        let id = module.declare_data(name, Linkage::Export, true, false)?;
        module.define_data(id, &data)?;
    }

    let folder = tempfile::tempdir()?;
    std::fs::write(folder.path().join("programs.o"), module.finish().emit()?)?;
    std::fs::write(folder.path().join("driver.c"), include_str!("driver.c"))?;
    let run = |program: String, args: &[&str]| {
        let output = Command::new(&program)
            .args(args)
            .current_dir(&folder)
            .output()
            .with_context(|| format!("cannot start {program}"))?;
        ensure!(output.status.success(), "{program}: {}: {}", output.status, String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8(output.stdout)?)
    };
    let flags = [
        "-static",
        "-O1",
        "-Wall",
        "-Wextra",
        "-Werror",
        "-fanalyzer",
        "driver.c",
        "programs.o",
        "-lm",
        "-o",
        "driver",
    ];
    run(format!("{architecture}-linux-gnu-gcc"), &flags)?;
    let verdicts = run(format!("qemu-{architecture}"), &["driver"])?;
    ensure!(verdicts.len() == kept.len(), "the driver judged {} of {} programs", verdicts.len(), kept.len());
    if let Some(index) = verdicts.find('F') {
        bail!(
            "seed {} differs on {architecture}:\n{}\n{}",
            kept[index],
            functions[first + 2 * index],
            functions[first + 2 * index + 1]
        );
    }
    Ok(kept.len())
}
