//! `brig format`.

use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::hooks::format::{Formatters, Formatting};
use crate::host::machine::Machine;
use crate::host::text::{print, say};

#[derive(clap::Args)]
pub struct Format {
    /// The files to format in place. After a first word of `go`, `markdown` or `rust`, the files or stdin are
    /// read as that language and the result goes to stdout
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Format even what the ignore files list
    #[arg(long)]
    force: bool,
}

impl Format {
    pub fn run(self) -> Result<u8> {
        let machine = Machine::current()?;
        let formatters = Formatters::load(&machine)?;
        let extension = match self.files.first().and_then(|word| word.to_str()) {
            Some("go") => Some("go"),
            Some("markdown") => Some("md"),
            Some("rust") => Some("rs"),
            _ => None,
        };
        if let (Some(extension), [_]) = (extension, &self.files[..]) {
            print(formatters.preview(extension, None, self.force).context("cannot format stdin")?)?;
            return Ok(0);
        }
        let format = |file: &PathBuf| -> Result<()> {
            if let Some(extension) = extension {
                return Ok(print(formatters.preview(extension, Some(file), self.force)?)?);
            }
            anyhow::ensure!(file.metadata()?.is_file(), "it is not a regular file; name each file to format");
            match formatters.rewrite(file, self.force)? {
                Formatting::Formatted(_) => super::setup::print_line(format_args!("formatted {}", file.display()))?,
                Formatting::Unchanged => {}
                Formatting::Skipped(reason) => say(format_args!("skipped {}: {reason}", file.display())),
            }
            Ok(())
        };
        let mut code = 0;
        for file in self.files.iter().skip(extension.is_some().into()) {
            if let Err(error) = format(file) {
                say(format_args!("cannot format {}: {error:#}", file.display()));
                code = 1;
            }
        }
        Ok(code)
    }
}
