//! Telling the user's key presses from all else that a terminal sends.
//!
//! The jail can make the terminal send things: answers to its queries, and a paste of a clipboard that it has
//! filled. So a key counts only if it arrives by itself, outside any escape sequence or paste.

use std::time::{Duration, Instant};

pub const MENU_KEY: &str = "Ctrl-]";

const ESC: u8 = 0x1b;
const CTRL_BRACKET: u8 = 0x1d;
const PASTE_START: &[u8] = b"200~";
const PASTE_END: &[u8] = b"\x1b[201~";
/// A sequence that stays unfinished for this long was a key, such as Alt-].
const SEQUENCE_LIFE: Duration = Duration::from_secs(1);
/// A read of this size is a part of a paste, marked or not, and so is what follows it this closely.
const BURST: (usize, Duration) = (256, Duration::from_millis(200));
/// The bits of the modifiers that xterm and kitty report.
const SHIFT: u32 = 1;
const CTRL: u32 = 4;
const LOCKS: u32 = 64 | 128;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Key {
    Menu,
    /// Esc, Ctrl-C or Ctrl-D.
    Cancel,
    Enter,
    Char(char),
}

#[derive(Debug, Default, PartialEq)]
enum State {
    #[default]
    Ground,
    Escape,
    Csi(Vec<u8>),
    /// In an OSC, DCS, APC, PM or SOS. Only the first may end with BEL.
    Text {
        is_osc: bool,
        after_escape: bool,
    },
    /// With how much of its end has been seen.
    Paste(usize),
}

#[derive(Default)]
pub struct Keys {
    state: State,
    last_read: Option<Instant>,
    last_burst: Option<Instant>,
}

impl State {
    fn after(self, byte: u8) -> State {
        match (self, byte) {
            (State::Paste(seen), _) if byte == PASTE_END[seen] && seen + 1 == PASTE_END.len() => State::Ground,
            (State::Paste(seen), _) if byte == PASTE_END[seen] => State::Paste(seen + 1),
            (State::Paste(_), _) => State::Paste((byte == ESC).into()),
            (State::Text { after_escape: true, .. }, b'\\') | (State::Text { is_osc: true, .. }, 7) => State::Ground,
            (State::Text { is_osc, .. }, _) => State::Text { is_osc, after_escape: byte == ESC },
            (_, ESC) => State::Escape,
            (State::Escape, b'[') => State::Csi(Vec::new()),
            (State::Escape, b']' | b'P' | b'_' | b'^' | b'X') => {
                State::Text { is_osc: byte == b']', after_escape: false }
            }
            (State::Csi(mut body), _) => {
                body.extend((body.len() < 8).then_some(byte));
                match byte {
                    _ if body == PASTE_START => State::Paste(0),
                    0x40..=0x7e => State::Ground,
                    _ => State::Csi(body),
                }
            }
            (State::Ground | State::Escape, _) => State::Ground,
        }
    }
}

fn plain(code: u32) -> Option<Key> {
    match u8::try_from(code).ok()? {
        CTRL_BRACKET => Some(Key::Menu),
        ESC | 3 | 4 => Some(Key::Cancel),
        b'\r' | b'\n' => Some(Key::Enter),
        byte @ b' '..=b'~' => Some(Key::Char(byte.to_ascii_lowercase().into())),
        _ => None,
    }
}

/// One key as kitty reports it, `CODE:SHIFTED:BASE;MODIFIERS:EVENT u`, or as xterm's modifyOtherKeys does,
/// `27;MODIFIERS;CODE ~`. The inner `None` is a report of no press: a release, or a modifier by itself.
fn reported(body: &str) -> Option<Option<Key>> {
    let (codes, modifiers) = match body.strip_suffix('u') {
        Some(kitty) => kitty.split_once(';').unwrap_or((kitty, "1")),
        None => body.strip_prefix("27;")?.strip_suffix('~')?.split_once(';').map(|(first, code)| (code, first))?,
    };
    let number = |list: &str, index: usize| list.split(';').next()?.split(':').nth(index)?.parse::<u32>().ok();
    let (code, held) = (number(codes, 0)?, number(modifiers, 0).unwrap_or(1).checked_sub(1)? & !LOCKS);
    if number(modifiers, 1) == Some(3) || (57441..=57454).contains(&code) {
        return Some(None);
    }
    let key = match held {
        CTRL if code == u32::from(b']') || number(codes, 2) == Some(b']'.into()) => Key::Menu,
        CTRL if [b'c', b'd'].map(u32::from).contains(&code) => Key::Cancel,
        0 => plain(code)?,
        SHIFT => plain(number(codes, 1).unwrap_or(code))?,
        _ => return None,
    };
    Some(Some(key))
}

