//! The packing problem: plain numbers, with everything that needs labels already worked out.
//!
//! A plan drains some of the pools' candidates and gives each of their pods one new place. It is
//! sound when
//! - each pod goes to a node in its shape's allowed set that the plan does not drain;
//! - no card, CPU, memory, pod slot or other resource is overdrawn;
//! - each pod's [`Rule`]s hold at the moment it moves, with pods moving one at a time.
//!
//! Only the last depends on order. [`crate::settle`] takes care of that, so a search need not.

use crate::goals::Goals;
use crate::node_set::{Cards, NodeSet};
use crate::rules::{Counter, Rule, Topology};

pub type NodeId = usize;
pub type PodId = usize;
pub type ShapeId = usize;
pub type NodeSetId = usize;
pub type CounterId = usize;
pub type PoolId = usize;

/// The room on an unused card. Shares are counted in billionths of a card.
pub const CARD: i64 = 1_000_000_000;

/// Everything that the packer is told. Its parts refer to each other by their positions in these
/// lists.
#[derive(Clone, Debug, Default)]
pub struct Problem {
    /// The whole fleet, in name order, so that ties go to the lowest name.
    pub nodes: Vec<Node>,
    /// Only the pods that a drain could move. The rest are already taken off their nodes' room.
    pub pods: Vec<Pod>,
    pub shapes: Vec<Shape>,
    pub node_sets: Vec<NodeSet>,
    pub topologies: Vec<Topology>,
    pub counters: Vec<Counter>,
    pub pools: Vec<Pool>,
    /// Pods that wait for a node. They get their room first, in this order.
    pub pending: Vec<ShapeId>,
    pub goals: Goals,
}

/// A node, with the room that is free at the start. Room is negative where it is overdrawn.
#[derive(Clone, Debug, Default)]
pub struct Node {
    pub cpu: i64,
    pub memory: i64,
    pub slots: i64,
    /// Other resources, by index. All nodes list the same ones.
    pub extra: Vec<i64>,
    /// Free room on each card, at most [`CARD`]. Empty where the cards cannot be modelled. A node
    /// that only counts slices has one card, which stands for all of them.
    pub cards: Vec<i64>,
    /// What else limits each card. Empty where nothing does, and then [`Terms`] are not checked.
    pub limits: Vec<Limits>,
    /// MiB on each card; 0 where unknown.
    pub card_memory: i64,
    /// The compute of its largest card when unused; 0 where [`Limits`] don't count any.
    pub card_compute: i64,
    pub gpus: u32,
    /// What emptying the node saves, in a unit that is common to all pools.
    pub cost: u64,
    /// Whether the node will stay whatever the plan does, which makes it the best place for a pod.
    pub lasting: bool,
    /// The pods that a drain of the node moves.
    pub pods: Vec<PodId>,
    /// The sum of its `gpu-fraction` annotations, which is all that `gpu-only` sees.
    pub fractions: i64,
}

/// A card's state beyond its memory, under the ways of sharing that look at more.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Limits {
    /// Free cores or TFLOPS. With none left, the card refuses even a pod that asks for none.
    pub compute: i64,
    /// How many more containers it takes.
    pub slots: i64,
    /// The pods on it, in each of KAI's two compute modes. The other ways use only the first.
    pub users: [i64; 2],
    /// The NUMA node that the card is attached to.
    pub numa: i64,
}

/// A pod that a drain could move, on the node and the cards where it runs now.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pod {
    pub shape: ShapeId,
    pub node: NodeId,
    pub cards: Cards,
    /// Its `gpu-fraction` annotation, or 0.
    pub fraction: i64,
    /// Whether its move takes a service down.
    pub outage: bool,
}

/// All that decides where a pod fits. Pods of one shape are interchangeable, which the searches
/// rely on for their speed.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Shape {
    pub cpu: i64,
    pub memory: i64,
    /// Other resources: an index into [`Node::extra`], and a positive amount.
    pub extra: Vec<(usize, i64)>,
    pub gpu: Gpu,
    /// The nodes that the pod may go to, by its selectors, taints, volumes, pool and goal.
    pub allowed: NodeSetId,
    /// The rules between pods that must be met where the pod goes. Most shapes have none.
    pub rules: Vec<Rule>,
    /// The counters that count a pod of this shape. Most shapes have none.
    pub marks: Vec<CounterId>,
}

/// What a pod asks of a node's GPUs: the same piece of each of `count` different cards.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Gpu {
    /// 0 for a pod without a GPU.
    pub count: u32,
    /// The piece in billionths: [`CARD`] for whole GPUs, and 0 where `memory` gives it.
    pub share: i64,
    /// The piece in MiB, or 0.
    pub memory: i64,
    pub terms: Terms,
}

