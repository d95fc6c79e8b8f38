//! Random ops, each with a call.

use fastrand::Rng;

use super::expression::{Coord, Generator, ranges};

/// An op called `random`, and a line for it as in `cases.txt`.
pub struct Sample {
    pub spec: String,
    pub call: String,
}

impl Sample {
    pub fn new(seed: u64) -> Self {
        let mut generator = Generator { rng: Rng::with_seed(seed), ..Generator::default() };
        let is_product = seed.is_multiple_of(2);
        let types: &[_] = if is_product {
            &["f16", "f16", "f16", "bf16", "bf16", "f32", "f32", "f64", "i8"]
        } else {
            &["f16", "f32", "f32", "f64", "i8", "i32", "i64"]
        };
        generator.dtype = generator.pick(types);
        // A required input must bind `T`.
        generator.tensor(&[1]);
        let (axes, mut body) = if is_product { generator.product() } else { generator.points() };
        let mut scope = axes.concat();
        let axes: Vec<_> = axes.iter().map(|axis| generator.axis(axis)).collect();
        let mut value = generator.statements(&scope, &mut body);

        let nested = (!is_product && generator.one_in(4)).then(|| generator.coord(&[3, 16, 37]));
        if let Some(coord) = &nested {
            scope.push(coord.clone());
            value = format!("{value} + {}", generator.value(&scope, 1));
        }
        let (shape, mut store) = generator.store(&scope, &value);
        if let Some(coord) = nested {
            store = format!("grid block {} {{ {store} }}", ranges(&[coord]));
        }
        let output = format!("y: T[{}]{}", shape.join(", "), generator.pick(&["", " = 5"]));

        let (class, card) = (if generator.dtype.starts_with('i') { "integer" } else { "float" }, generator.card());
        let Generator { tensors, integers, optional, .. } = generator;
        let (params, words): (Vec<_>, Vec<_>) = tensors.into_iter().chain(integers).chain(optional).unzip();
        let (params, axes, body) = (params.join(", "), axes.join(", "), body.join("\n        "));
        Self {
            spec: format!(
                "op random<T: {class}>({params})\n    -> {output}\n{{\n    grid {axes} {{\n        {body}\n        {store}\n    }}\n}}\n"
            ),
            call: format!("random {} exact {card}", words.join(" ")),
        }
    }
}

impl Generator {
    fn card(&mut self) -> String {
        // TF32 holds these small numbers exactly.
        [self.pick(&["h100", "h100", "h100", "a100", "t4"]), self.pick(&["", "tf32"]), self.pick(&["", "", "wide"])]
            .join(" ")
    }

    fn axis(&mut self, coords: &[Coord]) -> String {
        format!("{}{}", if coords.len() == 1 && coords[0].size <= 3 { "" } else { "block " }, ranges(coords))
    }

    /// The axes of a grid of any kind, and a first statement that names `total`.
    fn points(&mut self) -> (Vec<Vec<Coord>>, Vec<String>) {
        let mut block = vec![self.coord(&[1, 3, 8, 13, 32, 45])];
        (0..self.rng.usize(..3)).for_each(|_| block.push(self.coord(&[1, 2, 4, 5])));
        self.rng.shuffle(&mut block);
        let mut axes = vec![block];
        if self.one_in(3) {
            axes.insert(0, vec![self.coord(&[2, 3])]);
        }
        let total = self.value(&axes.concat(), 2);
        (axes, vec![format!("let total = {total};")])
    }

