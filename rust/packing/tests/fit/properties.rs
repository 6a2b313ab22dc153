use std::sync::atomic::AtomicBool;

use fleetpack_packing::check::check;
use fleetpack_packing::node_set::Cards;
use fleetpack_packing::plan::{Plan, Reservation};
use fleetpack_packing::problem::Problem;
use fleetpack_packing::solve::{Control, SolveError, solve};
use fleetpack_packing::state::State;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::fleets::{control, problem};

fn everything(problem: &Problem) -> impl Iterator<Item = (usize, usize)> + use<> {
    let nodes = problem.nodes.len();
    (0..problem.shapes.len()).flat_map(move |shape| (0..nodes).map(move |node| (shape, node)))
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::with_cases(500)
    })]

    #[test]
    fn every_plan_is_sound_and_accounts_for_each_candidate(problem in problem()) {
        let plan = solve(&problem, control(1)).unwrap();
        prop_assert_eq!(check(&problem, &plan), Ok(()));
        let drained = plan.drains.iter().map(|drain| drain.node);
        let mut named: Vec<_> = drained.chain(plan.stays.iter().map(|stay| stay.0)).collect();
        let mut all: Vec<_> = problem.pools.iter().flat_map(|p| p.candidates.clone()).collect();
        named.sort_unstable();
        all.sort_unstable();
        prop_assert_eq!(named, all);
        prop_assert_eq!(solve(&problem, control(3)), Ok(plan));
    }

    #[test]
    fn the_state_and_the_checker_agree_on_what_fits(mut problem in problem(), cards in 0..16_u64) {
        problem.pending = (0..problem.shapes.len()).collect();
        let (mut state, mut plan) = (State::new(&problem), Plan::default());
        for (shape, node) in everything(&problem) {
            let tightest = state.tightest_cards(problem.shapes[shape].gpu, node);
            for cards in [Cards(cards), tightest.unwrap_or_default()] {
                plan.reservations.push(Reservation { pending: shape, node, cards });
                let fits = state.fit_on(shape, node, cards).is_ok();
                prop_assert_eq!(fits, check(&problem, &plan).is_ok());
                if fits {
                    state.place(shape, node, cards);
                } else {
                    plan.reservations.pop();
                }
            }
        }
    }

    #[test]
    fn placing_is_undone_exactly_in_any_order(problem in problem()) {
        let mut state = State::new(&problem);
        let before = format!("{state:?}");
        let mut placed = Vec::new();
        (0..problem.pods.len()).step_by(2).for_each(|pod| state.lift(pod));
        for (shape, node) in everything(&problem) {
            if let Ok(cards) = state.fit(shape, node) {
                state.place(shape, node, cards);
                placed.push((shape, node, cards));
            }
        }
        state.close(0);
        for (shape, node, cards) in placed {
            state.unplace(shape, node, cards);
        }
        (0..problem.pods.len()).step_by(2).for_each(|pod| state.restore(pod));
        state.reopen(0);
        prop_assert_eq!(format!("{state:?}"), before);
    }
}

#[test]
fn an_interrupted_search_gives_no_plan() {
    let interrupted = Control {
        interrupt: &AtomicBool::new(true),
        ..control(1)
    };
    assert_eq!(
        solve(&Problem::default(), interrupted),
        Err(SolveError::Interrupted)
    );
}
