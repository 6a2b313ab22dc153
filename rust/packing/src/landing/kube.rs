//! kube-scheduler's default scoring plugins and weights.
//!
//! The score for volume capacity is left out, since the snapshot doesn't have its inputs.

use super::Replay;
use super::scene::{Host, Load, Profile, ReplayPodId, Scoring, Spreading, real, signed, whole};
use crate::problem::NodeId;

const TOP: i64 = 100;
const TAINT_WEIGHT: i64 = 3;
const NODE_AFFINITY_WEIGHT: i64 = 2;
const SPREAD_WEIGHT: i64 = 2;
const POD_AFFINITY_WEIGHT: i64 = 2;
const HIGH_UTILIZATION_WEIGHT: i64 = 5;
/// Cached images score nothing up to the first size, and in full from the second per container.
const IMAGE_BYTES: (i64, i64) = (23 << 20, 1000 << 20);
const LEAST_SAMPLE: usize = 100;

/// Returns how many fitting nodes kube-scheduler finds before it stops looking, in a cluster of
/// this many `nodes` with `percentageOfNodesToScore` at its default.
pub(super) fn sample_size(nodes: usize) -> usize {
    let percent = 50usize.saturating_sub(nodes / 125).max(5);
    (nodes * percent / 100).max(LEAST_SAMPLE)
}

/// Returns the total score of each of `nodes`, in one list for each release or common set-up of
/// kube-scheduler that scores differently.
pub(super) fn scores(
    replay: &Replay<'_>,
    pod: ReplayPodId,
    nodes: &[NodeId],
    pulls: &[i64],
    scoring: Scoring,
) -> Vec<Vec<i64>> {
    let (scene, profile) = (replay.scene, replay.profile(pod));
    let mut common = vec![0; nodes.len()];
    let mut add = |weight: i64, scores: &[i64]| {
        for (total, score) in common.iter_mut().zip(scores) {
            *total += weight * score;
        }
    };
    let weigh = |sets: &mut dyn Iterator<Item = (usize, i64)>| {
        let mut sums = vec![0; nodes.len()];
        for (set, weight) in sets {
            for (sum, &node) in sums.iter_mut().zip(nodes) {
                *sum += weight * i64::from(scene.nodes(set).contains(node));
            }
        }
        scaled(sums, 0)
    };
    let taints = weigh(&mut profile.soft_taints.iter().map(|&set| (set, 1)));
    add(-TAINT_WEIGHT, &taints);
    add(
        NODE_AFFINITY_WEIGHT,
        &weigh(&mut profile.preferred.iter().copied()),
    );
    add(SPREAD_WEIGHT, &spread(replay, profile, nodes));
    let least = pulls.iter().copied().min().unwrap_or(0);
    add(POD_AFFINITY_WEIGHT, &scaled(pulls.to_vec(), least));
    add(1, &cached_images(replay, profile, nodes));

    let wanted = profile.load;
    if scoring == Scoring::HighNodeUtilization {
        let hosts = nodes.iter().map(|&node| &replay.books.hosts[node]);
        let fits = hosts.map(|host| fit(host.load.plus(wanted, 1), host.size, true, false));
        add(HIGH_UTILIZATION_WEIGHT, &fits.collect::<Vec<_>>());
        return vec![common];
    }
    let most_allocated = scoring == Scoring::MostAllocated;
    // Whoever configures most-allocated for a GPU fleet usually lists the GPU, but need not.
    let with_gpus: &[bool] = if most_allocated && wanted.gpus > 0 {
        &[true, false]
    } else {
        &[false]
    };
    let mut variants = vec![common; 2 * with_gpus.len()];
    for (at, &node) in nodes.iter().enumerate() {
        let host = &replay.books.hosts[node];
        let after = host.load.plus(wanted, 1);
        let (level, change) = balances(host, after, wanted);
        for (pair, &gpus) in variants.chunks_mut(2).zip(with_gpus) {
            let fit = fit(after, host.size, most_allocated, gpus);
            pair[0][at] += fit + level;
            pair[1][at] += fit + change;
        }
    }
    variants
}

