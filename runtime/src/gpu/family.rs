//! Notices which of a grid's sizes vary from call to call, so that they are passed rather than compiled in.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use gk_ir::{ParamKind, Reduction, Stmt, Term};

use super::digest::Digest;
use super::{Settings, lock};
use crate::grid::{Bound, Layout};
use crate::plan::{Fragment, Plan, Size, Target};

/// How many members of a family compile every size in.
const SPECIALIZED: usize = 2;
/// The same for a family that could well be the distinct layers of one network.
const SPECIALIZED_IN_DOUBT: usize = 8;
/// How many families a grid remembers.
const FAMILIES: usize = 1024;
/// The kernels that a varying family may load in search of speed, and the new members that earn it one more.
const COMPILE_BUDGET: usize = 6;
const MEMBERS_PER_COMPILE: usize = 256;
/// How many plans a family remembers having run.
const RECENT_PLANS: usize = 12;

/// What the launches of one grid have in common. Keep one for each grid of each op, for all cards and settings.
#[derive(Debug, Default)]
pub struct History(Mutex<Families>);

#[derive(Debug, Default)]
struct Families {
    by_key: BTreeMap<Digest, Family>,
    clock: u64,
    has_warned: bool,
}

/// Launches that differ only in size.
#[derive(Debug, Default)]
struct Family {
    specialized: Vec<Digest>,
    later_members: usize,
    /// The values that each size first had. Plans can disagree about one, such as a count of tiles.
    first_values: BTreeMap<String, BTreeSet<i64>>,
    varied: BTreeSet<String>,
    budget: CompileBudget,
    recent_plans: RecentPlans,
    used: u64,
}

/// How many more kernels a family may load that it could do without.
#[derive(Clone, Debug)]
pub(super) struct CompileBudget(Arc<AtomicUsize>);

impl Default for CompileBudget {
    fn default() -> Self {
        Self(Arc::new(AtomicUsize::new(COMPILE_BUDGET)))
    }
}

impl CompileBudget {
    pub fn left(&self) -> usize {
        self.0.load(Relaxed)
    }

    pub fn spend(&self, kernels: usize) {
        self.0.update(Relaxed, Relaxed, |left| left.saturating_sub(kernels));
    }

    fn earn(&self) {
        self.0.update(Relaxed, Relaxed, |left| COMPILE_BUDGET.min(left + 1));
    }
}

/// The labels of the plans that a family's later members have run, the latest last.
#[derive(Clone, Debug, Default)]
pub(super) struct RecentPlans(Arc<Mutex<Vec<String>>>);

impl RecentPlans {
    pub fn add(&self, label: &str) {
        let mut labels = lock(&self.0);
        labels.retain(|known| known != label);
        labels.push(label.into());
        let excess = labels.len().saturating_sub(RECENT_PLANS);
        labels.drain(..excess);
    }
}

/// A launch's place among those before it.
#[derive(Clone, Debug)]
pub(super) enum Standing {
    /// Nothing suggests that its sizes will vary.
    Alone,
    /// Its sizes are compiled in, but those of its family's next member will not be.
    Second,
    /// Its family's sizes vary.
    Varying { family: Digest, varied: BTreeSet<String>, budget: CompileBudget, recent_plans: RecentPlans },
}

impl Standing {
    /// Whether a size is passed as an argument. Counts of splits follow the sizes in jumps, so waiting to see them vary
    /// would cost a compile each.
    pub fn passes(&self, size: &Size) -> bool {
        matches!(self, Self::Varying { varied, .. } if size.name.starts_with("count") || varied.contains(&size.name))
    }
}

/// What a launch is, and the families that it belongs to.
pub(super) struct FamilyKeys {
    /// Tells it from every other launch of the grid, alignment aside.
    pub member: Digest,
    /// Each family's key and how many members it specializes, the surest first.
    families: Vec<(Digest, usize)>,
}

impl FamilyKeys {
    /// `cuda` is the grid's source.
    pub fn new(target: &Target, bound: &Bound<'_>, cuda: &str, settings: Settings) -> Self {
        let context = (env!("CARGO_PKG_VERSION"), target, settings.preferences, settings.overrides());
        Self::of(bound, Digest::of(cuda).and_value(context))
    }

    /// `context` covers whatever else must be equal within a family.
    pub fn of(bound: &Bound<'_>, context: Digest) -> Self {
        let layouts: Vec<_> = bound.views.iter().map(|view| view.as_ref().map(|view| &view.layout)).collect();
        let forms: Vec<_> = layouts.iter().map(|layout| layout.map(|layout| (layout.dtype, order(layout)))).collect();
        let arguments = bound.op.params.iter().flat_map(|param| match &param.kind {
            ParamKind::Tensor(_) => &[][..],
            ParamKind::Scalar(var) | ParamKind::Axes(var, _) => std::slice::from_ref(var),
            ParamKind::Tuple(vars) => vars,
        });
        let arguments: Vec<_> = arguments.map(|var| bound.integers[var.0]).collect();
        let kind = context.and_value((&bound.types, forms, arguments));
        let sizes: Vec<_> =
            layouts.iter().map(|layout| layout.map(|layout| (&layout.shape, &layout.strides))).collect();
        let member = kind.and_value((sizes, &bound.integers, &bound.binding.packs));
        let has_dot = bound
            .grid
            .statements()
            .iter()
            .any(|stmt| matches!(stmt, Stmt::Reduce(_, _, Reduction { term: Term::Dot(..), .. })));
        Self {
            member,
            families: if has_dot { families_of_dot(bound, &layouts, kind) } else { vec![(kind, SPECIALIZED)] },
        }
    }
}

