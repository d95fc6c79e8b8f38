//! Cuts coordinates into tiles, as `gk::Tiling` does on the device.

use super::code::{Code, cpp};
use super::linear::{Linear, Slot};
use super::{Fragment, cdiv, product};

/// A coordinate in a tiling.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Axis {
    pub slot: Slot,
    /// How far the tiling counts; the most, if the extent is `given`.
    pub extent: i64,
    /// The true extent, if `extent` is padded.
    pub limit: Option<i64>,
    /// The slot that holds the extent, if that differs from point to point.
    pub given: Option<Slot>,
}

impl Axis {
    pub fn new(slot: Slot, extent: i64) -> Self {
        Self { slot, extent, limit: None, given: None }
    }

    pub fn real_extent(&self) -> i64 {
        self.limit.unwrap_or(self.extent)
    }

    pub fn padded_to(self, extent: i64) -> Self {
        if extent > self.extent { Self { extent, limit: Some(self.extent), ..self } } else { self }
    }

    fn extent_code(&self) -> Code {
        match self.given {
            Some(slot) => cpp!("Slot", slot),
            None if self.limit.is_some() => Code::known(self.extent),
            None => Code::size(format!("extent {}", self.slot), self.extent),
        }
    }

    /// As a `gk::Coord`.
    pub fn code(&self) -> Code {
        cpp!("Coord", self.slot, self.extent_code(); self.limit.map(Code::from))
    }
}

/// Coordinates, innermost first, that are counted as one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Run {
    pub tile: i64,
    pub axes: Vec<Axis>,
}

impl Run {
    pub fn single(axis: Axis, tile: i64) -> Self {
        Self { tile, axes: vec![axis] }
    }

    pub fn first(&self) -> Slot {
        self.axes[0].slot
    }

    pub fn has(&self, slot: Slot) -> bool {
        self.axes.iter().any(|axis| axis.slot == slot)
    }

    pub fn points(&self) -> i64 {
        product(self.axes.iter().map(|axis| axis.extent))
    }

    pub fn count(&self) -> i64 {
        cdiv(self.points(), self.tile)
    }

    fn is_fixed(&self) -> bool {
        self.axes.iter().all(|axis| axis.given.is_none())
    }

    /// Whether no tile has a tail.
    pub fn is_exact(&self) -> bool {
        self.tile == 1 || self.is_fixed() && self.points() % self.tile == 0
    }

    /// The number of tiles, as a size.
    pub fn count_code(&self) -> Code {
        match &self.axes[..] {
            [axis] if self.tile == 1 => axis.extent_code(),
            axes if self.is_fixed() => count_of(axes.iter(), self.count()),
            axes => cpp!("Tiles", self.tile; axes.iter().map(Axis::extent_code)),
        }
    }
}

/// A count that follows from the points of these axes.
pub fn count_of<'a>(axes: impl Iterator<Item = &'a Axis>, count: i64) -> Code {
    let (mut slots, extents): (Vec<_>, Vec<_>) = axes.map(|axis| (axis.slot, axis.real_extent())).unzip();
    slots.sort_unstable();
    Code::count(format!("points of {slots:?}"), count, product(extents))
}

/// Tiles and their elements are both numbered with the first run fastest.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tiling(pub Vec<Run>);

impl Tiling {
    /// Each coordinate on its own, a point to a tile.
    pub fn untiled(axes: impl IntoIterator<Item = Axis>) -> Self {
        Self(axes.into_iter().map(|axis| Run::single(axis, 1)).collect())
    }

    /// The points in a tile.
    pub fn size(&self) -> i64 {
        product(self.0.iter().map(|run| run.tile))
    }

    /// How many of a tile's points differ in some coordinates.
    pub fn points_along(&self, slots: &[Slot]) -> i64 {
        product(self.0.iter().filter(|run| slots.iter().any(|&slot| run.has(slot))).map(|run| run.tile))
    }

    /// The number of tiles.
    pub fn count(&self) -> i64 {
        product(self.0.iter().map(Run::count))
    }

    /// The runs along which a tile has more than one point.
    pub fn tiled(&self) -> impl Iterator<Item = &Run> {
        self.0.iter().filter(|run| run.tile > 1)
    }

    /// The tiling whose tile is the first `size` elements of this one's, if they form a box.
    pub fn prefix(&self, mut size: i64) -> Option<Self> {
        let cut = |run: &Run| {
            let tile = run.tile.min(size);
            let whole = size % tile == 0 && run.tile % tile == 0;
            size /= tile;
            whole.then(|| Run { tile, axes: run.axes.clone() })
        };
        let runs = self.0.iter().map(cut).collect::<Option<_>>()?;
        (size == 1).then_some(Self(runs))
    }

    /// Calls `set` with each coordinate's value at the start of a tile.
    pub fn locate(&self, mut tile: i64, mut set: impl FnMut(Slot, i64)) {
        for run in &self.0 {
            let mut flat = tile % run.count() * run.tile;
            tile /= run.count();
            for axis in &run.axes {
                set(axis.slot, flat % axis.extent);
                flat /= axis.extent;
            }
        }
    }

    /// What an element adds to an address, counting on through the tiles from the first. `None` if it is padding.
    pub fn offset(&self, address: &Linear, element: i64) -> Option<i64> {
        let (mut tile, mut element, mut offset) = (element / self.size(), element % self.size(), 0);
        for run in &self.0 {
            let mut flat = tile % run.count() * run.tile + element % run.tile;
            (tile, element) = (tile / run.count(), element / run.tile);
            for axis in &run.axes {
                offset +=
                    Some(flat % axis.extent).filter(|&at| at < axis.real_extent())? * address.coefficient(axis.slot);
                flat /= axis.extent;
            }
            if flat > 0 {
                return None;
            }
        }
        Some(offset)
    }

    /// As [`Self::code`], for slots that mean something else in other tilings.
    pub fn named(&self, name: &str) -> Code {
        let mut code = self.code();
        for fragment in &mut code.0 {
            if let Fragment::Size(size) = fragment {
                size.name = format!("{name} {}", size.name);
            }
        }
        code
    }

    /// As a `gk::Tiling`.
    pub fn code(&self) -> Code {
        let run = |run: &Run| cpp!("Run", run.tile, run.count_code(); run.axes.iter().map(Axis::code));
        cpp!("Tiling"; self.0.iter().map(run))
    }
}
