//! A line of `cases.txt`, with values in its tensors.

use gk_snapshots::Line;

use crate::compare::Accuracy;
use crate::memory::{Memory, Values};

/// So few that a persistent block sees several tiles of a small problem.
const MULTIPROCESSORS: u32 = 2;

pub struct Case {
    pub name: String,
    pub line: Line,
    pub tensors: Vec<Memory>,
}

impl Case {
    pub fn parse(text: &str) -> Self {
        let mut line = Line::parse(text);
        line.target.multiprocessors = MULTIPROCESSORS;
        let tensors = line.tensors.iter().zip(0..).map(|(operand, seed)| {
            let values = match operand.values.as_deref() {
                None => Values::Normal,
                Some("ties") => Values::Ties,
                Some("special") => Values::Special,
                Some("lengths") => Values::Lengths,
                Some("bits") => Values::Bits,
                Some(other) => panic!("cannot read `{other}` in `{text}`"),
            };
            Memory::random(operand.layout.clone(), values, seed)
        });
        Self { name: text.into(), tensors: tensors.collect(), line }
    }

    pub fn accuracy(&self) -> Accuracy {
        let words = [("exact", Accuracy::Exact), ("smooth", Accuracy::Smooth), ("rounds", Accuracy::Rounds)];
        words.into_iter().find(|(word, _)| self.line.has(word)).map_or(Accuracy::Sum, |(_, accuracy)| accuracy)
    }
}
