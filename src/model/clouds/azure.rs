//! Microsoft Foundry: its host, and a token from an application's secret or from `az`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use hyper::Uri;
use jiff::Timestamp;
use serde_json::Value;

use super::login::{Lease, Source, bearer};
use super::signature::encode;
use super::{Destination, Endpoints, path_in};
use crate::host::machine::Machine;
use crate::model::base_url;
use crate::model::messages::cloud::CloudPath;
use crate::model::program::{Program, check_own};

pub const CLIENT_SECRET: &str = "AZURE_CLIENT_SECRET";
const RESOURCE: &str = "https://cognitiveservices.azure.com";

pub struct Foundry {
    pub base: String,
}

impl Foundry {
    pub fn of_resource(resource: &str) -> Foundry {
        Foundry { base: format!("https://{resource}.services.ai.azure.com/anthropic") }
    }
}

impl Endpoints for Foundry {
    fn locate(&self, uri: &Uri) -> Option<Destination> {
        Destination::below(&self.base, &CloudPath::of_messages(uri))
    }
}

fn config_folder(machine: &Machine) -> PathBuf {
    path_in(machine, "AZURE_CONFIG_DIR").unwrap_or_else(|| machine.home.join(".azure"))
}

/// Where `az` keeps logins.
pub fn login_files(machine: &Machine) -> Vec<PathBuf> {
    let names = ["msal_token_cache.json", "service_principal_entries.json", "accessTokens.json"];
    names.map(|name| config_folder(machine).join(name)).into()
}

fn read_printed(output: &str) -> Option<Lease> {
    let printed: Value = serde_json::from_str(output).ok()?;
    let expiry = printed["expires_on"].as_i64().and_then(|second| Timestamp::from_second(second).ok());
    Some((bearer(printed["accessToken"].as_str()?)?, expiry))
}

fn from_secret(machine: &Machine, secret: &str) -> Result<Source> {
    let needed = |name: &str| {
        machine.var(name).with_context(|| format!("{CLIENT_SECRET} is set, and {name} is not; set it too"))
    };
    let (tenant, client) = (needed("AZURE_TENANT_ID")?, needed("AZURE_CLIENT_ID")?);
    let authority = machine.var("AZURE_AUTHORITY_HOST").unwrap_or("https://login.microsoftonline.com");
    let url = base_url(&format!("{}/{}/oauth2/v2.0/token", authority.trim_end_matches('/'), encode(tenant)));
    let form = [
        ("grant_type", "client_credentials"),
        ("client_id", client),
        ("client_secret", secret),
        ("scope", &format!("{RESOURCE}/.default")),
    ];
    Ok(Source::Grant {
        url: url.context("AZURE_AUTHORITY_HOST is not an https:// URL; fix it or unset it")?.0,
        form: form.map(|(name, value)| (name, value.to_owned())).into(),
        remedy: format!("check AZURE_TENANT_ID, AZURE_CLIENT_ID and {CLIENT_SECRET}"),
    })
}

/// `None` if there is neither a secret nor `az`.
pub fn login(machine: &Machine) -> Result<Option<Source>> {
    if let Some(secret) = machine.var(CLIENT_SECRET) {
        return from_secret(machine, secret).map(Some);
    }
    check_own(machine, &config_folder(machine))?;
    let tenant = machine.var("AZURE_TENANT_ID").map(|tenant| format!("--tenant={tenant}"));
    let args = ["account", "get-access-token", "--output=json", "--resource", RESOURCE];
    let program = Program::named(machine, "az", &Vec::from_iter(args.into_iter().chain(tenant.as_deref())))?;
    Ok(program.map(|program| Source::Program {
        program,
        read: read_printed,
        remedy: "run `az login` on the host".into(),
    }))
}
