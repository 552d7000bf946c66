//! A run's patch, with an item for each file.

use std::path::Path;

use maud::{Markup, html};

use super::excerpt::Excerpt;
use crate::eval::batch::output::read_kept;
use crate::host::text::clip;

const FILE_START: &str = "diff --git ";
const READ_LIMIT: u64 = 64 << 20;
const LINE_LIMIT: usize = 2000;

/// `text` follows [`FILE_START`]. About `limit` bytes of it are shown.
fn file(text: &str, limit: usize) -> Markup {
    let (names, rest) = text.split_once('\n').unwrap_or((text, ""));
    let name = names.rsplit_once(" b/").map_or(names, |(_, name)| name);
    let (head, hunks) = rest.find("\n@@").map_or((rest, ""), |start| (&rest[..start], &rest[start + 1..]));
    let signs = |sign: char| hunks.lines().filter(|line| line.starts_with(sign)).count();
    let notes = Vec::from_iter(head.lines().filter(|line| !line.starts_with("--- ") && !line.starts_with("+++ ")));
    let shown = &hunks[..hunks.floor_char_boundary(limit)];
    html! { li {
        code { (clip(name, 300)) } " " small { "+" (signs('+')) " −" (signs('-')) " " (clip(&notes.join(", "), 300)) }
        @if !hunks.is_empty() { pre.diff {
            @for line in shown.lines().map(|line| clip(line, LINE_LIMIT)) {
                @match line.chars().next() {
                    Some('+') => ins { (line) },
                    Some('-') => del { (line) },
                    Some('@') => span.hunk { (line) },
                    _ => { (line) "\n" },
                }
            }
            @if shown.len() < hunks.len() { span.hunk { "The rest is in the run's patch.diff." } }
        } }
    } }
}

/// Keeps about `limit` bytes.
pub fn read(path: &Path, limit: usize) -> Excerpt {
    let (text, mut files) = (read_kept(path, READ_LIMIT).unwrap_or_default(), Excerpt::new(limit));
    let patch = format!("\n{text}");
    patch.split(&format!("\n{FILE_START}")).skip(1).for_each(|text| files.push(file(text, (limit / 6).min(200_000))));
    files
}
