//! Reading a file of CLIF. Every error begins with `file:line:`.

mod annotations;
mod mix_ups;
mod target;
#[path = "../../../clif_text.rs"]
mod text;

pub use annotations::{Data, END_OF_SECTION, is_annotation, is_run_line};
pub use target::{Header, TargetSpec};

use crate::panics;
use anyhow::{Context, Result, anyhow, bail};
use clif_fold::cranelift_codegen::ir::Function;
use clif_fold::cranelift_codegen::ir::entities::AnyEntity;
use clif_fold::cranelift_codegen::isa::OwnedTargetIsa;
use clif_fold::cranelift_codegen::verify_function;
use clif_fold::{Helpers, Hints, ReadOnlyData, UndefLanes};
use cranelift_reader::{Details, ParseOptions, TestCommand};
use std::io::Read;
use std::path::Path;

/// For commands that compile a file which need not be a filetest.
pub const LENIENT_SETTINGS: &str = "set opt_level=speed enable_multi_ret_implicit_sret enable_llvm_abi_extensions";
const SIZE_LIMIT: u64 = 128 << 20;

pub struct Source {
    pub name: String,
    /// As it was read, for rewriting.
    pub original: String,
    text: String,
    /// `text`, with a target that the parser knows in place of each that it would give up on.
    parsable: String,
}

pub struct File<'a> {
    pub header: Header,
    pub commands: Vec<TestCommand<'a>>,
    pub preamble: Vec<&'a str>,
    /// Never empty.
    pub isas: Vec<OwnedTargetIsa>,
    /// None is empty.
    pub sections: Vec<Section<'a>>,
}

/// Functions that share their read-only data, and can call one another. Most files are one section.
pub struct Section<'a> {
    pub data: Vec<Data>,
    /// What the annotations of the whole file say.
    pub helpers: Helpers,
    pub units: Vec<Unit<'a>>,
}

/// A function with what the file says about it.
pub struct Unit<'a> {
    pub func: Function,
    pub details: Details<'a>,
    pub hints: Hints,
    /// `file:line`.
    pub place: String,
}

impl Unit<'_> {
    fn read_hints(&self) -> Result<Hints, (AnyEntity, String)> {
        let undef = UndefLanes::from_comments(&self.func, &self.details.comments);
        let mut hints = Hints::new().undef(undef.map_err(|error| (error.entity(), error.to_string()))?);
        hints = hints.name(self.func.name.to_string().trim_start_matches('%'));
        if let Some(name) = self.func.name.get_user() {
            hints = hints.reference(name.clone());
        }
        for comment in &self.details.comments {
            for param in annotations::noalias(&self.func, comment.text).map_err(|cause| (comment.entity, cause))? {
                hints = hints.noalias(param);
            }
        }
        Ok(hints)
    }

    fn line_of(&self, entity: AnyEntity) -> usize {
        self.details.map.location(entity).unwrap_or(self.details.location).line_number
    }
}

impl<'a> File<'a> {
    pub fn helpers(&self) -> &Helpers {
        &self.sections[0].helpers
    }

    pub fn units(&self) -> impl Iterator<Item = &Unit<'a>> {
        self.sections.iter().flat_map(|section| &section.units)
    }
}

impl Section<'_> {
    pub fn read_only(&self) -> Vec<ReadOnlyData> {
        self.data.iter().map(Data::describe).collect()
    }
}

impl Source {
    /// `-` is standard input.
    pub fn read(path: &Path) -> Result<Self> {
        let is_stdin = path == Path::new("-");
        let name = if is_stdin { "<stdin>".to_owned() } else { path.display().to_string() };
        let mut bytes = Vec::new();
        let read = match is_stdin {
            true => std::io::stdin().take(SIZE_LIMIT + 1).read_to_end(&mut bytes),
            false => std::fs::File::open(path).and_then(|file| file.take(SIZE_LIMIT + 1).read_to_end(&mut bytes)),
        };
        if read.with_context(|| format!("{name}: cannot read"))? as u64 > SIZE_LIMIT {
            bail!("{name}:1: the file is larger than the limit of {} MiB", SIZE_LIMIT >> 20);
        }
        Self::new(name, &bytes)
    }

    pub fn new(name: String, bytes: &[u8]) -> Result<Self> {
        let original = String::from_utf8_lossy(bytes).into_owned();
        let text = text::prepare(&original).map_err(|(line, cause)| anyhow!("{name}:{line}: {cause}"))?;
        Ok(Self { name, original, parsable: target::hide_unsupported(&text), text })
    }

    pub fn header(&self) -> Header {
        Header::new(&self.text, None)
    }

    /// Parses and verifies. `target` replaces the file's targets, and `defaults` come before its settings.
    pub fn parse(&self, target: Option<&TargetSpec>, defaults: &str) -> Result<File<'_>> {
        let file = self.parse_unverified(target, defaults)?;
        self.verify(&file)?;
        Ok(file)
    }

    pub fn verify(&self, file: &File<'_>) -> Result<()> {
        for unit in file.units() {
            for isa in &file.isas {
                let verdict = panics::catch(|| verify_function(&unit.func, &**isa))
                    .with_context(|| format!("{}: cannot verify {}", unit.place, unit.func.name))?;
                if let Some(error) = verdict.err().and_then(|errors| errors.0.into_iter().next()) {
                    let context = error.context.map(|inst| format!(", in `{inst}`")).unwrap_or_default();
                    bail!("{}:{}: {}{context}", self.name, unit.line_of(error.location), error.message);
                }
            }
        }
        Ok(())
    }

    pub fn parse_unverified(&self, target: Option<&TargetSpec>, defaults: &str) -> Result<File<'_>> {
        let Self { name, text, parsable, .. } = self;
        let options = ParseOptions { machine_code_cfg_info: true, ..ParseOptions::default() };
        let parsed = panics::catch(|| cranelift_reader::parse_test(parsable, options))
            .with_context(|| format!("{name}:1: cannot parse"))?;
        let parsed = parsed.map_err(|error| {
            let line = error.location.line_number.clamp(1, text.lines().count().max(1));
            anyhow!("{name}:{line}: {}", mix_ups::explain(text, line, &error.message))
        })?;
        if parsed.functions.is_empty() {
            bail!("{name}:{}: the file has no function; it may be truncated", text.lines().count().max(1));
        }
        let header = Header::new(text, target);
        let isas = header.isas(defaults).with_context(|| format!("{name}:1"))?;
        let data = annotations::read_only(text).map_err(|(line, cause)| anyhow!("{name}:{line}: {cause}"))?;
        let helpers = Helpers::from_annotations(text, name)?;
        let mut functions = parsed.functions.into_iter().peekable();
        let mut sections = Vec::new();
        for (data, end) in data {
            let mut units = Vec::new();
            while let Some((func, details)) = functions.next_if(|(_, details)| details.location.line_number < end) {
                let place = format!("{name}:{}", details.location.line_number);
                let mut unit = Unit { func, details, hints: Hints::new(), place };
                unit.hints =
                    unit.read_hints().map_err(|(entity, cause)| anyhow!("{name}:{}: {cause}", unit.line_of(entity)))?;
                units.push(unit);
            }
            if !units.is_empty() {
                sections.push(Section { data, helpers: helpers.clone(), units });
            }
        }
        let preamble = parsed.preamble_comments.iter().map(|comment| comment.text).collect();
        Ok(File { header, commands: parsed.commands, preamble, isas, sections })
    }
}
