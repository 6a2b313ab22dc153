//! The rules between pods: affinity, anti-affinity, topology spread, host ports, and fleetpack's
//! own rules against gathering a workload's replicas.
//!
//! They all come down to counters. A counter counts one kind of pod in each domain of a topology:
//! for example, the pods labelled `app=web` in each zone, or the pods that bind port 80 on each
//! node. A rule says what a count must be on the node that a pod goes to.

use std::collections::{BTreeMap, BTreeSet};

use crate::problem::{CounterId, NodeId, NodeSetId, Problem};

/// Each node's domain, or `None` where the node lacks the label.
pub type Topology = Vec<Option<u32>>;

/// Counts one kind of pod in each domain of a topology.
#[derive(Clone, Debug, Default)]
pub struct Counter {
    pub topology: usize,
    /// The nodes that take part. The others have no domain.
    pub nodes: NodeSetId,
    /// The node of each pod that it counts at the start, movable or not.
    pub members: Vec<NodeId>,
}

/// What a pod asks of the pods in the domain of the node that it goes to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rule {
    /// The node's domain, if it has one, holds no counted pod.
    Avoid(CounterId),
    /// The node's domain holds a counted pod, for each of the counters. A pod that they would
    /// count may instead be the first, if they count none anywhere.
    Join {
        counters: Vec<CounterId>,
        may_be_first: bool,
    },
    /// The node's domain holds at most `lead` more pods than the emptiest, before this one comes.
    /// With fewer than `min_domains` domains, the emptiest counts as holding none.
    Spread {
        counter: CounterId,
        lead: u32,
        min_domains: usize,
    },
    /// The node has a domain, and that has at most `most` counted pods before this one comes.
    /// With `most` two below a workload's replicas, this keeps the workload in two domains.
    AtMost { counter: CounterId, most: u32 },
    /// The node has a domain, and that has no more counted pods than the domain `home` has once
    /// the pod has left it. Such a move makes a spread no less even.
    NoFuller { counter: CounterId, home: u32 },
}

impl Rule {
    /// Returns the counters that the rule reads.
    #[must_use]
    pub fn counters(&self) -> &[CounterId] {
        match self {
            Self::Avoid(counter)
            | Self::Spread { counter, .. }
            | Self::AtMost { counter, .. }
            | Self::NoFuller { counter, .. } => std::slice::from_ref(counter),
            Self::Join { counters, .. } => counters,
        }
    }

    /// Whether the rule only ever keeps a pod away from counted pods, and so is met by any domain
    /// that has none.
    #[must_use]
    pub fn only_repels(&self) -> bool {
        matches!(
            self,
            Self::Avoid(_) | Self::AtMost { .. } | Self::NoFuller { .. }
        )
    }
}

impl Problem {
    /// Returns the node's domain under a counter, or `None` if the node takes no part in it.
    #[inline]
    #[must_use]
    pub fn domain(&self, counter: CounterId, node: NodeId) -> Option<u32> {
        let counter = &self.counters[counter];
        self.topologies[counter.topology][node]
            .filter(|_| self.node_sets[counter.nodes].contains(node))
    }
}

/// One counter's present counts. Only the occupied domains are stored, since most counters count a
/// few pods among thousands of domains.
#[derive(Clone, Debug, Default)]
struct Tally {
    occupied: BTreeMap<u32, u32>,
    domains: usize,
    least: u32,
}

impl Tally {
    fn count(&self, domain: u32) -> u32 {
        self.occupied.get(&domain).copied().unwrap_or(0)
    }

    fn refresh_least(&mut self) {
        self.least = if self.occupied.len() < self.domains {
            0
        } else {
            self.occupied.values().copied().min().unwrap_or(0)
        };
    }
}

/// The counters' present values.
#[derive(Clone, Debug)]
pub(crate) struct Tallies(Vec<Tally>);

impl Tallies {
    pub fn new(problem: &Problem) -> Self {
        let mut sizes = BTreeMap::new();
        let tallies = problem.counters.iter().enumerate().map(|(id, counter)| {
            let domain = |node| problem.domain(id, node);
            let nodes = &problem.node_sets[counter.nodes];
            let size = || {
                nodes
                    .iter()
                    .filter_map(domain)
                    .collect::<BTreeSet<_>>()
                    .len()
            };
            let mut tally = Tally {
                domains: *sizes
                    .entry((counter.topology, counter.nodes))
                    .or_insert_with(size),
                ..Tally::default()
            };
            for domain in counter.members.iter().copied().filter_map(domain) {
                *tally.occupied.entry(domain).or_default() += 1;
            }
            tally.refresh_least();
            tally
        });
        Self(tallies.collect())
    }

    /// Adds one pod to each counter, or with a `change` of -1 takes one off.
    pub fn mark(&mut self, problem: &Problem, marks: &[CounterId], node: NodeId, change: i32) {
        for &counter in marks {
            let Some(domain) = problem.domain(counter, node) else {
                continue;
            };
            let tally = &mut self.0[counter];
            match tally.count(domain).saturating_add_signed(change) {
                0 => tally.occupied.remove(&domain),
                count => tally.occupied.insert(domain, count),
            };
            tally.refresh_least();
        }
    }

    /// Returns whether a pod with this rule may go to the node now.
    pub fn is_met(&self, problem: &Problem, rule: &Rule, node: NodeId) -> bool {
        let here = |counter: CounterId| Some(self.0[counter].count(problem.domain(counter, node)?));
        match *rule {
            Rule::Avoid(counter) => here(counter).is_none_or(|count| count == 0),
            Rule::Join {
                ref counters,
                may_be_first,
            } => {
                let first = may_be_first && counters.iter().all(|&c| self.0[c].occupied.is_empty());
                let joins = |&counter| here(counter).is_some_and(|count| count > 0 || first);
                counters.iter().all(joins)
            }
            Rule::Spread {
                counter,
                lead,
                min_domains,
            } => {
                let tally = &self.0[counter];
                let least = if tally.domains < min_domains {
                    0
                } else {
                    tally.least
                };
                here(counter).is_some_and(|count| count - least <= lead)
            }
            Rule::AtMost { counter, most } => here(counter).is_some_and(|count| count <= most),
            Rule::NoFuller { counter, home } => {
                here(counter).is_some_and(|count| count <= self.0[counter].count(home))
            }
        }
    }
}
