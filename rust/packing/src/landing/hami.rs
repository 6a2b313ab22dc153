//! `HAMi`'s choice of node and of cards. Its scores add up the used shares of slots, cores and
//! memory.

use std::cmp::Reverse;
use std::ops::Range;

use super::Replay;
use super::scene::{ReplayPodId, real, signed, whole};
use crate::node_set::Cards;
use crate::problem::{CARD, Gpu, NodeId};

/// `HAMi` adds 32-bit floats, so scores that are closer than this may tie.
const PRECISION: f64 = 1e6;

/// Returns the nodes that `HAMi` may choose from, and their scores.
///
/// `HAMi` counts a forgotten pod again after a restart. So where it has forgotten pods, there are
/// two lists of scores: one without those pods, and one with them.
pub(super) fn scores(
    replay: &mut Replay<'_>,
    pod: ReplayPodId,
    spread: bool,
) -> (Vec<NodeId>, Vec<Vec<i64>>) {
    let score = |replay: &Replay<'_>, node: NodeId| {
        fullness(replay, node, 0..replay.state.cards(node).len(), spread)
    };
    let (nodes, believed) = without_forgotten(replay, |replay| {
        let nodes = replay.fitting(pod);
        let scores = nodes.iter().map(|&node| score(replay, node)).collect();
        (nodes, scores)
    });
    let mut variants = vec![believed];
    if !replay.books.forgotten.is_empty() {
        let fitting = replay.fitting(pod);
        let truly = |node: &NodeId| fitting.binary_search(node).map(|_| score(replay, *node));
        variants.push(nodes.iter().map(|n| truly(n).unwrap_or(i64::MIN)).collect());
    }
    (nodes, variants)
}

/// How many nodes pass kube-scheduler's filters, which ignore GPUs here, and are not in `fitting`.
pub(super) fn other_feasible_nodes(
    replay: &Replay<'_>,
    pod: ReplayPodId,
    fitting: &[NodeId],
) -> usize {
    let shape = replay.scene.replay_pods[pod].shape;
    let nodes = replay.scene.nodes(replay.profile(pod).suiting).iter();
    let others = nodes.filter(|node| fitting.binary_search(node).is_err());
    others
        .filter(|&node| replay.fits_but_for_gpus(shape, node))
        .count()
}

/// Whether `HAMi` may give the pod cards on this node that are too full, having lost count of a
/// pod.
pub(super) fn may_overbook(replay: &mut Replay<'_>, pod: ReplayPodId, node: NodeId) -> bool {
    let mut forgotten = replay.books.forgotten.iter();
    forgotten.any(|(&(_, home, _), &pods)| home == node && pods > 0) && {
        let shape = replay.scene.replay_pods[pod].shape;
        let cards = believed_cards(replay, pod, node);
        replay.state.fit_on(shape, node, cards).is_err()
    }
}

/// The cards that `HAMi` gives the pod on a node, by its own count.
pub(super) fn believed_cards(replay: &mut Replay<'_>, pod: ReplayPodId, node: NodeId) -> Cards {
    without_forgotten(replay, |replay| replay.cards_for(pod, node)).unwrap_or_default()
}

/// The cards that `HAMi` would pick for a demand on a node, if enough of them have room.
///
/// `HAMi` places one container after another, so under `binpack` they gather on one card.
pub(super) fn cards(replay: &Replay<'_>, gpu: Gpu, node: NodeId, spread: bool) -> Option<Cards> {
    let apart = best_cards(replay, gpu, node, spread);
    let together = gpu
        .on_one_card()
        .and_then(|gpu| best_cards(replay, gpu, node, spread));
    if spread {
        apart.or(together)
    } else {
        together.or(apart)
    }
}

fn best_cards(replay: &Replay<'_>, gpu: Gpu, node: NodeId, spread: bool) -> Option<Cards> {
    let state = &replay.state;
    // A pod that is bound to one NUMA node tries them in turn, in an order that the policy sets.
    let turn = |card: usize| match (gpu.terms.one_numa, spread) {
        (false, _) => 0,
        (true, true) => state.numa(node, card),
        (true, false) => -state.numa(node, card),
    };
    let mut cards: Vec<usize> = (0..state.cards(node).len()).collect();
    cards.retain(|&card| state.card_takes(gpu, node, card));
    // Of equal cards, HAMi takes the last.
    cards.sort_by_cached_key(|&card| {
        let score = fullness(replay, node, card..card + 1, spread);
        Reverse((turn(card), score, state.numa(node, card), card))
    });
    let mut groups = cards.chunk_by(|&a, &b| turn(a) == turn(b));
    let chosen = groups.find_map(|group| group.get(..gpu.count as usize))?;
    Some(chosen.iter().fold(Cards::NONE, |all, &card| all.with(card)))
}

/// Runs `look` on the fleet as `HAMi` sees it, without the pods that it has lost count of.
fn without_forgotten<R>(replay: &mut Replay<'_>, look: impl FnOnce(&Replay<'_>) -> R) -> R {
    for (&(shape, node, cards), &pods) in &replay.books.forgotten {
        (0..pods).for_each(|_| replay.state.unplace(shape, node, Cards(cards)));
    }
    let seen = look(replay);
    for (&(shape, node, cards), &pods) in &replay.books.forgotten {
        (0..pods).for_each(|_| replay.state.place(shape, node, Cards(cards)));
    }
    seen
}

/// Scores some of a node's cards by how full they are, or with `spread` by how empty.
fn fullness(replay: &Replay<'_>, node: NodeId, cards: Range<usize>, spread: bool) -> i64 {
    let (host, count) = (&replay.books.hosts[node], signed(cards.len()));
    let used = |free: i64, each: i64| 1.0 - real(free) / real((each * count).max(1));
    let limits = replay.state.limits(node).get(cards.clone()).unwrap_or(&[]);
    let shares = used(replay.state.cards(node)[cards].iter().sum(), CARD)
        + used(limits.iter().map(|l| l.compute).sum(), host.card_compute)
        + used(limits.iter().map(|l| l.slots).sum(), host.card_slots);
    whole((PRECISION * shares).round()) * if spread { -1 } else { 1 }
}
