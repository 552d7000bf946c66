//! What the jail may know of one setting. Nothing here reads a file.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use reqwest::Url;

use super::table::Tool;
use crate::config::looks_secret;
use crate::net::Target;
use crate::workspace::words::{
    PLACEHOLDER, is_among, is_plainly_harmless, is_random, names_credential, names_description, regex, words,
};

/// The words of a key that say what it holds, and not which registry it is for.
const GENERIC: &str = "cargo uv poetry npm yarn pnpm bun config install global registry registries repository \
    repositories index url server token auth ident password pass key api http basic";
/// They would lead the tool past brig's proxy, which uses the host's proxy itself.
const PROXIES: &str = "proxy proxies noproxy";
/// They name programs and files that hand out the host's credentials.
const HELPERS: &str = "provider providers helper keyfile certfile";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Ordinary,
    Secret,
    Proxy,
    Helper,
    /// Its name says nothing, so only a value that is plainly harmless may pass.
    Unknown,
}

/// Where a registry is, and whether its settings ask for plain HTTP.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Registry {
    pub target: Target,
    pub is_plain: bool,
}

fn last(keys: &[String]) -> &str {
    keys.last().map_or("", |key| key.rsplit(':').next().unwrap_or(key))
}

fn has_word(name: &str, list: &str) -> bool {
    words(name).any(|word| is_among(list, word))
}

pub fn is_url(value: &str) -> bool {
    regex!(r"^[a-z+]+://").is_some_and(|start| start.is_match(value))
}

pub fn kind(tool: &Tool, keys: &[String], value: &str) -> Kind {
    let (name, whole) = (last(keys), keys.join("."));
    let is_named_secret = names_credential(&name.to_lowercase().replace("author", "")) || has_word(name, "pat otp");
    let is_below_secret = keys.iter().rev().skip(1).any(|key| has_word(key, "token password secret"));
    let is_switch = is_among("true false always never auto", value) || value.is_empty();
    let is_free = tool.free_keys.iter().any(|start| whole.starts_with(start) || whole.contains(&format!(".{start}")))
        && !tool.own_keys.iter().any(|start| whole.starts_with(start));
    let is_proxy = has_word(name, PROXIES) && !has_word(name, "url")
        || keys.iter().any(|key| is_among("proxies proxy_servers", key));
    if is_proxy {
        Kind::Proxy
    } else if is_named_secret && has_word(name, HELPERS) || is_among("key client-cert client_ssl_cert", name) {
        // This one reads the token from cargo's own settings.
        if value == "cargo:token" { Kind::Ordinary } else { Kind::Helper }
    } else if is_switch || is_url(value) {
        Kind::Ordinary
    } else if is_named_secret || is_below_secret {
        Kind::Secret
    } else if is_free && !is_plainly_harmless(name, value) && !value.starts_with('/') && !names_description(name) {
        Kind::Unknown
    } else {
        Kind::Ordinary
    }
}

/// The name under which a registry's address and its token are filed, as `house` is in `CARGO_REGISTRIES_HOUSE_TOKEN`.
pub fn owner(keys: &[String]) -> String {
    let near = keys[keys.len().saturating_sub(2)..].iter().flat_map(|key| words(key));
    Vec::from_iter(near.filter(|word| !is_among(GENERIC, word))).join(" ").to_lowercase()
}

