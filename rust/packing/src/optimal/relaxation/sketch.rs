//! Rounds the relaxation: a set of hosts to drain, and a filling for each of the others.

use super::goods::Goods;
use super::knapsack::Filling;
use super::market::{Fate, Market};
use crate::optimal::packing::Packing;
use crate::optimal::room::Seat;
use crate::solve::Control;

const SOFTNESS: f64 = 0.01;
const CAUTION: f64 = 1.0;
/// A fraction this far from a half is as good as decided.
const DECIDED: f64 = 0.49;

/// A rough plan from the market. Its fillings may want more pods of a kind than there are, or
/// fewer.
pub struct Sketch<'a> {
    goods: &'a Goods,
    market: Market,
}

impl<'a> Sketch<'a> {
    /// Decides which hosts to drain, the clearest cases first. The prices are balanced again after
    /// each batch, to make up for its rounding.
    pub(super) fn new(
        goods: &'a Goods,
        mut market: Market,
        ceiling: u64,
        control: Control<'_>,
    ) -> Self {
        let instance = &goods.instance;
        let mut open = instance.candidates.clone();
        let (mut room, mut steps) = (ceiling, 10);
        while !open.is_empty() && !control.interrupted() {
            let fractions = market.balance(instance, SOFTNESS, CAUTION, steps);
            let clarity = |host: usize| (fractions[host] - 0.5).abs();
            open.sort_by(|&a, &b| clarity(b).total_cmp(&clarity(a)));
            let decided = open.partition_point(|&host| clarity(host) > DECIDED);
            for index in open.drain(..decided.max(open.len().div_ceil(4))) {
                let host = &instance.hosts[index];
                market.fates[index] = Fate::Kept;
                if fractions[index] > 0.5 && host.value <= room {
                    market.fates[index] = Fate::Drained;
                    room -= host.value;
                }
            }
            steps = 4;
        }
        Self { goods, market }
    }

    /// Carries the sketch out on an empty packing. Pods for which it has no seat are left waiting.
    pub fn lay_out(&self, packing: &mut Packing<'_>) {
        let with_fate = |fate| {
            (0..self.market.fates.len()).filter(move |&host| self.market.fates[host] == fate)
        };
        for host in with_fate(Fate::Drained) {
            packing.drain(host);
        }
        let mut counts = vec![0; packing.instance.kinds.len()];
        for kind in packing.waiting.drain(..) {
            counts[kind] += 1;
        }
        let pods = |kinds: &Vec<usize>| {
            kinds
                .iter()
                .flat_map(|&kind| std::iter::repeat_n(kind, counts[kind]))
                .collect()
        };
        let mut waiting: Vec<Vec<usize>> = self.goods.members.iter().map(pods).collect();
        for host in with_fate(Fate::Kept) {
            let scored = self
                .market
                .fillings(host)
                .map(|filling| (self.attainable(filling, &waiting), filling));
            let Some((_, filling)) = scored.max_by(|a, b| a.0.total_cmp(&b.0)) else {
                continue;
            };
            for &Seat { kind: good, cards } in filling {
                let seats = |&kind: &usize| packing.try_seat_on(Seat { kind, cards }, host);
                if let Some(index) = waiting[good].iter().take(32).position(seats) {
                    waiting[good].swap_remove(index);
                }
            }
        }
        packing.waiting.extend(waiting.into_iter().flatten());
    }

    /// What a filling earns with the pods that are still to be had.
    fn attainable(&self, filling: &Filling, waiting: &[Vec<usize>]) -> f64 {
        let available = filling.iter().enumerate().filter(|&(index, seat)| {
            let earlier = filling[..index]
                .iter()
                .filter(|other| other.kind == seat.kind);
            earlier.count() < waiting[seat.kind].len()
        });
        available
            .map(|(_, seat)| self.market.prices[seat.kind])
            .sum()
    }
}
