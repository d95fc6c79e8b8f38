//! The addresses of candle's tensors, and new memory from candle's allocator.

use std::cell::RefCell;
use std::marker::PhantomData;

#[cfg(feature = "cuda")]
use candle_core::cuda::cudarc::driver::{CudaStream, DevicePtr, DevicePtrMut, SyncOnDrop};
#[cfg(feature = "cuda")]
use candle_core::cuda::{CudaDevice, CudaStorage, CudaStorageSlice};
use candle_core::{CpuStorage, DType, Device, Error, InplaceOp1, Layout, Result, Storage, Tensor, bail};

/// Evaluates `$body` with `$data` bound to the buffer in one of candle's enums of storage.
macro_rules! with_buffer {
    ($kind:ident, $storage:expr, $data:ident => $body:expr) => {
        with_buffer!($kind, $storage, $data, $body, U8 U32 I16 I32 I64 F16 BF16 F32 F64 F8E4M3 F6E2M3 F6E3M2 F4 F8E8M0)
    };
    ($kind:ident, $storage:expr, $data:ident, $body:expr, $($variant:ident)*) => {
        match $storage { $($kind::$variant($data) => $body,)* }
    };
}

/// One of candle's devices, as gk sees it.
pub struct Place {
    pub device: gk::Device,
    #[cfg(feature = "cuda")]
    card: Option<(CudaDevice, std::sync::Arc<CudaStream>)>,
}

/// The address of a buffer. On a card, dropping it tells cudarc that the work on the buffer has been queued.
pub struct Loan<'a> {
    pub address: usize,
    #[cfg(feature = "cuda")]
    _event: Option<SyncOnDrop<'a>>,
    _buffer: PhantomData<&'a ()>,
}

impl<'a> Loan<'a> {
    fn on_cpu(address: usize) -> Self {
        Self {
            address,
            #[cfg(feature = "cuda")]
            _event: None,
            _buffer: PhantomData::<&'a ()>,
        }
    }

    #[cfg(feature = "cuda")]
    fn on_card((address, event): (u64, SyncOnDrop<'a>)) -> Self {
        Self { address: address as usize, _event: Some(event), _buffer: PhantomData }
    }
}

fn elsewhere() -> Error {
    Error::msg("gk-candle runs on the CPU, and with its feature `cuda` on CUDA devices")
}

impl Place {
    pub fn new(device: &Device) -> Result<Self> {
        match device {
            Device::Cpu => Ok(Self {
                device: gk::Device::cpu(),
                #[cfg(feature = "cuda")]
                card: None,
            }),
            #[cfg(feature = "cuda")]
            Device::Cuda(card) => {
                let device = gk::Device::from_cudarc(card.cuda_stream()).map_err(Error::wrap)?;
                let device = device.with_tf32(candle_core::cuda::gemm_reduced_precision_f32());
                Ok(Self { device, card: Some((card.clone(), card.cuda_stream())) })
            }
            _ => Err(elsewhere()),
        }
    }

    /// Memory for an output, which the op fills.
    pub fn allocate(&self, dtype: DType, count: usize) -> Result<Storage> {
        macro_rules! of_type {
            ($kind:ident, $make:expr) => { of_type!($kind, $make, U8 I16 I32 I64 F16 BF16 F32 F64) };
            ($kind:ident, $make:expr, $($variant:ident)*) => {
                match dtype {
                    $(DType::$variant => $kind::$variant($make),)*
                    other => bail!("gk has no tensors of type {other:?}"),
                }
            };
        }
        #[cfg(feature = "cuda")]
        if let Some((card, _)) = &self.card {
            // SAFETY: the op stores to or fills every element before anything can read one.
            let slice = of_type!(CudaStorageSlice, unsafe { card.alloc(count)? });
            return Ok(Storage::Cuda(CudaStorage { slice, device: card.clone() }));
        }
        Ok(Storage::Cpu(of_type!(CpuStorage, zeros(count)?)))
    }

    fn read<'a>(&'a self, storage: &'a Storage) -> Result<Loan<'a>> {
        match storage {
            Storage::Cpu(storage) => {
                Ok(Loan::on_cpu(with_buffer!(CpuStorage, storage, data => data.as_ptr() as usize)))
            }
            #[cfg(feature = "cuda")]
            Storage::Cuda(storage) => {
                let (_, stream) = self.card.as_ref().ok_or_else(elsewhere)?;
                Ok(Loan::on_card(with_buffer!(CudaStorageSlice, &storage.slice, data => data.device_ptr(stream))))
            }
            _ => Err(elsewhere()),
        }
    }

