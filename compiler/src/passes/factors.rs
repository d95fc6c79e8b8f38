//! Chooses the `dot`s that a grid keeps, and makes their factors plain loads.

use std::collections::BTreeSet;

use gk_ir::{Binary, Dim, Elem, Expr, ExprKind, Reduction, Stmt, Term, Type, Unary, VarId};

use super::Rewrite;
use super::draft::{Draft, Rewriter, as_var, axis};
use super::polynomial::Polynomial;
use super::slice::Site;
use super::subpixel::within;

/// The most `dot`s that share a tile. Each has its own accumulators.
const MOST_SHARING: usize = 4;

impl Rewriter<'_> {
    /// The last `dot` that every point runs and needs, and those that can share its tile, of all but the `taken`.
    pub fn main_dots(&mut self, draft: &Draft, taken: &[VarId]) -> Vec<VarId> {
        let products = draft.body.iter().filter(|stmt| self.is_product(stmt)).filter_map(Stmt::declared);
        let mut dots: Vec<_> =
            products.filter(|dot| !taken.contains(dot) && self.unused_coords(draft, *dot).is_empty()).collect();
        let Some(last) = dots.pop() else { return dots };
        dots.retain(|&dot| self.share_a_factor(draft, dot, last));
        dots.truncate(MOST_SHARING - 1);
        dots.push(last);
        dots
    }

    /// Whether the recipe keeps two `dot`s together, as it can if they have the same extents and an equal factor.
    pub fn share_a_factor(&mut self, draft: &Draft, a: VarId, b: VarId) -> bool {
        let [first, second] = [a, b].map(|dot| {
            let Some((_, Reduction { coords, body, term })) = draft.find(dot) else { return Vec::new() };
            let canonical = |factor| {
                let (needed, _) = self.slice(body, factor);
                self.canonical(coords, &needed, factor)
            };
            term.exprs().into_iter().map(canonical).collect()
        });
        let shares = self.recipe.share && first.iter().any(|factor| second.contains(factor));
        self.rewrites.extend(shares.then_some(Rewrite::Shared));
        shares
    }

    pub fn load_factors(&mut self, draft: &mut Draft, dot: VarId) {
        self.block_own_coords(draft, dot);
        let Some((site, reduction @ Reduction { term: Term::Dot(left, right), .. })) = draft.find(dot) else { return };
        let (site, summed) =
            (site.inside(reduction), reduction.coords.iter().map(|coord| coord.var).collect::<Vec<_>>());
        let ty = self.op.vars[dot.0].ty.clone();
        let stored = [left, right].map(|factor| self.storage(&site, factor));
        // Factors of two types are multiplied in the type of the total.
        let elem = match &stored {
            [Some(a), Some(b)] if a == b => a.clone(),
            _ => super::materialize::holder(&ty),
        };
        let (loads, mut lets) = ([left, right].map(|factor| self.plain(&site, factor)), Vec::new());
        let [left, right] = [(left, &loads[1]), (right, &loads[0])].map(|(factor, other)| {
            let bounds = other.as_ref().map_or(Vec::new(), |other| self.bounds(other));
            if let Some((kept, inner)) = within(factor, &bounds).filter(|_| self.recipe.subpixel > 0) {
                // The load goes outside its conditions, so that the planner can drop them and take it as it is.
                let value = self.op.declare("factor", factor.ty.clone(), false);
                lets.push(Stmt::Let(site.at, value, self.as_load(&site, inner, &elem, &summed)));
                return Expr::select(kept, self.var(value), Expr::int(0, factor.ty.clone()), factor.ty.clone());
            }
            if self.recipe.inline
                && other.is_some()
                && stored[0] == stored[1]
                && self.transforms_a_load(&site, factor, &elem)
            {
                self.rewrites.insert(Rewrite::Inline);
                return factor.clone();
            }
            self.as_load(&site, factor, &elem, &summed)
        });
        draft.change(dot, |stmt| {
            if let Stmt::Reduce(_, _, reduction) = stmt {
                reduction.body.extend(lets.iter().cloned());
                reduction.term = Term::Dot(left.clone(), right.clone());
            }
        });
        self.prune(draft);
    }

    /// Whether a factor is arithmetic on one load that uses all its coordinates, and that the fast loaders could take.
    fn transforms_a_load(&self, site: &Site, factor: &Expr, elem: &Elem) -> bool {
        let (needed, used) = self.slice(&site.before, factor);
        let coords: BTreeSet<_> = used.into_iter().filter(|&id| site.blocked(id).is_some()).collect();
        let lets: Vec<_> = needed.into_iter().filter(|stmt| matches!(stmt, Stmt::Let(..))).collect();
        let mut loads = BTreeSet::new();
        let mut note = |expr: &Expr| match expr.kind {
            ExprKind::Load(id, _) if self.variables(expr).is_superset(&coords) => _ = loads.insert(id),
            _ => {}
        };
        self.walk_body(&lets, &mut note);
        self.walk(factor, &mut note);
        let is_fast = |id: &gk_ir::AccessId| {
            let place = self.place(*id);
            self.op.tensors[place.view.tensor.0].elem == *elem
                && place.subscripts.iter().all(|e| self.is_affine(site, e))
        };
        self.plain(site, factor).is_none() && loads.len() == 1 && loads.iter().all(is_fast)
    }

    /// A factor as a plain load of type `elem`, if it can be one.
    pub fn as_load(&mut self, site: &Site, factor: &Expr, elem: &Elem, summed: &[VarId]) -> Expr {
        match self.plain(site, factor).filter(|_| self.storage(site, factor).as_ref() == Some(elem)) {
            Some(load) if load == *resolve(self, site, factor) => load,
            Some(load) => {
                self.rewrites.insert(Rewrite::Plain);
                load
            }
            None => self.materialize(site, factor, elem, &factor.ty, summed, "factor").unwrap_or(factor.clone()),
        }
    }

    /// Blocks the coordinates that only one factor uses, if the spec blocks none of them. They are the rows or columns.
    pub fn block_own_coords(&mut self, draft: &mut Draft, dot: VarId) {
        let Some((site, reduction)) = draft.find(dot) else { return };
        let extents = reduction.coords.iter().flat_map(|coord| &coord.extent);
        let steering: BTreeSet<_> = extents.flat_map(|extent| self.slice(&site.before, extent).1).collect();
        let site = site.inside(reduction);
        let used: Vec<_> =
            reduction.term.exprs().into_iter().map(|factor| self.slice(&site.before, factor).1).collect();
        for own in [&used[0] - &used[1], &used[1] - &used[0]].map(|own| &own - &steering) {
            let coords: Vec<_> = draft.coords().into_iter().filter(|(coord, _)| own.contains(&coord.var)).collect();
            if coords.is_empty() || coords.iter().any(|(_, blocked)| *blocked) {
                continue;
            }
            draft.axes.iter_mut().for_each(|axis| axis.coords.retain(|coord| !own.contains(&coord.var)));
            draft.axes.retain(|axis| !axis.coords.is_empty());
            draft.axes.push(axis(coords.into_iter().map(|(coord, _)| coord).collect(), true));
            self.rewrites.insert(Rewrite::Plain);
        }
    }

    /// The element type that holds a factor exactly, if its loads or a cast say so.
    pub fn storage(&self, site: &Site, factor: &Expr) -> Option<Elem> {
        /// `steps` bounds the walk, which meets a `let` once for each of its uses.
        fn walk(
            rewriter: &Rewriter<'_>,
            site: &Site,
            expr: &Expr,
            found: &mut Vec<Elem>,
            steps: &mut u32,
        ) -> Option<()> {
            *steps = steps.checked_sub(1)?;
            let expr = resolve(rewriter, site, expr);
            let operands = match (&expr.kind, &expr.ty) {
                // Every float type holds these.
                (ExprKind::Int(-256..=256) | ExprKind::Float(0), _) => Vec::new(),
                (ExprKind::Cast(_), Type::Value(elem)) => {
                    found.push(elem.clone());
                    Vec::new()
                }
                (ExprKind::Load(id, _), _) => {
                    found.push(rewriter.op.tensors[rewriter.place(*id).view.tensor.0].elem.clone());
                    expr.children()
                }
                (ExprKind::Select(_, a, b) | ExprKind::Binary(Binary::Min | Binary::Max, a, b), _) => vec![&**a, b],
                (ExprKind::Unary(Unary::Neg | Unary::Abs, a), _) => vec![&**a],
                _ => return None,
            };
            operands.into_iter().try_for_each(|operand| walk(rewriter, site, operand, found, steps))
        }
        let mut found = Vec::new();
        walk(self, site, factor, &mut found, &mut 256)?;
        found.dedup();
        found.pop().filter(|_| found.is_empty())
    }

    /// The factor as a load that the fast loaders take: its subscripts are affine, and it is zero outside its tensor.
    pub fn plain(&self, site: &Site, factor: &Expr) -> Option<Expr> {
        let (guards, value) = guards(self, site, factor);
        let ExprKind::Load(id, outside) = &value.kind else { return None };
        let (place, tensor) = (self.place(*id), &self.op.tensors[self.place(*id).view.tensor.0]);
        let is_converted = self.storage(site, factor).as_ref() != Some(&tensor.elem)
            || casts(self, site, factor).iter().any(|ty| *ty != Type::Value(tensor.elem.clone()));
        if is_converted
            || outside.as_ref().is_some_and(|outside| !outside.is_zero())
            || !place.subscripts.iter().all(|subscript| self.is_affine(site, subscript))
        {
            return None;
        }
        if guards.is_empty() {
            return Some(value.clone());
        }
        // A guard that only keeps the load inside its tensor is what `else 0` says.
        let margins = place.subscripts.iter().zip(&tensor.dims).flat_map(|(subscript, dim)| match dim {
            Dim::Size(size) => margins(Binary::In, subscript, size).unwrap_or_default(),
            Dim::Pack(_) => Vec::new(),
        });
        let inside: Vec<_> = margins.flat_map(|margin| self.equivalents(margin)).collect();
        let is_implied = |guard: &Expr| match &guard.kind {
            ExprKind::Binary(operator, a, b) if a.ty == Type::Index => self::margins(*operator, a, b)
                .is_some_and(|margins| margins.iter().all(|margin| inside.contains(margin))),
            kind => *kind == ExprKind::Int(1),
        };
        let kind = ExprKind::Load(*id, Some(Expr::int(0, value.ty.clone()).into()));
        guards.iter().all(is_implied).then(|| Expr { kind, ty: value.ty.clone() })
    }

    /// The polynomials that are negative exactly where this one is: itself, and its multiples by a stride.
    fn equivalents(&self, margin: Polynomial) -> Vec<Polynomial> {
        let strides = self.strides.iter().map(Polynomial::of);
        let scaled =
            strides.flat_map(|stride| [margin.times(&stride), margin.plus(&1.into()).times(&stride).minus(&1.into())]);
        scaled.chain([margin.clone()]).collect()
    }

    /// Whether each blocked or summed coordinate has a coefficient that the host knows. The rest of a subscript can be
    /// any function of the unblocked ones, and of what is loaded at those.
    fn is_affine(&self, site: &Site, subscript: &Expr) -> bool {
        let is_offset = |atom: &Expr| {
            let (needed, used) = self.slice(&site.before, atom);
            needed.iter().all(|stmt| matches!(stmt, Stmt::Let(..)))
                && used.into_iter().all(|id| site.blocked(id) != Some(true) && !self.is_mutable(id))
        };
        // Arithmetic with a loaded offset is in a `let`, or in `i64`. Each such part is looked at once.
        let (mut pending, mut seen) = (vec![subscript.clone()], BTreeSet::new());
        while let Some(part) = pending.pop() {
            for (monomial, _) in Polynomial::of(&part).terms() {
                let varying: Vec<_> = monomial.iter().filter(|atom| !self.is_uniform(atom)).collect();
                let inside = match varying[..] {
                    [only] if as_var(only).is_some_and(|id| site.blocked(id).is_some()) => continue,
                    _ if varying.iter().all(|atom| is_offset(atom)) => continue,
                    [only] => match &only.kind {
                        ExprKind::Var(_) if resolve(self, site, only) != only => vec![resolve(self, site, only)],
                        ExprKind::Cast(a) if [Type::Index, Type::I64].contains(&a.ty) => only.children(),
                        _ => return false,
                    },
                    _ => return false,
                };
                pending.extend(inside.into_iter().filter(|&part| seen.insert(part.clone())).cloned());
            }
        }
        true
    }
}

