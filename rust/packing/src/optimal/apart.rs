//! Leaves anti-affinity among a few replicas out of the search, and restores it afterwards.
//!
//! Such a rule closes only a few nodes of a large pool, yet it makes each workload a kind of its
//! own, and the search is fast only while pods are interchangeable. So the search ignores the rule,
//! and two replicas that end up on one node then trade places with other pods of their size.

use std::collections::BTreeMap;

use super::whole_cards::carried_out;
use crate::plan::{Drain, Move};
use crate::problem::{Problem, ShapeId};
use crate::rules::Rule;
use crate::solve::Task;
use crate::state::State;

/// A counter is sparse if there are this many destinations for each of its pods.
const NODES_PER_POD: usize = 20;
const PARTNERS_TRIED: usize = 64;

/// Returns, for each counter, whether the search may ignore it: it counts a few pods by single
/// nodes, and its rules only keep pods apart. `coarse` marks the topologies that group nodes.
pub fn sparse_counters(task: &Task<'_>, coarse: &[bool]) -> Vec<bool> {
    let problem = task.state.problem();
    let sparse = problem.counters.iter().map(|counter| {
        !coarse[counter.topology]
            && counter.members.len() * NODES_PER_POD <= task.destinations.len()
    });
    let mut sparse: Vec<bool> = sparse.collect();
    let rules = problem.shapes.iter().flat_map(|shape| &shape.rules);
    let others = rules.filter(|rule| !rule.only_repels());
    for &counter in others.flat_map(Rule::counters) {
        sparse[counter] = false;
    }
    sparse
}

/// Swaps the places of pods that are alike in `plain`, until no pod is beside one that it must
/// avoid.
pub fn set_apart(task: &Task<'_>, plain: &Problem, mut drains: Vec<Drain>) -> Vec<Drain> {
    let mut state = carried_out(task, &drains);
    let mut alike = BTreeMap::<ShapeId, Vec<&mut Move>>::new();
    for step in drains.iter_mut().flat_map(|drain| &mut drain.moves) {
        alike
            .entry(plain.pods[step.pod].shape)
            .or_default()
            .push(step);
    }
    for steps in alike.values_mut() {
        for first in 0..steps.len() {
            if is_apart(&mut state, *steps[first]) {
                continue;
            }
            for offset in (1..steps.len()).take(PARTNERS_TRIED) {
                let second = (first + offset) % steps.len();
                let (a, b) = (*steps[first], *steps[second]);
                let (new_a, new_b) = (Move { pod: a.pod, ..b }, Move { pod: b.pod, ..a });
                replace(&mut state, [a, b], [new_a, new_b]);
                if is_apart(&mut state, new_a) && is_apart(&mut state, new_b) {
                    (*steps[first], *steps[second]) = (new_a, new_b);
                    break;
                }
                replace(&mut state, [new_a, new_b], [a, b]);
            }
        }
    }
    drains
}

fn is_apart(state: &mut State<'_>, step: Move) -> bool {
    let problem = state.problem();
    let shape = problem.pods[step.pod].shape;
    let rules = &problem.shapes[shape].rules;
    state.unplace(shape, step.to, step.cards);
    let apart = rules
        .iter()
        .filter(|rule| rule.only_repels())
        .all(|rule| state.rule_is_met(rule, step.to));
    state.place(shape, step.to, step.cards);
    apart
}

fn replace(state: &mut State<'_>, old: [Move; 2], new: [Move; 2]) {
    let pods = &state.problem().pods;
    for step in old {
        state.unplace(pods[step.pod].shape, step.to, step.cards);
    }
    for step in new {
        state.place(pods[step.pod].shape, step.to, step.cards);
    }
}
