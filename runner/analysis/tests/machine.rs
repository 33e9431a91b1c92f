//! Simulated runs: shuffled rounds on a machine with a given kind of noise.

use fastrand::Rng;

use super::{empty, normal};
use crate::format::{Case, Record, Sample, Variant, WALL_TIME};

pub const VARIANTS: [&str; 4] = ["old", "new", "third", "fourth"];

#[derive(Clone, Copy, Debug)]
pub enum Noise {
    /// 2%, independent.
    Quiet,
    /// The speed wanders by 3% from one execution to the next.
    Drift,
    /// Each execution is 1% slower than the last, with hardly any other noise.
    Ramp,
    /// 10%, with an autocorrelation of 0.8.
    Correlated,
    /// Every other round is 30% slower.
    Alternating,
    /// 3%, and one execution in ten takes several times as long.
    Spikes,
    /// Spells of about five executions that are up to ten times slower.
    Bursts,
}

pub const ALL_NOISE: [Noise; 7] =
    [Noise::Quiet, Noise::Drift, Noise::Ramp, Noise::Correlated, Noise::Alternating, Noise::Spikes, Noise::Bursts];

/// What the cost of an execution can depend on.
pub struct Execution {
    pub variant: usize,
    pub previous: usize,
    pub round: u32,
}

pub struct Machine {
    pub random: Rng,
    noise: Noise,
    state: f64,
}

impl Machine {
    pub fn new(noise: Noise) -> Self {
        Self { random: Rng::with_seed(7), noise, state: 0.0 }
    }

    /// A record of one case.
    pub fn run(&mut self, variants: usize, rounds: u32, cost: impl Fn(Execution) -> f64) -> Record {
        let mut record = empty();
        self.add_case(&mut record, "case", variants, rounds, cost);
        record
    }

    pub fn add_case(
        &mut self,
        record: &mut Record,
        case: &str,
        variants: usize,
        rounds: u32,
        cost: impl Fn(Execution) -> f64,
    ) {
        let named = VARIANTS[..variants].iter().map(|name| Variant { name: (*name).into(), ..Default::default() });
        record.cases.push(Case { name: case.into(), variants: named.collect(), ..Default::default() });
        let (mut order, mut previous) = (Vec::from_iter(0..variants), variants - 1);
        self.state = 0.0;
        for round in 0..rounds {
            self.random.shuffle(&mut order);
            for &variant in &order {
                let time = cost(Execution { variant, previous, round }) * self.factor(round);
                let metrics = [(WALL_TIME.to_owned(), time)].into();
                record.samples.push(Sample {
                    case: case.into(),
                    variant: VARIANTS[variant].into(),
                    round,
                    metrics,
                    ..Sample::default()
                });
                previous = variant;
            }
        }
    }

    /// What the noise multiplies the next execution by.
    pub fn factor(&mut self, round: u32) -> f64 {
        let (draw, jitter, chance) = (normal(&mut self.random), normal(&mut self.random), self.random.f64());
        self.state = match self.noise {
            Noise::Quiet => 0.0,
            Noise::Drift => self.state + 0.03 * draw,
            Noise::Ramp => self.state + 0.01,
            Noise::Correlated => 0.8 * self.state + 0.06 * draw,
            Noise::Alternating => 0.3 * f64::from(round % 2),
            Noise::Spikes => 0.02 * draw + if chance < 0.1 { -self.random.f64().max(1e-9).ln() } else { 0.0 },
            Noise::Bursts if self.state > 0.0 && chance < 0.8 || chance < 0.04 => 2.3 * self.random.f64(),
            Noise::Bursts => 0.0,
        };
        (self.state + jitter * if matches!(self.noise, Noise::Ramp) { 0.001 } else { 0.02 }).exp()
    }
}

/// The share of trials in which something happens.
pub fn rate(trials: usize, mut happens: impl FnMut() -> bool) -> f64 {
    (0..trials).filter(|_| happens()).count() as f64 / trials as f64
}