/// Each HTTP address in `text`.
pub fn registries(text: &str) -> impl Iterator<Item = Registry> {
    let found = regex!(r#"https?://[^\s,|"']+"#).into_iter().flat_map(move |url| url.find_iter(text));
    found.filter_map(|url| {
        let url = Url::parse(url.as_str()).ok()?;
        let target = Target { host: url.host_str()?.parse().ok()?, port: url.port_or_known_default()? };
        Some(Registry { target, is_plain: url.scheme() == "http" })
    })
}

/// The host, with any port, that a key such as `//example.com/:_authToken` names.
pub fn host_in_key(keys: &[String]) -> Option<&str> {
    keys.iter().find_map(|key| key.split_once("//")?.1.split('/').next())
}

/// The secret as a request carries it, and how to spell a placeholder so that the tool sends that in its place.
pub fn as_sent(keys: &[String], value: &str) -> (String, fn(&str) -> String) {
    let decoded = BASE64.decode(value).ok().and_then(|bytes| String::from_utf8(bytes).ok());
    let name = last(keys).to_lowercase();
    let is_encoded = ["_auth", "_password"].contains(&name.trim_start_matches("npm_config_"));
    match decoded.filter(|text| is_encoded || name.ends_with("ident") && text.contains(':')) {
        Some(text) => (text, |placeholder| BASE64.encode(placeholder)),
        None => (value.to_owned(), str::to_owned),
    }
}

/// `value` without any login or token in it. `swap` gives the placeholder for a login to a registry.
pub fn without_secrets(name: &str, value: &str, mut swap: impl FnMut(Registry, String) -> String) -> String {
    let Some(word) = regex!(r#"[^\s,|"']+"#) else { return PLACEHOLDER.into() };
    let is_described = names_description(name) || has_word(name, "rev sumdb gosumdb");
    let mut follows_secret_flag = false;
    let cleaned = word.replace_all(value, |found: &regex_lite::Captures<'_>| {
        let word = &found[0];
        let is_flags_value = std::mem::replace(
            &mut follows_secret_flag,
            word.starts_with("--") && !word.contains('=') && names_credential(word),
        );
        match (word.split_once("://"), word.split_once('=')) {
            (Some((scheme, rest)), _) => {
                format!("{scheme}://{}", clean_address(scheme, rest, registries(word).next(), &mut swap))
            }
            (_, Some((flag, given))) if names_credential(flag) && !given.starts_with('/') => {
                format!("{flag}={PLACEHOLDER}")
            }
            _ if is_flags_value || is_random(word) && !word.contains('/') && !is_described => PLACEHOLDER.into(),
            _ => word.into(),
        }
    });
    cleaned.into_owned()
}

/// Whether a list of addresses has a login, or a token as conda writes it.
pub fn lists_secret(addresses: &str) -> bool {
    addresses.lines().any(|address| looks_secret("", address) || address.contains("/t/"))
}

/// All of a URL after its scheme.
fn clean_address(
    scheme: &str,
    address: &str,
    registry: Option<Registry>,
    swap: &mut impl FnMut(Registry, String) -> String,
) -> String {
    if scheme.ends_with("file") {
        return address.into();
    }
    let (authority, path) = address.split_at(address.find(['/', '?']).unwrap_or(address.len()));
    // A password with a slash in it, which should have been percent-encoded.
    if regex!(r"^[^@\[]*:[^@]*[^@\d]").is_some_and(|login| login.is_match(authority)) && !authority.contains('@') {
        return format!("{PLACEHOLDER}.invalid/");
    }
    let authority = match (authority.rsplit_once('@'), registry) {
        (Some((login, host)), Some(registry)) => {
            let login = percent_encoding::percent_decode_str(login).decode_utf8_lossy();
            format!("{}@{host}", swap(registry, if login.contains(':') { login.into() } else { format!("{login}:") }))
        }
        // Over SSH, a user's name alone is no secret.
        (Some((login, host)), None) if login.contains(':') || scheme.contains("http") => {
            format!("{PLACEHOLDER}@{host}")
        }
        _ => authority.into(),
    };
    let (path, query) =
        path.split_once('?').map_or((path, String::new()), |(path, _)| (path, format!("?{PLACEHOLDER}")));
    let mut previous = "";
    let segments = path.split('/').map(|segment| {
        // conda's tokens follow `/t/`.
        let is_token = std::mem::replace(&mut previous, segment) == "t"
            || is_random(segment)
            || segment.len() > 12 && has_word(segment, "token secret key");
        if is_token && !segment.starts_with('$') { PLACEHOLDER } else { segment }
    });
    format!("{authority}{}{query}", Vec::from_iter(segments).join("/"))
}
