//! Verifies a plan before anyone acts on it.
//!
//! It is meant to be obviously right, not quick. It replays the plan on a copy of the problem's own
//! numbers and shares no logic with the fit state or the strategies.

mod rooms;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

pub use self::rooms::check_rooms;
use crate::node_set::Cards;
use crate::plan::{Drain, Plan, Reservation};
use crate::problem::{CARD, CounterId, Node, NodeId, PodId, PoolId, Problem, ShapeId, Strategy};
use crate::rules::Rule;

/// A way in which a plan is unsound. `what` completes a sentence that begins with the node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fault {
    pub node: NodeId,
    pub what: &'static str,
}

impl fmt::Display for Fault {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "node {} {}", self.node, self.what)
    }
}

fn require(is_met: bool, node: NodeId, what: &'static str) -> Result<(), Fault> {
    if is_met {
        Ok(())
    } else {
        Err(Fault { node, what })
    }
}

/// Replays a plan, and accepts it only if every pod fits at the moment that it moves.
///
/// # Errors
/// The first way in which the plan is unsound.
pub fn check(problem: &Problem, plan: &Plan) -> Result<(), Fault> {
    let (mut fleet, drains) = (Fleet::new(problem), &plan.drains);
    fleet.seat(&plan.reservations)?;
    let goals = &problem.goals;
    fleet.to_empty = drains.iter().map(|drain| drain.node).collect();
    fleet.to_empty.extend(&goals.evacuations);
    let urgent = |node| goals.evacuations.contains(node) || goals.urgent.contains(node);
    let first = drains
        .iter()
        .take_while(|drain| urgent(&drain.node))
        .count();
    for index in 0..=drains.len() {
        if index == first {
            // The vendor's rule may drain a node on which room is held.
            let to_empty = std::mem::take(&mut fleet.to_empty);
            fleet.seat(&plan.reserved_rooms)?;
            fleet.to_empty = to_empty;
        }
        if let Some(drain) = drains.get(index) {
            fleet.drain(drain)?;
        }
    }
    Ok(())
}

fn owners(problem: &Problem) -> BTreeMap<NodeId, PoolId> {
    let pools = problem.pools.iter().enumerate();
    let pairs = pools.flat_map(|(id, pool)| pool.candidates.iter().map(move |&node| (node, id)));
    pairs.collect()
}

/// The checker's own copy of the fleet, which changes as the plan is replayed.
struct Fleet<'p> {
    problem: &'p Problem,
    owners: BTreeMap<NodeId, PoolId>,
    nodes: Vec<Node>,
    /// For each counter, the node of each pod that it counts now.
    members: Vec<Vec<NodeId>>,
    reserved: BTreeSet<NodeId>,
    to_empty: BTreeSet<NodeId>,
    drained: BTreeSet<NodeId>,
}

impl<'p> Fleet<'p> {
    fn new(problem: &'p Problem) -> Self {
        Self {
            problem,
            owners: owners(problem),
            nodes: problem.nodes.clone(),
            members: problem.counters.iter().map(|c| c.members.clone()).collect(),
            reserved: BTreeSet::new(),
            to_empty: BTreeSet::new(),
            drained: BTreeSet::new(),
        }
    }

    /// Puts pending pods into the room that the plan has reserved for them.
    fn seat(&mut self, reservations: &[Reservation]) -> Result<(), Fault> {
        for reservation in reservations {
            require(
                !self.drained.contains(&reservation.node),
                reservation.node,
                "is no destination",
            )?;
            self.reserved.insert(reservation.node);
            self.arrive(
                self.problem.pending[reservation.pending],
                reservation.node,
                reservation.cards,
            )?;
        }
        Ok(())
    }

    fn drain(&mut self, drain: &Drain) -> Result<(), Fault> {
        let (problem, node) = (self.problem, drain.node);
        require(self.owners.contains_key(&node), node, "is no candidate")?;
        require(self.drained.insert(node), node, "is drained twice")?;
        let evicted = drain.moves.iter().map(|step| step.pod);
        let evicted = sorted(evicted.chain(drain.stranded.iter().copied()));
        let evacuated = problem.goals.evacuations.contains(&node);
        let mut all = sorted(problem.nodes[node].pods.iter().copied());
        all.retain(|pod| !evacuated || evicted.contains(pod));
        require(evicted == all, node, "does not lose exactly its own pods")?;
        if problem.pools[self.owners[&node]].strategy == Strategy::GpuOnly && !evacuated {
            self.assume(drain)?;
        } else {
            require(drain.stranded.is_empty(), node, "strands a pod")?;
            require(!self.reserved.contains(&node), node, "awaits a pending pod")?;
        }
        for step in &drain.moves {
            self.leave(step.pod);
            self.arrive(problem.pods[step.pod].shape, step.to, step.cards)?;
        }
        for &pod in &drain.stranded {
            self.leave(pod);
        }
        Ok(())
    }

    /// Checks a `gpu-only` drain by the vendor's rule: each fraction has a node whose fractions
    /// then add up to no more than its GPUs.
    fn assume(&mut self, drain: &Drain) -> Result<(), Fault> {
        let (problem, source) = (self.problem, drain.node);
        let pods = problem.nodes[source].pods.iter().copied();
        let fractions = sorted(pods.filter(|&pod| problem.pods[pod].fraction > 0));
        let assumed = sorted(drain.assumed.iter().map(|&(pod, _)| pod));
        require(assumed == fractions, source, "has a fraction with no place")?;
        let pool = &problem.node_sets[problem.pools[self.owners[&source]].destinations];
        for &(pod, id) in &drain.assumed {
            require(
                pool.contains(id) && !self.to_empty.contains(&id),
                id,
                "is no destination",
            )?;
            let node = &mut self.nodes[id];
            node.fractions += problem.pods[pod].fraction;
            require(
                node.fractions <= i64::from(node.gpus) * CARD,
                id,
                "has too few GPUs",
            )?;
        }
        Ok(())
    }

