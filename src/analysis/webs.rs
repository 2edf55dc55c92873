//! Webs of block parameters that pass their values to one another, and must therefore change together.

use crate::host::{Inspect, Map};
use crate::ir::Ir;
use cranelift_codegen::ir::Value;

/// The webs that can be reached from `seeds`, each sorted. `linked` adds the values that a parameter is tied to.
///
/// Only parameters whose type is ours to change belong to one.
pub(crate) fn param_webs(
    ir: &Ir<'_>,
    seeds: impl IntoIterator<Item = Value>,
    linked: impl Fn(Value, &mut Vec<Value>),
) -> Vec<Vec<Value>> {
    let mut pending: Vec<Value> = seeds.into_iter().collect();
    let (mut is_member, mut links) = (Map::<Value, bool>::default(), Map::<Value, Vec<Value>>::default());
    let mut members = Vec::new();
    while let Some(param) = pending.pop() {
        if ir.def(param).is_some() || is_member.contains_key(&param) {
            continue;
        }
        is_member.insert(param, ir.is_free_param(param));
        if is_member[&param] {
            members.push(param);
            let first = pending.len();
            linked(param, &mut pending);
            for &other in pending[first..].iter().filter(|&&other| ir.def(other).is_none()) {
                links.entry(param).or_default().push(other);
                links.entry(other).or_default().push(param);
            }
        }
    }
    let mut webs = Vec::new();
    for seed in members {
        let mut web = Vec::new();
        pending.push(seed);
        while let Some(param) = pending.pop() {
            if is_member.insert(param, false) == Some(true) {
                web.push(param);
                pending.extend(links.get(&param).into_iter().flatten());
            }
        }
        if !web.is_empty() {
            web.sort_unstable();
            webs.push(web);
        }
    }
    webs
}
