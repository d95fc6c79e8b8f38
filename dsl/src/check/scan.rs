//! `scan`: a loop whose steps may be regrouped, because they combine associatively.

use gk_ir::{Recurrence, Stmt};

use super::{Checked, Checker};
use crate::source::Span;
use crate::syntax::{Block, Range};

impl Checker<'_> {
    pub fn scan(&mut self, range: &Range, body: &Block, head: Span) -> Checked<()> {
        self.require_grid(head, "`scan`")?;
        let mistakes = self.mistakes.get();
        let (coords, body, ()) = self.over([range].into_iter(), None, |checker| checker.block(body));
        let coords = coords?;
        if coords.len() > 1 || coords[0].extent.is_none() {
            return self.fail(range.pattern.span, "a scan has one coordinate", "put the others in the grid");
        }
        let carried = Stmt::assigned_outside(&body);
        for &id in carried.iter().filter(|_| self.mistakes.get() == mistakes) {
            if Recurrence::of(id, &body, &self.accesses.list, &self.op).is_none() {
                let name = &self.op.vars[id.0].name;
                let hint = format!(
                    "a step is `{name} = a * {name} + b`, `max({name}, b)` or `min({name}, b)`, where `a`, `b` and any \
                     condition use no variable that the scan changes; `for` takes any other step"
                );
                return self.fail(head, format!("the steps of `{name}` cannot be regrouped"), hint);
            }
        }
        self.accesses.scans.push(coords[0].var);
        let at = self.location(head);
        self.push_block(Stmt::For(at, coords, body), head)
    }
}
