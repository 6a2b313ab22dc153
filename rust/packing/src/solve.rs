//! Plans every pool with its strategy, and has the result checked.
//!
//! Pending pods, evacuations and urgent drains get their room first. The pools are then split into
//! groups that can't affect each other, and the groups are planned in parallel. Within a group the
//! strategies take turns on one state: `gpu-only`, then `first-fit`, then `optimal`, each with the
//! candidates of all its pools at once.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::{fmt, panic, thread};

use crate::check::{Fault, check};
use crate::evacuate::{drain_urgent, evacuate};
use crate::first_fit::first_fit;
use crate::gpu_only::gpu_only;
use crate::groups::independent_groups;
use crate::lasting::prefer_lasting_nodes;
use crate::optimal::{Rigour, bound, optimal};
use crate::pending::{reserve, reserve_rooms};
use crate::plan::{Drain, Plan, Stay};
use crate::problem::{NodeId, Pool, PoolId, Problem, Strategy};
use crate::settle::settle;
use crate::state::State;

/// How hard to work. The plan depends on `effort` alone, never on `threads` or the clock.
#[derive(Clone, Copy, Debug)]
pub struct Control<'a> {
    /// Scales the work of `optimal`; 1 is the default.
    pub effort: f64,
    pub threads: usize,
    pub interrupt: &'a AtomicBool,
}

impl Control<'_> {
    /// Returns whether the caller has given up. A search should then return at once, with any
    /// answer, since the answer will be thrown away.
    #[inline]
    #[must_use]
    pub fn interrupted(&self) -> bool {
        self.interrupt.load(Ordering::Relaxed)
    }
}

/// The part of a problem that one strategy works on.
#[derive(Clone, Debug)]
pub struct Task<'p> {
    /// With the pending pods and the earlier strategies' drains in place. Clone it to work on it.
    pub state: State<'p>,
    /// The nodes that may be drained, in order. No pod has come to them or left them yet.
    pub candidates: Vec<NodeId>,
    /// The open nodes to which any of the candidates' pods may go, in order. Candidates are among
    /// them.
    pub destinations: Vec<NodeId>,
    pub control: Control<'p>,
}

impl<'p> Task<'p> {
    #[must_use]
    pub fn new(state: State<'p>, mut candidates: Vec<NodeId>, control: Control<'p>) -> Self {
        candidates.sort_unstable();
        let mut destinations = state.problem().destinations(&candidates);
        destinations.retain(|&node| !state.room(node).closed);
        Self {
            state,
            candidates,
            destinations,
            control,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SolveError {
    Interrupted,
    /// A strategy has a bug, and the checker caught it.
    Unsound(Fault),
}

impl fmt::Display for SolveError {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Interrupted => write!(out, "planning was interrupted"),
            Self::Unsound(fault) => write!(out, "the plan failed its check: {fault}"),
        }
    }
}

impl std::error::Error for SolveError {}

/// Returns the drains of every pool, and why each other candidate stays.
///
/// # Errors
/// If `control` interrupts it, or the checker rejects the plan.
pub fn solve(problem: &Problem, control: Control<'_>) -> Result<Plan, SolveError> {
    let (start, mut plan) = Start::new(problem, control);
    let mut groups = independent_groups(problem, &start.pools);
    let size = |&pool: &PoolId| start.pools[pool].candidates.len();
    groups.sort_by_key(|group| Reverse(group.iter().map(size).sum::<usize>()));
    let parts = in_parallel(&groups, control.threads, |group| {
        solve_group(&start, group, control)
    });
    let pools: Vec<_> = start.pools.iter().enumerate().collect();
    let bounds = in_parallel(&pools, control.threads, |&(id, pool)| {
        let rigour = match pool.strategy {
            Strategy::GpuOnly => return None,
            Strategy::FirstFit => Rigour::Quick,
            Strategy::Optimal => Rigour::Thorough,
        };
        // A search's own bound is the pool's only if no other pool had a part in its task.
        let alone = groups.iter().position(|group| group == &[id]);
        let rest = alone.and_then(|group| parts[group].1).unwrap_or_else(|| {
            let free = pool.candidates.iter().filter(|n| !start.needed.contains(n));
            let task = Task::new(start.state.clone(), free.copied().collect(), control);
            bound(&task, rigour)
        });
        let urgent = problem.pools[id]
            .candidates
            .iter()
            .filter(|n| start.urgent.contains(n));
        Some(
            rest + urgent
                .map(|&n| u64::from(problem.nodes[n].gpus))
                .sum::<u64>(),
        )
    });
    if control.interrupted() {
        return Err(SolveError::Interrupted);
    }
    plan.bounds = bounds;
    for (part, _) in parts {
        plan.drains.extend(part.drains);
        plan.stays.extend(part.stays);
    }
    check(problem, &plan).map_err(SolveError::Unsound)?;
    Ok(plan)
}

/// The fleet as consolidation finds it, once every more urgent need has been served.
struct Start<'p> {
    state: State<'p>,
    /// The evacuated and the urgent candidates, whose fate is settled.
    urgent: BTreeSet<NodeId>,
    /// The problem's pools, without those candidates.
    pools: Vec<Pool>,
    /// The nodes that take the pods of those candidates.
    receivers: BTreeSet<NodeId>,
    /// The nodes that must stay: the receivers, and the nodes on which room is reserved.
    needed: BTreeSet<NodeId>,
}

