//! Prints an op as a spec that compiles to the same computation. Its `fn`s stay inlined, and its gradient is left out.

mod expr;
mod names;

use std::fmt;

use crate::{
    Axis, Binary, Coord, Dim, Expr, ExprKind, Grid, Op, Param, ParamKind, Piece, Reduction, Role, Step, Stmt, TensorId,
    Term, Tune, VarId,
};
use names::Names;

impl fmt::Display for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut printer = Printer {
            op: self,
            grid: None,
            names: Names::new(self),
            tunes: Vec::new(),
            coords: Vec::new(),
            text: String::new(),
            depth: 0,
        };
        printer.op();
        f.write_str(&printer.text)
    }
}

struct Printer<'a> {
    op: &'a Op,
    /// The grid being printed.
    grid: Option<&'a Grid>,
    names: Names,
    /// The `tune` declarations that are in scope.
    tunes: Vec<VarId>,
    /// The coordinates that are in scope, innermost last.
    coords: Vec<VarId>,
    text: String,
    depth: usize,
}

impl<'a> Printer<'a> {
    fn op(&mut self) {
        let op = self.op;
        let types = op.types.iter().zip(&self.names.types);
        let types = list(types.map(|(param, name)| format!("{name}: {}", format!("{:?}", param.class).to_lowercase())));
        let types = if types.is_empty() { types } else { format!("<{types}>") };
        // A derived op has no defaults, but a spec's optional parameters come last.
        let mut params = Vec::from_iter(&op.params);
        params.sort_by_key(|param| match param.kind {
            ParamKind::Tensor(id) => op.tensors[id.0].is_optional(),
            _ => param.default.is_some(),
        });
        let params = list(params.into_iter().map(|param| self.param(param)));
        let outputs = tuple(op.outputs.iter().map(|&id| self.fresh(id)));
        self.line(&format!("{}op {}{types}({params})", if op.private { "private " } else { "" }, op.name));
        if !op.outputs.is_empty() {
            self.line(&format!("    -> {outputs}"));
        }
        self.line("{");
        self.steps(&op.steps);
        self.line("}");
    }

    fn param(&self, param: &Param) -> String {
        let declared = match &param.kind {
            ParamKind::Tensor(id) => {
                let before = if self.op.updated.contains(id) { "mut " } else { "" };
                let after = if self.op.tensors[id.0].is_optional() { "?" } else { "" };
                format!("{before}{}{after}", self.tensor_type(*id))
            }
            ParamKind::Scalar(id) => format!("{}: {}", self.names.var(*id), self.ty(&self.op.vars[id.0].ty)),
            ParamKind::Axes(id, pack) => format!("{}: axes of {}", self.names.var(*id), self.names.packs[pack.0]),
            ParamKind::Tuple(ids) => {
                format!("{}: {}", self.names.tuple(ids[0]), tuple(ids.iter().map(|id| self.names.var(*id).to_owned())))
            }
        };
        let default = param.default.as_ref().map(|values| tuple(values.iter().map(|value| self.expr(value))));
        format!("{declared}{}", default.map_or(String::new(), |default| format!(" = {default}")))
    }

    /// `name: T[N, ..D]`
    fn tensor_type(&self, id: TensorId) -> String {
        let tensor = &self.op.tensors[id.0];
        let dims = tensor.dims.iter().map(|dim| match dim {
            Dim::Pack(pack) => format!("..{}", self.names.packs[pack.0]),
            Dim::Size(size) if id.0 == 0 && dim.var().is_some() && dim.var() == self.op.batch => self.expr(size) + "?",
            Dim::Size(size) => self.expr(size),
        });
        format!("{}: {}[{}]", self.names.tensors[id.0], self.elem(&tensor.elem), list(dims))
    }

    fn fresh(&self, id: TensorId) -> String {
        let mut text = self.tensor_type(id);
        if let Role::Fresh { like, fill } = &self.op.tensors[id.0].role {
            text.extend(like.map(|like| format!(" like {}", self.names.tensors[like.0])));
            text.extend(fill.as_ref().map(|fill| format!(" = {}", self.untyped(fill))));
        }
        text
    }

    fn steps(&mut self, steps: &'a [Step]) {
        let tunes = self.tunes.len();
        self.depth += 1;
        steps.iter().filter(|step| optional_size(step).is_none()).for_each(|step| self.step(step));
        self.depth -= 1;
        self.tunes.truncate(tunes);
    }

    fn step(&mut self, step: &'a Step) {
        match step {
            Step::Let(_, id, value) | Step::Check(_, id, value) => {
                self.line(&format!("let {} = {};", self.names.var(*id), self.expr(value)));
            }
            Step::Require(_, condition, message) => {
                let message: String = message.iter().map(|piece| self.piece(piece)).collect();
                self.line(&format!("require {}, \"{message}\";", self.expr(condition)));
            }
            Step::Allocate(id) if self.op.outputs.contains(id) => {}
            Step::Prove(_) => {}
            Step::Allocate(id) => self.line(&format!("scratch {};", self.fresh(*id))),
            Step::Launch(id) => self.launch(&self.op.grids[id.0]),
            Step::If(_, condition, then, otherwise) => {
                self.line(&format!("if {} {{", self.expr(condition)));
                self.steps(then);
                if !otherwise.is_empty() {
                    self.line("} else {");
                    self.steps(otherwise);
                }
                self.line("}");
            }
        }
    }

