//! The profile's parser, and the passes on whatever it accepts. Seed it with `tests/profiles/`.
#![no_main]

use clif_fold::cranelift_codegen::settings;
use clif_fold::{PassManager, Profile};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(profile) = text.parse::<Profile>() else { return };
    assert_eq!(profile.to_string().parse().as_ref(), Ok(&profile));
    let isa = cranelift_native::builder().unwrap().finish(settings::Flags::new(settings::builder())).unwrap();
    let mut passes = PassManager::new(&*isa).verify_each(true).explain(true);
    passes.use_profile(profile);
    for mut func in cranelift_reader::parse_functions(include_str!("../../tests/profiles/mixed.clif")).unwrap() {
        assert_eq!(passes.run(&mut func).fault(), None);
    }
});
