//! A grid made ready for one binding on one kind of device.

use gk_ir::{DType, GridId, Op, TensorId};
use smallvec::SmallVec;

use crate::grid::{Analysis, Binding, Bound, GridError, Layout};
use crate::plan::Preferences;
use crate::{Device, Error, Result, Schedule, Tensor, cpu, gpu};

/// A device with its settings settled, for the length of a call.
pub(super) struct Place<'a> {
    pub device: &'a Device,
    pub kind: Kind,
    checking: bool,
}

/// What an executable depends on beside its binding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Kind {
    /// With settings while a recording plans its calls for cards.
    Cpu(Option<gpu::Settings>),
    Card {
        id: usize,
        settings: gpu::Settings,
    },
}

impl<'a> Place<'a> {
    pub fn new(device: &'a Device) -> Result<Self> {
        if device.is_cuda() {
            gpu::refuse_fork()?;
        }
        let settings = device.settings.or_environment()?;
        let preferences =
            Preferences { schedule: settings.schedule.flatten().map(Schedule::planned), tf32: settings.tf32 };
        let on_cards = gpu::Settings::new(preferences, settings.tuning.unwrap_or_default());
        let kind = match device.card_id() {
            Some(id) => Kind::Card { id, settings: on_cards },
            None => Kind::Cpu(gpu::is_planning_ahead().then_some(on_cards)),
        };
        Ok(Self { device, kind, checking: settings.checking.unwrap_or(false) })
    }
}

/// A [`Binding`] and a [`Kind`] as a string of words, which a later call can make with no allocation.
pub(super) struct Key(pub SmallVec<[i64; 128]>);

impl Key {
    pub fn new<'a>(
        kind: Kind,
        grid: GridId,
        types: &[DType],
        packs: impl Iterator<Item = &'a [i64]>,
        integers: &[i64],
        layouts: impl Iterator<Item = Option<&'a Layout>>,
    ) -> Self {
        let mut key = Self(SmallVec::new());
        std::hash::Hash::hash(&(kind, grid, types), &mut key);
        packs.for_each(|pack| key.list(pack));
        key.list(integers);
        for layout in layouts {
            let Some(Layout { dtype, shape, strides, misalignment }) = layout else {
                key.0.push(-1);
                continue;
            };
            key.0.push((*dtype as i64) << 8 | i64::from(*misalignment));
            key.list(shape);
            key.0.extend_from_slice(strides);
        }
        key
    }

    fn list(&mut self, words: &[i64]) {
        self.0.push(words.len() as i64);
        self.0.extend_from_slice(words);
    }
}

/// Records what a derived `Hash` feeds it, which tells unequal values apart, rather than mixing it.
impl std::hash::Hasher for Key {
    fn write(&mut self, bytes: &[u8]) {
        let word = |chunk: &[u8]| chunk.iter().fold(0, |word, &byte| word << 8 | i64::from(byte));
        self.0.extend(bytes.chunks(8).map(word));
    }

    fn finish(&self) -> u64 {
        unreachable!("a key is compared word by word")
    }
}

/// A grid that was proved safe for a binding, ready to run.
#[derive(Debug)]
pub(super) struct Executable {
    pub kind: Kind,
    engine: Engine,
    /// The tensors that it is proved to store to every element of.
    covered: Vec<TensorId>,
}

#[derive(Debug)]
enum Engine {
    Cpu(cpu::Sequence),
    Card(Box<gpu::Executable>),
}

impl Executable {
    pub fn new(op: &Op, binding: &Binding, cuda: &[&str], history: &gpu::History, place: &Place<'_>) -> Result<Self> {
        let (bound, analysis) = prove(op, binding)?;
        if let Kind::Cpu(Some(settings)) = place.kind {
            gpu::plan_ahead(&bound, &analysis, cuda, settings);
        }
        let engine = match (place.kind, place.device.stream()) {
            (Kind::Card { settings, .. }, Some(stream)) => {
                Engine::Card(gpu::Executable::new(stream, &bound, &analysis, cuda, settings, history).into())
            }
            _ => Engine::Cpu(cpu::Sequence::new(&bound, &analysis).map_err(|fault| faulty(op, fault))?),
        };
        let covered = if let Engine::Card(engine) = &engine { &engine.covered } else { &analysis.covered };
        let views = bound.grid.views.iter().zip(covered);
        let covered = views.filter(|(_, covered)| **covered).map(|(view, _)| view.tensor).collect();
        Ok(Self { kind: place.kind, engine, covered })
    }

    pub fn covers(&self, tensor: TensorId) -> bool {
        self.covered.contains(&tensor)
    }

    pub fn compile(&self) -> Result<()> {
        if let Engine::Card(engine) = &self.engine { Ok(engine.compile()?) } else { Ok(()) }
    }

    /// # Safety
    /// `place` must be of the executable's kind, and `addresses` must hold, for each view, that of a tensor there with
    /// the layout that was bound. Nothing else may use the tensors that the grid stores to.
    pub unsafe fn run(
        &self,
        op: &Op,
        place: &Place<'_>,
        addresses: &[usize],
        floats: &[f64],
        scratch: Option<gpu::Scratch<'_>>,
    ) -> Result<()> {
        // SAFETY: the caller's promise is what each engine asks for.
        unsafe {
            match (&self.engine, place.device.stream()) {
                (Engine::Card(engine), Some(stream)) => Ok(engine.launch(stream, addresses, floats, scratch)?),
                (Engine::Cpu(engine), None) => {
                    let words = [engine.scratch_bytes / 8];
                    let memory = (words[0] > 0).then(|| Tensor::zeros(DType::I64, &words, place.device)).transpose()?;
                    let scratch = memory.as_ref().map_or(0, Tensor::address);
                    engine.run(addresses, floats, scratch, place.checking).map_err(|fault| faulty(op, fault))
                }
                _ => unreachable!("an executable's key holds its kind of device"),
            }
        }
    }
}

/// Refuses a binding unless the grid's accesses are proved safe for it.
pub(super) fn prove<'a>(op: &'a Op, binding: &Binding) -> Result<(Bound<'a>, Analysis)> {
    let bound = Bound::new(op, binding).map_err(|fault| faulty(op, fault))?;
    let analysis = Analysis::new(&bound).map_err(|fault| faulty(op, fault))?;
    Ok((bound, analysis))
}

fn faulty(op: &Op, fault: GridError) -> Error {
    Error::Grid { op: op.name.clone(), fault: fault.into() }
}
