//! Patterns of HTTP requests, and the normal form in which a path is judged and sent.
//!
//! Servers disagree on what a path means: some decode `%2F`, decode twice, take `\` for `/`, or drop a
//! `;parameter`. So a path is read twice, as the standard has it and as the most lenient server would, and a
//! pattern must match both readings.

use std::str::FromStr;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode_byte, utf8_percent_encode};
use regex_lite::Regex;
use serde::{Deserialize, Serialize};
use unicode_normalization::UnicodeNormalization;

const METHODS: &str = "GET HEAD POST PUT PATCH DELETE OPTIONS PROPFIND PROPPATCH MKCOL COPY MOVE LOCK UNLOCK REPORT *";
/// What RFC 3986 does not let stand in a path.
const UNSAFE: &AsciiSet = &{
    let (mut set, kept, mut index) = (NON_ALPHANUMERIC.remove(b'%'), b"-._~!$&'()*+,;=:@/", 0);
    while index < kept.len() {
        set = set.remove(kept[index]);
        index += 1;
    }
    set
};
/// A path that is encoded more often than this is refused.
const DECODINGS: usize = 4;

/// A path in its normal form, which is the one that the server is sent.
#[derive(Debug, PartialEq, Eq)]
pub struct NormalPath {
    pub text: String,
    lenient: String,
}

/// One entry of a rule's `allow`, such as `GET /repos/acme/**`.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct RequestPattern {
    written: String,
    method: String,
    /// For the strict reading, and the lenient one.
    paths: [Regex; 2],
    query: Vec<(String, Regex)>,
}

/// Decodes the characters that need no encoding, and spells each other escape in capitals.
fn normalise_escapes(path: &str) -> Result<String, &'static str> {
    let encoded = utf8_percent_encode(path, UNSAFE).to_string();
    let mut parts = encoded.split('%');
    let mut normal = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let digits = part.get(..2).filter(|digits| digits.bytes().all(|digit| digit.is_ascii_hexdigit()));
        let byte = digits.and_then(|digits| u8::from_str_radix(digits, 16).ok()).ok_or("a `%` in it is no escape")?;
        if byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) {
            normal.push(byte.into());
        } else {
            normal.push_str(percent_encode_byte(byte));
        }
        normal.push_str(&part[2..]);
    }
    Ok(normal)
}

/// Merges doubled slashes, and resolves `.` and `..`.
fn resolve_segments(path: &str) -> String {
    let mut segments = Vec::new();
    for segment in path.split('/') {
        match segment {
            "" | "." => {}
            ".." => drop(segments.pop()),
            name => segments.push(name),
        }
    }
    let is_folder = matches!(path.rsplit('/').next(), Some("" | "." | ".."));
    segments.extend(is_folder.then_some(""));
    format!("/{}", segments.join("/"))
}

fn decode_fully(path: &str) -> Result<String, &'static str> {
    let mut text = path.to_owned();
    for _ in 0..DECODINGS {
        let decoded = String::from_iter(percent_decode_str(&text).decode_utf8().or(Err("it is not UTF-8"))?.nfkc());
        if decoded == text {
            return Ok(text);
        }
        text = decoded;
    }
    Err("it is encoded over and over")
}

fn read_leniently(path: &str) -> Result<String, &'static str> {
    let decoded = decode_fully(path)?;
    if decoded.contains(char::is_control) {
        return Err("it holds a control character");
    }
    let segments = |path: &str| {
        let names = path.split(['/', '\\']).filter_map(|segment| segment.split([';', '?', '#']).next());
        Vec::from_iter(names.filter(|name| !name.is_empty()).map(str::to_owned))
    };
    if segments(&decoded).iter().any(|name| name.trim_matches(['.', ' ']).is_empty() && name.trim() != "...") {
        return Err("some servers would find a `.` or `..` in it");
    }
    Ok(format!("/{}", segments(decoded.split(['?', '#']).next().unwrap_or_default()).join("/")))
}

impl FromStr for NormalPath {
    type Err = &'static str;

    fn from_str(path: &str) -> Result<NormalPath, &'static str> {
        if !path.starts_with('/') {
            return Err("it does not start with `/`");
        }
        let text = resolve_segments(&normalise_escapes(path)?);
        Ok(NormalPath { lenient: read_leniently(&text)?, text })
    }
}

/// The decoded names and values in a query. Some servers split it at `;` too.
pub fn query_pairs(query: &str) -> impl Iterator<Item = (String, String)> {
    let decode = |text: &str| percent_decode_str(&text.replace('+', " ")).decode_utf8_lossy().into_owned();
    let pairs = query.split(['&', ';']).filter(|pair| !pair.is_empty());
    pairs.map(|pair| pair.split_once('=').unwrap_or((pair, ""))).map(move |(name, value)| (decode(name), decode(value)))
}

/// A parameter's name as the most lenient server reads it. PHP and Rack take `name[]`, `[name]` and `name\0` for `name`.
pub fn lenient_name(name: &str) -> String {
    let mut parts = name.split(['[', ']', '\0']).map(str::trim);
    parts.find(|part| !part.is_empty()).unwrap_or_default().to_ascii_lowercase().replace(['.', ' '], "_")
}

/// `text` as a regular expression, with `any` in place of each `*`.
fn with_stars(text: &str, any: &str) -> String {
    Vec::from_iter(text.split('*').map(regex_lite::escape)).join(any)
}

fn whole(expression: &str) -> Result<Regex, String> {
    Regex::new(&format!("^{expression}$")).map_err(|_| "it is too long".to_owned())
}

