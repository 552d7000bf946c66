//! What changed between two batches, scenario by scenario.

use std::collections::BTreeMap;

use serde::Serialize;

use super::result::{FORMAT_VERSION, RunResult, title};
use super::statistics::{Tally, bar_for_each, chance_of_drop, is_within, varies};
use super::summary::{Score, Summary, percent};
use super::table::aligned;
use crate::host::text::word;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Worse,
    Better,
    Same,
    /// The rate moved, by no more than chance explains.
    Noise,
    Added,
    Removed,
    /// A run has no verdict, and those that have one show no drop.
    Unknown,
}

#[derive(Serialize)]
pub struct Comparison<'a> {
    version: u32,
    /// Over the scenarios with a verdict on both sides, for each variant.
    pub overall: Vec<Row<'a>>,
    pub scenarios: Vec<Row<'a>>,
}

#[derive(Serialize)]
pub struct Row<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    scenario: Option<&'a str>,
    variant: Option<&'a str>,
    before: Option<Side>,
    after: Option<Side>,
    pub verdict: Verdict,
    /// The chance of a change this large in this direction, if nothing had changed.
    p: Option<f64>,
    /// The checks that fail in a larger share of the runs.
    failing_more: Vec<&'a str>,
}

#[derive(Clone, Copy, Serialize)]
struct Side {
    #[serde(flatten)]
    tally: Tally,
    unfinished: usize,
    mean_cost_usd: f64,
    mean_turns: f64,
}

type Group<'a> = (&'a Score, &'a [RunResult]);

impl Side {
    fn of((score, _): Group<'_>) -> Side {
        Side {
            tally: score.tally,
            unfinished: score.unfinished,
            mean_cost_usd: score.mean_cost_usd,
            mean_turns: score.mean_turns,
        }
    }

    fn sum(sides: &[Side]) -> Side {
        let sum = |part: fn(&Side) -> usize| sides.iter().map(part).sum();
        let mean = |part: fn(&Side) -> f64| sides.iter().map(part).sum::<f64>() / sides.len() as f64;
        let tally = Tally { passed: sum(|it| it.tally.passed), failed: sum(|it| it.tally.failed) };
        Side {
            tally,
            unfinished: sum(|it| it.unfinished),
            mean_cost_usd: mean(|it| it.mean_cost_usd),
            mean_turns: mean(|it| it.mean_turns),
        }
    }
}

fn weigh(tallies: &[(Tally, Tally)], bar: f64) -> (Verdict, Option<f64>) {
    if tallies.iter().all(|(before, after)| before.rate() == after.rate()) {
        return (Verdict::Same, None);
    }
    let reversed = Vec::from_iter(tallies.iter().map(|(before, after)| (*after, *before)));
    match (chance_of_drop(tallies), chance_of_drop(&reversed)) {
        (drop, _) if is_within(drop, bar) => (Verdict::Worse, Some(drop)),
        (_, rise) if is_within(rise, bar) => (Verdict::Better, Some(rise)),
        (drop, rise) => (Verdict::Noise, Some(drop.min(rise))),
    }
}

fn failing_more<'a>(before: &[RunResult], after: &'a [RunResult]) -> Vec<&'a str> {
    let share = |runs: &[RunResult], name: &str| {
        runs.iter().filter(|run| run.failed_checks().any(|check| check.name == name)).count() as f64 / runs.len() as f64
    };
    let names =
        indexmap::IndexSet::<&str>::from_iter(after.iter().flat_map(RunResult::failed_checks).map(|it| &*it.name));
    names.into_iter().filter(|name| share(after, name) > share(before, name)).collect()
}

