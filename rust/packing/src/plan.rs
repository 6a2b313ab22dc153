//! The answers that the searches return, and the order in which answers are preferred.

use std::cmp::Reverse;

use crate::node_set::Cards;
use crate::problem::{NodeId, PodId, PoolId, Problem};
use crate::state::Misfit;

/// One pod, with the node and the cards that it goes to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Move {
    pub pod: PodId,
    pub to: NodeId,
    pub cards: Cards,
}

/// The moves that leave one node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Drain {
    pub node: NodeId,
    /// In the order in which the pods can move.
    pub moves: Vec<Move>,
    /// Under `gpu-only` alone: where the vendor's rule takes each fraction to fit.
    pub assumed: Vec<(PodId, NodeId)>,
    /// Under `gpu-only` alone: pods that it evicts though they really fit nowhere.
    pub stranded: Vec<PodId>,
}

impl Drain {
    #[must_use]
    pub fn new(node: NodeId, moves: Vec<Move>) -> Self {
        Self {
            node,
            moves,
            ..Self::default()
        }
    }

    /// Returns the nodes that take this drain's pods, and so must stay.
    pub fn receivers(&self) -> impl Iterator<Item = NodeId> + '_ {
        let assumed = self.assumed.iter().map(|&(_, node)| node);
        self.moves.iter().map(|step| step.to).chain(assumed)
    }
}

/// Ranks plans: by the cost freed, then by the fewest services down, then by the fewest evictions.
pub type Worth = (u64, Reverse<usize>, Reverse<usize>);

/// Returns the rank of these drains. A greater worth is a better plan.
#[must_use]
pub fn worth(problem: &Problem, drains: &[Drain]) -> Worth {
    let nodes = || drains.iter().map(|drain| &problem.nodes[drain.node]);
    let burden = Disruption::of(problem, nodes().flat_map(|node| &node.pods).copied());
    let cost = nodes().map(|node| node.cost).sum();
    (cost, Reverse(burden.outages), Reverse(burden.moves))
}

/// Room that is set aside for a pending pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reservation {
    /// An index into [`Problem::pending`].
    pub pending: usize,
    pub node: NodeId,
    pub cards: Cards,
}

/// Why a candidate stays.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stay {
    /// The node takes pods from a drained node, or has room reserved for a pending pod.
    Receives,
    /// This pod found no place. `misfits` counts the other allowed nodes by what stood in the way.
    NoRoom {
        pod: PodId,
        misfits: Vec<(Misfit, usize)>,
    },
}

/// The answer of [`crate::solve::solve`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Plan {
    /// The room of the pending pods, which is taken before any drain.
    pub reservations: Vec<Reservation>,
    /// The room for [`crate::goals::ReservedRoom`]s, which is taken after the urgent drains.
    pub reserved_rooms: Vec<Reservation>,
    /// The drains of all pools, in an order in which they can be carried out.
    pub drains: Vec<Drain>,
    /// Every candidate that is not emptied. An evacuated one is named for each pod that remains.
    pub stays: Vec<(NodeId, Stay)>,
    /// For each pool, a number of GPUs that no sound plan exceeds. `None` under `gpu-only`.
    pub bounds: Vec<Option<u64>>,
}

/// The moves after which a waiting pod fits, or a whole gang.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Room {
    pub pool: PoolId,
    /// In the order in which the pods can move.
    pub moves: Vec<Move>,
    /// The pending pods' places, which are free once every move has been made.
    pub arrivals: Vec<Reservation>,
}

impl Room {
    #[must_use]
    pub fn disruption(&self, problem: &Problem) -> Disruption {
        Disruption::of(problem, self.moves.iter().map(|step| step.pod))
    }
}

/// What some moves cost. Less is better: fewer pods moved, then fewer services taken down, then
/// less GPU room moved.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Disruption {
    pub moves: usize,
    pub outages: usize,
    pub gpu: i64,
}

impl Disruption {
    pub fn of(problem: &Problem, pods: impl IntoIterator<Item = PodId>) -> Self {
        pods.into_iter().fold(Self::default(), |sum, pod| Self {
            moves: sum.moves + 1,
            outages: sum.outages + usize::from(problem.pods[pod].outage),
            gpu: sum.gpu + problem.size_of(pod).0,
        })
    }
}

/// The answer of [`crate::make_room::make_room`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rooms {
    /// For the pending pods that are in no gang, and fit as things are.
    pub reservations: Vec<Reservation>,
    /// In an order in which they can be made.
    pub rooms: Vec<Room>,
}
