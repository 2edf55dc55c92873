//! `test run`: calls the compiled functions with the arguments of their run lines.

use super::{Tally, emulate, link, pulley, traps};
use crate::input::{Data, Section, is_run_line};
use crate::{output, panics};
use anyhow::{Context as _, Result, anyhow, bail};
use clif_fold::cranelift_codegen::Context;
use clif_fold::cranelift_codegen::cursor::{Cursor, FuncCursor};
use clif_fold::cranelift_codegen::data_value::{DataValue, DisplayDataValues};
use clif_fold::cranelift_codegen::ir::{AbiParam, Endianness, Function, InstBuilder, MemFlagsData, Signature, Type};
use clif_fold::cranelift_codegen::isa::{OwnedTargetIsa, TargetIsa};
use clif_fold::cranelift_codegen::settings;
use clif_fold::{Profile, Profiler};
use cranelift_module::{FuncId, Module};
use cranelift_reader::RunCommand;
use target_lexicon::Triple;

/// Room for one argument or result.
#[derive(Clone, Copy, Default)]
#[repr(C, align(16))]
pub struct Slot(pub [u8; 16]);

pub struct RunLine {
    /// The index of the function that the line follows. As in clif-util, `test run` calls that one.
    pub callee: usize,
    /// The function that the line names, which `test interpret` calls. It is `default` in a bare `; run`.
    pub name: String,
    pub args: Vec<DataValue>,
    command: RunCommand,
    place: String,
}

impl RunLine {
    pub fn all(section: &Section<'_>) -> Result<Vec<Self>> {
        let mut lines = Vec::new();
        for (callee, unit) in section.units.iter().enumerate() {
            for comment in unit.details.comments.iter().filter(|comment| is_run_line(comment.text)) {
                let parsed = panics::catch(|| cranelift_reader::parse_run_command(comment.text, &unit.func.signature));
                let parsed = parsed.and_then(|parsed| parsed.map_err(|error| anyhow!(error.message)));
                if let Some(command) =
                    parsed.with_context(|| format!("{}: bad run line `{}`", unit.place, comment.text))?
                {
                    let (RunCommand::Print(call) | RunCommand::Run(call, ..)) = &command;
                    let (name, args) = (call.func.clone(), call.args.clone());
                    lines.push(Self { callee, name, args, command, place: unit.place.clone() });
                }
            }
        }
        Ok(lines)
    }

    pub fn judge(&self, results: Result<Vec<DataValue>>, runner: &str) -> Result<()> {
        let results = results.with_context(|| format!("{}: `{}` on {runner}", self.place, self.command))?;
        match &self.command {
            RunCommand::Print(call) => output::print(format_args!("{call} -> {}\n", DisplayDataValues(&results))),
            command => {
                command.run(|_, _| Ok(results)).map_err(|failure| anyhow!("{}: {failure}, on {runner}", self.place))
            }
        }
    }
}

/// A trampoline, and the slots that it takes arguments from and leaves results in.
pub type Call = (FuncId, Vec<Slot>);

pub fn run(
    section: &Section<'_>,
    functions: Vec<Function>,
    isa: &OwnedTargetIsa,
    may_emulate: bool,
    tally: &mut Tally,
) -> Result<()> {
    run_lines(section, &RunLine::all(section)?, functions, isa, may_emulate, &String::new, tally).map(drop)
}

/// Runs functions that `profiler` has instrumented for this host.
pub fn train(
    section: &Section<'_>,
    functions: Vec<Function>,
    isa: &OwnedTargetIsa,
    profiler: &Profiler,
    tally: &mut Tally,
) -> Result<Profile> {
    let lines = RunLine::all(section)?;
    // Such a section may name functions that exist only in its own JIT.
    if lines.is_empty() {
        return Ok(Profile::new());
    }
    Ok(run_lines(section, &lines, functions, isa, false, &|| profiler.profile().to_string(), tally)?.parse()?)
}

/// `last_words` is called after the lines, in the process that has run them. This returns what it said.
fn run_lines(
    section: &Section<'_>,
    lines: &[RunLine],
    functions: Vec<Function>,
    isa: &OwnedTargetIsa,
    may_emulate: bool,
    last_words: &dyn Fn() -> String,
    tally: &mut Tally,
) -> Result<String> {
    let architecture = isa.triple().architecture;
    let prepare = |module: &mut dyn Module| {
        let ids = link::define_all(module, functions, section.data.iter().filter_map(Data::symbol), |_| {})?;
        let mut trampolines = vec![None; ids.len()];
        let calls = lines.iter().map(|line| {
            let signature = &section.units[line.callee].func.signature;
            let id = match trampolines[line.callee] {
                Some(id) => id,
                None => trampoline(module, ids[line.callee], signature)?,
            };
            trampolines[line.callee] = Some(id);
            let mut slots = vec![Slot::default(); signature.params.len().max(signature.returns.len()).max(1)];
            for (slot, arg) in slots.iter_mut().zip(&line.args) {
                if is_little(&**isa, arg.ty()) {
                    arg.write_to_slice_le(&mut slot.0)
                } else {
                    arg.write_to_slice_be(&mut slot.0)
                }
            }
            Ok((id, slots))
        });
        calls.collect::<Result<Vec<Call>>>()
    };
    if link::is_pulley(&**isa) && link::imports_a_function(section.units.iter().map(|unit| &unit.func)) {
        tally.skip(lines.len(), "Pulley cannot call the C library".to_owned());
        return Ok(String::new());
    }
    let outcome = match missing_from_host(&**isa)? {
        None => panics::catch(|| natively(&**isa, prepare, last_words)),
        Some(_) if may_emulate && emulate::supports(&**isa) => {
            panics::catch(|| Ok((emulate::run(&**isa, prepare)?, String::new())))
        }
        Some(missing) => {
            tally.skip(lines.len(), format!("this host lacks {missing}"));
            return Ok(String::new());
        }
    };
    let (calls, said) =
        outcome.flatten().with_context(|| format!("{}: `test run` for {architecture}", section.units[0].place))?;
    let mut calls = calls.into_iter();
    for line in lines {
        let Some((_, slots)) = calls.next() else { bail!("{}: `{}` trapped", line.place, line.command) };
        let results = section.units[line.callee].func.signature.returns.iter().zip(slots).map(|(result, slot)| {
            let read = if is_little(&**isa, result.value_type) {
                DataValue::read_from_slice_le
            } else {
                DataValue::read_from_slice_be
            };
            read(&slot.0, result.value_type)
        });
        line.judge(Ok(results.collect()), &architecture.to_string())?;
        tally.runs += 1;
    }
    Ok(said)
}

