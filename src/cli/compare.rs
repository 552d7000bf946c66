//! `brig compare`.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use crate::eval::batch::compare::{Comparison, Verdict};
use crate::eval::batch::summary::Summary;
use crate::host::text::{inert_json, print, say};

const AFTER_HELP: &str = "\
Examples:
  brig compare last-week tonight
  brig compare results results --variants plain,with-skill

Exit codes: 0 no drop beyond noise, 1 usage, 2 a run has no verdict, 3 a drop.";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Compare {
    /// The output folder of the earlier batch
    before: PathBuf,
    /// That of the later one
    after: PathBuf,
    /// Set this variant of the first against that one of the second
    #[arg(long, value_name = "A,B", value_parser = two_names)]
    variants: Option<(String, String)>,
    /// Print the comparison as JSON
    #[arg(long)]
    json: bool,
}

fn two_names(text: &str) -> Result<(String, String), &'static str> {
    text.split_once(',')
        .map(|(first, second)| (first.trim().into(), second.trim().into()))
        .ok_or("name two, like plain,with-skill")
}

fn read(folder: &Path, variant: Option<&String>) -> Result<Summary> {
    let all = Summary::read(folder, None)?;
    let Some(variant) = variant else { return Ok(all) };
    let runs = Vec::from_iter(all.runs.into_iter().filter(|run| run.variant.as_ref() == Some(variant)));
    ensure!(!runs.is_empty(), "{} has no variant `{variant}`; name one that --variant gave", folder.display());
    Ok(Summary::of(runs, None))
}

impl Compare {
    pub fn run(self) -> Result<u8> {
        let (first, second) = self.variants.unzip();
        let (before, after) = (read(&self.before, first.as_ref())?, read(&self.after, second.as_ref())?);
        let comparison = Comparison::of(&before, &after);
        ensure!(
            !comparison.overall.is_empty() || comparison.has(Verdict::Unknown),
            "the two have no scenario in common under one variant; start both batches from the same folder, or give --variants"
        );
        print(if self.json {
            inert_json(&serde_json::to_string_pretty(&comparison)?).into_owned() + "\n"
        } else {
            comparison.table()
        })?;
        let (message, code) = match [Verdict::Worse, Verdict::Unknown, Verdict::Noise].map(|it| comparison.has(it)) {
            [true, ..] => ("the pass rate dropped by more than noise explains", 3),
            [_, true, _] => ("some runs have no verdict; run their batch again to finish it", 2),
            [.., true] => ("a rate moved, by no more than noise explains; more repeats can tell a smaller change", 0),
            _ => ("no pass rate dropped", 0),
        };
        say(message);
        Ok(code)
    }
}
