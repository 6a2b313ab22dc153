//! Chooses the one measure of a card that the search works with: its memory, unless compute is
//! scarcer.
//!
//! Either measure alone admits every sound placement, so the bound is true under both.

use std::collections::{BTreeMap, BTreeSet};

use super::numeric::real;
use super::room::FULL;
use crate::problem::{CARD, Node, NodeId, Problem, ShapeId};
use crate::state::State;

/// Room on each card for the pods that ask for no compute, whose piece is 1.
const SPARE: i64 = 1000;

/// Measures cards by their compute in place of their memory. It holds an unused card's compute.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Gauge(i64);

impl Gauge {
    pub fn of(node: &Node) -> Option<Self> {
        let counted = !node.limits.is_empty() && (2..CARD - SPARE).contains(&node.card_compute);
        counted.then_some(Self(node.card_compute))
    }

    /// Returns whether the shape has a GPU, and may go to a node with this gauge's cards.
    pub fn measures(self, problem: &Problem, shape: ShapeId) -> bool {
        let mut nodes = problem.allowed(shape).iter();
        problem.shapes[shape].gpu.count > 0
            && nodes.any(|node| Self::of(&problem.nodes[node]) == Some(self))
    }

    pub fn piece(self, compute: i32) -> i32 {
        let piece = (i64::from(compute) * self.step()).max(1);
        piece.try_into().unwrap_or(FULL + 1)
    }

    /// The free room on each of a node's cards.
    pub fn cards(self, state: &State<'_>, node: NodeId) -> Vec<i64> {
        let cards = state.cards(node).iter().zip(state.limits(node));
        let room = cards.map(|(&memory, limits)| {
            let open = memory > 0 && limits.compute > 0;
            i64::from(open) * (CARD - (self.0 - limits.compute.max(0)) * self.step())
        });
        room.collect()
    }

    fn step(self) -> i64 {
        (CARD - SPARE) / self.0
    }
}

/// Returns the gauges of the cards on which the candidates' pods take more compute than memory.
pub fn short_of_compute(problem: &Problem, candidates: &[NodeId]) -> BTreeSet<Gauge> {
    let mut leads = BTreeMap::<Gauge, f64>::new();
    for node in candidates.iter().map(|&node| &problem.nodes[node]) {
        let Some(gauge) = Gauge::of(node) else {
            continue;
        };
        for gpu in node.pods.iter().map(|&pod| problem.shape_of(pod).gpu) {
            let lead = i64::from(gauge.piece(gpu.terms.compute)) - gpu.piece(node.card_memory);
            *leads.entry(gauge).or_default() += real(lead) * f64::from(gpu.count);
        }
    }
    leads.retain(|_, lead| *lead > 0.0);
    leads.into_keys().collect()
}
