//! What only some versions of Cranelift have. `versions/test` runs this on each.

mod support;

use clif_fold::{Helpers, PassManager};
use cranelift_codegen::ir::types::*;
use cranelift_codegen::ir::*;
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};
use support::compat::*;

/// A function whose `body` is given a pointer, a number and a slot.
fn built(body: impl FnOnce(&mut FunctionBuilder<'_>, Value, Value, StackSlot) -> Value) -> Function {
    let (mut func, mut context) = (support::generator::new_function("f"), FunctionBuilderContext::new());
    let mut b = FunctionBuilder::new(&mut func, &mut context);
    let (entry, slot) =
        (b.create_block(), b.create_sized_stack_slot(StackSlotData::new(StackSlotKind::ExplicitSlot, 8, 3)));
    b.append_block_params_for_function_params(entry);
    b.switch_to_block(entry);
    let (pointer, number) = (b.block_params(entry)[0], b.block_params(entry)[1]);
    let result = body(&mut b, pointer, number, slot);
    b.ins().return_(&[result]);
    finish(b);
    func
}

fn fold(mut func: Function) -> Function {
    let report = PassManager::new(&*support::isa("", support::AVX2)).verify_each(true).run(&mut func);
    assert_eq!(report.fault(), None);
    func
}

/// Its text, after the passes.
fn folded(body: impl FnOnce(&mut FunctionBuilder<'_>, Value, Value, StackSlot) -> Value) -> String {
    fold(built(body)).to_string()
}

#[test]
fn a_slot_is_promoted_however_it_is_written() {
    let text = folded(|b, _, number, slot| {
        stack_store(b, number, slot);
        let address = b.ins().stack_addr(I64, slot, 0);
        b.ins().load(I64, MemFlagsData::trusted(), address, 0)
    });
    assert!(text.contains("return v1") && !text.contains("store"), "{text}");
}

#[cfg(cranelift_since = "138")]
#[test]
fn a_volatile_access_stays_as_it_is() {
    let text = folded(|b, pointer, number, slot| {
        let (flags, address) = (MemFlagsData::trusted().with_volatile(true), b.ins().stack_addr(I64, slot, 0));
        for place in [pointer, pointer, pointer, address] {
            b.ins().store(flags, number, place, 0);
            b.ins().load(I64, flags, place, 0);
        }
        let vector = b.ins().load(I64X2, flags, pointer, 16);
        b.ins().extractlane(vector, 1)
    });
    let count = |words| text.matches(words).count();
    assert_eq!((count("volatile"), count("store"), count("load.i64 "), count("load.i64x2")), (9, 4, 4, 1), "{text}");
}

#[cfg(cranelift_since = "138")]
#[test]
fn a_slot_that_an_interrupt_may_see_stays_in_memory() {
    let text = folded(|b, pointer, number, slot| {
        stack_store(b, number, slot);
        b.func.signature.call_conv = cranelift_codegen::isa::CallConv::Tail;
        let next = b.ins().interrupt_poll(pointer, pointer, TrapCode::unwrap_user(1));
        let poll = b.func.dfg.value_def(next).unwrap_inst();
        b.func.dfg.append_user_stack_map_entry(poll, UserStackMapEntry { ty: I64, slot, offset: 0 });
        let address = b.ins().stack_addr(I64, slot, 0);
        b.ins().load(I64, MemFlagsData::trusted(), address, 0)
    });
    assert!(text.contains("store") && text.contains("load"), "{text}");
}

/// The second address is the first only once the slot is a value.
#[cfg(cranelift_since = "138")]
#[test]
fn accesses_of_a_region_are_not_merged_across_an_interrupt_poll() {
    let func = built(|b, pointer, number, slot| {
        b.func.signature.call_conv = cranelift_codegen::isa::CallConv::Tail;
        let flags = MemFlagsData::trusted().with_alias_region(Some(alias_region(b.func, 0)));
        stack_store(b, pointer, slot);
        let first = b.ins().load(I64, flags, pointer, 0);
        b.ins().interrupt_poll(number, number, TrapCode::unwrap_user(1));
        let place = b.ins().stack_addr(I64, slot, 0);
        let again = b.ins().load(I64, MemFlagsData::trusted(), place, 0);
        let second = b.ins().load(I64, flags, again, 0);
        b.ins().isub(second, first)
    });
    let mut context = cranelift_codegen::Context::for_function(fold(func));
    context.optimize(&*support::isa("", support::AVX2), &mut Default::default()).unwrap();
    assert_eq!(context.func.to_string().matches("load").count(), 2, "{}", context.func);
}

#[cfg(cranelift_since = "138")]
#[test]
fn a_body_with_an_interrupt_poll_is_not_inlined() {
    use clif_fold::{Hints, Inliner};
    let is_inlined = |polls: bool| {
        let mut callee = built(|b, pointer, number, _| {
            b.func.signature.call_conv = cranelift_codegen::isa::CallConv::Tail;
            if polls { b.ins().interrupt_poll(pointer, pointer, TrapCode::unwrap_user(1)) } else { number }
        });
        callee.name = UserFuncName::testcase("g");
        let mut caller = built(|b, pointer, number, _| {
            let (name, signature) = (ExternalName::testcase("g"), b.import_signature(callee.signature.clone()));
            let callee = b.import_function(ExtFuncData { name, signature, colocated: true, patchable: false });
            let call = b.ins().call(callee, &[pointer, number]);
            b.inst_results(call)[0]
        });
        let mut inliner = Inliner::new();
        inliner.add_named("g", &callee);
        let mut passes = PassManager::new(&*support::isa("", support::AVX2)).verify_each(true);
        assert_eq!(passes.run_inlining(&mut caller, &Hints::new(), &inliner).fault(), None);
        !caller.to_string().contains("call ")
    };
    assert!(is_inlined(false) && !is_inlined(true));
}

/// Folding the offset would take the address's fact away from the load.
#[cfg(not(cranelift_since = "131"))]
#[test]
fn a_function_with_proof_carrying_facts_is_left_alone() {
    let with_fact = |has_fact: bool| {
        folded(|b, pointer, _, _| {
            let eight = b.ins().iconst(I64, 8);
            let address = b.ins().iadd(pointer, eight);
            b.func.dfg.facts[address] = has_fact.then_some(Fact::Range { bit_width: 64, min: 8, max: u64::MAX });
            b.ins().load(I64, MemFlagsData::trusted(), address, 0)
        })
    };
    assert!(with_fact(true).contains("iadd") && !with_fact(false).contains("iadd"));
}

/// Before 0.135, Cranelift forwards between accesses of different byte orders.
#[test]
fn a_load_in_the_other_byte_order_is_not_forwarded_to() {
    let text = folded(|b, pointer, number, slot| {
        b.ins().store(MemFlagsData::trusted().with_endianness(Endianness::Little), number, pointer, 0);
        stack_store(b, number, slot);
        b.ins().load(I64, MemFlagsData::trusted().with_endianness(Endianness::Big), pointer, 0)
    });
    assert_eq!(text.contains("bitcast"), !cfg!(cranelift_since = "135"), "{text}");
}

/// A stored profile must find its functions after an upgrade of Cranelift too.
#[test]
fn a_function_has_one_key_on_every_version() {
    let (mut func, mut context) = (support::generator::new_function("f"), FunctionBuilderContext::new());
    let mut b = FunctionBuilder::new(&mut func, &mut context);
    let entry = b.create_block();
    b.append_block_params_for_function_params(entry);
    b.switch_to_block(entry);
    let (pointer, number) = (b.block_params(entry)[0], b.block_params(entry)[1]);
    let vector = b.ins().load(F32X4, MemFlagsData::trusted(), pointer, 16);
    let mask = b.ins().fcmp(condcodes::FloatCC::LessThan, vector, vector);
    let any = b.ins().vany_true(mask);
    let is_less = b.ins().icmp(condcodes::IntCC::UnsignedLessThan, pointer, number);
    let both = b.ins().band(any, is_less);
    let result = b.ins().uextend(I64, both);
    b.ins().return_(&[result]);
    finish(b);
    let (mut passes, profiler) = (PassManager::new(&*support::isa("", &support::host())), clif_fold::Profiler::new());
    passes.instrument(&mut func, &clif_fold::Hints::new(), &profiler).unwrap();
    assert_eq!(
        profiler.profile().to_string(),
        "clif-fold profile 1\nfunction f994bdeb44dc0461 81af155173f23d65 7 f\nend\n"
    );
}

#[test]
fn a_helpers_file_is_read_as_far_as_there_is_a_parser() {
    let effects: Helpers = "; helper: %hash pure".parse().unwrap();
    assert_eq!(Vec::from_iter(effects.unmatched()), ["hash"]);
    let whole = include_str!("helpers/runtime.clif").parse::<Helpers>();
    if cfg!(has_reader) {
        assert_eq!(PassManager::new(&*support::isa("", support::AVX2)).use_helpers(whole.unwrap()), Ok(()));
    } else {
        assert!(whole.unwrap_err().to_string().starts_with("line 9: this Cranelift has no parser"));
    }
}
