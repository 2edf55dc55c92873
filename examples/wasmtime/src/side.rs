//! One compilation of the module, and its runs.

use crate::session::{self, Settings, Totals};
use anyhow::{Context, Result, bail, ensure};
use clif_fold::Profiler;
use std::collections::HashMap;
use std::fmt;
use std::time::Instant;
use wasmtime::{Config, Engine, Inlining, Linker, Module, ProfilingStrategy, Store, Trap, Val, ValType};
use wasmtime_wasi::p2::pipe::MemoryOutputPipe;
use wasmtime_wasi::{I32Exit, WasiCtxBuilder, p1};

const OUTPUT_LIMIT: usize = 256 << 20;

pub enum Job<'a> {
    Export(&'a str, &'a [String]),
    Command(&'a [String]),
}

/// Everything that a run shows.
#[derive(PartialEq, Default)]
pub struct Outcome {
    ending: String,
    /// Standard output and standard error.
    output: [Vec<u8>; 2],
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.output[0].len() + self.output[1].len() {
            0 => f.write_str(&self.ending),
            bytes => write!(f, "{}, {bytes} B output", self.ending),
        }
    }
}

pub struct Side {
    module: Module,
    pub totals: Totals,
    /// One for each round so far.
    pub compile_seconds: Vec<f64>,
    pub run_seconds: Vec<f64>,
    /// The latest.
    pub result: Outcome,
}

impl Side {
    pub fn compile(bytes: &[u8], settings: Settings, perfmap: bool) -> Result<Self> {
        let profiler = if perfmap { ProfilingStrategy::PerfMap } else { ProfilingStrategy::None };
        let inlining = if settings.inline { Inlining::Yes } else { Inlining::No };
        let mut config = Config::new();
        config.cranelift_debug_verifier(settings.verify).compiler_inlining(inlining).profiler(profiler);
        let engine = Engine::new(&config)?;
        let start = Instant::now();
        let (module, totals) = session::with(settings, || Module::new(&engine, bytes));
        let compile_seconds = vec![start.elapsed().as_secs_f64()];
        ensure!(totals.errors.is_empty(), "{}", totals.errors.join("\n"));
        Ok(Self { module: module?, totals, compile_seconds, run_seconds: Vec::new(), result: Outcome::default() })
    }

    /// Tells the profiler where each function is, so that it can name the targets of indirect calls.
    pub fn name_functions(&self, profiler: &Profiler) {
        // A symbol is `wasm[0]::function[12]`, and then perhaps a name.
        let number = |symbol: &str| symbol.split_once("::function[")?.1.split_once(']')?.0.parse::<u32>().ok();
        let symbols: HashMap<u32, &String> =
            self.totals.symbols.iter().filter_map(|symbol| Some((number(symbol)?, symbol))).collect();
        for function in self.module.functions() {
            if let Some(symbol) = symbols.get(&function.index.as_u32()) {
                profiler.name_address(self.module.text().as_ptr().addr() + function.offset, symbol);
            }
        }
    }

    /// The functions alone, without the padding to a page.
    pub fn code_size(&self) -> usize {
        self.module.functions().map(|function| function.len).sum()
    }

    /// Each run has a new instance, so that all do the same work.
    pub fn run(&mut self, job: &Job<'_>) -> Result<()> {
        let (export, words, command_words) = match *job {
            Job::Export(export, words) => (export, words, &[][..]),
            Job::Command(words) => ("_start", &[][..], words),
        };
        let pipes = [(); 2].map(|()| MemoryOutputPipe::new(OUTPUT_LIMIT));
        let wasi = WasiCtxBuilder::new()
            .arg("module")
            .args(command_words)
            .stdout(pipes[0].clone())
            .stderr(pipes[1].clone())
            .build_p1();
        let mut store = Store::new(self.module.engine(), wasi);
        let mut linker = Linker::new(self.module.engine());
        p1::add_to_linker_sync(&mut linker, |wasi| wasi)?;
        linker.define_unknown_imports_as_traps(&self.module)?;
        let instance = linker.instantiate(&mut store, &self.module)?;
        if let Some(initialize) = instance.get_func(&mut store, "_initialize") {
            initialize.call(&mut store, &[], &mut [])?;
        }

        let functions = || {
            self.module
                .exports()
                .filter(|export| export.ty().func().is_some())
                .map(|export| export.name())
                .collect::<Vec<_>>()
        };
        let function = instance.get_func(&mut store, export);
        let function = function
            .with_context(|| format!("no function `{export}`; the module exports: {}", functions().join(", ")))?;
        let ty = function.ty(&store);
        ensure!(
            ty.params().len() == words.len(),
            "`{export}` takes {} arguments, not {}",
            ty.params().len(),
            words.len()
        );
        let args = ty
            .params()
            .zip(words)
            .map(|(ty, word)| parse(&ty, word).with_context(|| format!("`{word}` is not an {ty}")));
        let args = args.collect::<Result<Vec<_>>>()?;
        let mut results = vec![Val::I32(0); ty.results().len()];

        let start = Instant::now();
        let ending = function.call(&mut store, &args, &mut results);
        self.run_seconds.push(start.elapsed().as_secs_f64());
        let ending = match ending {
            Ok(()) if results.is_empty() => "returned".to_owned(),
            Ok(()) => results.iter().map(show).collect::<Vec<_>>().join(" "),
            Err(error) => match (error.downcast_ref::<I32Exit>(), error.downcast_ref::<Trap>()) {
                (Some(I32Exit(code)), _) => format!("exit {code}"),
                (_, Some(trap)) => trap.to_string(),
                _ => return Err(error.into()),
            },
        };
        self.result = Outcome { ending, output: pipes.map(|pipe| pipe.contents().to_vec()) };
        Ok(())
    }
}

fn parse(ty: &ValType, word: &str) -> Result<Val> {
    Ok(match ty {
        ValType::I32 => Val::I32(word.parse().or_else(|_| word.parse().map(u32::cast_signed))?),
        ValType::I64 => Val::I64(word.parse().or_else(|_| word.parse().map(u64::cast_signed))?),
        ValType::F32 => word.parse::<f32>()?.into(),
        ValType::F64 => word.parse::<f64>()?.into(),
        _ => bail!("only numbers can be given on the command line"),
    })
}

/// Floats print exactly. All NaNs print alike, since WebAssembly leaves their bits open.
fn show(value: &Val) -> String {
    match *value {
        Val::I32(value) => value.to_string(),
        Val::I64(value) => value.to_string(),
        Val::F32(bits) => format!("{:?}", f32::from_bits(bits)),
        Val::F64(bits) => format!("{:?}", f64::from_bits(bits)),
        Val::V128(value) => format!("{:#034x}", value.as_u128()),
        _ => "a reference".to_owned(),
    }
}
