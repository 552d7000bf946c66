//! brig as a library: shows what a profile would do with a prompt, or with `--run` does it.
//!
//! ```sh
//! cargo run --example library -- crankfix "fix bug X"
//! ```

use brig::{Job, Task};

fn main() -> anyhow::Result<std::process::ExitCode> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let [profile, prompt, rest @ ..] = &args[..] else { anyhow::bail!("usage: library PROFILE PROMPT [--run]") };
    let mut job = Job::new(Task::Agent { prompt: Some(prompt.clone()), args: Vec::new(), resumes: None });
    job.is_for_show = rest != ["--run"];

    let plan = brig::build(brig::get(profile)?, &job)?;
    if job.is_for_show {
        print!("{}", brig::render(&plan));
        return Ok(0.into());
    }
    Ok(brig::launch(plan)?.into())
}
