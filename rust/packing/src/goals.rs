//! What a problem asks for besides consolidation.

use crate::problem::{NodeId, ShapeId};

#[derive(Clone, Debug, Default)]
pub struct Goals {
    /// Candidates that must be emptied, or else lose as many of their pods as fit elsewhere.
    pub evacuations: Vec<NodeId>,
    /// Candidates that an administrator has cordoned. They go before any other consolidation.
    pub urgent: Vec<NodeId>,
    /// Pods that someone will have to move, unless the plan does.
    pub reserved_rooms: Vec<ReservedRoom>,
    /// The pending pods for which to make room, most urgent first. Each list gets it all or none.
    pub gangs: Vec<Vec<usize>>,
    /// For each pool, whether its rooms will be made. Those of the others are only advice.
    pub acting: Vec<bool>,
}

/// A running pod for which room is held elsewhere.
#[derive(Clone, Copy, Debug)]
pub struct ReservedRoom {
    pub home: NodeId,
    /// Chooses the place.
    pub shape: ShapeId,
    /// The pending pod that takes the place: the same without rules or marks. The pod may stay at
    /// home for good, so that is where the other pods' rules must count it.
    pub pending: usize,
}

impl Goals {
    /// Whether each pending pod gets its room from a goal, instead of at the start.
    #[must_use]
    pub fn deferred(&self, pending: usize) -> Vec<bool> {
        let mut deferred = vec![false; pending];
        let gangs = self.gangs.iter().flatten().copied();
        for index in self
            .reserved_rooms
            .iter()
            .map(|room| room.pending)
            .chain(gangs)
        {
            deferred[index] = true;
        }
        deferred
    }
}
