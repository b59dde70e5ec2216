//! Sizes as people write them.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::Error;

const UNITS: [(&str, u64); 9] = [
    ("TiB", 1 << 40),
    ("GiB", 1 << 30),
    ("MiB", 1 << 20),
    ("T", 1 << 40),
    ("G", 1 << 30),
    ("M", 1 << 20),
    ("TB", 1_000_000_000_000),
    ("GB", 1_000_000_000),
    ("MB", 1_000_000),
];

/// An amount of memory. It parses from text such as `4GiB`, `512M` or `1.5GB`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ByteSize(u64);

impl ByteSize {
    /// So many mebibytes.
    pub const fn mib(count: u32) -> Self {
        Self((count as u64) << 20)
    }

    /// So many gibibytes.
    pub const fn gib(count: u32) -> Self {
        Self((count as u64) << 30)
    }

    /// The number of bytes.
    pub const fn bytes(self) -> u64 {
        self.0
    }
}

impl FromStr for ByteSize {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let number = text.trim().trim_end_matches(char::is_alphabetic);
        let unit = &text.trim()[number.len()..];
        let (whole, fraction) =
            number.trim_end().split_once('.').unwrap_or((number.trim_end(), ""));
        let bytes = || {
            let (_, scale) = UNITS.into_iter().find(|(name, _)| name.eq_ignore_ascii_case(unit))?;
            let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
            let divisor = 10u128.checked_pow(fraction.len().try_into().ok()?)?;
            u64::try_from(digits.checked_mul(scale.into())? / divisor).ok()
        };
        bytes().map(Self).ok_or_else(|| {
            Error::Invalid(format!(
                "{text:?} is not a size; write a number and a unit, such as 4GiB or 512MiB"
            ))
        })
    }
}

impl fmt::Display for ByteSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match UNITS.into_iter().find(|&(_, scale)| self.0 >= scale && self.0.is_multiple_of(scale))
        {
            Some((unit, scale)) => write!(f, "{}{unit}", self.0 / scale),
            None => write!(f, "{}.{:06}MB", self.0 / 1_000_000, self.0 % 1_000_000),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    #[test]
    fn units_are_binary_unless_they_end_in_a_plain_b() {
        for (text, bytes) in
            [("4GiB", 4 << 30), ("4g", 4 << 30), (" 1.5 G", 3 << 29), ("2GB", 2_000_000_000)]
        {
            assert_eq!(text.parse::<ByteSize>().unwrap().bytes(), bytes, "{text}");
        }
    }

    #[test]
    fn a_unit_is_required() {
        for text in ["4096", "", "GiB", "-1G", "4Gé", "1.2.3G", "99999999999999TiB"] {
            assert!(
                text.parse::<ByteSize>().unwrap_err().to_string().contains("such as 4GiB"),
                "{text}"
            );
        }
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn what_is_printed_parses_back(count: u64, shift in 0..48u32) {
            let size = ByteSize(count << shift);
            prop_assert_eq!(size.to_string().parse::<ByteSize>().unwrap(), size);
        }
    }
}
