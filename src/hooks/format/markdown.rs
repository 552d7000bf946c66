//! Markdown, formatted in process. A second parser reads the text before and after, and a result
//! that means something else is thrown away.

use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use dprint_plugin_markdown::configuration::{ConfigurationBuilder, HardBreakKind};
use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd, TextMergeStream};

use crate::hooks::{line_ending, split_mark};

const NESTING_LIMIT: usize = 64;
/// Aligning pads every row of a table to the width of its widest.
const TABLE_LIMIT: usize = 16 << 20;

/// Thousands of unclosed `$` or `](` in one paragraph take the parsers quadratic time, so the work
/// has a deadline that grows with the size of the text.
pub fn format(text: &str, is_mdx: bool) -> Result<String> {
    let seconds = 2 + text.len() as u64 / 400_000;
    let (sender, receiver) = mpsc::channel();
    let text = text.to_owned();
    std::thread::Builder::new().stack_size(64 << 20).spawn(move || sender.send(format_document(&text, is_mdx)))?;
    let result = receiver.recv_timeout(Duration::from_secs(seconds));
    result.ok().with_context(|| format!("formatting took longer than the limit of {seconds} seconds"))?
}

fn format_document(text: &str, is_mdx: bool) -> Result<String> {
    let (mark, text) = split_mark(text);
    let (front_matter, body) = text.split_at(front_matter_length(text)?);
    let body = body.replace("\r\n", "\n");
    let before = meaning(&body)?;
    check_dialect(&before, is_mdx)?;
    check_tables(&body)?;
    let formatted = settle(&body)?;
    ensure!(formatted == body || meaning(&formatted)? == before, "formatting would change how it renders");
    let ending = line_ending(text);
    let gap = if front_matter.is_empty() || formatted.is_empty() { "" } else { ending };
    let result = format!("{front_matter}{gap}{}", formatted.replace('\n', ending));
    // A rule that has moved up to the first line would be read as the start of front matter.
    let same_front = front_matter_length(&result).is_ok_and(|length| length == front_matter.len());
    ensure!(same_front, "formatting would turn its first lines into front matter");
    Ok(format!("{mark}{result}"))
}

/// The length of a YAML, TOML or JSON header, with its last line ending.
fn front_matter_length(text: &str) -> Result<usize> {
    let mut lines = text.split_inclusive('\n');
    let first = lines.next().unwrap_or_default();
    let closers: &[&str] = match first.trim_end() {
        "---" => &["---", "..."],
        "+++" => &["+++"],
        "{" => &["}"],
        _ => return Ok(0),
    };
    let mut length = first.len();
    for line in lines {
        length += line.len();
        if closers.contains(&line.trim_end()) {
            return Ok(length);
        }
    }
    bail!("its front matter has no closing `{}`", closers[0])
}

fn check_tables(body: &str) -> Result<()> {
    let mut padded = 0;
    for block in body.split("\n\n").filter(|block| block.contains('|')) {
        let mut widths: Vec<usize> = Vec::new();
        for (column, cell) in block.lines().flat_map(|line| line.split('|').enumerate()) {
            widths.resize(widths.len().max(column + 1), 0);
            widths[column] = widths[column].max(cell.len() + 1);
        }
        padded += widths.iter().sum::<usize>() * block.lines().count();
    }
    ensure!(padded <= TABLE_LIMIT, "aligning its tables would exceed the limit of {} MiB", TABLE_LIMIT >> 20);
    Ok(())
}

/// Formats until nothing more changes.
fn settle(body: &str) -> Result<String> {
    let config = ConfigurationBuilder::new()
        .hard_break_kind(if body.contains("\\\n") { HardBreakKind::Backslash } else { HardBreakKind::DoubleSpace })
        .code_block_skip_format(true)
        .code_block_preserve_indentation(true)
        .code_block_preserve_blank_lines(true)
        .html_skip_format(true)
        .table_min_column_width(3)
        .ignore_directive("prettier-ignore")
        .ignore_start_directive("prettier-ignore-start")
        .ignore_end_directive("prettier-ignore-end")
        .build();
    let mut text = body.to_owned();
    for _ in 0..4 {
        match dprint_plugin_markdown::format_text(&text, &config, |_, _, _| Ok(None))? {
            Some(next) => text = next,
            None => return Ok(text),
        }
    }
    bail!("formatting does not settle on one result")
}

/// What a reader gets, without the spelling: runs of spaces count only in code.
fn meaning(text: &str) -> Result<Vec<Event<'_>>> {
    let options = Options::ENABLE_TABLES
        | Options::ENABLE_FOOTNOTES
        | Options::ENABLE_STRIKETHROUGH
        | Options::ENABLE_TASKLISTS
        | Options::ENABLE_MATH
        | Options::ENABLE_GFM
        | Options::ENABLE_DEFINITION_LIST;
    let (mut depth, mut in_code) = (0, false);
    let mut events = Vec::new();
    for event in TextMergeStream::new(Parser::new_ext(text, options)) {
        match &event {
            Event::Start(tag) => (depth, in_code) = (depth + 1, matches!(tag, Tag::CodeBlock(_))),
            Event::End(_) => (depth, in_code) = (depth - 1, false),
            _ => {}
        }
        ensure!(depth <= NESTING_LIMIT, "it nests deeper than the limit of {NESTING_LIMIT} levels");
        events.push(match event {
            Event::Text(text) if in_code => Event::Text(text.trim_end_matches('\n').to_owned().into()),
            Event::Text(text) => Event::Text(squeeze(&text).into()),
            Event::Html(html) => Event::Html(html.trim_end_matches('\n').to_owned().into()),
            Event::Start(Tag::CodeBlock(CodeBlockKind::Indented)) => {
                Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced("".into())))
            }
            event => event,
        });
    }
    Ok(events)
}

fn squeeze(text: &str) -> String {
    let mut chars: Vec<char> = text.chars().map(|c| if c == '\t' { ' ' } else { c }).collect();
    chars.dedup_by(|a, b| *a == ' ' && *b == ' ');
    chars.into_iter().collect()
}

/// Refuses the dialects in which indentation and spacing mean what neither parser knows of.
fn check_dialect(events: &[Event], is_mdx: bool) -> Result<()> {
    for pair in events.windows(2) {
        let opens = |starts: &[&str]| {
            matches!(pair, [Event::Start(Tag::Paragraph | Tag::Item) | Event::SoftBreak, Event::Text(text)]
                if starts.iter().any(|start| text.starts_with(start)))
        };
        ensure!(!opens(&["!!! ", "??? ", "???+ ", "=== \""]), "it has MkDocs blocks, which formatting would break");
        let is_script = match pair {
            [Event::Text(_), Event::End(TagEnd::CodeBlock)] => false,
            [Event::Text(text), _] => text.contains(['{', '<']),
            _ => opens(&["import ", "export "]) || matches!(pair[0], Event::Html(_) | Event::InlineHtml(_)),
        };
        ensure!(!(is_mdx && is_script), "it holds JavaScript; name a formatter for `mdx` in {}", super::USER_FILE);
    }
    Ok(())
}

#[cfg(test)]
mod tests;
