//! Random expressions, and the tensors that they load from.
//!
//! Values are small whole numbers, and only shallow expressions multiply. So every sum is exact in `f32`, in any order.

use fastrand::Rng;

/// A coordinate that is in scope.
#[derive(Clone)]
pub struct Coord {
    pub name: String,
    /// Its greatest extent.
    pub size: i64,
    /// Its extent, as the spec has it.
    pub extent: String,
}

/// A subscript, with bounds on its value that start at zero.
struct Index {
    text: String,
    most: i64,
}

/// What the op must take for the expressions so far.
#[derive(Default)]
pub struct Generator {
    pub rng: Rng,
    pub dtype: &'static str,
    /// Each tensor parameter's declaration, and the words for its argument.
    pub tensors: Vec<(String, String)>,
    /// The same for `int` parameters.
    pub integers: Vec<(String, String)>,
    /// The same for the one optional tensor, which has no words if it is absent.
    pub optional: Option<(String, String)>,
    pub names: usize,
    /// Whether loads keep to the forms that the fast loaders take: affine, mostly dense, and zero outside.
    pub plain: bool,
}

/// `name in extent`, or the same with tuples.
pub fn ranges(coords: &[Coord]) -> String {
    let list = |part: fn(&Coord) -> &str| coords.iter().map(part).collect::<Vec<_>>().join(", ");
    let (names, extents) = (list(|coord| &coord.name), list(|coord| &coord.extent));
    if coords.len() == 1 { format!("{names} in {extents}") } else { format!("({names}) in ({extents})") }
}

