//! What `gk.enable()` does for each call of a PyTorch op that it has met before.

use gk::call::Cache;
use pyo3::prelude::*;
use pyo3::types::{PyInt, PyList, PyTuple};

use crate::arguments::Arguments;
use crate::error::{Error, catching};
use crate::intern::intern;
use crate::op::{Call, Geometry, Op, one_or_tuple};
use crate::torch::{Card, Torch, address_of};

/// How many plans one of PyTorch's ops keeps.
const PLANS: usize = 4096;

/// The plans for one of PyTorch's ops. `args` are those of its kernel, with dense tensors on the CPU or on CUDA.
#[pyclass(frozen, module = "gk._native")]
pub struct Plans(Cache<Plan>);

struct Plan {
    /// What the call is counted as.
    name: Py<PyAny>,
    /// Together their outputs are the results. An absent step gives `None`.
    steps: Vec<Option<Step>>,
}

struct Step {
    call: Call,
    /// For each tensor parameter, its place among the kernel's arguments.
    sources: Vec<Option<usize>>,
}

/// An op, its arguments, [`Step::sources`], and the layouts that [`Op::prepare`] is to give the outputs.
type Described<'py> = (Bound<'py, Op>, Bound<'py, PyTuple>, Vec<Option<usize>>, Vec<(Vec<usize>, Geometry)>);

#[pymethods]
impl Plans {
    #[new]
    fn new() -> Self {
        Self(Cache::new(PLANS))
    }

    /// Keeps a plan for calls like this one. Each tensor of a step must be a view of its source, from the same address.
    fn add(&self, args: &Bound<'_, PyTuple>, name: Py<PyAny>, steps: Vec<Option<Described<'_>>>) -> PyResult<()> {
        catching(|| {
            let (py, torch) = (args.py(), Torch::get(args.py())?);
            let read = KernelArguments::read(torch, args)?;
            let prepare = |(op, args, sources, wanted): Described<'_>| {
                let arguments = Arguments::read(torch, op.get().ir()?, &args)?;
                if arguments.card != read.card || arguments.addresses != read.addresses_of(&sources) {
                    return Err(Error::new_err("a step's tensors are not its sources"));
                }
                Ok(Step { call: op.get().prepare(py, torch, &arguments, &wanted)?, sources })
            };
            let steps = steps.into_iter().map(|step| step.map(prepare).transpose()).collect::<PyResult<_>>()?;
            self.0.insert(&read.key, Plan { name, steps });
            Ok(())
        })
    }

    /// Runs the plan for a call, if there is one. Gives its name and the results.
    fn run<'py>(&self, args: &Bound<'py, PyTuple>) -> PyResult<Option<(Py<PyAny>, Bound<'py, PyAny>)>> {
        catching(|| {
            let (py, torch) = (args.py(), Torch::get(args.py())?);
            let read = KernelArguments::read(torch, args)?;
            let Some(plan) = self.0.get(&read.key) else { return Ok(None) };
            let mut results = Vec::new();
            torch.on(py, read.card, |device| {
                for step in &plan.steps {
                    let Some(Step { call, sources }) = step else {
                        results.push(py.None().into_bound(py));
                        continue;
                    };
                    // SAFETY: the key holds the card, type and layout of each tensor, so they are those that `add` saw.
                    results.extend(unsafe { call.launch(py, torch, device.clone(), &read.addresses_of(sources))? });
                }
                Ok(())
            })?;
            Ok(Some((plan.name.clone_ref(py), one_or_tuple(py, &results)?)))
        })
    }
}

struct KernelArguments {
    /// Equal for calls that differ only in their tensors' elements and addresses.
    key: Vec<i64>,
    /// One for each argument, and zero unless it is a tensor.
    addresses: Vec<usize>,
    /// Where the last tensor is.
    card: Card,
}

impl KernelArguments {
    fn read(torch: &Torch, args: &Bound<'_, PyTuple>) -> PyResult<Self> {
        let py = args.py();
        let (mut key, mut addresses, mut card) = (Vec::with_capacity(96), vec![0; args.len()], None);
        for (arg, address) in args.iter_borrowed().zip(&mut addresses) {
            if arg.is_none() {
                key.push(0);
            } else if let Ok(list) = arg.cast::<PyList>() {
                key.extend([1, list.len() as i64]);
                push_integers(&mut key, list.iter())?;
            } else if arg.is_instance_of::<PyInt>() {
                key.extend([2, arg.extract()?]);
            } else {
                let device: i64 = arg.call_method0(intern!(py, "get_device"))?.extract()?;
                let dtype = arg.getattr(intern!(py, "dtype"))?.as_ptr();
                let shape = arg.getattr(intern!(py, "shape"))?.cast_into::<PyTuple>()?;
                (card, *address) = (device.try_into().ok(), address_of(&arg)?);
                key.extend([3, device, dtype as i64, (*address % 16) as i64, shape.len() as i64]);
                push_integers(&mut key, shape.iter())?;
                push_integers(&mut key, arg.call_method0(intern!(py, "stride"))?.cast::<PyTuple>()?.iter())?;
            }
        }
        torch.push_backends(py, card, &mut key)?;
        Ok(Self { key, addresses, card })
    }

    fn addresses_of(&self, sources: &[Option<usize>]) -> Vec<usize> {
        sources.iter().map(|source| source.map_or(0, |position| self.addresses[position])).collect()
    }
}

fn push_integers<'py>(key: &mut Vec<i64>, items: impl Iterator<Item = Bound<'py, PyAny>>) -> PyResult<()> {
    for item in items {
        key.push(item.extract()?);
    }
    Ok(())
}
