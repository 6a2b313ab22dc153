//! `Replay`: the schedulers on a scene. See `fleetpack.rules.landing.scene` for what it is given.

use fleetpack_packing::landing::scene::{self, Load, Manner, Scheduler, Scoring, Spreading};
use fleetpack_packing::landing::{self, Harm, Objection, Progress};
use fleetpack_packing::node_set::Cards;
use fleetpack_packing::problem::{Node, Pod, Problem};
use fleetpack_packing::rules::{Counter, Topology};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::answers::{Misfit, Placement, convert};

/// Where one replacement lands. See [`landing::Landing`].
#[pyclass(module = "fleetpack._core", frozen, get_all, from_py_object)]
#[derive(Clone, Copy)]
struct Landing {
    pod: usize,
    node: Option<usize>,
    cards: u64,
    steered: bool,
    surged: bool,
    sampled: bool,
}

/// Why some moves can't be made. See [`Objection`], whose variant `kind` names.
#[pyclass(module = "fleetpack._core", frozen, get_all)]
struct Refusal {
    kind: &'static str,
    pod: usize,
    node: Option<usize>,
    misfits: Vec<Misfit>,
}

#[derive(IntoPyObject)]
enum Route {
    Made(Vec<Landing>),
    Refused(Refusal),
}

#[derive(Clone, Copy, FromPyObject)]
struct Amounts {
    cpu: i64,
    memory: i64,
    gpus: i64,
    assumed_cpu: i64,
    assumed_memory: i64,
}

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
        card_compute: i64,
        card_slots: i64,
    ) -> Self {
        let host = scene::Host {
            size: to_load(size),
            load: to_load(load),
            sharers,
            card_compute,
            card_slots,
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
    terminating: Vec<crate::problem::Pod>,
    forgotten: Vec<crate::problem::Pod>,
}

#[derive(FromPyObject)]
struct ReplayPod {
    shape: usize,
    spread_shape: Option<usize>,
    profile: usize,
    home: Option<usize>,
    cards: u64,
    manner: String,
    welcome: usize,
    alternatives: usize,
    target: Option<usize>,
    steer: bool,
    forgotten_as: Option<usize>,
}

#[derive(FromPyObject)]
struct NamedScheduler {
    name: String,
    spreads: bool,
    spreads_cards: bool,
}

#[derive(FromPyObject)]
struct Weighted {
    what: usize,
    weight: i64,
}

#[derive(FromPyObject)]
struct SoftSpread {
    group: usize,
    max_skew: i64,
    by_hostname: bool,
}

#[derive(FromPyObject)]
struct Profile {
    scheduler: NamedScheduler,
    load: Amounts,
    strays: usize,
    suiting: usize,
    images: Vec<Weighted>,
    containers: i64,
    soft_taints: Vec<usize>,
    preferred: Vec<Weighted>,
    pulls: Vec<Weighted>,
    spreads: Vec<SoftSpread>,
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

    /// Places a pod on the cards that its scheduler gives it. Returns false, and changes nothing,
    /// if the pod does not fit on the node.
    fn place(&mut self, pod: usize, node: usize) -> bool {
        self.with(|replay| {
            let cards = replay.cards_for(pod, node);
            cards.map(|cards| replay.place(pod, node, cards)).is_some()
        })
    }

    /// Returns the first thing that keeps the pod off the node, or `None` if the pod fits.
    fn misfit(&mut self, pod: usize, node: usize) -> Option<Misfit> {
        let shape = self.scene.replay_pods[pod].shape;
        let misfit = self.with(|replay| replay.state().fit(shape, node).err())?;
        Some((misfit, 1).into())
    }

    fn route(&mut self, pods: Vec<usize>, pinned: bool) -> Route {
        let (kind, pod, node, misfits) = match self.with(|replay| replay.route(&pods, pinned)) {
            Ok(landings) => return Route::Made(landings.into_iter().map(from_landing).collect()),
            Err(Objection::Nowhere(pod, misfits)) => ("nowhere", pod, None, convert(misfits)),
            Err(Objection::Astray(pod, node)) => ("astray", pod, Some(node), Vec::new()),
            Err(Objection::Gathers(pod, node, rule)) => {
                ("gathers", pod, Some(node), vec![(rule, 1).into()])
            }
            Err(Objection::Waits(pod, node)) => ("waits", pod, Some(node), Vec::new()),
            Err(Objection::Overbooks(pod, node)) => ("overbooks", pod, Some(node), Vec::new()),
        };
        Route::Refused(Refusal {
            kind,
            pod,
            node,
            misfits,
        })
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

    /// Mends the plan's promises after these landings, and returns the [`Harm`] as 0, 1 or 2.
    fn absorb(&mut self, landings: Vec<Landing>) -> u8 {
        let landings: Vec<_> = landings.into_iter().map(to_landing).collect();
        match self.with(|replay| replay.absorb(&landings)) {
            Harm::None => 0,
            Harm::Detour => 1,
            Harm::Spoils => 2,
        }
    }

    fn promises(&mut self) -> Option<Vec<Placement>> {
        let plain = |(pod, node, cards): (usize, usize, Cards)| Placement {
            pod,
            node,
            cards: cards.0,
        };
        self.with(|replay| Some(replay.promises()?.into_iter().map(plain).collect()))
    }

    fn by_cards(&mut self, pods: Vec<usize>) -> Vec<usize> {
        self.with(|replay| replay.by_cards(&pods))
    }

    #[pyo3(signature = (pods, *, spread_only = false))]
    fn follow(&mut self, pods: Vec<usize>, spread_only: bool) -> bool {
        self.with(|replay| replay.follow(&pods, spread_only))
    }
}

impl TryFrom<Scene> for scene::Scene {
    type Error = PyErr;

    fn try_from(given: Scene) -> PyResult<Self> {
        let hosts = || given.hosts.iter().map(Py::get);
        let mut problem = Problem::try_from(given.problem)?;
        problem.nodes = hosts().map(|host| host.0.clone()).collect();
        let replay_pods = given.replay_pods.into_iter().map(to_pod);
        let placed = |pods: Vec<crate::problem::Pod>| {
            let pods = pods.into_iter().map(Pod::from);
            pods.map(|pod| (pod.shape, pod.node, pod.cards)).collect()
        };
        Ok(Self {
            problem,
            hosts: hosts().map(|host| host.1).collect(),
            replay_pods: replay_pods.collect::<PyResult<_>>()?,
            profiles: given.profiles.into_iter().map(to_profile).collect(),
            peer_groups: given.peer_groups.into_iter().map(Counter::from).collect(),
            topologies: given.topologies,
            terminating: placed(given.terminating),
            forgotten: placed(given.forgotten),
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
        spread_shape: given.spread_shape,
        profile: given.profile,
        home: given.home.map(|node| (node, Cards(given.cards))),
        manner,
        welcome: given.welcome,
        alternatives: given.alternatives,
        target: given.target,
        steer: given.steer,
        forgotten_as: given.forgotten_as,
    })
}

fn to_profile(given: Profile) -> scene::Profile {
    let (spread, spread_cards) = (given.scheduler.spreads, given.scheduler.spreads_cards);
    let scheduler = match given.scheduler.name.as_str() {
        "kube" if spread => Scheduler::Kube(Scoring::LeastAllocated),
        "kube" => Scheduler::Kube(Scoring::MostAllocated),
        "openshift" => Scheduler::Kube(Scoring::HighNodeUtilization),
        "kai" => Scheduler::Kai {
            spread_nodes: spread,
            spread_cards,
        },
        "hami" => Scheduler::Hami {
            spread_nodes: spread,
            spread_cards,
        },
        _ => Scheduler::Unknown,
    };
    let spreading = |rule: SoftSpread| Spreading {
        group: rule.group,
        max_skew: rule.max_skew,
        by_hostname: rule.by_hostname,
    };
    let pairs = |all: Vec<Weighted>| all.iter().map(|each| (each.what, each.weight)).collect();
    scene::Profile {
        scheduler,
        load: to_load(given.load),
        strays: given.strays,
        suiting: given.suiting,
        images: pairs(given.images),
        containers: given.containers,
        soft_taints: given.soft_taints,
        preferred: pairs(given.preferred),
        pulls: pairs(given.pulls),
        spreads: given.spreads.into_iter().map(spreading).collect(),
        spread_over: given.spread_over,
        marks: given.marks,
    }
}

fn to_load(given: Amounts) -> Load {
    Load {
        cpu: given.cpu,
        memory: given.memory,
        gpus: given.gpus,
        assumed_cpu: given.assumed_cpu,
        assumed_memory: given.assumed_memory,
    }
}

fn from_landing(found: landing::Landing) -> Landing {
    Landing {
        pod: found.pod,
        node: found.node,
        cards: found.cards.0,
        steered: found.steered,
        surged: found.surged,
        sampled: found.sampled,
    }
}

fn to_landing(given: Landing) -> landing::Landing {
    landing::Landing {
        pod: given.pod,
        node: given.node,
        cards: Cards(given.cards),
        steered: given.steered,
        surged: given.surged,
        sampled: given.sampled,
    }
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Host>()?;
    module.add_class::<Landing>()?;
    module.add_class::<Refusal>()?;
    module.add_class::<Replay>()
}
