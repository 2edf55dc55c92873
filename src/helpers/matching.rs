//! Finds the helpers among a function's callees.

use super::{Helper, Helpers};
use crate::HelperEffect;
use crate::file_error::FileError;
use crate::hints::Effects;
use crate::symbols::Symbols;
use cranelift_codegen::ir::{AbiParam, ArgumentPurpose, ExternalName, FuncRef, Function, Signature};
use std::sync::atomic::Ordering;

/// The signature that a fast path has for a symbol.
#[derive(Clone, PartialEq)]
pub(super) struct Expected {
    pub signature: Signature,
    /// Only a plain call of the fast path's own helper is made as the front end declared it. Then the types are enough.
    pub is_exact: bool,
}

impl Helpers {
    fn find(&self, func: &Function, name: &ExternalName, symbols: &Symbols) -> Option<(&String, &Helper)> {
        match name {
            _ if self.is_empty() => None,
            ExternalName::LibCall(call) => self.0.get_key_value(&call.to_string()),
            _ => self.0.get_key_value(symbols.of(func, name)?),
        }
    }

    /// Says if a function that a module has declared does not fit its description.
    #[cfg(feature = "module")]
    pub(crate) fn check_declaration(&self, symbol: &str, signature: &Signature) -> Result<(), FileError> {
        self.0.get(symbol).map_or(Ok(()), |helper| helper.check(symbol, signature))
    }

    /// Notes which helpers the function imports, and says if one does not fit its description.
    pub(crate) fn check(&self, func: &Function, symbols: &Symbols) -> Result<(), FileError> {
        let mut verdict = Ok(());
        if self.is_empty() {
            return verdict;
        }
        for callee in func.dfg.ext_funcs.values() {
            if let Some((symbol, helper)) = self.find(func, &callee.name, symbols) {
                helper.is_matched.iter().for_each(|flag| flag.store(true, Ordering::Relaxed));
                verdict = verdict.and(helper.check(symbol, &func.dfg.signatures[callee.signature]));
            }
        }
        verdict
    }

    /// Nothing is known of one that does not fit its description.
    pub(crate) fn effects_of(&self, func: &Function, callee: FuncRef, symbols: &Symbols) -> Effects {
        let (callee, mut effects) = (&func.dfg.ext_funcs[callee], Effects::default());
        if let ExternalName::LibCall(call) = callee.name {
            effects = Effects::of_library_call(call);
        }
        if let Some((symbol, helper)) = self.find(func, &callee.name, symbols)
            && helper.check(symbol, &func.dfg.signatures[callee.signature]).is_ok()
        {
            helper.effects.iter().for_each(|&(effect, _)| effects.add(effect));
            effects.has_fast_path = helper.fast_path.is_some();
        }
        // The call itself reads or writes a struct that is passed by value, and a patchable one may be switched off.
        if effects.is_described() && (callee.patchable || passes_struct(&func.dfg.signatures[callee.signature])) {
            return Effects { is_cold: effects.is_cold && !effects.has_fast_path, ..Effects::default() };
        }
        effects
    }
}

impl Helper {
    fn check(&self, symbol: &str, imported: &Signature) -> Result<(), FileError> {
        for (Expected { signature: expected, is_exact }, place) in &self.signatures {
            if !has_same_types(expected, imported) || *is_exact && expected != imported {
                return Err(place.error(format!("%{symbol} is imported as {imported}, and not as {expected}")));
            }
        }
        let is_pointer = |param: &AbiParam| param.value_type.is_int() && matches!(param.value_type.bits(), 32 | 64);
        for (effect, place) in &self.effects {
            let needed = match *effect {
                HelperEffect::Allocates if !matches!(&imported.returns[..], [result] if is_pointer(result)) => {
                    "one result, which is a pointer".to_owned()
                }
                HelperEffect::Frees(position) if !imported.params.get(position).is_some_and(is_pointer) => {
                    format!("a pointer for argument {position}, counted from 0")
                }
                _ => continue,
            };
            return Err(place.error(format!("%{symbol} is imported as {imported}, but `{effect}` needs {needed}")));
        }
        Ok(())
    }
}

pub(super) fn has_same_types(a: &Signature, b: &Signature) -> bool {
    let are_alike = |a: &[AbiParam], b: &[AbiParam]| {
        a.iter().map(|param| param.value_type).eq(b.iter().map(|param| param.value_type))
    };
    are_alike(&a.params, &b.params) && are_alike(&a.returns, &b.returns)
}

pub(crate) fn passes_struct(signature: &Signature) -> bool {
    let is_plain = |param: &AbiParam| matches!(param.purpose, ArgumentPurpose::Normal | ArgumentPurpose::VMContext);
    !signature.params.iter().chain(&signature.returns).all(is_plain)
}
