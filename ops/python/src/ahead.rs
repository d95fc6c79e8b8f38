//! A call whose tensors do not exist yet.

use gk::Device;
use gk::call::{Prepared, Value};
use gk::grid::Layout;
use pyo3::prelude::*;

use crate::error::{Error, catching, exception};
use crate::op::{Geometry, Op};
use crate::torch::{Card, Torch};

/// A call that is planned under the settings of the thread that made this, and that any thread can compile.
#[pyclass(frozen, module = "gk._native")]
pub struct Planned {
    prepared: Prepared,
    device: Device,
}

#[pymethods]
impl Planned {
    /// The op must take tensors and then integers. Each tensor is a type and a geometry, and is taken to be aligned.
    #[new]
    fn new(op: &Bound<'_, Op>, card: Card, tensors: Vec<(Py<PyAny>, Geometry)>, integers: Vec<i64>) -> PyResult<Self> {
        catching(|| {
            let (py, op, torch) = (op.py(), op.get(), Torch::get(op.py())?);
            let tensor = |(dtype, (shape, strides)): (Py<PyAny>, Geometry)| {
                let element = torch.element(dtype.bind(py));
                let dtype = element.ok_or_else(|| Error::new_err(format!("gk does not take {dtype}")))?.dtype;
                Ok(Value::Tensor(Layout { dtype, shape, strides, misalignment: 0 }))
            };
            let values = tensors.into_iter().map(tensor).chain(integers.into_iter().map(Value::Int).map(Ok));
            let call = op.without_outputs(&values.collect::<PyResult<Vec<_>>>()?, &[])?;
            let device = torch.on(py, card, |device| call.settle(py, torch, device))?;
            py.detach(|| call.prepared.plan(&device)).map_err(exception)?;
            Ok(Self { prepared: call.prepared, device })
        })
    }

    /// Compiles the kernels that its first run will try.
    fn compile(&self, py: Python<'_>) -> PyResult<()> {
        catching(|| py.detach(|| self.prepared.compile(&self.device)).map_err(exception))
    }
}
