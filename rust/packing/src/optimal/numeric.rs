//! Lossy conversions and random numbers. Floats guide the search; only integers decide what fits.
#![expect(
    clippy::cast_precision_loss,
    clippy::cast_possible_truncation,
    clippy::cast_sign_loss,
    reason = "rounding and saturating is this module's job"
)]

#[inline]
pub fn real(value: i64) -> f64 {
    value as f64
}

#[inline]
pub fn real_count(value: usize) -> f64 {
    value as f64
}

#[inline]
pub fn real_value(value: u64) -> f64 {
    value as f64
}

#[inline]
pub fn single(value: f64) -> f32 {
    value as f32
}

#[inline]
pub fn floor(value: f64) -> u64 {
    value as u64
}

/// The `wyrand` generator, kept here so that no library's upgrade can change a plan.
#[derive(Clone, Debug)]
pub struct Random(u64);

impl Random {
    pub fn new(seed: u64) -> Self {
        Self(seed)
    }

    #[inline]
    fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0xa076_1d64_78bd_642f);
        let product = u128::from(self.0) * u128::from(self.0 ^ 0xe703_7ed1_a0b4_28db);
        (product >> 64) as u64 ^ product as u64
    }

    #[inline]
    pub fn below(&mut self, end: usize) -> usize {
        ((u128::from(self.bits()) * end as u128) >> 64) as usize
    }

    #[inline]
    pub fn unit(&mut self) -> f32 {
        (self.bits() >> 40) as f32 / 16_777_216.0
    }

    #[inline]
    pub fn chance(&mut self, probability: f32) -> bool {
        self.unit() < probability
    }

    /// Returns a random factor that is usually about 1, and now and then up to 50.
    #[inline]
    pub fn noise(&mut self) -> f32 {
        let unit = self.unit();
        unit / (1.02 - unit)
    }
}
