//! Hands a plan's kernels and tensors to the runner, as the stream of words that `runner/main.cc` reads.

use std::io::Write;
use std::path::PathBuf;
use std::process::Stdio;

use gk::DType;
use gk::grid::Layout;
use gk::plan::{Buffer, MapKind, Plan, Target, TensorMap, Wiring};

use crate::memory::Memory;
use crate::toolchain::{Toolchain, excerpt};

/// How kernels learn the sizes that their plan leaves open.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sizes {
    Known,
    Passed,
}

/// A position in a list of tensors, and bytes from that tensor's element `[0, 0, ..]`; `None` for no address.
pub type Address = Option<(usize, i64)>;

pub struct Job<'a> {
    plan: &'a Plan,
    sm: u32,
    /// For each kernel, its shared object and the words for its sizes.
    modules: Vec<(PathBuf, Vec<i64>)>,
}

impl<'a> Job<'a> {
    pub fn build(plan: &'a Plan, target: &Target, sizes: Sizes) -> Result<Self, String> {
        let modules = plan.kernels.iter().map(|kernel| {
            assert_eq!(kernel.cluster, 1, "the runner has no clusters");
            if kernel.shared_bytes > target.shared_per_block {
                return Err(format!("the card lacks {} bytes of shared memory", kernel.shared_bytes));
            }
            let (source, words) = kernel.render(|_| sizes == Sizes::Passed);
            Ok((Toolchain::get().compile(&source, &kernel.name, target.sm)?, words))
        });
        Ok(Self { plan, sm: target.sm, modules: modules.collect::<Result<_, _>>()? })
    }

    /// A fault, with the paths of the kernels' sources.
    pub fn cite(&self, fault: &str) -> String {
        let sources =
            self.modules.iter().map(|(module, _)| format!("\nsource: {}", module.with_extension("cu").display()));
        fault.trim_end().to_owned() + &sources.collect::<String>()
    }

    /// Runs the kernels in order. `views` are places in `tensors`.
    pub fn run(&self, tensors: &mut [Option<Memory>], views: &[Address], floats: &[f64]) -> Result<(), String> {
        let bytes = |count: usize| {
            Memory::poisoned(Layout { dtype: DType::U8, shape: vec![count as i64], strides: vec![1], misalignment: 0 })
        };
        let mut buffers: Vec<_> = tensors.iter().map(|tensor| tensor.clone().unwrap_or_else(|| bytes(0))).collect();
        buffers.push(bytes(self.plan.scratch_bytes));

        let mut command = Toolchain::get().runner();
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        // If the runner stops before it has read everything, it says why.
        let _ = child.stdin.take().unwrap().write_all(&self.encode(&buffers, views, floats));
        let output = child.wait_with_output().unwrap();
        if !output.status.success() {
            return Err(format!("{}\nthe runner stopped with {}", excerpt(&output.stderr), output.status));
        }
        let mut answer = &output.stdout[..];
        for bytes in tensors.iter_mut().flatten().map(Memory::bytes_mut) {
            bytes.copy_from_slice(answer.split_off(..bytes.len()).unwrap());
        }
        Ok(())
    }

    /// The last buffer is the scratch memory.
    fn encode(&self, buffers: &[Memory], views: &[Address], floats: &[f64]) -> Vec<u8> {
        let mut stream = Stream { bytes: Vec::new(), buffers };
        let scratch = Some((buffers.len() - 1, 0));
        stream.word(buffers.len());
        for (i, buffer) in buffers.iter().enumerate() {
            // Scratch memory is aligned to 256, and tensors to no more than their layouts say.
            let misalignment = usize::from(buffer.layout.misalignment).wrapping_sub(buffer.origin) % 16;
            stream.word(if i + 1 == buffers.len() { 0 } else { 16 + misalignment });
            stream.text(buffer.bytes());
        }
        stream.word(self.modules.len());
        for (kernel, (module, passed)) in self.plan.kernels.iter().zip(&self.modules) {
            stream.text(module.as_os_str().as_encoded_bytes());
            [self.sm, kernel.blocks, kernel.threads, kernel.shared_bytes]
                .into_iter()
                .for_each(|word| stream.word(word));
            let place = |buffer: Buffer| if let Buffer::View(view) = buffer { views[view.0] } else { scratch };
            stream.word(kernel.maps.len());
            for map in &kernel.maps {
                stream.map(map, place(map.buffer));
            }
            let wiring = kernel.wiring.clone().unwrap_or_else(|| Wiring::direct(views.len(), floats.len()));
            stream.word(wiring.views.len() + 1);
            for at in wiring.addresses() {
                stream.address(place(at.buffer).map(|(buffer, start)| (buffer, start + at.offset)));
            }
            let floats = wiring.floats.iter().map(|&float| floats[float].to_bits() as i64);
            stream.list(&floats.chain(passed.iter().copied()).collect::<Vec<_>>());
        }
        stream.bytes
    }
}

struct Stream<'a> {
    bytes: Vec<u8>,
    buffers: &'a [Memory],
}

impl Stream<'_> {
    fn word(&mut self, word: impl TryInto<i128>) {
        // A negative stride that was cast to `u64` comes out negative again, for the runner to refuse.
        self.bytes.extend((word.try_into().ok().unwrap() as i64).to_ne_bytes());
    }

    fn list(&mut self, words: &[impl Copy + TryInto<i128>]) {
        self.word(words.len());
        words.iter().for_each(|&word| self.word(word));
    }

    fn text(&mut self, bytes: &[u8]) {
        self.word(bytes.len());
        self.bytes.extend(bytes);
    }

    fn address(&mut self, address: Address) {
        self.word(address.map_or(-1, |(buffer, _)| buffer as i64));
        self.word(address.map_or(0, |(buffer, offset)| self.buffers[buffer].origin as i64 + offset));
    }

    fn map(&mut self, map: &TensorMap, start: Address) {
        self.address(start.map(|(buffer, offset)| (buffer, offset + map.offset)));
        self.word(map.dtype.size());
        self.word(i64::from(map.dtype == gk::DType::F32));
        self.list(&map.sizes);
        self.list(&map.strides);
        self.list(&map.steps);
        let (sides, lower, upper, channels, pixels): (&[_], &[_], &[_], _, _) = match &map.kind {
            MapKind::Box(sides) => (sides, &[], &[], 0, 0),
            MapKind::Window { lower, upper, channels, pixels } => (&[], lower, upper, *channels, *pixels),
        };
        self.list(sides);
        self.list(lower);
        self.list(upper);
        self.word(channels);
        self.word(pixels);
        self.word(u8::from(map.swizzled));
    }
}
