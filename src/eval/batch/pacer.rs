//! Decides when a run may start and when a request may go, from the total budget and the API's rate limits.
//!
//! A request goes while the budget exceeds what is spent, what the requests under way may cost, and what
//! older runs still need. So the total is passed by about one request, however many jobs there are, and
//! money that runs short finishes the older runs instead of leaving all of them half done.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::model::batch_link::Answer;

const LONGEST_PAUSE: Duration = Duration::from_secs(3600);
/// Between the requests that a pause held, so that they do not meet the limit again all at once.
const STAGGER: Duration = Duration::from_millis(50);
/// The requests that the first run is taken to have left. More would make runs wait where there is money for all.
const REQUESTS_AHEAD: f64 = 25.0;

#[derive(Debug, Default)]
pub struct Pacer {
    budget_usd: Option<f64>,
    pub spent_usd: f64,
    /// The dearest request so far. Until there is one, requests go one at a time.
    dearest_usd: Option<f64>,
    /// The number of runs that have finished, and their cost.
    finished: (u32, f64),
    /// Oldest first.
    runs: BTreeMap<usize, Account>,
    paused_until: Option<Instant>,
    /// Pauses since the last request that succeeded.
    strikes: u32,
}

#[derive(Debug, Default)]
pub struct Account {
    pub spent_usd: f64,
    /// How long its requests have waited.
    pub held: Duration,
    pub was_refused: bool,
    /// Requests, each with its run's estimate of its cost.
    waiting: BTreeMap<u64, f64>,
    sent: BTreeMap<u64, f64>,
    /// It met a rate limit, which its agent waits out before it asks again.
    is_limited: bool,
    waits_since: Option<Instant>,
}

impl Account {
    fn count_wait(&mut self, now: Instant) {
        self.held += self.waits_since.map(|since| now - since).unwrap_or_default();
        self.waits_since = (self.is_limited || !self.waiting.is_empty()).then_some(now);
    }
}

impl Pacer {
    pub fn new(budget_usd: Option<f64>) -> Pacer {
        Pacer { budget_usd, ..Pacer::default() }
    }

    pub fn is_spent(&self) -> bool {
        self.budget_usd.is_some_and(|budget| self.spent_usd >= budget)
    }

    pub fn paused_until(&self) -> Option<Instant> {
        self.paused_until
    }

    fn usual_run_usd(&self) -> Option<f64> {
        Some(self.finished).filter(|(runs, _)| *runs > 0).map(|(runs, usd)| usd / f64::from(runs))
    }

    /// What is left for `run`, after the requests under way and the needs of older runs.
    fn room_usd(&self, run: usize) -> f64 {
        let Some(budget) = self.budget_usd else { return f64::INFINITY };
        let under_way = |account: &Account| -> f64 {
            account.sent.values().map(|estimate| estimate.max(self.dearest_usd.unwrap_or(budget))).sum()
        };
        let claims = self.runs.iter().enumerate().map(|(age, (other, account))| {
            // Until a run has finished, only the first has a claim, and it is a guess.
            let guess = (account.spent_usd + REQUESTS_AHEAD * self.dearest_usd.unwrap_or(0.0)).max(budget / 2.0);
            let expected = self.usual_run_usd().unwrap_or(if age == 0 { guess } else { 0.0 });
            under_way(account).max(if *other < run { expected - account.spent_usd } else { 0.0 })
        });
        budget - self.spent_usd - claims.sum::<f64>()
    }

    pub fn may_start(&self) -> bool {
        let is_affordable =
            self.runs.is_empty() || self.usual_run_usd().is_none_or(|usd| self.room_usd(usize::MAX) >= usd);
        self.paused_until.is_none() && !self.is_spent() && is_affordable
    }

    /// Runs are numbered in the order of their starts.
    pub fn start(&mut self, run: usize) {
        self.runs.insert(run, Account::default());
    }

    pub fn ask(&mut self, run: usize, request: u64, estimate_usd: f64) {
        let account = self.runs.entry(run).or_default();
        account.waiting.insert(request, estimate_usd);
        account.is_limited = false;
    }

    /// `cost_usd` is absent for a request that failed or was never sent.
    pub fn settle(&mut self, run: usize, request: u64, cost_usd: Option<f64>) {
        let account = self.runs.entry(run).or_default();
        let _ = (account.waiting.remove(&request), account.sent.remove(&request));
        if let Some(cost) = cost_usd {
            account.spent_usd += cost;
            self.spent_usd += cost;
            (self.dearest_usd, self.strikes) = (Some(cost.max(self.dearest_usd.unwrap_or(0.0))), 0);
        }
    }

    /// Holds every request for the time asked, or else for one that doubles. Returns it, if it starts a pause.
    pub fn limit(&mut self, run: usize, asked: Option<Duration>, now: Instant) -> Option<Duration> {
        self.runs.entry(run).or_default().is_limited = true;
        let is_new = self.paused_until.is_none_or(|until| until <= now + STAGGER);
        self.strikes += u32::from(is_new);
        let wait = asked.unwrap_or(Duration::from_millis(500 << self.strikes.min(7))).min(LONGEST_PAUSE);
        self.paused_until = self.paused_until.max(Some(now + wait));
        is_new.then_some(wait)
    }

