//! Costs and legality. This is the only code that looks at the ISA.

mod cost;
mod instructions;
mod latency;
mod legality;
pub(crate) mod patterns;
mod registers;
pub(crate) mod shuffles;

pub(crate) use cost::Cost;
pub(crate) use instructions::Item;
pub(crate) use registers::{Bank, Registers, TEMPORARIES};

use crate::host::Flags;
use cranelift_codegen::ir::{Endianness, Type};
use cranelift_codegen::isa::TargetIsa;
use registers::Abi;
use smallvec::SmallVec;
use target_lexicon::Architecture;

/// A cost table. Each x86-64 tier has all the features of those before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Debug)]
pub(crate) enum Tier {
    Sse2,
    Ssse3,
    Sse41,
    Avx2,
    Aarch64,
    /// No table: instructions may be deleted, but nothing new is known to lower.
    Other,
}

impl Tier {
    pub fn of(isa: &dyn TargetIsa) -> Self {
        let has = |name: &&str| has_feature(isa, name);
        let steps: [(Self, &[&str]); 3] = [
            (Self::Ssse3, &["has_ssse3"]),
            (Self::Sse41, &["has_sse41"]),
            (Self::Avx2, &["has_sse42", "has_avx", "has_avx2"]),
        ];
        match isa.triple().architecture {
            Architecture::X86_64 => {
                steps.iter().take_while(|(_, needs)| needs.iter().all(has)).last().map_or(Self::Sse2, |step| step.0)
            }
            Architecture::Aarch64(_) if isa.endianness() == Endianness::Little => Self::Aarch64,
            _ => Self::Other,
        }
    }

    pub fn is_x64(self) -> bool {
        self < Self::Aarch64
    }
}

/// A cost table, with the FMA and AVX-512 instructions that change it. Processors have those in no fixed order.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(crate) struct Machine {
    pub tier: Tier,
    has_fma: bool,
    has_vpmullq: bool,
    has_vpermi2b: bool,
}

impl Machine {
    /// A target with more different machines than this is treated as one that has no table.
    const MOST: usize = 8;
    const WITHOUT_TABLE: Self = Self::plain(Tier::Other);

    const fn plain(tier: Tier) -> Self {
        Self { tier, has_fma: false, has_vpmullq: false, has_vpermi2b: false }
    }

    fn of(isa: &dyn TargetIsa) -> Self {
        let has = |feature| has_feature(isa, "has_avx512vl") && has_feature(isa, feature);
        let has_fma = has_feature(isa, "has_avx") && has_feature(isa, "has_fma");
        Self { tier: Tier::of(isa), has_fma, has_vpmullq: has("has_avx512dq"), has_vpermi2b: has("has_avx512vbmi") }
    }
}

fn has_feature(isa: &dyn TargetIsa, name: &str) -> bool {
    isa.isa_flags().iter().any(|flag| flag.name == name && flag.as_bool() == Some(true))
}

/// One or more machines. A rewrite must be legal, and no worse, on all of them.
#[derive(Clone)]
pub(crate) struct Target {
    machines: SmallVec<[Machine; Machine::MOST]>,
    /// `None` when the machines disagree.
    pub endianness: Option<Endianness>,
    pub pointer: Option<Type>,
    abis: SmallVec<[Abi; 2]>,
}

impl Target {
    pub fn new(isa: &dyn TargetIsa) -> Self {
        let mut target = Self {
            machines: SmallVec::new(),
            endianness: Some(isa.endianness()),
            pointer: Some(isa.pointer_type()),
            abis: SmallVec::new(),
        };
        target.add(isa);
        target
    }

    /// For work that is done before any ISA is known. Only [`Self::may_fail_to_lower`] may be asked, and answers for
    /// x86-64 and aarch64.
    pub fn unknown() -> Self {
        let machines = [Tier::Sse2, Tier::Aarch64].map(Machine::plain).into_iter().collect();
        Self { machines, endianness: Some(Endianness::Little), pointer: None, abis: SmallVec::new() }
    }

    pub fn add(&mut self, isa: &dyn TargetIsa) {
        let machine = Machine::of(isa);
        if !self.machines.contains(&machine) {
            if self.machines.len() == Machine::MOST {
                self.machines[0] = Machine::WITHOUT_TABLE;
            } else {
                self.machines.push(machine);
            }
        }
        self.endianness.take_if(|own| *own != isa.endianness());
        self.pointer.take_if(|own| *own != isa.pointer_type());
        let abi = Abi::of(isa);
        if !self.abis.contains(&abi) {
            self.abis.push(abi);
        }
    }

    pub fn any_pulley(&self) -> bool {
        self.abis.iter().any(|abi| abi.is_pulley())
    }

    pub fn has_unaligned_accesses(&self) -> bool {
        self.abis.iter().all(|abi| abi.has_unaligned_accesses())
    }

    pub fn tiers(&self) -> impl Iterator<Item = Tier> + '_ {
        self.machines().map(|machine| machine.tier)
    }

    fn machines(&self) -> impl Iterator<Item = Machine> + '_ {
        self.machines.iter().copied()
    }

    pub fn any_x64(&self) -> bool {
        self.tiers().any(Tier::is_x64)
    }

    pub fn has_tables(&self) -> bool {
        self.tiers().all(|tier| tier != Tier::Other)
    }

    /// The byte order of an access, if it is the same on every machine.
    pub fn byte_order(&self, flags: Flags) -> Option<Endianness> {
        flags.byte_order().or(self.endianness)
    }

    /// Whether an access has each machine's own byte order. Others go through an integer register.
    pub fn is_native(&self, flags: Flags) -> bool {
        flags.byte_order().is_none_or(|order| Some(order) == self.endianness)
    }

    /// Whether an access is little-endian, and natively so.
    pub fn is_little(&self, flags: Flags) -> bool {
        self.endianness == Some(Endianness::Little) && self.is_native(flags)
    }

    /// Whether an access of `bytes` bytes can take `offset` at no cost.
    pub fn absorbs_offset(&self, offset: i32, bytes: u32) -> bool {
        let scaled = || offset >= 0 && (offset as u32).is_multiple_of(bytes) && (offset as u32) / bytes < 4096;
        // Pulley tests the base of an address for null, so moving an offset out of it changes what traps.
        !self.any_pulley()
            && self.tiers().all(|tier| match tier {
                Tier::Aarch64 => (-256..256).contains(&offset) || scaled(),
                Tier::Other => (0..2032).contains(&offset),
                _ => true,
            })
    }
}

#[cfg(all(test, feature = "testing"))]
mod tests;
