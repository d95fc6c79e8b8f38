//! Checking mode: which point of the grid stored to each element.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

use gk_ir::{AccessId, TensorId, ViewId};

use super::builder::Builder;
use super::machine::Register;
use crate::grid::{Bound, GridError, Layout};

/// Which elements of a tensor a grid stored to.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Written {
    /// The tensor.
    pub tensor: TensorId,
    /// One for each element, in row-major order of the tensor's own indices.
    pub elements: Vec<bool>,
}

/// What checking mode has to know of a grid.
pub(super) struct Outputs {
    /// Each tensor that is stored to, with its name and its layout as the caller knows it.
    tensors: Vec<(TensorId, String, Layout)>,
    /// By view, the position of its tensor in `tensors`.
    positions: Vec<Option<usize>>,
    /// By access, its place in the spec.
    citations: Vec<String>,
}

/// The stores of one run.
pub(super) struct Ledger {
    /// By view, a position in `pages`.
    positions: Vec<Option<usize>>,
    pages: Vec<Page>,
    /// The least page, offset and access of any store to an element that another point had stored to.
    collision: Mutex<Option<(usize, i64, AccessId)>>,
}

/// The stores to one tensor.
struct Page {
    /// The offset of the lowest element, in bytes.
    lowest: i64,
    element_size: i64,
    /// For each place in the tensor's memory, the point that stored to it last, or zero.
    writers: Vec<AtomicU64>,
}

impl Outputs {
    pub fn new(bound: &Bound<'_>) -> Self {
        let mut tensors: Vec<(TensorId, String, Layout)> = Vec::new();
        let views = bound.grid.views.iter().zip(&bound.binding.layouts).enumerate();
        let positions = views.map(|(id, (view, layout))| {
            let layout = layout.as_ref().filter(|_| bound.grid.stores_to(ViewId(id)))?;
            tensors.iter().position(|(tensor, ..)| *tensor == view.tensor).or_else(|| {
                tensors.push((view.tensor, bound.view_name(ViewId(id)).to_owned(), layout.clone()));
                Some(tensors.len() - 1)
            })
        });
        let positions = positions.collect();
        Self {
            tensors,
            positions,
            citations: bound.grid.accesses.iter().map(|access| bound.op.cite(access.at)).collect(),
        }
    }

    pub fn ledger(&self) -> Ledger {
        let pages = self.tensors.iter().map(|(_, _, layout)| Page::new(layout)).collect();
        Ledger { positions: self.positions.clone(), pages, collision: Mutex::new(None) }
    }

    /// What a finished run's ledger shows.
    pub fn audit(&self, ledger: Ledger) -> Result<Vec<Written>, GridError> {
        if let Some((page, offset, access)) = ledger.collision.into_inner().unwrap_or_else(PoisonError::into_inner) {
            let (_, name, layout) = &self.tensors[page];
            let element = offsets(layout).position(|other| other == offset).unwrap_or(0);
            let mut index: Vec<_> = indices(layout, element as i64).collect();
            index.reverse();
            return Err(GridError::WrittenTwice { at: self.citations[access.0].clone(), tensor: name.clone(), index });
        }
        let written = self.tensors.iter().zip(&ledger.pages).map(|((tensor, _, layout), page)| Written {
            tensor: *tensor,
            elements: offsets(layout).map(|offset| page.writer(offset).load(Relaxed) != 0).collect(),
        });
        Ok(written.collect())
    }
}

impl Ledger {
    /// Notes that `point` stored to the element at `offset` bytes from the tensor's `[0, 0, ..]`.
    pub fn record(&self, access: AccessId, view: ViewId, offset: i64, point: u64) {
        let Some(page) = self.positions[view.0] else { return };
        let point = point.max(1);
        if ![0, point].contains(&self.pages[page].writer(offset).swap(point, Relaxed)) {
            let mut least = self.collision.lock().unwrap_or_else(PoisonError::into_inner);
            *least = least.iter().copied().chain([(page, offset, access)]).min();
        }
    }
}

impl Page {
    fn new(layout: &Layout) -> Self {
        let element_size = layout.dtype.size() as i64;
        let reaches = layout.shape.iter().zip(&layout.strides).map(|(size, stride)| (size - 1) * stride);
        let lowest = if layout.is_empty() { 0 } else { reaches.filter(|&reach| reach < 0).sum() };
        let writers = (0..=layout.span().unwrap_or(0)).map(|_| AtomicU64::new(0)).collect();
        Self { lowest: lowest * element_size, element_size, writers }
    }

    fn writer(&self, offset: i64) -> &AtomicU64 {
        &self.writers[((offset - self.lowest) / self.element_size) as usize]
    }
}

impl Builder {
    /// In checking mode, a 64-bit hash that names a point by its coordinates and by the point that it is nested in.
    pub fn name_point(&mut self, outer: Register, coords: Vec<Register>) -> Register {
        let name = self.register(size_of::<u64>());
        self.push(move |machine, lanes| {
            if machine.launch.ledger.is_some() {
                machine.compute(name, lanes, |machine, names: &mut [u64]| {
                    names.fill(name.index as u64);
                    for &part in [outer].iter().chain(&coords) {
                        for (name, &part) in names.iter_mut().zip(machine.read::<u64>(part)) {
                            *name = BuildHasherDefault::<DefaultHasher>::new().hash_one((*name, part));
                        }
                    }
                });
            }
        });
        name
    }
}

/// The offset in bytes of each element, in row-major order.
fn offsets(layout: &Layout) -> impl Iterator<Item = i64> {
    let count = if layout.is_empty() { 0 } else { layout.shape.iter().product() };
    (0..count).map(|element| {
        let steps = indices(layout, element).zip(layout.strides.iter().rev()).map(|(index, stride)| index * stride);
        steps.sum::<i64>() * layout.dtype.size() as i64
    })
}

/// The indices of the element at a row-major position, innermost first.
fn indices(layout: &Layout, element: i64) -> impl Iterator<Item = i64> {
    layout.shape.iter().rev().scan(element, |rest, size| Some(std::mem::replace(rest, *rest / size) % size))
}