impl<'a> Row<'a> {
    fn of((scenario, variant): (&'a str, Option<&'a str>), [before, after]: [Option<Group<'a>>; 2]) -> Row<'a> {
        let verdict = match (before, after) {
            (None, _) => Verdict::Added,
            (_, None) => Verdict::Removed,
            _ => Verdict::Unknown,
        };
        let failing_more = before.zip(after).map(|(before, after)| failing_more(before.1, after.1)).unwrap_or_default();
        Row {
            scenario: Some(scenario),
            variant,
            before: before.map(Side::of),
            after: after.map(Side::of),
            verdict,
            p: None,
            failing_more,
        }
    }

    fn sides(&self) -> Option<(Side, Side)> {
        self.before.zip(self.after).filter(|(before, after)| before.tally.all() > 0 && after.tally.all() > 0)
    }

    fn tallies(&self) -> Option<(Tally, Tally)> {
        self.sides().map(|(before, after)| (before.tally, after.tally))
    }

    /// The runs without a verdict may all be failures.
    fn judged(self, tallies: &[(Tally, Tally)], bar: f64) -> Row<'a> {
        let is_whole = self.before.iter().chain(&self.after).all(|side| side.unfinished == 0);
        match weigh(tallies, bar) {
            _ if tallies.is_empty() => self,
            (verdict, p) if is_whole || verdict == Verdict::Worse => Row { verdict, p, ..self },
            _ => Row { verdict: Verdict::Unknown, ..self },
        }
    }

    fn overall(variant: Option<&'a str>, rows: &[Row<'a>]) -> Row<'a> {
        let own = || rows.iter().filter(|row| row.variant == variant);
        let (before, after): (Vec<Side>, Vec<Side>) = own().filter_map(Row::sides).unzip();
        let (before, after) = (Some(Side::sum(&before)), Some(Side::sum(&after)));
        Row { scenario: None, variant, before, after, verdict: Verdict::Unknown, p: None, failing_more: Vec::new() }
    }

    fn cells(&self) -> [String; 8] {
        let passed = |side: Option<Side>| {
            side.map_or("–".into(), |Side { tally, .. }| {
                format!("{}/{} {:>4}", tally.passed, tally.all(), percent(tally.rate()))
            })
        };
        let both =
            |show: fn(Side) -> String| [self.before, self.after].map(|side| side.map_or("–".into(), show)).join(" → ");
        [
            title(self.scenario.unwrap_or("all"), self.variant),
            passed(self.before),
            passed(self.after),
            word(&self.verdict),
            self.p.map(|p| if p < 0.001 { "<0.001".into() } else { format!("{p:.3}") }).unwrap_or_default(),
            both(|side| format!("${:.4}", side.mean_cost_usd)),
            both(|side| format!("{:.1}", side.mean_turns)),
            if self.failing_more.is_empty() {
                String::new()
            } else {
                format!("fails more: {}", self.failing_more.join(", "))
            },
        ]
    }
}

impl<'a> Comparison<'a> {
    pub fn of(before: &'a Summary, after: &'a Summary) -> Comparison<'a> {
        // Two batches of one variant each are meant to be set against each other, whatever their names.
        let has_variants = before.variants.len() > 1 || after.variants.len() > 1;
        let mut pairs = BTreeMap::<_, [Option<Group>; 2]>::new();
        for (side, summary) in [before, after].into_iter().enumerate() {
            for (score, runs) in summary.groups() {
                let variant = score.variant.as_deref().filter(|_| has_variants);
                pairs.entry((runs[0].scenario.as_str(), variant)).or_default()[side] = Some((score, runs));
            }
        }
        let rows = Vec::from_iter(pairs.into_iter().map(|(name, sides)| Row::of(name, sides)));
        let mut of_variants = BTreeMap::<_, Vec<_>>::new();
        for (row, tallies) in rows.iter().filter_map(|row| Some((row, row.tallies()?))) {
            of_variants.entry(row.variant).or_default().push(tallies);
        }
        // Where only one scenario varies, the test of them all is that scenario's own.
        let joint = of_variants.values().filter(|all| all.iter().filter(|one| varies(one)).count() > 1);
        let bar = bar_for_each(of_variants.values().flat_map(|all| all.chunks(1)).chain(joint.map(Vec::as_slice)));
        let overall = of_variants.iter().map(|(variant, all)| Row::overall(*variant, &rows).judged(all, bar)).collect();
        let judged = |row: Row<'a>| {
            let tallies = row.tallies();
            row.judged(tallies.as_slice(), bar)
        };
        let scenarios = rows.into_iter().map(judged).collect();
        Comparison { version: FORMAT_VERSION, overall, scenarios }
    }

    pub fn has(&self, verdict: Verdict) -> bool {
        self.scenarios.iter().chain(&self.overall).any(|row| row.verdict == verdict)
    }

    pub fn table(&self) -> String {
        let heading = ["SCENARIO", "BEFORE", "AFTER", "CHANGE", "P", "MEAN COST", "MEAN TURNS", ""].map(String::from);
        let rows = self.scenarios.iter().chain(&self.overall).map(Row::cells);
        aligned(&Vec::from_iter([heading].into_iter().chain(rows)), &[0, 3, 7])
    }
}
