//! The classes in which Python gets the packer's answers. `_core.pyi` lists their fields.

use fleetpack_packing::plan::{self, Move, Reservation};
use fleetpack_packing::state;
use pyo3::prelude::*;

/// A pod on a node. `cards` has one bit for each card that the pod takes there.
#[pyclass(module = "fleetpack._core", frozen, get_all, skip_from_py_object)]
#[derive(Clone, Copy)]
pub struct Placement {
    pub pod: usize,
    pub node: usize,
    pub cards: u64,
}

/// Something that keeps a pod off nodes, and how many nodes it keeps the pod off.
#[pyclass(module = "fleetpack._core", frozen, get_all, skip_from_py_object)]
#[derive(Clone, Copy)]
pub struct Misfit {
    kind: &'static str,
    /// Which resource or which rule, for those two kinds.
    index: usize,
    nodes: usize,
}

#[pyclass(module = "fleetpack._core", frozen, get_all, skip_from_py_object)]
#[derive(Clone)]
pub struct Drain {
    node: usize,
    moves: Vec<Placement>,
    assumed: Vec<Placement>,
    stranded: Vec<usize>,
}

/// A candidate that stays. Without a `pod` that found no room, it stays because it receives pods.
#[pyclass(module = "fleetpack._core", frozen, get_all, skip_from_py_object)]
#[derive(Clone)]
pub struct Stay {
    node: usize,
    pod: Option<usize>,
    misfits: Vec<Misfit>,
}

#[pyclass(module = "fleetpack._core", frozen, get_all)]
pub struct Solution {
    reservations: Vec<Placement>,
    drains: Vec<Drain>,
    stays: Vec<Stay>,
    bounds: Vec<Option<u64>>,
}

#[pyclass(module = "fleetpack._core", frozen, get_all)]
pub struct Room {
    pool: usize,
    moves: Vec<Placement>,
    arrivals: Vec<Placement>,
}

impl From<Move> for Placement {
    fn from(step: Move) -> Self {
        Self {
            pod: step.pod,
            node: step.to,
            cards: step.cards.0,
        }
    }
}

impl From<Reservation> for Placement {
    fn from(reservation: Reservation) -> Self {
        Self {
            pod: reservation.pending,
            node: reservation.node,
            cards: reservation.cards.0,
        }
    }
}

impl From<(state::Misfit, usize)> for Misfit {
    fn from((misfit, nodes): (state::Misfit, usize)) -> Self {
        let (kind, index) = match misfit {
            state::Misfit::NotAllowed => ("not-allowed", 0),
            state::Misfit::Closed => ("closed", 0),
            state::Misfit::Gpu => ("gpu", 0),
            state::Misfit::Cpu => ("cpu", 0),
            state::Misfit::Memory => ("memory", 0),
            state::Misfit::Slots => ("slots", 0),
            state::Misfit::Extra(index) => ("extra", index),
            state::Misfit::Rule(index) => ("rule", index),
        };
        Self { kind, index, nodes }
    }
}

impl From<plan::Drain> for Drain {
    fn from(drain: plan::Drain) -> Self {
        let cardless = |(pod, node)| Placement {
            pod,
            node,
            cards: 0,
        };
        Self {
            node: drain.node,
            moves: convert(drain.moves),
            assumed: drain.assumed.into_iter().map(cardless).collect(),
            stranded: drain.stranded,
        }
    }
}

impl From<(usize, plan::Stay)> for Stay {
    fn from((node, stay): (usize, plan::Stay)) -> Self {
        let (pod, misfits) = match stay {
            plan::Stay::Receives => (None, Vec::new()),
            plan::Stay::NoRoom { pod, misfits } => (Some(pod), convert(misfits)),
        };
        Self { node, pod, misfits }
    }
}

impl From<plan::Plan> for Solution {
    fn from(plan: plan::Plan) -> Self {
        Self {
            reservations: convert([plan.reservations, plan.reserved_rooms].concat()),
            drains: convert(plan.drains),
            stays: convert(plan.stays),
            bounds: plan.bounds,
        }
    }
}

impl From<plan::Room> for Room {
    fn from(room: plan::Room) -> Self {
        Self {
            pool: room.pool,
            moves: convert(room.moves),
            arrivals: convert(room.arrivals),
        }
    }
}

/// Converts each item of a list.
pub fn convert<T: Into<U>, U>(items: Vec<T>) -> Vec<U> {
    items.into_iter().map(Into::into).collect()
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Placement>()?;
    module.add_class::<Misfit>()?;
    module.add_class::<Drain>()?;
    module.add_class::<Stay>()?;
    module.add_class::<Solution>()?;
    module.add_class::<Room>()
}
