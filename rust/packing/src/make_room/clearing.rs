//! Chooses the fewest pods that must leave a node for a pending pod, by branch and bound.

use std::cmp::Reverse;

use super::WORK_ON_TIES;
use super::seating::Workspace;
use crate::plan::{Disruption, Room};
use crate::problem::{CARD, NodeId, PodId, Problem, ShapeId};
use crate::state::{Misfit, State};

/// One node's part of the work, so that a hard node can't keep the search from the others.
const WORK_PER_NODE: usize = 60_000;
/// Moves are counted in these parts, since a pod on several cards costs each of them a part.
const PARTS: u64 = 1 << 20;

/// The search for a place for one more member of a gang.
pub(super) struct Clearing<'r> {
    /// The room that has been found for the earlier members.
    room: &'r Room,
    member: usize,
    /// The pods that leave for the earlier members, and then the pods that leave for this member.
    leaving: Vec<PodId>,
    best: Option<(Disruption, Room)>,
    deadline: usize,
    node_deadline: usize,
    tie_deadline: usize,
}

impl<'r> Clearing<'r> {
    pub fn new(room: &'r Room, member: usize, deadline: usize) -> Self {
        Self {
            room,
            member,
            leaving: room.moves.iter().map(|step| step.pod).collect(),
            best: None,
            deadline,
            node_deadline: deadline,
            tie_deadline: deadline,
        }
    }

    pub fn into_best(self) -> Option<Room> {
        self.best.map(|(_, room)| room)
    }

    /// Returns whether a room that disrupts at least so much is still worth looking for.
    pub fn could_use(&self, least: Disruption, work: usize) -> bool {
        work < self.deadline
            && self.best.as_ref().is_none_or(|(best, _)| {
                let more_to_gain = best.moves > self.room.moves.len() && work < self.tie_deadline;
                least.moves < best.moves || (least < *best && more_to_gain)
            })
    }

    pub fn search(&mut self, workspace: &mut Workspace<'_>, node: NodeId, movable: Vec<PodId>) {
        self.node_deadline = workspace.work + WORK_PER_NODE;
        self.branch(workspace, node, movable);
    }

    /// Tries two cases: the most helpful of the `undecided` pods leaves, or it stays with all its
    /// like.
    fn branch(&mut self, workspace: &mut Workspace<'_>, node: NodeId, mut undecided: Vec<PodId>) {
        let problem = workspace.state().problem();
        let shape = problem.pending[self.member];
        while workspace.work < self.node_deadline {
            workspace.work += 4 + undecided.len();
            let Some(more) = fewest_moves(workspace.state(), shape, node, &undecided) else {
                return;
            };
            let mut least = Disruption::of(problem, self.leaving.iter().copied());
            least.moves += more;
            if !self.could_use(least, workspace.work) {
                return;
            }
            let Err(misfit) = workspace.state().fit(shape, node) else {
                return self.seat(workspace, node, least);
            };
            let Some(index) = most_helpful(workspace.state(), shape, misfit, &undecided) else {
                return;
            };
            let pod = undecided.remove(index);
            workspace.lift(pod);
            self.leaving.push(pod);
            self.branch(workspace, node, undecided.clone());
            self.leaving.pop();
            workspace.restore(pod);
            undecided.retain(|&other| !alike(problem, pod, other));
        }
    }

    /// Records the pods that are leaving as the best room so far, if they all find new places.
    fn seat(&mut self, workspace: &mut Workspace<'_>, node: NodeId, disruption: Disruption) {
        let Some(room) = workspace.complete(self.room, (self.member, node), &self.leaving) else {
            return;
        };
        let fewer = |(best, _): &(Disruption, Room)| disruption.moves < best.moves;
        if self.best.as_ref().is_none_or(fewer) {
            self.tie_deadline = workspace.work + WORK_ON_TIES;
        }
        self.best = Some((disruption, room));
    }
}

fn alike(problem: &Problem, a: PodId, b: PodId) -> bool {
    let (first, second) = (problem.pods[a], problem.pods[b]);
    let gpu = problem.shape_of(a).gpu;
    let whole = gpu.piece(problem.nodes[first.node].card_memory) == CARD;
    first.shape == second.shape
        && first.outage == second.outage
        && (whole || first.cards == second.cards)
}

