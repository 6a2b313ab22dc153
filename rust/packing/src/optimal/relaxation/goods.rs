//! Merges similar kinds of pod into goods, because the market is fast only with few prices.

use std::collections::BTreeMap;

use crate::optimal::instance::{Instance, Kind};
use crate::optimal::numeric::floor;
use crate::optimal::room::{FULL, Need};

const MOST_GOODS: usize = 200;
const MOST_ROUNDED_GOODS: usize = 64;
/// Ever coarser steps, as logarithms of the ratio between sizes that count as the same.
const COARSENESS: [f64; 8] = [0.02, 0.05, 0.1, 0.2, 0.35, 0.6, 1.0, 2.0];

pub struct Goods {
    /// The instance with goods for kinds.
    pub instance: Instance,
    /// The kinds in each good.
    pub members: Vec<Vec<usize>>,
    /// Whether whatever fits as kinds fits as goods, so that a bound on goods holds for kinds.
    pub faithful: bool,
}

impl Goods {
    /// Returns the kinds themselves if they are few enough, and otherwise goods that are each like
    /// their median pod.
    pub fn typical(instance: &Instance) -> Self {
        let needs = |kind: usize| instance.needs.iter().map(move |needs| needs[kind]);
        let exact = group(instance, |kind| {
            (needs(kind).collect::<Vec<_>>(), instance.kinds[kind].reach)
        });
        let faithful = exact.len() <= MOST_GOODS && !instance.truncated;
        // Where kinds may go is given up only if no rounding of sizes is enough.
        let coarser = ladder(instance, true).chain(ladder(instance, false));
        let mut members = exact;
        for next in coarser {
            if members.len() <= MOST_GOODS {
                break;
            }
            members = next;
        }
        let median = |kinds: &[usize], class: usize| instance.needs[class][median(instance, kinds)];
        Self {
            instance: merged(instance, &members, median),
            members,
            faithful,
        }
    }

    /// Returns fewer goods, each no larger than any of its members. They guide the search less
    /// well, but a bound on them is always a bound on the kinds.
    pub fn rounded_down(instance: &Instance) -> Option<Self> {
        let members = ladder(instance, true).find(|members| members.len() <= MOST_ROUNDED_GOODS)?;
        let least = |kinds: &[usize], class: usize| {
            let needs = kinds.iter().map(|&kind| instance.needs[class][kind]);
            needs.reduce(Need::least).unwrap_or_default()
        };
        (!instance.truncated).then(|| Self {
            instance: merged(instance, &members, least),
            members,
            faithful: true,
        })
    }

    /// Returns whether there are many goods with few pods each. The prices of such goods prove
    /// nothing, or settle too slowly to prove much.
    pub fn are_many_and_rare(&self) -> bool {
        let goods = self.members.len();
        !self.faithful || (goods > MOST_ROUNDED_GOODS && self.instance.pod_count() < 3 * goods)
    }
}

/// Ever coarser groupings of kinds by size.
fn ladder(instance: &Instance, by_reach: bool) -> impl Iterator<Item = Vec<Vec<usize>>> {
    COARSENESS.into_iter().map(move |step| {
        group(instance, |kind| {
            let rung = |size: f64| floor(libm::log1p(8.0 * size) / step);
            let Need { piece, count, .. } = instance.needs[0][kind];
            let reach = by_reach.then(|| instance.kinds[kind].reach);
            (instance.size(kind).map(rung), piece == FULL, count, reach)
        })
    })
}

/// The kind that has the median pod, by size.
fn median(instance: &Instance, kinds: &[usize]) -> usize {
    let sized = |&kind: &usize| {
        let size: f64 = instance.size(kind).iter().sum();
        std::iter::repeat_n((size, kind), instance.kinds[kind].supply)
    };
    let mut pods: Vec<(f64, usize)> = kinds.iter().flat_map(sized).collect();
    pods.sort_by(|a, b| a.0.total_cmp(&b.0));
    pods[pods.len() / 2].1
}

fn group<K: Ord>(instance: &Instance, key: impl Fn(usize) -> K) -> Vec<Vec<usize>> {
    let mut groups = BTreeMap::<K, Vec<usize>>::new();
    for kind in 0..instance.kinds.len() {
        groups.entry(key(kind)).or_default().push(kind);
    }
    groups.into_values().collect()
}

/// Returns the instance with each group of `members` merged into one good. `need` gives what such a
/// good takes on a class of hosts.
fn merged(
    instance: &Instance,
    members: &[Vec<usize>],
    need: impl Fn(&[usize], usize) -> Need,
) -> Instance {
    let mut goods = instance.clone();
    goods.kinds.clear();
    goods.needs.iter_mut().for_each(Vec::clear);
    let mut good_of = vec![0; instance.kinds.len()];
    for (good, kinds) in members.iter().enumerate() {
        let supply = kinds.iter().map(|&kind| instance.kinds[kind].supply).sum();
        goods.kinds.push(Kind {
            supply,
            ..instance.kinds[median(instance, kinds)]
        });
        for (class, needs) in goods.needs.iter_mut().enumerate() {
            needs.push(on_one_card(need(kinds, class)));
        }
        for &kind in kinds {
            good_of[kind] = good;
        }
    }
    for kind in goods.hosts.iter_mut().flat_map(|host| &mut host.pods) {
        *kind = good_of[*kind];
    }
    goods
}

/// Reduces a share of several cards to a share of one. The knapsack can take several cards only if
/// they are whole, and asking for less keeps its bound sound.
fn on_one_card(need: Need) -> Need {
    if need.piece == FULL {
        need
    } else {
        Need {
            count: need.count.min(1),
            ..need
        }
    }
}
