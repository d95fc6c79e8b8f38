//! What a launcher does once its arguments are checked: allocate, fill and launch.

use gk_ir::{DType, GridId};
use smallvec::SmallVec;

use super::executable::{Key, Place};
use super::program::Loaded;
use super::scope::element;
use super::{Check, Program, Scalar};
use crate::grid::{Binding, Layout};
use crate::tensor::layout;
use crate::tensor::{Claim, expect_count, fill};
use crate::{Device, Refusal, Result, Tensor};

/// The tensors that a caller passes, by name.
#[derive(Clone, Copy, Debug)]
pub struct Arguments<'a> {
    /// The inputs; `None` for an absent one.
    pub inputs: &'a [(&'a str, Option<&'a Tensor>)],
    /// The outputs, with `None` for one to allocate, and the inputs that the op changes.
    pub outputs: &'a [(&'a str, Option<&'a Tensor>)],
}

impl Arguments<'_> {
    /// Checks that the tensors are all on `device` and that the outputs overlap nothing, and claims their memory.
    pub(super) fn admit(self, device: &Device) -> Result<Vec<Claim>, Refusal> {
        let all = self.outputs.iter().chain(self.inputs).enumerate();
        let all = all.filter_map(|(position, &(name, tensor))| Some((position, name, tensor?)));
        let mut claims: Vec<Claim> = Vec::new();
        for (position, name, tensor) in all.clone() {
            if tensor.device().card_id() != device.card_id() {
                let (found, expected) = (tensor.device().to_string(), device.to_string());
                return Err(Refusal::Device { tensor: name.into(), found, expected });
            }
            if tensor.device().stream() != device.stream() {
                return Err(Refusal::Stream { tensor: name.into() });
            }
            let writes = position < self.outputs.len();
            if writes {
                let layout @ Layout { shape, strides, .. } = tensor.as_ref();
                if layout.may_overlap_itself() {
                    return Err(Refusal::SelfOverlap {
                        tensor: name.into(),
                        shape: shape.clone(),
                        strides: strides.clone(),
                    });
                }
                let overlaps = |other: &Tensor| layout.overlaps(tensor.address(), other.as_ref(), other.address());
                if let Some((_, other, _)) = all.clone().find(|other| other.0 > position && overlaps(other.2)) {
                    return Err(Refusal::Overlap { tensor: name.into(), other: other.into() });
                }
            }
            // Outputs come first, so memory that is both read and written is claimed for writing.
            if !claims.iter().any(|claim| claim.is_on(tensor.storage())) {
                claims.extend(tensor.claim(name, writes)?);
            }
        }
        Ok(claims)
    }
}

/// An output or scratch tensor, as its spec declares it.
#[derive(Clone, Copy, Debug)]
pub struct Declared<'a> {
    /// Its name.
    pub name: &'a str,
    /// The type of its elements.
    pub dtype: DType,
    /// Its shape.
    pub shape: &'a [i64],
    /// The tensor whose order of dimensions it takes.
    pub like: Option<&'a Tensor>,
    /// What the elements that no grid stores to hold.
    pub fill: Scalar,
}

/// One run of a grid: a [`Binding`], borrowed, with its tensors and floats.
#[derive(Clone, Copy, Debug)]
pub struct Launch<'a> {
    /// The grid's position in its op.
    pub grid: usize,
    /// The value of each type parameter.
    pub types: &'a [DType],
    /// The sizes of each pack.
    pub packs: &'a [&'a [i64]],
    /// The integer and `bool` captures.
    pub integers: &'a [i64],
    /// The float captures.
    pub floats: &'a [f64],
    /// The tensor behind each view.
    pub views: &'a [Option<&'a Tensor>],
}

