//! How many registers each bank has, and how many of them survive a call.
//!
//! The numbers are those of Cranelift's register allocator, not of the platform's ABI. It cannot express a register
//! that is half preserved, so on aarch64 and s390x it takes every float register for overwritten.

use super::Target;
use crate::host::{Inspect, is_call, is_v128, may_be_library_call};
use crate::ir::{Ir, Kind};
use cranelift_codegen::ir::{Function, Inst, Opcode, Type, types};
use cranelift_codegen::isa::{CallConv, TargetIsa};
use std::ops::{Index, IndexMut};
use target_lexicon::Architecture;

/// The registers of each bank that a loop needs to compute in.
pub(crate) const TEMPORARIES: u32 = 2;

#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub(crate) enum Bank {
    Integer,
    /// Floats and vectors.
    Float,
}

impl Bank {
    pub const ALL: [Self; 2] = [Self::Integer, Self::Float];

    /// The bank of a type that takes one register, and that every back end can load and store.
    pub fn of(ty: Type) -> Option<Self> {
        match ty {
            types::I8 | types::I16 | types::I32 | types::I64 => Some(Self::Integer),
            types::F32 | types::F64 => Some(Self::Float),
            _ if is_v128(ty) => Some(Self::Float),
            _ => None,
        }
    }
}

/// A number of registers in each bank.
#[derive(Clone, Copy, Default, PartialEq, Eq, Debug)]
pub(crate) struct Registers {
    pub integer: u32,
    pub float: u32,
}

impl Registers {
    const NONE: Self = Self::new(0, 0);

    const fn new(integer: u32, float: u32) -> Self {
        Self { integer, float }
    }

    pub fn min(self, other: Self) -> Self {
        Self::new(self.integer.min(other.integer), self.float.min(other.float))
    }
}

impl Index<Bank> for Registers {
    type Output = u32;

    fn index(&self, bank: Bank) -> &u32 {
        match bank {
            Bank::Integer => &self.integer,
            Bank::Float => &self.float,
        }
    }
}

