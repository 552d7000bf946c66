//! Amazon Bedrock: its hosts, and the keys that AWS's own tools would find.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use hyper::Uri;
use serde_json::Value;

use super::login::{Credential, Lease, Source};
use super::signature::{Keys, encode};
use super::{Destination, Endpoints, path_in};
use crate::config::yaml::read_text;
use crate::host::machine::Machine;
use crate::host::text::shell_word;
use crate::model::Secret;
use crate::model::messages::cloud::CloudPath;
use crate::model::program::{Program, check_line, check_own};

pub const BEARER_TOKEN: &str = "AWS_BEARER_TOKEN_BEDROCK";
pub const KEY_VARIABLES: [&str; 3] = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"];
const PROCESS: &str = "credential_process";
/// With any of these, a profile's own keys are at most a step on the way.
const INDIRECT: [&str; 4] = ["role_arn", "sso_session", "sso_start_url", "login_session"];
/// The kinds of ARN that stand for a model. Others, such as a stored prompt, bring content of their own.
const MODEL_KINDS: [&str; 4] =
    ["application-inference-profile", "inference-profile", "provisioned-model", "foundation-model"];

pub struct Bedrock {
    pub region: String,
    /// A model that is served in another region, and that region.
    pub elsewhere: Option<(String, String)>,
    /// In place of AWS's own hosts.
    pub gateway: Option<String>,
    pub mantle_gateway: Option<String>,
    /// Those that an ARN may name. Another account could share a profile, and read what it is sent.
    pub accounts: Vec<String>,
}

type Profile = BTreeMap<String, String>;

/// The accounts of the Bedrock ARNs in a text.
pub fn accounts_in(text: &str) -> impl Iterator<Item = String> {
    text.split("arn:").skip(1).filter_map(|arn| match Vec::from_iter(arn.splitn(5, ':'))[..] {
        [_, "bedrock", _, account, _] if !account.is_empty() => Some(account.to_owned()),
        _ => None,
    })
}

impl Bedrock {
    /// `service` is `bedrock-runtime` for the models, and `bedrock` for the list of them.
    pub fn base(&self, service: &str, region: &str) -> String {
        self.gateway.clone().unwrap_or_else(|| format!("https://{service}.{region}.amazonaws.com"))
    }

    pub fn mantle_base(&self) -> String {
        self.mantle_gateway
            .clone()
            .unwrap_or_else(|| format!("https://bedrock-mantle.{}.api.aws/anthropic", self.region))
    }

    /// `None` for a model that the jail may not use. Another maker's takes requests that brig cannot judge.
    fn region_of(&self, model: &str) -> Option<&str> {
        let region = self.elsewhere.iter().find(|(name, _)| name == model).map_or(&self.region, |(_, region)| region);
        let is_allowed = match Vec::from_iter(model.splitn(6, ':'))[..] {
            ["arn", _, "bedrock", its_region, account, resource] => {
                resource.split_once('/').is_some_and(|(kind, id)| {
                    let names_maker = kind == "inference-profile" || kind == "foundation-model";
                    let is_own = self.accounts.iter().any(|own| own == account)
                        || account.is_empty() && kind == "foundation-model";
                    is_own
                        && its_region == region
                        && MODEL_KINDS.contains(&kind)
                        && (!names_maker || id.contains("anthropic."))
                })
            }
            _ => !model.contains('/') && (self.gateway.is_some() || model.contains("anthropic.")),
        };
        is_allowed.then_some(region)
    }
}

impl Endpoints for Bedrock {
    fn locate(&self, uri: &Uri) -> Option<Destination> {
        let (base, path, region, service) = match CloudPath::parse(uri.path())? {
            CloudPath::Bedrock { model, action } => {
                let region = self.region_of(&model)?;
                (self.base("bedrock-runtime", region), format!("/model/{}/{action}", encode(&model)), region, "bedrock")
            }
            CloudPath::InferenceProfile(name) => {
                let region = self.region_of(&name)?;
                (self.base("bedrock", region), format!("/inference-profiles/{}", encode(&name)), region, "bedrock")
            }
            CloudPath::InferenceProfiles => {
                let is_known =
                    |pair: &&str| ["type=", "maxResults=", "nextToken="].iter().any(|it| pair.starts_with(it));
                let query = Vec::from_iter(uri.query().unwrap_or_default().split('&').filter(is_known)).join("&");
                let path = format!("/inference-profiles?{query}").trim_end_matches('?').to_owned();
                (self.base("bedrock", &self.region), path, &*self.region, "bedrock")
            }
            CloudPath::Messages { .. } => {
                (self.mantle_base(), CloudPath::of_messages(uri), &*self.region, "bedrock-mantle")
            }
            CloudPath::Vertex { .. } => return None,
        };
        Some(Destination { scope: Some((region.to_owned(), service)), ..Destination::below(&base, &path)? })
    }
}