    pub fn write<'a>(&'a self, storage: &'a mut Storage) -> Result<Loan<'a>> {
        match storage {
            Storage::Cpu(storage) => Ok(write_on_cpu(storage)),
            #[cfg(feature = "cuda")]
            Storage::Cuda(storage) => self.write_on_card(storage),
            _ => Err(elsewhere()),
        }
    }

    #[cfg(feature = "cuda")]
    fn write_on_card<'a>(&'a self, storage: &'a mut CudaStorage) -> Result<Loan<'a>> {
        let (_, stream) = self.card.as_ref().ok_or_else(elsewhere)?;
        Ok(Loan::on_card(with_buffer!(CudaStorageSlice, &mut storage.slice, data => data.device_ptr_mut(stream))))
    }
}

fn write_on_cpu(storage: &mut CpuStorage) -> Loan<'_> {
    Loan::on_cpu(with_buffer!(CpuStorage, storage, data => data.as_mut_ptr() as usize))
}

/// Allocators align 16 bytes or more to 16, as an output must be.
fn zeros<T: Clone + Default>(count: usize) -> Result<Vec<T>> {
    let mut data = Vec::new();
    data.try_reserve_exact(count.max(16)).map_err(Error::wrap)?;
    data.resize(count, T::default());
    Ok(data)
}

/// A tensor parameter's argument, and whether the op changes it.
type Input<'a> = (Option<&'a Tensor>, bool);
type WithLoan<'a> = &'a mut dyn FnMut(Loan<'_>) -> Result<()>;
type Rest<'a> = &'a mut dyn FnMut(&mut Vec<usize>) -> Result<()>;

/// Calls `work` with the address of each input's first element, while it holds candle's locks on them all.
pub fn lend<T>(op: &str, inputs: &[Input<'_>], place: &Place, work: impl Fn(&[usize]) -> Result<T>) -> Result<T> {
    let storage_of = |tensor: &Tensor| std::ptr::from_ref::<Storage>(&tensor.storage_and_layout().0);
    for changed in inputs.iter().filter_map(|&(tensor, is_changed)| tensor.filter(|_| is_changed)) {
        let sharing =
            inputs.iter().filter_map(|input| input.0).filter(|other| storage_of(other) == storage_of(changed));
        if sharing.count() > 1 {
            bail!("{op}: a tensor that it changes shares its storage with another argument");
        }
    }
    let mut result = None;
    lock(inputs, place, &mut Vec::new(), &mut |addresses| work(addresses).map(|value| result = Some(value)))?;
    result.ok_or_else(elsewhere)
}

fn lock(inputs: &[Input<'_>], place: &Place, addresses: &mut Vec<usize>, then: Rest<'_>) -> Result<()> {
    let Some((&(tensor, is_changed), others)) = inputs.split_first() else { return then(addresses) };
    let offset = tensor.map_or(0, |tensor| tensor.layout().start_offset() * tensor.dtype().size_in_bytes());
    let mut rest = |loan: Loan<'_>| {
        addresses.push(loan.address + offset);
        lock(others, place, addresses, then)
    };
    match tensor {
        None => rest(Loan::on_cpu(0)),
        Some(tensor) if is_changed => tensor.inplace_op1(&Change(place, RefCell::new(&mut rest))),
        Some(tensor) => rest(place.read(&tensor.storage_and_layout().0)?),
    }
}

/// candle gives a tensor's storage for writing only to an op.
struct Change<'a>(#[cfg_attr(not(feature = "cuda"), allow(dead_code))] &'a Place, RefCell<WithLoan<'a>>);

impl InplaceOp1 for Change<'_> {
    fn name(&self) -> &'static str {
        "gk"
    }

    fn cpu_fwd(&self, storage: &mut CpuStorage, _: &Layout) -> Result<()> {
        self.1.borrow_mut()(write_on_cpu(storage))
    }

    #[cfg(feature = "cuda")]
    fn cuda_fwd(&self, storage: &mut CudaStorage, _: &Layout) -> Result<()> {
        self.1.borrow_mut()(self.0.write_on_card(storage)?)
    }
}
