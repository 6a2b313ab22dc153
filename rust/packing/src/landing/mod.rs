//! Replays the schedulers: where each replacement lands, and an order of evictions that suits them.
//!
//! A [`scene::Scene`] is what is asked, and a [`Replay`] is that scene while pods move. Fit comes
//! from [`State`], as it does for packing.

mod choice;
mod hami;
mod kai;
mod kube;
mod promises;
mod route;
pub mod scene;

use std::collections::BTreeMap;

use crate::node_set::Cards;
use crate::problem::{NodeId, ShapeId};
use crate::state::{Balances, State};
pub use promises::Harm;
pub use route::{Landing, Objection};
use scene::{Host, PeerGroupId, Profile, ReplayPodId, Scene};

/// A scene in which pods are being moved. Moves and promises can be taken back.
pub struct Replay<'s> {
    scene: &'s Scene,
    state: State<'s>,
    books: Books,
}

/// The changing part of a [`Replay`], for an owner that also keeps the scene.
pub struct Progress(Balances, Books);

/// What a replay tracks besides free room: the inputs of scoring, the promises, and an undo log.
struct Books {
    hosts: Vec<Host>,
    /// For each group, its members in each domain.
    peer_groups: Vec<BTreeMap<u32, i64>>,
    /// The node on which the plan holds room for each pod that has yet to move.
    promises: Vec<Option<NodeId>>,
    /// The pods that have been promised room on each node: the inverse of `promises`.
    promised: BTreeMap<NodeId, Vec<ReplayPodId>>,
    /// How many pods `HAMi` has lost count of, by shape, node and the bits of their cards.
    forgotten: BTreeMap<(ShapeId, NodeId, u64), i64>,
    changes: Vec<Change>,
    work: usize,
}

#[derive(Clone, Copy)]
enum Change {
    Charged(ReplayPodId, NodeId, Cards, i64),
    /// With the promise that the pod had before.
    Promised(ReplayPodId, Option<NodeId>),
}

impl<'s> Replay<'s> {
    /// Starts a replay with every pod at home, every node open, and no pending pod placed.
    #[must_use]
    pub fn new(scene: &'s Scene) -> Self {
        let peer_groups = scene.peer_groups.iter().enumerate().map(|(id, group)| {
            let mut counts = BTreeMap::new();
            for domain in group.members.iter().filter_map(|&n| scene.domain(id, n)) {
                *counts.entry(domain).or_default() += 1;
            }
            counts
        });
        let mut forgotten = BTreeMap::new();
        for &(shape, node, cards) in &scene.forgotten {
            *forgotten.entry((shape, node, cards.0)).or_default() += 1;
        }
        let books = Books {
            forgotten,
            hosts: scene.hosts.clone(),
            peer_groups: peer_groups.collect(),
            promises: vec![None; scene.replay_pods.len()],
            promised: BTreeMap::new(),
            changes: Vec::new(),
            work: 0,
        };
        let state = State::new(&scene.problem);
        Self {
            scene,
            state,
            books,
        }
    }

    /// Goes on from what [`Replay::suspend`] gave for the same scene.
    #[must_use]
    pub fn resume(scene: &'s Scene, Progress(balances, books): Progress) -> Self {
        let state = State::resume(&scene.problem, balances);
        Self {
            scene,
            state,
            books,
        }
    }

    #[must_use]
    pub fn suspend(self) -> Progress {
        Progress(self.state.suspend(), self.books)
    }

    #[must_use]
    pub fn state(&self) -> &State<'s> {
        &self.state
    }

    /// The nodes looked at so far, by which a caller bounds its search.
    #[must_use]
    pub fn work(&self) -> usize {
        self.books.work
    }

    /// Closes a node to new pods, or reopens it. [`Replay::undo`] does not take this back.
    pub fn set_closed(&mut self, node: NodeId, closed: bool) {
        if closed {
            self.state.close(node);
        } else {
            self.state.reopen(node);
        }
    }

    /// Returns a point to which [`Replay::undo`] can go back.
    #[must_use]
    pub fn mark(&self) -> usize {
        self.books.changes.len()
    }

    /// Takes back every move and promise since `mark`.
    pub fn undo(&mut self, mark: usize) {
        for change in self.books.changes.split_off(mark).into_iter().rev() {
            match change {
                Change::Charged(pod, node, cards, sign) => self.charge(pod, node, cards, -sign),
                Change::Promised(pod, node) => self.write_promise(pod, node),
            }
        }
    }

    /// Puts a replacement, or a pending pod, on a node. It checks nothing.
    pub fn place(&mut self, pod: ReplayPodId, node: NodeId, cards: Cards) {
        self.charge(pod, node, cards, 1);
        self.record(Change::Charged(pod, node, cards, 1));
    }

    /// Takes a pod off the node where it started.
    pub fn lift(&mut self, pod: ReplayPodId) {
        if let Some((node, cards)) = self.scene.replay_pods[pod].home {
            self.charge(pod, node, cards, -1);
            self.record(Change::Charged(pod, node, cards, -1));
        }
    }

    fn record(&mut self, change: Change) {
        self.books.changes.push(change);
    }

    fn charge(&mut self, pod: ReplayPodId, node: NodeId, cards: Cards, sign: i64) {
        let (shape, profile) = (self.scene.replay_pods[pod].shape, self.profile(pod));
        if sign > 0 {
            self.state.place(shape, node, cards);
        } else {
            self.state.unplace(shape, node, cards);
        }
        if let Some(use_alone) = self.scene.replay_pods[pod].forgotten_as {
            let key = (use_alone, node, cards.0);
            *self.books.forgotten.entry(key).or_default() += sign;
        }
        let host = &mut self.books.hosts[node];
        host.load = host.load.plus(profile.load, sign);
        host.sharers += sign * i64::from(self.scene.problem.shapes[shape].gpu.is_shared());
        for &group in &profile.marks {
            if let Some(domain) = self.scene.domain(group, node) {
                *self.books.peer_groups[group].entry(domain).or_default() += sign;
            }
        }
    }

    fn profile(&self, pod: ReplayPodId) -> &'s Profile {
        &self.scene.profiles[self.scene.replay_pods[pod].profile]
    }

    /// Returns, for each of `nodes`, how many of the group's pods are in that node's domain.
    fn peer_counts(&self, group: PeerGroupId, nodes: &[NodeId]) -> Vec<i64> {
        let mut counts = vec![0; self.scene.hosts.len()];
        for (&domain, &count) in &self.books.peer_groups[group] {
            counts[domain as usize] = count;
        }
        let domains = &self.scene.topologies[self.scene.peer_groups[group].topology];
        let count = |&node: &NodeId| domains[node].map_or(0, |domain| counts[domain as usize]);
        nodes.iter().map(count).collect()
    }
}
