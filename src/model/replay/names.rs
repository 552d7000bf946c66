//! The names that differ from run to run, such as a task's id or a temporary folder.
//!
//! A recording notes where the model first saw each one that it went on to use. A replay looks in the same place,
//! and puts what it finds there into the later replies.

use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, MatchKind};
use indexmap::{IndexMap, IndexSet};
use regex_lite::Regex;

use crate::model::dialect::News;

/// The most names of one kind that are taken from one request.
const LIMIT: usize = 200;
const UUID: &str = "[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}";

struct Kind {
    name: &'static str,
    /// Its first group is the name.
    pattern: Regex,
    /// It also comes in reminders. Other kinds count only in results, whose order does not depend on timing.
    is_announced: bool,
}

static KINDS: LazyLock<Vec<Kind>> = LazyLock::new(|| {
    let kinds = [
        ("plan", r"(/[\w./-]*/plans/[\w-]+\.md)".to_owned(), true),
        ("scratchpad", format!(r"(/[\w./-]*/{UUID}/scratchpad)"), true),
        ("output", format!(r"(/[\w./-]*/{UUID}/[\w./-]*\w)"), false),
        ("task", r"(?:\bID: |agentId: |\(task |\bjob )([\w-]{6,})".to_owned(), false),
        ("process", r#"(?:running with session ID |"session_id":)(\d{4,})"#.to_owned(), false),
        ("workflow", r"\b(wf_[0-9a-f-]{6,})".to_owned(), false),
        ("temporary", r"/tmp/([\w.-]*[\w-]{6})".to_owned(), false),
        ("uuid", format!("({UUID})"), false),
        ("hash", r"\b([0-9a-f]{7,64})\b".to_owned(), false),
        ("short_hash", r"\b([0-9a-f]{7})[0-9a-f]{1,57}\b".to_owned(), false),
    ];
    let compile = |(name, pattern, is_announced): (_, String, _)| {
        Some(Kind { name, pattern: Regex::new(&pattern).ok()?, is_announced })
    };
    kinds.into_iter().filter_map(compile).collect()
});

/// The names in a request, under keys such as `task.2` for the second of that kind.
pub fn found_in(news: &News) -> IndexMap<String, String> {
    let mut found = IndexMap::new();
    for kind in KINDS.iter() {
        let texts = news.results.iter().map(|result| &result.text).chain(kind.is_announced.then_some(&news.text));
        let matches = texts.flat_map(|text| kind.pattern.captures_iter(text)).filter_map(|found| found.get(1));
        let mut distinct = IndexSet::<&str>::from_iter(matches.map(|name| name.as_str()).take(LIMIT));
        // An id that happens to look like a hash would shift the places of the real ones.
        distinct.retain(|name| {
            !found.iter().any(|(key, other): (&String, &String)| key.starts_with("task") && other.starts_with(name))
        });
        found.extend((1..).zip(distinct).map(|(place, name)| (format!("{}.{place}", kind.name), name.to_owned())));
    }
    found
}

/// From the names of a recording to those of this run.
#[derive(Debug, Default)]
pub struct Renames(IndexMap<String, String>);

impl Renames {
    pub fn learn(&mut self, recorded: &IndexMap<String, String>, news: &News) {
        if recorded.is_empty() {
            return;
        }
        let found = found_in(news);
        // One that is still there is the same on every run, wherever it now stands.
        let changed = recorded.iter().filter(|(_, old)| !old.is_empty() && !found.values().any(|name| name == *old));
        self.0.extend(changed.filter_map(|(key, old)| Some((old.clone(), found.get(key)?.clone()))));
    }

    pub fn renamer(&self) -> impl Fn(&str) -> String {
        let finder = AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(self.0.keys()).ok();
        let new = Vec::from_iter(self.0.values());
        move |text| finder.as_ref().map_or_else(|| text.to_owned(), |finder| finder.replace_all(text, &new))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::dialect::CallResult;

    fn news(text: &str) -> News {
        News { results: vec![CallResult { call: "c".into(), is_error: None, text: text.into() }], ..News::default() }
    }

    #[test]
    fn a_name_follows_its_place_unless_it_is_still_there() {
        let recorded = found_in(&news("with ID: bqwertyui. /tmp/tmp.AbCdEfGh\n1234abcd5678 fixed\nfeedbee"));
        let mut renames = Renames::default();
        renames.learn(&recorded, &news("with ID: b00000001. /tmp/tmp.ZZZZZZ12\n9876fedc5432 fixed\naaaaaaa feedbee"));
        assert_eq!(
            renames.renamer()("bqwertyui /tmp/tmp.AbCdEfGh/x 1234abc 1234abcd5678 feedbee"),
            "b00000001 /tmp/tmp.ZZZZZZ12/x 9876fed 9876fedc5432 feedbee"
        );
    }
}
