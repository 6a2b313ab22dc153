//! The search's working plan: which hosts are drained, where their pods sit, and which pods still
//! wait for a seat.
//!
//! Every seat is also taken in a real [`State`], which has the last word on what fits.

use std::cmp::Reverse;

use super::instance::Instance;
use super::room::{Room, Seat};
use crate::plan::{Drain, Move, Worth};
use crate::state::State;

/// The seats of a kind with no more pods than this are indexed. A commoner kind is soon found by
/// looking.
const RARE: usize = 16;

/// A plan in the making, whose latest changes can be committed or rolled back.
#[derive(Clone)]
pub struct Packing<'a> {
    pub instance: &'a Instance,
    state: State<'a>,
    rooms: Vec<Room>,
    seats: Vec<Vec<Seat>>,
    /// For each kind that is rare, the host of each of its seats.
    whereabouts: Vec<Vec<usize>>,
    drained: Vec<bool>,
    /// The kinds of the evicted pods that have no seat. The packing is a plan once there are none.
    pub waiting: Vec<usize>,
    value: u64,
    outages: usize,
    evictions: usize,
    undo_log: UndoLog,
}

/// What has changed since the last commit.
#[derive(Clone, Default)]
struct UndoLog {
    saved: Vec<bool>,
    /// Each changed host, with its range in `seats`.
    hosts: Vec<(usize, std::ops::Range<usize>)>,
    seats: Vec<Seat>,
    flips: Vec<usize>,
    waiting: Vec<usize>,
}

impl<'a> Packing<'a> {
    pub fn new(instance: &'a Instance, state: State<'a>) -> Self {
        let hosts = instance.hosts.len();
        Self {
            instance,
            state,
            rooms: instance.hosts.iter().map(|host| host.room).collect(),
            seats: vec![Vec::new(); hosts],
            whereabouts: vec![Vec::new(); instance.kinds.len()],
            drained: vec![false; hosts],
            waiting: Vec::new(),
            value: 0,
            outages: 0,
            evictions: 0,
            undo_log: UndoLog {
                saved: vec![false; hosts],
                ..UndoLog::default()
            },
        }
    }

    #[inline]
    pub fn room(&self, host: usize) -> &Room {
        &self.rooms[host]
    }

    #[inline]
    pub fn seats(&self, host: usize) -> &[Seat] {
        &self.seats[host]
    }

    #[inline]
    pub fn is_drained(&self, host: usize) -> bool {
        self.drained[host]
    }

    pub fn value(&self) -> u64 {
        self.value
    }

    pub fn worth(&self) -> Worth {
        (self.value, Reverse(self.outages), Reverse(self.evictions))
    }

    #[inline]
    pub fn rules_are_met(&self, kind: usize, host: usize) -> bool {
        self.state.rules_are_met(
            self.instance.kinds[kind].shape,
            self.instance.hosts[host].node,
        )
    }

    /// Seats a pod on the tightest cards, if it fits. The caller takes it off `waiting`.
    pub fn try_seat(&mut self, kind: usize, host: usize) -> bool {
        let (room, need) = (&self.rooms[host], &self.instance.needs_on(host)[kind]);
        if !room.fits(need) {
            return false;
        }
        let cards = room.tightest(need);
        self.try_seat_on(Seat { kind, cards }, host) || self.try_within_limits(kind, host)
    }

    /// Seats a pod on the cards that the real state chooses. A room knows only one measure of each
    /// card, so its own choice may lack compute or slots.
    fn try_within_limits(&mut self, kind: usize, host: usize) -> bool {
        let (shape, place) = (self.instance.kinds[kind].shape, &self.instance.hosts[host]);
        if self.state.limits(place.node).is_empty() {
            return false;
        }
        let cards = self.state.fit(shape, place.node).ok();
        let cards = cards.and_then(|cards| place.room_cards(cards));
        cards.is_some_and(|cards| self.try_seat_on(Seat { kind, cards }, host))
    }

    pub fn try_seat_on(&mut self, seat: Seat, host: usize) -> bool {
        let (shape, place) = (
            self.instance.kinds[seat.kind].shape,
            &self.instance.hosts[host],
        );
        let fits = self
            .state
            .fit_on(shape, place.node, place.node_cards(seat.cards))
            .is_ok();
        if fits {
            self.save(host);
            self.push(seat, host);
        }
        fits
    }

    /// Takes a pod off a host, and returns its kind. The host's last seat takes over the index.
    pub fn unseat(&mut self, host: usize, index: usize) -> usize {
        self.save(host);
        self.remove(host, index)
    }

    /// Takes every seated pod off a host, to wait for another seat.
    pub fn clear(&mut self, host: usize) {
        for index in (0..self.seats[host].len()).rev() {
            let kind = self.unseat(host, index);
            self.waiting.push(kind);
        }
    }

    /// Marks a host as drained. Its own pods, and the pods that were seated on it, then wait for
    /// seats.
    pub fn drain(&mut self, host: usize) {
        self.clear(host);
        self.waiting.extend(&self.instance.hosts[host].pods);
        self.undo_log.flips.push(host);
        self.flip(host);
    }

