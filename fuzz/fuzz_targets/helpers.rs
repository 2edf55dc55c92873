//! The helpers file's parser, and the passes on whatever it accepts. Seed it with `tests/helpers/`.
#![no_main]

use clif_fold::cranelift_codegen::settings;
use clif_fold::{Helpers, PassManager};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(helpers) = text.parse::<Helpers>() else { return };
    let isa = cranelift_native::builder().unwrap().finish(settings::Flags::new(settings::builder())).unwrap();
    let mut passes = PassManager::new(&*isa).verify_each(true).explain(true);
    let Ok(()) = passes.use_helpers(helpers) else { return };
    for mut func in cranelift_reader::parse_functions(include_str!("../../tests/helpers/caller.clif")).unwrap() {
        assert_eq!(passes.run(&mut func).fault(), None);
    }
});
