//! Lists the callees of a profiled program by the calls that they got. The command line and `try` share this file.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;

const CALLEES_SHOWN: usize = 12;
const SITES_SHOWN: usize = 3;

/// For each callee, its calls from each site.
#[derive(Default)]
pub struct CallTable(BTreeMap<String, BTreeMap<String, u64>>);

/// Its sites are the hottest few, in order.
struct Row<'a> {
    callee: &'a str,
    calls: u64,
    sites: Vec<(&'a str, u64)>,
}

impl CallTable {
    pub fn add(&mut self, callee: &str, site: String, count: u64) {
        let own = self.0.entry(callee.to_owned()).or_default().entry(site).or_default();
        *own = own.saturating_add(count);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The most called first.
    fn rows(&self) -> Vec<Row<'_>> {
        let mut rows = Vec::new();
        for (callee, sites) in &self.0 {
            let calls = sites.values().copied().fold(0, u64::saturating_add);
            let mut sites: Vec<(&str, u64)> = sites.iter().map(|(site, &count)| (site.as_str(), count)).collect();
            sites.sort_by_key(|&(_, count)| Reverse(count));
            sites.truncate(SITES_SHOWN);
            rows.push(Row { callee, calls, sites });
        }
        rows.sort_by_key(|row| Reverse(row.calls));
        rows
    }

    pub fn as_json(&self) -> serde_json::Value {
        use serde_json::json;
        let mut rows = Vec::new();
        for Row { callee, calls, sites } in self.rows() {
            let sites: Vec<_> = sites.iter().map(|(site, count)| json!({ "site": site, "calls": count })).collect();
            rows.push(json!({ "name": callee, "calls": calls, "sites": sites }));
        }
        rows.into()
    }
}

impl fmt::Display for CallTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("The most called helpers, and their hottest call sites:")?;
        for Row { callee, calls, sites } in self.rows().into_iter().take(CALLEES_SHOWN) {
            write!(f, "\n{calls:>12}  {callee}")?;
            for (site, count) in sites {
                write!(f, "\n{:12}    {count} from {site}", "")?;
            }
        }
        Ok(())
    }
}