/// The config file, and the credentials file, which wins over it.
fn shared_files(machine: &Machine) -> [PathBuf; 2] {
    [("AWS_CONFIG_FILE", ".aws/config"), ("AWS_SHARED_CREDENTIALS_FILE", ".aws/credentials")]
        .map(|(variable, usual)| path_in(machine, variable).unwrap_or_else(|| machine.home.join(usual)))
}

/// Those, and the tokens that `aws` keeps beside them.
pub fn login_files(machine: &Machine) -> Vec<PathBuf> {
    let kept = walkdir::WalkDir::new(machine.home.join(".aws")).max_depth(3).into_iter().flatten();
    let named = shared_files(machine).into_iter().chain(path_in(machine, "AWS_WEB_IDENTITY_TOKEN_FILE"));
    named.chain(kept.map(|entry| entry.into_path())).collect()
}

/// The settings of the profile `name` in the text of a shared file.
fn section(text: &str, name: &str) -> Profile {
    let (mut profile, mut is_inside) = (Profile::new(), false);
    for line in text.lines().map(str::trim).filter(|line| !line.starts_with(['#', ';'])) {
        if let Some((title, _)) = line.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            is_inside = title.trim().trim_start_matches("profile ").trim().trim_matches(['"', '\'']) == name;
        } else if let Some((key, value)) = line.split_once('=').filter(|_| is_inside) {
            let value = [" #", " ;"].iter().fold(value, |value, comment| value.split(comment).next().unwrap_or(value));
            profile.insert(key.trim().to_lowercase(), value.trim().to_owned());
        }
    }
    profile
}

fn profile(machine: &Machine, name: &str) -> Profile {
    shared_files(machine).iter().flat_map(|file| section(&read_text(file).unwrap_or_default(), name)).collect()
}

fn profile_name(machine: &Machine) -> Option<&str> {
    machine.var("AWS_PROFILE")
}

pub fn region(machine: &Machine) -> String {
    let named = machine.var("AWS_REGION").or(machine.var("AWS_DEFAULT_REGION")).map(str::to_owned);
    let of_profile = || profile(machine, profile_name(machine).unwrap_or("default")).remove("region");
    named.or_else(of_profile).unwrap_or("us-east-1".into())
}

fn keys([id, secret, token]: [Option<&str>; 3]) -> Option<Result<Credential>> {
    let (id, secret, read) = (id?, secret?, |text| Secret::new(text, "the key for AWS"));
    let token = token.filter(|token| !token.is_empty()).map(read).transpose();
    Some(token.and_then(|token| Ok(Credential::Aws(Keys { id: read(id)?, secret: read(secret)?, token }))))
}

/// What a `credential_process` prints, or `aws sts`, which wraps the same in `Credentials`.
fn read_printed(output: &str) -> Option<Lease> {
    let whole: Value = serde_json::from_str(output).ok()?;
    let printed = whole.get("Credentials").unwrap_or(&whole);
    let keys = keys(["AccessKeyId", "SecretAccessKey", "SessionToken"].map(|name| printed[name].as_str()))?.ok()?;
    Some((keys, printed["Expiration"].as_str().and_then(|time| time.parse().ok())))
}

/// A line for the shell that prints keys. `name` is the setting that holds it.
pub fn from_command(machine: &Machine, name: &str, line: &str) -> Result<Source> {
    let program = Program::shell(machine, &format!("`{name}`"), line)?;
    Ok(Source::Program { program, read: read_printed, remedy: "run it on the host to see why".into() })
}

