//! Expressions and types as a spec writes them.

use super::{Printer, list, optional_size};
use crate::{AccessId, Binary, DType, Dim, Elem, Expr, ExprKind, TensorId, Type, Unary};

/// How tightly an expression binds.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Binds {
    /// `if`, `else` and `??`, which read best in parentheses wherever they are operands.
    Choice,
    Or,
    And,
    Comparison,
    /// The operators on bits, which read best in parentheses too.
    Bits,
    Sum,
    Product,
    Cast,
    Prefix,
    Atom,
}

impl Printer<'_> {
    pub(super) fn expr(&self, expr: &Expr) -> String {
        self.render(expr, false).0
    }

    /// For a place that gives a literal its type.
    pub(super) fn untyped(&self, expr: &Expr) -> String {
        self.render(expr, true).0
    }

    /// The type that values are held in.
    pub(super) fn ty(&self, ty: &Type) -> String {
        match ty {
            Type::Index => "int".into(),
            Type::Pack(id) => format!("..{}", self.names.packs[id.0]),
            _ if *ty == Type::FLOAT && self.grid.is_none() => "float".into(),
            Type::Value(Elem::Fixed(dtype)) => dtype.acc().to_string(),
            Type::Value(elem @ Elem::Acc(_)) => self.elem(elem),
            Type::Value(elem) => format!("acc({})", self.elem(elem)),
        }
    }

    pub(super) fn elem(&self, elem: &Elem) -> String {
        match elem {
            Elem::Fixed(dtype) => dtype.to_string(),
            Elem::Param(id) => self.names.types[id.0].clone(),
            Elem::Acc(inner) => format!("acc({})", self.elem(inner)),
            Elem::Promote(a, b) => format!("promote({}, {})", self.elem(a), self.elem(b)),
        }
    }

    /// A tensor and its subscripts.
    pub(super) fn place(&self, id: AccessId) -> String {
        let Some(grid) = self.grid else { return String::new() };
        let access = &grid.accesses[id.0];
        let view = grid.views[access.view.0];
        let name = &self.names.tensors[view.tensor.0];
        let tensor = view.mirror.map_or(name.clone(), |axes| format!("flip({name}, {})", self.names.var(axes)));
        format!("{tensor}[{}]", list(access.subscripts.iter().map(|subscript| self.expr(subscript))))
    }

    fn operand(&self, expr: &Expr, untyped: bool, least: Binds) -> String {
        let (text, binds) = self.render(expr, untyped);
        if binds < least { format!("({text})") } else { text }
    }

    fn render(&self, expr: &Expr, untyped: bool) -> (String, Binds) {
        let text = match &expr.kind {
            ExprKind::Int(value) if expr.ty == Type::BOOL => (*value != 0).to_string(),
            ExprKind::Int(_) | ExprKind::Float(_) => return self.literal(expr, untyped),
            ExprKind::Var(id) if matches!(expr.ty, Type::Pack(_)) => format!("..{}", self.names.var(*id)),
            // A spec has no name of its own for the size of an optional input that must equal another.
            ExprKind::Var(id) => match self.op.steps.iter().filter_map(optional_size).find(|(own, _)| *own == expr) {
                Some((_, named)) => return self.render(named, untyped),
                None => self.names.var(*id).into(),
            },
            ExprKind::Unary(operator @ (Unary::Neg | Unary::Not), a) => {
                let sign = if *operator == Unary::Neg { "-" } else { "!" };
                return (format!("{sign}{}", self.operand(a, false, Binds::Atom)), Binds::Prefix);
            }
            ExprKind::Unary(operator, a) => format!("{}({})", operator.name(), self.expr(a)),
            ExprKind::Binary(operator, a, b) => return self.binary(*operator, a, b),
            ExprKind::Select(condition, a, b) => return (self.select(condition, a, b), Binds::Choice),
            ExprKind::Cast(a) => {
                let ty = match &expr.ty {
                    Type::Value(elem) if self.grid.is_some() => self.elem(elem),
                    other => self.ty(other),
                };
                return (format!("{} as {ty}", self.operand(a, false, Binds::Cast)), Binds::Cast);
            }
            ExprKind::Load(id, outside) if self.is_optional(*id) => {
                return (format!("{} ?? 0", self.load(*id, outside.as_deref())), Binds::Choice);
            }
            ExprKind::Load(id, Some(outside)) => return (self.load(*id, Some(outside)), Binds::Choice),
            ExprKind::Load(id, None) => self.place(*id),
            ExprKind::Present(tensor) => return (self.presence(*tensor), Binds::Comparison),
            ExprKind::Volume(pack) => format!("count({})", self.names.packs[pack.0]),
            ExprKind::TargetSm => "target.sm".into(),
        };
        (text, Binds::Atom)
    }

    fn literal(&self, expr: &Expr, untyped: bool) -> (String, Binds) {
        let text = match expr.kind {
            ExprKind::Int(i64::MIN) => format!("({} - 1)", i64::MIN + 1),
            ExprKind::Int(value) if expr.ty == Type::FLOAT && !untyped => format!("{value}.0"),
            ExprKind::Int(value) => value.to_string(),
            ExprKind::Float(bits) => format!("{:?}", f64::from_bits(bits)).to_lowercase(),
            _ => String::new(),
        };
        if untyped || expr.ty == Type::Index || self.grid.is_none() {
            return (text.clone(), if text.starts_with('-') { Binds::Prefix } else { Binds::Atom });
        }
        (format!("{text} as {}", self.ty(&expr.ty)), Binds::Cast)
    }

    fn binary(&self, operator: Binary, a: &Expr, b: &Expr) -> (String, Binds) {
        // One operand is enough to give the other its type.
        let untyped = [!b.is_literal(), true];
        let (left, right) = match operator {
            Binary::Or => (Binds::Or, Binds::And),
            Binary::And => (Binds::And, Binds::Comparison),
            Binary::Add | Binary::Sub => (Binds::Sum, Binds::Product),
            Binary::Mul | Binary::Div | Binary::Rem => (Binds::Product, Binds::Cast),
            _ if operator.compares() || operator.is_bitwise() => (Binds::Sum, Binds::Sum),
            _ => {
                let [a, b] = [(a, untyped[0]), (b, untyped[1])].map(|(side, untyped)| self.render(side, untyped).0);
                return (format!("{}({a}, {b})", operator.name()), Binds::Atom);
            }
        };
        let (a, b) = (self.operand(a, untyped[0], left), self.operand(b, untyped[1], right));
        let own = match operator {
            _ if operator.compares() => Binds::Comparison,
            _ if operator.is_bitwise() => Binds::Bits,
            _ => left,
        };
        (format!("{a} {} {b}", operator.name()), own)
    }

    fn select(&self, condition: &Expr, then: &Expr, otherwise: &Expr) -> String {
        if let (ExprKind::Present(_), ExprKind::Load(id, outside)) = (&condition.kind, &then.kind) {
            return format!(
                "{} ?? {}",
                self.load(*id, outside.as_deref()),
                self.operand(otherwise, true, Binds::Prefix)
            );
        }
        let then = self.render(then, !otherwise.is_literal()).0;
        format!("if {} {{ {then} }} else {{ {} }}", self.expr(condition), self.untyped(otherwise))
    }

    fn load(&self, id: AccessId, outside: Option<&Expr>) -> String {
        let outside = outside.map(|value| format!(" else {}", self.operand(value, true, Binds::Prefix)));
        self.place(id) + &outside.unwrap_or_default()
    }

    fn is_optional(&self, id: AccessId) -> bool {
        self.grid.is_some_and(|grid| self.op.tensors[grid.tensor(id).0].is_optional())
    }

    /// The language has no word for this, but a load outside a tensor tells whether it is there. A pack has no outside, so
    /// a tensor with no other dimension is absent if it gives two different defaults.
    fn presence(&self, id: TensorId) -> String {
        let dims = &self.op.tensors[id.0].dims;
        let subscript = |dim: &Dim| match dim {
            Dim::Size(_) => "-1".to_owned(),
            Dim::Pack(pack) => {
                let coord = self.coords.iter().rfind(|var| self.op.vars[var.0].ty == Type::Pack(*pack));
                format!("..{}", coord.map_or("_", |var| self.names.var(*var)))
            }
        };
        let place = format!("{}[{}]", self.names.tensors[id.0], list(dims.iter().map(subscript)));
        let is_bool = self.op.tensors[id.0].elem == Elem::Fixed(DType::Bool);
        let [zero, one] = if is_bool { ["false", "true"] } else { ["0", "1"] };
        if dims.iter().any(|dim| matches!(dim, Dim::Size(_))) {
            format!("({place} else {one} ?? {zero}) != {zero}")
        } else {
            format!("(({place} ?? {zero}) != {zero} || ({place} ?? {one}) != {one})")
        }
    }
}
