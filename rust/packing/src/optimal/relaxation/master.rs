//! Moves prices towards those at which supply meets demand, given each host's known choices.
//!
//! The bound is a sum of maxima. Softening each maximum makes it smooth, so that Newton's method
//! applies; the soft weights are then the fractions in which each host makes its choices.

use std::ops::Range;

const NEGLIGIBLE_EXPONENT: f64 = -12.0;
/// Choices with a smaller weight are left out of the curvature.
const NEGLIGIBLE_WEIGHT: f64 = 2e-3;
const CONJUGATE_STEPS: usize = 20;
const BACKTRACKS: usize = 5;

/// Earns `base`, plus `sign` times the prices of its `terms`.
struct Choice {
    terms: Range<usize>,
    sign: f64,
    base: f64,
}

/// What is known of each price.
pub struct Row {
    /// The size of a large change in the price.
    pub scale: f64,
    /// How strongly the price is tied to where it starts, which keeps unknown choices from
    /// mattering.
    pub stiffness: f64,
    pub cap: f64,
    /// How the bound changes with the price, apart from any choice.
    pub slope: f64,
}

pub struct Master {
    pub rows: Vec<Row>,
    softness: f64,
    hosts: Vec<Range<usize>>,
    choices: Vec<Choice>,
    terms: Vec<usize>,
}

fn inner(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

impl Master {
    pub fn new(rows: Vec<Row>, softness: f64) -> Self {
        Self {
            rows,
            softness,
            hosts: Vec::new(),
            choices: Vec::new(),
            terms: Vec::new(),
        }
    }

    /// Adds a choice to the host under way, and returns its index among the weights.
    pub fn add_choice(
        &mut self,
        base: f64,
        sign: f64,
        terms: impl Iterator<Item = usize>,
    ) -> usize {
        let start = self.terms.len();
        self.terms.extend(terms);
        self.choices.push(Choice {
            terms: start..self.terms.len(),
            sign,
            base,
        });
        self.choices.len() - 1
    }

    pub fn end_host(&mut self) {
        let start = self.hosts.last().map_or(0, |host| host.end);
        self.hosts.push(start..self.choices.len());
    }

    /// Improves the prices, and returns each choice's weight at the new ones.
    pub fn descend(&self, prices: &mut Vec<f64>, steps: usize) -> Vec<f64> {
        let origin = prices.clone();
        let (mut cost, mut weights) = self.evaluate(prices, &origin);
        let mut damping = 1.0_f64;
        for _ in 0..steps {
            let direction = self.newton_direction(prices, &origin, &weights, damping);
            let (before, mut length) = (cost, 1.0);
            for _ in 0..BACKTRACKS {
                let moved = prices.iter().zip(&direction).zip(&self.rows);
                let moved = moved
                    .map(|((price, change), row)| (price + length * change).clamp(0.0, row.cap));
                let moved: Vec<f64> = moved.collect();
                let trial = self.evaluate(&moved, &origin);
                if trial.0 <= cost {
                    (*prices, (cost, weights)) = (moved, trial);
                    break;
                }
                length *= 0.3;
            }
            if length >= 1.0 && before - cost < 0.1 * self.softness {
                break;
            }
            damping = (damping * if length >= 1.0 { 0.5 } else { 3.0 }).max(0.5);
        }
        weights
    }

    #[inline]
    fn dot(&self, choice: usize, values: &[f64]) -> f64 {
        let Choice { terms, sign, .. } = &self.choices[choice];
        sign * self.terms[terms.clone()]
            .iter()
            .map(|&row| values[row])
            .sum::<f64>()
    }

    #[inline]
    fn spread(&self, choice: usize, amount: f64, values: &mut [f64]) {
        let Choice { terms, sign, .. } = &self.choices[choice];
        for &row in &self.terms[terms.clone()] {
            values[row] += sign * amount;
        }
    }

    fn evaluate(&self, prices: &[f64], origin: &[f64]) -> (f64, Vec<f64>) {
        let earnings = self.choices.iter().enumerate();
        let mut weights: Vec<f64> = earnings
            .map(|(i, choice)| choice.base + self.dot(i, prices))
            .collect();
        let mut cost = 0.0;
        for host in &self.hosts {
            let weights = &mut weights[host.clone()];
            let most = weights.iter().copied().fold(f64::MIN, f64::max);
            for weight in weights.iter_mut() {
                let exponent = (*weight - most) / self.softness;
                *weight = if exponent < NEGLIGIBLE_EXPONENT {
                    0.0
                } else {
                    libm::exp(exponent)
                };
            }
            let total: f64 = weights.iter().sum();
            for weight in weights {
                *weight /= total;
            }
            cost += most + self.softness * libm::log(total);
        }
        for ((row, price), origin) in self.rows.iter().zip(prices).zip(origin) {
            cost += row.slope * price + 0.5 * row.stiffness * (price - origin) * (price - origin);
        }
        (cost, weights)
    }

    fn newton_direction(
        &self,
        prices: &[f64],
        origin: &[f64],
        weights: &[f64],
        damping: f64,
    ) -> Vec<f64> {
        let rows = || self.rows.iter().enumerate();
        let pull = |(i, row): (usize, &Row)| row.slope + row.stiffness * (prices[i] - origin[i]);
        let mut gradient: Vec<f64> = rows().map(pull).collect();
        for (choice, &weight) in weights
            .iter()
            .enumerate()
            .filter(|(_, weight)| **weight > 0.0)
        {
            self.spread(choice, weight, &mut gradient);
        }
        let stiffen = |(i, row): (usize, &Row)| {
            row.stiffness + damping * (gradient[i].abs() + 0.1) / row.scale
        };
        let curvature = Curvature::new(self, weights, rows().map(stiffen).collect());
        let mut inverse = curvature.diagonal();
        for (i, row) in rows() {
            let pinned = if gradient[i] > 0.0 {
                prices[i] <= 0.0
            } else {
                prices[i] >= row.cap
            };
            inverse[i] = if pinned { 0.0 } else { 1.0 / inverse[i] };
        }
        curvature.solve(gradient.iter().map(|slope| -slope).collect(), &inverse)
    }
}

/// The second derivative: each undecided host's covariance of choices, plus a diagonal.
struct Curvature<'a> {
    master: &'a Master,
    stiffness: Vec<f64>,
    hosts: Vec<Range<usize>>,
    choices: Vec<(usize, f64)>,
}

