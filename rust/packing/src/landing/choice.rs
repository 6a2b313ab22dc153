//! A scheduler's choice of node and of cards for one pod.

use std::cmp::Reverse;

use super::scene::{ReplayPodId, Scheduler};
use super::{Replay, hami, kai, kube};
use crate::node_set::{Cards, NodeSet};
use crate::problem::{NodeId, ShapeId};

/// How strongly an anchor pod draws a replacement to its node: ten affinity terms of weight 100.
const ANCHOR_PULL: i64 = 1000;

/// The nodes on which a pod fits, and their scores.
pub(super) struct Contest {
    nodes: Vec<NodeId>,
    /// One list of scores for each release or common set-up that differs, the likeliest first.
    variants: Vec<Vec<i64>>,
    /// Whether the scheduler breaks ties at random. Otherwise the first node by name wins.
    random_ties: bool,
    /// How many of the nodes the scheduler looks at in the worst case, if not all.
    pub sample: Option<usize>,
}

impl Contest {
    /// The nodes that may win, the likeliest first.
    pub fn winners(&self) -> Vec<NodeId> {
        let Some(first) = self.variants.first() else {
            return self.nodes.clone();
        };
        let indexes = 0..self.nodes.len();
        let likeliest = indexes.clone().max_by_key(|&at| (first[at], Reverse(at)));
        let mut found: Vec<usize> = likeliest.into_iter().collect();
        if self.random_ties {
            let bars: Vec<i64> = self.variants.iter().map(|all| self.bar(all)).collect();
            let wins = |at: usize| self.variants.iter().zip(&bars).any(|(v, &b)| v[at] >= b);
            found.extend(indexes.filter(|&at| Some(at) != likeliest && wins(at)));
        }
        found.into_iter().map(|at| self.nodes[at]).collect()
    }

    /// Returns the least score that can win, which is the best score of the worst possible sample.
    fn bar(&self, scores: &[i64]) -> i64 {
        match self.sample {
            Some(size) => *scores.to_vec().select_nth_unstable(size - 1).1,
            None => scores.iter().copied().max().unwrap_or(0),
        }
    }

    /// Returns the `spare` nodes that could beat or tie with the best of the other nodes.
    fn rivals(&self, spare: &NodeSet) -> Vec<NodeId> {
        let others = |scores: &[i64]| {
            let scored = self.nodes.iter().zip(scores);
            let others = scored.filter(|&(&node, _)| !spare.contains(node));
            others.map(|(_, &score)| score).max().unwrap_or(i64::MIN)
        };
        let bars: Vec<i64> = self.variants.iter().map(|all| others(all)).collect();
        let anyone = self.sample.is_some() || bars.is_empty();
        let wins = |at: usize| anyone || self.variants.iter().zip(&bars).any(|(v, &b)| v[at] >= b);
        let nodes = self.nodes.iter().enumerate();
        let rivals = nodes.filter(|&(at, &node)| spare.contains(node) && wins(at));
        rivals.map(|(_, &node)| node).collect()
    }
}