/// SSO, roles, containers and instances are left to `aws`, which may run the process of a role's source.
fn from_aws(machine: &Machine, mut profile_at: Profile) -> Result<Source> {
    const LONGEST_CHAIN: usize = 16;
    for _ in 0..LONGEST_CHAIN {
        profile_at.get(PROCESS).iter().try_for_each(|line| check_line(machine, line))?;
        let Some(source) = profile_at.get("source_profile") else { break };
        profile_at = profile(machine, source);
    }
    let flag = profile_name(machine).map(|name| format!("--profile={name}"));
    let args =
        Vec::from_iter(["configure", "export-credentials", "--format=process"].into_iter().chain(flag.as_deref()));
    let program = Program::named(machine, "aws", &args)?.context(
        "no login for Bedrock. Set AWS_BEARER_TOKEN_BEDROCK, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, \
         or install version 2 of `aws` and run `aws configure` or `aws sso login`",
    )?;
    let flag = flag.map(|flag| format!(" {}", shell_word(&flag))).unwrap_or_default();
    let remedy =
        format!("on the host, run `aws sso login{flag}`, or `aws configure export-credentials{flag}` to see why");
    Ok(Source::Program { program, read: read_printed, remedy })
}

pub fn login(machine: &Machine) -> Result<Source> {
    // A named profile comes before the variables, as in AWS's library for JavaScript.
    if let Some(keys) = keys(KEY_VARIABLES.map(|name| machine.var(name))).filter(|_| profile_name(machine).is_none()) {
        return keys.map(Source::Given);
    }
    shared_files(machine).iter().filter(|file| file.exists()).try_for_each(|file| check_own(machine, file))?;
    let name = profile_name(machine).unwrap_or("default");
    let profile = profile(machine, name);
    ensure!(
        !profile.is_empty() || name == "default",
        "AWS_PROFILE is `{name}`, and there is no such profile; fix it, or run `aws configure --profile {}`",
        shell_word(name)
    );
    let is_direct = !INDIRECT.iter().any(|key| profile.contains_key(*key));
    let own = keys(KEY_VARIABLES.map(|name| profile.get(&name.to_lowercase()).map(String::as_str)));
    match (own, profile.get(PROCESS)) {
        (Some(keys), _) if is_direct => keys.map(Source::Given),
        (None, Some(line)) if is_direct => from_command(machine, PROCESS, line),
        _ => from_aws(machine, profile),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_profile_is_read_from_its_own_section() {
        let text = "[default]\nregion=a\n# [profile work]\n[profile  work] ; mine\r\n Region = b # near\n;x=1\n[sso-session work]\ny=2";
        assert_eq!(Vec::from_iter(section(text, "work")), [("region".into(), "b".into())]);
        assert_eq!(section(text, "default")["region"], "a");
    }

    #[test]
    fn only_anthropics_models_in_the_users_regions_are_located() {
        let elsewhere = Some(("us.anthropic.small".into(), "us-west-2".into()));
        let bedrock = Bedrock {
            region: "eu-west-1".into(),
            elsewhere,
            gateway: None,
            mantle_gateway: None,
            accounts: vec!["1".into()],
        };
        let host = |model: &str| {
            let found = bedrock.locate(&format!("/model/{}/invoke", encode(model)).parse().unwrap())?;
            Some(found.url.host_str()?.to_owned())
        };
        assert_eq!(host("us.anthropic.small").unwrap(), "bedrock-runtime.us-west-2.amazonaws.com");
        for model in ["eu.anthropic.claude-opus-4-6-v1", "arn:aws:bedrock:eu-west-1:1:application-inference-profile/a"]
        {
            assert_eq!(host(model).unwrap(), "bedrock-runtime.eu-west-1.amazonaws.com");
        }
        for model in [
            "amazon.nova-pro-v1:0",
            "arn:aws:bedrock:us-east-1:1:application-inference-profile/a",
            "arn:aws:bedrock:eu-west-1:1:inference-profile/eu.amazon.nova-pro-v1:0",
            "arn:aws:bedrock:eu-west-1:1:prompt/anthropic.a",
            "arn:aws:sagemaker:eu-west-1:1:endpoint/anthropic.a",
            "anthropic./../other",
        ] {
            assert_eq!(host(model), None, "{model}");
        }
    }
}
