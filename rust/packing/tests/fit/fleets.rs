//! Small problems for tests: one by hand, and random ones with every kind of constraint.

use std::sync::atomic::AtomicBool;

use fleetpack_packing::node_set::{Cards, NodeSet};
use fleetpack_packing::problem::Together;
use fleetpack_packing::problem::{
    CARD, Gpu, Limits, Node, Pod, Pool, Problem, Shape, Strategy, Terms,
};
use fleetpack_packing::rules::{Counter, Rule};
use fleetpack_packing::solve::Control;
use proptest::collection::vec;
use proptest::prelude::{Strategy as Generator, any};

pub const TENTH: i64 = CARD / 10;
pub const UNUSED: Limits = Limits {
    compute: 100,
    slots: 3,
    users: [0, 0],
    numa: 0,
};
static NEVER: AtomicBool = AtomicBool::new(false);

pub fn control(threads: usize) -> Control<'static> {
    Control {
        effort: 0.01,
        threads,
        interrupt: &NEVER,
    }
}

/// Nodes with these numbers of cards and no pods. Node set 0 holds them all.
pub fn bare(cards: &[u32]) -> Problem {
    let node = |&gpus: &u32| Node {
        cpu: 10,
        memory: 10,
        slots: 7,
        extra: vec![1],
        cards: vec![CARD; gpus as usize],
        card_memory: 1000 * i64::from(gpus),
        gpus,
        cost: gpus.into(),
        lasting: gpus == 2,
        ..Node::default()
    };
    let count = u32::try_from(cards.len()).unwrap();
    Problem {
        nodes: cards.iter().map(node).collect(),
        node_sets: vec![(0..cards.len()).collect()],
        topologies: vec![
            (0..count).map(Some).collect(),
            (0..count)
                .map(|node| (node != 4).then_some(node % 3))
                .collect(),
        ],
        ..Problem::default()
    }
}

pub fn sharing(tenths: i64) -> Shape {
    let gpu = Gpu {
        count: 1,
        share: tenths * TENTH,
        ..Gpu::default()
    };
    Shape {
        cpu: 1,
        memory: 1,
        gpu,
        ..Shape::default()
    }
}

/// Starts a pod on the node's first cards with room, if it has them.
pub fn start(problem: &mut Problem, shape: usize, home: usize) {
    let (needs, node) = (&problem.shapes[shape], &mut problem.nodes[home]);
    let piece = needs.gpu.piece(node.card_memory);
    let roomy = (0..node.cards.len()).filter(|&card| node.cards[card] >= piece);
    let cards = roomy
        .take(needs.gpu.count as usize)
        .fold(Cards::NONE, Cards::with);
    if cards.count() < needs.gpu.count {
        return;
    }
    for card in cards.iter() {
        node.slots -= i64::from(needs.gpu.is_shared() && node.cards[card] == CARD);
        node.cards[card] -= piece;
        if let Some(limits) = node.limits.get_mut(card) {
            limits.compute -= i64::from(needs.gpu.terms.compute);
            limits.slots -= i64::from(needs.gpu.terms.slots);
            limits.users[usize::from(needs.gpu.terms.second_mode)] += 1;
        }
    }
    node.cpu -= needs.cpu;
    node.memory -= needs.memory;
    node.slots -= 1;
    node.extra[0] -= needs.extra.iter().map(|&(_, amount)| amount).sum::<i64>();
    let fraction = needs.gpu.share % CARD;
    node.fractions += fraction;
    node.pods.push(problem.pods.len());
    problem.pods.push(Pod {
        shape,
        node: home,
        cards,
        fraction,
        outage: false,
    });
    for &counter in &needs.marks {
        problem.counters[counter].members.push(home);
    }
}

