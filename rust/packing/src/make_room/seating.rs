//! Finds new places for the pods that make way, in an order in which they can go.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use crate::node_set::Cards;
use crate::placer::{Placer, home};
use crate::plan::{Move, Reservation, Room};
use crate::problem::{NodeId, PodId, ShapeId};
use crate::state::State;

/// The work that may go into trying other places, each time that best fit leaves a pod over.
const BACKTRACKING_WORK: usize = 8_000;
/// About what it takes to move a pod and to take that back.
const WORK_PER_MOVE: usize = 20;

/// The fleet with the rooms that have been made so far. A search lifts pods off it to try a room,
/// and restores them afterwards.
pub(super) struct Workspace<'p> {
    placer: Placer<'p>,
    /// The nodes on which a waiting pod has been given room.
    cleared: BTreeSet<NodeId>,
    receivers: BTreeSet<NodeId>,
    gone: Vec<bool>,
    /// For each shape, up to two nodes that had room for it. Two are enough to tell whether a pod
    /// has somewhere to go other than its own node.
    roomy_nodes: BTreeMap<ShapeId, Vec<NodeId>>,
    /// Counts elementary steps, in place of a clock.
    pub work: usize,
}

/// The waiting pods, each with its node.
type Targets = [(usize, NodeId)];

impl<'p> Workspace<'p> {
    pub fn new(state: State<'p>) -> Self {
        let problem = state.problem();
        let nodes: Vec<NodeId> = (0..problem.nodes.len()).collect();
        let mut workspace = Self {
            placer: Placer::new(state, &nodes),
            cleared: BTreeSet::new(),
            receivers: BTreeSet::new(),
            gone: vec![false; problem.pods.len()],
            roomy_nodes: BTreeMap::new(),
            work: 0,
        };
        for pod in &problem.pods {
            workspace.find_roomy_nodes(pod.shape);
        }
        workspace
    }

