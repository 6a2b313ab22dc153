//! Chooses the hosts to drain. It starts from the relaxation's choice, then tries to free more, and
//! then to evict less. A new choice stands if [`super::repair`] can seat every pod again.
//!
//! A host's margin is how much more it is worth drained than kept, at the relaxation's prices.

use super::instance::{Host, Instance};
use super::numeric::single;
use super::packing::Packing;
use super::relaxation::{Guide, Sketch};
use super::repair::Repairer;
use crate::solve::Control;

/// The fruitless work after which a trial is given up: a base, and more for each host.
const PATIENCE: usize = 1000;
const PATIENCE_PER_HOST: usize = 20;
/// How far the choice of hosts strays from the order of their margins, in GPUs.
const STRAYING: f32 = 0.05;
/// How much more load a trial may leave waiting and still be built on, typically.
const SETBACK: f32 = 0.03;
/// What an eviction counts against a host's margin while growing, and at most while trimming.
const GROWING_EVICTION_COST: f32 = 0.01;
const TRIMMING_EVICTION_COST: f32 = 0.3;
const CANDIDATES_SAMPLED: usize = 512;
/// A small pool has few sets to try: stop after this many failures for each pair of candidates.
const FAILURES_PER_PAIR: usize = 4;

/// One lane of the search, with its own random numbers and its own working plan.
pub struct Search<'a> {
    instance: &'a Instance,
    guide: &'a Guide,
    repairer: Repairer<'a>,
    pub packing: Packing<'a>,
    patience: usize,
    most_failures: usize,
}

impl<'a> Search<'a> {
    pub fn new(packing: Packing<'a>, guide: &'a Guide, seed: u64, control: Control<'a>) -> Self {
        let instance = packing.instance;
        Self {
            instance,
            guide,
            repairer: Repairer::new(instance, &guide.weights, seed, control.interrupt),
            packing,
            patience: PATIENCE + PATIENCE_PER_HOST * instance.hosts.len().min(1000),
            most_failures: FAILURES_PER_PAIR * (instance.candidates.len() + 2).pow(2),
        }
    }

    /// Lays a sketch out as far as it fits, and then keeps drained hosts until every pod has a
    /// seat.
    pub fn start(&mut self, sketch: &Sketch, work: usize) {
        sketch.lay_out(&mut self.packing);
        for host in 0..self.instance.hosts.len() {
            if !self.packing.is_drained(host) {
                self.repairer.fill(&mut self.packing, host);
            }
        }
        let deadline = self.deadline(work);
        loop {
            let share = deadline.saturating_sub(self.repairer.work) / 2;
            let until = self.deadline(share.max(self.patience));
            self.repairer
                .repair(&mut self.packing, self.patience.max(share / 4), until);
            let Some(&stuck) = self.packing.waiting.first() else {
                break;
            };
            let owns = |&host: &usize| {
                self.packing.is_drained(host) && self.instance.hosts[host].pods.contains(&stuck)
            };
            let owners = self.instance.candidates.iter().copied().filter(owns);
            let margins = &self.guide.margins;
            let cheapest = owners.min_by(|&a, &b| margins[a].total_cmp(&margins[b]));
            self.keep(cheapest.expect("a waiting pod comes from a drained host"));
        }
        self.packing.commit();
    }

    /// Tries sets of hosts that free more than the best plan, in search of a set whose pods all
    /// find seats.
    pub fn grow(&mut self, work: usize) {
        let deadline = self.deadline(work);
        let mut best = self.packing.clone();
        let (mut load, mut failures) = (f32::MAX, 0);
        while best.value() < self.guide.ceiling && self.goes_on(deadline, failures) {
            failures += 1;
            let feasible = self.packing.waiting.is_empty();
            if feasible || self.repairer.random.chance(0.1) {
                self.reach(GROWING_EVICTION_COST, best.value() + 1, &[]);
            } else {
                self.shake(GROWING_EVICTION_COST, best.value() + 1);
            }
            if feasible && self.packing.value() <= best.value() {
                // Every host is drained, or none could be picked, so only an exchange can lead on.
                self.shake(GROWING_EVICTION_COST, best.value() + 1);
            }
            let gains = self.packing.value() > best.value();
            if !(gains || (feasible && self.packing.value() == best.value())) {
                self.packing.roll_back();
                continue;
            }
            self.repairer
                .repair(&mut self.packing, self.patience, deadline);
            let left = self.repairer.load(&self.packing);
            let tolerated = if gains {
                load + SETBACK * self.repairer.random.noise()
            } else {
                0.0
            };
            if left > tolerated {
                self.packing.roll_back();
                continue;
            }
            self.packing.commit();
            load = if self.packing.waiting.is_empty() {
                f32::MAX
            } else {
                left
            };
            if gains && self.packing.waiting.is_empty() {
                (best, failures) = (self.packing.clone(), 0);
            }
        }
        self.packing = best;
    }

