//! The comments that mean something: run lines, undefined lanes, read-only data and pointers that nothing aliases.

use super::text::{Problem, comment_body as body};
use clif_fold::ReadOnlyData;
use clif_fold::cranelift_codegen::ir::{Function, UserExternalName, Value};

/// As in clif-util, any comment whose first word is `run` or `print`, whether or not the rest makes sense.
pub fn is_run_line(comment: &str) -> bool {
    let first_word = body(comment).split(|c: char| !c.is_alphanumeric() && c != '_').next();
    matches!(first_word, Some("run" | "print"))
}

/// The data declared above this line is unknown below it, and the other way round.
pub const END_OF_SECTION: &str = "; readonly: end";

pub fn is_annotation(comment: &str) -> bool {
    let names_helper = body(comment).strip_prefix("helper:").is_some_and(|rest| rest.trim_start().starts_with('%'));
    is_run_line(comment)
        || names_helper
        || ["undef:", "readonly:", "noalias:"].iter().any(|word| body(comment).starts_with(word))
}

/// The parameters that a comment such as `; noalias: v0 v1` names. None, for any other comment.
pub fn noalias(func: &Function, comment: &str) -> Result<Vec<Value>, String> {
    let Some(list) = body(comment).strip_prefix("noalias:") else { return Ok(Vec::new()) };
    let params = func.layout.entry_block().map_or(&[][..], |entry| func.dfg.block_params(entry));
    let mut named = Vec::new();
    for word in
        list.split([' ', '\t', '\r', ',']).filter(|word| !word.is_empty()).take_while(|word| !word.starts_with(';'))
    {
        match params.iter().find(|param| param.to_string() == word) {
            Some(&param) => named.push(param),
            None => return Err(format!("`{word}` in `; noalias:` is not a parameter of {}", func.name)),
        }
    }
    if named.is_empty() {
        return Err("`; noalias:` needs a parameter, as in `; noalias: v0`".to_owned());
    }
    Ok(named)
}

/// `; readonly: %table 01 02 ff` or `; readonly: 0x1000 0102ff`. Lines for one symbol add to one another.
pub struct Data {
    pub origin: Origin,
    pub bytes: Vec<u8>,
}

#[derive(PartialEq)]
pub enum Origin {
    Symbol(String),
    /// A module's symbol, such as `u1:0`.
    Numbered(UserExternalName),
    Address(u64),
}

impl Data {
    pub fn describe(&self) -> ReadOnlyData {
        match &self.origin {
            Origin::Symbol(name) => ReadOnlyData::named(name, &self.bytes[..]),
            Origin::Numbered(name) => ReadOnlyData::symbol(name.clone(), &self.bytes[..]),
            Origin::Address(address) => ReadOnlyData::at_address(*address, &self.bytes[..]),
        }
    }

    pub fn symbol(&self) -> Option<(String, &[u8])> {
        match &self.origin {
            Origin::Symbol(name) => Some((format!("%{name}"), &self.bytes)),
            Origin::Numbered(name) => Some((name.to_string(), &self.bytes)),
            Origin::Address(_) => None,
        }
    }
}

impl std::fmt::Display for Data {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.origin {
            Origin::Symbol(name) => write!(f, "; readonly: %{name}")?,
            Origin::Numbered(name) => write!(f, "; readonly: {name}")?,
            Origin::Address(address) => write!(f, "; readonly: {address:#x}")?,
        }
        self.bytes.iter().try_for_each(|byte| write!(f, " {byte:02x}"))
    }
}

/// The data of each section, with the line that the section ends at.
pub fn read_only(text: &str) -> Result<Vec<(Vec<Data>, usize)>, Problem> {
    let (mut sections, mut all) = (Vec::new(), Vec::<Data>::new());
    for (number, line) in (1..).zip(text.lines()) {
        let Some(rest) = line.find(';').and_then(|start| body(&line[start..]).strip_prefix("readonly:")) else {
            continue;
        };
        if rest.trim() == "end" {
            sections.push((std::mem::take(&mut all), number));
            continue;
        }
        let usage = "write `; readonly: %symbol BYTES` or `; readonly: 0xADDRESS BYTES`, two hex digits to a byte";
        let data = parse(rest).ok_or((number, usage.to_owned()))?;
        match all.iter_mut().find(|earlier| earlier.origin == data.origin) {
            Some(earlier) => earlier.bytes.extend(data.bytes),
            None => all.push(data),
        }
    }
    sections.push((all, usize::MAX));
    Ok(sections)
}

fn parse(declaration: &str) -> Option<Data> {
    let mut words = declaration.split(';').next()?.split_whitespace();
    let origin = match words.next()? {
        symbol if symbol.starts_with('%') => Origin::Symbol(symbol[1..].to_owned()),
        numbered if numbered.starts_with('u') => {
            let (namespace, index) = numbered[1..].split_once(':')?;
            Origin::Numbered(UserExternalName::new(namespace.parse().ok()?, index.parse().ok()?))
        }
        address => Origin::Address(u64::from_str_radix(&address.strip_prefix("0x")?.replace('_', ""), 16).ok()?),
    };
    let digit = |digit: &u8| char::from(*digit).to_digit(16);
    let pairs = words.flat_map(|word| word.as_bytes().chunks(2));
    let bytes: Vec<u8> =
        pairs.map(|pair| Some((digit(pair.first()?)? << 4 | digit(pair.get(1)?)?) as u8)).collect::<Option<_>>()?;
    (!bytes.is_empty()).then_some(Data { origin, bytes })
}
