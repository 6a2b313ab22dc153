//! KAI's scores for nodes.
//!
//! They differ by orders of magnitude, so each only breaks the ties of the one before. KAI has none
//! for soft taints, preferred node affinity or topology spread.

use super::Replay;
use super::scene::{ReplayPodId, real, signed, whole};
use crate::node_set::{Cards, NodeSet};
use crate::problem::{CARD, NodeId};

/// Exceeds any free CPU in thousandths and any share in billionths, so that the score for packing
/// only breaks the ties of the other scores.
const PACKING: i64 = 1 << 36;
const MOST_PULL: i64 = 1 << 22;

/// Returns the nodes that have a terminating pod, and where `pod` does not fit until that has gone.
pub(super) fn nodes_not_yet_free(replay: &Replay<'_>, pod: ReplayPodId) -> NodeSet {
    let shape = replay.scene.replay_pods[pod].shape;
    let nodes = replay.scene.terminating.iter().map(|&(_, node, _)| node);
    let full = nodes.filter(|&node| replay.state.fit(shape, node).is_err());
    full.collect()
}

/// The score of each of `nodes`, given whether KAI spreads over nodes and over cards.
///
/// The terminating pods must be off their nodes.
pub(super) fn scores(
    replay: &Replay<'_>,
    pod: ReplayPodId,
    nodes: &[NodeId],
    pulls: &[i64],
    waits: &NodeSet,
    (spread, spread_cards): (bool, bool),
) -> Vec<i64> {
    let gpu = replay.scene.problem.shapes[replay.scene.replay_pods[pod].shape].gpu;
    let score = |(&node, &pull): (&NodeId, &i64)| {
        let (host, cards) = (&replay.books.hosts[node], replay.state.cards(node));
        let (joins, free, total) = if gpu.count == 0 {
            // A pod that asks for no GPU memory "fits" any shared card, even a full one.
            (host.sharers > 0, replay.state.room(node).cpu, host.size.cpu)
        } else {
            let takes = |card| is_shared(cards[card]) && replay.state.card_takes(gpu, node, card);
            let free = if signed(cards.len()) == host.size.gpus {
                signed(cards.iter().filter(|&&free| free == CARD).count())
            } else {
                host.size.gpus - host.load.gpus
            };
            let joins = gpu.is_shared() && (0..cards.len()).any(takes);
            (joins, free, host.size.gpus)
        };
        let packing = if spread {
            whole(1e9 * real(free) / real(total.max(1)))
        } else {
            PACKING - 1 - free
        };
        let merits = [
            joins && !spread_cards,
            !waits.contains(node),
            gpu.count == 0 && host.size.gpus == 0 && cards.is_empty(),
        ];
        let pull = pull.clamp(-MOST_PULL, MOST_PULL);
        let rank = merits.iter().fold(pull, |r, &has| 2 * r + i64::from(has));
        rank * PACKING + packing.clamp(0, PACKING - 1)
    };
    nodes.iter().zip(pulls).map(score).collect()
}

/// Returns whether pods share a card that has this much free. A card that only a reservation pod
/// holds lacks one billionth, and has no sharer to join.
fn is_shared(free: i64) -> bool {
    free < CARD - 1
}

/// The pod's cards on the node that won, and whether it must wait there for a terminating pod.
pub(super) fn cards(replay: &mut Replay<'_>, pod: ReplayPodId, node: NodeId) -> (Cards, bool) {
    let now = replay.cards_for(pod, node);
    let (soon, joins) = replay.without_terminating(|replay| {
        let cards = replay.cards_for(pod, node).unwrap_or_default();
        let free = replay.state.cards(node);
        (cards, cards.iter().any(|card| is_shared(free[card])))
    });
    let shape = replay.scene.replay_pods[pod].shape;
    match now {
        Some(_) if replay.state.fit_on(shape, node, soon).is_ok() => (soon, false),
        Some(cards) if !joins => (cards, false),
        _ => (soon, true),
    }
}
