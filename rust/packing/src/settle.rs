//! Turns a strategy's proposal into drains that can be carried out in order.
//!
//! A proposal need only be sound as a final arrangement. Rules between pods also depend on who has
//! moved so far, so the drains are replayed a pod at a time, and those that never get their turn
//! are dropped. Then each remaining candidate is tried once more, which also tells why it stays.

use std::collections::BTreeSet;

use crate::placer::{Placer, home};
use crate::plan::{Drain, Move, Stay};
use crate::problem::NodeId;
use crate::solve::Task;
use crate::state::State;

/// Drains that can be carried out in their order, and the reasons of the candidates that stay.
pub struct Settled<'p> {
    /// With the drains carried out.
    pub state: State<'p>,
    pub drains: Vec<Drain>,
    pub stays: Vec<(NodeId, Stay)>,
}

impl<'p> Settled<'p> {
    pub(crate) fn new(state: State<'p>, drains: Vec<Drain>, stays: Vec<(NodeId, Stay)>) -> Self {
        Self {
            state,
            drains,
            stays,
        }
    }

    pub(crate) fn nothing(state: State<'p>) -> Self {
        Self::new(state, Vec::new(), Vec::new())
    }
}

/// Returns the proposal's drains that can be carried out, and any further drains that still fit.
///
/// The proposal's order and places are kept wherever the rules between pods allow it.
#[must_use]
pub fn settle<'p>(task: &Task<'p>, mut proposal: Vec<Drain>) -> Settled<'p> {
    let mut placer = Placer::new(task.state.clone(), &task.destinations);
    let mut drains = Vec::new();
    loop {
        let before = drains.len();
        proposal.retain(|drain| {
            let replayed = replay(&mut placer, drain);
            replayed.map(|drain| drains.push(drain)).is_none()
        });
        if drains.len() == before {
            break;
        }
    }

    let mut receivers: BTreeSet<NodeId> = drains.iter().flat_map(Drain::receivers).collect();
    let mut rest = task.candidates.clone();
    rest.retain(|&node| !placer.state().room(node).closed);
    rest.sort_by_key(|&node| (task.state.utilization(node), node));
    let mut stays = Vec::new();
    for node in rest {
        if receivers.contains(&node) {
            stays.push((node, Stay::Receives));
            continue;
        }
        match placer.drain_or_explain(node) {
            Ok(moves) => {
                receivers.extend(moves.iter().map(|step| step.to));
                drains.push(Drain::new(node, moves));
            }
            Err(stay) => stays.push((node, stay)),
        }
    }
    Settled::new(placer.into_state(), drains, stays)
}

/// Carries out a drain's moves in some order that works, or changes nothing.
fn replay(placer: &mut Placer<'_>, drain: &Drain) -> Option<Drain> {
    let problem = placer.state().problem();
    placer.update(drain.node, |state| state.close(drain.node));
    let mut waiting = drain.moves.clone();
    let mut done = Vec::new();
    while !waiting.is_empty() {
        let before = done.len();
        waiting.retain(|&Move { pod, to, cards }| {
            let from = home(problem, pod);
            let step = placer.shift(from, |placer, shape| {
                Some((to, placer.state().fit_on(shape, to, cards).ok()?))
            });
            step.map(|step| done.push((from, step))).is_none()
        });
        if done.len() == before {
            placer.undo(&done);
            placer.update(drain.node, |state| state.reopen(drain.node));
            return None;
        }
    }
    let moves = done.into_iter().map(|(_, step)| step).collect();
    Some(Drain::new(drain.node, moves))
}
