//! What a launch has and its plan lacks: the real credentials, their placeholders, a token, a
//! certificate authority, and free ports.

use std::net::{Ipv4Addr, TcpListener};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use brig_sandbox::{Listener, Policy};

use crate::host::machine::Machine;
use crate::host::random;
use crate::model::batch_link::Link;
use crate::model::{ApiSetup, Authority, Credential, Messages, Model, Secret, Setup};
use crate::net::Outside;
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
                variable: planned.env.clone(),
                placeholder: format!("brig-placeholder-{}", random::hex(32)?),
                secret: Secret::hideable(variable(machine, &planned.env)?.trim(), &planned.env)?,
                hosts: planned.hosts.clone(),
            })
        };
        let broker = Setup {
            api: plan.model.as_ref().map(|model| api_setup(plan, model, machine, batch)).transpose()?,
            credentials: plan.credentials().iter().map(credential).collect::<Result<_>>()?,
            authority: plan.needs_authority().then(Authority::new).transpose()?,
        };
        let token = plan.needs_token().then(|| random::hex(32)).transpose()?;
        Ok(Secrets { plan, machine, token, broker })
    }

    /// The policy to enforce, from the plan's own or its oracle's.
    pub fn complete(&self, planned: &Policy) -> Result<Policy> {
        let mut policy = planned.clone();
        if !self.plan.backend.capabilities().private_network {
            move_to_free_ports(&mut policy.listeners).context("cannot find a free port on loopback")?;
        }
        self.plan.fill(&policy, |blank| self.value(blank, &policy))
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
                let credential = self.broker.credentials.iter().rfind(|credential| credential.variable == *name);
                credential.context("there is no such credential")?.placeholder.clone()
            }
            Blank::Variable(name) => variable(self.machine, name)?.to_owned(),
            Blank::SystemCertificates => {
                SYSTEM_BUNDLES.iter().find_map(|bundle| std::fs::read_to_string(bundle).ok()).unwrap_or_default()
            }
            Blank::ExtraCertificates => {
                let own = self.broker.authority.as_ref().map(Authority::certificate_pem).unwrap_or_default();
                Outside::of(self.machine).extra_certificates() + &own
            }
            Blank::Address(index) => listener_address(policy, *index)?.to_string(),
        })
    }
}

fn variable<'a>(machine: &'a Machine, name: &str) -> Result<&'a String> {
    machine.env.get(name).with_context(|| format!("{name} has been unset since the plan was built; build it again"))
}

fn api_setup(plan: &Plan, planned: &ModelPlan, machine: &Machine, batch: Option<Arc<Link>>) -> Result<ApiSetup> {
    let model = match &planned.source {
        ModelSource::Scripted(script) => Model::Scripted(script.clone()),
        ModelSource::Live(login) => {
            let (found, mut upstream) = plan.agent.login(machine, plan.config.auth, planned.renewal.as_ref())?;
            ensure!(
                found.kind == login.kind && found.address == login.address,
                "the login to the model has changed since the plan was built; build it again"
            );
            upstream.answers_by_name = planned.answers_by_name;
            Model::Live(Box::new(upstream))
        }
    };
    Ok(ApiSetup {
        dialect: &Messages,
        model,
        placeholder: plan.agent.placeholder(planned.is_subscription())?,
        oracle_placeholder: plan.agent.placeholder(planned.is_subscription())?,
        budget_usd: plan.config.max_budget_usd,
        allows_web_search: planned.allows_web_search,
        agent_has_tools: planned.agent_has_tools,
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
