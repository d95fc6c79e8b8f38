//! Finds which points of a stage reach a given element, by solving its subscripts for its coordinates.
//!
//! | A subscript `h` of | Is solved by |
//! |---|---|
//! | `g * C + c`, with `c in C` | `g = h / C` and `c = h % C` |
//! | `p * s + r` | `p = (h - r) / s` for each `r`, where that divides and is in range |
//! | `a / k` | Solving `a = k * h + low` for each `low in k` |
//! | `a % k` | Solving `a = k * high + h` for each `high` that `a` can have |

use gk_ir::{Binary, Dim, Expr, ExprKind, Piece, Step, Type, VarId};

use super::graph::{Graph, Values};
use super::stage::Stage;
use crate::passes::polynomial::Polynomial;

/// Which of the coordinates in a subscript to solve for. The others are summed over.
#[derive(Clone, Copy, PartialEq)]
pub enum Pivot {
    Outermost,
    Innermost,
}

/// A stage in terms of the element that it reaches. Its coordinates are those that are left to sum over.
#[derive(Clone)]
pub struct Solution {
    pub stage: Stage,
    /// The dimensions whose subscripts could not be solved.
    pub unsolved: Vec<usize>,
    /// The `require`s without which it does not hold.
    pub conditions: Vec<Step>,
    /// For each coordinate that was solved for with a step other than 1, that step.
    pub steps: Vec<Expr>,
    /// The coordinates that the solver made up, whose extents are taken to be small.
    digits: Vec<VarId>,
}