impl<'p> Start<'p> {
    /// Serves the pending pods and the urgent drains. Returns what is left, and the plan so far.
    fn new(problem: &'p Problem, control: Control<'p>) -> (Self, Plan) {
        let goals = &problem.goals;
        let (state, reservations) = reserve(State::new(problem));
        let mut needed: BTreeSet<NodeId> = reservations
            .iter()
            .map(|reservation| reservation.node)
            .collect();
        let evacuated = evacuate(state, control);
        let first = drain_urgent(evacuated.state, &needed, control);
        let mut reserved_rooms = goals.reserved_rooms.clone();
        reserved_rooms.retain(|room| first.drains.iter().all(|drain| drain.node != room.home));
        let (state, reserved_rooms) = reserve_rooms(first.state, &reserved_rooms);
        let awaited = goals.urgent.iter().filter(|node| needed.contains(node));
        let awaited = awaited.map(|&node| (node, Stay::Receives)).collect();
        let plan = Plan {
            reservations,
            reserved_rooms,
            drains: [evacuated.drains, first.drains].concat(),
            stays: [evacuated.stays, first.stays, awaited].concat(),
            ..Plan::default()
        };
        let receivers: BTreeSet<NodeId> = plan.drains.iter().flat_map(Drain::receivers).collect();
        needed.extend(&receivers);
        needed.extend(
            plan.reserved_rooms
                .iter()
                .map(|reservation| reservation.node),
        );
        let urgent: BTreeSet<_> = goals
            .evacuations
            .iter()
            .chain(&goals.urgent)
            .copied()
            .collect();
        let mut pools = problem.pools.clone();
        for pool in &mut pools {
            pool.candidates.retain(|node| !urgent.contains(node));
        }
        let start = Self {
            state,
            urgent,
            pools,
            receivers,
            needed,
        };
        (start, plan)
    }
}

/// Plans one group of pools. Returns its drains and stays, and the bound that `optimal` has found
/// for its own task, if it has.
fn solve_group<'p>(
    start: &Start<'p>,
    group: &[PoolId],
    control: Control<'p>,
) -> (Plan, Option<u64>) {
    let using = |strategy| -> Vec<&Pool> {
        let pools = group.iter().map(|&pool| &start.pools[pool]);
        pools.filter(|pool| pool.strategy == strategy).collect()
    };
    let mut all = gpu_only(
        start.state.clone(),
        &using(Strategy::GpuOnly),
        &start.receivers,
    );
    let mut searched_bound = None;
    for strategy in [Strategy::FirstFit, Strategy::Optimal] {
        let mut needed = start.needed.clone();
        needed.extend(all.drains.iter().flat_map(Drain::receivers));
        let candidates = using(strategy).into_iter().flat_map(|p| &p.candidates);
        let (pinned, free): (Vec<_>, Vec<_>) = candidates.partition(|node| needed.contains(node));
        all.stays
            .extend(pinned.into_iter().map(|n| (n, Stay::Receives)));
        if !free.is_empty() {
            let task = Task::new(all.state, free, control);
            let settled = if strategy == Strategy::Optimal {
                let solution = optimal(&task);
                searched_bound = solution.bound;
                solution.settled
            } else {
                settle(&task, first_fit(&task))
            };
            let settled = prefer_lasting_nodes(&task, settled);
            all.state = settled.state;
            all.drains.extend(settled.drains);
            all.stays.extend(settled.stays);
        }
    }
    let plan = Plan {
        drains: all.drains,
        stays: all.stays,
        ..Plan::default()
    };
    (plan, searched_bound)
}

/// Maps the items on up to `threads` threads, starting them and returning the results in order.
pub(crate) fn in_parallel<T: Sync, R: Send>(
    items: &[T],
    threads: usize,
    work: impl Fn(&T) -> R + Sync,
) -> Vec<R> {
    let next = AtomicUsize::new(0);
    let worker = || {
        let claimed = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        let results = claimed.map_while(|index| Some((index, work(items.get(index)?))));
        results.collect::<Vec<_>>()
    };
    let mut results = thread::scope(|scope| {
        let others = 1..threads.min(items.len());
        let others: Vec<_> = others.map(|_| scope.spawn(worker)).collect();
        let mut results = worker();
        for other in others {
            results.extend(
                other
                    .join()
                    .unwrap_or_else(|cause| panic::resume_unwind(cause)),
            );
        }
        results
    });
    results.sort_by_key(|&(index, _)| index);
    results.into_iter().map(|(_, result)| result).collect()
}
