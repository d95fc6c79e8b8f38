//! Emits a sweep. Its body gives one turn's terms, and the device library's `totals.cuh` adds them up.
//! A regrouped scan is the like for `scan.cuh`.

use gk_ir::{Coord, Location, Regrouped, Stmt, Sweep, Total};

use super::Emitter;

impl Emitter<'_> {
    pub(super) fn declare_totals(&mut self, sweep: &Sweep) {
        let how = |total: &Total| format!(", gk::How::{}", format!("{:?}", total.how).to_uppercase());
        let ty = self.type_of(&self.op.vars[sweep.totals[0].var.0].ty);
        self.line(&format!("using Totals = gk::Totals<{ty}{}>;", sweep.totals.iter().map(how).collect::<String>()));
    }

    pub(super) fn sweep(&mut self, sweep: &Sweep, at: Location, coords: &[Coord], body: &[Stmt]) {
        let call = format!("auto swept = gk::sweep<{}, Totals>", self.scopes + 1);
        self.scope(&call, at, coords, sweep.terms(body), |emitter| {
            emitter.return_terms(sweep, &coords[coords.len() - 1])
        });
        for (position, total) in sweep.totals.iter().enumerate() {
            self.line(&format!("{} = swept.at[{position}];", self.names.var(total.var)));
        }
    }

    pub(super) fn declare_carried(&mut self, Regrouped { carried, .. }: &Regrouped) {
        let steps = carried.iter().map(|(_, step)| format!(", gk::Step::{}", format!("{step:?}").to_uppercase()));
        let ty = self.type_of(&self.op.vars[carried[0].0.0].ty);
        self.line(&format!("using Totals = gk::Carried<{ty}{}>;", String::from_iter(steps)));
    }

    pub(super) fn scan(&mut self, scan: &Regrouped, at: Location, coords: &[Coord], body: &[Stmt]) {
        let variables: Vec<_> = scan.carried.iter().map(|(id, _)| format!("&{}", self.names.var(*id))).collect();
        let call = format!("gk::Scan<{}, Totals>{{{}}}", self.scopes + 1, variables.join(", "));
        self.scope(&call, at, coords, body, |_| ());
    }

    fn return_terms(&mut self, sweep: &Sweep, coord: &Coord) {
        let term = |total: &Total| match &total.factors[..] {
            [left, right] => format!("gk::factors({}, {})", self.term(left), self.term(right)),
            factors => self.term(&factors[0]),
        };
        let mut text = format!("Totals::terms({})", sweep.totals.iter().map(term).collect::<Vec<_>>().join(", "));
        text.extend(sweep.rate.as_ref().map(|rate| format!(".at_rate({})", self.expr(rate))));
        if let Some([first, end]) = &sweep.range {
            text += &format!(".within({}, {}, {})", self.names.var(coord.var), self.expr(first), self.expr(end));
        }
        self.line(&format!("return {text};"));
    }
}