    /// Exchanges drained hosts for others that free as much and disrupt no more.
    pub fn trim(&mut self, work: usize) {
        let deadline = self.deadline(work);
        let mut failures = 0;
        while self.goes_on(deadline, failures) {
            let before = self.packing.worth();
            let eviction_cost = TRIMMING_EVICTION_COST * self.repairer.random.unit();
            self.shake(eviction_cost, before.0);
            let after = self.packing.worth();
            // Trials that aim to free more seldom succeed here, and equal ones only add variety.
            let promising = after > before && after.0 == before.0;
            let tried = promising || (after >= before && self.repairer.random.chance(0.2));
            if tried {
                self.repairer
                    .repair(&mut self.packing, 2 * self.patience, deadline);
            }
            failures += 1;
            if tried && self.packing.waiting.is_empty() {
                self.packing.commit();
                if after != before {
                    failures = 0;
                }
            } else {
                self.packing.roll_back();
            }
        }
    }

    fn deadline(&self, work: usize) -> usize {
        self.repairer.work.saturating_add(work)
    }

    fn goes_on(&self, deadline: usize, failures: usize) -> bool {
        self.repairer.work < deadline
            && failures < self.most_failures
            && !self.repairer.interrupted()
    }

    /// Keeps one drained host, or now and then several, and drains other hosts to reach the target
    /// again.
    fn shake(&mut self, eviction_cost: f32, target: u64) {
        let (mut kept, mut roomier) = (Vec::new(), Vec::new());
        while let Some(host) = self.pick(true, eviction_cost, |_, _| true) {
            roomier.extend(self.release(host));
            kept.push(host);
            if !self.repairer.random.chance(0.2) {
                break;
            }
        }
        self.reach(eviction_cost, target, &kept);
        self.fill(&roomier);
    }

    /// Drains hosts until their value meets the target, and then keeps the hosts that are not
    /// needed for it.
    fn reach(&mut self, eviction_cost: f32, target: u64, spared: &[usize]) {
        let mut added = Vec::new();
        while self.packing.value() < target {
            let missing = target - self.packing.value();
            let modest = self.repairer.random.chance(0.5);
            let any = |index, _: &Host| !spared.contains(&index);
            let small = |index, host: &Host| any(index, host) && host.value <= missing;
            let host = modest
                .then(|| self.pick(false, eviction_cost, small))
                .flatten();
            let Some(host) = host.or_else(|| self.pick(false, eviction_cost, any)) else {
                return;
            };
            self.packing.drain(host);
            added.push(host);
        }
        while self.packing.value() - target >= self.guide.least_value {
            let spare = self.packing.value() - target;
            let needless = |index, host: &Host| host.value <= spare && !added.contains(&index);
            let Some(host) = self.pick(true, eviction_cost, needless) else {
                return;
            };
            self.keep(host);
        }
    }

    fn keep(&mut self, host: usize) {
        let roomier = self.release(host);
        self.fill(&roomier);
    }

    fn release(&mut self, host: usize) -> Vec<usize> {
        let hosts = self.instance.hosts.len();
        self.repairer.work += 50 + hosts / 4;
        self.packing.keep(host, self.repairer.random.below(hosts))
    }

    fn fill(&mut self, hosts: &[usize]) {
        for &host in hosts {
            if !self.packing.is_drained(host) {
                self.repairer.fill(&mut self.packing, host);
            }
        }
    }

    /// Returns a drained host that is about the least worth draining, or a kept host that is about
    /// the most.
    fn pick(
        &mut self,
        drained: bool,
        eviction_cost: f32,
        suits: impl Fn(usize, &Host) -> bool,
    ) -> Option<usize> {
        let (candidates, random) = (&self.instance.candidates, &mut self.repairer.random);
        let sampled = candidates.len() > CANDIDATES_SAMPLED;
        let straying = STRAYING * (0.5 + random.noise()) + eviction_cost / 2.0;
        let (mut best, mut highest) = (None, f32::MIN);
        for turn in 0..candidates.len().min(CANDIDATES_SAMPLED) {
            let index = candidates[if sampled {
                random.below(candidates.len())
            } else {
                turn
            }];
            let host = &self.instance.hosts[index];
            if self.packing.is_drained(index) != drained || !suits(index, host) {
                continue;
            }
            let margin = self.guide.margins[index] - eviction_cost * single(host.burden());
            let score = if drained { -margin } else { margin } + straying * random.noise().min(6.0);
            if score > highest {
                (best, highest) = (Some(index), score);
            }
        }
        self.repairer.work += 1 + candidates.len().min(CANDIDATES_SAMPLED) / 2;
        best
    }
}
