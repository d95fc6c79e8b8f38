//! Computes a value in a grid of its own, into scratch memory, once for each point of the coordinates that it uses.

use gk_ir::{Coord, DType, Dim, Elem, Expr, ExprKind, Location, Role, Step, Stmt, Tensor, TensorId, Type, VarId, View};

use super::Rewrite;
use super::draft::{Draft, Place, Rewriter};
use super::polynomial::Polynomial;
use super::slice::Site;

/// The most scratch tensors in a form, and the most dimensions of one.
const MOST_SCRATCHES: usize = 24;
const MOST_DIMENSIONS: usize = 16;

/// What a scratch tensor holds, in a form that is equal for two copies of one expression.
#[derive(PartialEq)]
pub struct Computation {
    value: Stmt,
    elem: Elem,
}

/// One dimension of a scratch tensor.
pub struct Dimension {
    /// The coordinate that runs along it in the grid that fills it, and whether that is blocked.
    pub coord: (Coord, bool),
    /// Where the value is found along it.
    pub subscript: Expr,
    /// The site's coordinates that it stands for.
    pub replaced: Vec<VarId>,
}

/// The element type that holds every value of a type.
pub fn holder(ty: &Type) -> Elem {
    match ty {
        Type::Value(Elem::Fixed(dtype)) => Elem::Fixed(dtype.acc()),
        Type::Value(elem @ Elem::Acc(_)) => elem.clone(),
        Type::Value(elem) => Elem::Acc(elem.clone().into()),
        Type::Index | Type::Pack(_) => Elem::Fixed(DType::I64),
    }
}

