//! Compiles a Roto script, and prints what its `main(n: u64) -> f64` returns.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, script, n] = &std::env::args().collect::<Vec<_>>()[..] else { return Err("usage: SCRIPT N".into()) };
    let mut package = roto::Runtime::new().compile(script.as_str()).map_err(|report| report.to_string())?;
    let main = package.get_function::<fn(u64) -> f64>("main").map_err(|error| error.to_string())?;
    println!("{:?}", main.call(n.parse()?));
    Ok(())
}
