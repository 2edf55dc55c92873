//! Vector constants with lanes that the front end does not care about.

use crate::host::{Inspect, is_v128, ones};
use cranelift_codegen::ir::entities::AnyEntity;
use cranelift_codegen::ir::{Function, InstBuilder, Opcode, Type, Value};
use cranelift_frontend::FunctionBuilder;
use std::collections::BTreeMap;
use std::fmt;

/// The undefined lanes of one function's vector constants.
///
/// `freeze` picks one value for each, which all users see. The function itself holds ordinary constants, so it
/// is valid without this table.
///
/// ```
/// use clif_fold::cranelift_codegen::ir::{AbiParam, Function, InstBuilder, types};
/// use clif_fold::{PassManager, UndefLanes};
/// use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};
/// # let (isa, _) = include!(concat!(env!("CARGO_MANIFEST_DIR"), "/src/doctest_setup.rs"));
///
/// let (mut func, mut context) = (Function::new(), FunctionBuilderContext::new());
/// func.signature.params.push(AbiParam::new(types::I32X4));
/// func.signature.returns.push(AbiParam::new(types::I32X4));
/// let mut builder = FunctionBuilder::new(&mut func, &mut context);
/// let block = builder.create_block();
/// builder.append_block_params_for_function_params(block);
/// builder.switch_to_block(block);
///
/// let mut undef = UndefLanes::new();
/// let scale = undef.vconst(&mut builder, types::I32X4, &[Some(1), Some(1), Some(1), None]);
/// let input = builder.block_params(block)[0];
/// let scaled = builder.ins().imul(input, scale);
/// builder.ins().return_(&[scaled]);
///
/// PassManager::new(&*isa).run_with_undef(&mut func, undef);
/// assert!(!func.to_string().contains("imul"));
/// ```
#[derive(Clone, Default, Debug)]
pub struct UndefLanes {
    /// A bit for each undefined lane.
    pub(crate) lanes: BTreeMap<Value, u16>,
}

impl UndefLanes {
    /// An empty table.
    pub fn new() -> Self {
        Self::default()
    }

    /// Builds a 128-bit `vconst` from the bits of its lanes, lane 0 first. `None` is undefined.
    ///
    /// # Panics
    ///
    /// If `ty` is not a 128-bit vector type with `lanes.len()` lanes.
    pub fn vconst(&mut self, builder: &mut FunctionBuilder<'_>, ty: Type, lanes: &[Option<u64>]) -> Value {
        assert!(is_v128(ty), "{ty} is not a 128-bit vector type");
        assert!(lanes.len() == ty.lane_count() as usize, "{ty} has {} lanes, not {}", ty.lane_count(), lanes.len());
        let (mut bits, mut undefined) = (0u128, 0);
        for (index, lane) in (0..).zip(lanes) {
            bits |= (u128::from(lane.unwrap_or(0)) & ones(ty.lane_bits())) << (index * ty.lane_bits());
            undefined |= u16::from(lane.is_none()) << index;
        }
        let handle = builder.func.dfg.constants.insert(bits.to_le_bytes().as_slice().into());
        let value = builder.ins().vconst(ty, handle);
        self.lanes.insert(value, undefined);
        value
    }

    /// Declares lanes of an existing `vconst` undefined.
    ///
    /// # Errors
    ///
    /// If `value` is not a 128-bit `vconst`, or has no such lane.
    pub fn declare(&mut self, func: &Function, value: Value, lanes: &[usize]) -> Result<(), UndefError> {
        let error = |message| Err(UndefError { message, entity: value.into() });
        if !is_vconst(func, value) {
            return error(format!("{value} is not a 128-bit `vconst`, so it cannot have undefined lanes"));
        }
        let ty = func.ty(value);
        if let Some(lane) = lanes.iter().find(|&&lane| lane >= ty.lane_count() as usize) {
            return error(format!(
                "undefined lane {lane} is out of range: {ty} has lanes 0 to {}",
                ty.lane_count() - 1
            ));
        }
        *self.lanes.entry(value).or_default() |= lanes.iter().fold(0, |set, lane| set | 1 << lane);
        Ok(())
    }

    /// Reads the `; undef: 1 3` annotations among the comments that `cranelift-reader` found in `func`.
    ///
    /// # Errors
    ///
    /// If one is malformed, follows anything but a 128-bit `vconst`, or names a lane that it does not have.
    #[cfg(has_reader)]
    pub fn from_comments(func: &Function, comments: &[cranelift_reader::Comment<'_>]) -> Result<Self, UndefError> {
        let mut table = Self::new();
        for &cranelift_reader::Comment { entity, text } in comments {
            let Some(list) = text.trim_start_matches([';', ' ', '\t']).strip_prefix("undef:") else { continue };
            let error = |message| UndefError { message, entity };
            let value = match entity {
                AnyEntity::Inst(inst) => func.only_result(inst),
                _ => None,
            };
            let value = value.ok_or_else(|| error("`; undef:` belongs on a `vconst` instruction".to_owned()))?;
            let words =
                list.split(';').next().unwrap_or(list).split([' ', '\t', '\r', ',']).filter(|word| !word.is_empty());
            let lanes = words
                .map(|word| word.parse().map_err(|_| error(format!("`{word}` in `; undef:` is not a lane index"))))
                .collect::<Result<Vec<_>, _>>()?;
            if lanes.is_empty() {
                return Err(error("`; undef:` needs lane indices, as in `; undef: 1 3`".to_owned()));
            }
            table.declare(func, value, &lanes).map_err(|cause| error(cause.message))?;
        }
        Ok(table)
    }

    /// The entries that still name a `vconst` of `func`.
    pub(crate) fn iter<'a>(&'a self, func: &'a Function) -> impl Iterator<Item = (Value, u16)> + 'a {
        self.lanes.iter().map(|(&value, &lanes)| (value, lanes)).filter(|&(value, _)| is_vconst(func, value))
    }
}

fn is_vconst(func: &Function, value: Value) -> bool {
    func.dfg.value_is_valid(value)
        && is_v128(func.ty(value))
        && func.dfg.value_is_attached(value)
        && func.def_by(value, Opcode::Vconst).is_some_and(|inst| func.layout.inst_block(inst).is_some())
}

/// A declaration of undefined lanes that makes no sense.
#[derive(Clone, PartialEq, Eq, Debug)]
pub struct UndefError {
    message: String,
    entity: AnyEntity,
}

impl UndefError {
    /// What the declaration was attached to. A `SourceMap` gives its line.
    pub fn entity(&self) -> AnyEntity {
        self.entity
    }
}

impl fmt::Display for UndefError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for UndefError {}
