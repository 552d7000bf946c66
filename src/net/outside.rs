//! The way out of this machine: its resolver, the company's proxy and the company's certificates.

use std::collections::{BTreeSet, HashMap};
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use reqwest::{Certificate, ClientBuilder, Proxy};

use super::{Host, Refusal, Rules, Target};
use crate::host::machine::Machine;
use crate::host::threads::locked;

/// The variables through which people make their tools trust a company's certificate authority.
pub const CA_VARIABLES: [&str; 8] = [
    "NODE_EXTRA_CA_CERTS",
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "CARGO_HTTP_CAINFO",
    "PIP_CERT",
    "npm_config_cafile",
];

const BEGIN: &str = "-----BEGIN CERTIFICATE-----";
const END: &str = "-----END CERTIFICATE-----";
const PROXIED_LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);
const REMEMBER_FOR: Duration = Duration::from_secs(30);
const REMEMBER_AT_MOST: usize = 4096;

pub struct Outside {
    proxies: Matcher,
    ca_files: BTreeSet<PathBuf>,
    resolved: Mutex<HashMap<String, (Instant, Vec<IpAddr>)>>,
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but it builds anywhere with a C compiler alone")]
pub fn crypto() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// A client that uses no proxy and follows no redirect, which could take a secret elsewhere.
/// `tls` loads the system's certificates, which takes milliseconds.
pub fn client_builder(tls: bool) -> ClientBuilder {
    let _ = crypto().install_default();
    let builder = reqwest::Client::builder()
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(Duration::from_secs(20));
    if tls { builder } else { builder.tls_certs_only([]) }
}

/// The base64 of each certificate in a PEM file.
pub fn certificate_blocks(pem: &str) -> impl Iterator<Item = &str> {
    pem.split(BEGIN).skip(1).filter_map(|rest| Some(rest.split_once(END)?.0))
}

/// Where /etc/hosts says that `host` leads. A name that is not allowed must never reach a DNS server, since
/// it could carry data out.
pub fn in_hosts_file(host: &Host) -> Vec<IpAddr> {
    let Host::Name(name) = host else { return Vec::new() };
    let address = |line: &str| {
        let mut words = line.split('#').next()?.split_whitespace();
        words.next().filter(|_| words.any(|word| word.eq_ignore_ascii_case(name)))?.parse().ok()
    };
    std::fs::read_to_string("/etc/hosts").unwrap_or_default().lines().filter_map(address).collect()
}

fn proxy_variable<'a>(machine: &'a Machine, name: &str) -> &'a str {
    machine.var(&name.to_lowercase()).or(machine.var(name)).unwrap_or_default()
}

impl Outside {
    /// Going direct because a proxy's address cannot be read would go round the company's rules.
    pub fn check(machine: &Machine) -> Result<()> {
        for name in ["ALL_PROXY", "HTTP_PROXY", "HTTPS_PROXY"] {
            // The value is not shown, since it may hold a password.
            ensure!(
                Matcher::builder().all(proxy_variable(machine, name)).build_strict().is_ok(),
                "cannot read {name}; write it like http://user:password@proxy.example.com:3128, with any special character percent-encoded"
            );
        }
        Ok(())
    }

    /// `authorities` are more files of certificates to trust.
    pub fn of(machine: &Machine, authorities: &[PathBuf]) -> Outside {
        let var = |name: &str| proxy_variable(machine, name);
        let proxies = Matcher::builder()
            .all(var("ALL_PROXY"))
            .http(var("HTTP_PROXY"))
            .https(var("HTTPS_PROXY"))
            // People also write `*.example.com`, and spaces for commas.
            .no(var("NO_PROXY").replace("*.", ".").replace(' ', ","))
            .build_lossy();
        let ca_files = CA_VARIABLES
            .iter()
            .filter_map(|name| machine.var(name))
            .map(PathBuf::from)
            .chain(authorities.to_vec())
            .collect();
        Outside { proxies, ca_files, resolved: Mutex::default() }
    }

    /// The certificates that the user's variables add to the system's, as PEM.
    pub fn extra_certificates(&self) -> String {
        let files = Vec::from_iter(self.ca_files.iter().filter_map(|file| std::fs::read(file).ok()));
        // Certificates alone: people keep a private key in the same file.
        let pem = String::from_utf8_lossy(&files.concat()).into_owned();
        certificate_blocks(&pem).flat_map(|block| [BEGIN, block, END, "\n"]).collect()
    }

    /// The company proxy that a connection to `target` must go through.
    pub fn proxy_for(&self, target: &Target, scheme: &str) -> Option<Intercept> {
        self.proxies.intercept(&format!("{scheme}://{target}/").parse().ok()?).filter(|_| !target.is_local())
    }

    /// An HTTP client for one target.
    pub fn client_for(&self, target: &Target, scheme: &str) -> Result<ClientBuilder> {
        let mut builder = client_builder(scheme == "https");
        if scheme == "https" {
            let extra = Certificate::from_pem_bundle(self.extra_certificates().as_bytes());
            builder = builder
                .tls_certs_merge(extra.with_context(|| {
                    format!("cannot read the certificates that {} name", CA_VARIABLES.join(" or "))
                })?);
        }
        if let Some(company) = self.proxy_for(target, scheme) {
            let proxy = Proxy::all(company.uri().to_string())?;
            builder = builder.proxy(
                company.basic_auth().into_iter().fold(proxy, |proxy, auth| proxy.custom_http_auth(auth.clone())),
            );
        }
        Ok(builder)
    }

