//! Emits the CUDA source of a grid: its body for one point, line for line as the spec has it.
//!
//! The functions that it calls are those of the device library's `spec.cuh`, which every schedule is generic over.

mod bounds;
mod expr;
mod logistic;
mod names;
mod sweep;

use gk_ir::{Coord, Grid, GridId, Location, Op, Reduction, Stmt, Term, Type, VarId};

use bounds::Bounds;
use logistic::Lets;
use names::Names;

/// The CUDA source of one of an op's grids.
pub fn emit(op: &Op, grid: GridId) -> String {
    let (names, bounds, lets, text) = Default::default();
    let mut emitter = Emitter { op, grid: &op.grids[grid.0], names, bounds, lets, text, depth: 0, scopes: 0 };
    emitter.grid();
    emitter.text
}

struct Emitter<'a> {
    op: &'a Op,
    grid: &'a Grid,
    names: Names,
    bounds: Bounds,
    lets: Lets,
    text: String,
    depth: usize,
    /// How many loops, reductions and nested grids have been written.
    scopes: usize,
}

impl Emitter<'_> {
    fn grid(&mut self) {
        let (op, grid) = (self.op, self.grid);
        self.line(&format!("// {}, {}", op.name, self.cite(grid.at)));
        self.line("struct Grid {");
        self.depth += 1;
        self.line("using Index = gk::Index;");
        for (i, param) in op.types.iter().enumerate() {
            let name = self.names.declare_type(&param.name);
            self.line(&format!("using {name} = gk::Type<{i}>;"));
        }
        if let Some(sweep) = &grid.sweep {
            self.declare_totals(sweep);
        }
        if let Some(scan) = &grid.regrouped {
            self.declare_carried(scan);
        }
        // The library initialises the members in order: integers and conditions, then floats.
        let (floats, integers): (Vec<_>, Vec<_>) = grid.captures.iter().partition(|v| op.vars[v.0].ty == Type::FLOAT);
        let captures: Vec<VarId> = integers.into_iter().chain(floats).collect();
        for alike in captures.chunk_by(|a, b| op.vars[a.0].ty == op.vars[b.0].ty) {
            let names: Vec<_> = alike.iter().map(|&var| self.declare(var)).collect();
            self.line(&format!("{} {};", self.type_of(&op.vars[alike[0].0].ty), names.join(", ")));
        }
        for (i, view) in grid.views.iter().enumerate() {
            let prefix = if view.mirror.is_some() { "flipped_" } else { "" };
            let name = self.names.declare_view(&format!("{prefix}{}", op.tensors[view.tensor.0].name));
            self.line(&format!("gk::Tensor<{i}> {name};"));
        }
        self.text.push('\n');
        let (mut types, mut parameters) = (String::new(), String::new());
        for coord in grid.coords() {
            let name = self.declare(coord.var);
            let ty = if coord.extent.is_some() { "Index".into() } else { format!("GkPack_{name}") };
            if coord.extent.is_none() {
                types.push_str(&format!(", class {ty}"));
            }
            parameters.push_str(&format!(", {ty} {name}"));
        }
        self.line(&format!("template <class At{types}>"));
        self.line(&format!("GK_FN void run(At& at{parameters}) const {{"));
        self.block(&grid.body, |_| ());
        self.line("}");
        self.depth -= 1;
        self.line("};");
    }

    /// Writes statements one level deeper, and after them whatever `end` writes.
    fn block(&mut self, body: &[Stmt], end: impl FnOnce(&mut Self)) {
        let outer = self.names.mark();
        self.depth += 1;
        body.iter().for_each(|stmt| self.statement(stmt));
        end(self);
        self.depth -= 1;
        self.names.leave(outer);
    }

    fn return_term(&mut self, term: &Term) {
        match term {
            Term::Sum(term) | Term::Max(term) | Term::Min(term) => self.line(&format!("return {};", self.term(term))),
            Term::Dot(left, right) => {
                self.line(&format!("return gk::factors({},", self.factor(left)));
                self.line(&format!("                   {});", self.factor(right)));
            }
        }
    }

    fn statement(&mut self, stmt: &Stmt) {
        match stmt {
            Stmt::Let(_, var, value) => {
                let declared = &self.op.vars[var.0];
                if !declared.mutable {
                    self.bounds.declare(*var, value);
                    self.lets.declare(self.op, *var, value);
                }
                let value = self.expr(value);
                // Not `const`: NVRTC tries to evaluate such an integer at each use, which takes exponential time.
                let (ty, name) = (self.type_of(&declared.ty), self.declare(*var));
                self.line(&format!("{ty} {name} = {value};"));
            }
            Stmt::Assign(_, var, value) => self.line(&format!("{} = {};", self.names.var(*var), self.expr(value))),
            Stmt::Store(at, id, value) => {
                let call = format!("gk::store<{}>(at, {}, {})", id.0, self.expr(value), self.place(*id));
                self.line(&format!("{call};  // {}", self.cite(*at)));
            }
            Stmt::If(_, condition, then, otherwise) if otherwise.is_empty() => {
                self.line(&format!("if (gk::mask(at, {})) {{", self.expr(condition)));
                self.block(then, |_| ());
                self.line("}");
            }
            Stmt::If(_, condition, then, otherwise) => {
                self.line(&format!("if ({}) {{", self.expr(condition)));
                self.block(then, |_| ());
                self.line("} else {");
                self.block(otherwise, |_| ());
                self.line("}");
            }
            Stmt::For(at, coords, body) | Stmt::Grid(at, coords, body) => {
                match (self.grid.sweep_at(stmt), self.grid.regrouped_at(stmt)) {
                    (Some(sweep), _) => self.sweep(sweep, *at, coords, body),
                    (_, Some(scan)) => self.scan(scan, *at, coords, body),
                    _ => self.scope(&format!("gk::each<{}>", self.scopes + 1), *at, coords, body, |_| ()),
                }
            }
            Stmt::Reduce(at, var, Reduction { coords, body, term }) => {
                let function = match term {
                    Term::Sum(_) => "sum",
                    Term::Max(_) => "max_of",
                    Term::Min(_) => "min_of",
                    Term::Dot(..) => "dot",
                };
                let (ty, name) = (self.type_of(&self.op.vars[var.0].ty), self.declare(*var));
                let call = format!("auto {name} = gk::{function}<{}, {ty}>", self.scopes + 1);
                self.scope(&call, *at, coords, body, |emitter| emitter.return_term(term));
            }
        }
    }

    fn scope(&mut self, call: &str, at: Location, coords: &[Coord], body: &[Stmt], end: impl FnOnce(&mut Self)) {
        self.scopes += 1;
        let extent = |coord: &Coord| coord.extent.as_ref().map_or("gk::whole".into(), |extent| self.expr(extent));
        let extents: Vec<_> = coords.iter().map(extent).collect();
        let outer = self.names.mark();
        let parameters: Vec<_> = coords
            .iter()
            .map(|coord| format!("{} {}", self.type_of(&self.op.vars[coord.var.0].ty), self.declare(coord.var)))
            .collect();
        let (extents, parameters) = (extents.join(", "), parameters.join(", "));
        self.line(&format!("// {}", self.cite(at)));
        self.line(&format!("{call}(at, {{{extents}}}, [&]({parameters}) GK_INLINED {{"));
        self.block(body, end);
        self.line("});");
        self.names.leave(outer);
    }

    fn declare(&mut self, var: VarId) -> String {
        self.names.declare_var(var, &self.op.vars[var.0].name)
    }

    /// A location, escaped so that no file name can end its comment.
    fn cite(&self, at: Location) -> String {
        self.op.cite(at).escape_default().to_string()
    }

    fn line(&mut self, line: &str) {
        self.text.extend(["  ".repeat(self.depth).as_str(), line, "\n"]);
    }
}
