//! Splits the pools into groups that share no node and no counter, and so can be planned apart.

use std::collections::BTreeMap;

use crate::problem::{Pool, PoolId, Problem, Strategy};
use crate::rules::Rule;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Shared {
    Node(usize),
    Counter(usize),
}

/// Returns the groups, each with its pools in order. Pools without candidates are left out.
pub(crate) fn independent_groups(problem: &Problem, pools: &[Pool]) -> Vec<Vec<PoolId>> {
    let mut group_of: Vec<PoolId> = (0..pools.len()).collect();
    let mut first_user = BTreeMap::new();
    for (id, pool) in pools.iter().enumerate() {
        for thing in touched(problem, pool) {
            let theirs = group_of[*first_user.entry(thing).or_insert(id)];
            let ours = group_of[id];
            if theirs != ours {
                let members = group_of.iter_mut().filter(|group| **group == ours);
                members.for_each(|group| *group = theirs);
            }
        }
    }
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (id, pool) in pools.iter().enumerate() {
        if !pool.candidates.is_empty() {
            groups.entry(group_of[id]).or_default().push(id);
        }
    }
    groups.into_values().collect()
}

/// Returns the nodes and the counters that a pool's drains could read or change.
fn touched(problem: &Problem, pool: &Pool) -> Vec<Shared> {
    let mut nodes = problem.destinations(&pool.candidates);
    nodes.extend(&pool.candidates);
    if pool.strategy == Strategy::GpuOnly && !pool.candidates.is_empty() {
        nodes.extend(problem.node_sets[pool.destinations].iter());
    }
    let mut things: Vec<_> = nodes.into_iter().map(Shared::Node).collect();
    for node in pool.candidates.iter().map(|&node| &problem.nodes[node]) {
        for shape in node.pods.iter().map(|&pod| problem.shape_of(pod)) {
            let read = shape.rules.iter().flat_map(Rule::counters);
            things.extend(read.chain(&shape.marks).map(|&id| Shared::Counter(id)));
        }
    }
    things
}
