//! Writes a group as a loop, and its reductions as arithmetic on that loop's totals.

use std::collections::{BTreeSet, HashMap};

use gk_ir::{Binary, Combine, Expr, ExprKind, Location, Stmt, Sweep, Total, Type, Unary, VarId};

use super::Swept;
use super::algebra::{Class, converted, neutral, product};
use super::group::{Group, Member};
use super::range::Range;
use crate::passes::draft::{Draft, Rewriter, as_var};

impl Rewriter<'_> {
    pub(super) fn write_sweep(&mut self, draft: &Draft, mut group: Group) -> Option<Swept> {
        let extents = self.level(draft, &mut group)?;
        let leader = group.members.iter().find_map(|member| member.class.weight.clone());
        let (range, settled) = self.common_range(&group, &extents, leader.as_ref().map(|weight| weight.leader));

        let mut writer = Writer { rewriter: self, group: &group, extents, settled, totals: Vec::new() };
        let mut order: Vec<_> = (0..group.members.len()).collect();
        order.sort_by_key(|&position| leader.as_ref().is_none_or(|weight| weight.leader != position));
        let mut rest: Vec<_> = draft.body.iter().map(|stmt| vec![stmt.clone()]).collect();
        for position in order {
            let member = &group.members[position];
            let leads = leader.as_ref().is_some_and(|weight| weight.leader == position);
            rest[member.position] = writer.member(draft.body[member.position].location(), member, leads)?;
        }
        group.grids.iter().for_each(|(position, _)| rest[*position].clear());
        let mut totals = writer.totals;

        let (at, mut constants) = (group.at, Vec::new());
        let rate = leader
            .and_then(|weight| weight.rate)
            .map(|rate| self.named(at, "rate", converted(rate, &group.ty), &mut constants));
        let range = range.map(|[first, end]| {
            [("first", first), ("end", end)].map(|(name, value)| self.named(at, name, value, &mut constants))
        });
        let mut body = self.terms(&group, &mut totals);
        if range.is_some() {
            self.speculate(&mut body);
        }
        self.speculate(&mut constants);
        let is_chain = totals.iter().any(|total| total.factors.len() == 2) && self.has_product(&group);
        let sweep = Sweep { totals, rate, range };
        body.extend(self.updates(&group, &sweep));
        let declarations = sweep.totals.iter().map(|total| Stmt::Let(at, total.var, neutral(total.how, &group.ty)));
        let own: Vec<_> =
            constants.into_iter().chain(declarations).chain([Stmt::For(at, group.coords.clone(), body)]).collect();

        let mut rest = rest.concat();
        if is_chain {
            let sums =
                group.members.iter().filter(|member| member.class.weight.is_some() && member.class.second.is_none());
            sums.for_each(|member| self.divide_once(&mut rest, member.result));
        }
        let before = self.needed(&rest, &mut self.variables_in(&own), false);
        let moved: BTreeSet<_> = before.iter().filter_map(Stmt::declared).collect();
        rest.retain(|stmt| stmt.declared().is_none_or(|id| !moved.contains(&id)));
        moved.is_disjoint(&group.late).then(|| Swept { head: [before, own].concat(), sweep, rest, is_chain })
    }

    /// The range outside which no member has terms, unless that is all the points, and the guards that it stands for.
    fn common_range(&self, group: &Group, extents: &Range, leader: Option<usize>) -> (Option<[Expr; 2]>, Vec<Expr>) {
        let has = |class: &Class, guard: &Expr| {
            let of_leader = leader
                .filter(|_| class.weight.is_some() && class.guards.is_empty())
                .map(|leader| &group.members[leader].class);
            class.guards.contains(guard) || of_leader.is_some_and(|class| class.guards.contains(guard))
        };
        let (mut range, mut settled) = (extents.clone(), Vec::new());
        for guard in group.members[0].class.guards.iter().filter(|_| group.grids.is_empty()) {
            let is_common = group.members.iter().all(|member| has(&member.class, guard));
            if is_common && self.narrow(&mut range, group, guard).is_some() {
                settled.push(guard.clone());
            }
        }
        let extent = group.along().extent.as_ref().filter(|_| !range.firsts.is_empty() || !range.ends.is_empty());
        (extent.map(|extent| range.ends(extent)), settled)
    }

    /// A value as a variable or a literal, with a `let` for it if it needs one.
    fn named(&mut self, at: Location, name: &str, value: Expr, block: &mut Vec<Stmt>) -> Expr {
        if value.is_literal() || as_var(&value).is_some() {
            return value;
        }
        let id = self.op.declare(name, value.ty.clone(), false);
        block.push(Stmt::Let(at, id, value));
        self.var(id)
    }

    /// The statements that compute the totals' factors and make the stores. A float that they share gets a `let`.
    fn terms(&mut self, group: &Group, totals: &mut [Total]) -> Vec<Stmt> {
        fn count(expr: &Expr, uses: &mut HashMap<Expr, usize>) {
            if *uses.entry(expr.clone()).and_modify(|count| *count += 1).or_insert(1) == 1 && !tests_presence(expr) {
                expr.children().into_iter().for_each(|child| count(child, uses));
            }
        }
        let (mut uses, mut stores) =
            (HashMap::new(), Vec::from_iter(group.grids.iter().flat_map(|grid| grid.1.clone())));
        for total in totals.iter_mut().filter(|_| self.has_product(group)) {
            self.multiply_by_reciprocals(&mut total.factors[0]);
            // A guarded factor is named, since a branch for each score would keep their instructions from overlapping.
            if let ([Expr { kind: ExprKind::Select(_, factor, _), .. }, _], Combine::Sum) =
                (&total.factors[..], total.how)
            {
                count(factor, &mut uses);
            }
        }
        let factors = totals.iter().flat_map(|total| &total.factors);
        factors.chain(stores.iter().flat_map(Stmt::exprs)).for_each(|expr| count(expr, &mut uses));

        let mut sharing = Sharing { at: group.at, uses, names: HashMap::new(), body: group.inner.clone() };
        for total in totals {
            let name = if total.how == Combine::Peak { "key" } else { "term" };
            for factor in &mut total.factors {
                let value = sharing.rewrite(self, factor);
                *factor = self.named(group.at, name, value, &mut sharing.body);
            }
        }
        stores.iter_mut().flat_map(Stmt::exprs_mut).for_each(|value| *value = sharing.rewrite(self, value));
        [sharing.body, stores].concat()
    }

    /// A division takes as long as the tensor cores do for a whole `dot`, so one by a host's float becomes a product.
    fn multiply_by_reciprocals(&self, term: &mut Expr) {
        term.walk_mut(&mut |expr| {
            if let ExprKind::Binary(Binary::Div, a, b) = &expr.kind
                && self.op.is_float(&b.ty)
                && !b.contains(|inner| matches!(inner.kind, ExprKind::Load(..)))
                && b.variables().into_iter().all(|id| self.is_host(id))
                && a.kind != ExprKind::Int(1)
            {
                *expr = (**a).clone() * (Expr::int(1, b.ty.clone()) / (**b).clone());
            }
        });
    }

    /// Likewise for the sum of a row's weights, which each of its results is divided by.
    fn divide_once(&mut self, body: &mut Vec<Stmt>, sum: VarId) {
        let Some(position) = body.iter().position(|stmt| stmt.declared() == Some(sum)) else { return };
        let (sum, mut after) = (self.var(sum), body.split_off(position + 1));
        let inverse =
            self.named(body[position].location(), "inverse", Expr::int(1, sum.ty.clone()) / sum.clone(), body);
        self.rewrite_body(&mut after, &mut |_, expr| match &expr.kind {
            ExprKind::Binary(Binary::Div, a, b) if **b == sum => Some((**a).clone() * inverse.clone()),
            _ => None,
        });
        body.extend(after);
    }

    /// The statements that add one turn's terms to the totals.
    fn updates(&mut self, group: &Group, sweep: &Sweep) -> Vec<Stmt> {
        let (at, ty, mut body) = (group.at, &group.ty, Vec::new());
        let literal = |value: i64| Expr::int(value, ty.clone());
        let unless_empty = |peak: &Expr, then: i64, otherwise: Expr| {
            let is_empty = Expr::binary(Binary::Eq, peak.clone(), neutral(Combine::Peak, ty));
            Expr::select(is_empty, literal(then), otherwise, ty.clone())
        };
        let exp = |distance: Expr| {
            Expr::unary(Unary::Exp, product(sweep.rate.clone().unwrap_or(literal(1)), [(Binary::Mul, distance)]))
        };
        let (mut decay, mut weight, mut distance) = (literal(1), literal(1), literal(0));
        for (position, Total { var, how, factors, rounded }) in sweep.totals.iter().enumerate() {
            let (total, term) = (self.var(*var), factors[0].clone());
            let times_second =
                |first: Expr| product(first, factors[1..].iter().map(|second| (Binary::Mul, second.clone())));
            let value = match how {
                Combine::Sum => total + times_second(rounded.iter().cloned().fold(term, Expr::cast)),
                Combine::Max => Expr::binary(Binary::Max, total, term),
                Combine::Min => Expr::binary(Binary::Min, total, term),
                Combine::Peak => {
                    let raised =
                        self.named(at, "raised", Expr::binary(Binary::Max, total.clone(), term.clone()), &mut body);
                    decay = self.named(
                        at,
                        "decay",
                        unless_empty(&total, 1, exp(total.clone() - raised.clone())),
                        &mut body,
                    );
                    weight = self.named(at, "weight", exp(term - unless_empty(&raised, 0, raised.clone())), &mut body);
                    raised
                }
                Combine::Weighted => {
                    let first = product(term, [(Binary::Mul, weight.clone())]);
                    total * decay.clone() + times_second(rounded.iter().cloned().fold(first, Expr::cast))
                }
                Combine::Count => total + literal(1),
                Combine::Mean => {
                    distance = self.named(at, "distance", term - total.clone(), &mut body);
                    total + distance.clone() / self.var(sweep.totals[position - 1].var)
                }
                Combine::Squares => total + distance.clone() * (term - self.var(sweep.totals[position - 1].var)),
            };
            body.push(Stmt::Assign(at, *var, value));
        }
        let Some([first, end]) = sweep.range.clone() else { return body };
        let along = self.var(group.along().var);
        let after = (!first.is_zero()).then(|| Expr::binary(Binary::Ge, along.clone(), first));
        let counts = Expr::all(after.into_iter().chain([Expr::binary(Binary::Lt, along, end)]));
        counts.map(|counts| Stmt::If(at, counts, body, Vec::new())).into_iter().collect()
    }
}

