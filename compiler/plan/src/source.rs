//! Puts a kernel's source together: the launch's constants, the library, the grid's CUDA and the plan's constants.

use gk_ir::{Coord, DType, ExprKind, Type, Unary};

use super::code::{Code, cpp};
use super::kernel::literal;
use super::linear::Slot;
use super::problem::Problem;
use super::{Kernel, TensorMap};
use crate::grid::Condition;

/// Slots that a schedule can use for coordinates of its own, after the problem's.
pub const SPARE_SLOTS: usize = 8;

/// A kernel but for what follows from its problem.
#[derive(Default)]
pub struct Draft {
    /// What it does, as the end of its name.
    pub purpose: &'static str,
    /// The library's header, without folder or extension.
    pub header: &'static str,
    /// More lines for the top of the source.
    pub defines: String,
    /// The scopes whose loops are unrolled.
    pub unrolled: Vec<usize>,
    /// Slots beyond the spare ones.
    pub more_slots: usize,
    /// The body of `struct Plan`.
    pub plan: Code,
    /// The function to call with the kernel's parameter.
    pub entry: Code,
    pub blocks: i64,
    pub threads: i64,
    /// How many blocks a multiprocessor should hold, which bounds their registers.
    pub resident: i64,
    pub shared_bytes: i64,
    pub maps: Vec<TensorMap>,
}

