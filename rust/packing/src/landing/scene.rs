//! What a replay is given: a packing problem for fit, and what the schedulers score.

use crate::node_set::{Cards, NodeSet};
use crate::problem::{NodeId, NodeSetId, Problem, ShapeId};
use crate::rules::{Counter, Topology};

pub type ReplayPodId = usize;
pub type PeerGroupId = usize;

/// Everything that a replay is told about the fleet and its pods.
#[derive(Clone, Debug, Default)]
pub struct Scene {
    /// Decides what fits. Its shapes allow every node that a scheduler would, and it has no pods
    /// and no pools.
    pub problem: Problem,
    pub hosts: Vec<Host>,
    pub replay_pods: Vec<ReplayPod>,
    pub profiles: Vec<Profile>,
    /// Pods that attract or repel others. Their topologies are the scene's, not the problem's.
    pub peer_groups: Vec<Counter>,
    pub topologies: Vec<Topology>,
    /// Terminating pods, whose room KAI gives away before they have gone.
    pub terminating: Vec<(ShapeId, NodeId, Cards)>,
    /// The GPU use that `HAMi` has lost count of, so that it hands out the same room again.
    pub forgotten: Vec<(ShapeId, NodeId, Cards)>,
}

/// The resources that scoring counts: a node's size, its use, or one pod's requests.
#[derive(Clone, Copy, Debug, Default)]
pub struct Load {
    pub cpu: i64,
    pub memory: i64,
    /// Units of the resource `nvidia.com/gpu`.
    pub gpus: i64,
    /// The CPU, with the default that kube-scheduler charges a container that requests none.
    pub assumed_cpu: i64,
    pub assumed_memory: i64,
}

impl Load {
    #[must_use]
    pub fn plus(self, other: Self, times: i64) -> Self {
        let add = |mine: i64, theirs: i64| mine.saturating_add(theirs.saturating_mul(times));
        Self {
            cpu: add(self.cpu, other.cpu),
            memory: add(self.memory, other.memory),
            gpus: add(self.gpus, other.gpus),
            assumed_cpu: add(self.assumed_cpu, other.assumed_cpu),
            assumed_memory: add(self.assumed_memory, other.assumed_memory),
        }
    }
}

/// A node as a scheduler scores it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Host {
    pub size: Load,
    pub load: Load,
    /// Its pods that have a KAI share and are not terminating.
    pub sharers: i64,
    /// The compute and the slots of an unused card, where cards have such limits.
    pub card_compute: i64,
    pub card_slots: i64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Scheduler {
    Kube(Scoring),
    Kai {
        spread_nodes: bool,
        spread_cards: bool,
    },
    Hami {
        spread_nodes: bool,
        spread_cards: bool,
    },
    /// Its scores depend on settings that we can't read, so any node that fits may win.
    #[default]
    Unknown,
}

/// How kube-scheduler scores a node's free resources.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scoring {
    LeastAllocated,
    MostAllocated,
    /// The `OpenShift` profile: most allocated with five times the weight, and no score for
    /// balance.
    HighNodeUtilization,
}

/// What the schedulers' scores read of a pod. Replicas share a profile.
#[derive(Clone, Debug, Default)]
pub struct Profile {
    pub scheduler: Scheduler,
    pub load: Load,
    /// Nodes that offer its kind of GPU in a way that its shape can't be fitted to.
    pub strays: NodeSetId,
    /// The nodes that pass kube-scheduler's selectors and taints, whatever their GPUs.
    pub suiting: NodeSetId,
    /// For each of its images, the nodes that have it cached, and the bytes that this scores.
    pub images: Vec<(NodeSetId, i64)>,
    /// Its containers and init containers, by which the score for images is scaled.
    pub containers: i64,
    /// The nodes with each `PreferNoSchedule` taint that it does not tolerate.
    pub soft_taints: Vec<NodeSetId>,
    /// Preferred node affinity, with weights.
    pub preferred: Vec<(NodeSetId, i64)>,
    /// Preferred pod affinity in both directions, with weights that are negative for anti-affinity.
    pub pulls: Vec<(PeerGroupId, i64)>,
    pub spreads: Vec<Spreading>,
    /// The nodes that have the labels which its spreading needs.
    pub spread_over: NodeSetId,
    /// The peer groups that count it.
    pub marks: Vec<PeerGroupId>,
}

/// A topology spread constraint that only scores.
#[derive(Clone, Copy, Debug)]
pub struct Spreading {
    pub group: PeerGroupId,
    pub max_skew: i64,
    pub by_hostname: bool,
}

/// How a pod is moved.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Manner {
    /// The replacement comes once the pod has gone.
    #[default]
    Evict,
    /// The replacement comes while the pod is still there.
    Surge,
    /// The pod is surged if its replacement lands well that way, and is evicted otherwise.
    SurgeOrEvict,
    /// The pod is evicted wherever its replacement lands, and even if that is nowhere.
    Regardless,
    /// The pod is evicted, and gets no replacement.
    Vanish,
}

/// A pod that may be moved, or that waits for a node.
#[derive(Clone, Copy, Debug, Default)]
pub struct ReplayPod {
    pub shape: ShapeId,
    /// The same shape with the rules that keep its workload spread, which no scheduler knows.
    pub spread_shape: Option<ShapeId>,
    pub profile: usize,
    pub home: Option<(NodeId, Cards)>,
    pub manner: Manner,
    /// Where its replacement may land.
    pub welcome: NodeSetId,
    /// Where the plan could send it: nodes that are welcome and that the plan keeps.
    pub alternatives: NodeSetId,
    pub target: Option<NodeId>,
    pub steer: bool,
    /// The shape of its GPU use alone, if `HAMi` loses count of such a pod once it runs.
    pub forgotten_as: Option<ShapeId>,
}

impl Scene {
    #[must_use]
    pub fn nodes(&self, set: NodeSetId) -> &NodeSet {
        &self.problem.node_sets[set]
    }

    pub(super) fn domain(&self, group: PeerGroupId, node: NodeId) -> Option<u32> {
        let group = &self.peer_groups[group];
        self.topologies[group.topology][node].filter(|_| self.nodes(group.nodes).contains(node))
    }
}

/// Converts to a float. Counts and quantities are far below 2^53, or else too large for the last
/// digits to matter.
#[allow(clippy::cast_precision_loss)]
pub(super) fn real(number: i64) -> f64 {
    number as f64
}

/// Converts to an integer, rounding towards zero as the schedulers' Go code does.
#[allow(clippy::cast_possible_truncation)]
pub(super) fn whole(number: f64) -> i64 {
    number as i64
}

pub(super) fn signed(count: usize) -> i64 {
    count.try_into().unwrap_or(i64::MAX)
}
