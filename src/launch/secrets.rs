//! What a launch has and its plan lacks: the real credentials, their placeholders, a token, a
//! certificate authority, and free ports.

use std::net::{Ipv4Addr, TcpListener};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use brig_sandbox::{Listener, Policy};

use crate::agent::{LoginFacts, api};
use crate::host::files::create_private;
use crate::host::machine::Machine;
use crate::host::random;
use crate::model::batch_link::Link;
use crate::model::{ApiSetup, Authority, Client, Credential, Model, Secret, Setup, Upstream};
use crate::net::Outside;
use crate::plan::tools::settings;
use crate::plan::{Blank, ModelPlan, ModelSource, Plan, listener_address};

const SYSTEM_BUNDLES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];

pub struct Secrets<'a> {
    plan: &'a Plan,
    machine: &'a Machine,
    pub token: Option<String>,
    pub broker: Setup,
}

impl<'a> Secrets<'a> {
    /// Reads those that the host has, and makes the rest.
    pub fn gather(plan: &'a Plan, machine: &'a Machine, batch: Option<Arc<Link>>) -> Result<Secrets<'a>> {
        let credential = |planned: &crate::config::Credential| {
            Ok(Credential {
                placeholder: format!("brig-placeholder-{}", random::hex(32)?),
                secret: Secret::hideable(variable(machine, &planned.env)?.trim(), &planned.env)?,
                hosts: planned.hosts.clone(),
                downloads_from: None,
                may_go_plain: false,
            })
        };
        let broker = Setup {
            api: plan.model.as_ref().map(|model| api_setup(plan, model, machine, batch)).transpose()?,
            credentials: plan
                .credentials()
                .iter()
                .map(credential)
                .chain(registry_logins(plan, machine).map(Ok))
                .collect::<Result<_>>()?,
            authority: plan.needs_authority().then(Authority::new).transpose()?,
        };
        let token = plan.needs_token().then(|| random::hex(32)).transpose()?;
        Ok(Secrets { plan, machine, token, broker })
    }

    /// The policy to enforce, from the plan's own or its oracle's.
    pub fn complete(&self, planned: &Policy) -> Result<Policy> {
        let mut policy = planned.clone();
        if !self.plan.backend.capabilities().private_ports {
            move_to_free_ports(&mut policy.listeners).context("cannot find a free port on loopback")?;
        }
        self.plan.fill(&policy, |blank| self.value(blank, &policy))
    }

    fn extra_certificates(&self) -> String {
        let own = self.broker.authority.as_ref().map(Authority::certificate_pem).unwrap_or_default();
        Outside::of(self.machine, &self.plan.authorities).extra_certificates() + &own
    }

    /// Once the session's record exists.
    pub fn write_trust_store(&self) -> Result<()> {
        let path = self.plan.trust_store_on_host();
        path.parent().map(create_private).transpose()?;
        Ok(std::fs::write(path, super::java::trust_store(&(system_certificates() + &self.extra_certificates())))?)
    }

    fn value(&self, blank: &Blank, policy: &Policy) -> Result<String> {
        let api = || self.broker.api.as_ref().context("there is no model");
        Ok(match blank {
            Blank::Token => self.token.clone().context("there is no token")?,
            Blank::Placeholder => api()?.placeholder.clone(),
            Blank::PlaceholderEnd(length) => {
                let placeholder = &api()?.placeholder;
                placeholder[placeholder.len().saturating_sub(*length)..].to_owned()
            }
            Blank::OraclePlaceholder => api()?.oracle_placeholder.clone(),
            Blank::Credential(name) => {
                let mut planned = self.plan.credentials().iter().zip(&self.broker.credentials);
                planned
                    .rfind(|(planned, _)| planned.env == *name)
                    .context("there is no such credential")?
                    .1
                    .placeholder
                    .clone()
            }
            Blank::Variable(name) => variable(self.machine, name)?.to_owned(),
            Blank::SystemCertificates => system_certificates(),
            Blank::ExtraCertificates => self.extra_certificates(),
            Blank::Address(index) => listener_address(policy, *index)?.to_string(),
        })
    }
}

fn system_certificates() -> String {
    SYSTEM_BUNDLES.iter().find_map(|bundle| std::fs::read_to_string(bundle).ok()).unwrap_or_default()
}

/// The secrets of the logins that the plan found in the tools' settings.
fn registry_logins(plan: &Plan, machine: &Machine) -> impl Iterator<Item = Credential> {
    let logins = if plan.registry_logins.is_empty() { Vec::new() } else { settings::read(plan, machine).logins };
    logins.into_iter().filter(|(login, _)| plan.registry_logins.contains(login)).filter_map(|(login, secret)| {
        Some(Credential {
            secret: Secret::new(&secret, login.tool).ok()?,
            hosts: vec![login.registry.target.to_string().parse().ok()?],
            placeholder: login.placeholder,
            downloads_from: Some(login.registry.paths),
            may_go_plain: login.registry.is_plain,
        })
    })
}

fn variable<'a>(machine: &'a Machine, name: &str) -> Result<&'a String> {
    machine.env.get(name).with_context(|| format!("{name} has been unset since the plan was built; build it again"))
}

/// The upstream that was `found`, if the plan was built for it.
fn as_planned((found, upstream): (LoginFacts, Upstream), planned: &LoginFacts) -> Result<Upstream> {
    ensure!(
        found.kind == planned.kind && found.address == planned.address,
        "the login to the model has changed since the plan was built; build it again"
    );
    Ok(upstream)
}

fn api_setup(plan: &Plan, planned: &ModelPlan, machine: &Machine, batch: Option<Arc<Link>>) -> Result<ApiSetup> {
    let model = match &planned.source {
        ModelSource::Scripted(script) => Model::Scripted(script.clone()),
        ModelSource::Live(login) => {
            let found = match planned.client {
                Client::Program => api::login(login.api, machine)?,
                _ => plan.agent.login(machine, &plan.config, planned.renewal.as_ref())?,
            };
            Model::Live(Box::new(Upstream { answers_by_name: planned.answers_by_name, ..as_planned(found, login)? }))
        }
    };
    let second = |login: &LoginFacts| anyhow::Ok((login.api, as_planned(api::login(login.api, machine)?, login)?));
    Ok(ApiSetup {
        model,
        second: planned.second.as_ref().map(second).transpose()?,
        prices: plan.config.prices.clone(),
        placeholder: plan.agent.placeholder(planned.is_subscription())?,
        oracle_placeholder: plan.agent.placeholder(planned.is_subscription())?,
        max_turns: plan
            .config
            .max_turns
            .filter(|_| plan.is_headless && !plan.agent.counts_turns())
            .map(|it| it.get().into()),
        budget_usd: plan.config.max_budget_usd,
        allows_web_search: planned.allows_web_search,
        client: planned.client,
        record_to: planned.record_to.clone(),
        workspace: plan.policy.cwd.display().to_string(),
        batch,
    })
}

/// On a loopback that is shared with the host, brig listens wherever there is room.
fn move_to_free_ports(listeners: &mut [Listener]) -> std::io::Result<()> {
    // Held to the end, so that no port is handed out twice.
    let mut probes = Vec::new();
    for listener in listeners {
        let (Listener::Tcp(address) | Listener::Udp(address)) = listener;
        let probe = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        *address = probe.local_addr()?;
        probes.push(probe);
    }
    Ok(())
}