/// The expression that a chain of `let`s names.
fn resolve<'e>(rewriter: &Rewriter<'_>, site: &'e Site, mut expr: &'e Expr) -> &'e Expr {
    for stmt in site.before.iter().rev() {
        if let Stmt::Let(_, id, value) = stmt
            && as_var(expr) == Some(*id)
            && !rewriter.is_mutable(*id)
        {
            expr = value;
        }
    }
    expr
}

/// One step into a factor, past a cast or an `if` whose other side is zero. It gives that `if`'s condition.
fn unwrap<'e>(rewriter: &Rewriter<'_>, site: &'e Site, expr: &'e Expr) -> Option<(Option<Expr>, &'e Expr)> {
    let is_zero = |side: &Expr| match &resolve(rewriter, site, side).kind {
        ExprKind::Cast(inner) => inner.is_zero(),
        _ => resolve(rewriter, site, side).is_zero(),
    };
    let (condition, inner) = match &expr.kind {
        ExprKind::Cast(inner) => (None, inner),
        ExprKind::Select(condition, a, b) if is_zero(b) => (Some((**condition).clone()), a),
        ExprKind::Select(condition, a, b) if is_zero(a) => (Some(!(**condition).clone()), b),
        _ => return None,
    };
    Some((condition, resolve(rewriter, site, inner)))
}

