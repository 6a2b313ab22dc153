//! The search for an order of evictions in which every pod lands well.

use std::collections::BTreeMap;

use super::scene::{Manner, ReplayPodId, Scheduler, signed};
use super::{Replay, hami, kai};
use crate::node_set::Cards;
use crate::problem::{CARD, NodeId};
use crate::state::Misfit;

/// Predictions that the search for one order may waste.
const SPARE_TRIES: usize = 150;

/// Where the replacement of one pod is predicted to land.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Landing {
    pub pod: ReplayPodId,
    /// `None` if no replacement gets a node.
    pub node: Option<NodeId>,
    pub cards: Cards,
    /// Whether an anchor pod draws the replacement to `node`.
    pub steered: bool,
    /// Whether the replacement starts while the old pod still runs.
    pub surged: bool,
    /// The scheduler looks at only some of the nodes that fit, so `node` is a guess.
    pub sampled: bool,
}

/// Why a pod can't be moved safely.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Objection {
    /// The replacement fits nowhere. The list counts the open nodes where it is welcome, by what
    /// keeps it off each.
    Nowhere(ReplayPodId, Vec<(Misfit, usize)>),
    /// The replacement may land on this node, where it is not welcome.
    Astray(ReplayPodId, NodeId),
    /// The replacement would wait for a terminating pod on this node.
    Waits(ReplayPodId, NodeId),
    /// `HAMi` may give the replacement a card of this node that is too full for it.
    Overbooks(ReplayPodId, NodeId),
    /// The replacement may land on this node, and so break a rule that keeps its workload spread.
    /// The [`Misfit`] names the rule.
    Gathers(ReplayPodId, NodeId, Misfit),
}

struct Search {
    tries: usize,
    /// Whether a steered pod must reach its target.
    exact: bool,
    objection: Option<Objection>,
    landings: Vec<Landing>,
}