/// Gives each member its totals.
struct Writer<'w, 'a> {
    rewriter: &'w mut Rewriter<'a>,
    group: &'w Group,
    /// The range that the extents alone give.
    extents: Range,
    /// The guards that the loop's range stands for.
    settled: Vec<Expr>,
    totals: Vec<Total>,
}

impl Writer<'_, '_> {
    /// The `let`s that give a member's result from the totals.
    fn member(&mut self, at: Location, Member { result, class, .. }: &Member, leads: bool) -> Option<Vec<Stmt>> {
        let gk_ir::Var { name, ty, .. } = self.rewriter.op.vars[result.0].clone();
        let term = self.guarded(class, class.value.clone(), class.neutral());
        let value = match (class.how, &class.centre) {
            (Combine::Max, _) if leads => self.total("peak", Combine::Peak, vec![term], None),
            (Combine::Min, _) if leads => -self.total("peak", Combine::Peak, vec![-term], None),
            (_, Some(centre)) => {
                (term == class.value).then_some(())?;
                let [count, mean, squares] =
                    [("count", Combine::Count), ("mean", Combine::Mean), ("squares", Combine::Squares)]
                        .map(|(name, how)| self.total(name, how, vec![term.clone()], None));
                let distance = mean - converted(centre.clone(), &self.group.ty);
                squares + count * (distance.clone() * distance)
            }
            // A chain rounds two factors at a time, as it hands them to the tensor cores.
            _ if class.how == Combine::Weighted || self.rewriter.has_product(self.group) => {
                let factors = [term].into_iter().chain(class.second.clone()).collect();
                self.total(&name, class.how, factors, class.rounded.clone())
            }
            _ => {
                let first = class.rounded.iter().cloned().fold(term, Expr::cast);
                self.total(&name, class.how, [first].into_iter().chain(class.second.clone()).collect(), None)
            }
        };
        let scale = class.weight.iter().map(|weight| (Binary::Mul, weight.at_peak.clone()));
        let scale = scale.chain(class.outside.clone()).map(|(operator, factor)| (operator, converted(factor, &ty)));
        let (scale, value, mut lets) = (scale.collect::<Vec<_>>(), converted(value, &ty), Vec::new());
        // What has left the sum can be infinite or NaN where there are no terms to spoil.
        let zero = Expr::int(0, ty.clone());
        let value = match class.how {
            // A row's results share the scale, which they could not if it were computed under a condition.
            Combine::Weighted => {
                let scale = self.rewriter.named(at, "scale", product(Expr::int(1, ty.clone()), scale), &mut lets);
                value * Expr::select(self.is_empty(class), zero, scale, ty)
            }
            _ if class.centre.is_some() || !scale.is_empty() => {
                Expr::select(self.is_empty(class), zero, product(value, scale), ty)
            }
            _ => value,
        };
        lets.push(Stmt::Let(at, *result, value));
        self.rewriter.speculate(&mut lets);
        Some(lets)
    }

