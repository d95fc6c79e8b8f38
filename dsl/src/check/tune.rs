//! `tune` declarations and block sizes.

use std::collections::BTreeMap;

use gk_ir::{Expr, ExprKind, Tune, Type};

use super::scope::Role;
use super::value::uses_only;
use super::{Checked, Checker, Formula, Place};
use crate::limits;
use crate::source::Span;
use crate::syntax;

impl Checker<'_> {
    pub fn tune(&mut self, tune: &syntax::Tune, head: Span) -> Checked<()> {
        let allowed = self.require_host(head, "`tune`").and_then(|()| self.require_effects(head, "`tune`"));
        let choices = allowed.and_then(|()| self.choices(tune));
        let id = self.new_var(&tune.name.text, Type::Index, false);
        self.declare(&tune.name, choices.clone().map(|_| Expr::var(id, Type::Index).into()), Role::Tune);
        let condition = self.at(Place::Formula(Formula::TuneCondition), |checker| {
            tune.condition.as_ref().map(|condition| checker.expect(condition, &Type::BOOL)).transpose()
        });
        self.tunes.insert(id, Tune { var: id, choices: choices?, condition: condition.unwrap_or_default() });
        Ok(())
    }

    fn choices(&mut self, tune: &syntax::Tune) -> Checked<Vec<i64>> {
        if !(1..=limits::TUNE_CHOICES).contains(&tune.choices.len()) {
            let message = format!("`{}` has {} choices", tune.name.text, tune.choices.len());
            return self.fail(tune.name.span, message, format!("list from 1 to {}", limits::TUNE_CHOICES));
        }
        let mut choices = Vec::new();
        for choice in &tune.choices {
            match self.expect(choice, &Type::Index)?.kind {
                ExprKind::Int(size) if choices.contains(&size) => {
                    return self.fail(choice.span, format!("{size} is listed twice"), "remove it");
                }
                ExprKind::Int(size) => choices.push(self.limit_block_size(size, choice.span)?),
                _ => return self.fail(choice.span, "a choice must be a literal", "rule choices out with `where`"),
            }
        }
        Ok(choices)
    }

    fn limit_block_size(&self, size: i64, span: Span) -> Checked<i64> {
        if !(1..=limits::BLOCK_SIZE).contains(&size) {
            return self.fail(
                span,
                format!("a block cannot have {size} points"),
                format!("give 1 to {}", limits::BLOCK_SIZE),
            );
        }
        Ok(size)
    }

    /// What follows `by`.
    pub fn block_size(&mut self, axis: &syntax::Axis) -> Checked<Option<Expr>> {
        let Some(by) = &axis.by else { return Ok(None) };
        if !axis.blocked {
            return self.fail(by.span, "only a `block` has a size", "put `block` before the coordinates");
        }
        let size = self.at(Place::Formula(Formula::BlockSize), |checker| checker.expect(by, &Type::Index))?;
        if !uses_only(&size, |id| self.tunes.contains_key(&id)) {
            let hint = "list sizes with `tune`, or leave `by` out for the tuner to choose";
            return self.fail(by.span, "a block size can use only literals and `tune` choices", hint);
        }
        if let ExprKind::Int(points) = size.kind {
            self.limit_block_size(points, by.span)?;
        }
        Ok(Some(size))
    }

    /// The declarations that some block sizes use, and those that their conditions use, in the order written.
    pub fn tunes_of(&mut self, sizes: &[Option<Expr>], grid: Span) -> Checked<Vec<Tune>> {
        let mut pending: Vec<_> = sizes.iter().flatten().flat_map(Expr::variables).collect();
        let (mut used, mut combinations) = (BTreeMap::new(), 1);
        while let Some(id) = pending.pop() {
            let Some(tune) = self.tunes.get(&id).filter(|_| !used.contains_key(&id)).cloned() else { continue };
            let mentioned: Vec<_> = tune.condition.iter().flat_map(Expr::variables).collect();
            self.spend(1 + mentioned.len())?;
            pending.extend(mentioned);
            combinations *= tune.choices.len();
            if combinations > limits::TUNE_CHOICES {
                let message =
                    format!("this grid has more than {} combinations of `tune` choices", limits::TUNE_CHOICES);
                return self.fail(grid, message, "each may cost a compile; list fewer");
            }
            used.insert(id, tune);
        }
        Ok(used.into_values().collect())
    }
}