impl Replay<'_> {
    /// Moves the pods, keeping as close to the given order as works, and returns their landings.
    /// With `pinned`, the first pod must go first.
    ///
    /// # Errors
    /// What stopped the given order, if none works. Nothing has then changed.
    pub fn route(&mut self, pods: &[ReplayPodId], pinned: bool) -> Result<Vec<Landing>, Objection> {
        let steers = pods.iter().any(|&pod| self.scene.replay_pods[pod].steer);
        let mut objection = None;
        for exact in [true, false].into_iter().filter(|&exact| steers || !exact) {
            let mut search = Search {
                tries: pods.len() + if exact { pods.len() } else { SPARE_TRIES },
                exact,
                objection: None,
                landings: Vec::new(),
            };
            if self.search(pods, pinned, &mut search) {
                return Ok(search.landings);
            }
            objection = search.objection;
        }
        Err(objection.unwrap_or(Objection::Nowhere(pods[0], Vec::new())))
    }

    /// Gives a pending pod the place that its scheduler will, if there is one.
    fn seat(&mut self, pod: ReplayPodId) -> Option<NodeId> {
        let node = *self.winners(pod).first()?;
        let (cards, _) = self.cards_on_winner(pod, node);
        self.place(pod, node, cards);
        Some(node)
    }

    /// Seats the pods in turn, and returns those without a place.
    pub fn seat_all(&mut self, pods: &[ReplayPodId]) -> Vec<ReplayPodId> {
        let mut homeless: Vec<ReplayPodId> = Vec::new();
        let mut refused = vec![false; self.scene.problem.shapes.len()];
        for &pod in pods {
            let shape = self.scene.replay_pods[pod].shape;
            if refused[shape] || self.seat(pod).is_none() {
                refused[shape] = true;
                homeless.push(pod);
            }
        }
        homeless
    }

    /// Returns the closed `spare` nodes that would draw this landing's replacement if they were
    /// open. The landing's pod must still be at home.
    pub fn to_close(&mut self, landing: Landing, spare: &[NodeId]) -> Vec<NodeId> {
        let mark = self.mark();
        if !landing.surged {
            self.lift(landing.pod);
        }
        let rivals = self.rivals(landing.pod, landing.node.filter(|_| landing.steered), spare);
        self.undo(mark);
        rivals
    }

    fn search(&mut self, pods: &[ReplayPodId], pinned: bool, search: &mut Search) -> bool {
        let mut tried = Vec::new();
        for (at, &pod) in pods
            .iter()
            .enumerate()
            .take(if pinned { 1 } else { usize::MAX })
        {
            // Replicas are alike, so trying another in the same position would change nothing.
            let replay_pod = self.scene.replay_pods[pod];
            let likeness = (replay_pod.shape, replay_pod.profile, self.aim(pod));
            if tried.contains(&likeness) {
                continue;
            }
            if search.tries == 0 {
                break;
            }
            tried.push(likeness);
            search.tries -= 1;
            let mark = self.mark();
            match self.shift(pod) {
                Ok(landing) if search.exact && self.missed(landing) => {}
                Ok(landing) => {
                    search.landings.push(landing);
                    if self.search(&[&pods[..at], &pods[at + 1..]].concat(), false, search) {
                        return true;
                    }
                    search.landings.pop();
                }
                Err(mut objection) => {
                    let nowhere = matches!(objection, Objection::Nowhere(..));
                    if let (Objection::Nowhere(_, misfits), None) =
                        (&mut objection, &search.objection)
                    {
                        *misfits = self.misfits(pod);
                    }
                    search.objection.get_or_insert(objection);
                    // Room only shrinks, so unless rules kept it out it has none later either.
                    if nowhere && self.scene.problem.shapes[replay_pod.shape].rules.is_empty() {
                        self.undo(mark);
                        break;
                    }
                }
            }
            self.undo(mark);
        }
        pods.is_empty()
    }

    /// Returns whether a pod that is to be steered is predicted to land elsewhere than its aim.
    fn missed(&self, landing: Landing) -> bool {
        !landing.sampled
            && self
                .aim(landing.pod)
                .is_some_and(|aim| landing.node != Some(aim))
    }

    /// Returns the node to which an anchor pod would steer the pod, if the pod can be steered.
    fn aim(&self, pod: ReplayPodId) -> Option<NodeId> {
        let replay_pod = &self.scene.replay_pods[pod];
        let scores = matches!(
            self.profile(pod).scheduler,
            Scheduler::Kai { .. } | Scheduler::Kube(_)
        );
        self.bound_for(pod).filter(|_| replay_pod.steer && scores)
    }

    /// Moves one pod in its [`Manner`]. After an objection, the caller must undo the changes.
    fn shift(&mut self, pod: ReplayPodId) -> Result<Landing, Objection> {
        let manner = self.scene.replay_pods[pod].manner;
        if matches!(manner, Manner::Surge | Manner::SurgeOrEvict) {
            let landed = self.land(pod, true);
            if landed.is_ok() {
                self.lift(pod);
            }
            if landed.is_ok() || manner == Manner::Surge {
                return landed.map(|landing| Landing {
                    surged: true,
                    ..landing
                });
            }
        }
        self.lift(pod);
        if manner == Manner::Vanish {
            return Ok(Landing {
                pod,
                ..Landing::default()
            });
        }
        self.land(pod, false)
    }

    /// Places the replacement, or changes nothing.
    fn land(&mut self, pod: ReplayPodId, beside_old_pod: bool) -> Result<Landing, Objection> {
        let replay_pod = self.scene.replay_pods[pod];
        let drawn = self.aim(pod).filter(|&aim| self.draws(pod, aim));
        let (winners, sampled) = drawn.map_or_else(
            || {
                let contest = self.contest(pod, None);
                (contest.winners(), contest.sample.is_some())
            },
            |aim| (vec![aim], false),
        );
        // Of nodes that may all win, the plan's own keeps the forecast closest to the plan.
        let unscored = self.profile(pod).scheduler == Scheduler::Unknown;
        let planned = replay_pod
            .target
            .filter(|t| unscored && winners.contains(t));
        let mut landing = Landing {
            pod,
            node: planned.or(winners.first().copied()),
            steered: drawn.is_some(),
            sampled,
            ..Landing::default()
        };
        let careful = replay_pod.manner != Manner::Regardless;
        let Some(node) = landing.node else {
            return if careful {
                Err(Objection::Nowhere(pod, Vec::new()))
            } else {
                Ok(landing)
            };
        };
        let welcome = self.scene.nodes(replay_pod.welcome);
        if let Some(&astray) = winners.iter().find(|&&n| careful && !welcome.contains(n)) {
            return Err(Objection::Astray(pod, astray));
        }
        if careful && matches!(self.profile(pod).scheduler, Scheduler::Hami { .. }) {
            let overbooked = winners.iter().find(|&&n| hami::may_overbook(self, pod, n));
            if let Some(&node) = overbooked {
                return Err(Objection::Overbooks(pod, node));
            }
        }
        self.keeps_spread(pod, &winners, beside_old_pod)?;
        let waits;
        (landing.cards, waits) = self.cards_on_winner(pod, node);
        if waits && careful {
            return Err(Objection::Waits(pod, node));
        }
        self.place(pod, node, landing.cards);
        Ok(landing)
    }

    /// Objects if the replacement would gather its workload on any of the nodes. The old pod is
    /// about to go, so it does not count even while it is still there.
    pub(super) fn keeps_spread(
        &mut self,
        pod: ReplayPodId,
        nodes: &[NodeId],
        beside_old_pod: bool,
    ) -> Result<(), Objection> {
        let replay_pod = self.scene.replay_pods[pod];
        let Some(spread_shape) = replay_pod.spread_shape else {
            return Ok(());
        };
        let (mark, shapes) = (self.mark(), &self.scene.problem.shapes);
        if beside_old_pod {
            self.lift(pod);
        }
        let rules = shapes[spread_shape].rules.iter().enumerate();
        let mut added = rules.skip(shapes[replay_pod.shape].rules.len());
        let objection = added.find_map(|(index, rule)| {
            let node = nodes.iter().find(|&&n| !self.state.rule_is_met(rule, n))?;
            Some(Objection::Gathers(pod, *node, Misfit::Rule(index)))
        });
        self.undo(mark);
        objection.map_or(Ok(()), Err)
    }

    /// Whether an anchor on the node, which takes a pod slot, is sure to bring the pod there.
    fn draws(&mut self, pod: ReplayPodId, node: NodeId) -> bool {
        let gpu = self.scene.problem.shapes[self.scene.replay_pods[pod].shape].gpu;
        let Some(cards) = self.cards_for(pod, node) else {
            return false;
        };
        let free = self.state.cards(node);
        let opened = cards.iter().filter(|&c| free[c] == CARD);
        let reservations = i64::from(gpu.is_shared()) * signed(opened.count()).max(1);
        self.state.room(node).slots >= 2 + reservations && {
            let contest = self.contest(pod, Some(node));
            contest.sample.is_none() && contest.winners() == [node]
        }
    }

    fn misfits(&self, pod: ReplayPodId) -> Vec<(Misfit, usize)> {
        let replay_pod = &self.scene.replay_pods[pod];
        let mut counts = BTreeMap::new();
        for node in self.scene.nodes(replay_pod.welcome).iter() {
            if let Err(misfit) = self.state.fit(replay_pod.shape, node) {
                *counts.entry(misfit).or_default() += usize::from(!self.state.room(node).closed);
            }
        }
        counts.into_iter().filter(|&(_, count)| count > 0).collect()
    }

    fn cards_on_winner(&mut self, pod: ReplayPodId, node: NodeId) -> (Cards, bool) {
        match self.profile(pod).scheduler {
            Scheduler::Kai { .. } => kai::cards(self, pod, node),
            Scheduler::Hami { .. } => (hami::believed_cards(self, pod, node), false),
            _ => (self.cards_for(pod, node).unwrap_or_default(), false),
        }
    }
}