impl IndexMut<Bank> for Registers {
    fn index_mut(&mut self, bank: Bank) -> &mut u32 {
        match bank {
            Bank::Integer => &mut self.integer,
            Bank::Float => &mut self.float,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Family {
    X64,
    Aarch64,
    Riscv64,
    S390x,
    Pulley,
}

/// One machine's registers and calls.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Abi {
    family: Family,
    pinned_register: bool,
    library_calls: CallConv,
    /// What x86-64 calls a library for, when it lacks the instruction.
    calls_to_round: bool,
    calls_to_fuse: bool,
    calls_to_shuffle: bool,
}

impl Abi {
    pub fn of(isa: &dyn TargetIsa) -> Self {
        let family = match isa.triple().architecture {
            Architecture::X86_64 => Family::X64,
            Architecture::Aarch64(_) => Family::Aarch64,
            Architecture::Riscv64(_) => Family::Riscv64,
            Architecture::S390x => Family::S390x,
            _ => Family::Pulley,
        };
        let lacks = |feature| family == Family::X64 && !super::has_feature(isa, feature);
        Self {
            family,
            pinned_register: isa.flags().enable_pinned_reg(),
            library_calls: CallConv::for_libcall(isa.flags(), isa.default_call_conv()),
            calls_to_round: lacks("has_sse41"),
            calls_to_fuse: lacks("has_fma") || lacks("has_avx"),
            calls_to_shuffle: lacks("has_ssse3"),
        }
    }

    pub fn is_pulley(self) -> bool {
        self.family == Family::Pulley
    }

    /// Elsewhere the kernel may have to emulate one.
    pub fn has_unaligned_accesses(self) -> bool {
        self.family != Family::Riscv64
    }

    fn without_pinned(self, mut registers: Registers) -> Registers {
        if self.pinned_register && matches!(self.family, Family::X64 | Family::Aarch64) {
            registers.integer -= 1;
        }
        registers
    }

    fn allocatable(self) -> Registers {
        self.without_pinned(match self.family {
            Family::X64 => Registers::new(14, 16),
            Family::Aarch64 => Registers::new(26, 32),
            Family::Riscv64 => Registers::new(24, 32),
            Family::S390x => Registers::new(13, 32),
            Family::Pulley => Registers::new(30, 32),
        })
    }

    /// The registers that a callee leaves alone. One that may unwind to a handler keeps fewer.
    fn preserved(self, callee: CallConv, unwinds: bool) -> Registers {
        let keeps_nothing = match callee {
            CallConv::Winch => true,
            CallConv::Tail | CallConv::PreserveAll => unwinds,
            _ => unwinds && self.is_pulley(),
        };
        match (callee, self.family) {
            _ if keeps_nothing => Registers::NONE,
            (CallConv::PreserveAll, _) => self.allocatable(),
            (CallConv::WindowsFastcall, Family::X64) => self.without_pinned(Registers::new(7, 10)),
            (_, Family::X64) => self.without_pinned(Registers::new(5, 0)),
            (_, Family::Aarch64) => self.without_pinned(Registers::new(10, 0)),
            (_, Family::Riscv64) => Registers::new(11, 11),
            (CallConv::Tail, Family::S390x) => Registers::new(6, 0),
            (_, Family::S390x) => Registers::new(8, 0),
            (_, Family::Pulley) => Registers::new(14, 0),
        }
    }

    fn becomes_library_call(self, func: &Function, inst: Inst) -> bool {
        match func.opcode(inst) {
            Opcode::Ceil | Opcode::Floor | Opcode::Trunc | Opcode::Nearest => self.calls_to_round,
            Opcode::Fma => self.calls_to_fuse,
            Opcode::Swizzle => self.calls_to_shuffle,
            Opcode::Shuffle if self.calls_to_shuffle => func.shuffle_mask(inst).is_some_and(|mask| {
                super::shuffles::price(super::Machine::plain(super::Tier::Sse2), mask, false).is_none()
            }),
            Opcode::TlsValue => !self.is_pulley(),
            _ => false,
        }
    }

    fn survivors(self, func: &Function, inst: Inst) -> Registers {
        let opcode = func.opcode(inst);
        match func.dfg.call_signature(inst) {
            Some(signature) if !opcode.is_return() => {
                self.preserved(func.dfg.signatures[signature].call_conv, opcode.is_terminator())
            }
            None if self.becomes_library_call(func, inst) => self.preserved(self.library_calls, false),
            _ => self.allocatable(),
        }
    }
}

impl Target {
    /// The registers that the allocator hands out, on the machine that has fewest.
    pub fn registers(&self) -> Registers {
        self.least(Abi::allocatable)
    }

    /// How many values can stay in registers through a loop, with some left over to compute in.
    pub fn resident_registers(&self) -> Registers {
        let all = self.registers();
        Registers::new(all.integer - TEMPORARIES, all.float - TEMPORARIES)
    }

    /// Those that the function can use without saving them for its caller.
    pub fn scratch_registers(&self, func: &Function) -> Registers {
        self.least(|abi| {
            let (all, preserved) = (abi.allocatable(), abi.preserved(func.signature.call_conv, false));
            Registers::new(all.integer - preserved.integer, all.float - preserved.float)
        })
    }

    /// The registers that hold the same value after `inst` as before it, on the machine that has fewest.
    pub fn survivors(&self, func: &Function, inst: Inst) -> Registers {
        self.least(|abi| abi.survivors(func, inst))
    }

    /// Whether `inst` is a call, or becomes one, that returns with some registers overwritten.
    pub fn clobbers_registers(&self, func: &Function, inst: Inst) -> bool {
        let opcode = func.opcode(inst);
        let may_call = is_call(opcode) && !opcode.is_return() || may_be_library_call(opcode);
        may_call && self.abis.iter().any(|abi| abi.survivors(func, inst) != abi.allocatable())
    }

    fn least(&self, count: impl Fn(Abi) -> Registers) -> Registers {
        self.abis.iter().map(|&abi| count(abi)).reduce(Registers::min).expect("a target has a machine")
    }

    /// The calls, and the instructions that are calls on some machine, in reverse postorder.
    pub fn calls(&self, ir: &Ir<'_>) -> Vec<Inst> {
        let all = ir.unordered(Kind::Call).chain(ir.unordered(Kind::LibraryCall));
        let mut calls: Vec<Inst> = all.filter(|&inst| self.clobbers_registers(ir, inst)).collect();
        ir.sort(&mut calls);
        calls
    }
}
