//! Compares two timings on a machine whose speed will not hold still.
//!
//! A shared core flips between speeds up to 2x apart, so the best time of each side may come from different
//! states. Two runs that follow one another nearly always share a state, so their ratio is what counts.

use std::fmt;

/// The median ratio of adjacent runs, with the quartiles as its spread.
#[derive(Clone, Copy)]
pub struct Ratio {
    pub low: f64,
    pub median: f64,
    pub high: f64,
}

impl Ratio {
    /// `numerators[i]` and `denominators[i]` were measured one after the other.
    pub fn of(numerators: &[f64], denominators: &[f64]) -> Self {
        const SHORTEST: f64 = 1e-12;
        let ratios: Vec<f64> = numerators.iter().zip(denominators).map(|(a, b)| a / b.max(SHORTEST)).collect();
        Self { low: quantile(&ratios, 0.25), median: median(&ratios), high: quantile(&ratios, 0.75) }
    }
}

pub fn median(samples: &[f64]) -> f64 {
    quantile(samples, 0.5)
}

fn quantile(samples: &[f64], share: f64) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    let position = share * (sorted.len() - 1) as f64;
    sorted[position.floor() as usize].midpoint(sorted[position.ceil() as usize])
}

impl fmt::Display for Ratio {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{:.2}x ({:.2}-{:.2})", self.median, self.low, self.high))
    }
}