/// The conditions without which a factor is zero, and the value inside them and its casts.
pub fn guards<'e>(rewriter: &Rewriter<'_>, site: &'e Site, factor: &'e Expr) -> (Vec<Expr>, &'e Expr) {
    let (mut found, mut value) = (Vec::new(), resolve(rewriter, site, factor));
    while let Some((condition, inner)) = unwrap(rewriter, site, value) {
        condition.into_iter().for_each(|condition| conjuncts(condition, true, &mut found));
        value = inner;
    }
    // A long condition keeps its name. Each is taken apart once, however often it is used.
    for stmt in site.before.iter().rev() {
        if let Stmt::Let(_, id, named) = stmt
            && !rewriter.is_mutable(*id)
            && found.extract_if(.., |guard| as_var(guard) == Some(*id)).count() > 0
        {
            conjuncts(named.clone(), true, &mut found);
        }
    }
    (found, value)
}

/// The types that [`guards`] passes casts to.
fn casts(rewriter: &Rewriter<'_>, site: &Site, factor: &Expr) -> Vec<Type> {
    let layers =
        std::iter::successors(Some(resolve(rewriter, site, factor)), |expr| Some(unwrap(rewriter, site, expr)?.1));
    layers.filter(|expr| matches!(expr.kind, ExprKind::Cast(_))).map(|cast| cast.ty.clone()).collect()
}

