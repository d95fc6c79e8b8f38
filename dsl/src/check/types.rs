//! Types: their names, their normal form and their kinds.

use std::collections::BTreeMap;

use gk_ir::{Class, DType, Elem, Expr, Type, TypeId, TypeParam};

use super::value::Value;
use super::{Checked, Checker, Place, all};
use crate::diagnostic::Error;
use crate::syntax;

/// What can be done with a scalar.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Index,
    Bool,
    Integer,
    Float,
    /// A float, an integer or a `bool`, as the call decides.
    Number,
    Any,
}

/// A type after `as`, `let x:` or a scalar parameter's name.
pub enum ScalarType {
    Int,
    Float,
    Elem(Elem),
}

/// The types that an [`Elem`] promotes together. Promotion is associative and commutative, and `acc` distributes over
/// it, so this is a normal form.
#[derive(Default)]
struct Parts {
    fixed: Option<DType>,
    /// Whether each parameter is under `acc`.
    params: BTreeMap<TypeId, bool>,
}

impl Parts {
    fn of(elem: &Elem, in_acc: bool, types: &[TypeParam]) -> Self {
        let mut parts = Self::default();
        parts.add(elem, in_acc);
        let class = |id: &TypeId| types[id.0].class;
        let has_float_param = parts.params.keys().any(|id| class(id) == Class::Float);
        let has_f32 = parts.fixed == Some(DType::F32);
        let is_wide = has_f32 || parts.params.iter().any(|(id, &in_acc)| in_acc && class(id) == Class::Float);
        if has_float_param || parts.fixed.is_some_and(DType::is_float) {
            parts.params.retain(|id, _| class(id) != Class::Integer && parts.fixed != Some(DType::F64));
        }
        parts.fixed = parts.fixed.filter(|&fixed| match fixed {
            DType::F64 => true,
            DType::F16 | DType::BF16 => !is_wide,
            DType::Bool => parts.params.is_empty(),
            _ => !has_float_param,
        });
        for (id, in_acc) in &mut parts.params {
            let can_be_half = matches!(class(id), Class::Float | Class::Number);
            *in_acc = can_be_half && if is_wide { has_float_param } else { *in_acc };
        }
        parts
    }

    fn add(&mut self, elem: &Elem, in_acc: bool) {
        match elem {
            Elem::Fixed(dtype) => {
                let dtype = if in_acc { dtype.acc() } else { *dtype };
                self.fixed = Some(self.fixed.map_or(dtype, |other| other.promote(dtype)));
            }
            Elem::Param(id) => *self.params.entry(*id).or_default() |= in_acc,
            Elem::Acc(inner) => self.add(inner, true),
            Elem::Promote(a, b) => [a, b].into_iter().for_each(|part| self.add(part, in_acc)),
        }
    }

    fn join(self) -> Elem {
        let param = |(id, in_acc)| if in_acc { Elem::Acc(Elem::Param(id).into()) } else { Elem::Param(id) };
        let parts = self.params.into_iter().map(param).chain(self.fixed.map(Elem::Fixed));
        parts.reduce(|a, b| Elem::Promote(a.into(), b.into())).unwrap_or(Elem::Fixed(DType::Bool))
    }
}

fn real_dtypes() -> impl Iterator<Item = DType> {
    DType::ALL.iter().copied().filter(|&dtype| Class::Number.accepts(dtype))
}

/// Whether a name is that of a type such as `f32`.
pub fn is_fixed(name: &str) -> bool {
    real_dtypes().any(|dtype| dtype.name() == name)
}

