//! Declarations of tensors: inputs and the sizes that they bind, outputs and scratch.

use std::collections::HashMap;

use gk_ir::{Binary, Dim, Elem, Expr, ExprKind as Ir, PackId, Piece, Role, Step, Tensor, TensorId, Type, Unary, VarId};

use super::value::Value;
use super::{Checked, Checker, Formula, Place, all, scope};
use crate::diagnostic::{Error, counted};
use crate::source::Span;
use crate::syntax::{self, ExprKind, Fresh, Name, ParamKind, TensorType};

/// A size of an optional input that no required input has. The input binds a variable of its own for it.
pub struct OptionalSize {
    name: String,
    span: Span,
    tensor: TensorId,
    var: VarId,
}

impl Checker<'_> {
    /// Declares the sizes and packs of the required inputs.
    pub fn declare_sizes(&mut self) {
        let dims = self.syntax.params.iter().flat_map(|param| match &param.kind {
            ParamKind::Tensor { ty, optional: false, .. } => &ty.dims[..],
            _ => &[],
        });
        for dim in dims {
            match &dim.kind {
                ExprKind::Name(name) if name.text != "_" && self.scopes.get(&name.text).is_none() => {
                    let id = self.new_var(&name.text, Type::Index, false);
                    self.declare(name, Ok(Expr::var(id, Type::Index).into()), scope::Role::Size);
                }
                ExprKind::Spread(name) if self.scopes.get(&name.text).is_none() => {
                    self.op.packs.push(name.text.clone());
                    self.declare(name, Ok(Value::Pack(PackId(self.op.packs.len() - 1))), scope::Role::Plain);
                }
                _ => {}
            }
        }
    }

    pub fn input(&mut self, name: &Name, ty: &TensorType, optional: bool) -> Checked<TensorId> {
        let elem = self.elem(&ty.elem);
        let mut own = Vec::new();
        let dims = self.shape(ty, |checker, dim| match &dim.kind {
            ExprKind::Name(size) if checker.scopes.get(&size.text).is_none() => {
                let id = checker.new_var(&format!("{}_{}", name.text, size.text), Type::Index, false);
                own.extend((size.text != "_").then(|| (size.text.clone(), size.span, id)));
                Ok(Expr::var(id, Type::Index))
            }
            ExprKind::Name(size) if checker.scopes.get(&size.text).is_some_and(|e| e.role != scope::Role::Size) => {
                let message = format!("`{}` is not a size", size.text);
                checker.fail(size.span, message, "name this size afresh, and compare it with `let` or `require`")
            }
            ExprKind::Name(_) | ExprKind::Number(_) => checker.expect(dim, &Type::Index),
            _ => checker.fail(dim.span, "an input's size is a name or a literal", "name it, and check it with `let`"),
        });
        let tensor = self.add_tensor(name, ty, elem?, dims?, Role::Input { optional });
        for (name, span, var) in own {
            self.scopes.too_early.push((name.clone(), "only an optional input has this size; define it with `let`"));
            self.optional_sizes.push(OptionalSize { name, span, tensor, var });
        }
        Ok(tensor)
    }

    /// Checks the optional inputs whose size an op-level `let` has just defined.
    pub fn check_optional_sizes(&mut self, name: &Name, value: Checked<Value>) -> Checked<()> {
        if !self.scopes.is_outermost() {
            return Ok(());
        }
        let sizes: Vec<_> = self.optional_sizes.extract_if(.., |size| size.name == name.text).collect();
        for size in sizes {
            let expected = self.convert(self.as_scalar(value.clone()?, name.span)?, &Type::Index, name.span)?;
            let actual = Expr::var(size.var, Type::Index);
            let present = Expr { kind: Ir::Present(size.tensor), ty: Type::BOOL };
            let absent = Expr { kind: Ir::Unary(Unary::Not, present.into()), ty: Type::BOOL };
            let agrees = Expr::binary(Binary::Eq, actual.clone(), expected.clone());
            let message = vec![
                Piece::Text(format!("{} has size ", self.op.tensors[size.tensor.0].name)),
                Piece::Value(actual),
                Piece::Text(format!(" for {}, which must be ", name.text)),
                Piece::Value(expected),
            ];
            let at = self.location(name.span);
            self.steps.push(Step::Require(at, Expr::binary(Binary::Or, absent, agrees), message));
        }
        Ok(())
    }

    /// Refuses a size that an optional input shares with another parameter, since nothing would compare them.
    pub fn check_optional_sizes_agree(&self) {
        let mut firsts = HashMap::new();
        for size in &self.optional_sizes {
            let namesake = self.scopes.get(&size.name).map(|entry| entry.span);
            if let Some(first) = firsts.insert(&size.name, size.span).or(namesake) {
                let error =
                    Error::new(size.span, format!("no required input or `let` defines the size `{}`", size.name));
                self.report(
                    error.hint("define it with `let`, above the first grid").note(first, "the name is also here"),
                );
            }
        }
    }

    pub fn scratch(&mut self, fresh: &Fresh, head: Span) -> Checked<()> {
        if let Err(reported) =
            self.require_host(head, "`scratch`").and_then(|()| self.require_effects(head, "`scratch`"))
        {
            self.declare(&fresh.name, Err(reported), scope::Role::Plain);
            return Err(reported);
        }
        self.fresh(fresh).map(drop)
    }

    /// Declares and allocates an output or a scratch tensor.
    pub fn fresh(&mut self, fresh: &Fresh) -> Checked<TensorId> {
        let id = self.fresh_tensor(fresh);
        self.declare(&fresh.name, id.map(Value::tensor), scope::Role::Plain);
        self.steps.push(Step::Allocate(id?));
        id
    }

    fn fresh_tensor(&mut self, Fresh { name, ty, like, fill }: &Fresh) -> Checked<TensorId> {
        let elem = self.elem(&ty.elem);
        // Sizes get names, so that grids can use them as they do an input's.
        let dims = self.shape(ty, |checker, dim| {
            let size = checker.fresh_size(dim)?;
            Ok(checker.hold_expr(&format!("{}_size", name.text), size, dim.span))
        });
        let (elem, dims) = (elem?, dims?);
        let like = like.as_ref().map(|like| self.like(like, &dims)).transpose();
        let fill = fill.as_ref().map(|fill| self.fill(fill, &elem)).transpose();
        Ok(self.add_tensor(name, ty, elem, dims, Role::Fresh { like: like?, fill: fill? }))
    }

    fn fresh_size(&mut self, dim: &syntax::Expr) -> Checked<Expr> {
        match &dim.kind {
            ExprKind::Name(name) if self.scopes.get(&name.text).is_none() => {
                let error = Error::new(name.span, format!("unknown size `{}`", name.text))
                    .hint("take it from an input, or define it with `let` above the first grid");
                Err(self.report(error.suggest(&name.text, self.scopes.names(|_| true))))
            }
            _ => self.expect(dim, &Type::Index),
        }
    }

    fn like(&mut self, like: &Name, dims: &[Dim]) -> Checked<TensorId> {
        let id = match self.lookup(like)? {
            Value::Tensor(view) if self.op.tensors[view.id.0].role == (Role::Input { optional: false }) => view.id,
            _ => return self.fail(like.span, "`like` takes a required input", "name one, or remove `like`"),
        };
        let other = &self.op.tensors[id.0].dims;
        if other.len() != dims.len() || pack_of(other) != pack_of(dims) {
            let message =
                format!("`like` needs an input of the same rank, but `{}` has {}", like.text, self.rank_name(id));
            let error = Error::new(like.span, message).hint("remove `like` for row-major order");
            return Err(self.report(error.note(self.declarations[id.0], "declared here")));
        }
        Ok(id)
    }

    fn fill(&mut self, fill: &syntax::Expr, elem: &Elem) -> Checked<Expr> {
        let ty = self.value_type(elem);
        match self.at(Place::Formula(Formula::Fill), |checker| checker.expect(fill, &ty))? {
            value if value.is_literal() => self.check_literals_fit(&value, fill.span).map(|()| value),
            _ => self.fail(fill.span, "a fill value must be a literal", "store any other value in a grid"),
        }
    }

    fn shape(
        &mut self,
        ty: &TensorType,
        mut size: impl FnMut(&mut Self, &syntax::Expr) -> Checked<Expr>,
    ) -> Checked<Vec<Dim>> {
        self.limit_items(ty.dims.len(), ty.span, "dimensions")?;
        let mut has_pack = false;
        all(ty.dims.iter().map(|dim| match &dim.kind {
            ExprKind::Spread(_) if std::mem::replace(&mut has_pack, true) => {
                self.fail(dim.span, "a shape can have only one pack", "name these sizes one by one")
            }
            ExprKind::Spread(name) => self.pack(name).map(Dim::Pack),
            _ => size(self, dim).map(Dim::Size),
        }))
    }

    pub fn pack(&self, name: &Name) -> Checked<PackId> {
        match self.scopes.get(&name.text).map(|entry| entry.value.clone()).transpose()? {
            Some(Value::Pack(id)) => Ok(id),
            _ => {
                let hint = format!("a required input declares a pack, as in `T[..{}]`", name.text);
                self.fail(name.span, format!("`{}` is not a pack", name.text), hint)
            }
        }
    }

    fn add_tensor(&mut self, name: &Name, ty: &TensorType, elem: Elem, dims: Vec<Dim>, role: Role) -> TensorId {
        self.op.tensors.push(Tensor { name: name.text.clone(), elem, dims, role });
        self.declarations.push(ty.span);
        TensorId(self.op.tensors.len() - 1)
    }

    pub fn dim_name(&self, dim: &Dim) -> String {
        match dim {
            Dim::Pack(id) => format!("..{}", self.op.packs[id.0]),
            Dim::Size(Expr { kind: Ir::Var(id), .. }) => self.op.vars[id.0].name.clone(),
            Dim::Size(Expr { kind: Ir::Int(size), .. }) => size.to_string(),
            Dim::Size(_) => "_".to_owned(),
        }
    }

    /// Such as "2 dimensions and a pack".
    pub fn rank_name(&self, id: TensorId) -> String {
        let dims = &self.op.tensors[id.0].dims;
        match pack_of(dims) {
            Some(_) => format!("{} and a pack", counted(dims.len() - 1, "dimension", "dimensions")),
            None => counted(dims.len(), "dimension", "dimensions"),
        }
    }

    /// Such as `T[N, ..D]`.
    pub fn tensor_type_name(&self, id: TensorId) -> String {
        let Tensor { elem, dims, .. } = &self.op.tensors[id.0];
        format!(
            "{}[{}]",
            self.elem_name(elem),
            dims.iter().map(|dim| self.dim_name(dim)).collect::<Vec<_>>().join(", ")
        )
    }
}

pub fn pack_of(dims: &[Dim]) -> Option<PackId> {
    dims.iter().find_map(|dim| match dim {
        Dim::Pack(id) => Some(*id),
        Dim::Size(_) => None,
    })
}
