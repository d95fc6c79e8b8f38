//! Host expressions and types as Rust.
//!
//! An index integer is an `i64`. A tree of arithmetic on them becomes one checked formula, `check.value(int(a) + b)?`.

use gk_ir::{Binary, DType, Elem, Expr, ExprKind, Type, Unary};
use proc_macro2::{Literal, TokenStream};
use quote::{ToTokens, format_ident, quote};

use super::Launcher;

/// How tightly an expression binds, loosest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Binds {
    If,
    Or,
    And,
    Comparison,
    BitOr,
    BitXor,
    BitAnd,
    Shift,
    Sum,
    Product,
    Prefix,
    Postfix,
}

struct Code(Binds, TokenStream);

impl Code {
    fn postfix(tokens: TokenStream) -> Self {
        Self(Binds::Postfix, tokens)
    }

    /// The tokens, in parentheses unless they bind at least this tightly.
    fn at(self, needed: Binds) -> TokenStream {
        let Self(binds, tokens) = self;
        if binds >= needed { tokens } else { quote!((#tokens)) }
    }

    fn method(self, name: &str, argument: Option<Code>) -> Self {
        let (receiver, name) = (self.at(Binds::Postfix), format_ident!("{name}"));
        let argument = argument.map(|argument| argument.1);
        Self::postfix(quote!(#receiver.#name(#argument)))
    }

    fn prefix(self, operator: TokenStream) -> Self {
        let operand = self.at(Binds::Postfix);
        Self(Binds::Prefix, quote!(#operator #operand))
    }

    fn infix(self, binds: Binds, operator: TokenStream, right: Code) -> Self {
        let operand = |code: Code, may_equal: bool| match code.0 == binds && !may_equal {
            true => code.at(Binds::Postfix),
            false => code.at(binds),
        };
        let (left, right) = (operand(self, binds != Binds::Comparison), operand(right, false));
        Self(binds, quote!(#left #operator #right))
    }

    /// It is ranked loosest because `a as i64 < b` does not parse.
    fn cast(self, ty: TokenStream) -> Self {
        let operand = self.at(Binds::Prefix);
        Self(Binds::If, quote!(#operand as #ty))
    }
}

impl Launcher<'_> {
    /// A host expression, as an `i64`, `f64` or `bool`.
    pub(super) fn expr(&self, expr: &Expr) -> TokenStream {
        self.value(expr).1
    }

    fn value(&self, expr: &Expr) -> Code {
        if let Some(formula) = self.formula(expr) {
            let formula = formula.1;
            return Code::postfix(quote!(check.value(#formula)?));
        }
        match &expr.kind {
            ExprKind::Int(value) if expr.ty == Type::Index => integer(*value),
            ExprKind::Int(value) if expr.ty == Type::BOOL => Code::postfix((*value != 0).into_token_stream()),
            ExprKind::Int(value) => float(*value as f64),
            ExprKind::Float(bits) => float(f64::from_bits(*bits)),
            ExprKind::Var(var) => Code::postfix(self.names.vars[var].to_token_stream()),
            ExprKind::Unary(operation, a) => unary(*operation, &a.ty, self.value(a)),
            ExprKind::Binary(operation, a, b) => binary(*operation, &a.ty, self.value(a), self.value(b)),
            ExprKind::Select(condition, a, b) => {
                let (condition, a, b) = (self.value(condition).at(Binds::Or), self.expr(a), self.expr(b));
                Code(Binds::If, quote!(if #condition { #a } else { #b }))
            }
            ExprKind::Cast(a) => cast(self.value(a), &a.ty, &expr.ty),
            ExprKind::Present(tensor) => Code::postfix(self.optional(*tensor)).method("is_some", None),
            ExprKind::Volume(_) | ExprKind::Load(..) | ExprKind::TargetSm => {
                unreachable!("a volume is a formula, and the checker keeps the others out of host expressions")
            }
        }
    }

    /// Index arithmetic as an `Int`; `None` for any other expression.
    fn formula(&self, expr: &Expr) -> Option<Code> {
        let right = |operand: &Expr| self.formula(operand).unwrap_or_else(|| self.value(operand));
        let left = |operand: &Expr| {
            self.formula(operand).unwrap_or_else(|| {
                let operand = self.expr(operand);
                Code::postfix(quote!(int(#operand)))
            })
        };
        Some(match &expr.kind {
            _ if expr.ty != Type::Index => return None,
            ExprKind::Unary(operation, a) => unary(*operation, &a.ty, left(a)),
            ExprKind::Binary(operation, a, b) => binary(*operation, &a.ty, left(a), right(b)),
            ExprKind::Volume(pack) => {
                let pack = &self.names.packs[pack.0];
                Code::postfix(quote!(volume(#pack)))
            }
            _ => return None,
        })
    }

    /// An element type, as a `DType`.
    pub(super) fn dtype(&self, elem: &Elem) -> TokenStream {
        match elem {
            Elem::Fixed(dtype) => variant("DType", dtype),
            Elem::Param(ty) => self.names.types[ty.0].to_token_stream(),
            Elem::Acc(inner) => Code::postfix(self.dtype(inner)).method("acc", None).1,
            Elem::Promote(a, b) => Code::postfix(self.dtype(a)).method("promote", Some(Code::postfix(self.dtype(b)))).1,
        }
    }
}

/// The path of a variant of one of the IR's plain enums.
pub(super) fn variant(ty: &str, value: impl std::fmt::Debug) -> TokenStream {
    let (ty, value) = (format_ident!("{ty}"), format_ident!("{}", format!("{value:?}")));
    quote!(#ty::#value)
}

/// The Rust type of a host variable.
pub(super) fn scalar_type(ty: &Type) -> TokenStream {
    match ty {
        Type::Index => quote!(i64),
        Type::Value(Elem::Fixed(DType::Bool)) => quote!(bool),
        _ => quote!(f64),
    }
}

/// A tensor's `= literal`, or zero if it has none, as a `Scalar`.
pub(super) fn fill(literal: Option<&Expr>) -> TokenStream {
    let (kind, Code(_, value)) = match literal.map(|literal| &literal.kind) {
        Some(&ExprKind::Float(bits)) => (quote!(Float), float(f64::from_bits(bits))),
        Some(&ExprKind::Int(value)) => (quote!(Int), integer(value)),
        _ => (quote!(Int), integer(0)),
    };
    quote!(Scalar::#kind(#value))
}

fn signed(negative: bool, magnitude: impl ToTokens) -> Code {
    let magnitude = Code::postfix(magnitude.into_token_stream());
    if negative { magnitude.prefix(quote!(-)) } else { magnitude }
}

fn integer(value: i64) -> Code {
    match i32::try_from(value) {
        // Where nothing else gives such a literal its type, it is an `i32`, which does as well.
        Ok(_) => signed(value < 0, Literal::i64_unsuffixed(value.abs())),
        Err(_) if value == i64::MIN => Code::postfix(quote!(i64::MIN)),
        Err(_) => signed(value < 0, Literal::i64_suffixed(value.abs())),
    }
}

fn float(value: f64) -> Code {
    match value.abs() {
        magnitude if magnitude.is_finite() => signed(value.is_sign_negative(), Literal::f64_suffixed(magnitude)),
        f64::INFINITY => signed(value < 0.0, quote!(f64::INFINITY)),
        _ => Code::postfix(quote!(f64::NAN)),
    }
}

fn cast(value: Code, from: &Type, to: &Type) -> Code {
    let rust = scalar_type(to);
    if from == to {
        value
    } else if *from == Type::BOOL {
        let value = value.1;
        Code::postfix(quote!(#rust::from(#value)))
    } else if *to == Type::BOOL {
        value.infix(Binds::Comparison, quote!(!=), if *from == Type::Index { integer(0) } else { float(0.0) })
    } else {
        value.cast(rust)
    }
}

fn unary(operation: Unary, ty: &Type, a: Code) -> Code {
    let method = match operation {
        Unary::Not => return a.prefix(quote!(!)),
        _ if *ty == Type::BOOL => return a,
        Unary::Neg => return a.prefix(quote!(-)),
        Unary::Rsqrt => return a.method("sqrt", None).method("recip", None),
        Unary::Erf => {
            let a = a.1;
            return Code::postfix(quote!(erf(#a)));
        }
        Unary::Position => unreachable!("the host has no coordinates"),
        Unary::Abs => "abs",
        Unary::IsNan => "is_nan",
        Unary::Exp => "exp",
        Unary::Log => "ln",
        Unary::Log1p => "ln_1p",
        Unary::Expm1 => "exp_m1",
        Unary::Sqrt => "sqrt",
        Unary::Sin => "sin",
        Unary::Cos => "cos",
        Unary::Tanh => "tanh",
        Unary::Floor => "floor",
        Unary::Ceil => "ceil",
        Unary::Round => "round_ties_even",
    };
    a.method(method, None)
}

fn binary(operation: Binary, ty: &Type, a: Code, b: Code) -> Code {
    let call = |function: TokenStream, Code(_, a), Code(_, b)| Code::postfix(quote!(#function(#a, #b)));
    let (binds, operator) = match operation {
        Binary::Add | Binary::Max if *ty == Type::BOOL => return call(quote!(bool::max), a, b),
        Binary::Mul | Binary::Min if *ty == Type::BOOL => return call(quote!(bool::min), a, b),
        Binary::Sub if *ty == Type::BOOL => (Binds::Comparison, quote!(!=)),
        Binary::Min if *ty == Type::FLOAT => return call(quote!(minimum), a, b),
        Binary::Max if *ty == Type::FLOAT => return call(quote!(maximum), a, b),
        Binary::Min => return a.method("min", Some(b)),
        Binary::Max => return a.method("max", Some(b)),
        Binary::CeilDiv => return a.method("cdiv", Some(b)),
        Binary::Gcd => return a.method("gcd", Some(b)),
        Binary::Pow => return a.method("powf", Some(b)),
        Binary::In => {
            let (a, b) = (a.at(Binds::Prefix), b.at(Binds::Prefix));
            return Code::postfix(quote!((0..#b).contains(&#a)));
        }
        Binary::Add => (Binds::Sum, quote!(+)),
        Binary::Sub => (Binds::Sum, quote!(-)),
        Binary::Mul => (Binds::Product, quote!(*)),
        Binary::Div => (Binds::Product, quote!(/)),
        Binary::Rem => (Binds::Product, quote!(%)),
        Binary::BitAnd => (Binds::BitAnd, quote!(&)),
        Binary::BitOr => (Binds::BitOr, quote!(|)),
        Binary::BitXor => (Binds::BitXor, quote!(^)),
        Binary::Shl => (Binds::Shift, quote!(<<)),
        Binary::Shr => (Binds::Shift, quote!(>>)),
        Binary::RandomBits => unreachable!("the checker keeps random numbers off the host"),
        Binary::Eq => (Binds::Comparison, quote!(==)),
        Binary::Ne => (Binds::Comparison, quote!(!=)),
        Binary::Lt => (Binds::Comparison, quote!(<)),
        Binary::Le => (Binds::Comparison, quote!(<=)),
        Binary::Gt => (Binds::Comparison, quote!(>)),
        Binary::Ge => (Binds::Comparison, quote!(>=)),
        Binary::And => (Binds::And, quote!(&&)),
        Binary::Or => (Binds::Or, quote!(||)),
    };
    a.infix(binds, operator, b)
}
