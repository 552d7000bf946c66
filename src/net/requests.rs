//! `sandbox.network.rules`: which requests a narrowed host may be sent.

use hyper::Uri;
use hyper::http::request::Parts;

use crate::config::RequestRule;
use crate::config::hosts::{Host, NormalPath, RequestPattern, Target, lenient_name, query_pairs};

/// With these headers, many servers act on another method, path or host than the request names.
const OVERRIDES: [&str; 11] = [
    "x-http-method-override",
    "x-http-method",
    "x-method-override",
    "x-original-method",
    "x-original-url",
    "x-original-uri",
    "x-rewrite-url",
    "x-forwarded-host",
    "x-forwarded-method",
    "x-forwarded-prefix",
    "x-forwarded-uri",
];

fn covers(rule: &RequestRule, target: &Target) -> bool {
    let covers_host = if target.is_local() {
        // This machine has several names, and `*` is none of them.
        let names = ["localhost", "127.0.0.1", "::1"].into_iter().filter_map(|name| name.parse::<Host>().ok());
        !rule.host.is_any_host() && names.chain([target.host.clone()]).any(|host| rule.host.covers_host(&host))
    } else {
        rule.host.covers_host(&target.host)
    };
    covers_host && rule.host.port().is_none_or(|port| port == target.port)
}

/// What `target` may be sent, if a rule narrows it. Only the rules that name it most closely count.
pub fn patterns_for<'a>(rules: &'a [RequestRule], target: &Target) -> Option<Vec<&'a RequestPattern>> {
    let covering = rules.iter().filter(|rule| covers(rule, target));
    let closest = covering.clone().map(|rule| rule.host.closeness()).max()?;
    Some(covering.filter(|rule| rule.host.closeness() == closest).flat_map(|rule| &rule.allow).collect())
}

/// The normal form of a request's path, unless a server might take the request for another.
fn plain_path(head: &Parts) -> Result<NormalPath, String> {
    // CGI takes `_` in a header's name for `-`.
    if let Some(name) = head.headers.keys().find(|name| OVERRIDES.contains(&&*name.as_str().replace('_', "-"))) {
        return Err(format!("its header {name} could make it another request"));
    }
    if query_pairs(head.uri.query().unwrap_or_default()).any(|(name, _)| lenient_name(&name) == "_method") {
        return Err("its parameter _method could make it another request".into());
    }
    head.uri.path().parse().map_err(|why| format!("its path cannot be judged, since {why}"))
}

/// The pattern that would allow a request, if any would.
pub fn remedy(head: &Parts) -> Option<String> {
    let pattern = format!("{} {}", head.method, plain_path(head).ok()?.text);
    RequestPattern::try_from(pattern).ok().map(String::from).filter(|it| it.len() < 200 && !it.contains('*'))
}

/// The path and query to send, or why the request is refused.
pub fn judge(patterns: &[&RequestPattern], head: &Parts) -> Result<Uri, String> {
    let (path, query) = (plain_path(head)?, head.uri.query());
    if !patterns.iter().any(|pattern| pattern.matches(head.method.as_str(), &path, query.unwrap_or_default())) {
        return Err("the host's entry in sandbox.network.rules does not allow it".into());
    }
    let normal = query.map_or(path.text.clone(), |query| format!("{}?{query}", path.text));
    normal.parse().map_err(|_| "its path is too long".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_closest_rule_decides_on_every_port() {
        let rules: Vec<RequestRule> = serde_json::from_value(serde_json::json!([
            {"host": "*", "allow": ["GET /any"]},
            {"host": "*.a.test", "allow": ["GET /below"]},
            {"host": "api.a.test", "allow": ["GET /one"]},
            {"host": "api.a.test", "allow": ["GET /two"]},
            {"host": "127.0.0.1:81", "allow": ["GET /local"]},
        ]))
        .unwrap();
        let of = |target: &str| {
            let patterns = patterns_for(&rules, &Target::parse(target, 443).unwrap())?;
            Some(Vec::from_iter(patterns.into_iter().cloned().map(String::from)).join(" "))
        };
        assert_eq!(of("api.a.test:8443").unwrap(), "GET /one GET /two");
        assert_eq!([of("b.a.test").unwrap(), of("b.test").unwrap()], ["GET /below", "GET /any"]);
        assert_eq!([of("localhost:81"), of("localhost:82")], [Some("GET /local".into()), None]);
    }
}
