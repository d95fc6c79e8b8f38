//! Passes from IR to IR, which give a grid its [`Form`]s.
//!
//! The schedules are fast for a grid whose `dot`s are plain: every point runs them, they use all of its coordinates,
//! and their factors are loads with affine subscripts. The passes rewrite any other grid into a sequence of such grids.
//! Sizes stay symbolic here, so which form is fastest is left to the planner and the tuner.
//!
//! | Pass | Does |
//! |---|---|
//! | `fuse` | Joins a grid to the next, if that reduces its `dot`'s results |
//! | `simplify` | Inlines index arithmetic, and turns an `if` that only chooses a value into an expression |
//! | `strips` | Cuts a coordinate that is divided into its quotient and its remainder |
//! | `phases` | Skips the terms that `% stride == 0` rules out, with one dense `dot` for each phase |
//! | `subpixel` | Makes those phases the columns of one `dot` |
//! | `unmask` | Moves a `dot` out of the masks round it |
//! | `reorder` | Stores a `dot`'s results with their taps outermost, and transposes them in a second grid |
//! | `sweep` | Computes reductions over the same points in one pass, with the `dot`s inside them |
//! | `stores` | Turns a store under a condition into a store of a chosen value |
//! | `distribute` | Gives stores that need different `dot`s, and nested grids, grids of their own |
//! | `factors` | Makes each factor a plain load, from scratch memory if need be |
//! | `limbs` | Cuts f32 factors into bf16 parts, for the tensor cores |
//! | `hoist` | Computes other `dot`s, and reductions that many points share, in earlier grids |
//! | `invariants` | Does the same for costly arithmetic round a `dot` |
//! | `chunks` | Lets a team share a scan, or cuts it into chunks that run side by side |

mod chunks;
mod distribute;
pub(crate) mod draft;
mod factors;
mod fuse;
mod hoist;
mod invariants;
mod limbs;
pub(crate) mod materialize;
mod phases;
pub(crate) mod polynomial;
mod reorder;
mod simplify;
pub(crate) mod slice;
mod stores;
mod strips;
mod subpixel;
mod sweep;
mod unmask;
mod window;

use std::collections::{BTreeSet, HashSet};

use gk_ir::{Form, GridId, Op, Step, Stmt};

use draft::{Draft, Rewriter};

/// A grid with more reductions than this gets no forms. The passes look at the whole grid for each one.
const MOST_REDUCTIONS: usize = 64;

/// The choices that make one form differ from another.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(crate) struct Recipe {
    /// Starts from the two grids that `fuse` joined.
    apart: bool,
    strips: bool,
    phases: bool,
    /// Leaves the phases that have no taps to a grid with no `dot`.
    sparse: bool,
    /// How many of the last guards have their phases made columns of one `dot`.
    subpixel: usize,
    sweep: bool,
    /// Keeps together what can share its loads: `dot`s with a common factor, or a reduction and the points that use it.
    pub(crate) share: bool,
    /// Leaves arithmetic on a loaded factor to the loader.
    inline: bool,
    /// Lays a window's scratch out like the tensor that it is computed from, not with the summed coordinate innermost.
    like: bool,
    limbs: bool,
    reorder: bool,
    invariants: bool,
}

/// The words of a form's name, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Rewrite {
    Apart,
    Plain,
    Strips,
    Phases,
    Sparse,
    Subpixel,
    Last,
    Reordered,
    Sweep,
    Limbs,
    Split,
    Shared,
    Inline,
    Like,
    Invariants,
}

/// Adds the forms of each of an op's grids.
pub fn add_forms(op: &mut Op) {
    fuse::fuse(op);
    for grid in op.written_grids() {
        chunks::add_forms(op, grid);
        let reductions = op.grids[grid.0].statements().iter().filter(|stmt| matches!(stmt, Stmt::Reduce(..))).count();
        if !(1..=MOST_REDUCTIONS).contains(&reductions) {
            continue;
        }
        let all = Recipe {
            apart: false,
            strips: true,
            phases: true,
            sparse: true,
            subpixel: 0,
            sweep: true,
            share: true,
            inline: true,
            like: true,
            limbs: false,
            reorder: false,
            invariants: true,
        };
        let mut pending = Vec::from_iter(op.forms_of(grid).map(|_| Recipe { apart: true, ..all }).chain([all]));
        // Limbs take the place of the other ways to load a factor.
        let is_flat = op.grids[grid.0]
            .statements()
            .iter()
            .all(|stmt| !stmt.is_dot() || !stmt.blocks()[0].iter().any(Stmt::is_scope));
        let limbs = Recipe { strips: true, phases: true, sparse: true, limbs: true, ..Recipe::default() };
        pending.splice(
            ..0,
            is_flat.then(|| Recipe { apart: op.forms_of(grid).any(|form| form.name == Form::APART), ..limbs }),
        );
        pending.insert(0, Recipe { reorder: true, ..Recipe::default() });
        let mut tried = HashSet::new();
        while let Some(recipe) = pending.pop() {
            if !tried.insert(recipe) {
                continue;
            }
            let used = add_form(op, grid, recipe);
            // A choice that made no difference need not be tried the other way.
            pending.extend(used.contains(&Rewrite::Strips).then_some(Recipe { strips: false, ..recipe }));
            pending.extend(used.contains(&Rewrite::Phases).then_some(Recipe { phases: false, ..recipe }));
            pending.extend(used.contains(&Rewrite::Sparse).then_some(Recipe { sparse: false, ..recipe }));
            let is_dense = used.contains(&Rewrite::Phases) && !used.contains(&Rewrite::Sparse) && !recipe.limbs;
            let subpixels = [1, usize::MAX].map(|subpixel| Recipe { subpixel, sparse: false, ..recipe });
            pending.extend(subpixels.into_iter().filter(|_| is_dense));
            pending.extend(used.contains(&Rewrite::Sweep).then_some(Recipe { sweep: false, ..recipe }));
            pending.extend(used.contains(&Rewrite::Shared).then_some(Recipe { share: false, ..recipe }));
            pending.extend(used.contains(&Rewrite::Inline).then_some(Recipe { inline: false, ..recipe }));
            pending.extend(used.contains(&Rewrite::Like).then_some(Recipe { like: false, ..recipe }));
            pending.extend(used.contains(&Rewrite::Invariants).then_some(Recipe { invariants: false, ..recipe }));
        }
    }
    debug_assert_eq!(op.verify(), Ok(()), "{op}");
}

