//! The CPU device: interprets a bound grid, a tile of points at a time, over threads.
//!
//! A grid is compiled once to steps over registers, which have a lane for each point of a tile. How points are cut
//! into tiles depends on the binding alone, so the results do not depend on the threads.

mod arithmetic;
mod builder;
mod check;
mod compile;
mod dot;
mod machine;
mod memory;
mod nest;
mod reduce;
mod sequence;

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};

use gk_ir::{Stmt, Type};
use rayon::prelude::*;

pub use self::check::Written;
use self::check::{Ledger, Outputs};
use self::compile::Compiler;
use self::dot::Product;
use self::machine::{LANES, Launch, Machine, Setup, Step};
use self::nest::{Space, count};
pub use self::sequence::Sequence;
use crate::grid::{Analysis, Bound, GridError};
use crate::{fork, interrupt};

/// About how many terms or points are worth a thread's while.
const GRAIN: i64 = 1 << 14;

/// A grid made ready to run on the CPU, for one binding.
pub struct Executable {
    /// The grid's place in its spec.
    at: String,
    /// How many addresses and floats a run takes.
    arguments: (usize, usize),
    setup: Setup,
    /// `None` if the grid has no points.
    schedule: Option<Schedule>,
    /// The points of the grid, times the terms of its largest reduction or nested grid.
    work: i64,
    outputs: Outputs,
}

/// How a grid is cut into tasks.
enum Schedule {
    /// Each task is a tile of `lanes` consecutive points.
    Points {
        space: Space,
        lanes: i64,
        body: Vec<Step>,
    },
    Product(Box<Product>),
}

impl Executable {
    /// Compiles a grid. `analysis` is that of `bound`.
    pub fn new(bound: &Bound<'_>, analysis: &Analysis) -> Self {
        let (grid, mut compiler) = (&bound.grid, Compiler::new(bound, analysis));
        let coords = || grid.coords().map(|coord| coord.var);
        let points = count(coords().map(|coord| compiler.most(coord)));
        let nests = grid.statements().into_iter().filter(|stmt| matches!(stmt, Stmt::Reduce(..) | Stmt::Grid(..)));
        let terms =
            nests.map(|nest| count(nest.coords().iter().map(|coord| compiler.most(coord.var)))).fold(1, i64::max);
        let schedule = (points > 0).then(|| match Product::new(&mut compiler) {
            Some(product) => Schedule::Product(Box::new(product)),
            None => {
                let space = compiler.space(coords());
                let (body, ()) = compiler.block(|compiler| compiler.point(coords(), &grid.body));
                // Points with many terms fill the inner lanes by themselves, and smaller tiles make more tasks.
                Schedule::Points { space, lanes: (GRAIN / terms).clamp(1, LANES as i64), body }
            }
        });
        let floats = grid.captures.iter().filter(|var| bound.op.vars[var.0].ty == Type::FLOAT).count();
        Self {
            at: bound.op.cite(grid.at),
            arguments: (grid.views.len(), floats),
            setup: compiler.builder.setup,
            schedule,
            work: points.saturating_mul(terms),
            outputs: Outputs::new(bound),
        }
    }

    /// Runs the grid. With `checking`, two points that store to one element are an error.
    ///
    /// # Safety
    /// `addresses` holds, for each view that is not absent, the exposed address of element `[0, 0, ..]` of a tensor
    /// with the binding's layout. Until this returns, the elements of those that the grid loads from are initialised
    /// and unchanging, and nothing else touches the elements of those that it stores to, other tensors included.
    pub unsafe fn run(&self, addresses: &[usize], floats: &[f64], checking: bool) -> Result<(), GridError> {
        if checking {
            // SAFETY: the caller's promise is the same.
            return unsafe { self.check(addresses, floats) }.map(drop);
        }
        self.launch(addresses, floats, None)
    }

    /// Runs the grid in checking mode, and says which elements it wrote of each tensor that it stores to.
    ///
    /// # Safety
    /// As for [`Self::run`].
    pub unsafe fn check(&self, addresses: &[usize], floats: &[f64]) -> Result<Vec<Written>, GridError> {
        let ledger = self.outputs.ledger();
        self.launch(addresses, floats, Some(&ledger))?;
        self.outputs.audit(ledger)
    }

    fn launch(&self, addresses: &[usize], floats: &[f64], ledger: Option<&Ledger>) -> Result<(), GridError> {
        if (addresses.len(), floats.len()) != self.arguments {
            return Err(GridError::Mismatch { at: self.at.clone(), what: "number of tensors or floats".to_owned() });
        }
        let Some(schedule) = &self.schedule else { return Ok(()) };
        let launch = Launch { addresses, floats, ledger, stopped: &AtomicBool::new(false) };
        let (tasks, start) = (schedule.tasks(), || Machine::new(&self.setup, launch));
        // A forked child has none of the pool's threads, and in a signal handler the interrupted call has them all.
        if tasks == 1 || self.work <= GRAIN || fork::generation() > 0 || interrupt::is_checking() {
            let mut machine = start();
            (0..tasks).for_each(|task| schedule.run(&mut machine, task));
        } else {
            let run = |machine: &mut Machine<'_>, task| schedule.run(machine, task);
            on_pool(launch.stopped, || (0..tasks).into_par_iter().for_each_init(start, run));
        }
        Ok(())
    }
}

/// Runs work that uses the thread pool. A caller that can be interrupted stays awake, and sets `stopped` if it is.
fn on_pool(stopped: &AtomicBool, work: impl FnOnce() + Send) {
    if !interrupt::is_watched() {
        return work();
    }
    rayon::in_place_scope(|scope| {
        let (running, ended) = mpsc::channel::<()>();
        scope.spawn(move |_| {
            work();
            drop(running);
        });
        scopeguard::defer! { stopped.store(true, Relaxed) }
        interrupt::poll();
        while ended.recv_timeout(interrupt::INTERVAL) == Err(RecvTimeoutError::Timeout) {
            interrupt::poll();
        }
    });
}

impl Schedule {
    fn tasks(&self) -> i64 {
        match self {
            Self::Points { space, lanes, .. } => (space.points() - 1) / lanes + 1,
            Self::Product(product) => product.tasks(),
        }
    }

    fn run(&self, machine: &mut Machine<'_>, task: i64) {
        match self {
            Self::Points { space, lanes, body } => {
                let first = task * lanes;
                let lanes = (space.points() - first).min(*lanes) as usize;
                space.spread(machine, first, lanes);
                machine.run(body, lanes);
            }
            Self::Product(product) => product.run(machine, task),
        }
    }
}

impl fmt::Debug for Executable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Executable").field("at", &self.at).finish_non_exhaustive()
    }
}
