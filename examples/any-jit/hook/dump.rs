//! Writes a function as CLIF that the `clif-fold` command reads, whichever Cranelift it is from, and with its module's symbols.

use super::log;
use clif_fold::Report;
use cranelift_codegen::Context;
use cranelift_codegen::ir::{ExternalName, Function, GlobalValueData, UserFuncName};
use cranelift_codegen::isa::TargetIsa;
use cranelift_module::{DataId, FuncId, FuncOrDataId, ModuleDeclarations};
use std::fs::File;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};

/// The alias regions of Cranelift before 0.133, which are flags there and declarations later.
const OLD_REGIONS: [&str; 3] = ["heap", "table", "vmctx"];
const LONGEST_FILE_NAME: usize = 100;

pub(super) struct Dump<'a> {
    folder: PathBuf,
    file: String,
    name: String,
    isa: &'a dyn TargetIsa,
    declarations: &'a ModuleDeclarations,
}

impl<'a> Dump<'a> {
    /// `None` unless dumps are wanted.
    pub(super) fn of(id: FuncId, isa: &'a dyn TargetIsa, declarations: &'a ModuleDeclarations) -> Option<Self> {
        // Modules and processes may use one name, so each file also gets a number.
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        let folder = PathBuf::from(std::env::var_os("CLIF_FOLD_TRY_DUMP")?);
        let name = spelt(declarations, FuncOrDataId::Func(id));
        let file = loop {
            let file = format!("{:04}-{name:.LONGEST_FILE_NAME$}.clif", NEXT.fetch_add(1, Ordering::Relaxed));
            let claim = File::create_new(folder.join("before").join(&file));
            if !claim.is_err_and(|error| error.kind() == ErrorKind::AlreadyExists) {
                break file;
            }
        };
        Some(Self { folder, file, name, isa, declarations })
    }

    pub(super) fn write(&self, stage: &str, func: &Function, report: Option<&Report>) {
        let mut comments = Vec::new();
        if let Some(report) = report {
            comments.extend(report.regions().iter().map(ToString::to_string));
            comments.extend(report.remarks().iter().map(ToString::to_string));
        }
        let comments: String =
            comments.iter().flat_map(|text| text.lines()).map(|line| format!(";; {line}\n")).collect();
        let mut context = Context::for_function(func.clone());
        // Only the verifier can fail, and compiling will report that.
        _ = crate::clif_fold_legalize(&mut context, self.isa);
        self.use_symbols(&mut context.func);
        let path = self.folder.join(stage).join(&self.file);
        if let Err(error) = std::fs::write(&path, comments + &declare_regions(&context.func.to_string())) {
            log(&format!("error\tcannot write {}: {error}\n", path.display()));
        }
    }

    fn use_symbols(&self, func: &mut Function) {
        func.name = UserFuncName::testcase(&self.name);
        let numbers = func.params.user_named_funcs().clone();
        let rename = |name: &mut ExternalName| {
            let ExternalName::User(reference) = *name else { return };
            let id = match numbers[reference].namespace {
                0 => FuncOrDataId::Func(FuncId::from_u32(numbers[reference].index)),
                _ => FuncOrDataId::Data(DataId::from_u32(numbers[reference].index)),
            };
            *name = ExternalName::testcase(spelt(self.declarations, id));
        };
        func.dfg.ext_funcs.values_mut().for_each(|callee| rename(&mut callee.name));
        for global in func.global_values.values_mut() {
            if let GlobalValueData::Symbol { name, .. } = global {
                rename(name);
            }
        }
    }
}

/// A name in CLIF has only letters, digits and `_`. One that needs changing for that gets its number too, to stay unique.
fn spelt(declarations: &ModuleDeclarations, id: FuncOrDataId) -> String {
    let (symbol, number) = match id {
        FuncOrDataId::Func(id) => (declarations.get_function_decl(id).linkage_name(id), id.to_string()),
        FuncOrDataId::Data(id) => (declarations.get_data_decl(id).linkage_name(id), id.to_string()),
    };
    let name = symbol.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    if name == symbol && !name.is_empty() { name } else { format!("{name}_{number}") }
}

fn declare_regions(clif: &str) -> String {
    let (mut lines, mut is_used) = (Vec::new(), [false; OLD_REGIONS.len()]);
    for line in clif.lines() {
        let mut words: Vec<String> = line.split(' ').map(str::to_owned).collect();
        // Elsewhere, `vmctx` is a parameter's purpose or a global value.
        let opcode = words.iter().position(|word| {
            let opcode = word.split('.').next().unwrap_or_default();
            !opcode.starts_with('%') && (opcode.contains("load") || opcode.contains("store"))
        });
        for word in words.iter_mut().skip(opcode.unwrap_or(usize::MAX)) {
            if let Some(region) = OLD_REGIONS.iter().position(|name| name == word) {
                (*word, is_used[region]) = (format!("region{region}"), true);
            }
        }
        lines.push(words.join(" "));
    }
    if is_used.contains(&true) {
        let declarations = OLD_REGIONS.iter().enumerate().map(|(at, name)| format!("    region{at} = {at} \"{name}\""));
        lines.splice(1..1, declarations);
    }
    lines.join("\n") + "\n"
}