impl Replay<'_> {
    /// Returns the nodes on which the pod's scheduler may put its replacement, the likeliest first.
    pub fn winners(&mut self, pod: ReplayPodId) -> Vec<NodeId> {
        self.contest(pod, None).winners()
    }

    /// Returns the `spare` nodes that must be closed for the pod to land as if all of them were.
    ///
    /// The `spare` nodes must be closed when this is called, and are closed again when it returns.
    pub(super) fn rivals(
        &mut self,
        pod: ReplayPodId,
        anchor: Option<NodeId>,
        spare: &[NodeId],
    ) -> Vec<NodeId> {
        let expected: NodeSet = self.contest(pod, anchor).winners().into_iter().collect();
        let set: NodeSet = spare.iter().copied().collect();
        for &node in spare {
            self.state.reopen(node);
        }
        let mut closed = Vec::new();
        loop {
            let contest = self.contest(pod, anchor);
            let mut rivals = contest.rivals(&set);
            // Even nodes that lose take part in how scores are scaled, and can change the winner.
            if rivals.is_empty() && !contest.winners().iter().all(|&n| expected.contains(n)) {
                rivals = contest.nodes;
                rivals.retain(|&node| set.contains(node));
            }
            if rivals.is_empty() {
                break;
            }
            for &node in &rivals {
                self.state.close(node);
            }
            closed.extend(rivals);
        }
        for &node in spare {
            self.state.close(node);
        }
        closed
    }

    /// Scores the nodes as the pod's scheduler would, with an anchor pod on `anchor` if given.
    pub(super) fn contest(&mut self, pod: ReplayPodId, anchor: Option<NodeId>) -> Contest {
        let scheduler = self.profile(pod).scheduler;
        let mut contest = Contest {
            nodes: Vec::new(),
            variants: Vec::new(),
            random_ties: true,
            sample: None,
        };
        self.books.work += self.scene.hosts.len();
        let size = kube::sample_size(self.scene.hosts.len());
        let mut others = 0;
        match scheduler {
            Scheduler::Kai {
                spread_nodes,
                spread_cards,
            } => {
                let waits = kai::nodes_not_yet_free(self, pod);
                self.without_terminating(|replay| {
                    contest.nodes = replay.fitting(pod);
                    let pulls = replay.pulls(pod, &contest.nodes, anchor);
                    let spreads = (spread_nodes, spread_cards);
                    let scores = kai::scores(replay, pod, &contest.nodes, &pulls, &waits, spreads);
                    contest.variants = vec![scores];
                });
                contest.random_ties = false;
                return contest;
            }
            Scheduler::Kube(scoring) => {
                contest.nodes = self.fitting(pod);
                let pulls = self.pulls(pod, &contest.nodes, anchor);
                contest.variants = kube::scores(self, pod, &contest.nodes, &pulls, scoring);
            }
            Scheduler::Hami { spread_nodes, .. } => {
                (contest.nodes, contest.variants) = hami::scores(self, pod, spread_nodes);
                // HAMi is handed kube-scheduler's sample, in which nodes without room take places.
                if self.scene.hosts.len() > size {
                    others = hami::other_feasible_nodes(self, pod, &contest.nodes);
                }
            }
            Scheduler::Unknown => contest.nodes = self.fitting(pod),
        }
        let least_seen = size.saturating_sub(others).max(1);
        contest.sample = (contest.nodes.len() > least_seen).then_some(least_seen);
        contest
    }

    /// The cards that its scheduler gives a pod on a node, if it fits there now.
    #[must_use]
    pub fn cards_for(&self, pod: ReplayPodId, node: NodeId) -> Option<Cards> {
        let shape = self.scene.replay_pods[pod].shape;
        let tightest = self.state.fit(shape, node).ok()?;
        let gpu = self.scene.problem.shapes[shape].gpu;
        let chosen = match self.profile(pod).scheduler {
            Scheduler::Kai {
                spread_cards: true, ..
            } => {
                let free = self.state.cards(node);
                let mut cards: Vec<usize> = (0..free.len()).collect();
                cards.retain(|&card| self.state.card_takes(gpu, node, card));
                cards.sort_by_key(|&card| Reverse(free[card]));
                let emptiest = cards.iter().take(gpu.count as usize);
                emptiest.fold(Cards::NONE, |cards, &card| cards.with(card))
            }
            Scheduler::Hami { spread_cards, .. } => {
                hami::cards(self, gpu, node, spread_cards).unwrap_or(tightest)
            }
            _ => return Some(tightest),
        };
        Some(self.state.fit_on(shape, node, chosen).unwrap_or(tightest))
    }

    /// Runs `look` on the fleet as it will be once the terminating pods have gone.
    pub(super) fn without_terminating<R>(&mut self, look: impl FnOnce(&Self) -> R) -> R {
        for &(shape, node, cards) in &self.scene.terminating {
            self.state.unplace(shape, node, cards);
        }
        let seen = look(self);
        for &(shape, node, cards) in &self.scene.terminating {
            self.state.place(shape, node, cards);
        }
        seen
    }

    /// Whether the node is open, has the CPU, memory and slot for the shape, and suits its rules.
    pub(super) fn fits_but_for_gpus(&self, shape: ShapeId, node: NodeId) -> bool {
        let (needs, room) = (&self.scene.problem.shapes[shape], self.state.room(node));
        let roomy = needs.cpu <= room.cpu.max(0) && needs.memory <= room.memory.max(0);
        roomy && room.slots > 0 && !room.closed && self.state.rules_are_met(shape, node)
    }

    /// The nodes that the pod's scheduler would score, in order.
    pub(super) fn fitting(&self, pod: ReplayPodId) -> Vec<NodeId> {
        let shape = self.scene.replay_pods[pod].shape;
        let allowed = self.scene.problem.allowed(shape).iter();
        let fits = |&node: &NodeId| self.state.fit(shape, node).is_ok();
        let mut nodes: Vec<NodeId> = allowed.filter(fits).collect();
        let strays = self.scene.nodes(self.profile(pod).strays).iter();
        nodes.extend(strays.filter(|&node| self.fits_but_for_gpus(shape, node)));
        nodes.sort_unstable();
        nodes.dedup();
        nodes
    }

    /// Returns each node's weight of preferred pod affinity, an anchor's included. KAI and
    /// kube-scheduler score this with the same plugin.
    fn pulls(&self, pod: ReplayPodId, nodes: &[NodeId], anchor: Option<NodeId>) -> Vec<i64> {
        let anchored = |&node| ANCHOR_PULL * i64::from(Some(node) == anchor);
        let mut pulls: Vec<i64> = nodes.iter().map(anchored).collect();
        for &(group, weight) in &self.profile(pod).pulls {
            for (pull, count) in pulls.iter_mut().zip(self.peer_counts(group, nodes)) {
                *pull += weight * count;
            }
        }
        pulls
    }
}
