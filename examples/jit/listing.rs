//! Picks the inner loop out of Cranelift's listing.

use std::collections::{BTreeMap, VecDeque};

/// The instructions on the shortest cycle that does the most float arithmetic and makes no call.
pub fn float_loop(listing: &str) -> String {
    let mut blocks = BTreeMap::<&str, Vec<&str>>::new();
    let mut current = "";
    for line in listing.lines() {
        match line.strip_prefix("block").and_then(|label| label.strip_suffix(':')) {
            Some(number) => current = number,
            None => blocks.entry(current).or_default().push(line),
        }
    }
    let is_arithmetic = |line: &str| {
        ["addsd", "subsd", "mulsd", "divsd", "fadd", "fsub", "fmul", "fdiv"].iter().any(|name| line.contains(name))
    };
    let lines = |cycle: &[&str]| cycle.iter().flat_map(|block| blocks[block].iter().copied()).collect::<Vec<_>>();
    let cycles = blocks
        .keys()
        .filter(|block| blocks[*block].iter().any(|line| is_arithmetic(line)))
        .filter_map(|start| cycle(&blocks, start));
    let busiest =
        cycles.map(|cycle| lines(&cycle)).max_by_key(|lines| lines.iter().filter(|line| is_arithmetic(line)).count());
    let is_jump = |line: &&str| line.trim_start().starts_with("jmp ") || line.trim_start().starts_with("b label");
    busiest.unwrap_or_default().into_iter().filter(|line| !is_jump(line)).collect::<Vec<_>>().join("\n")
}

/// A breadth-first search back to `start`. The cycle is rotated to begin at its earliest block.
fn cycle<'a>(blocks: &BTreeMap<&'a str, Vec<&'a str>>, start: &'a str) -> Option<Vec<&'a str>> {
    let mut came_from = BTreeMap::new();
    let mut queue = VecDeque::from([start]);
    while !came_from.contains_key(start) {
        let block = queue.pop_front()?;
        if blocks[block].iter().any(|line| line.contains("call") || line.contains("blr")) {
            continue;
        }
        let labels = blocks[block].iter().flat_map(|line| line.split("label").skip(1));
        for next in labels.filter_map(|rest| rest.split(|c: char| !c.is_ascii_digit()).next()) {
            if blocks.contains_key(next) && !came_from.contains_key(next) {
                came_from.insert(next, block);
                queue.push_back(next);
            }
        }
    }
    let mut cycle: Vec<_> =
        std::iter::successors(Some(came_from[start]), |block| (*block != start).then(|| came_from[block])).collect();
    cycle.reverse();
    let earliest = (0..cycle.len()).min_by_key(|&index| (cycle[index].len(), cycle[index]))?;
    cycle.rotate_left(earliest);
    Some(cycle)
}