impl<'a> Curvature<'a> {
    fn new(master: &'a Master, weights: &[f64], stiffness: Vec<f64>) -> Self {
        let (mut hosts, mut choices) = (Vec::new(), Vec::new());
        for host in &master.hosts {
            let start = choices.len();
            choices.extend(
                host.clone()
                    .map(|i| (i, weights[i]))
                    .filter(|&(_, w)| w > NEGLIGIBLE_WEIGHT),
            );
            if choices.len() > start + 1 {
                hosts.push(start..choices.len());
            } else {
                choices.truncate(start);
            }
        }
        Self {
            master,
            stiffness,
            hosts,
            choices,
        }
    }

    /// Estimates the diagonal of the curvature. A rough answer will do, as it only preconditions.
    fn diagonal(&self) -> Vec<f64> {
        let (master, mut diagonal) = (self.master, self.stiffness.clone());
        for &(choice, weight) in &self.choices {
            let variance = weight * (1.0 - weight) / master.softness;
            master.spread(
                choice,
                master.choices[choice].sign * variance,
                &mut diagonal,
            );
        }
        diagonal
    }

    fn times(&self, vector: &[f64]) -> Vec<f64> {
        let mut product: Vec<f64> = self
            .stiffness
            .iter()
            .zip(vector)
            .map(|(a, b)| a * b)
            .collect();
        let changes: Vec<f64> = self
            .choices
            .iter()
            .map(|&(i, _)| self.master.dot(i, vector))
            .collect();
        for host in &self.hosts {
            let choices = || {
                self.choices[host.clone()]
                    .iter()
                    .zip(&changes[host.clone()])
            };
            let total: f64 = choices().map(|((_, weight), _)| weight).sum();
            let mean = choices()
                .map(|((_, weight), change)| weight * change)
                .sum::<f64>()
                / total;
            for (&(choice, weight), change) in choices() {
                self.master.spread(
                    choice,
                    weight * (change - mean) / self.master.softness,
                    &mut product,
                );
            }
        }
        product
    }

    /// Solves for the Newton step by conjugate gradients, preconditioned by `inverse`. A price
    /// whose `inverse` is 0 does not move.
    fn solve(&self, mut residual: Vec<f64>, inverse: &[f64]) -> Vec<f64> {
        let scaled = |residual: &[f64]| -> Vec<f64> {
            residual.iter().zip(inverse).map(|(a, b)| a * b).collect()
        };
        let mut solution = vec![0.0; residual.len()];
        let mut direction = scaled(&residual);
        let mut error = inner(&residual, &direction);
        let enough = (0.01 * error).max(1e-18);
        for _ in 0..CONJUGATE_STEPS {
            if error <= enough {
                break;
            }
            let bent = self.times(&direction);
            let length = error / inner(&direction, &bent);
            for i in 0..solution.len() {
                solution[i] += length * direction[i];
                residual[i] -= length * bent[i];
            }
            let next = scaled(&residual);
            let previous = std::mem::replace(&mut error, inner(&residual, &next));
            for (direction, next) in direction.iter_mut().zip(next) {
                *direction = next + error / previous * *direction;
            }
        }
        solution
    }
}
