//! Making and replacing instructions, with source locations and value labels kept.

use super::Inspect;
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::immediates::{Ieee32, Ieee64};
use cranelift_codegen::ir::{
    Constant, Endianness, Function, Inst, InstBuilder, MemFlagsData, Opcode, Type, Value, ValueLabelAssignments,
    ValueLabelStart, types,
};

/// A cursor that inserts before `inst`, at its source location.
pub(crate) fn before(func: &mut Function, inst: Inst) -> FuncCursor<'_> {
    let location = func.srcloc(inst);
    FuncCursor::new(func).at_inst(inst).with_srcloc(location)
}

pub(crate) trait Build {
    /// A scalar of up to 128 bits, or a 128-bit vector.
    fn constant(&mut self, ty: Type, bits: u128) -> Value;
    /// The same bytes as another type; `value` itself if it has that type.
    fn cast(&mut self, ty: Type, value: Value) -> Value;
    /// An instruction that has one to three value operands and no immediate.
    fn op(&mut self, opcode: Opcode, ty: Type, args: &[Value]) -> Value;
}

impl Build for FuncCursor<'_> {
    fn constant(&mut self, ty: Type, bits: u128) -> Value {
        if ty == types::I128 {
            let [low, high] = [bits, bits >> 64].map(|half| self.ins().iconst(types::I64, half as i64));
            return self.ins().iconcat(low, high);
        }
        let pooled = pool(self.func, ty, bits);
        build_constant(self.ins(), ty, bits, pooled)
    }

    fn cast(&mut self, ty: Type, value: Value) -> Value {
        match self.func.ty(value) {
            from if from == ty => value,
            from => self.ins().bitcast(ty, cast_flags(from, ty), value),
        }
    }

    fn op(&mut self, opcode: Opcode, ty: Type, args: &[Value]) -> Value {
        let (inst, dfg) = match *args {
            [a] => self.ins().Unary(opcode, ty, a),
            [a, b] => self.ins().Binary(opcode, ty, a, b),
            _ => self.ins().Ternary(opcode, ty, args[0], args[1], args[2]),
        };
        dfg.first_result(inst)
    }
}

fn pool(func: &mut Function, ty: Type, bits: u128) -> Option<Constant> {
    ty.is_vector().then(|| func.dfg.constants.insert(bits.to_le_bytes().as_slice().into()))
}

fn build_constant<'f>(builder: impl InstBuilder<'f>, ty: Type, bits: u128, pooled: Option<Constant>) -> Value {
    match (ty, pooled) {
        (_, Some(handle)) => builder.vconst(ty, handle),
        (types::F32, _) => builder.f32const(Ieee32::with_bits(bits as u32)),
        (types::F64, _) => builder.f64const(Ieee64::with_bits(bits as u64)),
        _ => builder.iconst(ty, (bits & super::ones(ty.bits())) as i64),
    }
}

fn cast_flags(from: Type, to: Type) -> MemFlagsData {
    let flags = MemFlagsData::new();
    if from.lane_count() == to.lane_count() { flags } else { flags.with_endianness(Endianness::Little) }
}

/// Turns an instruction with one result into a constant. The result keeps its name.
pub(crate) fn set_constant(func: &mut Function, inst: Inst, bits: u128) {
    let ty = func.ty(func.result(inst));
    if ty == types::I128 {
        let [low, high] = [bits, bits >> 64].map(|half| before(func, inst).constant(types::I64, half));
        func.replace(inst).iconcat(low, high);
    } else {
        let pooled = pool(func, ty, bits);
        build_constant(func.replace(inst), ty, bits, pooled);
    }
}

/// Makes the detached value `old` another name for `new`.
pub(crate) fn forward(func: &mut Function, old: Value, new: Value) {
    let new = func.resolve(new);
    move_labels(func, old, new);
    func.dfg.change_to_alias(old, new);
}

/// Gives the users of `inst`'s one result the bytes of `value`: directly, or by turning `inst` into a cast.
pub(crate) fn replace_by(func: &mut Function, inst: Inst, value: Value) {
    let old = func.result(inst);
    let (from, to) = (func.ty(value), func.ty(old));
    if from == to {
        func.dfg.clear_results(inst);
        func.layout.remove_inst(inst);
        forward(func, old, value);
    } else {
        func.replace(inst).bitcast(to, cast_flags(from, to), value);
    }
}

/// Defines the detached value `old` as a cast of `new`, before `position`, so that its users stay well typed.
pub(crate) fn redefine_as_cast(func: &mut Function, old: Value, new: Value, position: Inst) {
    let (from, to) = (func.ty(new), func.ty(old));
    move_labels(func, old, new);
    before(func, position).ins().with_result(old).bitcast(to, cast_flags(from, to), new);
}

/// Cranelift drops the labels of a value that becomes an alias or dies, so they move to its replacement.
pub(crate) fn move_labels(func: &mut Function, from: Value, to: Value) {
    use ValueLabelAssignments::{Alias, Starts};
    let Some(labels) = &mut func.dfg.values_labels else { return };
    let starts_of = |value| match labels.get(&value)? {
        Starts(starts) => Some(starts.clone()),
        &Alias { from, value } => match labels.get(&value)? {
            Starts(starts) => Some(starts.iter().map(|start| ValueLabelStart { from, ..*start }).collect()),
            Alias { .. } => None,
        },
    };
    let Some(moved) = starts_of(from) else { return };
    let mut merged = match labels.get(&to) {
        Some(Alias { .. }) => starts_of(to).unwrap_or_default(),
        _ => Vec::new(),
    };
    if let Some(Starts(own)) = labels.remove(&to) {
        merged = own;
    }
    merged.extend(moved);
    labels.insert(to, Starts(merged));
}
