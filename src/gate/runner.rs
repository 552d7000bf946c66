//! `brig __gate`: the MCP server that Claude Code starts inside the jail.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::Stdio;
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::{Signal, killpg};
use serde_json::Value;

use super::{ADDRESS_VARIABLE, Command, Order, TOKEN_VARIABLE, tool_result};

/// How much of the start of a command's output is kept, and of its end.
const KEPT: usize = 30_000;

pub fn serve() -> Result<()> {
    let address = std::env::var(ADDRESS_VARIABLE).context("only brig starts this command")?;
    let stream = TcpStream::connect(address)?;
    stream.set_nodelay(true)?;
    (&stream).write_all(format!("{}\n", std::env::var(TOKEN_VARIABLE).unwrap_or_default()).as_bytes())?;
    let mut orders = BufReader::new(&stream).lines();
    // Read on the side, so that a call can be cancelled while it runs.
    let ((sender, messages), cancelled) = (mpsc::channel(), Arc::new(Mutex::new(Vec::<Value>::new())));
    let noted = cancelled.clone();
    std::thread::Builder::new().spawn(move || {
        io::stdin().lines().map_while(Result::ok).try_for_each(|line| {
            let parsed = Some(&line)
                .filter(|line| line.contains("notifications/cancelled"))
                .and_then(|line| serde_json::from_str::<Value>(line).ok());
            crate::host::threads::locked(&noted).extend(parsed.map(|message| message["params"]["requestId"].clone()));
            sender.send(line)
        })
    })?;
    for message in messages {
        (&stream).write_all((message + "\n").as_bytes())?;
        let reply = match serde_json::from_str(&orders.next().context("the launcher has gone")??)? {
            Order::Nothing => continue,
            Order::Reply(reply) => reply,
            Order::Run { id, command, reminder } => {
                let (output, failure) = run(command, || crate::host::threads::locked(&cancelled).contains(&id))
                    .unwrap_or_else(|error| (String::new(), Some(format!("{error:#}"))));
                let is_error = failure.is_some();
                let parts = [
                    reminder.map(|reminder| format!("Reminder: {reminder}")),
                    Some(output).filter(|output| !output.is_empty()),
                    failure,
                ];
                let text = parts.into_iter().flatten().reduce(|all, next| format!("{all}\n{next}"));
                tool_result(&id, text.as_deref().unwrap_or("Done, with no output."), is_error)
            }
        };
        crate::host::text::print(format!("{reply}\n"))?;
    }
    Ok(())
}

/// The command's output, and how it failed if it did.
fn run(command: Command, is_cancelled: impl Fn() -> bool) -> Result<(String, Option<String>)> {
    let (program, args) = command.argv.split_first().context("the command is empty")?;
    let (mut output, writer) = io::pipe()?;
    let stdin = if command.stdin.is_empty() { Stdio::null() } else { Stdio::piped() };
    let spawned = std::process::Command::new(program)
        .args(args)
        .stdin(stdin)
        .stdout(writer.try_clone()?)
        .stderr(writer)
        .process_group(0)
        .spawn();
    let mut child = spawned.with_context(|| format!("cannot run `{program}`"))?;
    if let Some(mut pipe) = child.stdin.take() {
        std::thread::spawn(move || pipe.write_all(command.stdin.as_bytes()));
    }

    let deadline = Instant::now() + Duration::from_secs(command.timeout_s.into());
    let (mut start, mut end, mut total, mut chunk) = (Vec::new(), VecDeque::new(), 0, vec![0; 64 << 10]);
    let (mut exited_at, mut is_open, mut pause) = (None, true, Duration::from_micros(20));
    let failure = loop {
        let is_late = Instant::now() > deadline;
        if is_late || is_cancelled() {
            let _ = (killpg(nix::unistd::Pid::from_raw(child.id() as i32), Signal::SIGKILL), child.wait());
            let limit = crate::host::text::count(command.timeout_s as usize, "second");
            break Some(if is_late { format!("Stopped after {limit}.") } else { "Cancelled.".into() });
        }
        // A server that the command left running may keep the output open, and keep writing to it.
        exited_at = exited_at.or(child.try_wait()?.map(|_| Instant::now()));
        is_open &= exited_at.is_none_or(|at: Instant| at.elapsed() < Duration::from_millis(100));
        if is_open && poll(&mut [PollFd::new(output.as_fd(), PollFlags::POLLIN)], 100u8) == Ok(1) {
            let length = output.read(&mut chunk)?;
            let (first, rest) = chunk[..length].split_at(length.min(KEPT - start.len()));
            start.extend_from_slice(first);
            end.extend(rest);
            end.drain(..end.len().saturating_sub(KEPT));
            (total, is_open) = (total + length, length > 0);
        } else if let Some(status) = child.try_wait()? {
            break (!status.success()).then(|| format!("Failed with {status}."));
        } else if !is_open {
            std::thread::sleep(pause);
            pause = (pause * 2).min(Duration::from_millis(50));
        }
    };
    let left_out = total - start.len() - end.len();
    let gap = if left_out > 0 { format!("\n[{left_out} bytes left out]\n") } else { String::new() };
    Ok((String::from_utf8_lossy(&[&start[..], gap.as_bytes(), end.make_contiguous()].concat()).into_owned(), failure))
}
