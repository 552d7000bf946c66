//! Google's Vertex AI: its hosts, and a token from the application default credentials or from `gcloud`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use hyper::Uri;
use ring::signature::{RSA_PKCS1_SHA256, RsaKeyPair};
use serde_json::{Value, json};

use super::login::{Source, bearer};
use super::{Destination, Endpoints, path_in};
use crate::config::yaml::read_text;
use crate::host::json::text;
use crate::host::machine::Machine;
use crate::host::text::shown;
use crate::model::base_url;
use crate::model::messages::cloud::{CloudPath, OWN};
use crate::model::program::{Program, check_own};

pub const CREDENTIALS: &str = "GOOGLE_APPLICATION_CREDENTIALS";
const TOKEN_URL: &str = "https://oauth2.googleapis.com/token";
const SCOPE: &str = "https://www.googleapis.com/auth/cloud-platform";
const LOG_IN: &str = "run `gcloud auth application-default login` on the host";

pub struct Vertex {
    pub project: String,
    pub region: String,
    /// Where the user has some models served instead.
    pub other_regions: Vec<String>,
    /// The oracle's usual model, and its region, if that is one of those.
    pub elsewhere: Option<(String, String)>,
    /// In place of Google's own hosts.
    pub gateway: Option<String>,
}

impl Vertex {
    pub fn base(&self, region: &str) -> String {
        self.gateway.clone().unwrap_or_else(|| match region {
            "global" => "https://aiplatform.googleapis.com/v1".into(),
            "us" | "eu" => format!("https://aiplatform.{region}.rep.googleapis.com/v1"),
            _ => format!("https://{region}-aiplatform.googleapis.com/v1"),
        })
    }
}

impl Endpoints for Vertex {
    fn locate(&self, uri: &Uri) -> Option<Destination> {
        let CloudPath::Vertex { project, region, model, action } = CloudPath::parse(uri.path())? else { return None };
        let region = match region {
            OWN => self.elsewhere.iter().find(|(name, _)| *name == model).map_or(&self.region, |(_, region)| region),
            _ => self.other_regions.iter().chain([&self.region]).find(|own| *own == region)?,
        };
        let path =
            format!("/projects/{}/locations/{region}/publishers/anthropic/models/{model}:{action}", self.project);
        Destination::below(&self.base(region), &path).filter(|_| project == OWN || project == self.project)
    }
}

fn config_folder(machine: &Machine) -> PathBuf {
    path_in(machine, "CLOUDSDK_CONFIG").unwrap_or_else(|| machine.home.join(".config/gcloud"))
}

fn credentials_file(machine: &Machine) -> PathBuf {
    path_in(machine, CREDENTIALS).unwrap_or_else(|| config_folder(machine).join("application_default_credentials.json"))
}

/// The files that hold logins, `gcloud`'s own among them.
pub fn login_files(machine: &Machine) -> Vec<PathBuf> {
    let folder = config_folder(machine);
    let of_accounts = walkdir::WalkDir::new(folder.join("legacy_credentials")).max_depth(2).into_iter().flatten();
    let fixed =
        ["application_default_credentials.json", "credentials.db", "access_tokens.db"].map(|name| folder.join(name));
    fixed.into_iter().chain([credentials_file(machine)]).chain(of_accounts.map(|entry| entry.into_path())).collect()
}

/// The error does not quote the file.
fn read(file: &Path) -> Result<Value> {
    let parsed = serde_json::from_str(&read_text(file)?).ok();
    parsed.with_context(|| format!("{} is not valid JSON; {LOG_IN}", shown(file)))
}

fn stored(machine: &Machine, key: &str) -> Option<String> {
    read(&credentials_file(machine)).ok()?[key].as_str().map(str::to_owned)
}

/// The project that Google's libraries would take.
pub fn project(machine: &Machine) -> Option<String> {
    let named = machine.var("GCLOUD_PROJECT").or(machine.var("GOOGLE_CLOUD_PROJECT"));
    named.map(str::to_owned).or_else(|| stored(machine, "project_id"))
}

/// The project whose quota is used, which goes in `x-goog-user-project`.
pub fn quota_project(machine: &Machine) -> Option<String> {
    machine.var("GOOGLE_CLOUD_QUOTA_PROJECT").map(str::to_owned).or_else(|| stored(machine, "quota_project_id"))
}

