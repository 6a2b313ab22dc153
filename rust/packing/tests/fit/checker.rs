//! Each test breaks a sound plan, or the problem under it, in one way.

use fleetpack_packing::check::check;
use fleetpack_packing::node_set::Cards;
use fleetpack_packing::plan::{Drain, Move, Plan, Reservation};
use fleetpack_packing::problem::{Limits, Pool, Problem, Strategy, Terms};
use fleetpack_packing::rules::{Counter, Rule};

use crate::fleets::{TENTH, UNUSED, bare, sharing, start};

/// Node 0's pod of 0.4 joins one of 0.6 on node 1. Node 2 has another of 0.6.
fn fault(damage: impl FnOnce(&mut Problem, &mut Plan)) -> &'static str {
    let mut problem = bare(&[1, 2, 1]);
    problem.shapes = vec![sharing(4), sharing(6)];
    problem.counters = vec![Counter {
        members: vec![1],
        ..Counter::default()
    }];
    problem.pools = vec![Pool {
        candidates: vec![0, 1],
        ..Pool::default()
    }];
    for (shape, node) in [(0, 0), (1, 1), (1, 2)] {
        start(&mut problem, shape, node);
    }
    let step = Move {
        pod: 0,
        to: 1,
        cards: Cards(1),
    };
    let mut plan = Plan {
        drains: vec![Drain::new(0, vec![step])],
        ..Plan::default()
    };
    assert_eq!(check(&problem, &plan), Ok(()));
    damage(&mut problem, &mut plan);
    check(&problem, &plan).unwrap_err().what
}

#[test]
fn rejects_overdrawn_room() {
    assert_eq!(fault(|p, _| p.nodes[1].cards[0] -= 1), "overfills a card");
    assert_eq!(fault(|p, _| p.nodes[1].cpu = 0), "runs out of CPU");
    assert_eq!(fault(|p, _| p.nodes[1].memory = 0), "runs out of memory");
    assert_eq!(fault(|p, _| p.nodes[1].slots = 0), "runs out of pod slots");
    assert_eq!(
        fault(|p, _| p.shapes[0].extra = vec![(0, 2)]),
        "runs out of a resource"
    );
}

#[test]
fn rejects_a_kai_share_without_two_free_pod_slots_even_on_an_open_card() {
    assert_eq!(fault(|p, _| p.nodes[1].slots = 1), "runs out of pod slots");
}

#[test]
fn rejects_what_a_cards_limits_forbid() {
    let on = |limits: Limits, terms: Terms| {
        fault(|problem, _| {
            problem.nodes[1].limits = vec![limits, UNUSED];
            problem.shapes[0].gpu.terms = terms;
        })
    };
    let plain = Terms::default();
    let used = Limits {
        users: [1, 0],
        ..UNUSED
    };
    assert_eq!(
        on(
            used,
            Terms {
                compute: 101,
                ..plain
            }
        ),
        "runs out of a card's compute"
    );
    assert_eq!(
        on(Limits { compute: 0, ..used }, plain),
        "runs out of a card's compute"
    );
    assert_eq!(
        on(used, Terms { slots: 4, ..plain }),
        "runs out of a card's slots"
    );
    assert_eq!(
        on(
            used,
            Terms {
                alone: true,
                ..plain
            }
        ),
        "shares a card that a pod wants to itself"
    );
    assert_eq!(
        on(
            used,
            Terms {
                second_mode: true,
                ..plain
            }
        ),
        "mixes compute modes on a card"
    );
    assert_eq!(
        on(
            Limits {
                users: [0, 1],
                ..used
            },
            plain
        ),
        "mixes compute modes on a card"
    );
}

#[test]
fn rejects_the_wrong_cards() {
    for cards in [0, 3, 4] {
        let found = fault(|_, plan| plan.drains[0].moves[0].cards = Cards(cards));
        assert_eq!(found, "gives a pod the wrong cards");
    }
}

#[test]
fn rejects_the_wrong_sources() {
    assert_eq!(
        fault(|p, _| p.pools[0].candidates.clear()),
        "is no candidate"
    );
    assert_eq!(
        fault(|_, plan| plan.drains.push(plan.drains[0].clone())),
        "is drained twice"
    );
}

#[test]
fn rejects_lost_and_foreign_pods() {
    let wrong = "does not lose exactly its own pods";
    assert_eq!(fault(|_, plan| plan.drains[0].moves.clear()), wrong);
    assert_eq!(fault(|_, plan| plan.drains[0].moves[0].pod = 2), wrong);
    let strands = |_: &mut Problem, plan: &mut Plan| {
        (plan.drains[0].moves, plan.drains[0].stranded) = (Vec::new(), vec![0]);
    };
    assert_eq!(fault(strands), "strands a pod");
}

#[test]
fn rejects_the_wrong_destinations() {
    let wrong = "is no destination";
    assert_eq!(
        fault(|p, _| p.node_sets[0] = [0, 2].into_iter().collect()),
        wrong
    );
    assert_eq!(fault(|_, plan| plan.drains[0].moves[0].to = 0), wrong);
    assert_eq!(
        fault(|_, plan| plan.drains.push(Drain::new(1, Vec::new()))),
        wrong
    );
}

#[test]
fn rejects_room_taken_from_a_pending_pod() {
    for (node, expected) in [(1, "overfills a card"), (0, "awaits a pending pod")] {
        let found = fault(|problem, plan| {
            problem.pending = vec![0];
            plan.reservations = vec![Reservation {
                pending: 0,
                node,
                cards: Cards(1),
            }];
        });
        assert_eq!(found, expected);
    }
}

#[test]
fn rejects_broken_rules() {
    let join = Rule::Join {
        counters: vec![0],
        may_be_first: true,
    };
    let spread = Rule::Spread {
        counter: 0,
        lead: 0,
        min_domains: 1,
    };
    for (rule, member) in [(Rule::Avoid(0), 1), (join, 2), (spread, 1)] {
        let found = fault(|problem, _| {
            (problem.shapes[0].rules, problem.counters[0].members) = (vec![rule], vec![member]);
        });
        assert_eq!(found, "breaks a rule between pods");
    }
}

#[test]
fn rejects_a_move_that_gathers_replicas() {
    let two_domains = Rule::AtMost {
        counter: 0,
        most: 1,
    };
    let no_worse = Rule::NoFuller {
        counter: 0,
        home: 2,
    };
    for (rule, members) in [(two_domains, vec![1, 1]), (no_worse, vec![1, 1, 2])] {
        let found = fault(|problem, _| {
            (problem.shapes[0].rules, problem.counters[0].members) = (vec![rule], members);
        });
        assert_eq!(found, "breaks a rule between pods");
    }
}

#[test]
fn keeps_gpu_only_to_the_vendors_rule() {
    let vendor = |problem: &mut Problem| problem.pools[0].strategy = Strategy::GpuOnly;
    assert_eq!(
        fault(|problem, _| vendor(problem)),
        "has a fraction with no place"
    );
    let found = fault(|problem, plan| {
        vendor(problem);
        problem.nodes[2].fractions = 7 * TENTH;
        plan.drains[0].assumed = vec![(0, 2)];
    });
    assert_eq!(found, "has too few GPUs");
}
