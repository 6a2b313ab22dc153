//! Sets room aside for the pods that wait for a node, or soon will, so that no drain takes it.

use std::collections::BTreeSet;

use crate::goals::ReservedRoom;
use crate::node_set::{Cards, NodeSet};
use crate::placer::Placer;
use crate::plan::Reservation;
use crate::problem::{NodeId, ShapeId};
use crate::state::State;

/// Reserves room for each pending pod that fits somewhere, but for the pods that a goal looks
/// after.
pub(crate) fn reserve(state: State<'_>) -> (State<'_>, Vec<Reservation>) {
    let problem = state.problem();
    let deferred = problem.goals.deferred(problem.pending.len());
    let mut seats = Seats::new(state);
    let waiting = (0..problem.pending.len()).filter(|&pending| !deferred[pending]);
    let reservations = waiting.filter_map(|pending| seats.take(pending, problem.pending[pending]));
    let reservations = reservations.collect();
    (seats.placer.into_state(), reservations)
}

/// Reserves room for running pods, choosing each place as if the pods before it had moved.
pub(crate) fn reserve_rooms<'p>(
    mut state: State<'p>,
    reserved_rooms: &[ReservedRoom],
) -> (State<'p>, Vec<Reservation>) {
    if reserved_rooms.is_empty() {
        return (state, Vec::new());
    }
    let mut seats = Seats::new(state.clone());
    let reservations = reserved_rooms.iter().filter_map(|&room| {
        // Only the counters matter at home, since no pod goes there.
        let leave = |state: &mut State<'_>| state.unplace(room.shape, room.home, Cards::NONE);
        seats.placer.update(room.home, leave);
        seats.take(room.pending, room.shape)
    });
    let reservations: Vec<_> = reservations.collect();
    for reservation in &reservations {
        state.place(
            state.problem().pending[reservation.pending],
            reservation.node,
            reservation.cards,
        );
    }
    (state, reservations)
}

/// Finds places for pending pods, and remembers the shapes that have found none.
struct Seats<'p> {
    placer: Placer<'p>,
    candidates: NodeSet,
    hopeless: BTreeSet<ShapeId>,
}

impl<'p> Seats<'p> {
    fn new(state: State<'p>) -> Self {
        let problem = state.problem();
        let candidates = problem.pools.iter().flat_map(|pool| &pool.candidates);
        let nodes: Vec<NodeId> = (0..problem.nodes.len()).collect();
        Self {
            placer: Placer::new(state, &nodes),
            candidates: candidates.copied().collect(),
            hopeless: BTreeSet::new(),
        }
    }

    /// Reserves a place as a packing scheduler would: on a node in use that is no candidate,
    /// failing that on a candidate, and on an empty GPU node last.
    fn take(&mut self, pending: usize, shape: ShapeId) -> Option<Reservation> {
        if self.hopeless.contains(&shape) {
            return None;
        }
        let placer = &mut self.placer;
        let in_use = |node| placer.state().in_use(node);
        let place = placer
            .tightest_among(shape, |node| {
                in_use(node) && !self.candidates.contains(node)
            })
            .or_else(|| placer.tightest_among(shape, in_use))
            .or_else(|| placer.tightest(shape));
        let Some((node, cards)) = place else {
            self.hopeless.insert(shape);
            return None;
        };
        placer.update(node, |state| state.place(shape, node, cards));
        Some(Reservation {
            pending,
            node,
            cards,
        })
    }
}
