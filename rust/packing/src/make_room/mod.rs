//! `make-room`: the fewest moves after which a waiting pod fits, and of those the least disruptive.
//!
//! Here a pool's candidates are the nodes on which room may be made, and a node's pods are those
//! that may move. Every move leaves the node that a waiting pod then takes. No such node receives a
//! moved pod, so all of them can be closed while the moves go on.
//!
//! [`clearing`] chooses the pods that leave a node, and [`seating`] finds their new places.

mod clearing;
mod seating;

use std::collections::BTreeSet;

use self::clearing::{Clearing, fewest_moves};
use self::seating::Workspace;
use crate::check::check_rooms;
use crate::node_set::NodeSet;
use crate::pending::reserve;
use crate::plan::{Disruption, Room, Rooms};
use crate::problem::{NodeId, PoolId, Problem, ShapeId};
use crate::solve::{Control, SolveError};
use crate::state::State;

/// Elementary steps for one pod in one pool, and for the whole problem.
const WORK_PER_POD: usize = 400_000;
const WORK_IN_ALL: usize = 40_000_000;
/// Once a room is found, this much more goes into one that is as small but disrupts less.
const WORK_ON_TIES: usize = 5_000;

/// Returns a room for each gang of pending pods for which the search finds one, the urgent first.
///
/// # Errors
/// If `control` interrupts it, or the checker rejects the rooms.
pub fn make_room(problem: &Problem, control: Control<'_>) -> Result<Rooms, SolveError> {
    let (state, reservations) = reserve(State::new(problem));
    let mut workspace = Workspace::new(state);
    let mut served = vec![false; problem.goals.gangs.len()];
    let mut rooms = Vec::new();
    for acting in [true, false] {
        // Room only shrinks, so what failed once would fail again.
        let mut hopeless = BTreeSet::new();
        for (gang, served) in problem.goals.gangs.iter().zip(&mut served) {
            let shapes: Vec<ShapeId> = gang.iter().map(|&pod| problem.pending[pod]).collect();
            if *served || hopeless.contains(&shapes) || workspace.work > WORK_IN_ALL {
                continue;
            }
            if control.interrupted() {
                return Err(SolveError::Interrupted);
            }
            // If it fits as things are, in any pool or none, moving pods would not help it.
            let best = room_for(&mut workspace, gang, None).or_else(|| {
                let pools = (0..problem.pools.len()).filter(|&p| problem.goals.acting[p] == acting);
                let found = pools.filter_map(|pool| room_for(&mut workspace, gang, Some(pool)));
                found.min_by_key(|room| room.disruption(problem))
            });
            if let Some(room) = best {
                workspace.commit(&room);
                rooms.push(room);
                *served = true;
            } else {
                hopeless.insert(shapes);
            }
        }
    }
    let rooms = Rooms {
        reservations,
        rooms,
    };
    check_rooms(problem, &rooms).map_err(SolveError::Unsound)?;
    Ok(rooms)
}

/// Returns the moves within one pool after which a whole gang fits. Without a pool, no pod moves.
///
/// The members are added one by one, and each may send the pods that left for the earlier members
/// somewhere else.
fn room_for(workspace: &mut Workspace<'_>, gang: &[usize], pool: Option<PoolId>) -> Option<Room> {
    let problem = workspace.state().problem();
    let candidates = pool
        .iter()
        .flat_map(|&pool| &problem.pools[pool].candidates);
    let in_pool: NodeSet = candidates.copied().collect();
    let mut room = Room {
        pool: pool.unwrap_or_default(),
        ..Room::default()
    };
    for &member in gang {
        let shape = problem.pending[member];
        // A member without a GPU, such as a launcher, may find its place outside the pool.
        let anywhere = pool.is_none() || problem.shapes[shape].gpu.count == 0;
        let nodes = problem.allowed(shape).iter();
        let nodes: Vec<NodeId> = nodes.filter(|&n| anywhere || in_pool.contains(n)).collect();
        room = add_member(workspace, &room, member, &nodes, &in_pool)?;
    }
    Some(room)
}

/// Returns the room with one more member in it. The nodes that might need the fewest moves are
/// searched first.
fn add_member(
    workspace: &mut Workspace<'_>,
    room: &Room,
    member: usize,
    nodes: &[NodeId],
    in_pool: &NodeSet,
) -> Option<Room> {
    let problem = workspace.state().problem();
    let shape = problem.pending[member];
    workspace.vacate(room);
    let mut prospects = Vec::new();
    for &node in nodes {
        // A node that takes moved pods must stay open, so it is neither cleared nor promised.
        if workspace.receives(node) {
            continue;
        }
        let movable = if in_pool.contains(node) {
            workspace.movable(node)
        } else {
            Vec::new()
        };
        if let Some(moves) = fewest_moves(workspace.state(), shape, node, &movable) {
            // The tightest fit leaves the most for others; the emptiest node is the least to clear.
            let free = workspace.state().room(node).gpu;
            prospects.push((moves, if moves == 0 { free } else { -free }, node, movable));
        }
    }
    workspace.work += nodes.len();
    prospects.sort_unstable();

    let start = workspace.work;
    let mut clearing = Clearing::new(room, member, start + WORK_PER_POD);
    for (moves, _, node, movable) in prospects {
        let least = Disruption {
            moves: room.moves.len() + moves,
            ..Disruption::default()
        };
        if !clearing.could_use(least, workspace.work) {
            break;
        }
        clearing.search(workspace, node, movable);
    }
    workspace.occupy(room);
    clearing.into_best()
}
