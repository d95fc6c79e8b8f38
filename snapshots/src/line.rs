//! Reads a call in the notation that the head of `tests/emulator/cases.txt` explains.

use gk::DType;
use gk::call::Value;
use gk::grid::Layout;
use gk::plan::{Preferences, Schedule, Target};
use gk_ir::{Op, ParamKind};

/// A call.
pub struct Line {
    /// The op's name.
    pub op: String,
    /// Its tensors, in order.
    pub tensors: Vec<Operand>,
    /// Its other arguments, by name.
    pub scalars: Vec<(String, Value)>,
    /// The card.
    pub target: Target,
    /// The caller's say in planning.
    pub preferences: Preferences,
    flags: Vec<String>,
}

/// A tensor argument.
pub struct Operand {
    /// Where its elements lie.
    pub layout: Layout,
    /// The word for what they hold, if there is one.
    pub values: Option<String>,
}

impl Line {
    /// Reads a line, and panics on a word that it does not know.
    pub fn parse(text: &str) -> Self {
        let mut words = text.split_whitespace();
        let mut line = Self {
            op: words.next().unwrap().into(),
            tensors: Vec::new(),
            scalars: Vec::new(),
            target: Target::H100,
            preferences: Preferences::default(),
            flags: Vec::new(),
        };
        let mut dtype = DType::F32;
        for word in words {
            if let Some(&named) = DType::ALL.iter().find(|dtype| dtype.name() == word) {
                dtype = named;
            } else if let Some(&(_, target)) = Target::NAMED.iter().find(|(name, _)| *name == word) {
                line.target = target;
            } else if let Some(&schedule) = Schedule::ALL.iter().find(|schedule| schedule.name() == word) {
                line.preferences.schedule = Some(schedule);
            } else if let Some((name, value)) = word.split_once('=') {
                line.scalars.push((name.into(), scalar(value)));
            } else {
                match word {
                    "grad" | "derived" | "exact" | "smooth" | "rounds" | "wide" | "checked" => {
                        line.flags.push(word.into())
                    }
                    "tf32" => line.preferences.tf32 = true,
                    _ => line.tensors.push(tensor(word, dtype)),
                }
            }
        }
        line
    }

    /// Whether the line has this word.
    pub fn has(&self, flag: &str) -> bool {
        self.flags.iter().any(|own| own == flag)
    }

    /// One value for each of the op's parameters.
    pub fn arguments(&self, op: &Op) -> Vec<Value> {
        let mut tensors = self.tensors.iter();
        let values = op.params.iter().map(|param| match param.kind {
            ParamKind::Tensor(_) => tensors.next().map(|tensor| Value::Tensor(tensor.layout.clone())),
            _ => self.scalars.iter().find(|(name, _)| *name == param.name).map(|(_, value)| value.clone()),
        });
        values.map(|value| value.unwrap_or(Value::Omitted)).collect()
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

fn tensor(word: &str, dtype: DType) -> Operand {
    let mut parts = word.split(':');
    let shape = integers(parts.next().unwrap(), 'x');
    let (mut order, mut room): (Vec<_>, _) = ((0..shape.len()).collect(), shape.clone());
    let (mut step, mut misalignment, mut broadcast, mut values) = (1, 0, false, None);
    for part in parts {
        match part {
            "last" => order[1..].rotate_left(1),
            "permuted" => order.reverse(),
            "padded" => room[*order.last().unwrap()] += 8,
            "offset" => misalignment = dtype.size() as u8 % 16,
            "stepped" => step = 2,
            "backwards" => step = -1,
            "broadcast" => broadcast = true,
            _ => values = Some(part.into()),
        }
    }
    let mut strides = vec![0; shape.len()];
    for &dim in order[usize::from(broadcast)..].iter().rev() {
        strides[dim] = step;
        step *= room[dim].max(1);
    }
    Operand { layout: Layout { dtype, shape, strides, misalignment }, values }
}
