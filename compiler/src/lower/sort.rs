//! Finds the points that reach each element by sorting them, where the subscripts cannot be solved.
//!
//! The *entries* are the points of the coordinates that those subscripts use, and an entry's *bucket* is the element
//! that it reaches. Its key is `bucket * entries + entry`, so that no two are equal, and each bucket's entries stay in
//! order. The sum over them therefore gives the same bits in every run, which atomic adds would not.

use std::collections::{BTreeSet, HashMap};

use gk_ir::{
    Binary, DType, Dim, Elem, Expr, ExprKind, Location, Reduction, Step, Stmt, TensorId, Term, Type, Unary, VarId,
};

use super::Unsupported;
use super::graph::{Graph, Values, element};
use super::spell::Block;
use super::stage::Stage;
use crate::passes::draft::Place;
use crate::passes::polynomial::Polynomial;

/// The host has no loops, so a merge sort has this many rounds, and each joins as many runs as it then must.
const ROUNDS: i32 = 4;

/// So few entries are sorted in one round, in which each is compared with all the others.
const FEW: i64 = 512;

/// Subscripts that differ by a constant up to this share a sort, as the corners of an interpolation do.
const MARGIN: i64 = 2;

/// One sort for each point of the coordinates of `batch`.
#[derive(Clone)]
struct Sort {
    at: Location,
    batch: Vec<VarId>,
    entries: Expr,
}

/// The sorts that a gather has so far, by their subscripts and sizes. Each has its keys, and where each bucket starts.
#[derive(Default)]
pub struct Sorts(HashMap<Vec<[Expr; 2]>, (Sort, TensorId, TensorId)>);

