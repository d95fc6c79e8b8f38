//! Makes memory that is already filled a node of candle's graph, with any number of sources.

use std::sync::{Arc, Mutex, PoisonError};

use candle_core::{Context, CpuStorage, CudaStorage, CustomOp3, DType, Layout, Result, Shape, Storage, Tensor, bail};

use crate::memory::Place;
use crate::run::Output;

/// From a node's value and its gradient to the gradient of each of its sources.
pub type Backward = Box<dyn Fn(&Tensor, &Tensor) -> Result<Vec<Tensor>> + Send + Sync>;

/// One of candle's ops has at most this many sources.
const SOURCES: usize = 3;

/// Further sources hang from a scalar that stands in for them. candle reaches that node next, and finds their
/// gradients waiting.
pub fn attach(output: Output, sources: &[Tensor], backward: Backward) -> Result<Tensor> {
    if let [first, .., last] | [first @ last] = sources
        && sources.len() <= SOURCES
    {
        let node = Attached { output: Mutex::new(Some(output)), backward };
        return first.apply_op3(sources.get(1).unwrap_or(last), last, node);
    }
    let (near, far) = sources.split_at_checked(SOURCES - 1).context("a node has no source")?;
    let waiting = Arc::new(Mutex::new(Vec::new()));
    let (taken, device) = (Arc::clone(&waiting), near[0].device());
    let take =
        move |_: &Tensor, _: &Tensor| Ok(std::mem::take(&mut *taken.lock().unwrap_or_else(PoisonError::into_inner)));
    let scalar = Output { storage: Place::new(device)?.allocate(DType::F32, 1)?, shape: Vec::new() };
    let stand_in = attach(scalar, far, Box::new(take))?;
    let share = move |value: &Tensor, gradient: &Tensor| {
        let mut gradients = backward(value, gradient)?;
        *waiting.lock().unwrap_or_else(PoisonError::into_inner) = gradients.split_off(SOURCES - 1);
        gradients.push(Tensor::zeros((), DType::F32, value.device())?);
        Ok(gradients)
    };
    attach(output, &[near, &[stand_in]].concat(), Box::new(share))
}

struct Attached {
    output: Mutex<Option<Output>>,
    backward: Backward,
}

impl Attached {
    fn take(&self) -> Option<(Storage, Shape)> {
        let output = self.output.lock().unwrap_or_else(PoisonError::into_inner).take()?;
        Some((output.storage, output.shape.into()))
    }
}

impl CustomOp3 for Attached {
    fn name(&self) -> &'static str {
        "gk"
    }

    fn cpu_fwd(
        &self,
        _: &CpuStorage,
        _: &Layout,
        _: &CpuStorage,
        _: &Layout,
        _: &CpuStorage,
        _: &Layout,
    ) -> Result<(CpuStorage, Shape)> {
        let Some((Storage::Cpu(storage), shape)) = self.take() else { bail!("the output is not on the CPU") };
        Ok((storage, shape))
    }

    fn cuda_fwd(
        &self,
        _: &CudaStorage,
        _: &Layout,
        _: &CudaStorage,
        _: &Layout,
        _: &CudaStorage,
        _: &Layout,
    ) -> Result<(CudaStorage, Shape)> {
        let Some((Storage::Cuda(storage), shape)) = self.take() else { bail!("the output is not on a card") };
        Ok((storage, shape))
    }

    /// A source that was repeated to make up the three gets no second gradient.
    fn bwd(
        &self,
        _: &Tensor,
        _: &Tensor,
        _: &Tensor,
        value: &Tensor,
        gradient: &Tensor,
    ) -> Result<(Option<Tensor>, Option<Tensor>, Option<Tensor>)> {
        let mut gradients = (self.backward)(value, gradient)?.into_iter();
        Ok((gradients.next(), gradients.next(), gradients.next()))
    }
}
