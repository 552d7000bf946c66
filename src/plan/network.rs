//! The jail's listeners, and the variables and files that lead its programs to them.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use brig_sandbox::{Access, Backend, Grant, Listener};
use ipnet::IpNet;

use super::{Blank, Draft, RegistryLogin, Scaffold, Service};
use crate::config::Credential;
use crate::model::Secret;
use crate::net::{CA_VARIABLES, Host, Outside, Rule, Rules};
use crate::store::Kind;

/// brig's own ports in the jail start here, above the range that the kernel hands out.
const FIRST_PORT: u16 = 61080;
const PACKAGE_TOOL_VARIABLES: [&str; 4] = ["GIT_SSL_CAINFO", "CARGO_HTTP_CAINFO", "PIP_CERT", "npm_config_cafile"];

/// Where a service listens. On a loopback that is shared with the host, the launch moves it to a free port.
pub fn door_address(service: Service) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, FIRST_PORT + service as u16).into()
}

fn check_ports(rules: &Rules, published: &BTreeSet<(u16, u16)>) -> Result<()> {
    for (_, port) in published {
        ensure!(!rules.host_ports.contains(port), "port {port} is both published and a host port; keep one of the two");
    }
    Ok(())
}

/// Where brig listens in a jail for programs that know no proxy. The jail's own servers need the `published`
/// ports, on which allowed hosts are then reached through the proxy only.
pub fn direct_addresses(rules: &Rules, published: &BTreeSet<(u16, u16)>) -> Result<Vec<SocketAddr>> {
    check_ports(rules, published)?;
    let mut ports = rules.direct_ports();
    for (_, port) in published {
        ports.remove(port);
    }
    let of_host = rules.host_ports.iter().map(|port| (Ipv6Addr::LOCALHOST, *port).into());
    Ok(ports.into_iter().map(|port| (Ipv4Addr::UNSPECIFIED, port).into()).chain(of_host).collect())
}

/// The allowed ranges of addresses that must lead to those listeners.
pub fn routes(rules: &Rules) -> impl Iterator<Item = (Ipv4Addr, u8)> {
    rules.allowed.iter().filter_map(Rule::range).filter_map(|range| match range {
        IpNet::V4(range) if matches!(range.addr().octets()[0], 1..=126 | 128..=223) => {
            Some((range.addr(), range.prefix_len()))
        }
        _ => None,
    })
}

impl Draft {
    /// Whether `brig allow` may add to the rules while the jail runs.
    pub fn may_widen(&self) -> bool {
        self.record.facts.kind != Kind::Session && self.prepared.is_none() && self.backend != Backend::Unconfined
    }

    /// Whether the jail must be ready for hosts: those that are allowed now, or those that may be later.
    pub(super) fn may_reach_hosts(&self) -> bool {
        self.may_widen() || !self.rules.allowed.is_empty()
    }

    /// Each port of the host's on which the launcher listens, with the jail's that it leads to.
    pub fn published(&self) -> BTreeSet<(u16, u16)> {
        let pairs = self.config.sandbox.network.publish.iter().flat_map(|ports| ports.pairs());
        pairs.filter(|(host, jail)| host != jail || self.backend.capabilities().private_ports).collect()
    }

    /// The file on the host in which the launcher tells the status line what waits for the user.
    pub fn status_on_host(&self) -> Option<PathBuf> {
        let is_shown = self.config.hooks.status_line && self.model.is_some() && self.may_widen();
        is_shown.then(|| self.record.dir.join("run/status/now"))
    }

    fn add_status(&mut self) {
        let Some(source) = self.status_on_host().and_then(|file| Some(file.parent()?.to_owned())) else { return };
        let path = self.places.run.join("status");
        self.set_var("BRIG_STATUS", path.join("now"));
        self.scaffold.push(Scaffold::Folder { path: source.clone() });
        self.show_from_record(path, source);
    }

    fn show_from_record(&mut self, path: PathBuf, source: PathBuf) {
        let is_elsewhere = path != source;
        self.policy.grants.extend(is_elsewhere.then_some(Grant { path, access: Access::Read, source: Some(source) }));
    }

    fn listen(&mut self, service: Service, listener: Listener) {
        self.services.push(service);
        self.policy.listeners.push(listener);
    }