impl Launch<'_> {
    fn layouts(&self) -> impl Iterator<Item = Option<&Layout>> {
        self.views.iter().map(|view| view.map(AsRef::as_ref))
    }

    fn key(&self, place: &Place<'_>) -> Key {
        Key::new(place.kind, GridId(self.grid), self.types, self.packs.iter().copied(), self.integers, self.layouts())
    }

    fn binding(&self) -> Binding {
        Binding {
            grid: GridId(self.grid),
            types: self.types.into(),
            packs: self.packs.iter().map(|&pack| pack.into()).collect(),
            integers: self.integers.into(),
            layouts: self.layouts().map(|layout| layout.cloned()).collect(),
        }
    }
}

/// A call that is under way. Only the launcher generated with its program may drive it: that launcher passes each
/// tensor to [`Call::new`] or has it from [`Call::tensor`], and gives each grid the captures that it declares.
pub struct Call<'a> {
    program: &'a Loaded,
    place: Place<'a>,
    /// The fresh tensors that no grid has used yet, with their fills.
    blank: SmallVec<[(Tensor, Scalar); 4]>,
    _claims: Vec<Claim>,
}

impl<'a> Call<'a> {
    /// Starts a call.
    pub fn new(program: &'a Program, device: &'a Device, arguments: Arguments<'_>) -> Result<Self> {
        let program = program.loaded()?;
        let _claims = arguments.admit(device).map_err(|reason| reason.by(&program.op.name))?;
        Ok(Self { program, place: Place::new(device)?, blank: SmallVec::new(), _claims })
    }

    /// Checks a supplied output against its declaration, or else allocates the tensor.
    pub fn tensor(&mut self, supplied: Option<&Tensor>, declared: Declared<'_>) -> Result<Tensor> {
        let (check, Declared { name, dtype, shape, like, fill }) = (Check::new(&self.program.op.name), declared);
        let tensor = match supplied {
            Some(tensor) => check.tensor(name, tensor, dtype, shape).map(|()| tensor.clone())?,
            None => {
                let layout = layout::fresh(name, dtype, shape, like.map(AsRef::as_ref));
                Tensor::allocate(layout.map_err(|reason| check.refuse(reason))?, self.place.device)?
            }
        };
        self.blank.push((tensor.clone(), fill));
        Ok(tensor)
    }

    /// Runs a grid, after filling each tensor that it is the first to use and does not cover.
    pub fn launch(&mut self, launch: Launch<'_>) -> Result<()> {
        let (op, Launch { grid, integers, floats, views, .. }) = (&self.program.op, launch);
        let executable = self.program.executable(&launch.key(&self.place), &self.place, || launch.binding())?;
        expect_count(&op.name, "floats", integers.len() + floats.len(), op.grids[grid].captures.len())?;
        for (view, tensor) in op.grids[grid].views.iter().zip(views) {
            let Some(position) = self.blank.iter().position(|(blank, _)| tensor.is_some_and(|t| t.is(blank))) else {
                continue;
            };
            let blank = self.blank.swap_remove(position);
            if !executable.covers(view.tensor) {
                self.fill(&blank)?;
            }
        }
        let addresses: SmallVec<[usize; 8]> = views.iter().map(|view| view.map_or(0, Tensor::address)).collect();
        // SAFETY: the executable is for this place and these tensors' layouts. Each tensor is new or was admitted,
        // so it is on the device, and those that the grid stores to overlap nothing and are claimed.
        unsafe { executable.run(op, &self.place, &addresses, floats, None) }
    }

    /// Refuses the call unless a grid's accesses are proved safe. It runs nothing.
    pub fn prove(&self, launch: Launch<'_>) -> Result<()> {
        self.program.prove(&launch.key(&self.place), || launch.binding())
    }

    /// Fills the tensors that no grid has used.
    pub fn finish(self) -> Result<()> {
        self.blank.iter().try_for_each(|blank| self.fill(blank))
    }

    fn fill(&self, (tensor, value): &(Tensor, Scalar)) -> Result<()> {
        // SAFETY: the tensor is new, or an output that was admitted.
        unsafe { fill(self.place.device, tensor.address(), tensor.as_ref(), &element(*value, tensor.dtype())) }
    }
}
