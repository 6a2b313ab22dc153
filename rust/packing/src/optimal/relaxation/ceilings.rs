//! Fast upper limits on what a room can earn at given prices.
//!
//! Charge each pod a rent for its CPU and memory. A room then earns at most the rent of all its
//! CPU and memory, plus the best that each card can earn on its own after rent, which is a small
//! table. Every rent gives a limit; sixteen are carried side by side, and the lowest counts.

use std::array::from_fn;

use crate::optimal::instance::Instance;
use crate::optimal::numeric::{real, single};
use crate::optimal::room::{FULL, Need, Room};

const RENTS: usize = 16;
/// A card is tabulated in this many steps. Pieces are rounded down, which keeps the limits sound.
const STEPS: usize = 100;
/// The part of a rent that falls on CPU rather than on memory.
const CPU_PARTS: [f64; 6] = [1.0, 0.9, 0.75, 0.5, 0.25, 0.0];
/// Rents to try, between the lowest that is sound and the one that takes all of every price.
const LEVELS: [f64; 8] = [0.0, 0.01, 0.025, 0.05, 0.1, 0.2, 0.4, 1.0];
/// No pod without a tabulated piece may cost more than this for each unit of its size.
pub const HIGHEST_RATE: f64 = 16.0;
const HOSTS_SAMPLED: usize = 64;

/// One limit for each rent.
pub type Limits = [f32; RENTS];

#[inline]
pub fn lowest(limits: &Limits) -> f32 {
    let min = |a: f32, b: f32| if a < b { a } else { b };
    let four: [f32; 4] = from_fn(|i| {
        min(
            min(limits[i], limits[i + 4]),
            min(limits[i + 8], limits[i + 12]),
        )
    });
    min(min(four[0], four[2]), min(four[1], four[3]))
}

#[inline]
fn step(room: i32) -> usize {
    (room / (FULL / 100)).unsigned_abs() as usize
}

/// Whether a card's table accounts for the need. If not, its rent must cover its price.
pub fn is_tabulated(need: &Need) -> bool {
    step(need.piece) > 0
}

/// The tables from which the limits of any room are read, for one class of hosts at fixed prices.
pub struct Ceilings {
    rents: [Limits; 2],
    /// The most that one card can earn after rent, indexed by its steps of free room.
    cards: Vec<Limits>,
    /// Each good's price after rent.
    profits: Vec<Limits>,
}

impl Ceilings {
    /// Builds the tables for one class of hosts, with the rents that suit a sample of hosts best.
    pub fn new(instance: &Instance, class: usize, prices: &[f64]) -> Self {
        let needs = &instance.needs[class];
        let grid: Vec<_> = CPU_PARTS
            .iter()
            .flat_map(|&part| rents(instance, needs, prices, part))
            .collect();
        let hosts = instance
            .hosts
            .iter()
            .step_by(instance.hosts.len().div_ceil(HOSTS_SAMPLED));
        let mut trials: Vec<([f64; 2], Vec<f32>)> = Vec::new();
        for rents in grid.chunks(RENTS) {
            let ceilings = Self::with_rents(instance, needs, prices, rents);
            let limits: Vec<Limits> = hosts.clone().map(|host| ceilings.of(&host.room)).collect();
            let column = |lane: usize| limits.iter().map(|limits| limits[lane]).collect();
            trials.extend(
                rents
                    .iter()
                    .enumerate()
                    .map(|(lane, &rent)| (rent, column(lane))),
            );
        }
        // The highest rents seldom suit an empty room, but they do once it has nearly filled up.
        let mut chosen = vec![grid[LEVELS.len() - 1], grid[grid.len() - 1]];
        let mut least = vec![f32::MAX; trials[0].1.len()];
        while chosen.len() < RENTS && !trials.is_empty() {
            let total = |limits: &[f32]| {
                limits
                    .iter()
                    .zip(&least)
                    .map(|(a, b)| a.min(*b))
                    .sum::<f32>()
            };
            let totals = trials.iter().map(|(_, limits)| total(limits)).enumerate();
            let best = totals
                .min_by(|a, b| a.1.total_cmp(&b.1))
                .map_or(0, |(index, _)| index);
            let (rent, limits) = trials.remove(best);
            chosen.push(rent);
            for (least, limit) in least.iter_mut().zip(limits) {
                *least = least.min(limit);
            }
        }
        Self::with_rents(instance, needs, prices, &chosen)
    }

