//! `Replay`: the schedulers on a scene. See `fleetpack.rules.landing.scene` for what it is given.

use fleetpack_packing::landing::scene::{self, Load, Manner, Scheduler, Spreading};
use fleetpack_packing::landing::{self, Harm, Objection, Progress};
use fleetpack_packing::node_set::Cards;
use fleetpack_packing::problem::{Node, Problem};
use fleetpack_packing::rules::{Counter, Topology};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::solve::describe;

type Amounts = (i64, i64, i64, i64, i64);
/// Pod, node, cards, and whether it is steered, surged and sampled.
type Landing = (usize, Option<usize>, u64, bool, bool, bool);
type Misfit = (&'static str, usize);
/// Pod, the node where it may land, whether it would wait there, and what keeps it off the others.
type Refusal = (usize, Option<usize>, bool, Vec<(Misfit, usize)>);

/// One node, converted once and kept for as long as it doesn't change.
#[pyclass(module = "fleetpack._core", frozen)]
struct Host(Node, scene::Host);

#[pymethods]
impl Host {
    #[new]
    fn new(
        node: crate::problem::Node,
        size: Amounts,
        load: Amounts,
        sharers: i64,
        card: (i64, i64),
    ) -> Self {
        let host = scene::Host {
            size: to_load(size),
            load: to_load(load),
            sharers,
            card_compute: card.0,
            card_slots: card.1,
        };
        Self(node.into(), host)
    }
}

#[derive(FromPyObject)]
struct Scene {
    problem: crate::problem::Problem,
    hosts: Vec<Py<Host>>,
    replay_pods: Vec<ReplayPod>,
    profiles: Vec<Profile>,
    peer_groups: Vec<crate::problem::Counter>,
    topologies: Vec<Topology>,
    terminating: Vec<(usize, usize, u64)>,
}

#[derive(FromPyObject)]
struct ReplayPod {
    shape: usize,
    profile: usize,
    home: Option<(usize, u64)>,
    manner: String,
    welcome: usize,
    alternatives: usize,
    target: Option<usize>,
    steer: bool,
}

#[derive(FromPyObject)]
struct Profile {
    scheduler: (String, bool, bool),
    load: Amounts,
    strays: usize,
    soft_taints: Vec<usize>,
    preferred: Vec<(usize, i64)>,
    pulls: Vec<(usize, i64)>,
    spreads: Vec<(usize, i64, bool)>,
    spread_over: usize,
    marks: Vec<usize>,
}

#[pyclass(module = "fleetpack._core")]
struct Replay {
    scene: scene::Scene,
    /// Absent only while a call is using it.
    progress: Option<Progress>,
}

impl Replay {
    fn with<R>(&mut self, work: impl FnOnce(&mut landing::Replay<'_>) -> R) -> R {
        let progress = self.progress.take().expect("an earlier call panicked");
        let mut replay = landing::Replay::resume(&self.scene, progress);
        let result = work(&mut replay);
        self.progress = Some(replay.suspend());
        result
    }
}

// Python's lists can only be taken by value.
#[allow(clippy::needless_pass_by_value)]
#[pymethods]
impl Replay {
    #[new]
    fn new(scene: Scene) -> PyResult<Self> {
        let scene = scene::Scene::try_from(scene)?;
        let progress = Some(landing::Replay::new(&scene).suspend());
        Ok(Self { scene, progress })
    }

    fn work(&mut self) -> usize {
        self.with(|replay| replay.work())
    }

    fn mark(&mut self) -> usize {
        self.with(|replay| replay.mark())
    }

    fn undo(&mut self, mark: usize) {
        self.with(|replay| replay.undo(mark));
    }

    fn set_closed(&mut self, nodes: Vec<usize>, closed: bool) {
        self.with(|replay| {
            for node in nodes {
                replay.set_closed(node, closed);
            }
        });
    }

    fn winners(&mut self, pod: usize) -> Vec<usize> {
        self.with(|replay| replay.winners(pod))
    }

    fn seat_all(&mut self, pods: Vec<usize>) -> Vec<usize> {
        self.with(|replay| replay.seat_all(&pods))
    }

    fn lift(&mut self, pod: usize) {
        self.with(|replay| replay.lift(pod));
    }

    /// On the cards that its scheduler gives it. False, and nothing changes, if it does not fit.
    fn place(&mut self, pod: usize, node: usize) -> bool {
        self.with(|replay| {
            let cards = replay.cards_for(pod, node);
            cards.map(|cards| replay.place(pod, node, cards)).is_some()
        })
    }

    fn misfits(&mut self, pod: usize, nodes: Vec<usize>) -> Vec<Option<Misfit>> {
        let shape = self.scene.replay_pods[pod].shape;
        self.with(|replay| {
            let misfit = |node| replay.state().fit(shape, node).err().map(describe);
            nodes.into_iter().map(misfit).collect()
        })
    }

    fn route(&mut self, pods: Vec<usize>, pinned: bool) -> (Vec<Landing>, Option<Refusal>) {
        let refusal = match self.with(|replay| replay.route(&pods, pinned)) {
            Ok(landings) => return (landings.into_iter().map(from_landing).collect(), None),
            Err(Objection::Nowhere(pod, misfits)) => {
                let misfits = misfits.into_iter().map(|(m, nodes)| (describe(m), nodes));
                (pod, None, false, misfits.collect())
            }
            Err(Objection::Astray(pod, node)) => (pod, Some(node), false, Vec::new()),
            Err(Objection::Waits(pod, node)) => (pod, Some(node), true, Vec::new()),
        };
        (Vec::new(), Some(refusal))
    }

    fn rivals(&mut self, landing: Landing, spare: Vec<usize>) -> Vec<usize> {
        self.with(|replay| replay.to_close(to_landing(landing), &spare))
    }

    fn promise(&mut self, pods: Vec<usize>) {
        self.with(|replay| replay.promise(&pods));
    }

    fn release(&mut self, pods: Vec<usize>) {
        self.with(|replay| replay.release(&pods));
    }

    fn absorb(&mut self, landings: Vec<Landing>) -> u8 {
        let landings: Vec<_> = landings.into_iter().map(to_landing).collect();
        match self.with(|replay| replay.absorb(&landings)) {
            Harm::None => 0,
            Harm::Detour => 1,
            Harm::Spoils => 2,
        }
    }

    fn promises(&mut self) -> Option<Vec<(usize, usize, u64)>> {
        let plain = |(pod, node, cards): (usize, usize, Cards)| (pod, node, cards.0);
        self.with(|replay| Some(replay.promises()?.into_iter().map(plain).collect()))
    }

    fn by_cards(&mut self, pods: Vec<usize>) -> Vec<usize> {
        self.with(|replay| replay.by_cards(&pods))
    }

    fn follow(&mut self, pods: Vec<usize>) -> bool {
        self.with(|replay| replay.follow(&pods))
    }
}

impl TryFrom<Scene> for scene::Scene {
    type Error = PyErr;

    fn try_from(given: Scene) -> PyResult<Self> {
        let hosts = || given.hosts.iter().map(Py::get);
        let mut problem = Problem::try_from(given.problem)?;
        problem.nodes = hosts().map(|host| host.0.clone()).collect();
        let replay_pods = given.replay_pods.into_iter().map(to_pod);
        let terminating = given.terminating.into_iter();
        Ok(Self {
            problem,
            hosts: hosts().map(|host| host.1).collect(),
            replay_pods: replay_pods.collect::<PyResult<_>>()?,
            profiles: given.profiles.into_iter().map(to_profile).collect(),
            peer_groups: given.peer_groups.into_iter().map(Counter::from).collect(),
            topologies: given.topologies,
            terminating: terminating
                .map(|(s, n, cards)| (s, n, Cards(cards)))
                .collect(),
        })
    }
}

fn to_pod(given: ReplayPod) -> PyResult<scene::ReplayPod> {
    let manner = given.manner;
    let manner = match manner.as_str() {
        "evict" => Manner::Evict,
        "surge" => Manner::Surge,
        "surge-or-evict" => Manner::SurgeOrEvict,
        "regardless" => Manner::Regardless,
        "vanish" => Manner::Vanish,
        other => return Err(PyValueError::new_err(format!("{other:?} is no manner"))),
    };
    Ok(scene::ReplayPod {
        shape: given.shape,
        profile: given.profile,
        home: given.home.map(|(node, cards)| (node, Cards(cards))),
        manner,
        welcome: given.welcome,
        alternatives: given.alternatives,
        target: given.target,
        steer: given.steer,
    })
}

fn to_profile(given: Profile) -> scene::Profile {
    let (name, spread, spread_cards) = given.scheduler;
    let scheduler = match name.as_str() {
        "kube" => Scheduler::Kube {
            most_allocated: !spread,
        },
        "kai" => Scheduler::Kai { spread },
        "hami" => Scheduler::Hami {
            spread_nodes: spread,
            spread_cards,
        },
        _ => Scheduler::Unknown,
    };
    let spreading = |(group, max_skew, by_hostname)| Spreading {
        group,
        max_skew,
        by_hostname,
    };
    scene::Profile {
        scheduler,
        load: to_load(given.load),
        strays: given.strays,
        soft_taints: given.soft_taints,
        preferred: given.preferred,
        pulls: given.pulls,
        spreads: given.spreads.into_iter().map(spreading).collect(),
        spread_over: given.spread_over,
        marks: given.marks,
    }
}

fn to_load((cpu, memory, gpus, assumed_cpu, assumed_memory): Amounts) -> Load {
    Load {
        cpu,
        memory,
        gpus,
        assumed_cpu,
        assumed_memory,
    }
}

fn from_landing(s: landing::Landing) -> Landing {
    (s.pod, s.node, s.cards.0, s.steered, s.surged, s.sampled)
}

fn to_landing((pod, node, cards, steered, surged, sampled): Landing) -> landing::Landing {
    landing::Landing {
        pod,
        node,
        cards: Cards(cards),
        steered,
        surged,
        sampled,
    }
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Host>()?;
    module.add_class::<Replay>()
}
