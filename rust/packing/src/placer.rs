//! Places pods by best fit: each goes to the fullest node that has room for it. The greedy steps of
//! every strategy share this.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::node_set::{Cards, NodeSet};
use crate::plan::{Move, Stay};
use crate::problem::{NodeId, PodId, Problem, ShapeId};
use crate::room_index::RoomIndex;
use crate::state::{Misfit, State};

/// How often a drain is tried again, with the pod that was left over going first.
const RETRIES: usize = 3;

/// A [`State`] whose destinations are kept in order of their free GPU room.
pub(crate) struct Placer<'p> {
    state: State<'p>,
    destinations: NodeSet,
    by_room: RoomIndex,
}

impl<'p> Placer<'p> {
    pub fn new(state: State<'p>, destinations: &[NodeId]) -> Self {
        let mut by_room = RoomIndex::default();
        for &node in destinations {
            by_room.insert(&state, node);
        }
        let destinations = destinations.iter().copied().collect();
        Self {
            state,
            destinations,
            by_room,
        }
    }

    pub fn state(&self) -> &State<'p> {
        &self.state
    }

    pub fn into_state(self) -> State<'p> {
        self.state
    }

    /// Changes one node's room, keeping the order.
    pub fn update(&mut self, node: NodeId, change: impl FnOnce(&mut State<'p>)) {
        if !self.destinations.contains(node) {
            return change(&mut self.state);
        }
        self.by_room.remove(&self.state, node);
        change(&mut self.state);
        self.by_room.insert(&self.state, node);
    }

    /// Returns the destination with the least free GPU room on which the shape fits, and its cards.
    pub fn tightest(&self, shape: ShapeId) -> Option<(NodeId, Cards)> {
        self.tightest_among(shape, |_| true)
    }

    /// Does as [`Placer::tightest`], among the destinations that are `wanted`.
    pub fn tightest_among(
        &self,
        shape: ShapeId,
        wanted: impl Fn(NodeId) -> bool,
    ) -> Option<(NodeId, Cards)> {
        let fits = |node| wanted(node) && self.state.fit(shape, node).is_ok();
        let node = self
            .by_room
            .first(&self.state.problem().shapes[shape], fits)?;
        Some((node, self.state.fit(shape, node).ok()?))
    }

    /// Puts a pod in the place that `step` names.
    pub fn put(&mut self, step: Move) {
        let shape = self.state.problem().pods[step.pod].shape;
        self.update(step.to, |state| state.place(shape, step.to, step.cards));
    }

    /// Takes a pod out of the place that `step` names.
    pub fn take(&mut self, step: Move) {
        let shape = self.state.problem().pods[step.pod].shape;
        self.update(step.to, |state| state.unplace(shape, step.to, step.cards));
    }

    /// Moves a pod from where it is to the place that `choose` finds, or else leaves it there.
    pub fn shift(
        &mut self,
        from: Move,
        choose: impl FnOnce(&Self, ShapeId) -> Option<(NodeId, Cards)>,
    ) -> Option<Move> {
        self.take(from);
        let place = choose(self, self.state.problem().pods[from.pod].shape);
        let step = place.map(|(to, cards)| Move { to, cards, ..from });
        self.put(step.unwrap_or(from));
        step
    }

    /// Takes moves back. Each is given as the pod's old place and its new place.
    pub fn undo(&mut self, done: &[(Move, Move)]) {
        for &(from, to) in done {
            self.take(to);
            self.put(from);
        }
    }

    /// Closes a node and moves all its `residents` away, or else changes nothing.
    pub fn drain(&mut self, node: NodeId, residents: Vec<Move>) -> Option<Vec<Move>> {
        self.empty(node, residents, |_, _| ()).ok()
    }

    /// Drains a node that no pod has come to, or else says which pod found no place and why.
    pub fn drain_or_explain(&mut self, node: NodeId) -> Result<Vec<Move>, Stay> {
        self.empty(node, homes(self.state.problem(), node), Self::shortfall)
    }

    /// Moves the residents away, the largest first. If that fails, `explain` is shown the last
    /// attempt as it stood when a pod found no place.
    fn empty<E>(
        &mut self,
        node: NodeId,
        mut residents: Vec<Move>,
        explain: impl FnOnce(&mut Self, Move) -> E,
    ) -> Result<Vec<Move>, E> {
        let problem = self.state.problem();
        residents.sort_by_key(|resident| (Reverse(problem.size_of(resident.pod)), resident.pod));
        self.update(node, |state| state.close(node));
        let mut retries = RETRIES;
        loop {
            let mut done = Vec::new();
            let Some(stuck) = self.attempt(&residents, &mut done) else {
                return Ok(done.into_iter().map(|(_, to)| to).collect());
            };
            if stuck == 0 || retries == 0 {
                let why = explain(self, residents[stuck]);
                self.undo(&done);
                self.update(node, |state| state.reopen(node));
                return Err(why);
            }
            self.undo(&done);
            residents[..=stuck].rotate_right(1);
            retries -= 1;
        }
    }

    /// Moves the pods in order, and gives the index of one that finds no place.
    ///
    /// A pod with rules may wait for the others, since it may need to join one of them.
    fn attempt(&mut self, residents: &[Move], done: &mut Vec<(Move, Move)>) -> Option<usize> {
        let problem = self.state.problem();
        let mut waiting: Vec<usize> = (0..residents.len()).collect();
        loop {
            let (round, moved) = (std::mem::take(&mut waiting), done.len());
            for index in round {
                let from = residents[index];
                match self.shift(from, Self::tightest) {
                    Some(to) => done.push((from, to)),
                    None if !problem.shape_of(from.pod).rules.is_empty() => waiting.push(index),
                    None => return Some(index),
                }
            }
            if waiting.is_empty() || done.len() == moved {
                return waiting.first().copied();
            }
        }
    }

    /// Counts the nodes that a pod may go to, by the first thing that keeps it off each.
    pub fn shortfall(&mut self, stuck: Move) -> Stay {
        let problem = self.state.problem();
        let shape = problem.pods[stuck.pod].shape;
        let mut misfits = BTreeMap::<Misfit, usize>::new();
        self.take(stuck);
        for node in problem.allowed(shape).iter().filter(|&n| n != stuck.to) {
            if let Err(misfit) = self.state.fit(shape, node) {
                *misfits.entry(misfit).or_default() += 1;
            }
        }
        self.put(stuck);
        Stay::NoRoom {
            pod: stuck.pod,
            misfits: misfits.into_iter().collect(),
        }
    }
}

/// Returns the place where a pod runs at the start.
pub(crate) fn home(problem: &Problem, pod: PodId) -> Move {
    let (to, cards) = (problem.pods[pod].node, problem.pods[pod].cards);
    Move { pod, to, cards }
}

/// Returns the places at the start of all the pods that a node's drain moves.
pub(crate) fn homes(problem: &Problem, node: NodeId) -> Vec<Move> {
    let pods = problem.nodes[node].pods.iter();
    pods.map(|&pod| home(problem, pod)).collect()
}
