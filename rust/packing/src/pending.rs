//! Room for the pods that wait for a node, or soon will, is set aside before consolidation.

use std::collections::BTreeSet;

use crate::goals::ReservedRoom;
use crate::node_set::{Cards, NodeSet};
use crate::placer::Placer;
use crate::plan::Reservation;
use crate::problem::{NodeId, ShapeId};
use crate::state::State;

/// Holds room for each pending pod that fits somewhere, but for those that a goal looks after.
pub(crate) fn reserve(state: State<'_>) -> (State<'_>, Vec<Reservation>) {
    let problem = state.problem();
    let deferred = problem.goals.deferred(problem.pending.len());
    let mut seats = Seats::new(state);
    let waiting = (0..problem.pending.len()).filter(|&pending| !deferred[pending]);
    let reservations = waiting.filter_map(|pending| seats.take(pending, problem.pending[pending]));
    let reservations = reservations.collect();
    (seats.placer.into_state(), reservations)
}

/// Holds room for running pods, as if they left one after another.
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

    /// On a node that stays anyway, failing that on a candidate, and on an empty GPU node last, as
    /// a packing scheduler would.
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