    fn with_rents(instance: &Instance, needs: &[Need], prices: &[f64], rents: &[[f64; 2]]) -> Self {
        let rents: [Limits; 2] = [0, 1]
            .map(|i| from_fn(|lane| single(rents[lane % rents.len()][i] / instance.units[i])));
        let mut ceilings = Self {
            rents,
            cards: vec![[0.0; RENTS]; STEPS + 1],
            profits: Vec::new(),
        };
        let mut best_by_step = vec![None::<Limits>; STEPS + 1];
        for (need, &price) in needs.iter().zip(prices) {
            let rent = ceilings.rent(need.amounts.0);
            let profit: Limits = from_fn(|lane| single(price) - rent[lane]);
            ceilings.profits.push(profit);
            if is_tabulated(need) && need.piece <= FULL {
                let best = best_by_step[step(need.piece)].get_or_insert([0.0; RENTS]);
                *best = from_fn(|lane| best[lane].max(profit[lane] / single(need.count.into())));
            }
        }
        for (size, best) in best_by_step.iter().enumerate() {
            let Some(best) = best else { continue };
            for room in size..=STEPS {
                let (without, rest) = (ceilings.cards[room], ceilings.cards[room - size]);
                ceilings.cards[room] = from_fn(|lane| without[lane].max(rest[lane] + best[lane]));
            }
        }
        ceilings
    }

    fn rent(&self, amounts: [i64; 4]) -> Limits {
        let (cpu, memory) = (single(real(amounts[0])), single(real(amounts[1])));
        from_fn(|lane| self.rents[0][lane] * cpu + self.rents[1][lane] * memory)
    }

    pub fn of(&self, room: &Room) -> Limits {
        let cards = room.cards.iter().map(|&free| &self.cards[step(free)]);
        cards.fold(self.rent(room.amounts.0), |sum, card| {
            from_fn(|lane| sum[lane] + card[lane])
        })
    }

    /// The limits, earnings so far included, once a good is put on cards with `free` room.
    #[inline]
    pub fn after(&self, limits: &Limits, good: usize, need: &Need, free: i32) -> Limits {
        let (before, after) = (
            &self.cards[step(free)],
            &self.cards[step(free - need.piece)],
        );
        let (profit, count) = (&self.profits[good], single(need.count.into()));
        from_fn(|lane| limits[lane] + profit[lane] + count * (after[lane] - before[lane]))
    }
}

/// Returns sound rents of which `cpu_part` falls on CPU, or no rents if they would be too high to
/// compute with.
fn rents(instance: &Instance, needs: &[Need], prices: &[f64], cpu_part: f64) -> Vec<[f64; 2]> {
    let (mut low, mut high) = (0.0_f64, 0.0_f64);
    for (need, &price) in needs.iter().zip(prices).filter(|(_, price)| **price > 0.0) {
        let [cpu, memory] = instance.in_units(&need.amounts);
        let rate = price / (cpu_part * cpu + (1.0 - cpu_part) * memory);
        high = high.max(rate);
        if !is_tabulated(need) {
            low = low.max(rate);
        }
    }
    // An even split never needs more than twice the highest rate, so some rents always remain.
    if low > 3.0 * HIGHEST_RATE {
        return Vec::new();
    }
    let rates = LEVELS.map(|level| low + level * (high - low).min(4.0));
    rates
        .map(|rate| [rate * cpu_part, rate * (1.0 - cpu_part)])
        .into()
}
