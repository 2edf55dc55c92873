//! A minimum s-t cut. It knows nothing of CLIF.
//!
//! Dinic's algorithm, with the terminal arcs folded into each node's surplus. A phase drains to sinks at every
//! distance, not only the nearest, so that a long chain of nodes takes a few phases and not one for each.

pub(crate) type Node = u32;

/// More than any finite cut, yet small enough to add up.
pub(crate) const INFINITE: i64 = 1 << 60;
const NONE: u32 = u32::MAX;

#[derive(Clone, Copy)]
struct Arc {
    to: Node,
    next: u32,
    room: i64,
}

#[derive(Default)]
pub(crate) struct Network {
    /// What the source can still send to each node; negative for what the sink can still take.
    surplus: Vec<i64>,
    first: Vec<u32>,
    /// Arc `n ^ 1` is the reverse of arc `n`.
    arcs: Vec<Arc>,
    level: Vec<u32>,
    current: Vec<u32>,
    queue: Vec<Node>,
    path: Vec<u32>,
}

impl Network {
    pub fn clear(&mut self) {
        self.surplus.clear();
        self.first.clear();
        self.arcs.clear();
    }

    pub fn size(&self) -> usize {
        self.first.len() + self.arcs.len()
    }

    pub fn add_node(&mut self) -> Node {
        self.surplus.push(0);
        self.first.push(NONE);
        self.first.len() as Node - 1
    }

    /// Charges `cost` if `node` ends on the sink side; a negative cost is charged on the source side.
    pub fn pull_to_source(&mut self, node: Node, cost: i64) {
        let surplus = &mut self.surplus[node as usize];
        *surplus = (*surplus + cost).clamp(-2 * INFINITE, 2 * INFINITE);
    }

    /// Charges `cost` if `from` ends on the source side and `to` on the sink side.
    pub fn add_arc(&mut self, from: Node, to: Node, cost: i64) {
        for (from, to, room) in [(from, to, cost), (to, from, 0)] {
            let next = std::mem::replace(&mut self.first[from as usize], self.arcs.len() as u32);
            self.arcs.push(Arc { to, next, room });
        }
    }

    /// Finds the cut, unless `spend` refuses a number of steps first.
    pub fn solve(&mut self, mut spend: impl FnMut(usize) -> Option<()>) -> Option<()> {
        while self.assign_levels() {
            spend(self.size())?;
            self.current.clone_from(&self.first);
            for source in 0..self.first.len() as Node {
                self.drain(source, &mut spend)?;
            }
        }
        Some(())
    }

    pub fn on_source_side(&self, node: Node) -> bool {
        self.level[node as usize] != NONE
    }

    /// Whether any sink is still within reach.
    fn assign_levels(&mut self) -> bool {
        self.level.clear();
        self.level.extend(self.surplus.iter().map(|&surplus| if surplus > 0 { 0 } else { NONE }));
        self.queue.clear();
        self.queue.extend((0..).zip(&self.level).filter(|&(_, &level)| level == 0).map(|(node, _)| node));
        let (mut next, mut reached_sink) = (0, false);
        while let Some(&node) = self.queue.get(next) {
            next += 1;
            reached_sink |= self.surplus[node as usize] < 0;
            let mut arc = self.first[node as usize];
            while let Some(&Arc { to, next, room }) = self.arcs.get(arc as usize) {
                if room > 0 && self.level[to as usize] == NONE {
                    self.level[to as usize] = self.level[node as usize] + 1;
                    self.queue.push(to);
                }
                arc = next;
            }
        }
        reached_sink
    }

    fn drain(&mut self, source: Node, spend: &mut impl FnMut(usize) -> Option<()>) -> Option<()> {
        self.path.clear();
        while self.surplus[source as usize] > 0 {
            let node = self.path.last().map_or(source, |&arc| self.arcs[arc as usize].to) as usize;
            if self.surplus[node] < 0 {
                spend(self.path.len())?;
                self.augment(source as usize, node);
            } else if let Some(&Arc { to, next, room }) = self.arcs.get(self.current[node] as usize) {
                if room > 0 && self.level[to as usize] == self.level[node] + 1 {
                    self.path.push(self.current[node]);
                } else {
                    self.current[node] = next;
                }
            } else if self.path.pop().is_some() {
                // A dead end: level zero is never entered.
                self.level[node] = 0;
            } else {
                break;
            }
        }
        Some(())
    }

    fn augment(&mut self, source: usize, sink: usize) {
        let ends = self.surplus[source].min(-self.surplus[sink]);
        let flow = self.path.iter().map(|&arc| self.arcs[arc as usize].room).fold(ends, i64::min);
        self.surplus[source] -= flow;
        self.surplus[sink] += flow;
        for &arc in &self.path {
            self.arcs[arc as usize].room -= flow;
            self.arcs[arc as usize ^ 1].room += flow;
        }
        if let Some(full) = self.path.iter().position(|&arc| self.arcs[arc as usize].room == 0) {
            self.path.truncate(full);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_brute_force_on_small_graphs() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut network = Network::default();
        for _ in 0..5000 {
            let nodes = random.u32(1..9);
            let pulls: Vec<i64> = (0..nodes).map(|_| random.i64(-9..10)).collect();
            let arcs: Vec<(Node, Node, i64)> = (0..random.u32(0..20))
                .map(|_| (random.u32(..nodes), random.u32(..nodes), [random.i64(0..8), 1 << 40][random.usize(..6) / 5]))
                .collect();
            let cost = |on_source_side: &dyn Fn(Node) -> bool| -> i64 {
                let terminal = (0..).zip(&pulls).filter(|&(node, &pull)| on_source_side(node) != (pull > 0));
                let cut = arcs.iter().filter(|&&(from, to, _)| on_source_side(from) && !on_source_side(to));
                terminal.map(|(_, pull)| pull.abs()).chain(cut.map(|arc| arc.2)).sum()
            };
            network.clear();
            for &pull in &pulls {
                let node = network.add_node();
                network.pull_to_source(node, pull);
            }
            arcs.iter().for_each(|&(from, to, cost)| network.add_arc(from, to, cost));
            network.solve(|_| Some(())).unwrap();
            let best = (0..1u32 << nodes).map(|set| cost(&|node| set >> node & 1 == 1)).min();
            assert_eq!(Some(cost(&|node| network.on_source_side(node))), best, "{pulls:?} {arcs:?}");
        }
    }

    #[test]
    fn stops_when_the_work_is_refused() {
        let mut network = Network::default();
        let (a, b) = (network.add_node(), network.add_node());
        network.pull_to_source(a, 1);
        network.pull_to_source(b, -1);
        network.add_arc(a, b, 1);
        assert_eq!(network.solve(|_| None), None);
    }
}
