//! `gpu-only`: the vendor's rule, which sees only `gpu-fraction` sums against each node's GPUs.
//!
//! That rule alone chooses the nodes. Each drain is then also played on the real state, so that
//! overlapping pools see the room that it takes, and the plan can name the pods that it strands.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use crate::placer::{Placer, home, homes};
use crate::plan::{Drain, Move, Stay};
use crate::problem::{CARD, NodeId, PodId, Pool, Problem};
use crate::settle::Settled;
use crate::state::{Misfit, State};

/// Placements to try for one node before giving up on it.
const SEARCH_STEPS: usize = 2_000;

/// Plans a group's `gpu-only` pools, one after another. The `receivers` of earlier drains stay.
pub(crate) fn gpu_only<'p>(
    state: State<'p>,
    pools: &[&Pool],
    receivers: &BTreeSet<NodeId>,
) -> Settled<'p> {
    let problem = state.problem();
    let candidates: Vec<_> = pools.iter().flat_map(|p| &p.candidates).copied().collect();
    let mut placer = Placer::new(state, &problem.destinations(&candidates));
    let spare = problem.nodes.iter();
    let mut spare: Vec<_> = spare
        .map(|n| i64::from(n.gpus) * CARD - n.fractions)
        .collect();
    let mut receivers = receivers.clone();
    let (mut drains, mut stays) = (Vec::new(), Vec::new());
    for pool in pools {
        for node in emptiest_first(problem, &pool.candidates) {
            let chosen = if receivers.contains(&node) {
                Err(Stay::Receives)
            } else {
                assume(placer.state(), pool, node, &mut spare)
            };
            match chosen {
                Ok(assumed) => {
                    let drain = play(&mut placer, node, assumed);
                    receivers.extend(drain.receivers());
                    drains.push(drain);
                }
                Err(stay) => stays.push((node, stay)),
            }
        }
    }
    Settled::new(placer.into_state(), drains, stays)
}

fn emptiest_first(problem: &Problem, candidates: &[NodeId]) -> Vec<NodeId> {
    let mut ordered = candidates.to_vec();
    ordered.sort_by_key(|&id| {
        let node = &problem.nodes[id];
        (node.fractions / i64::from(node.gpus.max(1)), id)
    });
    ordered
}

/// Finds a node for each fraction by the vendor's rule, and takes it off that node's `spare` GPUs.
fn assume(
    state: &State<'_>,
    pool: &Pool,
    source: NodeId,
    spare: &mut [i64],
) -> Result<Vec<(PodId, NodeId)>, Stay> {
    let problem = state.problem();
    let mut pods = problem.nodes[source].pods.clone();
    pods.retain(|&pod| problem.pods[pod].fraction > 0);
    pods.sort_by_key(|&pod| Reverse(problem.pods[pod].fraction));
    let others = problem.node_sets[pool.destinations].iter();
    let others = others.filter(|&node| node != source && !state.room(node).closed);
    let mut search = Search {
        state,
        pods: &pods,
        nodes: others.collect(),
        spare,
        chosen: Vec::new(),
        deepest: 0,
        steps: SEARCH_STEPS + pods.len(),
    };
    if search.run() {
        return Ok(pods.iter().copied().zip(search.chosen).collect());
    }
    let full = (!search.nodes.is_empty()).then_some((Misfit::Gpu, search.nodes.len()));
    Err(Stay::NoRoom {
        pod: pods[search.deepest],
        misfits: full.into_iter().collect(),
    })
}

/// Tries the largest fraction first on the fullest node, and backtracks, because the vendor's rule
/// asks whether the fractions fit in any arrangement.
struct Search<'a> {
    state: &'a State<'a>,
    pods: &'a [PodId],
    nodes: Vec<NodeId>,
    spare: &'a mut [i64],
    chosen: Vec<NodeId>,
    deepest: usize,
    steps: usize,
}

impl Search<'_> {
    fn run(&mut self) -> bool {
        let Some(&pod) = self.pods.get(self.chosen.len()) else {
            return true;
        };
        self.deepest = self.deepest.max(self.chosen.len());
        let pod = self.state.problem().pods[pod];
        let mut tried = Vec::new();
        while self.steps > 0 {
            let fitting = self.nodes.iter().copied().filter(|&node| {
                self.spare[node] >= pod.fraction && !tried.contains(&self.spare[node])
            });
            // Any node would satisfy the rule, so name one where the pod really fits if there is.
            let rank = |&node: &_| (self.state.fit(pod.shape, node).is_err(), self.spare[node]);
            let Some(node) = fitting.min_by_key(rank) else {
                break;
            };
            self.steps -= 1;
            tried.push(self.spare[node]);
            self.spare[node] -= pod.fraction;
            self.chosen.push(node);
            if self.run() {
                return true;
            }
            self.chosen.pop();
            self.spare[node] += pod.fraction;
        }
        false
    }
}

/// Moves the node's pods on the real state: to the nodes that the rule assumed if they fit there,
/// and otherwise to any node. A pod that fits nowhere is recorded as stranded.
fn play(placer: &mut Placer<'_>, node: NodeId, assumed: Vec<(PodId, NodeId)>) -> Drain {
    let problem = placer.state().problem();
    let mut drain = Drain {
        node,
        assumed,
        ..Drain::default()
    };
    let done = shift_each(placer, &mut drain);
    if !drain.stranded.is_empty() {
        placer.undo(&done);
        placer.update(node, |state| state.reopen(node));
        if let Some(moves) = placer.drain(node, homes(problem, node)) {
            (drain.moves, drain.stranded) = (moves, Vec::new());
        } else {
            shift_each(placer, &mut drain);
        }
    }
    for &pod in &drain.stranded {
        placer.take(home(problem, pod));
    }
    drain
}

/// Tries each pod once, and returns the old and the new place of each pod that has moved.
fn shift_each(placer: &mut Placer<'_>, drain: &mut Drain) -> Vec<(Move, Move)> {
    let (problem, node) = (placer.state().problem(), drain.node);
    placer.update(node, |state| state.close(node));
    let fractions = drain.assumed.iter().map(|&(pod, to)| (pod, Some(to)));
    let others = problem.nodes[node].pods.iter();
    let others = others.filter(|&&pod| problem.pods[pod].fraction == 0);
    let mut done = Vec::new();
    drain.stranded.clear();
    for (pod, assumed) in fractions.chain(others.map(|&pod| (pod, None))) {
        let from = home(problem, pod);
        let step = placer.shift(from, |placer, shape| {
            let there = assumed.and_then(|to| Some((to, placer.state().fit(shape, to).ok()?)));
            there.or_else(|| placer.tightest(shape))
        });
        match step {
            Some(step) => done.push((from, step)),
            None => drain.stranded.push(pod),
        }
    }
    drain.moves = done.iter().map(|&(_, step)| step).collect();
    done
}