    pub fn state(&self) -> &State<'p> {
        self.placer.state()
    }

    pub fn receives(&self, node: NodeId) -> bool {
        self.receivers.contains(&node)
    }

    /// Returns the node's pods that have not left yet, and that some other node has room for.
    pub fn movable(&self, node: NodeId) -> Vec<PodId> {
        let problem = self.state().problem();
        let has_other_node = |pod: PodId| {
            let roomy_nodes = &self.roomy_nodes[&problem.pods[pod].shape];
            roomy_nodes.iter().any(|&other| other != node)
        };
        let pods = problem.nodes[node].pods.iter().copied();
        pods.filter(|&pod| !self.gone[pod] && has_other_node(pod))
            .collect()
    }

    pub fn lift(&mut self, pod: PodId) {
        self.gone[pod] = true;
        self.placer.take(home(self.state().problem(), pod));
    }

    pub fn restore(&mut self, pod: PodId) {
        self.gone[pod] = false;
        self.placer.put(home(self.state().problem(), pod));
    }

    /// Takes the room's moving pods off their nodes, and puts its pending pods in their place.
    pub fn vacate(&mut self, room: &Room) {
        room.moves.iter().for_each(|step| self.lift(step.pod));
        room.arrivals
            .iter()
            .for_each(|&reservation| self.arrive(reservation));
    }

    /// Undoes [`Workspace::vacate`].
    pub fn occupy(&mut self, room: &Room) {
        room.arrivals
            .iter()
            .for_each(|&reservation| self.depart(reservation));
        room.moves.iter().for_each(|step| self.restore(step.pod));
    }

    /// Makes a room for good, so that later rooms are found around it.
    pub fn commit(&mut self, room: &Room) {
        self.vacate(room);
        room.moves.iter().for_each(|&step| self.placer.put(step));
        self.cleared
            .extend(room.arrivals.iter().map(|reservation| reservation.node));
        self.receivers.extend(room.moves.iter().map(|step| step.to));
        let changed = |node: &NodeId| self.cleared.contains(node) || self.receives(*node);
        let stale = self
            .roomy_nodes
            .iter()
            .filter(|(_, nodes)| nodes.iter().any(changed));
        for shape in stale.map(|(&shape, _)| shape).collect::<Vec<_>>() {
            self.roomy_nodes.remove(&shape);
            self.find_roomy_nodes(shape);
        }
    }

    /// Returns the vacated `room` with one more member, if all the `leaving` pods find a place.
    ///
    /// Those pods are lifted when this is called, and are lifted again when it returns.
    pub fn complete(
        &mut self,
        room: &Room,
        member: (usize, NodeId),
        leaving: &[PodId],
    ) -> Option<Room> {
        let problem = self.state().problem();
        let earlier = room
            .arrivals
            .iter()
            .map(|reservation| (reservation.pending, reservation.node));
        let targets: Vec<_> = earlier.chain([member]).collect();
        let mut pods = leaving.to_vec();
        pods.sort_by_key(|&pod| (Reverse(problem.size_of(pod)), problem.pods[pod].shape));
        room.arrivals
            .iter()
            .for_each(|&reservation| self.depart(reservation));
        for &pod in leaving {
            self.restore(pod);
        }
        let mut trial = Room {
            pool: room.pool,
            ..Room::default()
        };
        let deadline = self.work + WORK_PER_MOVE * pods.len() + BACKTRACKING_WORK;
        let seated = self.seat(&pods, &targets, &mut trial, deadline);
        for &pod in leaving {
            self.lift(pod);
        }
        room.arrivals
            .iter()
            .for_each(|&reservation| self.arrive(reservation));
        seated.then_some(trial)
    }

    /// Places the pods one after another, the fullest places first, and backtracks. The state is
    /// left as it was, and the answer is in `trial`.
    fn seat(&mut self, pods: &[PodId], targets: &Targets, trial: &mut Room, until: usize) -> bool {
        let Some((&pod, rest)) = pods.split_first() else {
            return self.admit(targets, &mut trial.arrivals);
        };
        let shape = self.state().problem().pods[pod].shape;
        let barred = |this: &Self, node| {
            this.cleared.contains(&node) || targets.iter().any(|target| target.1 == node)
        };
        let mut go_on = |this: &mut Self, (to, cards)| {
            let step = Move { pod, to, cards };
            this.work += WORK_PER_MOVE;
            this.placer.put(step);
            trial.moves.push(step);
            let seated = this.seat(rest, targets, trial, until);
            this.placer.take(step);
            if !seated {
                trial.moves.pop();
            }
            seated
        };
        self.lift(pod);
        let open = |node| !barred(self, node);
        let first = self
            .placer
            .tightest_among(shape, |node| open(node) && self.state().in_use(node))
            .or_else(|| self.placer.tightest_among(shape, open));
        let mut seated = first.is_some_and(|seat| go_on(self, seat));
        if !seated && first.is_some() && self.work < until {
            for seat in self.seats(shape) {
                if Some(seat) != first && !barred(self, seat.0) && self.work < until {
                    seated = go_on(self, seat);
                }
                if seated {
                    break;
                }
            }
        }
        self.restore(pod);
        seated
    }

    /// Returns the places where a shape fits, the fullest nodes first. Cards of a node with equal
    /// room count once.
    fn seats(&mut self, shape: ShapeId) -> Vec<(NodeId, Cards)> {
        let state = self.placer.state();
        let gpu = state.problem().shapes[shape].gpu;
        let mut seats = Vec::new();
        for node in state.problem().allowed(shape).iter() {
            self.work += 1;
            let Ok(tightest) = state.fit(shape, node) else {
                continue;
            };
            seats.push((node, tightest));
            let free = state.cards(node);
            let mut seen: Vec<i64> = tightest.iter().map(|card| free[card]).collect();
            for card in (0..free.len()).filter(|_| gpu.count == 1) {
                let cards = Cards::NONE.with(card);
                if !seen.contains(&free[card]) && state.fit_on(shape, node, cards).is_ok() {
                    seen.push(free[card]);
                    seats.push((node, cards));
                }
            }
        }
        seats.sort_by_key(|&(node, _)| state.room(node).gpu);
        seats
    }

    /// Returns whether the pending pods fit, one after another, now that the other pods have moved.
    fn admit(&mut self, targets: &Targets, arrivals: &mut Vec<Reservation>) -> bool {
        arrivals.clear();
        for &(pending, node) in targets {
            let Ok(cards) = self
                .state()
                .fit(self.state().problem().pending[pending], node)
            else {
                break;
            };
            let reservation = Reservation {
                pending,
                node,
                cards,
            };
            self.arrive(reservation);
            arrivals.push(reservation);
        }
        for &reservation in &*arrivals {
            self.depart(reservation);
        }
        self.work += WORK_PER_MOVE * arrivals.len();
        arrivals.len() == targets.len()
    }

    fn arrive(&mut self, reservation: Reservation) {
        let shape = self.state().problem().pending[reservation.pending];
        self.placer.update(reservation.node, |state| {
            state.place(shape, reservation.node, reservation.cards);
        });
    }

    fn depart(&mut self, reservation: Reservation) {
        let shape = self.state().problem().pending[reservation.pending];
        self.placer.update(reservation.node, |state| {
            state.unplace(shape, reservation.node, reservation.cards);
        });
    }

    fn find_roomy_nodes(&mut self, shape: ShapeId) {
        let state = self.placer.state();
        self.roomy_nodes.entry(shape).or_insert_with(|| {
            let suits =
                |&node: &NodeId| state.has_room(shape, node) && !self.cleared.contains(&node);
            let nodes = state.problem().allowed(shape).iter();
            nodes.filter(suits).take(2).collect()
        });
    }
}
