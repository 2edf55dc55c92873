//! A function that may stand in for any call of a helper.

use super::matching::{Expected, has_same_types};
use crate::bodies::{Body, can_be_kept};
use crate::file_error::{FileError, Place};
use crate::host::{Inspect, version};
use crate::symbols::{Symbols, plain_name, symbols_named};
use cranelift_codegen::ir::entities::AnyEntity;
use cranelift_codegen::ir::{ExternalName, Function, InstructionData, LibCall, Opcode};
use cranelift_codegen::isa::TargetIsa;
use cranelift_codegen::settings::{self, Flags, FlagsOrIsa};
use cranelift_codegen::verifier::VerifierError;
use std::sync::OnceLock;

pub(crate) struct FastPath {
    pub symbol: String,
    pub place: Place,
    written: Function,
    /// Older Cranelifts need an ISA to legalise it for.
    body: OnceLock<Option<Body>>,
}

impl FastPath {
    pub(super) fn new(symbol: &str, written: Function, place: Place) -> Result<Self, FileError> {
        let this = Self { symbol: symbol.to_owned(), place, written, body: OnceLock::new() };
        let known = this.written.params.user_named_funcs();
        if symbols_named(&this.written).any(|name| matches!(*name, ExternalName::User(name) if !known.is_valid(name))) {
            return Err(this.place.error(format!("the fast path of %{symbol} has a name that stands for nothing")));
        }
        this.verify(&this.written, (&Flags::new(settings::builder())).into())?;
        if !can_be_kept(&this.written) || Symbols::default().has_second_return(&this.written) {
            return Err(this.cannot_be_inlined());
        }
        if symbol.parse::<LibCall>().is_ok() {
            return Err(this.place.error(format!("%{symbol} is Cranelift's own library call, and takes no fast path")));
        }
        let is_other = |expected: &Expected| !has_same_types(&expected.signature, &this.written.signature);
        if this.signatures().iter().any(|(named, expected)| *named == symbol && is_other(expected)) {
            return Err(this.place.error(format!("the fast path of %{symbol} calls it with another signature")));
        }
        Ok(this)
    }

    /// What it takes its helper for, and the other functions that it names.
    pub(super) fn signatures(&self) -> Vec<(&str, Expected)> {
        let func = &self.written;
        let mut all = vec![(self.symbol.as_str(), Expected { signature: func.signature.clone(), is_exact: false })];
        for inst in func.layout.blocks().flat_map(|block| func.layout.block_insts(block)) {
            if let Some(callee) = func.callee(inst).map(|callee| &func.dfg.ext_funcs[callee])
                && let Some(named) = plain_name(&callee.name)
            {
                let is_exact = named != self.symbol || !matches!(func.data(inst), InstructionData::Call { .. });
                all.push((named, Expected { signature: func.dfg.signatures[callee.signature].clone(), is_exact }));
            }
        }
        all
    }

    /// Must come before [`Self::body`].
    pub fn prepare(&self, isa: &dyn TargetIsa) -> Result<(), FileError> {
        self.verify(&self.written, isa.into())?;
        let body = self.body.get_or_init(|| {
            let mut func = self.written.clone();
            version::legalize(&mut func, isa);
            Body::even_if_slower(&func)
        });
        body.as_ref().map(drop).ok_or_else(|| self.cannot_be_inlined())
    }

    pub fn body(&self) -> &Body {
        self.body.get().and_then(Option::as_ref).expect("it has been prepared")
    }

    fn verify(&self, func: &Function, machine: FlagsOrIsa<'_>) -> Result<(), FileError> {
        let Err(errors) = cranelift_codegen::verify_function(func, machine) else { return Ok(()) };
        let needs_isa = |error: &VerifierError| match error.location {
            AnyEntity::Inst(inst) => matches!(func.opcode(inst), Opcode::GetPinnedReg | Opcode::SetPinnedReg),
            _ => false,
        };
        let Some(first) = errors.0.iter().find(|error| machine.isa.is_some() || !needs_isa(error)) else {
            return Ok(());
        };
        Err(self.place.error(format!("the fast path of %{} does not verify: {first}", self.symbol)))
    }

    fn cannot_be_inlined(&self) -> FileError {
        self.place.error(format!(
            "the fast path of %{} cannot be inlined: it is empty or too large, polls, or needs its own frame or thread",
            self.symbol
        ))
    }
}