/// The key, if `bytes` are one press and nothing more.
fn decode(bytes: &[u8]) -> Option<Key> {
    match bytes {
        [byte] | [byte @ b'0'..=b'z', b'\r'] => plain((*byte).into()),
        _ => {
            let reports = str::from_utf8(bytes).ok()?.strip_prefix("\x1b[")?.split("\x1b[");
            let presses = reports.map(reported).collect::<Option<Vec<_>>>()?;
            if let [key] = Vec::from_iter(presses.into_iter().flatten())[..] { Some(key) } else { None }
        }
    }
}

impl Keys {
    /// Takes in one read from the terminal, and returns the key if the user pressed one.
    pub fn read(&mut self, bytes: &[u8], now: Instant) -> Option<Key> {
        let is_stale = self.last_read.replace(now).is_some_and(|last| now - last > SEQUENCE_LIFE);
        // No answer goes on from an Esc with a control character, so that was the Esc key.
        if is_stale || (self.state == State::Escape && bytes.first().is_some_and(u8::is_ascii_control)) {
            self.state = State::Ground;
        }
        let is_alone = self.state == State::Ground && self.last_burst.is_none_or(|last| now - last > BURST.1);
        self.state = bytes.iter().fold(std::mem::take(&mut self.state), |state, byte| state.after(*byte));
        if bytes.len() >= BURST.0 && !bytes.ends_with(PASTE_END) {
            self.last_burst = Some(now);
        }
        decode(bytes).filter(|_| is_alone)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn presses(reads: &[&str]) -> Vec<Key> {
        let (mut keys, now) = (Keys::default(), Instant::now());
        reads.iter().filter_map(|read| keys.read(read.as_bytes(), now)).collect()
    }

    #[test]
    fn the_menu_key_is_known_in_every_encoding() {
        let kitty = ["\x1b[93;5u", "\x1b[93;133u", "\x1b[93;5:1u", "\x1b[1098::93;5u", "\x1b[93;5u\x1b[93;5:3u"];
        for read in ["\x1d", "\x1b[27;5;93~"].into_iter().chain(kitty) {
            assert_eq!(presses(&[read]), [Key::Menu], "{read:?}");
        }
        assert_eq!(presses(&["\x1b[93;5:3u", "\x1b[93;7u", "\x1b[?93;5u", "\x1b[93;5R", "\x1b\x1d"]), []);
        assert_eq!(
            presses(&["\x1b[49u", "\x1b[27u", "\x1b", "\x1d"]),
            [Key::Char('1'), Key::Cancel, Key::Cancel, Key::Menu]
        );
    }

    #[test]
    fn no_answer_or_paste_is_a_key_however_it_is_split() {
        for whole in [
            "\x1b]l\x1d1\x1b\\",
            "\x1b]52;c;1\x07",
            "\x1bP1$r\x07\x1b[93;5u\x1d\x1b\\",
            "\x1b[1;1R",
            "\x1b[200~\x1d1\x1b[93;5u\r\x1b[201~",
        ] {
            for size in 1..=whole.len() {
                let reads = Vec::from_iter(whole.as_bytes().chunks(size).map(|chunk| str::from_utf8(chunk).unwrap()));
                let mut keys = presses(&[&reads[..], &["y"]].concat());
                // An Esc by itself can only close the menu.
                keys.retain(|key| *key != Key::Cancel);
                assert_eq!(keys, [Key::Char('y')], "{reads:?}");
            }
        }
        assert_eq!(presses(&["\x1d1\r", "a\x1d", &"x".repeat(4096), "\x1d"]), []);
    }

    #[test]
    fn a_sequence_that_never_ends_does_not_lock_the_menu() {
        let (mut keys, now) = (Keys::default(), Instant::now());
        keys.read(b"\x1b]", now);
        assert_eq!(keys.read(b"\x1d", now + 2 * SEQUENCE_LIFE), Some(Key::Menu));
    }
}
