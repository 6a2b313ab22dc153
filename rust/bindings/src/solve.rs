//! The functions that Python calls to plan. The searches run with the GIL released, and stop at
//! Ctrl-C.

use std::num::NonZero;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{panic, thread};

use fleetpack_packing::node_set::NodeSet;
use fleetpack_packing::problem::Problem;
use fleetpack_packing::solve::{self as packing, Control, SolveError};
use fleetpack_packing::state::State;
use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;

use crate::answers::{Room, Solution};

const SIGNAL_CHECK_INTERVAL: Duration = Duration::from_millis(50);

/// Plan every pool of a problem, on all cores.
#[pyfunction]
#[pyo3(signature = (problem, *, effort = 1.0))]
fn solve(py: Python<'_>, problem: crate::problem::Problem, effort: f64) -> PyResult<Solution> {
    if !(effort.is_finite() && effort >= 0.0) {
        return Err(PyValueError::new_err("effort must be a number from 0 up"));
    }
    let problem = Problem::try_from(problem)?;
    let control = Control {
        effort,
        threads: thread::available_parallelism().map_or(1, NonZero::get),
        interrupt: &AtomicBool::new(false),
    };
    run(py, control, || packing::solve(&problem, control)).map(Solution::from)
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

/// Whether one pod has room on one node. The shape must have no rules, and allow node set 0.
#[pyfunction]
fn fits(shape: crate::problem::Shape, node: crate::problem::Node) -> bool {
    let problem = Problem {
        nodes: vec![node.into()],
        shapes: vec![shape.into()],
        node_sets: vec![NodeSet::from_iter([0])],
        ..Problem::default()
    };
    State::new(&problem).fit(0, 0).is_ok()
}

/// Runs a search without the GIL, and turns a fault that the checker finds into a `RuntimeError`.
fn run<T: Send>(
    py: Python<'_>,
    control: Control<'_>,
    work: impl FnOnce() -> Result<T, SolveError> + Send,
) -> PyResult<T> {
    let outcome = py.detach(|| until_signal(control, work))?;
    outcome.map_err(|error| PyRuntimeError::new_err(error.to_string()))
}

/// Runs the work on another thread until it ends or a signal comes. Python handles signals only on
/// its main thread, so that thread has to stay free.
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
    module.add_function(wrap_pyfunction!(fits, module)?)?;
    module.add_function(wrap_pyfunction!(make_room, module)?)?;
    module.add_function(wrap_pyfunction!(solve, module)?)
}