/// What a pod asks of each card's [`Limits`]. The default is a whole GPU or a plain KAI share.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[expect(
    clippy::struct_excessive_bools,
    reason = "each is a request of its own"
)]
pub struct Terms {
    pub compute: i32,
    pub slots: u8,
    /// It takes only a card that nobody uses.
    pub alone: bool,
    /// It is in the second compute mode. Pods of different modes never share a card.
    pub second_mode: bool,
    /// Its share is not KAI's, so no reservation pod holds its card. A node has one kind only.
    pub unreserved: bool,
    /// All its cards must be attached to one NUMA node.
    pub one_numa: bool,
    /// Set if each of its `count` pieces is a container's own, so that they may share a card.
    pub together: Option<Together>,
}

/// What a pod's containers take in all, if they are given the same card.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Together {
    /// MiB.
    pub memory: i32,
    pub compute: i32,
}

impl Gpu {
    /// The same pod with all its containers on one card, if they may share a card.
    #[inline]
    #[must_use]
    pub fn on_one_card(self) -> Option<Self> {
        let together = self.terms.together?;
        let terms = Terms {
            compute: together.compute,
            slots: self.count.try_into().unwrap_or(u8::MAX),
            together: None,
            ..self.terms
        };
        Some(Self {
            count: 1,
            share: 0,
            memory: together.memory.into(),
            terms,
        })
    }

    /// What the pod takes from each of `cards`, which depends on whether its containers share one.
    #[inline]
    #[must_use]
    pub fn on(self, cards: Cards) -> Self {
        match self.on_one_card() {
            Some(together) if cards.count() == 1 => together,
            _ => self,
        }
    }

    /// Returns the billionths that the pod takes of a card of `card_memory` MiB. The answer exceeds
    /// [`CARD`] if the card is too small.
    #[inline]
    #[must_use]
    pub fn piece(self, card_memory: i64) -> i64 {
        if self.memory == 0 {
            self.share
        } else if self.memory > card_memory {
            CARD + 1
        } else {
            // Rounding down lets three thirds fill a card. It admits no MiB too many, since one
            // MiB is thousands of billionths and each piece loses less than one.
            self.memory * CARD / card_memory
        }
    }

    /// Returns whether the demand is a KAI share. KAI keeps a reservation pod on each shared card,
    /// and wants a pod slot free for one even where the card is shared already.
    #[inline]
    #[must_use]
    pub fn is_shared(self) -> bool {
        self.count > 0 && self.share != CARD && !self.terms.unreserved
    }
}

/// How a pool's drains are chosen. Each strategy has a module of its name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Strategy {
    GpuOnly,
    #[default]
    FirstFit,
    Optimal,
}

/// One policy's part of the problem. Pools may overlap, but a node is a candidate of at most one.
#[derive(Clone, Debug, Default)]
pub struct Pool {
    pub strategy: Strategy,
    /// The nodes that the policy may drain if their pods fit elsewhere.
    pub candidates: Vec<NodeId>,
    /// Where `gpu-only` may send fractions. The other strategies go by [`Shape::allowed`].
    pub destinations: NodeSetId,
}

impl Problem {
    #[inline]
    #[must_use]
    pub fn shape_of(&self, pod: PodId) -> &Shape {
        &self.shapes[self.pods[pod].shape]
    }

    #[inline]
    #[must_use]
    pub fn allowed(&self, shape: ShapeId) -> &NodeSet {
        &self.node_sets[self.shapes[shape].allowed]
    }

    /// Returns what a pod takes of its node, for sorting pods: GPU room, then CPU, then memory.
    #[must_use]
    pub fn size_of(&self, pod: PodId) -> (i64, i64, i64) {
        let (shape, home) = (self.shape_of(pod), &self.nodes[self.pods[pod].node]);
        let gpu = shape.gpu.piece(home.card_memory) * i64::from(shape.gpu.count);
        (gpu, shape.cpu, shape.memory)
    }

    /// Returns, in order, the nodes to which any pod of these candidates may go.
    #[must_use]
    pub fn destinations(&self, candidates: &[NodeId]) -> Vec<NodeId> {
        let pods = candidates.iter().flat_map(|&node| &self.nodes[node].pods);
        let mut sets: Vec<_> = pods.map(|&pod| self.shape_of(pod).allowed).collect();
        sets.sort_unstable();
        sets.dedup();
        let members = sets.iter().flat_map(|&set| self.node_sets[set].iter());
        members.collect::<NodeSet>().iter().collect()
    }
}
