//! What a function is known by in another process, where its addresses and its number differ.
//!
//! Stored profiles hold these hashes, so nothing that goes into them may change without a new format version.

use crate::host::Inspect;
use crate::symbols::Symbols;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{
    Block, ExternalName, FuncRef, Function, Inst, InstructionData, Opcode, Type, UserFuncName, types,
};
use std::sync::atomic::{AtomicU64, Ordering};

/// No system maps memory below this, so a smaller constant is no address.
const LOWEST_ADDRESS: u64 = 1 << 16;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Key {
    /// Blocks, edges, opcodes, conditions, types, and the callees' names without their digits. It must match.
    pub shape: u64,
    /// Small constants and offsets. Like the name, it only tells functions of one shape apart.
    pub detail: u64,
    /// As it is [`spelt`], and empty if there is none.
    pub name: String,
}

/// A name as one word of printable ASCII.
pub(crate) fn spelt(name: &str) -> String {
    let mut word = String::with_capacity(name.len());
    for character in name.chars() {
        if character.is_ascii_graphic() && character != '\\' {
            word.push(character);
        } else {
            word.extend(character.escape_unicode());
        }
    }
    word
}

/// The indirect calls, in the order that numbers them.
pub(super) fn indirect_calls(func: &Function) -> impl Iterator<Item = Inst> + '_ {
    use InstructionData::{CallIndirect, TryCallIndirect};
    let insts = func.layout.blocks().flat_map(|block| func.layout.block_insts(block));
    insts.filter(|&inst| matches!(func.data(inst), CallIndirect { .. } | TryCallIndirect { .. }))
}

impl Key {
    pub fn of(func: &Function, name: Option<&str>, symbols: &Symbols) -> Self {
        let name = match &func.name {
            UserFuncName::Testcase(own) => name.or(str::from_utf8(own.raw()).ok()),
            UserFuncName::User(_) => name,
        };
        let mut positions = SecondaryMap::<Block, u64>::with_capacity(func.dfg.num_blocks());
        for (position, block) in (1..).zip(func.layout.blocks()) {
            positions[block] = position;
        }
        let mut walk = Walk { func, name, symbols, shape: Hash::default(), detail: Hash::default() };
        for block in func.layout.blocks() {
            for &param in func.dfg.block_params(block) {
                walk.shape.add(type_code(func.ty(param)));
            }
            let mut next = func.layout.first_inst(block);
            while let Some(inst) = next {
                next = func.layout.next_inst(inst);
                walk.visit(inst);
            }
            for to in func.destination_blocks(block) {
                walk.shape.add(positions[to]);
            }
        }
        Self { shape: walk.shape.0, detail: walk.detail.0, name: spelt(name.unwrap_or_default()) }
    }
}

struct Walk<'a> {
    func: &'a Function,
    name: Option<&'a str>,
    symbols: &'a Symbols,
    shape: Hash,
    detail: Hash,
}

impl Walk<'_> {
    #[inline]
    fn visit(&mut self, inst: Inst) {
        use InstructionData::*;
        let (func, data) = (self.func, self.func.data(inst));
        let ty = func.results(inst).first().map_or(types::INVALID, |&result| func.ty(result));
        self.shape.add(opcode_code(data.opcode()) ^ type_code(ty));
        match *data {
            IntCompare { cond, .. } => self.shape.add(cond as u64),
            FloatCompare { cond, .. } => self.shape.add(cond as u64),
            Call { func_ref, .. } | TryCall { func_ref, .. } | FuncAddr { func_ref, .. } => self.add_callee(func_ref),
            UnaryImm { imm, .. } if imm.bits().unsigned_abs() < LOWEST_ADDRESS => self.detail.add(imm.bits() as u64),
            UnaryIeee32 { imm, .. } => self.detail.add(imm.bits().into()),
            UnaryIeee64 { imm, .. } => self.detail.add(imm.bits()),
            Load { offset, .. } | Store { offset, .. } => self.detail.add(i64::from(offset) as u64),
            _ => {}
        }
    }

    fn add_callee(&mut self, callee: FuncRef) {
        let callee = &self.func.dfg.ext_funcs[callee].name;
        match (self.symbols.of(self.func, callee), callee) {
            // A JIT may give a function another name when it compiles it again.
            (Some(symbol), _) if Some(symbol) == self.name => {}
            (Some(symbol), _) => self.shape.add_all(symbol.bytes().filter(|byte| !byte.is_ascii_digit())),
            (None, ExternalName::LibCall(call)) => self.shape.add_all(call.to_string().bytes()),
            (None, _) => {}
        }
    }
}

/// A hash of the opcode's name, since its number differs between Cranelift's versions.
#[inline]
fn opcode_code(opcode: Opcode) -> u64 {
    static CODES: [AtomicU64; 256] = [const { AtomicU64::new(0) }; 256];
    let code = &CODES[usize::from(opcode as u8)];
    if code.load(Ordering::Relaxed) == 0 {
        let mut hash = Hash::default();
        hash.add_all(opcode.to_string().bytes());
        code.store(hash.0, Ordering::Relaxed);
    }
    code.load(Ordering::Relaxed)
}

#[inline]
fn type_code(ty: Type) -> u64 {
    ty.index() as u64
}

/// Our own, since the hashers of other crates may change between their releases.
#[derive(Default)]
struct Hash(u64);

impl Hash {
    #[inline]
    fn add(&mut self, word: u64) {
        const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
        self.0 = (self.0.rotate_left(23) ^ word).wrapping_add(1).wrapping_mul(GOLDEN_RATIO);
    }

    fn add_all(&mut self, bytes: impl Iterator<Item = u8>) {
        for byte in bytes {
            self.add(byte.into());
        }
    }
}