impl Graph<'_> {
    /// A stage that runs over only the entries in the bucket of an element, whose coordinates are `target`. Subscripts
    /// with no coordinate in common are sorted apart.
    pub fn sorted(
        &mut self,
        mut stage: Stage,
        unsolved: &[usize],
        target: &[VarId],
        sorts: &mut Sorts,
    ) -> Result<Stage, Unsupported> {
        let mut groups: Vec<(Vec<usize>, BTreeSet<VarId>)> = Vec::new();
        for &dim in unsolved {
            for id in self.coords_of([&stage.place.subscripts[dim]]) {
                if stage.coords.contains(&id) && self.coordinate(id).extent.is_none() {
                    self.unpack(&mut stage, id);
                }
            }
            let (mut dims, mut own) = (vec![dim], self.coords_of([&stage.place.subscripts[dim]]));
            own.retain(|id| stage.coords.contains(id));
            for (others, theirs) in Vec::from_iter(groups.extract_if(.., |(_, theirs)| !theirs.is_disjoint(&own))) {
                dims.splice(..0, others);
                own.extend(theirs);
            }
            groups.push((dims, own));
        }
        for (dims, own) in groups.into_iter().rev() {
            self.take_bucket(&mut stage, &dims, &Vec::from_iter(own), target, sorts)?;
            stage.factors = vec![self.value(stage.term())];
        }
        Ok(stage)
    }

    /// Puts a coordinate that runs through a bucket in the place of those that some subscripts use.
    fn take_bucket(
        &mut self,
        stage: &mut Stage,
        dims: &[usize],
        own: &[VarId],
        target: &[VarId],
        sorts: &mut Sorts,
    ) -> Result<(), Unsupported> {
        let (mut subscripts, mut wanted) = (Vec::new(), Expr::from(0));
        for &dim in dims {
            let subscript = Polynomial::of(&stage.place.subscripts[dim]);
            let offset =
                subscript.filter(Vec::is_empty).as_constant().filter(|offset| (-MARGIN..=MARGIN).contains(offset));
            let (shift, size) = (MARGIN - offset.unwrap_or(0), self.count(target[dim]) + (2 * MARGIN).into());
            wanted = wanted * size.clone() + self.at(target[dim]) + shift.into();
            subscripts.push([self.value(subscript.plus(&shift.into()).expr()), size]);
        }
        let (sort, keys, starts) = match sorts.0.get(&subscripts) {
            Some(known) => known.clone(),
            None => {
                let new = self.sort(stage.at, &subscripts, own)?;
                sorts.0.entry(subscripts).or_insert(new).clone()
            }
        };
        let [start, end] =
            [0, 1].map(|next| narrow(self.entry(&sort, starts, wanted.clone() + next.into()), sort.entries.clone()));
        let (nth, last) = (self.along("nth", Dim::Size(sort.entries.clone())), sort.entries.clone() - 1.into());
        let key = self.entry(&sort, keys, Expr::binary(Binary::Min, start.clone() + self.at(nth), last.clone()));
        let position = self.value(narrow(key - wide(wanted) * wide(sort.entries.clone()), last));
        let parts = self.unravel(position, own);
        self.substitute(stage.values_mut(), parts);
        stage.coords.retain(|id| !own.contains(id));
        stage.coords.insert(0, nth);
        stage.guards.insert(0, self.value(Expr::binary(Binary::Lt, self.at(nth), end - start)));
        Ok(())
    }

    /// Sorts the points of some coordinates by subscripts, each of which comes with its size.
    fn sort(
        &mut self,
        at: Location,
        subscripts: &[[Expr; 2]],
        own: &[VarId],
    ) -> Result<(Sort, TensorId, TensorId), Unsupported> {
        let batch = self.coords_of(subscripts.iter().flatten()).into_iter().filter(|id| !own.contains(id)).collect();
        let (entry, parts) = self.fuse(own);
        let entries = self.extent(entry);
        let sort = Sort { at, batch, entries: self.hold(at, "entries", entries) };

        let (mut inside, mut buckets, mut reached) = (Vec::new(), Expr::from(1), Expr::from(0));
        for [subscript, size] in subscripts {
            inside.push(Expr::binary(Binary::In, subscript.clone(), size.clone()));
            reached = reached * size.clone() + subscript.clone();
            buckets = buckets * size.clone();
        }
        let buckets = self.value(buckets);
        let buckets = self.hold(at, "buckets", buckets);
        let inside = Expr::all(inside).unwrap_or(Expr::int(1, Type::BOOL));
        let mut bucket = self.value(Expr::select(inside, reached, buckets.clone(), Type::Index));
        self.substitute([&mut bucket], parts);

        let key = wide(bucket) * wide(sort.entries.clone()) + wide(self.at(entry));
        let (unsorted, (keys, _)) = (self.table(&sort, "keys", entry, |_, _| key)?, self.rows(&sort, "keys", entry)?);
        let [few, many] =
            [1, ROUNDS].map(|rounds| self.collect(|graph| graph.merge_sort(&sort, [unsorted, keys], rounds)));
        few.1.and(many.1)?;
        self.steps.push(Step::If(at, Expr::binary(Binary::Le, sort.entries.clone(), FEW.into()), few.0, many.0));

        let (edge, halvings) = (self.along("bucket", Dim::Size(buckets + 1.into())), self.halvings(at, &sort.entries));
        let starts = self.table(&sort, "starts", edge, |graph, block| {
            let least = wide(graph.at(edge)) * wide(sort.entries.clone());
            wide(graph.count_below(block, &sort, keys, [0.into(), sort.entries.clone(), halvings], least))
        })?;
        Ok((sort, keys, starts))
    }

    fn merge_sort(&mut self, sort: &Sort, [mut from, sorted]: [TensorId; 2], rounds: i32) -> Result<(), Unsupported> {
        let power = Expr::float(1.0 / f64::from(rounds), Type::FLOAT);
        let root = Expr::binary(Binary::Pow, sort.entries.clone().cast(Type::FLOAT), power);
        let (fan_in, mut run) = (self.hold(sort.at, "fan_in", root.cast(Type::Index) + 1.into()), Expr::from(1));
        let entry = self.along("entry", Dim::Size(sort.entries.clone()));
        for _ in 1..rounds {
            let (to, _) = self.rows(sort, "keys", entry)?;
            self.merge(sort, [from, to], entry, &run, &fan_in);
            let merged = self.value(run * fan_in.clone());
            (from, run) = (to, self.hold(sort.at, "run", merged));
        }
        self.merge(sort, [from, sorted], entry, &run, &fan_in);
        Ok(())
    }

    /// Allocates a table of `i64` with a row for each sort, and gives the coordinates of its elements.
    fn rows(&mut self, sort: &Sort, name: &str, column: VarId) -> Result<(TensorId, Vec<VarId>), Unsupported> {
        let coords = [&sort.batch[..], &[column]].concat();
        let dims = self.shape(sort.at, &coords)?;
        let tensor = self.scratch(name, Elem::Fixed(DType::I64), dims);
        self.steps.push(Step::Allocate(tensor));
        Ok((tensor, coords))
    }

    /// The same, filled with a value.
    fn table(
        &mut self,
        sort: &Sort,
        name: &str,
        column: VarId,
        value: impl FnOnce(&mut Self, &mut Block) -> Expr,
    ) -> Result<TensorId, Unsupported> {
        let (tensor, coords) = self.rows(sort, name, column)?;
        self.grid(sort.at, &coords, |graph, block| {
            let value = value(graph, block);
            graph.store(block, &element(tensor, graph.points(&coords)), value);
        });
        Ok(tensor)
    }

    fn cell(&self, sort: &Sort, table: TensorId, column: Expr) -> Place {
        element(table, [self.points(&sort.batch), vec![column]].concat())
    }

    fn entry(&mut self, sort: &Sort, table: TensorId, column: Expr) -> Expr {
        self.load(sort.at, self.cell(sort, table, column))
    }

    /// Joins sorted runs. A key's place in the new run is the number of keys below it in the old ones.
    fn merge(&mut self, sort: &Sort, [keys, merged]: [TensorId; 2], entry: VarId, run: &Expr, fan_in: &Expr) {
        let (other, halvings) = (self.along("other", Dim::Size(fan_in.clone())), self.halvings(sort.at, run));
        let coords = [&sort.batch[..], &[entry]].concat();
        let (key, span) = (self.entry(sort, keys, self.at(entry)), run.clone() * fan_in.clone());
        let first = self.at(entry) / span.clone() * span;
        self.grid(sort.at, &coords, |graph, block| {
            let mut inner = block.inner();
            let coords = graph.declare(&mut inner, &[other]);
            let start = first.clone() + graph.at(other) * run.clone();
            let length = Expr::binary(Binary::Min, run.clone(), sort.entries.clone() - start.clone());
            let below = graph.count_below(&mut inner, sort, keys, [start, length, halvings], key.clone());
            let rank = graph.op.declare("rank", Type::Index, false);
            block.body.push(Stmt::Reduce(
                sort.at,
                rank,
                Reduction { coords, body: inner.body, term: Term::Sum(below) },
            ));
            let place = first + graph.var(rank);
            let inside = Expr::binary(Binary::In, place.clone(), graph.count(entry));
            graph.mask(block, &[inside], |graph, block| graph.store(block, &graph.cell(sort, merged, place), key));
        });
    }

    /// Enough halvings to search this many keys.
    fn halvings(&mut self, at: Location, length: &Expr) -> Expr {
        let logarithm = Expr::unary(Unary::Log1p, length.clone().cast(Type::FLOAT));
        let bits = logarithm * Expr::float(std::f64::consts::LOG2_E, Type::FLOAT);
        self.hold(at, "halvings", bits.cast(Type::Index) + 1.into())
    }

    /// Counts the keys below one by a binary search of a sorted run.
    fn count_below(
        &mut self,
        block: &mut Block,
        sort: &Sort,
        keys: TensorId,
        [start, length, halvings]: [Expr; 3],
        key: Expr,
    ) -> Expr {
        let (var, count) = self.variable(block, "below", 0.into());
        let (step, mut inner) = (self.along("halving", Dim::Size(halvings.clone())), block.inner());
        let coords = self.declare(&mut inner, &[step]);
        let more = count.clone() + Expr::binary(Binary::Shl, 1.into(), halvings - 1.into() - self.at(step));
        let last = self.entry(sort, keys, start + more.clone() - 1.into());
        let fits = Expr::binary(Binary::Le, more.clone(), length);
        let grows = Expr::binary(Binary::And, fits, Expr::binary(Binary::Lt, last, key));
        let next = self.spell_one(&mut inner, Expr::select(grows, more, count.clone(), Type::Index));
        inner.body.push(Stmt::Assign(sort.at, var, next));
        block.body.push(Stmt::For(sort.at, coords, inner.body));
        count
    }

    /// Puts one plain coordinate in the place of a pack's, with a flat copy of each tensor that is loaded along it.
    fn unpack(&mut self, stage: &mut Stage, packed: VarId) {
        let (at, volume, marker) = (stage.at, self.extent(packed), self.at(packed));
        let count = self.hold(at, "count", volume);
        let flat = self.along("position", Dim::Size(count.clone()));
        let mut values = Values::from([(packed, self.at(flat))]);
        for (id, mut operation) in self.reach(stage.values()) {
            let Some(Place { view, subscripts }) = self.source(&operation).cloned() else { continue };
            let Some(position) = subscripts.iter().position(|subscript| *subscript == marker) else { continue };
            let gk_ir::Tensor { name, elem, mut dims, .. } = self.op.tensors[view.tensor.0].clone();
            let coords: Vec<_> = dims.iter().map(|dim| self.along("i", dim.clone())).collect();
            dims[position] = Dim::Size(count.clone());
            let (copy, mut points) = (self.scratch(&format!("{name}_flat"), elem, dims), self.points(&coords));
            self.steps.push(Step::Allocate(copy));
            let value = self.load(at, Place { view, subscripts: points.clone() });
            points[position] = Expr::unary(Unary::Position, points[position].clone());
            self.grid(at, &coords, |graph, block| graph.store(block, &element(copy, points), value));

            if let ExprKind::Load(access, _) = &mut operation.kind {
                *access = self.access(at, element(copy, subscripts));
            }
            self.substitute([&mut operation], values.clone());
            values.insert(id, operation);
        }
        self.substitute(stage.values_mut(), values);
        stage.coords.iter_mut().filter(|id| **id == packed).for_each(|id| *id = flat);
    }
}

/// An `i64` that is known to be at most `most`. Saying so spares the loads at it their tests, and their 64-bit arithmetic.
fn narrow(value: Expr, most: Expr) -> Expr {
    Expr::binary(Binary::Max, Expr::binary(Binary::Min, value, wide(most)), Expr::int(0, Type::I64)).cast(Type::Index)
}

fn wide(index: Expr) -> Expr {
    index.cast(Type::I64)
}