/// The plugin `ImageLocality`, which prefers nodes that have the pod's images already.
fn cached_images(replay: &Replay<'_>, profile: &Profile, nodes: &[NodeId]) -> Vec<i64> {
    if profile.images.is_empty() {
        return Vec::new();
    }
    let (least, most) = (IMAGE_BYTES.0, IMAGE_BYTES.1 * profile.containers.max(1));
    let score = |&node: &NodeId| {
        let images = profile.images.iter();
        let cached = images.filter(|&&(set, _)| replay.scene.nodes(set).contains(node));
        let bytes = cached.fold(0, |sum, &(_, bytes)| bytes.saturating_add(sum));
        TOP * (bytes.clamp(least, most) - least) / (most - least)
    };
    nodes.iter().map(score).collect()
}

/// Scales the scores so that `least` becomes 0 and the highest becomes [`TOP`].
fn scaled(mut scores: Vec<i64>, least: i64) -> Vec<i64> {
    let range = scores.iter().max().map_or(0, |most| most - least);
    if range == 0 {
        scores.fill(0);
    } else {
        for score in &mut scores {
            *score = TOP * (*score - least) / range;
        }
    }
    scores
}

/// Scores a node as the plugin `NodeResourcesFit` does. `load` includes the pod.
fn fit(load: Load, size: Load, most_allocated: bool, with_gpus: bool) -> i64 {
    let resources = [
        (load.assumed_cpu, size.cpu),
        (load.assumed_memory, size.memory),
        (load.gpus, size.gpus * i64::from(with_gpus)),
    ];
    let (mut sum, mut count) = (0, 0);
    for (used, total) in resources.into_iter().filter(|&(_, total)| total > 0) {
        let used = used.clamp(0, total);
        sum += TOP.saturating_mul(if most_allocated { used } else { total - used }) / total;
        count += 1;
    }
    sum / count.max(1)
}

/// Returns both scores for the balance of CPU and memory: earlier releases score the balance with
/// the pod, and later releases score the change that the pod makes.
fn balances(host: &Host, after: Load, wanted: Load) -> (i64, i64) {
    if wanted.cpu == 0 && wanted.memory == 0 {
        return (0, 0);
    }
    let level = balance(after, host.size);
    let gain = level - balance(host.load, host.size);
    (level, TOP / 2 + (TOP / 2 + gain).div_euclid(2))
}

fn balance(load: Load, size: Load) -> i64 {
    if size.cpu == 0 || size.memory == 0 {
        return TOP;
    }
    let share = |used, total| (real(used) / real(total)).min(1.0);
    let gap = share(load.cpu, size.cpu) - share(load.memory, size.memory);
    whole((1.0 - (gap / 2.0).abs()) * real(TOP))
}

/// Scores the nodes as the plugin `PodTopologySpread` does for soft constraints.
fn spread(replay: &Replay<'_>, profile: &Profile, nodes: &[NodeId]) -> Vec<i64> {
    if profile.spreads.is_empty() {
        return Vec::new();
    }
    let over = replay.scene.nodes(profile.spread_over);
    let mut scored = nodes.to_vec();
    scored.retain(|&node| over.contains(node));
    let mut penalties = vec![0.0; scored.len()];
    for rule in &profile.spreads {
        add_penalties(replay, rule, &scored, &mut penalties);
    }
    let points: Vec<i64> = penalties.iter().map(|sum| whole(sum + 0.5)).collect();
    let least = points.iter().copied().min().unwrap_or(0);
    let most = points.iter().copied().max().unwrap_or(0);
    let mut points = points.into_iter();
    let score = |&node: &NodeId| match over.contains(node).then(|| points.next()).flatten() {
        None => 0,
        Some(own) if own == least => TOP,
        Some(own) => TOP * (most + least - own) / most.max(1),
    };
    nodes.iter().map(score).collect()
}

fn add_penalties(replay: &Replay<'_>, rule: &Spreading, nodes: &[NodeId], penalties: &mut [f64]) {
    let domains = &replay.scene.topologies[replay.scene.peer_groups[rule.group].topology];
    let size = if rule.by_hostname {
        nodes.len()
    } else {
        // The nodes without the label count as one more domain.
        let mut seen = vec![false; domains.len() + 1];
        let slots = nodes
            .iter()
            .map(|&n| domains[n].map_or(0, |d| d as usize + 1));
        let firsts = slots.filter(|&slot| !std::mem::replace(&mut seen[slot], true));
        firsts.count()
    };
    let weight = real(signed(size) + 2).ln();
    let counts = replay.peer_counts(rule.group, nodes);
    for ((sum, &node), count) in penalties.iter_mut().zip(nodes).zip(counts) {
        if domains[node].is_some() {
            *sum += real(count) * weight + real(rule.max_skew - 1);
        }
    }
}
