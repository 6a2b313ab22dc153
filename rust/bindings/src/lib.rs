//! `fleetpack._core`: converts values and errors between Python and the packing crate.

mod answers;
mod landing;
mod problem;
mod quantity;
mod solve;

use pyo3::prelude::*;

#[pymodule]
fn _core(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    answers::register(module)?;
    landing::register(module)?;
    quantity::register(module)?;
    solve::register(module)?;
    Ok(())
}
