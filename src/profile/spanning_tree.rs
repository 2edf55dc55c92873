//! Counts few edges, and works out the rest (Knuth, 1973; Ball and Larus, 1994).
//!
//! What flows into a block flows out of it. So the edges of any spanning tree follow from the others, and the tree of greatest
//! weight leaves the counters on the coolest edges. Threads, traps and calls that never return upset that balance a little,
//! so an edge that comes out negative is taken for zero.

/// Nodes are numbered from zero.
#[derive(Clone, Copy)]
pub(super) struct FlowEdge {
    pub from: usize,
    pub to: usize,
}

pub(super) struct SpanningTree {
    nodes: usize,
    edges: Vec<FlowEdge>,
    /// The edges that are not in the tree, and so need a counter.
    pub counted: Vec<usize>,
    /// Each node but the roots, with the edge to its parent. Children come first.
    branches: Vec<(usize, usize)>,
}

impl SpanningTree {
    /// Kruskal's algorithm. An edge with no weight stays out of the tree.
    pub fn new(nodes: usize, edges: Vec<FlowEdge>, weights: &[Option<f64>]) -> Self {
        let mut heaviest_first: Vec<usize> = (0..edges.len()).collect();
        heaviest_first.sort_by(|&a, &b| weights[b].unwrap_or(0.0).total_cmp(&weights[a].unwrap_or(0.0)));
        let (mut leaders, mut counted) = (Vec::from_iter(0..nodes), Vec::new());
        let mut neighbours = vec![Vec::new(); nodes];
        for index in heaviest_first {
            let FlowEdge { from, to } = edges[index];
            let [a, b] = [from, to].map(|node| leader_of(&mut leaders, node));
            if a == b || weights[index].is_none() {
                counted.push(index);
            } else {
                leaders[a] = b;
                neighbours[from].push((to, index));
                neighbours[to].push((from, index));
            }
        }
        counted.sort_unstable();

        let (mut branches, mut is_seen) = (Vec::new(), vec![false; nodes]);
        for root in 0..nodes {
            let mut pending = vec![root];
            is_seen[root] = true;
            while let Some(parent) = pending.pop() {
                for (child, edge) in std::mem::take(&mut neighbours[parent]) {
                    if !std::mem::replace(&mut is_seen[child], true) {
                        branches.push((child, edge));
                        pending.push(child);
                    }
                }
            }
        }
        branches.reverse();
        Self { nodes, edges, counted, branches }
    }

    pub fn edges(&self) -> &[FlowEdge] {
        &self.edges
    }

    /// The count of every edge, from those of [`Self::counted`].
    pub fn solve(&self, readings: impl Iterator<Item = u64>) -> Vec<u64> {
        let (mut counts, mut surplus) = (vec![0; self.edges.len()], vec![0i128; self.nodes]);
        let mut settle = |surplus: &mut [i128], edge: usize, count: i128| {
            counts[edge] = count.clamp(0, u64::MAX.into()) as u64;
            surplus[self.edges[edge].from] -= count;
            surplus[self.edges[edge].to] += count;
        };
        for (&edge, reading) in self.counted.iter().zip(readings) {
            settle(&mut surplus, edge, reading.into());
        }
        for &(node, edge) in &self.branches {
            let count = if self.edges[edge].from == node { surplus[node] } else { -surplus[node] };
            settle(&mut surplus, edge, count);
        }
        counts
    }
}

/// A union-find with path halving.
fn leader_of(leaders: &mut [usize], mut node: usize) -> usize {
    while leaders[node] != node {
        leaders[node] = leaders[leaders[node]];
        node = leaders[node];
    }
    node
}