fn shape() -> impl Generator<Value = Shape> {
    (
        0..12_i64,
        0..4_i64,
        0..16_usize,
        0..4_usize,
        0..8_usize,
        0..3_usize,
    )
        .prop_map(|(size, cpu, rule, counter, mark, allowed)| {
            let (count, share, memory) = match size {
                0 => (0, 0, 0),
                1..=8 => (1, size * TENTH, 0),
                9 => (2, 2 * TENTH, 0),
                10 => (1, CARD, 0),
                _ => (1, 0, 700),
            };
            let rule = match rule {
                0 | 1 => Some(Rule::Avoid(counter)),
                2 => Some(Rule::Join {
                    counters: vec![counter],
                    may_be_first: mark == counter,
                }),
                3 | 4 => Some(Rule::Spread {
                    counter,
                    lead: u32::from(rule == 4),
                    min_domains: mark,
                }),
                5 => Some(Rule::AtMost { counter, most: 1 }),
                6 => Some(Rule::NoFuller { counter, home: 0 }),
                _ => None,
            };
            Shape {
                cpu,
                memory: size % 3,
                extra: if size == 3 { vec![(0, 1)] } else { Vec::new() },
                gpu: Gpu {
                    count,
                    share,
                    memory,
                    terms: Terms {
                        compute: [0, 30, 50, 100][counter],
                        slots: u8::from(cpu > 0) + u8::from(cpu > 2),
                        alone: counter == 3,
                        second_mode: mark == 7,
                        unreserved: mark % 3 == 1,
                        one_numa: mark == 5,
                        together: (mark % 2 == 0 && count > 1).then(|| Together {
                            memory: 900,
                            compute: [0, 60, 100, 100][counter],
                        }),
                    },
                },
                allowed,
                rules: rule.into_iter().collect(),
                marks: (mark < 4).then_some(mark).into_iter().collect(),
            }
        })
}

/// Three pools that overlap through their destinations, under any mix of strategies.
pub fn problem() -> impl Generator<Value = Problem> {
    let nodes = vec((1..5_u32, 0..4_usize, any::<[bool; 2]>()), 3..12);
    let pods = vec((0..6_usize, 0..12_usize), 4..30);
    let pools = [0..5_u8, 0..5, 0..5];
    let pending = vec(0..6_usize, 0..2);
    (nodes, vec(shape(), 6), pods, pools, pending).prop_map(|parts| {
        let (nodes, shapes, pods, pools, pending) = parts;
        let mut problem = bare(&nodes.iter().map(|node| node.0).collect::<Vec<_>>());
        for node in problem.nodes.iter_mut().skip(1).step_by(3) {
            let groups = [0, 1].into_iter().cycle().take(node.cards.len());
            node.limits = groups.map(|numa| Limits { numa, ..UNUSED }).collect();
            node.card_compute = UNUSED.compute;
        }
        let ids = || 0..nodes.len();
        for set in 0..2 {
            problem
                .node_sets
                .push(ids().filter(|&n| nodes[n].2[set]).collect::<NodeSet>());
        }
        let counter = |id: usize| Counter {
            topology: id % 2,
            nodes: id / 3,
            members: Vec::new(),
        };
        problem.counters = (0..4).map(counter).collect();
        (problem.shapes, problem.pending) = (shapes, pending);
        let unreserved = problem.shapes[0].gpu.terms.unreserved;
        for shape in &mut problem.shapes {
            shape.gpu.terms.unreserved = unreserved;
            // Only HAMi puts containers on one card, and it has no reservation pods.
            shape.gpu.terms.together = shape.gpu.terms.together.filter(|_| unreserved);
        }
        for (shape, node) in pods {
            start(&mut problem, shape, node % nodes.len());
        }
        for (id, choice) in pools.into_iter().enumerate() {
            let strategy = match choice {
                0 => Strategy::GpuOnly,
                1 => Strategy::Optimal,
                _ => Strategy::FirstFit,
            };
            let owned = |&n: &usize| nodes[n].1 == id && !problem.nodes[n].pods.is_empty();
            let candidates = ids().filter(owned).collect();
            problem.pools.push(Pool {
                strategy,
                candidates,
                destinations: id,
            });
        }
        problem
    })
}
