//! Joins the grids of a derived op that read the same data. Lowering gives each sum and each gradient a grid of its own.
//!
//! Two grids over the same points become one body. A grid that reduces each row takes in one over the points of those rows,
//! as a nested grid. The results look like specs that people write, so the passes can sweep them, or split them again.

use std::collections::{BTreeSet, HashMap};

use gk_ir::{Coord, Expr, Location, Op, Step, Stmt, TensorId, Type};

use super::graph::Graph;
use crate::passes::draft::{Draft, as_var};
use crate::passes::materialize::holder;

/// How far back a grid looks for a partner, and the most reductions in a joined grid.
const FARTHEST: usize = 32;
const MOST_REDUCTIONS: usize = 6;

/// A step that launches grids, with the tensors that it loads from and stores to.
struct Job {
    work: Work,
    reads: BTreeSet<TensorId>,
    writes: BTreeSet<TensorId>,
}

enum Work {
    Grid(Box<Draft>),
    Choice(Location, Expr, Box<[Sequence; 2]>),
}

/// Steps that launch nothing can run before all the others.
struct Sequence {
    host: Vec<Step>,
    jobs: Vec<Job>,
}

pub fn join(op: &mut Op) {
    let (steps, grids) = (std::mem::take(&mut op.steps), std::mem::take(&mut op.grids));
    let mut graph = Graph::new(op, &steps);
    graph.recipe.share = true;
    let sequence = graph.sequence(&steps, &grids);
    let mut live: BTreeSet<_> = graph.op.results().collect();
    live.extend(sequence.jobs.iter().flat_map(|job| &job.reads));
    graph.emit(sequence, &live);
    op.steps = std::mem::take(&mut graph.steps);
}

impl Job {
    fn choice(at: Location, condition: Expr, sides: [Sequence; 2]) -> Self {
        let inside = || sides.iter().flat_map(|side| &side.jobs);
        let reads = inside().flat_map(|job| job.reads.clone()).collect();
        let writes = inside().flat_map(|job| job.writes.clone()).collect();
        Self { work: Work::Choice(at, condition, sides.into()), reads, writes }
    }

    fn must_follow(&self, earlier: &Self) -> bool {
        !self.reads.is_disjoint(&earlier.writes) || !self.writes.is_disjoint(&(&earlier.reads | &earlier.writes))
    }
}

