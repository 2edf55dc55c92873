//! What the embedder's module says about the functions that CLIF knows only by number.

use crate::CallSite;
use crate::analysis::observed::returns_twice;
use crate::hints::Base;
use crate::host::{Inspect, Map};
use cranelift_codegen::ir::{ExternalName, Function, GlobalValueData, Inst, UserExternalName};

#[derive(Default)]
pub(crate) struct Symbols {
    declared: Map<UserExternalName, String>,
    numbers: Map<String, UserExternalName>,
    /// The functions that may be called directly, by their symbols as a profile spells them.
    targets: Map<String, Base>,
}

impl Symbols {
    pub fn declare(&mut self, name: UserExternalName, symbol: &str) {
        if self.declared.get(&name).is_none_or(|known| known != symbol) {
            self.numbers.insert(symbol.to_owned(), name.clone());
            self.declared.insert(name, symbol.to_owned());
        }
    }

    pub fn number_of(&self, symbol: &str) -> Option<&UserExternalName> {
        self.numbers.get(symbol).filter(|number| self.declared[number] == symbol)
    }

    pub fn add_target(&mut self, spelt: String, name: Base) {
        self.targets.insert(spelt, name);
    }

    pub fn target(&self, spelt: &str) -> Option<&Base> {
        self.targets.get(spelt)
    }

    /// The symbol for one of the function's names, where that is known.
    pub fn of<'a>(&'a self, func: &Function, name: &'a ExternalName) -> Option<&'a str> {
        match name {
            ExternalName::User(number) => {
                self.declared.get(func.params.user_named_funcs().get(*number)?).map(String::as_str)
            }
            _ => plain_name(name),
        }
    }

    /// The symbol that a call names, or else words for people. `None` if its address is computed.
    pub fn callee_of(&self, func: &Function, call: Inst) -> Option<String> {
        let Some(callee) = func.callee(call) else {
            return func.literal(func.arg(call, 0)).map(|_| CallSite::CONSTANT_ADDRESS.to_owned());
        };
        let name = &func.dfg.ext_funcs[callee].name;
        Some(match self.of(func, name) {
            Some(symbol) => symbol.to_owned(),
            None => name.display(Some(&func.params)).to_string().trim_start_matches('%').to_owned(),
        })
    }

    pub fn of_base<'a>(&'a self, name: &'a Base) -> Option<&'a str> {
        match name {
            Base::Named(name) => Some(name),
            Base::User(name) => self.declared.get(name).map(String::as_str),
            Base::Absolute => None,
        }
    }

    /// Whether the function calls `setjmp` or its like, or takes the address of one.
    pub fn has_second_return(&self, func: &Function) -> bool {
        let returns_twice = |name| self.of(func, name).is_some_and(returns_twice);
        let mut globals = func.global_values.values();
        if globals.any(|global| matches!(global, GlobalValueData::Symbol { name, .. } if returns_twice(name))) {
            return true;
        }
        // Front ends declare their whole runtime in every function, so a declaration alone says little.
        let mut insts = func.layout.blocks().flat_map(|block| func.layout.block_insts(block));
        func.dfg.ext_funcs.values().any(|callee| returns_twice(&callee.name))
            && insts.any(|inst| func.callee(inst).is_some_and(|callee| returns_twice(&func.dfg.ext_funcs[callee].name)))
    }
}

/// The symbol that CLIF text spells `%symbol`. The parser fills each gap among a function's declarations with an empty one.
pub(crate) fn plain_name(name: &ExternalName) -> Option<&str> {
    match name {
        ExternalName::TestCase(name) if !name.raw().is_empty() => str::from_utf8(name.raw()).ok(),
        _ => None,
    }
}

/// The functions and data that it declares.
pub(crate) fn symbols_named(func: &Function) -> impl Iterator<Item = &ExternalName> {
    let data = func.global_values.values().filter_map(|global| match global {
        GlobalValueData::Symbol { name, .. } => Some(name),
        _ => None,
    });
    func.dfg.ext_funcs.values().map(|callee| &callee.name).chain(data)
}