    /// `then` where a member's guards hold, but for those that the range stands for.
    fn guarded(&self, class: &Class, then: Expr, otherwise: Expr) -> Expr {
        match Expr::all(class.guards.iter().filter(|guard| !self.settled.contains(guard)).cloned()) {
            Some(condition) => Expr::select(condition, then.clone(), otherwise, then.ty),
            None => then,
        }
    }

    /// Whether none of a member's terms pass its guards.
    fn is_empty(&mut self, class: &Class) -> Expr {
        let (mut range, ty) = (self.extents.clone(), &self.group.ty);
        let is_range = class.guards.iter().all(|guard| self.rewriter.narrow(&mut range, self.group, guard).is_some());
        let extents: Option<Vec<_>> = self.group.coords.iter().map(|coord| coord.extent.as_ref()).collect();
        let is_empty = |(position, extent): (usize, &Expr)| {
            let is_last = position + 1 == self.group.coords.len();
            let [first, end] = if is_last { range.ends(extent) } else { Range::default().ends(extent) };
            Expr::binary(Binary::Le, end, first)
        };
        let known = extents.filter(|_| is_range).into_iter().flatten().enumerate().map(is_empty);
        known.reduce(|a, b| Expr::binary(Binary::Or, a, b)).unwrap_or_else(|| {
            let one = self.guarded(class, Expr::int(1, ty.clone()), Expr::int(0, ty.clone()));
            Expr::binary(Binary::Eq, self.total("terms", Combine::Sum, vec![one], None), Expr::int(0, ty.clone()))
        })
    }

