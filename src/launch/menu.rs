//! brig's own menu in an interactive session: allow what was blocked, see or apply what is held, stop.

use anyhow::Result;

use super::console::Console;
use super::control::Session;
use super::keys::{Key, MENU_KEY};
use super::with_held;
use crate::config::Allowance;
use crate::host::text::shown;
use crate::net::egress::blocked::Blocked;
use crate::workspace::held::is_listening;
use crate::workspace::{Reply, Request, Verb};

/// Each has a digit.
const ROWS: usize = 9;

struct Menu<'a, 'c> {
    session: &'a Session,
    console: &'a mut Console<'c>,
    /// A row keeps its number while the menu is open, so that the jail cannot slip another under the user's finger.
    rows: Vec<Blocked>,
    allowed: Vec<Vec<Allowance>>,
    saves: bool,
    messages: Vec<String>,
}

/// Returns once the user has left it. True if they pressed its key again, which is then meant for the jail.
pub fn run(session: &Session, console: &mut Console<'_>) -> bool {
    let mut menu = Menu { session, console, rows: Vec::new(), allowed: Vec::new(), saves: false, messages: Vec::new() };
    match session.blocked() {
        Ok(mut blocked) => menu.rows = blocked.split_off(blocked.len().saturating_sub(ROWS)),
        Err(error) => menu.messages.push(format!("{error:#}")),
    }
    // No digit may stand for a row that has scrolled out of sight.
    while menu.rows.len() > 1 && !menu.console.fits(&menu.lines()) {
        menu.rows.remove(0);
    }
    loop {
        let lines = menu.lines();
        menu.console.show(&lines);
        let done = match menu.console.key() {
            Key::Menu => return true,
            Key::Cancel | Key::Enter | Key::Char('q') => return false,
            Key::Char(digit @ '1'..='9') => menu.allow(digit as usize - '1' as usize),
            Key::Char('r') => {
                menu.saves = !menu.saves;
                Ok(Vec::new())
            }
            Key::Char('d') => menu.show_held(),
            Key::Char('a') => menu.apply_held(),
            Key::Char('s') if menu.confirm(Vec::new(), "Stop the session?") => match session.stop() {
                Ok(()) => return false,
                Err(error) => Err(error),
            },
            Key::Char(_) => Ok(Vec::new()),
        };
        menu.messages = done.unwrap_or_else(|error| vec![format!("{error:#}")]);
    }
}

impl Menu<'_, '_> {
    fn lines(&self) -> Vec<String> {
        let facts = &self.session.record.facts;
        let mut lines = vec![format!("brig: session {} in {}", facts.id, shown(&facts.workspace)), String::new()];
        lines.extend(self.rows.iter().zip(1..).map(|(row, digit)| match self.allowed.contains(&row.remedy) {
            true => format!("  {digit}  done: {}", Allowance::words(&row.remedy)),
            false => format!("  {digit}  allow {row}"),
        }));
        lines.push(match (self.rows.is_empty(), self.saves) {
            (true, _) => "     Nothing is blocked.".into(),
            (false, false) => "  r  remember for this folder what you allow next: off".into(),
            (false, true) => "  r  remember for this folder what you allow next: on".into(),
        });
        lines.extend(
            ["", "  d  see the held changes", "  a  apply them", "  s  stop the session", ""].map(String::from),
        );
        lines.extend([format!("Esc goes back. {MENU_KEY} sends that key to the jail."), String::new()]);
        lines.extend(self.messages.iter().flat_map(|message| message.lines()).map(String::from));
        lines
    }

    fn allow(&mut self, index: usize) -> Result<Vec<String>> {
        let Some(row) = self.rows.get(index) else { return Ok(Vec::new()) };
        let messages = self.session.allow(&row.remedy, self.saves)?;
        self.allowed.push(row.remedy.clone());
        // Such as the private address that the name has turned out to lead to.
        for blocked in self.session.blocked()? {
            let is_new = self.rows.iter().all(|row| row.remedy != blocked.remedy);
            self.rows.extend((is_new && self.rows.len() < ROWS).then_some(blocked));
        }
        Ok(messages)
    }

    fn perform(&self, verb: Verb) -> Result<Reply> {
        let Session { machine, record } = self.session;
        anyhow::ensure!(is_listening(&crate::store::Store::of(machine), record), "Nothing is held: there is no copy.");
        let reply = with_held(machine, record, |held| held.perform(&Request { verb, paths: Vec::new() }))?;
        anyhow::ensure!(!reply.is_empty, "Nothing is held.");
        Ok(reply)
    }

    fn held_lines(&self, verb: Verb) -> Result<Vec<String>> {
        Ok(self.perform(verb)?.output.text().lines().map(String::from).collect())
    }

    fn show_held(&mut self) -> Result<Vec<String>> {
        let lines = self.held_lines(Verb::Diff)?;
        self.console.page(&lines, "That is all. Any key goes back.");
        Ok(Vec::new())
    }

    fn apply_held(&mut self) -> Result<Vec<String>> {
        if !self.confirm(self.held_lines(Verb::Stat)?, "Apply all of these, with what could run on your machine?") {
            return Ok(Vec::new());
        }
        Ok(self.perform(Verb::ApplyProtected)?.messages)
    }

    fn confirm(&mut self, lines: Vec<String>, question: &str) -> bool {
        self.console.page(&lines, &format!("{question} Press y for yes.")) == Key::Char('y')
    }
}
