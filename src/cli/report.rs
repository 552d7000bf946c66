//! `brig report`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::eval::batch::output::write_shared;
use crate::eval::batch::result::RunResult;
use crate::eval::batch::summary::Summary;
use crate::eval::report;
use crate::host::machine::Machine;
use crate::host::text::{inert_line, print};
use crate::plan::Trust;
use crate::store::Store;

const PAGE: &str = "report.html";

#[derive(clap::Args)]
pub struct Report {
    /// A batch's output folder, one run's folder in it, or a session's id [default: the latest in this folder]
    #[arg(value_name = "DIR|SESSION")]
    subject: Option<PathBuf>,
    /// Where to write the page, or - for stdout [default: DIR/report.html, or brig-SESSION.html]
    #[arg(short, long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Print a batch's summary as JSON, and write no page
    #[arg(long, conflicts_with = "out")]
    json: bool,
    /// The number of tries in pass@k and pass^k [default: the repeats, up to 3]
    #[arg(short, value_name = "K")]
    k: Option<std::num::NonZeroUsize>,
}

impl Report {
    pub fn run(self) -> Result<u8> {
        let machine = super::tidied_machine()?;
        let trust = Trust::of(&machine);
        let (page, place) = match self.subject.as_deref().filter(|subject| subject.is_dir()) {
            Some(folder) => match RunResult::read(folder)?.filter(|_| !self.json) {
                Some(run) => (report::of_run(&trust.follow(folder)?, &run), folder.join(PAGE)),
                None => {
                    let summary = Summary::read(folder, self.k)?;
                    // Shards may have been copied in since. A folder that is read-only can still be reported on.
                    let _ = trust.follow(folder).and_then(|folder| summary.save(&folder));
                    if self.json {
                        return Ok(print(summary.json()?).map(|()| 0)?);
                    }
                    (report::of_batch(&folder.canonicalize()?, &summary), folder.join(PAGE))
                }
            },
            None => self.of_session(&machine)?,
        };
        match self.out.unwrap_or(place) {
            path if path == Path::new("-") => print(page)?,
            path => {
                let is_special = path.metadata().is_ok_and(|meta| !meta.is_file());
                ensure!(!is_special, "{} is not a plain file; name one, or - for stdout", path.display());
                let folder = trust.follow(path.parent().unwrap_or(&path))?;
                write_shared(&folder.join(path.file_name().unwrap_or_default()), page.as_bytes())
                    .map_err(|error| anyhow::anyhow!("{error:#}; name another place with --out"))?;
                print(format!("{}\n", inert_line(&path.to_string_lossy())))?;
            }
        }
        Ok(0)
    }

    fn of_session(&self, machine: &Machine) -> Result<(String, PathBuf)> {
        ensure!(!self.json, "--json needs a batch's output folder; for a session, use `brig log --json`");
        let (store, id) = (Store::of(machine), self.subject.as_ref().map(|id| id.to_string_lossy()));
        let record = super::records::find(&store, machine, id.as_deref());
        let record = match id {
            Some(id) => record.with_context(|| format!("there is no folder {id}"))?,
            None => record?,
        };
        let held = || crate::launch::with_held(machine, &record, |held| held.files());
        Ok((report::of_record(&store, &record, held)?, format!("brig-{}.html", record.facts.id).into()))
    }
}
