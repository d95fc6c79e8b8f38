//! Loop distribution: stores that need different `dot`s go to different grids, and a nested grid with a `dot` becomes a
//! grid of its own. Neither takes any scratch memory.

use std::collections::BTreeSet;

use gk_ir::{Binary, Coord, Expr, Stmt, TensorId, VarId};

use super::Rewrite;
use super::draft::{Draft, Rewriter, axis};
use super::slice::{Site, stores};

/// The most grids that one is cut into.
const MOST_PIECES: usize = 16;

/// Statements with stores that must stay in one grid.
#[derive(Default)]
struct Group {
    /// Their positions in the body.
    members: BTreeSet<usize>,
    dots: BTreeSet<VarId>,
    tensors: BTreeSet<TensorId>,
    /// Whether one of them has a `dot` inside it.
    is_nested: bool,
}

impl Rewriter<'_> {
    /// The grids to run in the place of a draft, or `None` to leave it whole.
    pub fn distribute(&mut self, draft: &Draft) -> Option<Vec<Draft>> {
        let effects: Vec<_> = (0..draft.body.len()).filter(|&position| stores(&draft.body[position])).collect();
        let changes_a_var = |&position: &usize| !Stmt::assigned_outside(&draft.body[position..=position]).is_empty();
        if effects.len() > MOST_PIECES || effects.iter().any(changes_a_var) {
            return None;
        }
        let mut groups: Vec<Group> = Vec::new();
        for position in effects {
            let mut group = self.group(draft, position);
            let joined: Vec<_> = groups.extract_if(.., |other| self.belong_together(draft, &group, other)).collect();
            for other in joined {
                group.members.extend(other.members);
                group.dots.extend(other.dots);
                group.tensors.extend(other.tensors);
                group.is_nested |= other.is_nested;
            }
            groups.push(group);
        }
        if groups.len() < 2 {
            return self.flatten(draft).map(|flat| vec![flat]);
        }
        let piece = |group: &Group| {
            let is_kept = |(position, stmt): &(usize, &Stmt)| !stores(stmt) || group.members.contains(position);
            let body = draft.body.iter().enumerate().filter(is_kept).map(|(_, stmt)| stmt.clone());
            Draft { body: body.collect(), ..draft.clone() }
        };
        Some(groups.iter().map(piece).collect())
    }

    fn group(&self, draft: &Draft, position: usize) -> Group {
        let (before, own) = (&draft.body[..position], &draft.body[position]);
        let needed = self.needed(before, &mut self.variables_in(std::slice::from_ref(own)), false);
        let mut group = Group { members: [position].into(), ..Group::default() };
        group.dots.extend(needed.iter().filter(|stmt| self.is_product(stmt)).filter_map(Stmt::declared));
        own.walk(&mut |inner| match inner {
            Stmt::Store(_, id, _) => group.tensors.extend([self.place(*id).view.tensor]),
            other => group.is_nested |= self.is_product(other),
        });
        group
    }

    fn belong_together(&mut self, draft: &Draft, a: &Group, b: &Group) -> bool {
        if !a.tensors.is_disjoint(&b.tensors) {
            return true;
        }
        if a.is_nested || b.is_nested {
            return false;
        }
        let mut pairs = a.dots.iter().flat_map(|&first| b.dots.iter().map(move |&second| (first, second)));
        a.dots.is_empty()
            || b.dots.is_empty()
            || !a.dots.is_disjoint(&b.dots)
            || pairs.any(|(first, second)| self.share_a_factor(draft, first, second))
    }

    /// Joins the coordinates of a nested grid to the draft's own, if that grid has all the stores and a `dot`. An extent
    /// that differs from point to point becomes its greatest value, and a mask.
    fn flatten(&mut self, draft: &Draft) -> Option<Draft> {
        let (last, before) = draft.body.split_last()?;
        let (coords, mut inner) = match last {
            Stmt::Grid(_, coords, body) => (coords, body.clone()),
            Stmt::If(at, condition, then, otherwise) if otherwise.is_empty() => match then.split_last()? {
                (Stmt::Grid(_, coords, body), first) if !first.iter().any(stores) => {
                    (coords, vec![Stmt::If(*at, condition.clone(), [first, body].concat(), Vec::new())])
                }
                _ => return None,
            },
            _ => return None,
        };
        let has_product = inner.iter().any(|stmt| stmt.contains(|stmt| self.is_product(stmt)));
        if before.iter().any(stores) || !has_product {
            return None;
        }
        let site = Site { at: draft.at, coords: draft.coords(), before: before.into(), carried: BTreeSet::new() };
        let mut coords = coords.clone();
        for Coord { var, extent } in &mut coords {
            let Some(own) = extent.take_if(|extent| !self.is_uniform(extent)) else { continue };
            // The extent may need what only the mask round the nested grid declares or proves.
            *extent = Some(self.greatest(&site, &own).filter(|_| matches!(last, Stmt::Grid(..)))?);
            inner = vec![Stmt::If(last.location(), Expr::binary(Binary::In, self.var(*var), own), inner, Vec::new())];
        }
        self.rewrites.insert(Rewrite::Plain);
        let axes = draft.axes.iter().cloned().chain([axis(coords, true)]).collect();
        Some(Draft { axes, body: [before, &inner].concat(), ..draft.clone() })
    }
}
