//! Where a link of the agent's would lead the host's programs.

use std::path::Path;

use crate::host::name::Name;
use crate::host::node::Kind;
use crate::host::paths::real;
use crate::host::tree::HOST;
use crate::workspace::changes::Changes;
use crate::workspace::classify::plainly;
use crate::workspace::scope::{Scope, Sight};

const MAX_HOPS: usize = 16;

/// Whether the jail could read the host's real path `path`, or has it in its copy.
fn is_in_sight(scope: &Scope, path: &Path) -> bool {
    if scope.root_of(path).is_some() || path == Path::new("/dev/null") {
        return true;
    }
    let above = scope.outside.iter().filter(|(top, _)| path.starts_with(top));
    match above.max_by_key(|(top, _)| top.bytes().len()).map(|(_, sight)| sight) {
        // These differ for each process that looks.
        _ if path.starts_with("/proc") || path.starts_with("/dev") => false,
        Some(Sight::All) => true,
        Some(Sight::Public) => HOST.find(path).is_none_or(|node| node.mode & 0o004 != 0),
        Some(Sight::Nothing) | None => false,
    }
}

/// Whether a link at `path` to `target` leads out of the folder, to what the jail could not read.
/// `staged` gives the target of any link that is to land with it.
pub fn leads_out(scope: &Scope, path: &Path, target: &Path, staged: &dyn Fn(&Path) -> Option<Name>) -> bool {
    let step = |link: &Path, target: &Path| plainly(link.parent()?, &scope.on_host(target));
    let mut next = step(path, target);
    for _ in 0..MAX_HOPS {
        let Some(end) = next else { return true };
        let Some((link, target)) = end.ancestors().find_map(|above| Some((above, staged(above)?))) else {
            return end.starts_with("/proc") || !is_in_sight(scope, &real(&end));
        };
        next = step(link, &target).map(|start| end.moved(link, &start));
    }
    true
}

/// The agent's links that lead out.
pub fn outward(changes: &Changes) -> impl Iterator<Item = &Name> {
    let staged = move |path: &Path| {
        let change =
            changes.files.get(path.as_os_str()).filter(|it| it.new.is_some_and(|new| new.kind == Kind::Link))?;
        changes.content(change, 1 << 16).map(Name::from_bytes)
    };
    let is_outward = move |path: &&Name| staged(path).is_some_and(|it| leads_out(&changes.scope, path, &it, &staged));
    changes.files.keys().filter(is_outward)
}
