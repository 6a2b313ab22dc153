//! Evacuations, held room and `make-room`, on problems with every kind of constraint.

use fleetpack_packing::check::{check, check_rooms};
use fleetpack_packing::goals::ReservedRoom;
use fleetpack_packing::make_room::make_room;
use fleetpack_packing::node_set::Cards;
use fleetpack_packing::plan::{Rooms, Stay};
use fleetpack_packing::problem::{Pool, Problem, Shape, Strategy};
use fleetpack_packing::solve::solve;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::fleets::{bare, control, problem, sharing, start};

/// The first candidate is evacuated, and the second cordoned. Neither is open to any pod.
fn with_urgent_nodes(mut problem: Problem) -> Problem {
    let pools = problem.pools.iter();
    let checked = pools.filter(|pool| pool.strategy != Strategy::GpuOnly);
    let urgent: Vec<_> = checked
        .flat_map(|pool| pool.candidates.clone())
        .take(2)
        .collect();
    let open = (0..problem.nodes.len()).filter(|node| !urgent.contains(node));
    let open: Vec<_> = open.collect();
    let sets = problem.node_sets.len();
    for set in 0..sets {
        let nodes = open
            .iter()
            .filter(|&&node| problem.node_sets[set].contains(node));
        problem.node_sets.push(nodes.copied().collect());
    }
    problem
        .shapes
        .iter_mut()
        .for_each(|shape| shape.allowed += sets);
    problem
        .pools
        .iter_mut()
        .for_each(|pool| pool.destinations += sets);
    problem.goals.evacuations.extend(urgent.first());
    problem.goals.urgent.extend(urgent.get(1));
    for &home in urgent.iter().skip(1) {
        for pod in problem.nodes[home].pods.clone() {
            let (shape, pending) = (problem.pods[pod].shape, problem.pending.len());
            problem.goals.reserved_rooms.push(ReservedRoom {
                home,
                shape,
                pending,
            });
            problem.pending.push(problem.shapes.len());
            problem.shapes.push(Shape {
                rules: Vec::new(),
                marks: Vec::new(),
                ..problem.shapes[shape].clone()
            });
        }
    }
    problem
}

/// A card with 0.3 and 0.4, two with 0.6, and a waiting pod that needs a whole one.
fn fragmented() -> Problem {
    let mut problem = bare(&[1, 1, 1]);
    problem.shapes = vec![sharing(3), sharing(4), sharing(6), sharing(10)];
    for (shape, node) in [(0, 0), (1, 0), (2, 1), (2, 2)] {
        start(&mut problem, shape, node);
    }
    problem.pools = vec![Pool {
        candidates: vec![0, 1, 2],
        ..Pool::default()
    }];
    problem.pending = vec![3];
    (problem.goals.gangs, problem.goals.acting) = (vec![vec![0]], vec![true]);
    problem
}

fn fault(damage: impl FnOnce(&mut Problem, &mut Rooms)) -> &'static str {
    let mut problem = fragmented();
    let mut plan = make_room(&problem, control(1)).unwrap();
    assert_eq!(plan.rooms[0].moves.len(), 2);
    damage(&mut problem, &mut plan);
    check_rooms(&problem, &plan).unwrap_err().what
}

#[test]
fn the_checker_rejects_a_room_that_is_not_made() {
    assert_eq!(
        fault(|_, plan| plan.rooms[0].moves.truncate(1)),
        "overfills a card"
    );
    assert_eq!(fault(|p, _| p.nodes[0].cpu = -2), "runs out of CPU");
    assert_eq!(fault(|p, _| p.nodes[1].memory = 0), "runs out of memory");
    assert_eq!(
        fault(|_, plan| plan.rooms[0].moves[0].cards = Cards::NONE),
        "gives a pod the wrong cards"
    );
}

#[test]
fn the_checker_rejects_the_wrong_moves() {
    assert_eq!(
        fault(|_, plan| plan.rooms[0].moves[0].to = 0),
        "is no destination"
    );
    assert_eq!(
        fault(|_, plan| plan.rooms[0].moves[0].pod = plan.rooms[0].moves[1].pod),
        "loses a pod twice"
    );
    assert_eq!(
        fault(|p, _| p.pools[0].candidates.clear()),
        "is no candidate"
    );
    assert_eq!(
        fault(|p, _| p.goals.gangs[0].push(1)),
        "takes only a part of a gang"
    );
}

#[test]
fn only_an_evacuated_node_may_keep_some_of_its_pods() {
    let mut problem = fragmented();
    problem.pending.clear();
    (problem.goals.gangs, problem.goals.evacuations) = (Vec::new(), vec![0]);
    problem.node_sets[0] = [1].into_iter().collect();
    let plan = solve(&problem, control(1)).unwrap();
    assert_eq!(plan.drains[0].moves.len(), 1);
    problem.goals.evacuations.clear();
    let what = check(&problem, &plan).unwrap_err().what;
    assert_eq!(what, "does not lose exactly its own pods");
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::with_cases(400)
    })]

    #[test]
    fn each_evacuated_pod_moves_or_is_explained(problem in problem()) {
        let problem = with_urgent_nodes(problem);
        let plan = solve(&problem, control(1)).unwrap();
        for &node in &problem.goals.evacuations {
            let drains = plan.drains.iter().filter(|drain| drain.node == node);
            let mut pods: Vec<_> = drains.flat_map(|d| &d.moves).map(|step| step.pod).collect();
            for (_, stay) in plan.stays.iter().filter(|stay| stay.0 == node) {
                let Stay::NoRoom { pod, .. } = stay else { panic!("{stay:?}") };
                pods.push(*pod);
            }
            pods.sort_unstable();
            prop_assert_eq!(&pods, &problem.nodes[node].pods);
        }
    }

    #[test]
    fn every_room_passes_the_checker(mut problem in problem()) {
        problem.pending = (0..18).map(|pod| pod % 6).collect();
        problem.goals.gangs = (1..6).flat_map(|n| [vec![3 * n], vec![3 * n + 1, 3 * n + 2]]).collect();
        problem.goals.acting = vec![true, false, true];
        let plan = make_room(&problem, control(1)).unwrap();
        prop_assert_eq!(check_rooms(&problem, &plan), Ok(()));
    }
}
