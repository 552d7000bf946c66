//! Which of the user's files hold secrets, and what the jail gets in their place.

mod git_folder;
mod kinds;
mod script;
mod settings;
mod stand_in;
mod telling;
mod text;
pub mod words;

pub use self::git_folder::holds_token;
pub use self::kinds::{Secret, holds_private_key, is_in_package, is_template, kind_of, originals};
pub use self::settings::has_token;
pub use self::stand_in::{HEADER, has_placeholder, is_stand_in, restore, without_logins};
pub use self::telling::{News, Telling};

/// What the jail gets of a file.
#[derive(Debug, PartialEq, Eq)]
pub enum Shown {
    Whole,
    StandIn(Vec<u8>),
    Nothing,
}

/// For a file of this kind that git does not have. `content` is absent if it is too large to read.
pub fn shown(kind: Secret, content: Option<&[u8]>) -> Shown {
    match (kind, content) {
        (_, Some(content)) if kind.has_stand_in() && super::merge::is_text(content) => {
            stand_in::make(kind, content).map_or(Shown::Whole, Shown::StandIn)
        }
        (Secret::Key, Some(content)) if kinds::is_public_half(content) => Shown::Whole,
        _ => Shown::Nothing,
    }
}
