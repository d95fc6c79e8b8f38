//! Finds a maximum that cancels, as that of a softmax does. Its gradient is zero, so nothing need compute it.
//!
//! The proof moves the maximum a little, and follows how each value moves with it. It holds if no store moves.

use std::collections::{BTreeMap, HashMap};

use gk_ir::{Binary, Expr, ExprKind, TensorId, Unary, VarId};

use super::forward::Forward;
use crate::lower::graph::Graph;
use crate::lower::stage::{Combine, Definition, Stage};
use crate::passes::draft::as_var;

/// How a value moves. It gains `rate * step`, or if it `scales`, that much of itself.
#[derive(Clone, PartialEq)]
struct Tangent {
    scales: bool,
    rate: i64,
    /// A value, which stands here for the distance that it moves.
    step: Expr,
}

impl Tangent {
    /// What can be said of any value that moves.
    fn own(value: Expr) -> Self {
        Self { scales: false, rate: 1, step: value }
    }
}

/// No rule says how something moves.
struct Unknown;

/// `None` for a value that stays as it is.
type Movement = Result<Option<Tangent>, Unknown>;

impl Forward {
    /// Makes a constant of each maximum or minimum that the outputs do not depend on.
    pub(super) fn drop_cancelled(&mut self, graph: &mut Graph<'_>) {
        for position in (0..self.order.len()).rev() {
            let tensor = self.order[position];
            let Some(Definition::Reduction(stage)) = graph.definitions.get(&tensor).cloned() else { continue };
            if matches!(stage.combine, Combine::Max | Combine::Min) && self.follow(graph, &stage, position).is_ok() {
                self.order.remove(position);
                self.active.remove(&tensor);
            }
        }
    }

    /// Follows a move of the reduction at this position in the order through all that comes after it.
    fn follow(&self, graph: &mut Graph<'_>, extreme: &Stage, position: usize) -> Result<(), Unknown> {
        let tangent = Tangent::own(graph.load(extreme.at, extreme.place.clone()));
        let mut moved = Moved { graph, tensors: BTreeMap::new() };
        moved.insert(extreme, tangent);
        for tensor in &self.order[position + 1..] {
            if !self.operands[tensor].iter().any(|operand| moved.tensors.contains_key(operand)) {
                continue;
            }
            match (self.stores.get(tensor), moved.graph.definitions.get(tensor).cloned()) {
                (Some(stages), _) if stages.iter().all(|stage| moved.term(stage).is_none()) => {}
                (None, Some(Definition::Reduction(stage))) => moved.reduction(&stage)?,
                _ => return Err(Unknown),
            }
        }
        Ok(())
    }
}

struct Moved<'g, 'a> {
    graph: &'g mut Graph<'a>,
    /// The reductions that move, each with the coordinates that its tangent has for an element.
    tensors: BTreeMap<TensorId, (Vec<VarId>, Tangent)>,
}

impl Moved<'_, '_> {
    fn insert(&mut self, stage: &Stage, tangent: Tangent) {
        let element = stage.coords[..stage.place.subscripts.len()].into();
        self.tensors.insert(stage.place.view.tensor, (element, tangent));
    }

    /// A sum scales as its terms do, if they all do so alike.
    fn reduction(&mut self, stage: &Stage) -> Result<(), Unknown> {
        let Some(tangent) = self.term(stage) else { return Ok(()) };
        let varies = self.graph.depends_on(&tangent.step, stage.summed());
        if varies || !tangent.scales || stage.combine != Combine::Add {
            return Err(Unknown);
        }
        self.insert(stage, tangent);
        Ok(())
    }

    fn term(&mut self, stage: &Stage) -> Option<Tangent> {
        let (term, mut tangents) = (self.graph.value(stage.term()), HashMap::new());
        for (id, operation) in self.graph.reach([&term]) {
            if self.graph.op.is_float(&operation.ty) {
                let tangent = self.operation(&operation, &tangents);
                let tangent = tangent.unwrap_or_else(|Unknown| Some(Tangent::own(self.graph.value(operation))));
                tangents.extend(tangent.map(|tangent| (id, tangent)));
            }
        }
        tangents.remove(&as_var(&term)?)
    }

    fn operation(&mut self, operation: &Expr, tangents: &HashMap<VarId, Tangent>) -> Movement {
        let of = |operand: &Expr| tangents.get(&as_var(operand)?).cloned();
        if let Some(place) = self.graph.source(operation).cloned()
            && let Some((element, mut tangent)) = self.tensors.get(&place.view.tensor).cloned()
        {
            self.graph.substitute([&mut tangent.step], element.into_iter().zip(place.subscripts).collect());
            return Ok(Some(tangent));
        }
        if operation.children().into_iter().all(|operand| of(operand).is_none()) {
            return Ok(None);
        }
        let scales = |operand: &Expr| of(operand).is_some_and(|tangent| tangent.scales);
        let shifts = |operand: &Expr| of(operand).is_some_and(|tangent| !tangent.scales);
        let mut times = |moving: &Expr, operator, fixed: &Expr| {
            let mut times = |step| self.graph.value(Expr::binary(operator, step, fixed.clone()));
            Ok(of(moving).map(|own| Tangent { step: times(own.step), ..own }))
        };
        match &operation.kind {
            ExprKind::Cast(a) => Ok(of(a)),
            ExprKind::Unary(Unary::Neg, a) if scales(a) => Ok(of(a)),
            ExprKind::Unary(Unary::Neg, a) => sum(None, of(a), -1),
            ExprKind::Unary(Unary::Exp, a) if shifts(a) => Ok(of(a).map(|own| Tangent { scales: true, ..own })),
            ExprKind::Unary(Unary::Log, a) if scales(a) => Ok(of(a).map(|own| Tangent { scales: false, ..own })),
            ExprKind::Binary(operator, a, b) => match operator {
                Binary::Add | Binary::Sub if scales(a) && of(a) == of(b) => Ok(of(a)),
                Binary::Add if !scales(a) && !scales(b) => sum(of(a), of(b), 1),
                Binary::Sub if !scales(a) && !scales(b) => sum(of(a), of(b), -1),
                Binary::Mul if !shifts(a) && !shifts(b) => sum(of(a), of(b), 1),
                Binary::Div if !shifts(a) && !shifts(b) => sum(of(a), of(b), -1),
                Binary::Mul | Binary::Div if of(b).is_none() => times(a, *operator, b),
                Binary::Mul if of(a).is_none() => times(b, *operator, a),
                _ => Err(Unknown),
            },
            ExprKind::Select(_, a, b) if of(a) == of(b) => Ok(of(a)),
            // Zero is itself at any scale.
            ExprKind::Select(_, a, zero) | ExprKind::Select(_, zero, a) if scales(a) && zero.is_zero() => Ok(of(a)),
            _ => Err(Unknown),
        }
    }
}

/// `a + sign * b`, for tangents of one kind.
fn sum(a: Option<Tangent>, b: Option<Tangent>, sign: i64) -> Movement {
    let Some(b) = b else { return Ok(a) };
    if a.as_ref().is_some_and(|a| a.step != b.step) {
        return Err(Unknown);
    }
    let rate = b.rate.checked_mul(sign).and_then(|rate| rate.checked_add(a.map_or(0, |a| a.rate))).ok_or(Unknown)?;
    Ok((rate != 0).then_some(Tangent { rate, ..b }))
}
