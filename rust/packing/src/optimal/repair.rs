//! Finds seats for the waiting pods, by letting them push out seated pods that are easier to place.
//!
//! In each exchange, one or two waiting pods take the place of up to three seated pods that weigh
//! less. A pod weighs its price, and grows heavier for as long as it finds no seat. So the hard
//! pods are placed first, and the easy pods are left to fill the gaps.

use std::sync::atomic::{AtomicBool, Ordering};

use super::instance::Instance;
use super::numeric::Random;
use super::packing::Packing;
use super::room::{Amounts, Need, Room, Seat};

/// How much heavier than the arrivals the pods that make way may be, typically.
const TOLERANCE: f32 = 0.005;
/// The share of its price that a pod gains with each failure.
const GAIN: f32 = 0.01;
/// The share of such gains that is forgotten after each round of steps.
const DECAY: f32 = 0.02;
const STEPS_A_ROUND: usize = 16;
/// The chance that two pods arrive together, so that small pods can replace a large one.
const PAIRING: f32 = 0.4;
const HOSTS_SAMPLED: usize = 48;
const MOST_EJECTED: u32 = 3;
/// How many of a host's seats one step considers.
const WINDOW: usize = 12;
/// A pod that has grown this many times heavier has a host cleared for it.
const DESPERATION: f32 = 3.0;

/// Makes exchanges on a working plan, and counts the work that they take.
pub struct Repairer<'a> {
    instance: &'a Instance,
    prices: &'a [f32],
    weights: Vec<f32>,
    interrupt: &'a AtomicBool,
    pub random: Random,
    /// Counts elementary steps, in place of a clock.
    pub work: usize,
}

/// The search for the lightest seats of one host that make room for the arrivals.
struct Ejection<'a> {
    needs: &'a [Need],
    weights: &'a [f32],
    arrivals: &'a [usize],
    wanted: Amounts,
    limit: f32,
    found: Option<u32>,
    work: usize,
}

impl Ejection<'_> {
    #[inline]
    fn cards_suffice(&self, room: &Room) -> bool {
        let first = &self.needs[self.arrivals[0]];
        room.has_cards(first)
            && self.arrivals.get(1).is_none_or(|&second| {
                let second = &self.needs[second];
                // With cards enough for both, it doesn't matter which the first takes.
                room.has_cards(&Need {
                    count: first.count + second.count,
                    ..*second
                }) || {
                    let mut room = *room;
                    room.take(first, room.tightest(first));
                    room.has_cards(second)
                }
            })
    }

    fn explore(&mut self, room: &mut Room, seats: &[Seat], from: usize, weight: f32, chosen: u32) {
        self.work += seats.len() - from;
        for (index, seat) in (from..seats.len()).zip(&seats[from..]) {
            let weight = weight + self.weights[seat.kind];
            if weight >= self.limit || self.arrivals.contains(&seat.kind) {
                continue;
            }
            let (need, chosen) = (&self.needs[seat.kind], chosen | 1 << index);
            room.give(need, seat.cards);
            // Most trials fail on the amounts, which are cheap enough to test in line.
            if self.wanted.within(&room.amounts) && self.cards_suffice(room) {
                (self.limit, self.found) = (weight, Some(chosen));
            } else if chosen.count_ones() < MOST_EJECTED {
                self.explore(room, seats, index + 1, weight, chosen);
            }
            room.take(need, seat.cards);
        }
    }
}

/// The seated pods that make way on one host. Bit `i` of `ejected` stands for the host's seat
/// `offset + i`.
#[derive(Clone, Copy)]
struct Exchange {
    host: usize,
    offset: usize,
    ejected: u32,
}

impl<'a> Repairer<'a> {
    pub fn new(
        instance: &'a Instance,
        prices: &'a [f32],
        seed: u64,
        interrupt: &'a AtomicBool,
    ) -> Self {
        Self {
            instance,
            prices,
            weights: prices.to_vec(),
            interrupt,
            random: Random::new(seed),
            work: 0,
        }
    }

    pub fn interrupted(&self) -> bool {
        self.interrupt.load(Ordering::Relaxed)
    }

    /// Returns the total price of the waiting pods, which tells how far the packing is from a plan.
    pub fn load(&self, packing: &Packing<'_>) -> f32 {
        packing.waiting.iter().map(|&kind| self.prices[kind]).sum()
    }

    /// Makes exchanges until no pod waits, the load has not fallen for `patience`, or the work
    /// reaches `deadline`.
    pub fn repair(&mut self, packing: &mut Packing<'_>, patience: usize, deadline: usize) {
        let (mut least, mut until) = (self.load(packing), self.work.saturating_add(patience));
        self.weights.copy_from_slice(self.prices);
        while self.work < until.min(deadline) && !self.interrupted() {
            for _ in 0..STEPS_A_ROUND {
                if packing.waiting.is_empty() {
                    return;
                }
                self.step(packing);
            }
            for (weight, price) in self.weights.iter_mut().zip(self.prices) {
                *weight += (price - *weight) * DECAY;
            }
            self.work += self.weights.len() / 16;
            let load = self.load(packing);
            if load < least - 0.01 {
                (least, until) = (load, self.work.saturating_add(patience));
            }
        }
    }

