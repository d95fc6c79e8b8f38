//! Loads, stores and `flip`.

use std::collections::BTreeMap;

use gk_ir::{Access, AccessId, Binary, Dim, Expr, ExprKind, Role, Stmt, TensorId, Type, VarId, View, ViewId};

use super::branch::Lazy;
use super::operator::Domain;
use super::types::Kind;
use super::value::{Scalar, TensorView, Value};
use super::{Checked, Checker, Place, all};
use crate::diagnostic::{Error, Reported, counted};
use crate::source::Span;
use crate::syntax::{self, Index};

/// What the grid being checked does with tensors.
#[derive(Default)]
pub struct Accesses {
    pub views: Vec<View>,
    pub list: Vec<Access>,
    /// By access.
    pub spans: Vec<Span>,
    /// The first load from each tensor.
    loads: BTreeMap<TensorId, Span>,
    /// The first store to each tensor.
    pub stores: BTreeMap<TensorId, Span>,
    /// The stores that add.
    pub additions: Vec<AccessId>,
    /// The coordinate of each `scan`.
    pub scans: Vec<VarId>,
}

impl Checker<'_> {
    pub fn tensor_view(&mut self, expr: &syntax::Expr) -> Checked<TensorView> {
        let (found, hint) = match self.expr(expr)? {
            Value::Tensor(view) => return Ok(view),
            tuple @ Value::Tuple(_) => (tuple, "take it apart with `let (a, b) = ..`"),
            array @ Value::Array(_) => (array, "an array can only be subscripted"),
            other => (other, "only a tensor has elements"),
        };
        self.fail(expr.span, format!("expected a tensor, found {}", self.describe(&found)), hint)
    }

    pub fn misuse(&self, id: TensorId, span: Span, message: &str, hint: &str) -> Reported {
        let error = Error::new(span, format!("`{}` {message}", self.op.tensors[id.0].name)).hint(hint);
        self.report(error.note(self.declarations[id.0], "declared here"))
    }

    /// `tensor[subscripts] else outside ?? absent`
    pub fn load(&mut self, index: &Index, absent: Option<&syntax::Expr>) -> Checked<Scalar> {
        let (view, span) = (self.tensor_view(&index.tensor)?, index.span);
        self.require_grid(span, "a load")?;
        self.check_readable(view.id, span)?;
        let tensor = &self.op.tensors[view.id.0];
        let ty = self.value_type(&tensor.elem);
        let expr = match (tensor.role == Role::Input { optional: true }, absent) {
            (false, None) => self.element(view, index, &ty)?,
            (true, Some(absent)) => {
                let given = self.lazily(|checker| checker.element(view, index, &ty));
                let absent = self.lazily(|checker| checker.expect(absent, &ty));
                let present = Expr { kind: ExprKind::Present(view.id), ty: Type::BOOL };
                self.choose(present, given?, absent?, ty, span)?
            }
            (true, None) => {
                return Err(self.misuse(view.id, span, "may be absent", "add a value for that case: `?? 0`"));
            }
            (false, Some(_)) => {
                let hint = "remove the `??`; `else` gives a value outside the tensor";
                return Err(self.misuse(view.id, span, "is not optional", hint));
            }
        };
        Ok(Scalar::typed(expr))
    }

    fn check_readable(&mut self, id: TensorId, span: Span) -> Checked<()> {
        if self.op.outputs.contains(&id) {
            let hint = "keep the value in a `let`, or in a `scratch` tensor for a later grid";
            return Err(self.misuse(id, span, "is an output, which cannot be read", hint));
        }
        self.accesses.loads.entry(id).or_insert(span);
        self.check_one_way(id)?;
        if matches!(self.op.tensors[id.0].role, Role::Fresh { fill: None, .. }) && !self.stored.contains(&id) {
            return Err(self.misuse(
                id,
                span,
                "is read before any grid stores to it",
                "store to it in an earlier grid",
            ));
        }
        Ok(())
    }

    fn check_one_way(&self, id: TensorId) -> Checked<()> {
        let (load, store) = (self.accesses.loads.get(&id), self.accesses.stores.get(&id));
        let Some((load, store)) = load.zip(store).filter(|_| !self.op.updated.contains(&id)) else { return Ok(()) };
        let error = Error::new(*load, format!("one grid both reads and writes `{}`", self.op.tensors[id.0].name));
        Err(self
            .report(error.hint("its points run in any order; read it in a later grid").note(*store, "written here")))
    }

    fn element(&mut self, view: TensorView, index: &Index, ty: &Type) -> Checked<Expr> {
        let subscripts = self.subscripts(view, index);
        let outside = index.outside.as_ref().map(|outside| self.lazily(|checker| checker.expect(outside, ty)));
        let (mut subscripts, outside) = (subscripts?, outside.transpose()?);
        let load = |id, outside: Option<Expr>| Expr { kind: ExprKind::Load(id, outside.map(Box::new)), ty: ty.clone() };
        let outside = match outside {
            Some(outside) if !outside.is_plain() || !self.is_element(&outside.value) => outside,
            plain => return Ok(load(self.record(view, subscripts, index.span), plain.map(|outside| outside.value))),
        };

        // The `else` value needs statements or a wider type, so the test that picks it has to be spelled out.
        let mut tests = Vec::new();
        for (subscript, dim) in subscripts.iter_mut().zip(self.op.tensors[view.id.0].dims.clone()) {
            if let Dim::Size(size) = dim {
                *subscript = self.hold_expr("index", subscript.clone(), index.span);
                tests.push(Expr::binary(Binary::In, subscript.clone(), size));
            }
        }
        let inside = tests.into_iter().reduce(|a, b| Expr::binary(Binary::And, a, b));
        let load = load(self.record(view, subscripts, index.span), Some(Expr::int(0, ty.clone())));
        self.choose(inside.unwrap_or(Expr::int(1, Type::BOOL)), Lazy::plain(load), outside, ty.clone(), index.span)
    }

    /// `tensor[subscripts] = value;`, or the same with an operator before the `=`.
    pub fn store(&mut self, index: &Index, operator: Option<Binary>, value: &syntax::Expr) -> Checked<()> {
        let span = index.span;
        self.require_grid(span, "a store")?;
        self.require_effects(span, "a store")?;
        let target = self.store_target(index, operator);
        let scalar = self.scalar(value);
        let ((view, mut subscripts), mut scalar) = (target?, scalar?);
        let adds = matches!(operator, Some(Binary::Add | Binary::Sub));
        if adds {
            let ty = self.value_type(&self.op.tensors[view.id.0].elem);
            self.require_domain(
                &ty,
                if operator == Some(Binary::Add) { Domain::Numbers } else { Domain::Signed },
                span,
            )?;
        } else if let Some(operator) = operator {
            subscripts = subscripts.into_iter().map(|subscript| self.hold_subscript(subscript, span)).collect();
            let ty = self.value_type(&self.op.tensors[view.id.0].elem);
            let old = Expr { kind: ExprKind::Load(self.record(view, subscripts.clone(), span), None), ty };
            scalar = self.combine(operator, (Scalar::typed(old), span), (scalar, value.span), span.to(value.span))?;
        }
        let elem = &self.op.tensors[view.id.0].elem;
        let ty = self.value_type(elem);
        let stored = match (self.kind(&scalar.expr.ty), self.kind(&ty)) {
            (Kind::Float, Kind::Float) if !self.converts(&scalar, &ty) => self.round_to(scalar.expr, elem),
            _ => self.convert(scalar, &ty, value.span)?,
        };
        self.check_literals_fit(&stored, value.span)?;
        let (at, id) = (self.location(span), self.record(view, subscripts, span));
        self.accesses.additions.extend(adds.then_some(id));
        self.stmts.push(Stmt::Store(at, id, if operator == Some(Binary::Sub) { -stored } else { stored }));
        Ok(())
    }

    /// Makes a subscript fit to stand in two accesses, which cannot share a load.
    fn hold_subscript(&mut self, subscript: Expr, span: Span) -> Expr {
        let loads = subscript.contains(|inner| matches!(inner.kind, ExprKind::Load(..)));
        if loads { self.hold_expr("index", subscript, span) } else { subscript }
    }

    fn store_target(&mut self, index: &Index, operator: Option<Binary>) -> Checked<(TensorView, Vec<Expr>)> {
        let (view, span) = (self.tensor_view(&index.tensor)?, index.span);
        let is_updated = self.op.updated.contains(&view.id);
        if matches!(self.op.tensors[view.id.0].role, Role::Input { .. }) && !is_updated {
            let hint = "store to an output, or put `mut` before the parameter's name";
            return Err(self.misuse(view.id, span, "is an input, which cannot be written", hint));
        }
        if !matches!(operator, None | Some(Binary::Add | Binary::Sub)) && !is_updated {
            let hint = "only `+=` and `-=` combine stores; compute any other value in a `var`, and store it once";
            return Err(self.misuse(view.id, span, "cannot be updated in place", hint));
        }
        if let Some(outside) = &index.outside {
            return self.fail(outside.span, "a store has no `else`", "put the store under a `mask`");
        }
        self.accesses.stores.entry(view.id).or_insert(span);
        self.check_one_way(view.id)?;
        Ok((view, self.subscripts(view, index)?))
    }

    fn record(&mut self, view: TensorView, subscripts: Vec<Expr>, span: Span) -> AccessId {
        let (at, view) = (self.location(span), View { tensor: view.id, mirror: view.mirror });
        let Accesses { views, list, spans, .. } = &mut self.accesses;
        let position = views.iter().position(|known| *known == view).unwrap_or_else(|| {
            views.push(view);
            views.len() - 1
        });
        list.push(Access { at, view: ViewId(position), subscripts });
        spans.push(span);
        AccessId(list.len() - 1)
    }

    fn subscripts(&mut self, view: TensorView, index: &Index) -> Checked<Vec<Expr>> {
        let dims = self.op.tensors[view.id.0].dims.clone();
        let given = index.subscripts.len();
        if given != dims.len() {
            let hint = match dims.get(given) {
                Some(dim) => format!("add an index for `{}`", self.dim_name(dim)),
                None => format!("remove {}", counted(given - dims.len(), "index", "indices")),
            };
            let (rank, given) = (self.rank_name(view.id), counted(given, "index is", "indices are"));
            return Err(self.misuse(view.id, index.span, &format!("has {rank}, but {given} given"), &hint));
        }
        let items = index.subscripts.iter().zip(dims).enumerate();
        all(items.map(|(position, (subscript, dim))| match dim {
            Dim::Size(size) if view.reversed >> position & 1 == 1 => {
                let last = Expr::binary(Binary::Sub, size, Expr::from(1));
                Ok(Expr::binary(Binary::Sub, last, self.expect(subscript, &Type::Index)?))
            }
            Dim::Size(_) => self.expect(subscript, &Type::Index),
            Dim::Pack(pack) => match (&subscript.kind, self.expr(subscript)?) {
                (syntax::ExprKind::Spread(_), Value::PackCoord(id, of)) if of == pack => {
                    Ok(Expr::var(id, Type::Pack(pack)))
                }
                _ => {
                    let name = &self.op.packs[pack.0];
                    let hint = format!("write `..i` here, with `..i in {name}` among the coordinates");
                    Err(self.misuse(view.id, subscript.span, &format!("has the pack `{name}` at this place"), &hint))
                }
            },
        }))
    }

    /// `flip(tensor, dims)` or `flip(tensor, [2, 3])`
    pub fn flip(&mut self, tensor: &syntax::Expr, axes: &syntax::Expr) -> Checked<TensorView> {
        let mut view = self.tensor_view(tensor)?;
        if let syntax::ExprKind::List(list) = &axes.kind {
            let mut chosen = 0;
            for axis in list {
                let bit = 1 << self.literal_axis(view.id, axis)?;
                if chosen & bit != 0 {
                    return self.fail(axis.span, "this axis is listed twice", "remove it");
                }
                chosen |= bit;
            }
            view.reversed ^= chosen;
            return Ok(view);
        }
        match self.expr(axes)? {
            Value::Axes(_, pack) if !self.op.tensors[view.id.0].dims.contains(&Dim::Pack(pack)) => {
                let message = format!("does not have the pack `{}`", self.op.packs[pack.0]);
                Err(self.misuse(view.id, axes.span, &message, "these are axes of that pack"))
            }
            Value::Axes(..) if view.mirror.is_some() => {
                self.fail(axes.span, "a tensor can be flipped by only one `axes` argument", "remove one `flip`")
            }
            Value::Axes(id, _) => Ok(TensorView { mirror: Some(id), ..view }),
            other => {
                let message = format!("expected axes, found {}", self.describe(&other));
                self.fail(axes.span, message, "give a list such as `[0]`, or an `axes of D` argument")
            }
        }
    }

    /// The position of a literal axis in a tensor's declared shape. It must not count through a pack.
    fn literal_axis(&mut self, id: TensorId, axis: &syntax::Expr) -> Checked<usize> {
        let ExprKind::Int(number) = self.expect(axis, &Type::Index)?.kind else {
            return self.fail(
                axis.span,
                "an axis in a list must be a literal",
                "for any other, take an `axes of D` argument",
            );
        };
        let dims = self.op.tensors[id.0].dims.iter().enumerate();
        let is_size = |(_, dim): &(usize, &Dim)| matches!(dim, Dim::Size(_));
        let found = match usize::try_from(number) {
            Ok(steps) => dims.take_while(is_size).nth(steps),
            Err(_) => dims.rev().take_while(is_size).nth(number.unsigned_abs() as usize - 1),
        };
        let hint = "axes count from 0 at the start or from -1 at the end, up to any pack";
        let missing = || self.misuse(id, axis.span, &format!("has no named size at axis {number}"), hint);
        found.map(|(position, _)| position).ok_or_else(missing)
    }

    pub fn require_grid(&self, span: Span, what: &str) -> Checked<()> {
        match self.place {
            Place::Grid => Ok(()),
            Place::Host => {
                self.fail(span, format!("{what} must be inside a grid"), "this runs on the host, before any grid")
            }
            Place::Formula(formula) => {
                self.fail(span, format!("{what} cannot be in {}", formula.describe()), "it must be inside a grid")
            }
        }
    }
}
