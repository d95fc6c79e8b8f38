//! Finds the `int` parameters that are only data to a grid, such as a seed or a step, and passes them at each launch.
//!
//! Any other `int` is part of what a grid is proved, planned and compiled for. What a launch passes is floats, so an
//! integer goes as two of them, each with 32 of its bits.

use std::collections::BTreeSet;

use gk_ir::{Binary, Dim, Expr, ExprKind, Grid, Step, Stmt, TensorId, Type, VarId};

use super::Checker;
use super::types::Kind;

/// Each takes room in a kernel's parameters. Any more are compiled in.
const MOST_PASSED: usize = 16;

/// Where a value comes from.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Source {
    Var(VarId),
    Tensor(TensorId),
}

impl Checker<'_> {
    pub fn pass_integers(&mut self, grid: &mut Grid) {
        let mut plain = self.free_integers();
        if plain.is_empty() {
            return;
        }
        let steering = self.steering(grid);
        plain.retain(|id| !steering.contains(&Source::Var(*id)));
        // Nothing is gained from a variable that is also used where it must be known.
        for expr in grid.statements().into_iter().flat_map(Stmt::exprs) {
            let mut rest = expr.clone();
            self.replace_data(&mut rest, false, &mut |_, _| Some(0.into()));
            rest.variables().iter().for_each(|id| _ = plain.remove(id));
        }

        let (at, mut passed) = (grid.at, Vec::<(Expr, Expr)>::new());
        let mut pass = |checker: &mut Self, value: &Expr| {
            let named = value.variables().into_iter().find(|id| plain.contains(id))?;
            if passed.len() < MOST_PASSED && passed.iter().all(|(known, _)| known != value) {
                let parts = [("high", Binary::Shr, 32), ("low", Binary::BitAnd, u32::MAX.into())];
                let [high, low] = parts.map(|(part, operator, operand)| {
                    let name = format!("{}_{part}", checker.op.vars[named.0].name);
                    let id = checker.new_var(&name, Type::FLOAT, false);
                    let half = Expr::binary(operator, value.clone(), Expr::from(operand));
                    checker.steps.push(Step::Let(at, id, half.cast(Type::FLOAT)));
                    Expr::var(id, Type::FLOAT).cast(Type::I64)
                });
                let high = Expr::binary(Binary::Shl, high, Expr::int(32, Type::I64));
                passed.push((value.clone(), Expr::binary(Binary::BitOr, high, low)));
            }
            passed.iter().find(|(known, _)| known == value).map(|(_, joined)| joined.clone())
        };
        for stmt in &mut grid.body {
            stmt.walk_mut(&mut |inner| {
                inner.exprs_mut().into_iter().for_each(|expr| self.replace_data(expr, false, &mut pass));
            });
        }
    }

    /// The `int` parameters that no tensor's size depends on, and the host's integers that follow from them.
    fn free_integers(&self) -> BTreeSet<VarId> {
        let lets =
            || self.steps.iter().filter_map(|step| if let Step::Let(_, id, e) = step { Some((*id, e)) } else { None });
        let dims = self.op.tensors.iter().flat_map(|tensor| &tensor.dims);
        let mut sizes: BTreeSet<_> = dims.filter_map(Dim::var).collect();
        for (id, value) in lets().rev() {
            sizes.extend(if sizes.contains(&id) { value.variables() } else { Vec::new() });
        }
        let mut free: BTreeSet<_> = self.op.params.iter().flat_map(|param| param.kind.variables()).copied().collect();
        free.retain(|id| !sizes.contains(id));
        for (id, value) in lets() {
            free.extend(value.variables().iter().any(|used| free.contains(used)).then_some(id));
        }
        free.retain(|id| self.op.vars[id.0].ty == Type::Index && !sizes.contains(id));
        free
    }

    /// All that a subscript or an extent depends on, and all that the conditions which may bound one depend on.
    fn steering(&self, grid: &Grid) -> BTreeSet<Source> {
        let statements = grid.statements();
        let sources = |expr: &Expr| self.sources(grid, expr);
        let extents = grid.coords().chain(statements.iter().flat_map(|stmt| stmt.coords())).flat_map(|c| &c.extent);
        let subscripts = grid.accesses.iter().flat_map(|access| &access.subscripts);
        let mut steering: BTreeSet<_> = extents.chain(subscripts).flat_map(sources).collect();

        // Each group steers as a whole, if any part of it does.
        let mut groups: Vec<Vec<Source>> = Vec::new();
        for stmt in &statements {
            let named = if let Stmt::Assign(_, id, _) = stmt { Some(*id) } else { stmt.declared() };
            if let Some(id) = named.filter(|id| self.kind(&self.op.vars[id.0].ty) != Kind::Float) {
                groups.push(stmt.exprs().into_iter().flat_map(sources).chain([Source::Var(id)]).collect());
            }
            for expr in stmt.exprs() {
                expr.walk(&mut |inner| groups.extend((inner.ty == Type::BOOL).then(|| sources(inner))));
            }
        }
        let is_local = |source: &Source| !matches!(source, Source::Var(id) if *id < self.first_local);
        let is_coord = |source: &Source| {
            let mut coords = grid.coords().chain(statements.iter().flat_map(|stmt| stmt.coords()));
            coords.any(|coord| *source == Source::Var(coord.var))
        };
        let seeds: BTreeSet<_> = steering.iter().copied().filter(|source| !is_coord(source)).collect();
        let mut pending = Vec::from_iter(seeds.into_iter().filter(is_local));
        while let Some(source) = pending.pop() {
            for found in groups.extract_if(.., |group| group.contains(&source)).flatten() {
                pending.extend((steering.insert(found) && is_local(&found) && !is_coord(&found)).then_some(found));
            }
        }
        // A comparison of coordinates and the host's values alone can bound an access too.
        for expr in statements.iter().flat_map(|stmt| stmt.exprs()) {
            expr.walk(&mut |inner| {
                let own = if inner.ty == Type::BOOL { sources(inner) } else { Vec::new() };
                if own.iter().any(is_coord) || !own.iter().any(is_local) {
                    steering.extend(own);
                }
            });
        }
        steering
    }

    /// What an expression's value depends on, as far as a proof can follow it: not through floats or random bits.
    fn sources(&self, grid: &Grid, expr: &Expr) -> Vec<Source> {
        match &expr.kind {
            _ if self.kind(&expr.ty) == Kind::Float => Vec::new(),
            ExprKind::Binary(Binary::RandomBits, ..) => Vec::new(),
            ExprKind::Var(id) => vec![Source::Var(*id)],
            ExprKind::Load(id, _) => vec![Source::Tensor(grid.tensor(*id))],
            _ => expr.children().into_iter().flat_map(|child| self.sources(grid, child)).collect(),
        }
    }

    /// Offers `pass` each largest host integer that no check for overflow needs, and puts the `i64` that it gives there.
    /// `wraps` says that the expression's low 64 bits are all that is used.
    fn replace_data(&mut self, expr: &mut Expr, wraps: bool, pass: &mut dyn FnMut(&mut Self, &Expr) -> Option<Expr>) {
        let loads = expr.contains(|inner| matches!(inner.kind, ExprKind::Load(..)));
        let is_cast = matches!(expr.kind, ExprKind::Cast(_));
        let wraps = match &expr.kind {
            ExprKind::Cast(_) => self.kind(&expr.ty) == Kind::Integer,
            ExprKind::Binary(Binary::Add | Binary::Sub | Binary::Mul, ..) | ExprKind::Select(..) => wraps,
            ExprKind::Binary(operator, ..) => {
                wraps && matches!(operator, Binary::BitAnd | Binary::BitOr | Binary::BitXor)
            }
            _ => false,
        };
        for child in expr.children_mut() {
            let is_data = (is_cast || wraps || loads) && child.ty == Type::Index && self.is_uniform(child);
            match is_data.then(|| pass(self, child)).flatten() {
                Some(passed) if is_cast => *child = passed,
                Some(passed) => *child = passed.cast(Type::Index),
                None => self.replace_data(child, wraps, pass),
            }
        }
    }
}
