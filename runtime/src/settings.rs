//! How ops run: what a [`crate::Device`] asks for, and otherwise the environment.

use std::env;

use once_cell::race::{OnceBool, OnceBox};

use crate::{Error, Result, Schedule, Tuning};

/// Choices, each of which may be left open.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Settings {
    pub schedule: Option<Option<Schedule>>,
    pub tuning: Option<Tuning>,
    pub checking: Option<bool>,
    pub tf32: bool,
}

impl Settings {
    /// Takes the open choices from the environment, as it was when it first made sense.
    pub fn or_environment(self) -> Result<Self> {
        static ENVIRONMENT: OnceBox<Settings> = OnceBox::new();
        let variable = |name: &str| env::var_os(name).map(|value| value.to_string_lossy().into_owned());
        let environment = ENVIRONMENT.get_or_try_init(|| Self::read(variable).map(Box::new))?;
        Ok(Self {
            schedule: self.schedule.or(environment.schedule),
            tuning: self.tuning.or(environment.tuning),
            checking: self.checking.or(environment.checking),
            tf32: self.tf32 && !tf32_is_overridden(),
        })
    }

    fn read(variable: impl Fn(&str) -> Option<String>) -> Result<Self> {
        fn get<T: Copy>(
            variable: impl Fn(&str) -> Option<String>,
            name: &'static str,
            all: &[T],
            word: fn(T) -> &'static str,
        ) -> Result<Option<T>> {
            variable(name).filter(|value| !value.is_empty()).map(|value| choose(name, &value, all, word)).transpose()
        }
        Ok(Self {
            schedule: Some(get(&variable, "GK_SCHEDULE", Schedule::ALL, Schedule::name)?),
            tuning: get(&variable, "GK_TUNE", Tuning::ALL, Tuning::name)?,
            checking: get(&variable, "GK_CHECK", &[false, true], |on| if on { "1" } else { "0" })?,
            tf32: false,
        })
    }
}

/// Whether the switch that turns TF32 off in NVIDIA's libraries is set. No setting of gk's outranks it.
pub fn tf32_is_overridden() -> bool {
    static OVERRIDDEN: OnceBool = OnceBool::new();
    OVERRIDDEN.get_or_init(|| env::var_os("NVIDIA_TF32_OVERRIDE").is_some_and(|value| value == "0"))
}

fn choose<T: Copy>(name: &'static str, value: &str, all: &[T], word: fn(T) -> &'static str) -> Result<T> {
    all.iter().copied().find(|&choice| word(choice) == value).ok_or_else(|| Error::Setting {
        name,
        value: value.into(),
        choices: all.iter().copied().map(word).collect(),
    })
}

impl std::str::FromStr for Schedule {
    type Err = Error;

    fn from_str(value: &str) -> Result<Self> {
        choose("the schedule", value, Self::ALL, Self::name)
    }
}

impl std::str::FromStr for Tuning {
    type Err = Error;

    fn from_str(value: &str) -> Result<Self> {
        choose("the tuning level", value, Self::ALL, Self::name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(variables: &[(&str, &str)]) -> Result<Settings> {
        Settings::read(|name| variables.iter().find(|(key, _)| *key == name).map(|(_, value)| value.to_string()))
    }

    #[test]
    fn the_environment_gives_choices_and_an_empty_value_gives_none() {
        let settings = read(&[("GK_SCHEDULE", "mma"), ("GK_TUNE", ""), ("GK_CHECK", "1")]).unwrap();
        assert_eq!((settings.schedule, settings.tuning), (Some(Some(Schedule::Mma)), None));
        assert_eq!(settings.checking, Some(true));
    }

    #[test]
    fn a_bad_value_is_named_with_the_good_ones() {
        let error = read(&[("GK_TUNE", "on")]).unwrap_err();
        assert_eq!(error.to_string(), r#"GK_TUNE is "on", but must be one of: off, fast, full"#);
    }
}
