//! `Quantity` and the batch parsers.

use fleetpack_packing::quantity::{self, Format, Integer};
use num_bigint::BigInt;
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyInt, PyList, PyString};

const MOST_SHARED: usize = 4096;
const HASH_FACTOR: u64 = 0x9E37_79B9_7F4A_7C15;

/// An exact Kubernetes resource quantity, such as `250m` or `1.5Gi`.
#[pyclass(frozen, eq, ord, hash, module = "fleetpack._core")]
#[derive(PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Quantity(quantity::Quantity);

#[pymethods]
impl Quantity {
    #[new]
    fn new(text: &Bound<'_, PyAny>) -> PyResult<Self> {
        read(text).map(Self)
    }

    /// The quantity of `n` billionths; `binary` makes it print in Ki, Mi, Gi and so on.
    #[staticmethod]
    #[pyo3(signature = (n, *, binary = false))]
    fn from_nanos(n: BigInt, binary: bool) -> Self {
        let format = if binary {
            Format::Binary
        } else {
            Format::Decimal
        };
        Self(quantity::Quantity::from_nanos(n.into(), format))
    }

    /// Whole units, rounded away from zero.
    #[getter]
    fn value<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        to_int(py, &self.0.units())
    }

    /// Thousandths, rounded away from zero.
    #[getter]
    fn milli_value<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        to_int(py, &self.0.millis())
    }

    /// Billionths, which is exact.
    #[getter]
    fn nano_value<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        to_int(py, self.0.nanos())
    }

    fn __add__(&self, other: &Self) -> Self {
        Self(&self.0 + &other.0)
    }

    fn __sub__(&self, other: &Self) -> Self {
        Self(&self.0 - &other.0)
    }

    fn __neg__(&self) -> Self {
        Self(-&self.0)
    }

    fn __mul__(&self, factor: BigInt) -> Self {
        Self(&self.0 * &factor.into())
    }

    fn __rmul__(&self, factor: BigInt) -> Self {
        self.__mul__(factor)
    }

    fn __bool__(&self) -> bool {
        !self.0.is_zero()
    }

    fn __str__(&self) -> String {
        self.0.to_string()
    }

    fn __repr__(&self) -> String {
        format!("Quantity('{}')", self.0)
    }

    /// Pickles the exact value and its format. The canonical text would not do: it can lose the
    /// format, and parsing caps binary sizes.
    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let format = self.0.format();
        let state = (
            self.0.nanos().to_big(),
            format == Format::Binary,
            format == Format::Exponent,
        );
        (py.get_type::<Self>().getattr("_restore")?, state).into_bound_py_any(py)
    }

    #[staticmethod]
    #[pyo3(name = "_restore")]
    fn restore(nanos: BigInt, binary: bool, exponent: bool) -> Self {
        if exponent {
            return Self(quantity::Quantity::from_nanos(
                nanos.into(),
                Format::Exponent,
            ));
        }
        Self::from_nanos(nanos, binary)
    }
}

#[inline]
fn read(value: &Bound<'_, PyAny>) -> PyResult<quantity::Quantity> {
    if let Ok(text) = value.cast::<PyString>() {
        let parsed = text.to_str()?.parse::<quantity::Quantity>();
        return parsed.map_err(|error| PyValueError::new_err(error.to_string()));
    }
    if value.is_instance_of::<PyInt>() && !value.is_instance_of::<PyBool>() {
        return Ok(quantity::Quantity::from_units(
            &value.extract::<BigInt>()?.into(),
        ));
    }
    let kind = value.get_type().name()?;
    Err(PyTypeError::new_err(format!(
        "a quantity is a str or an int, not {kind}"
    )))
}

fn to_int<'py>(py: Python<'py>, value: &Integer) -> PyResult<Bound<'py, PyAny>> {
    match value.to_i64() {
        Some(small) => small.into_bound_py_any(py),
        None => value.to_big().into_bound_py_any(py),
    }
}

fn read_all<'py>(
    texts: &Bound<'py, PyAny>,
    convert: impl Fn(quantity::Quantity) -> PyResult<Bound<'py, PyAny>>,
) -> PyResult<Bound<'py, PyList>> {
    // A lone "128" would otherwise be read as 1, 2 and 8.
    if texts.is_instance_of::<PyString>() {
        return Err(PyTypeError::new_err(
            "expected several quantities, not one str",
        ));
    }
    let results = PyList::empty(texts.py());
    // Pods ask for few sizes, and sharing an immutable result is quicker than making another.
    let slots = texts.len().unwrap_or(MOST_SHARED).clamp(1, MOST_SHARED);
    let mut recent: Vec<Option<(u64, Bound<'py, PyAny>)>> = vec![None; slots];
    for text in texts.try_iter()? {
        let text = text?;
        let Some(key) = packed(&text) else {
            results.append(convert(read(&text)?)?)?;
            continue;
        };
        let hash = usize::from((key.wrapping_mul(HASH_FACTOR) >> 48) as u16);
        match &mut recent[(hash * slots) >> 16] {
            Some((known, result)) if *known == key => results.append(&*result)?,
            slot => results.append(&slot.insert((key, convert(read(&text)?)?)).1)?,
        }
    }
    Ok(results)
}

/// Packs a text of up to seven bytes into a number that no other text gives, as a cache key.
#[inline]
fn packed(value: &Bound<'_, PyAny>) -> Option<u64> {
    let text = value.cast_exact::<PyString>().ok()?.to_str().ok()?;
    (text.len() < 8).then(|| text.bytes().fold(1, |key, byte| key << 8 | u64::from(byte)))
}

/// Parse many quantities in one call.
#[pyfunction]
fn parse_quantities<'py>(texts: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyList>> {
    read_all(texts, |parsed| {
        Quantity(parsed).into_bound_py_any(texts.py())
    })
}

/// Parse many quantities into thousandths, rounded away from zero.
#[pyfunction]
fn parse_millis<'py>(texts: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyList>> {
    read_all(texts, |parsed| to_int(texts.py(), &parsed.millis()))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Quantity>()?;
    module.add_function(wrap_pyfunction!(parse_quantities, module)?)?;
    module.add_function(wrap_pyfunction!(parse_millis, module)?)
}
