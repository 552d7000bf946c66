//! What repeats can tell: a pass rate with its interval, pass@k and pass^k, and whether a drop is more than noise.

use serde::Serialize;

/// The normal quantile for a 95% interval.
const Z: f64 = 1.959964;
/// The chance of a false alarm that a comparison accepts.
pub const ALPHA: f64 = 0.05;

/// The runs that got a verdict.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
pub struct Tally {
    pub passed: usize,
    pub failed: usize,
}

impl FromIterator<bool> for Tally {
    fn from_iter<I: IntoIterator<Item = bool>>(verdicts: I) -> Tally {
        let add = |tally: Tally, passed: bool| Tally {
            passed: tally.passed + usize::from(passed),
            failed: tally.failed + usize::from(!passed),
        };
        verdicts.into_iter().fold(Tally::default(), add)
    }
}

impl Tally {
    pub fn all(self) -> usize {
        self.passed + self.failed
    }

    pub fn rate(self) -> Option<f64> {
        (self.all() > 0).then(|| self.passed as f64 / self.all() as f64)
    }

    /// Wilson's, which stays sound with few runs and at 0% and 100%.
    pub fn interval(self) -> Option<[f64; 2]> {
        let (rate, runs) = (self.rate()?, self.all() as f64);
        let centre = rate + Z * Z / (2.0 * runs);
        let reach = Z * (rate * (1.0 - rate) / runs + Z * Z / (4.0 * runs * runs)).sqrt();
        Some([centre - reach, centre + reach].map(|end| (end / (1.0 + Z * Z / runs)).clamp(0.0, 1.0)))
    }

    /// The chance that `k` of the runs, drawn without replacement, are all among `some` of them.
    fn all_among(self, some: usize, k: usize) -> Option<f64> {
        let chance = |drawn: usize| some.saturating_sub(drawn) as f64 / (self.all() - drawn) as f64;
        (k <= self.all()).then(|| (0..k).map(chance).product())
    }

    /// The unbiased estimate that at least one of `k` tries passes.
    pub fn pass_at(self, k: usize) -> Option<f64> {
        self.all_among(self.failed, k).map(|all_fail| 1.0 - all_fail)
    }

    /// The same, that all of them do.
    pub fn pass_all(self, k: usize) -> Option<f64> {
        self.all_among(self.passed, k)
    }
}

/// If nothing changed, the passes of both sides could have fallen on any of the runs. This is the chance of each
/// number of them falling on the later side, from the least that can.
struct Chances {
    least: usize,
    each: Vec<f64>,
}

impl Chances {
    fn of(before: Tally, after: Tally) -> Chances {
        let (passed, failed, drawn) = (before.passed + after.passed, before.failed + after.failed, after.all());
        let least = drawn.saturating_sub(failed);
        // In logarithms, by the ratio of each hypergeometric term to the one before.
        let mut logs = vec![0.0];
        for count in least..drawn.min(passed) {
            let ratio =
                ((passed - count) * (drawn - count)) as f64 / ((count + 1) * (failed + count + 1 - drawn)) as f64;
            logs.push(logs[count - least] + ratio.ln());
        }
        let greatest = logs.iter().copied().fold(f64::MIN, f64::max);
        let sum: f64 = logs.iter().map(|log| (log - greatest).exp()).sum();
        Chances { least, each: logs.iter().map(|log| (log - greatest).exp() / sum).collect() }
    }

    /// Those of the sum of two independent numbers.
    fn plus(self, other: Chances) -> Chances {
        let mut each = vec![0.0; self.each.len() + other.each.len() - 1];
        for (first, chance) in self.each.iter().enumerate().filter(|(_, chance)| **chance > 1e-18) {
            other.each.iter().enumerate().for_each(|(second, more)| each[first + second] += chance * more);
        }
        Chances { least: self.least + other.least, each }
    }
}

