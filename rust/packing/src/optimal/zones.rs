//! Turns the rules over zones into plain limits on where each pod may go.
//!
//! Whether such a rule is met depends on which pods have moved so far, and a search over final
//! arrangements can't see that. It would swap replicas between zones, and then no order of the
//! moves would meet the rule. But a pod that stays in its zone changes no count. So pods are kept
//! in their zones, except one pod of each workload, which may go wherever its rules allow at the
//! start. A "zone" here is a domain of any topology that puts several nodes together.

use std::collections::{BTreeMap, BTreeSet};

use super::apart::sparse_counters;
use crate::node_set::NodeSet;
use crate::problem::{CounterId, NodeId, NodeSetId, PodId, Problem, Shape, ShapeId};
use crate::rules::Rule;
use crate::solve::Task;
use crate::state::State;

/// Returns the task's problem without the rules over zones, and without the rules that
/// [`super::apart`] can restore afterwards. Returns `None` if the task has neither kind.
pub fn plain_problem(task: &Task<'_>) -> Option<Problem> {
    let problem = task.state.problem();
    let nodes = task.candidates.iter().map(|&node| &problem.nodes[node]);
    let pods: Vec<PodId> = nodes.flat_map(|node| &node.pods).copied().collect();
    let coarse = problem.topologies.iter().map(|topology| {
        let mut seen = BTreeSet::new();
        !topology.iter().flatten().all(|domain| seen.insert(domain))
    });
    let coarse: Vec<bool> = coarse.collect();
    let sparse = sparse_counters(task, &coarse);
    let rules = pods.iter().flat_map(|&pod| &problem.shape_of(pod).rules);
    let mut read = rules.flat_map(Rule::counters);
    if !read.any(|&id| sparse[id] || coarse[problem.counters[id].topology]) {
        return None;
    }
    let mut zoning = Zoning::new(task, &pods, &coarse);
    let mut plain = problem.clone();
    let mut sets = BTreeMap::new();
    let mut shapes = BTreeMap::new();
    for pod in pods {
        let id = problem.pods[pod].shape;
        let shape = &problem.shapes[id];
        let counters = zoning.counters_of(shape);
        let (map, cells) = zoning.cells_for(pod, &counters);
        let key = (shape.allowed, map, cells);
        let allowed = *sets.entry(key).or_insert_with_key(|(_, map, cells)| {
            let within = |&node: &NodeId| cells.contains(&zoning.maps[*map].cell_of[node]);
            plain.node_sets.push(
                problem
                    .allowed(id)
                    .iter()
                    .filter(within)
                    .collect::<NodeSet>(),
            );
            plain.node_sets.len() - 1
        });
        let mut shape = Shape {
            allowed,
            ..shape.clone()
        };
        shape
            .rules
            .retain(|rule| !zoning.is_zonal(rule) && !rule.counters().iter().any(|&id| sparse[id]));
        shape.marks.retain(|&id| !zoning.zonal[id] && !sparse[id]);
        plain.pods[pod].shape = *shapes.entry(shape).or_insert_with_key(|shape| {
            plain.shapes.push(shape.clone());
            plain.shapes.len() - 1
        });
    }
    Some(plain)
}

/// Divides the nodes into cells. The nodes of a cell are in the same domain for each of some
/// counters.
struct Map {
    cell_of: Vec<usize>,
    /// One node of each cell.
    samples: Vec<NodeId>,
}

/// Decides, pod by pod, which zones each may go to.
struct Zoning<'p> {
    state: State<'p>,
    /// For each counter, whether a rule reads it over zones.
    zonal: Vec<bool>,
    /// The counters on which a pod's affinity relies. None of their pods is free to change zones.
    joined: BTreeSet<CounterId>,
    /// The counters whose one free pod has been chosen.
    spent: BTreeSet<CounterId>,
    /// How many pods have had to leave their zone, for each shape.
    displaced: BTreeMap<ShapeId, usize>,
    maps: Vec<Map>,
    map_ids: BTreeMap<BTreeSet<(usize, NodeSetId)>, usize>,
}

impl<'p> Zoning<'p> {
    fn new(task: &Task<'p>, pods: &[PodId], coarse: &[bool]) -> Self {
        let problem = task.state.problem();
        let rules = || pods.iter().flat_map(|&pod| &problem.shape_of(pod).rules);
        let mut zonal = vec![false; problem.counters.len()];
        for &counter in rules().flat_map(Rule::counters) {
            zonal[counter] = coarse[problem.counters[counter].topology];
        }
        let joins = rules().filter(|rule| matches!(rule, Rule::Join { .. }));
        Self {
            state: task.state.clone(),
            zonal,
            joined: joins.flat_map(Rule::counters).copied().collect(),
            spent: BTreeSet::new(),
            displaced: BTreeMap::new(),
            maps: Vec::new(),
            map_ids: BTreeMap::new(),
        }
    }

    fn is_zonal(&self, rule: &Rule) -> bool {
        rule.counters().iter().all(|&counter| self.zonal[counter])
    }

    fn counters_of(&self, shape: &Shape) -> Vec<CounterId> {
        let all = shape
            .rules
            .iter()
            .flat_map(Rule::counters)
            .chain(&shape.marks);
        all.copied()
            .filter(|&counter| self.zonal[counter])
            .collect()
    }

    /// Returns a map, and the cells of that map to which the pod may go.
    fn cells_for(&mut self, pod: PodId, counters: &[CounterId]) -> (usize, Vec<usize>) {
        let (problem, id) = (self.state.problem(), self.map_for(counters));
        let (shape, home) = (problem.pods[pod].shape, problem.pods[pod].node);
        self.state.lift(pod);
        let map = &self.maps[id];
        let lawful = |&cell: &usize| {
            let mut rules = problem.shapes[shape]
                .rules
                .iter()
                .filter(|r| self.is_zonal(r));
            rules.all(|rule| self.state.rule_is_met(rule, map.samples[cell]))
        };
        let (own, mut cells) = (
            map.cell_of[home],
            (0..map.samples.len()).filter(lawful).collect::<Vec<_>>(),
        );
        self.state.restore(pod);
        let taken = |c| self.spent.contains(c) || self.joined.contains(c);
        if cells != [own] && !counters.iter().any(taken) {
            self.spent.extend(counters);
        } else if cells.contains(&own) {
            cells = vec![own];
        } else if !cells.is_empty() {
            // Its workload is out of balance, and those that must leave take the other zones in
            // turn.
            let turn = self.displaced.entry(shape).or_default();
            cells = vec![cells[*turn % cells.len()]];
            *turn += 1;
        }
        (id, cells)
    }

    fn map_for(&mut self, counters: &[CounterId]) -> usize {
        let problem = self.state.problem();
        let view = |&id: &CounterId| (problem.counters[id].topology, problem.counters[id].nodes);
        let views = counters.iter().map(view).collect();
        *self.map_ids.entry(views).or_insert_with(|| {
            let (mut cells, mut samples) = (BTreeMap::new(), Vec::new());
            let cell_of = (0..problem.nodes.len()).map(|node| {
                let domains: Vec<_> = counters.iter().map(|&c| problem.domain(c, node)).collect();
                *cells.entry(domains).or_insert_with(|| {
                    samples.push(node);
                    samples.len() - 1
                })
            });
            let cell_of = cell_of.collect();
            self.maps.push(Map { cell_of, samples });
            self.maps.len() - 1
        })
    }
}