    /// Seats waiting pods on a host while any fits, the heaviest first.
    pub fn fill(&mut self, packing: &mut Packing<'_>, host: usize) {
        let needs = self.instance.needs_on(host);
        let mut refused = Vec::new();
        loop {
            self.work += 1 + packing.waiting.len() / 4;
            let (mut best, mut heaviest) = (None, f32::MIN);
            for (index, &kind) in packing.waiting.iter().enumerate() {
                if self.weights[kind] > heaviest
                    && packing.room(host).fits(&needs[kind])
                    && self.instance.allows(kind, host)
                    && !refused.contains(&kind)
                {
                    (best, heaviest) = (Some((index, kind)), self.weights[kind]);
                }
            }
            let Some((index, kind)) = best else { return };
            if packing.try_seat(kind, host) {
                packing.waiting.swap_remove(index);
            } else {
                refused.push(kind);
            }
        }
    }

    /// Tries one exchange for one or two waiting pods, and makes those pods heavier if there is
    /// none.
    fn step(&mut self, packing: &mut Packing<'_>) {
        let waiting = &packing.waiting;
        let first = self.random.below(waiting.len());
        let mut pair = [waiting[first]; 2];
        let mut arrivals = &pair[..1];
        if waiting.len() > 1 && self.random.chance(PAIRING) {
            pair[1] = waiting[(first + 1 + self.random.below(waiting.len() - 1)) % waiting.len()];
            if self.instance.needs[0][pair[0]].piece < self.instance.needs[0][pair[1]].piece {
                pair.swap(0, 1);
            }
            arrivals = &pair;
        }
        let exchange = self.best_exchange(packing, arrivals);
        if exchange.is_some_and(|exchange| self.carry_out(packing, exchange, arrivals)) {
            return;
        }
        for &kind in arrivals {
            self.weights[kind] += GAIN * self.prices[kind];
        }
        if let &[kind] = arrivals
            && self.weights[kind] > DESPERATION * self.prices[kind]
        {
            self.clear_a_host_for(packing, kind);
        }
    }

    /// Returns the exchange that pushes out the least weight, among a random sample of hosts.
    fn best_exchange(&mut self, packing: &Packing<'_>, arrivals: &[usize]) -> Option<Exchange> {
        let (instance, kind) = (self.instance, arrivals[0]);
        let amounts = arrivals
            .iter()
            .map(|&kind| &instance.needs[0][kind].amounts);
        let weight: f32 = arrivals.iter().map(|&kind| self.weights[kind]).sum();
        let mut ejection = Ejection {
            needs: &[],
            weights: &self.weights,
            arrivals,
            wanted: amounts.fold(Amounts::default(), |sum, next| sum.saturating_sum(next)),
            limit: weight + TOLERANCE * self.random.noise(),
            found: None,
            work: 4,
        };
        let (reach, mut best) = (instance.reach(kind), None);
        for _ in 0..=self.random.below(HOSTS_SAMPLED.min(reach.len())) {
            let host = reach[self.random.below(reach.len())];
            let empty = &instance.hosts[host].room;
            ejection.work += 1;
            ejection.needs = instance.needs_on(host);
            if packing.is_drained(host)
                || !ejection.wanted.within(&empty.amounts)
                || !empty.fits(&ejection.needs[kind])
                || !arrivals[1..]
                    .iter()
                    .all(|&second| instance.allows(second, host))
                || !arrivals
                    .iter()
                    .all(|&kind| packing.rules_are_met(kind, host))
            {
                continue;
            }
            ejection.work += 2;
            let (mut room, seats) = (*packing.room(host), packing.seats(host));
            if ejection.wanted.within(&room.amounts) && ejection.cards_suffice(&room) {
                best = Some(Exchange {
                    host,
                    offset: 0,
                    ejected: 0,
                });
                break;
            }
            let width = seats.len().min(WINDOW);
            let offset = if width < WINDOW {
                0
            } else {
                self.random.below(seats.len() - width + 1)
            };
            ejection.explore(&mut room, &seats[offset..][..width], 0, 0.0, 0);
            if let Some(ejected) = ejection.found.take() {
                best = Some(Exchange {
                    host,
                    offset,
                    ejected,
                });
            }
        }
        self.work += ejection.work;
        best
    }

    /// Makes an exchange, and returns whether all the arrivals got seats. The real state may refuse
    /// one.
    fn carry_out(
        &mut self,
        packing: &mut Packing<'_>,
        exchange: Exchange,
        arrivals: &[usize],
    ) -> bool {
        let Exchange {
            host,
            offset,
            ejected,
        } = exchange;
        self.work += 12;
        for bit in (0..WINDOW).rev().filter(|bit| ejected >> bit & 1 == 1) {
            let kind = packing.unseat(host, offset + bit);
            packing.waiting.push(kind);
        }
        let seated = arrivals
            .iter()
            .all(|&kind| seat_waiting(packing, kind, host));
        self.fill(packing, host);
        seated
    }

    /// Takes every seated pod off a random host, so that a pod which keeps failing can sit there.
    fn clear_a_host_for(&mut self, packing: &mut Packing<'_>, kind: usize) {
        let (instance, reach) = (self.instance, self.instance.reach(kind));
        for _ in 0..HOSTS_SAMPLED.min(reach.len()) {
            let host = reach[self.random.below(reach.len())];
            self.work += 1;
            if !packing.is_drained(host)
                && instance.hosts[host]
                    .room
                    .fits(&instance.needs_on(host)[kind])
            {
                self.work += 4 * packing.seats(host).len();
                packing.clear(host);
                seat_waiting(packing, kind, host);
                self.fill(packing, host);
                self.weights[kind] = self.prices[kind] * DESPERATION / 2.0;
                return;
            }
        }
    }
}

fn seat_waiting(packing: &mut Packing<'_>, kind: usize, host: usize) -> bool {
    let index = packing.waiting.iter().position(|&other| other == kind);
    let seated = index.filter(|_| packing.try_seat(kind, host));
    seated
        .map(|index| packing.waiting.swap_remove(index))
        .is_some()
}
