// The start of most documentation examples: the host's ISA, and a loop that carries a float as an integer.
{
    use clif_fold::cranelift_codegen::settings;
    let isa = cranelift_native::builder().unwrap().finish(settings::Flags::new(settings::builder())).unwrap();
    let text = "
        function %sum(i64, f64, i32) -> i64 {
        block0(v0: i64, v1: f64, v2: i32):
            jump block1(v0, v2)
        block1(v3: i64, v4: i32):
            v5 = bitcast.f64 v3
            v6 = fadd v5, v1
            v7 = bitcast.i64 v6
            v8 = iconst.i32 1
            v9 = isub v4, v8
            brif v9, block1(v7, v9), block2
        block2:
            return v7
        }";
    (isa, cranelift_reader::parse_functions(text).unwrap().remove(0))
}