    /// The same for a grid whose work is a `dot`.
    fn product(&mut self) -> (Vec<Vec<Coord>>, Vec<String>) {
        let mut some = |sizes: &[i64], more: &[i64]| {
            let mut coords = vec![self.coord(sizes)];
            coords.extend(self.rng.bool().then(|| self.coord(more)));
            coords
        };
        let rows = some(&[7, 8, 16, 24, 41], &[2, 5, 8]);
        let columns = some(&[8, 16, 19, 40, 72], &[1, 2]);
        let summed = some(&[5, 8, 32, 64, 72], &[2, 3]);
        let batch: Vec<_> = self.one_in(3).then(|| self.coord(&[2, 3])).into_iter().collect();
        let [left, right] = [&rows, &columns].map(|own| {
            self.plain = !self.one_in(6);
            let load = self.load(&[&batch[..], own, &summed].concat());
            if !self.plain && self.rng.bool() { format!("abs({load})") } else { load }
        });
        self.plain = false;
        let total = format!("let total = dot {} {{ {left}, {right} }};", ranges(&summed));
        ([batch, rows, columns].into_iter().filter(|axis| !axis.is_empty()).collect(), vec![total])
    }

    /// Adds statements after that first one, and gives the value to store.
    fn statements(&mut self, scope: &[Coord], body: &mut Vec<String>) -> String {
        match self.rng.usize(..8) {
            0 => {
                let coords = [self.coord(&[2, 3, 9])];
                let inner = [scope, &coords].concat();
                let (condition, term) = (self.condition(&inner), self.value(&inner, 1));
                body.push("var kept = total;".into());
                // Subtracting makes the order of the loop matter.
                body.push(format!("for {} {{ mask {condition} {{ kept = {term} - kept; }} }}", ranges(&coords)));
                "kept".into()
            }
            1 => format!("max(total + {}, 0)", self.value(scope, 0)),
            2 => format!("total - {}", self.value(scope, 1)),
            3 => {
                let [turns, terms] = [&[2, 3][..], &[20, 32, 45]].map(|sizes| [self.coord(sizes)]);
                let term = self.value(&[scope, &turns, &terms].concat(), 0);
                let reduction = format!("{} {} {{ {term} }}", self.pick(&["sum", "max_of"]), ranges(&terms));
                body.push("var kept = total;".into());
                body.push(format!("for {} {{ kept = {reduction} - kept; }}", ranges(&turns)));
                "kept".into()
            }
            4 => {
                let turns = [self.coord(&[40, 70, 300])];
                let term = self.value(&[scope, &turns].concat(), 0);
                let step = self.pick(&["kept + @", "max(kept, @)", "@ - kept"]).replace('@', &term);
                body.push("var kept = total;".into());
                body.push(format!("scan {} {{ kept = {step}; }}", ranges(&turns)));
                "kept".into()
            }
            5 => {
                body.push("var kept: acc(T)[3] = total;".into());
                body.push(format!("for n in kept {{ kept[n] = {} - (kept[n - 1] else 1); }}", self.value(scope, 0)));
                format!("{} n in kept {{ kept[n] }}", self.pick(&["sum", "max_of"]))
            }
            _ => "total".into(),
        }
    }

    /// The output's shape, and a store that gives each point an element of its own, or none, or that adds.
    fn store(&mut self, scope: &[Coord], value: &str) -> (Vec<String>, String) {
        let (mut coords, mut conditions) = (scope.to_vec(), Vec::new());
        self.rng.shuffle(&mut coords);
        let adds = self.one_in(5);
        let mut dimension = |Coord { name, extent, size }: Coord| match self.rng.usize(..10) {
            3 if adds => (extent, format!("{name} / 2")),
            4 if adds => ("3".into(), format!("{name} * {name} % 3")),
            0 => (extent.clone(), format!("{extent} - 1 - {name}")),
            1 => (format!("2 * {extent}"), format!("2 * {name} + 1")),
            2 if size > 1 => {
                conditions.push(format!("{name} - 1 in {extent}"));
                (extent, format!("{name} - 1"))
            }
            _ => (extent, name),
        };
        let (shape, subscripts): (Vec<_>, Vec<_>) = coords.into_iter().map(&mut dimension).unzip();
        conditions.extend(self.one_in(5).then(|| format!("({})", self.condition(scope))));
        let store = format!("y[{}] {} {value};", subscripts.join(", "), if adds { "+=" } else { "=" });
        (shape, if conditions.is_empty() { store } else { format!("mask {} {{ {store} }}", conditions.join(" && ")) })
    }
}