    /// Takes a pod off its node. A drained node's room is never used again, so only the counters
    /// change.
    fn leave(&mut self, pod: PodId) {
        let home = self.problem.pods[pod].node;
        for &counter in &self.problem.shape_of(pod).marks {
            let members = &mut self.members[counter];
            if let Some(index) = members.iter().position(|&node| node == home) {
                members.swap_remove(index);
            }
        }
    }

    /// Puts a pod on a node's cards, and checks every limit and every rule between pods.
    fn arrive(&mut self, shape: ShapeId, id: NodeId, cards: Cards) -> Result<(), Fault> {
        let allowed = self.problem.allowed(shape).contains(id);
        require(
            allowed && !self.to_empty.contains(&id),
            id,
            "is no destination",
        )?;
        let shape = &self.problem.shapes[shape];
        let lawful = shape.rules.iter().all(|rule| self.is_met(rule, id));
        require(lawful, id, "breaks a rule between pods")?;
        for &counter in &shape.marks {
            self.members[counter].push(id);
        }
        let node = &mut self.nodes[id];
        let spend = |free: &mut i64, amount: i64, what| {
            *free -= amount;
            require(amount == 0 || *free >= 0, id, what)
        };
        spend(&mut node.cpu, shape.cpu, "runs out of CPU")?;
        spend(&mut node.memory, shape.memory, "runs out of memory")?;
        for &(resource, amount) in &shape.extra {
            spend(&mut node.extra[resource], amount, "runs out of a resource")?;
        }
        let exist = cards.iter().all(|card| card < node.cards.len());
        let gpu = shape.gpu.on(cards);
        require(
            exist && cards.count() == gpu.count,
            id,
            "gives a pod the wrong cards",
        )?;
        let (mut slots, terms) = (1, gpu.terms);
        let attached = cards.iter().filter_map(|card| node.limits.get(card));
        let near = !terms.one_numa || attached.map(|l| l.numa).collect::<BTreeSet<_>>().len() < 2;
        require(near, id, "splits a pod across NUMA nodes")?;
        let spare_slot = !shape.gpu.is_shared() || node.slots >= 2;
        require(spare_slot, id, "runs out of pod slots")?;
        for card in cards.iter() {
            slots += i64::from(shape.gpu.is_shared() && node.cards[card] == CARD);
            let piece = gpu.piece(node.card_memory);
            spend(&mut node.cards[card], piece, "overfills a card")?;
            if let Some(limits) = node.limits.get_mut(card) {
                let [first, second] = limits.users;
                let strangers = if terms.second_mode { first } else { second };
                require(strangers == 0, id, "mixes compute modes on a card")?;
                let crowded = terms.alone && first + second > 0;
                require(!crowded, id, "shares a card that a pod wants to itself")?;
                require(limits.compute > 0, id, "runs out of a card's compute")?;
                let compute = terms.compute.into();
                spend(&mut limits.compute, compute, "runs out of a card's compute")?;
                limits.slots -= i64::from(terms.slots);
                require(limits.slots >= 0, id, "runs out of a card's slots")?;
                limits.users[usize::from(terms.second_mode)] += 1;
            }
        }
        spend(&mut node.slots, slots, "runs out of pod slots")
    }

    fn is_met(&self, rule: &Rule, node: NodeId) -> bool {
        let here = |counter| {
            let domain = self.problem.domain(counter, node)?;
            Some(self.domains(counter).filter(|&d| d == domain).count())
        };
        match rule {
            Rule::Avoid(counter) => here(*counter).unwrap_or(0) == 0,
            Rule::Join {
                counters,
                may_be_first,
            } => {
                let counts: Option<Vec<usize>> = counters.iter().map(|&c| here(c)).collect();
                let nobody = counters.iter().all(|&c| self.domains(c).next().is_none());
                counts.is_some_and(|counts| !counts.contains(&0) || (*may_be_first && nobody))
            }
            Rule::Spread {
                counter,
                lead,
                min_domains,
            } => here(*counter)
                .is_some_and(|count| count <= self.least(*counter, *min_domains) + *lead as usize),
            Rule::AtMost { counter, most } => {
                here(*counter).is_some_and(|count| count <= *most as usize)
            }
            Rule::NoFuller { counter, home } => {
                let left_behind = self.domains(*counter).filter(|d| d == home).count();
                here(*counter).is_some_and(|count| count <= left_behind)
            }
        }
    }

    /// Returns the domain of each pod that the counter counts.
    fn domains(&self, counter: CounterId) -> impl Iterator<Item = u32> {
        let members = self.members[counter].iter();
        members.filter_map(move |&node| self.problem.domain(counter, node))
    }

    /// Returns the pods in the counter's emptiest domain, as a topology spread constraint counts
    /// them.
    fn least(&self, counter: CounterId, min_domains: usize) -> usize {
        let mut counts = BTreeMap::<u32, usize>::new();
        for domain in self.domains(counter) {
            *counts.entry(domain).or_default() += 1;
        }
        let mut all = (0..self.nodes.len()).filter_map(|n| self.problem.domain(counter, n));
        if counts.len() < min_domains || all.any(|domain| !counts.contains_key(&domain)) {
            return 0;
        }
        counts.into_values().min().unwrap_or(0)
    }
}

fn sorted(pods: impl Iterator<Item = PodId>) -> Vec<PodId> {
    let mut pods: Vec<_> = pods.collect();
    pods.sort_unstable();
    pods
}
