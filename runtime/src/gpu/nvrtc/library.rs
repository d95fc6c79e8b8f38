//! NVRTC's C interface. cudarc's loader cannot be given a path.

use std::ffi::{CString, c_char, c_int, c_void};
use std::path::Path;
use std::{ptr, thread};

use libloading::Library;
use serde::{Deserialize, Serialize};

use super::release::Release;
use crate::gpu::driver::loader_message;

type Program = *mut c_void;
type Strings = *const *const c_char;

/// The pair of functions that give the size of one of a program's results, and then its bytes.
struct Getter(unsafe extern "C" fn(Program, *mut usize) -> c_int, unsafe extern "C" fn(Program, *mut u8) -> c_int);

/// What to compile, and how.
#[derive(Serialize, Deserialize)]
pub(super) struct Job {
    pub file: String,
    pub source: String,
    /// The name and the text of each.
    pub headers: Vec<(String, String)>,
    pub options: Vec<String>,
}

/// The cubin and the log, or else the log.
pub(super) type Compiled = Result<(Vec<u8>, String), String>;

/// A loaded NVRTC.
pub(super) struct Nvrtc {
    pub release: Release,
    create: unsafe extern "C" fn(*mut Program, *const c_char, *const c_char, c_int, Strings, Strings) -> c_int,
    compile: unsafe extern "C" fn(Program, c_int, Strings) -> c_int,
    destroy: unsafe extern "C" fn(*mut Program) -> c_int,
    log: Getter,
    cubin: Getter,
    _libraries: (Library, Option<Library>),
}

impl Nvrtc {
    /// Loads the library, or says why not.
    pub fn load(path: &Path) -> Result<Self, String> {
        let (mut major, mut minor) = (0, 0);
        // SAFETY: the signatures are those of nvrtc.h, and the library lives as long as the pointers.
        (|| unsafe {
            let library = Library::new(path)?;
            library.get::<unsafe extern "C" fn(*mut u32, *mut u32) -> c_int>("nvrtcVersion")?(&mut major, &mut minor);
            // NVRTC opens this by name alone, which works off the loader's path only if it is open already.
            let builtins = Library::new(path.with_file_name(format!("libnvrtc-builtins.so.{major}.{minor}"))).ok();
            let mut count = 0;
            library.get::<unsafe extern "C" fn(*mut u32) -> c_int>("nvrtcGetNumSupportedArchs")?(&mut count);
            let mut sms = vec![0; count as usize];
            library.get::<unsafe extern "C" fn(*mut u32) -> c_int>("nvrtcGetSupportedArchs")?(sms.as_mut_ptr());
            Ok(Self {
                release: Release { major, minor, sms },
                create: *library.get("nvrtcCreateProgram")?,
                compile: *library.get("nvrtcCompileProgram")?,
                destroy: *library.get("nvrtcDestroyProgram")?,
                log: Getter(*library.get("nvrtcGetProgramLogSize")?, *library.get("nvrtcGetProgramLog")?),
                cubin: Getter(*library.get("nvrtcGetCUBINSize")?, *library.get("nvrtcGetCUBIN")?),
                _libraries: (library, builtins),
            })
        })()
        .map_err(|error| loader_message(&error))
    }

    /// Uses a thread of its own, since NVRTC recurses through templates and the caller's stack may be small.
    pub fn compile(&self, job: &Job) -> Compiled {
        let work = || self.compile_on_this_thread(job);
        thread::scope(|scope| match thread::Builder::new().stack_size(64 << 20).spawn_scoped(scope, work) {
            Ok(worker) => worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            Err(_) => work(),
        })
    }

    fn compile_on_this_thread(&self, Job { file, source, headers, options }: &Job) -> Compiled {
        let main = CStrings::new([source, file])?;
        let names = CStrings::new(headers.iter().map(|(name, _)| name))?;
        let texts = CStrings::new(headers.iter().map(|(_, text)| text))?;
        let flags = CStrings::new(options)?;
        let (mut program, count) = (ptr::null_mut(), headers.len() as c_int);
        // SAFETY: the strings outlive the program, the lists have the lengths given, and the program is destroyed last.
        let (status, log, cubin) = unsafe {
            let status =
                (self.create)(&mut program, main.pointers[0], main.pointers[1], count, texts.list(), names.list());
            if status != 0 {
                return Err(format!("nvrtcCreateProgram failed with error {status}"));
            }
            let status = (self.compile)(program, options.len() as c_int, flags.list());
            let results = (status, self.log.get(program), self.cubin.get(program));
            (self.destroy)(&mut program);
            results
        };
        let log = String::from_utf8_lossy(&log).replace('\0', "");
        match status {
            0 if !cubin.is_empty() => Ok((cubin, log)),
            _ if log.is_empty() => Err(format!("nvrtcCompileProgram gave status {status} and no cubin")),
            _ => Err(log),
        }
    }
}

impl Getter {
    /// The result, which is empty if there is none.
    ///
    /// # Safety
    /// The program must be alive.
    unsafe fn get(&self, program: Program) -> Vec<u8> {
        let mut size = 0;
        // SAFETY: the buffer has the size that NVRTC asks for.
        unsafe {
            if self.0(program, &mut size) != 0 || size == 0 {
                return Vec::new();
            }
            let mut bytes = vec![0; size];
            if self.1(program, bytes.as_mut_ptr()) == 0 { bytes } else { Vec::new() }
        }
    }
}

/// An array of C strings.
struct CStrings {
    pointers: Vec<*const c_char>,
    _strings: Vec<CString>,
}

impl CStrings {
    fn new<'a>(texts: impl IntoIterator<Item = &'a String>) -> Result<Self, String> {
        let strings = texts.into_iter().map(|text| CString::new(text.as_str()).map_err(|error| error.to_string()));
        let strings = strings.collect::<Result<Vec<_>, _>>()?;
        Ok(Self { pointers: strings.iter().map(|string| string.as_ptr()).collect(), _strings: strings })
    }

    fn list(&self) -> Strings {
        if self.pointers.is_empty() { ptr::null() } else { self.pointers.as_ptr() }
    }
}
