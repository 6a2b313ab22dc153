//! A node's room as a small value that the hot loops can copy, and what a pod takes from it.

use crate::node_set::Cards;

/// [`crate::problem::CARD`], in the width used here.
pub const FULL: i32 = 1_000_000_000;
/// The most cards that a [`Room`] holds. Of a node with more, the search uses the emptiest.
pub const MOST_CARDS: usize = 16;

/// CPU, memory, pod slots and the scarcest other resource.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Amounts(pub [i64; 4]);

impl Amounts {
    #[inline]
    pub fn within(&self, other: &Self) -> bool {
        // Amounts are never negative, so one sign bit tells of any shortfall, without a branch.
        let pairs = self.0.iter().zip(other.0);
        let spare = pairs.map(|(&ours, theirs)| theirs.wrapping_sub(ours));
        spare.fold(0, |signs, spare| signs | spare) >= 0
    }

    #[inline]
    pub fn saturating_sum(&self, other: &Self) -> Self {
        Self(std::array::from_fn(|i| {
            self.0[i].saturating_add(other.0[i])
        }))
    }
}

/// What a pod takes from a [`Room`]: `piece` on each of `count` cards, and the other amounts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Need {
    pub amounts: Amounts,
    pub piece: i32,
    pub count: u32,
}

impl Need {
    /// A need that fits wherever either does.
    pub fn least(self, other: Self) -> Self {
        Self {
            amounts: Amounts(std::array::from_fn(|i| {
                self.amounts.0[i].min(other.amounts.0[i])
            })),
            piece: self.piece.min(other.piece),
            count: self.count.min(other.count),
        }
    }
}

/// A host's free room. A room only gives back what it took, so its sums cannot wrap, and they are
/// left unchecked so that they vectorise.
#[derive(Clone, Copy, Debug, Default)]
pub struct Room {
    pub amounts: Amounts,
    /// Unused places hold 0.
    pub cards: [i32; MOST_CARDS],
}

impl Room {
    #[inline]
    pub fn fits(&self, need: &Need) -> bool {
        need.amounts.within(&self.amounts) && self.has_cards(need)
    }

    #[inline]
    pub fn has_cards(&self, need: &Need) -> bool {
        let roomy = self.cards.iter().map(|&free| u32::from(free >= need.piece));
        roomy.fold(0, u32::wrapping_add) >= need.count
    }

    /// The fullest cards for a need that [`Room::fits`].
    #[inline]
    pub fn tightest(&self, need: &Need) -> Cards {
        let mut chosen = Cards::NONE;
        for _ in 0..need.count {
            let (mut best, mut least) = (0, i32::MAX);
            for (card, &free) in self.cards.iter().enumerate() {
                if free >= need.piece && free < least && !chosen.contains(card) {
                    (best, least) = (card, free);
                }
            }
            chosen = chosen.with(best);
        }
        chosen
    }

    #[inline]
    pub fn take(&mut self, need: &Need, cards: Cards) {
        for (free, amount) in self.amounts.0.iter_mut().zip(need.amounts.0) {
            *free = free.wrapping_sub(amount);
        }
        for card in cards.iter() {
            self.cards[card % MOST_CARDS] -= need.piece;
        }
    }

    #[inline]
    pub fn give(&mut self, need: &Need, cards: Cards) {
        for (free, amount) in self.amounts.0.iter_mut().zip(need.amounts.0) {
            *free = free.wrapping_add(amount);
        }
        for card in cards.iter() {
            self.cards[card % MOST_CARDS] += need.piece;
        }
    }
}

/// A pod of some kind on some of a room's cards.
#[derive(Clone, Copy, Debug)]
pub struct Seat {
    pub kind: usize,
    pub cards: Cards,
}
