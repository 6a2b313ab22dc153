//! Relaxes the problem into a market, in which hosts pay each other to take their pods.
//!
//! Put any price on each kind of pod. A drained host earns its value less the prices of its pods,
//! and a kept host earns the prices of the pods that it takes. In a sound plan the payments cancel,
//! so the plan's value is at most the sum of what each host could earn at best on its own. That is
//! true for all prices, so any prices prove a bound. The lowest such bound is that of the
//! configuration LP, which column generation approaches: [`knapsack`] finds better sets of pods for
//! each host, called fillings, and [`master`] finds better prices.

mod ceilings;
mod goods;
mod knapsack;
mod linear;
mod market;
mod master;
mod sketch;

use self::goods::Goods;
use self::market::{Market, TYPICAL_RATES};
pub use self::sketch::Sketch;
use super::Rigour;
use super::instance::Instance;
use super::numeric::{floor, real_count, single};
use crate::solve::{Control, in_parallel};

/// Rounds times hosts: a small pool can afford more rounds.
const HOST_ROUNDS: usize = 6000;
const FEWEST_ROUNDS: usize = 18;
const MOST_ROUNDS: usize = 40;
/// Over the rounds, hosts choose ever more sharply and prices move ever more freely.
const FIRST_SOFTNESS: f64 = 0.03;
const LAST_SOFTNESS: f64 = 0.005;
const FIRST_CAUTION: f64 = 60.0;
const LAST_CAUTION: f64 = 1.0;
const NEWTON_STEPS: usize = 6;
/// A knapsack's work in each round, and in the last, which is only for the bound.
const ROUND_WORK: usize = 400;
const PROOF_WORK: usize = 5000;
/// The part of a pod's weight that comes from its size, so that no pod weighs nothing.
const SIZE_WEIGHT: f64 = 0.08;

/// What the search learns from the relaxation. Prices are in units of one GPU's mean value.
pub struct Guide {
    /// How hard each kind is to seat.
    pub weights: Vec<f32>,
    /// How much more each host earns drained than kept.
    pub margins: Vec<f32>,
    /// No plan frees more value.
    pub ceiling: u64,
    /// The value of the cheapest candidate.
    pub least_value: u64,
}

/// The market of an instance, with the prices that it has settled on.
pub struct Relaxation<'a> {
    instance: &'a Instance,
    goods: Goods,
    market: Market,
    /// In the candidates' own units of value.
    bound: f64,
}

impl<'a> Relaxation<'a> {
    /// Finds prices for the instance, which must have a candidate.
    pub fn solve(instance: &'a Instance, rigour: Rigour, control: Control<'_>) -> Self {
        let unit = instance.value_unit();
        let (rates, mut bound) = linear::cheapest(instance, unit);
        let trade = |goods: &Goods| {
            let mut market = Market::new(&goods.instance, &rates, unit);
            let proven = trade(&mut market, goods, rigour, control);
            (market, if goods.faithful { proven } else { f64::MAX })
        };
        let mut ways = vec![Goods::typical(instance)];
        if rigour == Rigour::Thorough && ways[0].are_many_and_rare() {
            ways.extend(Goods::rounded_down(instance));
        }
        let mut markets = in_parallel(&ways, control.threads, trade);
        for (_, proven) in &markets {
            bound = bound.min(*proven);
        }
        Self {
            instance,
            goods: ways.swap_remove(0),
            market: markets.swap_remove(0).0,
            bound: unit * bound,
        }
    }

    /// Returns the bound, rounded down to a sum that the candidates' values can make.
    pub fn ceiling(&self) -> u64 {
        let step = self.values().fold(0, greatest_common_divisor);
        (floor(self.bound * (1.0 + 1e-9) + 1e-6) / step * step).min(self.values().sum())
    }

    /// Returns what the prices say about each kind of pod and each host.
    pub fn guide(&self) -> Guide {
        let mut weights = vec![0.0; self.instance.kinds.len()];
        for (good, kinds) in self.goods.members.iter().enumerate() {
            let size = |instance: &Instance, kind| {
                0.02 + linear::dot(&instance.size(kind), &TYPICAL_RATES)
            };
            for &kind in kinds {
                let size_here = size(self.instance, kind);
                let ratio = size_here / size(&self.goods.instance, good);
                weights[kind] = single(self.market.prices[good] * ratio + SIZE_WEIGHT * size_here);
            }
        }
        let margin = |host| single(self.market.drained(host) - self.market.kept(host));
        Guide {
            weights,
            margins: (0..self.instance.hosts.len()).map(margin).collect(),
            ceiling: self.ceiling(),
            least_value: self.values().min().unwrap_or(1),
        }
    }

    /// Returns a rough plan, in which each eviction takes `eviction_cost` off a drain's value.
    pub fn sketch(&self, eviction_cost: f64, control: Control<'_>) -> Sketch<'_> {
        let mut market = self.market.clone();
        market.eviction_cost = eviction_cost;
        Sketch::new(&self.goods, market, self.ceiling(), control)
    }

    fn values(&self) -> impl Iterator<Item = u64> {
        self.instance
            .candidates
            .iter()
            .map(|&host| self.instance.hosts[host].value)
    }
}

/// Alternates between better prices and better fillings. Returns the lowest bound seen.
fn trade(market: &mut Market, goods: &Goods, rigour: Rigour, control: Control<'_>) -> f64 {
    let instance = &goods.instance;
    let mut bound = market.explore(instance, ROUND_WORK, control);
    if rigour == Rigour::Quick {
        return bound;
    }
    let rounds = (HOST_ROUNDS / instance.hosts.len()).clamp(FEWEST_ROUNDS, MOST_ROUNDS);
    for round in (1..=rounds).take_while(|_| !control.interrupted()) {
        let progress = real_count(round - 1) / real_count(rounds - 1);
        let now = |[first, last]: [f64; 2]| first * libm::pow(last / first, progress);
        let softness = now([FIRST_SOFTNESS, LAST_SOFTNESS]);
        market.balance(
            instance,
            softness,
            now([FIRST_CAUTION, LAST_CAUTION]),
            NEWTON_STEPS,
        );
        let proving = round == rounds && goods.faithful;
        let work = if proving { PROOF_WORK } else { ROUND_WORK };
        bound = bound.min(market.explore(instance, work, control));
    }
    bound
}

fn greatest_common_divisor(a: u64, b: u64) -> u64 {
    if b == 0 {
        a
    } else {
        greatest_common_divisor(b, a % b)
    }
}
