//! Landing a folder's rename as one rename, so that hidden files and repositories in it go along.

use std::collections::HashMap;

use super::Copy;
use super::ledger::{Entry, Mirror, View};
use crate::host::name::{Name, at_or_inside, paths_at_or_inside};
use crate::host::node::Kind;
use crate::host::tree::HOST;
use crate::workspace::classify::Facts;
use crate::workspace::ignores::Ignores;
use crate::workspace::land::journal::{Journal, Row};
use crate::workspace::secrets;
use crate::workspace::watch::{Dirty, Watcher};

impl Copy {
    /// The outermost folders that the agent has renamed, each with its new path.
    pub fn renamed_folders(&self) -> Vec<(Name, Name)> {
        if self.has_diverged() {
            return Vec::new();
        }
        let old_folder = |path: &Name| self.ledger.get(path).copy.filter(|was| was.is_folder() && was.born_ns != 0);
        let gone = self.copy_changes.iter().filter(|(_, now)| now.is_none());
        let gone: HashMap<_, _> = gone.filter_map(|(path, _)| Some((old_folder(path)?.identity(), path))).collect();
        let mut renamed = Vec::<(Name, Name)>::new();
        for (to, now) in &self.copy_changes {
            let Some(from) = now.filter(|now| now.is_folder()).and_then(|now| gone.get(&now.identity())) else {
                continue;
            };
            let is_inner = renamed.iter().any(|outer| from.starts_with(&outer.0) || to.starts_with(&outer.1));
            if !is_inner && self.ledger.get(to).host.is_none() {
                renamed.push(((*from).clone(), to.clone()));
            }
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
        let (mut before, mut after) = (Ignores::new(&HOST, scope), Ignores::new(&self.tree, scope));
        let is_uncovered =
            |path: &Name| before.is_ignored(path, false) && !after.is_ignored(&path.moved(from, to), false);
        let uncovers = self.hidden().filter(|path| path.starts_with(from)).any(is_uncovered);
        let known = at_or_inside(self.ledger.entries(), from);
        let files = Vec::from_iter(known.filter_map(|(path, entry)| Some((path, entry.host?.kind))));
        let comes_to_lead_out = |(path, _): &(&Name, Kind)| {
            let leads_out =
                |link: &Name, target: &_| crate::workspace::facts::leads_out(scope, link, target, &|_| None);
            path.read_link().is_ok_and(|target| target.is_relative() && leads_out(&path.moved(from, to), &target))
        };
        let may_land = !uncovers && facts.allows_rename(scope, (from, to), &files)
            && (from.parent() == to.parent() || !files.iter().filter(|it| it.1 == Kind::Link).any(comes_to_lead_out))
            && at_or_inside(self.ledger.entries(), from).all(|(path, entry)| is_still_hidden(path, entry))
            && at_or_inside(&self.host_changes, from).next().is_none()
            && !self.left_out.iter().any(|folder| folder.starts_with(from) || from.starts_with(folder))
            // The folders above it are no part of a repository, or of what would pass for one.
            && to.ancestors().take_while(|above| scope.covers(above)).all(|above| HOST.kind(&above.join("HEAD")).is_none());
        let rename = |_: &_| HOST.place(from)?.move_to(&HOST.make_place(to)?);
        if !may_land || journal.record(Row::Renamed { from: from.clone(), to: to.clone() }, rename).is_err() {
            return false;
        }

        for path in paths_at_or_inside(self.ledger.entries(), from) {
            self.ledger.set(&path.moved(from, to), self.ledger.get(&path));
            self.ledger.set(&path, Entry::default());
        }
        for folder in paths_at_or_inside(self.ledger.mirrors(), from) {
            let is_moved = self.base(&folder).and_then(|base| self.save_base(&folder.moved(from, to), &base)).is_ok();
            let mirror = self.ledger.mirrors().get(&folder).filter(|_| is_moved).cloned();
            self.ledger.set_mirror(&folder, None);
            // The store that it borrows goes by the old name, so it gets copies from now on.
            let mirror = mirror.map(|it| Mirror { built_fingerprint: 0, is_lent: false, ..it });
            self.ledger.set_mirror(&folder.moved(from, to), mirror);
        }
        self.has_new_hidden = true;
        let both = [from.clone(), to.clone()];
        let _ = self.scan(Dirty { host: both.clone().into(), copy: both.into(), ..Dirty::default() }, watcher);
        true
    }
}
