//! PyTorch's state, streams and allocators, through the functions that `gk._torch` gathers.
#![allow(clippy::disallowed_macros, reason = "`FromPyObject` interns names, but only on import")]

use gk::{DType, Device};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyString, PyTuple};

use crate::error::exception;
use crate::intern::intern;
use crate::settings;

/// A CUDA card's number, or `None` for the CPU.
pub type Card = Option<usize>;

/// One of PyTorch's element types.
pub struct Element {
    pub object: Py<PyAny>,
    pub dtype: DType,
    /// Whether `dtype` merely has the right size.
    pub opaque: bool,
}

/// The fields are those of `gk._torch`.
#[derive(FromPyObject)]
struct Functions {
    #[pyo3(attribute("PLAIN_TYPES"))]
    plain_types: Vec<Py<PyAny>>,
    #[pyo3(attribute("INTERCEPTORS"))]
    interceptors: Vec<Py<PyAny>>,
    #[pyo3(attribute("DETERMINISTIC"))]
    deterministic: Vec<Py<PyAny>>,
    #[pyo3(attribute("CPU_BACKENDS"))]
    cpu_backends: Vec<Py<PyAny>>,
    #[pyo3(attribute("CUDA_BACKENDS"))]
    cuda_backends: Vec<Py<PyAny>>,
    forward_ad: Py<PyAny>,
    is_grad_enabled: Py<PyAny>,
    is_autocast_enabled: Py<PyAny>,
    fp32_precision: Py<PyAny>,
    current_stream: Py<PyAny>,
    enter_device: Py<PyAny>,
    leave_device: Py<PyAny>,
    empty_cpu: Py<PyAny>,
    empty_cuda: Py<PyAny>,
}

pub struct Torch {
    functions: Functions,
    elements: Vec<Element>,
}

impl Torch {
    pub fn get(py: Python<'_>) -> PyResult<&'static Self> {
        static TORCH: PyOnceLock<Torch> = PyOnceLock::new();
        TORCH.get_or_try_init(py, || {
            let module = py.import("gk._torch")?;
            let mut elements = Vec::new();
            for &dtype in DType::ALL {
                let object = module.getattr("DTYPES")?.get_item(format!("{dtype:?}"))?.unbind();
                elements.push(Element { object, dtype, opaque: false });
            }
            for object in module.getattr("OPAQUE_DTYPES")?.extract::<Vec<Bound<'_, PyAny>>>()? {
                let size: usize = object.getattr("itemsize")?.extract()?;
                if let Some(dtype) = DType::ALL.iter().find(|dtype| dtype.size() == size) {
                    elements.push(Element { object: object.unbind(), dtype: dtype.bits(), opaque: true });
                }
            }
            Ok(Self { functions: module.extract()?, elements })
        })
    }

    /// What gk makes of a `torch.dtype`.
    pub fn element(&self, object: &Bound<'_, PyAny>) -> Option<&Element> {
        self.elements.iter().find(|element| element.object.is(object))
    }

    /// The `torch.dtype` of one of gk's types.
    pub fn element_of(&self, dtype: DType) -> &Element {
        // The list starts with `DType::ALL`, which is in the order of the enum.
        &self.elements[dtype as usize]
    }

    /// Whether this is a tensor, and not of a subclass that may have its own idea of an op.
    pub fn is_plain(&self, object: &Bound<'_, PyAny>) -> bool {
        self.functions.plain_types.iter().any(|plain| plain.as_ptr() == object.get_type_ptr().cast())
    }

    /// Whether a mode, a transform or a tracer must see this thread's calls.
    pub fn is_intercepting(&self, py: Python<'_>) -> PyResult<bool> {
        any(py, &self.functions.interceptors)
    }

    pub fn is_autocast_enabled(&self, py: Python<'_>) -> PyResult<bool> {
        self.functions.is_autocast_enabled.bind(py).call0()?.is_truthy()
    }

    /// Whether autograd, in either mode, may have to follow a call on these tensors.
    pub fn may_differentiate<'py>(
        &self,
        py: Python<'py>,
        tensors: impl Iterator<Item = Bound<'py, PyAny>>,
    ) -> PyResult<bool> {
        if self.functions.is_grad_enabled.bind(py).call0()?.is_truthy()? {
            for tensor in tensors {
                if tensor.getattr(intern!(py, "requires_grad"))?.is_truthy()? {
                    return Ok(true);
                }
            }
        }
        Ok(self.functions.forward_ad.bind(py).getattr(intern!(py, "_current_level"))?.extract::<i64>()? >= 0)
    }

    /// Whether f32 convolutions, or else other products, may use TF32.
    pub fn allows_tf32(&self, py: Python<'_>, convolution: bool) -> PyResult<bool> {
        let op = if convolution { intern!(py, "conv") } else { intern!(py, "matmul") };
        let precision = self.functions.fp32_precision.bind(py).call1((intern!(py, "cuda"), op))?;
        Ok(precision.cast::<PyString>()? == "tf32")
    }

    /// Adds to a key the settings by which PyTorch picks among its own kernels.
    pub fn push_backends(&self, py: Python<'_>, card: Card, key: &mut Vec<i64>) -> PyResult<()> {
        for setting in if card.is_some() { &self.functions.cuda_backends } else { &self.functions.cpu_backends } {
            key.push(setting.bind(py).call0()?.hash()? as i64);
        }
        Ok(())
    }

    /// Makes a card the current one, and runs `work` on its current stream.
    pub fn on<T>(&self, py: Python<'_>, card: Card, work: impl FnOnce(Device) -> PyResult<T>) -> PyResult<T> {
        let Some(ordinal) = card else { return work(Device::cpu()) };
        let functions = &self.functions;
        let stream = functions.current_stream.bind(py).call1((ordinal,))?.extract()?;
        // SAFETY: PyTorch uses the primary context, and its current stream lives until another is made current.
        let device = unsafe { Device::from_raw_stream(ordinal, stream) }.map_err(exception)?;
        let device = settings::apply(device, any(py, &functions.deterministic)?);
        let previous: i64 = functions.enter_device.bind(py).call1((ordinal,))?.extract()?;
        let result = work(device);
        if previous != ordinal as i64 {
            functions.leave_device.bind(py).call1((previous,))?;
        }
        result
    }

    /// A tensor of the given shape, strides and dtype, and its address. Within [`Self::on`], for the same card.
    pub fn empty<'py>(&self, card: Card, layout: &Bound<'py, PyTuple>) -> PyResult<(Bound<'py, PyAny>, usize)> {
        let allocate = if card.is_some() { &self.functions.empty_cuda } else { &self.functions.empty_cpu };
        let tensor = allocate.bind(layout.py()).call1(layout)?;
        let address = address_of(&tensor)?;
        Ok((tensor, address))
    }
}

/// The address of a tensor's element `[0, 0, ..]`.
pub fn address_of(tensor: &Bound<'_, PyAny>) -> PyResult<usize> {
    tensor.call_method0(intern!(tensor.py(), "data_ptr"))?.extract()
}

fn any(py: Python<'_>, conditions: &[Py<PyAny>]) -> PyResult<bool> {
    conditions.iter().try_fold(false, |found, condition| Ok(found || condition.bind(py).call0()?.is_truthy()?))
}
