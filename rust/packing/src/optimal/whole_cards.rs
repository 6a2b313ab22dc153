//! Leaves more cards whole, without changing which nodes are drained.

use crate::node_set::Cards;
use crate::placer::Placer;
use crate::plan::{Drain, Move};
use crate::problem::{CARD, NodeId, ShapeId};
use crate::solve::Task;
use crate::state::State;

/// Sends each share that would open a card for itself alone to a card in use, where one has room.
pub fn leave_cards_whole(task: &Task<'_>, mut drains: Vec<Drain>) -> Vec<Drain> {
    let problem = task.state.problem();
    let mut placer = Placer::new(carried_out(task, &drains), &task.destinations);
    let mut hopeless = vec![false; problem.shapes.len()];
    for step in drains.iter_mut().flat_map(|drain| &mut drain.moves) {
        let shape = problem.pods[step.pod].shape;
        if !hopeless[shape] && is_alone(placer.state(), *step) {
            match placer.shift(*step, on_cards_in_use) {
                Some(better) => *step = better,
                None => hopeless[shape] = true,
            }
        }
    }
    drains
}

/// Returns the state after all the drains, whether or not the rules between pods allow them.
pub fn carried_out<'p>(task: &Task<'p>, drains: &[Drain]) -> State<'p> {
    let (mut state, problem) = (task.state.clone(), task.state.problem());
    for drain in drains {
        state.close(drain.node);
        for step in &drain.moves {
            state.lift(step.pod);
            state.place(problem.pods[step.pod].shape, step.to, step.cards);
        }
    }
    state
}

fn is_alone(state: &State<'_>, step: Move) -> bool {
    let piece = state
        .problem()
        .shape_of(step.pod)
        .gpu
        .piece(state.room(step.to).card_memory);
    let alone = |card| state.cards(step.to)[card] + piece == CARD;
    piece < CARD && step.cards.iter().any(alone)
}

fn on_cards_in_use(placer: &Placer<'_>, shape: ShapeId) -> Option<(NodeId, Cards)> {
    let state = placer.state();
    placer.tightest_among(shape, |node| {
        let cards = state.tightest_cards(state.problem().shapes[shape].gpu, node);
        cards.is_some_and(|cards| cards.iter().all(|card| state.cards(node)[card] < CARD))
    })
}
