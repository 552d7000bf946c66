//! The user's terminal while brig's menu has it. All that is shown is text, whoever wrote it.

use std::fs::File;
use std::io::Read;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Instant;

use brig_sandbox::terminal;
use nix::poll::PollFlags;

use super::keys::{Key, Keys};
use super::terminal::{is_passing, send, wait};
use crate::host::text::inert_line;

/// Ends any sequence or synchronised update that the jail has left open, and which would swallow the menu.
const INTERRUPT: &str = "\x18\x1b\\\x1b[?2026l";
/// Plain ASCII, no attributes, no margins, wrapping on, and an empty screen.
const BLANK: &str = "\x0f\x1b(B\x1b[0m\x1b[?6l\x1b[?69l\x1b[r\x1b[?7h\x1b[H\x1b[2J";

pub struct Console<'a> {
    pub screen: &'a File,
    pub keyboard: &'a File,
    pub keys: &'a mut Keys,
    /// It closes when the session ends.
    pub stop: BorrowedFd<'a>,
}

/// Whether `output` leaves the terminal on the alternate screen, if it changes screens.
pub fn turns_to_alternate(output: &[u8]) -> Option<bool> {
    let last = memchr::memmem::rfind(output, b"\x1b[?1049")?;
    Some(output.get(last + 7) == Some(&b'h'))
}

impl Console<'_> {
    /// Runs `work` on the alternate screen. If the jail is on that already, it is left blank.
    pub fn cover<T>(&mut self, is_alternate: bool, work: impl FnOnce(&mut Self) -> T) -> T {
        self.write(INTERRUPT);
        self.write(if is_alternate { "" } else { "\x1b[?1049h" });
        let result = work(self);
        self.write(if is_alternate { BLANK } else { "\x1b[?1049l" });
        result
    }

    /// Rows and columns.
    fn size(&self) -> (usize, usize) {
        let size = terminal::size(self.screen).ok().filter(|size| size.ws_row > 3 && size.ws_col > 0);
        size.map_or((24, 80), |size| (size.ws_row.into(), size.ws_col.into()))
    }

    fn write(&self, text: &str) {
        let _ = send(self.screen, text.as_bytes(), None);
    }

    /// Whether `lines` can all be on the screen at once.
    pub fn fits(&self, lines: &[String]) -> bool {
        let (rows, columns) = self.size();
        lines.iter().map(|line| wrap(line, columns).len()).sum::<usize>() <= rows
    }

    pub fn show(&self, lines: &[String]) {
        self.write(&(BLANK.to_owned() + &Vec::from_iter(lines.iter().map(|line| inert_line(line))).join("\r\n")));
    }

    /// The user's next key. The end of the session counts as Esc.
    pub fn key(&mut self) -> Key {
        let (mut keyboard, mut buffer) = (self.keyboard, [0; 4096]);
        while wait(keyboard.as_fd(), PollFlags::POLLIN, Some(self.stop)) {
            match keyboard.read(&mut buffer) {
                Ok(length @ 1..) => match self.keys.read(&buffer[..length], Instant::now()) {
                    Some(key) => return key,
                    None => continue,
                },
                Err(error) if is_passing(&error) => {}
                _ => break,
            }
        }
        Key::Cancel
    }

    /// Shows `lines` a screen at a time, with `prompt` below the last. Returns the key that answers it.
    pub fn page(&mut self, lines: &[String], prompt: &str) -> Key {
        let (rows, columns) = self.size();
        let wrapped = Vec::from_iter(lines.iter().flat_map(|line| wrap(line, columns)));
        let pages = Vec::from_iter(wrapped.chunks(rows - 3));
        let (last, earlier) = pages.split_last().map_or((&[][..], &[][..]), |(last, earlier)| (*last, earlier));
        for page in earlier {
            self.show(&[page, &[String::new(), "Space shows more. Esc goes back.".to_owned()][..]].concat());
            if !matches!(self.key(), Key::Char(' ') | Key::Enter) {
                return Key::Cancel;
            }
        }
        self.show(&[last, &[String::new(), prompt.to_owned()]].concat());
        self.key()
    }
}

/// The rows that `line` takes. Any character but ASCII may be two columns wide, and none may scroll out of sight.
fn wrap(line: &str, columns: usize) -> Vec<String> {
    let (mut rows, mut row, mut used) = (Vec::new(), String::new(), 0);
    for c in inert_line(&line.replace('\t', "    ")).chars() {
        let width = if c.is_ascii() { 1 } else { 2 };
        if used + width > columns {
            rows.push(std::mem::take(&mut row));
            used = 0;
        }
        row.push(c);
        used += width;
    }
    rows.push(row);
    rows
}
