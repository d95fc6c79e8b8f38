//! Expressions and types in C++.

use gk_ir::{AccessId, Binary, DType, Elem, Expr, ExprKind, Type, Unary, ViewId};

use super::Emitter;

/// How tightly a C++ expression binds.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Binds {
    Choice,
    Or,
    And,
    Comparison,
    Sum,
    Product,
    Prefix,
    Atom,
}

impl Emitter<'_> {
    pub(super) fn expr(&self, expr: &Expr) -> String {
        self.render(expr).0
    }

    /// An expression whose type a template deduces. Literals alone would give it 32 bits.
    pub(super) fn term(&self, expr: &Expr) -> String {
        if expr.ty == Type::Index && is_plain_int(expr) {
            format!("Index({})", self.expr(expr))
        } else {
            self.expr(expr)
        }
    }

    /// A factor of a `dot`. A loader may take over the rounding that it ends in.
    pub(super) fn factor(&self, expr: &Expr) -> String {
        match (&expr.kind, &expr.ty) {
            (ExprKind::Cast(a), Type::Value(elem)) => {
                format!("gk::factor<{}>(at, {})", self.elem(elem), self.cast_from(a, elem))
            }
            _ => self.term(expr),
        }
    }

    /// The operand of a cast. An integer that becomes a float has the narrowest type that is known to hold it.
    fn cast_from(&self, expr: &Expr, to: &Elem) -> String {
        match self.bounds.narrow_type(expr).filter(|_| self.op.holds_floats(to)) {
            Some(dtype) => format!("gk::{dtype}({})", self.expr(expr)),
            None => self.expr(expr),
        }
    }

    /// A tensor and its subscripts, as arguments.
    pub(super) fn place(&self, id: AccessId) -> String {
        let access = &self.grid.accesses[id.0];
        let subscripts = access.subscripts.iter().map(|subscript| format!(", {}", self.expr(subscript)));
        format!("{}{}", self.names.view(access.view), subscripts.collect::<String>())
    }

    pub(super) fn type_of(&self, ty: &Type) -> String {
        match ty {
            Type::Index => "Index".into(),
            Type::Pack(_) => "auto".into(),
            Type::Value(Elem::Fixed(dtype)) => self.elem(&Elem::Fixed(dtype.acc())),
            Type::Value(acc @ Elem::Acc(_)) => self.elem(acc),
            Type::Value(elem) => format!("gk::Acc<{}>", self.elem(elem)),
        }
    }

    fn elem(&self, elem: &Elem) -> String {
        match elem {
            Elem::Fixed(DType::Bool) => "bool".into(),
            Elem::Fixed(dtype) => format!("gk::{dtype}"),
            Elem::Param(id) => self.names.type_param(*id).into(),
            Elem::Acc(inner) => format!("gk::Acc<{}>", self.elem(inner)),
            Elem::Promote(a, b) => format!("gk::Promote<{}, {}>", self.elem(a), self.elem(b)),
        }
    }

    /// Whether C++'s own `+`, `-` and `*` are right for a type. They are not for tensor integers, which wrap.
    fn has_operators(&self, ty: &Type) -> bool {
        !matches!(ty, Type::Value(elem) if !self.op.holds_floats(elem))
    }

    fn at_least(&self, binds: Binds, expr: &Expr) -> String {
        let (text, own) = self.render(expr);
        if own < binds { format!("({text})") } else { text }
    }

    fn render(&self, expr: &Expr) -> (String, Binds) {
        let text = match &expr.kind {
            ExprKind::Int(value) if expr.ty == Type::Index && i32::try_from(*value).is_ok() => {
                return (value.to_string(), if *value < 0 { Binds::Prefix } else { Binds::Atom });
            }
            ExprKind::Int(value) if expr.ty == Type::BOOL => (*value != 0).to_string(),
            ExprKind::Int(0) => format!("{}()", self.type_of(&expr.ty)),
            ExprKind::Int(i64::MIN) => format!("{}({} - 1)", self.type_of(&expr.ty), i64::MIN + 1),
            ExprKind::Int(value) => format!("{}({value})", self.type_of(&expr.ty)),
            ExprKind::Float(bits) => format!("{}({})", self.type_of(&expr.ty), float(*bits)),
            ExprKind::Var(var) => self.names.var(*var).into(),
            ExprKind::Unary(Unary::Not, a) => return (format!("!{}", self.at_least(Binds::Prefix, a)), Binds::Prefix),
            ExprKind::Unary(Unary::Neg, a) if self.has_operators(&a.ty) => {
                return (format!("-{}", self.at_least(Binds::Atom, a)), Binds::Prefix);
            }
            ExprKind::Unary(Unary::IsNan, a) => format!("gk::is_nan({})", self.expr(a)),
            ExprKind::Unary(Unary::Position, a) => match a.ty {
                Type::Pack(pack) => format!("gk::position<{}>(at, {})", pack.0, self.expr(a)),
                _ => unreachable!("only a pack's coordinates have a position"),
            },
            ExprKind::Unary(op, a) => format!("gk::{}({})", format!("{op:?}").to_lowercase(), self.expr(a)),
            ExprKind::Binary(op, a, b) => return self.binary(*op, a, b),
            ExprKind::Select(condition, then, otherwise) => {
                let (condition, then) = (self.at_least(Binds::Or, condition), self.at_least(Binds::Or, then));
                return (format!("{condition} ? {then} : {}", self.expr(otherwise)), Binds::Choice);
            }
            ExprKind::Cast(a) => match &expr.ty {
                Type::Value(elem) => format!("gk::as<{}>({})", self.elem(elem), self.cast_from(a, elem)),
                _ => format!("gk::as<Index>({})", self.expr(a)),
            },
            ExprKind::Present(tensor) => {
                let view = self.grid.views.iter().position(|view| view.tensor == *tensor).unwrap_or_default();
                format!("{}.present", self.names.view(ViewId(view)))
            }
            ExprKind::Load(id, None) => format!("gk::load<{}>(at, {})", id.0, self.place(*id)),
            ExprKind::Load(id, Some(fallback)) => {
                let fallback = if fallback.is_zero() { "gk::Zero()".into() } else { self.expr(fallback) };
                format!("gk::load_or<{}>(at, {fallback}, {})", id.0, self.place(*id))
            }
            ExprKind::Volume(_) | ExprKind::TargetSm => unreachable!("the checker keeps host expressions out of grids"),
        };
        (text, Binds::Atom)
    }

    fn binary(&self, op: Binary, a: &Expr, b: &Expr) -> (String, Binds) {
        let native = self.has_operators(&a.ty);
        let (symbol, binds, right) = match op {
            Binary::Add if native => ("+", Binds::Sum, Binds::Product),
            Binary::Sub if native => ("-", Binds::Sum, Binds::Product),
            Binary::Mul if native => ("*", Binds::Product, Binds::Prefix),
            Binary::Div if a.ty == Type::FLOAT => ("/", Binds::Product, Binds::Prefix),
            Binary::Div if let Some(exponent) = self.lets.exponent(b) => {
                return (format!("gk::over_one_plus_exp({}, {})", self.expr(a), self.expr(exponent)), Binds::Atom);
            }
            // Written so, a remainder folds away wherever the compiler knows the dividend's low bits.
            Binary::Div | Binary::Rem
                if let (Type::Index, ExprKind::Int(by @ 2..0x4000_0000)) = (&a.ty, &b.kind)
                    && by.count_ones() == 1 =>
            {
                let (name, right) = if op == Binary::Div { ("shr", by.ilog2().into()) } else { ("bit_and", by - 1) };
                return (format!("gk::{name}<Index, Index>({}, {right})", self.expr(a)), Binds::Atom);
            }
            Binary::Eq => ("==", Binds::Comparison, Binds::Sum),
            Binary::Ne => ("!=", Binds::Comparison, Binds::Sum),
            Binary::Lt => ("<", Binds::Comparison, Binds::Sum),
            Binary::Le => ("<=", Binds::Comparison, Binds::Sum),
            Binary::Gt => (">", Binds::Comparison, Binds::Sum),
            Binary::Ge => (">=", Binds::Comparison, Binds::Sum),
            Binary::And => ("&&", Binds::And, Binds::And),
            Binary::Or => ("||", Binds::Or, Binds::Or),
            _ => {
                let name = match op {
                    Binary::BitAnd => "bit_and",
                    Binary::BitOr => "bit_or",
                    Binary::BitXor => "bit_xor",
                    Binary::Shl if a.ty == Type::Index => "shl<Index, Index>",
                    Binary::CeilDiv | Binary::RandomBits => op.name(),
                    _ => &format!("{op:?}").to_lowercase(),
                };
                return (format!("gk::{name}({}, {})", self.expr(a), self.expr(b)), Binds::Atom);
            }
        };
        let left = if a.ty == Type::Index && is_plain_int(a) && is_plain_int(b) {
            format!("Index({})", self.expr(a))
        } else {
            self.at_least(if binds == Binds::Comparison { Binds::Sum } else { binds }, a)
        };
        (format!("{left} {symbol} {}", self.at_least(right, b)), binds)
    }
}

/// Whether an index integer is made of literals alone, so that C++ would compute with it in 32 bits.
fn is_plain_int(expr: &Expr) -> bool {
    match &expr.kind {
        ExprKind::Int(_) => true,
        ExprKind::Unary(..) | ExprKind::Binary(..) => expr.children().into_iter().all(is_plain_int),
        ExprKind::Select(_, then, otherwise) => is_plain_int(then) && is_plain_int(otherwise),
        _ => false,
    }
}

fn float(bits: u64) -> String {
    match f64::from_bits(bits) {
        f64::INFINITY => "gk::infinity()".into(),
        f64::NEG_INFINITY => "-gk::infinity()".into(),
        value if value.is_nan() => format!("gk::from_bits({bits:#x})"),
        value => format!("{value:?}"),
    }
}
