//! The command line's reading of text, and the passes on whatever verifies. Seed it with `filetests/`.
#![no_main]
#![allow(dead_code, unused_imports, reason = "the command uses more of these modules")]

#[path = "../../src/bin/clif-fold/input/mod.rs"]
mod input;
#[path = "../../src/bin/clif-fold/panics.rs"]
mod panics;

use clif_fold::PassManager;

libfuzzer_sys::fuzz_target!(init: panics::install_hook(), |bytes: &[u8]| {
    let Ok(source) = input::Source::new("fuzz".to_owned(), bytes) else { return };
    let Ok(file) = source.parse(None, "") else { return };
    let mut passes = PassManager::new(&*file.isas[0]).everywhere(true).verify_each(true).explain(true);
    file.sections.iter().flat_map(input::Section::read_only).for_each(|data| passes.add_read_only(data));
    for mut unit in file.sections.into_iter().flat_map(|section| section.units) {
        assert_eq!(passes.run_with(&mut unit.func, &unit.hints).fault(), None);
    }
});
