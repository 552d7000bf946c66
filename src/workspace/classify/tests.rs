use super::*;
use crate::host::node::{Kind, Node};
use crate::workspace::changes::{Change, RepositoryChange};
use crate::workspace::git::snapshot::{Edit, Item, Stage, Value};
use crate::workspace::scope::Scope;

fn name(inner: &str) -> Name {
    Name::of("/w").child(inner)
}

fn host() -> (Changes, Facts) {
    let mut scope = Scope { roots: vec![name("")], ..Scope::default() };
    scope.denied.paths.insert(name("deploy/run.sh"));
    scope.hidden.paths.insert(name("private"));
    scope.shared.paths.insert(name("data"));
    let mut facts =
        Facts { git_folders: [name(".git"), name("bare")].into(), forged: [name("docs")].into(), ..Facts::default() };
    facts.protect(&name("tools/hooks"));
    facts.environments.push(name(".venv"));
    facts.repositories.insert(
        name(".git"),
        Evidence { exists: true, has_history: true, tops: [(Name::default(), name(""))].into(), ..Evidence::default() },
    );
    (Changes { scope, ..Changes::default() }, facts)
}

#[test]
fn files_are_judged_by_the_tree_as_it_would_be() {
    use Kind::{File, Folder, Link};
    use Reason::{Denied, Protected, ReplacesHidden};
    for (path, old, new, reason) in [
        ("src/main.rs", Some(File), Some(File), None),
        ("tools/other", None, Some(Link), None),
        ("tools", None, Some(Folder), None),
        ("tools", None, Some(Link), Some(Protected)),
        ("TOOLS/Hooks/pre-push", None, Some(File), Some(Protected)),
        (".vscode/tasks.json", Some(File), None, Some(Protected)),
        ("node_modules/a/.vscode/tasks.json", Some(File), None, None),
        (".git/hooks/x.sample", None, Some(File), None),
        (".git/hooks/x.sample", None, Some(Link), Some(Protected)),
        (".git/MERGE_HEAD", Some(File), None, None),
        (".git/unheard-of", None, Some(File), Some(Protected)),
        ("bare/hooks/update", None, Some(File), Some(Protected)),
        ("a/.G\u{200c}IT/description", None, Some(File), Some(Protected)),
        ("a/.git", None, Some(File), Some(Protected)),
        ("a/HEAD", None, Some(File), Some(Protected)),
        ("docs/objects", None, Some(Folder), Some(Protected)),
        (".venv/bin/activate", Some(File), Some(File), Some(Protected)),
        (".venv/bin/pytest", None, Some(File), None),
        ("private/x", None, Some(File), Some(ReplacesHidden)),
        ("deploy/run.sh", Some(File), Some(File), Some(Denied)),
        ("deploy", Some(Folder), None, Some(Denied)),
    ] {
        let (mut changes, facts) = host();
        let [old, new] = [old, new].map(|kind| kind.map(|kind| Node { kind, ..Node::default() }));
        changes.files.insert(name(path), Change { old, new, ..Change::default() });
        assert_eq!(classify(&changes, &facts).into_values().next().map(|hold| hold.reason), reason, "{path}");
    }
}

#[test]
fn settings_and_index_entries_land_only_if_known_to_be_harmless() {
    let setting = |section: &str, key: &str, value: &str| {
        let item =
            Item::Setting { file: Name::of("config"), section: section.into(), subsection: None, name: key.into() };
        (item, Value::Lines(vec![Name::of(value)]))
    };
    let gitlink = |path: &str| {
        let stage =
            Stage { number: 0, mode: 0o160000, id: "1".repeat(40), skips_worktree: false, intends_to_add: false };
        (Item::Entry { checkout: Name::default(), path: Name::of(path) }, Value::Stages(vec![stage]))
    };
    for ((item, value), reason) in [
        (setting("pull", "rebase", "true"), None),
        (setting("core", "filemode", "broken"), Some(Reason::Protected)),
        (setting("core", "repositoryformatversion", "9"), Some(Reason::Protected)),
        (setting("branch", "remote", "origin"), None),
        (setting("branch", "remote", "https://example.com/r"), Some(Reason::Protected)),
        (setting("remote", "url", "https://example.com/r"), Some(Reason::Protected)),
        (setting("core", "worktree", "../sub"), Some(Reason::Protected)),
        (setting("unheard", "of", "x"), Some(Reason::Protected)),
        (gitlink("lib"), None),
        (gitlink("data/x"), Some(Reason::Protected)),
        (gitlink("../x"), Some(Reason::BadPath)),
        (gitlink("/x"), Some(Reason::BadPath)),
        (gitlink(".GIT./logs/x"), Some(Reason::BadPath)),
    ] {
        let (mut changes, facts) = host();
        let edits = [(item.clone(), Edit { old: None, new: Some(value) })].into();
        changes.repositories.insert(name(".git"), RepositoryChange { edits, ..RepositoryChange::default() });
        assert_eq!(classify(&changes, &facts).into_values().next().map(|hold| hold.reason), reason, "{item:?}");
    }
}
