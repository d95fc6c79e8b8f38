//! Reads a line of `cases.txt`, whose head explains its words.

use gk::DType;
use gk::call::Value;
use gk::grid::Layout;
use gk::plan::{Preferences, Schedule, Target};

use crate::compare::Accuracy;
use crate::memory::{Memory, Values};

/// So few that a persistent block sees several tiles of a small problem.
const MULTIPROCESSORS: u32 = 2;

pub struct Case {
    pub line: String,
    pub op: String,
    pub tensors: Vec<Memory>,
    pub scalars: Vec<(String, Value)>,
    pub gradients: bool,
    pub accuracy: Accuracy,
    pub target: Target,
    pub preferences: Preferences,
    pub wide_indices: bool,
}

impl Case {
    pub fn parse(line: &str) -> Self {
        let words: Vec<_> = line.split_whitespace().collect();
        let mut case = Self {
            line: words.join(" "),
            op: words[0].into(),
            tensors: Vec::new(),
            scalars: Vec::new(),
            gradients: false,
            accuracy: Accuracy::Sum,
            target: Target::H100,
            preferences: Preferences::default(),
            wide_indices: false,
        };
        let mut dtype = DType::F32;
        for &word in &words[1..] {
            if let Some(&named) = DType::ALL.iter().find(|dtype| dtype.name() == word) {
                dtype = named;
            } else if let Some(&(_, target)) = Target::NAMED.iter().find(|(name, _)| *name == word) {
                case.target = target;
            } else if let Some(&schedule) = Schedule::ALL.iter().find(|schedule| schedule.name() == word) {
                case.preferences.schedule = Some(schedule);
            } else if let Some((name, value)) = word.split_once('=') {
                case.scalars.push((name.into(), scalar(value)));
            } else {
                match word {
                    "grad" => case.gradients = true,
                    "exact" => case.accuracy = Accuracy::Exact,
                    "smooth" => case.accuracy = Accuracy::Smooth,
                    "tf32" => case.preferences.tf32 = true,
                    "wide" => case.wide_indices = true,
                    _ => case.tensors.push(tensor(word, dtype, case.tensors.len() as u64)),
                }
            }
        }
        case.target.multiprocessors = MULTIPROCESSORS;
        case
    }
}

fn integers(text: &str, separator: char) -> Vec<i64> {
    let parts = text.split(separator).filter(|part| !part.is_empty());
    parts.map(|part| part.parse().unwrap_or_else(|_| panic!("cannot read `{text}` in a case"))).collect()
}

fn scalar(text: &str) -> Value {
    let parsed = text.parse().map(Value::Int).ok().or(text.parse().map(Value::Float).ok());
    parsed.or(text.parse().map(Value::Bool).ok()).unwrap_or_else(|| Value::Ints(integers(text, ',')))
}

fn tensor(word: &str, dtype: DType, seed: u64) -> Memory {
    let mut parts = word.split(':');
    let shape = integers(parts.next().unwrap(), 'x');
    let (mut order, mut room): (Vec<_>, _) = ((0..shape.len()).collect(), shape.clone());
    let (mut step, mut misalignment, mut broadcast, mut values) = (1, 0, false, Values::Normal);
    for part in parts {
        match part {
            "last" => order[1..].rotate_left(1),
            "permuted" => order.reverse(),
            "padded" => room[*order.last().unwrap()] += 8,
            "offset" => misalignment = dtype.size() as u8 % 16,
            "stepped" => step = 2,
            "backwards" => step = -1,
            "broadcast" => broadcast = true,
            "ties" => values = Values::Ties,
            "special" => values = Values::Special,
            "bits" => values = Values::Bits,
            _ => panic!("cannot read `{word}` in a case"),
        }
    }
    let mut strides = vec![0; shape.len()];
    for &dim in order[usize::from(broadcast)..].iter().rev() {
        strides[dim] = step;
        step *= room[dim].max(1);
    }
    Memory::random(Layout { dtype, shape, strides, misalignment }, values, seed)
}
