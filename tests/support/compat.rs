//! Builds CLIF in one spelling on every Cranelift. The older ones get their own opcodes, so that those are tested.

use cranelift_codegen::ir::*;
use cranelift_codegen::isa::TargetIsa;
use cranelift_frontend::FunctionBuilder;

#[cfg(not(cranelift_since = "133"))]
pub type MemFlagsData = MemFlags;

pub fn flags_handle(_func: &mut Function, flags: MemFlagsData) -> MemFlags {
    #[cfg(cranelift_since = "133")]
    let flags = _func.dfg.mem_flags.insert(flags).unwrap();
    flags
}

#[cfg(cranelift_since = "133")]
pub fn alias_region(func: &mut Function, number: u32) -> AliasRegion {
    func.dfg.alias_regions.insert(AliasRegionData { user_id: number, description: "state".into() })
}

#[cfg(not(cranelift_since = "133"))]
pub fn alias_region(_: &mut Function, number: u32) -> AliasRegion {
    [AliasRegion::Heap, AliasRegion::Table, AliasRegion::Vmctx][number as usize]
}

/// The flags of a load that may be made wherever its address is available.
pub fn movable() -> MemFlagsData {
    #[cfg(cranelift_since = "138")]
    return MemFlagsData::trusted().with_readonly(true).with_can_move(true);
    #[cfg(not(cranelift_since = "138"))]
    MemFlagsData::trusted().with_readonly().with_can_move()
}

pub fn stack_store(b: &mut FunctionBuilder<'_>, value: Value, slot: StackSlot) {
    #[cfg(cranelift_since = "134")]
    b.ins().stack_store(types::I64, value, slot, 0);
    #[cfg(not(cranelift_since = "134"))]
    b.ins().stack_store(value, slot, 0);
}

pub fn finish(mut b: FunctionBuilder<'_>) {
    b.seal_all_blocks();
    #[cfg(cranelift_since = "134")]
    b.finalize(cranelift_codegen::isa::TargetFrontendConfig {
        default_call_conv: cranelift_codegen::isa::CallConv::SystemV,
        pointer_width: target_lexicon::PointerWidth::U64,
        page_size_align_log2: 12,
    });
    #[cfg(not(cranelift_since = "134"))]
    b.finalize();
}

pub fn legalized(func: Function, _isa: &dyn TargetIsa) -> Function {
    #[cfg(not(cranelift_since = "134"))]
    let func = {
        let mut context = cranelift_codegen::Context::for_function(func);
        context.legalize(_isa).unwrap();
        context.func
    };
    func
}

#[cfg(not(cranelift_since = "134"))]
macro_rules! immediates {
    ($($new:ident = $old:ident,)*) => {
        pub trait Immediates<'f>: InstBuilder<'f> {
            $(fn $new(self, value: Value, immediate: i64) -> Value {
                self.$old(value, immediate)
            })*

            fn icmp_imm_s(self, condition: condcodes::IntCC, value: Value, immediate: i64) -> Value {
                self.icmp_imm(condition, value, immediate)
            }

            fn icmp_imm_u(self, condition: condcodes::IntCC, value: Value, immediate: i64) -> Value {
                self.icmp_imm(condition, value, immediate)
            }
        }

        impl<'f, T: InstBuilder<'f>> Immediates<'f> for T {}
    };
}

#[cfg(not(cranelift_since = "134"))]
immediates! {
    band_imm_s = band_imm,
    band_imm_u = band_imm,
    bor_imm_u = bor_imm,
    bxor_imm_u = bxor_imm,
    iadd_imm_s = iadd_imm,
    iadd_imm_u = iadd_imm,
    imul_imm_u = imul_imm,
    ishl_imm_u = ishl_imm,
    sshr_imm_u = sshr_imm,
    ushr_imm_u = ushr_imm,
}