impl Graph<'_> {
    fn sequence(&mut self, steps: &[Step], grids: &[gk_ir::Grid]) -> Sequence {
        let (mut host, mut jobs) = (Vec::new(), Vec::new());
        for step in steps {
            match step {
                Step::Launch(id) => {
                    let draft = self.open(&grids[id.0]);
                    jobs.push(self.job(draft));
                }
                Step::If(at, condition, then, otherwise) if step.launches() => {
                    let sides = [then, otherwise].map(|side| self.sequence(side, grids));
                    jobs.push(Job::choice(*at, condition.clone(), sides));
                }
                other => host.extend((!host.contains(other)).then(|| other.clone())),
            }
        }
        for merge in [Self::side_by_side, Self::nested, Self::crossed] {
            for job in std::mem::take(&mut jobs) {
                self.add(&mut jobs, job, merge);
            }
        }
        Sequence { host, jobs }
    }

    fn job(&self, draft: Draft) -> Job {
        let writes = draft.body.iter().flat_map(|stmt| self.stored(stmt)).collect();
        Job { reads: self.loaded(&draft), writes, work: Work::Grid(draft.into()) }
    }

    /// Puts a job after the others, or joins it to one. What must follow that one then comes after both.
    fn add(&mut self, jobs: &mut Vec<Job>, new: Job, merge: fn(&mut Self, &Draft, &Draft) -> Option<Job>) {
        for position in (jobs.len().saturating_sub(FARTHEST)..jobs.len()).rev() {
            let (Work::Grid(first), Work::Grid(second)) = (&jobs[position].work, &new.work) else { continue };
            let mut followers = vec![position];
            for later in position + 1..jobs.len() {
                if followers.iter().any(|&earlier| jobs[later].must_follow(&jobs[earlier])) {
                    followers.push(later);
                }
            }
            let is_related = !new.reads.is_disjoint(&(&jobs[position].reads | &jobs[position].writes));
            let is_free = followers[1..].iter().all(|&follower| !new.must_follow(&jobs[follower]));
            let Some(joined) = (is_related && is_free).then(|| merge(self, first, second)).flatten() else { continue };
            let after: Vec<_> = followers.iter().rev().map(|&follower| jobs.remove(follower)).collect();
            jobs.push(joined);
            return jobs.extend(after.into_iter().rev().skip(1));
        }
        jobs.push(new);
    }

    /// One body for two grids over the same points, if their reductions can share a sweep or a tile.
    fn side_by_side(&mut self, first: &Draft, second: &Draft) -> Option<Job> {
        (first.coords().len() == second.coords().len()).then_some(())?;
        let [ours, theirs] = [first, second].map(|draft| self.top_reductions(draft));
        let (ours, theirs) = (ours?, theirs?);
        let (mut body, rest) = self.continued(first, second)?;
        body.extend(rest);
        let joined = Draft { body, ..first.clone() };
        let is_worthwhile = match (ours.first(), theirs.first()) {
            (Some(a), Some(b)) if a.is_dot() && b.is_dot() => {
                self.share_a_factor(&joined, a.declared()?, b.declared()?)
            }
            (Some(a), Some(b)) => !a.is_dot() && !b.is_dot() && self.have_same_points(a.coords(), b.coords()),
            // A `dot` chooses its grid's axes, and loads its factors from memory.
            (None, Some(b)) => !b.is_dot(),
            (_, None) => true,
        };
        (is_worthwhile && ours.len() + theirs.len() <= MOST_REDUCTIONS).then(|| self.job(joined))
    }

    /// A grid that reduces rows, with a nested grid that does what the other does to each point of a row.
    fn nested(&mut self, first: &Draft, second: &Draft) -> Option<Job> {
        let is_upright = first.coords().len() < second.coords().len();
        let (rows, points) = if is_upright { (first, second) } else { (second, first) };
        let inner: Vec<_> = points.coords().into_iter().skip(rows.coords().len()).map(|(coord, _)| coord).collect();
        let (sums, others) = (self.top_reductions(rows)?, self.top_reductions(points)?);
        let runs_along_rows = |sum: &&Stmt| !sum.is_dot() && self.have_same_points(sum.coords(), &inner);
        let [a, b] = [rows, points].map(|draft| self.job(draft.clone()));
        if sums.is_empty()
            || !others.is_empty()
            || !sums.iter().all(runs_along_rows)
            || !is_upright && a.must_follow(&b)
        {
            return None;
        }
        let (mut body, rest) = self.continued(rows, points)?;
        body.push(Stmt::Grid(points.at, inner, rest));
        Some(self.job(Draft { body, ..rows.clone() }))
    }

    /// One pass for the sums of rows and of columns, where there are enough rows for that.
    fn crossed(&mut self, rows: &Draft, columns: &Draft) -> Option<Job> {
        let apart = [rows, columns].map(|draft| self.job(draft.clone()));
        (!apart[1].must_follow(&apart[0])).then_some(())?;
        let (host, crossed) = self.collect(|graph| graph.crosswise(rows, columns));
        let (has_rows, together) = crossed?;
        let together = Sequence { host, jobs: together.map(|draft| self.job(draft)).into() };
        Some(Job::choice(rows.at, has_rows, [together, Sequence { host: Vec::new(), jobs: apart.into() }]))
    }

    /// A body's reductions, if it has nothing else but constants, masks and stores, and they have no others inside.
    pub(super) fn top_reductions<'d>(&self, draft: &'d Draft) -> Option<Vec<&'d Stmt>> {
        let is_plain = |stmt: &Stmt| match stmt {
            Stmt::Reduce(_, _, reduction) => {
                self.is_rectangular(&reduction.coords) && (!stmt.is_dot() || !reduction.body.iter().any(Stmt::is_scope))
            }
            _ => !stmt.contains(|inner| inner.is_scope() || inner.declared().is_some_and(|id| self.is_mutable(id))),
        };
        draft.body.iter().all(is_plain).then(|| draft.body.iter().filter(|stmt| stmt.is_scope()).collect())
    }

    /// The body of `first`, and that of `second` in terms of it: its first coordinates are those of `first`, and its loads
    /// of what `first` stores are variables. `None` if it would see another point's store.
    fn continued(&mut self, first: &Draft, second: &Draft) -> Option<(Vec<Stmt>, Vec<Stmt>)> {
        let [ours, theirs]: [Vec<Coord>; 2] =
            [first, second].map(|draft| draft.coords().into_iter().map(|(coord, _)| coord).collect());
        let [a, b] = [first, second].map(|draft| self.job(draft.clone()));
        let is_apart = b.writes.is_disjoint(&(&(&a.reads | &a.writes) | &b.reads)) && a.reads.is_disjoint(&a.writes);
        (is_apart && self.have_same_points(&ours, theirs.get(..ours.len())?)).then_some(())?;

        let names: HashMap<_, _> = theirs.iter().zip(&ours).map(|(old, new)| (old.var, self.var(new.var))).collect();
        let (mut body, mut rest, mut stored) = (Vec::new(), second.body.clone(), HashMap::new());
        self.rewrite_body(&mut rest, &mut |_, expr| names.get(&as_var(expr)?).cloned());
        for mut stmt in first.body.iter().cloned() {
            if let Stmt::Store(at, id, value) = &mut stmt
                && b.reads.contains(&self.place(*id).view.tensor)
            {
                let gk_ir::Tensor { name, elem, .. } = self.op.tensors[self.place(*id).view.tensor.0].clone();
                let is_exact = elem == holder(&value.ty);
                let rounded = if is_exact { value.clone() } else { value.clone().cast(Type::Value(elem)) };
                if as_var(&rounded).is_none() {
                    let var = self.op.declare(&name, value.ty.clone(), false);
                    body.push(Stmt::Let(*at, var, rounded));
                    *value = self.var(var);
                }
                stored.insert(*id, value.clone());
            }
            body.push(stmt);
        }
        self.rewrite_body(&mut rest, &mut |_, expr| match expr.kind {
            gk_ir::ExprKind::Load(id, _) => stored.get(&id).cloned(),
            _ => None,
        });
        let left = self.loaded(&Draft { body: rest.clone(), ..second.clone() });
        left.is_disjoint(&a.writes).then_some((body, rest))
    }

    /// Launches the jobs, less their stores to scratch memory that nothing loads any more.
    fn emit(&mut self, Sequence { mut host, jobs }: Sequence, live: &BTreeSet<TensorId>) {
        host.retain(|step| !matches!(step, Step::Allocate(tensor) if !live.contains(tensor)));
        self.steps.extend(host);
        for job in jobs {
            match job.work {
                Work::Grid(_) if job.writes.is_disjoint(live) => {}
                Work::Grid(draft) => {
                    let part = self.part(&draft, |tensor| live.contains(&tensor));
                    self.launch(part);
                }
                Work::Choice(at, condition, sides) => {
                    let [then, otherwise] = sides.map(|side| self.collect(|graph| graph.emit(side, live)).0);
                    self.steps.push(Step::If(at, condition, then, otherwise));
                }
            }
        }
    }
}
