//! The total budget, rate limits and signals.

use std::process::{Child, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::{batch, each, suite};
use crate::harness::mock::{Mock, api_error, bash};
use crate::harness::{Ran, Run, World, eventually};

#[test]
fn the_total_budget_binds_with_many_jobs_and_the_rest_is_done_later() {
    let world = suite(&["a", "b", "c", "d"]);
    // Each run takes three requests, at $0.002 each.
    let mock = Mock::start(|request| {
        std::thread::sleep(Duration::from_millis(100));
        request.answer(if request.body.matches("\"tool_result\"").count() < 2 { bash("true") } else { "Done.".into() })
    });
    let ran = mock.upstream_of(world.brig(&batch(". --out out --jobs 4 --total-budget-usd 0.0139"))).ran();
    ran.exits(5).says("the total budget is spent");
    assert_eq!(mock.requests().len(), 7);
    let statuses = each(&world, "status");
    let completed = statuses.iter().filter(|status| *status == "completed").count();
    assert!(completed > 0 && statuses.contains(&"total_budget".into()), "{statuses:?}");

    mock.upstream_of(world.brig(&batch(". --out out --total-budget-usd 1"))).ran().ok();
    assert_eq!(mock.requests().len(), 7 + 3 * (4 - completed));
}

#[test]
fn a_rate_limit_on_one_run_holds_another_that_is_under_way() {
    let world = suite(&["limited", "other"]);
    let (has_begun, limited_at, waited) = (AtomicBool::new(false), Mutex::new(None), Arc::new(Mutex::new(None)));
    let noted = waited.clone();
    let mock = Mock::start(move |request| {
        let limit = || *limited_at.lock().unwrap();
        if request.body.contains("Task limited") && limit().is_none() {
            eventually("the other run's request", || has_begun.load(Ordering::SeqCst));
            *limited_at.lock().unwrap() = Some(Instant::now());
            return api_error(429, &["retry-after: 4"], "Slow down.");
        }
        if request.body.contains("Task other") {
            if !has_begun.swap(true, Ordering::SeqCst) {
                eventually("the rate limit", || limit().is_some());
                return request.answer(bash("sleep 1"));
            }
            *noted.lock().unwrap() = limit().map(|at| at.elapsed());
        }
        request.answer("Done.")
    });
    mock.upstream_of(world.brig(&batch(". --out out"))).ran().ok().says("all runs wait 4.0s");
    assert!(waited.lock().unwrap().unwrap() >= Duration::from_secs(4));
}

#[test]
fn a_run_that_times_out_while_it_is_held_is_redone() {
    let (world, is_limited) = (suite(&["a"]), AtomicBool::new(true));
    let mock = Mock::start(move |request| match is_limited.swap(false, Ordering::SeqCst) {
        true => api_error(429, &["retry-after: 30"], "Slow down."),
        false => request.answer("Done."),
    });
    mock.upstream_of(world.brig(&batch(". --out out --timeout 10"))).ran().exits(2);
    assert_eq!(each(&world, "status"), ["held_up"]);
    mock.upstream_of(world.brig(&batch(". --out out --timeout 10"))).ran().ok();
}

/// A batch of three in which `a` has finished and `b` is in a long command. Run again, none hangs.
fn stuck_batch(world: &World) -> (Child, Mock) {
    let hangs = AtomicBool::new(true);
    let mock =
        Mock::start(move |request| match request.body.contains("Task b") && hangs.swap(false, Ordering::SeqCst) {
            true => request.answer(bash("touch waiting; sleep 100")),
            false => request.answer("Done."),
        });
    let mut command = mock.upstream_of(world.brig(&batch(". --out out --jobs 1")));
    let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    eventually("the long command", || world.outside("ls $TMPDIR/brig-*/*/waiting").code == 0);
    (child, mock)
}

fn only_the_rest_is_done(world: &World, mock: &Mock) {
    mock.upstream_of(world.brig(&batch(". --out out"))).ran().ok().says("1 of 3 runs finished earlier");
    assert_eq!(mock.requests().iter().filter(|request| request.body.contains("Task a")).count(), 1);
    assert_eq!(each(world, "status"), ["completed"; 3]);
}

#[test]
fn an_interrupt_keeps_what_has_finished() {
    let world = suite(&["a", "b", "c"]);
    let (child, mock) = stuck_batch(&world);
    world.run(&batch(". --out out")).exits(1).says("another batch is writing");
    kill(Pid::from_raw(child.id() as i32), Signal::SIGINT).unwrap();
    Ran::from(child.wait_with_output().unwrap()).exits(130).says("2 of 3 runs unfinished");
    assert_eq!(each(&world, "status"), ["completed", "interrupted"]);
    only_the_rest_is_done(&world, &mock);
}

#[test]
fn sessions_end_when_the_batch_is_killed() {
    let world = suite(&["a", "b", "c"]);
    let (mut child, mock) = stuck_batch(&world);
    world.run(&["ps"]).prints("running");
    child.kill().and_then(|()| child.wait()).unwrap();
    eventually("the session's end", || world.run(&["ps"]).stdout.contains("exit 130"));
    only_the_rest_is_done(&world, &mock);
}