    fn total(&mut self, name: &str, how: Combine, factors: Vec<Expr>, rounded: Option<Type>) -> Expr {
        let factors: Vec<_> = factors.into_iter().map(|factor| converted(factor, &self.group.ty)).collect();
        let is_same = |total: &&Total| (total.how, &total.factors, &total.rounded) == (how, &factors, &rounded);
        let var = self.totals.iter().find(is_same).map(|total| total.var).unwrap_or_else(|| {
            let var = self.rewriter.op.declare(name, self.group.ty.clone(), true);
            self.totals.push(Total { var, how, factors, rounded });
            var
        });
        self.rewriter.var(var)
    }
}

/// Names the floats that are used more than once.
struct Sharing {
    at: Location,
    uses: HashMap<Expr, usize>,
    names: HashMap<Expr, Expr>,
    body: Vec<Stmt>,
}

impl Sharing {
    fn rewrite(&mut self, rewriter: &mut Rewriter<'_>, expr: &Expr) -> Expr {
        if let Some(name) = self.names.get(expr) {
            return name.clone();
        }
        let mut value = expr.clone();
        if !tests_presence(expr) {
            value.children_mut().into_iter().for_each(|child| *child = self.rewrite(rewriter, child));
        }
        if self.uses.get(expr).is_some_and(|&uses| uses > 1) && rewriter.op.is_float(&expr.ty) {
            let mut named = Vec::new();
            value = rewriter.named(self.at, "value", value, &mut named);
            rewriter.speculate(&mut named);
            self.body.extend(named);
            self.names.insert(expr.clone(), value.clone());
        }
        value
    }
}

/// Whether this is `x[i] ?? v`, whose load cannot leave it.
fn tests_presence(expr: &Expr) -> bool {
    matches!(&expr.kind, ExprKind::Select(condition, ..) if matches!(condition.kind, ExprKind::Present(_)))
}