impl Problem<'_> {
    pub fn spare_slot(&self, which: usize) -> Slot {
        self.slots.len() + which
    }

    pub fn kernel(&self, draft: Draft) -> Kernel {
        let (bound, op) = (self.bound, self.bound.op);
        let name = format!("gk_{}_{}", op.name, draft.purpose);
        let floats = bound.grid.captures.iter().filter(|var| op.vars[var.0].ty == Type::FLOAT).count();
        let mut code = Code::from(draft.defines.clone());
        // A repack never runs the body, so it need not be compiled again when only the body's sizes change.
        let runs_body = draft.header != "repack";
        if runs_body && self.rounds_activations() {
            code.push("#define GK_16_BIT_RESULTS\n");
        }
        code.push(format!("#define GK_INDEX {}\n", if self.narrow { "int" } else { "long long" }));
        let slots = self.spare_slot(SPARE_SLOTS) + draft.more_slots;
        for (name, value) in
            [("SLOTS", slots), ("MAPS", draft.maps.len()), ("VIEWS", bound.views.len()), ("FLOATS", floats)]
        {
            code.push(format!("#define GK_{name} {value}\n"));
        }
        code.push("#include \"gk/constants.cuh\"\n\n");
        if runs_body {
            code.push("namespace gk {\nstruct Launch {\n").push(self.launch(&draft.unrolled, floats)).push("};\n}\n");
        }
        code.push(format!("#include \"gk/{}.cuh\"\n\n{}\n", draft.header, if runs_body { self.cuda } else { "" }));
        code.push("namespace gk {\nstruct Plan {\n").push(draft.plan).push("};\n\n");
        code.push(format!(
            "extern \"C\" __global__ void __launch_bounds__({}, {}) {name}(const __grid_constant__ gk::Args args) {{\n  ",
            draft.threads, draft.resident
        ));
        code.push(draft.entry).push("(args);\n}\n}\n");
        Kernel {
            name,
            source: code.0,
            blocks: u32::try_from(draft.blocks).unwrap_or(u32::MAX),
            threads: draft.threads as u32,
            cluster: 1,
            shared_bytes: draft.shared_bytes as u32,
            maps: draft.maps,
            wiring: None,
        }
    }

    /// Whether the grid has an exponential or an `erf`, and stores nothing but 16-bit floats.
    fn rounds_activations(&self) -> bool {
        let mut has_any = false;
        for expr in self.bound.grid.exprs() {
            expr.walk(&mut |inner| has_any |= matches!(inner.kind, ExprKind::Unary(Unary::Exp | Unary::Erf, _)));
        }
        let stores = self.live_sites().filter(|(_, site)| site.is_store);
        let mut stored = stores.flat_map(|(_, site)| &self.bound.views[site.view.0]);
        has_any && stored.all(|view| matches!(view.layout.dtype, DType::F16 | DType::BF16))
    }

    /// The body of `struct Launch`.
    fn launch(&self, unrolled: &[usize], floats: usize) -> Code {
        let bound = self.bound;
        let integer = |var: &gk_ir::VarId| Some(Code::size(format!("capture {}", var.0), bound.integers[var.0]?));
        let view = |(i, view): (usize, &Option<crate::grid::BoundView>)| match view {
            None => cpp!("Absent", bound.op.tensors[bound.grid.views[i].tensor.0].elem.resolve(&bound.types)),
            Some(view) => {
                let list = |what: &str, sizes: &[i64]| cpp!("List"; sizes.iter().enumerate().map(|(d, &n)| Code::size(format!("view {i} {what} {d}"), n)));
                cpp!("View", view.layout.dtype, list("size", &view.layout.shape), list("stride", &view.layout.strides))
            }
        };
        let steps = |(pack, steps): (usize, &Vec<i64>)| cpp!("List"; steps.iter().enumerate().map(|(d, &step)| Code::size(format!("pack {pack} step {d}"), step)));
        // The spec's own grid, since `bound` has replaced its packs.
        let grid = &bound.op.grids[bound.binding.grid.0];
        let inner = grid.statements().into_iter().filter(|stmt| stmt.is_scope()).map(|stmt| stmt.coords().to_vec());
        let scopes = [grid.coords().cloned().collect()].into_iter().chain(inner).enumerate();
        let scopes = scopes.map(|(scope, coords)| self.scope(&coords, unrolled.contains(&scope)));
        let mut code = Code::default();
        code.using("Types", cpp!("List"; bound.types.iter().map(|&dtype| dtype.into())))
            .using("Integers", cpp!("List"; bound.grid.captures.iter().filter_map(integer)))
            .using("Floats", cpp!("List"; (0..floats as i64).map(Code::known)))
            .using("Views", cpp!("List"; bound.views.iter().enumerate().map(view)))
            .using("Positions", cpp!("List"; bound.positions.iter().enumerate().map(steps)))
            .using("Scopes", cpp!("List"; scopes));
        // An array cannot be empty.
        let checks: String = (0..self.sites.len()).map(|site| format!("{}, ", literal(self.checks(site)))).collect();
        code.push(format!("  static constexpr i64 CHECKS[] = {{{checks}0}};\n"));
        code
    }

    /// A bit for each dimension that an access can leave.
    fn checks(&self, site: usize) -> i64 {
        let (map, view) = (&self.analysis.accesses[site], &self.bound.views[self.sites[site].view.0]);
        let Some(view) = view.as_ref().filter(|_| map.condition != Condition::Never) else { return -1 };
        let leaves = |(d, index): (usize, &crate::grid::IndexMap)| {
            i64::from(index.range.is_none_or(|(low, high)| low < 0 || high >= view.layout.shape[d])) << (d % 64)
        };
        map.indices.iter().enumerate().map(leaves).fold(0, |all, bit| all | bit)
    }

    /// As a `gk::Scope`, with its coordinates grouped as the spec wrote them.
    fn scope(&self, coords: &[Coord], unrolled: bool) -> Code {
        let coord = |slot: Slot| match unrolled {
            true => cpp!("Coord", slot, Code::known(self.extent(slot))),
            false => self.axis(slot).code(),
        };
        let item = |item: &Coord| match self.bound.packs.iter().find(|pack| pack.0 == item.var) {
            Some((_, vars)) => cpp!("Pack"; self.slots_of(vars).into_iter().map(coord)),
            None => coord(self.slots_of(&[item.var])[0]),
        };
        cpp!("Scope", unrolled; coords.iter().map(item))
    }

    /// The `gk::Probe` that finds every shift, and the extents of the given scopes.
    pub fn probe(&self, scopes: &[usize]) -> Code {
        let given = scopes.iter().flat_map(|&scope| {
            self.scopes[scope].slots.iter().filter_map(move |&slot| {
                Some(cpp!("Given", self.axis(slot).given?, scope; self.slots[slot].sources.iter().map(|&site| site.into())))
            })
        });
        let shifts = self.shifts.iter().map(|shift| {
            let name = format!("shift {}", shift.slot);
            let plain = cpp!("Shift", shift.slot, shift.site, shift.dimension, shift.affine.code(&name));
            if shift.sources.is_empty() {
                return plain;
            }
            let (least, most) = self.slots[shift.slot].range;
            let (least, most) = (Code::size(format!("{name} least"), least), Code::size(format!("{name} most"), most));
            cpp!("LoadedShift", plain, least, most; shift.sources.iter().map(|&site| site.into()))
        });
        cpp!("Probe", cpp!("List"; given); shifts)
    }
}