fn path_expression(pattern: &str) -> Result<Regex, String> {
    let of_segment = |segment: &str| match segment {
        "**" => "(/.*)?".to_owned(),
        "*" => "/[^/]+".to_owned(),
        _ => format!("/{}", with_stars(segment, "[^/]*")),
    };
    whole(&(String::from_iter(pattern.split('/').filter(|segment| !segment.is_empty()).map(of_segment)) + "/?"))
}

impl RequestPattern {
    fn parse(written: &str) -> Result<RequestPattern, String> {
        let [method, target] = Vec::from_iter(written.split_whitespace())[..] else {
            return Err("it needs a method and a path".into());
        };
        if !METHODS.split(' ').any(|known| known == method) {
            return Err(format!("the methods are {}", METHODS.replace(' ', ", ")));
        }
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        if path.split('/').any(|segment| segment.contains("**") && segment != "**") {
            return Err("`**` stands alone between slashes".into());
        }
        let path: NormalPath = path.parse().map_err(|why| format!("its path cannot be used, since {why}"))?;
        let query = query_pairs(query).map(|(name, value)| Ok((name, whole(&with_stars(&value, ".*"))?)));
        Ok(RequestPattern {
            written: written.to_owned(),
            method: method.to_owned(),
            paths: [path_expression(&path.text)?, path_expression(&path.lenient)?],
            query: query.collect::<Result<_, String>>()?,
        })
    }

    pub fn matches(&self, method: &str, path: &NormalPath, query: &str) -> bool {
        // Servers differ in which of two values they take.
        let has = |(wanted, value): &(String, Regex)| {
            let is_meant = |name: &str| lenient_name(name) == lenient_name(wanted);
            query_pairs(&query.replace(';', "%3B")).any(|(name, given)| name == *wanted && value.is_match(&given))
                && query_pairs(query).all(|(name, given)| !is_meant(&name) || value.is_match(&given))
        };
        (self.method == "*" || self.method == method || (self.method == "GET" && method == "HEAD"))
            && self.paths[0].is_match(&path.text)
            && self.paths[1].is_match(&path.lenient)
            && self.query.iter().all(has)
    }
}

impl TryFrom<String> for RequestPattern {
    type Error = String;

    fn try_from(text: String) -> Result<RequestPattern, String> {
        RequestPattern::parse(&text).map_err(|why| {
            format!("cannot read `{text}`: {why}; write `GET /docs/*`, `* /repos/acme/**` or `GET /search?lang=en`")
        })
    }
}

impl From<RequestPattern> for String {
    fn from(pattern: RequestPattern) -> String {
        pattern.written
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allows(pattern: &str, request: &str) -> bool {
        let (method, target) = request.split_once(' ').unwrap();
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        path.parse().is_ok_and(|path| RequestPattern::parse(pattern).unwrap().matches(method, &path, query))
    }

    #[test]
    fn a_path_has_one_normal_form() {
        for (path, normal) in
            [("/", "/"), ("//a//b/", "/a/b/"), ("/a/%2e%2E/%62", "/b"), ("/../a/.", "/a/"), ("/a\\b%2f", "/a%5Cb%2F")]
        {
            assert_eq!(path.parse::<NormalPath>().unwrap().text, normal);
        }
    }

    #[test]
    fn no_spelling_leaves_the_allowed_folder() {
        let inside =
            "/acme /acme/ /acme/a/b //acme//a /%61cme/a /other/../acme/a /acme/@s%2fname /acme/a;v=1 /acme/a...b";
        inside.split(' ').for_each(|path| assert!(allows("GET /acme/**", &format!("GET {path}")), "{path}"));
        let outside = "/acmeco /ACME/a /acme/../b /acme/%2e%2e/b /acme/..%2fb /acme/%252e%252e/b /acme/..\\b /acme/..%5cb \
            /acme/..;/b /acme/..%3b/b /acme;/b /acme/..%20/b /acme/..%00/b /acme/%c0%ae%c0%ae/b /acme/%ef%bc%8e%ef%bc%8e/b \
            /acme/%u002e%u002e/b /acme/%2525252525252e /acme%2fa /acme/%2%65%2%65/b /acme/..%3f *";
        outside.split(' ').for_each(|path| assert!(!allows("GET /acme/**", &format!("GET {path}")), "{path}"));
    }

    #[test]
    fn a_star_stays_within_one_name_in_both_readings() {
        assert!(allows("GET /a/*.png", "HEAD /a/b.png") && allows("* /p/acme%2F*", "PUT /p/acme%2fshop"));
        for request in ["GET /a/b/c.png", "GET /a/b%2fc.png", "GET /a/key;.png", "GET /a/key%3f.png", "POST /a/b.png"] {
            assert!(!allows("GET /a/*.png", request), "{request}");
        }
    }

    #[test]
    fn every_value_of_a_named_parameter_must_match() {
        let allows = |query: &str| allows("GET /refs?service=up", &format!("GET /refs?{query}"));
        assert!(allows("service=up") && allows("x=1&service=%75p"));
        for query in ["", "service=in", "service=up&service=in", "service=up;service=in", "x=;service=up"] {
            assert!(!allows(query), "{query}");
        }
        for name in ["%73ervice", "Service[]", "[service]", "service]", "service%00"] {
            assert!(!allows(&format!("service=up&{name}=in")), "{name}");
        }
    }

    #[test]
    fn a_pattern_that_could_be_misread_is_refused() {
        for text in ["", "GET", "/a", "get /a", "FETCH /a", "GET a", "GET /a**", "GET /a /b", "GET https://a.test/"] {
            assert!(RequestPattern::parse(text).is_err(), "{text}");
        }
    }
}
