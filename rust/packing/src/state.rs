//! Tracks the fleet's free room while pods come and go. Every search asks here whether a pod fits.
//!
//! [`State::place`] and [`State::unplace`] are exact inverses, in any order, and check nothing. For
//! a shape without rules neither allocates. The state doesn't know which pod is where, so its user
//! has to remember that.

use crate::node_set::Cards;
use crate::problem::{CARD, Gpu, Limits, NodeId, PodId, Problem, ShapeId, Terms};
use crate::rules::{Rule, Tallies};

/// The first thing that keeps a pod off a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Misfit {
    /// The node is outside the shape's allowed set.
    NotAllowed,
    /// The node is being drained.
    Closed,
    Gpu,
    Cpu,
    Memory,
    Slots,
    /// By index into a node's `extra`.
    Extra(usize),
    /// By index into the shape's `rules`.
    Rule(usize),
}

/// What is free on a node now.
#[derive(Clone, Copy, Debug)]
pub struct FreeRoom {
    pub cpu: i64,
    pub memory: i64,
    pub slots: i64,
    /// Over all its cards.
    pub gpu: i64,
    pub card_memory: i64,
    pub closed: bool,
    limited: bool,
    first_card: usize,
    end_card: usize,
}

/// A problem's free room and counters, after some pods have been placed or taken away.
#[derive(Clone, Debug)]
pub struct State<'p> {
    problem: &'p Problem,
    balances: Balances,
}

/// The changing part of a [`State`], for an owner that also keeps the problem. See
/// [`State::resume`].
#[derive(Clone, Debug)]
pub struct Balances {
    rooms: Vec<FreeRoom>,
    cards: Vec<i64>,
    /// Numbered like `cards`, as far as the last node that has any.
    limits: Vec<Limits>,
    extra: Vec<i64>,
    extras: usize,
    tallies: Tallies,
}

impl<'p> State<'p> {
    /// Returns the state at the start: every pod at home, and no pending pod placed.
    #[must_use]
    pub fn new(problem: &'p Problem) -> Self {
        let nodes = &problem.nodes;
        let (mut cards, mut limits) = (Vec::new(), Vec::new());
        let rooms = nodes.iter().map(|node| {
            if !node.limits.is_empty() {
                limits.resize(cards.len(), Limits::default());
                limits.extend(&node.limits);
            }
            cards.extend(&node.cards);
            FreeRoom {
                cpu: node.cpu,
                memory: node.memory,
                slots: node.slots,
                gpu: node.cards.iter().sum(),
                card_memory: node.card_memory,
                closed: false,
                limited: !node.limits.is_empty(),
                first_card: cards.len() - node.cards.len(),
                end_card: cards.len(),
            }
        });
        let balances = Balances {
            rooms: rooms.collect(),
            cards,
            limits,
            extra: nodes.iter().flat_map(|node| &node.extra).copied().collect(),
            extras: nodes.first().map_or(0, |node| node.extra.len()),
            tallies: Tallies::new(problem),
        };
        Self { problem, balances }
    }

    /// Goes on from what [`State::suspend`] gave for the same problem.
    #[must_use]
    pub fn resume(problem: &'p Problem, balances: Balances) -> Self {
        Self { problem, balances }
    }

    #[must_use]
    pub fn suspend(self) -> Balances {
        self.balances
    }

