//! Plans the drains that get their room before consolidation: evacuations, then urgent drains.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use crate::optimal::optimal;
use crate::placer::{Placer, homes};
use crate::plan::{Drain, Stay, worth};
use crate::problem::NodeId;
use crate::settle::{Settled, settle};
use crate::solve::{Control, Task};
use crate::state::State;

/// Empties the evacuated nodes, and moves what fits elsewhere off those that can't be emptied.
///
/// A node that is not emptied has a [`Stay::NoRoom`] for each pod that remains.
pub(crate) fn evacuate<'p>(state: State<'p>, control: Control<'p>) -> Settled<'p> {
    let nodes = state.problem().goals.evacuations.clone();
    if nodes.is_empty() {
        return Settled::nothing(state);
    }
    let task = Task::new(state, nodes, control);
    let whole = whole_nodes(&task);
    let mut placer = Placer::new(whole.state, &task.destinations);
    let (mut drains, mut stays) = (whole.drains, Vec::new());
    for (node, _) in whole.stays {
        let (drain, stuck) = part_of(&mut placer, node);
        drains.extend(Some(drain).filter(|drain| !drain.moves.is_empty()));
        stays.extend(stuck.into_iter().map(|stay| (node, stay)));
    }
    Settled::new(placer.into_state(), drains, stays)
}

/// Drains each urgent candidate whose pods all fit elsewhere, unless the node is `needed`.
pub(crate) fn drain_urgent<'p>(
    state: State<'p>,
    needed: &BTreeSet<NodeId>,
    control: Control<'p>,
) -> Settled<'p> {
    let mut nodes = state.problem().goals.urgent.clone();
    nodes.retain(|node| !needed.contains(node));
    if nodes.is_empty() {
        return Settled::nothing(state);
    }
    whole_nodes(&Task::new(state, nodes, control))
}

/// Empties as many of the task's candidates as it can.
///
/// An empty node is opened only for the pods that the nodes in use can't take. The slow search runs
/// only if best fit leaves a candidate over.
fn whole_nodes<'p>(task: &Task<'p>) -> Settled<'p> {
    let mut thrifty = task.clone();
    thrifty.destinations.retain(|&node| task.state.in_use(node));
    let greedy = settle(task, settle(&thrifty, Vec::new()).drains);
    if greedy.stays.is_empty() {
        return greedy;
    }
    let (problem, searched) = (task.state.problem(), optimal(task).settled);
    if worth(problem, &searched.drains).0 > worth(problem, &greedy.drains).0 {
        searched
    } else {
        greedy
    }
}

/// Moves those of a node's pods that fit elsewhere, the largest first, and explains the rest.
fn part_of(placer: &mut Placer<'_>, node: NodeId) -> (Drain, Vec<Stay>) {
    let problem = placer.state().problem();
    let mut residents = homes(problem, node);
    residents.sort_by_key(|resident| Reverse(problem.size_of(resident.pod)));
    placer.update(node, |state| state.close(node));
    let mut drain = Drain::new(node, Vec::new());
    // A pod that must join another may fit once that one has moved.
    loop {
        let before = residents.len();
        residents.retain(|&from| {
            let step = placer.shift(from, Placer::tightest);
            step.map(|step| drain.moves.push(step)).is_none()
        });
        if residents.len() == before {
            break;
        }
    }
    let stuck = residents.into_iter().map(|pod| placer.shortfall(pod));
    (drain, stuck.collect())
}
