//! A task in the compact form that the search works on. Its nodes are renumbered as hosts, and its
//! pods' shapes as kinds.
//!
//! An instance admits every placement that the task does, and a few more, so a bound on it is a
//! bound on the task. It leaves out the rules between pods, the slots of reservation pods, and all
//! but the scarcest of the other resources.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::gauge::{Gauge, short_of_compute};
use super::numeric::{real, real_count, real_value};
use super::room::{Amounts, FULL, MOST_CARDS, Need, Room};
use crate::node_set::{Cards, NodeSet};
use crate::problem::{CARD, Node, NodeId, Shape, ShapeId};
use crate::solve::Task;

const OUTAGE_WEIGHT: usize = 2;

/// A node that may be drained, or that may take pods.
#[derive(Clone, Debug)]
pub struct Host {
    pub node: NodeId,
    pub room: Room,
    /// Free room over all the node's cards, in cards.
    pub free_gpus: f64,
    /// The node's own number for each of the room's cards.
    card_numbers: Vec<usize>,
    /// Hosts of one class have cards of one size.
    pub class: usize,
    /// What draining it frees. 0 where it cannot be drained.
    pub value: u64,
    pub gpus: u32,
    /// The kinds of the pods that its drain evicts.
    pub pods: Vec<usize>,
    /// How many of them take a service down.
    pub outages: usize,
}

impl Host {
    /// Returns how much its drain disrupts, counted in evictions. The search prefers a small
    /// burden.
    pub fn burden(&self) -> f64 {
        real_count(self.pods.len() + OUTAGE_WEIGHT * self.outages)
    }

    /// Translates card numbers from the node's to the room's, if the room has all those cards.
    pub fn room_cards(&self, cards: Cards) -> Option<Cards> {
        let seen = &self.card_numbers[..self.card_numbers.len().min(MOST_CARDS)];
        let place = |card| seen.iter().position(|&number| number == card);
        cards
            .iter()
            .try_fold(Cards::NONE, |all, card| Some(all.with(place(card)?)))
    }

    /// Translates card numbers from the room's to the node's.
    pub fn node_cards(&self, cards: Cards) -> Cards {
        cards
            .iter()
            .fold(Cards::NONE, |all, card| all.with(self.card_numbers[card]))
    }
}

/// The pods of one shape.
#[derive(Clone, Debug)]
pub struct Kind {
    pub shape: ShapeId,
    /// An index into the instance's `reaches`.
    pub reach: usize,
    /// How many such pods the candidates hold.
    pub supply: usize,
}

/// The hosts to which a kind may go.
#[derive(Clone, Debug)]
pub struct Reach {
    pub hosts: Vec<usize>,
    set: NodeSet,
}

#[derive(Clone, Debug, Default)]
pub struct Instance {
    pub hosts: Vec<Host>,
    pub candidates: Vec<usize>,
    pub kinds: Vec<Kind>,
    /// What a pod takes from a host, by the host's class and then by the pod's kind.
    pub needs: Vec<Vec<Need>>,
    pub reaches: Vec<Reach>,
    /// The CPU and the memory that come with one GPU, roughly: the units in which sizes compare.
    pub units: [f64; 2],
    /// Whether some host lost cards to [`MOST_CARDS`].
    pub truncated: bool,
}

impl Instance {
    pub fn new(task: &Task<'_>, value: impl Fn(&Node) -> u64) -> Self {
        let problem = task.state.problem();
        let drainable = drainable(task, &value);
        let nodes: BTreeSet<NodeId> = task
            .destinations
            .iter()
            .chain(&drainable)
            .copied()
            .collect();
        let pods = drainable.iter().flat_map(|&node| &problem.nodes[node].pods);
        let mut supply = BTreeMap::<ShapeId, usize>::new();
        for &pod in pods {
            *supply.entry(problem.pods[pod].shape).or_default() += 1;
        }
        let extra = scarcest_extra(task, &supply);
        let by_memory = supply
            .keys()
            .any(|&shape| problem.shapes[shape].gpu.memory > 0);

        let by_compute = short_of_compute(problem, &drainable);

        let mut instance = Self::default();
        let mut classes = BTreeMap::new();
        for node in nodes {
            let card_memory = if by_memory {
                problem.nodes[node].card_memory
            } else {
                0
            };
            let gauge = Gauge::of(&problem.nodes[node]).filter(|gauge| by_compute.contains(gauge));
            let class = *classes.entry((card_memory, gauge)).or_insert_with(|| {
                let need = |&shape: &ShapeId| {
                    let mut need = need(&problem.shapes[shape], card_memory, extra);
                    if let Some(gauge) = gauge.filter(|gauge| gauge.measures(problem, shape)) {
                        need.piece = gauge.piece(problem.shapes[shape].gpu.terms.compute);
                    }
                    need
                };
                instance.needs.push(supply.keys().map(need).collect());
                instance.needs.len() - 1
            });
            instance.add_host(task, node, class, extra, gauge);
        }
        instance.add_kinds(task, &supply);
        instance.add_candidates(task, &drainable, value);
        instance.units = [0, 1].map(|resource| instance.unit(resource));
        instance
    }

