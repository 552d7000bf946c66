//! Telling a credential's name from another name, and a token from ordinary words.

pub use super::stand_in::{PLACEHOLDER, is_plainly_harmless};
pub use super::text::without_secrets;
use crate::config::looks_secret;

/// Names of credentials that count only as whole words, unlike those of [`looks_secret`].
const ABBREVIATIONS: &str = "pat pw pwd psw pswd pin jwt bearer cred creds sig";
/// No word is this long, and hardly a token is shorter.
const TOKEN_LENGTH: usize = 16;

/// A pattern that is compiled once. It gives an `Option<&Regex>`.
macro_rules! regex {
    ($pattern:expr) => {{
        static REGEX: std::sync::LazyLock<Option<regex_lite::Regex>> =
            std::sync::LazyLock::new(|| regex_lite::Regex::new($pattern).ok());
        REGEX.as_ref()
    }};
}
pub(crate) use regex;

/// Whether `word` is in a list that is separated by spaces, in any case.
pub fn is_among(list: &str, word: &str) -> bool {
    list.split(' ').any(|listed| listed.eq_ignore_ascii_case(word))
}

/// The words and numbers of a name such as `githubPAT` or `DB_PASSWORD_2`.
pub fn words(name: &str) -> impl Iterator<Item = &str> {
    let found = regex!("[A-Z]?[a-z]+|[A-Z]+|[0-9]+").into_iter().flat_map(|word| word.find_iter(name));
    found.map(|word| word.as_str())
}

/// Whether one of the words of `name` is in `list`.
pub fn has_word(name: &str, list: &str) -> bool {
    words(name).any(|word| is_among(list, word))
}

pub fn is_abbreviation(word: &str) -> bool {
    is_among(ABBREVIATIONS, word)
}

/// Whether a setting of this name may be a credential. It errs towards yes.
pub fn names_credential(name: &str) -> bool {
    looks_secret(name, "") || words(name).any(is_abbreviation)
}

/// Whether the name says that its value only names or describes something, as `KEY_FILE` and `MODEL` do.
pub fn names_description(name: &str) -> bool {
    const DESCRIPTIONS: &str = "id name user username email group version sha commit model bucket region arn realm \
        domain host provider type method mode algorithm header prefix path dir file target linker encoding args jvmargs";
    words(name).last().is_some_and(|word| is_among(DESCRIPTIONS, word))
}

fn runs(text: &str) -> impl Iterator<Item = &str> {
    text.split(|letter: char| !letter.is_ascii_alphanumeric())
}

fn is_number(word: &str) -> bool {
    word.bytes().all(|byte| byte.is_ascii_digit())
}

/// Whether a run of letters and digits reads as words, as `MaxMetaspaceSize` and `aarch64` do.
fn is_readable(run: &str) -> bool {
    run.len() <= 4
        || (words(run).count() * 3 <= run.len()
            && words(run).filter(|word| is_number(word)).count() <= 1
            && words(run).all(|word| word.len() < TOKEN_LENGTH)
            && (run.len() < TOKEN_LENGTH || run.contains(char::is_lowercase)))
}

/// Whether enough of `text` is unreadable to be a token.
pub fn is_random(text: &str) -> bool {
    runs(text).filter(|run| !is_readable(run)).map(str::len).sum::<usize>() >= TOKEN_LENGTH
}

/// As [`is_random`], for a place where tokens are common and may be shorter.
pub fn has_unreadable_run(text: &str) -> bool {
    is_random(text) || runs(text).any(|run| run.len() >= 12 && !is_readable(run) && !is_number(run))
}

/// Whether `text` has only words and short numbers, and so nothing that looks even like a password.
pub fn is_plain(text: &str) -> bool {
    let is_word = |word: &str| word.contains(char::is_lowercase) || (word.len() <= 3 && !is_number(word));
    let is_plain_run = |run: &str| {
        run.len() <= 5 || (run.len() <= 8 && is_number(run)) || (is_readable(run) && words(run).all(is_word))
    };
    !text.contains(['!', '#', '%', '&']) && !is_random(text) && runs(text).all(is_plain_run)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_of_credentials() {
        let is_credential = |names: &'static str| names.split(' ').map(names_credential);
        assert!(is_credential("nexusPwd githubPAT GH_PAT db.pw _authToken").all(|it| it));
        assert!(!is_credential("PATH compat pattern spinner registry").any(|it| it));
    }

    #[test]
    fn tokens_are_random_and_names_are_not() {
        let tokens = "a1b2c3d4e5f6a7b8 AKIAIOSFODNN7EXAMPLE 123e4567-e89b-12d3-a456-4266a417b000 qzjvkxwpmtrhgfdl";
        tokens.split(' ').for_each(|token| assert!(is_random(token), "{token}"));
        let names = "claude-sonnet-4-5-20250929 my-company-assets-2024 HeapDumpOnOutOfMemoryError \
                     PRODUCTION_ENVIRONMENT meta-llama/Llama-3.1-70B-Instruct aarch64-unknown-linux-gnu";
        names.split(' ').for_each(|name| assert!(!is_random(name), "{name}"));
    }
}
