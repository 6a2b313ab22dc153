//! What a problem asks for besides consolidation, which only gets the room that these leave.

use crate::problem::{NodeId, ShapeId};

/// The nodes and pods that are served before consolidation.
#[derive(Clone, Debug, Default)]
pub struct Goals {
    /// Candidates that must be emptied, or else lose as many of their pods as fit elsewhere.
    pub evacuations: Vec<NodeId>,
    /// Candidates that are emptied whole or not at all, ahead of the others. A node that an
    /// administrator has cordoned is one.
    pub urgent: Vec<NodeId>,
    /// Room for the pods that someone will have to move, unless the plan does.
    pub reserved_rooms: Vec<ReservedRoom>,
    /// The pending pods for which to make room, the most urgent first. The pods of one list get
    /// room all together or not at all.
    pub gangs: Vec<Vec<usize>>,
    /// For each pool, whether its rooms will be made. The other pools' rooms are only advice, and
    /// are searched last.
    pub acting: Vec<bool>,
}

/// Room that is kept on another node for a pod that still runs at `home`.
#[derive(Clone, Copy, Debug)]
pub struct ReservedRoom {
    pub home: NodeId,
    /// The running pod's shape, by which the place is chosen.
    pub shape: ShapeId,
    /// The pending pod that takes the place: the same without rules or marks. The pod may stay at
    /// home for good, so that is where the other pods' rules must count it.
    pub pending: usize,
}

impl Goals {
    /// Returns, for each of the `pending` pods, whether a goal finds its room. The other pods get
    /// their room before anything else happens.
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
