//! The state of the market: a price for each good, and the fillings that each host is known to
//! have.

use super::ceilings::{Ceilings, HIGHEST_RATE, is_tabulated};
use super::knapsack::{self, Filling};
use super::linear::{Rates, dot};
use super::master::{Master, Row};
use crate::optimal::instance::Instance;
use crate::optimal::numeric::{real_count, real_value};
use crate::solve::Control;

/// A filling that earns this much less than the host's best, for so many rounds, is forgotten.
const STALE_GAP: f64 = 0.02;
const STALE_ROUNDS: u32 = 8;
/// A host that earns this much more by a drain than by any filling needs no better filling.
const CLEAR_LEAD: f64 = 0.1;
const HIGHEST_PRICE: f64 = 1000.0;
/// The weights of GPU room, CPU and memory in a pod's overall size.
pub const TYPICAL_RATES: Rates = [0.6, 0.25, 0.15];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Open,
    Drained,
    Kept,
}

/// Prices, and each host's choices at those prices: to be drained, or to take one of its fillings.
#[derive(Clone)]
pub struct Market {
    /// The price of each good.
    pub prices: Vec<f64>,
    pub fates: Vec<Fate>,
    /// What each eviction takes off a drain's value.
    pub eviction_cost: f64,
    /// Each host's known fillings, with the number of rounds for which each has been stale.
    fillings: Vec<Vec<(Filling, u32)>>,
    values: Vec<f64>,
    /// The goods that each host's drain pays for, once for each pod.
    outlays: Vec<Vec<usize>>,
    caps: Vec<f64>,
}

impl Market {
    pub fn new(goods: &Instance, rates: &Rates, value_unit: f64) -> Self {
        let count = goods.kinds.len();
        let caps: Vec<f64> = (0..count).map(|good| highest_price(goods, good)).collect();
        let prices: Vec<f64> = (0..count)
            .map(|good| dot(&goods.size(good), rates).min(caps[good]))
            .collect();
        let outlays = goods.hosts.iter().map(|host| host.pods.clone());
        let fates = goods.hosts.iter().map(|host| {
            if host.value > 0 {
                Fate::Open
            } else {
                Fate::Kept
            }
        });
        Self {
            prices,
            fates: fates.collect(),
            eviction_cost: 0.0,
            fillings: vec![vec![(Filling::new(), 0)]; goods.hosts.len()],
            values: goods
                .hosts
                .iter()
                .map(|host| real_value(host.value) / value_unit)
                .collect(),
            outlays: outlays.collect(),
            caps,
        }
    }

    pub fn fillings(&self, host: usize) -> impl Iterator<Item = &Filling> {
        self.fillings[host].iter().map(|(filling, _)| filling)
    }

    /// Returns what a host earns if it is kept, with the best filling that is known for it.
    pub fn kept(&self, host: usize) -> f64 {
        self.fillings(host)
            .map(|filling| earnings(filling, &self.prices))
            .fold(0.0, f64::max)
    }

    /// Returns what a host earns if it is drained, after paying for its pods' seats.
    pub fn drained(&self, host: usize) -> f64 {
        self.values[host]
            - self.outlays[host]
                .iter()
                .map(|&row| self.prices[row])
                .sum::<f64>()
    }

    /// Looks for better fillings, with so much work a host. Returns the bound that the prices
    /// prove.
    pub fn explore(&mut self, goods: &Instance, work: usize, control: Control<'_>) -> f64 {
        let classes = 0..goods.needs.len();
        let ceilings: Vec<_> = classes
            .map(|class| Ceilings::new(goods, class, &self.prices))
            .collect();
        let mut bound = 0.0;
        for (index, host) in goods.hosts.iter().enumerate() {
            if control.interrupted() {
                return f64::MAX;
            }
            let (kept, drained) = (self.kept(index), self.drained(index));
            self.fillings[index].retain_mut(|(filling, rounds)| {
                let stale = earnings(filling, &self.prices) < kept - STALE_GAP;
                *rounds = if stale { *rounds + 1 } else { 0 };
                *rounds < STALE_ROUNDS
            });
            let floor = kept.max(drained - CLEAR_LEAD);
            let outcome = knapsack::solve(
                goods,
                index,
                &self.prices,
                &ceilings[host.class],
                floor,
                work,
            );
            bound += outcome.limit.max(drained);
            let best = outcome.fillings.into_iter().rev().take(2);
            self.fillings[index].extend(best.map(|filling| (filling, 0)));
        }
        bound
    }

    /// Moves the prices towards balance. Returns the fraction of each open host that is drained.
    pub fn balance(
        &mut self,
        goods: &Instance,
        softness: f64,
        caution: f64,
        steps: usize,
    ) -> Vec<f64> {
        let mut master = Master::new(self.rows(goods, caution), softness);
        let mut drains = vec![None; goods.hosts.len()];
        for (index, host) in goods.hosts.iter().enumerate() {
            let outlays = self.outlays[index].iter().copied();
            match self.fates[index] {
                Fate::Drained => {
                    outlays.for_each(|row| master.rows[row].slope -= 1.0);
                    continue;
                }
                Fate::Open => {
                    let value = self.values[index] - self.eviction_cost * host.burden();
                    drains[index] = Some(master.add_choice(value, -1.0, outlays));
                }
                Fate::Kept => {}
            }
            for filling in self.fillings(index) {
                master.add_choice(0.0, 1.0, filling.iter().map(|seat| seat.kind));
            }
            master.end_host();
        }
        let weights = master.descend(&mut self.prices, steps);
        drains
            .into_iter()
            .map(|choice| choice.map_or(0.0, |choice| weights[choice]))
            .collect()
    }

    fn rows(&self, goods: &Instance, caution: f64) -> Vec<Row> {
        let stiffness = caution * real_count(goods.hosts.len()) / 500.0;
        let of_goods = goods.kinds.iter().enumerate().map(|(good, kind)| {
            let scale = 0.1 + dot(&goods.size(good), &TYPICAL_RATES);
            let stiffness = stiffness * real_count(kind.supply).sqrt().sqrt() / scale;
            Row {
                scale,
                stiffness,
                cap: self.caps[good],
                slope: 0.0,
            }
        });
        of_goods.collect()
    }
}

fn earnings(filling: &Filling, prices: &[f64]) -> f64 {
    filling.iter().map(|seat| prices[seat.kind]).sum()
}

fn highest_price(goods: &Instance, good: usize) -> f64 {
    if goods.needs.iter().all(|needs| is_tabulated(&needs[good])) {
        return HIGHEST_PRICE;
    }
    let [_, cpu, memory] = goods.size(good);
    HIGHEST_RATE * (cpu + memory)
}
