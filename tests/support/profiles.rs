//! Profiles that fit their functions, but have other counts than those ran up.

use clif_fold::Profile;
use fastrand::Rng;

/// Each function's edges have one another's counts, as if its input had been another.
pub fn stale(profile: &Profile) -> Profile {
    edited(profile, |keyword, counts| {
        if keyword == "edges" {
            counts.reverse();
        }
    })
}

/// Counts that need not add up, from zero to the largest.
pub fn random(profile: &Profile, random: &mut Rng) -> Profile {
    edited(profile, |keyword, counts| {
        for count in counts {
            *count = [0, 1, random.u64(..) >> random.u32(..64), u64::MAX][random.usize(..4)];
            if keyword == "ran" {
                *count = (*count).max(1);
            }
        }
    })
}

/// The numbers on the first line of a profile that starts with `keyword`.
pub fn numbers(profile: &Profile, keyword: &str) -> Vec<u64> {
    let text = profile.to_string();
    let line = text.lines().find_map(|line| line.strip_prefix(keyword)).unwrap_or_default();
    line.split_whitespace().map(|word| word.parse().unwrap()).collect()
}

fn edited(profile: &Profile, mut edit: impl FnMut(&str, &mut [u64])) -> Profile {
    let mut text = String::new();
    for line in profile.to_string().lines() {
        if let Some((keyword @ ("ran" | "edges"), rest)) = line.split_once(' ') {
            let mut counts: Vec<u64> = rest.split(' ').map(|word| word.parse().unwrap()).collect();
            edit(keyword, &mut counts);
            text += keyword;
            text.extend(counts.iter().map(|count| format!(" {count}")));
        } else {
            text += line;
        }
        text.push('\n');
    }
    text.parse().unwrap()
}
