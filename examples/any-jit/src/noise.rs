//! Whether a ratio of two timings is more than noise.

use crate::ratio::{Ratio, median};
use std::fmt;
use std::time::Duration;

/// The chance that the true median lies outside of the interval.
pub const DOUBT: f64 = 0.02;
/// With fewer rounds, even the least and the greatest ratio make no such interval.
pub const FEWEST_ROUNDS: usize = 7;
/// A smaller difference may come from the order of the runs, or from the size of their environments.
const LEAST_DIFFERENCE: f64 = 1.02;
/// Two groups are so far apart, and each has so many runs and such a share of them.
const GROUPS_APART: f64 = 1.15;
const SMALLEST_GROUP: usize = 3;
const SMALLEST_SHARE: f64 = 0.2;

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Verdict {
    Faster,
    Slower,
    NoDifference,
    TooFewRounds,
}

impl Verdict {
    pub fn name(self) -> &'static str {
        match self {
            Self::Faster => "faster",
            Self::Slower => "slower",
            Self::NoDifference => "no difference",
            Self::TooFewRounds => "too few rounds",
        }
    }
}

pub struct Speedup {
    pub ratio: Ratio,
    /// Where the median lies, by the sign test, which assumes nothing of how the times are distributed.
    pub interval: Option<[f64; 2]>,
}

impl Speedup {
    /// `stock[i]` and `ours[i]` are from one round.
    pub fn of(stock: &[f64], ours: &[f64]) -> Self {
        let mut ratios = Vec::from_iter(stock.iter().zip(ours).map(|(stock, ours)| stock / ours));
        ratios.sort_by(f64::total_cmp);
        let rounds = ratios.len();
        // The chances that exactly `below` of the ratios lie below the median, and that at most so many do.
        let (mut log_exactly, mut at_most, mut interval) = (-(rounds as f64) * 2f64.ln(), 0.0, None);
        for below in 0..rounds / 2 {
            at_most += log_exactly.exp();
            if 2.0 * at_most > DOUBT {
                break;
            }
            interval = Some([ratios[below], ratios[rounds - 1 - below]]);
            log_exactly += ((rounds - below) as f64 / (below + 1) as f64).ln();
        }
        Self { ratio: Ratio::of(stock, ours), interval }
    }

    pub fn verdict(&self) -> Verdict {
        match self.interval {
            None => Verdict::TooFewRounds,
            Some([low, _]) if low > 1.0 && self.ratio.median >= LEAST_DIFFERENCE => Verdict::Faster,
            Some([_, high]) if high < 1.0 && self.ratio.median <= 1.0 / LEAST_DIFFERENCE => Verdict::Slower,
            Some(_) => Verdict::NoDifference,
        }
    }
}

impl fmt::Display for Speedup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let median = self.ratio.median;
        match (self.interval, self.verdict()) {
            (None, _) => write!(f, "too few rounds to tell {median:.2}x from noise; that takes {FEWEST_ROUNDS}"),
            (Some([low, high]), Verdict::NoDifference) if low > 1.0 || high < 1.0 => {
                write!(f, "no difference: {median:.2}x is too small to trust ({low:.2}-{high:.2})")
            }
            (Some([low, high]), Verdict::NoDifference) => {
                write!(f, "no difference: {median:.2}x is within the noise ({low:.2}-{high:.2})")
            }
            (Some([low, high]), verdict) => write!(f, "{}: speed-up {median:.2}x ({low:.2}-{high:.2})", verdict.name()),
        }
    }
}

/// The number of runs and their median time, of the quick group and of the slow one.
#[derive(Debug, PartialEq)]
pub struct Groups(pub [(usize, f64); 2]);

impl Groups {
    /// `None` unless a gap parts the times that is wider than either group.
    pub fn find(times: &[f64]) -> Option<Self> {
        let mut times = times.to_vec();
        times.sort_by(f64::total_cmp);
        let smallest = SMALLEST_GROUP.max((SMALLEST_SHARE * times.len() as f64) as usize);
        let gap = |at: usize| times[at] / times[at - 1];
        let at = (smallest..=times.len().checked_sub(smallest)?).max_by(|&a, &b| gap(a).total_cmp(&gap(b)))?;
        let groups = [&times[..at], &times[at..]];
        // Its middle half, so that one disturbed run hides nothing.
        let width = |group: &[f64]| group[group.len() * 3 / 4] / group[group.len() / 4];
        let is_clear = gap(at) >= GROUPS_APART && groups.iter().all(|group| width(group) < gap(at));
        is_clear.then(|| Self(groups.map(|group| (group.len(), median(group)))))
    }
}

impl fmt::Display for Groups {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [quick, slow] = self.0.map(|(runs, time)| format!("{runs} near {:.2?}", Duration::from_secs_f64(time)));
        write!(f, "two groups, {quick} and {slow}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn noise_alone_is_seldom_a_difference_and_a_gain_is_found() {
        let mut random = fastrand::Rng::with_seed(1);
        // A machine that flips between two speeds, with a little noise on each.
        let mut times = |rounds, scale: f64| {
            Vec::from_iter(
                (0..rounds).map(|_| scale * (1.0 + 0.1 * random.f64()) * if random.bool() { 1.4 } else { 1.0 }),
            )
        };
        for rounds in [FEWEST_ROUNDS, 10, 30, 2000] {
            let verdicts =
                Vec::from_iter((0..200).map(|_| Speedup::of(&times(rounds, 1.0), &times(rounds, 1.0)).verdict()));
            assert!(verdicts.iter().filter(|&&verdict| verdict == Verdict::NoDifference).count() >= 190, "{rounds}");
            assert_eq!(Speedup::of(&times(rounds, 2.0), &times(rounds, 1.0)).verdict(), Verdict::Faster);
            assert_eq!(Speedup::of(&times(rounds, 1.0), &times(rounds, 2.0)).verdict(), Verdict::Slower);
        }
        let few = FEWEST_ROUNDS - 1;
        assert_eq!(Speedup::of(&times(few, 2.0), &times(few, 1.0)).verdict(), Verdict::TooFewRounds);
    }

    #[test]
    fn two_groups_are_told_from_a_spread_and_from_a_few_disturbed_runs() {
        assert_eq!(Groups::find(&[1.0, 1.5, 1.0, 1.5, 1.0, 1.5, 1.5, 3.0]), Some(Groups([(3, 1.0), (5, 1.5)])));
        assert_eq!(Groups::find(&[1.0, 1.1, 1.2, 1.3, 1.4, 1.5, 1.6, 1.7]), None);
        assert_eq!(Groups::find(&[1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 2.0, 2.0]), None);
        assert_eq!(Groups::find(&[1.0]), None);
    }
}
