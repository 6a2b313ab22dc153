//! Destinations in order of free GPU room, for best-fit searches that pass over most of them.
//!
//! Best-fit leaves thousands of nodes with scraps of room, which come first in that order. So the
//! nodes are shelved by their emptiest card and their free CPU, and a search opens only the shelves
//! that could serve its shape.

use std::collections::BTreeMap;

use crate::problem::{CARD, NodeId, Shape};
use crate::state::State;

/// A node's place in the order: its free GPU room, then its number.
type Rank = (i64, NodeId);

const CARD_CLASSES: i64 = 8;

/// The most that a node could give one pod.
#[derive(Clone, Copy)]
struct Offer {
    card: i64,
    cpu: i64,
    memory: i64,
}

impl Offer {
    fn shelf(self) -> (i64, u32) {
        let cpu = (self.cpu / 1000).checked_ilog2().map_or(0, |log| log + 1);
        (self.card * CARD_CLASSES / CARD, cpu)
    }

    fn covers(self, wanted: Self) -> bool {
        self.card >= wanted.card && self.cpu >= wanted.cpu && self.memory >= wanted.memory
    }
}

#[derive(Default)]
pub(crate) struct RoomIndex {
    shelves: BTreeMap<(i64, u32), BTreeMap<Rank, Offer>>,
}

impl RoomIndex {
    /// Adds a node to the index, unless the node is closed and so takes no pod.
    pub fn insert(&mut self, state: &State<'_>, node: NodeId) {
        if !state.room(node).closed {
            let (rank, offer) = entry(state, node);
            self.shelves
                .entry(offer.shelf())
                .or_default()
                .insert(rank, offer);
        }
    }

    /// Takes a node out of the index. Its room must be as it was when the node was inserted.
    pub fn remove(&mut self, state: &State<'_>, node: NodeId) {
        if !state.room(node).closed {
            let (rank, offer) = entry(state, node);
            self.shelves.entry(offer.shelf()).or_default().remove(&rank);
        }
    }

    /// Returns the node with the least free GPU room that `fits`. Nodes that are plainly too small
    /// for the shape are passed over without calling `fits`.
    pub fn first(&self, shape: &Shape, fits: impl Fn(NodeId) -> bool) -> Option<NodeId> {
        let wanted = Offer {
            card: shape.gpu.share,
            cpu: shape.cpu,
            memory: shape.memory,
        };
        let least = (shape.gpu.share * i64::from(shape.gpu.count), 0);
        let lowest = wanted.shelf();
        let mut best: Option<Rank> = None;
        for (_, shelf) in self
            .shelves
            .range(lowest..)
            .filter(|(key, _)| key.1 >= lowest.1)
        {
            let mut better = shelf
                .range(least..)
                .take_while(|(rank, _)| best.is_none_or(|b| **rank < b));
            let found = better.find(|(rank, offer)| offer.covers(wanted) && fits(rank.1));
            best = found.map(|(rank, _)| *rank).or(best);
        }
        best.map(|(_, node)| node)
    }
}

fn entry(state: &State<'_>, node: NodeId) -> (Rank, Offer) {
    let (room, cards) = (state.room(node), state.cards(node));
    let offer = Offer {
        card: cards.iter().copied().fold(0, i64::max),
        cpu: room.cpu.max(0),
        memory: room.memory.max(0),
    };
    // An overdrawn card must not hide the room on the others.
    ((cards.iter().map(|&free| free.max(0)).sum(), node), offer)
}
