//! Runs an integer grid one point at a time, and holds each claim of an analysis against what it sees.

use std::collections::HashMap;

use gk_ir::{AccessId, Binary, Coord, DType, Expr, ExprKind, Stmt, Term, Type, Unary, VarId, integer};

use crate::grid::{Analysis, Bound, Condition};

pub struct Oracle<'a> {
    bound: &'a Bound<'a>,
    claims: Option<&'a Analysis>,
    /// By view, its elements.
    pub memory: Vec<Vec<i64>>,
    /// For each element stored to, the coordinates of the point that did so.
    pub writers: HashMap<usize, Vec<(VarId, i64)>>,
    pub has_collision: bool,
    values: Vec<i64>,
    point: Vec<(VarId, i64)>,
    /// False on the side of a condition that is not taken, which is walked to test claims that ignore the masks.
    is_running: bool,
    /// The values seen of things that are claimed to be functions of some coordinates.
    functions: HashMap<(String, Vec<i64>), i128>,
}

impl<'a> Oracle<'a> {
    pub fn run(bound: &'a Bound<'a>, claims: Option<&'a Analysis>, memory: Vec<Vec<i64>>) -> Self {
        let mut oracle = Self {
            bound,
            claims,
            memory,
            writers: HashMap::new(),
            has_collision: false,
            values: bound.integers.iter().map(|value| value.unwrap_or(0)).collect(),
            point: Vec::new(),
            is_running: true,
            functions: HashMap::new(),
        };
        let coords: Vec<_> = bound.grid.coords().cloned().collect();
        oracle.each(&coords, true, &mut |oracle| oracle.body(&bound.grid.body));
        oracle
    }