    /// Keeps a drained host after all, and returns the hosts that get room back because of that.
    pub fn keep(&mut self, host: usize, offset: usize) -> Vec<usize> {
        self.undo_log.flips.push(host);
        self.flip(host);
        let mut roomier = vec![host];
        for &kind in &self.instance.hosts[host].pods {
            if let Some(index) = self.waiting.iter().position(|&other| other == kind) {
                self.waiting.swap_remove(index);
                continue;
            }
            // Pods of a kind are interchangeable, so any of them can be the one that stays home.
            let reach = if self.is_rare(kind) {
                &self.whereabouts[kind]
            } else {
                self.instance.reach(kind)
            };
            let (before, after) = reach.split_at(offset % reach.len());
            let found = after.iter().chain(before).find_map(|&other| {
                Some((
                    other,
                    self.seats[other]
                        .iter()
                        .position(|seat| seat.kind == kind)?,
                ))
            });
            let (other, index) = found.expect("an evicted pod waits or has a seat");
            self.unseat(other, index);
            roomier.push(other);
        }
        roomier
    }

    /// Makes the changes so far final.
    pub fn commit(&mut self) {
        for (host, _) in self.undo_log.hosts.drain(..) {
            self.undo_log.saved[host] = false;
        }
        self.undo_log.seats.clear();
        self.undo_log.flips.clear();
        self.undo_log.waiting.clone_from(&self.waiting);
    }

    /// Takes back every change since the last commit.
    pub fn roll_back(&mut self) {
        let undo_log = std::mem::take(&mut self.undo_log);
        for (host, range) in &undo_log.hosts {
            for index in (0..self.seats[*host].len()).rev() {
                self.remove(*host, index);
            }
            for &seat in &undo_log.seats[range.clone()] {
                self.push(seat, *host);
            }
        }
        for &host in undo_log.flips.iter().rev() {
            self.flip(host);
        }
        self.waiting.clone_from(&undo_log.waiting);
        self.undo_log = undo_log;
        self.commit();
    }

    /// Returns the drains, giving each pod a seat of its kind. No pod may be waiting.
    pub fn drains(&self) -> Vec<Drain> {
        let (instance, problem) = (self.instance, self.state.problem());
        let mut places = vec![Vec::new(); instance.kinds.len()];
        for (host, seats) in instance.hosts.iter().zip(&self.seats) {
            for seat in seats {
                places[seat.kind].push((host.node, host.node_cards(seat.cards)));
            }
        }
        let drained = instance
            .hosts
            .iter()
            .zip(&self.drained)
            .filter(|(_, drained)| **drained);
        let drains = drained.map(|(host, _)| {
            let pods = problem.nodes[host.node].pods.iter().zip(&host.pods);
            let moves = pods.map(|(&pod, &kind)| {
                let (to, cards) = places[kind].pop().expect("every pod has a seat");
                Move { pod, to, cards }
            });
            Drain::new(host.node, moves.collect())
        });
        drains.collect()
    }

    fn save(&mut self, host: usize) {
        let undo_log = &mut self.undo_log;
        if !std::mem::replace(&mut undo_log.saved[host], true) {
            let start = undo_log.seats.len();
            undo_log.seats.extend(&self.seats[host]);
            undo_log.hosts.push((host, start..undo_log.seats.len()));
        }
    }

    fn push(&mut self, seat: Seat, host: usize) {
        let (shape, place) = (
            self.instance.kinds[seat.kind].shape,
            &self.instance.hosts[host],
        );
        self.state
            .place(shape, place.node, place.node_cards(seat.cards));
        self.rooms[host].take(&self.instance.needs_on(host)[seat.kind], seat.cards);
        self.seats[host].push(seat);
        if self.is_rare(seat.kind) {
            self.whereabouts[seat.kind].push(host);
        }
    }

    fn remove(&mut self, host: usize, index: usize) -> usize {
        let seat = self.seats[host].swap_remove(index);
        let (shape, place) = (
            self.instance.kinds[seat.kind].shape,
            &self.instance.hosts[host],
        );
        self.state
            .unplace(shape, place.node, place.node_cards(seat.cards));
        self.rooms[host].give(&self.instance.needs_on(host)[seat.kind], seat.cards);
        let hosts = &mut self.whereabouts[seat.kind];
        if let Some(index) = hosts.iter().position(|&other| other == host) {
            hosts.swap_remove(index);
        }
        seat.kind
    }

    fn is_rare(&self, kind: usize) -> bool {
        self.instance.kinds[kind].supply <= RARE
    }

    /// Drains a kept host, or keeps a drained host, in the real state and in the totals.
    fn flip(&mut self, index: usize) {
        let host = &self.instance.hosts[index];
        let pods = &self.state.problem().nodes[host.node].pods;
        self.drained[index] ^= true;
        if self.drained[index] {
            self.state.close(host.node);
            for &pod in pods {
                self.state.lift(pod);
            }
            self.value += host.value;
            self.outages += host.outages;
            self.evictions += pods.len();
        } else {
            self.state.reopen(host.node);
            for &pod in pods {
                self.state.restore(pod);
            }
            self.value -= host.value;
            self.outages -= host.outages;
            self.evictions -= pods.len();
        }
    }
}