    /// Returns the mark of its address.
    pub(super) fn open_service(&mut self, service: Service) -> String {
        let index = self.policy.listeners.len();
        self.listen(service, Listener::Tcp(door_address(service)));
        self.leave(Blank::Address(index))
    }

    /// Whether other programs on the host can reach the proxy and the gate.
    pub fn needs_token(&self) -> bool {
        !self.backend.capabilities().private_network
    }

    /// Whether the broker answers under any real host's name.
    pub fn needs_authority(&self) -> bool {
        self.serves_as_anthropic() || self.intercepts_hosts()
    }

    fn intercepts_hosts(&self) -> bool {
        !self.credentials().is_empty() || !self.rules.narrowed.is_empty() || !self.registry_logins.is_empty()
    }

    /// Whether a Java program may come to speak with the broker. Java announces the option that this takes on stderr.
    pub fn needs_trust_store(&self) -> bool {
        let is_for_java = |login: &RegistryLogin| {
            !login.registry.is_plain
                && (["maven", "gradle"].contains(&login.tool) || self.rules.judge(&login.registry.target).is_ok())
        };
        (!self.credentials().is_empty()
            || !self.rules.narrowed.is_empty()
            || self.registry_logins.iter().any(is_for_java))
            && (self.machine.which("java").is_some() || self.policy.env.contains_key("JAVA_HOME"))
    }

    pub fn trust_store_on_host(&self) -> PathBuf {
        self.record.dir.join("run/truststore.jks")
    }

    fn add_trust_store(&mut self) {
        let (path, source) = (self.places.run.join("truststore.jks"), self.trust_store_on_host());
        self.add_java_option(&format!("-Djavax.net.ssl.trustStore={:?}", path.to_string_lossy()));
        self.show_from_record(path, source);
    }

    pub(super) fn add_java_option(&mut self, option: &str) {
        let given = self.policy.env.get("JAVA_TOOL_OPTIONS").map(|options| format!("{options} ")).unwrap_or_default();
        self.set_var("JAVA_TOOL_OPTIONS", given + option);
    }

    /// Those that the broker swaps in. Without a jail no request passes through it.
    pub fn credentials(&self) -> &[Credential] {
        if self.backend == Backend::Unconfined { &[] } else { &self.config.sandbox.credentials }
    }

    pub(super) fn add_network(&mut self) -> Result<()> {
        if self.backend == Backend::Unconfined {
            let others = self.machine.var("no_proxy").or(self.machine.var("NO_PROXY")).unwrap_or_default().to_owned();
            ["NO_PROXY", "no_proxy"].iter().for_each(|name| self.set_var(name, format!("127.0.0.1,{others}")));
            return Ok(());
        }
        let network = &self.config.sandbox.network;
        self.rules.allowed.clone_from(&network.allowed_domains);
        self.rules.host_ports = network.host_ports.iter().flat_map(|ports| ports.each()).collect();
        self.rules.narrowed.clone_from(&network.rules);
        self.rules.allowed.extend(network.rules.iter().map(|rule| rule.host.clone()));
        self.add_credentials()?;
        if !self.rules.allowed.is_empty() || self.model.as_ref().is_some_and(|model| model.source.login().is_some()) {
            Outside::check(&self.machine)?;
        }

        let login = if self.needs_token() { format!("brig:{}@", self.leave(Blank::Token)) } else { String::new() };
        let proxy = format!("http://{login}{}", self.open_service(Service::Proxy));
        for (name, value) in
            [("HTTP_PROXY", proxy.as_str()), ("HTTPS_PROXY", &proxy), ("NO_PROXY", "localhost,127.0.0.1,::1,0.0.0.0")]
        {
            self.set_var(name, value);
            self.set_var(&name.to_lowercase(), value);
        }
        if self.backend.capabilities().private_network {
            self.add_direct_path()?;
        } else {
            check_ports(&self.rules, &self.published())?;
            self.refuse_rules_for_localhost()?;
            self.set_var("NODE_USE_ENV_PROXY", "1");
        }
        self.add_certificates();
        self.add_status();
        if self.needs_trust_store() {
            self.add_trust_store();
        }
        Ok(())
    }

