//! Puts a binding into a grid.

use gk_ir::{Class, DType, Dim, Grid, Op, Type, VarId, View, ViewId};

use super::{Binding, GridError, Layout, packs};

/// A grid whose ranks, types and sizes are all known.
#[derive(Clone, Debug)]
pub struct Bound<'a> {
    /// The op.
    pub op: &'a Op,
    /// The op's grid, with each pack coordinate and pack subscript replaced by those of its dimensions. Its statements,
    /// views and accesses keep their positions.
    pub grid: Grid,
    /// How many variables there are: the op's, and after them those that stand for the dimensions of packs.
    pub var_count: usize,
    /// Each pack variable of the grid, with the variables that replace it, outermost first. A pack's dimensions are
    /// sorted into memory order, and neighbours that behave alike in every view are merged. Dimensions of size 1
    /// are dropped, so none may be left. A pack that a `for` runs over keeps its order.
    pub packs: Vec<(VarId, Vec<VarId>)>,
    /// By pack, how far each of those variables moves `position`; none if the grid does not ask for that.
    pub positions: Vec<Vec<i64>>,
    /// The value of each type parameter; for one of class `any`, [`DType::bits`] of it.
    pub types: Vec<DType>,
    /// By variable, the value of each integer or `bool` capture.
    pub integers: Vec<Option<i64>>,
    /// By view, the tensor, or `None` for an absent one.
    pub views: Vec<Option<BoundView>>,
    /// The binding that was put in.
    pub binding: Binding,
}

/// A tensor after mirroring, and after its pack's dimensions were sorted and merged.
#[derive(Clone, Debug)]
pub struct BoundView {
    /// The layout that the grid's subscripts index. An `any` tensor has [`DType::bits`] of its type.
    pub layout: Layout,
    /// Bytes from the tensor's element `[0, 0, ..]` to the view's.
    pub offset: i64,
}

impl<'a> Bound<'a> {
    /// Puts `binding` into the grid of `op` that it names.
    pub fn new(op: &'a Op, binding: &Binding) -> Result<Self, GridError> {
        let grid = op.grids.get(binding.grid.0);
        let mismatch =
            |what: &str| GridError::Mismatch { at: op.cite(grid.map_or(op.at, |grid| grid.at)), what: what.to_owned() };
        let grid = grid.ok_or_else(|| mismatch("op"))?;
        let captures: Vec<_> = grid.captures.iter().filter(|var| op.vars[var.0].ty != Type::FLOAT).collect();
        let given = [binding.types.len(), binding.packs.len(), binding.integers.len(), binding.layouts.len()];
        if given != [op.types.len(), op.packs.len(), captures.len(), grid.views.len()] {
            return Err(mismatch("number of types, packs, integers or tensors"));
        }

        let types = op.types.iter().zip(&binding.types);
        let types = types.map(|(param, &dtype)| if param.class == Class::Any { dtype.bits() } else { dtype }).collect();
        let mut integers = vec![None; op.vars.len()];
        for (var, &value) in captures.into_iter().zip(&binding.integers) {
            integers[var.0] = Some(if op.vars[var.0].ty == Type::BOOL { i64::from(value != 0) } else { value });
        }
        let mut bound = Self {
            op,
            grid: grid.clone(),
            var_count: op.vars.len(),
            packs: Vec::new(),
            positions: Vec::new(),
            types,
            integers,
            views: Vec::new(),
            binding: binding.clone(),
        };
        for (view, layout) in grid.views.iter().zip(&binding.layouts) {
            let unfit = || mismatch(&format!("tensor `{}`", op.tensors[view.tensor.0].name));
            let view = layout.as_ref().map(|layout| bound.bind_view(view, layout).ok_or_else(unfit)).transpose()?;
            bound.views.push(view);
        }
        packs::expand(&mut bound);
        bound.integers.resize(bound.var_count, None);
        Ok(bound)
    }

    /// The type that holds values of type `ty`: `i64` for an index integer.
    pub fn dtype(&self, ty: &Type) -> DType {
        match ty {
            Type::Value(elem) => elem.resolve(&self.types).acc(),
            Type::Index | Type::Pack(_) => DType::I64,
        }
    }

    /// A variable's name in the spec. The dimensions of a pack variable share its name.
    pub fn var_name(&self, var: VarId) -> &'a str {
        let declared = self.packs.iter().find(|(_, parts)| parts.contains(&var)).map_or(var, |(pack, _)| *pack);
        &self.op.vars[declared.0].name
    }

    /// The name of the tensor behind a view.
    pub fn view_name(&self, view: ViewId) -> &'a str {
        &self.op.tensors[self.grid.views[view.0].tensor.0].name
    }

    /// Mirrors a layout, if it is one that the view's tensor can have.
    fn bind_view(&self, view: &View, given: &Layout) -> Option<BoundView> {
        let tensor = &self.op.tensors[view.tensor.0];
        let (start, pack) = match packs::place(tensor) {
            Some((start, pack)) => (start, self.binding.packs[pack.0].as_slice()),
            None => (0, [].as_slice()),
        };
        let rank = tensor.dims.iter().filter(|dim| matches!(dim, Dim::Size(_))).count() + pack.len();
        let fits = given.dtype == tensor.elem.resolve(&self.binding.types)
            && (given.shape.len(), given.strides.len()) == (rank, rank)
            && given.shape[start..].starts_with(pack)
            && given.span().is_some();
        if !fits {
            return None;
        }

        let mut layout = Layout { dtype: tensor.elem.resolve(&self.types), ..given.clone() };
        let mut offset = 0;
        let axes = view.mirror.and_then(|axes| self.integers[axes.0]).filter(|_| !layout.is_empty()).unwrap_or(0);
        for dim in (0..pack.len().min(64)).filter(|&dim| axes >> dim & 1 == 1 && pack[dim] > 1) {
            let stride = &mut layout.strides[start + dim];
            offset += (pack[dim] - 1) * *stride * layout.dtype.size() as i64;
            *stride = -*stride;
        }
        layout.misalignment = (layout.misalignment % 16 + offset.rem_euclid(16) as u8) % 16;
        Some(BoundView { layout, offset })
    }
}