/// Run lines give vectors as little-endian bytes on every target.
fn is_little(isa: &dyn TargetIsa, ty: Type) -> bool {
    ty.is_vector() || isa.endianness() == Endianness::Little
}

fn missing_from_host(isa: &dyn TargetIsa) -> Result<Option<String>> {
    if pulley::runs_here(isa) {
        return Ok(None);
    }
    if isa.triple().architecture != Triple::host().architecture {
        return Ok(Some(isa.triple().architecture.to_string()));
    }
    let host = cranelift_native::builder()
        .map_err(|cause| anyhow!(cause))?
        .finish(settings::Flags::new(settings::builder()))?;
    let (wanted, offered) = (isa.isa_flags(), host.isa_flags());
    let lacking = wanted
        .iter()
        .zip(&offered)
        .find(|(wanted, offered)| wanted.as_bool() == Some(true) && offered.as_bool() == Some(false));
    Ok(lacking.map(|(flag, _)| flag.name.to_owned()))
}

/// Returns the calls that came before any trap, and the last words.
fn natively(
    isa: &dyn TargetIsa,
    prepare: impl FnOnce(&mut dyn Module) -> Result<Vec<Call>>,
    last_words: &dyn Fn() -> String,
) -> Result<(Vec<Call>, String)> {
    let mut module = link::jit_module(link::for_host(isa)?);
    let mut calls = prepare(&mut module)?;
    module.finalize_definitions()?;
    let results = traps::until_trap(calls.len() + 1, |index| {
        let Some((trampoline, slots)) = calls.get_mut(index) else { return last_words().into_bytes() };
        let code = module.get_finalized_function(*trampoline);
        // SAFETY: a trampoline has this signature, and has a slot for each argument and result. What it calls is
        // the user's own code, which they asked to run.
        unsafe {
            if !link::is_pulley(isa) {
                std::mem::transmute::<*const u8, extern "C" fn(*mut Slot)>(code)(slots.as_mut_ptr());
            } else if pulley::call(code, &[slots.as_mut_ptr() as i64]).is_err() {
                std::process::abort();
            }
        }
        slots.iter().flat_map(|slot| slot.0).collect()
    })?;
    // SAFETY: every call has returned.
    unsafe { module.free_memory() };
    let said = String::from_utf8(results.get(calls.len()).cloned().unwrap_or_default())?;
    calls.truncate(results.len());
    for ((_, slots), bytes) in calls.iter_mut().zip(results) {
        *slots = bytes.as_chunks().0.iter().copied().map(Slot).collect();
    }
    Ok((calls, said))
}

fn trampoline(module: &mut dyn Module, callee: FuncId, signature: &Signature) -> Result<FuncId> {
    if let Some(wide) = signature.params.iter().chain(&signature.returns).find(|param| param.value_type.bytes() > 16) {
        bail!("a run line cannot pass {}", wide.value_type);
    }
    let (pointer, pins) = (module.isa().pointer_type(), module.isa().flags().enable_pinned_reg());
    let mut func = Function::new();
    func.signature = module.make_signature();
    func.signature.params.push(AbiParam::new(pointer));
    let callee = module.declare_func_in_func(callee, &mut func);
    let block = func.dfg.make_block();
    func.layout.append_block(block);
    let slots = func.dfg.append_block_param(block, pointer);
    let flags = |ty: Type| {
        if ty.is_vector() {
            MemFlagsData::trusted().with_endianness(Endianness::Little)
        } else {
            MemFlagsData::trusted()
        }
    };

    let mut at = FuncCursor::new(&mut func).at_bottom(block);
    // The callee may overwrite the pinned register, which our caller expects to be preserved.
    let pinned = pins.then(|| at.ins().get_pinned_reg(pointer));
    let types = signature.params.iter().map(|param| param.value_type);
    let args: Vec<_> = (0..).zip(types).map(|(index, ty)| at.ins().load(ty, flags(ty), slots, 16 * index)).collect();
    let call = at.ins().call(callee, &args);
    for (index, result) in (0..).zip(at.func.dfg.inst_results(call).to_vec()) {
        let ty = at.func.dfg.value_type(result);
        at.ins().store(flags(ty), result, slots, 16 * index);
    }
    pinned.map(|pinned| at.ins().set_pinned_reg(pinned));
    at.ins().return_(&[]);

    let id = module.declare_anonymous_function(&func.signature)?;
    module.define_function(id, &mut Context::for_function(func))?;
    Ok(id)
}
