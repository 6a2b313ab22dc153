//! Verifies the moves that make room for waiting pods.

use std::collections::BTreeSet;

use super::{Fault, Fleet, require};
use crate::plan::{Room, Rooms};
use crate::problem::{CARD, PodId, Problem};

/// Replays the rooms, and accepts them only if every moved pod and every pending pod fits.
///
/// # Errors
/// The first way in which the rooms are unsound.
pub fn check_rooms(problem: &Problem, plan: &Rooms) -> Result<(), Fault> {
    let mut fleet = Fleet::new(problem);
    fleet.seat(&plan.reservations)?;
    let arrivals = plan.rooms.iter().flat_map(|room| &room.arrivals);
    let on_gpus = arrivals.filter(|reservation| {
        problem.shapes[problem.pending[reservation.pending]]
            .gpu
            .count
            > 0
    });
    let cleared: BTreeSet<_> = on_gpus.map(|reservation| reservation.node).collect();
    let (mut moved, mut served) = (BTreeSet::new(), BTreeSet::new());
    for room in &plan.rooms {
        for step in &room.moves {
            let home = problem.pods[step.pod].node;
            require(moved.insert(step.pod), home, "loses a pod twice")?;
            let takes_back = cleared.contains(&step.to) || step.to == home;
            require(!takes_back, step.to, "is no destination")?;
        }
        for reservation in &room.arrivals {
            require(
                served.insert(reservation.pending),
                reservation.node,
                "takes a pod twice",
            )?;
        }
        fleet.make(room)?;
    }
    Ok(())
}

impl Fleet<'_> {
    fn make(&mut self, room: &Room) -> Result<(), Fault> {
        let problem = self.problem;
        let members: Vec<usize> = room
            .arrivals
            .iter()
            .map(|reservation| reservation.pending)
            .collect();
        let node = room
            .arrivals
            .first()
            .map_or(0, |reservation| reservation.node);
        let whole = problem.goals.gangs.contains(&members);
        require(whole, node, "takes only a part of a gang")?;
        for step in &room.moves {
            let home = problem.pods[step.pod].node;
            let owned = self.owners.get(&home) == Some(&room.pool);
            require(owned, home, "is no candidate")?;
            let awaited = room
                .arrivals
                .iter()
                .any(|reservation| reservation.node == home);
            require(awaited, home, "loses a pod for nothing")?;
            self.leave(step.pod);
            self.arrive(problem.pods[step.pod].shape, step.to, step.cards)?;
            self.give_back(step.pod);
        }
        self.seat(&room.arrivals)
    }

    /// Frees the room of a pod that has left, since a pending pod is going to need it.
    fn give_back(&mut self, pod: PodId) {
        let (shape, pod) = (self.problem.shape_of(pod), self.problem.pods[pod]);
        let gpu = shape.gpu.on(pod.cards);
        let (node, terms) = (&mut self.nodes[pod.node], gpu.terms);
        node.cpu += shape.cpu;
        node.memory += shape.memory;
        node.slots += 1;
        for &(resource, amount) in &shape.extra {
            node.extra[resource] += amount;
        }
        for card in pod.cards.iter() {
            node.cards[card] += gpu.piece(node.card_memory);
            node.slots += i64::from(shape.gpu.is_shared() && node.cards[card] == CARD);
            if let Some(limits) = node.limits.get_mut(card) {
                limits.compute += i64::from(terms.compute);
                limits.slots += i64::from(terms.slots);
                limits.users[usize::from(terms.second_mode)] -= 1;
            }
        }
    }
}