impl Checker<'_> {
    /// The form in which equal element types compare equal.
    pub fn normalize(&self, elem: &Elem) -> Elem {
        Parts::of(elem, false, &self.op.types).join()
    }

    /// `acc(elem)`, normalized.
    pub fn acc(&self, elem: &Elem) -> Elem {
        Parts::of(elem, true, &self.op.types).join()
    }

    /// The type of a loaded element. `T` and `acc(T)` give the same one.
    pub fn value_type(&self, elem: &Elem) -> Type {
        let mut parts = Parts::of(elem, true, &self.op.types);
        parts.params.values_mut().for_each(|in_acc| *in_acc = false);
        Type::Value(parts.join())
    }

    /// The type that an expression's value is held in. A cast's own type also says how it rounds.
    pub fn type_of(&self, expr: &Expr) -> Type {
        match &expr.ty {
            Type::Value(elem) => self.value_type(elem),
            other => other.clone(),
        }
    }

    pub fn kind(&self, ty: &Type) -> Kind {
        match ty {
            Type::Index => Kind::Index,
            Type::Value(elem) => self.elem_kind(elem),
            Type::Pack(_) => Kind::Any,
        }
    }

    pub fn elem_kind(&self, elem: &Elem) -> Kind {
        match elem {
            Elem::Fixed(DType::Bool) => Kind::Bool,
            Elem::Fixed(dtype) if dtype.is_float() => Kind::Float,
            Elem::Fixed(_) => Kind::Integer,
            Elem::Param(id) => match self.op.types[id.0].class {
                Class::Float => Kind::Float,
                Class::Integer => Kind::Integer,
                Class::Number => Kind::Number,
                Class::Any => Kind::Any,
            },
            Elem::Acc(inner) => self.elem_kind(inner),
            Elem::Promote(a, b) => match (self.elem_kind(a), self.elem_kind(b)) {
                (Kind::Float, _) | (_, Kind::Float) => Kind::Float,
                (Kind::Number, _) | (_, Kind::Number) => Kind::Number,
                _ => Kind::Integer,
            },
        }
    }

    /// Resolves an element type, to its normal form.
    pub fn elem(&mut self, ty: &syntax::Elem) -> Checked<Elem> {
        self.spend(1)?;
        let name = ty.name.text.as_str();
        if ty.arguments.is_empty() {
            return self.named_elem(&ty.name);
        }
        let arguments = all(ty.arguments.iter().map(|argument| self.elem(argument)))?;
        if arguments.iter().any(|argument| self.elem_kind(argument) == Kind::Any) {
            return self.fail(ty.span, format!("`{name}` needs numeric types"), "use the class `number`, not `any`");
        }
        match (name, &arguments[..]) {
            ("acc", [only]) => Ok(self.acc(only)),
            ("promote", [a, b]) => Ok(self.normalize(&Elem::Promote(a.clone().into(), b.clone().into()))),
            _ => {
                self.fail(ty.span, format!("unknown type `{}`", self.text(ty.span)), "try `acc(T)` or `promote(A, B)`")
            }
        }
    }

    fn named_elem(&self, name: &syntax::Name) -> Checked<Elem> {
        let fixed = real_dtypes().find(|dtype| dtype.name() == name.text);
        match (self.scopes.get(&name.text).map(|entry| &entry.value), fixed) {
            (Some(Ok(Value::Type(elem))), _) => Ok(elem.clone()),
            (_, Some(dtype)) => Ok(Elem::Fixed(dtype)),
            (Some(Err(reported)), _) => Err(*reported),
            _ if matches!(name.text.as_str(), "int" | "float") => {
                let message = format!("`{}` is not a type of tensor elements", name.text);
                self.fail(name.span, message, "use a sized type such as `i64` or `f32`, or a type parameter")
            }
            _ => {
                let params = self.scopes.names(|value| matches!(value, Value::Type(_)));
                let known = params.chain(real_dtypes().map(|dtype| dtype.name())).chain(["int", "float"]);
                let error = Error::new(name.span, format!("unknown type `{}`", name.text))
                    .hint("use a type such as `f32` or `i64`, or declare a parameter, as in `op name<T: float>`");
                Err(self.report(error.suggest(&name.text, known)))
            }
        }
    }

    pub fn scalar_type(&mut self, ty: &syntax::Elem) -> Checked<ScalarType> {
        let is_shadowed = self.scopes.get(&ty.name.text).is_some_and(|entry| matches!(entry.value, Ok(Value::Type(_))));
        match self.text(ty.span) {
            "int" if !is_shadowed => Ok(ScalarType::Int),
            "float" if !is_shadowed => Ok(ScalarType::Float),
            text => match self.elem(ty)? {
                elem if self.place == Place::Grid || elem == Elem::Fixed(DType::Bool) => Ok(ScalarType::Elem(elem)),
                _ => self.fail(
                    ty.span,
                    format!("only a grid has scalars of type `{text}`"),
                    "use `int`, `float` or `bool`",
                ),
            },
        }
    }

    pub fn held_type(&self, ty: &ScalarType) -> Type {
        match ty {
            ScalarType::Int => Type::Index,
            ScalarType::Float => Type::FLOAT,
            ScalarType::Elem(elem) => self.value_type(elem),
        }
    }

    pub fn elem_name(&self, elem: &Elem) -> String {
        match elem {
            Elem::Fixed(dtype) => dtype.name().to_owned(),
            Elem::Param(id) => self.op.types[id.0].name.clone(),
            Elem::Acc(inner) => format!("acc({})", self.elem_name(inner)),
            Elem::Promote(a, b) => format!("promote({}, {})", self.elem_name(a), self.elem_name(b)),
        }
    }

    pub fn type_name(&self, ty: &Type) -> String {
        match ty {
            Type::Index => "int".to_owned(),
            Type::Value(elem) => self.elem_name(elem),
            Type::Pack(id) => format!("..{}", self.op.packs[id.0]),
        }
    }

    /// A value's type, to follow "found".
    pub fn describe(&self, value: &Value) -> String {
        match value {
            Value::Scalar(scalar) if scalar.adaptive && scalar.expr.ty == Type::FLOAT => "`float`".to_owned(),
            Value::Scalar(scalar) => format!("`{}`", self.type_name(&self.type_of(&scalar.expr))),
            Value::Tuple(parts) => format!("a tuple of {}", parts.len()),
            Value::Tensor(_) => "a tensor".to_owned(),
            Value::Array(elements) => format!("an array of {}", elements.len()),
            Value::Pack(id) => format!("the pack `{}`", self.op.packs[id.0]),
            Value::PackCoord(_, id) => format!("the coordinates of the pack `{}`", self.op.packs[id.0]),
            Value::Axes(_, id) => format!("axes of `{}`", self.op.packs[id.0]),
            Value::Type(_) => "a type".to_owned(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Types of up to three parts, over a parameter of each numeric class.
    fn samples() -> Vec<Elem> {
        let fixed = [DType::Bool, DType::U8, DType::F16, DType::F32, DType::F64].map(Elem::Fixed);
        let plain = fixed.into_iter().chain((0..3).map(|i| Elem::Param(TypeId(i))));
        let atoms: Vec<Elem> = plain.flat_map(|elem| [Elem::Acc(elem.clone().into()), elem]).collect();
        let extend = |elems: &[Elem]| -> Vec<Elem> {
            elems.iter().flat_map(|a| atoms.iter().map(|b| Elem::Promote(a.clone().into(), b.clone().into()))).collect()
        };
        extend(&extend(&atoms))
    }

    #[test]
    fn the_normal_form_names_the_same_type_and_is_stable() {
        use DType::*;
        let types = [Class::Float, Class::Integer, Class::Number].map(|class| TypeParam { name: String::new(), class });
        for elem in samples() {
            let normal = Parts::of(&elem, false, &types).join();
            assert_eq!(Parts::of(&normal, false, &types).join(), normal);
            for params in [[F16, I8, BF16], [BF16, I64, Bool], [F16, U8, F16], [F64, U8, I8], [F32, I16, F64]] {
                assert_eq!(normal.resolve(&params), elem.resolve(&params), "{elem:?} with {params:?}");
            }
        }
    }
}
