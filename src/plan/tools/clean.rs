//! What kind of thing one of a tool's settings is, and which registry it is about. Nothing here reads a file.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use reqwest::Url;

use super::table::Tool;
use crate::config::looks_secret;
use crate::net::Target;
use crate::workspace::words::{
    has_word, is_among, is_plainly_harmless, is_random, names_credential, names_description, regex, words,
};

/// The words of a key that say what it holds, and not which registry it is for.
const GENERIC: &str = "cargo uv poetry npm yarn pnpm bun config install global registry registries repository \
    repositories index url server token auth ident password pass user username key api http basic";
/// A key with one of these words gives the address of a registry.
const REGISTRIES: &str = "registry index url goproxy channels channel links scopes";
/// They would lead the tool past brig's proxy, which uses the host's proxy itself.
const PROXIES: &str = "proxy noproxy";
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

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Registry {
    pub target: Target,
    /// Its settings ask for HTTP without TLS.
    pub is_plain: bool,
    /// Where it lies on its host, each with a final slash.
    pub paths: Vec<String>,
}

fn last(keys: &[String]) -> &str {
    keys.last().map_or("", |key| key.rsplit(':').next().unwrap_or(key))
}

fn is_proxy(keys: &[String]) -> bool {
    let name = last(keys);
    has_word(name, PROXIES) && !has_word(name, "url") || keys.iter().any(|key| is_among("proxies proxy_servers", key))
}

fn is_made_up(tool: &Tool, keys: &[String]) -> bool {
    let whole = keys.join(".");
    tool.free_keys.iter().any(|start| whole.starts_with(start) || whole.contains(&format!(".{start}")))
        && !tool.own_keys.iter().any(|start| whole.starts_with(start))
}

pub fn kind(tool: &Tool, keys: &[String], value: &str) -> Kind {
    let name = last(keys);
    let is_named_secret = names_credential(&name.replace("author", ""))
        || has_word(name, "otp")
        || has_word(name, "user username") && !has_word(name, "home base dir") && is_random(value);
    let is_below_secret = keys.iter().rev().skip(1).any(|key| has_word(key, "token password secret"));
    let is_switch = is_among("true false always never auto", value)
        || value.is_empty()
        || value.len() <= 3 && !has_word(name, "password pass pin token");
    let is_address = regex!(r"^[a-z+]+://").is_some_and(|start| start.is_match(value));
    let is_harmless = is_plainly_harmless(name, value) || value.starts_with('/') || names_description(name);
    if is_proxy(keys) {
        Kind::Proxy
    } else if is_named_secret && has_word(name, HELPERS) || is_among("key client-cert client_ssl_cert", name) {
        // This one reads the token from cargo's own settings.
        if value == "cargo:token" { Kind::Ordinary } else { Kind::Helper }
    } else if is_switch || is_address {
        Kind::Ordinary
    } else if is_named_secret || is_below_secret {
        Kind::Secret
    } else if is_made_up(tool, keys) && !is_harmless {
        Kind::Unknown
    } else {
        Kind::Ordinary
    }
}

/// `value` without the options that would give Java a proxy.
pub fn without_proxy_options(value: &str) -> String {
    let option = regex!(r#"\s*-D(https?\.(proxy\w+|nonProxyHosts)|socksProxy\w+)\\?=("[^"]*"|\S*)"#);
    option.map_or(value.into(), |option| option.replace_all(value, "").into_owned())
}

/// The name under which a registry's address and its token are filed, as `house` is in `CARGO_REGISTRIES_HOUSE_TOKEN`.
pub fn owner(keys: &[String]) -> String {
    let near = keys[keys.len().saturating_sub(2)..].iter().flat_map(|key| words(key));
    Vec::from_iter(near.filter(|word| !is_among(GENERIC, word))).join(" ").to_lowercase()
}

impl Registry {
    pub fn at(address: &str) -> Option<Registry> {
        let url = Url::parse(&address[address.find("http")?..]).ok()?;
        let target = Target { host: url.host_str()?.parse().ok()?, port: url.port_or_known_default()? };
        // A Python index keeps its files beside its list.
        let path = url.path().trim_end_matches('/').trim_end_matches("/+simple").trim_end_matches("/simple");
        Some(Registry { target, is_plain: url.scheme() == "http", paths: vec![format!("{path}/")] })
    }

    /// Those that a setting gives.
    pub fn all_in(keys: &[String], value: &str) -> Vec<Registry> {
        let is_address = keys.iter().any(|key| has_word(key, REGISTRIES)) && !has_word(last(keys), "author");
        let addresses =
            regex!(r#"https?://[^\s,|"']+"#).filter(|_| is_address).into_iter().flat_map(|it| it.find_iter(value));
        addresses.filter_map(|address| Registry::at(address.as_str())).collect()
    }

    /// One that has all their paths, if they are on the same host.
    pub fn joined<'a>(mut registries: impl Iterator<Item = &'a Registry>) -> Option<Registry> {
        let first = registries.next()?.clone();
        registries.try_fold(first, |mut joined, other| {
            joined.paths.extend_from_slice(&other.paths);
            (joined.target == other.target).then_some(joined)
        })
    }
}

/// The address, without a scheme, that a key such as `//example.com/npm/:_authToken` names.
pub fn address_in_key(keys: &[String]) -> Option<&str> {
    let address = keys.iter().find_map(|key| Some(key.split_once("//")?.1))?;
    Some(address.split_once("/:").map_or(address, |(address, _)| address).trim_end_matches(":_authToken"))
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

/// Whether a list of addresses has a login, or a token as conda writes it.
pub fn lists_secret(addresses: &str) -> bool {
    addresses.lines().any(|address| looks_secret("", address) || address.contains("/t/"))
}