    #[inline]
    pub fn needs_on(&self, host: usize) -> &[Need] {
        &self.needs[self.hosts[host].class]
    }

    #[inline]
    pub fn allows(&self, kind: usize, host: usize) -> bool {
        self.reaches[self.kinds[kind].reach].set.contains(host)
    }

    #[inline]
    pub fn reach(&self, kind: usize) -> &[usize] {
        &self.reaches[self.kinds[kind].reach].hosts
    }

    pub fn pod_count(&self) -> usize {
        self.kinds.iter().map(|kind| kind.supply).sum()
    }

    /// Returns the least GPU room, CPU and memory that a kind takes on any host, in comparable
    /// units.
    pub fn size(&self, kind: usize) -> [f64; 3] {
        let pieces = self.needs.iter().map(|needs| needs[kind].piece.min(FULL));
        let (piece, need) = (pieces.min().unwrap_or(0), &self.needs[0][kind]);
        let [cpu, memory] = self.in_units(&need.amounts);
        [
            f64::from(piece) / f64::from(FULL) * f64::from(need.count),
            cpu,
            memory,
        ]
    }

    pub fn in_units(&self, amounts: &Amounts) -> [f64; 2] {
        [0, 1].map(|resource| real(amounts.0[resource]) / self.units[resource])
    }

    /// Returns the candidates' mean value for one GPU, which is the unit of the prices.
    pub fn value_unit(&self) -> f64 {
        let hosts = || self.candidates.iter().map(|&host| &self.hosts[host]);
        let value: f64 = hosts().map(|host| real_value(host.value)).sum();
        value / hosts().map(|host| f64::from(host.gpus.max(1))).sum::<f64>()
    }

    fn add_host(
        &mut self,
        task: &Task<'_>,
        node: NodeId,
        class: usize,
        extra: Option<usize>,
        gauge: Option<Gauge>,
    ) {
        let (state, mut room) = (&task.state, Room::default());
        let free = state.room(node);
        let cards = gauge.map_or_else(|| state.cards(node).to_vec(), |g| g.cards(state, node));
        let mut card_numbers = Vec::new();
        if task.destinations.binary_search(&node).is_ok() {
            let other = extra.map_or(0, |index| state.extra(node)[index]);
            room.amounts = Amounts([free.cpu, free.memory, free.slots, other].map(|x| x.max(0)));
            card_numbers.extend((0..cards.len()).filter(|&card| cards[card] > 0));
        }
        let free_gpus = card_numbers
            .iter()
            .map(|&card| real(cards[card]) / real(CARD))
            .sum();
        self.truncated |= card_numbers.len() > MOST_CARDS;
        card_numbers.sort_by_key(|&card| Reverse(cards[card]));
        for (place, &card) in room.cards.iter_mut().zip(&card_numbers) {
            *place = cards[card].try_into().unwrap_or(FULL);
        }
        self.hosts.push(Host {
            node,
            room,
            free_gpus,
            card_numbers,
            class,
            value: 0,
            gpus: state.problem().nodes[node].gpus,
            pods: Vec::new(),
            outages: 0,
        });
    }

    fn add_kinds(&mut self, task: &Task<'_>, supply: &BTreeMap<ShapeId, usize>) {
        let problem = task.state.problem();
        let mut known = BTreeMap::new();
        for (&shape, &supply) in supply {
            let reach = *known
                .entry(problem.shapes[shape].allowed)
                .or_insert_with(|| {
                    let allowed =
                        |&host: &usize| problem.allowed(shape).contains(self.hosts[host].node);
                    let hosts: Vec<usize> = (0..self.hosts.len()).filter(allowed).collect();
                    let set = hosts.iter().copied().collect();
                    self.reaches.push(Reach { hosts, set });
                    self.reaches.len() - 1
                });
            self.kinds.push(Kind {
                shape,
                reach,
                supply,
            });
        }
    }

