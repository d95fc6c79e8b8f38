//! Compiles in other processes. NVRTC's front end, about a third of a compile, runs for one thread of a process at a time.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Write};
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::sync::{Condvar, Mutex, OnceLock, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::library::{Compiled, Job, Nvrtc};
use crate::fork::PerProcess;
use crate::gpu::log::report;
use crate::gpu::{cores, lock};

/// Each holds about 100 MB, and a large machine often runs one process for each of its cards.
const MOST_WORKERS: usize = 16;
/// A worker that has had no job for this long is ended.
const PATIENCE: Duration = Duration::from_secs(10);
/// A worker's first line. The package may have been upgraded since this process loaded it.
const GREETING: &str = concat!("gk ", env!("CARGO_PKG_VERSION"));

static COMMAND: OnceLock<(OsString, Vec<OsString>)> = OnceLock::new();
static POOL: PerProcess<(Mutex<Pool>, Condvar)> = PerProcess::new();

/// From now on, kernels are compiled by processes that run this program, which must call [`serve_as_worker`].
pub fn set_worker_command(program: OsString, arguments: Vec<OsString>) {
    COMMAND.get_or_init(|| (program, arguments));
}

/// Compiles the jobs that come on standard input, until it ends.
pub fn serve_as_worker() -> io::Result<()> {
    let (mut input, mut output, mut libraries) = (io::stdin().lock(), io::stdout().lock(), HashMap::new());
    send(&mut output, &GREETING, &[])?;
    while !input.fill_buf()?.is_empty() {
        let (Request { library, job }, _) = receive(&mut input)?;
        let nvrtc = libraries.entry(library).or_insert_with_key(|path| Nvrtc::load(path.as_ref()));
        match nvrtc.as_ref().map_err(String::clone).and_then(|nvrtc| nvrtc.compile(&job)) {
            Ok((cubin, log)) => send(&mut output, &log, &cubin)?,
            Err(log) => send(&mut output, &log, &[])?,
        }
    }
    Ok(())
}

#[derive(Serialize, Deserialize)]
pub(super) struct Request {
    pub library: OsString,
    pub job: Job,
}

#[derive(Default)]
struct Pool {
    /// With the time at which each one's last job ended.
    idle: Vec<(Worker, Instant)>,
    busy: usize,
    /// Whether a thread is watching for workers to end.
    is_watched: bool,
    /// Whether a worker has failed to start.
    is_broken: bool,
}

/// Has a worker compile, once a core is free. `None` if there are no workers.
pub(super) fn compile(request: &Request) -> Option<Compiled> {
    let ((program, arguments), (pool, freed)) = (COMMAND.get()?, POOL.get());
    let waiting = freed.wait_while(lock(pool), |pool| pool.busy >= cores().min(MOST_WORKERS) && !pool.is_broken);
    let mut state = Some(waiting.unwrap_or_else(PoisonError::into_inner)).filter(|pool| !pool.is_broken)?;
    state.busy += 1;
    state.idle.retain_mut(|(worker, _)| matches!(worker.process.try_wait(), Ok(None)));
    let idle = state.idle.pop();
    drop(state);

    let worker = idle.map_or_else(|| Worker::start(Command::new(program).args(arguments)), |(worker, _)| Ok(worker));
    let outcome = worker.map(|worker| worker.compile(request));
    let mut state = lock(pool);
    state.busy -= 1;
    freed.notify_all();
    match outcome {
        Ok((compiled, worker)) => {
            state.idle.extend(worker.map(|worker| (worker, Instant::now())));
            state.is_watched = state.is_watched || thread::Builder::new().spawn(|| end_idle_workers(pool)).is_ok();
            Some(compiled)
        }
        Err(error) => {
            if !std::mem::replace(&mut state.is_broken, true) {
                let program = program.display();
                report!(WARN, "compile", "compiling in this process, since {program} gave no worker: {error}");
            }
            None
        }
    }
}

fn end_idle_workers(pool: &Mutex<Pool>) {
    loop {
        thread::sleep(PATIENCE);
        let mut pool = lock(pool);
        pool.idle.retain(|(_, since)| since.elapsed() < PATIENCE);
        if pool.idle.is_empty() {
            pool.is_watched = false;
            return;
        }
    }
}

struct Worker {
    process: Child,
    input: ChildStdin,
    output: BufReader<ChildStdout>,
}

impl Worker {
    fn start(command: &mut Command) -> io::Result<Self> {
        // In a group of its own, it does not get the terminal's Ctrl-C.
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(command, 0);
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        let (input, output) = process.stdin.take().zip(process.stdout.take()).ok_or(io::ErrorKind::BrokenPipe)?;
        let mut worker = Self { process, input, output: BufReader::new(output) };
        match receive::<String>(&mut worker.output)? {
            (greeting, _) if greeting == GREETING => Ok(worker),
            (greeting, _) => Err(io::Error::other(format!("it runs {greeting}, not {GREETING}"))),
        }
    }

    /// Gives itself back, unless it has died.
    fn compile(mut self, request: &Request) -> (Compiled, Option<Self>) {
        match send(&mut self.input, request, &[]).and_then(|()| receive(&mut self.output)) {
            Ok((log, cubin)) if cubin.is_empty() => (Err(log), Some(self)),
            Ok((log, cubin)) => (Ok((cubin, log)), Some(self)),
            Err(error) => {
                let cause = self.end().map_or_else(|_| error.to_string(), |status| status.to_string());
                (Err(format!("the process that ran NVRTC ended: {cause}")), None)
            }
        }
    }

    /// Closing its input would not do, since a forked child may hold that open.
    fn end(&mut self) -> io::Result<std::process::ExitStatus> {
        self.process.kill().and_then(|()| self.process.wait())
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.end();
    }
}

/// A message is a line of JSON with a value and a length, and then so many bytes.
fn send(to: &mut impl Write, value: &impl Serialize, bytes: &[u8]) -> io::Result<()> {
    to.write_all(&[&serde_json::to_vec(&(value, bytes.len()))?[..], b"\n", bytes].concat())?;
    to.flush()
}

fn receive<T: DeserializeOwned>(from: &mut impl BufRead) -> io::Result<(T, Vec<u8>)> {
    let mut line = String::new();
    from.read_line(&mut line)?;
    let (value, length) = serde_json::from_str(&line)?;
    let mut bytes = vec![0; length];
    from.read_exact(&mut bytes)?;
    Ok((value, bytes))
}
