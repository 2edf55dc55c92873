//! Cycles of the value graph. An instruction on one delays every later iteration; others run beside it.

use crate::host::Inspect;
use crate::ir::Ir;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::Value;

#[derive(Clone, Default)]
struct Node {
    /// Zero until visited.
    number: u32,
    lowest: u32,
    /// Zero until the value's component is complete.
    component: u32,
}

/// Tarjan's strongly connected components, explored only from the values that are asked about.
#[derive(Default)]
pub(crate) struct Recurrences {
    nodes: SecondaryMap<Value, Node>,
    visited: u32,
}

impl Recurrences {
    pub fn on_one_cycle(&mut self, ir: &Ir<'_>, input: Value, user: Value) -> bool {
        if ir.loops().depth(ir.def_block(input)) == 0 {
            return false;
        }
        if self.nodes[user].number == 0 {
            self.explore(ir, user);
        }
        self.nodes[input].component == self.nodes[user].component
    }

    fn explore(&mut self, ir: &Ir<'_>, start: Value) {
        let mut path = vec![(start, 0)];
        let mut open = Vec::new();
        while let Some(&mut (value, ref mut position)) = path.last_mut() {
            if *position == 0 {
                self.visited += 1;
                self.nodes[value] = Node { number: self.visited, lowest: self.visited, component: 0 };
                open.push(value);
            }
            *position += 1;
            match input(ir, *position - 1, value) {
                Some(input) if ir.loops().depth(ir.def_block(input)) == 0 => {}
                Some(input) if self.nodes[input].number == 0 => path.push((input, 0)),
                Some(input) => self.reach(value, input),
                None => {
                    path.pop();
                    let Node { number, lowest, .. } = self.nodes[value];
                    while number == lowest
                        && let Some(member) = open.pop_if(|member| self.nodes[*member].number >= number)
                    {
                        self.nodes[member].component = number;
                    }
                    if let Some(&(user, _)) = path.last() {
                        self.reach(user, value);
                    }
                }
            }
        }
    }

    fn reach(&mut self, value: Value, input: Value) {
        if self.nodes[input].component == 0 {
            self.nodes[value].lowest = self.nodes[value].lowest.min(self.nodes[input].lowest);
        }
    }
}

fn input(ir: &Ir<'_>, position: usize, value: Value) -> Option<Value> {
    match ir.as_param(value) {
        Some((block, index)) => Some(ir.edge_arg(*ir.incoming(block).get(position)?, index).unwrap_or(value)),
        None => ir.operands(ir.def(value)?).get(position).copied(),
    }
}
