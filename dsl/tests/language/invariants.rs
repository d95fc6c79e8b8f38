//! What the IR promises to later stages, checked without the checker's help.

use std::collections::BTreeSet;

use gk_dsl::Module;
use gk_ir::*;

pub fn check(module: &Module) {
    let find = |name: &str| module.ops.iter().find(|op| op.name == name).unwrap();
    for op in &module.ops {
        assert!(std::ptr::eq(find(&op.name), op), "two ops are named {}", op.name);
        assert_eq!(&serde_json::from_str::<Op>(&serde_json::to_string(op).unwrap()).unwrap(), op);
        let mut walk = Walk::new(op);
        walk.steps(&op.steps, true);
        assert!(op.outputs.iter().all(|id| walk.allocated.contains(id)));
        match &op.grad {
            Some(Grad::Via(other)) => assert!(matches!(find(other).grad, Some(Grad::Lines(_)))),
            Some(Grad::Lines(lines)) => lines.iter().for_each(|line| walk.grad_line(line, find(&line.op))),
            None => {}
        }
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
    fn new(op: &'a Op) -> Self {
        let visible = op.params.iter().flat_map(|param| match &param.kind {
            ParamKind::Tensor(id) => op.tensors[id.0].dims.iter().filter_map(Dim::var).collect(),
            ParamKind::Scalar(id) | ParamKind::Axes(id, _) => vec![*id],
            ParamKind::Tuple(ids) => ids.clone(),
        });
        let (assignable, allocated, accessed) = Default::default();
        Self { op, visible: visible.collect(), assignable, allocated, grid: None, accessed }
    }

    /// What a type is held in, for two very different calls.
    fn held(&self, ty: &Type) -> Option<[DType; 2]> {
        let Type::Value(elem) = ty else { return None };
        Some([[DType::F16, DType::U8], [DType::F64, DType::I32]].map(|[float, integer]| {
            let types = self.op.types.iter().map(|param| if param.class == Class::Integer { integer } else { float });
            elem.resolve(&types.collect::<Vec<_>>()).acc()
        }))
    }

    #[track_caller]
    fn same(&self, a: &Type, b: &Type) {
        assert_eq!(self.held(a), self.held(b), "in {}: {a:?} and {b:?}", self.op.name);
    }

    fn typed(&mut self, expr: &Expr, ty: &Type) {
        self.same(&expr.ty, ty);
        self.expr(expr);
    }

    fn expr(&mut self, expr: &Expr) {
        use Binary::*;
        let is_float = self.held(&expr.ty).is_some_and(|held| held.iter().all(|dtype| dtype.is_float()));
        assert!(self.grid.is_some() || [Type::Index, Type::BOOL, Type::FLOAT].contains(&expr.ty));
        match &expr.kind {
            ExprKind::Int(_) | ExprKind::TargetSm => {}
            ExprKind::Float(_) => assert!(is_float),
            ExprKind::Var(id) => {
                assert!(self.visible.contains(id), "{} is out of scope in {}", self.op.vars[id.0].name, self.op.name);
                assert_eq!(expr.ty, self.op.vars[id.0].ty);
            }
            ExprKind::Unary(Unary::IsNan, a) | ExprKind::Cast(a) => self.expr(a),
            ExprKind::Unary(operator, a) => {
                assert!(is_float || matches!(operator, Unary::Neg | Unary::Not | Unary::Abs));
                self.typed(a, &expr.ty);
            }
            ExprKind::Binary(operator, a, b) => {
                let compares = matches!(operator, Eq | Ne | Lt | Le | Gt | Ge | In);
                assert!(!matches!(operator, In | CeilDiv | Gcd) || a.ty == Type::Index);
                self.same(&expr.ty, if compares { &Type::BOOL } else { &a.ty });
                self.expr(a);
                self.typed(b, &a.ty);
            }
            ExprKind::Select(condition, a, b) => {
                self.typed(condition, &Type::BOOL);
                [a, b].into_iter().for_each(|side| self.typed(side, &expr.ty));
            }
            ExprKind::Present(id) => assert!(self.grid.is_none_or(|grid| grid.views.iter().any(|v| v.tensor == *id))),
            ExprKind::Load(id, outside) => {
                let grid = self.grid.unwrap();
                assert!(!grid.stores_to(grid.accesses[id.0].view));
                self.access(*id, &expr.ty);
                outside.iter().for_each(|outside| self.typed(outside, &expr.ty));
            }
            ExprKind::Volume(_) => assert!(self.grid.is_none()),
        }
    }

    fn access(&mut self, id: AccessId, ty: &Type) {
        let grid = self.grid.unwrap();
        let access = &grid.accesses[id.0];
        let view = grid.views[access.view.0];
        let tensor = &self.op.tensors[view.tensor.0];
        assert!(matches!(tensor.role, Role::Input { .. }) || self.allocated.contains(&view.tensor));
        assert!(view.mirror.is_none_or(|axes| grid.captures.contains(&axes)));
        self.same(ty, &Type::Value(tensor.elem.clone()));
        assert_eq!(access.subscripts.len(), tensor.dims.len());
        for (subscript, dim) in access.subscripts.iter().zip(&tensor.dims) {
            assert_eq!(subscript.ty, if let Dim::Pack(pack) = dim { Type::Pack(*pack) } else { Type::Index });
            self.expr(subscript);
        }
        self.accessed.push(id);
    }

    fn define(&mut self, id: VarId, value: &Expr) {
        self.typed(value, &self.op.vars[id.0].ty);
        assert!(self.visible.insert(id));
    }

    fn scoped(&mut self, inside: impl FnOnce(&mut Self)) {
        let outer = (self.visible.clone(), self.assignable.clone());
        inside(self);
        (self.visible, self.assignable) = outer;
    }

    fn steps(&mut self, steps: &'a [Step], is_outermost: bool) {
        for step in steps {
            match step {
                Step::Let(_, id, value) => self.define(*id, value),
                Step::Check(_, _, value) => self.typed(value, &Type::Index),
                Step::Require(_, condition, message) => {
                    self.typed(condition, &Type::BOOL);
                    for piece in message {
                        let Piece::Value(value) = piece else { continue };
                        self.expr(value);
                    }
                }
                Step::Allocate(id) => {
                    assert!(self.allocated.insert(*id) && (is_outermost || !self.op.outputs.contains(id)));
                    for dim in &self.op.tensors[id.0].dims {
                        let Dim::Size(size) = dim else { continue };
                        self.typed(size, &Type::Index);
                    }
                }
                Step::Launch(id) => self.scoped(|walk| walk.launch(&walk.op.grids[id.0])),
                Step::If(_, condition, then, otherwise) => {
                    self.typed(condition, &Type::BOOL);
                    [then, otherwise].into_iter().for_each(|side| self.scoped(|walk| walk.steps(side, false)));
                }
            }
        }
    }

    fn launch(&mut self, grid: &'a Grid) {
        assert!(self.op.outputs.iter().all(|id| self.allocated.contains(id)));
        assert!(grid.captures.is_sorted() && grid.captures.iter().all(|id| self.visible.contains(id)));
        (self.visible, self.grid) = (grid.captures.iter().copied().collect(), Some(grid));
        self.scoped(|walk| {
            walk.visible.extend(grid.tunes.iter().map(|tune| tune.var));
            grid.tunes.iter().flat_map(|tune| &tune.condition).for_each(|test| walk.typed(test, &Type::BOOL));
            grid.axes.iter().flat_map(|axis| &axis.by).for_each(|size| walk.typed(size, &Type::Index));
        });
        self.body(&grid.coords().cloned().collect::<Vec<_>>(), &grid.body);
        self.accessed.sort();
        assert!(self.accessed.drain(..).eq((0..grid.accesses.len()).map(AccessId)));
        self.grid = None;
    }

    fn body(&mut self, coords: &[Coord], stmts: &[Stmt]) {
        coords.iter().flat_map(|coord| &coord.extent).for_each(|extent| self.typed(extent, &Type::Index));
        self.visible.extend(coords.iter().map(|coord| coord.var));
        for stmt in stmts {
            match stmt {
                Stmt::Let(_, id, value) => {
                    self.define(*id, value);
                    self.assignable.extend(self.op.vars[id.0].mutable.then_some(*id));
                }
                Stmt::Assign(_, id, value) => {
                    assert!(self.assignable.contains(id));
                    self.typed(value, &self.op.vars[id.0].ty);
                }
                Stmt::Store(_, id, value) => {
                    self.access(*id, &value.ty);
                    self.expr(value);
                }
                Stmt::If(_, condition, then, otherwise) => {
                    self.typed(condition, &Type::BOOL);
                    [then, otherwise].into_iter().for_each(|side| self.scoped(|walk| walk.body(&[], side)));
                }
                Stmt::For(_, coords, body) => self.scoped(|walk| walk.body(coords, body)),
                Stmt::Grid(_, coords, body) => self.scoped(|walk| {
                    walk.assignable.clear();
                    walk.body(coords, body);
                }),
                Stmt::Reduce(_, id, Reduction { coords, body, term }) => {
                    stmt.walk(&mut |inner| assert!(!matches!(inner, Stmt::Store(..))));
                    self.scoped(|walk| {
                        walk.assignable.clear();
                        walk.body(coords, body);
                        term.exprs().into_iter().for_each(|term| walk.typed(term, &walk.op.vars[id.0].ty));
                    });
                    self.visible.insert(*id);
                }
            }
        }
    }

    fn grad_line(&mut self, line: &GradLine, callee: &Op) {
        assert_eq!((line.arguments.len(), callee.outputs.len()), (callee.params.len(), 1));
        for argument in &line.arguments {
            let Argument::Scalars(values) = argument else { continue };
            values.iter().for_each(|value| self.expr(value));
        }
    }
}