/// Adds the parts of `a && b`, if `condition` is to hold, or the opposites of those of `a || b`, if it is not.
pub fn conjuncts(condition: Expr, holds: bool, found: &mut Vec<Expr>) {
    match condition.kind {
        ExprKind::Unary(Unary::Not, a) => conjuncts(*a, !holds, found),
        ExprKind::Binary(operator, a, b) if operator == if holds { Binary::And } else { Binary::Or } => {
            [a, b].into_iter().for_each(|part| conjuncts(*part, holds, found));
        }
        _ if holds => found.push(condition),
        _ => found.push(opposite(&condition).unwrap_or(!condition)),
    }
}

/// The comparison that holds wherever one of two `int`s does not.
pub fn opposite(condition: &Expr) -> Option<Expr> {
    use Binary::*;
    let ExprKind::Binary(operator, a, b) = &condition.kind else { return None };
    let opposites = [(Ne, Eq), (Lt, Ge), (Le, Gt), (Gt, Le), (Ge, Lt)];
    let (_, opposite) = opposites.into_iter().find(|pair| pair.0 == *operator && a.ty == Type::Index)?;
    Some(Expr::binary(opposite, (**a).clone(), (**b).clone()))
}

/// The polynomials that a comparison says are not negative.
pub fn margins(operator: Binary, a: &Expr, b: &Expr) -> Option<Vec<Polynomial>> {
    let (a, b, one) = (Polynomial::of(a), Polynomial::of(b), Polynomial::from(1));
    Some(match operator {
        Binary::Ge => vec![a.minus(&b)],
        Binary::Gt => vec![a.minus(&b).minus(&one)],
        Binary::Le => vec![b.minus(&a)],
        Binary::Lt => vec![b.minus(&a).minus(&one)],
        Binary::In => vec![b.minus(&a).minus(&one), a],
        Binary::Eq if a == b => Vec::new(),
        _ => return None,
    })
}
