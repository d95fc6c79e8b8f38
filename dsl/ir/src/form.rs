//! Forms: other ways to compute what a grid does.

use serde::{Deserialize, Serialize};

use crate::{Elem, GridId, Op, Step};

/// Host steps that can run in place of one grid's launch, and leave the same values in its tensors.
///
/// They use only that grid's captures and tensors, and scratch tensors of their own, each of which one grid writes in
/// full. A `require` among them is a condition under which the form applies.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Form {
    /// The grid as the spec has it.
    pub of: GridId,
    /// Names the rewrites that led to it, as in `phases`. No other form of the grid has this name.
    pub name: String,
    /// `let`s, `require`s, allocations and launches.
    pub steps: Vec<Step>,
    /// If it multiplies bf16 parts of its factors, the types that must be f32 for that to be right.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub singles: Vec<Elem>,
}

impl Form {
    /// The name of the form that is the spec's own text, where the compiler has joined two of its grids into one.
    pub const APART: &str = "apart";
}

impl Op {
    /// The forms of a grid, other than the grid itself.
    pub fn forms_of(&self, grid: GridId) -> impl Iterator<Item = &Form> {
        self.forms.iter().filter(move |form| form.of == grid)
    }

    /// The op with a form in the place of its grid, as an op that has no forms.
    #[must_use]
    pub fn with_form(&self, form: &Form) -> Self {
        fn replace(steps: &[Step], form: &Form) -> Vec<Step> {
            let rewrite = |step: &Step| match step {
                Step::Launch(grid) if *grid == form.of => form.steps.clone(),
                Step::If(at, condition, then, otherwise) => {
                    vec![Step::If(*at, condition.clone(), replace(then, form), replace(otherwise, form))]
                }
                other => vec![other.clone()],
            };
            steps.iter().flat_map(rewrite).collect()
        }
        Self { steps: replace(&self.steps, form), forms: Vec::new(), ..self.clone() }
    }

    /// The grids that the spec has, without those of its forms.
    pub fn written_grids(&self) -> Vec<GridId> {
        let mut grids = Vec::new();
        for step in &self.steps {
            step.walk(&mut |step| grids.extend(if let Step::Launch(grid) = step { Some(*grid) } else { None }));
        }
        grids
    }
}
