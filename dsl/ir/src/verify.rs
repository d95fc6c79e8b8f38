//! Checks what the IR promises to later stages, without the help of the checker or the pass that made it.

use std::collections::BTreeSet;
use std::fmt;

use crate::{
    AccessId, Argument, Binary, Class, Coord, DType, Dim, Expr, ExprKind, Grad, Grid, Op, ParamKind, Piece, Reduction,
    Role, Step, Stmt, TensorId, Type, Unary, VarId,
};

/// A rule of the IR that an op breaks. It is always a bug in gk.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    /// The rule, as the condition that does not hold.
    pub rule: &'static str,
    /// What breaks it.
    pub subject: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` does not hold for {}", self.rule, self.subject)
    }
}

impl std::error::Error for Violation {}

type Verdict = Result<(), Violation>;

macro_rules! ensure {
    ($condition:expr, $subject:expr) => {
        if !$condition {
            return Err(Violation { rule: stringify!($condition), subject: format!("{:?}", $subject) });
        }
    };
}

impl Op {
    /// Checks types, scopes and the use of tensors, in the op as written and in each of its forms.
    pub fn verify(&self) -> Result<(), Violation> {
        let visible = self.params.iter().flat_map(|param| match &param.kind {
            ParamKind::Tensor(id) => self.tensors[id.0].dims.iter().filter_map(Dim::var).collect(),
            ParamKind::Scalar(id) | ParamKind::Axes(id, _) => vec![*id],
            ParamKind::Tuple(ids) => ids.clone(),
        });
        let (assignable, allocated, accessed) = Default::default();
        let mut walk = Walk { op: self, visible: visible.collect(), assignable, allocated, grid: None, accessed };
        walk.steps(&self.steps, true)?;
        ensure!(self.outputs.iter().all(|id| walk.allocated.contains(id)), self.outputs);
        let Some(Grad::Lines(lines)) = &self.grad else { return Ok(()) };
        for argument in lines.iter().flat_map(|line| &line.arguments) {
            let Argument::Scalars(values) = argument else { continue };
            values.iter().try_for_each(|value| walk.expr(value))?;
        }
        Ok(())
    }
}

struct Walk<'a> {
    op: &'a Op,
    visible: BTreeSet<VarId>,
    assignable: BTreeSet<VarId>,
    allocated: BTreeSet<TensorId>,
    grid: Option<&'a Grid>,
    accessed: Vec<AccessId>,
}

impl<'a> Walk<'a> {
    /// What a type is held in, for two very different calls.
    fn held(&self, ty: &Type) -> Option<[DType; 2]> {
        let Type::Value(elem) = ty else { return None };
        Some([[DType::F16, DType::U8], [DType::F64, DType::I32]].map(|[float, integer]| {
            let types = self.op.types.iter().map(|param| if param.class == Class::Integer { integer } else { float });
            elem.resolve(&types.collect::<Vec<_>>()).acc()
        }))
    }

    fn same(&self, a: &Type, b: &Type) -> Verdict {
        ensure!(self.held(a) == self.held(b), (a, b));
        Ok(())
    }

    fn typed(&mut self, expr: &Expr, ty: &Type) -> Verdict {
        self.same(&expr.ty, ty)?;
        self.expr(expr)
    }

    fn expr(&mut self, expr: &Expr) -> Verdict {
        let is_float = self.held(&expr.ty).is_some_and(|held| held.iter().all(|dtype| dtype.is_float()));
        ensure!(self.grid.is_some() || [Type::Index, Type::BOOL, Type::FLOAT].contains(&expr.ty), expr);
        match &expr.kind {
            ExprKind::Int(_) | ExprKind::TargetSm => {}
            ExprKind::Float(_) => ensure!(is_float, expr),
            ExprKind::Var(id) => {
                ensure!(self.visible.contains(id) && expr.ty == self.op.vars[id.0].ty, self.op.vars[id.0])
            }
            ExprKind::Unary(Unary::IsNan | Unary::Position, a) | ExprKind::Cast(a) => self.expr(a)?,
            ExprKind::Unary(operator, a) => {
                ensure!(is_float || matches!(operator, Unary::Neg | Unary::Not | Unary::Abs), expr);
                self.typed(a, &expr.ty)?;
            }
            ExprKind::Binary(operator, a, b) => {
                ensure!(a.ty == Type::Index || !matches!(operator, Binary::In | Binary::CeilDiv | Binary::Gcd), expr);
                self.same(&expr.ty, if operator.compares() { &Type::BOOL } else { &a.ty })?;
                self.expr(a)?;
                self.typed(b, &a.ty)?;
            }
            ExprKind::Select(condition, a, b) => {
                self.typed(condition, &Type::BOOL)?;
                [a, b].into_iter().try_for_each(|side| self.typed(side, &expr.ty))?;
            }
            ExprKind::Present(id) => {
                ensure!(self.grid.is_none_or(|grid| grid.views.iter().any(|view| view.tensor == *id)), expr);
            }
            ExprKind::Load(id, outside) => {
                self.access(*id, &expr.ty)?;
                outside.iter().try_for_each(|outside| self.typed(outside, &expr.ty))?;
            }
            ExprKind::Volume(_) => ensure!(self.grid.is_none(), expr),
        }
        Ok(())
    }

    fn access(&mut self, id: AccessId, ty: &Type) -> Verdict {
        let Some(grid) = self.grid else { return Err(Violation { rule: "in a grid", subject: format!("{id:?}") }) };
        let access = &grid.accesses[id.0];
        let view = grid.views[access.view.0];
        let tensor = &self.op.tensors[view.tensor.0];
        ensure!(matches!(tensor.role, Role::Input { .. }) || self.allocated.contains(&view.tensor), tensor);
        ensure!(view.mirror.is_none_or(|axes| grid.captures.contains(&axes)), access);
        self.same(ty, &Type::Value(tensor.elem.clone()))?;
        ensure!(access.subscripts.len() == tensor.dims.len(), access);
        for (subscript, dim) in access.subscripts.iter().zip(&tensor.dims) {
            ensure!(subscript.ty == if let Dim::Pack(pack) = dim { Type::Pack(*pack) } else { Type::Index }, access);
            self.expr(subscript)?;
        }
        self.accessed.push(id);
        Ok(())
    }

    fn define(&mut self, id: VarId, value: &Expr) -> Verdict {
        self.typed(value, &self.op.vars[id.0].ty)?;
        ensure!(self.visible.insert(id), self.op.vars[id.0]);
        Ok(())
    }

    fn scoped(&mut self, inside: impl FnOnce(&mut Self) -> Verdict) -> Verdict {
        let outer = (self.visible.clone(), self.assignable.clone());
        inside(self)?;
        (self.visible, self.assignable) = outer;
        Ok(())
    }

    fn steps(&mut self, steps: &'a [Step], is_outermost: bool) -> Verdict {
        steps.iter().try_for_each(|step| self.step(step, is_outermost))
    }

    fn step(&mut self, step: &'a Step, is_outermost: bool) -> Verdict {
        let op = self.op;
        match step {
            Step::Let(_, id, value) => self.define(*id, value),
            Step::Check(_, _, value) => self.typed(value, &Type::Index),
            Step::Require(_, condition, message) => {
                self.typed(condition, &Type::BOOL)?;
                message
                    .iter()
                    .try_for_each(|piece| if let Piece::Value(value) = piece { self.expr(value) } else { Ok(()) })
            }
            Step::Allocate(id) => {
                ensure!(self.allocated.insert(*id) && (is_outermost || !op.outputs.contains(id)), op.tensors[id.0]);
                let mut dims = op.tensors[id.0].dims.iter();
                dims.try_for_each(|dim| if let Dim::Size(size) = dim { self.typed(size, &Type::Index) } else { Ok(()) })
            }
            Step::Launch(id) | Step::Prove(id) => {
                self.scoped(|walk| walk.launch(&op.grids[id.0]))?;
                op.forms_of(*id).try_for_each(|form| {
                    self.scoped(|walk| {
                        // A form is planned from what a launch of its grid knows.
                        walk.visible = op.grids[id.0].captures.iter().copied().collect();
                        let allocated = walk.allocated.clone();
                        walk.steps(&form.steps, false).map(|()| walk.allocated = allocated)
                    })
                })
            }
            Step::If(_, condition, then, otherwise) => {
                self.typed(condition, &Type::BOOL)?;
                [then, otherwise].into_iter().try_for_each(|side| self.scoped(|walk| walk.steps(side, false)))
            }
        }
    }

    fn launch(&mut self, grid: &'a Grid) -> Verdict {
        ensure!(self.op.outputs.iter().all(|id| self.allocated.contains(id)), grid.at);
        ensure!(grid.captures.is_sorted() && grid.captures.iter().all(|id| self.visible.contains(id)), grid.captures);
        (self.visible, self.grid) = (grid.captures.iter().copied().collect(), Some(grid));
        self.scoped(|walk| {
            walk.visible.extend(grid.tunes.iter().map(|tune| tune.var));
            grid.tunes.iter().flat_map(|tune| &tune.condition).try_for_each(|test| walk.typed(test, &Type::BOOL))?;
            grid.axes.iter().flat_map(|axis| &axis.by).try_for_each(|size| walk.typed(size, &Type::Index))
        })?;
        self.body(&grid.coords().cloned().collect::<Vec<_>>(), &grid.body)?;
        self.accessed.sort();
        ensure!(self.accessed.drain(..).eq((0..grid.accesses.len()).map(AccessId)), grid.at);
        self.grid = None;
        for tensor in grid.stores().into_iter().map(|id| grid.tensor(id)) {
            ensure!(self.allocated.contains(&tensor) || self.op.updated.contains(&tensor), self.op.tensors[tensor.0]);
        }
        Ok(())
    }

    fn body(&mut self, coords: &[Coord], stmts: &[Stmt]) -> Verdict {
        coords.iter().flat_map(|coord| &coord.extent).try_for_each(|extent| self.typed(extent, &Type::Index))?;
        self.visible.extend(coords.iter().map(|coord| coord.var));
        stmts.iter().try_for_each(|stmt| self.statement(stmt))
    }

    fn statement(&mut self, stmt: &Stmt) -> Verdict {
        match stmt {
            Stmt::Let(_, id, value) => {
                self.assignable.extend(self.op.vars[id.0].mutable.then_some(*id));
                self.define(*id, value)
            }
            Stmt::Assign(_, id, value) => {
                ensure!(self.assignable.contains(id), self.op.vars[id.0]);
                self.typed(value, &self.op.vars[id.0].ty)
            }
            Stmt::Store(_, id, value) => self.access(*id, &value.ty).and_then(|()| self.expr(value)),
            Stmt::If(_, condition, then, otherwise) => {
                self.typed(condition, &Type::BOOL)?;
                [then, otherwise].into_iter().try_for_each(|side| self.scoped(|walk| walk.body(&[], side)))
            }
            Stmt::For(_, coords, body) => self.scoped(|walk| walk.body(coords, body)),
            Stmt::Grid(_, coords, body) => self.scoped(|walk| {
                walk.assignable.clear();
                walk.body(coords, body)
            }),
            Stmt::Reduce(at, id, Reduction { coords, body, term }) => {
                ensure!(!stmt.contains(|inner| matches!(inner, Stmt::Store(..))), at);
                self.scoped(|walk| {
                    walk.assignable.clear();
                    walk.body(coords, body)?;
                    term.exprs().into_iter().try_for_each(|term| walk.typed(term, &walk.op.vars[id.0].ty))
                })?;
                self.visible.insert(*id);
                Ok(())
            }
        }
    }
}
