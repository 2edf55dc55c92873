//! Chooses the program to build, as `cargo run`, `cargo bench` or `cargo test` would.

use crate::arguments::Arguments;
use anyhow::{Context, Result, bail, ensure};
use cargo_metadata::{CrateType, Metadata, Package, Target, TargetKind};
use std::path::Path;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Binary,
    Example,
    Benchmark,
    /// A benchmark that runs for a fixed time, and writes its results to files.
    Criterion,
    Test,
}

impl Kind {
    pub fn flag(self) -> &'static str {
        match self {
            Self::Binary => "--bin",
            Self::Example => "--example",
            Self::Benchmark | Self::Criterion => "--bench",
            Self::Test => "--test",
        }
    }
}

pub struct Program {
    pub kind: Kind,
    pub package: Package,
    pub target: Target,
}

const KINDS: [(Kind, TargetKind); 4] = [
    (Kind::Binary, TargetKind::Bin),
    (Kind::Example, TargetKind::Example),
    (Kind::Benchmark, TargetKind::Bench),
    (Kind::Test, TargetKind::Test),
];

fn targets<'a>(packages: &[&'a Package], kind: &TargetKind) -> Vec<(&'a Package, &'a Target)> {
    let all = packages.iter().flat_map(|&package| package.targets.iter().map(move |target| (package, target)));
    all.filter(|(_, target)| target.kind.contains(kind)).collect()
}

fn is_named(package: &Package, name: &str) -> bool {
    package.name == name || format!("{}@{}", package.name, package.version) == name
}

/// What the user could ask for.
fn choices(packages: &[&Package]) -> String {
    const MOST_NAMED: usize = 12;
    let mut text = String::new();
    for (kind, target_kind) in &KINDS {
        let names = Vec::from_iter(targets(packages, target_kind).iter().map(|(_, target)| target.name.as_str()));
        if !names.is_empty() {
            let more = if names.len() > MOST_NAMED { ", ..." } else { "" };
            text += &format!("\n  {} {}{more}", kind.flag(), names[..names.len().min(MOST_NAMED)].join(", "));
        }
    }
    text
}

impl Program {
    /// `workspace` has the members, and `manifest` is the one that the user named.
    pub fn choose(workspace: &Metadata, manifest: &Path, arguments: &Arguments) -> Result<Self> {
        let members = workspace.workspace_packages();
        let nearest = match &arguments.package {
            Some(name) => vec![*members.iter().find(|member| is_named(member, name)).with_context(|| {
                let names = Vec::from_iter(members.iter().map(|member| member.name.as_str()));
                format!("the workspace has no package `{name}`, but has {}", names.join(", "))
            })?],
            None => match members.iter().find(|member| member.manifest_path == manifest) {
                Some(&own) => vec![own],
                None => workspace.workspace_default_packages(),
            },
        };
        let all = if arguments.package.is_some() { &nearest } else { &members };
        let names = [&arguments.bin, &arguments.example, &arguments.bench, &arguments.test];
        let asked = names.iter().position(|name| name.is_some()).unwrap_or_default();
        let ((kind, target_kind), name) = (&KINDS[asked], names[asked]);

        let find = |packages: &[&'_ Package]| {
            let mut found = targets(packages, target_kind);
            let is_default =
                |(package, target): &(&Package, &Target)| package.default_run.as_ref() == Some(&target.name);
            match name {
                Some(name) => found.retain(|(_, target)| target.name == *name),
                None if found.iter().any(is_default) => found.retain(is_default),
                None => {}
            }
            Vec::from_iter(found.into_iter().map(|(package, target)| (package.clone(), target.clone())))
        };
        let mut found = find(&nearest);
        if found.is_empty() {
            found = find(all);
        }
        match (found.len(), name) {
            (1, _) => {}
            (0, Some(name)) => bail!("the project has no `{} {name}`; choose one of{}", kind.flag(), choices(all)),
            (0, None) if choices(all).is_empty() => bail!("the project has nothing to run"),
            (0, None) => bail!("the project has no binary; choose one of{}", choices(all)),
            (_, Some(name)) => bail!("several packages have a `{} {name}`; choose one with --package", kind.flag()),
            (_, None) => bail!("the project has several binaries; choose one of{}", choices(all)),
        }
        let (package, target) = found.remove(0);
        ensure!(target.crate_types.contains(&CrateType::Bin), "`{} {}` is a library", kind.flag(), target.name);
        Ok(Self { kind: *kind, package, target })
    }

    /// A benchmark may reach Criterion through any module or crate, so only its executable can tell.
    pub fn recognise_criterion(&mut self, executable: &Path) -> Result<()> {
        const SIGN: &[u8] = b"CRITERION_HOME";
        if self.kind == Kind::Benchmark && std::fs::read(executable)?.windows(SIGN.len()).any(|bytes| bytes == SIGN) {
            self.kind = Kind::Criterion;
        }
        Ok(())
    }
}
