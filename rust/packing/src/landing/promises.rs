//! The room that the plan has promised to pods that have yet to move.
//!
//! A pod that lands elsewhere than planned, or on another card, may take some of it. The pods that
//! lose theirs are promised another node if one has room to spare, and otherwise the step has
//! spoiled the plan.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::scene::{Manner, ReplayPodId};
use super::{Change, Landing, Replay};
use crate::node_set::Cards;
use crate::problem::NodeId;
use crate::state::Misfit;

/// Placements that the search for one node's order of arrivals may waste.
const SPARE_TRIES: usize = 60;

/// What a step does to the rest of the plan, the mildest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Harm {
    None,
    /// A pod lands on a node that the plan means to drain, so it will move again.
    Detour,
    /// A pod that moves later has lost its place.
    Spoils,
}

impl Replay<'_> {
    /// Holds room for the pods on their targets, or elsewhere if they would not get it there.
    pub fn promise(&mut self, pods: &[ReplayPodId]) {
        for &pod in pods {
            self.set_promise(pod, self.scene.replay_pods[pod].target);
        }
        for node in self.books.promised.keys().copied().collect::<Vec<_>>() {
            self.mend(node);
        }
    }

    /// Gives up the room held for pods that will not move after all.
    pub fn release(&mut self, pods: &[ReplayPodId]) {
        for &pod in pods {
            self.set_promise(pod, None);
        }
    }

    /// Mends the promises after these landings have been made, and returns the worst harm done.
    pub fn absorb(&mut self, landings: &[Landing]) -> Harm {
        let mut harm = Harm::None;
        let mut touched = Vec::new();
        for landing in landings {
            let alternatives = self
                .scene
                .nodes(self.scene.replay_pods[landing.pod].alternatives);
            if landing
                .node
                .is_some_and(|node| !alternatives.contains(node))
            {
                // It still needs its room, for when it moves again.
                harm = Harm::Detour;
            } else {
                self.set_promise(landing.pod, None);
                touched.extend(landing.node);
            }
        }
        touched.sort_unstable();
        touched.dedup();
        for node in touched {
            if !self.mend(node) {
                harm = Harm::Spoils;
            }
        }
        harm
    }

    /// Returns each promised pod with its node and cards, or `None` if some node lacks the room for
    /// all the pods that are promised to it.
    pub fn promises(&mut self) -> Option<Vec<(ReplayPodId, NodeId, Cards)>> {
        let mut found = Vec::new();
        for (node, pods) in self.books.promised.clone() {
            let arrivals = self.arrivals(node, &pods)?;
            found.extend(arrivals.into_iter().map(|(pod, cards)| (pod, node, cards)));
        }
        Some(found)
    }

    /// Reorders the pods so that the scheduler's choice of card leaves room on each target for the
    /// pods that follow. The given order is kept wherever it works.
    pub fn by_cards(&mut self, pods: &[ReplayPodId]) -> Vec<ReplayPodId> {
        let mut queues: BTreeMap<Option<NodeId>, Vec<ReplayPodId>> = BTreeMap::new();
        for &pod in pods {
            queues.entry(self.bound_for(pod)).or_default().push(pod);
        }
        for (target, queue) in &mut queues {
            if let Some(arrivals) = target.and_then(|node| self.arrivals(node, queue)) {
                *queue = arrivals.into_iter().map(|(pod, _)| pod).collect();
            }
        }
        let mut order = Vec::new();
        for &pod in pods {
            let queue = queues.entry(self.bound_for(pod)).or_default();
            if let Some(at) = queue.iter().position(|&other| other == pod) {
                order.extend(queue.drain(..=at));
            }
        }
        order
    }

    /// Moves the pods to their targets and returns true, if the rules between pods allow it.
    /// Otherwise nothing changes. Free room is not checked.
    ///
    /// With `spread_only`, only the rules that keep a workload spread are checked, and not the
    /// rules that schedulers enforce.
    pub fn follow(&mut self, pods: &[ReplayPodId], spread_only: bool) -> bool {
        let mark = self.mark();
        for &pod in pods {
            let replay_pod = self.scene.replay_pods[pod];
            self.lift(pod);
            let Some(node) = replay_pod.target else {
                continue;
            };
            let allowed = spread_only
                || replay_pod.manner == Manner::Regardless
                || self.state.rules_are_met(replay_pod.shape, node);
            if !allowed || self.keeps_spread(pod, &[node], false).is_err() {
                self.undo(mark);
                return false;
            }
            self.place(pod, node, Cards::NONE);
        }
        true
    }

    pub(super) fn bound_for(&self, pod: ReplayPodId) -> Option<NodeId> {
        self.books.promises[pod].or(self.scene.replay_pods[pod].target)
    }

    /// Finds other nodes for the promised pods that this node lacks the room for. Returns whether
    /// every such pod found a node.
    fn mend(&mut self, node: NodeId) -> bool {
        let mut pods = self.promised_to(node);
        if self.arrivals(node, &pods).is_some() {
            return true;
        }
        // The small pods are the easiest to place elsewhere.
        pods.sort_by_key(|&pod| Reverse(self.bulk(pod, node)));
        let (mut staying, mut mended) = (Vec::new(), true);
        for pod in pods {
            staying.push(pod);
            if self.arrivals(node, &staying).is_none() {
                staying.pop();
                let alternative = self.alternative(pod, node);
                mended &= alternative.is_some();
                self.set_promise(pod, alternative);
            }
        }
        mended
    }

    /// Returns a node other than `lost` that has room for the pod beside the pods promised to it.
    fn alternative(&mut self, pod: ReplayPodId, lost: NodeId) -> Option<NodeId> {
        let replay_pod = self.scene.replay_pods[pod];
        let shape = &self.scene.problem.shapes[replay_pod.shape];
        if !(shape.rules.is_empty() && shape.marks.is_empty()) {
            return None;
        }
        self.books.work += self.scene.hosts.len();
        let mut nodes: Vec<NodeId> = self.scene.nodes(replay_pod.alternatives).iter().collect();
        nodes.retain(|&node| node != lost && self.spare_room(pod, node) >= 0);
        nodes.sort_by_cached_key(|&node| self.spare_room(pod, node));
        nodes.into_iter().find(|&node| {
            let pods = [self.promised_to(node), vec![pod]].concat();
            self.arrivals(node, &pods).is_some()
        })
    }

    /// Returns the node's free GPU room once this pod and the promised pods have come. The answer
    /// is negative if this pod does not fit.
    fn spare_room(&self, pod: ReplayPodId, node: NodeId) -> i64 {
        if self.cards_for(pod, node).is_none() {
            return -1;
        }
        let others = self.books.promised.get(&node).into_iter().flatten();
        let taken: i64 = others.chain([&pod]).map(|&p| self.bulk(p, node).0).sum();
        self.state.room(node).gpu.max(0) - taken
    }

    fn bulk(&self, pod: ReplayPodId, node: NodeId) -> (i64, i64) {
        let shape = &self.scene.problem.shapes[self.scene.replay_pods[pod].shape];
        let piece = shape.gpu.piece(self.state.room(node).card_memory);
        (piece * i64::from(shape.gpu.count), shape.cpu)
    }

    /// Returns the pods and their cards, in an order in which the scheduler's choice of card fits
    /// them all on the node. The given order is tried first.
    fn arrivals(
        &mut self,
        node: NodeId,
        pods: &[ReplayPodId],
    ) -> Option<Vec<(ReplayPodId, Cards)>> {
        let mut seated = Vec::new();
        let mut largest_first = pods.to_vec();
        largest_first.sort_by_key(|&pod| Reverse(self.bulk(pod, node)));
        self.books.work += pods.len();
        (self.arrive(node, pods, &mut 0, &mut seated)
            || self.arrive(node, &largest_first, &mut { SPARE_TRIES }, &mut seated))
        .then_some(seated)
    }

    fn arrive(
        &mut self,
        node: NodeId,
        pods: &[ReplayPodId],
        spare_tries: &mut usize,
        seated: &mut Vec<(ReplayPodId, Cards)>,
    ) -> bool {
        let mut tried = Vec::new();
        for (at, &pod) in pods.iter().enumerate() {
            let shape = self.scene.replay_pods[pod].shape;
            let piece = self.bulk(pod, node).0;
            if tried.contains(&piece) {
                continue;
            }
            if !tried.is_empty() {
                let Some(left) = spare_tries.checked_sub(1) else {
                    break;
                };
                *spare_tries = left;
            }
            tried.push(piece);
            // Room only shrinks, so a pod that has none now has none later.
            let Some(cards) = self.cards_apart_from_rules(pod, node) else {
                break;
            };
            self.state.place(shape, node, cards);
            seated.push((pod, cards));
            let rest = [&pods[..at], &pods[at + 1..]].concat();
            let done = self.arrive(node, &rest, spare_tries, seated);
            self.state.unplace(shape, node, cards);
            if done {
                return true;
            }
            seated.pop();
        }
        pods.is_empty()
    }

    /// Returns the pod's cards on the node, ignoring the rules between pods. Those depend on which
    /// pods have moved by then, so [`Replay::follow`] checks them.
    fn cards_apart_from_rules(&self, pod: ReplayPodId, node: NodeId) -> Option<Cards> {
        let shape = self.scene.replay_pods[pod].shape;
        match self.state.fit(shape, node) {
            Err(Misfit::Rule(_)) => {
                let gpu = self.scene.problem.shapes[shape].gpu;
                self.state.tightest_cards(gpu, node)
            }
            _ => self.cards_for(pod, node),
        }
    }

    fn promised_to(&self, node: NodeId) -> Vec<ReplayPodId> {
        self.books.promised.get(&node).cloned().unwrap_or_default()
    }

    fn set_promise(&mut self, pod: ReplayPodId, node: Option<NodeId>) {
        self.record(Change::Promised(pod, self.books.promises[pod]));
        self.write_promise(pod, node);
    }

    pub(super) fn write_promise(&mut self, pod: ReplayPodId, node: Option<NodeId>) {
        let promised = &mut self.books.promised;
        if let Some(old) = std::mem::replace(&mut self.books.promises[pod], node) {
            promised
                .entry(old)
                .or_default()
                .retain(|&other| other != pod);
        }
        if let Some(new) = node {
            let pods = promised.entry(new).or_default();
            pods.insert(pods.partition_point(|&other| other < pod), pod);
        }
    }
}
