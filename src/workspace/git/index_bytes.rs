//! Checking the bytes of an index before gix decodes them.
//!
//! gix takes a path with a NUL in it, which git would cut short. It also lets compressed paths grow without end, and
//! decodes some extensions by a recursion that can overflow the stack. See gitformat-index(5) for the layout.

use std::borrow::Cow;

use gix::bstr::ByteSlice;

use super::index::MAX_BYTES;

const HEADER_LENGTH: usize = 12;
const STAT_LENGTH: usize = 40;
/// In an entry's flags. A path this long is past `PATH_MAX`.
const LENGTH_MASK: usize = 0xfff;
const HAS_MORE_FLAGS: usize = 0x4000;
const MAX_TREE_DEPTH: usize = 64;

/// The index without the caches that brig has no use for, unless it is damaged.
pub fn checked(bytes: &[u8], id_length: usize) -> Option<Cow<'_, [u8]>> {
    let (body, checksum) = bytes.split_at(bytes.len().checked_sub(id_length)?);
    let mut rest = after_entries(body, id_length)?;
    let mut parts = vec![&body[..body.len() - rest.len()], checksum];
    while !rest.is_empty() {
        let extension;
        (extension, rest) = rest.split_at_checked(number(rest.get(4..8)?).checked_add(8)?)?;
        // One whose name starts with a capital is optional.
        let is_needed = !extension[0].is_ascii_uppercase();
        if is_needed || extension.starts_with(b"TREE") && check_tree(&extension[8..], id_length).is_some() {
            parts.insert(parts.len() - 1, extension);
        }
    }
    let is_whole = parts.iter().map(|part| part.len()).sum::<usize>() == bytes.len();
    Some(if is_whole { bytes.into() } else { parts.concat().into() })
}

fn number(big_endian: &[u8]) -> usize {
    big_endian.iter().fold(0, |number, byte| number << 8 | usize::from(*byte))
}

fn after_entries(body: &[u8], id_length: usize) -> Option<&[u8]> {
    let (header, mut rest) = body.split_at_checked(HEADER_LENGTH)?;
    let (is_compressed, count) = (number(&header[4..8]) == 4, number(&header[8..]));
    let (mut length, mut total) = (0, 0);
    for _ in 0..count {
        let flags = number(rest.get(STAT_LENGTH + id_length..)?.get(..2)?);
        let start = STAT_LENGTH + id_length + if flags & HAS_MORE_FLAGS == 0 { 2 } else { 4 };
        let (shared, name) =
            if is_compressed { shared_start(rest.get(start..)?, length)? } else { (0, rest.get(start..)?) };
        let own = name.find_byte(0)?;
        length = shared + own;
        total += length as u64;
        if length != flags & LENGTH_MASK || length == LENGTH_MASK || total > MAX_BYTES {
            return None;
        }
        rest = if is_compressed { &name[own + 1..] } else { rest.get((start + own + 1).next_multiple_of(8)..)? };
    }
    Some(rest)
}

/// How much of the path before it a compressed path starts with, and the bytes from its own part on.
fn shared_start(bytes: &[u8], earlier_length: usize) -> Option<(usize, &[u8])> {
    let (dropped, rest) = match bytes {
        [low @ ..0x80, rest @ ..] => (usize::from(*low), rest),
        [high, low @ ..0x80, rest @ ..] => ((usize::from(high & 0x7f) + 1) << 7 | usize::from(*low), rest),
        _ => return None,
    };
    Some((earlier_length.checked_sub(dropped)?, rest))
}

/// Fails unless the cache of trees has all the folders that it counts, and is not too deep.
fn check_tree(mut rest: &[u8], id_length: usize) -> Option<()> {
    let mut unread = vec![1_usize];
    while let Some(count) = unread.pop() {
        let Some(siblings) = count.checked_sub(1) else { continue };
        let (counts, after) = rest.split_once_str("\0")?.1.split_once_str("\n")?;
        let (entries, folders) = counts.to_str().ok()?.split_once(' ')?;
        rest = after.get(if entries.parse::<i32>().ok()? < 0 { 0 } else { id_length }..)?;
        unread.extend([siblings, folders.parse().ok()?]);
        if unread.len() > MAX_TREE_DEPTH {
            return None;
        }
    }
    Some(())
}
