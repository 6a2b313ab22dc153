//! `optimal`: searches for the drains that free the most, then take the fewest services down, then
//! evict the fewest pods, and then leave the most cards whole.
//!
//! 1. [`relaxation`] finds a price for each kind of pod. The prices prove an upper bound, say which
//!    nodes are worth draining, and give a rough plan, called a sketch.
//! 2. [`search`] turns the sketch into a plan and improves it, while [`repair`] finds a place,
//!    called a seat, for each evicted pod.
//! 3. [`whole_cards`] moves shares off the cards that they would have to themselves.
//!
//! These steps are fast because most pods are interchangeable. Rules between pods would spoil that,
//! so [`zones`] and [`apart`] keep most of those rules out of the search.
//!
//! A fixed number of searches, called lanes, run side by side. Each has its own seed and a fixed
//! amount of work, and all go on from the best result. So threads change only how soon the plan is
//! ready.

mod apart;
mod gauge;
mod instance;
mod numeric;
mod packing;
mod relaxation;
mod repair;
mod room;
mod search;
mod whole_cards;
mod zones;

use self::apart::set_apart;
use self::instance::Instance;
use self::numeric::{floor, real_count};
use self::packing::Packing;
use self::relaxation::{Guide, Relaxation};
use self::search::Search;
pub(crate) use self::whole_cards::carried_out;
use self::whole_cards::leave_cards_whole;
use self::zones::plain_problem;
use crate::first_fit::first_fit;
use crate::plan::{Drain, worth};
use crate::problem::{Node, Problem};
use crate::settle::{Settled, settle};
use crate::solve::{Task, in_parallel};
use crate::state::State;

/// Each lane's seed, and what an eviction costs in its sketch, in GPUs.
const LANES: [(u64, f64); 2] = [(1, 0.001), (2, 0.008)];
/// A lane's work at effort 1, for each pod that could move.
const WORK_PER_POD: f64 = 7000.0;
/// Small pools are harder for their size, so each pool is given work for this many more pods.
const EXTRA_PODS: usize = 300;
/// Large pools are easier for their size, so pods beyond this many count a quarter.
const MANY_PODS: usize = 2500;

/// With no more pods than this, a search that may change their zones is worth a try as well.
const FEW_PODS: usize = 200;

/// What `optimal` has found for a task.
pub struct Solution<'p> {
    pub settled: Settled<'p>,
    /// What [`bound`] would return, if the search has worked that out on its way.
    pub bound: Option<u64>,
}

/// How much work goes into a bound.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rigour {
    Quick,
    Thorough,
}

/// Returns a plan for the task that is never worse than that of `first-fit`. The drains that free
/// the most for each eviction come first.
#[must_use]
pub fn optimal<'p>(task: &Task<'p>) -> Solution<'p> {
    let problem = task.state.problem();
    let plain = plain_problem(task);
    let (mut proposals, mut ceiling) = (Vec::new(), None);
    let pods = task
        .candidates
        .iter()
        .map(|&node| problem.nodes[node].pods.len());
    if plain.is_none() || pods.sum::<usize>() <= FEW_PODS {
        let (found, most) = search(task);
        proposals.push(found);
        ceiling = Some(most);
    }
    if let Some(plain) = &plain {
        let state = State::resume(plain, task.state.clone().suspend());
        // It narrows where pods may go, so its ceiling is not the task's.
        let (found, _) = search(&Task::new(state, task.candidates.clone(), task.control));
        proposals.push(set_apart(task, plain, found));
    }
    let greedy = settle(task, first_fit(task));
    // Rules between pods can make the order matter, so reordering `first-fit` may cost it drains.
    proposals.insert(0, greedy.drains.clone());
    let rivals = proposals
        .into_iter()
        .map(|drains| settle(task, best_first(problem, drains)));
    let settled = rivals.fold(greedy, |best, rival| {
        if worth(problem, &rival.drains) >= worth(problem, &best.drains) {
            rival
        } else {
            best
        }
    });
    let by_gpus = |&node: &usize| problem.nodes[node].cost == gpus(&problem.nodes[node]);
    let bound = ceiling.filter(|_| task.candidates.iter().all(by_gpus));
    Solution { settled, bound }
}

/// Returns a number of GPUs that no sound plan for the task exceeds.
#[must_use]
pub fn bound(task: &Task<'_>, rigour: Rigour) -> u64 {
    let instance = Instance::new(task, gpus);
    if instance.candidates.is_empty() {
        return 0;
    }
    Relaxation::solve(&instance, rigour, task.control).ceiling()
}

fn gpus(node: &Node) -> u64 {
    node.gpus.into()
}

/// Returns the best drains that the lanes find, and the value that no plan exceeds.
fn search(task: &Task<'_>) -> (Vec<Drain>, u64) {
    let instance = &Instance::new(task, |node| node.cost);
    if instance.candidates.is_empty() {
        return (Vec::new(), 0);
    }
    let control = task.control;
    let relaxation = Relaxation::solve(instance, Rigour::Thorough, control);
    let guide = relaxation.guide();
    let pods = instance.pod_count();
    let size = EXTRA_PODS + pods.min(MANY_PODS) + pods.saturating_sub(MANY_PODS) / 4;
    let work = |share: f64| {
        let work = floor(share * control.effort * WORK_PER_POD * real_count(size));
        usize::try_from(work).unwrap_or(usize::MAX)
    };

    let empty = Packing::new(instance, task.state.clone());
    let mut best = race(task, &guide, &empty, 0, |search, eviction_cost| {
        search.start(&relaxation.sketch(eviction_cost, control), work(0.2));
        search.grow(work(0.25));
    });
    let reached = best.value() >= guide.ceiling;
    best = race(task, &guide, &best, 1, |search, _| {
        search.grow(work(0.25));
        search.trim(work(if reached { 0.5 } else { 0.3 }));
    });
    (leave_cards_whole(task, best.drains()), guide.ceiling)
}

/// Runs every lane from one packing, and returns the best that they end with.
fn race<'a>(
    task: &Task<'a>,
    guide: &'a Guide,
    from: &Packing<'a>,
    round: u64,
    run: impl Fn(&mut Search<'a>, f64) + Sync,
) -> Packing<'a> {
    let ends = in_parallel(&LANES, task.control.threads, |&(seed, eviction_cost)| {
        let mut search = Search::new(from.clone(), guide, round << 32 | seed, task.control);
        run(&mut search, eviction_cost);
        search.packing
    });
    ends.into_iter()
        .max_by_key(Packing::worth)
        .expect("there are lanes")
}

/// Sorts drains by what they free for each eviction, since a pass may start only the first few.
fn best_first(problem: &Problem, mut drains: Vec<Drain>) -> Vec<Drain> {
    let cost = |drain: &Drain| u128::from(problem.nodes[drain.node].cost);
    let evictions = |drain: &Drain| drain.moves.len() as u128;
    drains.sort_by(|a, b| {
        let by_yield = (cost(b) * evictions(a)).cmp(&(cost(a) * evictions(b)));
        by_yield
            .then(cost(b).cmp(&cost(a)))
            .then(a.node.cmp(&b.node))
    });
    drains
}