    fn piece(&self, piece: &Piece) -> String {
        const ESCAPES: [(&str, &str); 6] =
            [("\\", "\\\\"), ("\"", "\\\""), ("\n", "\\n"), ("\t", "\\t"), ("{", "{{"), ("}", "}}")];
        match piece {
            Piece::Text(text) => ESCAPES.iter().fold(text.clone(), |text, (plain, escape)| text.replace(plain, escape)),
            Piece::Value(value) => format!("{{{}}}", self.expr(value)),
        }
    }

    fn launch(&mut self, grid: &'a Grid) {
        for Tune { var, choices, condition } in &grid.tunes {
            if !self.tunes.contains(var) {
                let condition = condition.as_ref().map_or(String::new(), |test| format!(" where {}", self.expr(test)));
                self.line(&format!("tune {} in {choices:?}{condition};", self.names.var(*var)));
                self.tunes.push(*var);
            }
        }
        self.names.enter(self.op, grid);
        let axis = |Axis { coords, blocked, by }: &Axis| {
            let by = by.as_ref().map_or(String::new(), |size| format!(" by {}", self.expr(size)));
            format!("{}{}{by}", if *blocked { "block " } else { "" }, self.range(coords))
        };
        self.line(&format!("grid {} {{", list(grid.axes.iter().map(axis))));
        self.grid = Some(grid);
        self.coords = grid.coords().map(|coord| coord.var).collect();
        self.block(&grid.body);
        self.grid = None;
        self.line("}");
    }

    /// `(i, ..j) in (N, ..D)`
    fn range(&self, coords: &[Coord]) -> String {
        let name = |coord: &Coord| self.expr(&Expr::var(coord.var, self.op.vars[coord.var.0].ty.clone()));
        let extent = |coord: &Coord| match &coord.extent {
            Some(extent) => self.expr(extent),
            None => self.ty(&self.op.vars[coord.var.0].ty),
        };
        format!("{} in {}", tuple(coords.iter().map(name)), tuple(coords.iter().map(extent)))
    }

    fn block(&mut self, body: &[Stmt]) {
        self.depth += 1;
        for stmt in body {
            let outer = self.coords.len();
            self.coords.extend(stmt.coords().iter().map(|coord| coord.var));
            self.statement(stmt);
            self.coords.truncate(outer);
        }
        self.depth -= 1;
    }

    fn statement(&mut self, stmt: &Stmt) {
        let head = match stmt {
            Stmt::Let(_, id, value) if self.op.vars[id.0].mutable => {
                let ty = self.ty(&self.op.vars[id.0].ty);
                format!("var {}: {ty} = {};", self.names.var(*id), self.untyped(value))
            }
            Stmt::Let(_, id, value) => format!("let {} = {};", self.names.var(*id), self.expr(value)),
            Stmt::Assign(_, id, value) => format!("{} = {};", self.names.var(*id), self.untyped(value)),
            Stmt::Store(_, id, value) => {
                let adds = self.grid.is_some_and(|grid| grid.accumulated.contains(&grid.tensor(*id)));
                format!("{} {} {};", self.place(*id), if adds { "+=" } else { "=" }, self.untyped(value))
            }
            Stmt::If(_, condition, _, otherwise) => {
                format!("{} {} {{", if otherwise.is_empty() { "mask" } else { "if" }, self.expr(condition))
            }
            Stmt::For(_, coords, _) => {
                let is_scan = self.grid.is_some_and(|grid| coords.iter().any(|coord| grid.scans.contains(&coord.var)));
                format!("{} {} {{", if is_scan { "scan" } else { "for" }, self.range(coords))
            }
            Stmt::Grid(_, coords, _) => format!("grid block {} {{", self.range(coords)),
            Stmt::Reduce(_, id, reduction) => return self.reduction(*id, reduction),
        };
        self.line(&head);
        for (position, block) in stmt.blocks().into_iter().enumerate() {
            if position > 0 && !block.is_empty() {
                self.line("} else {");
            }
            self.block(block);
        }
        if !stmt.blocks().is_empty() {
            self.line("}");
        }
    }

    fn reduction(&mut self, result: VarId, Reduction { coords, body, term }: &Reduction) {
        let reducer = match term {
            Term::Sum(_) => "sum",
            Term::Max(_) => "max_of",
            Term::Min(_) => "min_of",
            Term::Dot(..) => "dot",
        };
        let head = format!("let {} = {reducer} {} {{", self.names.var(result), self.range(coords));
        let terms: Vec<_> = term.exprs().into_iter().map(|term| self.expr(term)).collect();
        let short = format!("{head} {} }};", terms.join(", "));
        if body.is_empty() && 4 * self.depth + short.len() <= 120 {
            return self.line(&short);
        }
        self.line(&head);
        self.block(body);
        terms.iter().for_each(|term| self.line(&format!("    {term},")));
        self.line("};");
    }

    fn line(&mut self, line: &str) {
        self.text.extend(["    ".repeat(self.depth).as_str(), line, "\n"]);
    }
}

/// The two sides of the check that a spec gets by naming an optional input's size: the input's own, and the one named.
fn optional_size(step: &Step) -> Option<(&Expr, &Expr)> {
    let Step::Require(_, Expr { kind: ExprKind::Binary(Binary::Or, absent, agrees), .. }, _) = step else {
        return None;
    };
    match (&absent.children().first()?.kind, &agrees.kind) {
        (ExprKind::Present(_), ExprKind::Binary(Binary::Eq, own, named)) => Some((own, named)),
        _ => None,
    }
}

fn list(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join(", ")
}

/// One item as it is, and several in parentheses.
fn tuple(items: impl ExactSizeIterator<Item = String>) -> String {
    if items.len() == 1 { list(items) } else { format!("({})", list(items)) }
}
