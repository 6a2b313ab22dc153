//! `solve` and `make_room`: they plan with the GIL released, and stop at Ctrl-C.

use std::num::NonZero;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{panic, thread};

use fleetpack_packing::plan::{self, Stay};
use fleetpack_packing::problem::Problem;
use fleetpack_packing::solve::{self as packing, Control, SolveError};
use fleetpack_packing::state::Misfit;
use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;

const SIGNAL_CHECK_INTERVAL: Duration = Duration::from_millis(50);

#[derive(IntoPyObject)]
struct Plan {
    reservations: Vec<(usize, usize)>,
    drains: Vec<Drain>,
    stays: Vec<Kept>,
    bounds: Vec<Option<u64>>,
}

#[derive(IntoPyObject)]
struct Drain {
    node: usize,
    moves: Vec<(usize, usize, u64)>,
    assumed: Vec<(usize, usize)>,
    stranded: Vec<usize>,
}

#[derive(IntoPyObject)]
struct Kept {
    node: usize,
    cause: &'static str,
    subject: usize,
    misfits: Vec<((&'static str, usize), usize)>,
}

#[derive(IntoPyObject)]
struct Room {
    pool: usize,
    moves: Vec<(usize, usize, u64)>,
    arrivals: Vec<(usize, usize)>,
}

impl From<plan::Room> for Room {
    fn from(room: plan::Room) -> Self {
        Self {
            pool: room.pool,
            moves: plain_moves(&room.moves),
            arrivals: room.arrivals.iter().map(|r| (r.pending, r.node)).collect(),
        }
    }
}

fn plain_moves(moves: &[plan::Move]) -> Vec<(usize, usize, u64)> {
    moves.iter().map(|m| (m.pod, m.to, m.cards.0)).collect()
}

/// A misfit's name, and its index where it has one.
pub fn describe(misfit: Misfit) -> (&'static str, usize) {
    match misfit {
        Misfit::NotAllowed => ("not-allowed", 0),
        Misfit::Closed => ("closed", 0),
        Misfit::Gpu => ("gpu", 0),
        Misfit::Cpu => ("cpu", 0),
        Misfit::Memory => ("memory", 0),
        Misfit::Slots => ("slots", 0),
        Misfit::Extra(index) => ("extra", index),
        Misfit::Rule(index) => ("rule", index),
    }
}

impl From<plan::Plan> for Plan {
    fn from(plan: plan::Plan) -> Self {
        let drains = plan.drains.into_iter().map(|drain| Drain {
            node: drain.node,
            moves: plain_moves(&drain.moves),
            assumed: drain.assumed,
            stranded: drain.stranded,
        });
        let stays = plan.stays.into_iter().map(|(node, stay)| {
            let (cause, subject, misfits) = match stay {
                Stay::Receives => ("receives", 0, Vec::new()),
                Stay::NoRoom { pod, misfits } => ("no-room", pod, misfits),
            };
            let misfits = misfits
                .into_iter()
                .map(|(m, nodes)| (describe(m), nodes))
                .collect();
            Kept {
                node,
                cause,
                subject,
                misfits,
            }
        });
        Self {
            reservations: plan
                .reservations
                .iter()
                .chain(&plan.holds)
                .map(|r| (r.pending, r.node))
                .collect(),
            drains: drains.collect(),
            stays: stays.collect(),
            bounds: plan.bounds,
        }
    }
}

/// Plan every pool of a problem. `threads` defaults to the number of cores.
#[pyfunction]
#[pyo3(signature = (problem, *, effort = 1.0, threads = None))]
fn solve(
    py: Python<'_>,
    problem: crate::problem::Problem,
    effort: f64,
    threads: Option<NonZero<usize>>,
) -> PyResult<Plan> {
    if !(effort.is_finite() && effort >= 0.0) {
        return Err(PyValueError::new_err("effort must be a number from 0 up"));
    }
    let problem = Problem::try_from(problem)?;
    let threads = threads.or_else(|| thread::available_parallelism().ok());
    let control = Control {
        effort,
        threads: threads.map_or(1, NonZero::get),
        interrupt: &AtomicBool::new(false),
    };
    run(py, control, || packing::solve(&problem, control)).map(Plan::from)
}

/// Find the moves that let each of the problem's gangs start.
#[pyfunction]
fn make_room(py: Python<'_>, problem: crate::problem::Problem) -> PyResult<Vec<Room>> {
    let problem = Problem::try_from(problem)?;
    let control = Control {
        effort: 1.0,
        threads: 1,
        interrupt: &AtomicBool::new(false),
    };
    let search = || fleetpack_packing::make_room::make_room(&problem, control);
    let rooms = run(py, control, search)?.rooms;
    Ok(rooms.into_iter().map(Room::from).collect())
}

fn run<T: Send>(
    py: Python<'_>,
    control: Control<'_>,
    work: impl FnOnce() -> Result<T, SolveError> + Send,
) -> PyResult<T> {
    let outcome = py.detach(|| until_signal(control, work))?;
    outcome.map_err(|error| PyRuntimeError::new_err(error.to_string()))
}

/// Python handles signals only on its main thread, so that one waits and another works.
fn until_signal<T: Send>(control: Control<'_>, work: impl FnOnce() -> T + Send) -> PyResult<T> {
    thread::scope(|scope| {
        let (working, finished) = mpsc::channel::<()>();
        let worker = scope.spawn(move || {
            let _dropped_when_done = working;
            work()
        });
        while finished.recv_timeout(SIGNAL_CHECK_INTERVAL) == Err(RecvTimeoutError::Timeout) {
            Python::attach(check_signals)
                .inspect_err(|_| control.interrupt.store(true, Ordering::Relaxed))?;
        }
        Ok(worker
            .join()
            .unwrap_or_else(|cause| panic::resume_unwind(cause)))
    })
}

fn check_signals(py: Python<'_>) -> PyResult<()> {
    py.check_signals()
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(make_room, module)?)?;
    module.add_function(wrap_pyfunction!(solve, module)?)
}
