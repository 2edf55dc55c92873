//! ISAs, spelled as in a filetest. Not every Cranelift has a reader to do this.

use cranelift_codegen::isa::{self, OwnedTargetIsa};
use cranelift_codegen::settings::{self, Configurable};

/// `settings` and `target` are spelled as on `set` and `target` lines.
pub fn isa(settings: &str, target: &str) -> OwnedTargetIsa {
    let mut flags = settings::builder();
    configure(&mut flags, "enable_llvm_abi_extensions enable_multi_ret_implicit_sret unwind_info=false");
    configure(&mut flags, settings);
    let (triple, features) = target.split_once(' ').unwrap_or((target, ""));
    let mut builder = isa::lookup_by_name(triple).unwrap_or_else(|error| panic!("{triple}: {error}"));
    configure(&mut builder, features);
    builder.finish(settings::Flags::new(flags)).unwrap()
}

fn configure(builder: &mut impl Configurable, words: &str) {
    for word in words.split_whitespace() {
        match word.split_once('=') {
            Some((name, value)) => builder.set(name, value).unwrap(),
            None => builder.enable(word).unwrap(),
        }
    }
}
