//! The quantity grammar: a signed decimal number, then an SI suffix, a binary suffix or an
//! exponent.

use std::str::FromStr;

use num_bigint::BigInt;

use super::error::{Cause, ParseError};
use super::{Format, Integer, NANOS_PER_UNIT, Quantity};

/// Limits far beyond any real quantity, which keep hostile input from costing time or memory.
pub(super) const MAX_LENGTH: usize = 2048;
pub(super) const MAX_EXPONENT: u32 = 1000;

/// Kubernetes caps binary quantities, and only those, at the largest 64-bit integer.
const BINARY_CAP_NANOS: i128 = i64::MAX as i128 * NANOS_PER_UNIT as i128;

const POWERS_OF_TEN: [u64; 20] = {
    let mut powers = [1; 20];
    let mut tens = 1;
    while tens < powers.len() {
        powers[tens] = powers[tens - 1] * 10;
        tens += 1;
    }
    powers
};

/// A suffix's meaning: multiply by 10^`tens` and by 2^`twos`.
struct Scale {
    tens: i64,
    twos: usize,
    format: Format,
}

/// The text cut into its parts, which are not checked yet.
pub(super) struct Parts<'a> {
    negative: bool,
    whole: &'a str,
    fraction: &'a str,
    pub suffix: &'a str,
}

impl<'a> Parts<'a> {
    #[inline]
    pub fn of(text: &'a str) -> Self {
        let signed = matches!(text.as_bytes(), [b'+' | b'-', ..]);
        let (whole, rest) = split_digits(&text[usize::from(signed)..]);
        let (fraction, suffix) = rest.strip_prefix('.').map_or(("", rest), split_digits);
        Self {
            negative: text.starts_with('-'),
            whole,
            fraction,
            suffix,
        }
    }

    fn digits(&self) -> impl Iterator<Item = u8> {
        self.whole
            .bytes()
            .chain(self.fraction.bytes())
            .map(|byte| byte - b'0')
    }

    /// The size in billionths, rounded up so that a tiny request is never read as none.
    #[inline]
    fn magnitude(&self, scale: &Scale) -> Integer {
        let places = i64::try_from(self.fraction.len()).expect("the length is limited");
        let tens = scale.tens + 9 - places;
        self.narrow_magnitude(tens, scale.twos).map_or_else(
            || self.wide_magnitude(tens, scale.twos).into(),
            Integer::from,
        )
    }

    #[inline]
    fn narrow_magnitude(&self, tens: i64, twos: usize) -> Option<i128> {
        if self.whole.len() + self.fraction.len() >= POWERS_OF_TEN.len() {
            return None;
        }
        let mantissa = self
            .digits()
            .fold(0, |sum, digit| sum * 10 + u64::from(digit));
        let power = *POWERS_OF_TEN.get(usize::try_from(tens).ok()?)?;
        let product = u128::from(mantissa) * u128::from(power);
        (product.leading_zeros() as usize > twos).then(|| (product << twos).cast_signed())
    }

    #[cold]
    fn wide_magnitude(&self, tens: i64, twos: usize) -> BigInt {
        let mantissa = self
            .digits()
            .fold(BigInt::ZERO, |sum, digit| sum * 10 + digit)
            << twos;
        let places = u32::try_from(tens.unsigned_abs()).expect("the exponent is limited");
        let power = BigInt::from(10).pow(places);
        if tens >= 0 {
            mantissa * power
        } else {
            (mantissa + &power - 1) / power
        }
    }
}

#[inline]
fn split_digits(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
}

#[inline]
fn scale(suffix: &str) -> Result<Scale, Cause> {
    let decimal = |tens| Scale {
        tens,
        twos: 0,
        format: Format::Decimal,
    };
    let binary = |twos| Scale {
        tens: 0,
        twos,
        format: Format::Binary,
    };
    Ok(match suffix.as_bytes() {
        b"n" => decimal(-9),
        b"u" => decimal(-6),
        b"m" => decimal(-3),
        b"" => decimal(0),
        b"k" => decimal(3),
        b"M" => decimal(6),
        b"G" => decimal(9),
        b"T" => decimal(12),
        b"P" => decimal(15),
        b"E" => decimal(18),
        b"Ki" => binary(10),
        b"Mi" => binary(20),
        b"Gi" => binary(30),
        b"Ti" => binary(40),
        b"Pi" => binary(50),
        b"Ei" => binary(60),
        _ => return exponent(suffix),
    })
}

#[cold]
fn exponent(suffix: &str) -> Result<Scale, Cause> {
    let exponent = suffix.strip_prefix(['e', 'E']).ok_or(Cause::Suffix)?;
    match split_digits(exponent.strip_prefix(['+', '-']).unwrap_or(exponent)) {
        (digits, "") if !digits.is_empty() => exponent
            .parse::<i32>()
            .ok()
            .filter(|tens| tens.unsigned_abs() <= MAX_EXPONENT)
            .map(|tens| Scale {
                tens: tens.into(),
                twos: 0,
                format: Format::Exponent,
            })
            .ok_or(Cause::Exponent),
        _ => Err(Cause::Suffix),
    }
}

#[inline]
pub(super) fn parse(text: &str) -> Result<Quantity, Cause> {
    if text.len() > MAX_LENGTH {
        return Err(Cause::Length);
    }
    let parts = Parts::of(text);
    // Kubernetes' parser lets a bare `Gi` through as zero, though its grammar requires a digit.
    if parts.whole.is_empty() && parts.fraction.is_empty() {
        return Err(Cause::NoNumber);
    }
    let scale = scale(parts.suffix)?;
    let mut nanos = parts.magnitude(&scale);
    let mut format = scale.format;
    if format == Format::Binary {
        let capped = nanos
            .small()
            .map_or(BINARY_CAP_NANOS, |n| n.min(BINARY_CAP_NANOS));
        if 0 < capped && capped < NANOS_PER_UNIT.into() {
            format = Format::Decimal;
        }
        nanos = capped.into();
    }
    Ok(Quantity::from_nanos(
        if parts.negative { -&nanos } else { nanos },
        format,
    ))
}

impl FromStr for Quantity {
    type Err = ParseError;

    #[inline]
    fn from_str(text: &str) -> Result<Self, ParseError> {
        parse(text).map_err(|cause| ParseError::new(text, cause))
    }
}
