//! Names for printing. Those in the IR can repeat, and can be words that a spec would read in another way.

use std::collections::HashMap;

use crate::{DType, Dim, Grid, Op, ParamKind, Step, Stmt, VarId};

const RESERVED: &str = "acc as block by dot else false float for grid if in inf int let like mask max_of min_of nan pi \
    mut promote require scan scratch sum true tune var where";

pub struct Names {
    pub types: Vec<String>,
    pub packs: Vec<String>,
    pub tensors: Vec<String>,
    vars: HashMap<VarId, String>,
    /// The name of each tuple parameter, by its first part.
    tuples: HashMap<VarId, String>,
    /// The host's names.
    taken: Taken,
}

/// How often each name has been asked for.
#[derive(Clone)]
struct Taken(HashMap<String, usize>);

impl Taken {
    fn fresh(&mut self, name: &str) -> String {
        match *self.0.entry(name.to_owned()).and_modify(|count| *count += 1).or_insert(1) {
            1 => name.to_owned(),
            count => self.fresh(&format!("{name}_{count}")),
        }
    }
}

impl Names {
    /// The host's names are unique in the op.
    pub fn new(op: &Op) -> Self {
        let reserved = RESERVED.split_whitespace().chain(DType::ALL.iter().map(|dtype| dtype.name()));
        let mut taken = Taken(reserved.map(|word| (word.to_owned(), 1)).collect());
        let types = op.types.iter().map(|ty| taken.fresh(&ty.name)).collect();
        let packs = op.packs.iter().map(|pack| taken.fresh(pack)).collect();
        let (mut tuples, mut host, mut tensors, mut grids) = (HashMap::new(), Vec::new(), Vec::new(), Vec::new());
        for param in &op.params {
            match &param.kind {
                ParamKind::Tensor(id) => {
                    tensors.push(id.0);
                    host.extend(op.tensors[id.0].dims.iter().filter_map(Dim::var));
                }
                ParamKind::Scalar(id) | ParamKind::Axes(id, _) => host.push(*id),
                ParamKind::Tuple(ids) => {
                    tuples.insert(ids[0], taken.fresh(&param.name));
                    host.extend(ids);
                }
            }
        }
        op.steps.iter().for_each(|step| {
            step.walk(&mut |step| match step {
                Step::Let(_, id, _) => host.push(*id),
                Step::Allocate(id) => tensors.push(id.0),
                Step::Launch(id) => grids.push(&op.grids[id.0]),
                _ => {}
            });
        });
        host.extend(grids.iter().flat_map(|grid| &grid.tunes).map(|tune| tune.var));

        let mut names = vec![String::new(); op.tensors.len()];
        tensors.into_iter().for_each(|id| names[id] = taken.fresh(&op.tensors[id].name));
        let mut vars = HashMap::new();
        host.into_iter().for_each(|id| _ = vars.entry(id).or_insert_with(|| taken.fresh(&op.vars[id.0].name)));
        Self { types, packs, tensors: names, vars, tuples, taken }
    }

    /// Names a grid's variables. Another grid of its form can have the same ones under other names.
    pub fn enter(&mut self, op: &Op, grid: &Grid) {
        let mut taken = self.taken.clone();
        self.vars.extend(locals(grid).into_iter().map(|id| (id, taken.fresh(&op.vars[id.0].name))));
    }

    pub fn var(&self, id: VarId) -> &str {
        &self.vars[&id]
    }

    pub fn tuple(&self, first_part: VarId) -> &str {
        &self.tuples[&first_part]
    }
}

fn locals(grid: &Grid) -> Vec<VarId> {
    let declared =
        |stmt: &Stmt| stmt.declared().into_iter().chain(stmt.coords().iter().map(|c| c.var)).collect::<Vec<_>>();
    grid.coords().map(|coord| coord.var).chain(grid.statements().into_iter().flat_map(declared)).collect()
}
