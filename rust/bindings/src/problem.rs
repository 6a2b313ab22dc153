//! Reads the structs of `fleetpack.rules.fit.problem` into a packing problem.

use fleetpack_packing::goals::{self, Hold};
use fleetpack_packing::node_set::{Cards, NodeSet};
use fleetpack_packing::problem::{self, Gpu, Limits, Strategy, Terms};
use fleetpack_packing::rules::{self, Rule, Topology};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

#[derive(FromPyObject)]
pub struct Problem {
    nodes: Vec<Node>,
    pods: Vec<(usize, usize, u64, i64)>,
    shapes: Vec<Shape>,
    node_sets: Vec<Vec<u8>>,
    topologies: Vec<Topology>,
    counters: Vec<Counter>,
    pools: Vec<Pool>,
    pending: Vec<usize>,
    goals: Goals,
}

#[derive(FromPyObject)]
struct Goals {
    evacuations: Vec<usize>,
    cordoned: Vec<usize>,
    holds: Vec<(usize, usize, usize)>,
    gangs: Vec<Vec<usize>>,
    acting: Vec<bool>,
    outages: Vec<usize>,
}

#[derive(FromPyObject)]
pub struct Node {
    cpu: i64,
    memory: i64,
    slots: i64,
    extra: Vec<i64>,
    cards: Vec<i64>,
    limits: Vec<(i64, i64, i64, i64)>,
    card_memory: i64,
    card_compute: i64,
    gpus: u32,
    cost: u64,
    fractions: i64,
}

#[derive(FromPyObject)]
struct Shape {
    cpu: i64,
    memory: i64,
    extra: Vec<(usize, i64)>,
    gpu: (u32, i64, i64),
    terms: (i32, u8, bool, bool, bool),
    allowed: usize,
    rules: Vec<AnyRule>,
    marks: Vec<usize>,
}

#[derive(FromPyObject)]
enum AnyRule {
    Avoid {
        avoided: usize,
    },
    Join {
        counters: Vec<usize>,
        may_be_first: bool,
    },
    Spread {
        counter: usize,
        lead: u32,
        min_domains: usize,
    },
}

#[derive(FromPyObject)]
pub struct Counter {
    topology: usize,
    nodes: usize,
    members: Vec<usize>,
}

#[derive(FromPyObject)]
struct Pool {
    strategy: String,
    candidates: Vec<usize>,
    destinations: usize,
}

impl TryFrom<Problem> for problem::Problem {
    type Error = PyErr;

    fn try_from(given: Problem) -> PyResult<Self> {
        let mut nodes: Vec<problem::Node> = convert(given.nodes);
        let mut pods = Vec::with_capacity(given.pods.len());
        for (shape, node, cards, fraction) in given.pods {
            nodes[node].pods.push(pods.len());
            pods.push(problem::Pod {
                shape,
                node,
                cards: Cards(cards),
                fraction,
                outage: false,
            });
        }
        for &pod in &given.goals.outages {
            pods[pod].outage = true;
        }
        let pools = given.pools.into_iter().map(TryInto::try_into);
        Ok(Self {
            nodes,
            pods,
            shapes: convert(given.shapes),
            node_sets: given
                .node_sets
                .into_iter()
                .map(NodeSet::from_bytes)
                .collect(),
            topologies: given.topologies,
            counters: convert(given.counters),
            pools: pools.collect::<PyResult<_>>()?,
            pending: given.pending,
            goals: given.goals.into(),
        })
    }
}

fn convert<T: Into<U>, U>(items: Vec<T>) -> Vec<U> {
    items.into_iter().map(Into::into).collect()
}

impl From<Goals> for goals::Goals {
    fn from(goals: Goals) -> Self {
        let hold = |(home, shape, pending)| Hold {
            home,
            shape,
            pending,
        };
        Self {
            evacuations: goals.evacuations,
            cordoned: goals.cordoned,
            holds: goals.holds.into_iter().map(hold).collect(),
            gangs: goals.gangs,
            acting: goals.acting,
        }
    }
}

impl From<Node> for problem::Node {
    fn from(node: Node) -> Self {
        let limits = |(compute, slots, first, second)| Limits {
            compute,
            slots,
            users: [first, second],
        };
        Self {
            cpu: node.cpu,
            memory: node.memory,
            slots: node.slots,
            extra: node.extra,
            cards: node.cards,
            limits: node.limits.into_iter().map(limits).collect(),
            card_memory: node.card_memory,
            card_compute: node.card_compute,
            gpus: node.gpus,
            cost: node.cost,
            pods: Vec::new(),
            fractions: node.fractions,
        }
    }
}

impl From<Shape> for problem::Shape {
    fn from(shape: Shape) -> Self {
        let (compute, slots, alone, second_mode, unreserved) = shape.terms;
        Self {
            cpu: shape.cpu,
            memory: shape.memory,
            extra: shape.extra,
            gpu: Gpu {
                count: shape.gpu.0,
                share: shape.gpu.1,
                memory: shape.gpu.2,
                terms: Terms {
                    compute,
                    slots,
                    alone,
                    second_mode,
                    unreserved,
                },
            },
            allowed: shape.allowed,
            rules: convert(shape.rules),
            marks: shape.marks,
        }
    }
}

impl From<AnyRule> for Rule {
    fn from(rule: AnyRule) -> Self {
        match rule {
            AnyRule::Avoid { avoided } => Self::Avoid(avoided),
            AnyRule::Join {
                counters,
                may_be_first,
            } => Self::Join {
                counters,
                may_be_first,
            },
            AnyRule::Spread {
                counter,
                lead,
                min_domains,
            } => Self::Spread {
                counter,
                lead,
                min_domains,
            },
        }
    }
}

impl From<Counter> for rules::Counter {
    fn from(counter: Counter) -> Self {
        Self {
            topology: counter.topology,
            nodes: counter.nodes,
            members: counter.members,
        }
    }
}

impl TryFrom<Pool> for problem::Pool {
    type Error = PyErr;

    fn try_from(pool: Pool) -> PyResult<Self> {
        let strategy = match pool.strategy.as_str() {
            "gpu-only" => Strategy::GpuOnly,
            "first-fit" => Strategy::FirstFit,
            "optimal" => Strategy::Optimal,
            other => return Err(PyValueError::new_err(format!("{other:?} is no strategy"))),
        };
        Ok(Self {
            strategy,
            candidates: pool.candidates,
            destinations: pool.destinations,
        })
    }
}
