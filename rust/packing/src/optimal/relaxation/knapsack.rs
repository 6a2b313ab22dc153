//! The most that one host can earn by taking pods at given prices: branch and bound.

use super::ceilings::{Ceilings, Limits, lowest};
use crate::node_set::Cards;
use crate::optimal::instance::Instance;
use crate::optimal::numeric::single;
use crate::optimal::room::{FULL, MOST_CARDS, Need, Room, Seat};

/// Fillings that earn less than this much more are not looked for.
const TOLERANCE: f32 = 0.002;
/// Once the work is spent, the filling under way may still use this much to get finished.
const GRACE: usize = 2000;

/// A set of pods that one host can take.
pub type Filling = Vec<Seat>;

pub struct Outcome {
    /// No filling earns more, even if the search was cut short.
    pub limit: f64,
    /// The fillings found. Each earns more than the one before, and all earn more than the floor.
    pub fillings: Vec<Filling>,
}

struct Knapsack<'a> {
    needs: &'a [Need],
    prices: &'a [f64],
    ceilings: &'a Ceilings,
    room: Room,
    left: Vec<usize>,
    /// For each level, the goods that may still pay, with the limit on fillings that have them.
    options: Vec<(f32, usize)>,
    path: Filling,
    fillings: Vec<Filling>,
    best: f32,
    /// The highest limit of a branch that was not explored.
    unexplored: f32,
    work: usize,
    most_work: usize,
}

/// Looks for fillings that earn more than `floor`.
pub fn solve(
    instance: &Instance,
    host: usize,
    prices: &[f64],
    ceilings: &Ceilings,
    floor: f64,
    work: usize,
) -> Outcome {
    let room = instance.hosts[host].room;
    let limits = ceilings.of(&room);
    // Covers the rounding of single-precision sums, whose terms are at most about this large.
    let rounding = 2e-5 + 2e-6 * f64::from(limits.iter().copied().fold(0.0, f32::max));
    if f64::from(lowest(&limits)) <= floor {
        return Outcome {
            limit: floor + rounding,
            fillings: Vec::new(),
        };
    }
    let goods =
        (0..instance.kinds.len()).filter(|&good| prices[good] > 0.0 && instance.allows(good, host));
    let mut knapsack = Knapsack {
        needs: instance.needs_on(host),
        prices,
        ceilings,
        room,
        left: instance.kinds.iter().map(|kind| kind.supply).collect(),
        options: goods.map(|good| (0.0, good)).collect(),
        path: Vec::new(),
        fillings: Vec::new(),
        best: single(floor),
        unexplored: 0.0,
        work: 0,
        most_work: work,
    };
    knapsack.extend(&limits, 0.0, 0);
    let limit = knapsack.unexplored.max(knapsack.best).min(lowest(&limits));
    Outcome {
        limit: f64::from(limit) + rounding,
        fillings: knapsack.fillings,
    }
}

impl Knapsack<'_> {
    /// Tries to add each option from index `from` on, the most promising first.
    fn extend(&mut self, limits: &Limits, earned: f32, from: usize) {
        if earned > self.best + 1e-5 {
            self.best = earned;
            self.fillings.push(self.path.clone());
        }
        let (sizes, distinct) = self.distinct_cards();
        let start = self.options.len();
        self.shortlist(limits, from, &sizes[..distinct]);
        for index in start..self.options.len() {
            let (limit, good) = self.options[index];
            let allowance = if index == start { GRACE } else { 0 };
            if limit <= self.best + TOLERANCE || self.work > self.most_work + allowance {
                self.unexplored = self.unexplored.max(limit);
                break;
            }
            let need = &self.needs[good];
            let sizes = if need.count == 0 {
                &[0]
            } else {
                &sizes[..distinct]
            };
            let mut owed = true;
            for &free in sizes.iter().rev().filter(|&&free| free >= need.piece) {
                let next = self.ceilings.after(limits, good, need, free);
                let hope = lowest(&next);
                let affordable = self.work <= self.most_work || (owed && hope >= limit);
                if affordable && hope > self.best + TOLERANCE {
                    owed = false;
                    self.descend(&next, earned, index, free);
                } else {
                    self.unexplored = self.unexplored.max(hope);
                }
            }
        }
        self.options.truncate(start);
    }

    fn descend(&mut self, limits: &Limits, earned: f32, option: usize, free: i32) {
        let good = self.options[option].1;
        let need = &self.needs[good];
        let matching = (0..MOST_CARDS).filter(|&card| self.room.cards[card] == free);
        let cards = matching
            .take(need.count as usize)
            .fold(Cards::NONE, Cards::with);
        self.room.take(need, cards);
        self.left[good] -= 1;
        self.path.push(Seat { kind: good, cards });
        self.extend(limits, earned + single(self.prices[good]), option);
        self.path.pop();
        self.left[good] += 1;
        self.room.give(need, cards);
    }

    /// Appends those of the options from `from` on that still fit and may pay, in falling order.
    fn shortlist(&mut self, limits: &Limits, from: usize, sizes: &[i32]) {
        let start = self.options.len();
        let whole = self.room.cards.iter().filter(|&&free| free == FULL).count();
        let largest = sizes.first().copied().unwrap_or(0);
        self.work += 4 + start - from;
        for index in from..start {
            let good = self.options[index].1;
            let need = &self.needs[good];
            if need.piece > largest
                || !need.amounts.within(&self.room.amounts)
                || need.count as usize > whole.max(1)
                || self.left[good] == 0
            {
                continue;
            }
            let sizes = if need.count == 0 { &[0] } else { sizes };
            let roomy = sizes.iter().take_while(|&&free| free >= need.piece);
            let hopes = roomy.map(|&free| lowest(&self.ceilings.after(limits, good, need, free)));
            let limit = hopes.fold(f32::MIN, f32::max);
            if limit > self.best + TOLERANCE {
                self.options.push((limit, good));
            } else {
                self.unexplored = self.unexplored.max(limit);
            }
        }
        self.options[start..].sort_unstable_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1)));
    }

    /// The different amounts of free room on the cards, falling, and how many there are.
    fn distinct_cards(&self) -> ([i32; MOST_CARDS], usize) {
        let (mut sizes, mut count) = ([0; MOST_CARDS], 0);
        for &free in self.room.cards.iter().filter(|&&free| free > 0) {
            if !sizes[..count].contains(&free) {
                sizes[count] = free;
                count += 1;
            }
        }
        sizes[..count].sort_unstable_by(|a, b| b.cmp(a));
        (sizes, count)
    }
}