impl Graph<'_> {
    /// `element` has a coordinate along each dimension of the stage's tensor.
    pub fn solve(&mut self, stage: &Stage, element: &[VarId], pivot: Pivot) -> Solution {
        let (unsolved, (conditions, steps, digits)) = ((0..element.len()).collect(), Default::default());
        let mut solution = Solution { stage: stage.clone(), unsolved, conditions, steps, digits };
        for (subscript, &id) in stage.place.subscripts.iter().zip(element) {
            let inside = Expr::binary(Binary::In, subscript.clone(), self.extent(id));
            solution.stage.guards.retain(|guard| *guard != inside);
        }
        while let Some(further) = self.solve_any(&solution, element, pivot) {
            solution = further;
        }
        solution
    }

    /// Solves the subscript with the fewest unknowns, of those that can be solved.
    fn solve_any(&mut self, solution: &Solution, element: &[VarId], pivot: Pivot) -> Option<Solution> {
        let Solution { stage, unsolved, digits, .. } = solution;
        let unknowns = |dim: usize| {
            let used = self.coords_of([&stage.place.subscripts[dim]]);
            used.into_iter().filter(|id| stage.coords.contains(id)).collect::<Vec<_>>()
        };
        let mut dims: Vec<_> = unsolved.iter().map(|&dim| (unknowns(dim), dim)).collect();
        dims.sort_by_key(|(unknowns, _)| unknowns.len());
        dims.into_iter().find_map(|(unknowns, dim)| {
            let (mut rest, subscript, target) = (solution.clone(), &stage.place.subscripts[dim], self.at(element[dim]));
            rest.unsolved.retain(|&other| other != dim);
            if subscript.ty != Type::Index {
                return Some(self.fixed(rest, unknowns.into_iter().map(|id| (id, target.clone())).collect(), &[]));
            }
            let solved = self.eliminate(rest.clone(), subscript.clone() - target.clone(), pivot);
            solved.or_else(|| {
                rest.stage.guards.push(self.value(Expr::binary(Binary::Eq, subscript.clone(), target)));
                unknowns.iter().all(|id| digits.contains(id)).then_some(rest)
            })
        })
    }

    /// Keeps the points at which `difference` is zero, and has one unknown fewer.
    fn eliminate(&mut self, mut solution: Solution, mut difference: Expr, pivot: Pivot) -> Option<Solution> {
        let (sum, coords) = (Polynomial::of(&difference), solution.stage.coords.clone());
        // To solve `ids[i] + j` for `j` would have every element look at every `i`.
        let is_loaded = |id: &VarId| self.node(*id).is_some_and(|node| self.depends_on(&node.operation, &coords));
        if difference.variables().iter().any(is_loaded) {
            return None;
        }
        let term = |&id: &VarId| {
            let (step, rest) = sum.divide(&Polynomial::of(&self.at(id)));
            (step.len() > 0 && self.is_uniform(&step.expr()) && !self.depends_on(&rest.expr(), &[id]))
                .then_some((id, step, rest))
        };
        let mut linear: Vec<_> = coords.iter().filter_map(term).collect();

        let mut pairs = linear.iter().flat_map(|outer| linear.iter().map(move |inner| (outer, inner)));
        let spans = |inner: &(VarId, Polynomial, _)| inner.1.times(&Polynomial::of(&self.extent(inner.0)));
        if let Some((outer, inner)) = pairs.find(|(outer, inner)| outer.0 != inner.0 && outer.1 == spans(inner)) {
            let (fused, parts) = self.fuse(&[outer.0, inner.0]);
            let rest = outer.2.minus(&inner.1.times(&Polynomial::of(&self.at(inner.0))));
            difference = rest.plus(&inner.1.times(&Polynomial::of(&self.at(fused)))).expr();
            let position = coords.iter().position(|&id| id == outer.0)?;
            solution.stage.coords.insert(position, fused);
            let solution = self.fixed(solution, parts, &[]);
            return self.eliminate(solution, difference, pivot);
        }

        if pivot == Pivot::Innermost {
            linear.reverse();
        }
        match linear.into_iter().min_by_key(|(id, ..)| solution.digits.contains(id)) {
            Some((id, step, rest)) => Some(self.isolate(solution, id, &step, &rest)),
            None => self.undo_division(solution, &sum, pivot),
        }
    }

    /// Solves `step * id + rest == 0`.
    fn isolate(&mut self, mut solution: Solution, id: VarId, step: &Polynomial, rest: &Polynomial) -> Solution {
        let falls = step.terms().all(|(_, coefficient)| coefficient < 0);
        let (step, multiple) =
            if falls { (step.negated(), rest.expr()) } else { (step.clone(), rest.negated().expr()) };
        let (step, at) = (step.expr(), solution.stage.at);
        if !step.is_literal() {
            let is_empty = Expr::binary(Binary::Le, self.extent(id), 0.into());
            let holds = Expr::binary(Binary::Or, Expr::binary(Binary::Ne, step.clone(), 0.into()), is_empty);
            let message = format!("a subscript that is added to must move with `{}`", self.coordinate(id).name);
            solution.conditions.push(Step::Require(at, holds, vec![Piece::Text(message + ", but its step is 0")]));
        }
        solution.steps.extend((step != 1.into()).then(|| step.clone()));
        let value = self.value(multiple.clone() / step.clone());
        let divides = Expr::binary(Binary::Eq, multiple % step, 0.into());
        let guards = [divides, Expr::binary(Binary::In, value.clone(), self.extent(id))];
        self.fixed(solution, [(id, value)].into(), &guards)
    }

    /// Solves a sum whose only unknown term is a quotient or a remainder.
    fn undo_division(&mut self, mut solution: Solution, sum: &Polynomial, pivot: Pivot) -> Option<Solution> {
        let (at, coords) = (solution.stage.at, &solution.stage.coords);
        let unknown = sum.filter(|monomial| monomial.iter().any(|atom| self.depends_on(atom, coords)));
        let ExprKind::Binary(operator @ (Binary::Div | Binary::Rem), dividend, divisor) = unknown.expr().kind else {
            return None;
        };
        let (dividend, divisor, result) = (*dividend, *divisor, unknown.minus(sum).expr());
        if !self.is_uniform(&divisor) {
            return None;
        }
        let is_exact = Expr::binary(Binary::Eq, dividend.clone() % divisor.clone(), 0.into());
        let is_exact = self.value(is_exact);
        let (high, low) = if operator == Binary::Rem {
            let (least, most) = self.bounds(at, &dividend)?;
            let safe = Expr::binary(Binary::Max, divisor.clone(), 1.into());
            let [least, most] = [least, most].map(|end| self.value(end.expr() / safe.clone()));
            solution.stage.guards.push(Expr::binary(Binary::In, result.clone(), divisor.clone()));
            (self.digit(&mut solution, "high", most - least.clone() + 1.into()) + least, result)
        } else if solution.stage.guards.contains(&is_exact) {
            (result, 0.into())
        } else {
            (result, self.digit(&mut solution, "low", divisor.clone()))
        };
        let is_positive = Expr::binary(Binary::Ge, divisor.clone(), 0.into());
        let message = Piece::Text("a subscript that is added to must not be divided by a negative number".into());
        if !matches!(divisor.kind, ExprKind::Int(1..)) {
            solution.conditions.push(Step::Require(at, is_positive, vec![message]));
        }
        self.eliminate(solution, dividend - divisor * high - low, pivot)
    }

    fn digit(&mut self, solution: &mut Solution, name: &str, extent: Expr) -> Expr {
        let id = self.along(name, Dim::Size(Polynomial::of(&extent).expr()));
        solution.stage.coords.insert(0, id);
        solution.digits.push(id);
        self.at(id)
    }

    /// Gives some coordinates their values, under more guards.
    fn fixed(&mut self, mut solution: Solution, values: Values, guards: &[Expr]) -> Solution {
        let stage = &mut solution.stage;
        stage.coords.retain(|id| !values.contains_key(id));
        stage.guards.extend_from_slice(guards);
        self.substitute(stage.values_mut(), values);
        stage.guards = stage.guards.iter().flat_map(|guard| self.conjuncts(guard)).collect();
        solution
    }
}