    fn add_candidates(&mut self, task: &Task<'_>, nodes: &[NodeId], value: impl Fn(&Node) -> u64) {
        let problem = task.state.problem();
        for &node in nodes {
            let host = self.hosts.partition_point(|host| host.node < node);
            let shapes = problem.nodes[node]
                .pods
                .iter()
                .map(|&pod| problem.pods[pod].shape);
            let kinds = shapes.map(|shape| self.kinds.partition_point(|kind| kind.shape < shape));
            self.hosts[host].pods = kinds.collect();
            let pods = problem.nodes[node].pods.iter();
            self.hosts[host].outages = pods.filter(|&&pod| problem.pods[pod].outage).count();
            self.hosts[host].value = value(&problem.nodes[node]);
            self.candidates.push(host);
        }
    }

    /// Returns how much CPU or memory the candidates would have for each GPU, if they were empty.
    fn unit(&self, resource: usize) -> f64 {
        let (mut amount, mut gpus) = (0.0, 0.0_f64);
        for host in self.candidates.iter().map(|&host| &self.hosts[host]) {
            let used = host
                .pods
                .iter()
                .map(|&kind| real(self.needs[0][kind].amounts.0[resource]));
            amount += real(host.room.amounts.0[resource]) + used.sum::<f64>();
            gpus += f64::from(host.gpus);
        }
        (amount / gpus.max(1.0)).max(1.0)
    }
}

/// Returns the candidates that are worth something, and whose every pod has room on another node.
fn drainable(task: &Task<'_>, value: impl Fn(&Node) -> u64) -> Vec<NodeId> {
    let (state, problem) = (&task.state, task.state.problem());
    let mut places = BTreeMap::<ShapeId, Vec<NodeId>>::new();
    let mut can_leave = |shape, home| {
        let roomy = |&node: &NodeId| state.has_room(shape, node);
        let two = || {
            task.destinations
                .iter()
                .copied()
                .filter(roomy)
                .take(2)
                .collect()
        };
        places
            .entry(shape)
            .or_insert_with(two)
            .iter()
            .any(|&node| node != home)
    };
    let mut nodes = task.candidates.clone();
    nodes.retain(|&id| {
        let node = &problem.nodes[id];
        value(node) > 0
            && node
                .pods
                .iter()
                .all(|&pod| can_leave(problem.pods[pod].shape, id))
    });
    nodes
}

/// Returns the other resource of which the pods want the most, compared with what is free.
fn scarcest_extra(task: &Task<'_>, supply: &BTreeMap<ShapeId, usize>) -> Option<usize> {
    let mut demand = BTreeMap::<usize, f64>::new();
    for (&shape, &pods) in supply {
        for &(resource, amount) in &task.state.problem().shapes[shape].extra {
            *demand.entry(resource).or_default() += real(amount) * real_count(pods);
        }
    }
    let pressures = demand.into_iter().map(|(resource, wanted)| {
        let free = task
            .destinations
            .iter()
            .map(|&node| task.state.extra(node)[resource].max(0));
        (resource, wanted / free.map(real).sum::<f64>().max(1.0))
    });
    pressures
        .max_by(|a, b| a.1.total_cmp(&b.1))
        .map(|(resource, _)| resource)
}

fn need(shape: &Shape, card_memory: i64, extra: Option<usize>) -> Need {
    let other = shape
        .extra
        .iter()
        .find(|&&(resource, _)| Some(resource) == extra);
    let piece = shape
        .gpu
        .piece(card_memory)
        .max(1)
        .try_into()
        .unwrap_or(i32::MAX);
    Need {
        amounts: Amounts([
            shape.cpu,
            shape.memory,
            1,
            other.map_or(0, |&(_, amount)| amount),
        ]),
        piece: if shape.gpu.count == 0 { 0 } else { piece },
        // Containers that may share a card need at least one piece, and `State` checks the rest.
        count: shape.gpu.on_one_card().unwrap_or(shape.gpu).count,
    }
}
