//! The shuffle masks that lower to one instruction, and the search for one that fits.

use super::cost::{INSTRUCTION, MEMORY};
use super::{Machine, Tier};
use crate::host::version::DROPS_UNREAD_SHUFFLE_OPERAND;
use std::array::from_fn;
use std::sync::LazyLock;

pub(crate) type Mask = [u8; 16];

/// For each byte of a result, the set of mask indices that would do.
#[derive(Clone, Copy)]
pub(crate) struct Want(pub [u32; 16]);

impl Want {
    pub const ANY: u32 = u32::MAX;

    pub fn accepts(&self, mask: &Mask) -> bool {
        self.0.iter().zip(mask).all(|(allowed, index)| allowed >> index & 1 == 1)
    }

    fn of_lanes(lanes: LaneWant) -> Self {
        Self(from_fn(|byte| {
            (0..8).fold(0, |set, lane| set | u32::from(lanes[byte / 4] >> lane & 1) << (4 * lane + byte % 4))
        }))
    }

    /// The same wish in whole 32-bit lanes, if it can be met that way.
    pub fn in_lanes(&self) -> Option<LaneWant> {
        let lanes = from_fn(|lane| {
            let starts = (0..4).fold(u32::MAX, |starts, byte| starts & self.0[4 * lane + byte] >> byte);
            (0..8).fold(0, |set, source| set | ((starts >> (4 * source)) as u8 & 1) << source)
        });
        Some(lanes).filter(|lanes| !lanes.contains(&0))
    }

    /// The same wish, with the operands exchanged.
    pub fn swapped(&self) -> Self {
        Self(self.0.map(|allowed| allowed.rotate_left(16)))
    }

    /// Some mask that fits. Free bytes stay in place, which keeps aarch64 from building the mask piecemeal.
    pub fn any_mask(&self) -> Mask {
        from_fn(|byte| if self.0[byte] >> byte & 1 == 1 { byte as u8 } else { self.0[byte].trailing_zeros() as u8 })
    }

    /// A mask that moves whole lanes of `width` bytes, where `choices(lane)` has a bit for the first byte of each
    /// source lane that the instruction can put there.
    fn by_lanes(&self, width: usize, choices: impl Fn(usize) -> u32) -> Option<Mask> {
        let mut mask = [0; 16];
        for lane in 0..16 / width {
            let starts = (0..width).fold(choices(lane), |starts, byte| starts & self.0[lane * width + byte] >> byte);
            if starts == 0 {
                return None;
            }
            let start = if starts >> (lane * width) & 1 == 1 { lane * width } else { starts.trailing_zeros() as usize };
            (0..width).for_each(|byte| mask[lane * width + byte] = (start + byte) as u8);
        }
        Some(mask)
    }

    /// Sixteen consecutive indices.
    fn rotation(&self, starts: u32) -> Option<Mask> {
        let starts = (0..16).fold(starts, |starts, byte| starts & self.0[byte] >> byte);
        (starts != 0).then(|| from_fn(|byte| starts.trailing_zeros() as u8 + byte as u8))
    }
}

/// The mask whose lane `n`, of `width` bytes, is lane `source(n)` of both operands in a row.
fn lanes(width: usize, source: impl Fn(usize) -> usize) -> Mask {
    from_fn(|byte| (source(byte / width) * width + byte % width) as u8)
}

fn interleaves(width: usize) -> [Mask; 2] {
    [0, 8 / width].map(|start| lanes(width, |lane| start + lane / 2 + lane % 2 * 16 / width))
}

static X64_FIXED: LazyLock<Vec<Mask>> = LazyLock::new(|| [8, 4, 2, 1].into_iter().flat_map(interleaves).collect());

/// `dup`, `zip`, `uzp`, `trn` and `rev`, widest lanes first.
static AARCH64_FIXED: LazyLock<Vec<Mask>> = LazyLock::new(|| {
    let mut masks = Vec::new();
    for width in [8, 4, 2, 1] {
        let count = 16 / width;
        masks.extend((0..count).map(|source| lanes(width, |_| source)));
        masks.extend(interleaves(width));
        if width < 8 {
            for odd in 0..2 {
                masks.push(lanes(width, |lane| 2 * lane + odd));
                masks.push(lanes(width, |lane| (lane & !1) + odd + lane % 2 * count));
            }
        }
        masks.extend(
            [2, 4, 8]
                .into_iter()
                .filter(|&group| group > width)
                .map(|group| lanes(width, |lane| lane ^ (group / width - 1))),
        );
    }
    masks
});

/// A mask that fits and lowers to one instruction with no constant, for the operands in this order.
pub(crate) fn single_instruction(tier: Tier, want: &Want) -> Option<Mask> {
    let fixed = |masks: &[Mask]| masks.iter().find(|mask| want.accepts(mask)).copied();
    match tier {
        Tier::Other => None,
        Tier::Aarch64 => fixed(&AARCH64_FIXED).or_else(|| want.rotation(0xffff)),
        _ => one_source_x64(want)
            .or_else(|| if tier >= Tier::Sse41 { want.by_lanes(2, |lane| 0x1_0001 << (2 * lane)) } else { None })
            .or_else(|| fixed(&X64_FIXED))
            .or_else(|| shufps(want))
            .or_else(|| if tier >= Tier::Ssse3 { want.rotation(0x1_ffff) } else { None }),
    }
}

