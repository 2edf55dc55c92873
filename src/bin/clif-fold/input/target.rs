//! A file's `test`, `set` and `target` lines, and `--target`.

use crate::panics;
use anyhow::{Result, anyhow, bail};
use clif_fold::cranelift_codegen::isa::{self, OwnedTargetIsa};
use clif_fold::cranelift_codegen::settings;
use cranelift_reader::{IsaSpec, ParseOptions};
use std::str::FromStr;

/// Each of these x86-64 features comes with those before it on every real processor, but not in Cranelift.
const X64_FEATURE_LADDER: [&str; 7] =
    ["has_sse3", "has_ssse3", "has_sse41", "has_sse42", "has_avx", "has_avx2", "has_avx512f"];

/// What follows `target` on a target line.
#[derive(Clone)]
pub struct TargetSpec(String);

impl TargetSpec {
    pub fn native() -> Result<Self> {
        let builder =
            cranelift_native::builder().map_err(|cause| anyhow!("Cranelift does not support this host: {cause}"))?;
        let isa = builder.finish(settings::Flags::new(settings::builder()))?;
        let features = isa.isa_flags().into_iter().filter(|flag| flag.as_bool() == Some(true)).map(|flag| flag.name);
        Ok(Self(features.fold(isa.triple().to_string(), |line, feature| line + " " + feature)))
    }
}

impl FromStr for TargetSpec {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut words: Vec<&str> = text.split_whitespace().collect();
        if words == ["native"] {
            return Self::native();
        }
        let names = |feature: &str| words.iter().any(|word| word.split('=').next() == Some(feature));
        let asked = |feature: &&str| {
            words.iter().any(|word| {
                word == feature || feature.ends_with("512f") && word.starts_with("has_avx512") && !word.contains('=')
            })
        };
        let implied = &X64_FEATURE_LADDER[..X64_FEATURE_LADDER.iter().rposition(asked).map_or(0, |top| top + 1)];
        let missing: Vec<&str> = implied.iter().copied().filter(|feature| !names(feature)).collect();
        words.extend(missing);
        let spec = Self(words.join(" "));
        build(&format!("target {}\n", spec.0)).map_err(|cause| {
            anyhow!("{cause}; write `native`, or a triple and features such as 'x86_64 has_avx2' or 'aarch64'")
        })?;
        Ok(spec)
    }
}

pub struct Header {
    pub lines: Vec<String>,
}

fn keyword(line: &str) -> &str {
    line.split_whitespace().next().unwrap_or("")
}

/// Whether this is a `target` line for an architecture that Cranelift has no back end for, such as i686.
fn is_unsupported(line: &str) -> bool {
    let triple = line.split([' ', ';']).filter(|word| !word.is_empty()).nth(1).and_then(|word| word.parse().ok());
    keyword(line) == "target" && triple.is_some_and(|triple| isa::lookup(triple).is_err())
}

pub fn hide_unsupported(text: &str) -> String {
    text.lines().flat_map(|line| [if is_unsupported(line) { "target x86_64" } else { line }, "\n"]).collect()
}

impl Header {
    pub fn new(text: &str, target: Option<&TargetSpec>) -> Self {
        let code = text.lines().map(|line| line.split(';').next().unwrap_or("").trim()).filter(|line| !line.is_empty());
        let mut lines: Vec<String> = code
            .take_while(|line| matches!(keyword(line), "test" | "set" | "target" | "feature"))
            .map(str::to_owned)
            .collect();
        if let Some(TargetSpec(spec)) = target {
            lines.retain(|line| keyword(line) != "target");
            let position = lines.iter().position(|line| keyword(line) == "feature").unwrap_or(lines.len());
            lines.insert(position, format!("target {spec}"));
        }
        Self { lines }
    }

    pub fn has_target(&self) -> bool {
        self.lines.iter().any(|line| keyword(line) == "target")
    }

    pub fn unsupported_targets(&self) -> impl Iterator<Item = &String> {
        self.lines.iter().filter(|line| is_unsupported(line))
    }

    pub fn has_only_unsupported_targets(&self) -> bool {
        self.has_target() && self.lines.iter().all(|line| keyword(line) != "target" || is_unsupported(line))
    }

    /// One for each supported target line, or the host's.
    pub fn isas(&self, defaults: &str) -> Result<Vec<OwnedTargetIsa>> {
        // A `set` line applies to the targets after it, and the parser refuses one that has none.
        let last_target = self.lines.iter().rposition(|line| keyword(line) == "target" && !is_unsupported(line));
        let mut text = format!("{defaults}\n");
        for line in &self.lines[..last_target.map_or(self.lines.len(), |last| last + 1)] {
            if keyword(line) == "set" || keyword(line) == "target" && !(last_target.is_some() && is_unsupported(line)) {
                text += &format!("{line}\n");
            }
        }
        if !self.has_target() {
            text += &format!("target {}\n", TargetSpec::native()?.0);
        }
        build(&text)
    }
}

fn build(lines: &str) -> Result<Vec<OwnedTargetIsa>> {
    let options = ParseOptions { machine_code_cfg_info: true, ..ParseOptions::default() };
    match panics::catch(|| cranelift_reader::parse_test(lines, options))?
        .map_err(|error| anyhow!(error.message))?
        .isa_spec
    {
        IsaSpec::Some(isas) if !isas.is_empty() => Ok(isas),
        _ => bail!("Cranelift has no back end for this target"),
    }
}