/// A `dot` has a family for each matrix whose shape might be the one that stays. That is surely so for a weight: a
/// matrix whose first size, unlike a batch, no other has. Layers often have one shape of activations in common.
fn families_of_dot(bound: &Bound<'_>, layouts: &[Option<&Layout>], kind: Digest) -> Vec<(Digest, usize)> {
    let first_size = |view: usize| bound.op.tensors[bound.grid.views[view].tensor.0].dims.first();
    let matrices: Vec<_> = layouts
        .iter()
        .enumerate()
        .filter_map(|(view, layout)| Some((view, &layout.filter(|layout| layout.shape.len() >= 2)?.shape)))
        .collect();
    let is_weight = |view| {
        matrices.len() > 1 && matrices.iter().all(|(other, _)| *other == view || first_size(*other) != first_size(view))
    };
    if !matrices.iter().any(|(view, _)| is_weight(*view)) {
        return vec![(kind, SPECIALIZED_IN_DOUBT)];
    }
    let specialized = |view| if is_weight(view) { SPECIALIZED } else { SPECIALIZED_IN_DOUBT };
    let mut families: Vec<_> = matrices.iter().map(|matrix| (kind.and_value(matrix), specialized(matrix.0))).collect();
    families.sort_by_key(|(_, specialized)| *specialized);
    families
}

/// The sizes that some plans leave open.
pub(super) fn sizes_in(plans: &[Plan]) -> impl Iterator<Item = &Size> {
    let fragments = plans.iter().flat_map(|plan| &plan.kernels).flat_map(|kernel| &kernel.source);
    fragments.filter_map(|fragment| if let Fragment::Size(size) = fragment { Some(size) } else { None })
}

/// The dimensions from the outermost in memory inwards. Those of size 1 could be anywhere, and keep their places.
fn order(layout: &Layout) -> Vec<usize> {
    let dimensions = 0..layout.shape.len();
    let mut sorted: Vec<_> = dimensions.clone().filter(|dim| layout.shape[*dim] != 1).collect();
    sorted.sort_by_key(|dim| Reverse(layout.strides[*dim].unsigned_abs()));
    let mut sorted = sorted.into_iter();
    dimensions.map(|dim| if layout.shape[dim] == 1 { dim } else { sorted.next().unwrap_or(dim) }).collect()
}

impl History {
    /// The history of a grid that has not run.
    pub const fn new() -> Self {
        Self(Mutex::new(Families { by_key: BTreeMap::new(), clock: 0, has_warned: false }))
    }

    /// True only the first time, so that a grid warns once however many sizes it meets.
    pub(super) fn is_first_warning(&self) -> bool {
        !std::mem::replace(&mut lock(&self.0).has_warned, true)
    }

    /// The labels of the plans that have been run in the varying family that a launch will join, if there is one.
    pub(super) fn recent_plans(&self, keys: &FamilyKeys) -> Vec<String> {
        let families = lock(&self.0);
        let joins = |&(key, specialized): &(Digest, usize)| {
            let family = families.by_key.get(&key)?;
            (family.specialized.len() == specialized && !family.specialized.contains(&keys.member)).then_some(family)
        };
        keys.families.iter().find_map(joins).map_or(Vec::new(), |family| lock(&family.recent_plans.0).clone())
    }

    /// Records a launch, with the sizes in all of its plans.
    pub(super) fn observe<'a>(&self, keys: &FamilyKeys, sizes: impl Iterator<Item = &'a Size>) -> Standing {
        let mut values = BTreeMap::<&str, BTreeSet<i64>>::new();
        for size in sizes {
            values.entry(&size.name).or_default().insert(size.witness);
        }
        let Families { by_key, clock, .. } = &mut *lock(&self.0);
        *clock += 1;
        let mut standing = Standing::Alone;
        for &(key, specialized) in &keys.families {
            let family = by_key.entry(key).or_default();
            family.used = *clock;
            match (&standing, family.admit(key, keys.member, specialized, &values)) {
                (Standing::Varying { .. }, _) | (_, Standing::Alone) => {}
                (_, here) => standing = here,
            }
        }
        while by_key.len() > FAMILIES
            && let Some((&oldest, _)) = by_key.iter().min_by_key(|(_, family)| family.used)
        {
            by_key.remove(&oldest);
        }
        standing
    }
}

impl Family {
    fn admit(
        &mut self,
        key: Digest,
        member: Digest,
        specialized: usize,
        values: &BTreeMap<&str, BTreeSet<i64>>,
    ) -> Standing {
        if self.specialized.len() < specialized && !self.specialized.contains(&member) {
            self.specialized.push(member);
        }
        for (&name, values) in values {
            if !self.first_values.entry(name.to_owned()).or_insert_with(|| values.clone()).is_superset(values) {
                self.varied.insert(name.to_owned());
            }
        }
        match self.specialized.iter().position(|own| *own == member) {
            Some(1) if specialized == SPECIALIZED => Standing::Second,
            Some(_) => Standing::Alone,
            None => {
                self.later_members += 1;
                if self.later_members.is_multiple_of(MEMBERS_PER_COMPILE) {
                    self.budget.earn();
                }
                Standing::Varying {
                    family: key,
                    varied: self.varied.clone(),
                    budget: self.budget.clone(),
                    recent_plans: self.recent_plans.clone(),
                }
            }
        }
    }
}