/// Adds the form that a recipe gives, unless that is the grid itself or a form that it has. Tells what was done.
fn add_form(op: &mut Op, of: GridId, recipe: Recipe) -> BTreeSet<Rewrite> {
    let before = (op.vars.len(), op.tensors.len(), op.grids.len());
    let apart = op.forms_of(of).find(|form| form.name == Form::APART).map(|form| form.steps.clone());
    let start = apart.clone().filter(|_| recipe.apart).unwrap_or(vec![Step::Launch(of)]);
    let launches = start.iter().filter(|step| matches!(step, Step::Launch(_))).count();
    let mut rewriter = Rewriter::new(op, op.grids[of.0].captures.iter().copied().collect(), recipe);
    for step in start {
        match step {
            Step::Launch(grid) => rewriter.rewrite_grid(grid),
            other => rewriter.steps.push(other),
        }
    }

    let singles = Vec::from_iter(std::mem::take(&mut rewriter.singles));
    let (steps, mut used) = rewriter.finish();
    let launches = launches + usize::from(used.contains(&Rewrite::Sparse) || used.contains(&Rewrite::Reordered));
    used.extend((op.grids.len() > before.2 + launches && !recipe.limbs).then_some(Rewrite::Split));
    let is_changed = match apart {
        _ if recipe.limbs => used.contains(&Rewrite::Limbs),
        _ if recipe.reorder => used.contains(&Rewrite::Reordered),
        // Without a sweep, a joined grid would only repeat its `dot`.
        Some(_) if !recipe.apart => used.contains(&Rewrite::Sweep),
        _ => used.iter().any(|rewrite| ![Rewrite::Shared, Rewrite::Inline].contains(rewrite)),
    };
    used.extend(recipe.apart.then_some(Rewrite::Apart));
    let is_bare = used.iter().all(|rewrite| [Rewrite::Apart, Rewrite::Plain].contains(rewrite));
    let words = used.iter().filter(|rewrite| **rewrite != Rewrite::Plain || is_bare);
    let name = words.map(|rewrite| format!("{rewrite:?}").to_lowercase()).collect::<Vec<_>>().join("-");
    if is_changed && op.forms_of(of).all(|form| form.name != name) {
        op.forms.push(Form { of, name, steps, singles });
    } else {
        op.vars.truncate(before.0);
        op.tensors.truncate(before.1);
        op.grids.truncate(before.2);
    }
    used
}

impl Rewriter<'_> {
    fn rewrite_grid(&mut self, grid: GridId) {
        let mut draft = self.open(&self.op.grids[grid.0].clone());
        self.simplify(&mut draft);
        if self.recipe.strips {
            self.strips(&mut draft);
        }
        if self.recipe.phases {
            self.phases(&mut draft);
        }
        if self.recipe.reorder {
            self.unmask(&mut draft);
            if self.reorder(&mut draft).is_none() {
                return;
            }
        }
        self.split(draft);
    }

    /// Launches grids with plain `dot`s that together do what the draft does. The passes call this again for each grid
    /// that they make.
    fn split(&mut self, mut draft: Draft) {
        self.prune(&mut draft);
        self.unmask(&mut draft);
        if self.recipe.sweep && self.sweep(&draft).is_some() {
            return;
        }
        self.unconditional_stores(&mut draft);
        if let Some(pieces) = self.distribute(&draft) {
            return pieces.into_iter().for_each(|piece| self.split(piece));
        }
        if self.recipe.limbs
            && let [dot] = self.main_dots(&draft, &[])[..]
        {
            self.block_own_coords(&mut draft, dot);
            self.limbs(&mut draft, dot);
        }
        let dots = self.main_dots(&draft, &[]);
        dots.iter().for_each(|&dot| self.load_factors(&mut draft, dot));
        self.hoist(&mut draft, &dots);
        if self.recipe.invariants && !dots.is_empty() {
            self.hoist_invariants(&mut draft);
        }
        self.launch(draft);
    }
}