/// The chance of so few passes afterwards, or fewer, if nothing changed in any scenario. For one scenario this is
/// Fisher's exact test, one-sided.
pub fn chance_of_drop(scenarios: &[(Tally, Tally)]) -> f64 {
    let nothing = Chances { least: 0, each: vec![1.0] };
    let chances = scenarios.iter().map(|(before, after)| Chances::of(*before, *after)).fold(nothing, Chances::plus);
    let passed: usize = scenarios.iter().map(|(_, after)| after.passed).sum();
    chances.each.iter().take(passed - chances.least + 1).sum::<f64>().min(1.0)
}

pub fn is_within(chance: f64, bar: f64) -> bool {
    chance <= bar * (1.0 + 1e-9)
}

/// Whether a scenario's passes could have fallen otherwise. One that never passes or never fails adds nothing to a test.
pub fn varies((before, after): &(Tally, Tally)) -> bool {
    before.passed + after.passed > 0 && before.failed + after.failed > 0
}

/// The bar for each test, of one scenario or of several, so that all together raise a false alarm at most [`ALPHA`]
/// of the time. This is Tarone's rule, which does not count the tests that could not have reached the bar.
pub fn bar_for_each<'a>(tests: impl Iterator<Item = &'a [(Tally, Tally)]>) -> f64 {
    let least_of = |(before, after): &(Tally, Tally)| Chances::of(*before, *after).each[0];
    let least: Vec<f64> = tests.map(|scenarios| scenarios.iter().map(least_of).product()).collect();
    let could_reach = |tests: usize| least.iter().filter(|chance| is_within(**chance, ALPHA / tests as f64)).count();
    ALPHA / (1..).find(|tests| could_reach(*tests) <= *tests).unwrap_or(1) as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(passed: usize, all: usize) -> Tally {
        Tally { passed, failed: all - passed }
    }

    #[track_caller]
    fn is_near(found: f64, wanted: f64) {
        assert!((found - wanted).abs() < 1e-4, "{found} is not {wanted}");
    }

    #[test]
    fn rates_match_their_formulas() {
        let [low, high] = of(18, 24).interval().unwrap();
        is_near(low, 0.5510);
        is_near(high, 0.8800);
        is_near(of(0, 3).interval().unwrap()[1], 0.5615);
        // 1 - C(7,3)/C(10,3), and C(3,3)/C(10,3).
        is_near(of(3, 10).pass_at(3).unwrap(), 1.0 - 35.0 / 120.0);
        is_near(of(3, 10).pass_all(3).unwrap(), 1.0 / 120.0);
        assert_eq!((of(1, 2).pass_at(3), of(0, 0).interval(), of(1, 5).pass_all(3)), (None, None, Some(0.0)));
    }

    #[test]
    fn a_drop_is_weighed_by_exact_chances() {
        is_near(chance_of_drop(&[(of(3, 3), of(0, 3))]), 1.0 / 20.0);
        is_near(chance_of_drop(&[(of(3, 4), of(1, 4))]), 17.0 / 70.0);
        is_near(chance_of_drop(&[(of(0, 3), of(3, 3))]), 1.0);
        is_near(chance_of_drop(&[(of(1, 1), of(0, 1)); 5]), 1.0 / 32.0);
        assert!(chance_of_drop(&[(of(9000, 10_000), of(8800, 10_000))]) < 1e-4);
    }

    #[test]
    fn only_scenarios_that_vary_lower_the_bar() {
        is_near(bar_for_each([(of(5, 5), of(5, 5)), (of(5, 5), of(4, 5)), (of(5, 5), of(0, 5))].chunks(1)), 0.05);
        is_near(bar_for_each([(of(5, 10), of(5, 10)); 4].chunks(1)), 0.05 / 4.0);
        let two = [(of(5, 10), of(5, 10)); 2];
        is_near(bar_for_each(two.chunks(1).chain([&two[..]])), 0.05 / 3.0);
    }
}