/// `pshufd`, `pshuflw` or `pshufhw`.
fn one_source_x64(want: &Want) -> Option<Mask> {
    want.by_lanes(4, |_| 0x1111)
        .or_else(|| want.by_lanes(2, |lane| if lane < 4 { 0x55 } else { 1 << (2 * lane) }))
        .or_else(|| want.by_lanes(2, |lane| if lane < 4 { 1 << (2 * lane) } else { 0x5500 }))
}

fn shufps(want: &Want) -> Option<Mask> {
    want.by_lanes(4, |lane| if lane < 2 { 0x1111 } else { 0x1111 << 16 })
}

/// For each 32-bit lane of a result, the set of lanes of both operands in a row that would do.
pub(crate) type LaneWant = [u8; 4];

/// Two one-instruction shuffles in a row. Operands 0 and 1 are the sources, and 2 is the first result.
pub(crate) type TwoSteps = [([usize; 2], Mask); 2];

pub(crate) fn two_instructions(tier: Tier, want: LaneWant) -> Option<TwoSteps> {
    let pairs: &[[usize; 2]] = if tier == Tier::Aarch64 { &[[0, 1], [1, 0], [0, 0], [1, 1]] } else { &[[0, 1]] };
    let firsts = first_steps(tier, want);
    let mut firsts = pairs.iter().flat_map(|&pair| firsts.iter().map(move |&mask| (pair, mask)));
    firsts.find_map(|(pair, first)| {
        let holds: [usize; 4] =
            from_fn(|lane| usize::from(first[4 * lane] / 4)).map(|lane| 4 * pair[lane / 4] + lane % 4);
        let found_in = |operand: usize, allowed: u8| match operand {
            2 => (0..4).fold(0, |lanes, lane| lanes | (allowed >> holds[lane] & 1) << lane),
            _ => allowed >> (4 * operand) & 0xf,
        };
        [[2, 2], [2, 0], [0, 2], [2, 1], [1, 2]].into_iter().find_map(|[a, b]| {
            let rest = want.map(|allowed| found_in(a, allowed) | found_in(b, allowed) << 4);
            let second = single_instruction(tier, &Want::of_lanes(Some(rest).filter(|rest| !rest.contains(&0))?))?;
            Some([(pair, first), ([a, b], second)])
        })
    })
}

fn first_steps(tier: Tier, want: LaneWant) -> Vec<Mask> {
    if tier == Tier::Aarch64 {
        let whole_lanes = AARCH64_FIXED.iter().take_while(|mask| mask[2] == mask[0] + 2);
        return whole_lanes.copied().chain((1..4).map(|start| lanes(4, |lane| start + lane))).collect();
    }
    // A `shufps` that gathers lanes of both operands.
    let needed = want
        .iter()
        .filter(|&&allowed| allowed != u8::MAX)
        .fold(0u8, |set, allowed| set | 1 << allowed.trailing_zeros());
    let of = |operand: usize| (4 * operand..4 * operand + 4).filter(move |lane| needed >> lane & 1 == 1);
    let pairs = |operand| of(operand).flat_map(move |first| of(operand).map(move |second| [first, second]));
    let gathers = pairs(0).flat_map(|a| pairs(1).map(move |b| lanes(4, |lane| [a, b][lane / 2][lane % 2])));
    if tier.is_x64() { gathers.collect() } else { Default::default() }
}

/// `None` for library calls.
pub(super) fn price(machine: Machine, mask: Mask, same: bool) -> Option<i32> {
    let tier = machine.tier;
    let exact = Want(mask.map(|index| 1 << (index % 32)));
    let from_the_right = || tier.is_x64() && one_source_x64(&exact.swapped()).or(shufps(&exact.swapped())).is_some();
    if single_instruction(tier, &exact).is_some() || from_the_right() {
        return Some(INSTRUCTION);
    }
    Some(match tier {
        Tier::Sse2 | Tier::Other => return None,
        // `tbl` wants its operands in two fixed registers, which takes up to two moves.
        Tier::Aarch64 if same => 3 * INSTRUCTION + MEMORY,
        Tier::Aarch64 => 2 * INSTRUCTION + INSTRUCTION * 3 / 4,
        _ if mask == [0; 16] => 2 * INSTRUCTION,
        _ if same || DROPS_UNREAD_SHUFFLE_OPERAND && mask.iter().all(|index| index / 16 == mask[0] / 16) => {
            INSTRUCTION + MEMORY
        }
        // `vpermi2b` overwrites its mask, which often takes a move.
        _ if machine.has_vpermi2b => 2 * INSTRUCTION + INSTRUCTION * 3 / 4,
        _ => 3 * INSTRUCTION + 2 * MEMORY,
    })
}