    /// On a shared loopback, a connection to a host port does not pass through brig.
    fn refuse_rules_for_localhost(&self) -> Result<()> {
        let local = [
            Host::Name("localhost".into()),
            Host::Ip(Ipv4Addr::LOCALHOST.into()),
            Host::Ip(Ipv6Addr::LOCALHOST.into()),
        ];
        let narrowed = self.rules.narrowed.iter().map(|rule| ("network.rules", &rule.host));
        let with_secret = self.credentials().iter().flat_map(|it| &it.hosts).map(|host| ("credentials", host));
        for (key, rule) in narrowed.chain(with_secret) {
            ensure!(
                !local.iter().any(|host| rule.covers_host(host)),
                "`sandbox.{key}` names {rule}, and a jail without namespaces reaches localhost unseen by brig; \
                 have that server listen on another address, such as 127.0.0.2, and name that"
            );
        }
        Ok(())
    }

    fn serves_as_anthropic(&self) -> bool {
        self.model.as_ref().is_some_and(|model| model.answers_by_name)
    }

    fn add_credentials(&mut self) -> Result<()> {
        for credential in self.config.sandbox.credentials.clone() {
            let variable = credential.env;
            let value = self
                .machine
                .var(&variable)
                .with_context(|| format!("`sandbox.credentials` needs {variable}, which is not set; export it"))?;
            // Only to find a value that the launch would refuse.
            Secret::hideable(value, &variable)?;
            let placeholder = self.leave(Blank::Credential(variable.clone()));
            self.set_var(&variable, placeholder);
            self.rules.allowed.extend(credential.hosts);
        }
        Ok(())
    }

    /// For programs that know no proxy: a DNS server, and a listener on each port that a rule names.
    fn add_direct_path(&mut self) -> Result<()> {
        self.listen(Service::Dns, Listener::Udp((Ipv4Addr::LOCALHOST, 53).into()));
        self.add_file("/etc/resolv.conf".into(), "nameserver 127.0.0.1\n");
        self.add_file("/etc/hosts".into(), "127.0.0.1 localhost brig\n::1 localhost\n");
        self.add_file("/etc/nsswitch.conf".into(), "passwd: files\ngroup: files\nhosts: files dns\n");

        let published = self.published();
        let mut addresses = BTreeSet::from_iter(direct_addresses(&self.rules, &published)?);
        if self.serves_as_anthropic() && published.iter().all(|(_, jail)| *jail != 443) {
            addresses.insert((Ipv4Addr::UNSPECIFIED, 443).into());
        }
        addresses.into_iter().for_each(|address| self.listen(Service::Direct, Listener::Tcp(address)));
        self.policy.routes = routes(&self.rules).collect();
        // With 127.0.0.1 alone, the C library takes the machine to have no IPv4, and looks up nothing for it.
        self.policy.routes.push((Ipv4Addr::new(127, 0, 0, 2), 32));
        Ok(())
    }

    /// Has the jail trust the company's certificate authority, and the broker's.
    fn add_certificates(&mut self) {
        let given: Vec<(&str, String)> =
            CA_VARIABLES.iter().filter_map(|name| Some((*name, self.machine.var(name)?.to_owned()))).collect();
        let is_system = |(_, file): &(&str, String)| {
            Path::new(file).canonicalize().is_ok_and(|real| real.starts_with("/etc") || real.starts_with("/usr"))
        };
        if !self.needs_authority() && (!self.may_reach_hosts() || given.iter().all(is_system)) {
            given.iter().filter(|given| is_system(given)).for_each(|(name, file)| self.set_var(name, file));
            return;
        }
        let (system, extra) = (self.leave(Blank::SystemCertificates), self.leave(Blank::ExtraCertificates));
        // Node adds its variable's file to its own list. The others replace theirs.
        let bundle = self.add_file(self.places.run.join("ca-bundle.pem"), format!("{system}\n{extra}"));
        // These outrank a tool's config file, which may name the company's authority. The model's API is no cause for that.
        let is_for_model_alone = given.is_empty() && !self.intercepts_hosts();
        let is_needed = |name: &&&str| !(is_for_model_alone && PACKAGE_TOOL_VARIABLES.contains(name));
        CA_VARIABLES.iter().filter(is_needed).for_each(|name| self.set_var(name, &bundle));
        let extra = self.add_file(self.places.run.join("ca-extra.pem"), extra);
        self.set_var("NODE_EXTRA_CA_CERTS", extra);
    }
}
