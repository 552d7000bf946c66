//! Claude Code's status line: context bar, model, path, branch and marks, and the jail's profile.

mod repository;

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Deserialize;
use serde_json::json;

use self::repository::{Branch, Repository};
use super::log::{Level, Log};
use crate::host::files::read_regular;
use crate::host::text::{clip, inert_line};

const MINT: &str = "0;217;127";
const AMBER: &str = "233;165;18";
const RED: &str = "240;62;62";
const SLATE: &str = "108;117;125";
const BOLD_SKY: &str = "92;179;255;1";
const BOLD_VIOLET: &str = "164;125;255;1";

const CELLS: u32 = 19;
/// The mark for automatic compaction stands after this many cells.
const CELLS_BEFORE_MARK: u32 = 16;
const PATH_LIMIT: usize = 25;
const NAME_LIMIT: usize = 20;

#[derive(Deserialize)]
struct Payload {
    session_id: Option<String>,
    cwd: Option<PathBuf>,
    workspace: Option<Workspace>,
    model: Option<Model>,
    context_window: Option<ContextWindow>,
}

#[derive(Deserialize)]
struct Workspace {
    current_dir: Option<PathBuf>,
}

#[derive(Deserialize)]
struct Model {
    id: Option<String>,
}

#[derive(Deserialize)]
struct ContextWindow {
    used_percentage: Option<f64>,
}

/// The line for the payload on `stdin`.
pub fn render(stdin: impl Read, log: &Log) -> Result<String> {
    let payload: Payload = super::read_payload(stdin)?;
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    let pen = Pen { colour: variable("NO_COLOR").is_none() };
    let folders = [payload.workspace.and_then(|workspace| workspace.current_dir), payload.cwd];
    let folder = folders.into_iter().flatten().find(|folder| !folder.as_os_str().is_empty()).unwrap_or(".".into());
    let folder = folder.canonicalize().unwrap_or(folder);
    let repository = Repository::around(&folder);
    let branch = repository.as_ref().and_then(Repository::branch);
    let path = shorten(&place(&folder, repository.as_ref().map(Repository::root)));
    let model = payload.model.and_then(|model| model.id).unwrap_or_default();
    let used = payload.context_window.and_then(|window| window.used_percentage);
    let percent = used.map(|used| used.round().clamp(0.0, 100.0) as u32);

    let mut parts = vec![pen.bar(percent)];
    parts.extend((!model.is_empty()).then(|| pen.paint(SLATE, &fit(&model_label(&model), 60))));
    parts.push(pen.paint(BOLD_SKY, &path));
    parts.extend(branch.as_ref().map(|branch| pen.branch(branch)));
    parts.extend(variable("BRIG_PROFILE").map(|name| pen.paint(MINT, &format!("jail:{}", fit(&name, NAME_LIMIT)))));
    let waiting = variable("BRIG_STATUS").and_then(|file| read_regular(file.as_ref(), 4096).ok());
    let waiting = waiting.map(|bytes| fit(&String::from_utf8_lossy(&bytes), 80)).filter(|text| !text.is_empty());
    log.write(Level::Info, "rendered", || {
        let error = branch.as_ref().and_then(|branch| branch.counts.as_ref().err()).map(|error| format!("{error:#}"));
        let branch = branch.as_ref().map(|branch| &branch.name);
        json!({"session_id": payload.session_id, "model": model, "path": path, "branch": branch,
            "context_pct": percent, "error": error})
    });
    // On a line of its own, since Claude Code cuts off what does not fit.
    let waiting = waiting.map(|text| pen.paint(AMBER, &text) + "\n").unwrap_or_default();
    Ok(parts.join(&pen.paint(SLATE, " | ")) + "\n" + &waiting)
}

struct Pen {
    colour: bool,
}

impl Pen {
    fn paint(&self, colour: &str, text: &str) -> String {
        if self.colour && !text.is_empty() { format!("\x1b[38;2;{colour}m{text}\x1b[0m") } else { text.into() }
    }

    fn paint_on(&self, colour: &str, background: &str, text: &str) -> String {
        self.paint(&format!("{colour};48;2;{background}"), text)
    }

    fn bar(&self, percent: Option<u32>) -> String {
        let fill = match percent {
            None => SLATE,
            Some(0..70) => MINT,
            Some(70..83) => AMBER,
            Some(_) => RED,
        };
        let halves = percent.unwrap_or(0) * CELLS * 2 / 100;
        let cells = |first: u32, count: u32| {
            let halves = halves.saturating_sub(first * 2).min(count * 2) as usize;
            let empty = if self.colour { "█" } else { "░" };
            self.paint(fill, &"█".repeat(halves / 2))
                + &self.paint_on(fill, SLATE, &"▌".repeat(halves % 2))
                + &self.paint(SLATE, &empty.repeat(count as usize - halves.div_ceil(2)))
        };
        let mark = self.paint_on(RED, if halves / 2 > CELLS_BEFORE_MARK { fill } else { SLATE }, "│");
        let label = self.paint(fill, &percent.map_or("–".into(), |percent| format!("{percent}%")));
        format!("{}{mark}{} {label}", cells(0, CELLS_BEFORE_MARK), cells(CELLS_BEFORE_MARK, CELLS - CELLS_BEFORE_MARK))
    }

