//! Reads the structs of `fleetpack.rules.fit.problem` into a packing problem, field by field.
//!
//! The packing crate knows nothing of Python, so each of its types has a twin here that `PyO3` can
//! fill.

use fleetpack_packing::goals;
use fleetpack_packing::node_set::{Cards, NodeSet};
use fleetpack_packing::problem::{self, Strategy, Terms};
use fleetpack_packing::rules::{self, Rule, Topology};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::answers::convert;

#[derive(FromPyObject)]
pub struct Problem {
    nodes: Vec<Node>,
    pods: Vec<Pod>,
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
    urgent: Vec<usize>,
    reserved_rooms: Vec<ReservedRoom>,
    gangs: Vec<Vec<usize>>,
    acting: Vec<bool>,
}

#[derive(FromPyObject)]
struct ReservedRoom {
    home: usize,
    shape: usize,
    pending: usize,
}

#[derive(FromPyObject)]
pub struct Pod {
    shape: usize,
    node: usize,
    cards: u64,
    fraction: i64,
    outage: bool,
}

#[derive(FromPyObject)]
struct Limits {
    compute: i64,
    slots: i64,
    users: i64,
    second_mode_users: i64,
    numa: i64,
}

#[derive(FromPyObject)]
pub struct Node {
    cpu: i64,
    memory: i64,
    slots: i64,
    extra: Vec<i64>,
    cards: Vec<i64>,
    limits: Vec<Limits>,
    card_memory: i64,
    card_compute: i64,
    gpus: u32,
    cost: u64,
    lasting: bool,
    fractions: i64,
}

#[derive(FromPyObject)]
struct Request {
    resource: usize,
    amount: i64,
}

#[derive(FromPyObject)]
#[expect(
    clippy::struct_excessive_bools,
    reason = "each is a request of its own"
)]
struct Gpu {
    count: u32,
    share: i64,
    memory: i64,
    compute: i32,
    slots: u8,
    alone: bool,
    second_mode: bool,
    unreserved: bool,
    one_numa: bool,
    together: Option<Together>,
}

#[derive(FromPyObject)]
struct Together {
    memory: i32,
    compute: i32,
}

#[derive(FromPyObject)]
pub struct Shape {
    cpu: i64,
    memory: i64,
    extra: Vec<Request>,
    gpu: Gpu,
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
    AtMost {
        counter: usize,
        most: u32,
    },
    NoFuller {
        counter: usize,
        home: u32,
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
        let pods: Vec<problem::Pod> = convert(given.pods);
        for (id, pod) in pods.iter().enumerate() {
            nodes[pod.node].pods.push(id);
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

impl From<Pod> for problem::Pod {
    fn from(pod: Pod) -> Self {
        Self {
            shape: pod.shape,
            node: pod.node,
            cards: Cards(pod.cards),
            fraction: pod.fraction,
            outage: pod.outage,
        }
    }
}

impl From<Goals> for goals::Goals {
    fn from(goals: Goals) -> Self {
        let reserved = |room: ReservedRoom| goals::ReservedRoom {
            home: room.home,
            shape: room.shape,
            pending: room.pending,
        };
        Self {
            evacuations: goals.evacuations,
            urgent: goals.urgent,
            reserved_rooms: goals.reserved_rooms.into_iter().map(reserved).collect(),
            gangs: goals.gangs,
            acting: goals.acting,
        }
    }
}

impl From<Node> for problem::Node {
    fn from(node: Node) -> Self {
        let limits = |card: Limits| problem::Limits {
            compute: card.compute,
            slots: card.slots,
            users: [card.users, card.second_mode_users],
            numa: card.numa,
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
            lasting: node.lasting,
            pods: Vec::new(),
            fractions: node.fractions,
        }
    }
}

impl From<Shape> for problem::Shape {
    fn from(shape: Shape) -> Self {
        let (gpu, extra) = (shape.gpu, shape.extra.iter());
        Self {
            cpu: shape.cpu,
            memory: shape.memory,
            extra: extra.map(|asked| (asked.resource, asked.amount)).collect(),
            gpu: problem::Gpu {
                count: gpu.count,
                share: gpu.share,
                memory: gpu.memory,
                terms: Terms {
                    compute: gpu.compute,
                    slots: gpu.slots,
                    alone: gpu.alone,
                    second_mode: gpu.second_mode,
                    unreserved: gpu.unreserved,
                    one_numa: gpu.one_numa,
                    together: gpu.together.map(|both| problem::Together {
                        memory: both.memory,
                        compute: both.compute,
                    }),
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
            AnyRule::AtMost { counter, most } => Self::AtMost { counter, most },
            AnyRule::NoFuller { counter, home } => Self::NoFuller { counter, home },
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
