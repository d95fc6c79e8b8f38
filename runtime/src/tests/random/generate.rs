//! Random grids of integer arithmetic, as spec text.

use fastrand::Rng;

pub struct Generator<'a> {
    rng: &'a mut Rng,
    coords: Vec<String>,
    lets: Vec<String>,
    /// The `var`s that can be assigned here.
    vars: Vec<String>,
    names: usize,
}

/// An op from `x: i64[X]` and `w: i8[X, Y]` to `y: i64[A, B]`.
pub fn spec(rng: &mut Rng) -> String {
    let mut generator = Generator { rng, coords: Vec::new(), lets: Vec::new(), vars: Vec::new(), names: 0 };
    let grid = if generator.rng.u8(..3) == 0 { generator.tiling() } else { generator.grid() };
    format!("op random(x: i64[X], w: i8[X, Y], A: int, B: int) -> y: i64[A, B] {{\n{grid}\n}}")
}

impl Generator<'_> {
    fn pick<'s>(&mut self, choices: &[&'s str]) -> &'s str {
        choices[self.rng.usize(..choices.len())]
    }

    fn name(&mut self) -> String {
        self.names += 1;
        format!("v{}", self.names)
    }

    fn axis(&mut self, name: &str, extents: &[&str]) -> String {
        self.coords.push(name.to_owned());
        format!("{}{name} in {}", self.pick(&["", "block "]), self.pick(extents))
    }

    fn grid(&mut self) -> String {
        let axes =
            [self.axis("i", &["A", "A", "X", "3"]), self.axis("j", &["B", "B", "Y"]), self.axis("k", &["1", "1", "2"])];
        format!("grid {} {{\n{}}}", axes.join(", "), self.body(3, true))
    }

    /// A store by phases, which covers its output about as often as not.
    fn tiling(&mut self) -> String {
        let axes = [
            self.axis("i", &["A", "A + 2", "2"]),
            self.axis("j", &["B", "B", "B - 1"]),
            self.axis("k", &["1", "2", "3"]),
        ];
        let (stride, dilation, padding) = (self.rng.i32(1..4), self.rng.i32(-1..4), self.rng.i32(0..4));
        let shift = format!("cdiv({padding} - k * {dilation}, {stride})");
        let shift = self.pick(&[&shift, "0", "k / 2", "n", "n"]).to_owned();
        let extent = self.pick(&["1", "1", "2", "k", "k + 1", "2 - k"]);
        let row = format!("(i + {shift}) * {stride} + k * {dilation} - {padding}");
        let column = self.pick(&["j", "j", "B - 1 - j", "j + k", "j + n"]);
        let store = format!("mask {row} in A && {column} in B {{ y[{row}, {column}] = {}; }}", self.expr(1));
        format!("grid {} {{ {} n in {extent} {{ {store} }} }}", axes.join(", "), self.pick(&["for", "grid"]))
    }

    /// Calls `generate`, and forgets the names that it declares.
    fn scoped(&mut self, generate: impl FnOnce(&mut Self) -> String) -> String {
        let outer = (self.coords.clone(), self.lets.clone(), self.vars.clone());
        let text = generate(self);
        (self.coords, self.lets, self.vars) = outer;
        text
    }

    fn body(&mut self, depth: u32, must_store: bool) -> String {
        let mut text: String = (0..self.rng.usize(1..4)).map(|_| self.statement(depth) + "\n").collect();
        if must_store {
            text += &format!("mask k == 0 && i in A && j in B {{ y[i, j] = {}; }}\n", self.expr(2));
        }
        text
    }

    fn block(&mut self, depth: u32) -> String {
        self.scoped(|this| format!("{{\n{}}}", this.body(depth - 1, false)))
    }

    /// Declares a coordinate, with a small extent.
    fn range(&mut self) -> String {
        let extent = match self.rng.u8(..4) {
            0 => self.pick(&["0", "1", "2", "3", "X"]).to_owned(),
            1 => self.pick(&["cdiv(4 - i, 2)", "i + 1", "2 - j", "k"]).to_owned(),
            _ => format!("min(3, {})", self.expr(1)),
        };
        let name = self.name();
        self.coords.push(name.clone());
        format!("{name} in {extent}")
    }

    fn statement(&mut self, depth: u32) -> String {
        match self.rng.u8(..if depth == 0 { 7 } else { 13 }) {
            3..=5 if !self.vars.is_empty() => {
                let var = self.vars[self.rng.usize(..self.vars.len())].clone();
                let value = if self.rng.bool() { format!("{var} + {}", self.expr(0)) } else { self.expr(2) };
                format!("{var} = {value};")
            }
            0..=5 => {
                let (name, value, keyword) = (self.name(), self.expr(2), self.pick(&["let", "var"]));
                self.lets.push(name.clone());
                self.vars.extend((keyword == "var").then(|| name.clone()));
                format!("{keyword} {name} = {value};")
            }
            6 => {
                let (row, column) = (self.expr(1), self.expr(0));
                format!("mask {row} in A && {column} in B {{ y[{row}, {column}] = {}; }}", self.expr(1))
            }
            7 => format!("if {} {} else {}", self.condition(2), self.block(depth), self.block(depth)),
            8 | 9 => format!("mask {} {}", self.condition(2), self.block(depth)),
            10 | 11 => self.scoped(|this| format!("for {} {}", this.range(), this.block(depth))),
            _ => self.scoped(|this| {
                this.vars.clear();
                format!("grid {} {}", this.range(), this.block(depth))
            }),
        }
    }

    fn condition(&mut self, depth: u32) -> String {
        match self.rng.u8(..if depth < 2 { 3 } else { 5 }) {
            0 => format!("{} in {}", self.expr(1), self.pick(&["X", "Y", "A"])),
            1 | 2 => format!("{} {} {}", self.expr(1), self.pick(&["<", "<=", ">", ">=", "==", "!="]), self.expr(0)),
            3 => format!("({} {} {})", self.condition(1), self.pick(&["&&", "||"]), self.condition(1)),
            _ => format!("!({})", self.condition(depth - 1)),
        }
    }

    fn expr(&mut self, depth: u32) -> String {
        if depth == 0 {
            return match self.rng.u8(..6) {
                0 => format!("({} + X - X)", self.rng.i32(-2..4)),
                1..=3 if !self.lets.is_empty() => self.lets[self.rng.usize(..self.lets.len())].clone(),
                _ => self.coords[self.rng.usize(..self.coords.len())].clone(),
            };
        }
        let (a, b) = (self.expr(depth - 1), self.expr(depth - 1));
        match self.rng.u8(..22) {
            0..=4 => format!("({a} {} {b})", self.pick(&["+", "-"])),
            5 | 6 => format!("({a} * {} + {b})", self.pick(&["2", "3", "-2", "1000000000"])),
            7 => format!("({a} {} {b})", self.pick(&["*", "*", "/", "%"])),
            8 | 9 => format!("({a} {} {})", self.pick(&["/", "%"]), self.pick(&["2", "3", "-2"])),
            10 | 11 => format!("{}({a}, {b})", self.pick(&["min", "max", "min", "max", "gcd", "cdiv"])),
            12 => format!("{}({a})", self.pick(&["abs", "-"])),
            13 => format!("(if {} {{ {a} }} else {{ {b} }})", self.condition(depth - 1)),
            14 => format!("((x[{a}] else 1) as int)"),
            15 => format!("(((w[{a}, {b}] else 2) * {}) as int)", self.pick(&["1", "1", "50"])),
            // These two have no `else`, and are safe only by luck or by their conditions.
            16 => format!("(x[{}] as int)", self.pick(&[&a, &format!("{a} % X"), &format!("abs({a}) / 2")])),
            17 => {
                let (test, nudge) =
                    (self.pick(&["in X", "in X", "in X - 1", "< X", "> 0"]), self.pick(&["", "", "+ 1", "/ 2"]));
                format!("(if {a} {test} {{ x[{a} {nudge}] as int }} else {{ {b} }})")
            }
            18 => format!("(({a} * 100) as {} as int)", self.pick(&["u8", "i8", "i32"])),
            19 => format!("({a} {} {b})", self.pick(&["&", "|", "^", "<<", ">>"])),
            20 => format!("(~{a} {} {})", self.pick(&["&", "|", "^", "<<", ">>"]), self.pick(&["1", "3", "6", "40"])),
            _ => self.scoped(|this| {
                format!("({} {} {{ {} }})", this.pick(&["sum", "max_of", "min_of"]), this.range(), this.expr(depth - 1))
            }),
        }
    }
}
