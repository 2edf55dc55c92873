//! Explains why text does not parse.

/// The parser's message, or a better one if the cause is a common mix-up.
pub fn explain(text: &str, line: usize, message: &str) -> String {
    const REMOVED: [&str; 8] = [
        "band_not",
        "bor_not",
        "bxor_not",
        "stack_load",
        "stack_store",
        "dynamic_stack_load",
        "dynamic_stack_store",
        "global_value",
    ];
    let code = || text.lines().map(str::trim_start).filter(|line| !line.is_empty() && !line.starts_with(';'));
    let is_llvm = |line: &str| {
        ["define ", "declare ", "source_filename", "target datalayout", "target triple"]
            .iter()
            .any(|start| line.starts_with(start))
    };
    let culprit = text.lines().nth(line - 1).and_then(|line| line.split(';').next()).unwrap_or("");
    let mut words = culprit.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    if code().next().is_some_and(|first| first.starts_with('(')) {
        "this is WebAssembly text, not CLIF".to_owned()
    } else if code().any(is_llvm) {
        "this is LLVM IR, not CLIF".to_owned()
    } else if let Some(old) = words.find(|word| word.ends_with("_imm") || REMOVED.contains(word))
        && message.contains("opcode")
    {
        format!(
            "`{old}` is an opcode of an older Cranelift; in 0.135, write it with `iconst`, `bnot`, `stack_addr` or `load`"
        )
    } else if text.lines().skip(line).all(|rest| rest.trim().is_empty())
        && code().next_back().is_some_and(|last| !last.contains('}'))
    {
        format!("{message}; the file may be truncated")
    } else {
        message.to_owned()
    }
}