impl Generator {
    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        self.rng.choice(choices).unwrap().clone()
    }

    pub fn one_in(&mut self, count: usize) -> bool {
        self.rng.usize(..count) == 0
    }

    pub fn name(&mut self, prefix: &str) -> String {
        self.names += 1;
        format!("{prefix}{}", self.names)
    }

    /// A literal, or a parameter with this value.
    fn integer(&mut self, value: i64) -> String {
        if self.one_in(3) {
            return value.to_string();
        }
        let name = self.name("n");
        self.integers.push((format!("{name}: int"), format!("{name}={value}")));
        name
    }

    pub fn coord(&mut self, sizes: &[i64]) -> Coord {
        let size = self.pick(sizes);
        Coord { name: self.name("i"), size, extent: self.integer(size) }
    }

    /// The words for a tensor argument of some layout.
    fn argument(&mut self, dtype: &str, shape: &[i64]) -> String {
        let layouts = [":last", "", "", "", ":permuted", ":padded", ":offset", ":stepped", ":backwards", ":broadcast"];
        let shape: Vec<_> = shape.iter().map(i64::to_string).collect();
        let layouts = &layouts[usize::from(shape.len() < 2)..if self.plain { 6 } else { layouts.len() }];
        format!("{dtype} {}{}:ties", shape.join("x"), self.pick(layouts))
    }

    /// Declares an input of type `T`, and gives its name and those of its sizes.
    pub fn tensor(&mut self, shape: &[i64]) -> (String, Vec<String>) {
        let (name, sizes): (_, Vec<_>) = (self.name("x"), shape.iter().map(|_| self.name("S")).collect());
        let argument = self.argument(self.dtype, shape);
        self.tensors.push((format!("{name}: T[{}]", sizes.join(", ")), argument));
        (name, sizes)
    }

    /// An affine subscript, which also follows `other` if there is one.
    fn affine(&mut self, coord: &Coord, other: Option<&Coord>) -> Index {
        let (name, last) = (&coord.name, coord.size - 1);
        let mut index = match self.rng.usize(..if self.plain { 20 } else { 8 }) {
            0 => Index { text: format!("{last} - {name}"), most: last },
            1 => Index { text: format!("{name} * {}", self.integer(2)), most: 2 * last },
            _ => Index { text: name.clone(), most: last },
        };
        if let Some(other) = other {
            let step = self.pick(&[1, 1, 2]);
            index.text += &format!(" + {} * {step}", other.name);
            index.most += (other.size - 1) * step;
        }
        index
    }

    /// A subscript that is not affine. It may be negative, so its load needs a guard.
    fn irregular(&mut self, coord: &Coord) -> Index {
        let (name, divisor) = (&coord.name, self.pick(&[2, 3, -2]));
        let text = match self.rng.usize(..6) {
            0 => format!("({name} - 2) / {}", self.integer(divisor)),
            4 | 5 => format!("{name} / {}", self.integer(divisor.abs())),
            1 => format!("({name} - 4) % {}", self.integer(divisor)),
            2 => format!("min({name} * {name}, 5)"),
            _ => format!("{}[{name}]", self.ids(coord.size)),
        };
        Index { text, most: coord.size / 2 + 1 }
    }

    /// The name of a new tensor of integers.
    fn ids(&mut self, size: i64) -> String {
        let (ids, argument) = (self.name("ids"), self.argument("i32", &[size]));
        self.tensors.push((format!("{ids}: i32[_]"), argument));
        ids
    }

    /// A load from a new tensor that follows all of `coords`.
    pub fn load(&mut self, coords: &[Coord]) -> String {
        let (mut rest, mut indices, mut leaves) = (coords.to_vec(), Vec::new(), false);
        self.rng.shuffle(&mut rest);
        while let Some(coord) = rest.pop() {
            let tap = rest.iter().position(|other| other.size <= 3).filter(|_| self.rng.bool());
            let tap = tap.map(|position| rest.remove(position));
            let is_irregular = tap.is_none() && !self.plain && self.one_in(6);
            let mut index = if is_irregular { self.irregular(&coord) } else { self.affine(&coord, tap.as_ref()) };
            let is_padded = self.one_in(if tap.is_some() { 2 } else { 6 });
            if is_padded {
                index = Index { text: format!("{} - {}", index.text, self.integer(1)), most: (index.most - 2).max(0) };
            }
            let is_moved = self.one_in(12);
            if is_moved {
                index.text += &format!(" + {}[0]", self.ids(1));
            }
            leaves |= is_irregular || is_padded || is_moved;
            indices.push(index);
        }
        let (name, sizes) = self.tensor(&indices.iter().map(|index| index.most + 1).collect::<Vec<_>>());
        let texts: Vec<_> = indices.into_iter().map(|index| index.text).collect();
        let load = format!("{name}[{}]", texts.join(", "));
        match self.rng.usize(..6) {
            _ if self.plain => format!("{load} else 0"),
            0 if !load.contains("ids") => {
                let facts: Vec<_> = texts.iter().zip(sizes).map(|(text, size)| format!("{text} in {size}")).collect();
                format!("(if {} {{ {load} }} else {{ 0 }})", facts.join(" && "))
            }
            3.. if !leaves => load,
            _ => format!("({load} else {})", self.pick(&[0, 0, 0, 2])),
        }
    }

    fn leaf(&mut self, scope: &[Coord]) -> String {
        let (coord, other) = (self.pick(scope), self.pick(scope));
        match self.rng.usize(..10) {
            0 => format!("((({} - 2 * {}) % 4) as T)", coord.name, other.name),
            2 => {
                let drawn = format!("random_bits({}, {})", self.integer(-7), coord.name);
                let (a, operator) = (self.pick(&[drawn, coord.name]), self.pick(&["&", "|", "^", "<<", ">>"]));
                format!("((({a} {operator} {} % 5) & 0x3) as T)", other.name)
            }
            1 if self.optional.is_none() => {
                let argument = if self.rng.bool() { self.argument(self.dtype, &[coord.size]) } else { String::new() };
                self.optional = Some(("extra: T[_]?".into(), argument));
                format!("(extra[{}] ?? 1)", coord.name)
            }
            _ => {
                let mut coords = scope.to_vec();
                self.rng.shuffle(&mut coords);
                coords.truncate(self.rng.usize(1..=3));
                self.load(&coords)
            }
        }
    }

    pub fn condition(&mut self, scope: &[Coord]) -> String {
        let (a, b) = (self.pick(scope).name, self.pick(scope).name);
        match self.rng.usize(..4) {
            0 => format!("{a} <= {b} + 1"),
            1 => format!("({a} + {b}) % 3 != 1 || {a} - 1 in 2"),
            _ => format!("{} {} 0", self.leaf(scope), self.pick(&["<", ">=", "!="])),
        }
    }

    /// The coordinates of a loop or a reduction. Their extents may vary, and be empty or negative.
    pub fn inner_coords(&mut self, scope: &[Coord]) -> Vec<Coord> {
        let sizes: &[i64] = if scope.len() > 3 { &[2, 3] } else { &[1, 2, 3, 3, 8, 21, 70] };
        let mut coords = vec![self.coord(sizes)];
        if self.one_in(3) {
            coords.push(self.coord(&[2, 3]));
        }
        if self.one_in(5) {
            coords[0].extent = format!("min({}, {} - 1)", coords[0].extent, self.pick(scope).name);
        }
        coords
    }

    /// A value of type `T`.
    pub fn value(&mut self, scope: &[Coord], depth: usize) -> String {
        let Some(depth) = depth.checked_sub(1) else { return self.leaf(scope) };
        match self.rng.usize(..9) {
            0 => format!("{}({})", self.pick(&["-", "abs"]), self.value(scope, depth)),
            1 => format!("({} * {})", self.leaf(scope), self.value(scope, depth)),
            2 => format!("({} {} {})", self.value(scope, depth), self.pick(&["+", "-"]), self.leaf(scope)),
            3 => format!("{}({}, {})", self.pick(&["min", "max"]), self.leaf(scope), self.value(scope, depth)),
            4 => {
                let condition = self.condition(scope);
                format!("(if {condition} {{ {} }} else {{ {} }})", self.value(scope, depth), self.leaf(scope))
            }
            5..8 => {
                let (coords, reducer) =
                    (self.inner_coords(scope), self.pick(&["sum", "sum", "max_of", "min_of", "dot"]));
                let (scope, own) = ([scope, &coords].concat(), self.load(&coords));
                let between = if reducer == "dot" { "," } else { " +" };
                format!("{reducer} {} {{ {}{between} {own} }}", ranges(&coords), self.value(&scope, depth))
            }
            _ => self.leaf(scope),
        }
    }
}