impl Rewriter<'_> {
    /// A load of type `ty` that gives `value` at a site, or `None` if only that site can compute it. `elem` must hold
    /// the value exactly. A `dot` that will read it along some coordinates names them in `summed`.
    pub fn materialize(
        &mut self,
        site: &Site,
        value: &Expr,
        elem: &Elem,
        ty: &Type,
        summed: &[VarId],
        name: &str,
    ) -> Option<Expr> {
        let (mut dimensions, mut body, value) = self.apart(site, value, &[])?;
        let whole = [&body[..], &[Stmt::If(site.at, value.clone(), Vec::new(), Vec::new())]].concat();
        let like = self.order(&mut dimensions, &whole, summed);

        let coords: Vec<_> = dimensions.iter().map(|dimension| dimension.coord.0.clone()).collect();
        let computation = Computation { value: self.canonical(&coords, &body, &value), elem: elem.clone() };
        let held = if *ty == Type::Index { Type::Value(elem.clone()) } else { ty.clone() };
        let tensor = match self.computed.iter().find(|(known, _)| *known == computation) {
            Some((_, tensor)) => *tensor,
            None => {
                let tensor = self.allocate(name, elem, &coords, like);
                let subscripts = coords.iter().map(|coord| self.var(coord.var)).collect();
                let access = self.access(site.at, Place { view: View { tensor, mirror: None }, subscripts });
                body.push(Stmt::Store(
                    site.at,
                    access,
                    if *ty == Type::Index { value.cast(held.clone()) } else { value },
                ));
                self.split(Draft::new(site.at, dimensions.iter().map(|dim| dim.coord.clone()).collect(), body));
                self.computed.push((computation, tensor));
                tensor
            }
        };
        let subscripts = dimensions.into_iter().map(|dimension| dimension.subscript).collect();
        let access = self.access(site.at, Place { view: View { tensor, mirror: None }, subscripts });
        let load = Expr { kind: ExprKind::Load(access, Some(Expr::int(0, held.clone()).into())), ty: held };
        Some(if *ty == Type::Index { load.cast(Type::Index) } else { load })
    }

    /// A value as the statements of a grid over dimensions of its own. No window takes in the coordinates that are `kept`.
    pub fn apart(&mut self, site: &Site, value: &Expr, kept: &[VarId]) -> Option<(Vec<Dimension>, Vec<Stmt>, Expr)> {
        let (mut body, live) = self.slice(&site.before, value);
        let coords = site.coords.iter().map(|(coord, _)| coord.var).collect();
        if self.scratches >= MOST_SCRATCHES
            || !live.is_disjoint(&site.carried)
            || !self.has_bounded_loops(&body, &coords)
        {
            return None;
        }
        // The value rides along as a statement, so that it is rewritten with the others.
        body.push(Stmt::If(site.at, value.clone(), Vec::new(), Vec::new()));
        self.speculate(&mut body);
        let dimensions = self.dimensions(site, &mut body, kept)?;
        let value = body.pop()?.exprs().pop()?.clone();
        Some((dimensions, body, value))
    }

    /// Scratch memory that carries a variable from one grid over some coordinates to a later one: its store, and its load.
    pub fn spill(&mut self, at: Location, value: VarId, coords: &[(Coord, bool)]) -> (Stmt, Expr) {
        let gk_ir::Var { name, ty, .. } = self.op.vars[value.0].clone();
        let coords: Vec<_> = coords.iter().map(|(coord, _)| coord.clone()).collect();
        let view = View { tensor: self.allocate(&format!("{name}s"), &holder(&ty), &coords, None), mirror: None };
        let access =
            self.access(at, Place { view, subscripts: coords.iter().map(|coord| self.var(coord.var)).collect() });
        let held = if ty == Type::Index { Type::I64 } else { ty.clone() };
        let convert = |expr: Expr, to: &Type| if expr.ty == *to { expr } else { expr.cast(to.clone()) };
        let load = Expr { kind: ExprKind::Load(access, None), ty: held.clone() };
        (Stmt::Store(at, access, convert(self.var(value), &held)), convert(load, &ty))
    }

    /// Whether so many more tensors can be spilled over some coordinates.
    pub fn can_spill(&self, count: usize, coords: &[(Coord, bool)]) -> bool {
        let packs = coords.iter().filter(|(coord, _)| coord.extent.is_none()).count();
        self.scratches + count <= MOST_SCRATCHES && packs <= 1
    }

    /// One dimension for each window and each other coordinate that some statements use, in the site's order.
    fn dimensions(&mut self, site: &Site, body: &mut Vec<Stmt>, kept: &[VarId]) -> Option<Vec<Dimension>> {
        let mut windows = self.take_windows(site, body, kept);
        let (used, mut dimensions) = (self.variables_in(body), Vec::new());
        for (coord, blocked) in &site.coords {
            for window in windows.extract_if(.., |window| window.replaced.contains(&coord.var)) {
                let coord = (Coord { var: window.coord, extent: Some(window.extent) }, true);
                dimensions.push(Dimension { coord, subscript: window.subscript, replaced: window.replaced });
            }
            if used.contains(&coord.var) {
                // An extent that differs from point to point gives way to its greatest value.
                let extent = match &coord.extent {
                    Some(extent) if !self.is_uniform(extent) => {
                        Some(self.range(site, &Polynomial::of(extent))?.1.expr())
                    }
                    fixed => fixed.clone(),
                };
                let (subscript, replaced) = (self.var(coord.var), vec![coord.var]);
                dimensions.push(Dimension { coord: (Coord { var: coord.var, extent }, *blocked), subscript, replaced });
            }
        }
        let packs = dimensions.iter().filter(|dimension| dimension.coord.0.extent.is_none()).count();
        (packs <= 1 && dimensions.len() <= MOST_DIMENSIONS).then_some(dimensions)
    }

    /// Sorts a factor's dimensions for its `dot`, and gives the input that it should lie like, if any.
    fn order(&mut self, dimensions: &mut [Dimension], body: &[Stmt], summed: &[VarId]) -> Option<TensorId> {
        let has_window = dimensions.iter().any(|dimension| dimension.replaced.len() > 1);
        let is_summed = |dimension: &Dimension| dimension.replaced.iter().all(|id| summed.contains(id));
        let source = self.source(dimensions, body).filter(|_| !summed.is_empty() && (self.recipe.like || !has_window));
        let Some((tensor, order)) = source else {
            dimensions.sort_by_key(is_summed);
            return None;
        };
        self.rewrites.extend(has_window.then_some(Rewrite::Like));
        dimensions.sort_by_key(|dimension| order.iter().position(|id| *id == dimension.coord.0.var));
        Some(tensor)
    }

    /// A required input that is loaded with one of the dimensions in each subscript, and the order that it has them in.
    fn source(&self, dimensions: &[Dimension], body: &[Stmt]) -> Option<(TensorId, Vec<VarId>)> {
        let mut all: Vec<_> = dimensions.iter().map(|dimension| dimension.coord.0.var).collect();
        all.sort();
        let mut found = None;
        self.walk_body(body, &mut |expr| {
            let ExprKind::Load(id, _) = expr.kind else { return };
            let Place { view, subscripts } = self.place(id);
            let only = |subscript| match self
                .variables(subscript)
                .into_iter()
                .filter(|id| all.contains(id))
                .collect::<Vec<_>>()[..]
            {
                [only] => Some(only),
                _ => None,
            };
            let Some(order) = subscripts.iter().map(only).collect::<Option<Vec<_>>>() else { return };
            let is_input = self.op.tensors[view.tensor.0].role == Role::Input { optional: false };
            if is_input && order.len() == all.len() && all.iter().all(|id| order.contains(id)) {
                found.get_or_insert((view.tensor, order));
            }
        });
        found
    }

    pub fn allocate(&mut self, name: &str, elem: &Elem, coords: &[Coord], like: Option<TensorId>) -> TensorId {
        let dim = |coord: &Coord| match (&coord.extent, &self.op.vars[coord.var.0].ty) {
            (_, Type::Pack(pack)) => Dim::Pack(*pack),
            (extent, _) => Dim::Size(extent.clone().unwrap_or(0.into())),
        };
        let (dims, role) = (coords.iter().map(dim).collect(), Role::Fresh { like, fill: None });
        self.op.tensors.push(Tensor { name: name.to_owned(), elem: elem.clone(), dims, role });
        let tensor = TensorId(self.op.tensors.len() - 1);
        self.steps.push(Step::Allocate(tensor));
        self.scratches += 1;
        tensor
    }
}
