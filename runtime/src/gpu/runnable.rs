//! A plan whose kernels are loaded, and its launch. This is the path of every call, so it neither locks nor allocates.

use std::sync::Arc;
use std::{array, mem, ptr};

use super::card::Card;
use super::module::Module;
use super::statistics::Usage;
use super::sys::{CUlaunchAttribute, CUlaunchAttributeID, CUlaunchConfig};
use super::tensor_map::Encoder;
use super::{GpuError, Stream};
use crate::Schedule;
use crate::plan::{Address, Buffer, Kernel, Plan, TensorMap, Wiring};

/// The 8-byte words that a kernel's parameter can have.
const MOST_WORDS: usize = 512;

/// What differs between two launches of one plan.
#[derive(Clone, Copy)]
pub(super) struct Operands<'a> {
    /// By view, the address of the tensor.
    pub addresses: &'a [usize],
    /// By view, the bytes from there to the view.
    pub offsets: &'a [i64],
    pub floats: &'a [f64],
    pub scratch: usize,
}

impl Operands<'_> {
    fn at(&self, Address { buffer, offset }: Address) -> usize {
        let start = match buffer {
            Buffer::View(view) => self.addresses[view.0].wrapping_add_signed(self.offsets[view.0] as isize),
            Buffer::Scratch => self.scratch,
        };
        start.wrapping_add_signed(offset as isize)
    }

    fn first_element(&self, map: &TensorMap) -> usize {
        self.at(Address { buffer: map.buffer, offset: map.offset })
    }
}

/// A plan, ready for any stream of its card.
pub(super) struct Runnable {
    pub label: String,
    pub scratch_bytes: usize,
    schedule: Schedule,
    steps: Vec<Step>,
}

impl Runnable {
    /// `steps` has one for each of the plan's kernels.
    pub fn new(plan: &Plan, steps: Vec<Step>) -> Self {
        Self {
            label: plan.label.clone(),
            scratch_bytes: plan.scratch_bytes,
            schedule: Schedule::of(plan.schedule),
            steps,
        }
    }

    /// Marks the plan as one that real calls use, and gives its counters. Its kernels then stay loaded for good,
    /// since a captured graph can run them at any later time.
    pub fn adopt(&self) -> &'static Usage {
        self.steps.iter().for_each(|step| mem::forget(Arc::clone(&step.module)));
        let usage = Usage::of(self.schedule, &self.label);
        usage.chosen.raise();
        usage
    }

    /// Queues each kernel.
    ///
    /// # Safety
    /// The operands must be those that the plan was made for, with scratch memory of its size, on the stream's card.
    #[inline]
    pub unsafe fn launch(&self, stream: &Stream, operands: Operands<'_>) -> Result<(), GpuError> {
        // SAFETY: the context is current, and the caller vouches for the rest.
        stream.enqueue(|| self.steps.iter().try_for_each(|step| unsafe { step.launch(stream, operands) }))
    }
}

/// The launch of one kernel.
pub(super) struct Step {
    module: Arc<Module>,
    blocks: u32,
    threads: u32,
    cluster: u32,
    shared_bytes: u32,
    /// Whether it may start while the kernel before it is still running.
    overlaps: bool,
    maps: Vec<Encoder>,
    wiring: Wiring,
    words: Vec<i64>,
}

impl Step {
    /// Checks all that can be checked before a launch. The operands need have no scratch memory yet.
    pub fn new(
        card: &Card,
        kernel: &Kernel,
        module: Arc<Module>,
        words: &[i64],
        overlap: bool,
        operands: Operands<'_>,
    ) -> Result<Self, GpuError> {
        let wiring =
            kernel.wiring.clone().unwrap_or_else(|| Wiring::direct(operands.addresses.len(), operands.floats.len()));
        let count = 16 * kernel.maps.len() + wiring.views.len() + 1 + wiring.floats.len() + words.len();
        if count > MOST_WORDS {
            let reason = format!("its arguments take {} bytes, and the limit is {}", 8 * count, 8 * MOST_WORDS);
            return Err(GpuError::Unlaunchable { kernel: kernel.name.clone(), reason });
        }
        module.admit(kernel)?;
        let _current = card.enter()?;
        // Any aligned address on the card can stand in for the scratch memory's.
        let operands =
            Operands { scratch: operands.addresses.iter().max().map_or(0, |address| address & !255), ..operands };
        let maps =
            kernel.maps.iter().map(|map| Encoder::new(card.driver, &kernel.name, map, operands.first_element(map)));
        let Kernel { blocks, threads, cluster, shared_bytes, .. } = *kernel;
        // Drivers before 12.3 cannot capture an overlapping launch in a graph.
        let overlaps = overlap && card.target.sm >= 90 && card.driver.version >= 12030;
        Ok(Self {
            module,
            blocks,
            threads,
            cluster,
            shared_bytes,
            overlaps,
            maps: maps.collect::<Result<_, _>>()?,
            wiring,
            words: words.to_vec(),
        })
    }

    /// # Safety
    /// As [`Runnable::launch`], with the card's context current.
    pub unsafe fn launch(&self, stream: &Stream, operands: Operands<'_>) -> Result<(), GpuError> {
        if self.blocks == 0 {
            return Ok(());
        }
        let driver = stream.card.driver;
        let mut args = Args { words: [0; MOST_WORDS], count: 0 };
        for encoder in &self.maps {
            args.extend(encoder.at(driver, operands.first_element(&encoder.map))?.0);
        }
        args.extend(self.wiring.addresses().map(|address| operands.at(address) as u64));
        args.extend(self.wiring.floats.iter().map(|&float| operands.floats[float].to_bits()));
        args.extend(self.words.iter().map(|word| *word as u64));

        let mut attributes: [_; 2] = array::from_fn(|_| CUlaunchAttribute {
            id: CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_IGNORE,
            pad: 0,
            value: [0; 16],
        });
        let mut count = 0;
        if self.overlaps {
            attributes[count].id = CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
            attributes[count].value[0] = 1;
            count += 1;
        }
        if self.cluster > 1 {
            attributes[count].id = CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
            attributes[count].value[..3].copy_from_slice(&[self.cluster, 1, 1]);
            count += 1;
        }
        let config = CUlaunchConfig {
            gridDim: [self.blocks, 1, 1],
            blockDim: [self.threads, 1, 1],
            sharedMemBytes: self.shared_bytes,
            hStream: stream.raw(),
            attrs: attributes.as_mut_ptr(),
            numAttrs: count as u32,
        };
        let mut parameters = [args.words.as_mut_ptr().cast()];
        // SAFETY: the one parameter is laid out as `Kernel` says, and the driver copies it before it returns.
        unsafe { driver.cuLaunchKernelEx(&config, self.module.function, parameters.as_mut_ptr(), ptr::null_mut()) }
    }
}

/// A `gk::Args`. The driver reads as much of it as the kernel declares.
#[repr(C, align(64))]
struct Args {
    words: [u64; MOST_WORDS],
    count: usize,
}

impl Args {
    fn extend(&mut self, words: impl IntoIterator<Item = u64>) {
        for word in words {
            self.words[self.count] = word;
            self.count += 1;
        }
    }
}