    /// What a run had sent and not settled is charged at its estimate.
    pub fn end(&mut self, run: usize, now: Instant) -> Account {
        let mut account = self.runs.remove(&run).unwrap_or_default();
        account.count_wait(now);
        let unsettled: f64 = account.sent.values().sum();
        account.spent_usd += unsettled;
        self.spent_usd += unsettled;
        account
    }

    /// Takes the cost of a whole run as a guide to the next ones.
    pub fn learn(&mut self, cost_usd: f64) {
        self.finished = (self.finished.0 + 1, self.finished.1 + cost_usd);
    }

    /// The next answer that is due, and the run that it is for.
    pub fn next_answer(&mut self, now: Instant) -> Option<(usize, Answer)> {
        self.runs.values_mut().for_each(|account| account.count_wait(now));
        let was_paused = self.paused_until.take_if(|until| *until <= now).is_some();
        let is_spent = self.is_spent();
        let may_go = |run: usize| is_spent || self.paused_until.is_none() && self.room_usd(run) > 0.0;
        let (&run, _) = self.runs.iter().find(|(run, account)| !account.waiting.is_empty() && may_go(**run))?;
        let account = self.runs.get_mut(&run)?;
        let (request, estimate_usd) = account.waiting.pop_first()?;
        account.was_refused |= is_spent;
        account.sent.extend((!is_spent).then_some((request, estimate_usd)));
        if was_paused {
            self.paused_until = Some(now + STAGGER);
        }
        Some((run, Answer { request, may_send: !is_spent }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs of five requests at $1 each, with all replies arriving together. Returns how many finish, and the cost.
    fn simulate(budget_usd: f64, jobs: usize, runs: usize) -> (usize, f64) {
        let (mut pacer, now) = (Pacer::new(Some(budget_usd)), Instant::now());
        let (mut started, mut finished) = (0, 0);
        loop {
            while started < runs && pacer.runs.len() < jobs && pacer.may_start() {
                pacer.start(started);
                pacer.ask(started, 1, 0.1);
                started += 1;
            }
            let answers = Vec::from_iter(std::iter::from_fn(|| pacer.next_answer(now)));
            if answers.is_empty() {
                assert!(pacer.runs.is_empty(), "runs wait for ever");
                return (finished, pacer.spent_usd);
            }
            for (run, Answer { request, may_send }) in answers {
                pacer.settle(run, request, may_send.then_some(1.0));
                match (may_send, request) {
                    (true, ..5) => pacer.ask(run, request + 1, 0.1),
                    (true, _) => {
                        let cost = pacer.end(run, now).spent_usd;
                        pacer.learn(cost);
                        finished += 1;
                    }
                    (false, _) => drop(pacer.end(run, now)),
                }
            }
        }
    }

    #[test]
    fn any_number_of_jobs_keeps_to_the_budget_and_spends_half_of_it_or_more_on_whole_runs() {
        for (jobs, budget) in [1, 2, 7, 50].into_iter().flat_map(|jobs| (10..120).map(move |usd| (jobs, usd))) {
            let (finished, spent) = simulate(budget as f64, jobs, 100);
            assert_eq!(spent, budget as f64, "{jobs} jobs");
            assert!(finished >= budget / 5 / 2, "{finished} finished with {jobs} jobs and ${budget}");
        }
    }

    #[test]
    fn a_budget_for_one_run_finishes_one() {
        for (jobs, budget) in [2, 4, 50].into_iter().flat_map(|jobs| (5..10).map(move |usd| (jobs, usd))) {
            assert_eq!(simulate(budget as f64, jobs, 100).0, 1, "{jobs} jobs and ${budget}");
        }
    }

    #[test]
    fn a_budget_that_just_suffices_finishes_every_run() {
        assert_eq!([1, 8, 50].map(|jobs| simulate(100.0, jobs, 20)), [(20, 100.0); 3]);
    }

    #[test]
    fn a_rate_limit_holds_every_run_and_then_lets_them_go_one_by_one() {
        let (mut pacer, now, wait) = (Pacer::new(None), Instant::now(), Duration::from_secs(7));
        (0..2).for_each(|run| pacer.ask(run, 0, 0.1));
        assert_eq!([Some(wait), None].map(|asked| pacer.limit(1, asked, now)), [Some(wait), None]);
        assert!(!pacer.may_start());
        let times = [now, now + wait, now + wait, now + wait + STAGGER, now + wait * 2];
        assert_eq!(times.map(|time| pacer.next_answer(time).map(|(run, _)| run)), [None, Some(0), None, Some(1), None]);
        assert!(pacer.may_start());
        assert_eq!(pacer.end(0, now + wait * 2).held, wait);
    }
}
