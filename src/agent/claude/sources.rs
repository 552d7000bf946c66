//! Which instructions, skills and settings Claude Code loads.
//!
//! In a folder of the user's, what it is to load reaches it as its own "user" config. The folder is then
//! left as it is, and its hooks, settings and servers stay unread.

use std::path::Path;

use anyhow::Result;

use super::CONFIG_FOLDER;
use super::setup::Builder;
use crate::config::{FromProject, Project};
use crate::host::paths::real;
use crate::host::text::word;

impl Builder<'_> {
    pub fn add_sources(&mut self) -> Result<()> {
        let (at, config) = (self.at, self.at.config);
        let has_project = config.project.is_some();
        let mut sources = match &config.sdk.setting_sources {
            Some(sources) => sources.iter().map(word).collect(),
            None if has_project && at.is_fresh => ["project".to_owned()].into(),
            None => indexmap::IndexSet::new(),
        };
        let has_subagent_files = !config.sdk.agents.is_empty() && !at.is_headless();
        if !config.from_project.is_empty() || has_subagent_files || has_project && !at.is_fresh {
            sources.insert("user".into());
        }
        self.add_project(&config.project.clone().unwrap_or_default())?;
        if !at.resumes && !sources.contains("project") {
            self.link_from_project();
        }
        self.setup.args.push(format!("--setting-sources={}", Vec::from_iter(sources).join(",")));
        Ok(())
    }

    fn add_project(&mut self, project: &Project) -> Result<()> {
        let at = self.at;
        let settings = project.settings.as_ref().map(serde_json::to_string_pretty).transpose()?;
        let claude_md = project.claude_md.clone().filter(|text| !text.is_empty());
        for (name, in_project, content) in
            [("CLAUDE.md", "CLAUDE.md", claude_md), ("settings.json", ".claude/settings.json", settings)]
        {
            match content {
                Some(content) if at.is_fresh => self.setup.project_files.push((in_project.into(), content)),
                Some(content) => drop(self.setup.files.insert(self.in_config(name), content)),
                None => {}
            }
        }
        if at.resumes {
            // An agent may have left settings there for its next self.
            let given = project.claude_dir.as_ref().map(|folder| folder.join("settings.json"));
            let given = given.filter(|file| file.is_file()).map_or(Ok("{}".into()), |file| (at.read)(&file))?;
            let path = self.in_config("settings.json");
            self.setup.files.entry(path).or_insert(given);
            return Ok(());
        }
        let own = at.home_on_host.join(CONFIG_FOLDER);
        let skills = if at.is_fresh { at.workspace.join(".claude/skills") } else { own.join("skills") };
        self.setup.copies.extend(project.claude_dir.clone().map(|from| (from, own)));
        let placed =
            project.skills.iter().map(|from| (from.clone(), skills.join(from.file_name().unwrap_or_default())));
        self.setup.copies.extend(placed);
        Ok(())
    }

    fn link(&mut self, target: impl AsRef<Path>, name: impl AsRef<Path>) {
        self.setup.links.push((self.at.cwd.join(target), self.at.home_on_host.join(CONFIG_FOLDER).join(name)));
    }

    fn link_from_project(&mut self) {
        let (workspace, config, mut read) = (self.at.workspace, self.at.config, Vec::new());
        let exists = |name: &&str| workspace.join(name).symlink_metadata().is_ok();
        if config.from_project.contains(&FromProject::ClaudeMd) {
            read.extend(["CLAUDE.md", ".claude/CLAUDE.md", "CLAUDE.local.md"].into_iter().filter(exists));
            read.extend(Some("AGENTS.md").filter(|name| read.is_empty() && exists(name)));
            read.extend(Some(".claude/rules").filter(exists));
            read.iter().for_each(|name| self.link(name, format!("rules/project-{}", name.replace('/', "-"))));
        }
        // Names behind a link are another folder's, which the jail may not be meant to see.
        let skills = real(&workspace.join(".claude/skills"));
        if config.from_project.contains(&FromProject::Skills) && skills.starts_with(workspace) {
            let given = Vec::from_iter(config.project.iter().flat_map(|project| &project.skills));
            let names = std::fs::read_dir(skills).into_iter().flatten().flatten().map(|entry| entry.file_name());
            let names = Vec::from_iter(names.filter(|name| !given.iter().any(|skill| skill.ends_with(name))));
            read.extend((!names.is_empty()).then_some("skills"));
            for name in names {
                self.link(Path::new(".claude/skills").join(&name), Path::new("skills").join(&name));
            }
        }
        if !read.is_empty() {
            let read = read.join(", ");
            self.setup
                .notes
                .push(format!("the agent reads this folder's {read}, and none of its settings, hooks or servers"));
        }
    }
}