/// Returns the position of the pod whose leaving does the most about the misfit, if any pod's does.
fn most_helpful(
    state: &State<'_>,
    wanted: ShapeId,
    misfit: Misfit,
    undecided: &[PodId],
) -> Option<usize> {
    let problem = state.problem();
    let help = |pod: PodId| {
        let (shape, at) = (problem.shape_of(pod), problem.pods[pod]);
        match misfit {
            Misfit::NotAllowed | Misfit::Closed => 0,
            Misfit::Gpu => {
                // What its cards will have free, so that a card is cleared before the next is
                // begun.
                let piece = shape.gpu.piece(state.room(at.node).card_memory);
                let free = at.cards.iter().map(|card| state.cards(at.node)[card]);
                free.map(|free| (free + piece).max(1)).sum()
            }
            Misfit::Cpu => shape.cpu,
            Misfit::Memory => shape.memory,
            Misfit::Slots => 1,
            Misfit::Extra(resource) => amount_of(problem, pod, resource),
            Misfit::Rule(rule) => {
                let counters = problem.shapes[wanted].rules[rule].counters();
                i64::from(shape.marks.iter().any(|mark| counters.contains(mark)))
            }
        }
    };
    let helpful = (0..undecided.len()).filter(|&index| help(undecided[index]) > 0);
    helpful.min_by_key(|&index| {
        let pod = undecided[index];
        (Reverse(help(pod)), Disruption::of(problem, [pod]))
    })
}

fn amount_of(problem: &Problem, pod: PodId, resource: usize) -> i64 {
    let extra = problem.shape_of(pod).extra.iter();
    extra.filter(|has| has.0 == resource).map(|has| has.1).sum()
}

/// Returns a lower bound on how many of the `movable` pods must leave for the shape to fit, or
/// `None` if it would not fit even without them all.
pub(super) fn fewest_moves(
    state: &State<'_>,
    shape: ShapeId,
    node: NodeId,
    movable: &[PodId],
) -> Option<usize> {
    let (problem, room) = (state.problem(), state.room(node));
    let wanted = &problem.shapes[shape];
    let covering = |needed: i64, free: i64, amount: &dyn Fn(PodId) -> i64| {
        if needed <= free.max(0) {
            return Some(0);
        }
        fewest_covering(needed - free, movable.iter().map(|&pod| amount(pod)))
    };
    let mut moves = for_cards(state, shape, node, movable)?
        .max(covering(wanted.cpu, room.cpu, &|p| {
            problem.shape_of(p).cpu
        })?)
        .max(covering(wanted.memory, room.memory, &|p| {
            problem.shape_of(p).memory
        })?);
    for &(resource, needed) in &wanted.extra {
        let free = state.extra(node)[resource];
        moves = moves.max(covering(needed, free, &|p| {
            amount_of(problem, p, resource)
        })?);
    }
    Some(moves)
}

/// Returns how few of the amounts add up to what is `missing`.
fn fewest_covering(mut missing: i64, amounts: impl Iterator<Item = i64>) -> Option<usize> {
    let mut amounts: Vec<i64> = amounts.collect();
    amounts.sort_unstable_by_key(|&amount| Reverse(amount));
    let last = amounts.iter().position(|amount| {
        missing -= amount;
        missing <= 0
    });
    last.map(|index| index + 1)
}

/// Returns a lower bound on the moves that free enough cards, by clearing each card on its own.
fn for_cards(state: &State<'_>, shape: ShapeId, node: NodeId, movable: &[PodId]) -> Option<usize> {
    let (problem, card_memory) = (state.problem(), state.room(node).card_memory);
    let gpu = problem.shapes[shape].gpu;
    // A lower bound: containers that may share a card need at least one piece.
    let count = gpu.on_one_card().unwrap_or(gpu).count as usize;
    let piece = gpu.piece(card_memory);
    if count > state.cards(node).len() {
        return None;
    }
    let costs = state
        .cards(node)
        .iter()
        .enumerate()
        .filter_map(|(card, &free)| {
            if free >= piece {
                return Some(0);
            }
            let sharers = movable
                .iter()
                .filter(|&&pod| problem.pods[pod].cards.contains(card));
            let widest = sharers
                .clone()
                .map(|&pod| problem.pods[pod].cards.count())
                .max()?;
            let pieces = sharers.map(|&pod| problem.shape_of(pod).gpu.piece(card_memory));
            Some(fewest_covering(piece - free, pieces)? as u64 * PARTS / u64::from(widest))
        });
    let mut costs: Vec<u64> = costs.collect();
    costs.sort_unstable();
    let parts: u64 = costs.get(..count)?.iter().sum();
    usize::try_from(parts.div_ceil(PARTS)).ok()
}