    #[inline]
    #[must_use]
    pub fn problem(&self) -> &'p Problem {
        self.problem
    }

    #[inline]
    #[must_use]
    pub fn room(&self, node: NodeId) -> &FreeRoom {
        &self.balances.rooms[node]
    }

    /// The free room on each of a node's cards.
    #[inline]
    #[must_use]
    pub fn cards(&self, node: NodeId) -> &[i64] {
        let room = self.room(node);
        &self.balances.cards[room.first_card..room.end_card]
    }

    /// What else limits each of a node's cards now. Empty where nothing does.
    #[inline]
    #[must_use]
    pub fn limits(&self, node: NodeId) -> &[Limits] {
        let room = self.room(node);
        if room.limited {
            &self.balances.limits[room.first_card..room.end_card]
        } else {
            &[]
        }
    }

    /// Returns whether one card has what a pod asks of each of its cards.
    #[inline]
    #[must_use]
    pub fn card_takes(&self, gpu: Gpu, node: NodeId, card: usize) -> bool {
        let piece = gpu.piece(self.room(node).card_memory);
        let roomy = |&free: &i64| free >= piece;
        self.cards(node).get(card).is_some_and(roomy) && self.within_limits(gpu.terms, node, card)
    }

    #[inline]
    fn within_limits(&self, terms: Terms, node: NodeId, card: usize) -> bool {
        self.limits(node).get(card).is_none_or(|limits| {
            limits.compute >= i64::from(terms.compute).max(1)
                && limits.slots >= i64::from(terms.slots)
                && limits.users[usize::from(!terms.second_mode)] == 0
                && (!terms.alone || limits.users == [0, 0])
        })
    }

    /// What is free of the other resources.
    #[inline]
    #[must_use]
    pub fn extra(&self, node: NodeId) -> &[i64] {
        &self.balances.extra[node * self.balances.extras..][..self.balances.extras]
    }

    /// Returns the fullest cards on which a pod of the shape fits on the node now.
    ///
    /// # Errors
    /// The first thing that keeps the pod off the node. The rules between pods are tried last.
    #[inline]
    pub fn fit(&self, shape: ShapeId, node: NodeId) -> Result<Cards, Misfit> {
        self.fit_with(shape, node, |gpu| self.tightest_cards(gpu, node))
    }

    /// Returns whether a pod fits apart from its rules, which may be met once other pods have
    /// moved.
    pub(crate) fn has_room(&self, shape: ShapeId, node: NodeId) -> bool {
        // Rules are checked last.
        matches!(self.fit(shape, node), Ok(_) | Err(Misfit::Rule(_)))
    }

    /// Like [`State::fit`], for cards that the caller chose.
    ///
    /// # Errors
    /// The first thing that keeps it off the node or those cards.
    #[inline]
    pub fn fit_on(&self, shape: ShapeId, node: NodeId, cards: Cards) -> Result<Cards, Misfit> {
        self.fit_with(shape, node, |gpu| {
            let gpu = gpu.on(cards);
            let takes = |card| self.card_takes(gpu, node, card);
            let near = !gpu.terms.one_numa || {
                let mut groups = cards.iter().map(|card| self.numa(node, card));
                groups.next().is_none_or(|first| groups.all(|g| g == first))
            };
            (cards.count() == gpu.count && near && cards.iter().all(takes)).then_some(cards)
        })
    }

    #[inline]
    fn fit_with(
        &self,
        id: ShapeId,
        node: NodeId,
        choose: impl FnOnce(Gpu) -> Option<Cards>,
    ) -> Result<Cards, Misfit> {
        let require = |is_met, misfit| if is_met { Ok(()) } else { Err(misfit) };
        // As in kube-scheduler, a pod that asks for none of a resource fits where it is overdrawn.
        let covers = |free: i64, wanted: i64| wanted <= free.max(0);
        let (shape, room) = (&self.problem.shapes[id], self.room(node));
        require(self.problem.allowed(id).contains(node), Misfit::NotAllowed)?;
        require(!room.closed, Misfit::Closed)?;
        let cards = choose(shape.gpu).ok_or(Misfit::Gpu)?;
        require(covers(room.cpu, shape.cpu), Misfit::Cpu)?;
        require(covers(room.memory, shape.memory), Misfit::Memory)?;
        let opened = || cards.iter().filter(|&c| self.cards(node)[c] == CARD);
        let roomy = room.slots > i64::from(shape.gpu.count);
        let slots =
            || 1 + i64::from(shape.gpu.is_shared()) * opened().map(|_| 1).sum::<i64>().max(1);
        require(roomy || slots() <= room.slots, Misfit::Slots)?;
        for &(resource, amount) in &shape.extra {
            require(
                amount <= self.extra(node)[resource],
                Misfit::Extra(resource),
            )?;
        }
        for (index, rule) in shape.rules.iter().enumerate() {
            let is_met = self.balances.tallies.is_met(self.problem, rule, node);
            require(is_met, Misfit::Rule(index))?;
        }
        Ok(cards)
    }

    /// Returns the fullest cards that can each take the pod's piece, the lowest-numbered among
    /// equals. Taking the fullest leaves the emptier cards for larger pods.
    #[inline]
    #[must_use]
    pub fn tightest_cards(&self, gpu: Gpu, node: NodeId) -> Option<Cards> {
        if gpu.terms.one_numa {
            let mut groups = (0..self.cards(node).len()).map(|card| self.numa(node, card));
            return groups.find_map(|group| {
                self.tightest_among(gpu, node, |card| self.numa(node, card) == group)
            });
        }
        let apart = self.tightest_among(gpu, node, |_| true);
        apart.or_else(|| self.tightest_among(gpu.on_one_card()?, node, |_| true))
    }

    /// The NUMA node of a card, or 0 where the way of sharing doesn't say.
    #[inline]
    #[must_use]
    pub fn numa(&self, node: NodeId, card: usize) -> i64 {
        self.limits(node).get(card).map_or(0, |limits| limits.numa)
    }

    #[inline]
    fn tightest_among(
        &self,
        gpu: Gpu,
        node: NodeId,
        eligible: impl Fn(usize) -> bool,
    ) -> Option<Cards> {
        let (piece, free) = (gpu.piece(self.room(node).card_memory), self.cards(node));
        let mut chosen = Cards::NONE;
        for _ in 0..gpu.count {
            let (mut best, mut least) = (None, i64::MAX);
            for (card, &room) in free.iter().enumerate() {
                if room >= piece
                    && room < least
                    && !chosen.contains(card)
                    && eligible(card)
                    && self.within_limits(gpu.terms, node, card)
                {
                    (best, least) = (Some(card), room);
                }
            }
            chosen = chosen.with(best?);
        }
        Some(chosen)
    }

    /// Takes the room of one pod of the shape from the node.
    #[inline]
    pub fn place(&mut self, shape: ShapeId, node: NodeId, cards: Cards) {
        self.charge(shape, node, cards, 1);
    }

    /// Gives the room of one pod of the shape back to the node.
    #[inline]
    pub fn unplace(&mut self, shape: ShapeId, node: NodeId, cards: Cards) {
        self.charge(shape, node, cards, -1);
    }

    /// Takes a pod off the node where it started.
    #[inline]
    pub fn lift(&mut self, pod: PodId) {
        let pod = self.problem.pods[pod];
        self.unplace(pod.shape, pod.node, pod.cards);
    }

    /// Undoes [`State::lift`].
    #[inline]
    pub fn restore(&mut self, pod: PodId) {
        let pod = self.problem.pods[pod];
        self.place(pod.shape, pod.node, pod.cards);
    }

    #[inline]
    fn charge(&mut self, shape: ShapeId, node: NodeId, cards: Cards, change: i32) {
        let (shape, balances) = (&self.problem.shapes[shape], &mut self.balances);
        let (room, sign) = (&mut balances.rooms[node], i64::from(change));
        room.cpu -= sign * shape.cpu;
        room.memory -= sign * shape.memory;
        room.slots -= sign;
        let gpu = shape.gpu.on(cards);
        let piece = sign * gpu.piece(room.card_memory);
        for card in cards.iter() {
            let free = &mut balances.cards[room.first_card..room.end_card][card];
            let was_unused = *free == CARD;
            *free -= piece;
            room.gpu -= piece;
            if shape.gpu.is_shared() {
                room.slots += i64::from(*free == CARD) - i64::from(was_unused);
            }
            if room.limited {
                let (limits, terms) = (&mut balances.limits[room.first_card + card], gpu.terms);
                limits.compute -= sign * i64::from(terms.compute);
                limits.slots -= sign * i64::from(terms.slots);
                limits.users[usize::from(terms.second_mode)] += sign;
            }
        }
        for &(resource, amount) in &shape.extra {
            balances.extra[node * balances.extras + resource] -= sign * amount;
        }
        if !shape.marks.is_empty() {
            balances
                .tallies
                .mark(self.problem, &shape.marks, node, change);
        }
    }

    /// Returns whether a pod's rules between pods allow the node now, whatever its room.
    #[inline]
    #[must_use]
    pub fn rules_are_met(&self, shape: ShapeId, node: NodeId) -> bool {
        let mut rules = self.problem.shapes[shape].rules.iter();
        rules.all(|rule| self.rule_is_met(rule, node))
    }

    #[inline]
    #[must_use]
    pub fn rule_is_met(&self, rule: &Rule, node: NodeId) -> bool {
        self.balances.tallies.is_met(self.problem, rule, node)
    }

    /// Begins a drain: the node takes no more pods. No pod moves.
    #[inline]
    pub fn close(&mut self, node: NodeId) {
        self.balances.rooms[node].closed = true;
    }

    /// Undoes [`State::close`].
    #[inline]
    pub fn reopen(&mut self, node: NodeId) {
        self.balances.rooms[node].closed = false;
    }

    /// Returns whether a pod can go to the node without taking an empty GPU node into use.
    pub(crate) fn in_use(&self, node: NodeId) -> bool {
        self.utilization(node) > 0 || self.problem.nodes[node].gpus == 0
    }

    /// Returns the share of a node's GPUs that is in use, in billionths.
    #[must_use]
    pub fn utilization(&self, node: NodeId) -> i64 {
        let cards = match self.cards(node).len() {
            0 => i64::from(self.problem.nodes[node].gpus),
            count => count.try_into().unwrap_or(i64::MAX),
        };
        (cards * CARD - self.room(node).gpu) / cards.max(1)
    }
}
