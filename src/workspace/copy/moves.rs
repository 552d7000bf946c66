//! Landing a folder's rename as one rename, so that hidden files and repositories in it go along.

use std::collections::HashMap;

use super::Copy;
use super::ledger::{Entry, View};
use crate::host::name::{Name, at_or_inside};
use crate::host::node::Kind;
use crate::host::tree::HOST;
use crate::workspace::classify::Facts;
use crate::workspace::land::journal::{Journal, Row};
use crate::workspace::secrets;
use crate::workspace::watch::{Dirty, Watcher};

impl Copy {
    /// The outermost folders that the agent has renamed, each with its new path.
    pub fn renamed_folders(&self) -> Vec<(Name, Name)> {
        let gone = self.copy_changes.iter().filter(|(_, now)| now.is_none());
        let gone: HashMap<_, _> = gone
            .filter_map(|(path, _)| {
                Some((self.ledger.get(path).copy.filter(|was| was.is_folder() && was.born_ns != 0)?.identity(), path))
            })
            .collect();
        let mut renamed = Vec::<(Name, Name)>::new();
        for (to, now) in self.copy_changes.iter().take(if gone.is_empty() { 0 } else { usize::MAX }) {
            let from = now
                .filter(|now| now.is_folder() && self.ledger.get(to).host.is_none())
                .and_then(|now| gone.get(&now.identity()));
            let is_outermost = |from: &&&Name| {
                !renamed.iter().any(|(outer_from, outer_to)| from.starts_with(outer_from) || to.starts_with(outer_to))
            };
            renamed.extend(from.filter(is_outermost).map(|from| ((*from).clone(), to.clone())));
        }
        renamed
    }

    /// Lands the rename if it is harmless, and says whether it did. Otherwise its files are judged one by one.
    pub fn land_rename(
        &mut self,
        (from, to): (&Name, &Name),
        facts: &Facts,
        journal: &mut Journal,
        watcher: Option<&Watcher>,
    ) -> bool {
        let scope = self.scope();
        let is_still_hidden = |path: &Name, entry: &Entry| {
            let kinds = [path.clone(), path.moved(from, to)].map(|path| secrets::kind_of(scope.relative(&path)));
            let is_special = entry.host.is_some_and(|host| host.kind == Kind::Special);
            !scope.revealed.contains(path)
                && (entry.view == View::Whole || is_special || (kinds[0].is_some() && kinds[0] == kinds[1]))
        };
        let known = at_or_inside(self.ledger.entries(), from);
        let files = Vec::from_iter(known.filter_map(|(path, entry)| Some((path, entry.host?.kind))));
        let may_land = facts.allows_rename(scope, (from, to), &files)
            && at_or_inside(self.ledger.entries(), from).all(|(path, entry)| is_still_hidden(path, entry))
            && at_or_inside(&self.host_changes, from).next().is_none()
            && !self.left_out.iter().any(|folder| folder.starts_with(from) || from.starts_with(folder))
            // The folders above it are no part of a repository, or of what would pass for one.
            && to.ancestors().take_while(|above| scope.covers(above)).all(|above| HOST.kind(&above.join("HEAD")).is_none());
        let rename = |_: &_| HOST.place(from)?.move_to(&HOST.make_place(to)?);
        if !may_land || journal.record(Row::Renamed { from: from.clone(), to: to.clone() }, rename).is_err() {
            return false;
        }

        for (path, entry) in
            Vec::from_iter(at_or_inside(self.ledger.entries(), from).map(|(path, entry)| (path.clone(), *entry)))
        {
            self.ledger.set(&path, Entry::default());
            self.ledger.set(&path.moved(from, to), entry);
        }
        for (folder, mirror) in Vec::from_iter(
            at_or_inside(self.ledger.mirrors(), from).map(|(path, mirror)| (path.clone(), mirror.clone())),
        ) {
            let moved = self.base(&folder).and_then(|base| self.save_base(&folder.moved(from, to), &base));
            self.ledger.set_mirror(&folder, None);
            self.ledger.set_mirror(
                &folder.moved(from, to),
                moved.ok().map(|()| super::ledger::Mirror { built_fingerprint: 0, ..mirror }),
            );
        }
        self.has_new_hidden = true;
        let both = [from.clone(), to.clone()];
        let _ = self.scan(Dirty { host: both.clone().into(), copy: both.into(), is_everything: false }, watcher);
        true
    }
}