    fn branch(&self, branch: &Branch) -> String {
        let mut words = vec![self.paint(BOLD_VIOLET, &fit(&branch.name, NAME_LIMIT))];
        match &branch.counts {
            Err(_) => words.push(self.paint(RED, "?")),
            Ok(counts) => {
                words.extend((counts.staged + counts.changed == 0).then(|| self.paint(MINT, "✓")));
                let marks = [
                    (MINT, '+', counts.staged),
                    (AMBER, '~', counts.changed),
                    (MINT, '↑', counts.ahead),
                    (AMBER, '↓', counts.behind),
                ];
                let shown = marks.into_iter().filter(|(_, _, count)| *count > 0);
                words.extend(shown.map(|(colour, sign, count)| self.paint(colour, &format!("{sign}{count}"))));
            }
        }
        words.join(" ")
    }
}

/// `text` made safe for a terminal, in at most `limit` characters with the ellipsis.
fn fit(text: &str, limit: usize) -> String {
    let text = inert_line(text);
    if text.chars().count() > limit { clip(&text, limit - 1).into() } else { text.into() }
}

/// `claude-opus-4-6[1m]` as `O4.6-1M`.
fn model_label(id: &str) -> String {
    let name = id.rsplit("claude-").next().unwrap_or(id);
    let words: Vec<&str> = name.split(['-', '[', '@']).collect();
    let Some(family) = words.iter().find(|word| ["opus", "sonnet", "haiku"].contains(word)) else { return id.into() };
    let is_number = |word: &&str| (1..=2).contains(&word.len()) && word.bytes().all(|byte| byte.is_ascii_digit());
    // Older ids have the version before the family.
    let version: Vec<&str> = words.iter().copied().filter(|word| word != family).take_while(is_number).collect();
    format!("{}{}{}", family[..1].to_uppercase(), version.join("."), if id.contains("[1m]") { "-1M" } else { "" })
}

/// `folder` as seen from beside its repository, or else from HOME.
fn place(folder: &Path, repository: Option<&Path>) -> String {
    let from_repository = || Some(folder.strip_prefix(repository?.parent()?).ok()?.into());
    let from_home = || Some(Path::new("~").join(folder.strip_prefix(std::env::home_dir()?.canonicalize().ok()?).ok()?));
    let path: PathBuf =
        from_repository().or_else(from_home).unwrap_or_else(|| folder.file_name().map_or(folder, Path::new).into());
    path.components().as_path().to_string_lossy().into()
}

fn shorten(path: &str) -> String {
    let path = inert_line(path);
    let mut parts: Vec<&str> = path.split('/').collect();
    let mut length = path.chars().count();
    let last = parts.len() - 1;
    for part in parts.iter_mut().take(last).skip(1) {
        if length > PATH_LIMIT {
            let (initial, rest) = part.split_at(part.ceil_char_boundary(1));
            length -= rest.chars().count();
            *part = initial;
        }
    }
    if length > PATH_LIMIT && last > 1 {
        parts = vec![parts[0], "…", parts[last]];
    }
    fit(&parts.join("/"), PATH_LIMIT)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bar_reads_without_colour() {
        let bar = |percent| Pen { colour: false }.bar(percent);
        assert_eq!(bar(None), "░░░░░░░░░░░░░░░░│░░░ –");
        assert_eq!(bar(Some(50)), "█████████▌░░░░░░│░░░ 50%");
        assert_eq!(bar(Some(90)), "████████████████│█░░ 90%");
        assert_eq!(bar(Some(100)), "████████████████│███ 100%");
    }

    #[test]
    fn the_bar_turns_amber_at_70_and_red_at_83() {
        for (percent, colour) in [(69, MINT), (70, AMBER), (82, AMBER), (83, RED)] {
            assert!(Pen { colour: true }.bar(Some(percent)).starts_with(&format!("\x1b[38;2;{colour}m█")));
        }
    }

    #[test]
    fn models_get_short_labels() {
        for (id, label) in [
            ("claude-opus-4-6", "O4.6"),
            ("claude-opus-4-6[1m]", "O4.6-1M"),
            ("claude-sonnet-4-5-20250929", "S4.5"),
            ("us.anthropic.claude-haiku-4-5-20251001-v1:0", "H4.5"),
            ("claude-3-5-sonnet-20241022", "S3.5"),
            ("other-model-2", "other-model-2"),
        ] {
            assert_eq!(model_label(id), label);
        }
    }

    #[test]
    fn long_paths_lose_their_middle_first() {
        assert_eq!(shorten("shop/internal/cmd"), "shop/internal/cmd");
        assert_eq!(shorten("shop/éléments/commands/hooks"), "shop/é/commands/hooks");
        assert_eq!(shorten("shop/a/b/c/d/e/f/g/h/i/j/k/hooks"), "shop/…/hooks");
        assert_eq!(shorten("shop/a-very-long-name-for-a-folder"), "shop/a-very-long-name-fo…");
    }
}
