//! Picks the hot loop out of Cranelift's listing. With no counts to go by, it is the call-free cycle that does the most float
//! arithmetic, and of those the shortest.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};

/// How many blocks a cycle is sought from.
const MOST_STARTS: usize = 500;

type Blocks<'a> = BTreeMap<u32, Vec<&'a str>>;

/// The lines of that cycle, without its unconditional jumps. `counts` has one for each block of the listing, or is empty.
pub fn hot_loop(listing: &str, counts: &[u64]) -> Option<String> {
    let (mut blocks, mut current) = (Blocks::new(), None);
    for line in listing.lines() {
        match block_number(line) {
            Some(number) => current = Some(number),
            None => current.into_iter().for_each(|number| blocks.entry(number).or_default().push(line)),
        }
    }
    let lines = if counts.is_empty() { guessed(blocks) } else { counted(&blocks, counts) };
    lines.map(|lines| lines.join("\n"))
}

/// The number in a line such as `block3:`.
pub fn block_number(line: &str) -> Option<u32> {
    line.strip_prefix("block")?.strip_suffix(':')?.parse().ok()
}

fn guessed(mut blocks: Blocks<'_>) -> Option<Vec<&str>> {
    let is_call = |line: &&str| ["call", "bl ", "blr", "brasl"].iter().any(|name| line.trim_start().starts_with(name));
    blocks.retain(|_, lines| !lines.iter().any(is_call));
    let cycles = blocks.keys().take(MOST_STARTS).filter_map(|&start| shortest_cycle(&blocks, start));
    let cycles = cycles.map(|cycle| lines_of(&blocks, &cycle));
    cycles.min_by_key(|lines| (Reverse(lines.iter().filter(|line| is_arithmetic(line)).count()), lines.len()))
}

/// The cycle whose coolest block is hottest.
fn counted<'a>(blocks: &Blocks<'a>, counts: &[u64]) -> Option<Vec<&'a str>> {
    let count = |block: &u32| counts.get(*block as usize).copied().unwrap_or(0);
    let mut hottest_first: Vec<u32> = blocks.keys().copied().filter(|block| count(block) > 0).collect();
    hottest_first.sort_by_key(|block| Reverse(count(block)));
    let mut hot = Blocks::new();
    for block in hottest_first.into_iter().take(MOST_STARTS) {
        hot.insert(block, blocks[&block].clone());
        if let Some(cycle) = shortest_cycle(&hot, block) {
            return Some(lines_of(blocks, &cycle));
        }
    }
    None
}

fn lines_of<'a>(blocks: &Blocks<'a>, cycle: &[u32]) -> Vec<&'a str> {
    let is_jump = |line: &&str| line.trim_start().starts_with("jmp ") || line.trim_start().starts_with("b label");
    cycle.iter().flat_map(|block| blocks[block].iter().copied()).filter(|line| !is_jump(line)).collect()
}

fn is_arithmetic(line: &str) -> bool {
    let mnemonic = line.split_whitespace().next().unwrap_or_default().trim_start_matches('v');
    ["add", "sub", "mul", "div"].iter().any(|name| {
        mnemonic.strip_prefix('f') == Some(name)
            || matches!(mnemonic.strip_prefix(name), Some("ss" | "sd" | "ps" | "pd"))
    })
}

/// A breadth-first search back to `start`. The cycle is rotated to begin at its earliest block.
fn shortest_cycle(blocks: &Blocks<'_>, start: u32) -> Option<Vec<u32>> {
    let (mut came_from, mut queue) = (BTreeMap::new(), VecDeque::from([start]));
    while !came_from.contains_key(&start) {
        let block = queue.pop_front()?;
        let labels = blocks[&block].iter().flat_map(|line| line.split("label").skip(1));
        for next in labels.filter_map(|rest| rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()) {
            if blocks.contains_key(&next) && !came_from.contains_key(&next) {
                came_from.insert(next, block);
                queue.push_back(next);
            }
        }
    }
    let mut cycle: Vec<u32> =
        std::iter::successors(Some(came_from[&start]), |block| (*block != start).then(|| came_from[block])).collect();
    cycle.reverse();
    let earliest = (0..cycle.len()).min_by_key(|&index| cycle[index])?;
    cycle.rotate_left(earliest);
    Some(cycle)
}