/// A service account's signed request for a token, as RFC 7523 has it.
fn assertion(account: &Value, audience: &str) -> Option<String> {
    let encoded: String = text(&account["private_key"]).lines().filter(|line| !line.starts_with("-----")).collect();
    let der = STANDARD.decode(encoded).ok()?;
    let key = RsaKeyPair::from_pkcs8(&der).or_else(|_| RsaKeyPair::from_der(&der)).ok()?;
    let now = jiff::Timestamp::now().as_second();
    let claims =
        json!({"iss": account["client_email"], "scope": SCOPE, "aud": audience, "iat": now, "exp": now + 3600});
    let signed =
        [json!({"alg": "RS256", "typ": "JWT"}), claims].map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    let mut signature = vec![0; key.public().modulus_len()];
    key.sign(&RSA_PKCS1_SHA256, &ring::rand::SystemRandom::new(), signed.as_bytes(), &mut signature).ok()?;
    Some(format!("{signed}.{}", URL_SAFE_NO_PAD.encode(signature)))
}

fn from_gcloud(machine: &Machine, args: &[&str]) -> Result<Source> {
    check_own(machine, &config_folder(machine))?;
    let program = Program::named(machine, "gcloud", args)?;
    let program = program.with_context(|| {
        format!("no login for Vertex. Set {CREDENTIALS} to a key, or install `gcloud` and {LOG_IN}")
    })?;
    Ok(Source::Program { program, read: |output| Some((bearer(output)?, None)), remedy: LOG_IN.into() })
}

pub fn login(machine: &Machine) -> Result<Source> {
    let file = credentials_file(machine);
    if !file.exists() {
        ensure!(
            machine.var(CREDENTIALS).is_none(),
            "{CREDENTIALS} names {}, which does not exist; fix it or unset it",
            shown(&file)
        );
        // This is also the way to the account of a machine in Google's cloud.
        return from_gcloud(machine, &["auth", "print-access-token"]);
    }
    check_own(machine, &file)?;
    let (stored, new_key) = (read(&file)?, format!("make a new key for {}", shown(&file)));
    let address = stored["token_uri"].as_str().unwrap_or(TOKEN_URL);
    let (url, _) =
        base_url(address).with_context(|| format!("`token_uri` in {} is not a URL; mend it", shown(&file)))?;
    match text(&stored["type"]) {
        "service_account" => {
            let assertion =
                assertion(&stored, address).with_context(|| format!("cannot read `private_key`; {new_key}"))?;
            let form =
                vec![("grant_type", "urn:ietf:params:oauth:grant-type:jwt-bearer".into()), ("assertion", assertion)];
            Ok(Source::Grant { url, form, remedy: new_key })
        }
        "authorized_user" => {
            let given = ["client_id", "client_secret", "refresh_token"].map(|key| (key, text(&stored[key]).to_owned()));
            let form = given.into_iter().chain([("grant_type", "refresh_token".into())]).collect();
            Ok(Source::Grant { url, form, remedy: LOG_IN.into() })
        }
        _ => {
            let command = stored["credential_source"]["executable"]["command"].as_str();
            command.iter().try_for_each(|line| crate::model::program::check_line(machine, line))?;
            from_gcloud(machine, &["auth", "application-default", "print-access-token"])
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_of_the_users_regions_has_its_host() {
        let (other_regions, elsewhere) = (vec!["eu".into(), "us-east5".into()], Some(("claude-b".into(), "eu".into())));
        let vertex = Vertex { project: "own".into(), region: "global".into(), other_regions, elsewhere, gateway: None };
        let host = |project: &str, region: &str, model: &str| {
            let path = format!("/projects/{project}/locations/{region}/publishers/anthropic/models/{model}:rawPredict");
            Some(vertex.locate(&path.parse().unwrap())?.url.host_str()?.to_owned())
        };
        assert_eq!(host("own", "us-east5", "claude-a").unwrap(), "us-east5-aiplatform.googleapis.com");
        assert_eq!(host(OWN, OWN, "claude-a").unwrap(), "aiplatform.googleapis.com");
        assert_eq!(host(OWN, OWN, "claude-b").unwrap(), "aiplatform.eu.rep.googleapis.com");
        assert_eq!([host("other", "global", "claude-a"), host("own", "us", "claude-a")], [None, None]);
    }
}