    async fn resolve(&self, name: &str, is_proxied: bool) -> Vec<IpAddr> {
        if let Some((_, known)) = locked(&self.resolved).get(name).filter(|(at, _)| at.elapsed() < REMEMBER_FOR) {
            return known.clone();
        }
        // Behind a proxy there is often no DNS for outside names, and each try would wait to be told so.
        let patience = if is_proxied { PROXIED_LOOKUP_TIMEOUT } else { Duration::MAX };
        let looked_up = tokio::time::timeout(patience, tokio::net::lookup_host((name, 0))).await;
        let found: Vec<IpAddr> = looked_up.into_iter().flatten().flatten().map(|address| address.ip()).collect();
        let mut resolved = locked(&self.resolved);
        if resolved.len() >= REMEMBER_AT_MOST {
            resolved.clear();
        }
        if is_proxied || !found.is_empty() {
            resolved.insert(name.to_owned(), (Instant::now(), found.clone()));
        }
        found
    }

    /// Where `target` leads, as far as may be asked: only an allowed name goes to the resolver.
    pub async fn addresses_of(&self, rules: &Rules, target: &Target) -> Vec<IpAddr> {
        match &target.host {
            Host::Name(name) if rules.judge(target).is_ok() => {
                self.resolve(name, self.proxy_for(target, target.scheme()).is_some()).await
            }
            host => in_hosts_file(host),
        }
    }

    /// The narrowed name that leads to the address `target`, which would be a way round its rules.
    pub async fn narrowed_name_at(&self, rules: &Rules, target: &Target) -> Option<Host> {
        let Host::Ip(ip) = target.host else { return None };
        if target.is_local() || rules.judge(target).is_err() || rules.patterns_for(target).is_some() {
            return None;
        }
        for name in rules.narrowed.iter().filter_map(|rule| rule.host.name()) {
            let named = Target { host: Host::Name(name.to_owned()), port: target.port };
            if rules.patterns_for(&named).is_some() && self.addresses_of(rules, &named).await.contains(&ip) {
                return Some(named.host);
            }
        }
        None
    }

    /// The addresses that may be dialled for `target`: judged, resolved once, and judged again. There
    /// are none for a name that this machine cannot resolve, which a company proxy still may.
    pub async fn admit(&self, rules: &Rules, target: &Target) -> Result<Vec<SocketAddr>, Refusal> {
        rules.judge(target)?;
        match &target.host {
            Host::Ip(ip) => Ok(vec![SocketAddr::new(*ip, target.port)]),
            Host::Name(_) => judge_all(rules, &self.addresses_of(rules, target).await, target.port),
        }
    }
}

/// Those of a name's addresses that the rules allow, or why none is.
fn judge_all(rules: &Rules, found: &[IpAddr], port: u16) -> Result<Vec<SocketAddr>, Refusal> {
    let allowed: Vec<SocketAddr> = found
        .iter()
        .filter(|ip| rules.judge_address(**ip, port).is_ok())
        .map(|ip| SocketAddr::new(*ip, port))
        .collect();
    if let (true, Some(first)) = (allowed.is_empty(), found.first()) {
        rules.judge_address(*first, port)?;
    }
    Ok(allowed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_judged_addresses_are_left_to_dial() {
        let rules = Rules { allowed: vec!["a.test".parse().unwrap()], ..Rules::default() };
        let ips = |texts: &[&str]| texts.iter().map(|text| text.parse().unwrap()).collect::<Vec<IpAddr>>();
        let mixed = judge_all(&rules, &ips(&["169.254.169.254", "203.0.113.5", "127.0.0.1"]), 443);
        assert_eq!(mixed, Ok(vec!["203.0.113.5:443".parse().unwrap()]));
        assert!(judge_all(&rules, &ips(&["10.0.0.1"]), 443).is_err());
    }

    #[tokio::test]
    async fn the_address_that_a_narrowed_name_needs_is_no_way_round_its_rules() {
        let rules = Rules {
            allowed: Vec::from(["git.test", "10.0.0.0/24"].map(|rule| rule.parse().unwrap())),
            narrowed: vec![serde_json::from_str(r#"{"host": "git.test", "allow": ["GET /**"]}"#).unwrap()],
            ..Rules::default()
        };
        let resolved = Mutex::new([("git.test".into(), (Instant::now(), vec!["10.0.0.5".parse().unwrap()]))].into());
        let outside = Outside { proxies: Matcher::builder().build_lossy(), ca_files: [].into(), resolved };
        let at = async |target: &str| outside.narrowed_name_at(&rules, &Target::parse(target, 443).unwrap()).await;
        assert_eq!(at("10.0.0.5").await, Some(Host::Name("git.test".into())));
        assert_eq!((at("10.0.0.6").await, at("git.test").await), (None, None));
    }

    #[tokio::test]
    async fn a_name_whose_answer_changes_is_judged_again() {
        let rules = Rules { allowed: vec!["*".parse().unwrap()], ..Rules::default() };
        let outside =
            Outside { proxies: Matcher::builder().build_lossy(), ca_files: [].into(), resolved: Mutex::default() };
        let admit_at = async |ip: &str| {
            locked(&outside.resolved).insert("a.test".into(), (Instant::now(), vec![ip.parse().unwrap()]));
            outside.admit(&rules, &Target::parse("a.test", 443).unwrap()).await
        };
        assert_eq!(admit_at("203.0.113.5").await, Ok(vec!["203.0.113.5:443".parse().unwrap()]));
        assert_eq!(admit_at("10.0.0.1").await, Err(Refusal::Private("10.0.0.1".parse().unwrap())));
    }
}