    fn live_claims(&self) -> Option<&'a Analysis> {
        self.claims.filter(|_| self.is_running)
    }

    fn expect_function(&mut self, what: String, of: &[VarId], value: i128) {
        let arguments = of.iter().map(|var| self.values[var.0]).collect();
        let first = *self.functions.entry((what.clone(), arguments)).or_insert(value);
        assert_eq!(first, value, "{what} depends on more than {of:?}");
    }

    fn each(&mut self, coords: &[Coord], is_parallel: bool, visit: &mut dyn FnMut(&mut Self)) {
        let Some((Coord { var, extent }, inner)) = coords.split_first() else { return visit(self) };
        let extent = self.expr(extent.as_ref().unwrap()).max(0);
        if let Some(claims) = self.live_claims() {
            let claim = claims.extents[var.0].as_ref().unwrap();
            assert!(extent == claim.most || extent < claim.most && !claim.fixed, "extent {extent} against {claim:?}");
            self.expect_function(format!("the extent of {var:?}"), &claim.depends_on, extent.into());
        }
        for value in 0..extent {
            self.values[var.0] = value;
            let outer = self.point.len();
            self.point.extend(is_parallel.then_some((*var, value)));
            self.each(inner, is_parallel, visit);
            self.point.truncate(outer);
        }
    }

    fn when<T>(&mut self, is_taken: bool, visit: impl FnOnce(&mut Self) -> T) -> T {
        if is_taken {
            return visit(self);
        }
        let before = (self.values.clone(), std::mem::replace(&mut self.is_running, false));
        let result = visit(self);
        (self.values, self.is_running) = before;
        result
    }

    fn set(&mut self, var: VarId, value: i64, stmt: &Stmt) {
        self.values[var.0] = value;
        if let Some(claims) = self.live_claims() {
            let what = format!("{var:?} on line {} (statement {stmt:p})", stmt.location().line);
            self.expect_function(what, &claims.dependencies[var.0], value.into());
        }
    }

    fn body(&mut self, body: &[Stmt]) {
        for stmt in body {
            match stmt {
                Stmt::Let(_, var, value) | Stmt::Assign(_, var, value) => {
                    let value = self.expr(value);
                    self.set(*var, value, stmt);
                }
                Stmt::Store(_, access, value) => {
                    let (value, view) = (self.expr(value), self.bound.grid.accesses[access.0].view);
                    if let Some(element) = self.access(*access, true).filter(|_| self.is_running) {
                        self.memory[view.0][element] = value;
                        let earlier = self.writers.insert(element, self.point.clone());
                        self.has_collision |= earlier.is_some_and(|earlier| earlier != self.point);
                    }
                }
                Stmt::If(_, condition, then, otherwise) => {
                    let holds = self.expr(condition) != 0;
                    // The side that is not taken goes first, so that it sees the values from before the other.
                    let (taken, skipped) = if holds { (then, otherwise) } else { (otherwise, then) };
                    self.when(false, |oracle| oracle.body(skipped));
                    self.body(taken);
                }
                Stmt::For(_, coords, body) => self.each(coords, false, &mut |oracle| oracle.body(body)),
                Stmt::Grid(_, coords, body) => self.each(coords, true, &mut |oracle| oracle.body(body)),
                Stmt::Reduce(_, var, reduction) => {
                    let (mut result, combine): (i64, fn(i64, i64) -> i64) = match reduction.term {
                        Term::Max(_) => (i64::MIN, i64::max),
                        Term::Min(_) => (i64::MAX, i64::min),
                        Term::Sum(_) | Term::Dot(..) => (0, i64::wrapping_add),
                    };
                    self.each(&reduction.coords, false, &mut |oracle| {
                        oracle.body(&reduction.body);
                        result = combine(result, oracle.expr(reduction.term.exprs()[0]));
                    });
                    self.set(*var, result, stmt);
                }
            }
        }
    }

    /// The position of the element, if there is one.
    fn access(&mut self, id: AccessId, needs_proof: bool) -> Option<usize> {
        let access = &self.bound.grid.accesses[id.0];
        let layout = &self.bound.views[access.view.0].as_ref().unwrap().layout;
        let indices: Vec<_> = access.subscripts.iter().map(|subscript| self.expr(subscript)).collect();
        let is_inside = indices.iter().zip(&layout.shape).all(|(index, &size)| (0..size).contains(index));
        if let Some(claims) = self.claims {
            let (map, line) = (&claims.accesses[id.0], access.at.line);
            assert!(is_inside || !needs_proof || !self.is_running, "line {line} reaches {indices:?}");
            let should_run = match map.condition {
                Condition::Never => false,
                Condition::Always => true,
                Condition::Inside => is_inside,
                Condition::Sometimes => self.is_running,
            };
            assert_eq!(self.is_running, should_run, "line {line} at {indices:?} against {map:?}");
            for (dim, (&index, claim)) in indices.iter().zip(&map.indices).enumerate() {
                let fault = || format!("line {line} has {index} against {claim:?}");
                assert!(claim.range.is_none_or(|(least, most)| (least..=most).contains(&index)), "{}", fault());
                let Some(affine) = &claim.affine else { continue };
                let terms =
                    affine.terms.iter().map(|&(var, factor)| i128::from(self.values[var.0]) * i128::from(factor));
                let rest = i128::from(index) - i128::from(affine.constant) - terms.sum::<i128>();
                let ((least, most), of) = affine.shift.as_ref().map_or(((0, 0), &[][..]), |s| (s.range, &s.depends_on));
                assert!((least.into()..=most.into()).contains(&rest), "{}", fault());
                self.expect_function(format!("the shift of {id:?} along {dim}"), of, rest);
            }
        }
        is_inside
            .then(|| indices.iter().zip(&layout.strides).map(|(index, stride)| index * stride).sum::<i64>() as usize)
    }

    fn expr(&mut self, expr: &Expr) -> i64 {
        let exact = match &expr.kind {
            ExprKind::Int(value) => *value,
            ExprKind::Var(var) => self.values[var.0],
            ExprKind::Unary(Unary::Not, a) => i64::from(self.expr(a) == 0),
            ExprKind::Unary(Unary::Neg, a) => self.expr(a).wrapping_neg(),
            ExprKind::Unary(Unary::Abs, a) => self.expr(a).wrapping_abs(),
            ExprKind::Binary(op, a, b) => {
                let a = self.expr(a);
                let is_needed = !matches!((op, a), (Binary::And, 0) | (Binary::Or, 1));
                binary(*op, a, self.when(is_needed, |oracle| oracle.expr(b)))
            }
            ExprKind::Select(condition, a, b) => {
                let holds = self.expr(condition) != 0;
                let sides = [self.when(!holds, |oracle| oracle.expr(b)), self.when(holds, |oracle| oracle.expr(a))];
                sides[usize::from(holds)]
            }
            ExprKind::Cast(a) => self.expr(a),
            ExprKind::Load(access, otherwise) => match self.access(*access, otherwise.is_none()) {
                Some(element) => self.memory[self.bound.grid.accesses[access.0].view.0][element],
                None => otherwise.as_ref().map_or(0, |otherwise| self.expr(otherwise)),
            },
            other => panic!("the generator does not write {other:?}"),
        };
        if expr.ty == Type::Index && self.live_claims().is_some_and(|claims| claims.narrow) {
            assert!(i32::try_from(exact).is_ok(), "{exact} in a narrow grid");
        }
        match self.bound.dtype(&expr.ty) {
            DType::U8 => (exact as u8).into(),
            DType::I8 => (exact as i8).into(),
            DType::I32 => (exact as i32).into(),
            _ => exact,
        }
    }
}

fn binary(op: Binary, a: i64, b: i64) -> i64 {
    match op {
        Binary::Div | Binary::Rem | Binary::CeilDiv if b == 0 => 0,
        Binary::Add => a.wrapping_add(b),
        Binary::Sub => a.wrapping_sub(b),
        Binary::Mul => a.wrapping_mul(b),
        Binary::Div => integer::div(a, b).unwrap_or(i64::MIN),
        Binary::Rem => integer::rem(a, b).unwrap(),
        Binary::CeilDiv => integer::cdiv(a, b).unwrap_or(i64::MIN),
        Binary::Gcd => integer::gcd(a, b).unwrap_or(i64::MIN),
        Binary::Min | Binary::And => a.min(b),
        Binary::Max | Binary::Or => a.max(b),
        Binary::Eq => (a == b).into(),
        Binary::Ne => (a != b).into(),
        Binary::Lt => (a < b).into(),
        Binary::Le => (a <= b).into(),
        Binary::Gt => (a > b).into(),
        Binary::Ge => (a >= b).into(),
        Binary::In => (0..b).contains(&a).into(),
        Binary::BitAnd => a & b,
        Binary::BitOr => a | b,
        Binary::BitXor => a ^ b,
        Binary::Shl => integer::shift_left(a, b),
        Binary::Shr => integer::shift_right(a, b),
        Binary::RandomBits => integer::random_bits(a, b),
        Binary::Pow => panic!("`pow` is for floats"),
    }
}
