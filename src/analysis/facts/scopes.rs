//! What the branches and conditional traps on the way to a point have shown.
//!
//! The edges that show something form a tree of scopes. A block's scope is the nearest common ancestor of those of its
//! live incoming edges, so it follows the edges that can be taken, which a dominator tree would not.

use super::relations::Relation;
use crate::eval::Fact;
use crate::host::Map;
use cranelift_codegen::entity::{PrimaryMap, SecondaryMap, entity_impl};
use cranelift_codegen::ir::Value;
use cranelift_codegen::packed_option::PackedOption;

/// How many of the latest findings about a value are searched. The earlier ones belong to arms that have been left.
const SEARCH_LIMIT: usize = 32;

/// The default is the root, where nothing has been shown.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Scope(u32);
entity_impl!(Scope);

#[derive(Clone, Copy, PartialEq, Eq)]
struct Link(u32);
entity_impl!(Link);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Finding {
    Fact(Value, Fact),
    Relation(Relation),
}

#[derive(Clone, Copy, Default)]
struct Node {
    parent: Scope,
    /// A farther ancestor, spaced so that any ancestor is a logarithmic number of steps away.
    leap: Scope,
    depth: u32,
    /// Its own findings are those from this one up to the next scope's first.
    first: u32,
}

struct Entry {
    scope: Scope,
    /// The one before about the same value, or the same pair.
    earlier: PackedOption<Link>,
}

#[derive(Default)]
pub(super) struct Scopes {
    nodes: PrimaryMap<Scope, Node>,
    entries: PrimaryMap<Link, Entry>,
    findings: Vec<Finding>,
    latest_fact: SecondaryMap<Value, PackedOption<Link>>,
    latest_relation: Map<[Value; 2], Link>,
}

impl Scopes {
    pub fn reset(&mut self, values: usize) {
        self.nodes.clear();
        self.nodes.push(Node::default());
        self.entries.clear();
        self.findings.clear();
        self.latest_fact.clear();
        self.latest_fact.resize(values);
        self.latest_relation.clear();
    }

    /// The scope inside `parent` that adds these findings. That is `previous`, if it did just that.
    pub fn enter(&mut self, parent: Scope, findings: &[Finding], previous: Scope) -> Scope {
        if findings.is_empty() {
            return parent;
        }
        if previous != Scope::default()
            && self.nodes[previous].parent == parent
            && self.own_findings(previous) == findings
        {
            return previous;
        }
        let up = self.nodes[parent];
        let far = self.nodes[up.leap];
        let leap = if up.depth - far.depth == far.depth - self.nodes[far.leap].depth { far.leap } else { parent };
        let scope = self.nodes.push(Node { parent, leap, depth: up.depth + 1, first: self.findings.len() as u32 });
        for finding in findings {
            let link = self.entries.next_key();
            let earlier = match finding {
                Finding::Fact(value, _) => std::mem::replace(&mut self.latest_fact[*value], link.into()),
                Finding::Relation(relation) => self.latest_relation.insert(relation.pair, link).into(),
            };
            self.entries.push(Entry { scope, earlier });
        }
        self.findings.extend(findings);
        scope
    }

    fn own_findings(&self, scope: Scope) -> &[Finding] {
        let end = self.nodes.get(Scope(scope.0 + 1)).map_or(self.findings.len(), |next| next.first as usize);
        &self.findings[self.nodes[scope].first as usize..end]
    }

    #[inline]
    pub fn mentions(&self, value: Value) -> bool {
        self.latest_fact[value].is_some()
    }

    /// The innermost finding about `value`, which includes those round it.
    #[inline]
    pub fn fact(&self, scope: Scope, value: Value) -> Option<&Fact> {
        match self.visible(scope, self.latest_fact[value].expand()).next()? {
            Finding::Fact(_, fact) => Some(fact),
            Finding::Relation(_) => None,
        }
    }

    pub fn relations(&self, scope: Scope, pair: [Value; 2]) -> impl Iterator<Item = &Relation> {
        self.visible(scope, self.latest_relation.get(&pair).copied()).filter_map(|finding| match finding {
            Finding::Relation(relation) => Some(relation),
            Finding::Fact(..) => None,
        })
    }

    #[inline]
    fn visible(&self, scope: Scope, latest: Option<Link>) -> impl Iterator<Item = &Finding> {
        let links = std::iter::successors(latest, |&link| self.entries[link].earlier.expand()).take(SEARCH_LIMIT);
        links
            .filter(move |&link| self.encloses(self.entries[link].scope, scope))
            .map(|link| &self.findings[link.0 as usize])
    }

    #[inline]
    fn encloses(&self, outer: Scope, inner: Scope) -> bool {
        outer.0 <= inner.0 && self.ancestor_at(inner, self.nodes[outer].depth) == outer
    }

    pub fn common(&self, a: Scope, b: Scope) -> Scope {
        let (mut a, mut b) = (self.ancestor_at(a, self.nodes[b].depth), self.ancestor_at(b, self.nodes[a].depth));
        while a != b {
            let (left, right) = (self.nodes[a], self.nodes[b]);
            (a, b) = if left.leap == right.leap { (left.parent, right.parent) } else { (left.leap, right.leap) };
        }
        a
    }

    #[inline]
    fn ancestor_at(&self, mut scope: Scope, depth: u32) -> Scope {
        while self.nodes[scope].depth > depth {
            let Node { parent, leap, .. } = self.nodes[scope];
            scope = if self.nodes[leap].depth >= depth { leap } else { parent };
        }
        scope
    }
}
