//! Runs a Lua script on luna's JIT.

use luna_jit::version::LuaVersion;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let script = std::fs::read_to_string(std::env::args().nth(1).ok_or("usage: SCRIPT")?)?;
    luna_jit::new_with_jit(LuaVersion::Lua54).eval(&script).map_err(|error| format!("{error:?}"))?;
    Ok(())
}
