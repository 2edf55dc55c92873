//! A small JIT for Cranelift 0.131. Its one function adds up a helper's results, with instructions and flags that later versions lack.

use cranelift_codegen::ir::{AbiParam, AliasRegion, InstBuilder, MemFlags, types::I64};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};
use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::{Linkage, Module, default_libcall_names};

include!("generated.rs");

extern "C" fn scramble(number: u64) -> u64 {
    (0..ROUNDS).fold(number, |number, _| number.wrapping_mul(31) ^ 7)
}

pub fn compile() -> extern "C" fn(u64, &mut u64) -> u64 {
    let mut builder = JITBuilder::new(default_libcall_names()).unwrap();
    builder.symbol("scramble", scramble as *const u8);
    let mut module = JITModule::new(builder);
    let (mut context, mut scratch) = (module.make_context(), FunctionBuilderContext::new());
    context.func.signature.params.push(AbiParam::new(I64));
    context.func.signature.returns.push(AbiParam::new(I64));
    let helper = module.declare_function("scramble", Linkage::Import, &context.func.signature).unwrap();
    context.func.signature.params.push(AbiParam::new(I64));
    let own = module.declare_function("script.total", Linkage::Local, &context.func.signature).unwrap();
    let helper = module.declare_func_in_func(helper, &mut context.func);

    let mut b = FunctionBuilder::new(&mut context.func, &mut scratch);
    let [entry, body, exit] = [(); 3].map(|()| b.create_block());
    b.append_block_params_for_function_params(entry);
    let (count, total, left) = (b.block_params(entry)[0], b.block_params(entry)[1], b.append_block_param(body, I64));
    b.switch_to_block(entry);
    b.ins().jump(body, &[count.into()]);
    b.switch_to_block(body);
    let (call, flags) =
        (b.ins().call(helper, &[left]), MemFlags::trusted().with_alias_region(Some(AliasRegion::Vmctx)));
    let (result, old) = (b.inst_results(call)[0], b.ins().load(I64, flags, total, 0));
    let (sum, next) = (b.ins().iadd(old, result), b.ins().iadd_imm(left, -1));
    b.ins().store(flags, sum, total, 0);
    b.ins().brif(next, body, &[next.into()], exit, &[]);
    b.switch_to_block(exit);
    b.ins().return_(&[sum]);
    b.seal_all_blocks();
    b.finalize();

    module.define_function(own, &mut context).unwrap();
    module.finalize_definitions().unwrap();
    // SAFETY: that is the function's signature, and the module's memory is never freed.
    unsafe { std::mem::transmute(module.get_finalized_function(own)) }
}
